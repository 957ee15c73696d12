import numpy as np
import pytest
from helpers import random_tree, seeds
from hypothesis import given
from hypothesis import strategies as st

import deap_conls as dc
from deap_conls.trees.evaluation import evaluate

parse = dc.Model.parse


@given(
    seeds,
    st.lists(st.text(max_size=5) | st.sampled_from(["pi", "sin", "e"]), min_size=2, max_size=2, unique=True),
)
def test_text_reads_back_exactly_and_computes_the_tree(seed, names):
    individual, pset = random_tree(seed, max_length=25, columns=names)
    model, X = dc.Model.from_individual(individual, pset), np.random.default_rng(seed).normal(size=(9, 2))
    assert parse(str(model)) == parse(str(model), names) == model
    np.testing.assert_array_equal(parse(str(model), names).predict(X), evaluate(individual, X.T, 9))


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("-x^2", -9),
        ("2^x^2", 512),
        ("2**-x*8", 1),
        ("x-1-1", 1),
        ("18/x/2", 3),
        ("(-2)**x", -8),
        ("x*-x", -9),
        ("1e1+.5*x", 11.5),
        ("cbrt(-9*x)", -3),
    ],
)
def test_precedence(text, value):
    assert parse(text).predict([3])[0] == pytest.approx(value)


@pytest.mark.parametrize(
    ("text", "position"),
    [
        ("", 1),
        ("x +", 4),
        ("2x", 2),
        ("(x", 3),
        ("x $ y", 3),
        ("foo(x)", 1),
        ("sin(x, y)", 1),
        ("`x", 1),
        ("1e999", 1),
        ("__import__('os')", 12),
    ],
)
def test_errors_point_at_the_position(text, position):
    with pytest.raises(ValueError, match=f"position {position}:"):
        parse(text)


def test_depth_and_size_limits():
    for text in ("-" * 250 + "x", "(" * 5000 + "x" + ")" * 5000, "sin(" * 61 + "x" + ")" * 61):
        with pytest.raises(ValueError, match="depth"):
            parse(text)
    with pytest.raises(ValueError, match="limit"):
        parse("+".join(["x"] * 50_000))
    assert parse("+".join(["x"] * 3000)).predict([1])[0] == 3000
    pset = dc.primitive_set(["x"], ["neg"])
    assert (
        str(dc.Model.from_individual([pset.mapping["neg"]] * 250 + parse("x").to_individual(pset), pset))
        == "x"
    )
