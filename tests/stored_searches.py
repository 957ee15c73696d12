"""The calls that made the checkpoints `samples/search-NAME-RELEASE.json`.

To add those of a release, run this file on it: `python tests/stored_searches.py RELEASE [NAME ...]`.
Those of a53392a were saved without the pending jobs and the local search's archives, which take a megabyte.
"""

import sys
from pathlib import Path

import numpy as np
import pandas as pd

import deap_conls as dc

ROW = np.arange(48)
A, B = 1 + ROW / 16, 1 + ROW * 29 % 48 / 24
WIGGLE = (ROW * ROW * 37 % 101 - 50) / 50  # stands for noise, and is the same with any version of NumPy
TABLE = pd.DataFrame({"a": A, "b": B})
COUNTS = 1 + ROW % 3


def regressor(X, y, arguments=None, **measurements):
    return dc.SymbolicRegressor, arguments or {}, (X, np.round(y, 4)), measurements


# Each has the estimator, its arguments, and the positional and named arguments of `fit`.
SEARCHES = {
    "template": regressor(
        TABLE, 2 * A / (1 + B * B) + np.sin(3 * A) + 0.01 * WIGGLE, {"template": "a*f(b) + g(a)"}
    ),
    "groups": regressor(
        TABLE[["a"]].assign(g=np.resize(["p", "q", "r"], 48)),
        COUNTS * np.exp(-0.8 * A) + 0.002 * WIGGLE,
        {"group": "g"},
    ),
    "classes": (
        dc.SymbolicClassifier,
        {},
        (TABLE, np.digitize(A * B + WIGGLE / 2, [3.5, 6])),
        {"sample_weight": COUNTS},
    ),
    "targets": regressor(TABLE, pd.DataFrame({"p": A / B, "q": A * A + B}).add(0.01 * WIGGLE, axis=0)),
    "relative": regressor(TABLE[["a"]], np.exp(2.5 * A) * (1 + 0.05 * WIGGLE)),
    # Whole weights, equal rows, a gap, and a column far from zero.
    "weights": regressor(
        pd.DataFrame({"b": np.where(ROW == 5, np.nan, B), "year": 2000.0 + ROW}).iloc[ROW % 40],
        (np.sin(0.3 * ROW) + 0.01 * WIGGLE)[ROW % 40],
        sample_weight=COUNTS,
    ),
    "dynamics": (
        dc.DynamicsRegressor,
        {},
        (pd.DataFrame({"t": ROW / 8, "x": np.round(5 / (1 + 9 * np.exp(-ROW / 8)) + 0.005 * WIGGLE, 4)}),),
        {},
    ),
}
# No release has had thresholds, so this one made `samples/*-thresholds-v4.json`. Its checkpoint's cache was emptied.
THRESHOLDS = regressor(TABLE, np.where(A < 2.4, 2 * B, 9 - A) + 0.02 * WIGGLE)
EVALUATIONS = 250


def fitted(name, **changes):
    kind, arguments, data, measurements = THRESHOLDS if name == "thresholds" else SEARCHES[name]
    arguments = {"max_evaluations": EVALUATIONS, "max_length": 20} | arguments | changes
    return kind(**arguments).fit(*data, **measurements)


if __name__ == "__main__":
    for name in sys.argv[2:] or SEARCHES:
        path = Path(__file__).parent / "samples" / f"search-{name}-{sys.argv[1]}.json"
        estimator = fitted(name, checkpoint=path)
        print(name, getattr(estimator, "model_", None) or estimator.system_, getattr(estimator, "noise_", ""))
