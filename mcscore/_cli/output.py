"""Everything that the command line writes: messages, tables and files."""

import os
import re
import shutil
import signal
import sys
import threading
import uuid
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

import numpy as np
import pandas as pd

from .._runtime.types import Array
from ..io._messages import Argument, Message
from ..io._table import FORMULA_STARTS

_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f]")


def printable(text: str) -> str:
    """Show control characters as escapes, so that a name cannot drive the terminal."""
    return _CONTROL.sub(lambda match: repr(match[0])[1:-1], text)


def tell(kind: str, message: object) -> None:
    """Write one line to standard error."""
    print(f"{kind}: {printable(_with_flags(message))}", file=sys.stderr)


def _with_flags(message: object) -> str:
    if isinstance(message, ValueError) and len(message.args) == 1:
        return _with_flags(*message.args)
    if isinstance(message, Message):
        return "".join(map(_with_flags, message.parts))
    if isinstance(message, Argument):
        flag = f"--{'no-' * (message.value is False)}{message.name}"
        return f"{flag} {message.value}" if isinstance(message.value, str) else flag
    return str(message)


def tell_notes(notes: list[str]) -> None:
    """Say what was left out of the input."""
    for note in notes:
        tell("note", note)


def print_table(frame: pd.DataFrame) -> None:
    """Write a table to standard output."""
    print(_with_text(frame, printable).to_string(index=False, float_format="{:.6g}".format))


def _with_text(frame: pd.DataFrame, change: Callable[[str], str]) -> pd.DataFrame:
    """Change the headers, and the cells that hold text."""
    frame = frame.rename(columns=change)
    for k in np.flatnonzero([dtype.kind == "O" for dtype in frame.dtypes]).tolist():
        frame.isetitem(k, frame.iloc[:, k].map(lambda x: change(x) if isinstance(x, str) else x))
    return frame


@contextmanager
def _exiting_on_signals() -> Iterator[None]:
    """Turn a request to stop into an exception, as Ctrl-C is, so that a draft can be removed."""
    # One that is ignored, as under nohup, stays so. Only the main thread may set a handler.
    stops = [each for each in signal.Signals if each.name in ("SIGTERM", "SIGHUP")]
    stops = [each for each in stops if signal.getsignal(each) is signal.SIG_DFL]
    stops = stops if threading.current_thread() is threading.main_thread() else []
    for each in stops:
        signal.signal(each, lambda number, frame: sys.exit(128 + number))
    try:
        yield
    finally:
        for each in stops:
            signal.signal(each, signal.SIG_DFL)


@contextmanager
def whole_file(path: Path) -> Iterator[IO[bytes]]:
    """Open a file that replaces ``path`` only once it is complete."""
    target = path.resolve()
    draft = target.with_name(f".mcscore-{uuid.uuid4().hex}.tmp")
    with _exiting_on_signals():
        try:
            with open(draft, "xb") as file:
                yield file
                file.flush()
                os.fsync(file.fileno())
            if target.exists():
                shutil.copymode(target, draft)
            draft.replace(target)
        except OSError as error:
            raise ValueError(f"could not write {path}: {error.strerror or error}") from None
        finally:
            draft.unlink(missing_ok=True)


def as_csv(frame: pd.DataFrame, file: IO[Any], header: bool = True) -> None:
    """Write CSV. A name that a spreadsheet would run as a formula gets an apostrophe."""
    safe = _with_text(frame, lambda name: "'" + name if name.startswith(FORMULA_STARTS) else name)
    safe.to_csv(file, index=False, header=header, lineterminator="\n")


def save(path: Path, arrays: dict[str, Array], frames: Iterable[pd.DataFrame]) -> None:
    """Write all the arrays as .npz, the first as .npy, or the frames in turn as .csv."""
    with whole_file(path) as file:
        if path.suffix.lower() == ".npz":
            np.savez(file, **arrays)  # type: ignore[arg-type]
        elif path.suffix.lower() == ".npy":
            np.save(file, next(iter(arrays.values())))
        else:
            for number, frame in enumerate(frames):
                as_csv(frame, file, header=number == 0)
