import numpy as np
import pytest

import deap_conls as dc
from deap_conls.data.tables import make_table
from deap_conls.estimators.choosing import Chooser


def chosen(formulas, x, y):
    by_tree = {dc.Model.parse(text, ["x"]).nodes: text for text in formulas}
    return by_tree[Chooser(make_table({"x": x}, y)).ranked(list(by_tree))[0]]


def test_a_small_gain_does_not_buy_an_explosion_past_the_rows(rng):
    x = rng.uniform(0, 1, 1000)
    calm = "1.37*sin(7.3*x) + 0.83*x*x + 0.21"
    # The explosive ones agree with each other, and follow the last rows a little better.
    explosive = [f"{calm} + 0.31*exp({rate}*(x - 1))" for rate in (40.3, 41.3, 42.3)]
    y = dc.Model.parse(explosive[1], ["x"]).predict(x[:, None]) + rng.normal(0, 0.1, len(x))
    assert chosen([*explosive, calm], x, y) == calm


def test_a_short_steep_law_beats_a_calmer_imitation(rng):
    x = rng.uniform(1, 2, 500)
    law, y = "exp(7.3*x)", np.exp(7.3 * x)
    imitation = dc.fit_formula("a*x**b", {"x": x}, y, start={"a": 100, "b": 14}).model
    assert chosen([str(imitation), law], x, y + rng.normal(0, 0.05 * y.std(), len(x))) == law


@pytest.mark.parametrize("noise", [0.01, 0.04])
def test_a_law_whose_domain_ends_just_past_the_rows_beats_a_longer_imitation(rng, noise):
    x = rng.uniform(0.1, 0.9, 500)
    law, y = "1.3*x/sqrt(1 - x**2) + 0.7*x", 1.3 * x / np.sqrt(1 - x**2) + 0.7 * x
    imitation = dc.fit_formula("a*x + b*x**2 + c*x**3 + d*x**4 + e*x**7", {"x": x}, y).model
    assert chosen([str(imitation), law], x, y + rng.normal(0, noise * y.std(), len(x))) == law


def test_one_outlier_does_not_buy_a_bump(rng):
    x = np.linspace(0, 1, 201)
    y = 2.3 * x + rng.normal(0, 0.1, len(x))
    y[100] += 1.7
    assert chosen(["2.3*x + 1.7*exp(-(431*(x - 0.5))**2)", "2.3*x"], x, y) == "2.3*x"


def test_a_bump_that_many_rows_show_is_kept(rng):
    x, bumpy = np.linspace(0, 1, 201), "2.3*x + 0.4*exp(-(7*(x - 0.5))**2)"
    y = 2.3 * x + 0.4 * np.exp(-((7 * (x - 0.5)) ** 2)) + rng.normal(0, 0.1, len(x))
    assert chosen([bumpy, "2.3*x"], x, y) == bumpy


@pytest.mark.parametrize("rows", [20, 200, 2000])
def test_a_chance_slope_does_not_displace_the_constant(rng, rows):
    x, y = rng.normal(size=rows), rng.normal(5.3, 1, rows)
    slope, offset = np.polyfit(x, y, 1)
    assert chosen([f"{slope}*x + {offset}", str(y.mean())], x, y) == str(y.mean())
