"""Results that are made when they are first needed."""

from collections.abc import Callable, Hashable
from typing import Any, TypeVar

Result = TypeVar("Result")


class Memo(dict[Hashable, Any]):
    """Has no lock, which a forked child could inherit closed. Racing threads each make a copy."""

    def once(self, key: Hashable, make: Callable[[], Result]) -> Result:
        """Give what is stored under ``key``, calling ``make`` if nothing is."""
        return self[key] if key in self else self.setdefault(key, make())

    def __reduce__(self) -> tuple[type, tuple[()]]:
        """Pickle as empty, since all of it can be made again."""
        return Memo, ()
