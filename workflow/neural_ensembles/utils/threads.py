"""Run independent tasks in a thread pool. Results do not depend on the thread count."""

import os
import threading
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor

_THREAD_PREFIX = "neural-ensembles"

# Conversions in pandas and scikit-learn save and restore the process's warning filters. Concurrent
# conversions would leak temporary filters, so a fit holds this lock around them.
WARNING_FILTERS_LOCK = threading.RLock()


def get_thread_count() -> int:
    """Return `OMP_NUM_THREADS`, which Snakemake and joblib set for jobs, or else the core count."""
    if threading.current_thread().name.startswith(_THREAD_PREFIX):  # Pools do not nest.
        return 1
    limit = os.getenv("OMP_NUM_THREADS", "").partition(",")[0]
    return max(int(limit), 1) if limit.isdigit() else os.process_cpu_count() or 1


def map_threads[T, R](function: Callable[[T], R], items: Sequence[T]) -> list[R]:
    """Apply `function` to each item, and return the results in order."""
    worker_count = min(get_thread_count(), len(items))
    if worker_count < 2:
        return [function(item) for item in items]
    with ThreadPoolExecutor(worker_count, thread_name_prefix=_THREAD_PREFIX) as pool:
        return list(pool.map(function, items))
