"""Reduces the lower bound of many rows to that of few weighted points on their principal axes.

If the rows are too many, each row's weight is spread over the corners of its grid cell, so that
their mean is the row. The cost of a point minus its squared norm is concave, being a minimum of
affine functions. By Jensen's inequality, the rows' optimum is therefore at least the grid's minus
the variance of the spreading. Only cells that meet a cluster boundary lose anything. The other axes
add their spectral bound.
"""

import itertools
import math
from typing import NamedTuple

import numpy as np

from partita.algorithms.lower_bounds.lagrangian import MAX_COLUMN_COUNT
from partita.runtime import thread_pool
from partita.runtime.arrays import Floats

_VERTEX_COUNT = 12_000  # In two columns, a grid of this size loses about 0.1% of the bound.
_ENTRIES_PER_CHUNK = 2**18
_SAMPLE_ROWS = 2**14
_ROUNDING_FRACTION = 1e-9  # Of the total scatter. It far exceeds the error of the chunked sums.


class Grid(NamedTuple):
    """The optimum of the rows is at least the optimum of the weighted `points` plus `offset`."""

    points: Floats
    weights: Floats
    offset: float


def build_grid(points: Floats, weights: Floats, k: int) -> Grid:
    """Return the grid for a partition into k clusters, in four passes over the rows."""
    chunk_rows = max(_ENTRIES_PER_CHUNK // points.shape[1], 256)
    chunks = [slice(*span) for span in thread_pool.split_range(len(points), chunk_rows)]
    # The rounded mean is only an origin. The scatter about it is corrected by the true mean.
    origin = weights @ points / weights.sum()
    scatter, total = np.zeros((len(origin), len(origin))), np.zeros(len(origin))
    for chunk in chunks:
        centered = points[chunk] - origin
        scatter += (centered.T * weights[chunk]) @ centered
        total += weights[chunk] @ centered
    values, vectors = np.linalg.eigh(scatter - np.outer(total, total / weights.sum()))
    values, axes = values[::-1], vectors[:, ::-1][:, :MAX_COLUMN_COUNT]
    offset = values[MAX_COLUMN_COUNT + k - 1 :].sum()
    offset -= _ROUNDING_FRACTION * scatter.trace()
    if len(points) <= _VERTEX_COUNT:
        coordinates = np.concatenate([(points[chunk] - origin) @ axes for chunk in chunks])
        return Grid(coordinates[weights > 0], weights[weights > 0], float(offset))

    ranges = np.array([_get_range((points[chunk] - origin) @ axes) for chunk in chunks])
    sample = (points[:: len(points) // _SAMPLE_ROWS + 1] - origin) @ axes
    knots = _compute_knots(sample, ranges[:, 0].min(axis=0), ranges[:, 1].max(axis=0))
    vertex_weights = np.zeros(math.prod(map(len, knots)))
    for chunk in chunks:
        thread_pool.raise_if_cancelled()
        coordinates = (points[chunk] - origin) @ axes
        offset -= _add_vertex_weights(coordinates, weights[chunk], knots, vertex_weights)
    vertices = np.array(list(itertools.product(*knots)))
    return Grid(vertices[vertex_weights > 0], vertex_weights[vertex_weights > 0], float(offset))


def _get_range(coordinates: Floats) -> tuple[Floats, Floats]:
    return coordinates.min(axis=0), coordinates.max(axis=0)


def _compute_knots(sample: Floats, minima: Floats, maxima: Floats) -> list[Floats]:
    """Return the increasing grid coordinates of each axis. A wider axis gets more of them."""
    counts, deviations = np.full(len(minima), 2), sample.std(axis=0)
    while counts.prod() < _VERTEX_COUNT:
        counts[(deviations / counts).argmax()] += 1
    knots = []
    for axis, count in enumerate(counts):
        # A cell loses its weight times its squared width. The sum is least if the density of the
        # knots is the cube root of the density of the rows.
        ranks = np.linspace(0, len(sample) - 1, 8 * count)  # np.quantile is slow for so many.
        quantiles = np.interp(ranks, np.arange(len(sample)), np.sort(sample[:, axis]))
        quantiles[0], quantiles[-1] = minima[axis], maxima[axis]
        positions = np.append(0, (np.abs(np.diff(quantiles)) ** (2 / 3)).cumsum())
        inner = np.interp(np.linspace(0, positions[-1], count)[1:-1], positions, quantiles)
        knots.append(np.unique([minima[axis], *inner, np.nextafter(maxima[axis], np.inf)]))
    return knots


def _add_vertex_weights(
    coordinates: Floats, weights: Floats, knots: list[Floats], vertex_weights: Floats
) -> float:
    """Add the multilinear shares of `weights` to `vertex_weights`. Return the added variance."""
    vertices, shares, variance = np.zeros((1, len(weights)), np.int64), weights[None], 0.0
    for values, axis_knots in zip(coordinates.T, knots, strict=True):
        cells = np.searchsorted(axis_knots[1:-1], values, side="right")
        below, above = values - axis_knots[cells], axis_knots[cells + 1] - values
        variance += weights @ (below * above)
        vertices = vertices * len(axis_knots) + cells
        vertices = np.concatenate([vertices, vertices + 1])
        widths = below + above
        shares = np.concatenate([shares * (above / widths), shares * (below / widths)])
    vertex_weights += np.bincount(vertices.ravel(), shares.ravel(), len(vertex_weights))
    return variance * (1 + _ROUNDING_FRACTION)
