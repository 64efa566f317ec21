"""Loads the samples that a command was given, and builds their estimator."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from .._models.estimator import ScoreEstimator
from .._models.model import ScoreModel
from ..io._files import read_tables
from ..io._table import Dialect, counted, listing
from .output import tell_notes
from .selection import Samples, Selection, local_samples


class Source(NamedTuple):
    """Where the samples are, and how to read them."""

    paths: list[Path]
    dialect: Dialect
    selection: Selection
    scheduler: str | None = None

    @contextmanager
    def open(self) -> Iterator[Samples]:
        """Give the samples, in memory or on the cluster."""
        if self.scheduler is None:
            yield local_samples(read_tables(self.paths, self.dialect), self.selection)
            return
        from .remote import remote_samples

        with remote_samples(self.scheduler, self.paths, self.selection) as samples:
            yield samples

    def estimator(self, samples: Samples) -> ScoreModel:
        """Say what was read, and build the model."""
        tell_notes(
            [
                *samples.table.notes,
                f"using {counted(len(samples.names), 'column')}: {listing(samples.names)}",
            ]
        )
        if self.scheduler is None:
            return ScoreEstimator(samples.x, log_weights=samples.log_weights)
        from ..distributed import ShardedEstimator

        return ShardedEstimator(samples.x, log_weights=samples.log_weights)
