"""Balanced groups and blockmodels."""

import functools
import subprocess
import tempfile
from pathlib import Path

import numpy as np

from benchmarks.harness import Job, Timed, require_r_package

_R_SCRIPT = """
suppressMessages(library(blockmodeling))
given <- commandArgs(TRUE)
M <- as.matrix(read.csv(given[1], header = FALSE))
set.seed(0)
seconds <- system.time(invisible(capture.output(found <- optRandomParC(
  M, k = 4, rep = 20, approaches = given[2], blocks = given[-(1:2)], diag = 2))))[["elapsed"]]
cat(min(found$err), seconds)
"""


def generate_pupils(count, seed=0, skewed=False):
    """A synthetic year group: four numbers and four categories, with missing values."""
    import pandas as pd

    rng = np.random.default_rng(seed)
    ability = rng.normal(size=count)
    frame = pd.DataFrame(
        {
            "pupil": [f"P{number:03}" for number in range(count)],
            "maths": np.round(60 + 12 * ability + 8 * rng.normal(size=count)),
            "reading": np.round(100 + 10 * ability + 10 * rng.normal(size=count)),
            "absences": rng.negative_binomial(2, 0.3, count) if skewed else rng.poisson(5, count),
            "age": np.round(rng.uniform(11, 12, count), 2),
            "gender": rng.choice(["f", "m"], count),
            "school": rng.choice(["north", "south", "east", "west"], count, p=[0.4, 0.3, 0.2, 0.1]),
            "support": rng.choice(["no", "yes"], count, p=[0.85, 0.15]),
            "language": rng.choice(["French", "German", "Spanish"], count),
        }
    )
    for column in ("reading", "language"):
        frame[column] = frame[column].mask(rng.random(count) < 0.04)
    return frame


def generate_pupil_pairs():
    """Twelve pairs to keep together and twelve to keep apart, among 120 pupils."""
    pairs = np.random.default_rng(1).permutation(120)[:48].reshape(2, 12, 2)
    return [[(f"P{a:03}", f"P{b:03}") for a, b in pair_list] for pair_list in pairs]


def compute_imbalances(frame, labels):
    """The widest range of means and of spreads, in standard deviations, and of any count."""
    import pandas as pd

    numbers = frame.select_dtypes("number")
    scores = (numbers / numbers.std()).groupby(labels)
    counts = pd.get_dummies(frame.drop(columns=["pupil", *numbers])).groupby(labels).sum()
    return tuple(
        np.ptp(table.to_numpy(), axis=0).max() for table in (scores.mean(), scores.std(), counts)
    )


def generate_planted_network(count, dense_density, sparse_density):
    """A directed 0/1 network of four equal roles, with six dense blocks, and the roles."""
    from scipy import sparse

    rng, side = np.random.default_rng(3), count // 4
    image = [[1, 0, 0, 1], [0, 1, 0, 0], [1, 0, 0, 0], [0, 1, 1, 0]]
    blocks = [
        [
            sparse.random_array(
                (side, side), density=dense_density if is_dense else sparse_density, rng=rng
            )
            for is_dense in row
        ]
        for row in image
    ]
    order = rng.permutation(count)
    return 1.0 * (sparse.block_array(blocks, format="csr")[order][:, order] > 0), order // side


def _assign_classes(frame, with_constraints=False):
    import partita as pt

    together, apart = generate_pupil_pairs()
    constraints = [pt.Together(together), pt.Apart(apart)] if with_constraints else []
    return pt.groups(pt.Units(frame, id="pupil"), 5, constraints=constraints).labels


def _satisfies_target(frame, labels):
    return np.less_equal(compute_imbalances(frame, labels), (0.05, 0.1, 1)).all()


def _format_imbalances(frame, labels):
    return "means within {:.2g} sd, spreads {:.2g} sd, counts {}".format(
        *compute_imbalances(frame, labels)
    )


def _is_balanced(labels, _):
    frame = generate_pupils(len(labels))
    others = [generate_pupils(120, seed) for seed in range(1, 11) if len(labels) == 120]
    hits = sum(
        _satisfies_target(other, _assign_classes(other, with_constraints=True)) for other in others
    )
    rate = f"; within 0.05, 0.1 and 1 in {hits} of {len(others)} other years" if others else ""
    return _satisfies_target(frame, labels), _format_imbalances(frame, labels) + rate


def _is_balanced_but_for_spreads(labels, _):
    """The class that gets the farthest outlier has the widest spread, whatever the search does."""
    frame = generate_pupils(120, skewed=True)
    means, spreads, counts = compute_imbalances(frame, labels)
    missed = "; spreads of 0.1 **missed**" if spreads > 0.1 else ""
    return means <= 0.05 and counts <= 1, _format_imbalances(frame, labels) + missed


def _fit_blockmodel(network, **options):
    import partita as pt

    return pt.blockmodel(network, 4, **options)


def _fit_blockmodel_in_r(network, arguments):
    require_r_package("blockmodeling")
    with tempfile.TemporaryDirectory() as directory:
        script, matrix = Path(directory, "peer.R"), Path(directory, "matrix.csv")
        script.write_text(_R_SCRIPT)
        np.savetxt(matrix, network.toarray(), delimiter=",")
        printed = subprocess.check_output(["Rscript", script, matrix, *arguments], text=True)
    return Timed(*map(float, printed.split()[-2:]))


def _check_error(ours, baselines):
    return ours <= baselines["R"] * (1 + 1e-6), f"error {ours:,.6g} against {baselines['R']:,.6g}"


def _is_recovered(labels, _):
    import partita as pt

    agreement = pt.compare(labels, generate_planted_network(10_000, 0.01, 0.001)[1]).adjusted_rand
    return agreement > 0.99, f"adjusted Rand index {agreement:.4f}"


def iter_jobs():
    assign_with_constraints = functools.partial(_assign_classes, with_constraints=True)
    yield Job(
        "120 pupils, 5 classes, 24 rules",
        lambda: generate_pupils(120),
        assign_with_constraints,
        check=_is_balanced,
        seconds=1,
    )
    yield Job(
        "120 pupils, 5 classes, 24 rules, a column with far outliers",
        lambda: generate_pupils(120, skewed=True),
        assign_with_constraints,
        check=_is_balanced_but_for_spreads,
        seconds=1,
    )
    yield Job(
        "100,000 mixed rows, 5 groups",
        lambda: generate_pupils(100_000),
        _assign_classes,
        check=_is_balanced,
        seconds=5,
    )
    for approach, arguments in {"binary": "bin nul com", "sum_of_squares": "ss com"}.items():
        yield Job(
            f"Blockmodel, 100 vertices, k = 4, {approach}",
            lambda: generate_planted_network(100, 0.55, 0.3)[0],
            lambda network, approach=approach: _fit_blockmodel(network, approach=approach).value,
            {"R": functools.partial(_fit_blockmodel_in_r, arguments=arguments.split())},
            _check_error,
            ratio=20,
        )
    yield Job(
        "Blockmodel, 10,000 vertices, sparse, k = 4",
        lambda: generate_planted_network(10_000, 0.01, 0.001)[0],
        lambda network: _fit_blockmodel(network, approach="sum_of_squares").labels,
        check=_is_recovered,
        seconds=10,
    )
