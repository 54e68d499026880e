"""Nearest-target search for high-dimensional rows, filtered by int16 inner products.

Unlike `blas_filter`, it has no setup for each query beyond rounding it, so it suits any number of
targets, from a few centers up. It returns a target only with a proof that it is the nearest.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from partita.runtime import thread_pool
from partita.runtime.arrays import Floats, Ints, allocate_aligned
from partita.runtime.int16_product import (
    ROUNDED_NORM,
    TILE_BLOCKS,
    TILE_ROWS,
    Shorts,
    get_cosine_error,
    multiply_tile,
)
from partita.runtime.jit import helper, inline, kernel
from partita.runtime.pointers import allocate_on_stack, get_address, prefetch
from partita.runtime.simd import (
    SIMD_WIDTH,
    count_trailing_zeros,
    fma,
    load,
    maximum,
    minimum,
    reduce_min,
    round_up_to_simd_width,
    store,
    to_bitmask,
    where,
)

UNCERTIFIED = -1

_MIN_SQUARED_NORM, _MAX_SQUARED_NORM = 1e-280, 1e280  # Beyond these, squares lose precision.
_MAX_COLUMNS = 2**16
# Two squared distances within this fraction may be ordered by the rounding of float64 sums.
_TIE_TOLERANCE = 2.0**-32
# Measured crossover sizes, below which a float64 scan is as fast.
_MIN_COLUMNS, _MIN_ROWS = 48, 64
_BATCH_ROWS = 32  # With a block of targets, they fit the L1 cache at 384 columns.
_TILE_VALUES = TILE_BLOCKS * TILE_ROWS * SIMD_WIDTH
_PREFETCHED_LINES_PER_TILE = 48
_PRODUCTS_PER_TASK = 2**26
_CENTER_SAMPLE_ROWS = 64


class _Targets(NamedTuple):
    rows: Floats
    additive_terms: Floats
    origin: Floats
    blocks: Shorts  # Blocks by column pairs by lanes by 2.
    norms: Floats  # About `origin`, and padded to whole blocks.
    squared_norms: Floats  # Plus the additive terms, less `_TIE_TOLERANCE`; padded with inf.
    cosine_error: float


class _Batch(NamedTuple):
    """Some queries and, in each lane, their two lowest bounds on |y|² - 2 x·y over the targets."""

    rows: Shorts
    norms: Floats
    first_bounds: Floats
    second_bounds: Floats
    first_offsets: Ints  # The index of the first target of the block that has the first bound.


def is_int16_filter_faster(row_count: int, column_count: int) -> bool:
    """Return whether the filter, with its setup, is faster than a float64 scan of the queries."""
    return row_count >= _MIN_ROWS and _MIN_COLUMNS <= column_count <= _MAX_COLUMNS


class Int16Filter:
    """Rounded targets, whose non-negative `additive_terms` add to their squared distances."""

    def __init__(self, targets: Floats, additive_terms: Floats | None = None) -> None:
        additive_terms = np.zeros(len(targets)) if additive_terms is None else additive_terms
        rows = np.require(targets, np.float64, "C").view()
        rows.flags.writeable = False
        (target_count, column_count), padded_count = rows.shape, round_up_to_simd_width(len(rows))
        self._padded_column_count = column_count + column_count % 2
        sample = np.sort(rows[:: target_count // _CENTER_SAMPLE_ROWS + 1], axis=0)
        origin = sample[len(sample) // 2].copy()
        rounded, norms = (
            np.zeros((padded_count, self._padded_column_count), np.int16),
            np.zeros(padded_count),
        )
        _round_rows(rows, origin, rounded, norms)
        self._is_in_range = bool(np.isfinite(norms).all())
        shape = padded_count // SIMD_WIDTH, self._padded_column_count // 2, SIMD_WIDTH, 2
        blocks = allocate_aligned(shape, np.int16, fill=False)
        pairs = rounded.view(np.int32).reshape(-1, SIMD_WIDTH, shape[1])
        blocks.view(np.int32)[..., 0] = pairs.transpose(0, 2, 1)
        squared_norms = np.full(padded_count, np.inf)
        squared_norms[:target_count] = (norms[:target_count] ** 2 + additive_terms) * (
            1 - _TIE_TOLERANCE
        )
        cosine_error = get_cosine_error.py_func(column_count) + _TIE_TOLERANCE
        self._targets = _Targets(
            rows, additive_terms, origin, blocks, norms, squared_norms, cosine_error
        )
        self.rows_per_task = _BATCH_ROWS * (
            1 + _PRODUCTS_PER_TASK // _BATCH_ROWS // (padded_count + 64) // column_count
        )

    def find_nearest(self, rows: NDArray[np.floating]) -> Ints:
        """Return each row's nearest target, or `UNCERTIFIED` for ties and non-finite values."""
        labels = np.full(len(rows), UNCERTIFIED)
        dtype = np.float32 if rows.itemsize <= 4 else np.float64

        def search_range(start: int, stop: int) -> None:
            queries = np.require(rows[start:stop], dtype, ["C", "A", "E"]).view()
            queries.flags.writeable = False
            batch = _Batch(
                rows=np.zeros((_BATCH_ROWS, self._padded_column_count), np.int16),
                norms=np.zeros(_BATCH_ROWS),
                first_bounds=np.empty((_BATCH_ROWS, SIMD_WIDTH)),
                second_bounds=np.empty((_BATCH_ROWS, SIMD_WIDTH)),
                first_offsets=np.zeros((_BATCH_ROWS, SIMD_WIDTH), np.int64),
            )
            _search_rows(queries, self._targets, batch, labels[start:stop])

        if self._is_in_range:
            thread_pool.map_ranges(search_range, len(rows), self.rows_per_task)
        return labels


@helper(fastmath={"reassoc", "contract"})
def _sum_squared_differences(row: NDArray[np.floating], other_row: Floats) -> float:
    total = 0.0
    for column in range(len(row)):
        difference = row[column] - other_row[column]
        total += difference * difference
    return total


@kernel
def _round_rows(rows: NDArray[np.floating], origin: Floats, rounded: Shorts, norms: Floats) -> None:
    """Store each centered row at the norm `ROUNDED_NORM`, and its norm; NaN if out of range."""
    for i in range(len(rows)):
        row, out = rows[i], rounded[i]
        squared_norm = _sum_squared_differences(row, origin)
        if _MIN_SQUARED_NORM < squared_norm < _MAX_SQUARED_NORM:
            norms[i] = np.sqrt(squared_norm)
            scale = ROUNDED_NORM / norms[i]
            for column in range(len(row)):
                out[column] = np.int32(np.rint((row[column] - origin[column]) * scale))
        else:
            norms[i] = 0.0
            for column in range(len(row)):
                out[column] = 0
                if row[column] != origin[column]:
                    norms[i] = np.nan


@inline
def _update_bounds(targets: _Targets, batch: _Batch, row: int, offset: int, products: Any) -> None:
    """`products` is a SIMD vector, for the block of targets that starts at `offset`."""
    cosines = fma(products, ROUNDED_NORM**-2.0, targets.cosine_error)
    norms, squares = load(targets.norms, offset), load(targets.squared_norms, offset)
    bounds, index = fma(cosines * norms, -2 * batch.norms[row], squares), row * SIMD_WIDTH
    lowest = load(batch.first_bounds, index)
    second = minimum(maximum(bounds, lowest), load(batch.second_bounds, index))
    offsets = where(bounds < lowest, offset, load(batch.first_offsets, index))
    store(batch.first_bounds, index, minimum(bounds, lowest))
    store(batch.second_bounds, index, second)
    store(batch.first_offsets, index, offsets)


@helper
def _scan_targets(targets: _Targets, batch: _Batch, next_address: int, next_bytes: int) -> None:
    """Compute the bounds of a batch, and meanwhile prefetch the rows of the next one."""
    products, blocks = allocate_on_stack(_TILE_VALUES, np.float64), targets.blocks
    batch.first_bounds.fill(np.inf)
    batch.second_bounds.fill(np.inf)
    stop_address = next_address + next_bytes
    for block in range(0, len(blocks), TILE_BLOCKS):
        block_count = min(TILE_BLOCKS, len(blocks) - block)
        for first in range(0, _BATCH_ROWS, TILE_ROWS):
            for _ in range(_PREFETCHED_LINES_PER_TILE if next_address < stop_address else 0):
                prefetch(next_address)
                next_address += 64
            if block_count == 1:
                multiply_tile(batch.rows[first:], blocks[block:], 1, products)
            else:
                multiply_tile(batch.rows[first:], blocks[block:], TILE_BLOCKS, products)
            for j in range(block_count):
                for i in range(TILE_ROWS):
                    lanes = load(products, (j * TILE_ROWS + i) * SIMD_WIDTH)
                    _update_bounds(targets, batch, first + i, (block + j) * SIMD_WIDTH, lanes)


@inline
def _select_nearest(row: NDArray[np.floating], targets: _Targets, batch: _Batch, i: int) -> int:
    """Decide among the targets whose bounds overlap the lowest, in float64 if there are several."""
    bounds, norm = load(batch.first_bounds, i * SIMD_WIDTH), batch.norms[i]
    if np.isnan(norm):
        return UNCERTIFIED
    lowest = reduce_min(bounds)
    lane = count_trailing_zeros(to_bitmask(bounds == lowest))
    nearest = batch.first_offsets[i, lane] + lane
    target_norm = targets.norms[nearest]
    limit = lowest + 4 * targets.cosine_error * norm * target_norm
    limit += 4 * _TIE_TOLERANCE * ((norm + target_norm) ** 2 + targets.additive_terms[nearest])
    if to_bitmask(load(batch.second_bounds, i * SIMD_WIDTH) <= limit):
        return UNCERTIFIED
    lanes, first_distance, second_distance = to_bitmask(bounds <= limit), np.inf, np.inf
    if not lanes & (lanes - 1):
        return nearest
    while lanes:
        lane, lanes = count_trailing_zeros(lanes), lanes & (lanes - 1)
        target = batch.first_offsets[i, lane] + lane
        distance = (
            _sum_squared_differences(row, targets.rows[target]) + targets.additive_terms[target]
        )
        second_distance = min(second_distance, max(distance, first_distance))
        if distance < first_distance:
            nearest, first_distance = target, distance
    is_separated = first_distance + _MIN_SQUARED_NORM < second_distance * (1 - _TIE_TOLERANCE)
    return nearest if is_separated else UNCERTIFIED


@kernel
def _search_rows(
    rows: NDArray[np.floating], targets: _Targets, batch: _Batch, labels: Ints
) -> None:
    for start in range(0, len(rows), _BATCH_ROWS):
        queries = rows[start : start + _BATCH_ROWS]
        _round_rows(queries, targets.origin, batch.rows, batch.norms)
        batch_bytes = queries.size * queries.itemsize
        _scan_targets(targets, batch, get_address(queries) + batch_bytes, batch_bytes)
        for i in range(len(queries)):
            labels[start + i] = _select_nearest(queries[i], targets, batch, i)
