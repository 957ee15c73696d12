import numpy as np
import pandas as pd
import pytest
from scipy.optimize import least_squares

import deap_conls as dc

T = np.linspace(0, 80, 400)


@pytest.mark.parametrize("w", [0.3, 2.9, 7.5])
def test_a_frequency_needs_no_start(w, rng):
    fit = dc.fit_formula("a*sin(w*x + p) + c", T, np.sin(w * T + 1) + 0.05 * rng.normal(size=400))
    assert abs(fit.parameters["w"]) == pytest.approx(w, abs=1e-3) and fit.converged


@pytest.mark.parametrize(
    ("formula", "truth", "x"),
    [
        ("a*x**3/(exp(b*x) - 1)", "1.5e-50*x**3/(exp(1.1e-11*x) - 1)", np.linspace(4e10, 9e11, 60)),
        (
            "a*exp(-(x - m)**2/s) + b*exp(-(x - n)**2/t)",
            "3*exp(-(x - 542)**2/18) + exp(-(x - 556)**2/32)",
            T + 500,
        ),
        ("a*sin(w*x) + b*sin(v*x + p)", "1.2*sin(2.1*x) + 0.8*sin(3.9*x + 1)", T),
        ("a + b*sign(x - k)", "1 + 2*sign(x - 63.3)", T),
    ],
)
def test_starts_come_from_the_data(formula, truth, x):
    y = dc.Model.parse(truth).predict(x)
    assert dc.fit_formula(formula, x, y).model.nmse(x, y) < 1e-16


def test_a_fit_that_cannot_move_has_not_converged():
    with pytest.warns(UserWarning, match="not converged"):
        assert not dc.fit_formula("a*exp(-b*x)", T + 1, 1 / (T + 1), {"a": 1, "b": 1e4}, restarts=0).converged


def test_bounds_hold_and_are_marked(x):
    fit = dc.fit_formula("a*x + b", x, 2 * x - 1, bounds={"b": (0, None), "a": (0, 9)})
    assert fit.parameters == pytest.approx({"a": x @ (2 * x - 1) / (x @ x), "b": 0}) and fit.at_bounds == (
        "b",
    )
    assert "at its bound" in fit.summary() and r"\begin{tabular}" in fit.to_latex(table=True)
    with pytest.raises(ValueError, match="contradict"):
        dc.fit_formula("a*x", x, x, bounds={"a": (2, 1)})


def decays(rng, groups):
    frame = pd.DataFrame({"id": np.repeat(np.arange(groups), 8), "t": np.tile(np.linspace(0, 6, 8), groups)})
    heights = rng.uniform(2, 6, groups)
    return (
        frame,
        heights[frame["id"]] * np.exp(-0.45 * frame["t"]) + 0.02 * rng.normal(size=len(frame)),
        heights,
    )


def test_groups_share_what_does_not_differ_and_match_scipy(rng):
    frame, y, _ = decays(rng, 5)
    fit = dc.fit_formula("A*exp(-k*t)", frame, y, group="id")
    truth = least_squares(
        lambda p: p[frame["id"]] * np.exp(-p[5] * frame["t"]) - y, np.ones(6), xtol=1e-14, ftol=1e-14
    )
    errors = np.sqrt(np.diag(np.linalg.inv(truth.jac.T @ truth.jac)) * 2 * truth.cost / (40 - 6))
    assert list(fit.parameters) == ["A[0]", "A[1]", "A[2]", "A[3]", "A[4]", "k"] and list(
        fit.group_constants
    ) == ["A"]
    np.testing.assert_allclose(list(fit.parameters.values()), truth.x, rtol=1e-6)
    np.testing.assert_allclose(list(fit.standard_errors.values()), errors, rtol=1e-4)
    assert (fit.prediction_interval(frame[::-9])[0] < fit.predict(frame[::-9])).all()


def test_the_search_finds_one_form_for_200_groups(rng):
    frame, y, heights = decays(rng, 200)
    regressor = dc.SymbolicRegressor(max_evaluations=2000, population_size=40, group="id").fit(frame, y)
    assert f"{regressor.model_:.2short}" == "k0[id]*exp(-0.45*t)"
    np.testing.assert_allclose(regressor.group_constants_["k0"], heights, atol=0.08)
    np.testing.assert_array_equal(
        dc.Model.parse(str(regressor.model_)).predict(frame), regressor.predict(frame)
    )
    with pytest.raises(ValueError, match="level 200 in row 0"):
        regressor.predict({"id": [200], "t": [1]})
