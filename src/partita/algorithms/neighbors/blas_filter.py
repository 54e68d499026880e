"""The filter-and-refine backend on BLAS, for points on which a k-d tree prunes too little.

Each pair passes up to three tests of increasing cost: the product of the heads, in `sgemm` or int16
tiles; the product of the tails, if the first bound could enter a list; and the float64 value. BLAS
may sum in any order, because `projection` bounds its error and only the last test decides.
"""

import functools
import threading
import zlib
from dataclasses import replace

import numpy as np

from partita.algorithms.neighbors.backend import (
    Neighbors,
    SearchRequest,
    allocate_neighbors,
    discard_progress,
)
from partita.algorithms.neighbors.blas_kernels import (
    MAX_TILE_COLUMNS,
    TILE_STRIDE,
    TileOperand,
    compact_rows,
    create_operand,
    scan_tile,
)
from partita.algorithms.neighbors.head_products import QueryHeads
from partita.algorithms.neighbors.kdtree import build_kdtree
from partita.algorithms.neighbors.point_index import PointIndex
from partita.algorithms.neighbors.point_set import (
    PointArrays,
    PointSet,
    convert_squares,
    convert_to_point_set,
)
from partita.algorithms.neighbors.projection import (
    ProjectedRows,
    allocate_rows,
    fit_projection,
    project_points,
)
from partita.algorithms.neighbors.refinement import search_with_filter
from partita.runtime import thread_pool
from partita.runtime.arrays import Floats, Ints, allocate_aligned
from partita.runtime.blas import limit_blas_threads
from partita.runtime.progress import Advance

# Heuristic: how many times faster the filter evaluates a pair than the k-d tree does.
FILTER_SPEEDUP = 3
# Heuristic crossover sizes, below which brute force is faster on a `Space`.
_MIN_COLUMNS, _MIN_UNITS = 32, 600
_MIN_NARROW_COLUMNS, _MIN_NARROW_UNITS = 8, 3001
# Below this multiple of its rounding error, a bound can be over 1% less than its value.
_CANCELLATION_RATIO_PER_ERROR = 128
# Heuristics. A product with few queries is limited by the packing of the targets, a task must be
# short enough for a prompt interrupt, and a round needs enough block pairs for all threads.
_MIN_QUERIES_PER_TASK, _MAX_QUERIES_PER_TASK = 16, 640
# More blocks would only add tasks, each of which holds the GIL for about 20 microseconds.
_MIN_BLOCK_COUNT, _MAX_BLOCK_COUNT, _MAX_BLOCK_SIZE = 4, 64, 4096
_COMPACTION_COST_IN_QUERIES = 12
_MAX_TILE_WIDENING = 32
_ORDERING_AXIS_COUNT = 12
_CACHE_KEY = "blas_filter"


class _TileBuffer(threading.local):
    """Reused, because on a Dask worker `malloc` maps fresh pages for every large array."""

    def __init__(self) -> None:
        self.products = allocate_aligned((MAX_TILE_COLUMNS, TILE_STRIDE), np.float32, fill=False)


_tile_buffer = _TileBuffer()


class BlasFilterBackend:
    """Searches a `PointSet`, or a temporary one of an index or an embedding in the 2-norm."""

    def supports_request(self, request: SearchRequest) -> bool:
        targets = request.targets
        if isinstance(targets, PointSet):
            return True
        if isinstance(targets, PointIndex):
            return targets.norm == 2
        embedding = targets.embedding
        return embedding is not None and embedding.norm == 2 and request.upper_bounds is None

    def is_efficient(self, request: SearchRequest) -> bool:
        targets = request.targets
        if isinstance(targets, PointSet | PointIndex):
            return isinstance(targets, PointSet) or (
                is_filter_faster(targets) or _is_symmetric_pass_faster(request, targets)
            )
        embedding = targets.embedding
        return embedding is not None and (
            is_wide(embedding.points) or is_filterable(embedding.points)
        )

    def find_neighbors(self, request: SearchRequest, advance: Advance) -> Neighbors:
        if isinstance(request.targets, PointSet):
            finder = functools.partial(find_candidates, request.targets, advance=advance)
            return search_with_filter(request, finder)
        if isinstance(request.targets, PointIndex):
            point_set = convert_to_point_set(request.targets)
            request = replace(request, targets=point_set, queries=request.get_queries())
            return self.find_neighbors(request, advance)
        embedding = request.targets.embedding
        assert embedding is not None
        request = replace(request, targets=PointSet(embedding.points))
        indices, squares = self.find_neighbors(request, advance)
        return Neighbors(indices, convert_squares(squares, embedding))


def is_wide(points: Floats) -> bool:
    """Return whether the filter compares all pairs of `points` faster than brute force does."""
    return len(points) >= _MIN_UNITS and points.shape[1] >= _MIN_COLUMNS


def is_filterable(points: Floats) -> bool:
    """Return whether `points` are numerous enough to repay the filter, even if they are narrow."""
    return len(points) >= _MIN_NARROW_UNITS and points.shape[1] >= _MIN_NARROW_COLUMNS


def _is_symmetric_pass_faster(request: SearchRequest, index: PointIndex) -> bool:
    """Return whether all pairs, each filtered once, cost less than the queries in the tree do."""
    scanned_count = len(request.get_queries()) * index.mean_points_scanned
    return (
        is_filterable(index.points) and 2 * FILTER_SPEEDUP * scanned_count > len(index.points) ** 2
    )


def is_filter_faster(index: PointIndex) -> bool:
    """Return whether the tree prunes so little that filtering every point is faster."""
    is_pruned = FILTER_SPEEDUP * index.mean_points_scanned <= len(index.points)
    return index.norm == 2 and is_wide(index.points) and not is_pruned


def find_candidates(
    point_set: PointSet,
    queries: Ints,
    candidate_count: int,
    upper_bounds: Floats | None,
    is_exact: bool,
    advance: Advance = discard_progress,
) -> Neighbors:
    """The `CandidateFinder` of `point_set`. Only a search of most points calls `advance`."""
    if not len(queries):
        return allocate_neighbors(0, candidate_count)
    with limit_blas_threads():
        targets = _get_projected_set(point_set, len(queries), upper_bounds)
        rows = targets.slot_rows[queries]
        if 2 * len(queries) > len(targets.slots) > MAX_TILE_COLUMNS and not is_exact:
            rounds = range(count_rounds(len(targets.slots)))
            return targets.search_all_pairs(rows, candidate_count, upper_bounds, rounds, advance)
        return targets.search_rows(
            point_set.arrays,
            queries,
            targets.projected,
            rows,
            candidate_count,
            upper_bounds,
            is_exact,
        )


def search_rounds(
    point_set: PointSet, rounds: range, candidate_count: int, upper_bounds: Floats
) -> tuple[int, Neighbors]:
    """Run some of the `count_rounds` rounds of an all-pairs search. Every slot must be active.

    Also return a checksum. Calls with equal checksums divide the pairs in the same way.
    """
    with limit_blas_threads():
        targets = _get_projected_set(point_set, len(point_set), upper_bounds)
        return zlib.crc32(targets.slots.data), targets.search_all_pairs(
            targets.slot_rows, candidate_count, upper_bounds, rounds, discard_progress
        )


def count_rounds(row_count: int) -> int:
    """Return the number of rounds of an all-pairs search, which is also the number of blocks."""
    block_count = _MIN_BLOCK_COUNT
    while row_count > block_count * (
        MAX_TILE_COLUMNS if block_count < _MAX_BLOCK_COUNT else _MAX_BLOCK_SIZE
    ):
        block_count *= 2
    return block_count


def has_projection(point_set: PointSet) -> bool:
    """Return whether this process has built the float32 copy of `point_set`."""
    return _CACHE_KEY in point_set.cache


def _get_projected_set(
    point_set: PointSet, query_count: int, upper_bounds: Floats | None
) -> "_ProjectedSet":
    """Return the current float32 copy. The first search decides the length of its heads."""
    with point_set.cache_lock:
        if not has_projection(point_set):
            limit = np.inf if upper_bounds is None else float(upper_bounds.max())
            point_set.cache[_CACHE_KEY] = _ProjectedSet(point_set, query_count, limit)
        targets: _ProjectedSet = point_set.cache[_CACHE_KEY]
        if targets.version < point_set.version:
            targets.apply_changes(point_set, query_count)
    return targets


class _ProjectedSet:
    """The float32 copy of a `PointSet`, in an order in which nearby rows tend to be close.

    That order fills the lists with good candidates early, so that few later pairs pass the filter.
    """

    def __init__(self, point_set: PointSet, query_count: int, limit: float = np.inf) -> None:
        self.arrays, self.version = point_set.arrays, point_set.version
        points, slots = self.arrays.points, np.flatnonzero(self.arrays.is_active)
        self.projection = fit_projection(points, slots, query_count, limit)
        self.slots = (
            slots[self._order_by_locality(slots)] if len(slots) > MAX_TILE_COLUMNS else slots
        )
        self.slot_rows, rows = np.empty(len(points), np.int64), np.arange(len(slots))
        self.slot_rows[self.slots] = rows
        self.projected = allocate_rows(self.projection, len(slots))
        project_points(self.projection, points, self.slots, self.projected, rows)
        self._wasted_pair_count = 0

    def _order_by_locality(self, slots: Ints) -> Ints:
        points, axes = self.arrays.points, self.projection.axes
        if axes is None:
            return build_kdtree(points[slots, :_ORDERING_AXIS_COUNT])[1]
        leading_axes = axes[:, :_ORDERING_AXIS_COUNT].copy()
        blocks = thread_pool.map_ranges(
            lambda start, stop: points[start:stop] @ leading_axes, len(points), _MAX_BLOCK_SIZE
        )
        return build_kdtree(np.concatenate(blocks)[slots])[1]

    def apply_changes(self, point_set: PointSet, query_count: int) -> None:
        """Project the moved points, and drop inactive rows once scanning them has cost as much."""
        active_rows = np.flatnonzero(self.arrays.is_active[self.slots])
        scan_cost = query_count + _MIN_QUERIES_PER_TASK
        self._wasted_pair_count += (len(self.slots) - len(active_rows)) * scan_cost
        if self._wasted_pair_count > _COMPACTION_COST_IN_QUERIES * len(active_rows):
            compact_rows(self.projected, active_rows)
            self.slots, self._wasted_pair_count = self.slots[active_rows], 0
            self.slot_rows[self.slots] = np.arange(len(self.slots))
        moved, self.version = point_set.get_moved_slots(self.version), point_set.version
        rows = self.slot_rows[moved]
        project_points(self.projection, self.arrays.points, moved, self.projected, rows)

    def search_all_pairs(
        self,
        rows: Ints,
        candidate_count: int,
        upper_bounds: Floats | None,
        rounds: range,
        advance: Advance,
    ) -> Neighbors:
        """Compute each product once, for the lists of both its rows."""
        row_count = len(self.slots)
        limits = np.full(row_count, -np.inf)
        limits[rows] = np.inf if upper_bounds is None else upper_bounds
        operand = self._create_operand(limits, candidate_count)
        block_count = count_rounds(row_count)
        edges = [block * row_count // block_count for block in range(block_count + 1)]

        def scan_block_pair(pair: tuple[int, int]) -> None:
            query_span, target_span = ((edges[block], edges[block + 1]) for block in pair)
            self._scan_spans(operand, query_span, operand, [target_span], is_exact=False)

        # The block pairs of a round are disjoint, so no two threads write to one list. Pairing by
        # exclusive or visits the blocks in order of their distance in the k-d tree.
        for mask in rounds:
            pairs = [(block, block ^ mask) for block in range(block_count) if block <= block ^ mask]
            thread_pool.map_items(scan_block_pair, pairs)
            advance(1 / block_count)
        # Each list is freed once it is gathered, which lowers the peak memory.
        indices, values = operand.list_slots[rows], operand.list_values
        operand = operand._replace(list_slots=indices)
        return Neighbors(indices, values[rows])

    def _create_operand(self, limits: Floats, candidate_count: int) -> TileOperand:
        return create_operand(
            self.arrays, self.slots, self.projected, self.projection.scale, limits, candidate_count
        )

    def search_rows(
        self,
        arrays: PointArrays,
        queries: Ints,
        projected: ProjectedRows,
        rows: Ints,
        candidate_count: int,
        upper_bounds: Floats | None,
        is_exact: bool,
    ) -> Neighbors:
        """Compare `queries` (slots of `arrays`, and `rows` of `projected`) with all rows."""
        row_count, scale = len(self.slots), self.projection.scale
        targets = self._create_operand(np.full(row_count, -np.inf), 0)
        neighbors, order = allocate_neighbors(len(queries), candidate_count), np.argsort(rows)

        def scan_range(start: int, stop: int) -> None:
            batch = order[start:stop]
            gathered = ProjectedRows._make(array.take(rows[batch], axis=0) for array in projected)
            limits = np.full(len(batch), np.inf) if upper_bounds is None else upper_bounds[batch]
            operand = create_operand(
                arrays, queries[batch], gathered, scale, limits, candidate_count
            )
            first = min(int(rows[batch[0]]), row_count) if projected is self.projected else 0
            spans = [(first, row_count), (0, first)]
            self._scan_spans(operand, (0, len(batch)), targets, spans, is_exact)
            neighbors.indices[batch] = operand.list_slots[: len(batch)]
            neighbors.values[batch] = operand.list_values[: len(batch)]

        thread_count = thread_pool.get_thread_count()
        task_count = thread_count * -(-len(queries) // (thread_count * _MAX_QUERIES_PER_TASK))
        task_size = max(-(-len(queries) // task_count), _MIN_QUERIES_PER_TASK)
        thread_pool.map_ranges(scan_range, len(queries), task_size)
        return neighbors

    def _scan_spans(
        self,
        queries: TileOperand,
        query_span: tuple[int, int],
        targets: TileOperand,
        target_spans: list[tuple[int, int]],
        is_exact: bool,
    ) -> None:
        """Scan a range of queries against ranges of targets, one tile at a time."""
        query_tiles = _split_span(*query_span)
        width, buffer = MAX_TILE_COLUMNS, _tile_buffer.products
        if queries is not targets:  # Fewer queries get wider tiles, which amortize the calls.
            widening = len(buffer) // 2 // (query_tiles[0][1] - query_tiles[0][0])
            widening = min(max(widening, 1), _MAX_TILE_WIDENING)
            buffer = buffer[: len(buffer) // widening * widening].reshape(
                -1, widening * TILE_STRIDE
            )
            width *= widening
        target_tiles = [tile for span in target_spans for tile in _split_span(*span, width)]
        error = np.inf if is_exact else self.projection.relative_error
        ratio = _CANCELLATION_RATIO_PER_ERROR * error
        for low, high in query_tiles:
            query_heads = QueryHeads(queries.projected, low, high)
            for start, stop in target_tiles:
                if queries is targets and start < low:
                    continue
                thread_pool.raise_if_cancelled()
                query_heads.multiply(targets.projected, start, stop, buffer)
                is_diagonal = queries is targets and start == low
                scan_tile(buffer, queries, low, high, targets, start, stop, is_diagonal, ratio)


def _split_span(start: int, stop: int, max_size: int = MAX_TILE_COLUMNS) -> list[tuple[int, int]]:
    """Split a range of rows into tiles of about equal size."""
    tile_count = max(1, -(-(stop - start) // max_size))
    tiles = thread_pool.split_range(stop - start, -(-(stop - start) // tile_count))
    return [(start + low, start + high) for low, high in tiles]
