import random
from functools import partial

import numpy as np
import pandas as pd
import pytest
from deap import base, creator, gp
from deap.benchmarks import gp as published
from scipy.stats import mannwhitneyu

import deap_conls as dc


def line(X, y):
    return dc.Model.parse("{1} + {0}*x1".format(*np.polyfit(X["x1"], y, 1)))


def guess(X, y):
    return dc.Front.from_models([dc.Model.parse(f"{random.random()} + {np.random.rand()}")], X, y)  # noqa: NPY002


def test_an_experiment_is_seeded_and_resumes(tmp_path):
    calls, state = [], random.getstate()

    def counted(X, y):
        calls.append(1)
        return guess(X, y)

    algorithms, problems = {"line": line, "a/guess": counted}, ["Nguyen-1", "keijzer 7"]
    first = dc.experiment(algorithms, problems, seeds=2, folder=tmp_path)
    runs = dc.experiment(algorithms, problems, seeds=3, folder=tmp_path)
    assert list(runs) == ["algorithm", "problem", "seed", "train_nmse", "test_nmse", "length", "seconds"]
    assert len(calls) == 6 and random.getstate() == state
    pd.testing.assert_frame_equal(runs.query("seed < 2").reset_index(drop=True), first)
    assert dc.experiment(algorithms, problems, seeds=3)["test_nmse"].equals(runs["test_nmse"])
    sample = dc.problems.load("Nguyen-1", 2)
    row = runs.query("algorithm == 'line' and problem == 'Nguyen-1' and seed == 2").iloc[0]
    assert row["test_nmse"] == line(sample.X_train, sample.y_train).nmse(sample.X_test, sample.y_test)


def test_other_processes_have_the_scripts_classes_and_draw_what_this_one_does():
    creator.create("TravellingFitness", base.Fitness, weights=(-1.0,))
    creator.create("Travelling", gp.PrimitiveTree, fitness=creator.TravellingFitness)
    pset = gp.PrimitiveSet("MAIN", 1)
    pset.addEphemeralConstant("from_python", partial(random.uniform, -1, 1))
    pset.addEphemeralConstant("from_numpy", partial(np.random.uniform, -1, 1))

    def drawing(name):
        return lambda X, y: dc.Model.from_individual(creator.Travelling([pset.mapping[name]()]), pset, X, y)

    algorithms = {name: drawing(name) for name in ("from_python", "from_numpy")}
    here, there = (dc.experiment(algorithms, "Nguyen-1", 2, n_jobs)["test_nmse"] for n_jobs in (1, 2))
    assert here.equals(there)


def test_identical_repeats_are_one_observation():
    def p_value(best, other):
        runs = pd.DataFrame({"test_nmse": [*best, *other], "algorithm": ["a"] * 6 + ["b"] * 6})
        return dc.compare_algorithms(runs.assign(problem="p", train_nmse=0, length=1, seconds=range(12)))[
            "p_value"
        ].iloc[1]

    assert p_value([0.1] * 6, [0.2] * 6) == 1
    assert p_value([0.1] * 6, [1, 2, 3, 4, 5, 6]) == pytest.approx(2 * 0.5**6)


def test_a_stored_run_is_not_taken_for_other_rows(tmp_path):
    X = pd.DataFrame({"x1": [1.0, 2, 3, 4]})
    errors = [
        dc.experiment({"line": line}, dc.problems.Problem("own", X, y, X, y), 1, folder=tmp_path)[
            "test_nmse"
        ][0]
        for y in (2 * X["x1"], X["x1"] ** 3)
    ]
    assert errors[0] < 1e-20 < errors[1]


def test_an_algorithm_that_returns_no_model_is_named():
    with pytest.raises(TypeError, match="'lost' returned a NoneType"):
        dc.experiment({"lost": lambda X, y: None}, "Nguyen-1", 1)


def test_the_table_has_medians_and_corrected_rank_tests():
    errors = {"a": [1e-32, 1e-31, 1e-30, 0, 0], "b": [1e-29] * 5, "c": [1, 2, 3, 4, np.inf]}
    runs = pd.DataFrame(
        {"algorithm": name, "problem": "p", "train_nmse": 0, "test_nmse": error, "length": 1, "seconds": 1}
        for name, own in errors.items()
        for error in own
    )
    table = dc.compare_algorithms(runs).loc["p"]
    assert table["rank"].tolist() == [1, 1, 3] and table.loc["c", ["test_nmse", "iqr"]].tolist() == [3, 2]
    assert table["p_value"].tolist()[1:] == [1, pytest.approx(3 * mannwhitneyu([0] * 5, errors["c"]).pvalue)]
    assert [text.get_text() for text in dc.plots.experiment(runs).get_legend().get_texts()] == list(errors)


@pytest.mark.parametrize(
    ("number", "function"),
    {
        2: published.salustowicz_1d,
        3: published.salustowicz_2d,
        5: published.rational_polynomial,
        6: published.sin_cos,
        7: published.ripple,
        8: published.rational_polynomial2,
    }.items(),
)
def test_vladislavlevas_problems_agree_with_deaps(number, function):
    problem = dc.problems.load(f"Vladislavleva-{number}")
    if function(problem.X_train.iloc[0].to_numpy()) is None:
        pytest.skip("DEAP 1.4.1's function returns nothing")
    np.testing.assert_allclose(problem.y_train, list(map(function, problem.X_train.to_numpy())), atol=1e-12)


def test_the_standard_families_are_whole_and_have_finite_targets():
    for family, count in {"Nguyen": 12, "Keijzer": 15, "Korns": 15, "Vladislavleva": 8}.items():
        for number in range(1, count + 1):
            problem = dc.problems.load(f"{family}-{number}")
            assert np.isfinite([*problem.y_train, *problem.y_test]).all() and problem.y_train.std() > 0
    sizes = {
        "Keijzer-1": (21, 2001),
        "Keijzer-4": (201, 201),
        "Korns-8": (10_000, 10_000),
        "Vladislavleva-3": (600, 5083),
    }
    for name, rows in sizes.items():
        assert (len((problem := dc.problems.load(name)).y_train), len(problem.y_test)) == rows
