"""The methods by name, and the choice between them."""

from typing import NamedTuple

from ..._validation.checks import check_choice
from ..routes import dense, pruned, tree
from .route import Method, Problem

# "auto" takes the first that suits. A name asks for the last that has it.
METHODS: list[type[Method]] = [tree.KDTree, pruned.DenseOrPruned, dense.Dense, pruned.Pruned]


class Settings(NamedTuple):
    """An estimator's method, and what it was chosen for."""

    method: type[Method]
    problem: Problem


def choose_method(name: str, problem: Problem) -> Settings:
    """Find a method by its name, or for ``"auto"`` from sizes alone, so that results repeat."""
    by_name = {method.name: method for method in METHODS}
    if check_choice("method", name, ["auto", *sorted(by_name)]) == "auto":
        usable = (method for method in METHODS if not method.refusal(problem))
        return Settings(next(method for method in usable if method.suits(problem)), problem)
    if reason := by_name[name].refusal(problem):
        raise ValueError(f"method={name!r} {reason}; use 'dense' or 'auto'")
    return Settings(by_name[name], problem)
