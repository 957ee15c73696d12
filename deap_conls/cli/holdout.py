"""The rows that `deap-conls fit` holds out of its first search, and the scores on them."""

import math
import warnings
from argparse import Namespace
from collections import Counter
from collections.abc import Hashable

import numpy as np
import pandas as pd
from sklearn.metrics import accuracy_score, d2_tweedie_score, log_loss

from ..data.derived import Measured, PerLevel, source_of
from ..data.encoding import encoded_table
from ..data.tables import Table
from ..estimators.classifier import SymbolicClassifier
from ..estimators.regressor import SymbolicRegressor
from ..fitting.likelihoods import cost_of_a_setting, find_likelihood
from ..fitting.observations.drift import Timeline
from ..fitting.observations.missed_curves import DriftTest, first_stretch
from ..results.front import Front
from ..results.model import Model
from ..runtime.checks import check_range
from ..runtime.storage import Json
from ..trees.structural_numbers import skeleton
from .columns import find_column, holds_labels
from .selection import Selection

Estimator = SymbolicRegressor | SymbolicClassifier
_FEWEST_ROWS_TO_HOLD_OUT = 20
_DEFAULT_SHARE = 0.2
_LARGEST_SHARE = 0.9
_BLOCKS = 3
# Polynomials of these degrees stand in for the formulas that no search has found yet.
_DEGREES = (0, 1, 2, 4, 8, 16)


def _checked_table(data: Selection, group: str | None, loss: str | None) -> Table:
    """A bad count or sigma in a row that is held out would otherwise be refused only after the first search."""
    with warnings.catch_warnings(action="ignore"):  # the search will give them
        table = encoded_table(data.X, data.y, data.weights, data.sigma, group)
    find_likelihood("squared_error" if loss is None or loss == "auto" else loss, table)
    return table


def _places_in_drift(table: Table) -> pd.Series | None:
    """If the rows have an order in which the noise seems to drift: each one's place in its group, from 0 to 1."""
    if table.order is None:
        return None
    rows = table.take(first_stretch(table))
    times = Timeline(rows).times
    inputs = (rows.X - rows.X.mean(axis=0)) / np.maximum(np.ptp(rows.X, axis=0), 1e-300)
    others = inputs[:, np.any(times[:, None] - rows.X, axis=0)]
    formulas = []
    for degree in _DEGREES:
        terms = np.polynomial.legendre.legvander(2 * (times - times.min()) / np.ptp(times) - 1, degree)
        design = np.column_stack([terms, others])
        left = rows.y - design @ np.linalg.lstsq(design, rows.y)[0]
        if 2 * design.shape[1] < len(left) and (squares := left @ left):
            formulas.append((0.5 * len(left) * math.log(squares) + degree * cost_of_a_setting(rows), left))
    if not DriftTest(rows).memory(formulas):
        return None
    places = np.zeros(len(table.y))
    for own in Timeline(table).series():
        places[own] = (np.arange(len(own)) + 0.5) / len(own)
    return pd.Series(places, table.labels)


def split(data: Selection, options: Namespace) -> tuple[Selection, Selection | None]:
    """The training rows, and those that are held out: a random share, or with `--time` the last of each group.

    Where the noise seems to drift, they are a few blocks, since a neighbour would give a row's noise away.
    """
    rows = len(data.y)
    share = options.holdout
    if share is None:
        share = _DEFAULT_SHARE if rows >= _FEWEST_ROWS_TO_HOLD_OUT else 0.0
    check_range("--holdout", share, 0, _LARGEST_SHARE)
    check_range("--seed", options.random_state, 0, 2**32 - 1)
    group = options.group and find_column(data.X, options.group)
    table = _checked_table(data, group, options.loss) if share and not options.classify else None
    if options.time:
        times = data.X[find_column(data.X, options.time)]
        series = times.groupby(data.X[group], dropna=False) if group else times
        held = (series.rank(pct=True, method="first").round(9) > round(1 - share, 9)).to_numpy(copy=True)
    elif table is not None and (places := _places_in_drift(table)) is not None:
        held = np.abs(places.reindex(data.y.index).to_numpy() * _BLOCKS % 1 - 0.5) < share / 2
    else:
        count = min(math.ceil(share * rows), rows - 1)
        held = np.isin(np.arange(rows), np.random.default_rng(options.random_state).permutation(rows)[:count])
    # The search must see every level, every class and a column's gaps, or it would have no rule for them.
    kinds = [
        column if holds_labels(column) or name == group else column.isna() for name, column in data.X.items()
    ]
    if options.classify:
        kinds.append(data.y)
    for kind in kinds:
        held &= (kind.isin(kind[~held]) | kind.duplicated()).to_numpy()
    if data.take(held).measured().y.empty:
        return data, None
    return data.take(~held), data.take(held)


def scores(estimator: Estimator, part: Selection | None, prefix: str) -> Json:
    """The scores that suit the target and the noise, under names that start with `prefix`."""
    found: Json
    if part is None:
        found = dict.fromkeys(
            ["nmse"] if isinstance(estimator, SymbolicRegressor) else ["accuracy", "log_loss"]
        )
    elif isinstance(estimator, SymbolicRegressor):
        found = _scores_of_numbers(estimator, part.measured())
    else:
        found = _scores_of_classes(estimator, part)
    return {f"{prefix}_rows": len(part.y) if part else 0} | {
        f"{prefix}_{name}": found[name] for name in found
    }


def _scores_of_numbers(regressor: SymbolicRegressor, part: Selection) -> Json:
    model = regressor.model_
    found = {"nmse": model.nmse(part.X, part.y, part.weights)}
    predictions = model.predict(part.X)
    if not np.isfinite(predictions).all():
        return found
    if regressor.noise_.loss == "poisson" and predictions.min() > 0 and part.y.nunique() > 1:
        found["deviance_explained"] = d2_tweedie_score(
            part.y, predictions, sample_weight=part.weights, power=1
        )
    if regressor.noise_.loss == "relative_error" and part.y.all():
        found["median_relative_error"] = float(np.median(np.abs(predictions / part.y - 1)))
    return found


def scores_without_outliers(model: Model, part: Selection, outliers: tuple[object, ...], prefix: str) -> Json:
    """A few wild rows make up most of a squared error, and so hide how well the formula fits the others."""
    part = part.measured()
    is_outlier = part.y.index.isin(outliers)
    if is_outlier.all() or not is_outlier.any():
        return {}
    others = part.take(~is_outlier)
    return {
        f"{prefix}_outliers": int(is_outlier.sum()),
        f"{prefix}_nmse": model.nmse(others.X, others.y, others.weights),
        f"{prefix}_nmse_with_outliers": model.nmse(part.X, part.y, part.weights),
    }


def _scores_of_classes(classifier: SymbolicClassifier, part: Selection) -> Json:
    """A row at which a formula has no value counts as wrong, with an infinite loss."""
    probabilities = classifier.predict_proba(part.X)
    has_value = np.isfinite(probabilities).all(axis=1)
    truth = pd.Index(classifier.classes_).get_indexer(part.y)
    likeliest = np.where(has_value, probabilities.argmax(axis=1), -1)
    loss = math.inf
    if has_value.all():
        loss = log_loss(
            truth, probabilities, sample_weight=part.weights, labels=range(len(classifier.classes_))
        )
    return {"accuracy": accuracy_score(truth, likeliest, sample_weight=part.weights), "log_loss": loss}


def _form(model: Model) -> tuple[Hashable, ...]:
    """What stays the same when a formula is refitted on other rows."""
    return tuple(
        source_of(part) if isinstance(part, Measured | PerLevel) else part for part in skeleton(model.nodes)
    )


def _by_form(front: Front) -> dict[tuple[Hashable, ...], Model]:
    """Without the forms that stand twice, fitted under two kinds of noise, since those cannot be matched."""
    counts = Counter(map(_form, front))
    return {_form(model): model for model in front if counts[_form(model)] == 1}


def errors_by_form(estimator: Estimator, held_out: Selection) -> dict[tuple[Hashable, ...], float]:
    """The NMSE on the rows held out, for each formula of the front."""
    if not isinstance(estimator.front_, Front):
        return {}
    X, y, weights = held_out.measured()[:3]
    if isinstance(estimator, SymbolicClassifier):
        y = y == estimator.classes_[1]
    return {form: model.nmse(X, y, weights) for form, model in _by_form(estimator.front_).items()}


def with_validation(front: Front, errors: dict[tuple[Hashable, ...], float]) -> Front:
    """A formula's `validation_nmse` is the one that its form had before the refit, or NaN for a new form."""
    by_model = {model: errors[form] for form, model in _by_form(front).items() if form in errors}
    rows = front.to_frame().drop(columns="formula").to_dict("records")
    validated = [
        row | {"validation_nmse": by_model.get(model, math.nan)}
        for model, row in zip(front, rows, strict=True)
    ]
    return Front(list(front), validated)
