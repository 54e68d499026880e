"""Inputs that several areas share."""

import os
from pathlib import Path

import numpy as np

from benchmarks.harness import Unavailable


def generate_gaussian(row_count: int, column_count: int) -> np.ndarray:
    """A single Gaussian."""
    return np.random.default_rng(2027).normal(size=(row_count, column_count))


def generate_clustered(row_count: int, column_count: int, cluster_count: int = 20) -> np.ndarray:
    """Unit Gaussians with centers uniform in [-10, 10]."""
    rng = np.random.default_rng(7)
    centers = rng.uniform(-10, 10, (cluster_count, column_count))
    return (
        generate_gaussian(row_count, column_count)
        + centers[rng.integers(cluster_count, size=row_count)]
    )


def get_public_path(name: str) -> Path:
    """A file of the public data sets, in the directory that PARTITA_DATA names."""
    default = Path(__file__).parents[2] / "shared" / "data"
    path = Path(os.environ.get("PARTITA_DATA", default)) / name
    if not path.exists():
        raise Unavailable(
            f"{name} is absent: set PARTITA_DATA to the directory of public data sets"
        )
    return path


def load_instance(name: str) -> np.ndarray:
    """A public table on which the sum of squares is commonly benchmarked."""
    return np.loadtxt(get_public_path(f"sum_of_squares/{name}.csv"), delimiter=",", skiprows=1)


def load_embeddings() -> np.ndarray:
    """Sentence embeddings of 20,000 Debian package descriptions, in 384 columns."""
    return np.load(get_public_path("embeddings/package_descriptions.npy")).astype(np.float32)
