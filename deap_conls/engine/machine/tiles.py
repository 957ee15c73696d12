"""Sums of products between a few columns of a block, with every sum held in a register.

This is the one loop whose shape depends on the processor. A tile of n by n columns needs n² sums
and n + 1 operands, so n is 4 where there are 32 vector registers, and 3 where there are 16.
"""

import os
from collections.abc import Sequence
from typing import NamedTuple

from llvmlite import binding, ir
from numba.core import cgutils, types
from numba.core.base import BaseContext
from numba.extending import intrinsic

from .instructions import BLOCK_BYTES
from .simd import Intrinsic

_INT64 = ir.IntType(64)


class TileShape(NamedTuple):
    lanes: int
    side: int

    @property
    def sum_bytes(self) -> int:
        return 8 * self.lanes


def shape_for(features: str) -> TileShape:
    """`features` are LLVM's, as in "+avx2,-avx512f"."""
    present = features.split(",")
    if "+avx512f" in present:
        return TileShape(8, 4)
    if "+avx" in present or "+avx2" in present:
        return TileShape(4, 3)
    return TileShape(2, 4 if binding.get_process_triple().startswith(("aarch64", "arm64")) else 3)


# As Numba reads it: the variable, if it is set, and otherwise the processor.
SHAPE = shape_for(os.environ.get("NUMBA_CPU_FEATURES", binding.get_host_cpu_features().flatten()))


def tile_adder(shape: TileShape, diagonal: bool) -> Intrinsic:
    """`add(rows, columns, sums)`, which takes three addresses.

    `rows` and `columns` each list the addresses of `side` columns. `sums` has a vector for each
    pair, row by row. On the `diagonal` they are one list, and only the lower triangle is added.
    """
    vector = ir.VectorType(ir.DoubleType(), shape.lanes)
    pairs = [(i, j) for i in range(shape.side) for j in range(i + 1 if diagonal else shape.side)]

    def emit(context: BaseContext, builder: ir.IRBuilder, _: object, values: Sequence[ir.Value]) -> ir.Value:
        def pointer(address: ir.Value, offset: ir.Value, kind: ir.Type = vector) -> ir.Value:
            return builder.gep(builder.inttoptr(address, kind.as_pointer()), [offset])

        name, signature = f"llvm.fmuladd.v{shape.lanes}f64", ir.FunctionType(vector, [vector] * 3)
        multiply_add = cgutils.get_or_insert_function(builder.module, signature, name)
        rows, columns = (
            [builder.load(pointer(listed, _INT64(i), _INT64)) for i in range(shape.side)]
            for listed in values[:2]
        )
        stored = {(i, j): pointer(values[2], _INT64(i * shape.side + j)) for i, j in pairs}
        sums = {
            pair: cgutils.alloca_once_value(builder, builder.load(stored[pair], align=8)) for pair in pairs
        }
        with cgutils.for_range(builder, _INT64(BLOCK_BYTES // shape.sum_bytes)) as loop:
            b = [builder.load(pointer(column, loop.index), align=8) for column in columns]
            for i, j in pairs:
                a = b[i] if diagonal else builder.load(pointer(rows[i], loop.index), align=8)
                builder.store(builder.call(multiply_add, [a, b[j], builder.load(sums[i, j])]), sums[i, j])
        for pair in pairs:
            builder.store(builder.load(sums[pair]), stored[pair], align=8)
        return context.get_dummy_value()

    return intrinsic(lambda _, rows, columns, sums: (types.void(*[types.int64] * 3), emit))
