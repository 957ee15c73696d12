"""Each cost of the final score decides a choice that the criterion alone gets wrong."""

import numpy as np
import pandas as pd
import pytest

import deap_conls as dc
from deap_conls.data.tables import Table
from deap_conls.fitting.task import Task
from deap_conls.inference.score import COSTS


def fitted(text, X, y):
    return dc.fit_formula(text, X, y).model


def a_pole_just_below_the_rows():
    rng = np.random.default_rng(0)
    X = {"x": np.sort(rng.uniform(0, 10, 40))}
    y = 0.5 * X["x"] + rng.normal(size=40)
    y[0] += 6.5
    pole = f"a*x + b/(x - {X['x'][0] - 0.01})"
    return X, y, fitted("a*x", X, y), fitted(pole, X, y)


def half_a_wave_for_a_bend():
    rng = np.random.default_rng(0)
    X = {"x": rng.uniform(0, 2.5, 300)}
    y = 2.6 * np.sin(X["x"]) + rng.normal(size=300)
    return X, y, fitted("a + b*x + c*x**2 + d*x**3 + e*x**4", X, y), fitted("a*sin(x)", X, y)


def a_rise_and_fall_among_few_rows():
    X = {"t": np.linspace(0.1, 8, 14)}
    y = 7.3 + 3.1 * X["t"] ** 2 * np.exp(-0.9 * X["t"]) + 0.36 * np.random.default_rng(0).normal(size=14)
    return X, y, fitted("a + b*t**2*exp(-k*t)", X, y), fitted("a + 0*t", X, y).simplify()


def many_weak_columns():
    rng = np.random.default_rng(3)
    X = dict(zip("uvwxyz", rng.normal(size=(6, 40)), strict=True))
    y = 5.3 + np.column_stack(list(X.values())) @ [1.3, 0.15, 0.15, 0.15, 0.15, 0.15] + rng.normal(size=40)
    everything = " + ".join(f"c{name}*{name}" for name in X)
    return X, y, fitted(f"a + {everything}", X, y), fitted("a + b*u", X, y)


def two_weak_columns_and_two_strays_on_many_rows():
    rng = np.random.default_rng(1)
    X = dict(zip("uvwx", rng.normal(size=(4, 600)), strict=True))
    y = 5.3 + 0.17 * (X["u"] + X["v"]) + rng.normal(size=600)
    return X, y, fitted("a + b*u + c*v", X, y), fitted("a + b*u + c*v + d*w + e*x", X, y)


CASES = {
    "blow_up": a_pole_just_below_the_rows,
    "wave": half_a_wave_for_a_bend,
    "pattern": a_rise_and_fall_among_few_rows,
    "ridge": many_weak_columns,
    "all_columns": two_weak_columns_and_two_strays_on_many_rows,
}


@pytest.mark.parametrize("name", COSTS)
def test_the_cost_decides_for_the_better_formula(name, monkeypatch):
    X, y, better, worse = CASES[name]()
    assert dc.Front.from_models([better, worse], X, y).pick() == better
    monkeypatch.delitem(COSTS, name)
    assert dc.Front.from_models([better, worse], X, y).pick() == worse


def test_a_wave_that_repeats_and_a_precise_law_pay_next_to_nothing(rng, monkeypatch):
    x = rng.uniform(0, 3, 300)
    cases = [("2.6*sin(9*x)", 1.0), ("2.6*sin(x)", 1e-4), ("2.6*exp(9*x)", 1e3), ("2.6/x**3", 1e-4)]
    for text, noise in cases:
        model = dc.Model.parse(text)
        y = model.predict(x) + noise * rng.normal(size=300)
        with monkeypatch.context() as patched:
            patched.delitem(COSTS, "pattern")
            final = dc.Front.from_models([model], {"x": x}, y).to_frame()["description_length"][0]
            patched.delitem(COSTS, "wave")
            patched.delitem(COSTS, "blow_up")
            assert (
                final < dc.Front.from_models([model], {"x": x}, y).to_frame()["description_length"][0] + 0.1
            )


def test_a_mean_of_counts_that_is_negative_for_a_new_combination_of_levels_pays():
    X = {"u": np.repeat([0.0, 1, 0], 10), "v": np.repeat([0.0, 0, 1], 10)}
    y = np.repeat([20.0, 4, 5], 10) + np.tile([-2, 2], 15)
    sums, products = "a + b*u + c*v", "exp(a + b*u + c*v)"
    models = [dc.fit_formula(text, X, y, loss="poisson").model for text in (sums, products)]
    task = Task(Table(tuple(X), np.column_stack(list(X.values())), y), "poisson")
    of_sum, of_product = COSTS["blow_up"]([task.scored(model.tree_on(task.table)) for model in models], task)
    assert of_sum > 3 and of_product == 0


def test_weak_levels_that_matter_together_beat_a_constant():
    rng = np.random.default_rng(13)
    X = pd.DataFrame({"wool": rng.choice(list("AB"), 40), "tension": rng.choice(list("LMH"), 40)})
    means = (X["wool"] + X["tension"]).map({"AL": 44, "AM": 24, "AH": 24.5, "BL": 28, "BM": 29, "BH": 19})
    y = rng.negative_binomial(10, 10 / (10 + means.to_numpy()))
    assert "tension" in dc.SymbolicRegressor(max_evaluations=100, loss="poisson").fit(X, y).model_.variables


def test_an_idle_category_does_not_ride_along_in_a_sum_of_every_level(rng):
    X = pd.DataFrame({name: rng.choice(list("ABCDEF"), 48) for name in ("kind", "site")})
    y = X["kind"].map(dict(zip("ABCDEF", (3, 9, 5, 12, 7, 4), strict=True))) + 2 * rng.normal(size=48)
    assert dc.SymbolicRegressor(max_evaluations=100).fit(X, y).model_.variables == ("kind",)
