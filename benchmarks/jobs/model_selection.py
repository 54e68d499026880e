"""`find_clusters`: its scores on labelled sets, its false claims, and its speed."""

from functools import partial

import numpy as np

from benchmarks.cluster_families import DEVELOPMENT_FAMILIES, TEST_FAMILIES, generate_labeled_sets
from benchmarks.harness import Job
from benchmarks.inputs import generate_clustered, get_public_path

NULL_SHAPES = [(rows, columns) for rows in (30, 100, 300, 1000) for columns in (1, 2, 3, 10, 50)]


def load_shape_sets():
    """The points and reference labelings of each set, in order of name."""
    sets = []
    for path in sorted(get_public_path("shapes").glob("*.csv")):
        table = np.genfromtxt(path, delimiter=",", names=True)
        points, references = (
            [table[name] for name in table.dtype.names if name.startswith(prefix)]
            for prefix in ("x", "label")
        )
        sets.append((np.column_stack(points), np.array(references, int)))
    return sets


def compute_score(labels, references):
    """The best adjusted Rand index. Reference label 0 is omitted; label -1 is one cluster."""
    from sklearn.metrics import adjusted_rand_score

    return max(adjusted_rand_score(each[each > 0], labels[each > 0]) for each in references)


def score_unknown_k(cluster, sets):
    """A row for each set: the score, and whether the result has no more than one cluster."""
    results = ((cluster(points), references) for points, references in sets)
    return np.array([(compute_score(*result), result[0].max() < 1) for result in results])


def score_given_k(cluster, sets):
    results = ((cluster(points, int(each[0].max())), each[:1]) for points, each in sets)
    return np.array([(compute_score(*result), False) for result in results])


def find_labels(points, k=None):
    import partita as pt

    return pt.find_clusters(points, k).labels


def run_hdbscan(points):
    from sklearn.cluster import HDBSCAN

    return HDBSCAN(15, copy=True).fit_predict(points)


def run_gaussian_mixture(points, k):
    from sklearn.mixture import GaussianMixture

    return GaussianMixture(k, random_state=0).fit_predict(points)


def run_genie(points, k):
    import partita as pt

    return pt.hierarchy(points, "genie").cut(k).labels


def check_scores(target, ours, baselines):
    """Without a `target`, the mean score must be at least that of every baseline."""
    score, empty_fraction = ours.mean(axis=0)
    means = {name: each[:, 0].mean() for name, each in baselines.items()}
    remark = f"mean {score:.3f}" + (f" (target: {target})" if target else "")
    remark += f"; no clusters in {empty_fraction:.0%}"
    remark += "".join(f"; {name} {mean:.3f}" for name, mean in means.items())
    if target is None:
        return score >= max(means.values()), remark
    return score >= target and empty_fraction <= 0.05, remark


def generate_null_samples():
    rng = np.random.default_rng(2027)
    draws = rng.normal, rng.uniform, rng.exponential
    return [draw(size=shape) for _ in range(2) for draw in draws for shape in NULL_SHAPES]


def compute_claim_rate(samples):
    return np.mean([find_labels(points).max() > 0 for points in samples])


def iter_jobs():
    given_k_baselines = {"GaussianMixture": run_gaussian_mixture, "Genie": run_genie}
    for name, score, baselines, target in [
        ("k unknown", score_unknown_k, {"HDBSCAN": run_hdbscan}, 0.80),
        ("k given", score_given_k, given_k_baselines, 0.85),
    ]:
        yield Job(
            f"find_clusters, 41 labelled sets, {name}",
            load_shape_sets,
            partial(score, find_labels),
            {baseline: partial(score, run) for baseline, run in baselines.items()},
            partial(check_scores, target),
            beside=tuple(baselines),
        )
    for part, families in [("development", DEVELOPMENT_FAMILIES), ("test", TEST_FAMILIES)]:
        for size, is_subsampled in [("full size", False), ("subsampled", True)]:
            for name, score, baseline, run_baseline in [
                ("k unknown", score_unknown_k, "HDBSCAN", run_hdbscan),
                ("k given", score_given_k, "Genie", run_genie),
            ]:
                yield Job(
                    f"find_clusters, {part} families, {size}, {name}",
                    partial(generate_labeled_sets, families, is_subsampled),
                    partial(score, find_labels),
                    {baseline: partial(score, run_baseline)},
                    partial(check_scores, None),
                    beside=(baseline,),
                )
    yield Job(
        "find_clusters, 120 samples without clusters",
        generate_null_samples,
        compute_claim_rate,
        check=lambda rate, _: (rate <= 0.1, f"clusters claimed in {rate:.1%} (target: 10%)"),
    )
    for name, generate, seconds, mebibytes in [
        ("10,000 x 10", partial(generate_clustered, 10_000, 10), 2, None),
        (
            "10,000 x 10, normal",
            lambda: np.random.default_rng(0).normal(size=(10_000, 10)),
            2,
            None,
        ),
        ("1,000,000 x 2", partial(generate_clustered, 1_000_000, 2), 20, 2048),
    ]:
        yield Job(
            f"find_clusters, {name}",
            generate,
            lambda points: int(find_labels(points).max()) + 1,
            check=lambda k, _: (True, f"k = {k}"),
            seconds=seconds,
            mebibytes=mebibytes,
        )
