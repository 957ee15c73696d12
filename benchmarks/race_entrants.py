"""The entrants of the race. Each returns its formula as text and its predict function."""

from contextlib import nullcontext
from unittest.mock import patch

import numpy as np

# What each rule's ablation replaces, and with what.
RULES = {
    "restarts": ("deap_conls.search.evolution.restart_when_stalled", lambda *_, **__: lambda run: None),
    "short-stage": ("deap_conls.search.stages._PRECISE", 0),
    "noise-choice": ("deap_conls.estimators.regressor.automatic_rivals", lambda table: []),
    "pole-cost": ("deap_conls.fitting.task.POLE_COST_PER_ROW", 0),
}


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
    )
    try:
        regressor.fit(np.array(X), np.array(y))
    except ValueError:  # values beyond the range of its 32-bit floats
        return "0", lambda rows: np.zeros(len(rows))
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
    """Turns off one stage of the default search, by its name, or one rule. The other stages get its time."""
    from deap_conls.estimators import regressor

    if piece in RULES:
        return patch(*RULES[piece])
    everything = regressor.default_stages

    def others(*arguments):
        stages = everything(*arguments)
        kept = [(s, share) for s, share in stages if getattr(s, "__name__", type(s).__name__) != piece]
        if len(kept) == len(stages):
            raise ValueError(f"The default search has no piece called {piece}.")
        return [(stage, share / sum(share for _, share in kept)) for stage, share in kept]

    return patch.object(regressor, "default_stages", others)
