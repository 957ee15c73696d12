"""Every two features either find a plain law together, or are refused before the search with their cause.

A new feature is one more row of FEATURES. What must be true of any fit is in the `check_` functions.
"""

import json
import pickle
import re
import shutil
from dataclasses import dataclass, field
from itertools import combinations

import numpy as np
import pandas as pd
import pytest
import sympy
from compiled import COMMANDS, compiled
from sklearn.base import clone

import deap_conls as dc
from deap_conls.cli.main import main
from deap_conls.data.derived import Elapsed
from deap_conls.estimators import base
from deap_conls.search import searching
from deap_conls.search.schedule.storable import Writer
from deap_conls.trees.thresholds import has_threshold

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")
ROWS, DEVIATION = 48, 0.05
RNG = np.random.default_rng(0)
x, z = RNG.uniform(0.5, 4, (2, ROWS)).round(3)
NOISE, PLACES = RNG.normal(size=ROWS), np.arange(ROWS)
KINDS, GROUPS = np.array(["a b", "c", "00512"])[PLACES % 3], np.array(["p", "q"])[PLACES // 24]
DAYS = pd.Timestamp("2021-03-01") + pd.to_timedelta(RNG.permutation(ROWS), "D")
JUMP = "2.3*x+3.7*z+9.1*(x>2.4)"
SATURATION, VMAX, KM = dc.forms["michaelis_menten"].replace(" ", ""), 18, 2


def mean_cube(y, predictions, sample_weight=None):
    return np.average(np.abs(y - predictions) ** 3, weights=sample_weight)


@dataclass
class Feature:
    arguments: dict = field(default_factory=dict)  # of the estimator
    fit: dict = field(default_factory=dict)  # further arguments of its fit
    columns: dict = field(default_factory=dict)
    effect: np.ndarray | None = None  # on the target
    flags: str | None = ""  # None if the command line lacks it


FEATURES = {
    **{
        loss: Feature({"loss": loss}, flags=f"--loss {loss}")
        for loss in ("squared_error", "absolute_error", "relative_error", "robust", "huber", "poisson")
    },
    "robust_relative": Feature({"loss": "robust_relative"}, flags="--loss robust_relative"),
    "quantile": Feature({"loss": ("quantile", 0.8)}, flags="--loss quantile --quantile 0.8"),
    "costs": Feature({"complexity": {"exp": 4, "log": 4}}, flags="--costs exp=4 log=4"),
    "function": Feature({"loss": mean_cube}, flags=None),
    "sigma": Feature(fit={"sigma": DEVIATION * (0.8 + 0.4 * (PLACES % 2))}, flags="--sigma sigma"),
    "weights": Feature(fit={"sample_weight": 0.5 + PLACES % 4 / 4}, flags="--weights sample_weight"),
    "counts": Feature(fit={"sample_weight": 1.0 * (PLACES % 3)}, flags="--weights sample_weight"),
    "categories": Feature(columns={"kind": KINDS}, effect=3.0 * (KINDS == "a b")),
    "gaps": Feature(columns={"z": np.where(PLACES % 7, z, np.nan)}),
    "dates": Feature(columns={"day": DAYS}, effect=DAYS.day_of_year.to_numpy() / 10 - 5),
    "groups": Feature(
        {"group": "g"}, columns={"g": GROUPS}, effect=2 * x * (GROUPS == "p"), flags="--group g"
    ),
    "classes": Feature(flags="--classify"),
    "targets": Feature(flags=None),
    "units": Feature({"units": {"x": "m", "z": "s"}}, flags="--units x=m z=s"),
    "template": Feature({"template": "a*x+f(z)"}, flags="--template a*x+f(z)"),
    "standard_form": Feature({"template": SATURATION}, flags=f"--template {SATURATION}"),
    "monotonic": Feature({"monotonic": {"x": 1}}, flags="--monotonic x=up"),
    "target_bounds": Feature({"target_bounds": (None, 60.0)}, flags="--target-bounds :60"),
    "known_points": Feature({"known_points": [({"x": 1.0, "z": 1.0}, 6.0)]}, flags="--known-point x=1,z=1:6"),
    "required": Feature({"required": ["z"]}, flags="--required z"),
    # So small a search finds no jump by itself.
    "thresholds": Feature({"starting_formulas": [JUMP]}, effect=9.0 * (x > 2.5), flags=f"--start {JUMP}"),
    "simplest": Feature({"pick": "simplest"}, flags="--pick simplest"),
    "time": Feature({"time": "t"}, columns={"t": PLACES * 1.5}, flags="--time t"),
    "censored": Feature(),
    "sigma_x": Feature(fit={"sigma_x": {"x": 0.01}}, flags="--sigma-x x=0.01"),
}
NOT_NORMAL = ("absolute_error", "robust", "robust_relative", "huber", "quantile", "poisson", "function")
REFUSED = {
    "thresholds": ("template", "standard_form"),
    "required": ("standard_form",),  # which has no z
    "sigma": ("relative_error", "robust_relative", "poisson", "function"),
    "time": NOT_NORMAL,
    "censored": NOT_NORMAL,
    "sigma_x": NOT_NORMAL,
    "targets": ("template", "standard_form", "monotonic", "target_bounds", "known_points", "censored"),
    # The classifier has no such arguments.
    "classes": (
        "squared_error",
        "relative_error",
        *NOT_NORMAL,
        "sigma",
        "time",
        "censored",
        "sigma_x",
        "targets",
    ),
}
# Here the law breaks what the user has stated, and the statement must win.
CONTRADICTED = {
    "known_points": ("categories", "dates", "groups", "classes"),
    "template": ("categories", "dates"),
    "standard_form": ("categories", "dates", "groups", "classes"),
}
# The evaluations that it takes to find the law when all of these features are present.
BUDGETS = {
    (): 10,
    ("groups", "absolute_error"): 40,
    ("groups", "quantile"): 40,
    ("thresholds", "dates"): 2000,
    ("thresholds", "known_points"): 2000,
    ("template",): 100,
    ("template", "quantile"): 8000,
}


def is_listed(pair, partners):
    return pair[0] in partners.get(pair[1], ()) or pair[1] in partners.get(pair[0], ())


def set_the_same_argument(one, other):
    return any(
        getattr(FEATURES[one], part).keys() & getattr(FEATURES[other], part).keys()
        for part in ("arguments", "fit")
    )


PAIRS = [pair for pair in combinations(FEATURES, 2) if not set_the_same_argument(*pair)]


class Case:
    def __init__(self, names, folder):
        features, self.names, self.folder = [FEATURES[name] for name in names], names, folder
        self.arguments, self.options, columns = (
            {key: value for feature in features for key, value in getattr(feature, part).items()}
            for part in ("arguments", "fit", "columns")
        )
        self.X = pd.DataFrame({"x": x, "z": z} | columns)
        self.evaluations = max(budget for needed, budget in BUDGETS.items() if set(needed) <= set(names))
        filled = self.X["z"].fillna(self.X["z"].median()).to_numpy()
        effects = [feature.effect for feature in features if feature.effect is not None]
        # Beside a third term, only a longer search finds 1/z.
        law = 2.3 * x + 3.7 * (filled if effects else 1 / filled)
        law = VMAX * x / (KM + x) if "standard_form" in names else law
        self.laws = {"y": law + sum(effects), "w": x * filled + 1}
        self.length_of_law = 7 + 6 * len(effects)
        y = (self.laws["y"] + DEVIATION * NOISE).round(3)
        self.y = pd.Series(y.round() if "poisson" in names else y, name="y")
        if "censored" in names:
            limit = np.sort(self.y)[8]
            self.options["censored"], self.y = -1 * (self.y < limit), self.y.clip(lower=limit)
        if "classes" in names:
            self.y = pd.Series(np.where(y + NOISE[::-1] > np.median(y), "yes", "no"), name="y")
        if "targets" in names:
            w = (self.laws["w"] + DEVIATION * NOISE[::-1]).round(3)
            self.y = pd.DataFrame({"y": self.y, "w": np.where(PLACES % 9, w, np.nan)})
        flags = [feature.flags for feature in features]
        self.flags = None if None in flags else " ".join(flags).split()

    def fit(self):
        kind = dc.SymbolicClassifier if "classes" in self.names else dc.SymbolicRegressor
        estimator = kind(
            max_evaluations=self.evaluations, checkpoint=self.folder / "checkpoint", **self.arguments
        )
        return estimator.fit(self.X, self.y, **self.options)


def check_the_law_is_found(case, law, model):
    """A straight line in place of 1/z would be off by 0.7."""
    measured = case.options.get("sample_weight", np.ones(ROWS)) > 0
    predictions, truth = model.predict(case.X[measured]), law[measured]
    if "classes" in case.names:
        assert np.mean((predictions > 0) == (truth > np.median(law))) > 0.8
    else:
        # Counts of this size scatter by 3, and so get a rougher formula.
        tolerance = 0.35 if "poisson" in case.names else 1.5 * DEVIATION
        assert np.sqrt(np.mean((predictions - truth) ** 2)) < tolerance, model
    assert model.length <= 1.5 * case.length_of_law + 6, model


def check_constraints(case, model):
    rows = case.X.iloc[PLACES[:6].repeat(30)].assign(x=np.tile(np.linspace(x.min(), x.max(), 30), 6))
    rows = rows[rows.index % 3 > 0] if "counts" in case.names else rows
    curves = model.predict(rows[rows["x"].between(*model.ranges.get("x", (0, 9)))])
    assert np.isfinite(curves).all()
    if "monotonic" in case.names:
        assert (np.diff(curves.reshape(rows.index.nunique(), -1)) >= -1e-9).all()
    if "target_bounds" in case.names:
        assert curves.max() <= 60
    if "known_points" in case.names:
        np.testing.assert_allclose(model.predict(rows.assign(x=1.0, z=1.0)), 6, atol=1e-6)
    if "required" in case.names:
        assert "z" in model.variables
    if "units" in case.names:
        assert model.constant_units()


def check_reported_parameters(case, estimator):
    if "template" in case.names:
        groups = case.X["g"] if "groups" in case.names else [""] * ROWS
        a = np.array(
            [estimator.parameters_.get(f"a[{group}]", estimator.parameters_["a"]) for group in groups]
        )
        np.testing.assert_allclose(
            a * x + estimator.holes_["f"].predict(case.X), estimator.model_.predict(case.X), rtol=1e-9
        )
    if "thresholds" in case.names and not {"classes", "targets"} & set(case.names):
        fit = estimator.model_.refit(case.X, case.y)
        table, (first, *_) = fit.to_frame(), fit.parameters
        assert ((table["lower"] <= table["value"]) & (table["value"] <= table["upper"])).all()
        np.testing.assert_allclose(fit.derived(first), table[:1])
        assert all(other.keys() == fit.parameters.keys() for other in fit.other_solutions)
    summary = estimator.summary()
    if "standard_form" in case.names and not is_listed(case.names, CONTRADICTED):
        assert "standard form 'michaelis_menten'" in summary
        assert estimator.parameters_ == pytest.approx({"Vmax": VMAX, "Km": KM}, rel=0.03)
    assert "nan" not in summary and ("+/- inf" not in summary or "infinite" in summary)


def as_sympy_takes(model, X):
    columns = {name: X[name].to_numpy() for name in X}
    return columns | {
        str(name): name.read(X[name.column]) for name in model.schema.inputs if isinstance(name, Elapsed)
    }


def by_compiled_code(model, X):
    """The languages share their arithmetic, so Fortran is compiled only where it has levels, gaps, dates or cases to read."""
    has_own_code = set(model.schema.inputs) != set(model.variables) or " if " in str(model)
    columns = {
        name: [cell.timestamp() if isinstance(cell, pd.Timestamp) else cell for cell in X[name]] for name in X
    }
    languages = [name for name in ("c", "fortran")[: 1 + has_own_code] if shutil.which(COMMANDS[name][0])]
    return [compiled(language, [model])[0](columns) for language in languages]


def check_exports(case, model):
    X, namespace = case.X[PLACES % 3 > 0], {}
    exec(model.to_numpy(), namespace)
    columns = as_sympy_takes(model, X)
    forms = [
        dc.Model.parse(str(model)).predict(X),
        namespace["model"](*(X[name] for name in model.variables)),
        sympy.lambdify(list(map(sympy.Symbol, columns)), model.to_sympy(), "numpy")(*columns.values()),
        *by_compiled_code(model, X),
    ]
    for values in forms:
        np.testing.assert_allclose(np.broadcast_to(values, len(X)), model.predict(X), rtol=1e-9, atol=1e-12)
    assert model.to_latex() and model.to_spreadsheet().startswith("=")


def check_saving(case, model):
    X = case.X[PLACES % 3 > 0]
    model.save(case.folder / "model.json")
    for copy in (dc.Model.load(case.folder / "model.json"), pickle.loads(pickle.dumps(model))):
        assert copy == model and copy.ranges == model.ranges and copy.loss == model.loss
        if "classes" not in case.names:
            lower, upper = copy.predict_interval(X)
            np.testing.assert_allclose([lower, upper], model.predict_interval(X), rtol=1e-9)
            assert (lower < upper).all()


def check_a_clone_resumes_to_the_same_result(case, estimator):
    resumed = clone(pickle.loads(pickle.dumps(estimator))).fit(case.X, case.y, **case.options)
    assert resumed.front_ == estimator.front_


def check_the_command_line_agrees(case, estimator, capsys):
    """It resumes the estimator's checkpoint, which refuses other data and other settings."""
    marks = np.where(case.options.get("censored", 0 * PLACES), "<", "")
    extra = {name: values for name, values in case.options.items() if name in ("sigma", "sample_weight")}
    case.X.assign(y=marks + case.y.astype(str), **extra).to_csv(case.folder / "table.csv", index=False)
    command = ["fit", str(case.folder / "table.csv"), "--target", "y", "--columns", *case.X, "--holdout", "0"]
    command += ["--checkpoint", str(case.folder / "checkpoint")]
    assert main([*command, "--max-evaluations", str(case.evaluations), "--json", "--quiet", *case.flags]) == 0
    assert json.loads(capsys.readouterr().out)["formula"] == str(estimator.model_)


def finish_each_state_once(monkeypatch):
    """Finishing is most of a small fit. A second fit of the same problem that gets to the same state skips it."""
    finish, states, results = searching.finish, [], []

    def remembering(problem, branch, end):
        state = Writer()(branch)
        if state not in states:
            states.append(state)
            results.append(finish(problem, branch, end))
        return results[states.index(state)]

    monkeypatch.setattr(searching, "finish", remembering)


@pytest.mark.parametrize("name", ["sigma", "group", "monotonic", "sample_weight"])
def test_dynamics_refuses_by_name_what_is_about_a_table_of_rows(name):
    with pytest.raises(TypeError, match=name):
        dc.DynamicsRegressor(**{name: None})


@pytest.mark.usefixtures("short_finishing")
@pytest.mark.parametrize("pair", PAIRS, ids="+".join)
def test_a_pair_works_or_is_refused_before_the_search(pair, tmp_path, monkeypatch, capsys):
    case = Case(pair, tmp_path)
    if is_listed(pair, REFUSED):
        monkeypatch.setattr(base, "search", lambda *_: pytest.fail("the search began"))
        with pytest.raises((ValueError, TypeError)) as refusal:
            case.fit()
        causes = "|".join([*pair, "loss", "1d array"]).replace("standard_form", "template")
        assert re.search(causes, str(refusal.value))
        return
    # The other pairs finish twice, to show that finishing too is repeatable.
    if PAIRS.index(pair) % 19:
        finish_each_state_once(monkeypatch)
    estimator = case.fit()
    check_reported_parameters(case, estimator)
    if "thresholds" in pair and "classes" not in pair:
        assert has_threshold(estimator.models_["y"].nodes)
    for target, model in getattr(estimator, "models_", {"y": estimator.model_}).items():
        if not is_listed(pair, CONTRADICTED):
            check_the_law_is_found(case, case.laws[target], model)
        check_constraints(case, model)
        check_exports(case, model)
        check_saving(case, model)
    # Each of these is a further fit, so the pairs take them in turn.
    if PAIRS.index(pair) % 2 and case.flags is not None:
        check_the_command_line_agrees(case, estimator, capsys)
    else:
        check_a_clone_resumes_to_the_same_result(case, estimator)
