"""A system's trajectories over the data, and its phase portrait."""

from collections.abc import Iterator

import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from ..plotting.pictures import new_figure
from .known_systems import DynamicsFit
from .series import Series

_MOST_RUNS, _POINTS, _ARROWS = 20, 400, 17


def _fit_in(source: object) -> DynamicsFit:
    if not isinstance(fit := getattr(source, "fit_", source), DynamicsFit):
        raise TypeError("Give a fitted DynamicsRegressor, or the result of fit_dynamics.")
    return fit


def _curves(fit: DynamicsFit) -> Iterator[tuple[str, Series, np.ndarray, np.ndarray]]:
    """For each run: a colour, and the times and states of its simulation."""
    for place, (run, start) in enumerate(zip(fit._runs[:_MOST_RUNS], fit.initial.to_numpy(), strict=False)):
        inputs = {fit.system.time: run.times, **dict(zip(fit.system.inputs, run.inputs.T, strict=True))}
        times = np.linspace(run.times[0], run.times[-1], max(_POINTS, len(run.times)))
        yield f"C{place}", run, times, fit.simulate(start, times, inputs).to_numpy()


def trajectories(source: object) -> Figure:
    """Each state against time: the rows that were fitted, and the simulation from the fitted start. Runs get a colour each.

    `source` is a fitted `DynamicsRegressor`, or the result of `fit_dynamics`.
    """
    return draw_trajectories(_fit_in(source), new_figure())


def draw_trajectories(fit: DynamicsFit, figure: Figure) -> Figure:
    panels = figure.subplots(len(fit.system), 1, sharex=True, squeeze=False)[:, 0]
    for colour, run, times, states in _curves(fit):
        for k, ax in enumerate(panels):
            ax.plot(run.times, run.states[:, k], "o", color=colour, markersize=3, alpha=0.6)
            ax.plot(times, states[:, k], color=colour, linewidth=1.2)
    for ax, name in zip(panels, fit.system, strict=True):
        ax.set_ylabel(name, parse_math=False)
    panels[-1].set_xlabel(fit.system.time, parse_math=False)
    return figure


def phase_portrait(source: object, ax: Axes | None = None) -> Axes:
    """For two states: the rows and the simulation, one state against the other, and the flow if nothing drives it."""
    fit = _fit_in(source)
    if len(names := list(fit.initial)) != 2:
        raise ValueError(f"A phase portrait needs two states, and this system has {len(names)}.")
    ax = ax or new_figure().subplots()
    for colour, run, _, states in _curves(fit):
        ax.plot(*run.states.T, "o", color=colour, markersize=3, alpha=0.6)
        ax.plot(*states.T, color=colour, linewidth=1.2)
    if not fit.system.inputs and not any(fit.system.time in model.variables for model in fit.system.values()):
        (left, right), (bottom, top), rates = ax.get_xlim(), ax.get_ylim(), fit.system.to_function()
        x, y = np.meshgrid(np.linspace(left, right, _ARROWS), np.linspace(bottom, top, _ARROWS))
        flow = np.array([rates(0.0, point) for point in np.column_stack([x.ravel(), y.ravel()])]).T
        across, up = np.ma.masked_invalid(flow.reshape(2, _ARROWS, _ARROWS))
        ax.streamplot(x, y, across, up, color="0.8", linewidth=0.6, density=0.8, zorder=0)
    ax.set_xlabel(names[0], parse_math=False)
    ax.set_ylabel(names[1], parse_math=False)
    return ax
