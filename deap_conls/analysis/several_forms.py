"""`fit_formula` for a dict of formulas that share parameters."""

import warnings
from collections.abc import Callable, Mapping
from dataclasses import replace

import numpy as np
from numpy.typing import ArrayLike

from ..data.columns import RawColumn, numeric_column
from ..data.encoding import rows_of
from ..data.tables import split_columns
from ..fitting.forms.joint import Joint
from ..fitting.task import Task
from ..inference.uncertainty import covariance_from
from ..results.fit import Fit
from ..results.joint_fit import TargetsFit
from ..results.model import Model, model_of

# Fits one formula to the rows on which its target is known.
FitAlone = Callable[[str, Mapping[str, RawColumn], np.ndarray], Fit[Model]]


def fit_together(
    formulas: Mapping[str, str],
    raw: Mapping[str, RawColumn],
    Y: ArrayLike,
    fit_alone: FitAlone,
    bounds: Mapping[str, tuple[float, float]],
) -> TargetsFit:
    targets, has_names = split_columns(Y)
    targets = (
        targets
        if has_names or len(targets) != len(formulas)
        else dict(zip(formulas, targets.values(), strict=True))
    )
    fits = {}
    for name, formula in formulas.items():
        if name not in targets:
            raise ValueError(
                f"There is a formula for {name!r}, but the targets are {', '.join(map(repr, targets))}."
            )
        y = numeric_column(targets[name], f"The target {name!r}", gaps=True)
        if any(len(values) != len(y) for values in raw.values()):
            raise ValueError(f"X and the target {name!r} differ in their number of rows.")
        known = np.flatnonzero(~np.isnan(y))
        with warnings.catch_warnings():
            warnings.filterwarnings("ignore", "The fit has not converged")  # the others may pin it down
            fits[name] = fit_alone(
                formula, {column: rows_of(values, known) for column, values in raw.items()}, y[known]
            )
    with np.errstate(all="ignore"):
        return _joined(fits, bounds)


def _joined(fits: Mapping[str, Fit[Model]], bounds: Mapping[str, tuple[float, float]]) -> TargetsFit:
    names = list(dict.fromkeys(name for fit in fits.values() for name in fit._names))
    parts = [(fit._regression, [names.index(name) for name in fit._names]) for fit in fits.values()]

    def linearized(values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        pairs = [(regression.standardized(values[own]), own) for regression, own in parts]
        return np.concatenate([r for (r, _), _ in pairs]), np.vstack(
            [g @ np.eye(len(names))[own] for (_, g), own in pairs]
        )

    owners = np.repeat(np.arange(len(parts)), [len(regression.table.y) for regression, _ in parts])
    floors = np.array(
        [
            1e-13 * (regression.data.likelihood.name != "squared_error" or regression.data.unit)
            for regression, _ in parts
        ]
    )
    box = np.array([bounds.get(name, (-np.inf, np.inf)) for name in names]).reshape(-1, 2)
    joint = Joint(lambda values: linearized(values)[0], linearized, owners, floors, box)
    # Each target's own estimates get a turn at setting the shared parameters.
    pooled = {name: value for fit in fits.values() for name, value in fit.parameters.items()}
    starts = (np.array([(pooled | fit.parameters)[name] for name in names]) for fit in fits.values())
    values, converged = min(map(joint.solve, starts), key=lambda result: joint.nats(result[0]))
    fixed, shown = (
        {name: value for name, value in pooled.items() if name not in names},
        {name: fit._shown for name, fit in fits.items()},
    )
    result = TargetsFit(
        joint, values, converged, names, fixed, shown, list(fits), parts[0][0].data.likelihood.name
    )
    result.models = {}
    for (name, fit), (regression, own), scale in zip(
        fits.items(), parts, result._scales.tolist(), strict=True
    ):
        model = model_of(regression.formula(values[own]), Task(regression.table, regression.data.loss))
        slots = regression.slot_values(values[own])
        scatter = replace(fit._uncertainty.scatter, scale=scale, freedom=max(fit._freedom, 1.0))
        covariance = covariance_from(result._factor[own], slots)
        uncertainty = replace(
            fit._uncertainty, slots=slots, covariance=covariance, freedom=result._freedom, scatter=scatter
        )
        result.models[name] = model.with_training(estimate=uncertainty)
    return result
