"""A local search among outlines, which starts from those of the pool's formulas."""

import math
import zlib
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

import numpy as np

from ...trees.nodes import Nodes
from ...trees.structural_numbers import holding
from ..problem import Problem, TaskKey
from ..schedule.storable import storable
from ..schedule.strands import Job
from .outline_edits import OutlineEdits
from .outline_fits import Fitted, OutlineFitter
from .outlines import Outline

_MOST_ROWS = 400
_MOST_TERMS, _LEAST_ROWS_PER_TERM = 18, 10  # of a part
# Polynomials follow most parts to this misfit, so outlines that get below it are compared by size alone.
RESOLUTION = 1e-14
_LARGEST_OUTLINE, _LONGEST_FORMULA = 30, 100
# With more parts, a sum of products imitates any smooth function, and its parts are arbitrary.
_MOST_PARTS_OF_A_COLUMN = 2
# The edits of each kind that are fitted.
_NEW_PARTS, _NEW_LINKS, _REMOVALS = 4, 2, 4
_LOOKS_PER_FIT = 4  # at most, since many edits give outlines that were tried
# An outline is kept while fewer than this many others are as small and as accurate.
_RIVALS = 3
# In nats of the misfit's logarithm, for each unit of size. The next outline to be edited is the best at a random price.
PRICE, _PRICES = 0.6, (0.3, 1.0)
_MOST_COLUMNS = 5  # that one job screens


def score(fitted: Fitted, price: float = PRICE) -> float:
    return math.log(fitted.misfit + RESOLUTION) + price * fitted.outline.size


@storable
class Rows(NamedTuple):
    """The rows on which outlines are fitted, weighted so that least squares mimics the noise near the `leader`."""

    task_key: TaskKey
    leader: Nodes

    def fitter(self, problem: Problem, fineness: int = 1) -> OutlineFitter:
        def make() -> OutlineFitter:
            table = problem.task(self.task_key).sample(_MOST_ROWS).linearized(self.leader)
            return OutlineFitter(table, min(fineness * _MOST_TERMS, len(table.y) // _LEAST_ROWS_PER_TERM))

        return problem.cached((Rows, *self, fineness), make)


class Found(NamedTuple):
    outlines: list[Fitted]  # that are worth keeping
    tried: list[int]  # hashes of signatures


@storable
@dataclass
class OutlineArchive:
    """What the search knows between its jobs."""

    rows: Rows
    unexplored: list[Fitted] = field(default_factory=list)
    records: list[tuple[int, float]] = field(default_factory=list)  # sizes and misfits, explored or not
    tried: list[int] = field(default_factory=list)  # hashes of signatures

    def threshold(self, size: int) -> float:
        """The misfit that an outline of this size must beat."""
        misfits = sorted(misfit for other, misfit in self.records if other <= size)
        if size > _LARGEST_OUTLINE or any(
            other < size and misfit < RESOLUTION for other, misfit in self.records
        ):
            return 0.0
        return misfits[_RIVALS - 1] if len(misfits) >= _RIVALS else 1.0

    def merge(self, found: Found) -> None:
        self.tried = self.tried + found.tried
        self.records = self.records + [(fitted.outline.size, fitted.misfit) for fitted in found.outlines]
        self.records = [(size, misfit) for size, misfit in self.records if misfit <= self.threshold(size)]
        self.unexplored = [
            f for f in (*self.unexplored, *found.outlines) if (f.outline.size, f.misfit) in self.records
        ]

    def take_parent(self, seed: int) -> Fitted | None:
        if not self.unexplored:
            return None
        price = math.exp(np.random.default_rng(seed).uniform(*np.log(_PRICES)))
        parent = min(self.unexplored, key=lambda fitted: score(fitted, price))
        self.unexplored = [fitted for fitted in self.unexplored if fitted is not parent]
        return parent


@storable
@dataclass
class FitOutlines(Job):
    """Fits the outlines of some formulas, and the edits of a parent."""

    archive: OutlineArchive
    formulas: list[Nodes]
    parent: Fitted | None
    seed: int

    def __call__(self, problem: Problem) -> Found:
        fitter, found = self.archive.rows.fitter(problem), Found([], [])

        def fit_new(outlines: Iterable[Outline], most: float = math.inf, frees_calls: bool = False) -> None:
            last = len(found.tried) + most
            for place, outline in enumerate(outlines):
                self._fit_if_new(fitter, fitter.grouped(outline, frees_calls), found)
                if len(found.tried) >= last or place >= _LOOKS_PER_FIT * most:
                    return

        outlines = [
            Outline(holding(tree, lambda _: False), {})
            for tree in self.formulas
            if len(tree) <= _LONGEST_FORMULA
        ]
        fit_new(outlines)
        fit_new(outlines, frees_calls=True)
        if self.parent is None:
            return found
        rng = np.random.default_rng(self.seed)
        edits = OutlineEdits(fitter, self.parent.outline, rng)
        if self.parent.misfit < RESOLUTION:
            fit_new(edits.with_less())
            return found
        columns = sorted(rng.permutation(len(fitter.table.names))[:_MOST_COLUMNS].tolist())
        fit_new(edits.with_less(), _REMOVALS)
        fit_new([self.parent.outline], frees_calls=True)
        fit_new(edits.with_a_part(columns), _NEW_PARTS)
        fit_new(edits.with_a_link(columns), _NEW_LINKS)
        return found

    def _fit_if_new(self, fitter: OutlineFitter, outline: Outline, found: Found) -> None:
        parts_by_column = Counter(part.column for part in outline.parts.values())
        if not outline.size or max(parts_by_column.values(), default=0) > _MOST_PARTS_OF_A_COLUMN:
            return
        key, threshold = zlib.crc32(outline.signature.encode()), self.archive.threshold(outline.size)
        if threshold and key not in self.archive.tried and key not in found.tried:
            found.tried.append(key)
            if (fitted := fitter.fit(outline, threshold)).misfit < threshold:
                found.outlines.append(fitted)
