"""Genie, minimax linkage, the dynamic tree cut, and grouping near-duplicates at a threshold."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from benchmarks.harness import Job
from benchmarks.inputs import generate_clustered, generate_gaussian, load_embeddings

CLUSTER_COUNT, COSINE_THRESHOLD, BLOCK_SIZE = 20, 0.1, 1024


def run_linkage(linkage, data):
    import partita as pt

    return pt.hierarchy(data, linkage).cut(CLUSTER_COUNT).labels


def run_genieclust(data):
    from genieclust import Genie

    return Genie(CLUSTER_COUNT).fit_predict(data)


def run_dynamic_cut(data):
    import partita as pt

    return pt.hierarchy(data, "average").cut(selection="dynamic").labels


def group_near_duplicates(linkage, max_height, data):
    import partita as pt

    tree = pt.hierarchy(data, linkage, "cosine", max_height=max_height)
    return tree.cut(height=COSINE_THRESHOLD).labels


def group_by_matrix_product(data):
    """Single linkage in plain NumPy: the upper triangle of the float32 product, in blocks."""
    from scipy.sparse import coo_array
    from scipy.sparse.csgraph import connected_components

    rows, pairs = data / np.linalg.norm(data, axis=1, keepdims=True), []
    for start in range(0, len(rows), BLOCK_SIZE):
        similarities = rows[start : start + BLOCK_SIZE] @ rows[start:].T
        indices = np.flatnonzero(similarities >= 1 - COSINE_THRESHOLD)
        pairs.append(start + np.array(np.divmod(indices, similarities.shape[1])))
    left, right = np.hstack(pairs)
    graph = coo_array((np.ones(len(left)), (left, right)), (len(rows), len(rows)))
    return connected_components(graph, directed=False)[1]


def check_same_partition(labels, others):
    def count_pairs(other):
        return len(np.unique(np.column_stack([labels, other]), axis=0))

    k = len(np.unique(labels))
    is_same = all(count_pairs(other) == len(np.unique(other)) == k for other in others.values())
    return is_same, f"{'the same' if is_same else 'different'} {k:,} clusters"


def iter_jobs() -> Iterator[Job]:
    for shape in [(1000, 2), (500_000, 2), (50_000, 8), (10_000, 100)]:
        yield Job(
            f"Genie, one blob {shape[0]:,} x {shape[1]}",
            partial(generate_gaussian, *shape),
            partial(run_linkage, "genie"),
            {"genieclust": run_genieclust},
            check_same_partition,
            ratio=2,
        )
    for shape in [(10_000, 2), (10_000, 10), (50_000, 2)]:
        name = f"minimax, clustered {shape[0]:,} x {shape[1]}"
        yield Job(name, partial(generate_clustered, *shape), partial(run_linkage, "minimax"))
    data = partial(generate_clustered, 10_000, 50)
    yield Job("average linkage and dynamic cut, 10,000 x 50", data, run_dynamic_cut)
    for linkage in ("single", "average", "complete"):
        baselines = {"the whole tree": partial(group_near_duplicates, linkage, None)}
        if linkage == "single":
            baselines["NumPy"] = group_by_matrix_product
        yield Job(
            f"near-duplicates at cosine {COSINE_THRESHOLD}, {linkage}, 20,000 x 384",
            load_embeddings,
            partial(group_near_duplicates, linkage, COSINE_THRESHOLD),
            baselines,
            check_same_partition,
            ratio=2,
        )
