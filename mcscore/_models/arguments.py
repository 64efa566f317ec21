"""Checks the arguments that both estimators take."""

from typing import Any

import numpy as np

from .._runtime.convert import KINDS
from .._runtime.types import Array
from .._sums.protocol import Settings
from .._sums.routes.planner import choose_method
from .._sums.store import NO_TAGS, SampleStore, Tags, Weights
from .._tilts.chains import Chains
from .._tilts.origin import Origin
from .._validation.alignment import Labels, align
from .._validation.checks import (
    as_real,
    check_choice,
    check_finite,
    check_one_each,
    check_square,
    first_offender,
    one_number,
    positive_number,
)
from .._validation.labels import chain_codes, divergences, level_codes

_DEFAULT_RTOL = {"float64": 1e-9, "float32": 1e-4}


def check_sample_shape(shape: tuple[int, ...], gradient_shape: tuple[int, ...] | None) -> None:
    """Refuse shapes with no samples in them, and gradients that do not match."""
    if not shape or 0 in shape:
        raise ValueError(f"samples must have shape (N,) + event and not be empty; found {shape}")
    if gradient_shape not in (None, shape):
        raise ValueError(f"grad_log_p must have the samples' shape {shape}; found {gradient_shape}")


def resolve_settings(
    count: int, d: int, gradients: bool, method: str, rtol: Any, dtype: Any
) -> Settings:
    """Fill in the defaults, and choose the method if it is ``"auto"``."""
    check_square("grad_log_p", d * gradients, "dimensions")
    try:
        dtype = np.dtype(dtype).name
    except TypeError:
        dtype = str(dtype)
    dtype = np.dtype(check_choice("dtype", dtype, _DEFAULT_RTOL))
    rtol = _DEFAULT_RTOL[dtype.name] if rtol is None else positive_number("rtol", rtol)
    if rtol >= 1:
        raise ValueError(f"rtol must be below 1; found {rtol}")
    return Settings(method, choose_method(method, count, d, gradients, dtype), dtype, rtol)


def check_units(scale: Any, shift: Any) -> tuple[float, float]:
    """Give the two numbers that turn stored values into samples."""
    return positive_number("scale", scale), one_number("shift", shift)


def weighted_store(
    samples: Array,
    gradients: Array | None,
    log_weights: Array,
    units: tuple[float, float],
    copy: bool,
    first_row: int = 0,
    tags: Tags = NO_TAGS,
) -> tuple[SampleStore, Weights]:
    """Check the samples and store them. A row of no weight is absent."""
    count, dtype = len(samples), samples.dtype.newbyteorder("=")
    if dtype.kind == "f":
        check_finite("samples", samples, first_row)
    if samples.dtype == bool:
        samples, dtype = samples.view(np.uint8), np.dtype(np.uint8)
    convert = np.array if copy else np.asarray
    raw = convert(samples, dtype if dtype in KINDS else np.float64, order="C").reshape(count, -1)
    others = np.empty((count, 0))
    if gradients is not None:
        others = np.array(check_finite("grad_log_p", gradients, first_row), float, order="C")
    present = log_weights > -np.inf
    rows = None if present.all() else np.flatnonzero(present)
    others = others.reshape(count, others.size // count)
    store = SampleStore(raw, others, *units, rows, first_row, tags)
    check_finite("scale * samples + shift", np.abs(store.box).max())
    return store, Weights(store.present(log_weights))


def tags_of(classes: Any, groups: Any, labels: Labels, count: int) -> Tags:
    """Check the arguments ``labels`` and ``groups``."""

    def integers(name: str, value: Any) -> Array:
        array = as_real(name, align(name, value, labels, rows=0).values)
        check_one_each(name, array.shape, count)
        if array.dtype.kind not in "iu":
            raise ValueError(f"{name} must hold integers, but has type {array.dtype}")
        return array.astype(np.int64)

    if classes is not None and (negative := (classes := integers("labels", classes)) < 0).any():
        raise ValueError(f"labels must be at least 0; {first_offender(classes, negative)}")
    if groups is not None:
        _, firsts, which = np.unique(integers("groups", groups), True, True)
        groups = firsts[which]
    return Tags(classes, groups)


def origin_of(samples: Any, chains: Any, labels: Labels, count: int) -> Origin:
    """Say how samples were drawn, from the argument ``chains`` or else from their own labels."""
    if chains is False:
        return Origin(independent=True, diverged=divergences(samples))
    if chains is None:
        codes = level_codes(labels.rows, "chain")
    else:
        codes = chain_codes(align("chains", chains, labels, rows=0).values, count)
    draws = None if codes is None else level_codes(labels.rows, "draw")
    # Labels that start again within a chain, as those of joined runs do, give no order.
    if codes is not None and draws is not None and not _distinct(codes, draws):
        draws = None
    return Origin(None if codes is None else Chains.of(codes, draws), diverged=divergences(samples))


def _distinct(codes: Array, draws: Array) -> bool:
    return bool(np.diff(np.sort(codes * (draws.max() + 1) + draws)).all())
