"""Formulas side by side, with the probabilities that the criterion gives them."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from ..data.tables import TableLike
from ..fitting.criterion import probabilities_of
from ..fitting.likelihoods import Loss
from ..fitting.task import Task
from ..results.fit import Fit
from ..results.model import Model
from ..results.refit import with_named_numbers
from ..trees.parsing import parse
from .known_forms import fit_formula

if TYPE_CHECKING:
    import pandas as pd


def chances_of_inputs(rivals: Mapping[Model, float]) -> dict[str, float]:
    """For each column, the probability of the formulas that use it; the likeliest first."""
    names = dict.fromkeys(name for model in rivals for name in model.variables)
    chances = {name: sum(p for model, p in rivals.items() if name in model.variables) for name in names}
    return dict(sorted(chances.items(), key=lambda entry: -entry[1]))


def compare_formulas(
    formulas: Mapping[str, str | Model], X: TableLike, y: ArrayLike, **options: Any
) -> "pd.DataFrame":
    """Fit named forms under one likelihood, and rank them by the criterion that the search uses.

    Parameters
    ----------
    formulas
        By name: text as for `fit_formula`, or a found `Model`, whose numbers are refitted.
    **options
        For `fit_formula`, such as `loss`, `sigma` or `group`. In `start` and `bounds`, each formula
        takes the names that it has.

    Returns
    -------
    A row for each name, the likeliest first, with the fitted `formula`, its number of `parameters`, its
    `description_length`, its `probability` among these, and the whole `fit`.

    Examples
    --------
    >>> S = np.geomspace(0.1, 30, 20)
    >>> rate = 6 * S / (2 + S) + 0.05 * np.cos(np.arange(20) ** 2)
    >>> list(compare_formulas({"Hill": "V*S**n/(K + S**n)", "MM": "V*S/(K + S)"}, {"S": S}, rate).index)
    ['MM', 'Hill']
    """
    import pandas as pd

    if not isinstance(formulas, Mapping) or not formulas:
        raise TypeError('formulas must be a dict by name, such as {"line": "a + b*x"}.')
    fits = {}
    for name, formula in formulas.items():
        try:
            fits[name] = _fitted(formula, X, y, options)
        except ValueError as error:
            raise ValueError(f"In the formula {name!r}: {error}") from error

    def score(fit: Fit[Model], noise: Loss) -> float:
        table = fit._table
        host, (tree,) = Task(table, noise, charges_poles=False, choices=len(table.columns)).hosting(
            [fit.model.tree_on(table)]
        )
        return host.scored(tree).score

    with np.errstate(all="ignore"):
        noise = min(
            fits.values(), key=lambda fit: score(fit, fit._regression.observation.data.loss)
        )._regression.observation.data.loss
        scores = [score(fit, noise) for fit in fits.values()]
    columns = {
        "formula": [str(fit.model) for fit in fits.values()],
        "parameters": [fit._estimation.rank for fit in fits.values()],
        "description_length": scores,
        "probability": probabilities_of(scores),
        "fit": list(fits.values()),
    }
    return pd.DataFrame(columns, pd.Index(list(fits), name="name")).sort_values(
        "description_length", kind="stable"
    )


def _fitted(formula: str | Model, X: TableLike, y: ArrayLike, options: Mapping[str, Any]) -> Fit[Model]:
    if isinstance(formula, Model):
        formula, start = with_named_numbers(formula, X)
        return fit_formula(
            formula,
            X,
            y,
            start,
            **{k: v for k, v in options.items() if k not in ("start", "bounds", "fixed")},
        )
    names = parse(formula)[1]
    own = {
        key: {n: v for n, v in options[key].items() if n in names}
        for key in ("start", "bounds", "fixed")
        if isinstance(options.get(key), Mapping)
    }
    return fit_formula(formula, X, y, **{**options, **own})
