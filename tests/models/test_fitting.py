"""What a fit makes of lone rows, sorted tables and atoms."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.signal import lfilter

from mcscore import ScoreEstimator
from mcscore._models.mixture import smoothing

SPREADS = np.array([12, 9, 0.2])
PEOPLE = np.random.default_rng(0).normal([45, 170, 1], SPREADS, (1000, 3))
CENTERS = np.random.default_rng(0).uniform(-2, 2, (25, 2))


def with_odd_rows(values, copies=1, base=PEOPLE):
    """Put each value in the last column of a row. Row 90 is among those that are held out."""
    x = base.copy()
    x[90 : 90 + len(values), 2] = values
    return np.vstack([x, *[x[90:91]] * (copies - 1)]), x[90 : 90 + len(values)]


@pytest.mark.filterwarnings("ignore::mcscore.ReliabilityWarning")
@pytest.mark.parametrize("components", [None, 2, 6])
@pytest.mark.parametrize(
    ("values", "copies", "base"),
    [
        ([-999], 1, PEOPLE),
        ([1e7], 1, PEOPLE),
        ([1e20], 1, PEOPLE),
        ([-999, -999], 1, PEOPLE),
        ([-999, -998, -1003, -999], 1, PEOPLE),
        ([-999], 20, PEOPLE),
        ([25], 1, PEOPLE),
        ([25], 20, PEOPLE),
        ([-999], 1, PEOPLE * [1, 1, 0]),
        ([1], 8, PEOPLE + np.array([0, 0, 1e6])),
    ],
)
def test_odd_rows_are_not_copied_and_spare_the_bulk(values, copies, base, components):
    x, odd = with_odd_rows(values, copies, base)
    model = ScoreEstimator(x).smooth(components)
    made, usual = model.draw(100_000, rng=0), base[:, 2].mean()
    far = abs(made[:, 2] - usual) > abs(values[0] - usual) / 2
    assert far.mean() == pytest.approx((len(values) + copies - 1) / len(x), rel=0.35)
    assert (made[far, :2].std(axis=0) > 0.4 * SPREADS[:2]).all()
    assert abs(made[far, 2].mean() - odd[:, 2].mean()) > 0.01 * abs(values[0] - usual)
    assert_allclose(made[~far].std(axis=0), base.std(axis=0), rtol=0.03, atol=0.01)
    assert_allclose(model.weights @ model.means, x.mean(axis=0))
    assert components is None or len(model.weights) <= components


@pytest.mark.parametrize("fill", [-999, -1e20])
def test_a_tilt_away_from_a_blurred_row_ignores_it(fill):
    plain = ScoreEstimator(with_odd_rows([fill])[0])
    made = plain.smooth().tilt([0, 0, 2]).draw(20_000, rng=0)
    assert made[:, 2].mean() == pytest.approx(1 + 2 * 0.2**2, abs=0.02)


def test_a_far_row_in_one_dimension_is_not_copied(rng):
    made = ScoreEstimator(np.r_[rng.normal(size=500), 1e20]).smooth().draw(20_000, rng=0)
    assert 0.9e20 < made.max() < 0.99e20


@pytest.mark.parametrize("components", [20, 60, 1000])
def test_too_many_components_do_not_memorise(components):
    x = PEOPLE[:60]
    made = ScoreEstimator(x).smooth(components).draw(2000, rng=0)
    assert (abs(made[:, None] - x) / SPREADS).max(axis=2).min() > 0.003


@pytest.mark.filterwarnings("ignore::mcscore.ReliabilityWarning")
@pytest.mark.parametrize("components", [None, 4])
@pytest.mark.parametrize("value", [1, 5, -999])
def test_a_heavy_row_is_not_copied(value, components):
    x, odd = with_odd_rows([value])
    weights = np.where(np.arange(len(x)) == 90, 200, 1)
    made = ScoreEstimator(x, weights=weights).smooth(components).draw(5000, rng=0)
    assert np.mean((abs(made - odd) / SPREADS)[:, :2].max(axis=1) < 0.1) < 0.02


def test_a_fill_that_many_rows_share_is_kept():
    made = ScoreEstimator(with_odd_rows([-999] * 100)[0]).smooth().draw(20_000, rng=0)
    assert np.mean(made[:, 2] == -999) == pytest.approx(0.1, abs=0.01)


@pytest.mark.parametrize(
    "order",
    [
        lambda x: x,
        lambda x: x[x[:, 0].argsort()],
        lambda x: x[x.sum(axis=1).argsort()[::-1]],
        lambda x: np.column_stack([x, np.arange(len(x))]),
    ],
)
def test_a_sorted_table_keeps_its_clusters(order, rng):
    x = order(rng.normal(CENTERS.repeat(100, axis=0), 0.05))
    made = ScoreEstimator(x).smooth().draw(5000, rng=0)[:, None, :2]
    assert np.mean(np.linalg.norm(made - CENTERS, axis=2).min(axis=1) < 0.2) > 0.99


@pytest.mark.parametrize(
    ("walkers", "slow", "noise"), [(1, 4, 0), (1, 1, 0), (4, 4, 0), (16, 4, 0), (1, 4, 0.5)]
)
def test_a_slow_chain_keeps_its_long_runs(walkers, slow, noise, rng, monkeypatch):
    x = rng.standard_normal((4000 // walkers, walkers, 4))
    x[..., :slow] = lfilter([(1 - 0.98**2) ** 0.5], [1, -0.98], x[..., :slow], axis=0)
    plain = ScoreEstimator(rng.normal(x, noise).reshape(-1, 4) @ rng.standard_normal((4, 4)))
    found = plain.smooth()
    monkeypatch.setattr(smoothing, "count_runs", lambda *_: 25)
    assert_allclose(found.means, plain.smooth().means)


@pytest.mark.parametrize("components", [None, 2])
@pytest.mark.parametrize("shuffled", [False, True])
def test_half_zeros_have_the_plain_estimators_score(components, shuffled, rng):
    x = rng.standard_normal(2000) + 3
    x[:1000] = 0
    plain = ScoreEstimator(rng.permutation(x) if shuffled else x)
    found = plain.smooth(components).score(0.3, 0.3, alpha=1)
    assert found == pytest.approx(plain.score(0.3, 0.3, alpha=1), abs=0.03)


@pytest.mark.parametrize(
    ("n", "spoil", "atoms"),
    [
        (40, lambda x: x * (np.arange(40) % 2), [0]),
        (2000, lambda x: np.where(np.arange(2000) < 60, 3, x), [3]),
        (2000, lambda x: x.clip(2, 4), [2, 4]),
        (2000, lambda x: x.clip(min=3).round(2), [3]),
        (2000, lambda x: np.r_[x.clip(min=3), 1e20], [3]),
        (500, lambda x: x.clip(min=3).repeat(5), [3]),
        (2000, lambda x: np.array([0, 1.3, np.pi])[np.digitize(x, [2, 3])], [0, 1.3, np.pi]),
    ],
)
def test_atoms_keep_their_place_and_share(n, spoil, atoms, rng):
    x = spoil(rng.standard_normal(n) + 3)
    made = ScoreEstimator(x).smooth().draw(40_000, rng=0)
    for atom in atoms:
        assert np.mean(made == atom) == pytest.approx(np.mean(x == atom), abs=0.008)
    assert not np.isin(made[~np.isin(made, atoms)], x).any()


def test_an_atom_of_whole_rows_does_not_give_the_others_away():
    made = ScoreEstimator(np.vstack([np.zeros((200, 3)), PEOPLE[:2]])).smooth().draw(50_000, rng=0)
    assert made.any(axis=1).mean() == pytest.approx(2 / 202, rel=0.2)
    assert not np.isclose(made[:, None], PEOPLE[:2], rtol=0.005).all(axis=2).any()


def test_a_samplers_repeats_are_no_atoms(rng):
    x = rng.standard_normal(1000).repeat(rng.geometric(0.1, 1000))
    assert not np.isin(ScoreEstimator(x).smooth().draw(20_000, rng=0), x).any()
