"""The logbook that our algorithms return."""

from collections.abc import Callable
from typing import TYPE_CHECKING

from deap import tools

from ..results.front import Front
from ..trees.nodes import Tree

if TYPE_CHECKING:
    import pandas as pd


class Logbook(tools.Logbook):
    """DEAP's logbook, with the result of the run.

    The record of a generation has its number `gen`, its evaluations `nevals`, the `evaluations` so far, the
    `best` fitness, and the trees' `min_length`, `mean_length` and `max_length`. Where constants were fitted,
    it also has their `mean_improvement`, `median_improvement` and `max_improvement` of the objective.

    Attributes
    ----------
    front
        The `Front` of all individuals that the run evaluated. It needs a `CoNLS` or a `MultiObjective` as the
        evaluator.
    stop_reason
        Why the run ended: `"ngen"`, `"max_time"`, `"max_evaluations"`, `"max_pressure"`, `"callback"` or
        `"interrupted"`. An estimator may also stop because a fit is `"exact"`, because the search has
        `"settled"` with only noise left, or because its algorithm has `"exhausted"` what it can try.
    evaluations
        How many individuals were evaluated, including those of an unfinished generation. For an estimator it
        is the work spent, in the unit of `max_evaluations`.
    """

    def __init__(self) -> None:
        super().__init__()
        self.stop_reason = "ngen"
        self.evaluations = 0
        self._archive: list[Tree] = []
        self._front: Front | Callable[[], Front] | None = None

    @property
    def front(self) -> Front:
        if self._front is None:
            raise ValueError(
                "The front needs a CoNLS or MultiObjective as toolbox.evaluate. With another "
                "evaluator, use Front.from_population(population, pset, X, y)."
            )
        if not isinstance(self._front, Front):
            self._front = self._front()
        return self._front

    def frequencies(self, kind: str = "symbol") -> "pd.DataFrame":
        """Tabulate the shares of the symbols or variables by generation, after a run with `frequencies=True`.

        Parameters
        ----------
        kind
            `"symbol"` for `complexity.symbol_frequencies`, or `"variable"` for
            `complexity.variable_frequencies`.
        """
        import pandas as pd

        if not self or f"{kind}_frequencies" not in self[0]:
            raise ValueError(f"There are no {kind} frequencies: run the algorithm with frequencies=True.")
        shares = [dict(record[f"{kind}_frequencies"]) for record in self]
        return pd.DataFrame(shares, index=pd.Index(self.select("gen"), name="gen")).fillna(0.0)

    def pop(self, index: int = 0) -> dict[str, object]:
        # DEAP's calls super(self.__class__, self), which in a subclass is itself.
        """Remove a record and return it.

        Parameters
        ----------
        index
            The position of the record.
        """
        if index < self.buffindex:
            self.buffindex -= 1
        return list.pop(self, index)

    def __delitem__(self, key: int | slice) -> None:
        # DEAP's fails on a slice.
        positions = range(len(self))[key] if isinstance(key, slice) else [key]
        for position in sorted(positions, reverse=True):
            super().__delitem__(position)

    def __txt__(self, startindex: int) -> list[str]:
        # DEAP's takes the columns from the first record.
        return super().__txt__(startindex) if self else []

    def __getstate__(self) -> dict[str, object]:
        # The front's recipe holds the training rows, which have no place in a stored log.
        return self.__dict__ | {"_front": None if self._front is None else self.front, "_archive": []}
