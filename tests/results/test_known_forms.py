import json

import numpy as np
import pytest
from scipy import stats

import deap_conls as dc


def test_all_54_nist_fits(data_dir):
    fits = 0
    for name, problem in json.loads((data_dir / "nist.json").read_text()).items():
        y = np.log(problem["data"]["y"]) if name == "Nelson" else problem["data"]["y"]
        for start in ("start1", "start2"):
            fit = dc.fit_formula(
                problem["formula"],
                problem["data"],
                y,
                dict(zip(problem["parameters"], problem[start], strict=True)),
                loss="squared_error",
            )
            assert [fit.parameters[p] for p in problem["parameters"]] == pytest.approx(
                problem["certified_parameters"], rel=1e-6, abs=0
            ), name
            if name != "Lanczos1":
                assert [fit.standard_errors[p] for p in problem["parameters"]] == pytest.approx(
                    problem["certified_sd"], rel=1e-4, abs=0
                ), name
                assert fit.rss == pytest.approx(problem["certified_rss"], rel=1e-6)
            fits += 1
    assert fits == 54


def test_a_line_has_the_textbook_intervals(x, rng):
    y = 2 * x + 1 + 0.1 * rng.normal(size=20)
    fit, line = dc.fit_formula("a*x + b", x, y), stats.linregress(x, y)
    assert fit.standard_errors == pytest.approx({"a": line.stderr, "b": line.intercept_stderr})
    leverage, width = (
        1 / 20 + (3 - x.mean()) ** 2 / (20 * x.var()),
        stats.t.ppf(0.975, 18) * (fit.rss / 18) ** 0.5,
    )
    centre = 3 * line.slope + line.intercept
    assert fit.confidence_interval([3])[1] == pytest.approx(centre + width * leverage**0.5)
    assert fit.prediction_interval([3])[0] == pytest.approx(centre - width * (1 + leverage) ** 0.5)
    assert dc.Model.parse("5*x + 3").refit(x, y).standard_errors == pytest.approx(
        {"c0": line.stderr, "c1": line.intercept_stderr}
    )


def test_weights_fixed_and_repeated_parameters(x, rng):
    y, weights = 3 * (x + x**2) + 5 + rng.normal(size=20), rng.uniform(1, 9, 20)
    fit, basis = dc.fit_formula("a*x + a*x^2 + c", x, y, fixed={"c": 5}, sample_weight=weights), x + x**2
    a = np.sum(weights * basis * (y - 5)) / np.sum(weights * basis**2)
    assert fit.parameters == pytest.approx({"a": a, "c": 5}) and fit.standard_errors["c"] == 0
    assert fit.rss == pytest.approx(np.sum(weights * (y - fit.model.predict(x)) ** 2))


def test_parameters_that_cannot_be_told_apart(x, rng):
    fit = dc.fit_formula("a*b*x + c", x, 6 * x + 0.01 * rng.normal(size=20))
    assert fit.unidentifiable == ("a", "b") and fit.standard_errors["a"] == np.inf > fit.standard_errors["c"]
    assert dc.Model.parse("2.5/(1 + 0.3*x**2)").refit(x, 2 / (1 + x**2)).formula == "c0/(1 + c1*x**2)"


@pytest.mark.parametrize("k", [1e25, 1e-34])
def test_any_scale(k, x):
    assert dc.fit_formula("k*x", x, k * x, {"k": 1}, restarts=0).parameters["k"] == pytest.approx(
        k, rel=1e-12, abs=0
    )


def test_restarts_find_a_far_optimum():
    T = np.linspace(280, 420, 30)
    assert dc.fit_formula("A*exp(-E/T)", {"T": T}, 1.2e5 * np.exp(-4800 / T)).parameters == pytest.approx(
        {"A": 1.2e5, "E": 4800}
    )


def test_errors(x):
    with pytest.raises(ValueError, match="'q' is not a parameter"):
        dc.fit_formula("a*x", x, x, {"q": 1})
    with pytest.raises(ValueError, match="none of the columns"):
        dc.fit_formula("a*t", {"T": x}, x)
    with pytest.raises(ValueError, match="not finite"):
        dc.fit_formula("a*log(-x)", x, x)


@pytest.mark.parametrize("is_several", [False, True])
def test_a_lone_array_beside_both_x_and_x0_gets_a_warning(is_several):
    x = np.linspace(0, 5, 12)
    y = 2 * (x - 1) + 0.01 * np.cos(9 * x)
    formula, y = ({"y": "a*(x - x0)"}, {"y": y}) if is_several else ("a*(x - x0)", y)
    with pytest.warns(UserWarning, match="taken as x0, and x as a constant"):
        assert set(dc.fit_formula(formula, x, y).parameters) == {"a", "x"}
    assert dc.fit_formula(formula, {"x": x}, y).parameters == pytest.approx({"a": 2, "x0": 1}, abs=0.01)
