"""Differential equations, against solutions in closed form and published fits."""

import numpy as np
import pandas as pd
import pytest
import sympy
from helpers import SAMPLES
from scipy.integrate import solve_ivp
from scipy.optimize import curve_fit

import deap_conls as dc
from deap_conls.cli.main import main

T = np.linspace(0, 10, 80)
PREY = {"x": "a*x - b*x*y", "y": "d*x*y - c*y"}


def prey(start=(4.0, 1.0), times=T):
    def rates(_, s):
        return [1.1 * s[0] - 0.4 * s[0] * s[1], 0.3 * s[0] * s[1] - 0.9 * s[1]]

    x, y = solve_ivp(rates, times[[0, -1]], start, t_eval=times, rtol=1e-10, atol=1e-12).y
    return pd.DataFrame({"t": times, "x": x, "y": y})


def found(table, **options):
    return dc.DynamicsRegressor(max_evaluations=2000, **options).fit(table)


def test_a_decay_has_the_estimates_and_errors_of_its_closed_form(rng):
    x = 3 * np.exp(-0.4 * T) + 0.05 * rng.normal(size=len(T))
    fit = dc.fit_dynamics({"x": "-k*x"}, {"t": T, "x": x})
    best, covariance = curve_fit(lambda t, k, first: first * np.exp(-k * t), T, x)
    assert (
        list(fit.parameters) == ["k", "x(0)"]
        and "x' = -k*x" in fit.summary()
        and r"\frac{dx}{dt}" in fit.to_latex()
    )
    np.testing.assert_allclose(list(fit.parameters.values()), best, rtol=1e-5)
    np.testing.assert_allclose(fit.covariance, covariance, rtol=1e-3)


def test_intervals_cover_with_a_noise_for_each_state(rng):
    truth, held = prey(times=T[:48:2]), []
    for _ in range(20):
        table = truth + rng.normal(size=truth.shape) * [0, 0.2, 0.02]
        fit = dc.fit_dynamics(PREY, table, start={"a": 1, "b": 0.4, "c": 1, "d": 0.3})
        held += [
            low < value < high
            for (low, high), value in zip(
                fit.parameter_intervals(0.9).values(), (1.1, 0.4, 0.3, 0.9, 4, 1), strict=True
            )
        ]
    assert 0.8 < np.mean(held) < 0.98 and fit.noise["x"].scale > 5 * fit.noise["y"].scale


def test_runs_gaps_disorder_and_bounds(rng):
    table = pd.concat([prey().assign(run="A"), prey((2.0, 3.0), T**1.2 / 2).assign(run="B")]).sample(
        frac=0.6, random_state=0
    )
    table["x"] = table["x"].mask(rng.random(len(table)) < 0.2)
    fit = dc.fit_dynamics(PREY, table, run="run")
    assert [fit.parameters[name] for name in "abcd"] == pytest.approx([1.1, 0.4, 0.9, 0.3], rel=1e-5)
    assert dc.fit_dynamics(PREY, table, run="run", bounds={"a": (0, 1)}).at_bounds == ("a",)


def test_an_unmeasured_state():
    conc = 5 * 1.5 / (1.5 - 0.2) / 2 * (np.exp(-0.2 * T) - np.exp(-1.5 * T))
    fit = dc.fit_dynamics(
        {"A": "-ka*A", "c": "ka*A/V - ke*c"},
        {"t": T, "c": conc},
        initial={"A": 5, "c": 0},
        bounds={"ka": (1, None)},
    )
    assert fit.parameters == pytest.approx({"ka": 1.5, "V": 2, "ke": 0.2}, rel=1e-5)


def test_a_stiff_system():
    t = np.geomspace(1e-5, 100, 40)
    table = {"t": t, "x": np.exp(-0.03 * t) + np.exp(-2e4 * t), "y": np.exp(-0.03 * t)}
    fit = dc.fit_dynamics({"x": "-fast*(x - y) - slow*y", "y": "-slow*y"}, table)
    assert (fit.parameters["fast"], fit.parameters["slow"]) == pytest.approx((2e4, 0.03), rel=1e-4)


def test_the_published_fit_of_pinene(data_dir):
    table = pd.read_csv(data_dir / "series" / "pinene.csv")
    equations = {
        "y1": "-(k1 + k2)*y1",
        "y2": "k1*y1",
        "y3": "k2*y1 - (k3 + k4)*y3 + k5*y5",
        "y4": "k3*y3",
        "y5": "k4*y3 - k5*y5",
    }
    fit = dc.fit_dynamics(equations, table, initial=dict(table.iloc[0].drop("t")), loss="squared_error")
    assert fit.rss == pytest.approx(19.872, abs=1e-3)


def test_a_system_is_found_and_predicts_from_a_new_start(rng, tmp_path):
    table = prey() * (1 + rng.normal(size=(len(T), 3)) * [0, 0.02, 0.02])
    regressor = found(table, checkpoint=tmp_path / "c", units={"t": "day", "x": "kg", "y": "kg"})
    np.testing.assert_allclose(
        regressor.simulate({"x": 2, "y": 3}, T), prey((2.0, 3.0))[["x", "y"]], rtol=0.05
    )
    assert (
        found(table, checkpoint=tmp_path / "c", units=regressor.units, n_jobs=2).system_ == regressor.system_
    )
    assert len(dc.plots.trajectories(regressor).axes) == 2 and dc.plots.phase_portrait(regressor).lines


def test_a_driven_system_of_second_order():
    t = np.linspace(0, 8, 80)
    u = np.sin(0.7 * t) + np.cos(1.9 * t)
    x = solve_ivp(
        lambda at, s: [s[1], np.interp(at, t, u) - 2.3 * s[0] - 0.4 * s[1]],
        (0, 8),
        [1, 0],
        t_eval=t,
        rtol=1e-9,
    ).y[0]
    table = {"t": t, "x": x, "u": u}
    fit = dc.fit_dynamics({"x": "u - k*x - d*x'"}, table, inputs=["u"], order=2)
    assert (fit.parameters["k"], fit.parameters["d"]) == pytest.approx((2.3, 0.4), rel=1e-3)
    simulated = found(table, inputs=["u"], order=2).simulate({"x": 1, "x'": 0}, t, {"u": u})
    np.testing.assert_allclose(simulated["x"], x, atol=0.01)
    with pytest.raises(ValueError, match="input 'u' is missing"):
        fit.simulate([1, 0], t)


def test_a_simulation_stops_at_a_blow_up_and_says_when():
    with pytest.warns(UserWarning, match="stopped at t = 1"):
        frame = dc.System({"x": "x**2"}).simulate([1], [0, 0.5, 2])
    assert frame["x"].iloc[1] == pytest.approx(2) and np.isnan(frame["x"].iloc[2])
    with pytest.warns(UserWarning, match=r"stopped at t = 0\.6137"):  # 2 - 2 log 2
        dc.System({"x": "-1 - sqrt(x)"}).simulate([1], [0, 5])


def test_exports_and_storage(tmp_path):
    system = dc.System.load(SAMPLES / "system-v1.json")
    system.save(tmp_path / "s.json")
    assert dc.System.load(tmp_path / "s.json") == system and str(system) == "x' = u - 2*x"
    solution = solve_ivp(system.to_function({"u": 4}), (0, 1), [0], rtol=1e-9).y[0, -1]
    t = sympy.Symbol("t")
    exact = sympy.dsolve(
        system.to_sympy()[0].subs(sympy.Function("u")(t), 4), ics={sympy.Function("x")(0): 0}
    ).rhs
    assert (
        solution
        == pytest.approx(float(exact.subs(t, 1)), rel=1e-5)
        == system.simulate([0], [0, 1], {"u": 4})["x"].iloc[1]
    )


@pytest.mark.parametrize(
    ("equations", "table", "cause"),
    [
        (PREY, prey()[:2], "too few rows"),
        ({"x": "a*x*y"}, prey(), "y, which has no equation"),
    ],
)
def test_impossible_series_are_refused(equations, table, cause):
    with pytest.raises(ValueError, match=cause):
        dc.fit_dynamics(equations, table)


def test_the_command_line(tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    prey().to_csv("t.csv", index=False)
    assert (
        main(
            [
                "dynamics",
                "t.csv",
                "--time",
                "t",
                "--max-evaluations",
                "500",
                "--quiet",
                "--output",
                "s.json",
                "--report",
                "r.html",
            ]
        )
        == 0
    )
    assert (
        "x' = 1.1*x - 0.4*x*y" in capsys.readouterr().out
        and (tmp_path / "r.html").read_text().count("<img") == 2
    )
    assert main(["show", "s.json", "--format", "latex"]) == 0 and main(["predict", "s.json", "t.csv"]) == 2
    assert (
        main(
            [
                "dynamics",
                "t.csv",
                "--time",
                "t",
                "--equations",
                *(f"{k}'={v}" for k, v in PREY.items()),
                "--initial",
                "x=4",
            ]
        )
        == 0
    )
    assert "1.1" in capsys.readouterr().out


def test_formulas_that_share_parameters_each_have_their_noise(rng):
    A, B = (
        3 * np.exp(-0.4 * T) + 0.01 * rng.normal(size=80),
        3 * (1 - np.exp(-0.4 * T)) + 0.2 * rng.normal(size=80),
    )
    B[::4] = np.nan
    fit = dc.fit_formula(
        {"A": "c*exp(-k*t)", "B": "c*(1 - exp(-k*t))"}, {"t": T}, pd.DataFrame({"A": A, "B": B})
    )
    known, sigma = ~np.isnan(np.append(A, B)), np.repeat([fit.noise[name].scale for name in "AB"], 80)

    def both(_, c, k):
        return np.append(c * np.exp(-k * T), c * (1 - np.exp(-k * T)))[known]

    best, covariance = curve_fit(both, None, np.append(A, B)[known], sigma=sigma[known], absolute_sigma=True)
    np.testing.assert_allclose(
        fit.to_frame()[["value", "standard_error"]].T, [best, np.sqrt(np.diag(covariance))], rtol=2e-3
    )
    lower, upper = fit.models["B"].predict_interval({"t": [1]})
    assert lower < fit.predict({"t": [1]})["B"][0] < upper and upper - lower == pytest.approx(0.66, rel=0.2)
