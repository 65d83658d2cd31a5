"""The time of `explain` by column count, and the memory of `fit` for each row and class.

Run `python -m benchmarks.growth`.
"""

import time
import tracemalloc

import numpy as np

from neural_ensembles import NCLClassifier, NCLRegressor, explain

ROW_COUNT, CLASS_COUNT = 20_000, 200


def time_explain(column_count: int) -> float:
    """Return the CPU seconds of the fastest of three explanations of one row."""
    X = np.random.default_rng(0).normal(size=(500, column_count))
    model = NCLRegressor(epochs=1, random_state=0).fit(X, X[:, 0] * X[:, 1])
    durations = []
    for _ in range(3):
        start = time.process_time()
        explain(model, X[:1])
        durations.append(time.process_time() - start)
    return min(durations)


def measure_bytes_per_row_and_class() -> float:
    X, y = np.random.default_rng(0).normal(size=(ROW_COUNT, 2)), np.arange(ROW_COUNT) % CLASS_COUNT
    NCLClassifier().fit(X[:100], y[:100] % 3)  # loads the kernels
    tracemalloc.start()
    NCLClassifier(epochs=1, random_state=0).fit(X, y)
    _, peak_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    return peak_bytes / (ROW_COUNT * CLASS_COUNT)


def main() -> None:
    narrow, wide = time_explain(100), time_explain(1000)
    print(
        f"explain: {narrow:.2f} s with 100 columns, {wide:.2f} s with 1,000 ({wide / narrow:.1f}×)"
    )
    print(f"fit: {measure_bytes_per_row_and_class():.1f} bytes for each row and class")


if __name__ == "__main__":
    main()
