"""The entrants of the race."""

from contextlib import nullcontext
from typing import NamedTuple
from unittest.mock import patch

import numpy as np

BASELINES = ("linear", "boosting", "forest")
# What each rule's ablation replaces, and with what.
RULES = {
    "noise-choice": ("deap_conls.search.noise_choice.automatic_noises", lambda table: []),
    "pole-cost": ("deap_conls.fitting.task.POLE_COST_PER_ROW", 0),
    "spreading": ("deap_conls.analysis.design._SIZE", 0),
    "waves": ("deap_conls.search.local.climb_job._MOST_COLUMNS_WITH_WAVES", 0),
    "dealing-again": ("deap_conls.search.local.archive._DEALT_AGAIN", 0),
}


class Entry(NamedTuple):
    formulas: list
    predict: object
    regressor: object = None


def budget_of(options):
    """The estimators' argument for the budget. A budget of work gives the same result on a busy machine."""
    return {"max_evaluations": options.evaluations} if options.evaluations else {"max_time": options.seconds}


def fitted_operon(X, y, seconds, seed):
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
        max_time=round(seconds),  # it takes whole seconds
        random_state=seed,
    )
    return regressor.fit(np.array(X), np.array(y))


def operon(X, y, seconds, seed):
    try:
        regressor = fitted_operon(X, y, seconds, seed)
    except ValueError:  # values beyond the range of its 32-bit floats
        return Entry(["0"], lambda rows: np.zeros(len(rows)))
    text = regressor.get_model_string(regressor.model_, 40, list(X.columns))
    return Entry([text], lambda rows: regressor.predict(np.array(rows)))


def ours(X, y, budget, seed, kind="numbers", **options):
    import deap_conls as dc

    if kind == "classes":
        classifier = dc.SymbolicClassifier(**budget, random_state=seed).fit(X, y)
        return Entry(list(classifier.formulas_.models.values()), classifier.predict_proba)
    options |= {"loss": "poisson"} if kind == "counts" else {}
    regressor = dc.SymbolicRegressor(**budget, random_state=seed, **options).fit(X, y)
    return Entry([regressor.model_], regressor.predict, regressor)


def baseline(name, X, y, seed, kind):
    """scikit-learn's usual models, on standardized, median-filled, one-hot columns."""
    from sklearn import ensemble, linear_model
    from sklearn.compose import make_column_selector, make_column_transformer
    from sklearn.impute import SimpleImputer
    from sklearn.model_selection import GridSearchCV
    from sklearn.pipeline import make_pipeline
    from sklearn.preprocessing import OneHotEncoder, StandardScaler

    strengths, trees = np.geomspace(1e-4, 1e4, 17), {"min_samples_leaf": 3, "random_state": seed}
    model = {
        ("linear", "numbers"): lambda: linear_model.RidgeCV(strengths),
        ("linear", "classes"): lambda: GridSearchCV(
            linear_model.LogisticRegression(max_iter=2000), {"C": strengths}, scoring="neg_log_loss", cv=3
        ),
        ("linear", "counts"): lambda: GridSearchCV(
            linear_model.PoissonRegressor(), {"alpha": strengths}, cv=3
        ),
        ("boosting", "numbers"): lambda: ensemble.HistGradientBoostingRegressor(random_state=seed),
        ("boosting", "classes"): lambda: ensemble.HistGradientBoostingClassifier(random_state=seed),
        ("boosting", "counts"): lambda: ensemble.HistGradientBoostingRegressor(
            loss="poisson", random_state=seed
        ),
        ("forest", "numbers"): lambda: ensemble.RandomForestRegressor(100, **trees),
        ("forest", "classes"): lambda: ensemble.RandomForestClassifier(100, **trees),
        ("forest", "counts"): lambda: ensemble.RandomForestRegressor(100, criterion="poisson", **trees),
    }[name, kind]()
    columns = make_column_transformer(
        (SimpleImputer(strategy="median"), make_column_selector(dtype_include="number")),
        remainder=OneHotEncoder(handle_unknown="ignore", sparse_output=False),
    )
    pipeline = make_pipeline(columns, StandardScaler(), model).fit(X, y)
    return Entry([], pipeline.predict_proba if kind == "classes" else pipeline.predict)


def enter(entrant, X, y, budget, seed, kind="numbers", **options):
    if entrant == "operon":
        return operon(X, y, budget["max_time"], seed)
    if entrant in BASELINES:
        return baseline(entrant, X, y, seed, kind)
    with variant(entrant):
        return ours(X, y, budget, seed, kind, **options)


def _name_of(strand):
    return getattr(strand, "search", None) or getattr(strand, "find", None) or type(strand).__name__


def variant(entrant):
    """`ours-without-A,B` turns off strands by name, in smaller tasks too, or one rule. The others get their time."""
    from deap_conls.search.schedule.strands import Branch

    pieces = entrant.partition("ours-without-")[2]
    if not pieces:
        return nullcontext()
    if pieces in RULES:
        return patch(*RULES[pieces])
    make = Branch.__init__

    def with_the_others(branch, *arguments, **options):
        make(branch, *arguments, **options)
        branch.strands = [strand for strand in branch.strands if _name_of(strand) not in pieces.split(",")]

    return patch.object(Branch, "__init__", with_the_others)
