"""How often 90% intervals cover a line's intercept, its slope and new rows, under Huber's loss and the quantile loss.

python benchmarks/piecewise_losses.py --draws 300
"""

import argparse
import warnings

import numpy as np
from scipy import stats

import deap_conls as dc

# The noise's distribution, and its size at x. It is linear in x, so every quantile is a line.
NOISES = {
    "normal": (stats.norm, (0.5, 0.0)),
    "t(3)": (stats.t(3), (0.5, 0.0)),
    "growing": (stats.norm, (0.05, 0.5)),
}


def coverage(loss, noise, rows, draws):
    """Of the intercept, of the slope, and of new rows."""
    (distribution, sizes), rng = NOISES[noise], np.random.default_rng(0)
    truth = np.array([1, 2]) + np.array(sizes) * (0 if loss == "huber" else distribution.ppf(loss[1]))
    hits = []
    for _ in range(draws):
        x = rng.uniform(0, 4, 2 * rows)
        y = 1 + 2 * x + (sizes[0] + sizes[1] * x) * distribution.rvs(size=2 * rows, random_state=rng)
        fit = dc.fit_formula("a + b*x", {"x": x[:rows]}, y[:rows], {"a": 1, "b": 2}, loss=loss, restarts=0)
        table, (lower, upper) = fit.to_frame(0.9), fit.model.predict_interval({"x": x[rows:]})
        inside = np.mean((lower <= y[rows:]) & (y[rows:] <= upper))
        hits.append([*((table["lower"] <= truth) & (truth <= table["upper"])), inside])
    return " / ".join(f"{100 * share:.0f}" for share in np.mean(hits, axis=0))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--draws", type=int, default=300)
    parser.add_argument("--rows", type=int, nargs="+", default=[50, 300])
    parser.add_argument("--noises", nargs="+", choices=NOISES, default=list(NOISES))
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    for loss in ("huber", ("quantile", 0.5), ("quantile", 0.9)):
        for rows in options.rows:
            shares = {noise: coverage(loss, noise, rows, options.draws) for noise in options.noises}
            print(
                loss,
                f"{rows} rows:",
                ", ".join(f"{noise} {share}" for noise, share in shares.items()),
                flush=True,
            )
