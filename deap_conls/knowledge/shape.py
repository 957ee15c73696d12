"""Directions, bounds and known points: proved throughout a domain, and imposed on a formula's constants."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from itertools import permutations

import numpy as np

from ..fitting.descent import minpack
from ..fitting.forms.form import Form, FormCurve
from ..fitting.task import Task
from ..rewriting.folding import rewrite
from ..runtime.work import charge
from ..trees.building import Expression
from ..trees.evaluation import evaluate
from ..trees.nodes import Constant, Node, Variable
from ..trees.thresholds import pieces_of
from .ranges import ranges_in

_MOST_BOXES = 3000
_MOST_HALVINGS = 40
_PROBES = 256
_PROBES_PER_KNOWN_POINT = 16
# A penalty only comes close to a known point, so Newton's method takes this many last steps.
_NEWTON_STEPS = 4
_VANISHED = 1e-12  # a number that they shrink by this factor is on its way to 0
# Rounding may leave this much slack in an equality, and this much negative slack in an inequality.
_EQUALITY_TOLERANCE = 1e-6
_INEQUALITY_TOLERANCE = 1e-7
# Relative to the target's deviation: a known point is met to within this.
_POINT_TOLERANCE = 1e-9
_JUMP_TOLERANCE = 1e-12  # likewise, what rounding leaves of a jump where two pieces meet
# A fit keeps these distances from a breach, in turn, since intervals cannot prove a bound that is touched.
_MARGINS = (1e-4, 3e-3, 3e-2)
_PENALTY = 1e3  # how many times more a breach at one probe weighs than all residuals together
_STEP = 1e-4  # of a column's range, between the two probes that stand for a slope


@dataclass(frozen=True, eq=False)
class Shape:
    box: np.ndarray  # the lowest and highest value of each input
    directions: Mapping[int, int]
    bounds: tuple[float, float]
    points: Sequence[tuple[Mapping[int, float], float]]
    scale: float  # the target's deviation

    def moved(self, order: Sequence[int], origins: Sequence[float]) -> "Shape":
        places = {position: place for place, position in enumerate(order)}
        points = [
            ({places[i]: x - origins[i] for i, x in where.items()}, value) for where, value in self.points
        ]
        directions = dict(sorted((places[i], sign) for i, sign in self.directions.items()))
        return Shape(
            (self.box - np.array(origins)[:, None])[list(order)], directions, self.bounds, points, self.scale
        )

    def _box_for(self, task: Task) -> np.ndarray:
        """Constants by level are inputs after the table's own."""
        return np.vstack([self.box, task.ranges[len(self.box) :]])

    def holds(self, task: Task, tree: Sequence[Node]) -> bool:
        box = self._box_for(task)
        probes = self.probes if len(box) == len(self.box) else Probes(self, box)
        if probes.are_breached_by(evaluate(tree, probes.X.T, len(probes.X)), with_points=True):
            return False
        low, high = self.bounds
        # Each is a box, the input of a slope or None for the value, and the limits that must hold there.
        claims: list[tuple[np.ndarray, int | None, float, float]] = []
        if math.isfinite(low) or math.isfinite(high):
            claims.append((box, None, low, high))
        claims += [
            (box, column, *((0.0, math.inf) if sign > 0 else (-math.inf, 0.0)))
            for column, sign in self.directions.items()
        ]
        for where, value in self.points:
            at_point = box.copy()
            at_point[list(where)] = np.array(list(where.values()))[:, None]
            tolerance = _POINT_TOLERANCE * max(self.scale, abs(value))
            claims.append((at_point, None, value - tolerance, value + tolerance))
        return all(
            _is_proved(piece, part, along, least, most)
            for span, along, least, most in claims
            for piece, part in pieces_of(tree, span)
        ) and self._jumps_keep_directions(tree, box)

    def _jumps_keep_directions(self, tree: Sequence[Node], box: np.ndarray) -> bool:
        """A slope says nothing of a jump, so two pieces are compared on the face where they meet."""
        for (below, first), (above, second) in permutations(pieces_of(tree, box), 2):
            for column, sign in self.directions.items():
                end, start = first[column, 1], second[column, 0]
                face = np.column_stack([np.maximum(first, second)[:, 0], np.minimum(first, second)[:, 1]])
                face[column] = end, start
                if start == np.nextafter(end, math.inf) and (face[:, 0] <= face[:, 1]).all():
                    step = sign * (_at(above, column, start) - _at(below, column, end))
                    # Intervals would not see that the terms which both pieces have cancel.
                    folded = rewrite(step.tree, (), expand=True) or step.tree
                    if not _is_proved(folded, face, None, -_JUMP_TOLERANCE * self.scale, math.inf):
                        return False
        return True

    @cached_property
    def probes(self) -> "Probes":
        return Probes(self, self.box)

    def imposed(
        self, task: Task, form: Form, start: np.ndarray, holds: Callable[[list[Node]], bool]
    ) -> np.ndarray | None:
        """The best constants that keep the constraints, by a penalty on the probes; None if none are found."""
        if not len(start):
            return None
        regression = FormCurve(form, task.table).regression(task.loss)
        probes = Probes(self, self._box_for(task))
        # The penalty keeps in proportion to the residuals, within bounds for very poor and very good fits.
        weight = _PENALTY * math.sqrt(max(min(regression.cost(start), 1.0), 1e-2))

        def slacks(values: np.ndarray) -> np.ndarray:
            return np.nan_to_num(
                probes.slacks(evaluate(form.with_values(values), probes.X.T, len(probes.X))), nan=-1e6
            ).clip(-1e9, 1e9)

        def slopes(values: np.ndarray) -> np.ndarray:
            return probes.linear_part(form.jacobian(values, probes.X))

        def through_known_points(values: np.ndarray) -> np.ndarray:
            before = np.abs(values)
            for _ in range(_NEWTON_STEPS):
                sizes = np.maximum(np.abs(values), 1e-300)
                system = np.nan_to_num(slopes(values)[probes.is_equality] * sizes)
                values = (
                    values
                    - sizes * np.linalg.lstsq(system, slacks(values)[probes.is_equality], rcond=1e-10)[0]
                )
            return np.where(np.abs(values) < _VANISHED * before, 0.0, values)

        for margin in _MARGINS:
            margins = np.where(probes.keeps_distance & ~probes.is_equality, margin, 0.0)

            def residuals(values: np.ndarray, margins: np.ndarray = margins) -> np.ndarray:
                breaches = slacks(values) - margins
                return np.append(
                    regression.residuals(values),
                    weight * np.where(probes.is_equality, breaches, np.minimum(breaches, 0)),
                )

            def jacobian(values: np.ndarray, margins: np.ndarray = margins) -> np.ndarray:
                active = probes.is_equality | (slacks(values) < margins)
                return np.nan_to_num(
                    np.vstack(
                        [regression.jacobian(values), np.where(active[:, None], weight * slopes(values), 0.0)]
                    )
                )

            start = minpack(residuals, jacobian, start, 60, 1e-6)[0]
            if self.points:
                start = through_known_points(start)
            if not np.isfinite(start).all() or slacks(start).min() < -margin:
                return None
            if holds(form.with_values(start)):
                return start
        return None


class Probes:
    """Points of the domain. Each constraint is a linear function of a formula's values there, its slack."""

    def __init__(self, shape: Shape, box: np.ndarray) -> None:
        low, high = box.T
        # Breaches show first on the faces and in the corners, so a third of all coordinates lie on one.
        shares = np.clip(np.random.default_rng(0).uniform(-0.25, 1.25, (_PROBES, len(box))), 0, 1)
        base = low + shares * (high - low)
        blocks: list[np.ndarray] = []
        plus, minus, factors, offsets, equalities, distances = (list[np.ndarray]() for _ in range(6))

        def demand(
            at: np.ndarray, less: np.ndarray | None, factor: float, offset: float, is_equality: bool = False
        ) -> None:
            """Adds a slack for each row of `at`: factor*(the value there - the value at `less`) + offset."""
            first = 1 + sum(map(len, blocks))
            blocks.extend([at] if less is None else [at, less])
            plus.append(first + np.arange(len(at)))
            minus.append(np.zeros(len(at), int) if less is None else plus[-1] + len(at))
            # Next to a known point that lies on a bound, no distance from that bound can be kept.
            keeps = less is not None or not any(value in shape.bounds for _, value in shape.points)
            for part, value in (
                (factors, factor),
                (offsets, offset),
                (equalities, is_equality),
                (distances, keeps),
            ):
                part.append(np.full(len(at), value))

        for sign, bound in zip((1, -1), shape.bounds, strict=True):
            if math.isfinite(bound):
                demand(base, None, sign / shape.scale, -sign * bound / shape.scale)
        for column, sign in shape.directions.items():
            step = _STEP * (high[column] - low[column])
            below, above = base.copy(), base.copy()
            below[:, column] = np.minimum(base[:, column], high[column] - step)
            above[:, column] = below[:, column] + step
            demand(above, below, sign / shape.scale / _STEP, 0.0)
        for where, value in shape.points:
            at = base[:_PROBES_PER_KNOWN_POINT].copy()
            at[:, list(where)] = list(where.values())
            demand(at, None, 1 / shape.scale, -value / shape.scale, True)
        self.X = np.vstack(blocks)
        self._plus, self._minus, self._factors, self._offsets, self.is_equality, self.keeps_distance = map(
            np.concatenate, (plus, minus, factors, offsets, equalities, distances)
        )

    def linear_part(self, values: np.ndarray) -> np.ndarray:
        """`values` has an entry or a row for each probe."""
        padded = np.concatenate([np.zeros_like(values[:1]), values])
        return ((padded[self._plus] - padded[self._minus]).T * self._factors).T

    def slacks(self, values: np.ndarray) -> np.ndarray:
        return self.linear_part(values) + self._offsets

    def are_breached_by(self, values: np.ndarray, with_points: bool = False) -> bool:
        slacks = self.slacks(values)
        if with_points and not (np.abs(slacks[self.is_equality]) < _EQUALITY_TOLERANCE).all():
            return True
        return not (slacks[~self.is_equality] > -_INEQUALITY_TOLERANCE).all()


def _at(tree: Sequence[Node], column: int, value: float) -> Expression:
    return Expression(
        [
            Constant(float(value)) if isinstance(n, Variable) and n.column.position == column else n
            for n in tree
        ]
    )


def _is_proved(tree: Sequence[Node], box: np.ndarray, along: int | None, low: float, high: float) -> bool:
    """Whether the value, or the slope, stays within limits. Undecided boxes are halved, up to a budget."""
    used = sorted({node.column.position for node in tree if isinstance(node, Variable)})
    if along is not None and along not in used:
        return True
    lows, highs = box[None, :, 0], box[None, :, 1]
    widths = np.maximum(box[:, 1] - box[:, 0], 1e-300)
    for _ in range(_MOST_HALVINGS):
        charge(len(tree) * (5e-5 + 5e-8 * len(lows)) + 2e-8 * lows.size)
        value, slope = ranges_in(tree, lows, highs, along)
        least, most = value if along is None else slope
        undecided = ~((least >= low) & (most <= high) & np.isfinite(value[0]) & np.isfinite(value[1]))
        if not undecided.any():
            return True
        lows, highs = lows[undecided], highs[undecided]
        if not used or 2 * len(lows) > _MOST_BOXES or (most < low).any() or (least > high).any():
            return False
        # A pass costs about as much for one box as for a hundred, so few boxes are halved several times.
        for _ in range(max(1, 6 - len(lows).bit_length())):
            rows = np.arange(len(lows))
            widest = np.array(used)[((highs - lows) / widths)[:, used].argmax(axis=1)]
            middles = (lows[rows, widest] + highs[rows, widest]) / 2
            upper_lows, lower_highs = lows.copy(), highs.copy()
            upper_lows[rows, widest] = lower_highs[rows, widest] = middles
            lows, highs = np.vstack([lows, upper_lows]), np.vstack([lower_highs, highs])
    return False
