"""Each value of each argument meets each value of every other, and the stated error is checked on new points."""

from itertools import combinations, product

import numpy as np
import pandas as pd
import pytest
from compiled import compiled

import deap_conls as dc

VALUES = {
    "source": ("function", "table"),
    "goal": ({"max_error": 1e-3}, {"max_cost": 9}),
    "error": ("relative", "absolute"),
    "norm": ("max", "rms"),
    "costs": ("count", {"div": 2}),
    "dtype": ("float64", "float32"),
    "functions": ("add,mul", "add,mul,div,log,threshold"),
    "inputs": (1, 2),
    "checkpoint": (None, "run.json"),
    "sign": (1, -1),
}
# Any two of these ten columns of six rows show all four pairs of values.
ROWS = [[int(row in ones) for ones in combinations(range(1, 6), 3)] for row in range(6)]


def test_the_cases_hold_every_pair():
    for first, second in combinations(range(len(VALUES)), 2):
        assert {(row[first], row[second]) for row in ROWS} == set(product((0, 1), repeat=2))


@pytest.mark.parametrize("row", ROWS, ids=lambda row: "".join(map(str, row)))
def test_the_stated_error_holds(row, tmp_path):
    case = {name: values[k] for (name, values), k in zip(VALUES.items(), row, strict=True)}
    source, goal, sign, inputs = (case.pop(name) for name in ("source", "goal", "sign", "inputs"))
    case["checkpoint"] = case["checkpoint"] and tmp_path / case["checkpoint"]

    def function(x, y=1.0):
        return sign * np.sqrt(1 + x * y)

    X = pd.DataFrame(np.random.default_rng(0).uniform(1, 2, (400, inputs)), columns=["x", "y"][:inputs])
    X = X.astype(np.float32).astype(float)
    given = (function, dict.fromkeys(X, (1, 2))) if source == "function" else (function(**X), X)
    result = dc.approximate(*given, **goal, **case, max_evaluations=1, max_calls=500)
    assert result.is_met and result.max_error < 0.01
    (code,) = compiled("c", [result.model], case["dtype"])
    for values in (code(X), result.model.predict(X)):
        errors = np.abs(values - function(**X)) / (
            np.abs(function(**X)) if case["error"] == "relative" else 1
        )
        measured = errors.max() if case["norm"] == "max" else np.sqrt(np.mean(errors**2))
        # The root mean square of 400 random points is itself known to some 5%.
        assert measured <= (1.001 if case["norm"] == "max" else 1.15) * result.max_error
