"""The picture of a fit: the data, the curve and its band, and the residuals beneath. For classes, their calibration."""

import base64
import io
import textwrap
import warnings
from collections.abc import Callable, Mapping
from html import escape

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpy.typing import ArrayLike

from ..data.columns import Level, RawColumn, is_gap, level_codes, numeric_column
from ..data.derived import Filled, is_measured, level_label, source_of
from ..data.tables import Table, TableLike
from ..fitting.likelihoods import Poisson, Relative
from ..runtime.checks import check_choice
from .classes import ClassFormulas
from .fit import Fit
from .model import Model

Band = Callable[[TableLike], tuple[np.ndarray, np.ndarray]]
_MOST_POINTS, _MOST_CURVES, _GRID = 2000, 10, 400
# Values that span this ratio get a logarithmic axis, if most of them lie in the lowest part of the range.
_DECADES = 100.0


def _label(text: str, width: int = 50) -> str:
    return "\n".join(textwrap.wrap(text, width, max_lines=2, placeholder="...")).replace("$", r"\$")


def _is_logarithmic(values: np.ndarray) -> bool:
    return bool(0 < _DECADES * values.min() < values.max() and np.median(values) < 0.15 * values.max())


def raw_columns(table: Table) -> dict[str, RawColumn]:
    """The user's columns that a table was made from. Gaps in numbers come back filled."""
    columns: dict[str, RawColumn] = dict.fromkeys(table.columns, np.zeros(len(table.y)))
    columns |= {
        source_of(name): x for name, x in zip(table.names, table.X.T, strict=True) if is_measured(name)
    }
    return columns | {c.column: np.array(c.levels, dtype=object)[c.codes] for c in table.categories}


class _Rows:
    """The rows as they would be if all variables but one, and one category, had their typical values."""

    def __init__(self, model: Model, X: TableLike, y: ArrayLike, variable: str | None) -> None:
        raw, y = model._raw(X), numeric_column(y, "y")
        self.shown = np.arange(len(y))[:: len(y) // _MOST_POINTS + 1]
        self.raw = {name: np.asarray(values, dtype=object)[self.shown] for name, values in raw.items()}
        self.model, self.y = model, y[self.shown]
        measured = [source_of(name) for name in model._positions if is_measured(name)]
        ranked = list(model.variable_impacts(self.raw, self.y, replacement="shuffle").index)
        if variable is not None:
            check_choice("variable", variable, measured)
        self.variable = variable or next((name for name in ranked if name in measured), None)
        self.category = next((name for name in ranked if name not in measured), None)
        self.codes: np.ndarray
        self.levels: list[Level]
        self.codes, self.levels = (
            level_codes(self.raw[self.category], "")
            if self.category
            else (np.zeros(len(self.y), int), list[Level]([None]))
        )
        self.typical: dict[str, Level] = {}
        for name in model.variables:
            codes, levels = level_codes(self.raw[name], name)
            median = (
                np.nanmedian(numeric_column(self.raw[name], name, gaps=True)) if name in measured else None
            )
            self.typical[name] = levels[np.bincount(codes).argmax()] if median is None else float(median)
        self.others = [name for name in model.variables if name not in (self.variable, self.category)]

    def x(self) -> np.ndarray:
        if self.variable is None:
            return self.codes.astype(float)
        rule = next(
            name for name in self.model._positions if source_of(name) == self.variable and is_measured(name)
        )
        return (
            rule.read(self.raw[self.variable])
            if isinstance(rule, Filled)
            else numeric_column(self.raw[self.variable], "")
        )

    def at(self, x: np.ndarray, codes: np.ndarray) -> dict[str, RawColumn]:
        columns: dict[str, RawColumn] = {name: np.zeros(len(x)) for name in self.raw}
        columns |= {name: np.full(len(x), value, dtype=object) for name, value in self.typical.items()}
        columns |= {self.variable: x} if self.variable else {}
        return columns | (
            {self.category: np.array(self.levels, dtype=object)[codes]} if self.category else {}
        )


def fit_figure(
    model: Model,
    X: TableLike,
    y: ArrayLike,
    band: Band,
    variable: str | None,
    sigma: ArrayLike | None,
    target: str,
    figure: Figure,
) -> Figure:
    rows, likelihood = _Rows(model, X, y, variable), model._likelihood
    x, residuals = rows.x(), likelihood.residuals(rows.y, model.predict(rows.raw))
    adjusted = (
        likelihood.displaced(model.predict(rows.at(x, rows.codes)), residuals) if rows.others else rows.y
    )
    bars = (
        None
        if sigma is None
        else np.broadcast_to(np.asarray(sigma, float), len(numeric_column(y, "y")))[rows.shown]
    )
    top, bottom = figure.subplots(2, 1, sharex=True, height_ratios=(3, 1))
    log_x = rows.variable is not None and _is_logarithmic(x)
    common = np.argsort(-np.bincount(rows.codes), kind="stable")[:_MOST_CURVES]
    points = {
        "fmt": "o",
        "markersize": 4 if len(x) < 300 else 2,
        "alpha": 0.7 if len(x) < 300 else 0.4,
        "linewidth": 0.8,
    }
    for place, code in enumerate(sorted(common)):
        own, colour = rows.codes == code, f"C{place}"
        grid = (
            (np.geomspace if log_x else np.linspace)(x.min(), x.max(), _GRID)
            if rows.variable
            else code + np.array([-0.35, 0.35])
        )
        curve = rows.at(grid, np.full(len(grid), code))
        name = _label(level_label(rows.levels[code]), 18) if rows.category else "formula"
        top.plot(grid, model.predict(curve), color=colour, linewidth=1.4, label=" " + name)
        if len(common) <= 4 or not rows.variable:
            top.fill_between(
                grid,
                *band(curve),
                color=colour,
                alpha=0.15,
                linewidth=0,
                label="90% of new rows" * (not rows.category),
            )
        top.errorbar(x[own], adjusted[own], None if bars is None else bars[own], color=colour, **points)
        bottom.errorbar(x[own], residuals[own] / (1.0 if bars is None else bars[own]), color=colour, **points)
    bottom.axhline(0, color="grey", linewidth=0.8)
    top.set(xscale="log" if log_x else "linear", yscale="log" if _is_logarithmic(adjusted) else "linear")
    top.set_ylabel(_label(target, 36))
    kind = {Relative.name: "relative\nresidual", Poisson.name: "Pearson\nresidual"}.get(
        model.loss, "residual"
    )
    bottom.set(
        xlabel=_label(rows.variable or rows.category or "", 70),
        ylabel=kind if bars is None else "residual\n/ sigma",
    )
    if not rows.variable:
        names = [
            _label(level_label(rows.levels[code]), 14) if rows.category else "" for code in sorted(common)
        ]
        bottom.set_xticks(sorted(common), names, rotation=30, ha="right")
    elif rows.category:
        title = _label(rows.category, 18) + f"\n({len(common)} of {len(rows.levels)})" * (
            len(common) < len(rows.levels)
        )
        figure.legend(loc="outside right upper", title=title, fontsize="small", frameon=False)
    else:
        top.legend(fontsize="small", frameon=False)
    if rows.others:
        listed = (
            ", ".join(rows.others)
            if len(", ".join(rows.others)) < 45
            else f"{len(rows.others)} other variables"
        )
        top.set_title(_label(f"Points are adjusted to typical values of {listed}", 90), fontsize="small")
    return figure


def new_figure(for_pyplot: bool = True) -> Figure:
    from matplotlib.pyplot import figure

    return (figure if for_pyplot else Figure)(figsize=(7, 5), layout="constrained")


def fit(
    source: object, X: TableLike, y: ArrayLike, variable: str | None = None, *, sigma: ArrayLike | None = None
) -> Figure:
    """The data with its error bars, the curve along one variable with its 90% band, and the residuals beneath.

    `source` is a fitted `SymbolicRegressor`, the result of `fit_formula`, or a `Model`. The default
    `variable` is the one that matters most. Groups, or the category that matters most, get a colour each.
    """
    return draw_fit(source, X, y, variable, sigma, new_figure())


def draw_fit(
    source: object, X: TableLike, y: ArrayLike, variable: str | None, sigma: ArrayLike | None, figure: Figure
) -> Figure:
    if isinstance(source, Model):
        table = source._table(X, y, sigma=sigma)
        source = source._refit_on(table, source._loss_for(None, table), move=False)
    if isinstance(source, Fit):
        model, band = source.model, lambda rows, fit=source: fit.prediction_interval(rows, 0.9)
    elif hasattr(source, "predict_interval") and hasattr(source, "model_"):
        model, band = source.model_, source.predict_interval
    else:
        raise TypeError(
            "Give a fitted SymbolicRegressor, the result of fit_formula, or a Model. For classes, use plots.calibration."
        )
    known = ~is_gap(y)
    if not known.all():
        X = {name: np.asarray(values, dtype=object)[known] for name, values in model._raw(X).items()}
        sigma = sigma if sigma is None or np.ndim(sigma) == 0 else np.asarray(sigma)[known]
    with np.errstate(all="ignore"):
        return fit_figure(
            model,
            X,
            np.asarray(y)[known],
            band,
            variable,
            sigma,
            str(getattr(y, "name", None) or "y"),
            figure,
        )


def calibration(classifier: object, X: TableLike, y: ArrayLike, ax: Axes | None = None) -> Axes:
    """For each class, how often it occurs among rows of like predicted probability. The diagonal is perfect."""
    from sklearn.calibration import calibration_curve

    formulas = getattr(classifier, "formulas_", classifier)
    if not isinstance(formulas, ClassFormulas):
        raise TypeError("Give a fitted SymbolicClassifier, or its formulas_.")
    ax = ax or new_figure().subplots()
    probabilities, labels = formulas.predict_proba(X), np.asarray(y, dtype=object)
    ax.plot([0, 1], [0, 1], color="grey", linewidth=0.8)
    for label in formulas.models:
        own = probabilities[:, formulas.classes.index(label)]
        seen, said = calibration_curve(
            labels == label, own, n_bins=int(np.clip(len(own) // 25, 2, 10)), strategy="quantile"
        )
        ax.plot(said, seen, marker="o", markersize=4, label=" " + _label(str(label), 24))
    ax.set(xlabel="predicted probability", ylabel="observed share")
    ax.legend(fontsize="small", frameon=False)
    return ax


def image_tag(figure: Figure, description: str) -> str:
    png = io.BytesIO()
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # about glyphs that the font lacks
        figure.savefig(png, format="png", dpi=150)
    source = f"data:image/png;base64,{base64.b64encode(png.getvalue()).decode()}"
    return f'<img width="{figure.get_figwidth() * 100:.0f}" alt="{escape(description)}" src="{source}">'


def notebook_page(formula: str, figure: Figure, summary: str) -> Mapping[str, str]:
    text = '<pre class="tex2jax_ignore mathjax_ignore" style="white-space: pre-wrap">{}</pre>'.format
    rest = summary.removeprefix(formula).lstrip("\n")
    return {
        "text/plain": summary,
        "text/html": text(escape(formula)) + image_tag(figure, "The fit") + text(escape(rest)),
    }
