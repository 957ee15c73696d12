"""An approximation, with what its last check found."""

import math
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from ..results.accuracy import Accuracy, rounded_up
from ..results.front import Front
from ..results.model import Model
from ..runtime.interrupts import pressed
from ..trees.graphs import Graph, tree_of
from .goal import Goal, Points, root_mean_square
from .sources import Check

if TYPE_CHECKING:
    from matplotlib.axes import Axes

_MOST_KEPT_POINTS = 3000


class _Measured(NamedTuple):
    cost: float
    error: float
    graph: Graph
    errors: np.ndarray


@dataclass(frozen=True, eq=False, repr=False)
class Approximation:
    """The result of `approximate`.

    Attributes
    ----------
    model
        The formula. Its `to_c` and `to_fortran` state the domain and the error, and `save` keeps them.
    max_error
        Its error in the norm that was asked for, and so by default the largest. It is measured, and not proved.
    worst_point
        The inputs, by name, at which the error is largest.
    cost
        What its code costs.
    is_met
        Whether it keeps the `max_error` and the `max_cost` that were asked for.
    front
        The formulas that no cheaper one beats, with the columns `cost` and `max_error`. Its `pick()` is `model`.
    largest_error, rms_error
        The error in either norm.
    calls
        The number of points at which the function was called, or 0 for a table.
    was_interrupted
        Whether Ctrl-C ended the search. The error is then measured only on the points that were known.
    """

    model: Model
    max_error: float
    worst_point: dict[str, float]
    cost: float
    is_met: bool
    front: Front
    largest_error: float
    rms_error: float
    calls: int
    was_interrupted: bool
    _goal: Goal
    _unseen: int
    _shown: Points = field(repr=False)  # a sample of the checked points, with the worst

    def summary(self) -> str:
        """The formula, its cost, its error with its place, and how that was checked."""
        goal, accuracy = self._goal, self.model.training.accuracy
        assert accuracy is not None
        asked = [
            *([f"an error of at most {goal.max_error:g}"] if goal.max_error else []),
            *([f"a cost of at most {goal.max_cost:g}"] if goal.max_cost else []),
        ]
        verdict = "Met" if self.is_met else "NOT MET, and this is the most accurate formula that was found"
        ranges = ", ".join(
            f"{low:.10g} <= {name} <= {high:.10g}" for name, (low, high) in goal.domain.ranges.items()
        )
        margin = goal.margin(self.calls)
        kind = "points" if self.calls else "rows"
        lines = [
            f"{self.model.training.target or 'f'} = {self.model}",
            f"Cost: {self.cost:g} {goal.costs.unit}",
            f"Largest {goal.error} error: {rounded_up(self.largest_error)}, {self._worst_place()}",
            f"Root mean square {goal.error} error: {rounded_up(self.rms_error)}",
            f"Asked for {' and '.join(asked)}{' as the root mean square' * (goal.norm == 'rms')}. {verdict}.",
            f"Domain: {ranges}",
            f"The error is measured, not proved: on {accuracy.points:,} {kind}, of which the fit never saw {self._unseen:,}. "
            f"It includes the rounding of {goal.dtype} arithmetic.",
            *(
                [f"For what so few points may miss, {margin - 1:.0%} has been added to it."]
                if margin > 1.005
                else []
            ),
            *([] if self.calls else ["Between the rows, nothing is known of it."]),
            "Interval arithmetic proves that the formula has no pole in the domain.",
        ]
        return "\n".join(lines)

    def _worst_place(self) -> str:
        """With the function's value, which shows a zero or a pole that no formula can follow."""
        point = np.array(list(self.worst_point.values()))
        value = self._shown.y[np.equal(self._shown.X, point).all(axis=1)][0]
        return f"at {self._goal.domain.place(point, 6)}, where the function is {value:.6g}"

    def plot(self, ax: "Axes | None" = None) -> "Axes":
        """Draws the signed error against the input. Of several, it takes that along which the error varies most.

        Parameters
        ----------
        ax
            Matplotlib's axes to draw on. By default they are new.
        """
        from .pictures import draw_errors

        return draw_errors(self.model, self._goal, self._shown, self.worst_point, ax)

    def plot_front(self, ax: "Axes | None" = None) -> "Axes":
        """Draws the error of each formula of the front against its cost.

        Parameters
        ----------
        ax
            Matplotlib's axes to draw on. By default they are new.
        """
        from .pictures import draw_front

        return draw_front(self.front, self._goal, (self.cost, self.max_error), ax)

    def __repr__(self) -> str:
        return self.summary()


def result_of(graphs: list[Graph], goal: Goal, check: Check, calls: int, target: str | None) -> Approximation:
    """The formulas stay as they are, so the check's points remain unseen."""
    margin = goal.margin(calls)

    def rms_of(graph: Graph) -> float:
        return margin * max(root_mean_square(goal.errors(graph, sample)) for sample in check.samples)

    def measured(graph: Graph) -> _Measured:
        errors = margin * goal.errors(graph, check.everywhere)
        return _Measured(
            goal.costs(graph), float(errors.max()) if goal.norm == "max" else rms_of(graph), graph, errors
        )

    def model_of(own: _Measured) -> Model:
        accuracy = Accuracy(
            own.error, goal.error, goal.norm, goal.dtype, len(check.everywhere.y), goal.domain.ranges
        )
        model = Model(tree_of(own.graph), goal.domain.names, goal.domain.ranges)
        return model.with_training(accuracy=accuracy, target=target)

    entries = list[_Measured]()
    for own in sorted(map(measured, graphs), key=lambda own: own[:2]):
        if own.error < (entries[-1].error if entries else math.inf):
            entries.append(own)
    if not entries:
        raise ValueError(f"The function's values are beyond the range of {goal.dtype}.")
    best = min(entries, key=lambda own: goal.rank(own.cost, own.error))
    models = list(map(model_of, entries))
    scores = [
        {"cost": own.cost, "max_error": own.error, "excess": max(own.error - (goal.max_error or 0.0), 0.0)}
        for own in entries
    ]
    worst = int(best.errors.argmax())
    shown = np.append(np.linspace(0, len(best.errors) - 1, _MOST_KEPT_POINTS).astype(int), worst)
    return Approximation(
        models[[own is best for own in entries].index(True)],
        best.error,
        dict(zip(goal.domain.names, check.everywhere.X[worst].tolist(), strict=True)),
        best.cost,
        goal.is_met(best.cost, best.error),
        Front(models, scores),
        float(best.errors[worst]),
        rms_of(best.graph),
        calls,
        pressed(),
        goal,
        check.unseen,
        check.everywhere.take(np.unique(shown)),
    )
