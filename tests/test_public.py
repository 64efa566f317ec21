"""Released names and signatures. Add to these lists; never change or remove an entry."""

import dataclasses
import inspect
import operator
import re

import pytest
from typer.main import get_command

from mcscore._cli.app import app

SIGNATURES = {
    "mcscore": [
        "ScoreEstimator(samples, *, weights=None, log_weights=None, grad_log_p=None, "
        "method='auto', rtol=None, dtype='float64', threads=None)",
        "ScoreEstimator.from_potential(potential, dim, n=10000, *, grad_potential=None, "
        "initial=None, rng=None, progress=False)",
        "GaussianMixture(means, covariances, weights=None)",
        "ScoreModel.denoise(u, sigma, *, alpha=None)",
        "ScoreModel.score(u, sigma, *, alpha=None)",
        "ScoreModel.log_density(u, sigma, *, alpha=None)",
        "ScoreModel.evaluate(u, sigma, *, alpha=None, covariance=False, stderr=False)",
        "ScoreModel.tilt(v=0, s=0)",
        "ScoreModel.sweep(points, sigmas, *, v=0, s=0, alpha=None, progress=False)",
        "ScoreModel.summary(*, v=0, s=0, of=None)",
        "ScoreModel.tilt_to_mean(mean, *, s=0)",
        "ScoreModel.sample(n, *, method='ode', steps=None, sigma_min=None, noise=None, rng=None, "
        "progress=False)",
        "ScoreModel.draw(n, *, rng=None)",
        "TiltSummary.to_frame(names=None, of_names=None)",
        "map_query(u, sigma, v=0, s=0, *, convention='vp')",
        "tilt_denoiser(f, v=0, s=0, *, convention='vp')",
        "tilt_score(f, v=0, s=0, *, convention='vp')",
        "reverse_diffusion(denoiser, shape, *, convention='vp', method='ode', steps=None, "
        "sigma_min=None, sigma_max=None, center=0, scale=1, noise=None, rng=None, progress=False)",
    ],
    "mcscore.naive": [
        "denoise(samples, u, sigma, *, v=0, s=0, weights=None, alpha=None)",
        "score(samples, u, sigma, *, v=0, s=0, weights=None, alpha=None)",
    ],
    "mcscore.roll": [
        "loss(scores, labels, alpha=0.05, *, bandwidth='isj', smoothing=1.0, normalize='frozen', "
        "fix='fpr', weights=None)",
        "bandwidth(x, rule='isj', *, weights=None)",
        "cdf(x, t, bandwidth, *, weights=None)",
        "threshold(x, alpha, bandwidth, *, weights=None)",
    ],
    "mcscore.roll.torch": [
        "RollLoss(alpha=0.05, *, bandwidth='isj', smoothing=1.0, normalize='frozen', fix='fpr')",
        "RollLoss.forward(scores, labels, weights=None)",
    ],
    "mcscore.distributed": [
        "ShardedEstimator(samples, *, weights=None, log_weights=None, client=None, "
        "grad_log_p=None, method='auto', rtol=None, dtype='float64')",
        "ShardedEstimator.close()",
    ],
    "mcscore.plot": [
        "score_field(model, sigma, *, ax=None, columns=None, names=None, limits=None, min_ess=5)",
        "summary(result, *, ax=None, column=0, names=None, label=None)",
        "samples(points, data=None, *, ax=None, columns=None, names=None)",
        "roll(scores, labels, result, *, ax=None, weights=None)",
    ],
}
OTHER_NAMES = {
    "mcscore": {"Estimate", "ReliabilityWarning", "ScoreModel", "TiltSummary", "naive"},
    "mcscore.roll": {"LossResult"},
}
FIELDS = {
    "Estimate": "denoised score log_density ess sigma covariance stderr",
    "TiltSummary": "v s log_normalizer mean std stderr kl ess pareto_k reliable",
    "roll.LossResult": "value grad threshold bandwidths rules scale",
}
FILE = "--sep --decimal --encoding --skip --header --no-header"
SAMPLES = f"samples --columns --weights --log-weights --standardize {FILE}"
OPTIONS = {
    "sweep": f"{SAMPLES} --v --s --sigma --points --grid --out --plot --report --scheduler",
    "summary": f"{SAMPLES} --v --s --out --plot --report --scheduler",
    "sample": f"{SAMPLES} -n --v --s --sigma-min --seed --method --steps --out --plot",
    "roll": f"table {FILE} --scores --labels --alpha --positive --bandwidth --smoothing "
    "--normalize --fix --weights --out --plot",
    "bench": f"{SAMPLES} --tilts --points --sigma",
    "compile": "",
}


def describe(module, name):
    parameters = inspect.signature(operator.attrgetter(name)(module)).parameters.values()
    plain = [p.replace(annotation=p.empty) for p in parameters if p.name != "self"]
    return f"{name}{inspect.Signature(plain)}"


@pytest.mark.parametrize("path", SIGNATURES)
def test_names_and_signatures(path, root):
    module = pytest.importorskip(path)
    names = [line.partition("(")[0] for line in SIGNATURES[path]]
    assert [describe(module, name) for name in names] == SIGNATURES[path]
    assert set(module.__all__) == {n for n in names if "." not in n} | OTHER_NAMES.get(path, set())
    assert set(SIGNATURES[path]) <= set((root / "docs/api.md").read_text("utf-8").splitlines())
    assert all(operator.attrgetter(name)(module).__doc__ for name in [*names, *module.__all__])


@pytest.mark.parametrize("name", FIELDS)
def test_results_are_frozen_and_keyword_only(name):
    result = operator.attrgetter(name)(__import__("mcscore.roll"))
    assert [f.name for f in dataclasses.fields(result) if f.kw_only] == FIELDS[name].split()
    assert result.__dataclass_params__.frozen


def test_command_line(root):
    commands, manual = get_command(app).commands, (root / "docs/cli.md").read_text("utf-8")
    found = {
        name: {o for p in c.params for o in p.opts + p.secondary_opts}
        for name, c in commands.items()
    }
    assert found == {name: set(options.split()) for name, options in OPTIONS.items()}
    flags = {option for options in found.values() for option in options if option[0] == "-"}
    assert flags <= set(re.findall(r"--?[a-z][a-z-]*", manual))
