"""Every two ways to describe an experiment work together, and give back the constants of x' = a*u - k*x.

The measurements come from the solution in closed form. Each argument changes them, so a fit that ignored it would miss.
"""

from itertools import combinations

import numpy as np
import pandas as pd
import pytest

import deap_conls as dc

ARGUMENTS = ("initial_time", "doses", "observed", "by_run", "hold", "sigma", "censored", "level")
GAIN, START, DOSE_TIME, DOSE, LIMIT = 0.8, 5.0, 4.0, 3.0, 2.1
TIMES = np.arange(10.0)
NOISE = 0.002


def true_states(k, inputs, arguments):
    """From each row to the next, under an input that is constant there."""
    states = [START]
    for time, u in zip(TIMES[1:], inputs, strict=False):
        level = GAIN * u / k
        dose = DOSE * ("doses" in arguments and time == DOSE_TIME)
        states.append(level + (states[-1] - level) * np.exp(-k) + dose)
    return np.array(states)


def experiment(arguments, rng):
    """The table, the arguments for it, the true constants, and the last run's true states."""
    rates = {"A": 0.5, "B": 0.7} if "by_run" in arguments else {"A": 0.5}
    # No two steps are alike, so this input is not held unless the user says so.
    inputs = np.append([1, 1], np.linspace(1.2, 0.3, 8)) if "hold" in arguments else np.ones(len(TIMES))
    states = {run: true_states(k, inputs, arguments) for run, k in rates.items()}
    table = pd.concat(
        pd.DataFrame({"t": TIMES, "run": run, "u": inputs, "x": x}) for run, x in states.items()
    )
    options, measured = {"run": "run", "inputs": ["u"], "initial": {"x": START}}, "x"
    truth = {"a": GAIN} | ({f"k[{run}]": k for run, k in rates.items()} if len(rates) > 1 else {"k": 0.5})
    table["x"] += NOISE * rng.normal(size=len(table))
    if "censored" in arguments:
        table["side"], table["x"] = -1 * (table["x"] < LIMIT), table["x"].clip(lower=LIMIT)
        assert table["side"].any()
    if "sigma" in arguments:
        table["error"] = np.where(table["t"] == 2, 10.0, NOISE)
        table["x"] += table["t"] == 2
    if "observed" in arguments:
        table["c"], measured = table.pop("x") / 2, "c"
        options["observed"], truth["V"] = {"c": "x/V"}, 2.0
    if "initial_time" in arguments:
        table = table[table["t"] > 0]
    stated = {
        "initial_time": 0,
        "doses": {"t": DOSE_TIME, "state": "x", "amount": DOSE},
        "by_run": ["k"],
        "hold": ["u"],
        "sigma": {measured: "error"},
        "censored": {measured: "side"},
    }
    options |= {name: stated[name] for name in arguments if name in stated}
    return table, options, truth, states[table["run"].iloc[-1]]


def assert_band_holds(fit, run, states):
    frame = fit.simulate(None, TIMES[1:], run=run, level=0.999)
    assert ((frame["x_lower"] < states[1:]) & (states[1:] < frame["x_upper"])).all()
    assert (frame["x_upper"] - frame["x_lower"]).max() < 0.2


@pytest.mark.parametrize("arguments", list(combinations(ARGUMENTS, 2)), ids="+".join)
def test_two_arguments_give_the_true_constants(arguments, rng):
    table, options, truth, states = experiment(arguments, rng)
    fit = dc.fit_dynamics({"x": "a*u - k*x"}, table, loss="by_state", **options)
    assert fit.converged and fit.parameters == pytest.approx(truth, rel=0.01)
    if "level" in arguments:
        assert_band_holds(fit, table["run"].iloc[-1], states)


def test_a_template_with_a_start_before_the_first_row_has_a_band_and_takes_new_doses(rng):
    """Of the other arguments, a search has only these."""
    table, options, _, states = experiment(["initial_time"], rng)
    found = dc.DynamicsRegressor(template={"x": "a*u - x*f(x)"}, max_evaluations=100, **options).fit(table)
    assert found.fit_.parameters["a"] == pytest.approx(GAIN, rel=0.01)
    assert_band_holds(found, "A", states)
    dosed = found.simulate(None, TIMES, doses={"t": DOSE_TIME, "state": "x", "amount": DOSE})
    np.testing.assert_allclose(dosed["x"], true_states(0.5, np.ones(len(TIMES)), ["doses"]), rtol=0.01)
