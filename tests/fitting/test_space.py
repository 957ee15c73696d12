"""Which formulas a search may return."""

import numpy as np
from helpers import random_tree, seeds
from hypothesis import given
from hypothesis import strategies as st

from deap_conls.data.tables import make_table
from deap_conls.fitting.space import search_space
from deap_conls.trees.functions import find_function
from deap_conls.trees.text import as_written

FUNCTIONS = ("add", "sub", "mul", "div", "pow", "sqrt", "square", "exp")
TABLE = make_table({"a": [1.0, 2, 3], "b": [2.0, 1, 3]}, np.arange(3.0))


@given(seeds, st.sets(st.sampled_from(FUNCTIONS), min_size=5), st.integers(3, 25))
def test_a_formula_is_allowed_exactly_if_the_search_has_a_tree_for_it(seed, names, max_length):
    space = search_space(TABLE, map(find_function, sorted(names)), max_length)
    written = as_written(random_tree(seed, FUNCTIONS, 8)[0])
    assert space.allows(written) == (space.tree_of(written) is not None)
