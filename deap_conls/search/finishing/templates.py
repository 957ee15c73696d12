"""The front of a template. Nothing is folded, so that every formula keeps the template's form."""

from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from ...data.derived import PerLevel, level_label
from ...fitting.forms.sharing import choose_sharing
from ...fitting.task import Candidate, Task
from ...knowledge.template import Filling, Template
from ...results.model import Model
from ...trees.nodes import Column, Constant, Node, Variable
from ..pool import Pool
from ..structure.fillings import fitted_form
from .finalists import Finalist, Finalists, TemplateParts
from .simplifying import leaders_and_front

_VARIED_BY_GROUP = 4  # of the best formulas
# In seconds past the deadline. A late search must not leave all groups with the same constants.
_GRACE_FOR_GROUPS = 0.3


def filled_templates(finalists: Finalists, deadline: float) -> Finalists:
    pool = finalists.pool
    filled = _filled(pool, leaders_and_front(pool), deadline)
    host, trees = pool.task.hosting([tree for tree, _ in filled])
    members = [
        Finalist(host.scored(tree), may_be_rival=True, parts=parts)
        for tree, (_, parts) in zip(trees, filled, strict=True)
        if host.keeps_constraints(tree)
    ]
    return replace(finalists, task=host, members=members)


def _filled(
    pool: Pool, finalists: Sequence[Candidate], deadline: float
) -> list[tuple[list[Node], TemplateParts]]:
    """Each finalist on all rows, and the best also with constants that differ by group."""
    task, template, results = pool.task, pool.problem.template, []
    assert template is not None
    groups = replace(
        task, table=replace(task.table, categories=tuple(c for c in task.table.categories if c.is_group))
    )
    for place, candidate in enumerate(finalists):
        filling = pool.state.fillings[candidate.tree]
        form, start = template.filled(filling)
        values = np.array(start)
        if (
            place == 0
            and pool.sample is not task
            and (refitted := fitted_form(task, form, values)) is not None
        ):
            values = refitted
        results.append(
            (
                form.with_values(values),
                _parts(template, filling, [Constant(v) for v in values.tolist()], task),
            )
        )
        if groups.table.categories and start and place < _VARIED_BY_GROUP:
            sharing = choose_sharing(
                groups.sample(pool.rows_for_levels), form, values, deadline + _GRACE_FOR_GROUPS
            )
            # With one category each slot is one leaf, so the formula's own numbers can be read off.
            tree = sharing.formula(12)
            leaves = {slot: tree[position] for position, slot in form.slots.items()}
            results.append(
                (tree, _parts(template, filling, [leaves[slot] for slot in range(len(start))], task))
            )
    return results


def _parts(template: Template, filling: Filling, leaves: Sequence[Node], task: Task) -> TemplateParts:
    constants, trees = template.with_leaves(filling, leaves)
    holes = {}
    for hole, tree in trees.items():
        by_level = [
            node.column.name
            for node in tree
            if isinstance(node, Variable) and isinstance(node.column.name, PerLevel)
        ]
        names = [*template.argument_names(hole), *by_level]
        placed = [
            Variable(Column(names.index(n.column.name), n.column.name, ""))
            if isinstance(n, Variable) and n.column.name in by_level
            else n
            for n in tree
        ]
        holes[hole] = Model(placed, names)
    return TemplateParts(_parameters(constants), holes)


def _parameters(leaves: Mapping[str, Node]) -> dict[str, float]:
    """One that differs by group is there as its mean, and once for each group, as in "V[A]"."""
    parameters = {}
    for name, leaf in leaves.items():
        if isinstance(leaf, Variable) and isinstance(leaf.column.name, PerLevel):
            parameters[name] = float(np.mean(list(leaf.column.name.numbers.values())))
            parameters |= {
                f"{name}[{level_label(level)}]": number for level, number in leaf.column.name.numbers.items()
            }
        else:
            parameters[name] = leaf.number
    return parameters
