"""The picture of a fit: the data, the curve and its band, and the residuals beneath. For classes, their calibration."""

import base64
import io
import textwrap
import warnings
from collections.abc import Mapping
from functools import partial
from html import escape
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from numpy.typing import ArrayLike

from ..data.columns import RawColumn, is_gap, numeric_column
from ..data.derived import Elapsed, as_column, is_measured, level_label, source_of
from ..data.encoding import read_inputs
from ..data.levels import Level, level_codes
from ..data.tables import Table, TableLike
from ..fitting.likelihoods import gaps_of
from ..results.classes import ClassFormulas
from ..results.fit import LONE, Fit
from ..results.model import Model
from ..results.refit import refit_on
from ..runtime.checks import check_choice
from .axes import Trace, grid_on, is_logarithmic, mark_thresholds, set_logarithmic, space_ticks, trace

if TYPE_CHECKING:
    import pandas as pd

_MOST_POINTS, _MOST_CURVES, _MOST_RIVALS = 2000, 10, 5


class Marks(NamedTuple):
    """What is drawn at the points, as the user gave it."""

    sigma: ArrayLike | None = None
    censored: ArrayLike | None = None
    sigma_x: Mapping[str, ArrayLike | None] | None = None


def _label(text: str, width: int = 50) -> str:
    return "\n".join(textwrap.wrap(text, width, max_lines=2, placeholder="...")).replace("$", r"\$")


def raw_columns(table: Table) -> dict[str, RawColumn]:
    """The user's columns that a table was made from."""
    columns: dict[str, RawColumn] = dict.fromkeys(table.columns, np.zeros(len(table.y)))
    columns |= {
        source_of(name): as_column(name, x)
        for name, x in zip(table.names, table.X.T, strict=True)
        if is_measured(name)
    }
    columns |= {name: np.where(has_gap, np.nan, columns[name]) for name, has_gap in gaps_of(table).items()}
    return columns | {c.column: np.array(c.levels, dtype=object)[c.codes] for c in table.categories}


def _cells(values: RawColumn) -> np.ndarray:
    """As objects, NumPy's dates would become whole numbers."""
    return np.asarray(values, dtype=None if np.asarray(values).dtype.kind in "Mm" else object)


class _Rows:
    """The rows as they would be if all variables but one, and one category, had their typical values."""

    def __init__(self, model: Model, X: TableLike, y: ArrayLike, variable: str | None) -> None:
        raw, y = model.schema.raw_columns(X), numeric_column(y, "y")
        self.shown = np.arange(len(y))[:: len(y) // _MOST_POINTS + 1]
        self.raw = {name: _cells(values)[self.shown] for name, values in raw.items()}
        self.model, self.y = model, y[self.shown]
        self.inputs = measured = model.schema.measured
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
        self.typical: dict[str, object] = {}
        for name in model.variables:
            if name in measured:
                self.typical[name] = as_column(measured[name], np.median(self._numbers(name), keepdims=True))[
                    0
                ]
            else:
                codes, levels = level_codes(self.raw[name], name)
                self.typical[name] = levels[np.bincount(codes).argmax()]
        self.others = [name for name in model.variables if name not in (self.variable, self.category)]

    def _numbers(self, variable: str) -> np.ndarray:
        return read_inputs(self.raw, [self.inputs[variable]])[self.inputs[variable]]

    def x(self) -> np.ndarray:
        return self.codes.astype(float) if self.variable is None else self._numbers(self.variable)

    def on_axis(self, x: np.ndarray) -> np.ndarray:
        """Dates as dates."""
        name = self.inputs.get(self.variable or "", "")
        return as_column(name, x) if getattr(name, "origin", None) else x

    @property
    def label(self) -> str:
        name = self.inputs.get(self.variable or "", "")
        return (
            name[1:-1]
            if isinstance(name, Elapsed) and not name.origin
            else self.variable or self.category or ""
        )

    def at(self, x: np.ndarray, codes: np.ndarray | int) -> dict[str, RawColumn]:
        columns: dict[str, RawColumn] = {name: np.zeros(len(x)) for name in self.raw}
        columns |= {
            name: np.full(len(x), value, dtype=getattr(value, "dtype", object))
            for name, value in self.typical.items()
        }
        columns |= {self.variable: as_column(self.inputs[self.variable], x)} if self.variable else {}
        return columns | (
            {self.category: np.array(self.levels, dtype=object)[np.broadcast_to(codes, len(x))]}
            if self.category
            else {}
        )


def fit_figure(
    model: Model,
    X: TableLike,
    y: ArrayLike,
    variable: str | None,
    marks: Marks,
    target: str,
    figure: Figure,
) -> Figure:
    rows, likelihood = _Rows(model, X, y, variable), model.training.likelihood
    x, residuals = rows.x(), likelihood.residuals(rows.y, model.predict(rows.raw))
    adjusted = (
        likelihood.displaced(model.predict(rows.at(x, rows.codes)), residuals) if rows.others else rows.y
    )
    bars, sides, across = (
        None if values is None else np.broadcast_to(np.asarray(values, float), len(np.asarray(y)))[rows.shown]
        for values in (marks.sigma, marks.censored, (marks.sigma_x or {}).get(rows.variable or ""))
    )
    top, bottom = figure.subplots(2, 1, sharex=True, height_ratios=(3, 1))
    if is_logarithmic(adjusted) or (likelihood.is_logarithmic and 0 < 10 * adjusted.min() < adjusted.max()):
        set_logarithmic(top, "y", adjusted)
    heights = top.yaxis.get_transform().transform(adjusted)
    if rows.variable is not None and rows.on_axis(x) is x and is_logarithmic(x, heights):
        set_logarithmic(top, "x", x)
    common = np.argsort(-np.bincount(rows.codes), kind="stable")[:_MOST_CURVES]
    points = {
        "fmt": "o",
        "markersize": 4 if len(x) < 300 else 2,
        "alpha": 0.7 if len(x) < 300 else 0.4,
        "linewidth": 0.8,
    }
    for place, code in enumerate(sorted(common)):
        own, colour = rows.codes == code, f"C{place}"
        if rows.variable:
            line = trace(model, partial(rows.at, codes=code), grid_on(top, x))
        else:
            line = Trace(code + np.array([-0.35, 0.35]), np.zeros(2, bool))
        curve = rows.at(line.x, code)
        name = _label(level_label(rows.levels[code]), 18) if rows.category else "formula"
        values = line.broken(model.predict(curve))
        top.plot(rows.on_axis(line.x), values, color=colour, linewidth=1.4, label=" " + name)
        for ax in (top, bottom):
            mark_thresholds(ax, rows.on_axis(line.thresholds), colour, ax is top and not rows.category)
        if len(common) <= 4 or not rows.variable:
            top.fill_between(
                rows.on_axis(line.x),
                *map(line.broken, model.predict_interval(curve, 0.9)),
                color=colour,
                alpha=0.15,
                linewidth=0,
                label="90% of new rows" if not rows.category else "",
            )
        for side, marker in ((0, "o"), (-1, "v"), (1, "^")):
            if (chosen := own & (side == (0 if sides is None else sides))).any():
                style = points | {"color": colour, "fmt": marker, "fillstyle": "none" if side else "full"}
                label = {-1: "below this limit", 1: "above this limit"}.get(side) if place == 0 else None
                errors = [
                    None if sizes is None or (sizes is across and rows.on_axis(x) is not x) else sizes[chosen]
                    for sizes in (bars, across)
                ]
                top.errorbar(rows.on_axis(x[chosen]), adjusted[chosen], *errors, label=label, **style)
                bottom.errorbar(
                    rows.on_axis(x[chosen]),
                    residuals[chosen] / (1.0 if bars is None else bars[chosen]),
                    **style,
                )
    bottom.axhline(0, color="grey", linewidth=0.8)
    if top.get_yscale() == "symlog":  # the band may reach far below 0, where no row is
        top.set_ylim(bottom=-0.2 * adjusted[adjusted > 0].min())
    space_ticks(top)
    top.set_ylabel(_label(target, 36))
    kind = likelihood.residual_name.replace(" ", "\n")
    bottom.set(
        xlabel=_label(rows.label, 70),
        ylabel=kind if bars is None else "residual\n/ sigma",
    )
    if not rows.variable:
        names = [
            _label(level_label(rows.levels[code]), 14) if rows.category else "" for code in sorted(common)
        ]
        bottom.set_xticks(sorted(common), names, rotation=30, ha="right")
    elif rows.category:
        title = _label(rows.category, 18) + (
            f"\n({len(common)} of {len(rows.levels)})" if len(common) < len(rows.levels) else ""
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
    source: object,
    X: TableLike,
    y: ArrayLike,
    variable: str | None = None,
    *,
    sigma: ArrayLike | None = None,
    censored: ArrayLike | None = None,
    sigma_x: Mapping[str, ArrayLike] | None = None,
) -> Figure:
    """Plot the data, the fitted curve with its 90% band, and the residuals beneath them.

    If the formula has more inputs, the points are adjusted to typical values of the others. Groups, or the
    levels of the category that matters most, get a colour each.

    Parameters
    ----------
    source
        A `SymbolicRegressor` that was fitted to one target, the result of `fit_formula`, or a `Model`.
    X, y
        The rows to draw.
    variable
        The input on the horizontal axis. The default is the one that matters most.
    sigma, sigma_x
        The error bars of the target and of the inputs, as for `SymbolicRegressor.fit`.
    censored
        The rows to draw as open triangles, as for `SymbolicRegressor.fit`. By default they are those whose y
        was a limit when the regressor or the formula was fitted.

    Returns
    -------
    Figure
        A new matplotlib figure.
    """
    return draw_fit(source, X, y, variable, Marks(sigma, censored, sigma_x), new_figure())


def _model_in(source: object, X: TableLike, y: ArrayLike, sigma: ArrayLike | None) -> Model:
    """With what its intervals need."""
    if isinstance(source, Model) and source.training.estimate is None:
        table = source.table_of(X, y, sigma=sigma)
        return refit_on(source, table, source.loss_for(None, table), move=False).model
    if isinstance(source, Model):
        return source
    if isinstance(source, Fit) and LONE in source.models:
        return source.model
    if hasattr(source, "predict_interval") and isinstance(model := getattr(source, "model_", None), Model):
        return model
    raise TypeError(
        "Give a SymbolicRegressor that was fitted to one target, the result of fit_formula, or a Model. "
        "For classes, use plots.calibration."
    )


def _censored_in(source: object, y: np.ndarray) -> np.ndarray | None:
    """The rows whose target is a limit of the training rows."""
    outcomes = list(getattr(source, "_outcomes", {}).values())
    table = source._table if isinstance(source, Fit) else outcomes[0].rows.table if outcomes else None
    if table is None or table.censored is None:
        return None
    return np.isin(y, table.y[table.censored > 0]) * 1 - np.isin(y, table.y[table.censored < 0])


def draw_fit(
    source: object, X: TableLike, y: ArrayLike, variable: str | None, marks: Marks, figure: Figure
) -> Figure:
    model, known, target = (
        _model_in(source, X, y, marks.sigma),
        ~is_gap(y),
        str(getattr(y, "name", None) or "y"),
    )
    X, y = (
        {name: _cells(values)[known] for name, values in model.schema.raw_columns(X).items()},
        np.asarray(y)[known],
    )

    def of_known(values: ArrayLike | None) -> ArrayLike | None:
        return values if values is None or np.ndim(values) == 0 else np.asarray(values)[known]

    sides = _censored_in(source, y) if marks.censored is None else of_known(marks.censored)
    marks = Marks(
        of_known(marks.sigma), sides, {name: of_known(v) for name, v in (marks.sigma_x or {}).items()}
    )
    with np.errstate(all="ignore"):
        return fit_figure(model, X, y, variable, marks, target, figure)


def of_table(model: Model, table: Table, target: str, figure: Figure) -> Figure:
    table = table.unmerged(_MOST_POINTS)
    marks = Marks(
        table.sigma, table.censored, {source_of(name): errors for name, errors in table.sigma_x.items()}
    )
    with np.errstate(all="ignore"):
        return fit_figure(model, raw_columns(table), table.y, None, marks, target, figure)


def rivals(
    regressor: object,
    X: TableLike,
    y: ArrayLike,
    suggested: "TableLike | None" = None,
    variable: str | None = None,
    ax: Axes | None = None,
) -> Axes:
    """Plot the likeliest rival formulas over the data, along one input.

    Parameters
    ----------
    regressor
        A fitted `SymbolicRegressor`, or the table from its `rivals` or from `compare_formulas`.
    X, y, variable
        As for `plots.fit`.
    suggested
        Rows to mark with vertical lines, such as those from `SymbolicRegressor.suggest`.
    ax
        The matplotlib `Axes` to draw on, which are also returned. By default they are in a new figure.
    """
    table = regressor.rivals() if hasattr(regressor, "rivals") else regressor
    if "probability" not in getattr(table, "columns", ()):
        raise TypeError(
            "Give a fitted SymbolicRegressor, or the table of its rivals() or of compare_formulas."
        )
    return draw_rivals(table, X, y, suggested, variable, ax or new_figure().subplots())


def draw_rivals(
    table: "pd.DataFrame",
    X: TableLike,
    y: ArrayLike,
    suggested: "TableLike | None",
    variable: str | None,
    ax: Axes,
) -> Axes:
    models = list(table["model"] if "model" in table else (fit.model for fit in table["fit"]))[:_MOST_RIVALS]
    leader = next((model for model in models if model.ranges), None)
    if leader is None:
        raise ValueError("No rival has a variable to draw it along.")
    with np.errstate(all="ignore"):
        rows = _Rows(leader, X, y, variable)
        x, name, common = rows.x(), rows.inputs[rows.variable or ""], int(np.bincount(rows.codes).argmax())
        marked = (
            np.empty(0)
            if suggested is None
            else read_inputs(leader.schema.raw_columns(suggested), [name])[name]
        )
        every = np.concatenate([x, marked])
        if rows.on_axis(x) is x and is_logarithmic(every):
            set_logarithmic(ax, "x", every)
        residuals = leader.training.likelihood.residuals(rows.y, leader.predict(rows.raw))
        adjusted = leader.training.likelihood.displaced(leader.predict(rows.at(x, common)), residuals)
        ax.plot(rows.on_axis(x), adjusted, "o", color="black", markersize=4, alpha=0.7)
        for place, model in enumerate(models):
            others = _Rows(model, X, y, None).typical if set(model.variables) - set(leader.variables) else {}
            others = {column: value for column, value in others.items() if column not in leader.variables}

            def rows_at(x: np.ndarray, others: Mapping[str, object] = others) -> dict[str, RawColumn]:
                return rows.at(x, common) | {column: np.full(len(x), v) for column, v in others.items()}

            line = trace(model, rows_at, grid_on(ax, every))
            text = f"{model:.3short}" if "model" in table else str(table.index[place])
            ax.plot(
                rows.on_axis(line.x),
                line.broken(model.predict(rows_at(line.x))),
                color=f"C{place}",
                label=_label(f"{table['probability'].iloc[place]:.0%}  {text}", 60),
            )
            mark_thresholds(ax, rows.on_axis(line.thresholds), f"C{place}")
    for place, value in enumerate(rows.on_axis(marked)):
        ax.axvline(value, color="grey", linestyle=":", label="measure next" if place == 0 else None)
    low, high = ax.get_ylim()
    reach = np.ptp(adjusted) or 1.0
    ax.set_ylim(max(low, adjusted.min() - 1.5 * reach), min(high, adjusted.max() + 1.5 * reach))
    ax.set(xlabel=_label(rows.label, 70), ylabel=_label(str(getattr(y, "name", None) or "y"), 36))
    space_ticks(ax)
    ax.legend(fontsize="small", edgecolor="none", framealpha=0.9)
    return ax


def calibration(classifier: object, X: TableLike, y: ArrayLike, ax: Axes | None = None) -> Axes:
    """Plot how often each class occurs against its predicted probability.

    The rows are put into up to ten bins of equal size. Probabilities that are right lie on the diagonal.

    Parameters
    ----------
    classifier
        A fitted `SymbolicClassifier`, or its `formulas_`.
    X, y
        The inputs and their true labels, best from rows that were not fitted.
    ax
        The matplotlib `Axes` to draw on, which are also returned. By default they are in a new figure.
    """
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
