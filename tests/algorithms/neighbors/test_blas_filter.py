"""The BLAS filter on a `PointSet`, against a brute-force matrix of values."""

import numpy as np
import pytest
from scipy.spatial.distance import cdist
from support.wide_points import WIDE_KINDS, generate_wide_points

from partita.algorithms.neighbors import projection
from partita.algorithms.neighbors.point_set import PointSet
from partita.algorithms.neighbors.projection import fit_projection
from partita.algorithms.neighbors.search import find_nearest_neighbors


@pytest.fixture(params=["float32", "int16"])
def head_type(request, monkeypatch):
    """Force the type of the heads, also on the data for which it would not be selected."""
    monkeypatch.setattr(projection, "_is_int16_precise", lambda rows: request.param == "int16")
    monkeypatch.setattr(projection, "_MIN_INT16_HEAD_LENGTH", 0)


def compute_values(point_set):
    points, divisors, additives, minima, groups, is_active = point_set.arrays
    values = cdist(points, points, "sqeuclidean") + np.add.outer(additives, additives)
    values = np.maximum(values / np.add.outer(divisors, divisors), np.maximum.outer(minima, minima))
    return np.where((groups[:, None] != groups) & is_active, values, np.inf)


def assert_exact(neighbors, values):
    expected = np.sort(values)[:, : neighbors.indices.shape[1]]
    np.testing.assert_allclose(neighbors.values, expected, rtol=1e-13)
    np.testing.assert_allclose(np.take_along_axis(values, neighbors.indices, 1), expected, 1e-13)


def test_decaying_spectrum_gets_a_tail_and_isotropic_data_does_not():
    slots, points = np.arange(3200), generate_wide_points("embeddings", 3200)
    assert fit_projection(points, slots, len(slots)).tail_length > 0
    points = np.random.default_rng(0).normal(size=points.shape)
    assert fit_projection(points, slots, len(slots)).tail_length == 0


@pytest.mark.parametrize(
    ("kind", "column_count", "expected"),
    [("normal", 128, True), ("normal", 70, False), ("near_duplicates", 128, False)],
)
def test_only_long_heads_of_distinct_rows_are_in_int16(kind, column_count, expected):
    points = generate_wide_points(kind, 2100, column_count)
    assert fit_projection(points, np.arange(2100), 2100).has_int16_heads == expected


@pytest.mark.usefixtures("head_type")
@pytest.mark.parametrize("kind", [*WIDE_KINDS, "normal"])
def test_bounds_never_exceed_values(kind):
    point_set = PointSet(generate_wide_points(kind, 1700))
    neighbors, values = (
        find_nearest_neighbors(point_set, 20, exact_count=0),
        compute_values(point_set),
    )
    assert (
        neighbors.values <= np.take_along_axis(values, neighbors.indices, 1) * (1 + 1e-13)
    ).all()
    np.put_along_axis(values, neighbors.indices, np.inf, 1)
    assert (neighbors.lower_bounds <= values.min(axis=1) * (1 + 1e-13)).all()


@pytest.mark.usefixtures("head_type")
@pytest.mark.parametrize("kind", [*WIDE_KINDS, "normal"])
def test_search_follows_terms_groups_moves_and_removals(kind):
    rng, point_set = np.random.default_rng(0), PointSet(generate_wide_points(kind, 1700))
    arrays, neighbors = point_set.arrays, find_nearest_neighbors(point_set, 5)
    assert_exact(neighbors, compute_values(point_set))
    arrays.divisor_terms[:] = rng.uniform(0.1, 1, 1700)
    arrays.additive_terms[:] = neighbors.values[:, 0] * rng.random(1700)
    arrays.min_values[:], arrays.groups[:] = neighbors.values[:, 2], np.arange(1700) // 3
    arrays.points[:400] = (arrays.points[:400] + arrays.points[400:800]) / 2
    arrays.is_active[400:1300] = False
    point_set.record_moves(np.arange(400))
    queries = np.flatnonzero(arrays.is_active)[::3]
    assert_exact(find_nearest_neighbors(point_set, 5, queries), compute_values(point_set)[queries])


def test_ties_go_to_the_lowest_slot_and_upper_bounds_are_strict():
    point_set = PointSet(np.random.default_rng(0).integers(0, 2, (900, 33)).astype(float))
    values = compute_values(point_set)
    expected = values.argsort(axis=1, kind="stable")[:, :6]
    np.testing.assert_array_equal(find_nearest_neighbors(point_set, 6).indices, expected)
    neighbors = find_nearest_neighbors(point_set, 6, upper_bounds=np.full(900, 9.0))
    listed = np.take_along_axis(values, expected, 1)
    np.testing.assert_array_equal(neighbors.indices, np.where(listed < 9, expected, -1))
    np.testing.assert_array_equal(neighbors.values, np.minimum(listed, 9))
