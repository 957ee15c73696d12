"""Finds the best parameters of a formula whose form is known."""

from contextlib import suppress

import numpy as np

from ..data.tables import Table
from ..engine.noise import POISSON
from ..runtime.checks import check_count
from ..trees.nodes import Constant, Nodes, Variable
from ..trees.structural_numbers import structural_numbers
from ..trees.text import is_whole
from .criterion import RoundingFloor
from .likelihoods import Likelihood
from .regression import Form, Regression

_AUTOMATIC_RESTARTS = 30


def best_fit(
    regression: Regression, start: np.ndarray, guessed: np.ndarray, restarts: int | None, seed: int
) -> tuple[Regression, np.ndarray, bool]:
    """The regression under its calibrated likelihood, the parameters, and whether the solver converged."""
    form, table, data = regression.form, regression.table, regression.data
    if data.loss != Likelihood() and guessed.any() and len(start):
        # Far from the data the other likelihoods are flat or undefined, and least squares is not.
        with suppress(ValueError):
            pilot = _with_restarts(Regression(form, table), start, guessed, restarts, seed)[0]
            start = min(start, pilot, key=regression.cost)
    best, converged = _with_restarts(regression, start, guessed, restarts, seed)
    calibrated = data.likelihood.calibrated(table, regression.predict(best))
    if calibrated != data.likelihood:
        regression = Regression(form, table, calibrated)
        best, converged = regression.solve(best)
    return regression, best, converged


def _with_restarts(
    regression: Regression, start: np.ndarray, guessed: np.ndarray, restarts: int | None, seed: int
) -> tuple[np.ndarray, bool]:
    best, converged = regression.solve(start) if regression.cost(start) < np.inf else (start, False)
    if restarts is None:
        factor, undetermined = regression.spread(best)
        # A parameter may have run off to where it has no effect, as in exp(-100*x).
        scatter = np.std(regression.table.y * regression.precisions(best))
        idle = (
            scatter * np.linalg.norm(factor, axis=1) > 1e6 * np.maximum(np.abs(best), np.abs(start))
        ).any()
        doubtful = guessed.any() or not converged or undetermined.any() or idle
        restarts = _AUTOMATIC_RESTARTS if doubtful else 0
    check_count("restarts", restarts)
    rng, table = np.random.default_rng(seed), regression.table
    exact = RoundingFloor(table, 0.0).least
    # Parameters without a start are likely to be on the scale of a column, or of its inverse.
    used = [table.X[:, node.column.position] for node in regression.form.tree if isinstance(node, Variable)]
    sizes = np.array([np.median(np.abs(column)) or 1.0 for column in (table.y, *used)])
    scales = np.concatenate([[1.0], sizes, 1 / sizes[1:]])
    for _ in range(restarts if len(start) else 0):
        if regression.cost(best) <= exact:
            break
        shape = (20, len(start))
        centres = np.where(
            guessed | (start == 0), rng.choice(scales, shape) * rng.choice([1, 1, -1], shape), start
        )
        trial = min(centres * np.exp(rng.normal(size=shape)), key=regression.cost)
        if regression.cost(trial) < np.inf:
            trial, trial_converged = regression.solve(trial)
            # An equally good fit, such as one with two peaks swapped, does not displace the first.
            if regression.cost(trial) + exact < regression.cost(best) * (1 - 1e-8):
                best, converged = trial, trial_converged
    if regression.cost(best) == np.inf:
        predictions = regression.predict(best)
        counts = regression.data.likelihood.kind == POISSON
        row = table.label(int(np.where(np.isfinite(predictions), counts * (predictions <= 0), 2).argmax()))
        raise ValueError(
            f"The formula is not finite{' and positive' * counts} in row {row} at any starting point tried; "
            "give other start values."
        )
    return best, converged


def free_numbers(tree: Nodes, table: Table) -> list[int]:
    """Where the numbers are that a refit should move."""
    structural = structural_numbers(tree)
    numbers = [i for i, node in enumerate(tree) if type(node) is Constant and i not in structural]

    def rank(positions: list[int]) -> int:
        regression = Regression(Form(tree, {i: k for k, i in enumerate(positions)}), table)
        return regression.spread(np.array([tree[i].number for i in positions]))[0].shape[1]

    free = [i for i in numbers if not is_whole(tree[i].number)]
    # The 1 of 1/(1 + a*x) belongs to the form, but the 1 of a*x + 1 is a parameter.
    for i in sorted((i for i in numbers if i not in free), key=lambda i: -abs(tree[i].number)):
        if rank([*free, i]) > rank(free):
            free = sorted([*free, i])
    return free
