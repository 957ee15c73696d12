import random
from collections import Counter

import numpy as np
import pytest
from helpers import seeds, tree
from hypothesis import given
from hypothesis import strategies as st

import deap_conls as dc
from deap_conls.trees.individuals import Individual

NAMES = (
    "one_point_shaker",
    "full_tree_shaker",
    "change_symbol",
    "remove_branch",
    "replace_branch",
    "insert_node",
    "delete_node",
)


def evolve(pset, seed, length, depth):
    random.seed(seed)
    a, b = (Individual(dc.genPTC2(pset, length, depth)) for _ in range(2))
    yield from (a, b)
    for name in NAMES * 3:
        yield from dc.cxSubtree(a, b, length, depth)
        yield from dc.mutMixed(a, pset, length, depth, {name: 1})


@given(
    seeds,
    st.integers(1, 40),
    st.integers(1, 9),
    st.sampled_from([("add",), ("sin",), ("add", "sin", "div"), ()]),
)
def test_no_operator_breaks_length_or_depth(seed, length, depth, functions):
    for individual in evolve(dc.primitive_set(2, functions), seed, length, depth):
        assert individual.searchSubtree(0).stop == len(individual) <= length and individual.height < depth


@given(seeds)
def test_no_operator_breaks_nesting_or_argument_limits(seed):
    limits = {"nesting_limits": {"sin": {"sin": 0}}, "argument_limits": {"exp": 1, "pow": (None, "constant")}}
    for individual in evolve(dc.primitive_set(2, ("add", "sin", "exp", "pow"), **limits), seed, 25, 8):
        for i, node in enumerate(individual):
            below = individual[individual.searchSubtree(i)][1:]
            assert node.name != "sin" or "sin" not in [inner.name for inner in below]
            assert node.name != "exp" or len(below) == 1
            if node.name == "pow":
                assert individual.searchSubtree(i + 1).stop == i + len(below) and isinstance(
                    below[-1].value, float
                )


@pytest.mark.parametrize(
    ("functions", "lengths"), [(("add", "mul"), range(1, 16, 2)), (("add", "sin"), range(1, 16))]
)
def test_ptc2_lengths_are_uniform(functions, lengths):
    pset = dc.primitive_set(2, functions)
    counts = Counter(len(dc.genPTC2(pset, 15, 5)) for _ in range(200 * len(lengths)))
    assert sorted(counts) == list(lengths) and all(150 < count < 250 for count in counts.values())


def test_frequencies_and_leaf_distributions():
    pset = dc.primitive_set(30, frequencies={"add": 3, "div": 0})
    trees = [dc.genPTC2(pset) for _ in range(400)]
    shares = dc.complexity.symbol_frequencies(trees)
    assert shares["add"] / shares["mul"] == pytest.approx(3, rel=0.15) and "div" not in shares
    assert shares["constant"] == pytest.approx(shares["variable"], rel=0.1)
    weights = [node.weight for t in trees for node in t if hasattr(node, "weight")]
    constants = [node.value for t in trees for node in t if not node.arity and not hasattr(node, "weight")]
    assert (np.mean(weights), np.std(weights)) == pytest.approx((1, 1), abs=0.1)
    assert (min(constants), max(constants)) == pytest.approx((-20, 20), abs=0.2)


def test_weights_can_be_turned_off(x):
    pset = dc.primitive_set(["x"], weighted=False)
    individual = tree("x + 1", pset)
    dc.mutFullTreeShaker(individual, pset)
    dc.CoNLS(pset, x, 3 * x, linear_scaling=False)(individual)
    assert individual[1].format() == "x"


def test_shakers_and_change_symbol_touch_what_they_should():
    pset = dc.primitive_set(["x"])
    original = tree("(2*x + 3)/(4*x - 5)", pset)
    for mutate, expected in ((dc.mutOnePointShaker, 1), (dc.mutFullTreeShaker, 4), (dc.mutChangeSymbol, 1)):
        for _ in range(30):
            (child,) = mutate(Individual(original), pset)
            assert sum(a != b for a, b in zip(child, original, strict=True)) == expected


def test_crossover_cuts_at_functions_nine_times_in_ten():
    pset = dc.primitive_set(["x"])
    lengths = Counter(len(dc.cxSubtree(tree("x + 1", pset), tree("x", pset))[0]) for _ in range(1000))
    assert 870 < lengths[1] < 930
