"""The entrants of the race. Each returns its formula as text and its predict function."""

from contextlib import nullcontext
from unittest.mock import patch

import numpy as np


def operon(X, y, seconds, seed):
    from pyoperon.sklearn import SymbolicRegressor
    from sklearn.ensemble import RandomForestRegressor

    forest = RandomForestRegressor(100, oob_score=True, random_state=seed).fit(X, y)
    regressor = SymbolicRegressor(
        allowed_symbols="add,sub,mul,div,sin,cos,exp,log,sqrt,square,constant,variable",
        objectives=["r2", "length"],
        optimizer_iterations=5,
        population_size=500,
        uncertainty=[float(np.sqrt(np.mean((forest.oob_prediction_ - y) ** 2)))],
        generations=10**6,
        max_evaluations=10**12,
        max_time=seconds,
        random_state=seed,
    ).fit(np.array(X), np.array(y))
    text = regressor.get_model_string(regressor.model_, 40, list(X.columns))
    return text, lambda rows: regressor.predict(np.array(rows))


def ours(X, y, seconds, seed):
    import deap_conls as dc

    regressor = dc.SymbolicRegressor(max_time=seconds, random_state=seed).fit(X, y)
    return str(regressor.model_), regressor.predict


def enter(entrant, X, y, seconds, seed):
    if entrant == "operon":
        return operon(X, y, seconds, seed)
    with nullcontext() if entrant == "ours" else without(entrant.removeprefix("ours-without-")):
        return ours(X, y, seconds, seed)


def without(piece):
    """Turns one piece of the estimator off. A seed search's time goes to evolution."""
    from deap_conls.estimators import choosing, stages

    if piece in stages.SEED_SHARES:
        return patch.object(
            stages, "SEED_SHARES", {k: v for k, v in stages.SEED_SHARES.items() if k != piece}
        )
    if piece == "guards":
        # Leaves the order of description length.
        return patch.object(choosing.Chooser, "ranked", lambda _, trees: trees)
    return patch.object(
        stages, *{"restarts": ("_RESTART", lambda run: None), "short-stage": ("_PRECISE", 0)}[piece]
    )
