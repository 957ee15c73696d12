"""An evaluator for accuracy and complexity together."""

from collections.abc import Callable, Sequence
from functools import partial
from typing import TypeVar

from ..runtime.checks import check_count
from ..trees.individuals import stated_weights
from ..trees.nodes import Tree
from .conls import CoNLS
from .objectives import WORST

T = TypeVar("T")
Measure = Callable[[Tree], float]


class MultiObjective:
    """A DEAP evaluator whose fitness is the accuracy, followed by measures of complexity.

    Parameters
    ----------
    accuracy
        The `CoNLS` that fits each tree and gives its accuracy.
    *measures
        Functions of a tree that are minimized, such as `len` or `complexity.recursive`. They see the tree
        after its constants were fitted.
    decimals
        The number of decimal places to which the accuracy is rounded, so that a negligible gain does not
        justify a more complex tree. The thesis uses 3. By default it is not rounded.

    Attributes
    ----------
    counts
        As for `CoNLS`.
    weights
        The weights for a DEAP fitness: that of the accuracy, and -1 for each measure.
    """

    def __init__(self, accuracy: CoNLS, *measures: Measure, decimals: int | None = None) -> None:
        if decimals is not None:
            check_count("decimals", decimals)
        if accuracy.gives_errors:
            raise ValueError('MultiObjective needs one figure for accuracy, which objective="errors" is not.')
        self.accuracy, self.measures, self.decimals = accuracy, measures, decimals
        self.counts = accuracy.counts
        self.weights = (*accuracy.weights, *[-1.0] * len(measures))

    def __call__(self, individual: Tree) -> tuple[float, ...]:
        return self.evaluate_batch([individual])[0]

    def evaluate_batch(self, individuals: Sequence[Tree]) -> list[tuple[float, ...]]:
        """Return a list of fitnesses, as a call for each individual would, but in far less time.

        Parameters
        ----------
        individuals
            The trees, whose constants are changed in place.
        """
        if not individuals:
            return []
        objective = self.accuracy._objective_for(stated_weights(individuals[0])[:1])
        fitnesses: list[tuple[float, ...]] = []
        for tree, (value,) in zip(individuals, self.accuracy._evaluate(individuals, objective), strict=True):
            if value == objective.worst:
                fitnesses.append((value, *[WORST] * len(self.measures)))
            else:
                rounded = value if self.decimals is None else round(value, self.decimals)
                # min() with the cap first also catches NaN.
                fitnesses.append((rounded, *[min(WORST / 10, measure(tree)) for measure in self.measures]))
        return fitnesses


def unwrap(registered: Callable[..., T]) -> Callable[..., T]:
    """What a toolbox's attribute was registered with, if no arguments were bound to it."""
    while isinstance(registered, partial) and not registered.args and not registered.keywords:
        registered = registered.func
    return registered


def find_conls(evaluate: Callable[..., object]) -> CoNLS | None:
    evaluator = unwrap(evaluate)
    evaluator = evaluator.accuracy if isinstance(evaluator, MultiObjective) else evaluator
    return evaluator if isinstance(evaluator, CoNLS) else None
