"""Trees and training rows in the form that the kernels take."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from ..data.tables import Table
from ..engine import passes
from ..engine.batches import score_trees
from ..engine.blocks import pack_blocks
from ..engine.machine.rules import Library, library_for
from ..engine.machine.tape import Tape, build_tape
from ..trees.encoding import PLAIN_VARIABLE, RECORD
from ..trees.nodes import Node


class Batch(NamedTuple):
    nodes: np.ndarray
    numbers: np.ndarray
    starts: np.ndarray
    library: Library

    def tape(self, index: int) -> Tape:
        span = slice(self.starts[index], self.starts[index + 1])
        return build_tape(self.nodes[span], self.numbers[span], self.library)


def encode(trees: Sequence[Sequence[Node]], columns: int) -> Batch:
    nodes = np.frombuffer(b"".join([node.packed for tree in trees for node in tree]), RECORD)
    if nodes["column"].max(initial=0) >= max(columns, 1):
        raise ValueError(f"A tree uses column {nodes['column'].max()}, but the data has only {columns}.")
    codes = np.flatnonzero(np.bincount(nodes["code"] - PLAIN_VARIABLE)[-PLAIN_VARIABLE:])
    starts = np.cumsum([0, *map(len, trees)])
    return Batch(nodes, nodes["number"].copy(), starts, library_for(codes.tolist()))


class Dataset:
    """A table in blocks. Its target is standardized, so that its units matter to no tolerance."""

    def __init__(self, table: Table, scaled: bool) -> None:
        self.table, self.scaled = table, scaled
        self.mean, self.deviation = table.target_moments()
        self.blocks = pack_blocks(table.X, (table.y - self.mean) / self.deviation, table.weights)
        self.first_scaling = (0.0, math.nan, 0.0) if scaled else (1 / self.deviation, self.mean, 0.0)

    def __reduce__(self) -> tuple[type, tuple[Table, bool]]:
        return Dataset, (self.table, self.scaled)

    def encode(self, trees: Sequence[Sequence[Node]]) -> Batch:
        return encode(trees, len(self.table.names))

    def score(self, batch: Batch, chosen: np.ndarray, absolute: bool = False) -> np.ndarray:
        nodes, numbers, starts, library = batch
        return score_trees(
            nodes, numbers, starts, chosen, library, self.blocks, self.first_scaling, self.scaled, absolute
        )

    def values(self, tape: Tape) -> np.ndarray:
        return passes.predict(tape, self.blocks)[: len(self.table.y)]


def best_scaling(values: np.ndarray, table: Table) -> tuple[float, float]:
    """The least-squares scale and offset that take finite `values` to the target."""
    mean = table.target_moments()[0]
    size = float(np.abs(values).max()) or 1.0
    centre = table.mean(values / size)
    centred = values / size - centre
    variance = table.mean(centred**2)
    if variance <= max((passes.SMALLEST_VARIATION * centre) ** 2, 1e-290):
        return 0.0, mean
    slope = table.mean(centred * (table.y - mean)) / variance
    return (slope / size, mean - slope * centre) if math.isfinite(slope / size) else (0.0, mean)
