"""The search for systems, on experiments as they are run, and with templates."""

import numpy as np
import pandas as pd
import pytest
import sympy
from scipy.integrate import solve_ivp
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

import deap_conls as dc
from deap_conls.dynamics import weak_form
from deap_conls.dynamics.series import read_runs
from deap_conls.dynamics.weak_form import sampled, sharpened_rates, windows_of


def predation(x, y):
    return [1.1 * x - 0.4 * x * y, 0.3 * x * y - 0.9 * y]


def solved(rates, start, times):
    x, y = solve_ivp(lambda _, s: rates(*s), times[[0, -1]], start, t_eval=times, rtol=1e-9, atol=1e-12).y
    return pd.DataFrame({"t": times, "x": x, "y": y})


def regressor(**options):
    return dc.DynamicsRegressor(max_evaluations=300, **options)


def weights(model):
    return {str(term): float(w) for term, w in sympy.expand(model.to_sympy()).as_coefficients_dict().items()}


def test_runs_with_uneven_times_and_gaps_give_the_law(rng):
    starts = [(4, 1), (2, 3), (6, 2)]
    runs = [solved(predation, s, np.sort(rng.uniform(0, 8, 28))).assign(run=i) for i, s in enumerate(starts)]
    table = pd.concat(runs, ignore_index=True)
    shape = (len(table), 2)
    table[["x", "y"]] *= np.where(rng.random(shape) < 0.15, np.nan, 1 + 0.02 * rng.normal(size=shape))
    system = regressor(run="run").fit(table).system_
    assert weights(system["x"]) == pytest.approx({"x": 1.1, "x*y": -0.4}, rel=0.05)
    assert weights(system["y"]) == pytest.approx({"y": -0.9, "x*y": 0.3}, rel=0.05)


@pytest.mark.parametrize("unit", ["-", "arb. units"])
def test_cooling_far_from_zero_is_linear_with_dates_and_replicates_in_a_pipeline(rng, unit):
    t = np.arange(0, 60, 2.0).repeat(2)
    dates = pd.Timestamp("2024-03-01") + pd.to_timedelta(t, "D")
    table = pd.DataFrame({"t": dates, "T": 293 + 70 * np.exp(-0.05 * t) + 0.3 * rng.normal(size=60)})
    found = make_pipeline(FunctionTransformer(), regressor(units={"t": "day", "T": unit})).fit(table)[-1]
    assert weights(found.system_["T"]).keys() == {"1", "T"}
    simulated = found.simulate({"T": 273}, dates[[0, 20]])
    assert simulated["T"].iloc[1] == pytest.approx(293 - 20 / np.e, abs=0.5)


def test_the_blur_of_wide_windows_is_taken_out_of_the_rates(monkeypatch):
    monkeypatch.setattr(weak_form, "_WINDOWS", [(15, 2)])
    table = solved(predation, (8, 1), np.linspace(0, 30, 150))
    runs = read_runs(table, "t", ["x", "y"], (), None, 3)
    windows = [windows_of(runs, state, 1) for state in range(2)]
    states = np.column_stack([own.values[:, 0] for own in windows])
    rates = sharpened_rates(runs, states, windows[0], windows[0].errors[:, 1], 1)
    truth = predation(*states.T)[0]
    assert np.std(rates - truth) < 0.25 * np.std(windows[0].values[:, 1] - truth)


@pytest.mark.parametrize(("periods", "last"), [(5, 0.99), (1000, 0.07)])
def test_a_long_series_is_thinned_only_as_far_as_its_waves_allow(rng, periods, last):
    t = np.linspace(0, 1, 20_000)
    table = {"t": t, "x": np.sin(2 * np.pi * periods * t) + 0.05 * rng.normal(size=len(t))}
    (run,) = sampled(read_runs(table, "t", ["x"], (), None, 3), 450)
    assert 450 <= len(run.times) <= 1500 and run.times[-1] == pytest.approx(last, abs=0.01)


def test_rivals_are_distinct_and_hold_the_law_that_few_rows_cannot_single_out(rng):
    t = np.linspace(0, 8, 12)
    found = regressor().fit({"t": t, "x": 10 / (1 + 9 * np.exp(-0.8 * t)) + 0.3 * rng.normal(size=12)})
    rivals = found.rivals()
    terms = [frozenset(weights(system["x"])) for system in rivals["system"]]
    assert rivals["system"][0] == found.system_ and rivals["probability"].sum() == pytest.approx(1)
    assert rivals["probability"].is_monotonic_decreasing and len(set(terms)) == len(terms) > 1
    assert {"x", "x**2"} in terms and "The likeliest systems" in found.summary()


def test_a_hole_is_filled_and_a_state_without_an_entry_is_searched(rng):
    table = solved(predation, (4, 1), np.linspace(0, 10, 40))
    table[["x", "y"]] *= 1 + 0.02 * rng.normal(size=(40, 2))
    found = regressor(template={"x": "a*x - f(x)*y"}).fit(table)
    assert found.fit_.parameters["a"] == pytest.approx(1.1, rel=0.05)
    assert weights(found.system_["x"]) == pytest.approx({"x": 1.1, "x*y": -0.4}, rel=0.05)
    assert weights(found.system_["y"]) == pytest.approx({"y": -0.9, "x*y": 0.3}, rel=0.05)


def test_a_hole_that_stands_twice_is_found_beside_an_unmeasured_state(rng):
    table = solved(lambda x, y: [-0.8 * x * y, 0.8 * x * y - 0.25 * y], (0.99, 0.01), np.linspace(0, 30, 40))
    table = table.drop(columns="x").assign(y=table["y"] * (1 + 0.02 * rng.normal(size=40)))
    template = {"x": "-f(y)*x", "y": "f(y)*x - g*y"}
    system = regressor(template=template, initial={"x": 0.99}).fit(table).system_
    assert weights(system["y"]) == pytest.approx({"y": -0.25, "x*y": 0.8}, rel=0.05)
    assert weights(system["x"]) == pytest.approx({"x*y": -weights(system["y"])["x*y"]})


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"template": "a*x"}, "dict of texts"),
        ({"template": {"x": "f(k*x)"}}, "'k' is none of these"),
        ({"template": {"x": "f(x) + f(x, y)"}}, "same number of arguments"),
        ({"template": {"x": "f(x')"}}, "uses x'"),
        ({"template": {"t": "f(x)"}}, "which is the time"),
        ({"template": {"x": "f(x)"}, "units": {"x": "m"}}, "units cannot be used"),
    ],
)
def test_a_bad_template_is_refused_by_its_cause(options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        regressor(**options).fit(solved(predation, (4, 1), np.linspace(0, 5, 20)))
