"""The workflow as a module of another one."""

import pytest

from neural_ensembles.pipeline.installation import RESOURCES, WORKFLOW_DIRECTORY

HOST = """
config["samples"] = ["a", "b"]
config_before = repr(config)

module ensembles:
    snakefile: {snakefile!r}
    config: config
    {directive}

use rule * from ensembles as ensembles_*

assert repr(config) == config_before
"""


def write_host(pipeline, directive):
    source = HOST.format(snakefile=str(WORKFLOW_DIRECTORY / "Snakefile"), directive=directive)
    (pipeline.directory / "Snakefile").write_text(source)
    pipeline.root = pipeline.directory


def list_top_level(pipeline):
    return {path.name for path in pipeline.directory.glob("[!.]*")} - {"Snakefile", "settings.yaml"}


def test_module_keeps_files_under_prefix_and_follows_changed_table(pipeline):
    write_host(pipeline, 'prefix: "inner"')
    lines = (RESOURCES / "data/iris.csv").read_text().splitlines(keepends=True)
    settings = {
        "datasets": {"mine": {"kind": "classification", "path": "mine.csv", "target": "target"}},
        "selection": {"datasets": ["mine"]},
        "flows": {"datasets": []},
    }
    for line_count in len(lines), 121:
        (pipeline.directory / "mine.csv").write_text("".join(lines[:line_count]))
        output = pipeline("ensembles_data", **settings)
        table = pipeline.directory / "inner/results/data/mine.csv"
        assert len(table.read_text().splitlines()) == line_count
    assert f"Results are in {pipeline.directory}/inner/results" in output
    assert list_top_level(pipeline) == {"inner", "mine.csv"}


@pytest.mark.parametrize(
    ("directive", "results"),
    [('prefix: "inner"', "inner/results"), ('pathvars: results="inner"', "inner")],
)
def test_module_plans_study_under_its_prefix(pipeline, directive, results):
    write_host(pipeline, directive)
    output = pipeline("--dry-run", data=str(RESOURCES / "data/iris.csv"), target="target")
    assert f"output: {results}/studies/iris-target/model.npz" in output
    assert list_top_level(pipeline) == {"inner"}


def test_unknown_key_is_an_error_outside_a_module(pipeline):
    assert "samples: no such setting" in pipeline("--dry-run", samples=["a"], expect_success=False)
