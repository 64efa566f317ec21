"""Reads NumPy's ``.npy`` and ``.npz`` files."""

import zipfile
import zlib
from collections import defaultdict
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.lib.npyio import NpzFile

from .._runtime.types import Array
from ._table import Table, frame_table, left_out


def read_numpy(path: Path) -> Table:
    """Read one array, or an archive of them."""
    try:
        loaded = np.load(path, allow_pickle=False)
        arrays, notes = _members(loaded) if isinstance(loaded, NpzFile) else ({}, [])
    except (ValueError, EOFError, zlib.error, zipfile.BadZipFile):
        raise ValueError(f"{path} is damaged, or is not a NumPy file of plain numbers") from None
    if notes and not arrays:
        raise ValueError(f"{path} has no arrays of plain numbers; {'; '.join(notes)}")
    frame = (
        _side_by_side(path, arrays) if isinstance(loaded, NpzFile) else array_frame(path, loaded)
    )
    table = frame_table(str(path), frame)
    table.notes += [f"{path}: {note}" for note in notes]
    return table


def _members(archive: NpzFile) -> tuple[dict[str, Array], list[str]]:
    """Give the arrays that have rows, and notes on the other members."""
    arrays, others = {}, defaultdict(list)
    with archive:
        for name in archive:
            try:
                member = archive[name]
            except ValueError as error:
                if "allow_pickle" not in str(error):
                    raise
                others["pickled object"].append(name)
                continue
            if not isinstance(member, np.ndarray):
                others["non-array member"].append(name)
            elif not member.ndim:
                others["single value"].append(name)
            else:
                arrays[name] = member
    return arrays, [left_out(kind, names) for kind, names in others.items()]


def _side_by_side(path: Path, arrays: dict[str, Array]) -> pd.DataFrame:
    if arrays.keys() == {"samples", "columns"}:  # as `mcscore sample` writes it
        frame, names = array_frame(path, arrays["samples"]), arrays["columns"]
        if names.shape == frame.shape[1:]:
            return frame.set_axis(names, axis=1)
    if len({array.shape[:1] for array in arrays.values()}) != 1:
        shapes = ", ".join(f"{name} {array.shape}" for name, array in arrays.items())
        raise ValueError(
            f"{path} must hold arrays with a row for each sample; it has {shapes or 'none'}"
        )
    frames = {name: array_frame(path, array) for name, array in arrays.items()}
    # A lone array's name says nothing about its columns, unless it is a column itself.
    if len(arrays) == 1:
        [(name, array)] = arrays.items()
        if array.ndim > 1 or array.dtype.names:
            return frames[name]
    for name, frame in frames.items():
        frame.columns = [name] if frame.shape[1] == 1 else [f"{name}[{k}]" for k in frame.columns]
    return pd.concat(frames.values(), axis=1)


def array_frame(path: Path, array: Array) -> pd.DataFrame:
    """Make a frame from an array of one or two axes."""
    if array.ndim not in (1, 2):
        raise ValueError(
            f"{path} has an array of shape {array.shape}, and needs (samples, columns); merge "
            "chain and draw axes with reshape, or open images with numpy.load or --images"
        )
    if array.dtype.kind == "c":
        raise ValueError(f"{path} has complex numbers; save their parts as separate columns")
    return pd.DataFrame(
        array.astype(float if array.dtype.kind in "biuf" else array.dtype.newbyteorder("="))
    )
