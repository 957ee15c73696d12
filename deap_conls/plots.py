"""Plots of models, fronts and runs. `fit` and `trajectories` return a `Figure`; the others draw on `Axes`."""

from .dynamics.pictures import phase_portrait, trajectories
from .plotting.experiments import experiment
from .plotting.pictures import calibration, fit, rivals
from .plotting.plots import front, history, partial_dependence, predicted, residuals, tree

__all__ = [
    "calibration",
    "experiment",
    "fit",
    "front",
    "history",
    "partial_dependence",
    "phase_portrait",
    "predicted",
    "residuals",
    "rivals",
    "trajectories",
    "tree",
]
