"""Which formulas are rivals. `benchmarks/questions.py` measures whether their probabilities hold."""

import numpy as np
import pytest

import deap_conls as dc
from deap_conls.data.tables import make_table
from deap_conls.fitting.task import Task
from deap_conls.search.finishing.rivals import distinct


def test_few_rows_of_weak_columns_leave_many_rivals(rng):
    X = rng.normal(size=(25, 12))
    regressor = dc.SymbolicRegressor(max_evaluations=100).fit(X, 0.3 * X.sum(axis=1) + rng.normal(size=25))
    rivals = regressor.rivals()
    assert len(rivals) > 5 and rivals["probability"].max() < 0.7 and regressor.model_ in list(rivals["model"])


def test_a_formula_that_the_user_picks_is_among_the_rivals(rng):
    x = np.linspace(1, 3, 20)
    regressor = dc.SymbolicRegressor(max_evaluations=20, pick=lambda front: front[0])
    rivals = regressor.fit({"x": x}, 2.7 * x + rng.normal(size=20) / 10).rivals()
    chances = dict(zip(rivals["model"], rivals["probability"], strict=True))
    assert not regressor.model_.variables and chances[regressor.model_] < 0.01
    assert sum(chances.values()) == pytest.approx(1)


@pytest.mark.parametrize(("weight", "count"), [(0.02, 1), (0.5, 2)])
def test_an_extra_term_makes_a_rival_only_if_the_rows_show_it(weight, count):
    u, v, noise = np.array([[1, 1, 1, 1, 2, 2, 2, 2], [1, -1] * 4, [1, 1, -1, -1] * 2], float)
    task = Task(make_table({"u": u, "v": v}, 2.7 * u + weight * v + 0.3 * noise))
    trees = (dc.Model.parse(text).tree_on(task.table) for text in ("2.7*u", "2.7*u + 0.1*v"))
    assert len(list(distinct(map(task.scored, trees), task))) == count
