"""Memetic search over sets of representatives, shared by k-means and k-medoids.

An offspring pools the representatives of its parents with a few new ones, reduces the pool greedily
to k, and descends to a local optimum. The search stops by evidence: when enough offspring in a row
have failed to improve on the best value. An independent start that agrees with the best value
counts as several failures, so an easy problem ends after a few starts.
"""

import math
import statistics
from collections.abc import Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from partita.algorithms.seeding import sample_seeds
from partita.algorithms.solver_types import SearchBudget
from partita.runtime import executor, progress, thread_pool
from partita.runtime.arrays import Floats, Ints

# Rows of coordinates for k-means, or candidate indices for k-medoids.
type Representatives = NDArray[Any]

# These heuristics trade solution quality against time. They were set on random tables, against the
# best of ten k-means++ starts. docs/performance.md has their results on published optima.
_OFFSPRING_PER_GENERATION = 4  # Fixed, so that the result does not depend on the thread count.
_MIN_POPULATION_SIZE, _MAX_POPULATION_SIZE = 4, 12
_CROSSOVER_PROBABILITY = 0.5
_DELETION_PROBABILITY = 0.75
# The evidence that ends a run, in failed offspring. One of k representatives can move to any of k
# clusters, so it has a quadratic term.
_BASE_EVIDENCE, _EVIDENCE_PER_CLUSTER_PAIR = 22, 0.15
_AGREEING_START_EVIDENCE = 3
_MIN_UNANIMOUS_OFFSPRING = 16  # They end the search at any k.
# Runs from a new population that must agree, within a relative tolerance: one for each so many
# clusters, and another if the clusters are small, because single units then create local optima.
_CLUSTERS_PER_AGREEING_RUN, _MAX_AGREEING_RUNS, _RUN_AGREEMENT_TOLERANCE = 6, 6, 1e-5
_MAX_SMALL_CLUSTER_UNITS = 30
_MAX_RUNS_PER_AGREEING_RUN = 4
_MAX_RUNS_SHARING_WORK = 4  # A population is sized for at least this share of the work limit.
# Data without groups has countless optima of nearly equal value. A gain resets the evidence only if
# it exceeds these fractions of the value, and of the median start's excess over the best value.
_MIN_SIGNIFICANT_GAIN, _MIN_GAIN_TO_SPREAD_RATIO = 1e-4, 0.1
_MIN_THREADED_OFFSPRING_COST_NS = 200_000
_RELATIVE_TOLERANCE = 1e-7  # Values that are this close are equal up to float32 rounding.
_SEEDING_BATCH_COUNT = 4

PYTHON_COST_PER_OFFSPRING_NS = 190_000  # If its steps are separate NumPy and kernel calls.


class LocalOptimum(NamedTuple):
    """A solution, each unit's contribution to its value, and the work done to compute it."""

    value: float
    representatives: Representatives
    labels: Ints
    unit_costs: Floats
    work_ns: float


class MemeticProblem(Protocol):
    """The operations that the memetic search needs."""

    @property
    def k(self) -> int:
        """The number of representatives."""

    @property
    def budget(self) -> SearchBudget:
        """The effort, seed and deadline."""

    def seed_pool(self, rng: np.random.Generator) -> Representatives:
        """Draw at least k representatives for an independent start."""

    def sample_representatives(
        self, unit_costs: Floats, sample_size: int, rng: np.random.Generator
    ) -> Representatives:
        """Draw new representatives with probability proportional to `unit_costs`."""

    def improve_pool(self, pool: Representatives, rng: np.random.Generator) -> LocalOptimum:
        """Reduce `pool` to k representatives, and descend to a local optimum."""


class SeedableProblem(MemeticProblem, Protocol):
    """The additional operations that `seed_candidate_pool` needs."""

    @property
    def weights(self) -> Floats:
        """The unit weights."""

    def compute_unit_costs(self, pool: Representatives) -> Floats:
        """Return each unit's weighted cost at its nearest member of `pool`."""


def run_memetic_search(
    problem: MemeticProblem,
    max_work_ns: float,
    initial_population: Sequence[LocalOptimum] = (),
    min_offspring_cost_ns: float = _MIN_THREADED_OFFSPRING_COST_NS,
) -> LocalOptimum:
    """Return the best solution once enough runs agree on it, or after `max_work_ns`.

    `min_offspring_cost_ns` only decides whether the first generation is threaded.
    """
    k, effort = problem.k, problem.budget.effort
    with progress.track_stage("Searching", max_work_ns) as advance:
        search = _Search(problem, max_work_ns, min_offspring_cost_ns, advance)
        best, agreement = search.run_population(list(initial_population)), 1
        has_small_clusters = len(best.labels) <= _MAX_SMALL_CLUSTER_UNITS * k
        run_count = _count_agreeing_runs(k) + has_small_clusters
        required_agreement = min(round(run_count * effort), _MAX_AGREEING_RUNS)
        for _ in range(_MAX_RUNS_PER_AGREEING_RUN * (required_agreement - 1)):
            if agreement >= required_agreement or search.is_finished:
                break
            result = search.run_population([])
            if abs(result.value - best.value) <= _RUN_AGREEMENT_TOLERANCE * best.value:
                agreement += 1
            elif result.value < best.value:
                agreement = 1
            best = result if result.value < best.value else best
    return best


def _count_agreeing_runs(k: int) -> int:
    return max(k // _CLUSTERS_PER_AGREEING_RUN, 1)


class _Search:
    """The random streams and the work count that the runs of one search share."""

    def __init__(
        self,
        problem: MemeticProblem,
        max_work_ns: float,
        mean_cost_ns: float,
        advance: progress.Advance,
    ) -> None:
        self._problem, self._max_work_ns, self._advance = problem, max_work_ns, advance
        self._rngs = [problem.budget.create_rng(slot) for slot in range(_OFFSPRING_PER_GENERATION)]
        self._mean_cost_ns, self._work_ns, self._offspring_count = mean_cost_ns, 0.0, 0
        self.is_finished = False

    def run_population(self, population: list[LocalOptimum]) -> LocalOptimum:
        """Add independent starts, recombine until the evidence suffices, and return the best."""
        k, budget = self._problem.k, self._problem.budget
        required_evidence = budget.effort * (_BASE_EVIDENCE + _EVIDENCE_PER_CLUSTER_PAIR * k**2)
        min_unanimous_count = _MIN_UNANIMOUS_OFFSPRING * max(budget.effort, 1)
        unanimity_is_faster = required_evidence > _AGREEING_START_EVIDENCE * min_unanimous_count
        start_values = [member.value for member in population]
        child_count, evidence, record_value = 0, 0, math.inf
        while True:
            size = self._get_population_size(required_evidence)
            # While distinct parents are too few, starts alternate with recombination.
            lacks_parents = len(population) < size and len(start_values) <= child_count
            is_seeding = len(start_values) < size or lacks_parents
            is_seeding |= len(population) == 1 and unanimity_is_faster
            offspring = self._run_generation([] if is_seeding else population)
            if is_seeding:
                start_values += [child.value for child in offspring]
            else:
                child_count += len(offspring)
            population = _select_survivors([*population, *offspring], size)
            value = population[0].value
            agreeing_evidence = _AGREEING_START_EVIDENCE if is_seeding else 1
            spread = statistics.median(start_values) - value
            if _is_significantly_lower(value + _MIN_GAIN_TO_SPREAD_RATIO * spread, record_value):
                evidence, record_value = -agreeing_evidence, value  # Omits the record itself.
            for child in offspring:
                evidence += 1 if _is_significantly_lower(value, child.value) else agreeing_evidence
            # Survivors have distinct values, so a single one means that all offspring agree.
            offspring_count = len(start_values) + child_count
            is_unanimous = len(population) == 1 and offspring_count >= min_unanimous_count
            is_exhausted = self._work_ns >= self._max_work_ns or budget.is_expired
            self.is_finished = is_unanimous or is_exhausted or value == 0
            if self.is_finished or evidence >= required_evidence:
                return population[0]

    def _get_population_size(self, required_evidence: float) -> int:
        """Return about the square root of the number of offspring that a run can expect."""
        run_count = min(_count_agreeing_runs(self._problem.k), _MAX_RUNS_SHARING_WORK)
        affordable_count = self._max_work_ns / self._mean_cost_ns / run_count
        offspring_count = min(affordable_count, 2 * required_evidence)
        return min(max(int(math.sqrt(offspring_count)), _MIN_POPULATION_SIZE), _MAX_POPULATION_SIZE)

    def _run_generation(self, parents: list[LocalOptimum]) -> list[LocalOptimum]:
        # The first two generations are halved, because one of them may exceed the work limit.
        rngs = self._rngs if self._offspring_count > 2 else self._rngs[: len(self._rngs) // 2]
        offspring = _generate_offspring(self._problem, parents, rngs, self._mean_cost_ns)
        generation_ns = sum(child.work_ns for child in offspring)
        self._work_ns += generation_ns
        self._offspring_count += len(offspring)
        self._mean_cost_ns = self._work_ns / self._offspring_count
        self._advance(generation_ns)
        return offspring


def get_seeding_batch_sizes(k: int) -> list[int]:
    """Return the sizes of the batches that make up a pool of about 2k seeds."""
    return [(k + 1) // 2] * _SEEDING_BATCH_COUNT


def seed_candidate_pool(problem: SeedableProblem, rng: np.random.Generator) -> Representatives:
    """Return about 2k representatives, oversampled in batches as in k-means||."""
    return sample_seeds(
        problem.weights,
        lambda unit_costs, sample_size: problem.sample_representatives(
            unit_costs, sample_size, rng
        ),
        problem.compute_unit_costs,
        get_seeding_batch_sizes(problem.k),
        problem.budget,
    )


class _OffspringTask(NamedTuple):
    parents: list[LocalOptimum]
    rng: np.random.Generator
    is_required: bool  # Otherwise the task is skipped after the deadline.


def _is_close(value: float, other_value: float) -> bool:
    return abs(value - other_value) <= _RELATIVE_TOLERANCE * value


def _is_significantly_lower(value: float, other_value: float) -> bool:
    return value < other_value * (1 - _MIN_SIGNIFICANT_GAIN)


def _select_survivors(solutions: list[LocalOptimum], size: int) -> list[LocalOptimum]:
    """Return the `size` best solutions with distinct values."""
    survivors: list[LocalOptimum] = []
    for solution in sorted(solutions, key=lambda solution: solution.value):
        if not survivors or not _is_close(solution.value, survivors[-1].value):
            survivors.append(solution)
    return survivors[:size]


def _generate_offspring(
    problem: MemeticProblem,
    parents: list[LocalOptimum],
    rngs: list[np.random.Generator],
    mean_cost_ns: float,
) -> list[LocalOptimum]:
    """Create one offspring for each generator. Restarts and costly offspring may run remotely."""
    tasks = [_OffspringTask(parents, rng, index == 0) for index, rng in enumerate(rngs)]
    remote = executor.get_executor_for_cost(mean_cost_ns) if parents else executor.get_executor()
    if remote:
        results = remote.map(_create_offspring, tasks, remote.share(problem))
        for rng, (_, remote_rng) in zip(rngs, results, strict=True):
            rng.bit_generator.state = remote_rng.bit_generator.state
    elif mean_cost_ns >= _MIN_THREADED_OFFSPRING_COST_NS:
        results = thread_pool.map_items(lambda task: _create_offspring(task, problem), tasks)
    else:
        results = [_create_offspring(task, problem) for task in tasks]
    return [child for child, _ in results if child is not None]


def _create_offspring(
    task: _OffspringTask, problem: MemeticProblem
) -> tuple[LocalOptimum | None, np.random.Generator]:
    parents, rng, is_required = task
    if not is_required and problem.budget.is_expired:
        return None, rng
    pool = _recombine_parents(problem, parents, rng) if parents else problem.seed_pool(rng)
    return problem.improve_pool(pool, rng), rng


def _recombine_parents(
    problem: MemeticProblem, parents: list[LocalOptimum], rng: np.random.Generator
) -> Representatives:
    """Return a pool: one parent after crossover or a deletion, and some new representatives."""
    parent_draw, index_draw, crossover_draw, addition_draw, deletion_draw = rng.random(5)
    index = int(parent_draw * len(parents))
    parent, mates = parents[index], parents[:index] + parents[index + 1 :]
    pool = parent.representatives
    added_count = 1 + int(addition_draw**2 * (2 + problem.k / 6))
    if mates and crossover_draw < _CROSSOVER_PROBABILITY:
        pool = np.concatenate([pool, mates[int(index_draw * len(mates))].representatives])
    elif deletion_draw < _DELETION_PROBABILITY:
        # Greedy reduction alone never removes a representative that is locally useful.
        deleted_index = int(index_draw * len(pool))
        pool = np.concatenate([pool[:deleted_index], pool[deleted_index + 1 :]])
    added = problem.sample_representatives(parent.unit_costs, added_count, rng)
    return np.concatenate([pool, added])
