"""Lower bounds on the sum of squares. No Python library computes one, so they have no baseline."""

import functools

from benchmarks.harness import Job
from benchmarks.inputs import generate_gaussian, load_embeddings, load_instance

_TIME_LIMIT_SECONDS = 60


def _load_embedding_sample():
    return load_embeddings()[:5000].astype(float)


def _compute_gap(points, k):
    import partita as pt

    result = pt.partition(points, k).compute_bound(_TIME_LIMIT_SECONDS)
    return result.value / result.bound - 1


def _check_gap(gap, _, max_gap):
    return 0 <= gap <= max_gap, f"gap {gap:.3%}" if gap else "proved optimal"


def iter_jobs():
    instances = [
        (name, functools.partial(load_instance, name), k, max_gap)
        for name, k, max_gap in (
            ("iris", 3, 1e-4),
            ("ruspini", 8, 1e-4),
            ("gr202", 8, 1e-4),
            ("liver", 20, 0.02),
            ("u1060", 5, 0.05),
            ("d15112", 5, 0.05),
        )
    ]
    instances.append(("5,000 x 384 embeddings", _load_embedding_sample, 5, 0.05))
    instances.append(("1,000,000 x 2", functools.partial(generate_gaussian, 10**6, 2), 5, 0.05))
    for name, load_points, k, max_gap in instances:
        yield Job(
            f"Lower bound, {name}, k = {k}",
            load_points,
            functools.partial(_compute_gap, k=k),
            check=functools.partial(_check_gap, max_gap=max_gap),
            mebibytes=2048,
        )
