"""Loads the samples for ``--images``, which stay in the file's own type."""

from pathlib import Path

import numpy as np
import pandas as pd

from .._models.estimator import ScoreEstimator
from .._models.local import LocalDenoiser
from .._runtime.threads import even_slices
from .._runtime.types import Array
from .._sums.bulk import far_off, surveyed
from .._validation.checks import check_finite
from ..io._table import Table
from .selection import EVERY_PIXEL, Samples, Selection, bulk_moments

# Pixels converted at once to find their mean and spread.
_BATCH_NUMBERS = 2**20
# With pixels larger than this, noise levels up to 1 hide nothing.
_LARGE_PIXEL = 20
# Red, green, blue and opacity.
_MOST_CHANNELS = 4


def read_images(path: Path, event: tuple[int, ...] | None = None) -> Array:
    """Map a ``.npy`` of shape (N,) + event into memory."""
    if path.suffix.lower() != ".npy":
        raise ValueError(f"--images takes .npy files, and {path} is not one")
    try:
        images = np.load(path, mmap_mode="r")
    except (ValueError, EOFError):
        raise ValueError(f"{path} is damaged, or is not a NumPy file of plain numbers") from None
    if not isinstance(images, np.ndarray) or images.dtype.kind not in "biuf":
        raise ValueError(f"{path} must hold one array of real numbers")
    if images.ndim < 2 or not images.size or event not in (None, images.shape[1:]):
        wanted = "(images, height, width), or the like" if event is None else f"(images,) + {event}"
        raise ValueError(f"{path} has shape {images.shape}, and needs {wanted}")
    return check_finite(f"the images in {path}", images)


def image_samples(paths: list[Path], selection: Selection) -> Samples:
    """Take the samples from files of images. All pixels share one centre and one scale."""
    named = selection.weights, selection.log_weights, selection.chain, selection.priors
    if selection.columns or selection.report or any(named):
        raise ValueError(
            "images have no columns for --columns, --report, weights, priors or --chain to name"
        )
    first = read_images(paths[0])
    rest = [read_images(path, first.shape[1:]) for path in paths[1:]]
    x = np.concatenate([first, *rest]) if rest else first
    x = np.asarray(x).reshape(len(x), -1)
    names = [f"x{k}" for k in range(x.shape[1])]
    table, center, scale = Table(str(paths[0]), [*names, EVERY_PIXEL], pd.DataFrame()), 0.0, 1.0
    low, high = float(x.min()), float(x.max())
    if selection.standardize:
        center = float(x.mean(dtype=float))
        parts = even_slices(len(x), _BATCH_NUMBERS // len(names))
        squares = sum(np.square(x[part].astype(float) - center).sum() for part in parts)
        scale = float(np.sqrt(squares / x.size)) if high > low else 1.0
        ends = np.append(x.ravel()[surveyed(x.size)], [low, high]).astype(float)
        if x.dtype.kind == "f" and far_off(ends[:, None]).any():
            pixels = x.reshape(-1, 1).astype(float)
            [center], [scale] = bulk_moments(table, ["the file"], pixels, None)
    elif high - low > _LARGE_PIXEL:
        table.notes.append(f"the pixels run from {low:g} to {high:g}; consider --standardize")
    units = np.full(len(names), center), np.full(len(names), scale or 1.0)
    return Samples(table, names, x, None, *units, [], x[:, :0], first.shape[1:], independent=True)


def local_denoiser(samples: Samples, size: int) -> LocalDenoiser:
    """Give the patch-wise denoiser. The channels are on whichever end of the shape is short."""
    images = samples.shaped(samples.x)
    event, axis = images.shape[1:], None
    if len(event) == 3 and min(event[0], event[2]) <= _MOST_CHANNELS:
        axis = -1 if event[2] <= _MOST_CHANNELS else 0
    elif len(event) != 2:
        raise ValueError(
            f"--local needs images of shape (height, width), or with up to {_MOST_CHANNELS} "
            f"channels before or after those; found {event}"
        )
    model = ScoreEstimator(images, dtype="float32", copy=False, **samples.pixel_units())
    return model.local(size, combine="average", channel_axis=axis)
