"""How each convention ties α to σ."""

from collections.abc import Callable
from functools import partial
from types import MethodType
from typing import Any, NamedTuple, TypeVar

from .._runtime.types import Array, Tensor
from .._validation.checks import check_choice, first_offender, nonnegative_array

Method = TypeVar("Method", bound=Callable[..., Any])


class Convention(NamedTuple):
    """A curve of pairs (α, σ) with one pair for each ratio σ/α."""

    name: str
    alpha: Callable[[Tensor], Tensor]
    # Dividing any (α, σ) by this puts it on the curve.
    norm: Callable[[Tensor, Tensor], Tensor]
    largest_sigma: float

    def __reduce__(self) -> tuple[Any, tuple[str]]:
        return convention_named, (self.name,)

    def sigma_at(self, signal: float) -> float:
        """Give the σ at which α/σ is ``signal``."""
        return 1 / self.norm(signal, 1)

    def checked_alpha(self, sigma: Any) -> Array:
        """Give α, or refuse a σ that is not on the curve."""
        sigma = nonnegative_array("sigma", sigma)
        if (bad := sigma > self.largest_sigma).any():
            raise ValueError(
                f"sigma must be in [0, 1] in this convention; {first_offender(sigma, bad)}"
            )
        return self.alpha(sigma)


class HasConvention:
    """Marks a function of (u, σ), or the owner of some, that was made for one convention."""

    convention: str


_CONVENTIONS = {
    "vp": Convention(
        "vp",
        lambda sigma: ((1 - sigma) * (1 + sigma)) ** 0.5,
        lambda alpha, sigma: (alpha**2 + sigma**2) ** 0.5,
        1.0,
    ),
    "ve": Convention("ve", lambda sigma: 0 * sigma + 1, lambda alpha, sigma: alpha, float("inf")),
    "flow": Convention("flow", lambda sigma: 1 - sigma, lambda alpha, sigma: alpha + sigma, 1.0),
}


def convention_named(name: str) -> Convention:
    """Look up ``"vp"``, ``"ve"`` or ``"flow"``."""
    return _CONVENTIONS[check_choice("convention", name, _CONVENTIONS)]


def takes_alpha(method: Method) -> Method:
    """Mark a method of (u, σ) that serves any convention, given ``alpha``."""
    method.__dict__["takes_alpha"] = True
    return method


def knows_size(size: Callable[[Any], tuple[Array, ...]]) -> Callable[[Method], Method]:
    """Mark a denoising method with a function that gives its owner's mean, spread and draws."""

    def mark(method: Method) -> Method:
        method.__dict__["size"] = size
        return method

    return mark


def size_of(f: Callable[..., Tensor]) -> tuple[Array, ...] | None:
    """Give those of the data behind such a method, or None for any other function."""
    method: Any = f.func if isinstance(f, partial) else f
    size = vars(method.__func__).get("size") if isinstance(method, MethodType) else None
    return None if size is None else size(method.__self__)


def wants_alpha(f: Callable[..., Tensor]) -> bool:
    """Say whether this is a method that `takes_alpha`, and has not been given one."""
    method, given = (f.func, f.keywords) if isinstance(f, partial) else (f, {})
    return getattr(method, "takes_alpha", None) is True and "alpha" not in given


def owner_of(f: Callable[..., Tensor]) -> Any:
    """Give the object whose method this is, or else the function itself."""
    method = f.func if isinstance(f, partial) else f
    return getattr(method, "__self__", method)


def in_convention(f: Callable[..., Tensor], name: str) -> Callable[..., Tensor]:
    """Give a model's own method the convention's α, and refuse what was made for another."""
    owner, curve = owner_of(f), convention_named(name)
    if isinstance(owner, HasConvention) and owner.convention != name:
        raise ValueError(
            f"this {type(owner).__name__} has convention={owner.convention!r}, and the call has "
            f"{name!r}; give both the same"
        )
    if not wants_alpha(f):
        return f
    return lambda u, sigma, **options: f(
        u, sigma, **{"alpha": curve.checked_alpha(sigma)} | options
    )
