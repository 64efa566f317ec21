"""Diffusion scores from samples, for every tilt, on a CPU."""

from . import naive
from ._estimator import ScoreEstimator
from ._mixture import GaussianMixture
from ._model import ScoreModel
from ._query_map import map_query, tilt_denoiser, tilt_score
from ._results import Estimate, ReliabilityWarning, TiltSummary
from ._sampler import reverse_diffusion

__version__ = "1.0.0"

__all__ = [
    "Estimate",
    "GaussianMixture",
    "ReliabilityWarning",
    "ScoreEstimator",
    "ScoreModel",
    "TiltSummary",
    "map_query",
    "naive",
    "reverse_diffusion",
    "tilt_denoiser",
    "tilt_score",
]
