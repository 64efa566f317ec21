"""The peers of `smooth`: a small trained denoiser, and scikit-learn's mixture chosen by BIC."""

import time
import warnings

import numpy as np
import torch
from sklearn.mixture import GaussianMixture as FittedMixture

from mcscore import GaussianMixture


def by_bic(x, seed=0):
    """Search over 1, 2, 4, … 32 components, with scikit-learn's defaults."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        fits = [FittedMixture(2**n, random_state=seed).fit(x) for n in range(6)]
    best = min(fits, key=lambda fit: fit.bic(x))
    return GaussianMixture(best.means_, best.covariances_, best.weights_)


def trained_score(x, seconds, width=128):
    """Train a perceptron to predict the noise, less a standard normal's, and give its score."""
    torch.manual_seed(0)
    data, d = torch.tensor(x, dtype=torch.float32), x.shape[1]
    sizes = [d + 2, width, width, width]
    hidden = [
        (torch.nn.Linear(*pair), torch.nn.SiLU()) for pair in zip(sizes, sizes[1:], strict=False)
    ]
    net = torch.nn.Sequential(*sum(hidden, ()), torch.nn.Linear(width, d))

    def noise(u, sigma):
        return sigma * (u + net(torch.cat([u, sigma, sigma.log()], 1)) * (1 - sigma**2).sqrt())

    optimizer, start = torch.optim.Adam(net.parameters()), time.perf_counter()
    while (done := (time.perf_counter() - start) / seconds) < 1:
        optimizer.param_groups[0]["lr"] = 3e-3 * (1 - done)
        sigma, z = 0.04 + 0.95 * torch.rand(512, 1), torch.randn(512, d)
        u = (1 - sigma**2).sqrt() * data[torch.randint(len(data), (512,))] + sigma * z
        optimizer.zero_grad()
        (noise(u, sigma) - z).square().mean().backward()
        optimizer.step()

    def score(u, sigma):
        with torch.no_grad():
            found = noise(torch.tensor(u, dtype=torch.float32), torch.full((len(u), 1), sigma))
        return -found.numpy().astype(np.float64) / sigma

    return score
