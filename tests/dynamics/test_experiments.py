"""Known systems on experiments as they are run, against solutions in closed form."""

import re
import time
import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from helpers import SAMPLES
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy.integrate import odeint

import deap_conls as dc
from deap_conls.cli.main import main

T = np.linspace(0, 10, 21)
DECAY, LOGISTIC = {"x": "-k*x"}, {"x": "r*x*(1 - x/K)"}
ORAL = {"gut": "-ka*gut", "A": "ka*gut - ke*A"}


def fitted(equations, table, **options):
    fit = dc.fit_dynamics(equations, table, **{"loss": "by_state", **options})
    assert fit.converged
    return fit


def oral(t, times=(0,), ka=1.2, ke=0.25, V=8.0):
    since = np.maximum(t[:, None] - np.array(times), 0)
    return 100 * ka / V / (ka - ke) * (np.exp(-ke * since) - np.exp(-ka * since)).sum(axis=1)


@pytest.mark.parametrize(
    ("equation", "inputs"),
    [
        ("u", {"t": [0, 37, 37, 37.01, 37.01, 100], "u": [0, 0, 100, 100, 0, 0]}),
        ("u", {"t": [37, 37.01, 37.02], "u": [0, 100, 0]}),
        ("u", {"u": lambda t: 100.0 * (37 <= t < 37.01)}),
        ("100*(t > 37)*(t < 37.01)", None),
        ("100 if abs(t - 37) < 0.005 else 0", None),
        ("exp(-((t - 37)/0.01)**2)/0.017724538509", None),
    ],
)
def test_a_short_dose_is_not_skipped(equation, inputs):
    frame = dc.System({"x": equation}, inputs=["u"]).simulate([1], [0, 50, 100], inputs)
    np.testing.assert_allclose(frame["x"], [1, 2, 2], rtol=1e-6)


@pytest.mark.parametrize(
    ("equation", "start", "times", "end"),
    [
        ("1/(1 + exp(-20*(t - 50)))", 0, [0, 100], 50),
        ("1e15 - x", 0, [0, 1], 1e15 * (1 - np.exp(-1))),
        ("x", 1, [0, 100], np.exp(100)),
        ("-1e6*(x - 2)", 1, [1.7e9, 1.7e9 + 1], 2),
        ("-sqrt(x)", 1, [0, 5], 0),
    ],
)
def test_only_a_blow_up_stops_a_simulation(equation, start, times, end):
    assert dc.System({"x": equation}).simulate([start], times)["x"].iloc[1] == pytest.approx(end, 1e-6, 1e-8)


def test_simulations_on_threads_and_within_an_input(capfd):
    decay, filters = dc.System({"x": "-x"}), list(warnings.filters)
    with ThreadPoolExecutor(3) as pool:
        ends = list(pool.map(lambda first: decay.simulate([first], T)["x"].iloc[2], range(30)))
    np.testing.assert_allclose(ends, np.arange(30) / np.e, rtol=1e-7)
    inner = {"u": lambda t: decay.simulate([1], [0, t])["x"].iloc[1]}
    total = dc.System({"y": "u"}, inputs=["u"]).simulate([1], [0, 1], inner)["y"].iloc[1]
    assert total == pytest.approx(2 - 1 / np.e) and warnings.filters == filters and not capfd.readouterr().out


@settings(max_examples=4, deadline=None, derandomize=True)
@given(st.integers(-9, 9), st.integers(-9, 9), st.sampled_from([0.0, -50.0, 1e6]))
def test_units_and_the_origin_of_time_change_nothing(size, tick, origin):
    x = 50 / (1 + 24 * np.exp(-0.8 * T)) + np.random.default_rng(0).normal(size=len(T))
    plain = fitted(LOGISTIC, {"t": T, "x": x}).parameters.values()
    other = fitted(LOGISTIC, {"t": (T + origin) * 10.0**tick, "x": x * 10.0**size}).parameters.values()
    np.testing.assert_allclose(list(other), list(plain) * 10.0 ** np.array([-tick, size, size]), rtol=1e-4)


def test_an_epidemic_in_head_counts(rng):
    t = np.arange(0, 100.0, 3)
    ill = odeint(lambda s, _: [-4e-7 * s[0] * s[1], 4e-7 * s[0] * s[1] - 0.15 * s[1]], [1e6, 20], t)[:, 1]
    table = {"t": t, "I": rng.poisson(ill)}
    fit = fitted({"S": "-b*S*I", "I": "b*S*I - g*I"}, table, initial={"S": 1e6}, loss="poisson")
    assert fit.derived("b*1e6/g")["value"].item() == pytest.approx(0.4 / 0.15, rel=0.01)


def test_growth_from_a_start_far_below_the_noise(rng):
    for _ in range(3):
        fit = fitted(LOGISTIC, {"t": T, "x": 100 / (1 + 1e5 * np.exp(-2 * T)) + 2 * rng.normal(size=len(T))})
        assert (fit.parameters["r"], fit.parameters["K"]) == pytest.approx((2, 100), rel=0.2)


@pytest.mark.parametrize(
    ("equation", "x", "truth"),
    [
        ("-k*sqrt(x)", (2 - 0.2 * T) ** 2, {"k": 0.4}),
        ("-k*sqrt(x)", np.maximum(2 - 0.25 * T, 0) ** 2, {"k": 0.5}),
        ("-cbrt(x/c)", (9 - T / 3) ** 1.5, {"c": 8}),
        ("a*(t > on)", 1 + 2 * np.maximum(T - 4.2, 0), {"a": 2, "on": 4.2}),
    ],
)
def test_rates_without_a_slope_somewhere(equation, x, truth):
    found = fitted({"x": equation}, {"t": T, "x": x}).parameters
    assert {name: found[name] for name in truth} == pytest.approx(truth, rel=1e-4)


def test_a_switched_input_is_held_and_may_have_a_fitted_power():
    u = np.repeat([0, 2, 0, 3, 0, 2, 0], 3)
    table = {"t": T, "u": u, "x": 1 + np.append(0, np.cumsum(0.35 * u[:-1] ** 1.5))}
    fit = fitted({"x": "a*u**n"}, table, inputs=["u"])
    assert fit.parameters == pytest.approx({"a": 0.7, "n": 1.5, "x(0)": 1}, rel=1e-5)
    np.testing.assert_allclose(fit.simulate([1], T, {"u": u})["x"], table["x"], rtol=1e-5)
    assert fitted({"x": "a*u"}, table, inputs=["u"], hold=[]).system.hold == ()


def test_a_long_pause_between_rows():
    t = np.append(T, T + 50)
    assert fitted({"x": "-k*x"}, {"t": t, "x": np.cos(t)}, order=2).parameters["k"] == pytest.approx(1)


def test_relative_noise_over_six_decades(rng):
    x = 1e3 * np.exp(-1.4 * T + 0.05 * rng.normal(size=len(T)))
    fit = fitted(DECAY, {"t": T, "x": x}, loss="relative_error")
    assert fit.parameters["k"] == pytest.approx(-np.polyfit(T, np.log(x), 1)[0], rel=1e-4)


def test_starts_belong_to_a_time(rng):
    t = T[1:]
    equations, table = {"gut": "-ka*gut", "c": "ka*gut/V - ke*c"}, {"t": t, "c": oral(t)}
    with pytest.raises(ValueError, match="initial_time=0"):
        dc.fit_dynamics(equations, table, initial={"gut": 100, "c": 0})
    fit = fitted(equations, table, initial={"gut": 100, "c": 0}, initial_time=0)
    assert sorted([fit.parameters["ka"], fit.parameters["ke"]]) == pytest.approx([0.25, 1.2])
    assert list(fitted(DECAY, {"t": T + 2, "x": np.exp(-T)}).parameters) == ["k", "x(2)"]


def test_replicates_dates_durations_and_rows_without_a_time():
    hours = np.repeat(np.arange(12.0), 2)
    waits, x = pd.Series(pd.to_timedelta(hours, "h")).mask(hours == 5), 3 * np.exp(-0.2 * hours)
    for times in (waits, waits + pd.Timestamp("2024-03-01"), [f"{hour:.0f}:00:00" for hour in hours]):
        fit = fitted(DECAY, {"t": times, "x [mM]": x})
        assert fit.parameters["k"] == pytest.approx(0.2) and "The time is in hours" in fit.summary()
        np.testing.assert_allclose(fit.simulate([3], times[:6])["x"], x[:6], rtol=1e-6)


def test_repeated_doses_have_the_solutions_and_the_band_of_the_closed_form(rng, tmp_path):
    table = {"t": T[1:], "c": oral(T[1:], (0, 4.2)) + 0.1 * rng.normal(size=20)}
    doses = {"t": [0, 4.2], "state": "gut", "amount": 100}
    fit = fitted(ORAL, table, doses=doses, observed={"c": "A/V"}, initial={"gut": 0, "A": 0})
    text = (
        "100*ka/V/(ka - ke)*(exp(-ke*t) - exp(-ka*t) + (t > 4.2)*(exp(-ke*(t - 4.2)) - exp(-ka*(t - 4.2))))"
    )
    closed = dc.fit_formula(text, {"t": table["t"]}, table["c"], fit.parameters, loss="squared_error")
    band = fit.simulate([0, 0], T, level=0.9)[["c_lower", "c_upper"]].T
    np.testing.assert_allclose(band, closed.confidence_interval({"t": T}, 0.9), atol=1e-4)
    assert any(own["ka"] == pytest.approx(fit.parameters["ke"], 1e-3) for own in fit.other_solutions)
    assert "Another solution fits as well" in fit.summary()
    fit.system.save(tmp_path / "s.json")
    pd.testing.assert_frame_equal(
        dc.System.load(tmp_path / "s.json").simulate([0, 0], T), fit.simulate(None, T)
    )


def test_the_sample_with_doses_opens():
    system = dc.System.load(SAMPLES / "system-v2.json")
    np.testing.assert_allclose(system.simulate([0, 0], T, {"u": 0})["c"], oral(T, (0, 6)), rtol=1e-6)
    assert system.hold == ("u",) and system.clock.unit == "hours"


def test_constants_by_run():
    table = pd.concat(pd.DataFrame({"t": T, "x": 3 * np.exp(-k * T), "run": k}) for k in (0.2, 0.5))
    fit = fitted(DECAY, table, run="run", by_run=["k"], initial={"x": 3})
    assert fit.parameters == pytest.approx({"k[0.2]": 0.2, "k[0.5]": 0.5})
    assert fit.simulate([1], [0, 2], run=0.5)["x"].iloc[1] == pytest.approx(1 / np.e)
    with pytest.raises(ValueError, match="Name one"):
        fit.simulate([1], [0, 2])


@pytest.mark.parametrize("arguments", [["sigma"], ["censored"], ["sigma", "censored"]])
def test_known_errors_and_limits_are_those_of_the_closed_form(rng, arguments):
    x = np.maximum(3 * np.exp(-0.4 * T) + 0.1 * rng.normal(size=len(T)), 0.3)
    stated = {name: {"sigma": 0.1 + T / 100, "censored": -1 * (x == 0.3)}[name] for name in arguments}
    fit = fitted(DECAY, {"t": T, "x": x}, loss=None, **{name: {"x": own} for name, own in stated.items()})
    closed = dc.fit_formula("a*exp(-k*t)", {"t": T}, x, **stated)
    np.testing.assert_allclose(fit.to_frame().iloc[::-1, :2], closed.to_frame().iloc[:, :2], rtol=1e-3)


def test_a_fit_that_cannot_follow_the_data_has_not_converged():
    with pytest.warns(UserWarning, match="has not converged"):
        assert not dc.fit_dynamics(DECAY, {"t": T, "x": 3 + np.sin(T)}, loss="by_state").converged


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"doses": {"t": 1, "state": "y", "amount": 1}}, "state of a dose 'y'"),
        ({"doses": {"t": 1, "state": "x"}}, "no 'amount'"),
        ({"observed": {"c": "B/V"}}, "unknown names B, V"),
        ({"observed": {"d": "x/V"}}, "no column 'd'"),
        ({"run": "late"}, "Nothing is measured in run"),
        ({"by_run": ["k"]}, "by_run needs run"),
        ({"initial_time": 1}, "after the first row"),
        ({"sigma": {"x": 0}}, "must be positive"),
    ],
)
def test_impossible_experiments_are_refused(options, cause):
    with pytest.raises(ValueError, match=cause):
        dc.fit_dynamics(DECAY, {"t": T, "x": np.where(T > 8, np.nan, T), "c": T, "late": T > 8}, **options)


def test_named_systems_are_compared(rng):
    table = {"t": T, "x": 3 * np.exp(-0.4 * T) + 0.03 * rng.normal(size=len(T))}
    systems = {"second": {"x": "-k*x**2"}, "any": {"x": "-k*x - c"}, "first": DECAY, "again": {"x": "-x/tau"}}
    ranking = dc.compare_dynamics(systems, table, bounds={"tau": (0, None)})
    assert list(ranking.index[2:]) == ["any", "second"] and list(ranking["parameters"]) == [2, 2, 3, 2]
    assert ranking["probability"]["first"] == pytest.approx(ranking["probability"]["again"], rel=1e-3)


def test_an_experiment_on_the_command_line(tmp_path, capsys, monkeypatch):
    monkeypatch.chdir(tmp_path)
    c = [f"{value:.3f}" if value > 3 else "<3" for value in oral(2 * T[1:], (0, 6))]
    pd.DataFrame({"t": 2 * T[1:], "C [mg/L]": c}).to_csv("t.csv", index=False)
    pd.DataFrame({"t": [0, 6], "state": "gut", "amount": 100}).to_csv("d.csv", index=False)
    flags = (
        "--observed c=A/V --doses d.csv --initial gut=0 A=0 --initial-time 0 --sigma c=0.01 --report r.html"
    )
    equations = [f"{state}={text}" for state, text in ORAL.items()]
    arguments = ["dynamics", "t.csv", "--time", "t", *flags.split()]
    assert main([*arguments, "--equations", *equations, "--derived", "clearance=ke*V"]) == 0
    assert "clearance = 2.00" in capsys.readouterr().out and "<img" in (tmp_path / "r.html").read_text()
    assert main(arguments) == 2 and "--equations" in capsys.readouterr().err


def test_a_template_on_the_command_line(tmp_path, capsys):
    pd.DataFrame({"t": T, "x": 1 / (0.5 + 0.3 * T)}).to_csv(path := tmp_path / "t.csv", index=False)
    flags = "--time t --template x=-x*f(x) --initial x=2 --max-evaluations 100 --jobs 1 --quiet"
    assert main(["dynamics", str(path), *flags.split()]) == 0 and "0.3*x" in capsys.readouterr().out


def test_a_system_without_unknowns_has_a_summary(rng):
    table = {"t": T, "x": np.exp(-T) + 0.01 * rng.normal(size=len(T))}
    assert "on 21 degrees of freedom" in fitted({"x": "-x"}, table, initial={"x": 1}).summary()


def test_rates_that_can_be_swapped_are_told_apart_once_one_differs_by_run():
    t, rates = np.array([0.5, 1, 2, 3, 5, 8, 12, 24]), {"a": 0.1, "b": 0.2, "c": 0.3}
    table = pd.concat(pd.DataFrame({"t": t, "s": s, "c": oral(t, ke=k).round(2)}) for s, k in rates.items())
    options = {"observed": {"c": "A/V"}, "initial": {"gut": 100, "A": 0}, "initial_time": 0}
    fit = fitted(ORAL, table, run="s", by_run=["ke"], **options)
    expected = {"ka": 1.2, "V": 8.0} | {f"ke[{s}]": k for s, k in rates.items()}
    assert {name: fit.parameters[name] for name in expected} == pytest.approx(expected, rel=0.01)


def test_a_short_pulse_on_a_varying_baseline_and_a_dose_that_misses_a_row_by_rounding_count():
    table = {"t": T, "u": np.ones(21), "x": 10 * (1 - np.exp(-0.1 * T))}
    system = fitted({"x": "u - k*x"}, table, inputs=["u"]).system
    pulsed = system.simulate({"x": 0}, [0, 100], inputs={"u": lambda t: 0.01 * t + 50 * (73.3 < t < 73.32)})
    assert pulsed["x"].iloc[-1] == pytest.approx(9 + np.exp(-10) + np.exp(-2.669), rel=1e-4)
    dose = {"t": [0.1 * 3], "state": "x", "amount": 1}
    assert system.simulate({"x": 0}, [0, 0.3, 0.6], inputs={"u": 0}, doses=dose)["x"].iloc[1] == 1


@pytest.mark.parametrize("option", [{"doses": {"t": [4], "state": "x", "amount": 4}}, {"initial_time": 0}])
def test_numbers_are_refused_as_times_beside_dates(option):
    table = {"t": pd.Timestamp("2026-03-10 20:00") + pd.to_timedelta(T, "h"), "x": np.exp(-0.3 * T)}
    with pytest.raises(ValueError, match="must be dates too"):
        dc.fit_dynamics(DECAY, table, **option)


def test_a_pulse_is_found_however_slow_the_machine(monkeypatch):
    ticks = iter(range(10**9))
    for clock in ("thread_time", "process_time"):
        monkeypatch.setattr(time, clock, lambda: float(next(ticks)))
    inputs = {"u": lambda t: 0.01 * t + 100 * (73.3 < t < 73.31)}
    frame = dc.System({"x": "u"}, inputs=["u"]).simulate([0], [0, 100], inputs)
    assert frame["x"].iloc[1] == pytest.approx(51)


def test_spikes_that_fall_between_the_rows(rng):
    t = np.linspace(0, 36, 25)
    x, y = odeint(lambda s, _: [s[1], 10 * (1 - s[0] ** 2) * s[1] - s[0]], [2, 0], t, mxstep=10**5).T
    table = {"t": t, "x": x + 0.01 * rng.normal(size=25), "y": y + 0.01 * rng.normal(size=25)}
    fit = fitted({"x": "y", "y": "mu*(1 - x**2)*y - x"}, table)
    assert fit.parameters["mu"] == pytest.approx(10, rel=0.01)


@pytest.mark.parametrize(("wave", "truth"), [("sin(w*t)", 5.1), ("sin(2*pi*t/w)", 2 * np.pi / 5.1)])
def test_the_frequency_of_a_forcing_is_found_and_is_no_alias(rng, wave, truth):
    t = np.linspace(0, 15, 100)
    x = np.exp(-0.5 * t) + 1.5 * (0.5 * np.sin(5.1 * t) - 5.1 * np.cos(5.1 * t)) / (0.5**2 + 5.1**2)
    found = fitted({"x": f"a*{wave} - k*x"}, {"t": t, "x": x + 0.03 * rng.normal(size=len(t))}).parameters
    assert (found["a"], found["w"]) == pytest.approx((1.5, truth), rel=0.03)


def test_the_better_of_two_rates_that_can_nearly_be_swapped_is_fitted(rng):
    """The gut is measured too, but so roughly that the worse optimum leaves no pattern."""
    t = np.linspace(0.25, 12, 40)
    table = {"t": t, "c": oral(t) + 0.1 * rng.normal(size=40), "g": 100 * np.exp(-1.2 * t)}
    table["g"] += 25 * rng.normal(size=40)
    options = {"observed": {"c": "A/V", "g": "gut"}, "initial": {"gut": 100, "A": 0}, "initial_time": 0}
    fit = fitted(ORAL, table, start={"ka": 0.25, "ke": 1.2, "V": 1.7}, **options)
    assert fit.parameters == pytest.approx({"ka": 1.2, "ke": 0.25, "V": 8}, rel=0.05)
    assert fit.other_solutions == []


def test_a_clearly_better_optimum_is_never_said_to_fit_as_well(rng):
    y = np.sin(2 * T) + 0.05 * rng.normal(size=len(T))
    fit = dc.fit_formula("a*sin(w*t)", {"t": T}, y, {"a": 0.2, "w": 2.8}, bounds={"w": (0, 4)}, restarts=0)
    assert re.search(warning := r"local optimum.* clearly better one: .*w = (2\.00|1\.99)", fit.summary())
    with pytest.warns(UserWarning, match=warning):
        assert not any(own["w"] == pytest.approx(2, rel=0.01) for own in fit.other_solutions)


@pytest.mark.parametrize(
    ("cells", "fault"),
    [
        (["01/02/2024", "02/03/2024", "03/04/2024"], "in two ways"),
        (["13/02/50", "14/02/50", "15/02/50"], "either century"),
        (["23:40", "23:50", "0:00"], "past midnight"),
        (["13/02/2024", "14/02/2024", "2024-02-15"], "no date in the column's format"),
    ],
)
def test_unclear_dates_are_refused_with_advice_for_python(cells, fault):
    with pytest.raises(ValueError, match=f"Column 'day' .*{fault}.*pandas.to_datetime") as refusal:
        dc.fit_dynamics(DECAY, {"day": cells, "x": [3, 2, 1]}, "day")
    assert "--" not in str(refusal.value)
