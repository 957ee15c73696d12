"""What the deterministic searches share: budget, progress, Ctrl-C and the best trees so far."""

import math
import warnings
from collections.abc import Iterable, Sequence
from contextlib import ExitStack, suppress
from typing import Any

import numpy as np
from threadpoolctl import threadpool_limits

from ..complexity.lookup import Complexity
from ..data.tables import Table
from ..fitting.criterion import count_parameters, description_length, rounding_floor
from ..results.front import Front, folded, front_of_models, mean_model
from ..results.model import Model, model_on
from ..runtime.budget import Budget, Stop
from ..runtime.garbage import rare_collections
from ..runtime.interrupts import watching
from ..runtime.progress import Progress
from ..trees.nodes import Node
from ..trees.text import as_written, format_tree


class Enumeration:
    """A context that ends quietly when the budget is spent, the fit is exact, or Ctrl-C is pressed."""

    def __init__(
        self, table: Table, max_time: float | None, max_evaluations: int | None, progress: bool
    ) -> None:
        self.table, self.floor = table, rounding_floor(table)
        self.budget = Budget(max_time, max_evaluations)
        self.interrupted = False
        self.best: dict[float, tuple[float, Sequence[Node]]] = {}
        self._progress = Progress(progress, self.budget.bounded)

    def __enter__(self) -> "Enumeration":
        self._contexts = ExitStack()
        # BLAS adds in another order on more threads, and the result must not depend on the cores.
        self._contexts.enter_context(threadpool_limits(1))
        self._contexts.enter_context(np.errstate(all="ignore"))
        self._contexts.enter_context(rare_collections())
        self._contexts.enter_context(watching(raising=True))
        return self

    def __exit__(self, kind: Any, error: BaseException | None, traceback: Any) -> bool:
        self._contexts.close()
        self._progress.show(self.budget.share_used if error else 1.0, self._describe, now=True)
        self._progress.close()
        self.interrupted = isinstance(error, KeyboardInterrupt)
        if self.interrupted:
            warnings.warn("The search was interrupted; the best models so far are kept.", stacklevel=4)
        return isinstance(error, Stop | KeyboardInterrupt)

    def spend(self, evaluations: int) -> None:
        self.budget.evaluations += evaluations
        self._progress.show(self.budget.share_used, self._describe)
        self.budget.check()

    def improves(self, complexity: float, nmse: float) -> bool:
        return nmse < self.best.get(complexity, (math.inf,))[0]

    def offer(self, complexity: float, nmse: float, tree: Sequence[Node]) -> None:
        if self.improves(complexity, nmse):
            with suppress(ValueError):  # past a formula's limits
                self.best[complexity] = (nmse, as_written(tree))

    @property
    def exact(self) -> bool:
        spare = len(self.table.y) - 2
        return any(
            nmse <= 100 * self.floor and count_parameters(tree) <= spare for nmse, tree in self.best.values()
        )

    def description_length(self, nmse: float, tree: Sequence[Node]) -> float:
        rows, columns = self.table.X.shape
        return description_length(tree, nmse, rows, columns, self.floor)

    def models(self) -> list[Model]:
        """Those that no simpler one beats, simplest first."""
        models, lowest = [], math.inf
        for complexity in sorted(self.best):
            nmse, tree = self.best[complexity]
            if nmse < lowest:
                lowest = nmse
                models.append(model_on(tree, self.table))
        return models

    def _describe(self) -> str:
        nmse, tree = min(self.best.values(), key=lambda entry: entry[0], default=(1.0, None))
        return "" if tree is None else f"NMSE {nmse:.4g}: {format_tree(tree, 3)}"


def front_with_mean(models: Iterable[Model], table: Table, complexity: Complexity) -> Front:
    return front_of_models(
        [mean_model(table), *(folded(model, table) for model in models)], table, complexity
    )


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
