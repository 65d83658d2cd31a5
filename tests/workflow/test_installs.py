"""Each kind of installation runs from an empty directory, and is not modified by the run."""

import os
import re
import shutil
import subprocess
import sys
import sysconfig
import tomllib
import venv
from contextlib import ExitStack
from importlib.metadata import distribution
from itertools import chain
from pathlib import Path

import pytest
import yaml
from packaging.requirements import Requirement

from neural_ensembles.pipeline.installation import PROJECT_ROOT, WORKFLOW_DIRECTORY, read_commit

PYPROJECT = tomllib.loads((PROJECT_ROOT / "pyproject.toml").read_text(encoding="utf-8"))
# The dependencies are those of the tests, so that nothing is downloaded.
OFFLINE = ["--quiet", "--no-deps", "--no-index", "--no-build-isolation"]


def run_command(*command, cwd=None):
    subprocess.run(command, cwd=cwd, env=os.environ | {"PYTHONPATH": ""}, check=True)


def read_mtimes(directory):
    """Skip the bytecode of linked single-file dependencies, which pip would have compiled."""
    files = (path for path in directory.rglob("*") if not path.match("site-packages/__pycache__/*"))
    return {path: path.stat().st_mtime_ns for path in files if path.is_file()}


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    """The working tree, committed to a temporary repository."""
    directory = tmp_path_factory.mktemp("repository")
    ignored = shutil.ignore_patterns(".*", "__pycache__", "results")
    shutil.copytree(PROJECT_ROOT, directory, ignore=ignored, dirs_exist_ok=True)
    git = ["git", "-c", "user.name=Test", "-c", "user.email=test@example.invalid"]
    for step in ("init --quiet", "add --all", "commit --quiet --no-gpg-sign --message=Test"):
        run_command(*git, *step.split(), cwd=directory)
    return directory


def find_distributions(requirements, extras=("",)):
    """Return the installed distributions that `requirements` need, transitively, by name."""
    distributions = {}
    for requirement in map(Requirement, requirements):
        marker = requirement.marker
        if not marker or any(marker.evaluate({"extra": extra}) for extra in extras):
            package = distribution(requirement.name)
            distributions[package.name] = package
            distributions |= find_distributions(package.requires or [], ("", *requirement.extras))
    return distributions


def install_package(source, prefix):
    """Install into a new environment that has only the declared dependencies, as symlinks."""
    venv.create(prefix)
    site_packages = Path(sysconfig.get_path("purelib", "venv", {"base": prefix}))
    build_requirements = find_distributions(["pip", *PYPROJECT["build-system"]["requires"]])
    with link_distributions(build_requirements, site_packages):
        run_command(prefix / "bin/python", "-m", "pip", "install", *OFFLINE, source)
    link_distributions(find_distributions(PYPROJECT["project"]["dependencies"]), site_packages)
    return prefix


def link_distributions(distributions, site_packages):
    """Link each distribution's top-level entries. The returned context removes the links."""
    links = ExitStack()
    for package in distributions.values():
        for name in {file.parts[0] for file in package.files} - {"..", "__pycache__"}:
            (site_packages / name).symlink_to(package.locate_file(name))
            links.callback((site_packages / name).unlink)
    return links


@pytest.fixture(scope="module")
def wheel_prefix(repository, tmp_path_factory):
    directory = tmp_path_factory.mktemp("wheel")
    run_command(
        sys.executable, "-m", "hatchling", "build", "-t=wheel", "-d", directory, cwd=repository
    )
    return install_package(next(directory.glob("*.whl")), directory / "with space")


def test_wheel_reproduces_reference_trials(wheel_prefix, pipeline, reference):
    before = read_mtimes(wheel_prefix)
    pipeline.program = [wheel_prefix / "bin/neural-ensembles"]
    pipeline.environment["PYTHONPATH"] = ""
    output = pipeline("flows", "selection", **reference.settings)
    assert f"{wheel_prefix}/lib" in output
    reference.assert_same_files(pipeline, reference.FLOWS, reference.SELECTION)
    assert "Selection trials: " in output[output.index("Results are in") :]
    assert "rule all:" in pipeline("--dry-run")
    pipeline("flows", "--report=snakemake.html", **reference.settings)
    assert (pipeline.directory / "snakemake.html").stat().st_size
    assert read_mtimes(wheel_prefix) == before


def test_wheel_has_the_logger_plugin(wheel_prefix, pipeline):
    pipeline.program = [wheel_prefix / "bin/neural-ensembles"]
    pipeline.environment["PYTHONPATH"] = ""
    output = pipeline(
        data=str(PROJECT_ROOT / "resources/data/iris.csv"), target="absent", expect_success=False
    )
    assert "[failed] preprocess_study_table" in output
    assert "There is no column 'absent'" in output.splitlines()[-1]


def test_installed_copy_reports_its_commit(repository, wheel_prefix):
    head = subprocess.check_output(["git", "rev-parse", "HEAD"], cwd=repository, text=True)
    [project] = wheel_prefix.glob("lib/*/site-packages/neural_ensembles/project")
    assert read_commit(project) == head[:12]


def test_wheel_copies_profiles_and_applies_edited_settings(wheel_prefix, pipeline):
    pipeline.program = [wheel_prefix / "bin/neural-ensembles"]
    pipeline.environment["PYTHONPATH"] = ""
    run_command(*pipeline.program, "init", cwd=pipeline.directory)
    for name in ("slurm", "generic"):
        assert (
            "sbatch" in (pipeline.directory / f"workflow/profiles/{name}/profile.yaml").read_text()
        )
    config = pipeline.directory / "config/config.yaml"
    config.write_text(config.read_text().replace("hidden: [2, 3, 4]", "hidden: [7]"))
    output = pipeline("flows", "--dry-run", flows={"members": [5]})
    assert set(re.findall(r"parts/(\d+x\d+)", output)) == {"5x7"}


def test_install_from_git_equals_wheel(repository, wheel_prefix, pipeline, reference):
    def read_package(prefix):
        directory = next(prefix.glob("lib/*/site-packages/neural_ensembles"))
        files = (path for path in read_mtimes(directory) if path.suffix != ".pyc")
        return {path.relative_to(directory): path.read_bytes() for path in files}

    prefix = install_package(f"git+{repository.as_uri()}", pipeline.directory / ".venv")
    assert read_package(prefix) == read_package(wheel_prefix)
    before = read_mtimes(prefix)
    pipeline.program = [prefix / "bin/neural-ensembles"]
    pipeline.environment["PYTHONPATH"] = ""
    pipeline(part := "results/flows/canada/parts/3x2-fixed.csv", **reference.settings)
    reference.assert_same_files(pipeline, part)
    assert read_mtimes(prefix) == before


@pytest.mark.skipif("TEST_MICROMAMBA" not in os.environ, reason="slow: set TEST_MICROMAMBA=1")
def test_conda_environment_runs_checkout(repository, pipeline, reference):
    prefix = pipeline.directory / ".conda"
    run_command(
        "micromamba", "create", "-yq", "--prefix", prefix, "--file", repository / "environment.yml"
    )
    snakefile = repository / "Snakefile"
    pipeline.program = ["micromamba", "run", "--prefix", prefix, "snakemake", "-s", snakefile]
    pipeline.environment |= {"PYTHONPATH": "", "PYTHONDONTWRITEBYTECODE": "1"}
    before = read_mtimes(repository)
    pipeline("flows", "selection", **reference.settings)
    reference.assert_same_files(pipeline, reference.FLOWS, reference.SELECTION)
    assert read_mtimes(repository) == before


def test_workflow_runs_as_module(pipeline, reference):
    snakefile = str(WORKFLOW_DIRECTORY / "Snakefile")
    (pipeline.directory / "Snakefile").write_text(
        f"module ensembles:\n    snakefile: {snakefile!r}\n    config: config\n"
        "use rule * from ensembles as ensembles_*\n"
    )
    pipeline.root = pipeline.directory
    assert "Results are in" in pipeline("ensembles_flows", **reference.settings)
    reference.assert_same_files(pipeline, reference.FLOWS)


def test_conda_environment_has_declared_dependencies():
    project = PYPROJECT["project"]
    expected = project["dependencies"] + project["optional-dependencies"]["cluster"]
    *_, pip = yaml.safe_load((PROJECT_ROOT / "environment.yml").read_bytes())["dependencies"]
    assert sorted(pip["pip"]) == sorted(expected)


def test_requires_locked_releases():
    project = PYPROJECT["project"]
    extras = project["optional-dependencies"]
    locked_extras = (extras[name] for name in extras.keys() - {"benchmarks"})
    lock = (PROJECT_ROOT / "requirements.lock").read_text()
    locked_versions = dict(re.findall(r"(?m)^([\w-]+)==(\S+)", lock))
    for requirement in map(Requirement, chain(project["dependencies"], *locked_extras)):
        lower_bounds = [bound.version for bound in requirement.specifier if bound.operator != "<"]
        assert lower_bounds == [locked_versions[requirement.name]], requirement
