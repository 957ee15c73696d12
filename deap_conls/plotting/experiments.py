"""The runs of an experiment, side by side."""

from typing import TYPE_CHECKING

import numpy as np
from matplotlib.axes import Axes

from ..runtime.checks import check_choice

if TYPE_CHECKING:
    import pandas as pd

_LABELS = {"test_nmse": "test NMSE", "train_nmse": "training NMSE", "length": "length", "seconds": "seconds"}
# Exact fits and blow-ups are drawn at these errors, so that they leave room for the runs between them.
_ERRORS_SHOWN = (1e-12, 1e3)
_WIDTH = 0.8  # of a problem's place on the axis


def experiment(runs: "pd.DataFrame", ax: Axes | None = None, *, by: str = "test_nmse") -> Axes:
    """Plot a point for each run of an experiment and a bar for each median, by problem and algorithm.

    Errors below 1e-12 or above 1,000 are drawn at those limits, as triangles.

    Parameters
    ----------
    runs, by
        As for `compare_algorithms`.
    ax
        The matplotlib `Axes` to draw on, which are also returned. By default they are in a new figure.
    """
    check_choice("column", by, _LABELS)
    if ax is None:
        from matplotlib.pyplot import subplots

        ax = subplots(layout="constrained")[1]
    problems, algorithms = list(runs["problem"].unique()), list(runs["algorithm"].unique())
    low, high = _ERRORS_SHOWN if by.endswith("nmse") else (0, np.inf)
    step = _WIDTH / len(algorithms)
    for (problem, algorithm), own in runs.groupby(["problem", "algorithm"], sort=False):
        number = algorithms.index(algorithm)
        centre, colour = problems.index(problem) + step * (number + 0.5) - _WIDTH / 2, f"C{number}"
        values = own[by].to_numpy(float)
        places = centre + 0.6 * step * ((np.arange(len(values)) + 0.5) / len(values) - 0.5)
        shown = np.clip(values, low, high)
        for marker, chosen in (("o", shown == values), ("v", values < low), ("^", values > high)):
            ax.plot(places[chosen], shown[chosen], marker, color=colour, alpha=0.6, markersize=5)
        ax.hlines(np.clip(np.median(values), low, high), centre - 0.4 * step, centre + 0.4 * step, colour)
    bars = [ax.plot([], [], color=f"C{number}")[0] for number in range(len(algorithms))]
    for text in ax.legend(bars, list(map(str, algorithms))).get_texts():
        text.set_parse_math(False)
    rotation, alignment = (45, "right") if len(problems) > 4 else (0, "center")
    ax.set_xticks(range(len(problems)), problems, parse_math=False, rotation=rotation, ha=alignment)
    ax.set(ylabel=_LABELS[by], yscale="log" if by.endswith("nmse") else "linear")
    return ax
