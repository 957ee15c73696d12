"""The entrants of the race. Each returns its formula as text and its predict function."""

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
    return operon(X, y, seconds, seed) if entrant == "operon" else ours(X, y, seconds, seed)
