"""Trains a small denoiser once, then steers it to several tilts with no retraining.

The data are a ring of Gaussians, so the exact answer can be shown beside each.
"""

import argparse

import numpy as np
import torch
from matplotlib.figure import Figure

import mcscore

ANGLES = np.arange(6) * np.pi / 3
RING = mcscore.GaussianMixture(1.4 * np.c_[np.cos(ANGLES), np.sin(ANGLES)], [0.03 * np.eye(2)] * 6)
TILTS = [([0.0, 0.0], 0.0), ([1.0, 0.0], 0.0), ([-1.0, 1.0], 0.0), ([0.0, -2.0], 4.0)]


class Denoiser(torch.nn.Module):
    """E[X | u] for u = αX + σZ, with α = √(1 − σ²)."""

    def __init__(self, width=96):
        super().__init__()
        layers = [torch.nn.Linear(4, width), torch.nn.SiLU()]
        for _ in range(2):
            layers += [torch.nn.Linear(width, width), torch.nn.SiLU()]
        self.network = torch.nn.Sequential(*layers, torch.nn.Linear(width, 2))

    def forward(self, u, sigma):
        sigma = torch.as_tensor(sigma, dtype=u.dtype).reshape(-1, 1).expand(len(u), 1)
        alpha = (1 - sigma**2).sqrt()
        # The denoiser depends on u only through αu/σ², which a tilt shifts by v. This input is
        # near that at high noise, where u itself is moved far out by a tilt.
        signal = alpha * u
        return signal + sigma * self.network(torch.cat([signal, sigma, alpha], dim=1))


def train(steps):
    data = torch.tensor(RING.draw(50_000, rng=0), dtype=torch.float32)
    denoiser = Denoiser()
    optimizer = torch.optim.Adam(denoiser.parameters())
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimizer, 0.01, total_steps=steps)
    for _ in range(steps):
        x = data[torch.randint(len(data), (512,))]
        angle = torch.rand(512, 1) * torch.pi / 2
        u = angle.cos() * x + angle.sin() * torch.randn_like(x)
        optimizer.zero_grad()
        ((denoiser(u, angle.sin()) - x) / angle.sin().clamp(min=0.05)).square().mean().backward()
        optimizer.step()
        schedule.step()
    return denoiser.requires_grad_(False)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=6000)
    parser.add_argument("--samples", type=int, default=2000)
    parser.add_argument("--plot", default="steering.png")
    options = parser.parse_args()
    torch.manual_seed(0)
    denoiser, noise = train(options.steps), torch.randn(options.samples, 2)

    figure = Figure(figsize=(11, 5.8), layout="constrained")
    axes = figure.subplots(2, len(TILTS), sharex=True, sharey=True)
    for panels, (v, s) in zip(axes.T, TILTS, strict=True):
        steered = mcscore.reverse_diffusion(
            mcscore.tilt_denoiser(denoiser, v, s), noise.shape, noise=noise
        )
        exact = RING.tilt(v, s).sample(len(noise), noise=noise)
        means = [points.double().mean(0).numpy().round(2) for points in (steered, exact)]
        print(f"v = {v}, s = {s}: mean {means[0]}, exact {means[1]}")
        panels[0].set_title(f"v = {v}, s = {s:g}")
        for ax, points, color in zip(panels, (steered, exact), ("#e8702a", "#2b7bba"), strict=True):
            ax.scatter(points[:, 0], points[:, 1], s=4, alpha=0.4, lw=0, color=color)
            ax.set(xlim=(-2.4, 2.4), ylim=(-2.4, 2.4), aspect="equal")
    axes[0, 0].set_ylabel("steered network")
    axes[1, 0].set_ylabel("exact")
    figure.savefig(options.plot, dpi=100)


if __name__ == "__main__":
    main()
