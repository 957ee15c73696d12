"""How often each kind of interval holds the truth at level 0.9, by simulation, under every kind of noise. It resumes.

python benchmarks/intervals.py stated|fit_formula|fit_dynamics|search|slope|only_drift [--runs 300] [--noises ...] [--rows ...]

"stated" tells `fit_formula` what the noise is; its biases are in percent of a standard error.
The next three get only the data, which follow a decay.
"slope" fits a line with `time`, and "only_drift" counts the searches that find a constant in pure drift.
"""

import argparse
import json
import warnings
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.special import expit

import deap_conls as dc

LEVEL, TRUTH = 0.9, {"a": 1.5, "b": 0.5}
# One in each third of the range.
NEW = np.array([0.5, 1.5, 2.5])


def log_squares(y, predictions):
    return np.mean((np.log(y) - np.log(predictions)) ** 2)


def drifting(rng, rows, correlation=0.6):
    noise = rng.normal(size=rows)
    for i in range(1, rows):
        noise[i] = correlation * noise[i - 1] + (1 - correlation**2) ** 0.5 * noise[i]
    return noise


def normal(rng, mean):
    return mean + 0.5 * rng.normal(size=len(mean))


def with_drift(rng, mean):
    return mean + 0.5 * drifting(rng, len(mean))


def log_normal(rng, mean):
    return mean * np.exp(0.1 * rng.normal(size=len(mean)))


# How each draws targets around a mean, and the arguments of the fit.
NOISES = {
    "squared_error": (normal, {}),
    "sigma": (normal, {"sigma": 0.5}),
    "weights": (normal, {}),
    "absolute_error": (
        lambda rng, mean: mean + 0.4 * rng.laplace(size=len(mean)),
        {"loss": "absolute_error"},
    ),
    "relative_error": (log_normal, {"loss": "relative_error"}),
    "robust": (lambda rng, mean: mean + 0.4 * rng.standard_t(3, len(mean)), {"loss": "robust"}),
    "poisson": (lambda rng, mean: rng.poisson(mean), {"loss": "poisson"}),
    "overdispersed": (lambda rng, mean: rng.negative_binomial(mean / 2, 1 / 3), {"loss": "poisson"}),
    "log_loss": (lambda rng, mean: 1.0 * (rng.random(len(mean)) < expit(mean)), {"loss": "log_loss"}),
    "function": (log_normal, {"loss": log_squares}),
    "time": (with_drift, {"time": "t"}),
    "censored": (normal, {}),
    "sigma_x": (normal, {"sigma": 0.5, "sigma_x": {"x": 0.1}}),
    "censored+sigma": (normal, {"sigma": 0.5}),
    "censored+sigma_x": (normal, {"sigma_x": {"x": 0.1}}),
    "relative_error+sigma_x": (log_normal, {"loss": "relative_error", "sigma_x": {"x": 0.1}}),
    "time+censored": (with_drift, {"time": "t"}),
    "time+sigma_x": (with_drift, {"time": "t", "sigma_x": {"x": 0.1}}),
}


def holds(bounds, truth):
    return float(np.mean((bounds[0] <= truth) & (truth <= bounds[1])))


def stated(noise, rows, rng, _):
    draw, options = NOISES[noise]
    x = np.linspace(0, 3, rows)
    formula = "a - 2*b*x" if noise == "log_loss" else "exp(a + b*x)"
    a, b = TRUTH.values()
    mean, new_mean = (a - 2 * b * at if noise == "log_loss" else np.exp(a + b * at) for at in (x, NEW))
    y, fresh = draw(rng, mean), np.concatenate([draw(rng, new_mean[[k]]) for k in range(len(NEW))])
    seen, new_seen = x, NEW
    if noise == "weights":
        weights = rng.uniform(0.3, 3, rows)
        y, options = mean + (y - mean) * np.sqrt(weights.mean() / weights), {"sample_weight": weights}
    if "censored" in noise:
        options, y = options | {"censored": -1 * (y < 6.5)}, np.maximum(y, 6.5)
    if "sigma_x" in noise:
        seen, new_seen = (values + 0.1 * rng.normal(size=len(values)) for values in (x, NEW))
    fit = dc.fit_formula(
        formula, {"x": seen, "t": x}, y, TRUTH, restarts=0, **({"loss": "squared_error"} | options)
    )

    summary = fit.summary()
    result = {
        "parameters": holds(
            np.transpose(list(fit.parameter_intervals(LEVEL).values())), np.array(list(TRUTH.values()))
        ),
        "curve": holds(fit.confidence_interval({"x": NEW}, LEVEL), new_mean),
        "said to be rough": "rough" in summary,
        "pattern seen": "show a pattern" in summary,
        **{
            f"bias of {name}": (fit.parameters[name] - TRUTH[name]) / fit.standard_errors[name]
            for name in TRUTH
        },
    }
    if noise != "log_loss":
        result["new row"] = holds(fit.prediction_interval({"x": new_seen}, LEVEL), fresh)
        found = fit.inverse(fresh, LEVEL)
        truths = new_seen[found.index]
        result["inverse"] = (
            ((found["lower"] <= truths) & (truths <= found["upper"])).groupby(level=0).any().mean()
        )
    return result


DECAY = {"A": 20.0, "k": 0.7}
FRESH = np.linspace(0, 4, 90)
# How each draws targets around a mean. No fit is told which it is.
UNSTATED = {
    "constant": normal,
    "relative": lambda rng, mean: mean * (1 + 0.1 * rng.normal(size=len(mean))),
    "counts": lambda rng, mean: rng.poisson(mean),
    "overdispersed": lambda rng, mean: rng.negative_binomial(4, 4 / (4 + mean)),
    "heavy-tailed": NOISES["robust"][0],
    "drift": lambda rng, mean: mean + 0.5 * drifting(rng, len(mean), 0.8),
    "slow drift": lambda rng, mean: (
        mean + 0.5 * drifting(rng, len(mean), 0.95) + 0.25 * rng.normal(size=len(mean))
    ),
    "replicates": normal,
}


def decay(t):
    return DECAY["A"] * np.exp(-DECAY["k"] * t)


def measured(noise, t, rng):
    """The targets, and for means of 3 to 12 replicates those numbers."""
    y = UNSTATED[noise](rng, decay(t))
    if noise != "replicates":
        return y, None
    replicates = rng.integers(3, 13, len(t))
    return decay(t) + (y - decay(t)) / np.sqrt(replicates), replicates


def new_rows(noise, rng, interval):
    """Of a new series, in each third of the range."""
    y, weights = measured(noise, FRESH, rng)
    lower, upper = interval(weights)
    by_third = ((lower <= y) & (y <= upper)).reshape(3, -1).mean(axis=1)
    return {"new row": by_third.mean(), **dict(zip(("early", "middle", "late"), by_third, strict=True))}


def constants(fit, truths):
    intervals = fit.parameter_intervals(LEVEL)
    return {label: holds(intervals[name], DECAY[label]) for label, name in truths.items()}


def known_form(noise, rows, rng, _):
    t = np.linspace(0, 4, rows)
    y, weights = measured(noise, t, rng)
    fit = dc.fit_formula("A*exp(-k*t)", {"t": t}, y, DECAY, sample_weight=weights)
    new = new_rows(noise, rng, lambda weights: fit.prediction_interval({"t": FRESH}, LEVEL, weights))
    return constants(fit, {"A": "A", "k": "k"}) | new


def known_system(noise, rows, rng, _):
    t = np.linspace(0, 4, rows)
    fit = dc.fit_dynamics({"x": "-k*x"}, {"t": t, "x": measured(noise, t, rng)[0]})
    return constants(fit, {"A": "x(0)", "k": "k"})


def search(noise, rows, rng, options):
    t = np.linspace(0, 4, rows)
    regressor = dc.SymbolicRegressor(max_evaluations=options.evaluations).fit(
        {"t": t}, *measured(noise, t, rng)
    )
    return new_rows(noise, rng, lambda _: regressor.predict_interval({"t": FRESH}, LEVEL))


def slope(noise, rows, rng, _):
    t = np.arange(float(rows))
    fit = dc.fit_formula("a + b*t", {"t": t}, UNSTATED[noise](rng, 0.01 * t), time="t")
    return {f"at {level}": holds(fit.parameter_intervals(level)["b"], 0.01) for level in (LEVEL, 0.95)}


def only_drift(axis, rows, rng, options):
    times = 1900 + np.arange(rows) if axis == "years" else pd.date_range("2020-01-01", periods=rows)
    regressor = dc.SymbolicRegressor(max_evaluations=options.evaluations)
    regressor.fit(pd.DataFrame({axis: times}), 10 + drifting(rng, rows, 0.8))
    return {"a constant": not regressor.model_.variables, "drift": regressor.noise_.correlation > 0}


# Each with its noises and its numbers of rows. A system takes no weights.
FITS = {
    "stated": (stated, list(NOISES), (8, 30, 300)),
    "fit_formula": (known_form, list(UNSTATED), (30, 300)),
    "fit_dynamics": (known_system, [noise for noise in UNSTATED if noise != "replicates"], (30, 300)),
    "search": (search, list(UNSTATED), (30, 300)),
    "slope": (slope, ["drift", "slow drift"], (100, 300)),
    "only_drift": (only_drift, ["years", "dates"], (60, 150)),
}


def runs_of(noise, rows, options):
    """Each run has its own seed, and a line in a file."""
    path = Path(options.results) / f"{options.fit}-{noise}-{rows}.jsonl"
    path.parent.mkdir(parents=True, exist_ok=True)
    done = list(map(json.loads, path.read_text().splitlines())) if path.exists() else []
    for run in range(len(done), options.runs):
        done.append(FITS[options.fit][0](noise, rows, np.random.default_rng([rows, run]), options))
        with path.open("a") as file:
            print(json.dumps(done[-1]), file=file)
    return pd.DataFrame(done)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("fit", choices=list(FITS))
    parser.add_argument("--runs", type=int, default=300)
    parser.add_argument("--noises", nargs="+", choices=[*NOISES, *UNSTATED, "years", "dates"])
    parser.add_argument("--rows", nargs="+", type=int)
    parser.add_argument("--evaluations", type=int, default=1000, help="of each search")
    parser.add_argument("--results", default="results/intervals")
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    _, noises, sizes = FITS[options.fit]
    table = {}
    for noise in options.noises or noises:
        for rows in options.rows or sizes:
            runs = runs_of(noise, rows, options)
            table[noise, rows] = {"runs": len(runs), **(100 * runs.mean())}
    print(pd.DataFrame(table).T.to_string(float_format="{:.0f}".format, na_rep=""))


if __name__ == "__main__":
    main()
