"""Fits the numbers of written trees as they stand, without scaling terms."""

from collections.abc import Callable, Sequence

import numpy as np

from ..data.tables import Table
from ..engine.batches import SQUARED
from ..engine.intervals import bounded_trees
from ..engine.levenberg_marquardt import Steps
from ..trees.nodes import Constant, Node, subtree_end
from .conls import SOLVERS
from .dataset import Batch, Dataset, encode
from .simple_numbers import as_simple


def structural_numbers(tree: Sequence[Node]) -> set[int]:
    """Where the numbers are that belong to the form: pi, whole or fractional exponents, a hinge's 0."""
    positions = set()
    for i, node in enumerate(tree):
        if type(node) is Constant and abs(node.number) == np.pi:
            positions.add(i)
        elif node.arity == 2 and node.name in ("pow", "min", "max"):
            second = subtree_end(tree, i + 1)
            if node.name != "pow":
                positions.update(
                    k for k in (i + 1, second) if type(tree[k]) is Constant and tree[k].number == 0
                )
                continue
            span = range(second, subtree_end(tree, second))
            if all(
                tree[k].arity or (type(tree[k]) is Constant and (2 * tree[k].number).is_integer())
                for k in span
            ):
                positions.update(span)
    return positions


def holding(tree: Sequence[Node], held: Callable[[float], object] = as_simple) -> list[Node]:
    """The tree with its structural numbers fixed, and those for which `held` is true."""
    structural = structural_numbers(tree)
    return [
        Constant(node.number, i in structural or bool(held(node.number))) if type(node) is Constant else node
        for i, node in enumerate(tree)
    ]


class Refitter:
    def __init__(self, table: Table) -> None:
        self.data = Dataset(table, scaled=False)

    def fit_batch(
        self, trees: Sequence[Sequence[Node]], iterations: int, solver: str = "compiled"
    ) -> tuple[Batch, np.ndarray]:
        """The fitted batch, and each tree's NMSE."""
        batch, everyone = self.data.encode(trees), np.arange(len(trees))
        if iterations:
            SOLVERS[solver](
                batch, everyone, self.data, self.data.score(batch, everyone), Steps(iterations, 1e-13)
            )
        return batch, self.data.score(batch, everyone)[:, SQUARED]

    def fit(
        self, tree: Sequence[Node], iterations: int, solver: str = "compiled"
    ) -> tuple[list[Node], float]:
        batch, errors = self.fit_batch([tree], iterations, solver)
        if not np.isfinite(batch.numbers).all():
            return self.fit(tree, 0) if iterations else (list(tree), np.inf)
        return fitted_tree(tree, batch, 0), float(errors[0])


def fitted_tree(tree: Sequence[Node], batch: Batch, index: int) -> list[Node]:
    numbers = batch.numbers[batch.starts[index] : batch.starts[index + 1]].tolist()
    return [
        node if node.arity or node.fixed else node.with_number(n)
        for node, n in zip(tree, numbers, strict=True)
    ]


def is_bounded(tree: Sequence[Node], box: np.ndarray) -> bool:
    """Whether interval arithmetic finds the tree finite throughout `box`: (low, high) by column."""
    return bool(bounded_trees(*encode([tree], len(box)), box, 2000)[0])
