"""A register-tiled matrix product of int16 values, exact in int32.

Each lane multiplies two adjacent columns at once. LLVM selects `vpdpwssd` or `pmaddwd` for that on
x86, which has 1.6 to 2 times the throughput of float32, and generic vector code elsewhere.

Error bound. Rows x and y with d columns are scaled to the norm S and rounded, which moves each by
at most e = sqrt(d) / 2. Their product, over S², then differs from the cosine of x and y by at most
2 e / S + (e / S)². It is below 2**31, by the Cauchy-Schwarz inequality, and so is exact.
"""

import itertools
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic
from numpy.typing import NDArray

from partita.runtime.jit import inline
from partita.runtime.pointers import get_data_pointer
from partita.runtime.simd import SIMD_WIDTH, UNROLL_FACTOR

type Shorts = NDArray[np.int16]

ROUNDED_NORM = 2**15 - 1
# A tile has one accumulator for each row and block: half the registers of AVX-512 or of AVX2.
TILE_ROWS, TILE_BLOCKS = 2 * UNROLL_FACTOR, UNROLL_FACTOR // 2

_I32 = ir.IntType(32)
_SUMS, _PAIRS = ir.VectorType(_I32, SIMD_WIDTH), ir.VectorType(ir.IntType(16), 2 * SIMD_WIDTH)


@inline
def get_cosine_error(column_count: int) -> float:
    """Return the module's error bound for rows that were rounded at `ROUNDED_NORM`."""
    rounding_error = column_count**0.5 / 2 / ROUNDED_NORM
    return rounding_error * (2 + rounding_error)


def _select_lanes(builder: Any, vector: Any, indices: list[int]) -> Any:
    mask = ir.Constant(ir.VectorType(_I32, len(indices)), indices)
    return builder.shuffle_vector(vector, vector, mask)


def _multiply_pairs(builder: Any, row_pair: Any, block_pairs: Any) -> Any:
    """Return, in each lane, the dot product of `row_pair` with that lane's pair."""
    first_lane = builder.insert_element(ir.Constant(_SUMS, None), row_pair, _I32(0))
    row_pairs = builder.bitcast(_select_lanes(builder, first_lane, [0] * SIMD_WIDTH), _PAIRS)
    wide_type = ir.VectorType(_I32, _PAIRS.count)
    products = builder.mul(builder.sext(row_pairs, wide_type), builder.sext(block_pairs, wide_type))
    even, odd = (list(range(first, _PAIRS.count, 2)) for first in (0, 1))
    return builder.add(
        _select_lanes(builder, products, even), _select_lanes(builder, products, odd)
    )


@intrinsic(prefer_literal=True)
def multiply_tile(typing_context: Any, rows: Any, blocks: Any, block_count: Any, out: Any) -> Any:
    """Multiply the first `TILE_ROWS` rows with the first `block_count` (a constant) blocks.

    `rows` is C-ordered, with an even column count. `blocks[block, pair, lane]` holds the columns
    `2 * pair` and `2 * pair + 1` of one row. `out` points to floats by block, row and lane.
    """
    if not isinstance(block_count, types.IntegerLiteral):
        return None
    block_indices, row_indices = range(block_count.literal_value), range(TILE_ROWS)

    def generate_code(context: Any, builder: Any, signature: Any, values: Any) -> None:
        row_data, block_data, out_data = (
            get_data_pointer(context, builder, signature.args[i], values[i]) for i in (0, 1, 3)
        )
        shape = context.make_array(blocks)(context, builder, values[1]).shape
        pair_count = builder.extract_value(shape, 1)
        as_index = pair_count.type

        def load_pair(data: Any, index: int, pair: Any, value_type: Any, length: int) -> Any:
            offset = builder.add(builder.mul(pair_count, as_index(index)), pair)
            address = builder.gep(data, [builder.mul(offset, as_index(length))])
            return builder.load(builder.bitcast(address, value_type.as_pointer()), align=2)

        sums = {
            indices: cgutils.alloca_once_value(builder, _SUMS(None))
            for indices in itertools.product(block_indices, row_indices)
        }
        with cgutils.for_range(builder, pair_count) as loop:
            block_pairs = [
                load_pair(block_data, block, loop.index, _PAIRS, _PAIRS.count)
                for block in block_indices
            ]
            for row in row_indices:
                row_pair = load_pair(row_data, row, loop.index, _I32, 2)
                for block in block_indices:
                    products = _multiply_pairs(builder, row_pair, block_pairs[block])
                    total = sums[block, row]
                    builder.store(builder.add(builder.load(total), products), total)
        result_type = ir.VectorType(context.get_data_type(out.dtype), SIMD_WIDTH)
        for index, total in enumerate(sums.values()):
            address = builder.gep(out_data, [as_index(index * SIMD_WIDTH)])
            result = builder.sitofp(builder.load(total), result_type)
            builder.store(result, builder.bitcast(address, result_type.as_pointer()), align=4)

    return types.void(rows, blocks, block_count, out), generate_code
