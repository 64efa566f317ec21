"""Copies a few images from their stored type and order into a block of stacks."""

from typing import NamedTuple

import numpy as np

from ...._runtime.channels import load_apart
from ...._runtime.convert import KINDS, convert
from ...._runtime.jit import step
from ...._runtime.stacks import STACK
from ...._runtime.types import Array
from ...._runtime.vector import fma, full, load_register, register_lanes, store
from ..samples import Samples

_BYTES = KINDS.index(np.dtype(np.uint8))

Rows = tuple[int, int, int, int]  # one for each image of a stack


class Source(NamedTuple):
    """The samples, as y = gain·raw + offsets, with one offset for all pixels."""

    samples: Samples
    floats: Array  # (rows, d): the same memory if it has the working type, and otherwise empty
    offsets: Array
    single_offsets: Array
    width: int
    strides: tuple[int, int]  # between a stored image's channels, and between its pixels


class Block(NamedTuple):
    """A stack of images, with neighbouring pixels in the lanes."""

    y: Array  # (H, vectors, C, STACK, lanes)
    pixels: Array  # (H, places): the one at each place
    converted: Array  # (STACK, d): in their own order, for types that take two steps


@step
def choose_columns(block: Block, columns: Array, width: int) -> None:
    """Say which column each place takes. One that is outside the image gets any pixel."""
    for row in range(len(block.pixels)):
        for place in range(len(columns)):
            pixel = row * width + columns[place]
            block.pixels[row, place] = min(max(pixel, 0), len(block.pixels) * width - 1)


@step
def fill(block: Block, source: Source, rows: Rows) -> None:
    """Read some of the samples."""
    samples, offsets, singles = source.samples, source.offsets, source.single_offsets
    gain, offset, floats = samples.gain, offsets[0], source.floats
    if samples.kind == _BYTES:
        _copy(block, source, samples.raw, rows, gain, offset)
        return
    if not len(floats):
        for b in range(STACK):
            convert(
                samples.raw[rows[b]], samples.kind, 0, gain, offsets, singles, block.converted[b]
            )
        floats, rows, gain, offset = block.converted, (0, 1, 2, 3), 1.0, 0.0
    _copy(block, source, floats, rows, gain, offset)


@step
def _copy(block: Block, source: Source, raw: Array, rows: Rows, gain: float, offset: float) -> None:
    (between, apart), channels, pixels = source.strides, block.y.shape[2], block.pixels[0]
    out, lanes = block.y[0, 0, 0, 0], register_lanes(block.y)
    gains, size = full(load_register(out, 0), gain), STACK * lanes
    # Planes go one at a time, since those of a usual size would share a set of the cache.
    together = 3 if apart == 3 else 1
    for k in range(0, channels, together):
        for place in range(0, block.pixels.size, lanes):
            first, at = pixels[place], place * channels * STACK + k * size
            stride = apart if pixels[place + lanes - 1] - first == lanes - 1 else 0
            if stride == 3:
                for b in range(STACK):
                    reds, greens, blues = load_apart(raw[rows[b]], 3 * first, 3, gains)
                    store(out, at + b * lanes, fma(reds, gains, offset))
                    store(out, at + b * lanes + size, fma(greens, gains, offset))
                    store(out, at + b * lanes + 2 * size, fma(blues, gains, offset))
            elif stride == 1:
                for b in range(STACK):
                    (values,) = load_apart(raw[rows[b]], k * between + first, 1, gains)
                    store(out, at + b * lanes, fma(values, gains, offset))
            else:
                for j in range(lanes):
                    for c in range(together):
                        number = (k + c) * between + pixels[place + j] * apart
                        for b in range(STACK):
                            out[at + c * size + b * lanes + j] = (
                                raw[rows[b], number] * gain + offset
                            )
