"""The Lagrangian bound is tight against published optima and the exact one-column solver."""

import csv
import time

import numpy as np
import pytest

import partita as pt
from partita.algorithms.lower_bounds.lagrangian import compute_lagrangian_bound
from partita.algorithms.solver_types import SearchBudget
from partita.runtime import settings


def compute_bound(points, k, budget=None, **options):
    centers = pt.partition(points, k).representatives
    with settings.override_settings(**options):
        return compute_lagrangian_bound(
            points, np.ones(len(points)), centers, 1e-4, budget or SearchBudget(), lambda: None
        )


@pytest.mark.parametrize("k", ["2", "9", "30"])
def test_the_bound_is_near_the_published_optimum(public_data, k):
    directory = public_data / "sum_of_squares"
    rows = csv.DictReader((directory / "optima.csv").read_text().splitlines())
    optimum = next(
        float(row["value"]) for row in rows if (row["instance"], row["k"]) == ("gr202", k)
    )
    points = np.loadtxt(directory / "gr202.csv", delimiter=",", skiprows=1)
    assert 0.995 * optimum < compute_bound(points, int(k)) <= optimum


@pytest.mark.parametrize("column_count", [1, 2, 3])
def test_collinear_rows_have_the_bound_of_their_line(column_count):
    values = np.random.default_rng(0).lognormal(size=(700, 1))
    exact = pt.partition(values, 6)
    points = values * np.full(column_count, column_count**-0.5)
    assert exact.optimal and 0.995 * exact.value < compute_bound(points, 6) <= exact.value


def test_the_bound_does_not_depend_on_the_thread_count():
    points = np.random.default_rng(0).random((600, 2))
    assert compute_bound(points, 12, threads=1) == compute_bound(points, 12, threads=2) > 0


def test_an_expired_budget_gives_the_trivial_bound():
    points = np.random.default_rng(0).random((100, 2))
    assert compute_bound(points, 3, SearchBudget(deadline=time.monotonic())) == 0
