import os
import re
import signal
import sys

from neural_ensembles.pipeline.job import Checkpoint


def test_same_command_resumes_after_any_kind_of_interruption(pipeline, reference):
    pipeline.program = [sys.executable, "-m", "neural_ensembles.cli"]
    parts = pipeline.results / "flows/canada/parts"

    def count_checkpoint_entries():
        return sum(len(Checkpoint(path)) for path in parts.glob(".*.checkpoint"))

    def parse_resumed_count():
        return int(re.search(r"resuming with (\d+)", pipeline.output)[1])

    with pipeline.start_run(reference.FLOWS, **reference.settings) as run:
        pipeline.wait_until(count_checkpoint_entries, run)
        os.killpg(run.pid, signal.SIGINT)
        run.join()
    assert "It was interrupted" in pipeline.output
    entry_count = count_checkpoint_entries()

    with pipeline.start_run(reference.FLOWS, **reference.settings) as run:
        pipeline.wait_until(lambda: count_checkpoint_entries() > entry_count, run)
        os.killpg(run.pid, signal.SIGKILL)
    assert parse_resumed_count() == entry_count
    assert not [*parts.glob("3x2-evolved.csv"), *parts.glob("3x2-generations.csv")]
    entry_count = count_checkpoint_entries()
    assert "--unlock" in pipeline(reference.FLOWS, expect_success=False, **reference.settings)
    pipeline(reference.FLOWS, "--unlock", **reference.settings)

    # Only Snakemake is stopped, so that it never records the job's completion.
    with pipeline.start_run(reference.FLOWS, **reference.settings) as run:
        pipeline.wait_until(lambda: count_checkpoint_entries() > entry_count, run)
        os.kill(run.pid, signal.SIGSTOP)
        pipeline.wait_until((parts / "3x2-evolved.csv").exists, run)
    assert parse_resumed_count() == entry_count
    generations = "results/flows/canada/parts/3x2-generations.csv"
    reference.assert_same_files(pipeline, generations)

    pipeline(reference.FLOWS, "--unlock", **reference.settings)
    pipeline(reference.FLOWS, **reference.settings)
    reference.assert_same_files(pipeline, reference.FLOWS, generations)
    assert not [*pipeline.results.rglob(".*")]


def test_divergence_fails_run_with_its_cause(pipeline, reference):
    settings = reference.settings
    settings["flows"] |= {"lams": [1e38], "training": {"rate": 1e30, "epochs": 64}}
    part = "results/flows/canada/parts/3x2-fixed.csv"
    output = pipeline(part, expect_success=False, **settings)
    assert "train_ncl_fixed_lambda canada 3 2 failed: Training diverged" in output
    assert not (pipeline.directory / part).exists()
