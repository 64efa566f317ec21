"""Loads the samples that a command was given, and builds their estimator."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from .._models.estimator import ScoreEstimator
from .._models.model import ScoreModel
from .._validation.checks import listing
from ..io._files import read_tables
from ..io._table import Dialect, counted
from .grid import TiltOptions
from .images import image_samples
from .output import tell_notes
from .selection import Samples, Selection, local_samples


class Source(NamedTuple):
    """Where the samples are, and how to read them."""

    paths: list[Path]
    dialect: Dialect
    selection: Selection
    scheduler: str | None = None
    images: bool = False

    @contextmanager
    def open(self, tilts: TiltOptions | None = None, joint: bool = True) -> Iterator[Samples]:
        """Give the samples, in memory or on the cluster.

        Unless ``joint``, a row needs only the columns that the ``tilts`` depend on.
        """
        selection = self.selection if tilts is None else tilts.needs(self.selection, joint)
        if self.images:
            if self.scheduler is not None:
                raise ValueError("give --images or --scheduler, not both")
            yield image_samples(self.paths, selection)
            return
        if self.scheduler is None:
            yield local_samples(read_tables(self.paths, self.dialect), selection)
            return
        from .remote import remote_samples

        with remote_samples(self.scheduler, self.paths, selection) as samples:
            yield samples

    def estimator(self, samples: Samples) -> ScoreModel:
        """Say what was read, and build the model."""
        used = f"{counted(len(samples.names), 'column')}: {listing(samples.names)}"
        if samples.image_shape:
            used = f"{counted(len(samples.x), 'image')} of shape {samples.image_shape}"
        if samples.chains is not None:
            used += (
                f"; in {counted(len(set(samples.chains)), 'chain')}, whose autocorrelation counts"
            )
        tell_notes([*samples.table.notes, f"using {used}"])
        return build_estimator(samples)


def build_estimator(samples: Samples) -> ScoreModel:
    """Build the model where the samples are."""
    options: dict[str, Any] = {"log_weights": samples.log_weights}
    options["chains"] = False if samples.independent else samples.chains
    if not samples.image_shape:
        options["names"] = samples.names
    if isinstance(samples.x, np.ndarray):
        return ScoreEstimator(samples.x, copy=False, **options, **samples.pixel_units())
    from ..distributed import ShardedEstimator

    return ShardedEstimator(samples.x, **options)
