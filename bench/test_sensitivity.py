"""`sensitivity` beside ArviZ's `psense_summary`."""

import numpy as np
import pytest
from common import duration, normal_samples, ratio
from scipy.stats import halfcauchy, norm

import mcscore

arviz_base, arviz_stats = map(pytest.importorskip, ["arviz_base", "arviz_stats"])
COLUMNS = ["prior", "likelihood"]
DIAGNOSES = {
    "potential prior-data conflict": "conflict",
    "potential strong prior / weak likelihood": "weak likelihood",
    "✓": "",
}


def test_speed(race, report):
    x = normal_samples(4000, 1000).reshape(4, 1000, 1000)
    data = arviz_base.from_dict(
        {
            "posterior": {"x": x},
            "log_prior": {"x": -(x[..., :20] ** 2) / 8},
            "log_likelihood": {"y": -((x[..., 10:110] - 0.3) ** 2) / 4},
        }
    )
    peer = {"ArviZ": lambda: arviz_stats.psense_summary(data, round_to=9)}
    seconds, results = race(lambda: mcscore.sensitivity(data), peer, 3)
    gap = np.abs(results["ours"][COLUMNS].to_numpy() - results["ArviZ"][COLUMNS].to_numpy()).max()
    assert gap < 0.003
    row = {"time": duration(seconds["ours"])}
    row |= {"against ArviZ": ratio(seconds["ArviZ"] / seconds["ours"]), "differs by": f"{gap:.0e}"}
    report("Sensitivity: 1,000 parameters, 4 chains of 1,000 draws", row)


@pytest.mark.parametrize("names", [["mu", "tau"], ["mu", "tau", "theta"]])
def test_eight_schools(report, names):
    data = arviz_base.load_arviz_data("centered_eight")
    mu, tau, theta = (data.posterior[name] for name in ("mu", "tau", "theta"))
    priors = data.posterior.to_dataset().assign(
        mu=mu.copy(data=norm.logpdf(mu, 0, 5)),
        tau=tau.copy(data=halfcauchy.logpdf(tau, 0, 5)),
        theta=-(((theta - mu) / tau) ** 2) / 2 - np.log(tau),
    )
    data["log_prior"] = priors[names]
    with pytest.warns(mcscore.ReliabilityWarning, match="diverged"):
        ours = mcscore.sensitivity(data)
    theirs = arviz_stats.psense_summary(data, round_to=9)
    gap = np.abs(ours[COLUMNS].to_numpy() - theirs[COLUMNS].to_numpy()).max()
    assert gap < 0.003 and ours.diagnosis.tolist() == theirs.diagnosis.map(DIAGNOSES).tolist()
    row = {"priors on": ", ".join(names), "differs from ArviZ by": f"{gap:.0e}"}
    report("Sensitivity: centered_eight", row)
