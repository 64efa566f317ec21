"""Compiler settings and the on-disk cache."""

import contextlib
import hashlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba

from .linking import StepCompiler

# No fastmath: it breaks tests for infinity and deletes the rounding step of `exp2_above`.
# No runtime: compiled code allocates nothing, and its atomic reference counts are slow.
_OPTIONS: dict[str, Any] = {
    "nogil": True,
    "error_model": "numpy",
    "no_cfunc_wrapper": True,
    "_nrt": False,
}


def _source_digest() -> str:
    package = Path(__file__).parent.parent
    sources = sorted([*package.glob("_runtime/**/*.py"), *package.glob("_kernels/**/*.py")])
    return hashlib.sha256(b"".join(path.read_bytes() for path in sources)).hexdigest()[:12]


_DIGEST = _source_digest()


def kernel(function: Callable[..., Any]) -> Any:
    """Compile a function that Python calls, on first use, and cache it where possible.

    Kernels write into output arguments, because returning a tuple turns Ctrl-C into a
    ``SystemError``. All compiled code must live in ``_kernels`` or ``_runtime``.
    """
    # Numba checks only the function's own file. Naming the cache entry after all compiled
    # source keeps an edit to a callee from leaving stale code.
    function.__qualname__ += f"_{_DIGEST}"
    compiled = numba.njit(**_OPTIONS)(function)
    with contextlib.suppress(RuntimeError):  # no writable cache folder
        compiled.enable_caching()
    return compiled


def step(function: Callable[..., Any]) -> Any:
    """Compile a function that only kernels call."""
    options = {"no_cpython_wrapper": True, "forceinline": True, "pipeline_class": StepCompiler}
    return numba.njit(**options, **_OPTIONS)(function)


def view_step(function: Callable[..., Any]) -> Any:
    """As `step`, for a function that returns an array, which Numba allows only once inlined."""
    return numba.njit(inline="always", **_OPTIONS)(function)
