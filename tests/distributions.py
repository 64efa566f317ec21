"""Distributions whose noised scores are known, for the tests and the benchmarks to share.

Each is a rotated product of blocks. A block is a sum of Gaussians with independent coordinates,
exactly or by quadrature, so its score needs nothing but NumPy.
"""

import numpy as np
from potentials import double_well, funnel
from scipy.special import digamma, gammaln, log_ndtr, logsumexp, polygamma, softmax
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

    def potential(self, x):
        """Minus the log density, with its constant, so the log evidence is 0."""
        blocks = (x @ self.rotation.T).reshape(len(x) * self.blocks, -1)
        return self.block_potential(blocks).reshape(len(x), -1).sum(axis=1)

    def grad_potential(self, x):
        return -self.gradient(x)


class TwoNormals(Product):
    """An even mixture of N(−1.5e₁, I/4) and N(1.5e₁, I/2)."""

    components = 0.0, np.outer([-1.5, 1.5], np.eye(10)[0]), np.outer([0.25, 0.5], np.ones(10))

    def draw_block(self, n, rng):
        side = rng.integers(2, size=n)
        return rng.normal(self.components[1][side], np.sqrt(self.components[2][side]))

    def block_gradient(self, x):
        return _block_score(x, 0, *self.components)

    def block_potential(self, x):
        _, means, variances = self.components
        terms = (x[:, None] - means) ** 2 / variances + np.log(2 * np.pi * variances)
        return np.log(2) - logsumexp(-0.5 * terms.sum(axis=-1), axis=1)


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

    def block_potential(self, x):
        a = x[:, 0]
        b = (self.spread * x[:, 1] - (a**2 - 1) / 2) / 0.4
        return (a**2 + b**2) / 2 + np.log(2 * np.pi * 0.4 / self.spread)


class LogGamma(Product):
    """The logarithm of a gamma variable of shape 2, standardised."""

    mean, spread, grid = digamma(2), np.sqrt(polygamma(1, 2)), np.linspace(-10, 4, 701)
    components = 2 * grid - np.exp(grid), (grid[:, None] - mean) / spread, np.zeros(1)

    def draw_block(self, n, rng):
        return (np.log(rng.gamma(2, size=(n, 1))) - self.mean) / self.spread

    def block_gradient(self, x):
        return self.spread * (2 - np.exp(self.mean + self.spread * x))

    def block_potential(self, x):
        logs = self.mean + self.spread * x
        return np.exp(logs) - 2 * logs + gammaln(2) - np.log(self.spread)


class OnGrid(Product):
    """Coordinates that are independent but for a rotation, each with the potential ``function``."""

    def __init__(self, function, slope, grid, d, rotated=False):
        self.block_potential, self.block_gradient = function, lambda x: -slope(x)
        self.grid, self.components = grid, (-function(grid), grid[:, None], np.zeros(1))
        super().__init__(d, rotated)

    def draw_block(self, n, rng):
        cells = rng.choice(self.grid, (n, 1), p=softmax(self.components[0]))
        return cells + (self.grid[1] - self.grid[0]) * rng.uniform(-0.5, 0.5, (n, 1))


def student(d, freedom=3):
    return OnGrid(
        lambda x: (freedom + 1) / 2 * np.log1p(x * x / freedom),
        lambda x: (freedom + 1) * x / (freedom + x * x),
        np.linspace(-150, 150, 6001),
        d,
        rotated=d > 1,
    )


class Exponential(Product):
    """With a hard wall at 0."""

    components = None, np.zeros((1, 1))

    def draw_block(self, n, rng):
        return rng.exponential(size=(n, 1))

    def block_potential(self, x):
        return np.where(x > 0, x, np.inf)

    def block_gradient(self, x):
        return -np.ones(x.shape)

    def score(self, u, sigma):
        alpha = np.sqrt(1 - sigma**2)

        def by_block(u):
            z = u / sigma - sigma / alpha
            return np.exp(-z * z / 2 - log_ndtr(z)) / np.sqrt(2 * np.pi) / sigma - 1 / alpha

        return self._by_block(by_block, u)


class ManyWell(Product):
    """Pairs of a double well and a standard normal."""

    grid = np.linspace(-3.2, 3.2, 641)
    components = -double_well(grid), np.outer(grid, [1, 0]), np.array([0, 1])

    def draw_block(self, n, rng):
        cells = rng.choice(self.grid, n, p=softmax(self.components[0]))
        return np.column_stack([cells + rng.uniform(-0.005, 0.005, n), rng.standard_normal(n)])

    def block_potential(self, x):
        return double_well(x[:, 0]) + x[:, 1] ** 2 / 2

    def block_gradient(self, x):
        a = x[:, 0]
        return np.column_stack([a * (12 - 4 * a * a) + 0.5, -x[:, 1]])


class Funnel(Product):
    """Neal's, in ten dimensions."""

    grid, first = np.linspace(-15, 15, 1501), np.eye(10)[0]
    components = -(grid**2) / 18, np.outer(grid, first), np.outer(np.exp(grid), 1 - first)
    block_potential = staticmethod(funnel(10).potential)

    def draw_block(self, n, rng):
        x = rng.standard_normal((n, 10))
        return np.column_stack([3 * x[:, 0], x[:, 1:] * np.exp(1.5 * x[:, :1])])

    def block_gradient(self, x):
        pulls = np.exp(-x[:, :1]) * x[:, 1:]
        return np.column_stack([(pulls * x[:, 1:]).sum(axis=1) / 2 - x[:, 0] / 9 - 4.5, -pulls])


def tilted_score(distribution, v, u, sigma):
    """Give the score under exp(v·x), which only moves the query."""
    moved = v * sigma**2 / np.sqrt(1 - sigma**2)
    return distribution.score(u + moved, sigma) + moved / sigma**2


DISTRIBUTIONS = {
    "two normals, d = 10": TwoNormals(1, rotated=False),
    "three bananas, d = 6": Bananas(3, rotated=True),
    "log-gamma, d = 10": LogGamma(10, rotated=True),
}


def squared_error(distribution, score, sigma, rng, queries=400):
    """Give the mean square, over coordinates, of the error in ``score(u, sigma)``."""
    u = distribution.noised(queries, sigma, rng)
    return np.mean((score(u, sigma) - distribution.score(u, sigma)) ** 2)
