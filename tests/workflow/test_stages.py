"""The workflow documents its stages, and uses only Snakemake's public interface."""

import re
import shlex
import sys

import pytest

from neural_ensembles.pipeline.installation import PROJECT_ROOT, WORKFLOW_DIRECTORY

SNAKEFILES = [
    PROJECT_ROOT / "Snakefile",
    WORKFLOW_DIRECTORY / "Snakefile",
    *WORKFLOW_DIRECTORY.glob("rules/*.smk"),
]
RULES = {
    re.search(r'(?:rule |as |name:\s+f")([\w{}]+)(?::|"| with)', match[0])[1]: match[0]
    for path in SNAKEFILES
    for match in re.finditer(r"(?m)^( *)(use )?rule\b.*:\n(\1 .*\n)+", path.read_text("utf-8"))
}
README = (PROJECT_ROOT / "README.md").read_text(encoding="utf-8")
# A row of the table of stages: | stage | `rule` | `./run arguments` |
STAGES = re.findall(r"(?m)^\|.*\| `(\w+)` \| `\./run (.*)` \|$", README)
PUBLIC_IMPORTS = {"snakemake.utils": {"min_version", "update_config"}}


def test_every_rule_has_a_docstring():
    assert len(RULES) > 50
    assert [name for name, body in RULES.items() if '"""' not in body.splitlines()[1]] == []


def test_every_rule_with_output_has_its_own_signature():
    for name, body in RULES.items():
        if "output:" in body and name not in ("locate_results", "back_up_{group_name}"):
            assert re.findall(r'signature=sign_job\(f?"(.*)"\)', body) == [name]


def test_only_public_parts_of_snakemake_are_imported():
    for path in [*SNAKEFILES, *WORKFLOW_DIRECTORY.rglob("*.py")]:
        source = path.read_text(encoding="utf-8")
        assert not re.search(r"(?m)^\s*import snakemake|\bworkflow\.\w", source), path
        for module, names in re.findall(r"from (snakemake\b\S*) import (.*)", source):
            assert set(names.split(", ")) <= PUBLIC_IMPORTS.get(module, set()), path


def test_readme_graph_has_only_real_rules_and_dependencies(pipeline):
    graph = re.search(r"```mermaid\n(.*?)```", README, re.DOTALL)[1]
    documented_edges = re.findall(r"(\w+) --> (\w+)", graph)
    output = pipeline("--rulegraph")
    names = dict(re.findall(r'(\d+)\[label = "(\w+)"', output))
    edges = {(names[tail], names[head]) for tail, head in re.findall(r"(\d+) -> (\d+)", output)}
    assert len(documented_edges) > 5
    assert set(documented_edges) <= edges


def test_readme_commands_run_their_stages(pipeline, reference):
    assert len(STAGES) >= 5
    pipeline.program = [sys.executable, "-m", "neural_ensembles.cli"]
    settings = reference.settings
    settings["flows"]["evolution"]["generations"] = 2
    for rule, command in STAGES:
        arguments = shlex.split(command)
        if arguments[0].isidentifier():  # A whole stage takes too long here; the quick run has it.
            assert f"rule {rule}:" in pipeline(*arguments, "--dry-run", "--forceall", **settings)
        else:
            assert f"rule {rule}:" in pipeline(*arguments, **settings)
            assert (pipeline.directory / arguments[0]).stat().st_size


@pytest.mark.parametrize(
    ("target", "suffixes"), [("figures", {"png", "pdf"}), ("tables", {"csv", "md", "tex"})]
)
def test_target_requests_every_file_of_its_kind(pipeline, target, suffixes):
    output = pipeline(target, "--dry-run", quick=True)
    inputs = re.search(rf"rule {target}:\n +input: (.*)", output)[1].split(", ")
    assert {path.rpartition(".")[2] for path in inputs} == suffixes
    assert set(inputs) == set(re.findall(rf"results/{target}/[^,;\s]+", output))
