"""A SIMD kernel for the small matrix product that dominates RTRL, such as 10 x 11 by 11 x 160 on every row.

At this size BLAS is limited by call overhead, and a plain loop by storing partial sums. This kernel keeps the
sums in vector registers. It is generic LLVM IR, so it compiles for any CPU.
benchmarks/simd_matmul.py compares the three.
"""

import math
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic

from esngen.common.arrays import FloatArray

LANE_COUNT = 16
_TILE_WIDTHS = (4 * LANE_COUNT, 2 * LANE_COUNT, LANE_COUNT)  # wide tiles have independent accumulators
_CACHE_LINE_BYTES = 64
_FMA_FLAGS = ["contract"]
_MATRIX = types.Array(types.float32, 2, "C")


def allocate_aligned_zeros(*shape: int) -> FloatArray:
    """Return float32 zeros that start on a cache line, so that no vector load crosses one."""
    size = math.prod(shape)
    buffer = np.zeros(size + _CACHE_LINE_BYTES // 4, dtype=np.float32)
    start = -buffer.ctypes.data % _CACHE_LINE_BYTES // buffer.itemsize
    return buffer[start : start + size].reshape(shape)


@intrinsic  # type: ignore[untyped-decorator]
def multiply_matrices(typing_context: Any, a: Any, b: Any, product: Any) -> Any:
    """Write `a @ b` to the first rows of `product`. Callable only from compiled code.

    All three are C-contiguous float32. `b` and `product` have the same width, a multiple of LANE_COUNT.
    """

    def generate_ir(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        a, b, product = (context.make_array(_MATRIX)(context, builder, value) for value in arguments)
        row_count, term_count = cgutils.unpack_tuple(builder, a.shape)
        width = cgutils.unpack_tuple(builder, b.shape)[1]

        def get_pointer(matrix: Any, row: Any, stride: Any, column: Any) -> Any:
            return builder.gep(matrix.data, [builder.add(builder.mul(row, stride), column)])

        def multiply_columns(start: Any, stop: Any, tile_width: int) -> None:
            vector = ir.VectorType(ir.FloatType(), tile_width)
            accumulator = cgutils.alloca_once(builder, vector)

            def get_tile_pointer(matrix: Any, row: Any, column: Any) -> Any:
                return builder.bitcast(get_pointer(matrix, row, width, column), vector.as_pointer())

            def fill_lanes(scalar: Any) -> Any:
                source = builder.insert_element(vector(None), scalar, ir.IntType(32)(0))
                return builder.shuffle_vector(source, source, ir.VectorType(ir.IntType(32), tile_width)(None))

            with (
                cgutils.for_range_slice(builder, start, stop, width.type(tile_width)) as (column, _),
                cgutils.for_range(builder, row_count) as i,
            ):
                builder.store(vector(None), accumulator)
                with cgutils.for_range(builder, term_count) as j:
                    factor = fill_lanes(builder.load(get_pointer(a, i.index, term_count, j.index)))
                    tile = builder.load(get_tile_pointer(b, j.index, column), align=4)
                    term = builder.fmul(factor, tile, flags=_FMA_FLAGS)
                    builder.store(
                        builder.fadd(builder.load(accumulator), term, flags=_FMA_FLAGS), accumulator
                    )
                builder.store(builder.load(accumulator), get_tile_pointer(product, i.index, column), align=4)

        start = width.type(0)
        for tile_width in _TILE_WIDTHS:
            stop = builder.and_(width, width.type(-tile_width))  # rounds down to a multiple of tile_width
            multiply_columns(start, stop, tile_width)
            start = stop

    return types.void(_MATRIX, _MATRIX, _MATRIX), generate_ir
