import copy
import pickle

import numpy as np
import pytest
import sympy
from deap import gp
from helpers import python, tree

import deap_conls as dc


def test_nodes_are_immutable_hashable_and_compare_by_content():
    pset = dc.primitive_set(["x", "y"], ("add", "sin", "cos"))
    nodes = tree("2*x + 2*y + 3*x + sin(x) + cos(y) + 2", pset)
    assert len(set(nodes)) == 9
    assert pickle.loads(pickle.dumps(nodes)) == nodes
    for node, name in ((nodes[0], "name"), (nodes[-1], "value"), (nodes[-2], "weight")):
        with pytest.raises(AttributeError):
            setattr(node, name, 1)


def test_changing_a_clone_leaves_the_original(x):
    pset = dc.primitive_set(["x"])
    original = tree("x + 1", pset)
    before, shaken, fitted = str(original), copy.deepcopy(original), copy.deepcopy(original)
    dc.mutFullTreeShaker(shaken, pset)
    dc.CoNLS(pset, x, x + 3, linear_scaling=False)(fitted)
    assert str(original) == before and len({before, str(shaken), str(fitted)}) == 3


def test_trees_sets_and_own_functions_unpickle_in_a_new_process(tmp_path):
    dc.define_function("double", lambda u: 2 * u, complexity=lambda c: c + 5)
    pset = dc.primitive_set(["x"], ("add", "double"))
    (tmp_path / "p").write_bytes(pickle.dumps((tree("double(x) + 1", pset), pset)))
    code = """
import pickle, deap_conls as dc
tree, pset = pickle.load(open("p", "rb"))
print(dc.Model.from_individual(tree, pset).predict([3])[0], dc.complexity.recursive(tree),
      tree == dc.Model.parse("double(x) + 1").to_individual(pset), len(dc.genPTC2(pset)) > 0)
"""
    assert python(code, cwd=tmp_path).split() == ["7.0", "8.0", "True", "True"]


@pytest.mark.parametrize(
    "name", ["lambda", "flow rate", "add", "ARG1", "Δp [Pa]", "", "a`b", "x); import os #"]
)
def test_any_column_name_compiles_and_is_drawn(name):
    pset = dc.primitive_set([name, "other"])
    individual = dc.Model.parse("2*`" + name.replace("`", "``") + "` - other").to_individual(pset)
    assert gp.compile(individual, pset)(3, 1) == 5
    assert gp.graph(individual)[2][1] == f"2.0*{name}"


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"functions": ["sine"]}, "Unknown function 'sine'"),
        ({"frequencies": {"sin": 2}}, "not among"),
        ({"frequencies": {"add": -1}}, "0 or more"),
        ({"argument_limits": {"add": (1,)}}, "2 argument"),
        ({"columns": ["x", "x"]}, "2 columns named 'x'"),
    ],
)
def test_bad_primitive_sets(arguments, message):
    with pytest.raises(ValueError, match=message):
        dc.primitive_set(**{"columns": ["x"], **arguments})


def test_bad_definitions():
    with pytest.raises(ValueError, match="taken"):
        dc.define_function("div", lambda a, b: a / (b + 1))
    with pytest.raises(TypeError, match="sympy's functions"):
        dc.define_function("f", lambda u: np.sin(u))
    with pytest.raises(ValueError, match="cannot differentiate"):
        dc.define_function("f", lambda u: sympy.floor(u))
