"""Trees of wide data with no separated groups, beside the time of one matrix product.

One product is `X @ X.T` in float32, extrapolated from the best time of a 4,096 x 4,096 block. A
target of 0.5 products is therefore a ratio of 2.
"""

import timeit
from collections.abc import Iterator
from functools import partial

import numpy as np

from benchmarks.harness import Job, Timed
from benchmarks.inputs import load_embeddings
from benchmarks.jobs.hierarchies import run_fastcluster_vector, run_partita

BLOCK_SIZE = 4096
# The options of `hierarchy`, and the target in products.
TREES = {
    "Ward": ({"linkage": "ward"}, 0.7),
    "average, cosine": ({"linkage": "average", "dissimilarity": "cosine"}, 0.6),
    "single": ({"linkage": "single"}, 0.5),
    "density": ({"linkage": "single", "min_samples": 10}, 0.5),
    "complete": ({"linkage": "complete"}, 1.5),
    "average, Euclidean": ({"linkage": "average"}, 1.5),
}


def extract_patches():
    from sklearn.datasets import load_sample_images
    from sklearn.feature_extraction.image import extract_patches_2d

    images = load_sample_images().images
    patches = [extract_patches_2d(i, (14, 14), max_patches=10_000, random_state=0) for i in images]
    return (np.concatenate(patches).reshape(20_000, -1) / 255).astype(np.float32)


def generate_large_embeddings():
    """Return 200,000 rows: ten noisy copies of each embedding."""
    rng, embeddings = np.random.default_rng(0), load_embeddings()
    rows = np.tile(embeddings, (10, 1))
    for block in np.split(rows, 100):
        block += 0.5 * embeddings[rng.integers(len(embeddings), size=len(block))]
    return rows


def generate_heavy_tails():
    return np.random.default_rng(0).standard_t(3, size=(20_000, 12))


def time_product(rows):
    left, right = rows[:BLOCK_SIZE], rows[BLOCK_SIZE : 2 * BLOCK_SIZE]
    out = np.empty((BLOCK_SIZE, BLOCK_SIZE), np.float32)
    seconds = min(timeit.repeat(lambda: np.matmul(left, right.T, out=out), number=1, repeat=7))
    return Timed(None, seconds * (len(rows) / BLOCK_SIZE) ** 2)


def build_tree(options, rows):
    import partita as pt

    return pt.hierarchy(rows, **options).heights


def check_same_heights(tree, others):
    return np.allclose(tree[:, 2], others["fastcluster_vector"][:, 2], rtol=1e-9), "same heights"


def iter_jobs() -> Iterator[Job]:
    for name, data in (
        ("embeddings 20,000 x 384", load_embeddings),
        ("patches 20,000 x 588", extract_patches),
    ):
        for title, (options, products) in TREES.items():
            ours, baselines = partial(build_tree, options), {"one product": time_product}
            yield Job(f"{title}, {name}", data, ours, baselines, ratio=round(1 / products, 2))
    for title in list(TREES)[:4]:
        ours, mebibytes = partial(build_tree, TREES[title][0]), 4 * 200_000 * 384 * 4 / 2**20 + 300
        yield Job(
            f"{title}, 200,000 x 384", generate_large_embeddings, ours, mebibytes=round(mebibytes)
        )
    for linkage in ("ward", "centroid"):
        sides = (
            partial(run_partita, linkage),
            {"fastcluster_vector": partial(run_fastcluster_vector, linkage)},
        )
        yield Job(
            f"{linkage}, heavy tails 20,000 x 12",
            generate_heavy_tails,
            *sides,
            check_same_heights,
            6,
        )
