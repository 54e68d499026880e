"""Unassigned units take the label at the end of their minimax path."""

import numpy as np
import pytest
from scipy.spatial.distance import cdist

from partita.algorithms.model_selection.density_candidates import complete_labels, propagate_labels
from partita.dissimilarities.spaces.dense import create_sqeuclidean_space


def test_the_end_of_a_line_joins_the_line_and_not_a_nearer_cluster():
    points = np.array([*[(x, 0.0) for x in range(10)], (9, 2), (9, 2.5)])
    labels, space = np.array([0] * 5 + [-1] * 5 + [1, 1]), create_sqeuclidean_space(points)
    assert complete_labels(space, labels)[9] == 1
    assert propagate_labels(space, labels).tolist() == [0] * 10 + [1, 1]


@pytest.mark.parametrize("seed", range(5))
def test_labels_equal_those_of_growth_by_nearest_units(seed):
    rng = np.random.default_rng(seed)
    points, labels = rng.random((80, 2)), np.where(rng.random(80) < 0.7, -1, np.arange(80) % 3)
    distances, expected = cdist(points, points), labels.copy()
    while (expected < 0).any():
        is_frontier = (expected < 0)[:, None] & (expected >= 0)
        unit, source = divmod(np.where(is_frontier, distances, np.inf).argmin(), 80)
        expected[unit] = expected[source]
    assert propagate_labels(create_sqeuclidean_space(points), labels).tolist() == expected.tolist()
