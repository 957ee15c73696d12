"""Plots of models, fronts and runs. Each draws on the `Axes` given, or on a new one, and returns it."""

import textwrap
from typing import Literal

import numpy as np
from deap import tools
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colors import Normalize
from numpy.typing import ArrayLike

from ..data.columns import numeric_column
from ..data.derived import as_column
from ..data.encoding import read_inputs
from ..data.tables import TableLike
from ..fitting.objectives import NMSE_FLOOR
from ..results.front import Front
from ..results.model import Model
from ..runtime.checks import check_choice
from ..trees.nodes import Variable, levels, subtree_end
from ..trees.text import format_tree
from .axes import grid_on, is_logarithmic, mark_thresholds, set_logarithmic, space_ticks, trace

_SIGNS = {"add": "+", "sub": "\u2212", "neg": "\u2212", "mul": "\u00d7", "div": "\u00f7"}
_SERIES = {
    "quality": ("best objective", ["best"]),
    "lengths": ("tree length", ["max_length", "mean_length", "min_length"]),
    "pressure": ("selection pressure", ["pressure"]),
    "improvement": ("gain from CO-NLS", ["max_improvement", "mean_improvement", "median_improvement"]),
}


def _axes(ax: Axes | None, xlabel: str, ylabel: str) -> Axes:
    if ax is None:
        from matplotlib.pyplot import subplots

        ax = subplots(layout="constrained")[1]
    ax.set_xlabel(xlabel, parse_math=False)
    ax.set_ylabel(ylabel, parse_math=False)
    return ax


def front(front: Front, ax: Axes | None = None, *, chosen: Model | None = None) -> Axes:
    """Plot the error of a front's models against their length.

    Parameters
    ----------
    front
        The `Front`. After `Front.validate`, its validation error is drawn beside its training error.
    ax
        The matplotlib `Axes` to draw on, which are also returned. By default they are in a new figure.
    chosen
        A model whose length is marked with a vertical line.
    """
    ax, table = _axes(ax, "length", "NMSE"), front.to_frame()
    for column, label, marker in (("train_nmse", "training", "o"), ("validation_nmse", "validation", "s")):
        if column in table:
            ordered = table.sort_values("length")
            ax.plot(
                ordered["length"],
                ordered[column].clip(lower=NMSE_FLOOR),
                marker=marker,
                markersize=4,
                drawstyle="steps-post",
                label=label,
            )
    if chosen is not None:
        ax.axvline(chosen.length, color="grey", linestyle=":", label="chosen")
    ax.set_yscale("log")
    ax.legend()
    return ax


def _scatter(ax: Axes, x: np.ndarray, y: np.ndarray) -> None:
    step = len(x) // 5000 + 1
    ax.scatter(x[::step], y[::step], s=12, alpha=0.6, linewidths=0)
    space_ticks(ax)


def _follow_noise(model: Model, observed: np.ndarray, ax: Axes, *which: Literal["x", "y"]) -> None:
    if model.training.likelihood.is_logarithmic:
        for axis in which:
            set_logarithmic(ax, axis, observed)


def predicted(model: Model, X: TableLike, y: ArrayLike, ax: Axes | None = None) -> Axes:
    """Plot predicted against observed values, on logarithmic axes if the model's noise is relative.

    Parameters
    ----------
    model
        The `Model`.
    X, y
        The rows to draw, of which at most 5,000 are shown.
    ax
        The matplotlib `Axes` to draw on, which are also returned. By default they are in a new figure.
    """
    ax, observed = _axes(ax, "observed", "predicted"), numeric_column(y, "y")
    _follow_noise(model, observed, ax, "x", "y")
    ax.plot([observed.min(), observed.max()], [observed.min(), observed.max()], color="grey", linewidth=1)
    _scatter(ax, observed, model.training.likelihood.mean_of(model.predict(X)))
    return ax


def residuals(
    model: Model, X: TableLike, y: ArrayLike, ax: Axes | None = None, *, sigma: ArrayLike | None = None
) -> Axes:
    """Plot the residuals against the predictions, on the scale on which the model's noise is even.

    Parameters
    ----------
    model, X, y
        As for `plots.predicted`.
    ax
        The matplotlib `Axes` to draw on, which are also returned. By default they are in a new figure.
    sigma
        The known standard deviation of each row, by which its residual is then divided.
    """
    table, predictions = model.table_of(X, y, sigma=sigma), model.predict(X)
    if table.sigma is None:
        label = model.training.likelihood.residual_name
        values = model.training.likelihood.residuals(table.y, predictions)
    else:
        label, values = "residual / sigma", (table.y - predictions) / table.sigma
    ax = _axes(ax, "predicted", label)
    _follow_noise(model, table.y, ax, "x")
    ax.axhline(0, color="grey", linewidth=1)
    _scatter(ax, predictions, values)
    return ax


def partial_dependence(model: Model, X: TableLike, variable: str, ax: Axes | None = None) -> Axes:
    """Plot the mean prediction as one input runs over its range, with a band for the middle 80% of the rows.

    Parameters
    ----------
    model
        The `Model`.
    X
        The rows that give the range, and the values of the other inputs. At most 500 are averaged.
    variable
        The name of a variable of the formula that is not a category.
    ax
        The matplotlib `Axes` to draw on, which are also returned. By default they are in a new figure.
    """
    measured = model.schema.measured
    check_choice("variable", variable, measured)
    raw = model.schema.raw_columns(X)
    values = read_inputs(raw, [measured[variable]])[measured[variable]]
    sample = {name: np.asarray(raw[name])[:: len(values) // 500 + 1] for name in model.variables}
    name = measured[variable]
    kind = as_column(name, values[:1]).dtype.kind  # "M" for dates, and "m" for durations
    ax = _axes(ax, name[1:-1] if kind == "m" else variable, "prediction")
    if kind != "M" and is_logarithmic(values):
        set_logarithmic(ax, "x", values)

    def first_row_at(x: np.ndarray) -> TableLike:
        return {n: cells[:1].repeat(len(x)) for n, cells in sample.items()} | {variable: as_column(name, x)}

    with np.errstate(all="ignore"):
        line = trace(model, first_row_at, grid_on(ax, values)[::3], is_mean=True)
        grid, count = as_column(name, line.x), len(sample[variable])
        curves = np.array([model.predict(sample | {variable: np.full(count, value)}) for value in grid])
        x = grid if kind == "M" else line.x
        ax.fill_between(x, *line.broken(np.percentile(curves, [10, 90], axis=1)), alpha=0.2, linewidth=0)
        ax.plot(x, line.broken(curves.mean(axis=1)))
    mark_thresholds(ax, x[line.is_gap], "C0")
    space_ticks(ax)
    return ax


def tree(model: Model, X: TableLike, y: ArrayLike, ax: Axes | None = None) -> Axes:
    """Draw a formula as a tree, with each node coloured by its impact.

    Parameters
    ----------
    model
        The `Model`.
    X, y
        The rows on which `Model.node_impacts` measures the impacts.
    ax
        The matplotlib `Axes` to draw on, which are also returned. By default they are in a new figure.
    """
    ax, nodes = _axes(ax, "", ""), model.nodes
    impacts = np.nan_to_num(model.node_impacts(X, y)["impact"].to_numpy(), nan=1, posinf=1).clip(0, 1)
    down, across = levels(nodes), np.cumsum([not node.arity for node in nodes]).astype(float)
    size = float(np.clip(130 / across[-1], 5, 11))
    colours = ScalarMappable(Normalize(0, 1), colormaps["YlGn"])
    for i in reversed(range(len(nodes))):
        node, children = nodes[i], [i + 1] if nodes[i].arity else []
        while len(children) < node.arity:
            children.append(subtree_end(nodes, children[-1]))
        if children:
            across[i] = across[children].mean()
        for child in children:
            ax.plot(across[[i, child]], [-down[i], -down[child]], color="grey", linewidth=0.8, zorder=1)
        label = (
            _SIGNS.get(node.name, node.name)
            if node.arity
            else textwrap.shorten(node.column.name, 24, placeholder="...")
            if isinstance(node, Variable)
            else format_tree([node], 3)
        )
        box = {"boxstyle": "round", "facecolor": colours.to_rgba(impacts[i]), "edgecolor": "grey"}
        ax.text(
            across[i],
            -down[i],
            label,
            ha="center",
            va="center",
            size=size,
            bbox=box,
            color="white" if impacts[i] > 0.6 else "black",
            parse_math=False,
        )
    ax.set(xlim=(0.3, across.max() + 0.7), ylim=(-max(down) - 0.5, -0.5))
    ax.set_axis_off()
    ax.figure.colorbar(colours, ax=ax, label="impact (loss in R\u00b2)", shrink=0.7)
    return ax


def history(logbook: tools.Logbook, what: str = "quality", ax: Axes | None = None) -> Axes:
    """Plot the course of an evolution, generation by generation.

    Parameters
    ----------
    logbook
        The `Logbook` of the run.
    what
        `"quality"` is the best fitness, `"lengths"` are those of the trees, `"pressure"` is that of
        `eaOffspringSelection`, and `"improvement"` is the gain from fitting constants. `"symbols"` and
        `"variables"` are their shares of the nodes, and need a run with `frequencies=True`.
    ax
        The matplotlib `Axes` to draw on, which are also returned. By default they are in a new figure.
    """
    check_choice("history", what, (*_SERIES, "symbols", "variables"))
    if what in _SERIES:
        label, fields = _SERIES[what]
        if not any(fields[0] in record for record in logbook):
            raise ValueError(f"This run did not log its {label}.")
        ax = _axes(ax, "generation", label)
        names, lines = fields, [ax.plot(logbook.select("gen"), logbook.select(field))[0] for field in fields]
    else:
        shares = logbook.frequencies(what[:-1])
        ax = _axes(ax, "generation", f"share of {what}")
        names, lines = list(shares), ax.plot(shares.index, shares.to_numpy())
    if len(lines) > 1:
        for text in ax.legend(lines, names, ncols=1 + len(lines) // 6, fontsize="small").get_texts():
            text.set_parse_math(False)
    return ax
