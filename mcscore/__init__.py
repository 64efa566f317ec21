"""Diffusion scores from samples, for every tilt, on a CPU."""

from . import naive
from ._models.estimator import ScoreEstimator
from ._models.local import LocalDenoiser
from ._models.mixture.model import GaussianMixture
from ._models.model import ScoreModel
from ._models.results import Estimate, TiltSummary
from ._models.sensitivity import sensitivity
from ._sampling.diffusion import reverse_diffusion
from ._tilts.query_map import map_query, tilt_denoiser, tilt_score
from ._validation.reliability import ReliabilityWarning

__version__ = "1.0.0"

__all__ = [
    "Estimate",
    "GaussianMixture",
    "LocalDenoiser",
    "ReliabilityWarning",
    "ScoreEstimator",
    "ScoreModel",
    "TiltSummary",
    "map_query",
    "naive",
    "reverse_diffusion",
    "sensitivity",
    "tilt_denoiser",
    "tilt_score",
]


def __getattr__(name: str) -> object:
    """Import ``mcscore.io`` on first use, since it needs pandas."""
    if name == "io":
        from importlib import import_module

        return import_module(".io", __name__)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
