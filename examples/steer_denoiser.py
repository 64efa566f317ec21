"""Trains a small noise-predicting network once, then steers it to several tilts with no retraining.

The data are a ring of Gaussians, so the exact answer can be shown beside each.
"""

import argparse

import numpy as np
import torch
from matplotlib.figure import Figure

import mcscore
from mcscore.torch import Network

ANGLES = np.arange(6) * np.pi / 3
RING = mcscore.GaussianMixture(1.4 * np.c_[np.cos(ANGLES), np.sin(ANGLES)], [0.03 * np.eye(2)] * 6)
TILTS = [([0.0, 0.0], 0.0), ([1.0, 0.0], 0.0), ([-1.0, 1.0], 0.0), ([0.0, -2.0], 4.0)]
# The ends of the usual DDPM schedule.
SIGMA_MIN, SIGMA_MAX = 0.01, 0.99998


class NoisePredictor(torch.nn.Module):
    """E[Z | u] for u = αX + σZ, with α = √(1 − σ²)."""

    def __init__(self, width=96):
        super().__init__()
        layers = [torch.nn.Linear(4, width), torch.nn.SiLU()]
        for _ in range(2):
            layers += [torch.nn.Linear(width, width), torch.nn.SiLU()]
        self.layers = torch.nn.Sequential(*layers, torch.nn.Linear(width, 2))

    def forward(self, u, sigma):
        sigma = torch.as_tensor(sigma, dtype=u.dtype).reshape(-1, 1).expand(len(u), 1)
        return self.layers(torch.cat([u, sigma, (1 - sigma**2).sqrt()], dim=1))


def fit(steps):
    data = torch.tensor(RING.draw(50_000, rng=0), dtype=torch.float32)
    predictor = NoisePredictor()
    optimizer = torch.optim.Adam(predictor.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.01, total_steps=steps)
    kept = torch.cumprod(1 - torch.linspace(1e-4, 0.02, 1000), 0)  # α² at each step
    for _ in range(steps):
        x, signal = data[torch.randint(len(data), (512,))], kept[torch.randint(1000, (512, 1))]
        noise, sigma = torch.randn_like(x), (1 - signal).sqrt()
        optimizer.zero_grad()
        (predictor(signal.sqrt() * x + sigma * noise, sigma) - noise).square().mean().backward()
        optimizer.step()
        schedule.step()
    return predictor


def network(predictor, reach=2):
    return Network(predictor, (2,), sigma_min=SIGMA_MIN, sigma_max=SIGMA_MAX, reach=reach)


def train(steps, reach=2):
    return network(fit(steps), reach)


def total_variation(points, exact):
    """Compare the shares of points at the modes with the exact weights. Strays count as errors."""
    distances = np.linalg.norm(np.asarray(points)[:, None] - exact.means, axis=2)
    shares = (distances < 0.6).mean(axis=0)
    return 1 - np.minimum(shares, exact.weights).sum()


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=6000)
    parser.add_argument("--samples", type=int, default=2000)
    parser.add_argument("--plot", default="steering.png")
    options = parser.parse_args()
    torch.manual_seed(0)
    torch.set_num_threads(1)  # which is faster for a network this small
    net, noise = train(options.steps), torch.randn(options.samples, 2)

    figure = Figure(figsize=(11, 5.8), layout="constrained")
    axes = figure.subplots(2, len(TILTS), sharex=True, sharey=True)
    for panels, (v, s) in zip(axes.T, TILTS, strict=True):
        steered = net.tilt(v, s).sample(len(noise), noise=noise)
        exact = RING.tilt(v, s).sample(len(noise), noise=noise)
        print(f"v = {v}, s = {s}: total variation {total_variation(steered, RING.tilt(v, s)):.3f}")
        panels[0].set_title(f"v = {v}, s = {s:g}")
        for ax, points, color in zip(panels, (steered, exact), ("#e8702a", "#2b7bba"), strict=True):
            ax.scatter(points[:, 0], points[:, 1], s=4, alpha=0.4, lw=0, color=color)
            ax.set(xlim=(-2.4, 2.4), ylim=(-2.4, 2.4), aspect="equal")
    axes[0, 0].set_ylabel("steered network")
    axes[1, 0].set_ylabel("exact")
    figure.savefig(options.plot, dpi=100)


if __name__ == "__main__":
    main()
