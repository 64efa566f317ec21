"""The short code for indexing, loops and records does what Python does."""

import gc
from typing import NamedTuple

import numba
import numpy as np
import pytest
from numpy.testing import assert_array_equal

from mcscore._runtime.jit import kernel


class Inner(NamedTuple):
    cube: np.ndarray
    flags: np.ndarray


class Outer(NamedTuple):
    inner: Inner
    span: tuple
    negate: bool


def mixed(outer, out):
    cube, flags = outer.inner.cube, outer.inner.flags
    for at, i in enumerate(range(outer.span[0], outer.span[1], outer.span[2])):
        out[at, 0] = i
    for i in range(outer.span[0], outer.span[1], outer.span[2]):
        plane, row = cube[i], cube[i, 1]
        out[i, 1] = plane[2, 3] + cube[i, -1, 2] + row[-2] + plane[:, 1][2] + plane[1:][0, 0]
        out[i, 2] = plane.size + 100 * len(row) + 1000 * plane.strides[0] + row.itemsize
        out[i, -1] = -i if outer.negate and flags[i] else i
        flags[i] = not flags[i]
    out[len(out) - 1] = 7


@pytest.fixture(scope="module")
def compiled(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(numba.config, "CACHE_DIR", str(tmp_path_factory.mktemp("cache")))
        patch.setattr("mcscore._runtime.cache.folders_used", set())
        yield kernel(mixed)


@pytest.mark.parametrize(
    "span", [(0, 5, 1), (1, 5, 3), (4, -1, -1), (4, 0, -3), (3, 3, 1), (4, 1, 2)]
)
def test_against_python(span, compiled, rng):
    cube, flags = rng.integers(99, size=(5, 3, 4), dtype=np.int16), rng.random(5) < 0.5
    results = [(flags.copy(), np.zeros((6, 4), np.float32)) for _ in range(2)]
    for function, (marks, out) in zip((mixed, compiled), results, strict=True):
        function(Outer(Inner(cube, marks), span, True), out)
    for wanted, found in zip(*results, strict=True):
        assert_array_equal(found, wanted)
    assert gc.isenabled()
