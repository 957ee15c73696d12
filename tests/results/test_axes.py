"""Thresholds, scales and tick labels in pictures."""

from itertools import pairwise

import matplotlib.pyplot as plt
import numpy as np
import pytest

import deap_conls as dc

RE = {"Re": np.geomspace(300, 1e5, 40)}
FRICTION = dc.Model.parse("64.1/Re if Re < 2300.5 else 0.316*Re**-0.251")


@pytest.fixture(autouse=True)
def close_figures():
    yield
    plt.close("all")


def picture(model, X):
    y = model.predict(X)
    return dc.plots.fit(model, X, y * (1 + 0.01 * np.cos(np.arange(len(y)) ** 2)))


def marks(ax):
    return [line.get_xdata()[0] for line in ax.lines if line.get_linestyle() == "--"]


def test_a_jump_is_marked_and_no_line_crosses_it():
    for ax in (picture(FRICTION, RE).axes[0], dc.plots.partial_dependence(FRICTION, RE, "Re")):
        assert marks(ax) == pytest.approx([2300.5])
        x, y = ax.lines[0].get_data()
        assert np.nanmax(np.diff(y)) < 0 and x[np.isnan(y)] == pytest.approx([2300.5])


def test_a_kink_is_marked_unless_its_branch_is_not_taken():
    model = dc.Model.parse("min(2.5*x, 5.5) if x < 6.5 else max(x, 4.5)")
    assert marks(picture(model, {"x": np.linspace(0, 10, 30)}).axes[0]) == pytest.approx([2.2, 6.5])


@pytest.mark.parametrize(
    ("text", "x", "scales"),
    [
        ("1.5 + 9.5*x/(2.5e-8 + x)", np.r_[0, np.geomspace(1e-14, 1e-3, 30)], ("symlog", "linear")),
        ("3.1/(1 + (x/40.1)**2)", np.linspace(0, 5000, 500), ("symlog", "log")),
        ("3.1*exp(-x/700.5)", np.linspace(0, 5000, 500), ("linear", "log")),
        ("1.5 + 2.5*x", np.linspace(0.00011, 0.00019, 30), ("linear", "linear")),
    ],
)
def test_doses_and_spectra_with_a_zero_get_logarithmic_axes_and_labels_stay_apart(text, x, scales):
    figure = picture(dc.Model.parse(text), {"x": x})
    top, bottom = figure.axes
    assert (top.get_xscale(), top.get_yscale()) == scales
    figure.set_figwidth(4.8)
    figure.draw_without_rendering()
    low, high = bottom.get_xlim()
    boxes = [t.get_window_extent() for t in bottom.get_xticklabels() if low <= t.get_position()[0] <= high]
    assert low <= x.min() and len(boxes) >= 3 and all(a.x1 < b.x0 for a, b in pairwise(boxes))
