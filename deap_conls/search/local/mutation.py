"""One step of the local search as a DEAP mutation."""

import math
from collections.abc import Callable
from contextlib import suppress

import numpy as np

from ...fitting.multi_objective import find_conls
from ...fitting.space import without_scaling
from ...runtime.checks import check_count
from ...trees.conversion import tree_for
from ...trees.limits import first_breach
from ...trees.nodes import Tree
from ...trees.randomness import generator
from .grammar import Language
from .local_search import LocalSearch

_MOST_ROWS = 256
# In passes over 32 rows: about a twentieth of a second, which is all edits of a formula of 25 nodes.
_WORK = 1e7


def mutLocalSearch(individual: Tree, conls: Callable[..., object], max_length: int = 50) -> tuple[Tree]:
    """Replace an individual with the best tree that a single edit of it gives.

    The edited trees are fitted on up to 256 rows and compared by description length, so a longer one must fit
    clearly better. The edits of a lone constant are the variables. Evaluate the result as after any mutation.

    Parameters
    ----------
    individual
        The tree, which is changed in place.
    conls
        A `CoNLS` or a `MultiObjective`, such as a toolbox's `evaluate`. It supplies the rows, the loss, the
        functions and their limits.
    max_length
        The most nodes in the result.

    Returns
    -------
    tuple
        The individual, as the only item.

    Examples
    --------
    >>> import deap_conls as dc
    >>> x = np.linspace(1, 3, 40)
    >>> toolbox = dc.make_toolbox({"x": x}, x * np.exp(-2 * x), ("add", "mul", "exp"))
    >>> (child,) = mutLocalSearch(dc.Model.parse("exp(-x)").to_individual(toolbox), toolbox.evaluate)
    >>> toolbox.evaluate(child)[0] > 0.999999
    True
    """
    check_count("max_length", max_length, 1)
    evaluator = find_conls(conls)
    if evaluator is None:
        raise TypeError(f"mutLocalSearch needs a CoNLS or a MultiObjective, not {type(conls).__name__}.")
    translate, task = evaluator._translate, evaluator._task.sample(_MOST_ROWS)
    language = Language(list(translate.operators.values()), translate.columns, max_length)
    thresholds, tried = np.full(2 * max_length + 2, math.inf), np.zeros(1024, np.int64)
    with np.errstate(all="ignore"):
        local = LocalSearch(
            language, task.data, thresholds, np.ones(len(thresholds)), tried, generator().getrandbits(62)
        )
        parent = language.pack(translate(individual))
        local.climb([parent] if parent else [], 0.0, most_parents=0)
        local.expect(thresholds)
        local.climb([] if local.unexplored() else local.leaves(), _WORK, most_parents=len(local.unexplored()))
        neighbours = [task.with_scaling(language.unpack(formula.packed)) for formula in local.best()]
        # A neighbour's factors may overflow when they are moved out of it.
        finite = [
            tree for tree in neighbours if all(node.arity or math.isfinite(node.number) for node in tree)
        ]
        for candidate in sorted(map(task.scored, finite), key=lambda candidate: candidate.score):
            written = candidate.tree if not evaluator._data.scaled else without_scaling(list(candidate.tree))
            with suppress(ValueError):  # a function that the set lacks
                tree = tree_for(written, evaluator._pset, translate.names)
                is_known = all(node.name in evaluator._pset.mapping for node in tree if node.arity)
                if (
                    is_known
                    and len(tree) <= max_length
                    and not first_breach(tree)
                    and task.keeps_constraints(candidate.tree)
                ):
                    individual[0 : len(individual)] = tree
                    break
    return (individual,)
