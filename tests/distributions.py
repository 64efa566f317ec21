"""Three distributions whose noised scores are known, for the tests and the benchmarks to share.

Each is a rotated product of blocks. A block is a sum of Gaussians with independent coordinates,
exactly or by quadrature, so its score needs nothing but NumPy.
"""

import numpy as np
from scipy.special import digamma, polygamma, softmax
from scipy.stats import ortho_group


def _block_score(u, sigma, log_weights, means, variances):
    alpha = np.sqrt(1 - sigma**2)
    gaps, noised = u[:, None] - alpha * means, alpha**2 * variances + sigma**2
    shares = softmax(log_weights - 0.5 * (gaps**2 / noised + np.log(noised)).sum(axis=-1), axis=1)
    return -np.einsum("mk,mki->mi", shares, gaps / noised)


class Product:
    def __init__(self, blocks, rotated):
        self.blocks, self.d = blocks, blocks * self.components[1].shape[1]
        self.rotation = ortho_group.rvs(self.d, random_state=0) if rotated else np.eye(self.d)

    def draw(self, n, rng):
        return self.draw_block(n * self.blocks, rng).reshape(n, self.d) @ self.rotation

    def noised(self, n, sigma, rng):
        return np.sqrt(1 - sigma**2) * self.draw(n, rng) + sigma * rng.standard_normal((n, self.d))

    def _by_block(self, function, u):
        blocks = (u @ self.rotation.T).reshape(len(u) * self.blocks, -1)
        return function(blocks).reshape(u.shape) @ self.rotation

    def score(self, u, sigma):
        return self._by_block(lambda block: _block_score(block, sigma, *self.components), u)

    def gradient(self, x):
        return self._by_block(self.block_gradient, x)


class TwoNormals(Product):
    """An even mixture of N(−1.5e₁, I/4) and N(1.5e₁, I/2)."""

    components = 0.0, np.outer([-1.5, 1.5], np.eye(10)[0]), np.outer([0.25, 0.5], np.ones(10))

    def draw_block(self, n, rng):
        side = rng.integers(2, size=n)
        return rng.normal(self.components[1][side], np.sqrt(self.components[2][side]))

    def block_gradient(self, x):
        return _block_score(x, 0, *self.components)


class Bananas(Product):
    """(a, a²/2 + 0.4b) for standard normal a and b, standardised."""

    spread, grid = np.sqrt(0.66), np.linspace(-6.5, 6.5, 1001)
    centers = np.column_stack([grid, (grid**2 - 1) / 2 / spread])
    components = -(grid**2) / 2, centers, np.array([0, 0.16 / spread**2])

    def draw_block(self, n, rng):
        a, b = rng.standard_normal((2, n))
        return np.column_stack([a, ((a**2 - 1) / 2 + 0.4 * b) / self.spread])

    def block_gradient(self, x):
        a = x[:, 0]
        pull = (self.spread * x[:, 1] - (a**2 - 1) / 2) / 0.16
        return np.column_stack([a * pull - a, -self.spread * pull])


class LogGamma(Product):
    """The logarithm of a gamma variable of shape 2, standardised."""

    mean, spread, grid = digamma(2), np.sqrt(polygamma(1, 2)), np.linspace(-10, 4, 701)
    components = 2 * grid - np.exp(grid), (grid[:, None] - mean) / spread, np.zeros(1)

    def draw_block(self, n, rng):
        return (np.log(rng.gamma(2, size=(n, 1))) - self.mean) / self.spread

    def block_gradient(self, x):
        return self.spread * (2 - np.exp(self.mean + self.spread * x))


DISTRIBUTIONS = {
    "two normals, d = 10": TwoNormals(1, rotated=False),
    "three bananas, d = 6": Bananas(3, rotated=True),
    "log-gamma, d = 10": LogGamma(10, rotated=True),
}


def squared_error(distribution, score, sigma, rng, queries=400):
    """Give the mean square, over coordinates, of the error in ``score(u, sigma)``."""
    u = distribution.noised(queries, sigma, rng)
    return np.mean((score(u, sigma) - distribution.score(u, sigma)) ** 2)
