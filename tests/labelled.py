"""Three autocorrelated chains, with their labels in any form and order."""

import numpy as np
import xarray as xr
from numpy.testing import assert_allclose
from scipy.signal import lfilter

from mcscore import ScoreEstimator

_DRAWS = lfilter([0.8], [1, -0.6], np.random.default_rng(0).standard_normal((2, 3, 400)))
POSTERIOR = xr.Dataset(
    {"mu": (("chain", "draw"), _DRAWS[0]), "tau": (("chain", "draw"), _DRAWS[1])},
    {"chain": range(3), "draw": range(400)},
)
X = _DRAWS.reshape(2, -1).T
# Found from plain arrays, with the weights, tilt and log ratio that the tests give by label.
EXPECTED = ScoreEstimator(
    X, log_weights=X[:, 0] / 9, chains=np.arange(3).repeat(400), names=["mu", "tau"]
).summary(v=[0.2, 0.1], log_ratio=-(X[:, 0] ** 2) / 9)


def in_any_order(form, rng):
    draws = POSTERIOR[list(rng.permutation(["mu", "tau"]))]
    if form == "grid":
        return draws.isel(chain=rng.permutation(3), draw=rng.permutation(400)).transpose()
    if form == "stacked":
        return draws.stack(sample=["draw", "chain"]).isel(sample=rng.permutation(1200))
    table = draws.to_dataframe().iloc[rng.permutation(1200)]
    return table if form == "table" else table.reset_index()


def assert_same_summary(found, expected):
    order = [found.of_names.index(name) for name in expected.names]
    for name in ("mean", "stderr", "trusted"):
        assert_allclose(getattr(found, name)[:, order], getattr(expected, name), err_msg=name)
    assert_allclose([found.ess, found.pareto_k], [expected.ess, expected.pareto_k])
