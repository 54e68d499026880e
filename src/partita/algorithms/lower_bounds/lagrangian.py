"""A lower bound on the sum of squares in up to three columns, by Lagrangian relaxation.

Give each row a multiplier. The gain of a center is the weighted sum, over the rows, of the amounts
by which their multipliers exceed their squared distances to it. A cluster costs at least its rows'
weighted multipliers minus the gain of its mean, so the optimum is at least all weighted multipliers
minus k times the largest gain. This is the dual of the set partitioning relaxation (du Merle,
Hansen, Jaumard and Mladenović, 1999).

The centers are covered by boxes. Moving a center from its cluster's mean adds exactly the squared
displacement to the mean cost. A box is therefore represented by its midpoint, with all squared
distances lowered by its squared radius, and any multipliers and boxes give a valid bound. L-BFGS
maximizes it, with a softmax for the largest gain. Boxes near that gain are halved as the softmax
temperature falls.
"""

from __future__ import annotations

__lazy_modules__ = ["scipy.optimize", "scipy.spatial"]

import contextlib
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from scipy.optimize import minimize
from scipy.spatial import KDTree

from partita.algorithms.solver_types import SearchBudget
from partita.runtime import thread_pool
from partita.runtime.arrays import Floats
from partita.runtime.jit import inline, kernel
from partita.runtime.simd import SIMD_WIDTH, broadcast, fma, load, maximum, reduce_sum, store, where

MAX_COLUMN_COUNT = 3
_BLOCK_ROWS = 64  # Nearby rows, which a box that is far from all of them skips together.
_BOXES_PER_TASK = 256
_MAX_BOX_COUNT = 2**17
# Temperatures are in units of the mean cost of a cluster. The smoothing loses a few times as much.
_INITIAL_TEMPERATURE, _COOLING_FACTOR = 0.03, 0.5
_MIN_TEMPERATURE, _MIN_TEMPERATURE_PER_GAP = 1e-6, 0.01
_MAX_PASSES_PER_TEMPERATURE, _ITERATIONS_PER_PASS = 20, 40
_MIN_IMPROVEMENT_PER_TEMPERATURE = 0.3
_MAX_SPLIT_DEFICIT = 4  # A box within this many temperatures of the largest gain can be halved.
_MIN_BOX_MASS = 1e-7  # Lighter boxes are omitted from the gradient, but not from the bound.
_ROUNDING_FRACTION = 1e-10  # It exceeds the relative error of a sum of 100,000 terms.


class _Rows(NamedTuple):
    """The rows in the order of a k-d tree, padded with zero weights to whole blocks."""

    columns: Floats
    weights: Floats
    block_minima: Floats
    block_maxima: Floats


def compute_lagrangian_bound(
    points: Floats,
    weights: Floats,
    centers: Floats,
    max_gap: float,
    budget: SearchBudget,
    report_progress: Callable[[], None],
) -> float:
    """Return a bound for as many clusters as `centers`, a good solution that sets the start.

    The weights must be positive. The work ends at the deadline, within `max_gap` of that solution,
    or when the bound stalls.
    """
    dual = _Dual(points, weights, centers, budget, report_progress)
    with contextlib.suppress(TimeoutError):
        if dual.value > 0:
            _run_cooling(dual, max_gap)
    return dual.bound


def _run_cooling(dual: _Dual, max_gap: float) -> None:
    temperature, gap = _INITIAL_TEMPERATURE, 1.0
    while temperature >= max(_MIN_TEMPERATURE, _MIN_TEMPERATURE_PER_GAP * gap):
        for _ in range(_MAX_PASSES_PER_TEMPERATURE):
            dual.split_boxes(temperature)
            improvement = dual.improve_multipliers(temperature)
            if dual.bound * (1 + max_gap) >= dual.value:
                return
            if improvement < _MIN_IMPROVEMENT_PER_TEMPERATURE * temperature:
                break
        temperature, gap = temperature * _COOLING_FACTOR, 1 - dual.bound / dual.value


class _Dual:
    """The multipliers and the boxes. `bound` is the best that any of their states has given.

    Its methods raise `TimeoutError` at the deadline.
    """

    def __init__(
        self,
        points: Floats,
        weights: Floats,
        centers: Floats,
        budget: SearchBudget,
        report_progress: Callable[[], None],
    ) -> None:
        self._k, self._budget, self._report_progress = len(centers), budget, report_progress
        order = KDTree(points, leafsize=_BLOCK_ROWS // 4).indices
        row_padding = 0, -len(order) % _BLOCK_ROWS
        points, weights = (
            points[np.pad(order, row_padding, "edge")],
            np.pad(weights[order], row_padding),
        )
        distances, labels = KDTree(centers).query(points)
        self.value, self.bound = float(weights @ distances**2), 0.0
        self._mean_cost, cluster_cost = self.value / weights.sum(), self.value / self._k
        cluster_weights = np.bincount(labels, weights)[labels]
        # At the start, the rows of each cluster give its center the same gain.
        self._multipliers = distances**2 + cluster_cost / cluster_weights
        # In these units, the smoothed bound has the same curvature for each cluster.
        root_weights = np.sqrt(np.where(weights > 0, weights, cluster_weights))
        self._step_scales = cluster_cost / root_weights / np.sqrt(cluster_weights)
        points = np.pad(points, ((0, 0), (0, MAX_COLUMN_COUNT - points.shape[1])))
        blocks = points.reshape(-1, _BLOCK_ROWS, MAX_COLUMN_COUNT)
        self._rows = _Rows(points.T.copy(), weights, blocks.min(axis=1), blocks.max(axis=1))
        # Boxes by (minima, maxima) by columns.
        self._boxes = np.array([[points.min(axis=0), points.max(axis=0)]])

    def split_boxes(self, temperature: float) -> None:
        """Halve the boxes near the largest gain, until their radii lose at most `temperature`."""
        max_deficit = _MAX_SPLIT_DEFICIT * temperature * self.value / self._k
        boxes = self._boxes
        gains = self._compute_gains(_get_spheres(boxes), self._multipliers)
        while True:
            is_split = _get_spheres(boxes)[:, -1] > temperature * self._mean_cost
            is_split &= gains >= gains.max() - max_deficit
            if not is_split.any() or len(boxes) + is_split.sum() > _MAX_BOX_COUNT:
                break
            halves = _halve_boxes(boxes[is_split])
            half_gains = self._compute_gains(_get_spheres(halves), self._multipliers)
            boxes = np.concatenate([boxes[~is_split], halves])
            gains = np.concatenate([gains[~is_split], half_gains])
        self._boxes = boxes

    def improve_multipliers(self, temperature: float) -> float:
        """Run L-BFGS on the smoothed bound. Return its increase, as a fraction of `value`."""
        k, weights, spheres = self._k, self._rows.weights, _get_spheres(self._boxes)
        gain_scale, start = temperature * self.value / k, self._multipliers
        steps = temperature * self._step_scales
        losses: list[float] = []

        def compute_loss(variables: Floats) -> tuple[float, Floats]:
            multipliers = start + steps * variables
            gains = self._compute_gains(spheres, multipliers)
            max_gain, total = gains.max(), weights @ multipliers
            error = _ROUNDING_FRACTION * k * (weights @ np.abs(multipliers) + max_gain)
            self.bound = max(self.bound, float(total - k * max_gain - error))
            masses = np.exp((gains - max_gain) / gain_scale)
            loss = k * (max_gain + gain_scale * np.log(masses.sum())) - total
            coverage = self._compute_coverage(spheres, masses * (k / masses.sum()), multipliers)
            losses.append(loss / self.value)
            return losses[-1], weights * steps * (coverage - 1) / self.value

        result = minimize(
            compute_loss,
            np.zeros(len(weights)),
            method="L-BFGS-B",
            jac=True,
            options={"maxfun": _ITERATIONS_PER_PASS, "ftol": 0, "gtol": 0},
        )
        self._multipliers = start + steps * result.x
        return losses[0] - float(result.fun)

    def _compute_gains(self, spheres: Floats, multipliers: Floats) -> Floats:
        self._report_progress()
        if self._budget.is_expired:
            raise TimeoutError
        gains = np.empty(len(spheres))
        arguments = self._rows, multipliers, _get_block_maxima(multipliers), spheres, gains
        thread_pool.map_ranges(_fill_gains, len(spheres), _BOXES_PER_TASK, *arguments)
        return gains

    def _compute_coverage(self, spheres: Floats, masses: Floats, multipliers: Floats) -> Floats:
        """Return, for each row, the total mass of the boxes to whose gain it contributes."""
        is_used, coverage = masses > _MIN_BOX_MASS, np.zeros(len(multipliers))
        block_multipliers = _get_block_maxima(multipliers)
        arguments = self._rows, multipliers, block_multipliers, spheres[is_used], masses[is_used]
        task_size = _BOXES_PER_TASK * len(block_multipliers) // int(is_used.sum())
        thread_pool.map_ranges(
            _add_coverage, len(block_multipliers), task_size, *arguments, coverage
        )
        return coverage


def _get_block_maxima(multipliers: Floats) -> Floats:
    return multipliers.reshape(-1, _BLOCK_ROWS).max(axis=1)


def _get_spheres(boxes: Floats) -> Floats:
    """Return a row for each box: its midpoint, and then its squared radius, rounded up."""
    midpoints = boxes.mean(axis=1)
    half_widths = np.maximum(midpoints - boxes[:, 0], boxes[:, 1] - midpoints)
    squared_radii = np.square(half_widths).sum(axis=1) * (1 + _ROUNDING_FRACTION)
    return np.column_stack([midpoints, squared_radii])


def _halve_boxes(boxes: Floats) -> Floats:
    """Return the halves of the boxes, each cut across its longest side."""
    indices, axes = np.arange(len(boxes)), (boxes[:, 1] - boxes[:, 0]).argmax(axis=1)
    lower, upper = boxes.copy(), boxes.copy()
    lower[indices, 1, axes] = upper[indices, 0, axes] = boxes[indices, :, axes].mean(axis=1)
    return np.concatenate([lower, upper])


@inline
def _is_in_range(rows: _Rows, block: int, max_multiplier: float, sphere: Floats) -> bool:
    """Return whether a row of `block` can contribute to the gain of `sphere`."""
    squared_distance = 0.0
    for column in range(MAX_COLUMN_COUNT):
        below = rows.block_minima[block, column] - sphere[column]
        distance = max(below, sphere[column] - rows.block_maxima[block, column], 0.0)
        squared_distance += distance * distance
    return squared_distance < max_multiplier + sphere[MAX_COLUMN_COUNT]


@inline
def _compute_excess(rows: _Rows, multipliers: Floats, first: int, sphere: Floats) -> Any:
    """Return a SIMD vector of the multipliers minus the lowered squared distances to `sphere`."""
    excess = load(multipliers, first) + sphere[MAX_COLUMN_COUNT]
    for column in range(MAX_COLUMN_COUNT):
        difference = load(rows.columns, column * len(multipliers) + first) - sphere[column]
        excess -= difference * difference
    return excess


@kernel
def _fill_gains(
    start: int,
    stop: int,
    rows: _Rows,
    multipliers: Floats,
    block_multipliers: Floats,
    spheres: Floats,
    gains: Floats,
) -> None:
    for box in range(start, stop):
        sphere, sums = spheres[box], broadcast(0.0)
        for block in range(len(block_multipliers)):
            if _is_in_range(rows, block, block_multipliers[block], sphere):
                for first in range(block * _BLOCK_ROWS, (block + 1) * _BLOCK_ROWS, SIMD_WIDTH):
                    excess = maximum(_compute_excess(rows, multipliers, first, sphere), 0.0)
                    sums = fma(excess, load(rows.weights, first), sums)
        gains[box] = reduce_sum(sums)


@kernel
def _add_coverage(
    start: int,
    stop: int,
    rows: _Rows,
    multipliers: Floats,
    block_multipliers: Floats,
    spheres: Floats,
    masses: Floats,
    coverage: Floats,
) -> None:
    for block in range(start, stop):
        for box in range(len(spheres)):
            sphere = spheres[box]
            if _is_in_range(rows, block, block_multipliers[block], sphere):
                for first in range(block * _BLOCK_ROWS, (block + 1) * _BLOCK_ROWS, SIMD_WIDTH):
                    is_covered = _compute_excess(rows, multipliers, first, sphere) > 0.0
                    store(
                        coverage, first, load(coverage, first) + where(is_covered, masses[box], 0.0)
                    )
