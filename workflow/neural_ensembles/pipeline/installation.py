"""The location and version of this installation, which is a checkout or an installed wheel.

`hatch_build.py` runs this file by path, so it imports only the standard library.
"""

import os
import platform
import shlex
import shutil
import subprocess
import sys
import tomllib
from importlib.metadata import version
from pathlib import Path

PACKAGE_DIRECTORY = Path(__file__).resolve().parents[1]
IS_INSTALLED = (PACKAGE_DIRECTORY / "project").is_dir()
PROJECT_ROOT = PACKAGE_DIRECTORY / "project" if IS_INSTALLED else PACKAGE_DIRECTORY.parents[1]
CONFIG_DIRECTORY = PROJECT_ROOT / "config"
RESOURCES = PROJECT_ROOT / "resources"
WORKFLOW_DIRECTORY = PROJECT_ROOT / "workflow"
DEFAULT_CONFIG_FILES = [
    f"{name}.yaml" for name in ("config", "datasets", "extensions", "studies", "suite")
]
LIBRARIES = ("snakemake", "numpy", "numba", "scipy", "pandas", "scikit-learn", "matplotlib")


def read_commit(root: Path) -> str:
    """Return the commit that the build recorded in `root`, or else the checkout's HEAD."""
    if (record := root / "COMMIT").is_file():
        return record.read_text(encoding="utf-8")
    # A copy inside the user's own repository must not report that repository's commit.
    if not ((root / ".git").exists() and shutil.which("git")):
        return "unknown (no git checkout)"
    command = ["git", "describe", "--always", "--abbrev=12", "--exclude=*", "--dirty=, with edits"]
    process = subprocess.run(command, cwd=root, capture_output=True, text=True)
    return process.stdout.strip() or "unknown"


def read_version() -> str:
    """Return this package's version. A checkout reports its own, whichever one is installed."""
    if not (project := PROJECT_ROOT / "pyproject.toml").exists():
        return version("neural-ensembles")
    return tomllib.loads(project.read_text(encoding="utf-8"))["project"]["version"]


def describe_software() -> dict[str, str]:
    return {
        "Commit": read_commit(PROJECT_ROOT),
        "neural-ensembles": read_version(),
        "System": f"{platform.system()} {platform.machine()}",
        "Python": platform.python_version(),
        **{name: version(name) for name in LIBRARIES},
    }


def export_python_path() -> None:
    """Make a checkout's jobs import its own package, even if another version is installed."""
    if not IS_INSTALLED:
        paths = [str(PACKAGE_DIRECTORY.parent), os.environ.get("PYTHONPATH")]
        os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, paths))


def make_interpreter_shell_safe() -> None:
    """Replace a `sys.executable` that needs quoting by its file name, found first on PATH.

    Snakemake puts `sys.executable` into each job's command unquoted. Jobs inherit PATH, locally
    and on a cluster.
    """
    interpreter = Path(sys.executable)
    if shlex.quote(interpreter.as_posix()) != interpreter.as_posix():
        os.environ["PATH"] = os.pathsep.join([str(interpreter.parent), *os.get_exec_path()])
        sys.executable = interpreter.name
