"""The wall time of the default pipeline on two cores and on one."""

import shutil
import subprocess
import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path

from benchmarks.harness import Record, measure_seconds


def time_default_runs(output_directory: Path, mirror: Path | None) -> Iterator[Record]:
    for core_count in (2, 1):
        run_directory = output_directory / f"cores-{core_count}"
        shutil.rmtree(run_directory, ignore_errors=True)
        run_directory.mkdir()
        option = f"--cores={core_count}"
        command = [sys.executable, "-m", "neural_ensembles.cli", option, "--config", "offline=true"]
        if mirror:
            command.append(f"mirror={mirror.resolve()}")
        with (run_directory / "snakemake.log").open("w") as log:
            run = partial(subprocess.run, command, cwd=run_directory, stderr=log, check=True)
            seconds = measure_seconds(run)
        labels = {"group": "whole run", "case": "default", "implementation": option}
        yield labels | {"seconds": seconds, "error": float("nan")}
