"""Time implementations, each in a new process that is pinned to one core."""

import os
import resource
import sys
import time
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from multiprocessing import get_context
from multiprocessing.queues import SimpleQueue as ProcessQueue
from queue import SimpleQueue
from typing import Any, NamedTuple

WORKER_ENVIRONMENT = {
    "OMP_NUM_THREADS": "1",
    "OPENBLAS_NUM_THREADS": "1",
    "MKL_NUM_THREADS": "1",
    "PYTHONWARNINGS": "ignore",
}
MIN_REPEAT_SECONDS = 2.0  # the total time of the calls after the first
MAX_REPEATED_CALL_SECONDS = 10.0  # a slower first call is not repeated

# An implementation does its setup, untimed, and returns the timed work, which returns its error.
type Work = Callable[[], float]
type Implementation = Callable[..., Work]
type Record = dict[str, Any]


class Case(NamedTuple):
    """The first implementation is ours. Ratios are averaged over the cases of a `group`."""

    group: str
    name: str
    implementations: dict[str, Implementation]
    settings: dict[str, Any]  # keyword arguments of each implementation


class Measurement(NamedTuple):
    first_seconds: float
    seconds: float  # of the fastest call
    peak_mb: float
    error: float


def run_cases(cases: Iterable[Case], worker_count: int) -> Iterator[Record]:
    """Yield a record for each case and implementation. A case runs on a single core."""
    os.environ.update(WORKER_ENVIRONMENT)
    free_cores: SimpleQueue[int] = SimpleQueue()
    for core_index in range(worker_count):
        free_cores.put(core_index)

    def run_case(case: Case) -> list[Record]:
        core_index, records = free_cores.get(), []
        try:
            for name, implementation in case.implementations.items():
                context = get_context("spawn")
                with ProcessPoolExecutor(1, context, _pin_to_core, (core_index,)) as process:
                    result = process.submit(_measure_work, implementation, case.settings).result()
                labels = {"group": case.group, "case": case.name, "implementation": name}
                records.append(labels | result._asdict())
                print(case.name, name, f"{result.seconds:.3g} s", file=sys.stderr)
        finally:
            free_cores.put(core_index)
        return records

    with ThreadPoolExecutor(worker_count) as pool:
        for records in pool.map(run_case, cases):
            yield from records


def make_pinned_pool(worker_count: int) -> ProcessPoolExecutor:
    """Return a pool whose processes are each pinned to a different core."""
    os.environ.update(WORKER_ENVIRONMENT)
    context = get_context("spawn")
    free_cores = context.SimpleQueue()
    for core_index in range(worker_count):
        free_cores.put(core_index)
    return ProcessPoolExecutor(worker_count, context, _pin_to_free_core, (free_cores,))


def measure_seconds(function: Callable[[], object]) -> float:
    """Return the wall time of one call."""
    start = time.perf_counter()
    function()
    return time.perf_counter() - start


def _pin_to_core(core_index: int) -> None:
    """Set the CPU affinity, and redirect stdout to stderr, so that stdout has only the results."""
    os.sched_setaffinity(0, [sorted(os.sched_getaffinity(0))[core_index]])
    os.dup2(sys.stderr.fileno(), sys.stdout.fileno())


def _pin_to_free_core(free_cores: ProcessQueue) -> None:
    _pin_to_core(free_cores.get())


def _measure_work(implementation: Implementation, settings: dict[str, Any]) -> Measurement:
    work, errors = implementation(**settings), []
    first_seconds = measure_seconds(lambda: errors.append(work()))
    repeats: list[float] = []
    while first_seconds < MAX_REPEATED_CALL_SECONDS and sum(repeats) < MIN_REPEAT_SECONDS:
        repeats.append(measure_seconds(work))
    peak_mb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024
    return Measurement(first_seconds, min([first_seconds, *repeats]), peak_mb, float(errors[0]))
