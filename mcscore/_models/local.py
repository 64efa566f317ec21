"""The denoiser that sees only a window around each pixel."""

from collections.abc import Mapping
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from .._runtime.types import Array, Seed, Tensor
from .._sampling.conventions import knows_size, takes_alpha
from .._sampling.diffusion import sample_model
from .._sampling.schedule import Plan
from .._validation import shapes
from . import batches, inputs
from .patchwise import PatchwiseBackend

# Images that show a sampler the range and the detail of the pixels.
_SCOUTS = 200


class LocalDenoiser:
    """A patch-wise denoiser of images, from `ScoreModel.local`.

    It shares its estimator's samples and weights. It is no distribution's exact denoiser, so it
    has no density. Queries have the shapes and conventions of a `ScoreModel`'s.

    Examples
    --------
    >>> images = np.random.default_rng(0).integers(2, size=(50, 6, 8))
    >>> p = mcscore.ScoreEstimator(images)
    >>> made = p.local(3, combine="average").sample(4, rng=0)
    >>> made.shape, bool(p.nearest(made)[1].min() > 1)  # none is a copy
    ((4, 6, 8), True)
    """

    def __init__(self, backend: PatchwiseBackend) -> None:
        if not isinstance(backend, PatchwiseBackend):
            raise ValueError("a LocalDenoiser comes from an estimator: call its local(size)")
        self._backend = backend

    @property
    def event_shape(self) -> tuple[int, ...]:
        """The shape of one image."""
        return self._backend.labels.event

    @property
    def dtype(self) -> np.dtype:
        """The type of the results."""
        return self._backend.dtype

    def __repr__(self) -> str:
        patches, samples = self._backend.patches, self._backend.distribution
        facts = [f"event_shape={self.event_shape}", f"samples={self._backend.count}"]
        facts += [f"size={self._backend.size!r}", *["combine='average'"] * patches.average]
        facts += [f"{name}=True" for name in ("equivariant", "wrap") if getattr(patches, name)]
        facts += ["tilted"] * bool(samples.s or samples.v.any())
        return f"<LocalDenoiser: {', '.join(facts)}>"

    @knows_size(lambda denoiser: denoiser._size())
    @takes_alpha
    def denoise(
        self,
        u: ArrayLike,
        sigma: ArrayLike,
        *,
        alpha: ArrayLike | None = None,
        exclude: ArrayLike | None = None,
        label: ArrayLike | None = None,
    ) -> Array:
        """Give the denoised images.

        Parameters
        ----------
        u : array_like, shape batch + event
        sigma, alpha : array_like, broadcastable to batch
            At σ = 0 each window takes the nearest one of positive weight.
        exclude, label : array_like of int, broadcastable to batch, optional
            As for `ScoreModel.denoise`.

        Returns
        -------
        ndarray, shape batch + event

        Examples
        --------
        >>> f = mcscore.ScoreEstimator([[[-1.0, -1.0]], [[1.0, 1.0]]]).local(1)
        >>> f.denoise([[0.25, 2.0]], 1.0, alpha=1).round(3)  # tanh of each pixel
        array([[0.245, 0.964]])
        """
        return batches.field(self._backend, "denoised", u, sigma, alpha, exclude, label)

    @takes_alpha
    def score(
        self,
        u: ArrayLike,
        sigma: ArrayLike,
        *,
        alpha: ArrayLike | None = None,
        exclude: ArrayLike | None = None,
        label: ArrayLike | None = None,
    ) -> Array:
        """Give (αF − u)/σ², where F is `denoise` of the same arguments and σ > 0.

        Examples
        --------
        >>> f = mcscore.ScoreEstimator([[[-1.0, -1.0]], [[1.0, 1.0]]]).local(1)
        >>> f.score([[0.25, 2.0]], 1.0, alpha=1).round(3)
        array([[-0.005, -1.036]])
        """
        return batches.field(self._backend, "score", u, sigma, alpha, exclude, label)

    def tilt(self, v: ArrayLike | Mapping[str, ArrayLike] = 0, s: float = 0) -> "LocalDenoiser":
        """Give the denoiser under the tilt exp(v·x − s|x|²/2), which moves each query.

        So a window feels only its own part of ``v``.

        Parameters
        ----------
        v : array_like, scalar or shape event, or dict
        s : float
            As for `ScoreModel.tilt`.

        Returns
        -------
        LocalDenoiser

        Examples
        --------
        >>> f = mcscore.ScoreEstimator([[[-1.0, -1.0]], [[1.0, 1.0]]]).local(1)
        >>> f.tilt([[2.0, 0.0]]).denoise([[0.0, 0.0]], 1.0, alpha=1).round(3)
        array([[0.964, 0.   ]])
        """
        v = inputs.by_name(self._backend.labels, "v", v, rest=0)
        return LocalDenoiser(self._backend.tilted(*shapes.one_tilt(v, s, self.event_shape)))

    def sample(
        self,
        n: int,
        *,
        method: str = "ode",
        steps: int | None = None,
        sigma_min: float | None = None,
        noise: Tensor | None = None,
        rng: Seed = None,
        progress: bool = False,
        label: ArrayLike | None = None,
    ) -> Tensor:
        """Make new images by reverse diffusion. The arguments are those of `ScoreModel.sample`.

        Returns
        -------
        ndarray, shape (n,) + event
            A tensor if ``noise`` is one.

        Examples
        --------
        >>> f = mcscore.ScoreEstimator([[[0.0, 0.0]], [[1.0, 1.0]]]).local(1)
        >>> len(np.unique(f.sample(40, rng=0).round(), axis=0))  # every mix of their pixels
        4
        """
        shape = inputs.drawn_shape(self._backend, n)
        label = inputs.sampled_labels(self._backend, label, shape[0])
        mean, spread, scouts = self._size(label)
        points = sample_model(
            lambda u, level, _: self.denoise(u, level.sigma, alpha=level.alpha, label=label),
            shape,
            Plan(method, steps, sigma_min, mean, spread),
            scouts,
            noise,
            rng,
            progress,
        )
        return points.astype(self.dtype) if isinstance(points, np.ndarray) else points

    def _size(self, label: Array | None = None) -> tuple[Array, Array, Array]:
        """Give a mean image, one spread for all pixels, and some images, of any given classes.

        They are from the samples as they came. A tilt or a reading can leave all the weight on one
        whole image, though each window still has many.
        """
        samples = self._backend.distribution
        plain = replace(samples, sums=samples.original.sums, v=np.zeros(samples.d), s=0.0)
        if label is not None and label.size:
            plain = (
                replace(self._backend, distribution=plain).of_classes(np.unique(label)).distribution
            )
        scouts = plain.draw(_SCOUTS, np.random.default_rng(0))
        spread = np.full(self.event_shape, scouts.std())
        return scouts.mean(axis=0).reshape(self.event_shape), spread, scouts


def patchwise_backend(denoiser: LocalDenoiser) -> PatchwiseBackend:
    """Give the maths behind it, for the rest of the package."""
    return denoiser._backend
