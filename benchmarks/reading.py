"""Time and peak memory of `read_table` and `pandas.read_csv`: `python -m benchmarks.reading`.

Each read runs in a separate process, after a warm-up read that loads the libraries. Needs Linux.
"""

import re
import time
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from multiprocessing import get_context
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
import pyarrow as pa
from pyarrow import csv

from neural_ensembles import read_table

# (rows, columns). Each shape is written with numeric columns only, and with mixed types.
SHAPES = ((300_000, 20), (1_000_000, 20), (200, 5_000))
REPEAT_COUNT = 2
READERS = {"read_table": read_table, "pandas.read_csv": pd.read_csv}


@dataclass(frozen=True)
class Cost:
    table: str
    reader: str
    seconds: float
    cpu_seconds: float
    peak_megabytes: int


def make_mixed_column(index: int, row_count: int, rng: np.random.Generator) -> pa.Array:
    """Of 20 columns, 10 are amounts with missing values, 5 counts, 4 levels and 1 dates."""
    if index % 20 < 10:
        amounts = rng.lognormal(5, 1, row_count).round(2)
        return pa.array(amounts, mask=rng.random(row_count) < 0.05)
    if index % 20 < 15:
        return pa.array(rng.poisson(30, row_count))
    if index % 20 < 19:
        return pa.array(rng.choice(["north", "south", "east", "west"], row_count))
    return pa.array(np.datetime64("2015-01-01") + rng.integers(3000, size=row_count))


def write_tables(directory: Path, row_count: int, column_count: int) -> Iterator[Path]:
    rng = np.random.default_rng(0)
    tables = {
        "numbers": [rng.normal(size=row_count) for _ in range(column_count)],
        "mixed": [make_mixed_column(index, row_count, rng) for index in range(column_count)],
    }
    for name, columns in tables.items():
        path = directory / f"{name}-{row_count}x{column_count}.csv"
        csv.write_csv(pa.table(columns, [f"x{index}" for index in range(column_count)]), path)
        yield path


def measure_cost(reader: str, path: Path, warm_up_path: Path) -> Cost:
    READERS[reader](warm_up_path)
    start, cpu_start = time.perf_counter(), time.process_time()
    table = READERS[reader](path)
    seconds, cpu_seconds = time.perf_counter() - start, time.process_time() - cpu_start
    assert table.shape in SHAPES
    (peak,) = re.findall(r"VmHWM:\s+(\d+)", Path("/proc/self/status").read_text())
    return Cost(path.stem, reader, seconds, cpu_seconds, int(peak) // 1000)


def main() -> None:
    executor = ProcessPoolExecutor(1, get_context("spawn"), max_tasks_per_child=1)
    with TemporaryDirectory() as directory, executor:
        _, warm_up_path = write_tables(Path(directory), 50, 20)
        costs = [
            executor.submit(measure_cost, reader, path, warm_up_path).result()
            for shape in SHAPES
            for path in write_tables(Path(directory), *shape)
            for reader in [*READERS] * REPEAT_COUNT
        ]
    best = pd.DataFrame(costs).groupby(["table", "reader"], sort=False).min()
    ratios = best / best.groupby("table").transform("last")
    print(
        best.assign(ratio=ratios["seconds"], cpu_ratio=ratios["cpu_seconds"]).round(2).to_string()
    )


if __name__ == "__main__":
    main()
