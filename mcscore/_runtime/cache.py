"""The on-disk cache of kernels. It only saves time, so no fault in it may stop a call."""

import contextlib
from collections.abc import Callable
from pathlib import Path
from typing import Any

from numba.core.caching import CompileResultCacheImpl, FunctionCache, IndexDataCacheFile, NullCache

# The folders that hold this process's kernels, and None if one could not be saved.
folders_used: set[str | None] = set()


class _FilledLocator:
    """Makes one of Numba's locators accept a read-only folder, if that has kernels in it."""

    def ensure_cache_path(self: Any) -> None:
        if not any(Path(self.get_cache_path()).glob("*.nbi")):
            super().ensure_cache_path()  # type: ignore[misc]


class _FilledImpl(CompileResultCacheImpl):
    def __init__(self, function: Callable[..., Any]) -> None:
        usual: list[type] = self._locator_classes
        self._locator_classes: list[type] = [type("", (_FilledLocator, each), {}) for each in usual]
        super().__init__(function)


class _CheckedFiles(IndexDataCacheFile):
    """Keeps each kernel's key with its code.

    Numba writes the index first, so after a full disk or a race it can name another kernel's file.
    """

    def save(self, key: Any, code: Any) -> None:
        super().save(key, (key, self._version, code))

    def load(self, key: Any) -> Any:
        found = super().load(key)
        return found[2] if found and found[:2] == (key, self._version) else None

    def _load_index(self) -> Any:
        try:
            return super()._load_index()
        except Exception:  # it is damaged, so start a new one
            return {}


class _CheckedCache(FunctionCache):
    def __init__(self, function: Callable[..., Any]) -> None:
        super().__init__(function)
        self._cache_file.__class__ = _CheckedFiles


class _FilledCache(_CheckedCache):
    _impl_class = _FilledImpl


class KernelCache(NullCache):
    """Saves in the first folder that can be written, and also loads from a read-only one."""

    def __init__(self, function: Callable[..., Any]) -> None:
        self._filled, self._writable = (
            _open(kind, function) for kind in (_FilledCache, _CheckedCache)
        )

    def load_overload(self, signature: Any, context: Any) -> Any:
        for cache in (self._filled, self._writable):
            with contextlib.suppress(Exception):  # unpickling a damaged file can raise anything
                if found := cache.load_overload(signature, context):
                    folders_used.add(cache.cache_path)
                    return found
        return None

    def save_overload(self, signature: Any, compiled: Any) -> None:
        try:
            self._writable.save_overload(signature, compiled)
            folders_used.add(self._writable.cache_path)
        except OSError:
            folders_used.add(None)


def _open(kind: type, function: Callable[..., Any]) -> Any:
    try:
        return kind(function)
    except RuntimeError:  # no folder will do
        return NullCache()
