"""The kernels' copy of a table: `blocks[block, column, row]`.

After the inputs come the square roots of the row weights, whose squares add up to 1, and the
target. The last block is padded with copies of the last row, at weight 0.
"""

import numpy as np

from .machine.compilation import inlined
from .machine.instructions import BLOCK, BLOCK_BYTES
from .machine.simd import address_of


def pack_blocks(X: np.ndarray, target: np.ndarray, weights: np.ndarray | None) -> np.ndarray:
    rows, columns = X.shape
    full, rest = divmod(rows, BLOCK)
    shape = (full + bool(rest), columns + 2, BLOCK)
    size = int(np.prod(shape))
    memory = np.empty(size + 8)
    skip = (-memory.ctypes.data % 64) // 8
    blocks = memory[skip : skip + size].reshape(shape)
    roots = np.full(rows, rows**-0.5) if weights is None else np.sqrt(weights / weights.sum())
    for index, column in enumerate((*X.T, roots, target)):
        blocks[:full, index] = column[: full * BLOCK].reshape(full, BLOCK)
        if rest:
            blocks[full, index, :rest] = column[full * BLOCK :]
            blocks[full, index, rest:] = 0.0 if index == columns else column[-1]
    return blocks


@inlined
def block_addresses(blocks: np.ndarray, index: int) -> tuple[int, int, int]:
    """Where a block's inputs, root weights and target are."""
    start = address_of(blocks) + index * blocks.strides[0]
    end = start + blocks.strides[0]
    return start, end - 2 * BLOCK_BYTES, end - BLOCK_BYTES


def padded(column: np.ndarray, filler: float | None = None) -> np.ndarray:
    """The column in whole blocks, filled up with its last entry unless another is given."""
    return np.append(column, np.full(-len(column) % BLOCK, column[-1] if filler is None else filler))
