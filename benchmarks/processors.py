"""Measure how results change when Numba and NumPy are restricted to an older x86-64 processor.

python benchmarks/processors.py [KEY=VALUE ...]    such as mirror=DIRECTORY offline=true
"""

import os
import subprocess
import sys
from pathlib import Path

import pandas as pd

OUTPUT_DIRECTORY = Path("results/processors")
AVX512 = "X86_V4 AVX512_ICL AVX512_SPR"
# Numba's name for each processor, and the NumPy features to disable for it.
OLDER_CPUS = {"x86-64-v3": AVX512, "x86-64": f"X86_V3 {AVX512}"}
# Each file's score column, and the column that groups its means.
FILES = {
    "flows/austria/parts/4x4-fixed.csv": ("test_arv", "lam"),
    "flows/canada/parts/4x4-evolved.csv": ("test_arv", "source"),
    "selection/iris/trials.csv": ("test_error", "method"),
    "selection/cancer/trials.csv": ("test_error", "method"),
    "selection/glass/trials.csv": ("test_error", "method"),
}


def run_pipeline(name: str, **environment: str) -> dict[str, pd.DataFrame]:
    paths = {file: OUTPUT_DIRECTORY / name / file for file in FILES}
    command = [sys.executable, "-m", "neural_ensembles.cli", *map(str, paths.values())]
    command += ["--quiet=all", "--cores=1", "--config", f"results={OUTPUT_DIRECTORY / name}"]
    command += sys.argv[1:]
    command.append("selection={methods: [bp, bagging, adaboost, gasen, csen]}")
    subprocess.run(command, env=os.environ | environment, check=True)
    return {file: pd.read_csv(path) for file, path in paths.items()}


def compare_trials(
    native: pd.DataFrame, older: pd.DataFrame, score: str, group: str
) -> dict[str, float]:
    change = older[score] - native[score]
    shift = change.groupby(native[group]).mean().abs()
    return {
        "trials": len(native),
        "changed": (change != 0).sum(),
        "max trial change": change.abs().max(),
        "max mean change": shift.max(),
        "in standard errors": (shift / native.groupby(group)[score].sem()).max(),
    }


if __name__ == "__main__":
    native = run_pipeline("native")
    for name, disabled in OLDER_CPUS.items():
        older = run_pipeline(
            name, NUMBA_CPU_NAME=name, NUMBA_CPU_FEATURES="", NPY_DISABLE_CPU_FEATURES=disabled
        )
        rows = {file: compare_trials(native[file], older[file], *FILES[file]) for file in FILES}
        print(name, pd.DataFrame(rows).T.to_string(float_format="{:.3g}".format), sep="\n")
