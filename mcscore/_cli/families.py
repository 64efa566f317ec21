"""The families of priors that the command line can name."""

import itertools
import re
from typing import Any, NamedTuple

import numpy as np

from .._models.tables import number_texts
from .._runtime.types import Array
from .specs import parse_spec

# Stan's names for the parameters, in its order. All but the locations must be positive.
_PARAMETERS = {
    "normal": ("mu", "sigma"),
    "student_t": ("nu", "mu", "sigma"),
    "cauchy": ("mu", "sigma"),
    "lognormal": ("mu", "sigma"),
    "exponential": ("beta",),
    "gamma": ("alpha", "beta"),
    "beta": ("alpha", "beta"),
    "flat": (),
    "halfnormal": ("sigma",),
    "halfcauchy": ("sigma",),
    "uniform": ("low", "high"),
}
_LOCATIONS = ("mu", "low", "high")


class Prior(NamedTuple):
    """A family on a column or on all of an array's, with the values that each parameter takes."""

    column: str
    family: str
    values: list[Array]

    @property
    def parameters(self) -> tuple[str, ...]:
        """The names of the values."""
        return _PARAMETERS[self.family]

    def combinations(self) -> Array:
        """Give a row for each combination of the values. The last changes fastest."""
        return np.array(list(itertools.product(*self.values)))

    def texts(self) -> list[str]:
        """Spell out each combination, as in "normal(0, 5)"."""
        rows = map(", ".join, itertools.product(*map(number_texts, self.values)))
        return [f"{self.family}({row})" if row else self.family for row in rows]

    def log_density(self, x: Array) -> Array:
        """Give (..., combinations)."""
        if self.family == "flat":
            return np.zeros((*x.shape, 1))
        return self.distribution().logpdf(x[..., None])

    def distribution(self) -> Any:
        """Give SciPy's, with an axis for the combinations."""
        from scipy import stats

        families: dict[str, Any] = {
            "normal": stats.norm,
            "student_t": stats.t,
            "cauchy": stats.cauchy,
            "lognormal": lambda mu, sigma: stats.lognorm(sigma, scale=np.exp(mu)),
            "exponential": lambda beta: stats.expon(scale=1 / beta),
            "gamma": lambda alpha, beta: stats.gamma(alpha, scale=1 / beta),
            "beta": stats.beta,
            "halfnormal": lambda sigma: stats.halfnorm(scale=sigma),
            "halfcauchy": lambda sigma: stats.halfcauchy(scale=sigma),
            "uniform": lambda low, high: stats.uniform(low, high - low),
        }
        return families[self.family](*self.combinations().T)


def parse_prior(option: str, text: str) -> Prior:
    """Read NAME=FAMILY(...)."""
    match = re.fullmatch(r"(.+)=\s*(\w+)\s*(?:\((.*)\))?\s*", text, re.DOTALL)
    if not match or (family := match[2].lower()) not in _PARAMETERS:
        raise ValueError(
            f"{option} takes NAME=FAMILY(...), such as 'mu=normal(0,5)', with one of "
            f"{', '.join(map(_form, _PARAMETERS))}; found {text!r}"
        )
    names, parts = _PARAMETERS[family], (match[3] or "").strip()
    usage = f"{option} {text!r} must have the form {match[1].strip()}={_form(family)}"
    numbers = f"{usage}, where each is a number or low:high:count"
    values = [parse_spec(option, part, numbers) for part in parts.split(",") if parts]
    if len(values) != len(names):
        raise ValueError(usage)
    for name, each in zip(names, values, strict=True):
        if name not in _LOCATIONS and each.min() <= 0:
            raise ValueError(f"{usage}, where {name} is positive")
    if family == "uniform" and values[0].max() >= values[1].min():
        raise ValueError(f"{usage}, where low is under high")
    return Prior(match[1].strip(), family, values)


def _form(family: str) -> str:
    return f"{family}({','.join(_PARAMETERS[family])})" if _PARAMETERS[family] else family
