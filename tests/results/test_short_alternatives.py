"""The simplest pick, the alternatives that span a front, and plain forms."""

import pickle

import numpy as np
import pytest

import deap_conls as dc
from deap_conls.data.tables import make_table
from deap_conls.fitting.task import Task
from deap_conls.inference.cross_validation import held_out_predictions
from deap_conls.rewriting.familiar import familiar, with_factors_in_levels
from deap_conls.rewriting.simplifier import Simplifier

parse = dc.Model.parse
RNG = np.random.default_rng(0)
X = {"x": RNG.uniform(0, 10, 400), "z": RNG.uniform(0, 4, 400)}
x, z, NOISE = X["x"], X["z"], RNG.normal(size=400)


def front_for(y, texts=("1.5", "2.1*x", "2.1*x + 0.1*z"), **weights):
    models = [parse(text).refit(X, y, **weights).model for text in texts]
    return dc.Front.from_models(models, X, y, **weights)


def test_held_out_predictions_are_those_of_weighted_least_squares_on_the_other_folds():
    task = Task(make_table({"x": x}, 2 * x + NOISE, 0.5 + z))
    table, folds = task.table, np.arange(400) % 5
    predictions = held_out_predictions(parse("2.1*x + 0.3").nodes, task)
    for fold in range(5):
        seen, column = folds != fold, table.X[:, 0]
        line = np.polyfit(column[seen], table.y[seen], 1, w=table.shares[seen] ** 0.5)
        np.testing.assert_allclose(predictions[~seen], np.polyval(line, column[~seen]), atol=1e-5)


@pytest.mark.parametrize(("effect", "variables"), [(0.2, ("x",)), (0.6, ("x", "z"))])
def test_simplest_drops_a_term_that_is_real_but_gains_less_than_a_standard_error(effect, variables):
    front = front_for(2.1 * x + effect * (z - 2) + 5.5 + NOISE, ("2.1*x + 5.5", "2.1*x + 0.1*z + 5.5"))
    assert front.pick().variables == ("x", "z") and front.pick("simplest").variables == variables


def test_simplest_follows_the_weights():
    is_precise = np.arange(400) % 2 == 0
    y = 2.1 * x + 0.1 * z + np.where(is_precise, 0.01, 3) * NOISE
    assert front_for(y).pick("simplest").variables == ("x",)
    assert front_for(y, sample_weight=np.where(is_precise, 9e4 + 0.5, 1)).pick("simplest").variables == (
        "x",
        "z",
    )


def test_simplest_keeps_an_exact_law_and_constants_by_level():
    assert front_for(2.1 * x + 1e-4 * z).pick("simplest").variables == ("x", "z")
    rows = X | {"g": np.resize(["p", "q"], 400)}
    law = parse('g{"p": 2.1, "q": 3.1}*x')
    front = dc.Front.from_models([parse("2.6*x"), law], rows, law.predict(rows) + NOISE)
    assert front.pick("simplest") == law


def test_a_stored_front_has_no_rows_and_says_how_to_get_the_simplest(tmp_path):
    y = 2.1 * x + NOISE
    (front := front_for(y)).save(tmp_path / "front.json")
    for stored in dc.Front.load(tmp_path / "front.json"), pickle.loads(pickle.dumps(front)):
        with pytest.raises(ValueError, match="from_models"):
            stored.pick("simplest")
        assert dc.Front.from_models(stored, X, y).pick("simplest") == front[1:].pick("simplest")


def test_an_estimator_picks_the_simplest_and_its_front_still_can_after_pickling():
    starts, y = ["2.1*x + 5.5", "2.1*x + 0.1*z + 5.5"], 2.1 * x + 0.2 * z + 5.5 + NOISE
    regressor = dc.SymbolicRegressor(max_evaluations=10, starting_formulas=starts, pick="simplest").fit(X, y)
    front = pickle.loads(pickle.dumps(regressor)).front_
    assert front.pick("simplest") == regressor.model_ and regressor.model_.length < front.pick().length


def test_alternatives_span_the_front_and_are_no_variants_of_the_pick():
    errors = {0: 1, 1: 0.5, 2: 0.49, 5: 0.25, 6: 0.245, 11: 0.16, 23: 0.152, 24: 0.151, 25: 0.15, 26: 0.149}
    models = [parse(" + ".join(["1.5", *["x"] * terms])) for terms in errors]
    front = dc.Front(models, [{"train_nmse": error} for error in errors.values()])
    assert [model.length for model in front.alternatives(models[-2])] == [3, 11, 23]
    assert list(front[:3].alternatives(models[1])) == [models[2]]


@pytest.mark.parametrize(
    ("text", "plain"),
    [
        ("x/(1/(1/x - 0.3))**6.3", "x*(1/x - 0.3)**6.3"),
        ("2*(2*x if x < 1 else 3) + 1", "4*x + 1 if x < 1 else 7"),
    ],
)
def test_folding_gives_plain_forms(text, plain):
    assert str(parse(text).simplify()) == plain


@pytest.mark.parametrize(
    ("text", "plain"),
    [
        ("1.4*sqrt((x - 4.3)**2)", "1.4*abs(x - 4.3)"),
        ("(1.5 if x < 2 else z) if x < 7 else 4.5", "1.5 if x < 2 else z if x < 7 else 4.5"),
    ],
)
def test_a_finalist_is_written_as_people_would(text, plain):
    model = parse(text, X)
    task = Task(make_table(X, model.predict(X) + NOISE))
    assert str(model.with_tree(familiar(task.scored(model.nodes), task).tree)) == plain


def test_an_offset_that_is_only_rounding_goes_and_a_small_true_one_stays():
    def folded(y, loss):
        task = Task(make_table({"x": x}, y), loss)
        return len(Simplifier(task).fold(parse("1.7*exp(-9.1*x) + 9.5e-20").nodes, 0).tree)

    law = 1.7 * np.exp(-9.1 * x)
    assert (folded(law, "squared_error"), folded(law + 9.5e-20, "relative_error")) == (6, 8)


def test_simplify_finds_a_hinge_and_moves_a_jump():
    hinge = parse("(max(x - z, 0.82) - 0.696)**2").simplify(X, np.maximum(x - z - 0.73, 0) ** 2 + 0.1 * NOISE)
    assert f"{hinge:.2}" == "max(x - z - 0.73, 0)**2"
    jump = parse("2.1*x if x < 4.6 else 14.5").simplify(X, np.where(x < 4, 2 * x, 15) + 0.1 * NOISE)
    assert f"{jump:.2}" == "2*x if x < 4 else 15"


def test_constants_by_level_take_the_scale_that_the_cases_share():
    model = parse('g{"p": 0.01, "q": 0.02}*(160.25*x if x < 4 else 640.5)')
    tree = with_factors_in_levels(model.nodes)
    assert [len(tree), tree[1].column.name.numbers] == [10, {"p": 6.405, "q": 12.81}]
