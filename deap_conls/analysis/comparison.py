"""Forms side by side, each with its probability.

A form that the user names is a family of curves, however it is spelled. So its description length has only
what no spelling changes: the likelihood of its best fit, and the number of its independent parameters.
"""

import math
import warnings
from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import ArrayLike

from ..data.tables import TableLike
from ..fitting.covariance import covariance_of
from ..fitting.criterion import function_cost, probabilities_of
from ..fitting.likelihoods import Loss
from ..fitting.task import Task
from ..results.fit import LONE, Fit
from ..results.model import Model
from ..results.refit import with_named_numbers
from ..trees.nodes import Variable
from ..trees.parsing import parse
from ..trees.structural_numbers import is_per_level
from .known_forms import fit_formula
from .standard_forms import forms

if TYPE_CHECKING:
    import pandas as pd

# Two fits are one curve if they differ by less than this share of their residuals.
_SAME_CURVE = 1e-3
_NUDGE = 0.01  # as a share of each parameter


def chances_of_inputs(rivals: Mapping[Model, float]) -> dict[str, float]:
    """For each column, the probability of the formulas that use it; the likeliest first."""
    names = dict.fromkeys(name for model in rivals for name in model.variables)
    chances = {name: sum(p for model, p in rivals.items() if name in model.variables) for name in names}
    return dict(sorted(chances.items(), key=lambda entry: -entry[1]))


def compare_formulas(
    formulas: Mapping[str, str | Model], X: TableLike, y: ArrayLike, **options: Any
) -> "pd.DataFrame":
    """Fit several formulas to the same rows under the same noise, and give each a probability.

    The probability comes from the description length, which penalizes a formula for its independent
    parameters but not for its spelling.

    Parameters
    ----------
    formulas
        The formulas by name, each as text for `fit_formula` or as a `Model`, whose numbers are refitted. A
        `Model` is also penalized for its symbols, since the same rows have chosen them, unless a text names
        the same curves. An entry of `forms` that cannot be fitted to the rows is left out with a warning.
    X, y
        As for `fit_formula`.
    **options
        Further arguments of `fit_formula`, such as `loss`, `sigma` or `group`. From `start`, `fixed` and
        `bounds`, each text takes the names that it has, and a `Model` takes none.

    Returns
    -------
    DataFrame
        A row for each name, the likeliest first, with the fitted `formula`, its number of `parameters`, its
        `description_length` in nats, its `probability` among these, and the whole `fit`.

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
    fits, errors = {}, {}
    for name, formula in formulas.items():
        try:
            fits[name] = _fitted(formula, X, y, options)
        except ValueError as error:
            errors[name] = ValueError(f"In the formula {name!r}: {error}")
            # Some standard form has no value on most tables, as a logarithm has none at a dose of 0.
            if formula not in forms.values():
                raise errors[name] from error
    if not fits:
        raise next(iter(errors.values()))
    for name, refusal in errors.items():
        warnings.warn(f"{name} is left out. {refusal}", stacklevel=2)

    with np.errstate(all="ignore"):
        counts = {name: _count_of_parameters(fit) for name, fit in fits.items()}
        noises = {name: fit._regression.observation.data.loss for name, fit in fits.items()}
        best = min(fits, key=lambda name: _description_length(fits[name], counts[name], noises[name]))
        # Under loss="auto", a form may have been fitted under another kind of noise than the best one.
        for name in fits:
            if type(noises[name]) is not type(noises[best]):
                fits[name] = _fitted(formulas[name], X, y, {**options, "loss": noises[best]})
        own = {
            name: _description_length(fit, counts[name], noises[best])
            + (_cost_of_symbols(fit) if isinstance(formulas[name], Model) else 0.0)
            for name, fit in fits.items()
        }
        scores = [
            min(
                own[other]
                for other in fits
                if other == name or (counts[other] == counts[name] and _agree(fits[name], fits[other]))
            )
            for name in fits
        ]
    columns = {
        "formula": [str(fit.model) for fit in fits.values()],
        "parameters": list(counts.values()),
        "description_length": scores,
        "probability": probabilities_of(scores),
        "fit": list(fits.values()),
    }
    return pd.DataFrame(columns, pd.Index(list(fits), name="name")).sort_values(
        "description_length", kind="stable"
    )


def _count_of_parameters(fit: Fit[Model]) -> int:
    """The independent ones of the family. At the best fit there may be fewer, as where two decays have one rate."""
    curve, values = fit._regression.curve, fit._values
    nudged = values * (1 + _NUDGE * np.random.default_rng(0).normal(size=len(values)))
    nearby = covariance_of(curve.gradients(nudged), curve.accuracy).factor.shape[1] if len(values) else 0
    # A found formula keeps its constants by level, which were fitted to these rows all the same.
    by_level = {node.column.name for node in fit._shown[LONE] if is_per_level(node)}
    return max(fit._estimation.rank, nearby) + sum(len(name.numbers) for name in by_level)


def _description_length(fit: Fit[Model], parameters: int, noise: Loss) -> float:
    """Each parameter costs the logarithm of the signal over the error of a mean, as under Zellner's g-prior.

    Where a form explains nothing, that is the BIC's log(n)/2 (Hansen and Yu's gMDL).
    """
    task, (tree,) = Task(fit._table, noise).hosting([fit.model.tree_on(fit._table)])
    misfit = task.data.misfit(task.predict(tree))
    if not misfit < math.inf:
        return math.inf
    nats, independent_share = task.nats(tree, misfit)
    information = independent_share * task.data.information(max(misfit, task.floor(tree)), 0)
    return nats + parameters / 2 * math.log1p(information)


def _cost_of_symbols(fit: Fit[Model]) -> float:
    nodes = fit.model.nodes
    of_variables = sum(isinstance(node, Variable) for node in nodes) * math.log(len(fit._table.columns) + 1)
    return of_variables + sum(function_cost(node.name) for node in nodes if node.arity)


def _agree(first: Fit[Model], second: Fit[Model]) -> bool:
    one, other = (fit._regression.curve.predict(fit._values) for fit in (first, second))
    y = first._table.y
    rounding = math.sqrt(first._regression.curve.rounding_floor(first._table) * len(y)) * y.std()
    return bool(np.linalg.norm(one - other) <= _SAME_CURVE * np.linalg.norm(y - one) + rounding)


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
    own = dict(options)
    for key in ("start", "bounds", "fixed"):
        if isinstance(given := options.get(key), Mapping):
            own[key] = {name: value for name, value in given.items() if name in names}
        elif key == "fixed" and given:
            own[key] = [name for name in ([given] if isinstance(given, str) else given) if name in names]
    return fit_formula(formula, X, y, **own)
