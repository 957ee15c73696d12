"""What a user needs to know before trusting a found formula."""

import math
import textwrap
from collections.abc import Mapping, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np

from ..data.derived import PerLevel, is_measured, source_of
from ..data.tables import Table
from ..fitting.shrinkage import Standardized, weighted_sum
from ..fitting.task import Task
from ..inference import impacts
from ..inference.cross_validation import folds_of, held_out_predictions, unmerged, without_rows
from ..inference.noise import Noise, outliers_in
from ..results.fit import Fit
from ..results.model import Model
from ..results.rounding import Text, rounded_to, with_error
from ..runtime.listing import first_few
from ..trees.building import variable_of
from ..trees.nodes import Node
from ..trees.structural_numbers import count_parameters
from .comparison import chances_of_inputs
from .recognition import standard_form_lines

_LISTED_RIVALS = 3
_NEWTON_STEPS = 6  # of logistic regression
# As much as moving one constant by a third of its standard error.
_NATS_LOST_TO_ROUNDING = 0.05
_FEWEST_ROWS_PER_CONSTANT = 10
# The ranges are widened by this share on each side, and a formula is wild there if it strays by more
# than this many times the target's range.
_WIDENING, _WILD = 0.25, 3.0


def _linear_model(task: Task) -> list[Node]:
    """Ridge regression, or for classes its logistic kin."""
    tree = task.constant()
    terms = [
        variable_of(task.table.names, i).tree
        for i, name in enumerate(task.table.names)
        if not isinstance(name, PerLevel)
    ]
    everyone = list(range(len(terms)))
    is_of_classes = not task.likelihood.may_exceed
    for _ in range(_NEWTON_STEPS if is_of_classes else 1):
        rows = task.linearized(tree) if is_of_classes else task.table
        design = Standardized(rows.X.T[everyone], rows.y, rows.weights)
        tree = weighted_sum(terms, *design.coefficients(everyone, design.ridge(everyone, rows.count).weights))
    return tree


def _score(task: Task, predictions: np.ndarray) -> float:
    return 1 - (task.table.nmse(predictions) if task.likelihood.may_exceed else task.data.misfit(predictions))


def cross_validated(model: Model, task: Task) -> tuple[float, float]:
    """The scores of the formula with its constants refitted, and of a linear model, on unseen rows."""
    task = unmerged(task)
    host, (tree,) = task.hosting([model.tree_on(task.table)])
    if task.likelihood.has_heavy_tails:
        # A few wild rows would decide a sum of squares, for the right formula as for any other.
        is_kept = ~outliers_in(host.predict(tree), task.observation, count_parameters(tree), host.floor(tree))
        task = replace(task, table=task.table.take(np.flatnonzero(is_kept)), box=task.ranges)
    own, linear = np.zeros((2, len(task.table.y)))
    if len(own) > 2:
        own = held_out_predictions(model.tree_on(task.table), task)
        for fold in folds_of(task):
            linear[fold] = task.predict(_linear_model(without_rows(task, fold)))[fold]
    return _score(task, own), _score(task, linear)


def _wild_variables(model: Model, table: Table) -> list[str]:
    wild, sample = [], table.take(np.arange(min(len(table.y), 200)))
    host, (tree,) = Task(sample).hosting([model.tree_on(sample)])
    inside = host.predict(tree)
    reach = _WILD * max(float(np.ptp(inside)), 1e-300)
    for position, name in enumerate(table.names):
        low, high = table.box[position]
        for value in (
            high + _WIDENING * (high - low),
            max(low - _WIDENING * (high - low), 0.75 * low if low >= 0 else -math.inf),
        ):
            X = host.table.X.copy()
            X[:, position] = value
            outside = replace(host, table=replace(host.table, X=X)).predict(tree)
            if is_measured(name) and not (np.abs(outside - np.median(inside)) < reach).all():
                wild.append(source_of(name))
    return list(dict.fromkeys(wild))


def warnings_about(
    model: Model, task: Task, scores: tuple[float, float], rows: int, constants: int
) -> list[str]:
    warnings = []
    if rows < _FEWEST_ROWS_PER_CONSTANT * max(constants, 2) and scores[0] < 1 - 1e-12:
        warnings.append(
            f"Too few rows: with {rows} for {constants} constant(s), other formulas may fit as well."
        )
    if not model.variables:
        warnings.append("No formula does better than a constant.")
    elif not scores[0] > scores[1] + 0.02 * (1 - scores[1]):
        warnings.append("It predicts no better than a straight line through all columns.")
    if wild := _wild_variables(model, task.table):
        warnings.append(
            f"Do not extrapolate: just outside the range of {', '.join(wild)} it runs far off, or has no value."
        )
    elif model.ranges:
        spans = first_few((f"{name} {model.schema.range_in_words(name)}" for name in model.ranges), 4)
        warnings.append(f"Beyond the data ({spans}) it is extrapolation, and untested.")
    return warnings


def supported_digits(model: Model, task: Task) -> int:
    """The fewest digits at which the rounded formula fits as well as the data can tell."""
    host, (tree,) = task.hosting([model.tree_on(task.table)])
    spans = {i: (low, high) for i, (low, high) in enumerate(host.table.box.tolist())}

    def nats(digits: int) -> float:
        return host.data.nats(
            max(host.data.misfit(host.predict(rounded_to(tree, digits, spans))), host.floor(tree), 1e-18)
        )

    return next((digits for digits in range(3, 17) if nats(digits) <= nats(17) + _NATS_LOST_TO_ROUNDING), 17)


class Findings:
    """`task` has the training rows, or a sample of them if there were many more `rows`."""

    def __init__(
        self,
        model: Model,
        fit: Fit[Model],
        target: str,
        task: Task,
        noise: Noise | None,
        rows: float,
        notes: Sequence[str],
        rivals: Mapping[Model, float],
        weights: str | None,
    ) -> None:
        self._rivals, self._target, self._weights = rivals, target, weights
        self._model, self._noise, self._is_sampled = model, noise, task.table.count < rows / 1.5
        self._kind = "R2" if task.likelihood.may_exceed else "share of log loss explained"
        if noise is not None and noise.outliers:
            self._kind += " without the outliers"
        with np.errstate(all="ignore"):
            host, (tree,) = task.hosting([model.tree_on(task.table)])
            self.formula = f"{target} = {model:.{supported_digits(model, task)}short}"
            self._fit, self._scores = fit, cross_validated(model, task)
            self._impacts = {
                name: impacts.variable_impact(tree, host, name, "shuffle") for name in model.variables
            }
            others = warnings_about(model, task, self._scores, round(rows), len(self._fit.parameters))
            self.warnings = [*notes, *self._fit._warnings(), *others]

    def constant_lines(self, most: int) -> list[str]:
        """The formula with a name for each constant, and then their values."""
        pairs = {
            name: with_error(value, self._fit.standard_errors[name])
            for name, value in self._fit.parameters.items()
        }
        places = [self._fit._names[place.parameter] for place in self._fit._profiles.places]
        entries = [
            f"{name} = {value}"
            + (f" +/- {error}" if error else "")
            + (self._fit._interval_in_words(name) if name in places else "")
            for name, (value, error) in pairs.items()
        ]
        if not any(error for _, error in pairs.values()) and not any("[" in name for name in pairs):
            return []
        text = ", ".join(entry.replace(" ", "\0") for entry in entries)
        lines = textwrap.wrap(
            text,
            96,
            initial_indent="  ",
            subsequent_indent="  ",
            max_lines=most - 1 - most // 3,
            placeholder=" ...",
            break_on_hyphens=False,
        )
        of_sample = ", from a sample of the rows" if self._is_sampled else ""
        return [
            f"Rounded to the digits that the data supports. The constants with their errors{of_sample}:",
            *textwrap.wrap(
                f"{self._target} = {self._fit.formula}",
                96,
                initial_indent="  ",
                subsequent_indent="    ",
                max_lines=most // 3,
                placeholder=" ...",
                break_on_hyphens=False,
            ),
            *(line.replace("\0", " ") for line in lines),
        ]

    @cached_property
    def standard_form(self) -> list[str]:
        return standard_form_lines(self._fit, self._target)

    def noise_lines(self) -> list[str]:
        lines = [f"Noise: {self._noise}"] if self._noise is not None else []
        lines += [f"Weights: {self._weights}"] if self._weights else []
        if self._model.training.knowledge.keys() & {"units", "target_unit"}:
            units = [
                f"{'a constant by level' if math.isnan(number) else format(number, '.4g')} is in {unit}"
                for number, unit in self._model.constant_units()
                if unit != "1"
            ]
            lines.append(f"Units: {'; '.join(units) or 'they agree, and no constant needs one'}")
        return lines

    def rival_lines(self) -> list[str]:
        """Nothing if no other form is in the running."""
        listed = [entry for entry in self._rivals.items() if entry[1] >= 0.01][:_LISTED_RIVALS]
        if len(listed) < 2:
            return []
        chances = ", ".join(
            f"{name} {chance:.0%}" for name, chance in list(chances_of_inputs(self._rivals).items())[:8]
        )
        return [
            "The likeliest forms, of those that were found:",
            *(f"  {probability:4.0%}  {model:.3short}" for model, probability in listed),
            *([f"How likely each input is to matter: {chances}"] if chances else []),
        ]

    def score_line(self) -> str:
        # A pole between the folds can give a score of a hundred digits.
        formula, linear = (format(score, ".4f" if abs(score) < 1e4 else ".3g") for score in self._scores)
        return f"Cross-validated {self._kind}: {formula}, and {linear} for a linear model."

    def text(self) -> Text:
        lines = [
            self.formula,
            *self.constant_lines(40),
            *self.standard_form,
            *self.noise_lines(),
            self.score_line(),
        ]
        lines.append("  Only the constants were refitted. The form has seen all rows, which flatters it.")
        if ranked := sorted(self._impacts.items(), key=lambda entry: -entry[1]):
            listed = first_few((f"{name} {share:.2g}" for name, share in ranked), 8)
            lines.append(f"Variables that matter, by the score lost when one is shuffled: {listed}")
        return Text(
            "\n".join([*lines, *self.rival_lines(), *(f"Warning: {warning}" for warning in self.warnings)])
        )
