"""Reads the posterior from a NetCDF file, as ArviZ writes one."""

from pathlib import Path

import numpy as np
import pandas as pd

from .._validation.alignment import Labels
from .._validation.checks import listing
from .._validation.densities import STAN_NAMES, stan_columns, summed
from .._validation.labels import unlabel
from ._table import Table, frame_table

_HDF5, _CLASSIC = b"\x89HDF\r\n\x1a\n", (b"CDF\x01", b"CDF\x02")


def is_netcdf(path: Path) -> bool:
    """Know NetCDF and HDF5 by their signatures. Looking into a pipe would use up its start."""
    return path.is_file() and _signature(path).startswith((_HDF5, *_CLASSIC))


def read_netcdf(path: Path, densities: bool = False) -> Table:
    """Give the draws chain by chain, with a column for their chain and any ``densities``."""
    import xarray

    classic = _signature(path).startswith(_CLASSIC)
    if not classic:
        _check_has_draws(path)
    try:
        tree = (
            xarray.DataTree(xarray.load_dataset(path, engine="scipy"))
            if classic
            else xarray.open_datatree(path, engine="h5netcdf")
        )
    except (ValueError, OSError, IndexError):
        raise ValueError(f"{path} is damaged, or is not a NetCDF file") from None
    with tree:
        found = unlabel(str(path), tree["posterior" if "posterior" in tree else "/"].to_dataset())
        assert found.rows is not None
        index = found.rows.draws.get_level_values("chain")
        frame = pd.DataFrame(found.values, index, found.names)
        for group in (group for group in STAN_NAMES if densities and group in tree):
            logs = summed(f"{path}: {group}", tree[group], Labels((), rows=found.rows), len(frame))
            frame = frame.drop(columns=frame.columns[stan_columns(group, list(frame))])
            frame[STAN_NAMES[group]] = logs
        table = frame_table(str(path), frame)
        if "sample_stats" in tree and "diverging" in tree["sample_stats"]:
            table.divergent = int(np.nansum(tree["sample_stats"]["diverging"].to_numpy()))
    return table


def _signature(path: Path) -> bytes:
    with path.open("rb") as file:
        return file.read(len(_HDF5))


def _check_has_draws(path: Path) -> None:
    import h5netcdf  # noqa: F401  (if that is what is missing, say so)
    import h5py

    try:
        with h5py.File(path) as file:
            members, group = list(file), file.get("posterior", file)
            named = isinstance(group, h5py.Group) and "chain" in group
    except OSError:
        raise ValueError(f"{path} is damaged, or is not a NetCDF file") from None
    if not named:
        raise ValueError(
            f"{path} is an HDF5 file with no posterior group as ArviZ writes one; it has "
            f"{listing(members) or 'nothing'}. Convert it with ArviZ, such as by from_emcee, or "
            "save the draws as .npy"
        )
