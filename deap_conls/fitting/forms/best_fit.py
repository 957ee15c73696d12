"""Finds the best parameters of a formula whose form is known."""

from collections.abc import Sequence
from contextlib import suppress
from dataclasses import replace

import numpy as np

from ...runtime.checks import check_count
from ..criterion import RoundingFloor
from ..likelihoods import Likelihood
from ..regression import Regression
from ..scans import jumps_of, with_places
from ..task import Task
from .form import FormCurve
from .levels import Effect, LevelCurve
from .projection import Projection
from .sharing import choose_sharing
from .starts import Starts

_AUTOMATIC_RESTARTS = 30
_DRAWS_PER_RESTART = 8
_ROWS_FOR_STARTS = 1000


def best_fit(
    regression: Regression[FormCurve], start: np.ndarray, guessed: np.ndarray, restarts: int | None, seed: int
) -> tuple[Regression[FormCurve], np.ndarray, bool]:
    """The regression under its calibrated likelihood, the parameters, and whether the solver converged."""
    curve, observation = regression.curve, regression.observation
    if guessed.any() and (observation.data.loss != Likelihood() or not observation.has_plain_residuals):
        # Far from the data the other likelihoods are flat or undefined, and least squares is not.
        plain = FormCurve(curve.form, replace(curve.table, censored=None, sigma_x={}))
        with suppress(ValueError):
            pilot = _with_restarts(
                plain.regression(Likelihood(), regression.box), start, guessed, restarts, seed
            )[0]
            start = min(start, pilot, key=regression.cost)
            # Restarts under errors in x are slow, and find the valleys that the pilot has found.
            restarts = 0 if curve.table.sigma_x else restarts
    return regression.calibrated(*_with_restarts(regression, start, guessed, restarts, seed))


def best_fit_by_group(
    regression: Regression[FormCurve], start: np.ndarray, guessed: np.ndarray, restarts: int | None, seed: int
) -> tuple[Regression[FormCurve], np.ndarray, bool]:
    """The criterion chooses the parameters that differ by group. Their values are then fitted without shrinkage."""
    pooled, values, converged = best_fit(regression, start, guessed, restarts, seed)
    if not len(start):
        return pooled, values, converged
    form, table, group = regression.curve.form, regression.curve.table, regression.curve.table.categories[0]
    # What the pooled fit took for memory or for noise may be the differences between the groups.
    loss = regression.observation.data.own_loss or replace(
        pooled.observation.likelihood, memory=0.0, own_noise=0.0
    )
    task, starts = Task(replace(table, categories=(group,)), loss, charges_poles=False), [values]
    # All rows together may blur a peak or a wave that each group shows clearly.
    largest = table.take(np.flatnonzero(group.codes == np.bincount(group.codes).argmax()))
    with suppress(ValueError):
        alone = FormCurve(form, largest).regression(loss, regression.box)
        starts += [best_fit(alone, start, guessed, restarts, seed)[1]] if len(largest.y) > len(start) else []
    jumps = jumps_of(pooled, values)
    sharing = min(
        (choose_sharing(task, form, values, jumps=jumps) for values in starts),
        key=lambda sharing: sharing.score,
    )
    chosen, parts = sharing.curve, dict[int, np.ndarray]()
    for k, effect in enumerate(chosen.effects):
        parts[effect.slot] = parts.get(effect.slot, 0.0) + chosen.part(sharing.parameters, k)
    varying = {slot for slot, column in chosen.effects if column is not None}
    if not varying:
        return pooled, values, converged
    effects = [Effect(slot, group.column if slot in varying else None) for slot in parts]
    final = LevelCurve(form, table, effects).regression(loss, regression.box)
    return final.calibrated(*with_places(final, *final.solve(np.concatenate(list(parts.values())))))


def promising_starts(
    regression: Regression[FormCurve],
    start: np.ndarray,
    guessed: np.ndarray,
    count: int,
    seed: int,
    proposed: Sequence[np.ndarray] = (),
) -> list[np.ndarray]:
    """Many starts are drawn from the data. The best get a short fit by variable projection on some rows."""
    rng, table = np.random.default_rng(seed), regression.curve.table
    sample = (
        table.take(np.sort(rng.permutation(len(table.y))[:_ROWS_FOR_STARTS]))
        if len(table.y) > _ROWS_FOR_STARTS
        else table
    )
    projection = Projection(FormCurve(regression.curve.form, sample), regression.observation.likelihood)
    starts = Starts(regression.curve.form, sample, rng)
    unknown = [slot for slot in projection.nonlinear if guessed[slot]]

    def draw() -> np.ndarray:
        if unknown:
            return regression.within_bounds(starts.draw(start, unknown))
        # The user's own starts have failed, but say what the sizes are.
        anew = [slot for slot in projection.nonlinear if start[slot] == 0 or rng.random() < 0.3]
        return regression.within_bounds(starts.draw(start * np.exp(rng.normal(size=len(start))), anew))

    drawn = [start]
    if projection.nonlinear:
        drawn += [draw() for _ in range(_DRAWS_PER_RESTART * count)]
    # The best draws often lie in one valley, so as many others are fitted too.
    chosen = [
        *sorted(drawn, key=projection.cost)[: (count + 1) // 2],
        *drawn[: count // 2],
        *sorted(proposed, key=projection.cost)[:count],
    ]
    return sorted((projection.solve(values, 25) for values in chosen), key=projection.cost)


def _with_restarts(
    regression: Regression[FormCurve], start: np.ndarray, guessed: np.ndarray, restarts: int | None, seed: int
) -> tuple[np.ndarray, bool]:
    best, converged = regression.solve(start) if regression.cost(start) < np.inf else (start, False)
    if restarts is None:
        doubtful = (
            guessed.any()
            or not converged
            or regression.covariance(best).undetermined.any()
            or _is_idle(regression, best, start)
        )
        restarts = _AUTOMATIC_RESTARTS if doubtful else 0
    check_count("restarts", restarts)
    exact = RoundingFloor(regression.curve.table, 0.0).least
    if restarts and len(start) and regression.cost(best) > exact:
        trials = [
            regression.within_bounds(values)
            for values in promising_starts(regression, start, guessed, restarts, seed)
        ]
        for trial in [values for values in trials if regression.cost(values) < np.inf][
            : max(3, restarts // 10)
        ]:
            trial, trial_converged = regression.solve(trial)
            # An equally good fit, such as one with two peaks swapped, does not displace the first.
            if regression.cost(trial) + exact < regression.cost(best) * (1 - 1e-8):
                best, converged = trial, trial_converged
    if regression.cost(best) < np.inf:
        best, converged = with_places(regression, best, converged)
    is_smooth = ~np.isin(np.arange(len(best)), jumps_of(regression, best))
    if (
        is_smooth.all()
        and len(start)
        and regression.cost(best) > exact
        and not regression.curve.gradients(best).any()
    ):
        converged = False  # on a plateau, the solver stops without having found anything
    if (
        guessed.any()
        and regression.cost(best) > exact
        and _is_idle(regression, best, start, guessed & is_smooth & (best == start))
    ):
        converged = False
    if regression.cost(best) == np.inf:
        predictions = regression.curve.predict(best)
        is_valid, needed = np.isfinite(predictions), "finite"
        if regression.observation.likelihood.needs_positive_predictions:
            is_valid, needed = is_valid & (predictions > 0), "finite and positive"
        row = regression.curve.table.label(is_valid.argmin())
        raise ValueError(
            f"The formula is not {needed} in row {row} at any starting point tried; give other start values."
        )
    return best, converged


def _is_idle(
    regression: Regression[FormCurve], best: np.ndarray, start: np.ndarray, among: np.ndarray | bool = True
) -> bool:
    """Whether a parameter is where it has no effect, as in exp(-100*x)."""
    table, likelihood = regression.curve.table, regression.observation.likelihood
    precisions = 1 / likelihood.deviations(table) / likelihood.shape(regression.curve.predict(best))
    effects = np.linalg.norm(regression.curve.gradients(best) * precisions[:, None], axis=0)
    scatter = np.std(table.y * precisions)
    return bool((among & (1e6 * effects * np.maximum(np.abs(best), np.abs(start)) < scatter)).any())
