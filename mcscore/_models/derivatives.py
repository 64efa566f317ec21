"""Products of vectors with the Jacobians of a model's fields."""

import numpy as np

from .._runtime.threads import even_slices
from .._runtime.types import Array
from .backend import Backend, Queries

# The numbers in each of a batch's working arrays.
_BATCH_NUMBERS = 2**20


def jacobian_product(
    backend: Backend,
    field: str,
    queries: Queries,
    denoised: Array,
    vectors: Array,
    transposed: bool,
) -> Array:
    """Multiply vectors (M, d) by a field's Jacobian in u, at queries that have been answered."""
    out, width = np.empty(vectors.shape), backend.width(queries.sigma, ["derivative"])
    for part in even_slices(len(out), _BATCH_NUMBERS // width):
        some = np.arange(part.start, part.stop)
        with np.errstate(all="ignore"):  # loss scaling passes infinite vectors on purpose
            found = backend.derivative(
                queries.select(some), denoised[some], vectors[some], transposed
            )
        out[part] = found[field]
    return out
