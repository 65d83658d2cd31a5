"""Time to score 3,000 rows from a saved model, start-up included: `python -m benchmarks.scoring`.

The command runs the library in a Snakemake job, so the other two cases are its lower bound.
"""

import os
import subprocess
import sys
import time
from pathlib import Path
from tempfile import TemporaryDirectory

import pandas as pd

from benchmarks.tables import make_friedman
from neural_ensembles import NCLRegressor, save

REPEAT_COUNT = 4  # the first fills the caches
EMPTY_WORKFLOW = "rule run_nothing:\n    script: 'empty.py'\n"
PREDICT = "import neural_ensembles as ne; ne.load('model.npz').predict(ne.read_table('new.csv'))"
SETTINGS = ["model=model.npz", "predict=new.csv", "offline=true"]
ARGUMENTS_BY_CASE = {
    "command": ["-m", "neural_ensembles.cli", "--forceall", "--config", *SETTINGS],
    "library": ["-c", PREDICT],
    "Snakemake, one empty script": ["-m", "snakemake", "--cores=1"],
}


def write_inputs(directory: Path) -> None:
    X, y = make_friedman(3000)
    table = pd.DataFrame(X).add_prefix("x")
    table.to_csv(directory / "new.csv", index=False)
    save(NCLRegressor(random_state=0).fit(table, y), directory / "model.npz")
    (directory / "Snakefile").write_text(EMPTY_WORKFLOW)
    (directory / "empty.py").touch()


def time_case(case: str, directory: Path) -> dict[str, object]:
    command = [sys.executable, *ARGUMENTS_BY_CASE[case]]
    start, cpu_start = time.perf_counter(), sum(os.times()[2:4])
    subprocess.run(command, cwd=directory, check=True, capture_output=True)
    seconds, cpu_seconds = time.perf_counter() - start, sum(os.times()[2:4]) - cpu_start
    return {"case": case, "seconds": seconds, "cpu_seconds": cpu_seconds}


def main() -> None:
    with TemporaryDirectory() as name:
        write_inputs(directory := Path(name))
        times = [time_case(case, directory) for case in [*ARGUMENTS_BY_CASE] * REPEAT_COUNT]
    print(pd.DataFrame(times).groupby("case").min().round(2))


if __name__ == "__main__":
    main()
