"""Run partita and each baseline in a separate process, and format the comparison."""

import importlib
import os
import pickle
import resource
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple

_NOISE_FACTOR, _IMPORT_SECONDS, _LONG_RUN_SECONDS = 1.25, 2, 25
_MIN_TOTAL_SECONDS = 0.5
_ROOT = Path(__file__).parents[1]
# `make benchmark` installs the baselines that have no build for Python 3.15 here.
_FALLBACK_PYTHON = Path(os.environ.get("PARTITA_BASELINE_PYTHON", _ROOT / ".venv-3.14/bin/python"))


class Unavailable(Exception):
    """A data set or a baseline is not on this machine."""


def require_r_package(name: str) -> None:
    """Raise `Unavailable` unless R and its package `name` are installed."""
    command = ["Rscript", "-e", f"library({name})"]
    if not shutil.which("Rscript") or subprocess.run(command, capture_output=True).returncode:
        raise Unavailable(f"R or its package {name} is not installed")


class Timed(NamedTuple):
    """For a side that keeps its own time, such as an R script that must not count R's start."""

    answer: Any
    seconds: float


def time_call(function: Callable[..., Any], *arguments: Any) -> Timed:
    """Time one call, without the preparation that precedes it."""
    start = time.perf_counter()
    answer = function(*arguments)
    return Timed(answer, time.perf_counter() - start)


@dataclass
class Job:
    """Each side takes what `data()` made, imports its own library, and returns a small answer."""

    name: str
    data: Callable[[], Any]
    ours: Callable[[Any], Any]
    baselines: dict[str, Callable[[Any], Any]] = field(default_factory=dict)
    # Judges our answer and the baselines': whether ours is at least as good, and a remark.
    check: Callable[[Any, dict[str, Any]], tuple[bool, str]] | None = None
    ratio: float | None = None  # The target: so many times as fast as the fastest baseline.
    seconds: float | None = None  # The target: at most so long.
    mebibytes: float | None = None  # The target: at most so much peak memory.
    beside: tuple[str, ...] = ()  # Baselines that are reported, but do not set the ratio.


class Run(NamedTuple):
    """The best time of one side, and the peak memory of its whole process."""

    answer: Any
    seconds: float
    mebibytes: float


def list_jobs(area: str) -> list[Job]:
    """The jobs of one module of `benchmarks.jobs`."""
    return list(importlib.import_module(f"benchmarks.jobs.{area}").iter_jobs())


def _get_peak_mebibytes() -> float:
    status = Path("/proc/self/status")
    if status.exists():  # On Linux, ru_maxrss would inherit the parent's peak.
        return int(status.read_text().split("VmHWM:")[1].split()[0]) / 2**10
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20


def measure_side(area: str, name: str, baseline: str | None, best_seconds: float) -> Run:
    job = next(job for job in list_jobs(area) if job.name == name)
    side, data = job.baselines[baseline] if baseline else job.ours, job.data()
    times: list[float] = []
    while len(times) < 2 or sum(times[1:]) < _MIN_TOTAL_SECONDS:
        answer = None  # Freed first, so that two answers never add up in the peak.
        system, start = os.times().system, time.perf_counter()
        answer = side(data)
        times.append(time.perf_counter() - start)
        if isinstance(answer, Timed):
            answer, times[-1] = answer
        # A first run also pays for imports and fresh memory. One that is beaten even without those
        # is not repeated, and nor is one so long that they hardly count.
        warm = times[-1] - (os.times().system - system)
        if warm > min(_NOISE_FACTOR * best_seconds + _IMPORT_SECONDS, _LONG_RUN_SECONDS):
            break
    return Run(answer, min(times), _get_peak_mebibytes())


def run_side(area: str, job: Job, baseline: str | None, best_seconds: float = float("inf")) -> Run:
    """Measure partita (`baseline=None`) or a baseline, in the first Python that can import it."""
    for python in filter(Path.exists, (Path(sys.executable), _FALLBACK_PYTHON)):
        with tempfile.NamedTemporaryFile() as output:
            request = pickle.dumps((area, job.name, baseline, best_seconds))
            command = [str(python), "-m", "benchmarks.worker", output.name]
            subprocess.run(command, input=request, cwd=_ROOT, check=True)
            result = pickle.load(output)
        if isinstance(result, Run):
            return result
        if not isinstance(result, ModuleNotFoundError):
            break
    raise Unavailable(str(result))


HEADER = (
    "| Job | partita | Peak MiB | Baselines (peak MiB) | Ratio | Target | Answer |\n"
    "|---|--:|--:|---|--:|---|---|"
)


def run_job(area: str, job: Job, with_baselines: bool) -> tuple[str, bool]:
    """One row of the table, and whether our answer passed its check."""
    ours, baselines, best = run_side(area, job, None), {}, float("inf")
    for name in job.baselines if with_baselines else ():
        baselines[name] = run_side(area, job, name, 0 if name in job.beside else best)
        best = best if name in job.beside else min(best, baselines[name].seconds)
    passed, remark = True, ""
    if job.check and (with_baselines or not job.baselines):
        passed, remark = job.check(
            ours.answer, {name: run.answer for name, run in baselines.items()}
        )
    ratio = best / ours.seconds
    targets = [
        (job.ratio, f"{job.ratio}x", ratio >= (job.ratio or 0)),
        (job.seconds, f"{job.seconds} s", ours.seconds <= (job.seconds or 0)),
        (job.mebibytes, f"{job.mebibytes} MiB", ours.mebibytes <= (job.mebibytes or 0)),
    ]
    cells = [
        job.name,
        _format_duration(ours.seconds),
        f"{ours.mebibytes:.0f}",
        ", ".join(
            f"{n} {_format_duration(r.seconds)} ({r.mebibytes:.0f})" for n, r in baselines.items()
        ),
        f"{ratio:.{1 if ratio >= 1 else 2}f}x" if baselines and ratio < float("inf") else "",
        ", ".join(text if met else f"{text} **missed**" for goal, text, met in targets if goal),
        remark if passed else f"**worse**: {remark}",
    ]
    return f"| {' | '.join(cells)} |", passed


def _format_duration(seconds: float) -> str:
    return f"{seconds:.3g} s" if seconds >= 1 else f"{1000 * seconds:.3g} ms"
