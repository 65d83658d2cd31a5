"""`./run` with mock interpreters, which log their calls and install nothing."""

import shutil
import subprocess

import pytest

from neural_ensembles.pipeline.installation import PROJECT_ROOT

MOCK_PYTHON = """#!/bin/sh
case $* in
*sys.version_info*) [ {minor} -ge 14 ] && echo {minor} ;;
*sysconfig*) echo "gcc -pthread" ;;
"-m venv --clear"*) rm -rf "$4"; mkdir -p "$4/bin"; cp "$0" "$4/bin/python" ;;
"-m pip"*) echo "install 3.{minor}"; [ -z "${{PIP_FAILS:-}}" ] ;;
*) echo "run 3.{minor}" ;;
esac
"""


@pytest.fixture
def bin_directory(tmp_path):
    """The only directory on PATH."""
    directory = tmp_path / "bin"
    directory.mkdir()
    for name in ("cat", "cksum", "cp", "dirname", "mkdir", "rm"):
        (directory / name).symlink_to(shutil.which(name))
    (directory / "gcc").symlink_to(shutil.which("true"))
    return directory


@pytest.fixture
def run_script(tmp_path, bin_directory):
    clone = tmp_path / "my clone"
    clone.mkdir()
    for name in ("run", ".python-version", "requirements.lock"):
        shutil.copy(PROJECT_ROOT / name, clone)

    def run_script(**environment):
        process = subprocess.run(
            [clone / "run"],
            env={"PATH": str(bin_directory)} | environment,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
        )
        return [line for line in process.stdout.splitlines() if not line.startswith("Setting up")]

    return run_script


def add_python(bin_directory, name, minor):
    (bin_directory / name).write_text(MOCK_PYTHON.format(minor=minor))
    (bin_directory / name).chmod(0o755)


def test_recreates_environment_only_for_another_python(bin_directory, run_script):
    add_python(bin_directory, "python3", 15)
    assert run_script() == ["install 3.15", "run 3.15"]
    assert run_script() == ["run 3.15"]
    add_python(bin_directory, "python3.14", 14)
    assert run_script() == ["install 3.14", "run 3.14"]
    assert run_script(PYTHON="python3") == ["install 3.15", "run 3.15"]


def test_recreates_environment_after_failed_install(bin_directory, run_script):
    add_python(bin_directory, "python3.14", 14)
    assert run_script(PIP_FAILS="1") == ["install 3.14"]
    assert run_script() == ["install 3.14", "run 3.14"]


def test_rejects_older_python(bin_directory, run_script):
    add_python(bin_directory, "python3", 13)
    [message] = run_script()
    assert message.startswith("Python 3.14 or newer is needed")


def test_reports_missing_compiler_in_one_line(bin_directory, run_script):
    add_python(bin_directory, "python3.14", 14)
    (bin_directory / "gcc").unlink()
    [message] = run_script()
    assert message.startswith("A C compiler is needed")
