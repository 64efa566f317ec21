"""Tilts a denoiser or score that the user already has, by moving its query."""

from collections.abc import Callable
from typing import Any, Literal

from .._runtime.types import Tensor
from .._sampling.conventions import HasConvention, in_convention, owner_of
from .._validation.tensors import epsilon, floating, is_constant, is_tensor, like, where
from .carrying import Steering, Unsettled
from .exact_map import Tilt, check_query, levels_like, moved
from .fixed_point import Precision

Function = Callable[..., Tensor]
Reach = float | Literal["auto"] | None

_NO_GRAPH = (
    "the score that was tilted returns an array, so it has no derivative. "
    "Tilt the score of mcscore.torch.Denoiser(model) instead"
)


def map_query(
    u: Tensor, sigma: Any, v: Any = 0, s: Any = 0, *, convention: str = "vp"
) -> tuple[Tensor, Any]:
    """Give the (u′, σ′) at which a denoiser of p equals that of its tilt at (u, σ).

    The tilt is p(x)·exp(v·x − s|x|²/2). Tensors keep their device and their autograd graph.
    At high noise u′ is far from anything that a network was trained on, so for one of those use
    `tilt_denoiser`.

    Parameters
    ----------
    u : ndarray or tensor, shape batch + event
    sigma : float, ndarray or tensor
        A scalar, or lined up with the leading axes of ``u``, as (B,) and (B, 1, 1) are.
    v : array_like, scalar or shape event
    s : float
        At least 0. Where α = 0 and s = 0 would make u′ infinite, s is raised until α² + sσ² is
        the square root of the machine epsilon of ``u``, or of ``sigma`` if that is larger.
    convention : {"vp", "ve", "flow"}
        α is √(1 − σ²), 1 or 1 − σ.

    Returns
    -------
    u_prime : like ``u``
    sigma_prime : like ``sigma``

    Examples
    --------
    >>> mcscore.map_query(np.zeros(2), 2.0, v=[1, 0], convention="ve")
    (array([4., 0.]), 2.0)
    """
    return moved(u, sigma, Tilt.checked(v, s, convention))[:2]


def tilt_denoiser(
    f: Function, v: Any = 0, s: Any = 0, *, convention: str = "vp", reach: Reach = "auto"
) -> Function:
    """Turn a denoiser of p into the denoiser of p(x)·exp(v·x − s|x|²/2).

    Parameters
    ----------
    f : callable
        ``f(u, sigma)`` gives E[X | u], shaped like ``u``. A model's own `denoise` is given the
        convention's α.
    v, s, convention
        As for `map_query`.
    reach : float, None or "auto"
        For a network, which never saw points far out. The exact map is used only where it moves a
        query by at most this many noise deviations, or where σ′/α′ is at most 1. At higher noise
        the untilted denoiser is shifted instead, which is exact for a Gaussian and takes several
        calls. Axis 0 of ``u`` is then the batch, and |v| is over one query. None is the exact map
        at every level. ``"auto"`` is a `Network`'s own reach for its methods, and otherwise None.

    Returns
    -------
    callable
        ``g(u, sigma, **conditions)``, which passes those keywords to ``f``. The exact map calls
        ``f`` once.

    Examples
    --------
    >>> g = mcscore.tilt_denoiser(lambda u, sigma: u / (1 + sigma**2), v=2, convention="ve")
    >>> g(np.array([0.0]), 1.0)  # N(0, 1) has become N(2, 1)
    array([1.])
    """
    tilt, unsettled = Tilt.checked(v, s, convention, _reach_for(f, reach)), Unsettled()
    f = in_convention(f, convention)

    def tilted(u: Tensor, sigma: Any, **conditions: Any) -> Tensor:
        if tilt.reach is None:
            return f(*moved(u, sigma, tilt)[:2], **conditions)
        u = floating("u", u)
        check_query(u, sigma, tilt)
        precision = Precision(epsilon(u), unsettled)

        def exact(point: Tensor, level: Any, part: Tilt) -> Tensor:
            query = moved(point, level, part)
            return precision.allow_for(f(like(query.u, u), query.sigma, **conditions))

        def denoise(point: Tensor, level: Any, part: Tilt) -> Tensor:
            return like(_shaped_like(point, exact(point, level, part)), point)

        point, rest, shift = Steering(denoise, tilt, precision).untilt(u, sigma)
        found = exact(point, sigma, rest)
        return found if shift is None else like(like(found, shift) + shift, found)

    return tilted


def tilt_score(
    f: Function, v: Any = 0, s: Any = 0, *, convention: str = "vp", reach: Reach = "auto"
) -> Function:
    """Turn the score of noised p into that of noised p(x)·exp(v·x − s|x|²/2).

    Parameters
    ----------
    f : callable
        ``f(u, sigma)`` gives ∇log q(u), shaped like ``u``. A model's own `score` is given the
        convention's α.
    v, s, convention
        As for `map_query`.
    reach : float, None or "auto"
        As for `tilt_denoiser`.

    Returns
    -------
    callable
        ``g(u, sigma, **conditions)``, which passes those keywords to ``f``. The exact map calls
        ``f`` once. It holds at σ = 0 if ``f`` does.

    Examples
    --------
    >>> g = mcscore.tilt_score(lambda u, sigma: -u, v=2)
    >>> g(np.array([0.5]), 0.0)  # N(0, 1) has become N(2, 1)
    array([1.5])
    """
    tilt, unsettled = Tilt.checked(v, s, convention, _reach_for(f, reach)), Unsettled()
    f = in_convention(f, convention)

    def tilted(u: Tensor, sigma: Any, **conditions: Any) -> Tensor:
        u = floating("u", u)
        precision = Precision(epsilon(u), unsettled)

        def exact(point: Tensor, level: Any, part: Tilt) -> Tensor:
            query = moved(point, level, part)
            found = f(like(query.u, u), query.sigma, **conditions)
            if tilt.reach is not None:
                precision.allow_for(found)
            score = query.drift() + query.gain() * like(found, query.u)
            if is_tensor(found) or is_constant(query.u):
                return score
            from .._validation.autograd import without_derivative  # which imports PyTorch

            return without_derivative(score, _NO_GRAPH)

        def denoise(point: Tensor, level: Any, part: Tilt) -> Tensor:
            noise, alpha = levels_like(point, level, tilt.convention)
            score = _shaped_like(point, exact(point, level, part))
            # At α = 0 a score says nothing of the denoised point, and does not depend on it.
            return (point + noise**2 * score) / where(alpha > 0, alpha, 1)

        if tilt.reach is None:
            return exact(u, sigma, tilt)
        check_query(u, sigma, tilt)
        point, rest, _ = Steering(denoise, tilt, precision).untilt(u, sigma)
        return like(exact(point, sigma, rest), u)

    return tilted


def _reach_for(f: Function, reach: Reach) -> Any:
    if not (isinstance(reach, str) and reach == "auto"):
        return reach
    owner = owner_of(f)
    return getattr(owner, "reach", None) if isinstance(owner, HasConvention) else None


def _shaped_like(u: Tensor, found: Tensor) -> Tensor:
    if found.shape != u.shape:
        raise ValueError(
            f"f must return the shape of u, {tuple(u.shape)}; found {tuple(found.shape)}"
        )
    return found
