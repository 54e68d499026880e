"""`compute_bound`, `Clustering.from_labels`, `method="exact"` and `--bound`."""

import csv
import math
import pickle
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from distributed import Client, LocalCluster
from scipy.sparse import csr_array, random_array
from sklearn.cluster import KMeans

import partita as pt
from partita.algorithms.lower_bounds import solver
from partita.cli.main import main

POINTS = np.random.default_rng(0).normal(size=(16, 2))


def generate_blobs(row_count, spacing=4):
    rng = np.random.default_rng(1)
    return rng.normal(size=(row_count, 2)) + spacing * np.eye(3, 2)[rng.integers(3, size=row_count)]


def find_optimum(data, k, **options):
    return pt.partition(data, k, method="subset_dp", **options).value


@pytest.mark.parametrize(("instance", "k"), [("ruspini", 4), ("ruspini", 8)])
def test_exact_proves_the_published_optimum(public_data, instance, k):
    directory = public_data / "sum_of_squares"
    rows = csv.DictReader((directory / "optima.csv").read_text().splitlines())
    expected = next(
        row["value"] for row in rows if (row["instance"], row["k"]) == (instance, str(k))
    )
    points = np.loadtxt(directory / f"{instance}.csv", delimiter=",", skiprows=1)
    result = pt.partition(points, k, method="exact")
    assert result.optimal and result.value == pytest.approx(float(expected), rel=1e-10)


def test_scikit_learn_labels_are_kept_and_certified():
    points = generate_blobs(120)
    model = KMeans(3, n_init=10, random_state=0).fit(points)
    result = pt.Clustering.from_labels(points, model.labels_)
    assert result.value == pytest.approx(model.inertia_) and result.bound is None
    np.testing.assert_allclose(result.representatives, model.cluster_centers_)
    np.testing.assert_array_equal(result.predict(points + 0.1), model.predict(points + 0.1))
    assert "compute_bound()" in str(result.summary())
    certified = result.compute_bound()
    np.testing.assert_array_equal(certified.labels, model.labels_)
    assert certified.optimal and certified.bound == certified.value == result.value


def test_poor_labels_get_the_optimum_as_their_bound():
    labels, weights = np.array(list("cab" * 6))[:16], np.arange(16) % 4
    result = pt.Clustering.from_labels(POINTS, labels, weights=weights).compute_bound()
    assert result.labels[:3].tolist() == [2, 0, 1] and not result.optimal
    optimum = find_optimum(POINTS, 3, weights=weights)
    assert optimum * (1 - 1e-9) <= result.bound <= optimum
    assert "above the optimum" in str(result.summary())


@pytest.mark.parametrize(
    ("dissimilarity", "criterion"),
    [("euclidean", "sum_of_squares"), ("manhattan", "generalized_ward")],
)
def test_a_cut_gets_a_criterion_and_a_bound(dissimilarity, criterion):
    cut = pt.hierarchy(POINTS, "single", dissimilarity).cut(3)
    result = cut.compute_bound()
    assert result.criterion == criterion and result.tree is cut.tree
    assert result.value == pytest.approx(pt.evaluate(POINTS, cut, criterion, dissimilarity))
    optimum = find_optimum(POINTS, 3, criterion=criterion, dissimilarity=dissimilarity)
    assert result.bound == pytest.approx(optimum, rel=1e-9)


def test_unassigned_and_unusable_rows_are_omitted():
    rows, labels = np.vstack([[np.nan, np.nan], [50, 50], POINTS]), [0, -1, *np.arange(16) % 2]
    result = pt.Clustering.from_labels(pd.DataFrame(rows), labels, normalize="none").compute_bound()
    assert result.labels[:2].tolist() == [-1, -1]
    assert result.bound == pytest.approx(find_optimum(POINTS, 2), rel=1e-9)
    medoids = pt.Clustering.from_labels(rows[1:], labels[1:], "medoid")
    assert medoids.labels[medoids.representatives].tolist() == [0, 1]


def test_the_constraints_of_a_saved_result_tighten_its_bound(tmp_path):
    constraints = [pt.Size(min=5), pt.Apart([(0, 1)]), pt.Together([(2, 6)])]
    result = pt.partition(POINTS, 3, constraints=constraints, method="local_search")
    optimum = find_optimum(POINTS, 3, constraints=constraints)
    assert find_optimum(POINTS, 3) < 0.9 * optimum and not result.optimal
    result.save(tmp_path / "result")
    for restored in (pt.load(tmp_path / "result"), pickle.loads(pickle.dumps(result))):
        assert restored.compute_bound().bound == pytest.approx(optimum, rel=1e-9)
    damaged = replace(result, constraints=result.constraints | {"apart": np.array([[0, 16]])})
    damaged.save(tmp_path / "damaged")
    with pytest.raises(pt.InputError, match="apart"):
        pt.load(tmp_path / "damaged")


def test_sparse_rows_have_the_bound_of_their_dense_copy():
    sparse = csr_array(random_array((12, 9000), density=0.002, rng=0))
    result = pt.Clustering.from_labels(sparse, np.arange(12) % 2, "sum_of_squares", "euclidean")
    assert result.compute_bound().bound == pytest.approx(
        find_optimum(sparse[:, np.unique(sparse.indices)].toarray(), 2), 1e-9
    )


def test_the_decomposition_is_tight_and_equal_on_threads_and_dask(monkeypatch):
    monkeypatch.setattr(solver, "MAX_NODE_COUNT", 70)
    monkeypatch.setattr(solver, "_compute_grid_bound", lambda *arguments: 0.0)
    result = pt.partition(generate_blobs(500), 3)
    bounds = [result.compute_bound(threads=threads).bound for threads in (1, 2)]
    options = {"host": "127.0.0.1", "dashboard_address": None, "threads_per_worker": 1}
    with LocalCluster(n_workers=1, **options) as cluster, Client(cluster) as client:
        bounds.append(result.compute_bound(client=client).bound)
    assert len(set(bounds)) == 1 and 0.97 * result.value < bounds[0] < result.value


def test_the_grid_bounds_many_rows_without_a_pass_of_subsets():
    result = pt.partition(generate_blobs(200_000), 3).compute_bound(math.inf, max_gap=0.01)
    assert 0.99 * result.value < result.bound < result.value


def test_many_rows_with_few_distinct_values_are_proved():
    points = np.random.default_rng(0).integers(3, size=(5000, 2))
    distinct, counts = np.unique(points, axis=0, return_counts=True)
    result = pt.partition(points, 4).compute_bound()
    assert result.bound == pytest.approx(find_optimum(distinct, 4, weights=counts), rel=1e-9)


@pytest.mark.parametrize("time_limit", [1e-6, 0.01, 0.2])
def test_a_bound_is_valid_at_any_time_limit(time_limit):
    result = pt.partition(generate_blobs(600, spacing=1), 4)
    assert 0 <= result.compute_bound(time_limit).bound < result.value


def test_the_summary_shows_the_spectral_bound_of_wide_data():
    result = pt.partition(np.random.default_rng(0).normal(size=(100, 40)), 2)
    assert "above the optimum" in str(result.summary())


def test_unsupported_requests_name_the_alternatives():
    with pytest.raises(pt.InputError, match="sum_of_squares and generalized_ward, not medoid"):
        pt.partition(POINTS, 2, "medoid").compute_bound()
    with pytest.raises(pt.InputError, match="missing values"):
        pt.Clustering.from_labels(
            np.vstack([POINTS, [np.nan, 0]]), np.arange(17) % 2, "sum_of_squares"
        ).compute_bound()
    with pytest.raises(pt.InputError, match="time_limit"):
        pt.partition(POINTS, 2).compute_bound(0)
    large = pt.Clustering.from_labels(generate_blobs(2001), np.arange(2001) % 2, "generalized_ward")
    with pytest.raises(pt.TooLargeError, match="sqeuclidean"):
        large.compute_bound()


@pytest.mark.parametrize("command", ["partition", "hierarchy"])
def test_the_commands_print_the_bound(command, tmp_path, capfd):
    pd.DataFrame(generate_blobs(90, spacing=12), columns=["x", "y"]).to_csv(
        tmp_path / "rows.csv", index=False
    )
    with pytest.raises(SystemExit) as exit_info:
        main([command, str(tmp_path / "rows.csv"), "-k", "3", "--bound", "60"])
    summary = capfd.readouterr().err
    assert exit_info.value.code == 0 and ", proved optimal" in summary


def test_a_criterion_without_a_bound_is_rejected_before_the_search(tmp_path, capfd, monkeypatch):
    monkeypatch.setattr(pt, "partition", lambda *_, **__: pytest.fail("The search started."))
    pd.DataFrame(POINTS, columns=["x", "y"]).to_csv(tmp_path / "rows.csv", index=False)
    options = ["-k", "3", "--criterion", "medoid", "--bound", "5"]
    with pytest.raises(SystemExit) as exit_info:
        main(["partition", str(tmp_path / "rows.csv"), *options])
    assert exit_info.value.code != 0 and "not medoid" in " ".join(capfd.readouterr().err.split())
