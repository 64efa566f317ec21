"""Finds the log prior and the log likelihood that a sampler has recorded beside its draws."""

import math
import re
from typing import Any

import numpy as np

from .._runtime.types import Array
from .alignment import Labels, align
from .checks import as_real
from .labels import Names, is_dict

# By the name of its argument and of ArviZ's group, what each is called in a Stan program.
STAN_NAMES = {"log_prior": "lprior", "log_likelihood": "log_lik"}
HOW_TO_RECORD = (
    "In Stan, save lprior and log_lik as generated quantities. In PyMC, call "
    "pm.stats.compute_log_prior and pm.compute_log_likelihood"
)


def stan_columns(name: str, names: Names | list[str]) -> list[int]:
    """Give the places of a density's columns, such as ``log_lik.1`` or ``log_lik[1]``."""
    pattern = re.compile(STAN_NAMES[name] + r"(\.\d+|\[.+\])*")
    return [k for k, own in enumerate(names) if pattern.fullmatch(own)]


def summed(name: str, value: Any, labels: Labels, count: int) -> Array:
    """Give a log density at each of ``count`` draws, summed over any other axes or variables."""
    if is_dict(value) and value:
        return np.sum([summed(f"{name}[{k!r}]", v, labels, count) for k, v in value.items()], 0)
    found = align(name, value, Labels((), rows=labels.rows), rows=0, columns=True)
    values = as_real(name, found.values)
    if values.shape[:1] != (count,) or not values.size:
        by_chain = values.ndim > 1 and math.prod(values.shape[:2]) == count
        raise ValueError(
            f"{name} must have a row for each of the {count} draws; found shape {values.shape}"
            + f". Join chain and draw with .reshape({count}, -1)" * by_chain
        )
    with np.errstate(invalid="ignore", over="ignore"):
        return values.reshape(count, -1).sum(axis=1, dtype=float)
