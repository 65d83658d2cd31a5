"""Time the first fit, and the first prediction from a saved model, each in a new process.

python -m benchmarks.startup
"""

import os
import resource
import subprocess
import sys
import tempfile
import time

SETUP = """
import numpy as np, pandas as pd, neural_ensembles as ne
rng = np.random.default_rng(0)
X = pd.DataFrame(rng.normal(size=(1000, 3)), columns=["a", "b", "c"])
X["region"] = rng.integers(60, size=1000).astype(str) + "th"
y = X.a * X.b + (X.region < "3") + rng.normal(0, 0.3, 1000)
"""
TASKS = {
    "fit": "ne.save(ne.NCLRegressor(random_state=0).fit(X, y), {path!r})",
    "load and predict": "ne.load({path!r}).predict(X)",
}


def measure_process(code: str, cache_directory: str) -> tuple[float, float]:
    """Return the wall and CPU seconds of a new interpreter that runs `code`, imports included."""
    environment = os.environ | {"NUMBA_CACHE_DIR": cache_directory, "OMP_NUM_THREADS": "1"}
    before, start = resource.getrusage(resource.RUSAGE_CHILDREN), time.perf_counter()
    subprocess.run([sys.executable, "-c", code], env=environment, check=True)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    cpu_seconds = after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime
    return time.perf_counter() - start, cpu_seconds


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as directory:
        for name, task in TASKS.items():
            code = SETUP + task.format(path=f"{directory}/model.npz")
            for cache_state in ("empty", "filled"):
                seconds, cpu_seconds = measure_process(code, f"{directory}/{name}")
                print(f"{name}, {cache_state} cache: {seconds:.1f} s, {cpu_seconds:.1f} s of CPU")
