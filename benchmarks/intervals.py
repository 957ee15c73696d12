"""How often each kind of interval holds the truth at level 0.9, by simulation, under every kind of noise.

python benchmarks/intervals.py [--runs 300] [--noises ...]
"""

import argparse
import warnings

import numpy as np
import pandas as pd
from scipy.special import expit

import deap_conls as dc

LEVEL, ROWS, TRUTH = 0.9, (8, 30, 300), {"a": 1.5, "b": 0.5}
# One in each third of the range.
NEW = np.array([0.5, 1.5, 2.5])


def log_squares(y, predictions):
    return np.mean((np.log(y) - np.log(predictions)) ** 2)


def drifting(rng, rows):
    noise = rng.normal(size=rows)
    for i in range(1, rows):
        noise[i] = 0.6 * noise[i - 1] + 0.8 * noise[i]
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


def one_run(noise, rows, rng, with_inverse):
    (draw, options), x = NOISES[noise], np.linspace(0, 3, rows)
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
    fit = dc.fit_formula(formula, {"x": seen, "t": x}, y, TRUTH, restarts=0, **options)

    def holds(bounds, truth):
        return np.mean((bounds[0] <= truth) & (truth <= bounds[1]))

    result = {
        "parameters": holds(
            np.transpose(list(fit.parameter_intervals(LEVEL).values())), np.array(list(TRUTH.values()))
        ),
        "curve": holds(fit.confidence_interval({"x": NEW}, LEVEL), new_mean),
        "said to be rough": "rough" in fit.summary(),
    }
    if noise != "log_loss":
        result["new row"] = holds(fit.prediction_interval({"x": new_seen}, LEVEL), fresh)
    if noise != "log_loss" and with_inverse:
        found = fit.inverse(fresh, LEVEL)
        truths = new_seen[found.index]
        result["inverse"] = (
            ((found["lower"] <= truths) & (truths <= found["upper"])).groupby(level=0).any().mean()
        )
    return result


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=300)
    parser.add_argument("--noises", nargs="+", default=list(NOISES), choices=list(NOISES))
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    print(
        "| Noise | Rows | Parameters | Curve | New row | Inverse | Called rough |\n|---|---|---|---|---|---|---|"
    )
    for noise in options.noises:
        for rows in ROWS:
            rng = np.random.default_rng(rows)
            shares = pd.DataFrame(
                [one_run(noise, rows, rng, run % 2 == 0) for run in range(options.runs)]
            ).mean()
            cells = [
                f"{100 * shares[k]:.0f}" if k in shares else ""
                for k in ("parameters", "curve", "new row", "inverse", "said to be rough")
            ]
            print(f"| {noise} | {rows} | {' | '.join(cells)} |", flush=True)


if __name__ == "__main__":
    main()
