"""The candidates of the model "density": cuts of mutual-reachability trees with a minimum size."""

import numpy as np

from partita.algorithms.graph.minimum_spanning_tree import compute_minimum_spanning_tree
from partita.algorithms.graph.mutual_reachability import compute_reachability_tree
from partita.algorithms.hierarchical.linkage_matrix import build_linkage_matrix
from partita.algorithms.model_selection.candidate import Candidate, score_boundaries
from partita.algorithms.model_selection.graph_significance import compute_graph_significance
from partita.algorithms.model_selection.sample import Sample
from partita.algorithms.nearest_representative import find_nearest_medoids
from partita.dissimilarities.spaces.base import Space
from partita.runtime.arrays import Floats, Ints
from partita.runtime.jit import kernel
from partita.structures.dendrogram_layout import DendrogramLayout
from partita.structures.union_find import compress_paths, find_root, union_sets

MIN_SAMPLES_VALUES = 2, 5, 10  # With 2, the tree is that of single linkage.
_MIN_CLUSTER_UNITS, _MIN_CLUSTER_FRACTION, _MAX_TESTED_SPLITS = 5, 0.005, 100
# Thin shapes have chance gaps along their length. Each significance is therefore divided by this
# power of the tree's largest one. Set on the tuning sets.
_RELATIVE_SIGNIFICANCE_EXPONENT = 0.25
# With k given, a smaller cluster is accepted if it has this many units, and every merge between
# the k clusters is this many times as high as every merge within them.
_MIN_SEPARATED_UNITS, _MIN_HEIGHT_RATIO = 3, 2.0
_SCORE_PENALTY = 0.1  # Of two equally supported candidates, the convex one generalizes better.


def list_density_candidates(sample: Sample, min_samples: int, ks: Ints) -> list[Candidate]:
    """Return the best cut of one tree into each of `ks` clusters that it can give.

    The units of small branches have label -1, which the next two functions replace.
    """
    space, unit_count = sample.density_space, len(sample.units)
    edges = compute_reachability_tree(space, min_samples, sample.weights).edges
    layout = DendrogramLayout(build_linkage_matrix(edges, unit_count), unit_count)
    runt_sizes = layout.get_child_sizes().min(axis=1)
    if len(ks) == 1 and (cut := _find_separated_cut(layout, runt_sizes, int(ks[0]))):
        return [cut._replace(min_samples=min_samples)]
    min_size = _get_min_cluster_size(unit_count)
    if np.count_nonzero(runt_sizes >= min_size) > _MAX_TESTED_SPLITS:
        min_size = int(np.sort(runt_sizes)[-_MAX_TESTED_SPLITS - 1]) + 1
    splits = np.flatnonzero(runt_sizes >= min_size)[::-1]
    if not len(splits):
        return []
    significances, runt_sizes = _test_splits(sample, layout, splits), runt_sizes[splits]
    scores = score_boundaries(significances)
    best_by_k: dict[int, tuple[float, Ints]] = {}
    for size in np.unique(runt_sizes)[::-1]:
        eligible = np.flatnonzero(runt_sizes >= size)
        for k, score in enumerate(np.cumsum(scores[eligible]).tolist(), 2):
            if k not in best_by_k or score > best_by_k[k][0]:
                best_by_k[k] = score, eligible[: k - 1]
    return [
        Candidate(
            "density",
            k,
            layout.get_core_labels(splits[selected]),
            significances[selected],
            score - _SCORE_PENALTY,
            min_samples=min_samples,
            min_size=int(runt_sizes[selected].min()),
        )
        for k, (score, selected) in best_by_k.items()
        if k in ks
    ]


def complete_labels(space: Space, labels: Ints) -> Ints:
    """Give each unit with label -1 the label of the nearest unit that has one."""
    return labels[_find_nearest_assigned(space, labels)]


def propagate_labels(space: Space, labels: Ints) -> Ints:
    """Give each unit with label -1 the label that it reaches by the shortest longest step.

    The end of a thin cluster then joins that cluster, even if another one is nearer.
    """
    if labels.min() >= 0:
        return labels
    edges, root_labels, parents = (
        compute_minimum_spanning_tree(space),
        labels.copy(),
        np.arange(len(labels)),
    )
    _merge_unassigned(edges.left, edges.right, parents, root_labels)
    return root_labels[parents]


@kernel
def _merge_unassigned(left: Ints, right: Ints, parents: Ints, root_labels: Ints) -> None:
    """Run Kruskal's algorithm on sorted edges, but never merge two sets that have labels."""
    for edge in range(len(left)):
        first, second = find_root(parents, left[edge]), find_root(parents, right[edge])
        if min(root_labels[first], root_labels[second]) < 0:
            union_sets(parents, first, second)
            root_labels[first] = root_labels[second] = max(root_labels[first], root_labels[second])
    compress_paths(parents)


def _find_separated_cut(layout: DendrogramLayout, runt_sizes: Floats, k: int) -> Candidate | None:
    """Return the cut into a given `k` if it has clusters too small to test, and a large gap."""
    if not _MIN_SEPARATED_UNITS * k <= layout.unit_count:
        return None
    splits, heights = np.arange(len(runt_sizes))[:-k:-1], layout.merges[:, 2]
    min_size, min_height = int(runt_sizes[splits].min()), _MIN_HEIGHT_RATIO * heights[-k]
    is_small = _MIN_SEPARATED_UNITS <= min_size < _get_min_cluster_size(layout.unit_count)
    if not is_small or not 0 < min_height <= heights[splits[-1]]:
        return None
    significances = heights[splits] / min_height
    score = float(score_boundaries(significances).sum())
    labels = layout.get_core_labels(splits)
    return Candidate("density", k, labels, significances, score, min_size=min_size)


def _get_min_cluster_size(unit_count: int) -> int:
    return max(_MIN_CLUSTER_UNITS, int(_MIN_CLUSTER_FRACTION * unit_count))


def _find_nearest_assigned(space: Space, labels: Ints) -> Ints:
    nearest, assigned = np.arange(len(labels)), np.flatnonzero(labels >= 0)
    if len(unassigned := np.flatnonzero(labels < 0)):
        nearest[unassigned] = assigned[
            find_nearest_medoids(space, space.take(assigned), unassigned)[0]
        ]
    return nearest


def _test_splits(sample: Sample, layout: DendrogramLayout, splits: Ints) -> Floats:
    """Test each split. A unit of a small branch above it is on the side of its nearest leaf."""
    space, own_positions = sample.density_space, layout.starts[: layout.unit_count]
    leaf_positions = own_positions[_find_nearest_assigned(space, layout.get_core_labels(splits))]

    def test_split(left: float, right: float, height: float, size: float) -> float:
        start, middle = layout.starts[int(left)], layout.starts[int(right)]
        is_below = (own_positions >= start) & (own_positions < start + size)
        positions = np.where(is_below, own_positions, leaf_positions)
        first = np.flatnonzero((positions >= start) & (positions < middle))
        second = np.flatnonzero((positions >= middle) & (positions < start + size))
        return compute_graph_significance(space, sample.neighbors, first, second, height)

    significances = np.clip([test_split(*row) for row in layout.merges[splits]], 0, 100)
    largest = significances.max()
    divisor = max(largest, 1) ** _RELATIVE_SIGNIFICANCE_EXPONENT
    return np.where(significances < largest, significances / divisor, largest)
