"""`Model.simplify`: the simplifier and the search for equal forms, within a time and with a report."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

from ..engine.machine.compilation import load_kernels
from ..fitting.task import Task
from ..runtime.deadline import finishes_within
from ..runtime.work import clock
from ..trees.functions import BUILT_IN
from ..trees.nodes import Nodes
from ..trees.structural_numbers import holding
from ..trees.text import as_written
from .definitions import Plainer
from .equivalents import shorter_equivalents
from .simplifier import Simplifier, Step


@dataclass(frozen=True)
class Simplification:
    """A report of what `Model.simplify` changed. `str` describes it in words.

    Attributes
    ----------
    length_before, length_after
        The number of nodes in the formula as it is printed.
    nmse_before, nmse_after
        The normalized mean squared error on the given rows, or None if there were none.
    pruned
        How many times a part of the formula was pruned.
    snapped
        The old and the new value of each number that was snapped to a simple one.
    timed_out
        Whether the time ran out.
    warning
        The text of the warning that was given, or None.
    """

    length_before: int
    length_after: int
    nmse_before: float | None
    nmse_after: float | None
    pruned: int
    snapped: tuple[tuple[float, float], ...]
    timed_out: bool
    warning: str | None

    def __str__(self) -> str:
        parts = [f"length {self.length_before} -> {self.length_after}"]
        if self.nmse_before is not None:
            parts.append(f"NMSE {self.nmse_before:.4g} -> {self.nmse_after:.4g}")
        if self.pruned:
            parts.append(f"pruned {self.pruned} time(s)")
        parts += [f"snapped {old:.6g} to {new:.6g}" for old, new in self.snapped]
        return "; ".join([*parts, self.warning] if self.warning else parts)


def simplify(
    tree: Nodes,
    ranges: Mapping[str, tuple[float, float] | None],
    task: Task | None,
    prune: bool,
    snap: bool,
    timeout: float,
) -> tuple[Nodes, Simplification]:
    if task is not None and not task.data.misfit(task.predict(tree)) < math.inf:
        raise ValueError(
            "The model is not finite on every row, so it cannot be refitted; simplify it without data."
        )
    # Only a tree with functions beyond the built-in ones can have definitions or conditions.
    is_plain = all(BUILT_IN.get(node.name) is node.function for node in tree if node.arity)
    if task is not None or not is_plain:
        load_kernels()
    deadline = clock() + timeout
    # The work may be ended at any moment, so it leaves each result here as soon as it has it.
    forms = [tree]
    steps: list[Step] = []
    refused: list[Nodes] = []

    def work() -> None:
        if not is_plain:
            forms.append(Plainer(ranges, task.table if task else None)(tree))
        if task is not None:
            simplifier = Simplifier(task)
            folded = simplifier.fold(forms[-1], 0).tree
            forms.append(folded)
            # Simple numbers move only if the rows call for it.
            starts = folded, task.fit([holding(folded, lambda _: False)], 50)[0][0]
            best = min(map(simplifier.fold, starts), key=lambda candidate: candidate.score)
            forms.append(best.tree)
            for step in simplifier.steps(best, deadline, prune, snap):
                best = step.candidate
                steps.append(step)
                forms.append(best.tree)
            forms.append(simplifier.polish(best).tree)
        for form, agrees in shorter_equivalents(forms[-1], ranges, task.table if task else None):
            if agrees and (task is None or task.keeps_constraints(form)):
                forms.append(form)
            else:
                refused.append(form)

    timed_out = not finishes_within(timeout, work) or clock() > deadline
    result = as_written(forms[-1])
    warning = None
    if timed_out:
        outcome = "the model is unchanged" if result == tree else "this is the shortest form found by then"
        warning = f"simplify ran out of time after {timeout:g} s; {outcome}"
    elif refused and result == tree:
        warning = "the shorter forms did not compute the same values; the model is unchanged"
    before, after = (
        None if task is None else task.table.nmse(task.likelihood.mean_of(task.predict(form)))
        for form in (tree, result)
    )
    snapped = tuple(pair for step in steps for pair in step.snapped)
    pruned = sum(not step.snapped for step in steps)
    return result, Simplification(len(tree), len(result), before, after, pruned, snapped, timed_out, warning)
