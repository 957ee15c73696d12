"""The places of jumps and kinks are fitted without starts. The truth is a regression at every possible place."""

import numpy as np
import pytest

import deap_conls as dc

RNG = np.random.default_rng(0)
x, NOISE = np.sort(RNG.uniform(0, 10, 60)), RNG.normal(size=60)
MIDDLES = (x[1:] + x[:-1]) / 2


def squares(y, *columns):
    design = np.column_stack(columns).astype(float)
    return np.sum((y - design @ np.linalg.lstsq(design, y)[0]) ** 2)


@pytest.mark.parametrize("formula", ["a if x < c else b", "a + b*(x > c)", "a if x < 1/c**2 else b"])
def test_a_small_jump_is_put_into_the_best_of_all_gaps(formula):
    y = 1.0 * (x > 6.3) + NOISE
    fit = dc.fit_formula(formula, {"x": x}, y)
    assert fit.rss == pytest.approx(min(squares(y, x < c, x >= c) for c in MIDDLES))
    assert fit.converged and not fit.unidentifiable and fit.degrees_of_freedom == 57


def test_a_kink_leaves_the_valley_in_which_it_starts():
    y = 0.5 * np.maximum(x - 3, 0) + 0.5 * NOISE
    fit = dc.fit_formula("a + b*max(x - c, 0)", {"x": x}, y, {"a": 0, "b": -1, "c": 20}, restarts=0)
    least = min(squares(y, x**0, np.maximum(x - c, 0)) for c in [*x, *np.linspace(0, 10, 500)])
    assert fit.rss <= least * (1 + 1e-9)


@pytest.mark.parametrize("formula", ["a*(1 - T/Tc)**p if T < Tc else 0", "a*max(1 - T/Tc, 0)**p"])
def test_a_critical_point_needs_no_start(formula):
    T = 200 + 20 * x
    fit = dc.fit_formula(formula, {"T": T}, 3 * np.maximum(1 - T / 341, 0) ** 0.33)
    assert fit.parameters == pytest.approx({"a": 3, "Tc": 341, "p": 0.33})


def test_two_jumps_are_found():
    y = np.select([x < 2, x < 7], [1, 2], 0.5) + 0.1 * NOISE
    fit = dc.fit_formula("a if x < c else b if x < d else g", {"x": x}, y)
    assert fit.rss == pytest.approx(squares(y, x < 2, x < 7, x**0))


def test_a_jump_determines_a_parameter_that_its_branch_leaves_open():
    y = np.where(x > 3, 2 * (x - 3) + 3, 1) + 0.1 * NOISE
    fit = dc.Model.parse("1.5*(x - 5) + 4 if x > 5 else 0.5").refit({"x": x}, y)
    assert fit.formula == "c1*(x - c0) + c2 if x > c0 else c3" and not fit.unidentifiable
    assert fit.rss == pytest.approx(squares(y, x * (x > 3), x > 3, x**0))
    table = fit.to_frame()
    assert table.loc["c0", ["lower", "upper"]].tolist() == [x[x < 3].max(), x[x > 3].min()]
    assert table.loc["c2", "lower"] < 3 < table.loc["c2", "upper"] < 4


def test_targets_share_a_place_that_neither_shows_alone():
    u, v = np.where(np.abs(x - 3) < 1.5, np.nan, x > 4), np.where(np.abs(x - 5) < 1.5, np.nan, x * (x < 4))
    Y = {"u": u + 0.01 * NOISE, "v": v + 0.01 * NOISE[::-1]}
    fit = dc.fit_formula({"u": "a*(x > c)", "v": "b*x if x < c else 0"}, {"x": x}, Y)
    assert fit.parameter_intervals()["c"] == (x[x <= 3.5].max(), x[x >= 4.5].min())


def test_a_place_may_differ_by_group():
    group = np.arange(60) % 2
    y = np.where(x < 3 + 4 * group, 1, 2) + 0.1 * NOISE
    fit = dc.fit_formula("a if x < c else b", {"x": x, "g": np.array(["p", "q"])[group]}, y, group="g")
    assert list(fit.parameters) == ["c[p]", "c[q]", "a", "b"]
    assert fit.parameter_intervals()["c[q]"] == (
        x[(x < 7) & (group == 1)].max(),
        x[(x > 7) & (group == 1)].min(),
    )


def test_a_place_keeps_its_bounds():
    fit = dc.fit_formula("a + b*(x > c)", {"x": x}, (x > 6.3) + 0.1 * NOISE, bounds={"c": (1, 5)})
    assert 4 < fit.parameters["c"] <= fit.parameter_intervals()["c"][1] == 5
