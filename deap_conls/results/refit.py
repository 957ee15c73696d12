"""Fits the numbers of a formula that has no names for them, such as one that a search has found."""

from itertools import islice

import numpy as np

from ..data.tables import Table, TableLike
from ..fitting.forms.best_fit import best_fit
from ..fitting.forms.parameters import curve_of, regression_of
from ..fitting.likelihoods import Loss, reading_weights
from ..fitting.scans import with_places
from ..fitting.task import Task
from ..inference.found_noise import allowing_for_drift, with_found_noise
from ..runtime.listing import unused_names
from ..trees.nodes import Column, Variable
from ..trees.structural_numbers import is_per_level
from ..trees.text import format_tree
from .fit import LONE, Fit, FittedFormula, M, Solution
from .formula import Formula


def refit_on(
    model: M,
    table: Table,
    loss: Loss,
    restarts: int = 0,
    seed: int = 0,
    move: bool = True,
    may_drift: bool = False,
) -> Fit[M]:
    """Without `move`, the numbers stay as they are, and only get their errors. `may_drift` lets those allow for drift."""
    finds_noise = loss == "auto"
    loss = "squared_error" if finds_noise else loss
    table = reading_weights(loss, table)
    with np.errstate(all="ignore"):
        regression, best = regression_of(model.tree_on(table), table, loss)
        converged = True
        by_level = list(model.schema.constants_by_level.values())
        form = regression.curve.form
        shared = len(set(form.slots.values())) - len(by_level)
        names = [*islice(unused_names("c", model.columns), shared), *by_level]
        if move and by_level:
            regression, best, converged = regression.calibrated(
                *with_places(regression, *regression.solve(best))
            )
        elif move:
            regression, best, converged = best_fit(
                regression, best, np.zeros(len(best), bool), restarts, seed
            )
        elif regression.observation.has_drift or regression.observation.is_beyond_kernels:
            regression = regression.calibrated(best, True, deadline=-np.inf)[0]
        elif may_drift:
            regression = allowing_for_drift(regression, best)
        if finds_noise:
            regression, best, converged = with_found_noise(regression, best, converged, refit=True)
            best, converged = with_places(regression, best, converged) if move else (best, converged)
        curve = regression.curve
        fitted = model.with_tree(curve.formula(best), Task(table, regression.observation.data.loss))
        shown = [
            Variable(Column(0, names[form.slots[i]], "")) if i in form.slots else n
            for i, n in enumerate(form.tree)
        ]
        solution = Solution(regression, best, converged)
        return Fit(solution, curve.labels(names), {}, {LONE: shown}, {LONE: FittedFormula(fitted, names)})


def with_named_numbers(model: Formula, X: TableLike) -> tuple[str, dict[str, float]]:
    """Text for `fit_formula`, and the numbers' values as starts."""
    table = model.table_of(X, np.zeros(model.schema.read(X)[1]))
    curve, values = curve_of(model.tree_on(table), table)
    nodes = curve.form.tree
    slots = {i: slot for i, slot in curve.form.slots.items() if not is_per_level(nodes[i])}
    names = dict(zip(sorted(set(slots.values())), unused_names("c", model.columns), strict=False))
    tree = [Variable(Column(0, names[slots[i]], "")) if i in slots else n for i, n in enumerate(nodes)]
    starts = {name: float(values[slot]) for slot, name in names.items()}
    return format_tree(tree, spell_pi="pi" not in model.columns), starts
