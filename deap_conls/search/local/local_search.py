"""Provides the local search's kernel with its rows and its memory, and reads its queues."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ...engine import noise
from ...engine.local import climb, fits, programs
from ...engine.local.edits import Edits
from ...engine.local.structure import PARAMETER
from ...engine.local.terms import AT_ONCE, LONGEST_TERM, Terms
from ...engine.machine.rules import END, START
from ...engine.machine.simd import LANES
from ...fitting.dataset import Dataset
from ...trees.encoding import RECORD, RECORD_BYTES, WEIGHTED_VARIABLE
from ..schedule.storable import storable
from .grammar import Language

_TERMS = 400
_WIDEST_QUEUE, _NARROWEST_QUEUE = 100, 4
# The most of a job's work that goes to one formula, on the fewest rows and on more.
_SHARE_ON_FEWEST_ROWS, _SHARE_ON_MORE_ROWS = 0.5, 0.2
# The absolute error has a kink at 0, at which a short fit would stick. It is rounded off within this distance.
_ROUNDED_KINK = 0.05
HASTY = fits.Patience(
    most_steps=25, most_attempts=4, first_damping=1e-3, damping_after_a_failure=1e-4, hopeful_steps=3
)
# Short imitations follow a smooth curve to many digits. The law must then be fitted far before it gets ahead of
# them, and along a narrow valley, since its numbers can nearly make up for each other.
PATIENT = fits.Patience(
    most_steps=50, most_attempts=8, first_damping=1e-6, damping_after_a_failure=1e-9, hopeful_steps=12
)


@storable
class Formula(NamedTuple):
    misfit: float
    size: int
    packed: bytes


def width_for(rows: int) -> int:
    """The unexplored formulas of each size that are worth keeping. On more rows, fewer will ever be explored.

    A short queue has a strict threshold, and most fits are then given up after one step.
    """
    return max(_WIDEST_QUEUE * programs.STRIDE // max(rows, programs.STRIDE), _NARROWEST_QUEUE)


def _aligned(*shape: int) -> np.ndarray:
    """Memory that starts on a cache line."""
    memory = np.empty(math.prod(shape) + LANES)
    skip = (-memory.ctypes.data % 64) // 8
    return memory[skip : skip + math.prod(shape)].reshape(shape)


def _drafts(trees: Sequence[bytes], count: int, longest: int) -> tuple[np.ndarray, np.ndarray]:
    """Room for `count` trees, with these in the first rows, and their lengths."""
    drafts, lengths = np.empty((count, longest), RECORD), np.zeros(count, np.int64)
    for row, packed in enumerate(trees):
        lengths[row] = len(packed) // RECORD_BYTES
        drafts[row, : lengths[row]] = np.frombuffer(packed, RECORD)
    return drafts, lengths


class LocalSearch:
    """One local search on the rows of `data`. It owns all memory that the kernel reaches by address."""

    def __init__(
        self,
        language: Language,
        data: Dataset,
        thresholds: np.ndarray,
        chances: np.ndarray,
        tried: np.ndarray,
        seed: int,
        terms: Sequence[bytes] = (),
        patience: fits.Patience = HASTY,
    ) -> None:
        """`thresholds` and `chances` have an entry for each size. `terms` are screened beside the drawn ones."""
        table, grammar = data.table, language.grammar
        self.rows = rows = -(-len(table.y) // programs.STRIDE) * programs.STRIDE
        self._longest = longest = min(grammar.max_length, len(thresholds)) + LONGEST_TERM
        self._places = width_for(rows) // 2 + 2
        self._language, self._memory = language, list[np.ndarray]()
        self._columns = _aligned(len(table.names), rows)
        self._columns[:] = table.X[np.minimum(np.arange(rows), len(table.y) - 1)].T
        observed = data.observed._replace(
            **{
                name: getattr(data.observed, name)[:rows]
                for name in ("targets", "roots", "precisions", "sides")
            }
        )
        if observed.kind == noise.ABSOLUTE:
            observed = observed._replace(floor=_ROUNDED_KINK)
        work = np.zeros((3, rows))
        noise.weigh(work, (0.0, 0.0, observed.level), observed)
        # Without an offset, the targets must count from their own zero.
        level = observed.level + (0.0 if grammar.has_offset else data.origin / data.unit)
        self._weighted = work[noise.ROOTS], work[noise.RESIDUALS] + work[noise.ROOTS] * level

        varying = np.flatnonzero(np.ptp(table.X, axis=0))
        self.variables = variables = np.zeros(len(varying), RECORD)
        variables["code"], variables["column"] = WEIGHTED_VARIABLE, varying
        variables["number"] = np.mean(self._columns[varying] ** 2, axis=1) ** -0.5
        given = [*self.leaves(), *(term for term in terms if len(term) <= LONGEST_TERM * RECORD_BYTES)]
        count = -(-(len(given) + _TERMS) // LANES) * LANES
        most_edits = 2 * len(grammar.wraps) + longest + 64 + 3 * climb.TERMS_FOR_THE_BEST
        screening = self._registers(2 * (longest + AT_ONCE + 4))
        self.workspace = climb.Workspace(
            grammar,
            self._machine(),
            self._machine(),
            fits.Solver(
                patience,
                observed,
                _aligned(3, rows),
                np.empty((longest, longest)),
                np.empty((longest, longest)),
                np.empty((4, longest)),
                np.array([0.0, 0.0, 0.0, 0.0, grammar.has_offset]),
            ),
            Edits(
                np.empty((most_edits, 2 * longest), RECORD),
                np.empty((3, most_edits), np.int64),
                np.zeros(1, np.int64),
            ),
            Terms(
                *_drafts(given, count, LONGEST_TERM),
                np.empty(count, np.int64),
                np.empty(count, np.int64),
                _aligned(count // LANES, rows, LANES),
                np.empty(count),
                np.empty(count),
            ),
            variables,
            np.empty((2, longest), RECORD),
            screening[1].ctypes.data,
            screening[len(screening) // 2].ctypes.data,
            np.array([seed], np.int64),
            np.zeros(1, np.int64),
            max(float(data.count), 1.0),
        )
        self.queues = climb.Queues(
            np.empty((len(thresholds) * self._places, longest), RECORD),
            np.zeros((len(thresholds), self._places), np.int64),
            np.full((len(thresholds), self._places), math.inf),
            thresholds.copy(),
            chances.copy(),
            tried.copy(),
        )

    def _registers(self, count: int) -> np.ndarray:
        self._memory.append(_aligned(count, self.rows))
        return self._memory[-1]

    def _machine(self) -> programs.Machine:
        library = self._language.library
        # For each node: its rule's steps, its value, its derivative, and three for adjoints.
        per_node = int((library.rules[:, END] - library.rules[:, START]).max()) + 5
        registers = self._registers(programs.RESERVED + per_node * self._longest)
        registers[programs.ONES], registers[programs.MINUS_ONES] = 1.0, -1.0
        registers[[programs.ROOTS, programs.TARGETS]] = self._weighted
        return programs.Machine(
            library,
            self._columns.ctypes.data,
            registers.ctypes.data,
            8 * self.rows,
            np.empty((3, 5 * per_node * self._longest), np.int64),
            np.zeros(4, np.int64),
            np.zeros((PARAMETER + 1, self._longest + 1), np.int64),
        )

    def leaves(self) -> list[bytes]:
        return [variable.tobytes() for variable in self.variables]

    def enqueue(self, formulas: Sequence[Formula]) -> None:
        """Queues formulas that were fitted on the same rows, and for which there is room."""
        queues, used = self.queues, [0] * len(self.queues.thresholds)
        for misfit, size, packed in formulas:
            used[size] += 1
            place = used[size]
            records = np.frombuffer(packed, RECORD)
            queues.misfits[size, place], queues.lengths[size, place] = misfit, len(records)
            queues.trees[size * self._places + place, : len(records)] = records

    def climb(
        self, newcomers: Sequence[bytes], work: float, exact: float = 0.0, most_parents: int = 2**62
    ) -> None:
        """Fits the newcomers, and then explores. `work` is in passes over 32 rows."""
        trees = [tree for tree in newcomers if len(tree) <= self._longest * RECORD_BYTES]
        if len(self.variables):
            # On many rows, a few edits of many formulas get further than many edits of a few.
            passes = work * programs.STRIDE / self.rows
            climb.climb(
                self.workspace,
                self.queues,
                *_drafts(trees, len(trees), self._longest),
                passes,
                passes * (_SHARE_ON_FEWEST_ROWS if self.rows == programs.STRIDE else _SHARE_ON_MORE_ROWS),
                most_parents,
                exact,
            )

    def expect(self, records: np.ndarray) -> None:
        """The misfit of each size that `best` is to beat."""
        self.queues.misfits[:, 0], self.queues.lengths[:, 0] = records, 0

    @property
    def work(self) -> float:
        return float(self.workspace.solver.state[fits.WORK]) * self.rows / programs.STRIDE

    @property
    def fits(self) -> int:
        return int(self.workspace.fits[0])

    def best(self) -> list[Formula]:
        """Of each size, the best that this search has fitted."""
        return self._formulas(slice(0, 1), slice(1, None))

    def favourites(self) -> list[Formula]:
        """Best first, with the criterion's price in their misfits."""
        return sorted(self._formulas(slice(1, None), slice(0, 1)))

    def unexplored(self) -> list[Formula]:
        return self._formulas(slice(1, None), slice(1, None))

    def _formulas(self, places: slice, which_sizes: slice) -> list[Formula]:
        queues = self.queues
        sizes, found = np.nonzero(
            (queues.misfits[which_sizes, places] < math.inf) & (queues.lengths[which_sizes, places] > 0)
        )
        sizes, found = sizes + which_sizes.start, found + places.start
        memory, starts = (
            queues.trees.reshape(-1).view(np.uint8).data,
            (sizes * self._places + found) * queues.trees.strides[0],
        )
        ends = starts + queues.lengths[sizes, found] * RECORD_BYTES
        packed = (bytes(memory[start:end]) for start, end in zip(starts.tolist(), ends.tolist(), strict=True))
        return list(map(Formula, queues.misfits[sizes, found].tolist(), sizes.tolist(), packed))
