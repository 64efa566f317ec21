"""Refuses, before any work is done, a file that cannot or must not be written."""

import os
import re
import sys
import zipfile
from collections.abc import Sequence
from pathlib import Path

import numpy as np

PICTURE_SUFFIXES = (".png", ".pdf", ".svg", ".jpg", ".jpeg")
# Names that the output of each command has, as a CSV and as an archive.
_RESULT_MARKS = (
    {"ess", "pareto_k"},
    {"sigma", "log_density", "ess"},
    {"row", "label", "gradient"},
    {"tilts", "method", "seconds"},
    {"diagnosis", "prior_slope"},
)


def check_destination(
    option: str,
    path: Path | None,
    suffixes: Sequence[str],
    inputs: Sequence[Path | None],
    rows: int | None = None,
) -> None:
    """Check ``--out`` or ``--plot``. ``rows`` counts the samples that are to be written, if any."""
    if path is None:
        return
    if path.suffix.lower() not in suffixes:
        raise ValueError(f"{option} must end in one of {', '.join(suffixes)}; found {path}")
    if path.is_dir() or not path.parent.is_dir():
        cause = "is a folder" if path.is_dir() else "is in a folder that does not exist"
        raise ValueError(f"{option} {path} {cause}")
    if suffixes is PICTURE_SUFFIXES:
        import matplotlib  # noqa: F401
    if not path.exists():
        return
    others = [other for other in inputs if other and other.exists()]
    if any(map(path.samefile, others)):
        raise ValueError(f"{option} {path} is one of the input files; choose another name")
    # Renaming a draft over the file would ignore its permissions, and so would a superuser.
    if not (path.stat().st_mode & 0o222 and os.access(path, os.W_OK)):
        raise ValueError(f"{option} {path} is read-only; choose another name")
    for other in others:
        if _could_share_a_pattern(option, path, other) and not _is_output(path, other, rows):
            raise ValueError(
                f"{option} {path} looks like one more input beside {other}, and would be lost; "
                "name the output, or delete that file first"
            )


def _could_share_a_pattern(option: str, path: Path, other: Path) -> bool:
    """Say whether they differ only in a number, or stand as a shell expands ``--out *.csv``."""
    if re.sub(r"\d+", "0", str(path.resolve())) == re.sub(r"\d+", "0", str(other.resolve())):
        return True
    words = list(map(Path, sys.argv))
    adjacent = any(words[k : k + 3] == [Path(option), path, other] for k in range(len(words)))
    return adjacent and path.suffix == other.suffix


def _is_output(path: Path, other: Path, rows: int | None) -> bool:
    """Know results by their names. New samples have an input's, so only their number tells."""
    names, count = _contents(path)
    if any(marks <= names for marks in _RESULT_MARKS) or not path.stat().st_size:
        return True
    return rows is not None and count == rows != _contents(other)[1]


def _contents(path: Path) -> tuple[set[str], int | None]:
    """Give a file's names, and its number of rows if ``sample`` could have written it."""
    if path.suffix.lower() == ".csv":
        with path.open(encoding="utf-8", errors="replace") as file:
            return set(file.readline().strip().split(",")), sum(1 for _ in file)
    try:
        if path.suffix.lower() == ".npy":
            return set(), len(np.load(path, mmap_mode="r"))
        with np.load(path) as archive:
            return set(archive), len(archive["samples"]) if "samples" in archive else None
    except (ValueError, TypeError, EOFError, zipfile.BadZipFile):
        return set(), None
