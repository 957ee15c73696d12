"""`fit_formula`."""

from collections.abc import Iterable, Mapping

import numpy as np
from numpy.typing import ArrayLike

from ..data.tables import TableLike, make_table, split_columns
from ..fitting.known_forms import best_fit
from ..fitting.likelihoods import Loss
from ..fitting.regression import Form, Regression
from ..fitting.task import Task
from ..runtime.checks import check_range
from ..trees.nodes import Constant, Variable
from ..trees.parsing import parse
from ..trees.text import as_written, format_tree
from .fit import Fit
from .model import Model, model_of


def fit_formula(
    formula: str,
    X: TableLike,
    y: ArrayLike,
    start: Mapping[str, float] | None = None,
    *,
    fixed: Mapping[str, float] | Iterable[str] = (),
    sample_weight: ArrayLike | None = None,
    loss: Loss = "squared_error",
    sigma: ArrayLike | None = None,
    restarts: int | None = None,
    seed: int = 0,
) -> Fit[Model]:
    """Fit the parameters of a formula, by least squares unless `loss` says otherwise.

    Parameters
    ----------
    formula
        Names that are not columns of X are parameters, and may repeat. An array's columns are
        `x0`, `x1`, ...; a single one may be called `x`.
    start
        Starting values by name. Others start at 1.
    fixed
        Parameters to hold: values by name, or names whose values are in `start`.
    sample_weight
        Relative weights. The size of the noise is then estimated from the residuals.
    loss
        "squared_error", "absolute_error", "relative_error", "robust", "poisson", or
        `loss(y_true, y_pred)`. Standard errors and intervals follow it.
    sigma
        Each row's known standard deviation, which the standard errors then take at its word.
    restarts
        Further fits from random starting points, of which the best is kept. By default there
        are 30 if a start is missing or the first fit ends badly, and otherwise none.

    Examples
    --------
    >>> S = np.array([0.5, 1, 2, 4, 8])
    >>> fit = fit_formula("Vmax*S/(K + S)", {"S": S}, 3 * S / (1.5 + S))
    >>> round(fit.parameters["K"], 9)
    1.5
    """
    raw, named = split_columns(X)
    columns = tuple(raw)
    if not named and len(raw) == 1 and "x0" not in parse(formula)[1]:
        columns, raw = ("x",), {"x": raw["x0"]}
    nodes, all_names = parse(formula, columns)
    nodes, names = list(as_written(nodes)), all_names[len(columns) :]
    used = {node.column.name for node in nodes if isinstance(node, Variable)}
    if not used & set(columns) and len(names) > 1:
        raise ValueError(
            f"The formula uses none of the columns {', '.join(columns[:20])}; check their spelling."
        )
    inputs = {name: raw[name] if name in used else np.zeros(len(raw[name])) for name in columns}
    table = make_table(inputs, y, sample_weight, sigma=sigma)
    if start is not None and not isinstance(start, Mapping):
        raise TypeError(f"start must be a dict by name; the parameters are {', '.join(names)}.")
    values = {**(start or {}), **(fixed if isinstance(fixed, Mapping) else {})}
    held = [fixed] if isinstance(fixed, str) else list(fixed)
    for name in (*values, *held):
        if name not in names:
            raise ValueError(
                f"{name!r} is not a parameter of the formula; those are {', '.join(names) or 'none'}."
            )
        check_range(f"The value of {name}", values.get(name), -1e308, 1e308)
    free = [name for name in names if name not in held]
    parameter_at = {
        i: node.column.name
        for i, node in enumerate(nodes)
        if isinstance(node, Variable) and node.column.name in names
    }
    tree = [
        Constant(values.get(parameter_at[i], 1.0)) if i in parameter_at else node
        for i, node in enumerate(nodes)
    ]
    regression = Regression(
        Form(tree, {i: free.index(name) for i, name in parameter_at.items() if name in free}), table, loss
    )
    with np.errstate(all="ignore"):
        first = np.array([float(values.get(name, 1.0)) for name in free])
        regression, best, converged = best_fit(
            regression, first, np.array([name not in values for name in free], bool), restarts, seed
        )
        model = model_of(regression.form.with_values(best), Task(table, regression.data.loss))
        return Fit(
            regression,
            free,
            best,
            {name: float(values[name]) for name in held},
            converged,
            model,
            format_tree(nodes),
        )
