"""All pairs under each measure, and trees whose matrix would not fit in memory."""

import subprocess
import tempfile
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.harness import Job, Timed, require_r_package
from benchmarks.inputs import generate_gaussian

_REAL = (
    "euclidean sqeuclidean cityblock chebyshev cosine correlation seuclidean canberra braycurtis"
)
_R_SCRIPT = """
table <- read.csv(commandArgs(TRUE)[1], stringsAsFactors = TRUE)
invisible(loadNamespace("cluster"))
seconds <- system.time(result <- {call})[["elapsed"]]
pairs <- {pairs}
cat(seconds, format(pairs[seq(1, length(pairs), by = {step})], digits = 17))
"""


def _sample_pairs(condensed):
    return np.array(condensed[::9973])


def _run_pairwise(name, data, **options):
    import partita as pt

    return _sample_pairs(pt.pairwise(data, name, **options))


def _run_pdist(name, data, **options):
    from scipy.spatial.distance import pdist

    return _sample_pairs(pdist(data, name, **options))


def _check_equal(ours, baselines):
    # gower-exp computes in float32.
    tolerances = {name: 1e-5 if name == "gower-exp" else 1e-9 for name in baselines}
    return all(
        np.allclose(ours, baselines[name], tolerances[name], 0) for name in baselines
    ), "equal"


def _create_scipy_job(name, shape, data, ratio, **options):
    label = "".join([name, *(f", {key} = {value}" for key, value in options.items())])
    ours, scipy = (partial(side, name, **options) for side in (_run_pairwise, _run_pdist))
    return Job(f"pairwise, {label}, {shape}", data, ours, {"SciPy": scipy}, _check_equal, ratio)


def generate_mixed_table(count, missing_fraction=0.0):
    """Ten numeric and ten nominal columns, in 20 groups, with a fraction of the values missing."""
    import pandas as pd

    rng = np.random.default_rng(3)
    groups = rng.integers(20, size=count)
    numbers = generate_gaussian(count, 10) + rng.uniform(-3, 3, (20, 10))[groups]
    typical = rng.integers(5, size=(20, 10))[groups]
    codes = np.where(rng.random((count, 10)) < 0.7, typical, rng.integers(5, size=(count, 10)))
    columns = {f"number{j}": numbers[:, j] for j in range(10)}
    columns |= {f"category{j}": np.array(list("abcde"), object)[codes[:, j]] for j in range(10)}
    return pd.DataFrame(columns).mask(rng.random((count, 20)) < missing_fraction)


def generate_documents(count, words=50_000, length=120):
    """Counts of Zipf-distributed words, half of them from one of 20 topics, weighted by rarity."""
    from scipy import sparse

    rng = np.random.default_rng(4)
    drawn = np.exp(rng.uniform(0, np.log(words), (count, length))).astype(np.int64)
    drawn[:, ::2] += 997 * rng.integers(20, size=(count, 1))
    coordinates = np.repeat(np.arange(count), length), drawn.ravel() % words
    rows = sparse.csr_array((np.ones(drawn.size), coordinates), shape=(count, words))
    rows.data *= np.log(count / np.bincount(rows.indices)[rows.indices]) + 1
    return rows


def _run_gower_exp(table):
    import gower_exp
    from scipy.spatial.distance import squareform

    is_category = np.array([name.startswith("category") for name in table])
    return _sample_pairs(
        squareform(gower_exp.gower_matrix(table, cat_features=is_category), checks=False)
    )


def run_in_r(table, call, pairs, step):
    """Time a call on `table` in R, and fetch every so many of the `pairs` of its `result`."""
    require_r_package("cluster")
    script = _R_SCRIPT.format(call=call, pairs=pairs, step=step)
    with tempfile.TemporaryDirectory() as directory:
        table.to_csv(path := Path(directory, "table.csv"), index=False)
        printed = subprocess.check_output(["Rscript", "-e", script, path], text=True)
    seconds, *values = map(float, printed.split())
    return Timed(np.array(values), seconds)


def _run_daisy(table):
    return run_in_r(table, 'cluster::daisy(table, metric = "gower")', "result", 9973)


def _run_average_linkage(name, data):
    import partita as pt

    return pt.hierarchy(data, "average", name).heights[-1]


def iter_jobs():
    rows = partial(generate_gaussian, 10_000, 64)
    for name in _REAL.split():
        yield _create_scipy_job(name, "10,000 x 64", rows, 2 if name.startswith("co") else 3)
    yield _create_scipy_job("hamming", "10,000 x 64", lambda: rows().round(), 3)
    yield _create_scipy_job("minkowski", "10,000 x 64", rows, 3, p=3)
    yield _create_scipy_job("mahalanobis", "10,000 x 64", rows, 3)
    yield _create_scipy_job("jensenshannon", "10,000 x 64", lambda: abs(rows()), 3)
    yield _create_scipy_job(
        "jaccard", "10,000 x 1,024 bits", lambda: generate_gaussian(10_000, 1024) > 0.5, 50
    )
    for count, columns in (100, 4), (1_000, 10), (10_000, 2):
        yield _create_scipy_job(
            "euclidean", f"{count:,} x {columns}", partial(generate_gaussian, count, columns), 2
        )
    baselines = {"gower-exp": _run_gower_exp, "R daisy": _run_daisy}
    table, gower = partial(generate_mixed_table, 5_000), partial(_run_pairwise, "gower")
    yield Job("pairwise, Gower, 5,000 x 20 mixed", table, gower, baselines, _check_equal, 10)
    for name, label, data in [
        (
            "gower",
            "Gower, 100,000 x 20 mixed with gaps",
            partial(generate_mixed_table, 100_000, 0.05),
        ),
        ("cosine", "cosine, 50,000 sparse documents", partial(generate_documents, 50_000)),
    ]:
        yield Job(f"average, {label}", data, partial(_run_average_linkage, name), mebibytes=4096)
