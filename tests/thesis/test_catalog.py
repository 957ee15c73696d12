import numpy as np
import pytest

import deap_conls as dc


@pytest.mark.parametrize(
    ("name", "rows", "law"),
    [
        ("Keijzer-11", (20, 3721), "x1*x2 + sin((x1 - 1)*(x2 - 1))"),
        ("keijzer_13", (20, 3721), "6*sin(x1)*cos(x2)"),
        ("Nguyen-7", (20, 500), "log((x1 + 1)*(x1^2 + 1))"),
        ("Pagie-1", (676, 1000), "x1^4/(1 + x1^4) + x2^4/(1 + x2^4)"),
        ("Vladislavleva-4", (1024, 5000), "10/(5 + (x1-3)^2 + (x2-3)^2 + (x3-3)^2 + (x4-3)^2 + (x5-3)^2)"),
        ("F3", (100, 400), "exp(0.7*x1) + (0.5*x2 + 2)^2 + x3^2 + x4*x5"),
    ],
)
def test_definitions(name, rows, law):
    problem = dc.problems.load(name)
    assert (len(problem.y_train), len(problem.y_test)) == rows and dc.Model.parse(law).nmse(
        problem.X_test, problem.y_test
    ) < 1e-28


@pytest.mark.parametrize(
    ("name", "noise", "floor"), [("Friedman-1", 1, 0.137), ("Friedman-2", 1, 0.040), ("Breiman", 2, 0.098)]
)
def test_noise_floors(name, noise, floor):
    assert noise / dc.problems.load(name).y_test.var() == pytest.approx(floor, rel=0.06)


def test_seeds_and_the_harmonic_numbers():
    load = dc.problems.load
    assert load("F1", 1).X_train.equals(load("F1", 1).X_train) and not load("F1", 1).X_train.equals(
        load("F1", 2).X_train
    )
    assert load("Keijzer-6").y_test[3] == pytest.approx(25 / 12)


@pytest.mark.parametrize(("name", "nmse"), [("Tower", 0.1097), ("Chemical", 0.1501), ("Housing", 0.2328)])
def test_measured_data_by_least_squares(name, nmse, data_dir):
    problem = dc.problems.load(name, data_dir=data_dir)
    slopes = np.linalg.lstsq(problem.X_train.assign(one=1), problem.y_train)[0]
    assert np.mean((problem.X_test.assign(one=1) @ slopes - problem.y_test) ** 2) / np.var(
        problem.y_test
    ) == pytest.approx(nmse, abs=1e-4)


def test_absent_data_says_where_to_get_it(tmp_path):
    with pytest.raises(FileNotFoundError, match="HeuristicLab"):
        dc.problems.load("Tower", data_dir=tmp_path)
