"""Adds a lower bound to an existing clustering, whichever algorithm or library produced it."""

from __future__ import annotations

__lazy_modules__ = [
    "partita.algorithms.lower_bounds.constraints",
    "partita.algorithms.lower_bounds.solver",
]

from typing import TYPE_CHECKING, Any

import numpy as np

from partita.algorithms.dispatch.problem_builder import build_problem, prepare_data_and_objective
from partita.algorithms.evaluation import evaluate_partition
from partita.algorithms.kmeans.spectral_bound import compute_spectral_bound
from partita.algorithms.lower_bounds.applicability import (
    supports_lower_bound,
    validate_bounded_criterion,
)
from partita.algorithms.lower_bounds.constraints import restore_constraints
from partita.algorithms.lower_bounds.solver import PROOF_GAP, solve_with_lower_bound
from partita.algorithms.solver_types import SearchBudget
from partita.metrics.membership import UNASSIGNED
from partita.problems.problem import Problem
from partita.runtime.errors import InputError

if TYPE_CHECKING:
    from partita import Clustering

# A summary spends at most this on a bound, and shows it if the value is at most this much higher.
_MAX_CHEAP_BOUND_NS = 5e7
_MAX_INFORMATIVE_GAP = 0.25


def compute_bound_fields(
    clustering: Clustering, budget: SearchBudget, max_gap: float
) -> dict[str, Any]:
    """Return the fields of `clustering` that a lower bound changes."""
    clustering.require_labels("a lower bound")
    if clustering.criterion is not None:
        validate_bounded_criterion(clustering.criterion)
    if clustering.optimal:
        return {}
    clustering.measured.units.check_unchanged()
    problem = _build_assigned_problem(clustering)
    if not supports_lower_bound(problem):
        raise InputError(
            "A lower bound on sum_of_squares needs rows without missing values. The criterion "
            "generalized_ward has one for any dissimilarity."
        )
    labels = clustering.unit_labels[clustering.unit_labels != UNASSIGNED]
    if clustering.constraints is not None:
        constraints = restore_constraints(clustering.constraints, problem.unit_count, problem.k)
        problem = problem.with_constraints(constraints)
    value = clustering.value
    if value is None:
        value = evaluate_partition(problem, labels)[0]
    if problem.k in (1, problem.unit_count):  # There is only one partition.
        bound = value
    else:
        result = solve_with_lower_bound(problem, labels, budget, max(max_gap, PROOF_GAP))
        bound = max(result.bound or 0.0, clustering.bound or 0.0)
    # With violated soft constraints, the value alone does not order the clusterings.
    is_optimal = bool(value <= bound * (1 + 2 * PROOF_GAP)) and not clustering.broken
    return {
        "criterion": problem.criterion.name,
        "value": value,
        "optimal": is_optimal,
        "bound": value if is_optimal else float(bound),
    }


def compute_cheap_bound(clustering: Clustering) -> float | None:
    """Return the spectral bound on the sum of squares, if it is quick and near the value."""
    points, value = clustering.measured.space.coordinates, clustering.value
    if clustering.criterion != "sum_of_squares" or points is None or value is None:
        return None
    if not clustering.k <= points.shape[1] or points.size > _MAX_CHEAP_BOUND_NS / 20:
        return None
    bound = compute_spectral_bound(_build_assigned_problem(clustering), _MAX_CHEAP_BOUND_NS)
    return bound if bound and bound < value <= bound * (1 + _MAX_INFORMATIVE_GAP) else None


def _build_assigned_problem(clustering: Clustering) -> Problem:
    """Return the unconstrained problem on the units that are in a cluster."""
    criterion, tree = clustering.criterion, clustering.tree
    if criterion is None:
        is_ward_tree = tree is not None and tree.linkage == "generalized_ward"
        is_euclidean = clustering.measured.space.traits.euclidean and not is_ward_tree
        criterion = "sum_of_squares" if is_euclidean else "generalized_ward"
    if not clustering.k:
        raise InputError("A lower bound needs at least one cluster, but every label is -1.")
    data, objective = prepare_data_and_objective(clustering.measured, criterion, None, None, {})
    problem = build_problem(data, objective, clustering.k, clustering.weights, allow_sparse=True)
    return problem.select_units(np.flatnonzero(clustering.unit_labels != UNASSIGNED))
