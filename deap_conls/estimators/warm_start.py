"""Carries the last fit's formulas over to a new table, whose inputs may be read off the columns in another way."""

from collections.abc import Sequence

import numpy as np

from ..data.derived import Elapsed, PerLevel, is_measured, source_of
from ..data.tables import Table
from ..inference.uncertainty import typical_value
from ..knowledge.template import Filling, Template
from ..results.model import Model
from ..search.finishing.finalists import TemplateParts
from ..search.problem import Problem
from ..search.schedule.strands import Branch
from ..search.structure.holes import start_from
from ..trees.building import variable_of
from ..trees.nodes import Constant, Node, Variable
from ..trees.structural_numbers import is_per_level
from .outcome import Outcome


def go_on_from(earlier: Outcome, problem: Problem, root: Branch) -> None:
    """Gives a new search what it can use of an earlier one's result."""
    if problem.template is not None:
        if filling := _filling_of(earlier.parts, problem.template):
            start_from(problem, root, [filling])
        return
    table = problem.given[root.task_key.target].table
    trees = {model: tree for model in earlier.front if (tree := start_on(model, table))}
    root.offer("start from the last fit", list(map(problem.entering, trees.values())))
    if earlier.model in trees and any(map(is_per_level, earlier.model.nodes)):
        # With the same constants for all levels it may fit badly, and so must not depend on its place in the pool.
        root.forms = [problem.entering(trees[earlier.model])]


def start_on(model: Model, table: Table) -> list[Node] | None:
    """The formula on the table's inputs, with the mean of any constants by level. None if an input is missing."""
    tree: list[Node] = []
    for node in _with_typical_constants(model.nodes):
        nodes = _input_on(node.column.name, table) if isinstance(node, Variable) else [node]
        if nodes is None:
            return None
        tree += nodes
    return tree


def _with_typical_constants(tree: Sequence[Node]) -> list[Node]:
    return [
        Constant(typical_value(node.column.name))
        if isinstance(node, Variable) and isinstance(node.column.name, PerLevel)
        else node
        for node in tree
    ]


def _input_on(name: str, table: Table) -> list[Node] | None:
    """Other rows give a column another median for its gaps, and a date another unit and origin."""
    if name in table.names:
        return variable_of(table.names, table.names.index(name)).tree
    measured = {source_of(other): i for i, other in enumerate(table.names) if is_measured(other)}
    if not is_measured(name) or source_of(name) not in measured:
        return None
    position = measured[source_of(name)]
    now, x = table.names[position], variable_of(table.names, position)
    if not (isinstance(name, Elapsed) and isinstance(now, Elapsed)):
        return x.tree
    if (name.origin is None) != (now.origin is None):  # a date has become a duration
        return None
    shift = float((now.start - name.start) / np.timedelta64(1, "s"))  # type: ignore[operator]
    return (now.seconds / name.seconds * x + shift / name.seconds).tree


def _filling_of(parts: TemplateParts, template: Template) -> Filling | None:
    """None if the last fit had a template with other holes or constants."""
    if parts.holes.keys() != template.holes.keys() or not parts.parameters.keys() >= set(template.constants):
        return None
    holes = {hole: _with_typical_constants(model.nodes) for hole, model in parts.holes.items()}
    for hole, tree in holes.items():
        arguments = len(template.holes[hole].arguments)
        if any(isinstance(node, Variable) and node.column.position >= arguments for node in tree):
            return None
    return Filling(holes, {name: parts.parameters[name] for name in template.constants})
