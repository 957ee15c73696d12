"""Laws with a kink or a jump are found by default, and written as a reader knows them."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import deap_conls as dc
from deap_conls.data.tables import Table
from deap_conls.fitting.places import best_place
from deap_conls.fitting.space import search_space
from deap_conls.fitting.task import Task
from deap_conls.results.model import model_of
from deap_conls.rewriting.folding import folded_forms
from deap_conls.rewriting.pieces import by_pieces
from deap_conls.search.finishing.taming import tame_formulas
from deap_conls.search.plan import root_branch
from deap_conls.search.problem import Problem
from deap_conls.search.schedule.strands import ProposalContext
from deap_conls.search.thresholds.scan import likeliest_break
from deap_conls.search.thresholds.splitting import Split, Splitting
from deap_conls.trees.evaluation import evaluate
from deap_conls.trees.functions import BUILT_IN
from deap_conls.trees.thresholds import has_threshold

parse = dc.Model.parse


def noisy(law, X, rng):
    truth = parse(law).predict(X)
    return truth + 0.01 * truth.std() * rng.normal(size=len(truth))


def task_of(X, y):
    table = Table(tuple(X), np.column_stack(list(X.values())), y)
    return Task(table, space=search_space(table, BUILT_IN.values(), 60, has_thresholds=True))


def test_each_side_of_a_jump_gets_its_own_law(rng):
    X, law = {"v": rng.uniform(1, 10, 150)}, "0.3*v**2 if v < 4 else 47/v"
    model = dc.SymbolicRegressor(max_evaluations=5000).fit(X, noisy(law, X, rng)).model_
    beyond = {"v": np.array([0.5, 3.8, 4.2, 20])}
    assert model.length <= 12 and model.predict(beyond) == pytest.approx(parse(law).predict(beyond), rel=0.02)


def test_a_kink_across_two_columns_is_their_least(rng):
    X = {"a": rng.uniform(1, 9, 150), "b": rng.uniform(10, 90, 150)}
    model = dc.SymbolicRegressor(max_evaluations=4000).fit(X, noisy("min(3.7*a, 0.43*b)", X, rng)).model_
    assert f"{model:.2}" in ("min(3.7*a, 0.43*b)", "min(0.43*b, 3.7*a)")


def test_a_jump_far_from_zero_is_placed_in_the_users_own_numbers(rng):
    X = {"year": np.arange(1950.0, 2020)}
    model = (
        dc.SymbolicRegressor(max_evaluations=4000).fit(X, noisy("7.3 + 4.1*(year > 1987.5)", X, rng)).model_
    )
    assert "year < 1987.5 " in str(model) and model.length == 6


def test_a_smooth_step_gets_no_threshold(rng):
    X = {"x": rng.uniform(0, 10, 100)}
    regressor = dc.SymbolicRegressor(max_evaluations=5000).fit(X, noisy("3/(1 + exp(9 - 2*x))", X, rng))
    assert not has_threshold(regressor.model_.nodes)


def test_thresholds_are_off_unless_they_are_among_the_functions(rng):
    X = {"x": rng.uniform(0, 10, 60)}
    y = noisy("max(x - 4.3, 0)", X, rng)
    for functions, expected in (("add,mul,threshold", True), ("add,mul", False)):
        front = dc.SymbolicRegressor(max_evaluations=500, functions=functions).fit(X, y).front_
        assert any(has_threshold(model.nodes) for model in front) is expected


def test_what_cannot_search_for_a_threshold_says_so(x):
    with pytest.raises(ValueError, match='"min" and "max"'):
        dc.SymbolicRegressor(algorithm="nsga2", functions=["add", "threshold"]).fit({"x": x}, x)
    with pytest.raises(ValueError, match='"min" and "max"'):
        dc.primitive_set(["x"], ["add", "threshold"])


@pytest.mark.parametrize(
    ("law", "is_break"),
    [
        ("z*(x if x < 6 else 9 - x/2)", True),
        ("z + (x > 6)", True),
        ("z*exp(-x/3)", False),
        ("sin(x) + z", False),
    ],
)
def test_the_scan_tells_a_break_from_a_bend(law, is_break, rng):
    X = {"z": rng.uniform(1, 2, 300), "x": rng.uniform(0, 10, 300)}
    task = task_of(X, noisy(law, X, rng))
    found = likeliest_break(task, tuple(parse("z").tree_on(task.table)))
    assert (found is not None and found.evidence > 8) == is_break
    assert not is_break or (found.column == 1 and abs(found.place - 6) < 0.2)


@given(
    st.lists(st.tuples(st.integers(0, 9), st.integers(0, 50), st.integers(0, 50)), min_size=1, max_size=20)
)
def test_the_best_place_is_the_best_of_all_between_two_values(rows):
    x, below, above = np.array(rows, float).T
    place = best_place(x, below, above)
    costs = [np.where(x < value, below, above).sum() for value in np.unique(x)[1:]]
    assert place not in x and (np.where(x < place, below, above).sum() if costs else place) == min(
        costs, default=None
    )


numbers = st.integers(-30, 30).map(lambda n: n / 7)


@given(
    st.sampled_from(["min({}, {})", "max({}, {})", "({} < {})", "(x if {} >= {} else 2)"]),
    st.tuples(*[numbers] * 5),
)
def test_folding_a_threshold_keeps_its_values(call, n):
    text = f"{n[4]}*" + call.format(f"{n[0]}*x + {n[1]}", f"{n[2]}*x + {n[3]}")
    tree, x = parse(text).nodes, np.pi * np.linspace(-3.1, 3, 23)[None]
    for form in folded_forms(tree, ()):
        assert evaluate(form, x, 23) == pytest.approx(evaluate(tree, x, 23), abs=1e-12)


@pytest.mark.parametrize(
    ("kinked", "shown"),
    [
        ("271.08*x/max(x, 1.5)**0.75", "200*x if x < 1.5 else 271*x**0.25"),
        ("3*max(x, 4) - 2*min(x, 2)", "12 - 2*x if x < 2 else 8 if x < 4 else 3*x - 4"),
        ("max(x + (5.99 - x) - 5.99, 0) + max(x, 3)", "3 if x < 3 else x"),
        ("3*x + abs(x - 2) if x < 4 else 7", "2*x + 2 if x < 2 else 4*x - 2 if x < 4 else 7"),
        ("x - max(x - 2*z, 0)", "min(2*z, x)"),
        ("exp(-z**2)*log(z + 3)*min(x, 2)", "exp(-z**2)*log(z + 3)*min(x, 2)"),
    ],
)
def test_kinks_are_written_by_pieces_unless_that_is_long(kinked, shown, rng):
    X = {"x": rng.uniform(0.1, 6, 50), "z": rng.uniform(0.1, 3, 50)}
    task = task_of(X, noisy(kinked, X, rng))
    candidate = by_pieces(task.scored(parse(kinked).tree_on(task.table)), task)
    assert f"{model_of(candidate.tree, task):.3}" == shown


def test_a_case_needs_a_value_only_where_it_is_taken():
    task = task_of({"x": np.linspace(0, 6, 20)}, np.arange(20.0))
    verdicts = [task.is_bounded(parse(f"x if x < {c} else 1/(x - 1)").tree_on(task.table)) for c in (2, 0.5)]
    assert verdicts == [True, False]


def test_a_cosine_that_is_only_a_bend_gets_a_tame_twin(rng):
    X = {"a": rng.uniform(1, 2, 300), "b": rng.uniform(1, 2, 300)}
    task = task_of(X, 9 * X["b"] * np.exp(-2 * (X["a"] / X["b"] - 1.1) ** 2) + 0.3 * rng.normal(size=300))
    wave = task.scored(task.fit([parse("4.1*b*(cos(2.7*a/b - 3.1) + 1.1)").tree_on(task.table)], 30)[0][0])
    best = min(tame_formulas([wave], task, np.inf), key=lambda candidate: candidate.score)
    assert best.score < wave.score and not {"sin", "cos"} & {node.name for node in best.tree}


@pytest.mark.parametrize("noise", [0.0, 0.01])
def test_a_search_copes_with_waves_that_have_a_value_only_in_their_own_case(noise, rng):
    law = "z*sin(3.1*sqrt(4.2 - x)) + cos(1.3*log(4.1 - x)) if x < 4 else z*log(x - 3.7)"
    X = {"x": rng.uniform(0, 8, 120), "z": rng.uniform(1, 2, 120)}
    y = parse(law).predict(X) + noise * rng.normal(size=120)
    regressor = dc.SymbolicRegressor(max_evaluations=200, starting_formulas=law).fit(X, y)
    assert regressor.model_.nmse(X, y) < 1e-3 and "x < " in regressor.summary()


def test_a_plateau_that_differs_by_group_is_found(rng):
    X = {"N": np.tile(np.repeat(np.arange(0.0, 400, 40), 3), 3), "site": np.repeat(list("ABC"), 30)}
    y = 3 + 0.03 * np.minimum(X["N"], np.repeat([130, 180, 250], 30)) + 0.2 * rng.normal(size=90)
    regressor = dc.SymbolicRegressor(max_evaluations=8000, group="site").fit(X, y)
    assert regressor.group_constants_.iloc[:, 0].tolist() == pytest.approx([130, 180, 250], abs=10)


def test_a_step_in_the_odds_of_a_class_beats_its_smooth_imitations():
    age = np.random.default_rng(0).uniform(15, 90, 400)
    retired = np.random.default_rng(1).random(400) < np.where(age < 65, 0.1, 0.8)
    assert "age < 64." in str(dc.SymbolicClassifier(max_evaluations=4000).fit({"age": age}, retired).model_)


@pytest.mark.parametrize(
    ("leader", "is_theirs"),
    [
        ("u if u < 0.42 else v", True),
        ("v + max(0.8 - 2*u, 0)", True),
        ("v*abs(u - 0.4)", True),
        ("u if v < 0.4 else v", False),
        ("v + max(u - 0.8, 0)", False),
        ("u*abs(v + 1)", False),
    ],
)
def test_after_their_trial_the_sides_keep_their_share_only_if_the_leader_has_their_threshold(
    leader, is_theirs, rng
):
    X = {"u": rng.uniform(0, 1, 200), "v": rng.uniform(0, 1, 200)}
    problem = Problem([task_of(X, 5 * X["u"] + X["v"])])
    task, whole = problem.tasks[0], root_branch(0, [])
    whole.state.candidates = [task.scored(parse(leader).tree_on(task.table))]
    old, new = sides = [replace(root_branch(0, []), spent=spent) for spent in (10.0, 0.0)]
    split = Split(task.table.names.index("u"), 0.4)
    Splitting(after=1.0, split=split, sides=sides).propose(ProposalContext(problem, whole, 0))
    assert (old.weight == new.weight) == is_theirs
