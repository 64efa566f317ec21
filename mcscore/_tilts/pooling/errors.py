"""The errors of means over pooled samples, with the doubt about the normalisers."""

from functools import partial
from operator import itemgetter

import numpy as np

from ..._runtime.threads import even_slices
from ..._sums.protocol import Sums
from ..._sums.store import Shard
from ..errors import Errors, Weighing, all_shares, standard_errors
from ..origin import Origin

# Terms that are held at once. They share the cost of finding the samples' chances.
_TERM_NUMBERS = 2**20


def with_pooling(errors: Errors, sums: Sums, weighing: Weighing, origin: Origin) -> Errors:
    """Correct errors that were found as if for independent draws from one distribution."""
    return sums.reduce(partial(_pooled, errors, weighing, origin), itemgetter(0))  # of one shard


def _pooled(errors: Errors, weighing: Weighing, origin: Origin, shard: Shard) -> Errors:
    store, means = shard.store, errors.mean
    out, rows = np.empty((3, *means.shape)), max(_TERM_NUMBERS // store.count, 1)
    for columns in even_slices(store.k, rows):
        values = store.columns(range(store.k)[columns])
        for tilts in even_slices(len(means), rows // len(values)):
            terms = values - means[tilts, columns, None]
            for own, t in zip(terms, range(len(means))[tilts], strict=True):
                own *= all_shares(shard, weighing, t)
            found = origin.pooled_errors(store, terms.reshape(-1, store.count))
            out[:, tilts, columns] = found.reshape(3, len(terms), -1)
    stderr = standard_errors(out[0], weighing.found.ess)
    # The normalisers involve every sample, but cannot vouch for a quantity that few have shown.
    return errors._replace(stderr=stderr, time=out[1], terms=np.minimum(out[2], errors.terms))
