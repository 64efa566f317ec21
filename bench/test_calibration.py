"""How often error bars hold, and how often a wrong one is trusted, over 400 runs of each case."""

import numpy as np
import pytest
from calibration import LEVELS, contrast_coverage, coverage, repeat, settings

RUNS = 400


@pytest.mark.parametrize("correlation", [0, 0.5, 0.9])
@pytest.mark.parametrize("v", [0, 0.5, 1])
def test_coverage(report, correlation, v):
    trusted, covered = coverage(v, correlation, RUNS)
    row = {"autocorrelation": correlation, "v": v, "trusted": f"{trusted:.0%}"}
    names = ["mean", *(f"{level:.0%} quantile" for level in LEVELS)]
    report(
        "Coverage", row | {name: f"{share:.1%}" for name, share in zip(names, covered, strict=True)}
    )
    assert trusted < 0.5 or covered.min() >= 0.88


@pytest.mark.parametrize(("correlation", "declared"), [(0, True), (0.7, True), (0.7, False)])
def test_contrasts(report, correlation, declared):
    covered = contrast_coverage(correlation, RUNS, declared)
    row = {"autocorrelation": correlation, "chains declared": "yes" if declared else "no"}
    report("Coverage of contrasts", row | {name: f"{share:.1%}" for name, share in covered.items()})
    assert 0.89 <= min(covered.values()) <= max(covered.values()) <= 0.99


@pytest.mark.parametrize("correlation", [0, 0.5, 0.9, 0.98])
def test_wrong_but_trusted(report, correlation):
    wrong, covered, trusted = {}, {}, {}
    for name, setting in settings().items():
        found = repeat(setting, correlation, RUNS)
        misses = np.abs(found.mean - setting[2])
        wrong[name], trusted[name] = (
            np.mean(found.trusted & (misses > 3 * found.stderr)),
            found.trusted.sum(),
        )
        covered[name] = np.sum(found.trusted & (misses <= 1.96 * found.stderr))
    worst, usual = max(wrong, key=wrong.get), [name for name in wrong if 2 * trusted[name] >= RUNS]
    row = {
        "autocorrelation": correlation,
        "trusted and 3 errors off": f"{wrong[worst]:.1%} ({worst})",
    }
    for label, names in [("mostly trusted", usual), ("seldom trusted", wrong.keys() - usual)]:
        count = sum(trusted[name] for name in names)
        share = f"{sum(covered[name] for name in names) / count:.0%}" if count else "–"
        row[f"coverage where {label}"] = f"{share} of {count:,}"
    report(f"Trust, over {len(wrong)} cases", row)
    assert wrong[worst] <= 0.09
