"""The on-disk kernel cache, tested on a copy of the package with one trivial kernel."""

import gc
import os
import platform
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from numba import TypingError

from neural_ensembles.utils import jit

CALLEE = """
from neural_ensembles.utils.jit import routine

@routine
def get_factor():
    return {}
"""
CALLER = """
from neural_ensembles.networks.callee import get_factor
from neural_ensembles.utils.jit import kernel

@kernel
def scale_value(x):
    return get_factor() * x

print(scale_value(7), "loaded" if scale_value.stats.cache_hits else "compiled")
"""


@pytest.fixture
def package(tmp_path):
    """The callee is in another subpackage than `jit.py`, as the real kernels are."""
    directory = tmp_path / "install/neural_ensembles"
    (directory / "utils").mkdir(parents=True)
    (directory / "networks").mkdir()
    (directory / "__init__.py").touch()
    shutil.copy(jit.__file__, directory / "utils")
    (directory / "networks/callee.py").write_text(CALLEE.format(2))
    (directory / "caller.py").write_text(CALLER)
    return directory


def run_kernel(package, process_count=1, **variables):
    """Return the output of each of `process_count` concurrent processes."""
    command = [sys.executable, "-B", "-c", "import neural_ensembles.caller"]
    environment = os.environ | {"NUMBA_CACHE_DIR": str(package.parents[1] / "cache")} | variables
    processes = [
        subprocess.Popen(command, cwd=package.parent, env=environment, stdout=subprocess.PIPE)
        for _ in range(process_count)
    ]
    return [process.communicate()[0].decode().strip() for process in processes]


def test_cache_survives_concurrent_writers_and_is_invalidated_by_callee_edit(package):
    assert set(run_kernel(package, process_count=4)) <= {"14 compiled", "14 loaded"}
    assert run_kernel(package) == ["14 loaded"]
    (package / "networks/callee.py").write_text(CALLEE.format(3))
    assert run_kernel(package) == ["21 compiled"]


def test_copy_of_the_package_loads_the_same_cache_files(package):
    assert run_kernel(package) == ["14 compiled"]
    copy = shutil.copytree(package, package.parents[1] / "copy" / package.name)
    assert run_kernel(copy) == ["14 loaded"]


def test_compilation_restores_garbage_collection_even_after_an_error():
    with pytest.raises(TypingError):
        jit.kernel(lambda x: x.missing_attribute)(1)
    assert gc.isenabled()


@pytest.mark.skipif(platform.machine() != "x86_64", reason="names an x86-64 processor")
def test_each_cpu_has_its_own_cache_files(package):
    older_cpu = {"NUMBA_CPU_NAME": "x86-64", "NUMBA_CPU_FEATURES": "+sse2"}
    assert jit.get_cpu_features() != older_cpu["NUMBA_CPU_FEATURES"]
    assert run_kernel(package) == run_kernel(package, **older_cpu) == ["14 compiled"]
    assert run_kernel(package, **older_cpu) == ["14 loaded"]
    # Writers of one index can overwrite each other's machine code.
    assert len([*package.parents[1].glob("cache/**/*.nbi")]) == 2


def test_unwritable_cache_compiles_without_writing_to_the_package(package):
    paths = {*package.rglob("*")}
    assert run_kernel(package, NUMBA_CACHE_DIR=f"{os.devnull}/cache") == ["14 compiled"]
    assert {*package.rglob("*")} == paths


@pytest.mark.parametrize(("pattern", "fraction"), [("*.nbi", 0), ("*.nbc", 0.5)])
def test_truncated_cache_file_is_replaced(package, pattern, fraction):
    run_kernel(package)
    [path] = package.parents[1].glob(f"cache/**/{pattern}")
    os.truncate(path, int(fraction * path.stat().st_size))
    assert run_kernel(package) + run_kernel(package) == ["14 compiled", "14 loaded"]


def test_every_module_with_compiled_code_has_an_import_that_the_digest_matches():
    names = "kernel", "in_place_kernel", "routine", "inline", "reduction", "view"
    decorators = [f"@{name}\n" for name in names]
    paths = Path(jit.__file__).parents[1].rglob("*.py")
    sources = {path: path.read_text("utf-8") for path in paths}
    compiled = [path for path, text in sources.items() if any(d in text for d in decorators)]
    assert len(compiled) > 10
    assert [path for path in compiled if "jit import" not in sources[path]] == []
