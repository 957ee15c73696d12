"""The curve of an approximation's errors, and its front."""

import numpy as np
from matplotlib.axes import Axes

from ..results.front import Front
from ..results.model import Model
from .goal import Goal, Points

_BINS = 8


def _axes(ax: Axes | None) -> Axes:
    if ax is not None:
        return ax
    from matplotlib import pyplot

    return pyplot.subplots(layout="constrained")[1]


def draw_errors(model: Model, goal: Goal, points: Points, worst: dict[str, float], ax: Axes | None) -> Axes:
    ax, domain = _axes(ax), goal.domain
    errors = (model.predict(points.X) - points.y) * goal.scales(points.y)
    bins = np.minimum(_BINS * domain.to_unit(points.X), _BINS - 1).astype(int)
    position = int(
        np.argmax([np.ptp([np.abs(errors[own == k]).max() for k in np.unique(own)]) for own in bins.T])
    )
    name, x = domain.names[position], points.X[:, position]
    if len(domain.names) == 1:
        ax.plot(np.sort(x), errors[x.argsort()], linewidth=1)
    else:
        ax.scatter(x, errors, s=3, alpha=0.4, linewidths=0)
    is_worst = np.equal(points.X, list(worst.values())).all(axis=1)
    ax.scatter(x[is_worst], errors[is_worst], color="C3", zorder=3, label="largest")
    if goal.max_error and goal.norm == "max":
        ax.axhspan(-goal.max_error, goal.max_error, color="C2", alpha=0.1, label="allowed")
    ax.set_xlabel(name, parse_math=False)
    ax.set(xscale="log" if domain.bends[position] else "linear", ylabel=f"{goal.error} error")
    ax.legend(loc="lower right", bbox_to_anchor=(1, 1), ncols=2, frameon=False)
    return ax


def draw_front(front: Front, goal: Goal, chosen: tuple[float, float], ax: Axes | None) -> Axes:
    ax, frame = _axes(ax), front.to_frame()
    ax.step(frame["cost"], frame["max_error"], "o-", where="post", markersize=4)
    ax.scatter(*chosen, color="C3", zorder=3, label="chosen")
    if goal.max_error:
        ax.axhline(goal.max_error, color="C2", linestyle="--", label="allowed")
    norm = "largest" if goal.norm == "max" else "root mean square"
    ax.set(xlabel=f"cost ({goal.costs.unit})", ylabel=f"{norm} {goal.error} error")
    ax.set_yscale("log" if frame["max_error"].any() else "linear")
    ax.legend()
    return ax
