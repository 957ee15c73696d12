"""SRBench parses a method's text with sympy, and scores the estimator's predictions. The two must agree."""

import runpy

import numpy as np
import pandas as pd
import pytest
import sympy
from helpers import ROOT
from sklearn.base import clone

ENTRY = runpy.run_path(str(ROOT / "benchmarks" / "srbench" / "regressor.py"))


@pytest.mark.parametrize("has_names", [True, False])
def test_the_parsed_text_predicts_what_the_estimator_does(has_names, rng):
    X = pd.DataFrame(rng.uniform(1, 4, (60, 3)), columns=["x1", "x0", "S"])
    y = 2.3 * X["x1"] / X["S"] + 9 * (X["x0"] > 2.5) + rng.normal(0, 0.05, 60)
    rows, start = (X, "2.3*x1/S + 9*(x0 > 2.5)") if has_names else (X.to_numpy(), "2.3*x0/x2 + 9*(x1 > 2.5)")
    est = clone(ENTRY["est"]).set_params(max_time=None, max_evaluations=1, starting_formulas=[start])
    symbols = {name: sympy.Symbol(name) for name in X}
    formula = sympy.parse_expr(ENTRY["model"](est.fit(rows, y), X), symbols)
    assert formula.has(sympy.Piecewise) and formula.free_symbols == set(symbols.values())
    parsed = sympy.lambdify(list(symbols.values()), formula)
    np.testing.assert_allclose(parsed(*X.to_numpy().T), est.predict(rows), rtol=1e-12)
