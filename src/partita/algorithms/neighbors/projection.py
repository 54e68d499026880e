"""Float32 copies of points on their principal axes, with a proven bound on the rounding error.

A row is split into a head (the leading coordinates, then the norm of the others) and a tail (the
others). By the Cauchy-Schwarz inequality, the product of two heads is at least that of the rows.

Error bound. Let x and y be centered rows with d columns, and u = 2**-24. Rounding their coordinates
and tail norms to float32 changes a product by at most (2u + u²)|x||y|. A sum of m products, in any
order and with or without fused multiply-add, has an error of at most ((1 + u)**m - 1)|x||y|
(Higham 2002, section 3.1), and the head and the tail have d + 1 products together. As 2|x||y| is at
most |x|² + |y|², the computed |x|² + |y|² - 2 x·y is a lower bound on the squared distance once
each squared norm is reduced by the fraction exp((d + 3) u) - 1. One more u covers all float64
operations and the deviation of the axes from orthonormality, and an absolute term covers
underflow. Long heads are stored in int16, which adds the fraction of `int16_product`.
"""

from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from partita.runtime import thread_pool
from partita.runtime.arrays import Floats, Ints, allocate_aligned
from partita.runtime.int16_product import ROUNDED_NORM, Shorts, get_cosine_error
from partita.runtime.jit import kernel
from partita.runtime.simd import SIMD_WIDTH

type Floats32 = NDArray[np.float32]

FLOAT32_LANES = 2 * SIMD_WIDTH  # The length of a tail is a multiple of this.
_UNIT_ROUNDOFF = 2.0**-24
_MAX_ORTHONORMALITY_ERROR = 2.0**-30
_MIN_SQUARED_NORM, _MAX_SQUARED_NORM = 2.0**-100, 2.0**100  # After scaling.
_MIN_INT16_SQUARED_NORM = 2.0**-120  # A smaller head is 0, within the absolute error term.
_MAX_SCALE_EXPONENT = 450  # Keeps the square of the scale within the range of float64.
_VALUES_PER_TASK = 2**17

# Heuristics. The axes repay their cost only with many more points than columns.
_MIN_COLUMNS_FOR_AXES, _MIN_POINTS_PER_COLUMN_FOR_AXES = 64, 16
_CENTER_SAMPLE_SIZE, _AXIS_SAMPLE_ROWS_PER_COLUMN = 255, 8
_PROBE_QUERY_COUNT, _PROBE_TARGET_COUNT, _PROBE_RANK, _PROBE_SPLIT_COUNT = 48, 1024, 2, 12
# Measured with OpenBLAS on AVX-512, in units of one column of a matrix product: the fixed cost of a
# pair that passes the head's test, and the cost of one column of its tail.
_HIT_COST, _TAIL_COLUMN_COST = 700, 6
_INSERTIONS_PER_QUERY = 64  # About this many pairs improve a list during one search.
# Measured on AVX2. int16 is faster from this head length, and each further column costs this much.
_MIN_INT16_HEAD_LENGTH, _INT16_COLUMN_COST = 80, 0.6
# int16 suits data on which its error is below this fraction of most distances to a neighbor.
_MAX_INT16_RELATIVE_ERROR, _MAX_IMPRECISE_QUERY_FRACTION = 0.02, 0.1


class Projection(NamedTuple):
    """The map x -> scale * (x - center) @ axes, which preserves distances up to `scale`."""

    center: Floats
    scale: float  # A power of two.
    axes: Floats | None  # None for the identity.
    tail_length: int
    has_int16_heads: bool = False

    @property
    def relative_error(self) -> float:
        """The fraction of its squared norms by which a bound is lowered."""
        column_count = len(self.center)
        int16_error = get_cosine_error.py_func(column_count - self.tail_length + 1)
        return (column_count + 4) * _UNIT_ROUNDOFF + self.has_int16_heads * int16_error


class ProjectedRows(NamedTuple):
    """Points after a `Projection`."""

    heads: Floats32  # With int16 heads, only their scale factor and then the norm of the tail.
    int16_heads: Shorts  # Zero-padded to an even length. Empty if the heads are in float32.
    tails: Floats32
    squared_norms: Floats  # Unscaled, and reduced by the error bound. -inf if out of range.


def fit_projection(
    points: Floats, slots: Ints, query_count: int, limit: float = np.inf
) -> Projection:
    """Return the fastest projection to compare `query_count` queries with `points[slots]`.

    `limit` is the largest squared distance that the searches list.
    """
    column_count, rng = points.shape[1], np.random.default_rng(0)

    def draw_sample(size: int) -> Floats:
        return points[rng.choice(slots, min(size, len(slots)), replace=False)]

    sample = draw_sample(_CENTER_SAMPLE_SIZE)
    center = np.sort(sample, axis=0)[len(sample) // 2]  # The median resists outliers.
    exponent = np.frexp(np.sort(np.abs(sample - center).max(axis=1))[len(sample) // 2])[1]
    scale = 2.0 ** -int(np.clip(exponent, -_MAX_SCALE_EXPONENT, _MAX_SCALE_EXPONENT))
    identity = Projection(center, scale, None, 0)
    if (
        column_count < _MIN_COLUMNS_FOR_AXES
        or min(len(slots), query_count) < _MIN_POINTS_PER_COLUMN_FOR_AXES * column_count
    ):
        return identity
    axis_sample, probe = (
        _convert_sample(draw_sample(size), identity)
        for size in (_AXIS_SAMPLE_ROWS_PER_COLUMN * column_count, _PROBE_TARGET_COUNT)
    )
    axes = np.linalg.eigh((axis_sample.T @ axis_sample).astype(np.float64))[1][:, ::-1].copy()
    has_int16_heads = _is_int16_precise(probe)
    tail_length = _select_tail_length(
        probe @ axes.astype(np.float32), len(slots), limit * scale**2, has_int16_heads
    )
    if np.linalg.norm(axes.T @ axes - np.eye(column_count)) >= _MAX_ORTHONORMALITY_ERROR:
        tail_length = 0
    has_int16_heads &= column_count - tail_length >= _MIN_INT16_HEAD_LENGTH
    return Projection(center, scale, axes if tail_length else None, tail_length, has_int16_heads)


def _is_int16_precise(rows: Floats32) -> bool:
    """Return whether the rounding to int16 hardly changes the nearest distances in a sample."""
    squares = np.einsum("ij,ij->i", rows, rows)
    queries, targets = np.s_[:_PROBE_QUERY_COUNT], np.s_[_PROBE_QUERY_COUNT:]
    distances = (squares[targets] - 2 * rows[queries] @ rows[targets].T).min(axis=1)
    errors = 2 * get_cosine_error.py_func(rows.shape[1]) * squares[queries]
    is_imprecise = errors > _MAX_INT16_RELATIVE_ERROR * (distances + squares[queries])
    return bool(is_imprecise.mean() <= _MAX_IMPRECISE_QUERY_FRACTION)


def _convert_sample(sample: Floats, projection: Projection) -> Floats32:
    """Center and scale `sample` in place. Clipping keeps the squares of outliers finite."""
    sample -= projection.center
    sample *= projection.scale
    return sample.clip(-(2.0**10), 2.0**10, out=sample).astype(np.float32)


def _select_tail_length(rows: Floats32, target_count: int, limit: float, is_int16: bool) -> int:
    """Minimize the estimated cost of a query, from the false positives in a rotated sample."""
    column_count, queries = rows.shape[1], rows[:_PROBE_QUERY_COUNT]
    targets = rows[_PROBE_QUERY_COUNT:]
    scores = queries @ targets.T - np.einsum("ij,ij->i", targets, targets) / 2
    thresholds = np.partition(scores, -_PROBE_RANK, axis=1)[:, [-_PROBE_RANK]]
    limit_thresholds = (np.einsum("ij,ij->i", queries, queries, dtype=float)[:, None] - limit) / 2
    step = FLOAT32_LANES * max(1, column_count // (FLOAT32_LANES * _PROBE_SPLIT_COUNT))
    costs = {0: _estimate_head_cost(column_count, is_int16)}
    tail_squares = np.zeros(len(rows), np.float32)
    for tail_length in range(step, column_count, step):
        head_length = column_count - tail_length
        part = rows[:, head_length : head_length + step]
        scores -= part[:_PROBE_QUERY_COUNT] @ part[_PROBE_QUERY_COUNT:].T
        tail_squares += np.einsum("ij,ij->i", part, part)
        norms = np.sqrt(tail_squares)
        bounds = scores + np.outer(norms[:_PROBE_QUERY_COUNT], norms[_PROBE_QUERY_COUNT:])
        hits_per_neighbor = np.count_nonzero(bounds >= thresholds) / (len(queries) * _PROBE_RANK)
        hit_fraction = max(1, hits_per_neighbor) * _INSERTIONS_PER_QUERY / target_count
        if hits_per_neighbor * _PROBE_RANK > len(targets) / 4:
            hit_fraction = 1.0  # The count saturates, so it no longer extrapolates.
        hit_fraction = min(hit_fraction, np.count_nonzero(bounds >= limit_thresholds) / bounds.size)
        if hit_fraction == 1:
            break
        hit_cost = _HIT_COST + _TAIL_COLUMN_COST * tail_length
        costs[tail_length] = _estimate_head_cost(head_length, is_int16) + hit_fraction * hit_cost
    return min(costs, key=costs.__getitem__)


def _estimate_head_cost(head_length: int, is_int16: bool) -> float:
    cheap_column_count = max(head_length - _MIN_INT16_HEAD_LENGTH, 0) if is_int16 else 0
    return head_length - (1 - _INT16_COLUMN_COST) * cheap_column_count


def allocate_rows(projection: Projection, row_count: int) -> ProjectedRows:
    """Return uninitialized rows for `project_points`."""
    tail_length = projection.tail_length
    head_length = len(projection.center) - tail_length + (tail_length > 0)
    int16_length = head_length + head_length % 2 if projection.has_int16_heads else 0
    return ProjectedRows(
        heads=np.empty((row_count, 2 if int16_length else head_length), np.float32),
        int16_heads=np.zeros((row_count, int16_length), np.int16),
        tails=allocate_aligned((row_count, tail_length), np.float32, fill=False),
        squared_norms=np.empty(row_count),
    )


def project_points(
    projection: Projection, points: Floats, slots: Ints, out: ProjectedRows, rows: Ints
) -> None:
    """Write the projections of `points[slots]` to `rows` of `out`."""

    def project_range(start: int, stop: int) -> None:
        block = points.take(slots[start:stop], axis=0)
        block -= projection.center
        if projection.axes is not None:
            block = block @ projection.axes
        store_rows(block, projection.scale, out, rows[start:stop])

    thread_pool.map_ranges(project_range, len(slots), 1 + _VALUES_PER_TASK // points.shape[1])


@kernel(fastmath={"reassoc"})
def store_rows(block: Floats, scale: float, out: ProjectedRows, rows: Ints) -> None:
    """Scale the centered and rotated `block`, and write it to `rows` of `out`."""
    column_count, tail_length = block.shape[1], out.tails.shape[1]
    head_length = column_count - tail_length
    is_int16 = out.int16_heads.shape[1] > 0
    norm_factor = 2 - np.exp((column_count + 4) * _UNIT_ROUNDOFF)
    norm_factor -= get_cosine_error(head_length + 1) if is_int16 else 0.0
    for i, row in enumerate(rows):
        head, tail = out.heads[row], out.tails[row]
        head_square = tail_square = 0.0
        leading, trailing = block[i, :head_length], block[i, head_length:]
        for axis in range(len(leading)):
            value = leading[axis] * scale
            head_square += value * value
        for axis in range(len(trailing)):
            tail[axis] = value = trailing[axis] * scale
            tail_square += value * value
        square, tail_norm = head_square + tail_square, np.sqrt(tail_square)
        if not square < _MAX_SQUARED_NORM:
            head[:], tail[:], out.squared_norms[row] = 0.0, 0.0, -np.inf
            continue
        out.squared_norms[row] = (square * norm_factor - _MIN_SQUARED_NORM) / scale**2
        if is_int16:
            head[0] = np.sqrt(square) / ROUNDED_NORM if square > _MIN_INT16_SQUARED_NORM else 0.0
            int16_head = out.int16_heads[row]
            factor = ROUNDED_NORM / np.sqrt(max(square, _MIN_INT16_SQUARED_NORM))
            for axis in range(len(leading)):
                int16_head[axis] = np.int32(np.rint(leading[axis] * scale * factor))
            if tail_length:
                int16_head[head_length] = np.int32(np.rint(tail_norm * factor))
        else:
            for axis in range(len(leading)):
                head[axis] = leading[axis] * scale
        if tail_length:
            head[-1] = tail_norm
