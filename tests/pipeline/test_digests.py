import re
import subprocess
import sys
from pathlib import Path

import pytest

from neural_ensembles.pipeline import digests
from neural_ensembles.pipeline.digests import find_dependencies
from neural_ensembles.pipeline.installation import (
    PACKAGE_DIRECTORY,
    PROJECT_ROOT,
    WORKFLOW_DIRECTORY,
)

LOAD_MODELS = """
import sys
from neural_ensembles import load

for path in sys.argv[1:]:
    load(path)
for name, module in sys.modules.items():
    if name.startswith("neural_ensembles."):
        print(module.__file__)
"""


@pytest.fixture
def package(tmp_path, monkeypatch):
    """A mock package, named after the test's directory because lookups are cached by name."""
    directory = tmp_path / tmp_path.name
    (directory / "inner").mkdir(parents=True)
    for name in ("__init__", "inner/__init__", "inner/leaf", "unused"):
        (directory / f"{name}.py").touch()
    (directory / "middle.py").write_text(f"from {directory.name}.inner.leaf import VALUE")
    monkeypatch.setattr(digests, "PACKAGE_DIRECTORY", directory)
    return directory


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("import numpy", set()),
        ("from {package}.inner import leaf", {"leaf"}),
        ("def import_lazily():\n    import {package}.inner.leaf", {"leaf"}),
        ("from {package}.middle import VALUE", {"middle", "leaf"}),
    ],
)
def test_dependencies_are_transitive_imports_only(tmp_path, package, source, expected):
    (script := tmp_path / "script.py").write_text(source.format(package=package.name))
    assert {path.stem for path in find_dependencies(script)} == expected | {"script"}


def test_import_scan_matches_a_full_parse_of_every_source_file():
    for path in WORKFLOW_DIRECTORY.rglob("*.py"):
        expected = digests._parse_imports(path.read_bytes(), path, WORKFLOW_DIRECTORY)
        assert set(digests._list_imports(path)) == set(expected), path


def test_lazy_export_resolves_to_its_module(tmp_path):
    (script := tmp_path / "script.py").write_text("from neural_ensembles import read_table")
    assert PACKAGE_DIRECTORY / "tables/reader.py" in find_dependencies(script)


def test_digest_covers_modules_imported_by_load(tmp_path):
    (script := tmp_path / "script.py").write_text(LOAD_MODELS)
    models = [
        next(PROJECT_ROOT.glob(f"tests/**/saved/{name}")) for name in ("regressor.npz", "zeros.npz")
    ]
    output = subprocess.check_output([sys.executable, script, *models], text=True)
    imported = {Path(line) for line in output.splitlines() if not line.endswith("__init__.py")}
    assert PACKAGE_DIRECTORY / "flows/regressor.py" in imported - find_dependencies(script)
    assert imported <= find_dependencies(script, include_lazy=True)


def test_published_results_affect_only_the_scripts_that_read_them(tmp_path, monkeypatch):
    scripts = "judge_claims.py", "flows_splits.py", "flows_fixed.py", "selection_compare.py"
    before = {script: digests.digest_script(script) for script in scripts}
    monkeypatch.setattr(digests, "RESOURCES", tmp_path)
    changed = [script for script in scripts if digests.digest_script(script) != before[script]]
    assert changed == ["judge_claims.py", "flows_splits.py"]


def test_every_rule_digests_its_script():
    # The data digest pins the first, and the others only copy and move files.
    exempt = {"download_dataset.py", "study_back_up.py", "study_publish.py"}
    text = "\n".join(
        file.read_text(encoding="utf-8") for file in WORKFLOW_DIRECTORY.glob("rules/*.smk")
    )
    for rule in re.split(r"(?m)^\s*rule \w+:", text):
        for script in set(re.findall(r'"\.\./scripts/(.+)"', rule)) - exempt:
            assert re.search(rf'digest_script\(\s*"{script}"', rule), script
