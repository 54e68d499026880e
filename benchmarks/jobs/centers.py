"""The default k-means at everyday sizes, and prediction and silhouettes on embeddings."""

import functools

import numpy as np

from benchmarks.harness import Job, time_call
from benchmarks.inputs import generate_clustered, generate_gaussian, load_embeddings, load_instance

_FITTED_ROWS = 5000


def _generate_overlapping(row_count, column_count):
    """Ten unit Gaussians whose centers are about two standard deviations apart."""
    rng = np.random.default_rng(7)
    centers = rng.normal(size=(10, column_count)) * (2 / column_count) ** 0.5
    return generate_gaussian(row_count, column_count) + centers[rng.integers(10, size=row_count)]


def _generate_heavy_tailed(row_count, column_count):
    return np.random.default_rng(7).standard_t(3, (row_count, column_count))


def _load_digits():
    from sklearn.datasets import load_digits

    return load_digits().data


def _run_partition(points, k):
    import partita as pt

    return pt.partition(points, k).value


def _run_estimator(points, k):
    from partita.estimators import KMeans

    return KMeans(k).fit(points).inertia_


def _run_sklearn(points, k, start_count):
    from sklearn.cluster import KMeans

    return KMeans(k, n_init=start_count, random_state=0).fit(points).inertia_


def _check_value(ours, baselines):
    excess = ours / baselines["scikit-learn"] - 1
    return excess <= 1e-9, f"value {excess:+.3%}"


@functools.cache
def _fit_centers(k):
    from partita.estimators import KMeans

    return KMeans(k, effort=0.01).fit(load_embeddings()[:_FITTED_ROWS])


@functools.cache
def _fit_tree():
    import partita as pt

    return pt.hierarchy(load_embeddings()[:_FITTED_ROWS], "average", dissimilarity="cosine")


def _predict_centers(rows, k):
    return time_call(_fit_centers(k).predict, rows[_FITTED_ROWS:])


def _predict_centers_with_sklearn(rows, k):
    from sklearn.cluster import KMeans

    centers = _fit_centers(k).cluster_centers_
    model = KMeans(k, init=centers, max_iter=1).fit(centers)
    return time_call(model.predict, rows[_FITTED_ROWS:])


def _predict_average(rows):
    return time_call(_fit_tree().cut(100).predict, rows[_FITTED_ROWS:])


def _predict_average_with_numpy(rows):
    membership = np.eye(100, dtype=np.float32)[_fit_tree().cut(100).labels]

    def predict_rows(new_rows):
        fitted = rows[:_FITTED_ROWS] / np.linalg.norm(rows[:_FITTED_ROWS], axis=1, keepdims=True)
        return (new_rows @ fitted.T @ (membership / membership.sum(axis=0))).argmax(axis=1)

    return time_call(predict_rows, rows[_FITTED_ROWS:])


def _check_labels(ours, baselines):
    difference_count = np.count_nonzero(ours != next(iter(baselines.values())))
    return difference_count <= len(ours) / 1000, f"{difference_count} labels differ from float32"


def _compute_silhouettes(_):
    return time_call(_fit_tree().cut(100).silhouettes)


def _compute_sklearn_silhouettes(rows):
    from sklearn.metrics import silhouette_samples

    function = functools.partial(silhouette_samples, metric="cosine")
    return time_call(function, rows[:_FITTED_ROWS], _fit_tree().cut(100).labels)


def _check_silhouettes(ours, baselines):
    difference = np.abs(ours - baselines["scikit-learn"]).max()
    return difference < 1e-4, f"differs by {difference:.0e}"


def iter_jobs():
    generators = {
        "20 groups": generate_clustered,
        "overlapping": _generate_overlapping,
        "heavy tails": _generate_heavy_tailed,
    }
    tables = {
        f"{row_count:,} x 10, {name}": functools.partial(generate, row_count, 10)
        for name, generate in generators.items()
        for row_count in (500, 5000, 50_000)
    } | {
        "digits, 1,797 x 64": _load_digits,
        "d15112, 15,112 x 2": functools.partial(load_instance, "d15112"),
    }
    sides = ("partition", _run_partition, 10, 2), ("KMeans", _run_estimator, 1, 1)
    for side, run, start_count, ratio in sides:
        for name, data in tables.items():
            yield Job(
                f"{side}, {name}, k = 8, against n_init={start_count}",
                data,
                functools.partial(run, k=8),
                {"scikit-learn": functools.partial(_run_sklearn, k=8, start_count=start_count)},
                _check_value,
                ratio,
            )
    for k in (10, 100, 1000):
        yield Job(
            f"predict, 15,000 x 384, {k:,} centers",
            load_embeddings,
            functools.partial(_predict_centers, k=k),
            {"scikit-learn": functools.partial(_predict_centers_with_sklearn, k=k)},
            _check_labels,
            ratio=2,
        )
    yield Job(
        "predict, 15,000 x 384, average linkage under cosine",
        load_embeddings,
        _predict_average,
        {"NumPy": _predict_average_with_numpy},
        _check_labels,
        ratio=2,
    )
    yield Job(
        "Cosine silhouettes, 5,000 x 384, k = 100",
        load_embeddings,
        _compute_silhouettes,
        {"scikit-learn": _compute_sklearn_silhouettes},
        _check_silhouettes,
        ratio=2,
    )
