"""Rerun triggers, tested on the real `common.smk` with trivial rules."""

import os
import re
import shutil

import pytest

RULES = """
from neural_ensembles.pipeline.digests import UserFile

rule copy_table:
    input:
        signature=sign_job("copy_table"),
    output:
        "<results>/part-{index}.csv",
    log:
        "<results>/logs/part-{index}.log",
    params:
        table=UserFile.from_setting("data", "rows {1}.csv"),
        folds=config["study"]["folds"],
        repeats=config["study"]["repeats"],
        code=digest_script("copy_table.py"),
    script:
        "../scripts/copy_table.py"

use rule gather_ncl_trials as gather_parts with:
    input:
        trials=expand("<results>/part-{index}.csv", index=range(config["study"]["jobs"])),
        signature=sign_job("gather_parts"),
    output:
        trials="<results>/gathered.csv",
    log:
        "<results>/logs/gathered.log",
"""
SCRIPT = """
import shutil
from neural_ensembles.pipeline.job import run_job

def import_library():
    import numpy

with run_job() as job:
    shutil.copy(job.params.table.path, job.output[0])
"""
STUDY = {"folds": 3, "repeats": 5, "jobs": 2}
BOTH_RULES = {"copy_table", "gather_parts"}


def run_workflow(pipeline, *arguments, **study):
    """Return the names of the rules that ran, or would run."""
    output = pipeline("gather_parts", *arguments, study=STUDY | study)
    return set(re.findall(r"(?m)^(?:local)?rule (\w+):", output))


@pytest.fixture(scope="module")
def first_run(shared_pipeline):
    workflow = shared_pipeline.copy_project() / "workflow"
    with (workflow / "rules/ncl.smk").open("a") as file:
        file.write(RULES)
    (workflow / "scripts/copy_table.py").write_text(SCRIPT)
    (shared_pipeline.directory / "rows {1}.csv").write_text("x\nnewer\n")
    assert run_workflow(shared_pipeline) == BOTH_RULES
    return shared_pipeline


@pytest.fixture
def finished_run(first_run, pipeline):
    """A private copy of the finished run and of its project."""
    shutil.copytree(first_run.directory, pipeline.directory, dirs_exist_ok=True)
    pipeline.root = pipeline.directory / "project"
    return pipeline


@pytest.fixture
def without_metadata(finished_run):
    shutil.rmtree(finished_run.directory / ".snakemake")
    return finished_run


def test_older_table_of_same_size_reruns(without_metadata):
    (table := without_metadata.directory / "rows {1}.csv").write_text("x\nolder\n")
    os.utime(table, (1, 1))
    assert run_workflow(without_metadata) == BOTH_RULES
    assert (without_metadata.results / "gathered.csv").read_text() == "x\nolder\nolder\n"


def test_swapped_settings_rerun(without_metadata):
    assert run_workflow(without_metadata, "-n", folds=5, repeats=3) == BOTH_RULES


def test_removed_input_reruns_only_its_consumer(without_metadata):
    assert run_workflow(without_metadata, "-n", jobs=1) == {"gather_parts"}


def test_edit_of_imported_module_reruns_and_of_another_does_not(without_metadata):
    for module, expected in ("datasets/readers.py", set()), ("utils/files.py", BOTH_RULES):
        with (without_metadata.root / "workflow/neural_ensembles" / module).open("a") as file:
            file.write("EDITED = True\n")
        assert run_workflow(without_metadata, "-n") == expected


def test_new_numerical_library_version_reruns(without_metadata):
    record = without_metadata.directory / "site/numpy-99.dist-info/METADATA"
    record.parent.mkdir(parents=True)
    record.write_text("Name: numpy\nVersion: 99\n")
    without_metadata.environment["PYTHONPATH"] = str(record.parents[1])
    assert run_workflow(without_metadata, "-n") == BOTH_RULES


def test_reinstall_and_dry_run_with_other_settings_rerun_nothing(finished_run):
    for path in finished_run.root.rglob("*"):
        path.touch()
    assert run_workflow(finished_run, "-n", folds=4) == BOTH_RULES
    assert run_workflow(finished_run, "-n") == set()


def test_results_replaced_from_another_working_directory_rerun(finished_run):
    metadata = finished_run.directory / ".snakemake"
    saved_metadata = finished_run.directory / "saved"
    metadata.rename(saved_metadata)
    run_workflow(finished_run, folds=4)
    shutil.rmtree(metadata)
    saved_metadata.rename(metadata)
    assert run_workflow(finished_run, "-n") == BOTH_RULES


def test_forcing_one_rule_deletes_no_other_file(finished_run):
    (finished_run.results / "notes.txt").write_text("mine")
    files = set(finished_run.results.rglob("*"))
    gathered_mtime = (finished_run.results / "gathered.csv").stat().st_mtime_ns
    assert run_workflow(finished_run, "-R", "copy_table", "--until", "copy_table") == {"copy_table"}
    assert set(finished_run.results.rglob("*")) == files
    assert (finished_run.results / "gathered.csv").stat().st_mtime_ns == gathered_mtime
