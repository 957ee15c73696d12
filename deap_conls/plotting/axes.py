"""What the plots of curves share: the choice of scales, tick labels that stay apart, and the marks of thresholds."""

import math
from collections.abc import Callable
from typing import Literal, NamedTuple

import numpy as np
from matplotlib import dates, ticker
from matplotlib.axes import Axes
from matplotlib.axis import Axis

from ..data.tables import TableLike
from ..results.model import Model
from ..trees.evaluation import evaluate
from ..trees.nodes import OPERATORS, Constant, Node, Variable, subtree_end
from ..trees.thresholds import SWITCHES

# Values that span this ratio get a logarithmic axis, if most of what there is to see lies in this share of the range.
_DECADES, _LOWEST_PART = 100.0, 0.15
_GRID, _MOST_TICKS, _BISECTIONS = 400, 6, 30


def is_logarithmic(values: np.ndarray, heights: np.ndarray | None = None) -> bool:
    """Whether most of the values are small, or most of the change in a curve's `heights` is there. Zeros may be among them."""
    if not values.min() >= 0 or _DECADES * values[values > 0].min(initial=np.inf) >= values.max():
        return False
    is_small = values < _LOWEST_PART * values.max()
    if is_small[values > 0].mean() > 0.5:
        return True
    return heights is not None and bool(np.ptp(heights[is_small]) > 1.5 * np.ptp(heights[~is_small]))


def set_logarithmic(ax: Axes, which: Literal["x", "y"], values: np.ndarray) -> None:
    """With zeros or both signs, the stretch around 0 is linear. Call it before anything is drawn."""
    set_scale = ax.set_xscale if which == "x" else ax.set_yscale
    if values.min() > 0:
        set_scale("log")
        return
    sizes = np.abs(values[values != 0]) if values.any() else np.ones(1)
    least = 10.0 ** math.floor(math.log10(np.quantile(sizes, 0.1 if values.min() < 0 else 0.0)))
    set_scale("symlog", linthresh=least, linscale=max(math.log10(sizes.max() / least) / _MOST_TICKS, 0.5))


def grid_on(ax: Axes, values: np.ndarray) -> np.ndarray:
    """Points that are evenly spaced as the x axis shows them."""
    scale, ends = ax.xaxis.get_transform(), np.array([values.min(), values.max()], float)
    low, high = scale.transform(ends)
    return scale.inverted().transform(np.linspace(low, high, _GRID)).clip(*ends)


def space_ticks(ax: Axes) -> None:
    """Call it after everything is drawn. Matplotlib allows three letters for a label, and most have more."""
    axis: Axis = ax.xaxis
    low, high = ax.get_xlim()
    if isinstance(axis.get_major_locator(), dates.DateLocator):
        axis.set_major_locator(locator := dates.AutoDateLocator(minticks=3, maxticks=_MOST_TICKS + 1))
        axis.set_major_formatter(dates.ConciseDateFormatter(locator))
    elif ax.get_xscale() == "linear" or 0 < high < 10 * low:
        axis.set_major_locator(ticker.MaxNLocator(_MOST_TICKS, steps=[1, 2, 2.5, 5, 10]))
        axis.set_major_formatter(formatter := ticker.ScalarFormatter(useMathText=True))
        axis.set_minor_locator(ticker.NullLocator())
        formatter.set_powerlimits((-3, 5))
    else:
        axis.set_minor_formatter(ticker.NullFormatter())
        if 0 < high < _DECADES * low:  # which may hold a single power of ten
            axis.set_major_locator(ticker.LogLocator(subs=(1, 3)))
            axis.set_major_formatter("{x:g}")
    for axis in (ax.xaxis, ax.yaxis):
        if axis.get_scale() == "symlog":
            scale, (low, high) = axis.get_transform(), axis.get_view_interval()
            least_gap, kept = np.ptp(scale.transform([low, high])) / (1.5 * _MOST_TICKS), list[float]()
            for tick in sorted((t for t in axis.get_majorticklocs() if low <= t <= high), key=abs):
                if all(np.ptp(scale.transform([tick, other])) > least_gap for other in kept):
                    kept.append(tick)
            axis.set_major_locator(ticker.FixedLocator(sorted(kept)))


class Trace(NamedTuple):
    """Where to draw a curve. Each threshold has a point on either side, and between them one that is left out."""

    x: np.ndarray
    is_gap: np.ndarray

    @property
    def thresholds(self) -> np.ndarray:
        return self.x[self.is_gap]

    def broken(self, values: np.ndarray) -> np.ndarray:
        return np.where(self.is_gap, np.nan, values)


def trace(
    model: Model, rows_at: Callable[[np.ndarray], TableLike], grid: np.ndarray, is_mean: bool = False
) -> Trace:
    """`rows_at` gives the rows at values of x. A mean over many rows has only the thresholds of a single variable."""
    nodes, sides = model.nodes, []

    def values(tree: list[Node], x: np.ndarray) -> np.ndarray:
        inputs = model.schema.read(rows_at(x))[0]
        return evaluate(tree, {i: inputs[name] for name, i in model.schema.inputs.items()}, len(x))

    for start in (i for i, node in enumerate(nodes) if node.arity and node.name in SWITCHES):
        arguments = list(nodes[start + 1 : subtree_end(nodes, start)])
        if is_mean and len({node.column for node in arguments if isinstance(node, Variable)}) > 1:
            continue
        difference = [OPERATORS["sub"], *arguments] if nodes[start].arity == 2 else arguments
        signs = np.sign(values(difference, grid))
        signed = np.flatnonzero(np.abs(signs) == 1)
        changes = np.flatnonzero(np.diff(signs[signed]))
        if not len(changes):
            continue
        low, high = grid[signed[changes]], grid[signed[changes + 1]]
        # The point at which the arguments are equal may belong to either side, so the ends stay clear of it.
        margin = (high - low) * 0.5 ** (_BISECTIONS // 2)
        for _ in range(_BISECTIONS):
            is_before = np.sign(values(difference, middle := (low + high) / 2)) == signs[signed[changes]]
            low, high = np.where(is_before, middle, low), np.where(is_before, high, middle)
        ends = np.concatenate([low - margin, high + margin])
        # In a branch that is not taken, a switch can be changed without effect.
        changed = [*nodes[:start], OPERATORS["sub"], Constant(1.0), *nodes[start:]]
        matters = (values(changed, ends) != values(list(nodes), ends)).reshape(2, -1).any(axis=0) | is_mean
        sides += list(np.column_stack([low - margin, high, high + margin])[matters])
    added = np.reshape(sides, (-1, 3))
    x = np.unique(np.concatenate([grid, added.ravel()]))
    return Trace(x, np.isin(x, added[:, 1]))


def mark_thresholds(ax: Axes, places: np.ndarray, colour: str, is_named: bool = False) -> None:
    for k, place in enumerate(places):
        label = "threshold" if is_named and not k else None
        ax.axvline(place, color=colour, linestyle="--", linewidth=0.8, label=label)
