"""The tile of products between the heads of two ranges of `ProjectedRows`."""

import numpy as np

from partita.algorithms.neighbors.projection import Floats32, ProjectedRows
from partita.runtime.arrays import allocate_aligned
from partita.runtime.int16_product import TILE_BLOCKS, TILE_ROWS, Shorts, multiply_tile
from partita.runtime.jit import kernel
from partita.runtime.pointers import allocate_on_stack, as_pointer, get_address, prefetch
from partita.runtime.simd import SIMD_WIDTH

_TILE_COLUMNS = TILE_BLOCKS * SIMD_WIDTH
_TILE_VALUES = TILE_ROWS * _TILE_COLUMNS


class QueryHeads:
    """The heads of the rows `low:high`, as the left operand of many tiles."""

    def __init__(self, queries: ProjectedRows, low: int, high: int) -> None:
        self._heads, self._int16_length = queries.heads[low:high], queries.int16_heads.shape[1]
        if self._int16_length:
            shape = -(-(high - low) // TILE_ROWS) * TILE_ROWS, self._int16_length
            self._int16_heads = np.zeros(shape, np.int16)
            self._int16_heads[: high - low] = queries.int16_heads[low:high]
            shape_of_blocks = TILE_BLOCKS, self._int16_length // 2, SIMD_WIDTH, 2
            self._blocks = allocate_aligned(shape_of_blocks, np.int16)

    def multiply(self, targets: ProjectedRows, start: int, stop: int, out: Floats32) -> None:
        """Write the products with the heads `start:stop` to the top left of `out`.

        `out` needs room for `stop - start` columns, rounded up to a multiple of `FLOAT32_LANES`.
        """
        heads = targets.heads[start:stop]
        if self._int16_length:
            int16_heads = targets.int16_heads[start:stop]
            _multiply_int16(self._int16_heads, self._heads, int16_heads, heads, self._blocks, out)
        else:
            np.matmul(self._heads, heads.T, out=out[: len(self._heads), : len(heads)])


@kernel
def _multiply_int16(
    queries: Shorts,
    query_factors: Floats32,
    targets: Shorts,
    target_factors: Floats32,
    blocks: Shorts,
    out: Floats32,
) -> None:
    """Pack a few targets into `blocks`, which stay in the L1 cache while all queries pass."""
    products = allocate_on_stack(_TILE_VALUES, np.float32)
    factors = allocate_on_stack(_TILE_COLUMNS, np.float32)
    block_pairs, pair_count = as_pointer(get_address(blocks), np.int32), blocks.shape[1]
    for first in range(0, len(targets), _TILE_COLUMNS):
        for column in range(_TILE_COLUMNS):
            target = min(first + column, len(targets) - 1)
            factors[column] = target_factors[target, 0]
            pairs = as_pointer(get_address(targets[target]), np.int32)
            offset = column // SIMD_WIDTH * pair_count * SIMD_WIDTH + column % SIMD_WIDTH
            for pair in range(pair_count):
                block_pairs[offset + pair * SIMD_WIDTH] = pairs[pair]
        for low in range(0, len(queries), TILE_ROWS):
            for i in range(TILE_ROWS):  # Hardware does not prefetch at the stride of `out`.
                for block in range(TILE_BLOCKS):
                    column = first + block * SIMD_WIDTH
                    prefetch(get_address(out) + (low + i) * out.strides[0] + 4 * column)
            multiply_tile(queries[low:], blocks, TILE_BLOCKS, products)
            for i in range(min(TILE_ROWS, len(query_factors) - low)):
                factor = query_factors[low + i, 0]
                row = as_pointer(get_address(out[low + i, first:]), np.float32)
                for block in range(TILE_BLOCKS):
                    for lane in range(SIMD_WIDTH):
                        column = block * SIMD_WIDTH + lane
                        product = products[(block * TILE_ROWS + i) * SIMD_WIDTH + lane]
                        row[column] = product * factor * factors[column]
