"""The Slurm profile, with mock Slurm commands."""

import os
import shutil
import subprocess

import pytest
import yaml

from neural_ensembles.pipeline.installation import WORKFLOW_DIRECTORY

PROFILE = WORKFLOW_DIRECTORY / "profiles/slurm"
FAILURE_STATES = [
    "BOOT_FAIL",
    "CANCELLED",
    "CANCELLED by 1000",
    "DEADLINE",
    "FAILED",
    "NODE_FAIL",
    "OUT_OF_MEMORY",
    "PREEMPTED",
    "TIMEOUT",
]
UNKNOWN_JOB = "echo 'slurm_load_jobs error: Invalid job id specified' >&2; exit 1"
NO_ACCOUNTING = "echo 'Slurm accounting storage is disabled' >&2; exit 1"


def write_commands(directory, **bodies):
    for name, body in bodies.items():
        (directory / name).write_text(f"#!/bin/sh\n{body}\n")
        (directory / name).chmod(0o755)


def get_status(directory, **bodies):
    write_commands(directory, **bodies)
    command = yaml.safe_load((PROFILE / "profile.yaml").read_text())["cluster-generic-status-cmd"]
    environment = {"PATH": f"{directory}:{os.defpath}"}
    return subprocess.check_output(f"{command} '12'", shell=True, env=environment, text=True)


@pytest.mark.parametrize("state", FAILURE_STATES)
def test_reports_failure_state_from_either_command(tmp_path, state):
    assert get_status(tmp_path, squeue=f"echo {state}", sacct=NO_ACCOUNTING) == "failed\n"
    assert get_status(tmp_path, squeue=UNKNOWN_JOB, sacct=f"echo {state}") == "failed\n"


@pytest.mark.parametrize(
    ("squeue", "sacct", "expected"),
    [
        ("echo PENDING", NO_ACCOUNTING, "running"),
        ("echo COMPLETING", "echo COMPLETED", "running"),
        ("echo 'slurm_load_jobs error: Socket timed out' >&2; exit 1", NO_ACCOUNTING, "running"),
        ("echo 'squeue: warning: deprecated option' >&2; echo COMPLETED", NO_ACCOUNTING, "success"),
        (UNKNOWN_JOB, "echo COMPLETED", "success"),
        (UNKNOWN_JOB, "echo RUNNING", "success"),
        (UNKNOWN_JOB, NO_ACCOUNTING, "success"),
        ("true", NO_ACCOUNTING, "success"),
    ],
)
def test_reports_running_only_while_job_may_be_queued(tmp_path, squeue, sacct, expected):
    assert get_status(tmp_path, squeue=squeue, sacct=sacct) == f"{expected}\n"


def test_run_ends_when_accounting_reports_cancellation(pipeline):
    shutil.copytree(PROFILE, pipeline.directory / "my profile")
    write_commands(
        pipeline.directory, sbatch="echo 12", squeue=UNKNOWN_JOB, sacct="echo CANCELLED by 1000"
    )
    (pipeline.directory / "Snakefile").write_text(
        "rule make:\n output: 'made'\n resources: mem_mb=1, runtime=1\n shell: 'touch made'\n"
    )
    pipeline.root = pipeline.directory
    pipeline.environment["PATH"] = f"{pipeline.directory}:{os.environ['PATH']}"
    options = "--directory=elsewhere", "--seconds-between-status-checks=1", "--retries=0"
    output = pipeline("--profile=my profile", *options, expect_success=False)
    assert "Cluster job 12 ended as CANCELLED by 1000." in output
