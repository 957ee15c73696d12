"""What the deterministic searches share: budget, progress, Ctrl-C and the best trees so far."""

import math
import warnings
from collections.abc import Sequence
from contextlib import ExitStack, suppress
from types import TracebackType

import numpy as np
from threadpoolctl import threadpool_limits

from ...complexity.lookup import Complexity
from ...data.tables import Table
from ...fitting.task import Task
from ...results.front import Front, front_of_formulas
from ...rewriting.simplifier import Simplifier
from ...runtime.budget import Budget, Stop
from ...runtime.garbage import rare_collections
from ...runtime.interrupts import watching
from ...runtime.progress import Progress
from ...runtime.work import charge
from ...trees.nodes import Node, Nodes
from ...trees.text import as_written, format_tree

# A search that has used up its time may take this much more to tidy its best formula.
_TIDYING_SECONDS = 0.3
_SECONDS_PER_EVALUATION = 8e-5


class Enumeration:
    """A context that ends quietly when the budget is spent, the fit is exact, or Ctrl-C is pressed.

    The `pilot` is a formula found earlier, near which the likelihood is linearized.
    """

    def __init__(self, task: Task, budget: Budget, progress: bool, pilot: Nodes | None = None) -> None:
        self.task, self.table, self.budget = task, task.table, budget
        self.stop_reason = "exhausted"
        self.best: dict[float, tuple[float, Nodes]] = {}
        self._pilots = [] if pilot is None else [(task.judge(pilot).misfit, pilot)]
        self._progress = Progress(progress, budget.bounded)

    def __enter__(self) -> "Enumeration":
        self._contexts = ExitStack()
        # BLAS adds in another order on more threads, and the result must not depend on the cores.
        self._contexts.enter_context(threadpool_limits(1))
        self._contexts.enter_context(np.errstate(all="ignore"))
        self._contexts.enter_context(rare_collections())
        self._contexts.enter_context(watching(raising=True))
        return self

    def __exit__(
        self, kind: type | None, error: BaseException | None, traceback: TracebackType | None
    ) -> bool:
        self._contexts.close()
        self._progress.show(self.budget.share_used if error else 1.0, self._describe, now=True)
        self._progress.close()
        if isinstance(error, KeyboardInterrupt):
            self.stop_reason = "interrupted"
            warnings.warn("The search was interrupted; the best models so far are kept.", stacklevel=4)
        elif self.exact_trees():
            self.stop_reason = "exact"
        elif isinstance(error, Stop):
            self.stop_reason = error.reason
        return isinstance(error, Stop | KeyboardInterrupt)

    def spend(self, evaluations: int) -> None:
        charge(_SECONDS_PER_EVALUATION * evaluations)
        self.budget.evaluations += evaluations
        self._progress.show(self.budget.share_used, self._describe)
        self.budget.check()

    def improves(self, complexity: float, misfit: float) -> bool:
        return misfit < self.best.get(complexity, (math.inf,))[0]

    def offer(self, complexity: float, misfit: float, tree: Sequence[Node]) -> None:
        if self.improves(complexity, misfit):
            with suppress(ValueError):  # past a formula's limits
                self.best[complexity] = (misfit, as_written(tree))

    def exact_trees(self) -> list[Nodes]:
        return [
            tree for misfit, tree in self.best.values() if misfit < 1e-3 and self.task.is_exact(tree, misfit)
        ]

    def linearized(self, task: Task) -> Table:
        """These rows with the weights that the likelihood gives them near the most accurate formula so far."""
        known = [entry for entry in (*self._pilots, *self.best.values()) if entry[0] < math.inf]
        return task.linearized(min(known, key=lambda entry: entry[0])[1] if known else None)

    def formulas(self) -> list[Nodes]:
        """Those that no simpler one beats, simplest first."""
        formulas, lowest = [], math.inf
        for complexity in sorted(self.best):
            misfit, tree = self.best[complexity]
            # Among exact formulas the last digits decide nothing, and a longer one may fold into less.
            if misfit < lowest or self.task.is_exact(tree, misfit):
                lowest = misfit
                formulas.append(tree)
        return formulas

    def front(self, complexity: Complexity) -> Front:
        """With the best formula by the criterion pruned and snapped as well."""
        formulas, simplifier = [self.task.constant(), *self.formulas()], Simplifier(self.task)
        with np.errstate(all="ignore"):
            if self.stop_reason != "interrupted":
                best = simplifier.fold(min(map(self.task.judge, formulas), key=lambda c: c.score).tree)
                deadline = self.budget.started + self.budget.max_time + _TIDYING_SECONDS
                formulas.append(list(simplifier.polish(simplifier.tidy(best, deadline)).tree))
            return front_of_formulas(formulas, self.task, complexity)

    def _describe(self) -> str:
        misfit, tree = min(self.best.values(), key=lambda entry: entry[0], default=(1.0, None))
        return "" if tree is None else f"misfit {misfit:.4g}: {format_tree(tree, 3)}"


def most_relevant_columns(X: np.ndarray, target: np.ndarray, count: int) -> list[int]:
    """The columns that vary, cut to `count` by their correlation with the target or its spread."""
    varying = np.flatnonzero(X.min(axis=0) < X.max(axis=0))
    if len(varying) <= count:
        return varying.tolist()

    def standard(values: np.ndarray) -> np.ndarray:
        centred = values - values.mean(axis=0)
        return np.nan_to_num(centred / centred.std(axis=0))

    x, y = standard(X[:, varying]), standard(target)
    squares = standard(x * x)
    relevance = np.max(np.abs([y @ x, y @ squares, standard(y * y) @ squares]), axis=0)
    return sorted(varying[np.argsort(-relevance, kind="stable")[:count]].tolist())
