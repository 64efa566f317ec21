"""Compares ROLL with cross-entropy at a fixed false-positive rate, for two small models.

By default it finds old abalone (19 rings or more, 2.3% of them). Every loss gets the same split,
first weights, choice of penalties and early stopping. The result is the true-positive rate on the
test rows, at the threshold that gives the target rate there.
"""

import argparse
import copy
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
import torch

from mcscore import roll
from mcscore.roll.torch import RollLoss

ABALONE = Path(__file__).parent.parent / "data" / "abalone.csv"
ALPHA = 0.05
RATES = [ALPHA / 2, ALPHA, 2 * ALPHA, 4 * ALPHA]
PENALTIES = [1e-4, 1e-3, 1e-2]
# The recipe: wide kernels and several rates, so that many rows get a gradient.
RECIPE = RollLoss(RATES, bandwidth=1.0)
MODELS = {
    "linear": lambda width: torch.nn.Linear(width, 1),
    "network": lambda width: torch.nn.Sequential(
        torch.nn.Linear(width, 16), torch.nn.Tanh(), torch.nn.Linear(16, 1)
    ),
}


def load(path):
    table = pd.read_csv(path)
    labels = table.pop("rings") >= 19 if path.samefile(ABALONE) else table.pop(table.columns[-1])
    features = pd.get_dummies(table).to_numpy(np.float32)
    return torch.tensor(features), torch.tensor(labels.to_numpy(np.float32))


def split(features, labels, seed):
    """Give each class's rows at random to training (half), validation and test (a quarter each)."""
    rows = np.random.default_rng(seed).permutation(len(labels))
    rows = rows[np.argsort(labels.numpy()[rows], kind="stable")]
    mean, deviation = features[rows[::2]].mean(0), features[rows[::2]].std(0)
    features = (features - mean) / deviation.where(deviation > 0, 1)
    return [(features[part], labels[part]) for part in (rows[::2], rows[1::4], rows[3::4])]


@torch.no_grad()
def true_positive_rate(model, features, labels, alpha):
    return np.mean(roll.tpr_at_fpr(labels, model(features), alpha))


def fit(start, loss, training, validation, steps):
    """Train a copy of the model under each penalty, and keep the step that validates best."""
    best, best_rate = None, -1
    for penalty in PENALTIES:
        model = copy.deepcopy(start)
        optimizer = torch.optim.Adam(model.parameters(), lr=0.05, weight_decay=penalty)
        for step in range(steps + 1):
            if step % 10 == 0:
                # The mean over several rates is steadier than one, with few positives.
                rate = true_positive_rate(model, *validation, RATES)
                if rate > best_rate:
                    best, best_rate = copy.deepcopy(model), rate
            optimizer.zero_grad()
            loss(model(training[0])[:, 0], training[1]).backward()
            optimizer.step()
    return best


def compare(build, features, labels, seed, steps):
    """Give each loss's true-positive rate on the test rows of one split."""
    training, validation, test = split(features, labels, seed)
    train = partial(fit, training=training, validation=validation, steps=steps)
    torch.manual_seed(seed)
    start = build(features.shape[1])
    baseline = train(start, torch.nn.BCEWithLogitsLoss())
    models = {
        "cross-entropy": baseline,
        "ROLL's defaults": train(start, RollLoss(ALPHA)),
        "recipe": train(start, RECIPE),
        "cross-entropy, then recipe": train(baseline, RECIPE),
        # A second round might help whatever its loss.
        "cross-entropy twice": train(baseline, torch.nn.BCEWithLogitsLoss()),
    }
    return {name: true_positive_rate(model, *test, ALPHA) for name, model in models.items()}


def report(title, rates):
    """Print each column's mean, and its gain over cross-entropy within the same rows."""
    print(title)
    for name, column in rates.items():
        gain = column - rates["cross-entropy"]
        versus = f", gain {gain.mean():+.3f} ± {gain.sem():.3f}" if name != "cross-entropy" else ""
        print(f"{name:>28}: {column.mean():.3f} ± {column.sem():.3f}{versus}", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument(
        "tables",
        nargs="*",
        type=Path,
        default=[ABALONE],
        help="CSV files with a header, and labels of 0 or 1 last",
    )
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--steps", type=int, default=200)
    options = parser.parse_args()
    print(f"True-positive rate at a false-positive rate of {ALPHA}, ± its standard error")
    for kind, build in MODELS.items():
        means = []
        for path in options.tables:
            data = load(path)
            rates = pd.DataFrame(
                compare(build, *data, seed, options.steps) for seed in range(options.seeds)
            )
            report(f"{path.stem}, {kind}", rates)
            means.append(rates.mean())
        if len(means) > 1:
            report(f"all tables, {kind}", pd.DataFrame(means))


if __name__ == "__main__":
    main()
