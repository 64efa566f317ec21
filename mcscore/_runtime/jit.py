"""Compiler settings, and the names that kernels are cached under."""

import gc
import hashlib
import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

import numba
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import CPUDispatcher

from .cache import KernelCache
from .pipeline import Pipeline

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

# A child that was forked while another thread compiled or loaded a kernel would inherit Numba's
# lock closed, so a fork waits for that to end.
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=global_compiler_lock.acquire,
        after_in_parent=global_compiler_lock.release,
        after_in_child=global_compiler_lock.release,
    )


class _Kernel(CPUDispatcher):
    def enable_caching(self) -> None:
        self._cache = KernelCache(self.py_func)

    @global_compiler_lock
    def compile(self, signature: Any) -> Any:
        collecting = gc.isenabled()
        gc.disable()  # compiling makes millions of objects, and frees few
        try:
            return super().compile(signature)
        finally:
            if collecting:
                gc.enable()


def kernel(function: Callable[..., Any]) -> Any:
    """Compile a function that Python calls, on first use, and cache it where possible.

    Kernels write into output arguments, because returning a tuple turns Ctrl-C into a
    ``SystemError``. All compiled code must live in ``_kernels`` or ``_runtime``.
    """
    # Numba checks only the function's own file. Naming the cache entry after all compiled
    # source keeps an edit to a callee from leaving stale code.
    function.__qualname__ += f"_{_DIGEST}"
    compiled = _Kernel(
        function, targetoptions={"nopython": True, **_OPTIONS}, pipeline_class=Pipeline
    )
    compiled.enable_caching()
    return compiled


def step(function: Callable[..., Any]) -> Any:
    """Compile a function that only kernels call."""
    options = {"no_cpython_wrapper": True, "forceinline": True, "pipeline_class": Pipeline}
    return numba.njit(**options, **_OPTIONS)(function)


def view_step(function: Callable[..., Any]) -> Any:
    """As `step`, for a function that returns an array, which Numba allows only once inlined."""
    return numba.njit(inline="always", **_OPTIONS)(function)
