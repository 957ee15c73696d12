"""Loads the kernels that fit and judge, so that no time limit falls into their compilation."""

from functools import cache

from ..data.tables import make_table
from ..trees.parsing import parse
from .forms.regression import Form
from .solvers import SOLVERS
from .task import Task


@cache
def load_kernels() -> None:
    table, tree = make_table([1.0, 2.0, 4.0], [3.0, 1.0, 7.0]), parse("0.7*x0")[0]
    task = Task(table, "robust")
    for solver in SOLVERS:
        task.judge(task.fit([tree], 1, solver)[0][0])
    task.data.values(task.data.encode([tree]).tape(0))
    Form(tree, {1: 0}).jacobian(table.y[:1], table.X)
    task.likelihood.scale(table.y, table.y / table.y.sum())
