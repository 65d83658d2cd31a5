import pytest

RULE = """
rule probe:
    input:
        signature=sign_job("probe"),
    output:
        one="outputs/one.txt",
        many=["outputs/a.txt", "outputs/b.txt"],
    log:
        "<results>/logs/probe.log",
    resources:
        **make_resources(mem_mb=100, minutes=3),
    params:
        code=digest_script("probe.py"),
    script:
        "../scripts/probe.py"
"""
SCRIPT = """
import errno, os, signal, sys
from pathlib import Path
from neural_ensembles.pipeline import job as runtime

runtime.PROGRESS_INTERVAL_SECONDS = 0
with runtime.run_job() as job:
    for path in (job.output.one, *job.output.many):
        path.write_text("written")
    assert not Path("outputs/one.txt").exists()
    {body}
"""
PRINT_POOL_SIZES = """
    import threading, time, pyarrow, sklearn.ensemble, threadpoolctl
    from neural_ensembles.utils.threads import map_threads

    def get_thread_id(_):
        time.sleep(0.01)
        return threading.get_ident()

    nested = map_threads(lambda _: map_threads(get_thread_id, range(4)), range(4))
    print("package", len({thread for inner in nested for thread in inner}))
    print("arrow", pyarrow.cpu_count())
    for pool in sorted(threadpoolctl.threadpool_info(), key=lambda pool: pool["num_threads"]):
        print(pool["user_api"], pool["num_threads"])
"""


@pytest.fixture
def run_probe(pipeline):
    """Run a rule whose script writes its outputs, then executes `body`."""
    workflow = pipeline.copy_project() / "workflow"
    with (workflow / "rules/datasets.smk").open("a") as file:
        file.write(RULE)

    def run_probe(body, *arguments, expect_success=False):
        script, source = workflow / "scripts/probe.py", SCRIPT.format(body=body)
        if not script.exists() or script.read_text() != source:
            script.write_text(source)
        output = pipeline("probe", *arguments, expect_success=expect_success)
        return output, (pipeline.results / "logs/probe.log").read_text()

    return run_probe


def list_outputs(pipeline):
    return sorted(path.name for path in pipeline.directory.glob("outputs/*"))


def test_job_logs_output_and_prints_progress(run_probe, pipeline):
    output, log = run_probe(
        "os.write(2, b'from C'); job.report_progress(1, 4)", expect_success=True
    )
    assert "from C" in log
    assert "from C" not in output
    assert "probe: 1 of 4 (25%)" in output
    assert list_outputs(pipeline) == ["a.txt", "b.txt", "one.txt"]


@pytest.mark.parametrize("threads", [1, 2])
def test_thread_pools_are_limited_to_job_threads(run_probe, pipeline, threads):
    """The limit overrides larger values in the user's environment."""
    pipeline.environment |= {f"{pool}_NUM_THREADS": "8" for pool in ("OMP", "OPENBLAS")}
    _, log = run_probe(
        PRINT_POOL_SIZES, "--cores=2", f"--set-threads=probe={threads}", expect_success=True
    )
    sizes = {pool: int(size) for pool, size in map(str.split, log.splitlines()[1:-2])}
    assert {"arrow", "openmp", "package"} <= set(sizes)
    assert max(sizes.values()) == sizes["package"] == threads


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("1 / 0", "probe failed: ZeroDivisionError"),
        ("raise OSError(errno.ENOSPC, 'No space')", "probe failed: The disk is full"),
        ("os.kill(os.getpid(), signal.SIGTERM)", "probe failed: The job was cancelled"),
    ],
)
def test_failure_reports_cause_and_leaves_no_output(run_probe, pipeline, body, message):
    output, log = run_probe(body)
    assert output.splitlines()[-1].startswith(message)
    assert "Results are in" not in output
    assert "Traceback" in log
    assert list_outputs(pipeline) == []


def test_killed_job_is_retried_with_doubled_resources_and_leaves_no_temporary_files(
    run_probe, pipeline
):
    body = "Path('kill').exists() or (Path('kill').touch(), os.kill(os.getpid(), signal.SIGKILL))"
    output, _ = run_probe(body, "--retries=1", expect_success=True)
    assert "mem_mb=1000" in output
    assert "runtime=6" in output
    assert list_outputs(pipeline) == ["a.txt", "b.txt", "one.txt"]
