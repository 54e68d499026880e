"""The entry point of the lower bounds: spectral, Lagrangian, by subsets, then by branch and cut."""

import contextlib
import math
import time
from collections.abc import Callable, Iterator
from dataclasses import replace
from threading import Lock

import numpy as np

from partita.algorithms.deduplication import find_duplicates
from partita.algorithms.empty_clusters import fill_empty_clusters
from partita.algorithms.evaluation import evaluate_partition
from partita.algorithms.general_solver import satisfies_all_constraints
from partita.algorithms.kmeans.applicability import get_kmeans_points
from partita.algorithms.kmeans.assignment import (
    compute_cluster_means,
    compute_unit_costs,
    get_unit_weights,
)
from partita.algorithms.kmeans.solver import solve_kmeans
from partita.algorithms.kmeans.spectral_bound import compute_spectral_bound
from partita.algorithms.lower_bounds.branch_and_cut import BranchAndCut
from partita.algorithms.lower_bounds.constraints import (
    is_modeled_exactly,
    relax_constraints,
    restore_constraints,
)
from partita.algorithms.lower_bounds.decomposition import Decomposition
from partita.algorithms.lower_bounds.fantope import EPSILON
from partita.algorithms.lower_bounds.grid import build_grid
from partita.algorithms.lower_bounds.lagrangian import compute_lagrangian_bound
from partita.algorithms.lower_bounds.relaxation import (
    BYTES_PER_PAIR,
    MAX_NODE_COUNT,
    compute_squared_distances,
    create_relaxation,
)
from partita.algorithms.solver_types import SearchBudget, SolverResult
from partita.problems.problem import Problem
from partita.runtime import executor, memory, progress, settings, thread_pool
from partita.runtime.arrays import Floats, Ints
from partita.runtime.blas import limit_blas_threads
from partita.runtime.errors import TooLargeError

# A proof allows a relative error of 1e-10. Half of that is left for the rounding of the value.
PROOF_GAP = 5e-11
_MAX_WORKING_BYTES = 1.2e9  # With the data and the interpreter, this stays below 2 GiB.
# Up to this many units, the relaxation of all units has a good bound within about a second.
_MAX_UNITS_WITHOUT_DECOMPOSITION = 400
_SEARCH_TIME_FRACTION = 0.1  # For the partition that guides the decomposition.
# The grid gets all of the time if the first round of subsets could not finish. Otherwise it gets
# half of it, if it loses at most this fraction of the value.
_MAX_PROMISING_GRID_LOSS = 0.1
_GRID_GAP_PER_LOSS = 0.1  # The grid is solved to this fraction of what it loses against the rows.
_GRID_NS_PER_ENTRY, _GRID_NS_PER_PRODUCT, _EIGH_NS_PER_CUBED_ORDER = 30, 0.1, 0.25
# The measured time of one branch, for each pair of units. It is an estimate for work limits.
_BRANCH_NS_PER_PAIR, _BRANCH_OVERHEAD_NS = 6000, 3e7
# Without a deadline, a proof is abandoned if the root's gap exceeds 0.5% at 400 units, scaled by
# the inverse time of a branch.
_MAX_PROVABLE_ROOT_GAP, _PROVABLE_UNIT_COUNT = 0.005, 400
_MIN_BOUNDED_VALUE = 1e-280  # Below it, underflow would invalidate the rounding analysis.


def estimate_branch_cost_ns(unit_count: int) -> float:
    """Return the nominal time of solving one relaxation."""
    return _BRANCH_OVERHEAD_NS + _BRANCH_NS_PER_PAIR * unit_count**2


def can_branch(problem: Problem) -> bool:
    """Return whether the relaxation of all units is within the size and memory limits."""
    unit_count = problem.unit_count
    return unit_count <= MAX_NODE_COUNT and memory.fits_budget(2 * BYTES_PER_PAIR * unit_count**2)


def has_decomposition(problem: Problem) -> bool:
    """Return whether the criterion is a sum of squares, which subsets bound at any size."""
    return problem.is_sparse or get_kmeans_points(problem) is not None


def solve_with_lower_bound(
    problem: Problem,
    labels: Ints,
    budget: SearchBudget,
    max_gap: float = PROOF_GAP,
    max_work_ns: float = math.inf,
) -> SolverResult:
    """Return a lower bound, and a feasible partition that is at least as good as `labels`.

    The work ends at the deadline, after `max_work_ns` of branching, or when the partition's value
    is at most `1 + max_gap` times the bound. Requires `supports_lower_bound(problem)`.
    """
    if (merged := _merge_duplicates(problem)) is None:
        return _solve_distinct_units(problem, labels, budget, max_gap, max_work_ns)
    merged_problem, first_units, inverse = merged
    merged_labels = fill_empty_clusters(labels[first_units], problem.k)
    result = _solve_distinct_units(merged_problem, merged_labels, budget, max_gap, max_work_ns)
    new_labels = result.labels[inverse]
    if evaluate_partition(problem, new_labels)[0] < evaluate_partition(problem, labels)[0]:
        labels = new_labels
    weight_error = 0 if problem.weights is None else np.bincount(inverse).max() * EPSILON
    return replace(result, labels=labels, bound=float((result.bound or 0) * (1 - weight_error)))


def _merge_duplicates(problem: Problem) -> tuple[Problem, Ints, Ints] | None:
    """Return the weighted problem on the distinct rows, their units, and each unit's distinct row.

    Some optimal partition keeps equal rows together, unless there are constraints.
    """
    if get_kmeans_points(problem) is None or problem.constraints.items:
        return None
    if (first_occurrences := find_duplicates(problem.space)) is None:
        return None
    first_units, inverse = np.unique(first_occurrences, return_inverse=True)
    if len(first_units) <= problem.k:
        return None
    weights = np.bincount(inverse, problem.weights).astype(np.float64)
    return replace(problem.select_units(first_units), weights=weights), first_units, inverse


def _solve_distinct_units(
    problem: Problem, labels: Ints, budget: SearchBudget, max_gap: float, max_work_ns: float
) -> SolverResult:
    if not (can_branch(problem) or has_decomposition(problem)):
        raise TooLargeError(
            f"A lower bound on generalized_ward needs {BYTES_PER_PAIR * 2} bytes of the memory "
            f"budget for each pair, and at most {MAX_NODE_COUNT:,} units, not "
            f"{problem.unit_count:,}. Only dissimilarity='sqeuclidean' has no limit."
        )
    value = evaluate_partition(problem, labels)[0]
    if not _MIN_BOUNDED_VALUE < value < math.inf:
        is_optimal = value == 0 and satisfies_all_constraints(problem, labels)
        return SolverResult(labels, "branch and cut", is_optimal, bound=0.0)
    with limit_blas_threads(), _track_time(budget) as report_progress:
        with settings.override_settings(memory=int(_get_working_bytes())):
            bound = compute_spectral_bound(problem, 0.25e9 * budget.remaining_seconds) or 0.0
        is_large = problem.unit_count > _MAX_UNITS_WITHOUT_DECOMPOSITION
        if has_decomposition(problem) and (
            not can_branch(problem) or (is_large and budget.has_deadline)
        ):
            bound = max(bound, _decompose(problem, labels, value, max_gap, budget, report_progress))
        if bound * (1 + max_gap) >= value or not can_branch(problem) or budget.is_expired:
            return SolverResult(labels, "branch and cut", bound=bound)
        search = _create_search(problem, labels, max_gap, budget, report_progress)
        if search is None:
            return SolverResult(labels, "branch and cut", bound=bound)
        branch_count = max_work_ns / estimate_branch_cost_ns(problem.unit_count)
        # Branching cannot close a gap that is due to constraints that the relaxation omits.
        if not is_modeled_exactly(problem.constraints):
            branch_count = 1
        needs_proof = max_work_ns < math.inf and not budget.has_deadline
        max_root_gap = (
            _MAX_PROVABLE_ROOT_GAP * (_PROVABLE_UNIT_COUNT / problem.unit_count) ** 2
            if needs_proof
            else 1.0
        )
        search_bound = search.compute_bound(branch_count, max_root_gap)
    is_closed = search_bound >= search.target and max_gap <= PROOF_GAP
    is_optimal = is_closed and not search.score.soft_violations
    return SolverResult(search.labels, "branch and cut", is_optimal, max(bound, search_bound))


def _get_working_bytes() -> float:
    return min(_MAX_WORKING_BYTES, memory.get_budget())


def _decompose(
    problem: Problem,
    labels: Ints,
    value: float,
    max_gap: float,
    budget: SearchBudget,
    report_progress: Callable[[], None],
) -> float:
    """Return the bound of the decomposition, which ignores the constraints."""
    points, weights = get_kmeans_points(problem), get_unit_weights(problem.weights, len(labels))
    embedding = None if problem.has_points else problem.space.embedding
    factor = embedding.factor if embedding else 1.0
    if points is not None:
        search_budget = _take_time(budget, _SEARCH_TIME_FRACTION)
        new_labels = solve_kmeans(points, problem.weights, problem.k, search_budget).labels
        candidates = [
            (_compute_inertia(points, weights, each), each) for each in (labels, new_labels)
        ]
        value, labels = min(candidates, key=lambda candidate: candidate[0])
    if value <= _MIN_BOUNDED_VALUE:
        return 0.0
    if can_branch(problem) and problem.constraints.items:  # Only the root models them.
        budget = _take_time(budget, 0.25)
    rows = problem.sparse_points if points is None else points
    rounds = Decomposition(rows, weights, problem.k, labels, value, budget, report_progress)
    bound = 0.0 if points is None else _compute_grid_bound(rounds, points, max_gap)
    if bound * (1 + max_gap) < value:
        bound = max(
            bound, rounds.compute_bound(max_gap, _get_max_subset_rows(), can_branch(problem))
        )
    return bound * factor * (1 - EPSILON)


def _compute_grid_bound(rounds: Decomposition, points: Floats, max_gap: float) -> float:
    """Return the bound of the grid of `points`, in a part of the time of `rounds`."""
    budget, k, column_count = rounds.budget, rounds.k, points.shape[1]
    can_finish_round = rounds.estimate_first_round_seconds() < budget.remaining_seconds
    grid_ns = points.size * (_GRID_NS_PER_ENTRY + _GRID_NS_PER_PRODUCT * column_count)
    grid_ns += _EIGH_NS_PER_CUBED_ORDER * column_count**3
    max_seconds = (_SEARCH_TIME_FRACTION if can_finish_round else 0.5) * budget.remaining_seconds
    if column_count > MAX_NODE_COUNT or grid_ns > 1e9 * max_seconds:
        return 0.0
    vertices, weights, offset = build_grid(points, rounds.weights, k)
    if len(vertices) <= k:
        return offset
    labels = solve_kmeans(vertices, weights, k, _take_time(budget, _SEARCH_TIME_FRACTION)).labels
    if (value := _compute_inertia(vertices, weights, labels)) <= _MIN_BOUNDED_VALUE:
        return offset
    loss = 1 - (value + offset) / rounds.value
    if can_finish_round:
        if loss > _MAX_PROMISING_GRID_LOSS:
            return offset
        budget = _take_time(budget, 0.5)
    centers = compute_cluster_means(vertices, weights, labels, k)
    grid_gap = max(max_gap - loss * (1 + max_gap), _GRID_GAP_PER_LOSS * loss)
    return offset + compute_lagrangian_bound(
        vertices, weights, centers, grid_gap, budget, rounds.report_progress
    )


def _compute_inertia(points: Floats, weights: Floats, labels: Ints) -> float:
    means = compute_cluster_means(points, weights, labels, int(labels.max()) + 1)
    return float(compute_unit_costs(points, weights, labels, means).sum())


def _take_time(budget: SearchBudget, fraction: float) -> SearchBudget:
    """Return a budget with `fraction` of the remaining time."""
    return budget.with_deadline(time.monotonic() + fraction * budget.remaining_seconds)


def _get_max_subset_rows() -> float:
    """Return the subset size at which the concurrent solvers use all the working memory."""
    concurrent_count = 1 if executor.get_executor() else thread_pool.get_thread_count()
    pair_count = _get_working_bytes() / BYTES_PER_PAIR / concurrent_count
    return min(max(math.sqrt(pair_count), 2), MAX_NODE_COUNT)


def _create_search(
    problem: Problem,
    labels: Ints,
    max_gap: float,
    budget: SearchBudget,
    report_progress: Callable[[], None],
) -> BranchAndCut | None:
    """Return the search on the relaxation of all units, or `None` if that has only one node."""
    if problem.has_points:
        points = problem.sparse_points if problem.is_sparse else problem.points
        dissimilarities = compute_squared_distances(points)
    else:
        dissimilarities = problem.space.compute_matrix()
    unit_count = problem.unit_count
    constraints = restore_constraints(relax_constraints(problem.constraints), unit_count, problem.k)
    weights = get_unit_weights(problem.weights, unit_count)
    root = create_relaxation(dissimilarities, weights, constraints)
    if len(root.weights) < 2:
        return None
    return BranchAndCut(
        problem, root, labels, max_gap, _get_working_bytes(), budget, report_progress
    )


@contextlib.contextmanager
def _track_time(budget: SearchBudget) -> Iterator[Callable[[], None]]:
    """Yield a function, for any thread, that advances a progress bar to the current time."""
    lock, last_time = Lock(), time.monotonic()
    with progress.track_stage("Lower bound", budget.remaining_seconds) as advance:

        def report_progress() -> None:
            nonlocal last_time
            with lock:
                previous_time, last_time = last_time, time.monotonic()
                advance(last_time - previous_time)

        yield report_progress
