"""Finds the best parameters of a formula whose form is known."""

from contextlib import suppress
from dataclasses import replace

import numpy as np

from ...engine.noise import POISSON
from ...runtime.checks import check_count
from ..criterion import RoundingFloor
from ..likelihoods import Likelihood
from ..task import Task
from .calibration import calibrated
from .levels import Effect, LevelRegression
from .projection import Projection
from .regression import Regression
from .sharing import choose_sharing
from .starts import Starts

_AUTOMATIC_RESTARTS = 30
_DRAWS_PER_RESTART = 8
_ROWS_FOR_STARTS = 1000


def best_fit(
    regression: Regression, start: np.ndarray, guessed: np.ndarray, restarts: int | None, seed: int
) -> tuple[Regression, np.ndarray, bool]:
    """The regression under its calibrated likelihood, the parameters, and whether the solver converged."""
    form, table, data = regression.form, regression.table, regression.data
    plain = replace(table, censored=None, sigma_x={})
    if (
        (data.loss != Likelihood() or table.censored is not None or table.sigma_x)
        and guessed.any()
        and len(start)
    ):
        # Far from the data the other likelihoods are flat or undefined, and least squares is not.
        with suppress(ValueError):
            pilot = _with_restarts(
                Regression(form, plain, box=regression.box), start, guessed, restarts, seed
            )[0]
            start = min(start, pilot, key=regression.cost)
            restarts = 0 if table.sigma_x else restarts
    best, converged = _with_restarts(regression, start, guessed, restarts, seed)
    return calibrated(regression, best, converged)


def best_fit_by_group(
    regression: Regression, start: np.ndarray, guessed: np.ndarray, restarts: int | None, seed: int
) -> tuple[Regression, np.ndarray, bool]:
    """The criterion chooses the parameters that differ by group. Their values are then fitted without shrinkage."""
    pooled, values, converged = best_fit(regression, start, guessed, restarts, seed)
    if not len(start):
        return pooled, values, converged
    form, table, group = regression.form, regression.table, regression.table.categories[0]
    # What the pooled fit took for memory or for noise may be the differences between the groups.
    loss = regression.data.own_loss or replace(pooled.data.likelihood, memory=0.0, own_noise=0.0)
    task, starts = Task(replace(table, categories=(group,)), loss, charges_poles=False), [values]
    # All rows together may blur a peak or a wave that each group shows clearly.
    largest = table.take(np.flatnonzero(group.codes == np.bincount(group.codes).argmax()))
    with suppress(ValueError):
        alone = Regression(form, largest, loss, regression.box)
        starts += [best_fit(alone, start, guessed, restarts, seed)[1]] if len(largest.y) > len(start) else []
    sharing = min(
        (choose_sharing(task, form, values) for values in starts), key=lambda sharing: sharing.score
    )
    chosen, parts = sharing.regression, dict[int, np.ndarray]()
    for k, effect in enumerate(chosen.effects):
        parts[effect.slot] = parts.get(effect.slot, 0.0) + chosen.part(sharing.parameters, k)
    varying = {slot for slot, column in chosen.effects if column is not None}
    if not varying:
        return pooled, values, converged
    effects = [Effect(slot, group.column if slot in varying else None) for slot in parts]
    final = LevelRegression(form, table, loss, effects, regression.box)
    return calibrated(final, *final.solve(final.within_bounds(np.concatenate(list(parts.values())))))


def _promising_starts(
    regression: Regression, start: np.ndarray, guessed: np.ndarray, count: int, seed: int
) -> list[np.ndarray]:
    """Many starts are drawn from the data. The best get a short fit by variable projection on some rows."""
    rng, table = np.random.default_rng(seed), regression.table
    sample = (
        table.take(np.sort(rng.permutation(len(table.y))[:_ROWS_FOR_STARTS]))
        if len(table.y) > _ROWS_FOR_STARTS
        else table
    )
    projection = Projection(Regression(regression.form, sample, regression.data.likelihood))
    starts = Starts(regression.form, sample, rng)
    unknown = [slot for slot in projection.nonlinear if guessed[slot]]

    def draw() -> np.ndarray:
        if unknown:
            return regression.within_bounds(starts.draw(start, unknown))
        # The user's own starts have failed, but say what the sizes are.
        anew = [slot for slot in projection.nonlinear if start[slot] == 0 or rng.random() < 0.3]
        return regression.within_bounds(starts.draw(start * np.exp(rng.normal(size=len(start))), anew))

    drawn = [start, *(draw() for _ in range(_DRAWS_PER_RESTART * count if projection.nonlinear else 0))]
    # The best draws often lie in one valley, so as many others are fitted too.
    chosen = [*sorted(drawn, key=projection.cost)[: (count + 1) // 2], *drawn[: count // 2]]
    return sorted((projection.solve(values, 25) for values in chosen), key=projection.cost)


def _with_restarts(
    regression: Regression, start: np.ndarray, guessed: np.ndarray, restarts: int | None, seed: int
) -> tuple[np.ndarray, bool]:
    best, converged = regression.solve(start) if regression.cost(start) < np.inf else (start, False)
    if restarts is None:
        doubtful = (
            guessed.any()
            or not converged
            or regression.spread(best)[1].any()
            or _is_idle(regression, best, start)
        )
        restarts = _AUTOMATIC_RESTARTS if doubtful else 0
    check_count("restarts", restarts)
    exact = RoundingFloor(regression.table, 0.0).least
    if restarts and len(start) and regression.cost(best) > exact:
        trials = [
            regression.within_bounds(values)
            for values in _promising_starts(regression, start, guessed, restarts, seed)
        ]
        for trial in [values for values in trials if regression.cost(values) < np.inf][
            : max(3, restarts // 10)
        ]:
            trial, trial_converged = regression.solve(trial)
            # An equally good fit, such as one with two peaks swapped, does not displace the first.
            if regression.cost(trial) + exact < regression.cost(best) * (1 - 1e-8):
                best, converged = trial, trial_converged
    if len(start) and exact < regression.cost(best) < np.inf:
        best = _with_jumps_placed(regression, best)
    if len(start) and regression.cost(best) > exact and not regression.gradients(best).any(axis=0).any():
        converged = False  # on a plateau, the solver stops without having found anything
    if (
        guessed.any()
        and regression.cost(best) > exact
        and _is_idle(regression, best, start, guessed & (best == start))
    ):
        converged = False
    if regression.cost(best) == np.inf:
        predictions = regression.predict(best)
        counts = regression.data.likelihood.kind == POISSON
        row = regression.table.label(
            int(np.where(np.isfinite(predictions), counts * (predictions <= 0), 2).argmax())
        )
        raise ValueError(
            f"The formula is not finite{' and positive' if counts else ''} in row {row} at any starting point tried; "
            "give other start values."
        )
    return best, converged


def _with_jumps_placed(regression: Regression, best: np.ndarray) -> np.ndarray:
    """The place of a jump has no slope to follow, so it is scanned, ever more finely."""
    for slot in np.flatnonzero(~regression.gradients(best).any(axis=0)):
        for reach in 0.1 * abs(best[slot]) * 0.2 ** np.arange(7):
            trials = best + np.outer(np.linspace(-reach, reach, 21), np.arange(len(best)) == slot)
            best = min([best, *map(regression.within_bounds, trials)], key=regression.cost)
        best = regression.solve(best)[0]
    return best


def _is_idle(
    regression: Regression, best: np.ndarray, start: np.ndarray, among: np.ndarray | bool = True
) -> bool:
    """Whether a parameter is where it has no effect, as in exp(-100*x)."""
    table, likelihood = regression.table, regression.data.likelihood
    precisions = 1 / likelihood.deviations(table) / likelihood.shape(regression.predict(best))
    effects = np.linalg.norm(regression.gradients(best) * precisions[:, None], axis=0)
    scatter = np.std(table.y * precisions)
    return bool((among & (1e6 * effects * np.maximum(np.abs(best), np.abs(start)) < scatter)).any())
