"""What SRBench asks of a method: the estimator, its formula as sympy's text, and how to run it."""

import pandas as pd
import sympy

from deap_conls import SymbolicRegressor

est = SymbolicRegressor(max_time=3600)

eval_kwargs = {
    # The search finds its own scales, and standardizing would hide products and powers behind offsets.
    "scale_x": False,
    "scale_y": False,
    "test_params": {"max_time": 5},
}


def model(est: SymbolicRegressor, X: pd.DataFrame | None = None) -> str:
    """The formula in the names of X's columns, even if it was fitted on X's bare values."""
    formula = est.model_.to_sympy()
    if hasattr(X, "columns") and not hasattr(est, "feature_names_in_"):
        names = {sympy.Symbol(f"x{place}"): sympy.Symbol(str(name)) for place, name in enumerate(X.columns)}
        with sympy.evaluate(False):
            formula = formula.xreplace(names)
    return str(formula)
