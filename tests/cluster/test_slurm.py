import os
import re
import subprocess

import numpy as np
import pandas as pd
import pytest

from neural_ensembles.pipeline.installation import WORKFLOW_DIRECTORY

pytestmark = pytest.mark.skipif(
    "PRIVATE_SLURM" not in os.environ, reason="needs Slurm: .ci/with-slurm ./run test"
)
SLURM_OPTIONS = (
    "--profile",
    WORKFLOW_DIRECTORY / "profiles/slurm",
    "--seconds-between-status-checks=1",
    "--cores=2",
)


def list_jobs(pipeline, columns, states="all"):
    """Return the `columns` of each job that was submitted from the pipeline's directory."""
    command = ["squeue", "--noheader", "--sort=i", f"--states={states}", f"--format=%Z|{columns}"]
    lines = subprocess.check_output(command, text=True).splitlines()
    rows = [line.split("|") for line in lines]
    return [row[1:] for row in rows if row[0] == str(pipeline.directory)]


def test_only_training_jobs_are_submitted_and_results_match_local_run(pipeline, reference):
    targets = reference.FLOWS, reference.SELECTION
    pipeline(*targets, *SLURM_OPTIONS, **reference.settings)
    reference.assert_same_files(pipeline, *targets)
    rules = [name for [name] in list_jobs(pipeline, "%j")]
    assert sorted(rules) == [
        "compare_csen_selection",
        "evolve_lambda_ifep",
        "train_ncl_fixed_lambda",
    ]


def test_cancelled_job_is_reported_and_retried_with_doubled_resources(pipeline, reference):
    part = "results/flows/canada/parts/3x2-fixed.csv"
    with pipeline.start_run(part, *SLURM_OPTIONS, **reference.settings) as run:
        [[job_id]] = pipeline.wait_until(
            lambda: list_jobs(pipeline, "%i", "running"), run, interval=0.5
        )
        subprocess.run(["scancel", job_id], check=True)
        run.join(timeout=300)
        assert run.exitcode == 0, pipeline.output
    assert re.search(rf"job '?{job_id}\b.*CANCELLED", pipeline.output)
    reference.assert_same_files(pipeline, part)
    requests = [
        (parse_megabytes(memory), parse_minutes(time))
        for memory, time in list_jobs(pipeline, "%m|%l")
    ]
    assert requests[1:] == [(2 * requests[0][0], 2 * requests[0][1])]


def test_study_reserves_several_cpus(pipeline):
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(80, 2)), columns=["area", "age"])
    table.assign(price=3 * table["area"]).to_csv(pipeline.directory / "houses.csv", index=False)
    pipeline(*SLURM_OPTIONS, "--local-cores=1", data="houses.csv", target="price")
    assert dict(list_jobs(pipeline, "%j|%C"))["study_fit"] == "2"
    assert (pipeline.results / "studies/houses-price/model.npz").exists()


def parse_megabytes(text):
    return float(text[:-1]) * {"M": 1, "G": 1024}[text[-1]]


def parse_minutes(text):
    *hours, minutes, _ = map(int, text.split(":"))
    return 60 * sum(hours) + minutes
