"""Says what is wrong with a search's result, and what to try."""

import warnings
from dataclasses import replace

import numpy as np

from ..data.tables import TableLike
from ..results.model import Model
from ..rewriting.aliases import has_unresolved_wave
from ..rewriting.folding import folded_forms
from ..rewriting.simplifier import Simplifier
from ..runtime.listing import first_few
from ..trees.nodes import Node
from .finishing.steps import Finished
from .pool import FEW_ROWS


def warn_of_weaknesses(model: Model, result: Finished, was_interrupted: bool) -> list[str]:
    (task, (tree,)), messages = result.task.hosting([model.tree_on(result.task.table)]), []
    if task is result.task and (message := _better_formula_on_fewer_rows(tree, result)):
        messages.append(message)
    if not task.is_bounded(tree):
        messages.append(
            "The formula may have a pole, or no value, within the ranges of the training rows. It was kept "
            "because nothing else fits nearly as well; check its predictions between the rows."
        )
    if has_unresolved_wave(tree, task.table):
        messages.append(
            "The formula has a wave with fewer than two rows to a period. It may only follow how the inputs were "
            "rounded or digitized; compare the shorter formulas on the front, or leave sin and cos out of functions."
        )
    if not model.variables and np.ptp(task.table.y) and not was_interrupted:
        messages.append(
            "No formula describes the target better than a constant does. The inputs may say nothing about "
            "it; otherwise try more rows, a larger budget or other functions, or choose from the front."
        )
    for message in messages:
        warnings.warn(message, stacklevel=4)
    return messages


def warn_of_rows_without_a_value(
    model: Model, X: TableLike, predictions: np.ndarray, remedy: str = "state a wider domain"
) -> None:
    if not (undefined := ~np.isfinite(predictions)).any():
        return
    beyond = [
        repr(name)
        for name, is_outside in model.schema.outside_ranges(X).items()
        if is_outside[undefined].any()
    ]
    cause = (
        f"They go beyond the training range of {first_few(beyond)}; {remedy}, and fit again."
        if beyond
        else "It has a pole or a gap there; choose another from the front."
    )
    warnings.warn(
        f"The formula has no finite value in {undefined.sum()} row(s), at position "
        f"{first_few(np.flatnonzero(undefined))}. {cause}",
        stacklevel=3,
    )


def _better_formula_on_fewer_rows(chosen: list[Node], result: Finished) -> str | None:
    task, table = (
        replace(result.task.sample(10_000), charges_poles=False, constraints=None),
        result.task.table,
    )
    gains = []
    # The chosen formula may be longer than it need be, only to have a value on a few negative inputs.
    mostly_positive = np.flatnonzero((table.X < 0).sum(axis=0) <= max(1, FEW_ROWS * len(table.y))).tolist()
    for tree in dict.fromkeys([*result.partial, *folded_forms(chosen, mostly_positive)[:1]]):
        finite = np.isfinite(task.predict(tree))
        if finite.all() or not finite.any():
            continue
        rest = replace(task, table=task.table.take(np.flatnonzero(finite)), box=None)
        candidate = Simplifier(rest).fold(tree, 10)
        gains.append((rest.scored(chosen).score - candidate.score, candidate.tree))
    gain, tree = max(gains, key=lambda entry: entry[0], default=(0.0, ()))
    rows = np.flatnonzero(~np.isfinite(result.task.predict(tree))) if gain > 0 else ()
    if not len(rows):
        return None
    return (
        f"{Model(tree, table.names):.4} would be a better formula, but has no value in row "
        f"{first_few(map(table.label, rows))}. "
        "If those inputs are mistakes, correct or drop them and fit again."
    )
