"""The criterion, against numbers worked out by hand from its definition."""

import math

import numpy as np
import pytest
from scipy import stats

import deap_conls as dc
from deap_conls.data.tables import make_table
from deap_conls.fitting.criterion import few_rows_cost, formula_cost
from deap_conls.fitting.task import Task
from deap_conls.inference.extrapolation import blow_up_costs
from deap_conls.trees.structural_numbers import count_parameters

x = np.linspace(1, 4, 40)
NOISE = 0.1 * np.cos(np.arange(40) ** 2)


def score(text, y, **options):
    table = make_table({"x": x}, y, options.pop("weights", None), sigma=options.pop("sigma", None))
    return Task(table, **options).scored(dc.Model.parse(text, ["x"]).nodes).score


def test_symbols_cost_by_their_rarity_and_a_column_by_the_choice_among_all():
    tree = dc.Model.parse("exp(x)*y + sin(x)").nodes
    assert formula_cost(tree, 4, [0] * len(tree)) == pytest.approx(0.7 + 0.7 + 3 + 5 + 3 * math.log(5))


def test_a_fitted_number_costs_its_size_in_steps_of_its_error():
    tree = dc.Model.parse("1.2345").nodes
    assert formula_cost(tree, 1, [12 * 99]) == pytest.approx(2 + math.log(10))


def test_the_correction_for_few_rows_is_that_of_aicc():
    # Two numbers, and two functions of a quarter each.
    assert few_rows_cost(dc.Model.parse("1.2345*x + 6.789").nodes, 0, 10) == pytest.approx(2.5 * 3.5 / 6.5)


def test_the_whole_code_of_a_line_with_known_noise():
    y, significance = 1.2345 * x + NOISE, 1.2345**2 * np.sum(x**2) / 0.2**2
    rows = -stats.norm.logpdf(NOISE, scale=0.2).sum()
    assert score("1.2345*x", y, sigma=0.2) == pytest.approx(
        rows + 0.7 + math.log(2) + 2 + 0.5 * math.log1p(significance / 12)
    )


def test_unknown_noise_costs_the_likeliest_normal_density():
    rows = -stats.norm.logpdf(NOISE, scale=np.sqrt(np.mean(NOISE**2))).sum()
    assert score("x", x + NOISE) == pytest.approx(rows + math.log(2))


def test_counts_cost_poissons_probability():
    counts = np.round(x + 3 * NOISE)
    assert score("x", counts, loss="poisson") == pytest.approx(
        -stats.poisson.logpmf(counts, x).sum() + math.log(2)
    )


def test_a_pole_between_the_rows_costs_a_bit_a_row():
    y = 1 / (x - 2.5) + NOISE
    assert score("1/(x - 2.5)", y) - score("1/(x - 2.5)", y, charges_poles=False) == pytest.approx(
        40 * math.log(2)
    )


def test_weights_on_a_measured_target_add_no_evidence():
    def gain(weights):
        return score("2.5", x + NOISE, weights=weights) - score("x", x + NOISE, weights=weights)

    weights = np.tile([1.0, 3.0], 20)
    assert gain(weights) == pytest.approx(gain(weights / 7))
    assert gain(weights / 7) == pytest.approx(gain(weights * 0.7))


def test_a_number_is_no_cheaper_for_standing_in_a_useless_term_first():
    law = "sqrt(x + 0.6912345678)"
    y = dc.Model.parse(law).predict({"x": x})
    assert score(law, y) < score(f"1.2345e-20*{law} + {law}", y) - 5


def test_constants_by_level_that_stand_twice_count_once():
    by_level = 'g{"a": 1.37, "b": 2.91, "c": 0.43}'
    assert count_parameters(dc.Model.parse(f"{by_level}*x + 0.123*{by_level}").nodes) == 4


def test_a_formula_that_explodes_on_a_new_combination_of_ordinary_inputs_pays():
    task = Task(make_table({"a": x, "b": x + NOISE}, x + 3 * NOISE))
    tame, wild = (
        task.scored(dc.Model.parse(text, ["a", "b"]).nodes) for text in ("a", "a + 0.01*exp(9*(a - b))")
    )
    of_tame, of_wild = blow_up_costs([tame, wild], task)
    # One risk for the new combinations, and the most that tails can cost.
    assert of_wild == pytest.approx((1 + 4) * 40 * math.log(2) * math.sqrt(wild.misfit))
    assert of_tame < 0.5


def test_a_short_number_that_stands_twice_in_an_exact_law_is_stated_once():
    y = 100 * x**2.8 / (x**2.8 + 9.162)
    short, long = (score(f"100*x**{n}/(x**{n} + 9.162)", y) for n in (2.8, 2.8000000000000003))
    assert short == pytest.approx(long, abs=0.01)
    assert short < score("100 - 916.2/(x**2.8 + 9.162)", y)
