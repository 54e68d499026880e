"""No bound exceeds the optimum that enumeration finds, at any iterate and at any scale."""

import functools
from fractions import Fraction

import numpy as np
import pytest
from scipy.sparse import csr_array
from scipy.spatial.distance import cdist, squareform
from support.oracles import create_constraint_cases
from support.small_cases import compute_values, enumerate_labelings

import partita as pt
from partita.algorithms.dispatch.problem_builder import build_problem, prepare_data_and_objective
from partita.algorithms.lower_bounds import decomposition, grid, lagrangian
from partita.algorithms.lower_bounds.admm import AdmmSolver, create_initial_state
from partita.algorithms.lower_bounds.constraints import (
    is_modeled_exactly,
    relax_constraints,
    restore_constraints,
)
from partita.algorithms.lower_bounds.relaxation import compute_squared_distances, create_relaxation
from partita.algorithms.lower_bounds.similar_subsets import Subset, iter_similar_subsets
from partita.algorithms.lower_bounds.solver import solve_with_lower_bound
from partita.algorithms.solver_types import SearchBudget

UNIT_COUNT = 8
CONSTRAINT_CASES = create_constraint_cases(UNIT_COUNT)
TRANSFORMS = {
    "plain": lambda points: points,
    "ties": np.round,
    "tiny": lambda points: points * 1e-90,
    "huge": lambda points: points * 1e90,
    "offset": lambda points: points + 1e12,
    "mixed_columns": lambda points: points * [1e8, 1e-8],
    "distant_groups": lambda points: points + 1e9 * (np.arange(len(points)) % 2)[:, None],
    "outlier": lambda points: points + 1e11 * (np.arange(len(points)) == 3)[:, None],
}


def create_weights(seed, unit_count=UNIT_COUNT):
    """Return equal weights, moderate ones, some of 0, or ones that span many magnitudes."""
    rng = np.random.default_rng([seed, 1])
    with_zeros = rng.integers(0, 3, unit_count) + (np.arange(unit_count) < 4) * 1.0
    choices = np.ones(unit_count), rng.lognormal(size=unit_count), with_zeros
    return (*choices, rng.lognormal(sigma=8, size=unit_count))[seed % 4]


def list_feasible_values(dissimilarities, weights, k, case="none"):
    """Return the feasible partitions and their values. The sums have no cancellation."""
    _, is_feasible, is_label_dependent = CONSTRAINT_CASES[case]
    labelings = enumerate_labelings(len(weights), k, is_label_dependent)
    labelings = labelings[list(map(is_feasible, labelings))]

    def compute_cost(members):
        w = weights[members]
        return w @ dissimilarities[np.ix_(members, members)] @ w / (2 * w.sum()) if w.any() else 0

    return labelings, compute_values(labelings, k, compute_cost)


def create_problem(data, criterion, k, weights, case="none"):
    prepared, objective = prepare_data_and_objective(data, criterion, None, None, {})
    return build_problem(prepared, objective, k, weights, CONSTRAINT_CASES[case][0])


def check_every_iterate(problem, dissimilarities, values):
    constraints = restore_constraints(relax_constraints(problem.constraints), UNIT_COUNT, problem.k)
    relaxation = create_relaxation(dissimilarities, problem.weights, constraints)
    rng = np.random.default_rng(0)
    solver = AdmmSolver(relaxation, create_initial_state(relaxation, values.min() or 1, rng), rng)
    for iteration in range(40):
        solver.run_iteration()
        assert solver.compute_bound() <= values.min()
        if iteration % 5 == 0:
            solver.update_cuts()
    assert solver.compute_bound() > 0 or values.min() == 0


def check_branch_and_cut(problem, labelings, values, expects_proof):
    result = solve_with_lower_bound(
        problem,
        labelings[values.argmax()],
        SearchBudget(),
        max_work_ns=np.inf if expects_proof else 1e8,
    )
    assert result.bound <= values.min()
    assert not problem.constraints.find_violations(result.labels)
    assert result.optimal or not expects_proof or values.min() == 0
    if result.optimal:
        is_together = result.labels[:, None] == result.labels
        matches = (labelings[:, :, None] == labelings[:, None]) == is_together
        value = values[matches.all(axis=(1, 2))][0]
        assert value == pytest.approx(values.min(), rel=1e-9, abs=0)


@pytest.mark.parametrize("transform", TRANSFORMS)
def test_bounds_hold_on_badly_scaled_data(transform):
    for seed in range(4):
        rng, weights, k = np.random.default_rng(seed), create_weights(seed), 2 + seed % 3
        points = TRANSFORMS[transform](2 * rng.normal(size=(UNIT_COUNT, 2)))
        labelings, values = list_feasible_values(cdist(points, points, "sqeuclidean"), weights, k)
        problem = create_problem(points, "sum_of_squares", k, weights)
        check_every_iterate(problem, compute_squared_distances(points), values)
        check_branch_and_cut(problem, labelings, values, expects_proof=seed % 4 < 3)


@pytest.mark.parametrize("case", CONSTRAINT_CASES)
def test_bounds_hold_under_constraints(case):
    for seed in range(6):
        points = np.random.default_rng(seed).normal(size=(UNIT_COUNT, 2))
        weights, k = create_weights(seed), 2 + seed % 2
        dissimilarities = cdist(points, points, "sqeuclidean")
        labelings, values = list_feasible_values(dissimilarities, weights, k, case)
        if not len(values):
            continue
        problem = create_problem(points, "sum_of_squares", k, weights, case)
        check_every_iterate(problem, dissimilarities, values)
        is_exact = is_modeled_exactly(problem.constraints) and seed % 4 < 2
        check_branch_and_cut(problem, labelings, values, expects_proof=is_exact)


@pytest.mark.parametrize("case", ["none", "size", "together", "apart"])
def test_bounds_hold_for_generalized_ward_on_nonmetric_dissimilarities(case):
    for seed in range(6):
        pair_count = UNIT_COUNT * (UNIT_COUNT - 1) // 2
        matrix = squareform(np.random.default_rng(seed).lognormal(sigma=1.5, size=pair_count))
        weights, k = create_weights(seed), 2 + seed % 2
        labelings, values = list_feasible_values(matrix, weights, k, case)
        problem = create_problem(pt.Precomputed(matrix), "generalized_ward", k, weights, case)
        check_every_iterate(problem, matrix, values)
        check_branch_and_cut(problem, labelings, values, expects_proof=seed % 4 < 2)


@pytest.mark.parametrize("transform", TRANSFORMS)
def test_the_decomposition_holds_for_any_labels(transform, monkeypatch):
    monkeypatch.setattr(decomposition, "_MIN_SUBSET_ROWS", 2)
    monkeypatch.setattr(decomposition, "_MIN_SUBSET_ROWS_PER_CLUSTER", 1)
    bounds = []
    for seed in range(2, 4):
        rng, weights = np.random.default_rng(seed), create_weights(seed, 12)
        points = TRANSFORMS[transform](2 * rng.normal(size=(12, 2)))
        labelings, values = list_feasible_values(cdist(points, points, "sqeuclidean"), weights, 2)
        for index in (values.argmin(), values.argmax()):
            rounds = decomposition.Decomposition(
                points, weights, 2, labelings[index], values[index], SearchBudget(), lambda: None
            )
            bounds.append(rounds.compute_bound(0, 6, defers_root=False))
            assert 0 <= bounds[-1] <= values.min()
    assert max(bounds) > 0


@pytest.mark.parametrize("transform", TRANSFORMS)
def test_the_lagrangian_bound_holds_for_any_centers(transform, monkeypatch):
    monkeypatch.setattr(lagrangian, "_MAX_BOX_COUNT", 2000)
    bounds = []
    for seed in range(4):
        rng, weights, k = np.random.default_rng(seed), create_weights(seed) + 1e-6, 2 + seed % 2
        points = TRANSFORMS[transform](2 * rng.normal(size=(UNIT_COUNT, 2)))
        optimum = list_feasible_values(cdist(points, points, "sqeuclidean"), weights, k)[1].min()
        arguments = points, weights, points[2 : 2 + k], 0, SearchBudget(), lambda: None
        bounds.append(lagrangian.compute_lagrangian_bound(*arguments))
        assert 0 <= bounds[-1] <= optimum
    assert max(bounds) > 0 or transform in ("distant_groups", "outlier")  # Rounding dominates.


@pytest.mark.parametrize("transform", TRANSFORMS)
@pytest.mark.parametrize("extra_column_count", [0, 1, 5])
@pytest.mark.parametrize("vertex_count", [UNIT_COUNT - 1, UNIT_COUNT], ids=["spread", "projected"])
def test_the_grid_holds_in_any_dimension(transform, extra_column_count, vertex_count, monkeypatch):
    monkeypatch.setattr(grid, "_VERTEX_COUNT", vertex_count)  # Few enough to enumerate.
    for seed in range(4):
        rng, weights = np.random.default_rng(seed), create_weights(seed)
        points = TRANSFORMS[transform](2 * rng.normal(size=(UNIT_COUNT, 2)))
        points = np.hstack(
            [points, points.std() * rng.normal(size=(UNIT_COUNT, extra_column_count))]
        )
        optimum = list_feasible_values(cdist(points, points, "sqeuclidean"), weights, 2)[1].min()
        vertices, vertex_weights, offset = grid.build_grid(points, weights, 2)
        dissimilarities = cdist(vertices, vertices, "sqeuclidean")
        assert list_feasible_values(dissimilarities, vertex_weights, 2)[1].min() + offset <= optimum


@pytest.mark.parametrize("convert", [np.asarray, csr_array])
def test_squared_distances_are_rounded_down(convert):
    points = np.random.default_rng(0).normal(size=(6, 5)) + 1e4
    rows = [list(map(Fraction, row)) for row in points]
    exact = [[sum((x - y) ** 2 for x, y in zip(a, b, strict=True)) for b in rows] for a in rows]
    distances = compute_squared_distances(convert(points))
    assert (distances.astype(object) <= np.array(exact)).all()
    np.testing.assert_allclose(distances, np.array(exact, float), rtol=1e-4)


def test_subsets_are_nested_and_preserve_the_weights():
    rng = np.random.default_rng(0)
    points, weights = rng.lognormal(size=(501, 3)), rng.lognormal(size=501)
    block, labels = Subset(np.arange(501), weights), (points[:, 0] > 1).astype(np.int64)

    @functools.cache
    def list_weights(depth):
        subsets = iter_similar_subsets(points, block, labels, depth, np.random.default_rng(0))
        return np.array([np.bincount(rows, part, 501) for rows, part in subsets])

    np.testing.assert_array_equal(list_weights(0), [weights])
    for depth in range(4):
        halves = list_weights(depth + 1)
        np.testing.assert_array_equal(halves[::2] + halves[1::2], list_weights(depth))
    assert np.count_nonzero(list_weights(4), axis=1).max() < 501 / 8
