"""Finds old abalone (19 rings or more, 2.3% of them) at a fixed false-positive rate.

Trains one small network with each loss, from the same start on the same split, and reports the
true-positive rate on the held-out half, at the threshold that gives the target rate there.
"""

import argparse
from pathlib import Path

import numpy as np
import pandas as pd
import torch

from mcscore.roll.torch import RollLoss

ALPHA = 0.05
LOSSES = {
    "cross-entropy": torch.nn.BCEWithLogitsLoss(),
    "ROLL": RollLoss(ALPHA),
    "ROLL, Silverman's rule": RollLoss(ALPHA, bandwidth="silverman"),
}


def load():
    table = pd.read_csv(Path(__file__).parent.parent / "data" / "abalone.csv")
    features = pd.get_dummies(table.drop(columns="rings")).to_numpy(np.float32)
    return torch.tensor(features), torch.tensor(table["rings"].to_numpy() >= 19)


def halves(labels, seed):
    """Split the rows at random, with half of each class on each side."""
    rows = np.random.default_rng(seed).permutation(len(labels))
    rows = rows[np.argsort(labels.numpy()[rows], kind="stable")]
    return rows[::2], rows[1::2]


def held_out_rate(loss, features, labels, seed, steps):
    train, test = halves(labels, seed)
    features = (features - features[train].mean(0)) / features[train].std(0)
    torch.manual_seed(seed)
    network = torch.nn.Sequential(
        torch.nn.Linear(features.shape[1], 16), torch.nn.Tanh(), torch.nn.Linear(16, 1)
    )
    optimizer = torch.optim.AdamW(network.parameters(), lr=0.01, weight_decay=0.1)
    for _ in range(steps):
        optimizer.zero_grad()
        loss(network(features[train])[:, 0], labels[train].float()).backward()
        optimizer.step()
    scores = network(features[test])[:, 0].detach()
    threshold = scores[~labels[test]].quantile(1 - ALPHA)
    return (scores[labels[test]] > threshold).float().mean().item()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--steps", type=int, default=300)
    options = parser.parse_args()
    features, labels = load()
    print(f"Held-out true-positive rate at a false-positive rate of {ALPHA}, ± its standard error")
    for name, loss in LOSSES.items():
        rates = [
            held_out_rate(loss, features, labels, s, options.steps) for s in range(options.seeds)
        ]
        print(f"{name:>24}: {np.mean(rates):.3f} ± {np.std(rates, ddof=1) / len(rates) ** 0.5:.3f}")


if __name__ == "__main__":
    main()
