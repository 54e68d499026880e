"""Turns a tile of float32 head products into lower bounds, and keeps each query's smallest."""

from typing import NamedTuple

import numpy as np

from partita.algorithms.neighbors.point_set import (
    PointArrays,
    compute_value,
    insert_entry,
    precedes_entry,
)
from partita.algorithms.neighbors.projection import FLOAT32_LANES, Floats32, ProjectedRows
from partita.runtime.arrays import Floats, Ints
from partita.runtime.int16_product import Shorts
from partita.runtime.jit import inline, kernel
from partita.runtime.pointers import allocate_on_stack
from partita.runtime.simd import (
    SIMD_WIDTH,
    UNROLL_FACTOR,
    broadcast,
    count_trailing_zeros,
    fma,
    get_lane_indices,
    load,
    maximum,
    minimum,
    popcount,
    reduce_sum,
    store_where,
    to_bitmask,
)

MAX_TILE_COLUMNS = 640  # A square tile and its operands then fit an L2 cache of 2 MB.
TILE_STRIDE = MAX_TILE_COLUMNS + FLOAT32_LANES
_VECTORS_PER_TILE_ROW = TILE_STRIDE // FLOAT32_LANES


# Reduces the additive terms, to cover the rounding of the float64 sum and quotient.
_ADDITIVE_MARGIN = 1 - 2.0**-40
# The relative margin covers the roundings of the first test, and the range keeps its terms normal.
_FLOAT32_MARGIN, _FLOAT32_MIN, _FLOAT32_MAX = 2.0**-20, 2.0**-120, 2.0**120
_MAX_FLOAT32_INTEGER = 2**24
_HAS_FAST_MASKED_STORES = UNROLL_FACTOR == 4  # AVX-512. Those of AVX2 are slower than a loop.


class Float32Terms(NamedTuple):
    """The terms of the first test, rounded so that more pairs pass, with SIMD padding."""

    offsets: Floats32  # On the scale of the products, as are `limits`.
    limits: Floats32
    divisor_terms: Floats32
    groups: Floats32  # NaN, which differs from every group, if float32 cannot represent it.


class TileOperand(NamedTuple):
    """The queries or the targets of a search, by row."""

    arrays: PointArrays
    projected: ProjectedRows
    product_scale: float  # Minus the product of two rows, over their term in a squared distance.
    slots: Ints
    groups: Ints
    offsets: Floats  # The squared norm plus the additive term. NaN if the slot is inactive.
    divisor_terms: Floats
    min_values: Floats
    limits: Floats  # The last value in the row's list, or -inf if the row is only a target.
    float32: Float32Terms
    list_slots: Ints  # At least two entries for each row, and SIMD_WIDTH rows of padding.
    list_values: Floats


def create_operand(
    arrays: PointArrays,
    slots: Ints,
    projected: ProjectedRows,
    scale: float,
    limits: Floats,
    candidate_count: int,
) -> TileOperand:
    """Gather the terms of `slots`. `limits` has each row's upper bound, and is overwritten."""
    row_count = len(slots)
    offsets, divisor_terms, min_values = np.empty((3, row_count))
    list_shape = row_count + SIMD_WIDTH, candidate_count
    operand = TileOperand(
        arrays=arrays,
        projected=projected,
        product_scale=scale**2 / 2,
        slots=slots,
        groups=np.empty(row_count, np.int64),
        offsets=offsets,
        divisor_terms=divisor_terms,
        min_values=min_values,
        limits=limits,
        float32=Float32Terms(*np.zeros((4, row_count + FLOAT32_LANES), np.float32)),
        list_slots=np.empty(list_shape, np.int64),
        list_values=np.empty(list_shape),
    )
    _initialize_operand(operand)
    return operand


@kernel
def _initialize_operand(operand: TileOperand) -> None:
    arrays, float32 = operand.arrays, operand.float32
    for row, slot in enumerate(operand.slots):
        offset = (
            operand.projected.squared_norms[row] + _ADDITIVE_MARGIN * arrays.additive_terms[slot]
        )
        operand.offsets[row] = offset = offset if arrays.is_active[slot] else np.nan
        operand.divisor_terms[row] = divisor_term = arrays.divisor_terms[slot]
        operand.groups[row] = group = arrays.groups[slot]
        operand.min_values[row] = arrays.min_values[slot]
        offset *= operand.product_scale * (1 - _FLOAT32_MARGIN)
        float32.offsets[row] = minimum(_FLOAT32_MAX, offset)
        float32.divisor_terms[row] = maximum(_FLOAT32_MIN, divisor_term)
        float32.groups[row] = group if group < _MAX_FLOAT32_INTEGER else np.nan
        _set_limit(operand, row, operand.limits[row])
        for rank in range(operand.list_slots.shape[1]):
            operand.list_slots[row, rank], operand.list_values[row, rank] = -1, operand.limits[row]


@inline
def _set_limit(operand: TileOperand, row: int, limit: float) -> None:
    operand.limits[row] = limit
    scaled = limit * operand.product_scale * (1 + _FLOAT32_MARGIN)
    operand.float32.limits[row] = scaled + _FLOAT32_MIN


@kernel
def scan_tile(
    products: Floats32,
    queries: TileOperand,
    query_start: int,
    query_stop: int,
    targets: TileOperand,
    target_start: int,
    target_stop: int,
    is_diagonal: bool,
    cancellation_ratio: float,
) -> None:
    """Update the lists on both sides of a tile, or of its upper triangle if `is_diagonal`.

    A pair whose bound is below `cancellation_ratio` times its squared norms is evaluated exactly.
    """
    for i in range(query_start, query_stop):
        row, start = products[i - query_start], i + 1 if is_diagonal else target_start
        # While a list is not full, every pair passes. Short segments then tighten its limit early.
        length = FLOAT32_LANES if queries.limits[i] == np.inf else MAX_TILE_COLUMNS
        while start < target_stop:
            stop = min(start - (start - target_start) % FLOAT32_LANES + length, target_stop)
            _scan_segment(row, queries, i, targets, target_start, start, stop, cancellation_ratio)
            start, length = stop, min(2 * length, MAX_TILE_COLUMNS)


@inline
def _scan_segment(
    row: Floats32,
    queries: TileOperand,
    i: int,
    targets: TileOperand,
    row_start: int,
    start: int,
    stop: int,
    cancellation_ratio: float,
) -> None:
    """Run each test over all survivors of the last one without branches, which would mispredict."""
    hits = allocate_on_stack(TILE_STRIDE, np.int64)
    bounds = allocate_on_stack(TILE_STRIDE, np.float64)
    hit_count = _list_hits(row, queries.float32, i, targets.float32, row_start, start, stop, hits)
    product_factor = -1 / queries.product_scale
    offset, divisor_term = queries.offsets[i], queries.divisor_terms[i]
    survivor_count = 0
    for hit in range(hit_count):
        j = np.uint64(hits[hit])
        product = np.float64(row[np.uint64(hits[hit] - row_start)])
        if queries.projected.tails.shape[1]:
            product += _compute_tail_correction(queries.projected, i, targets.projected, j)
        hits[survivor_count] = j
        bounds[survivor_count] = bound = fma(product, product_factor, targets.offsets[j] + offset)
        limit = maximum(queries.limits[i], targets.limits[j])
        min_value = maximum(queries.min_values[i], targets.min_values[j])
        divisor = targets.divisor_terms[j] + divisor_term
        is_other_group = queries.groups[i] != targets.groups[j]
        survivor_count += (bound <= limit * divisor) & (min_value <= limit) & is_other_group
    for hit in range(survivor_count):
        j, bound = np.uint64(hits[hit]), bounds[hit]
        query, target = queries.slots[i], targets.slots[j]
        norms = abs(queries.projected.squared_norms[i] + targets.projected.squared_norms[j])
        value = bound / (targets.divisor_terms[j] + divisor_term)
        value = maximum(value, maximum(queries.min_values[i], targets.min_values[j]))
        if not bound > cancellation_ratio * norms:
            if value > maximum(queries.limits[i], targets.limits[j]):
                continue
            value = compute_value(queries.arrays, query, targets.arrays, target)
        _update_list(queries, np.uint64(i), value, target)
        _update_list(targets, j, value, query)


@inline
def _list_hits(
    row: Floats32,
    queries: Float32Terms,
    i: int,
    targets: Float32Terms,
    row_start: int,
    start: int,
    stop: int,
    hits: Ints,
) -> int:
    """List the targets in `start:stop` whose head bound passes either limit. Return their count."""
    offset, divisor_term = queries.offsets[i], queries.divisor_terms[i]
    limit, group = queries.limits[i], queries.groups[i]
    masks = allocate_on_stack(_VECTORS_PER_TILE_ROW, np.int64)
    firsts = allocate_on_stack(_VECTORS_PER_TILE_ROW, np.int64)
    mask_count = hit_count = 0
    for first in range(start - (start - row_start) % FLOAT32_LANES, stop, FLOAT32_LANES):
        divisors = load(targets.divisor_terms, first) + divisor_term
        sums = fma(
            maximum(load(targets.limits, first), limit), divisors, load(row, first - row_start)
        )
        is_hit = sums >= load(targets.offsets, first) + offset
        mask = to_bitmask(is_hit & (load(targets.groups, first) != group))
        masks[mask_count], firsts[mask_count] = mask, first
        mask_count += mask != 0
    # One loop over all hits, which moves to the next mask arithmetically.
    index = 0
    while index < mask_count:
        mask = masks[index]
        hits[hit_count] = j = firsts[index] + count_trailing_zeros(mask)
        hit_count += (start <= j) & (j < stop)
        masks[index] = mask = mask & (mask - 1)
        index += mask == 0
    return hit_count


@inline
def _compute_tail_correction(
    queries: ProjectedRows, i: int, targets: ProjectedRows, j: int
) -> float:
    """Return the product of two tails, minus the product of their norms that the heads contain."""
    x, y, sums = queries.tails[i], targets.tails[j], broadcast(np.float32(0))
    for axis in range(0, len(x), FLOAT32_LANES):
        sums = fma(load(x, axis), load(y, axis), sums)
    norm_product = np.float64(queries.heads[i, -1]) * np.float64(targets.heads[j, -1])
    return np.float64(reduce_sum(sums)) - norm_product


@inline
def _update_list(operand: TileOperand, row: int, value: float, slot: int) -> None:
    """Insert an entry. Masked stores avoid the mispredicted exit of a loop."""
    if not value <= operand.limits[row]:
        return
    values, slots = operand.list_values, operand.list_slots
    start, last = np.int64(row) * values.shape[1], values.shape[1] - 1
    if not precedes_entry(value, slot, values[row, last], slots[row, last]):
        return
    _set_limit(operand, row, maximum(value, values[row, last - 1]))
    if not _HAS_FAST_MASKED_STORES:
        insert_entry(values[row], slots[row], last, value, slot)
        return
    rank = last
    for first in range((last - 1) // SIMD_WIDTH * SIMD_WIDTH, -1, -SIMD_WIDTH):
        old_values, old_slots = load(values, start + first), load(slots, start + first)
        is_shifted = (old_values > value) | ((old_values == value) & (old_slots > slot))
        is_shifted &= get_lane_indices() < last - first
        store_where(values, start + first + 1, old_values, is_shifted)
        store_where(slots, start + first + 1, old_slots, is_shifted)
        rank -= popcount(to_bitmask(is_shifted))
    values[row, np.uint64(rank)], slots[row, np.uint64(rank)] = value, slot


@kernel
def compact_rows(projected: ProjectedRows, source_rows: Ints) -> None:
    """Move the ascending `source_rows` to the front."""
    for row, source in enumerate(source_rows):
        projected.squared_norms[row] = projected.squared_norms[source]
        _copy_values(projected.heads[source], projected.heads[row])
        _copy_values(projected.int16_heads[source], projected.int16_heads[row])
        _copy_values(projected.tails[source], projected.tails[row])


@inline
def _copy_values(source: Floats32 | Shorts, destination: Floats32 | Shorts) -> None:
    for axis in range(len(source)):
        destination[axis] = source[axis]
