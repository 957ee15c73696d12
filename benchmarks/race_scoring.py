"""Decides whether a formula recovers a law, with sympy and SciPy alone."""

import numpy as np
import sympy
from race_tasks import STRAYS
from scipy.optimize import least_squares


def read_formula(text):
    """An entrant's own output, with sympy's automatic merging of numbers."""
    return sympy.parse_expr(text.replace("^", "**"), {"abs": sympy.Abs, "min": sympy.Min, "max": sympy.Max})


def size(expression):
    return sum(1 for _ in sympy.preorder_traversal(expression))


def recovers(expression, law):
    """At most 1.5 n + 6 nodes, and exact on fresh rows once its numbers are refitted.

    Exact is an NMSE under 1e-14 on wider ranges or, for laws that span many decades, a relative
    error under 1e-9 on 99% of the rows.
    """
    if size(expression) > 1.5 * size(law.expression) + 6:
        return False
    relative = law.judged_by_relative_error
    X, y = law.sample(np.random.default_rng(1), wider=not relative, strays=STRAYS)
    unit = np.abs(y) if relative else y.std()
    start = []

    def with_parameters(e):
        if e.is_Number and e != -1 and not (e in exponents and float(e) % 0.5 == 0):
            start.append(float(e))
            return sympy.Symbol(f"p{len(start) - 1}")
        return e.func(*map(with_parameters, e.args)) if e.args else e

    exponents = {power.exp for power in expression.atoms(sympy.Pow)}
    form = with_parameters(expression)
    function = sympy.lambdify([*sympy.symbols(f"p:{len(start)}"), *map(sympy.Symbol, X.columns)], form)
    start, columns = np.array(start), X.to_numpy().T

    def residuals(factors):
        with np.errstate(all="ignore"):
            return np.nan_to_num(
                (function(*(start * factors), *columns) - y) / unit, nan=1e6, posinf=1e6, neginf=1e6
            )

    factors = np.ones(len(start))
    if len(start):
        factors = least_squares(
            residuals, factors, method="lm", x_scale="jac", xtol=1e-15, ftol=1e-15, gtol=1e-15
        ).x
    errors = np.abs(residuals(factors))
    return bool(np.mean(errors < 1e-9) >= 0.99 if relative else np.mean(errors**2) < 1e-14)


def table_score(kind, y, predictions, training_y):
    """R², or the share of the log loss or of Poisson's deviance that is explained."""
    from sklearn.metrics import d2_tweedie_score, log_loss

    if not np.isfinite(predictions).all() or (kind == "counts" and predictions.min() < 0):
        return -np.inf
    if kind == "classes":
        labels, counts = np.unique(training_y, return_counts=True)
        prior = np.tile(counts / counts.sum(), (len(y), 1))
        return float(1 - log_loss(y, predictions, labels=labels) / log_loss(y, prior, labels=labels))
    return float(
        d2_tweedie_score(
            y,
            np.maximum(predictions, 1e-12) if kind == "counts" else predictions,
            power=int(kind == "counts"),
        )
    )
