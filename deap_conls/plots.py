"""Plots of models, fronts and runs. `fit` returns a `Figure`; the others draw on the `Axes` given, or on a new one."""

from .results.pictures import calibration, fit, rivals
from .results.plots import front, history, partial_dependence, predicted, residuals, tree

__all__ = [
    "calibration",
    "fit",
    "front",
    "history",
    "partial_dependence",
    "predicted",
    "residuals",
    "rivals",
    "tree",
]
