"""HDBSCAN, beside fast_hdbscan and scikit-learn."""

from collections.abc import Iterator
from functools import partial

from benchmarks.harness import Job, time_call
from benchmarks.inputs import generate_clustered, generate_gaussian

MIN_SAMPLES, MIN_SIZE = 10, 50
MIN_AGREEMENT = 0.99  # The adjusted Rand index. Tied heights keep it below 1.


def run_partita(data):
    import partita as pt

    return pt.hierarchy(data, "single", min_samples=MIN_SAMPLES).cut(min_size=MIN_SIZE).labels


def run_estimator(data):
    from partita.estimators import HDBSCAN

    return HDBSCAN(MIN_SIZE, MIN_SAMPLES).fit_predict(data)


def run_fast_hdbscan(data):
    from fast_hdbscan import HDBSCAN

    # Its min_samples does not count the point itself.
    model = HDBSCAN(min_cluster_size=MIN_SIZE, min_samples=MIN_SAMPLES - 1)
    # Its first call compiles for a minute, and the harness does not repeat so long a run.
    model.fit(data[:500])
    return time_call(model.fit_predict, data)


def run_scikit_learn(data):
    from sklearn.cluster import HDBSCAN

    return HDBSCAN(MIN_SIZE, MIN_SAMPLES, copy=True).fit_predict(data)


def check_same_labels(labels, others):
    from sklearn.metrics import adjusted_rand_score

    agreement = min(adjusted_rand_score(labels, other) for other in others.values())
    return agreement >= MIN_AGREEMENT, f"adjusted Rand index {agreement:.4f}"


def iter_jobs() -> Iterator[Job]:
    fast, reference = {"fast_hdbscan": run_fast_hdbscan}, {"scikit-learn": run_scikit_learn}
    for shape, baselines, ratio in [
        ((200_000, 2), fast, 5),
        ((50_000, 8), fast, 5),
        ((20_000, 50), reference, 10),
    ]:
        for kind, generate in (("clustered", generate_clustered), ("one blob", generate_gaussian)):
            name, data = f"HDBSCAN, {kind}, {shape[0]:,} x {shape[1]}", partial(generate, *shape)
            yield Job(name, data, run_partita, baselines, check_same_labels, ratio)
    for shape, baselines in [((1000, 2), fast | reference), ((200_000, 2), fast)]:
        name, data = f"estimator, {shape[0]:,} x {shape[1]}", partial(generate_clustered, *shape)
        yield Job(name, data, run_estimator, baselines, check_same_labels, 2)
