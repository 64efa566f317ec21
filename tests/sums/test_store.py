"""The sample store."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from reference import exact_sums

from mcscore import ScoreEstimator
from mcscore._models.model import backend_of
from mcscore._sums.exponents import noise_exponents
from mcscore._sums.protocol import Request
from mcscore._sums.store import Weights

X, U = np.split(np.random.default_rng(0).standard_normal((3020, 2)), [3000])


def test_store_knows_the_callers_rows():
    store = backend_of(ScoreEstimator(X[:5], weights=[0, 1, 0, 2, 3])).sums.store
    assert_array_equal(store.rows_at(np.array([0, 1, 2, -1])), [1, 3, 4, -1])
    assert_array_equal(store.positions_of(np.arange(-1, 5)), [-1, -1, 0, -1, 1, 2])
    assert_array_equal(store.box, [X[[1, 3, 4]].min(axis=0), X[[1, 3, 4]].max(axis=0)])


@pytest.mark.parametrize("method", ["dense", "tree", "pruned"])
@pytest.mark.parametrize("queries", [1, 20])
def test_new_weights_need_no_repacking(method, queries, rng):
    sums, logs = backend_of(ScoreEstimator(X, method=method)).sums, rng.normal(0, 2, len(X))
    exponents = noise_exponents(U[:queries], np.full(queries, 0.3), np.ones(queries), sums.box)
    before, layouts = (
        sums.average(exponents, Request(ess=True)),
        sums.store.layouts | sums.store.point_layouts,
    )
    found = sums.changed(weights=Weights(logs)).average(exponents, Request(ess=True))
    exact = exact_sums(X, U[:queries], 0.3, 1, log_weights=logs)
    assert_allclose(found.mean, exact.denoised, atol=1e-9)
    assert_allclose(found.ess, exact.ess, rtol=1e-8)
    after = sums.store.layouts | sums.store.point_layouts
    assert all(layouts[key] is layout for key, layout in after.items())
    assert_array_equal(sums.average(exponents, Request(ess=True)).mean, before.mean)
