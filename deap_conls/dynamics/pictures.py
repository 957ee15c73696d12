"""A system's trajectories over the data, and its phase portrait."""

from collections.abc import Iterator

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ..plotting.pictures import new_figure
from .fitted import DynamicsFit
from .series import Series

_MOST_RUNS, _POINTS, _ARROWS = 20, 400, 17
_LEVEL = 0.95


def _fit_in(source: object) -> DynamicsFit:
    if not isinstance(fit := getattr(source, "fit_", source), DynamicsFit):
        raise TypeError("Give a fitted DynamicsRegressor, or the result of fit_dynamics.")
    return fit


def _curves(fit: DynamicsFit, level: float | None = None) -> Iterator[tuple[str, Series, pd.DataFrame]]:
    """For each run: a colour, and its simulation."""
    for place, run in enumerate(fit._runs[:_MOST_RUNS]):
        times = np.linspace(run.start_time, run.times[-1], max(_POINTS, len(run.times)))
        # A state peaks at its dose.
        times = np.union1d(times, [dose.time for dose in run.doses if dose.time <= times[-1]])
        yield f"C{place}", run, fit.simulate(None, times, run=run.label, level=level)


def trajectories(source: object) -> Figure:
    """Plot each state against time, with the fitted rows and the simulation in its 95% band.

    Runs get a colour each, observed quantities a panel each, and a reading beyond a limit a triangle.

    Parameters
    ----------
    source
        A fitted `DynamicsRegressor`, or the result of `fit_dynamics`.

    Returns
    -------
    Figure
        A new matplotlib figure.
    """
    return draw_trajectories(_fit_in(source), new_figure())


def draw_trajectories(fit: DynamicsFit, figure: Figure) -> Figure:
    names, shooting = [*fit.system, *fit.system.observed], fit._shooting
    panels = figure.subplots(len(names), 1, sharex=True, squeeze=False)[:, 0]
    for colour, run, frame in _curves(fit, _LEVEL):
        for ax, name in zip(panels, names, strict=True):
            k = shooting.equations.quantities.index(name)
            sides = shooting.censored[k][run.rows] if k in shooting.censored else np.zeros(len(run.rows))
            for side in np.unique(sides[~np.isnan(sides)]):
                marker, rows = "vo^"[int(side) + 1], sides == side
                ax.plot(run.times[rows], run.states[rows, k], marker, color=colour, markersize=3, alpha=0.6)
            ax.plot(frame.index, frame[name], color=colour, linewidth=1.2)
            lower, upper = np.ma.masked_invalid(frame[[f"{name}_lower", f"{name}_upper"]].to_numpy().T)
            ax.fill_between(frame.index, lower, upper, color=colour, alpha=0.15, linewidth=0)
    for ax, name in zip(panels, names, strict=True):
        ax.set_ylabel(name, parse_math=False)
    panels[-1].set_xlabel(str(fit.system.clock or fit.system.time), parse_math=False)
    return figure


def phase_portrait(source: object, ax: Axes | None = None) -> Axes:
    """Plot one state against the other, with the fitted rows and the simulation.

    The flow is drawn too, unless it depends on an input, the time or the run.

    Parameters
    ----------
    source
        As for `plots.trajectories`. The system must have two states.
    ax
        The matplotlib `Axes` to draw on, which are also returned. By default they are in a new figure.
    """
    fit = _fit_in(source)
    if len(names := list(fit.initial)) != 2:
        raise ValueError(f"A phase portrait needs two states, and this system has {len(names)}.")
    ax = ax or new_figure().subplots()
    for colour, run, frame in _curves(fit):
        ax.plot(*run.states.T[:2], "o", color=colour, markersize=3, alpha=0.6)
        ax.plot(*frame[names].to_numpy().T, color=colour, linewidth=1.2)
    is_driven = fit.system.inputs or any(fit.system.time in model.variables for model in fit.system.values())
    if not (is_driven or fit._shooting.by_run):
        (left, right), (bottom, top), rates = ax.get_xlim(), ax.get_ylim(), fit.system.to_function()
        x, y = np.meshgrid(np.linspace(left, right, _ARROWS), np.linspace(bottom, top, _ARROWS))
        flow = np.array([rates(0.0, point) for point in np.column_stack([x.ravel(), y.ravel()])]).T
        across, up = np.ma.masked_invalid(flow.reshape(2, _ARROWS, _ARROWS))
        ax.streamplot(x, y, across, up, color="0.8", linewidth=0.6, density=0.8, zorder=0)
    ax.set_xlabel(names[0], parse_math=False)
    ax.set_ylabel(names[1], parse_math=False)
    return ax
