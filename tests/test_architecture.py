"""The import rules that docs/architecture.md states."""

import re

import pytest

import neural_ensembles
from neural_ensembles.pipeline.digests import find_dependencies
from neural_ensembles.pipeline.installation import PACKAGE_DIRECTORY

LIBRARY = (
    "utils",
    "tables",
    "preprocessing",
    "networks",
    "encoding",
    "search",
    "ensembles",
    "estimators",
    "flows",
    "storage",
    "explanation",
    "export",
)
WORKFLOW = ("methods", "stats", "pipeline", "report", "datasets", "papers", "studies", "cli")
LAYERS = LIBRARY + WORKFLOW
MODULE_PATHS = [path for path in PACKAGE_DIRECTORY.rglob("*.py") if path.name != "__init__.py"]


def get_module_name(path):
    return path.relative_to(PACKAGE_DIRECTORY).with_suffix("").as_posix()


def get_layer(module):
    return module.partition("/")[0]


@pytest.fixture(scope="module")
def imports():
    """Every (importer, imported) pair of the package's modules, transitively."""
    return sorted(
        (get_module_name(path), get_module_name(dependency))
        for path in MODULE_PATHS
        for dependency in find_dependencies(path)
        if dependency.name != "__init__.py"
    )


def test_layers_import_only_earlier_layers(imports):
    violations = [
        (importer, imported)
        for importer, imported in imports
        if LAYERS.index(get_layer(importer)) < LAYERS.index(get_layer(imported))
    ]
    assert violations == []


@pytest.mark.parametrize(
    "packages",
    [
        ("papers/", "studies/"),
        ("papers/ncl/", "papers/csen/"),
        ("studies/tabular/", "studies/flows/"),
        ("search/", "networks/"),
    ],
)
def test_independent_packages_do_not_import_each_other(imports, packages):
    for first, second in packages, packages[::-1]:
        assert any(importer.startswith(first) for importer, _ in imports)
        assert [(a, b) for a, b in imports if a.startswith(first) and b.startswith(second)] == []


def test_only_report_modules_reach_matplotlib(imports):
    importers = {importer for importer, imported in imports if imported == "report/charts"}
    assert importers
    pattern = r"report/.*|papers/(results|summary/(?!analysis).*)|.*(report|charts|findings)"
    assert [module for module in importers if not re.fullmatch(pattern, module)] == []


def test_only_pipeline_imports_snakemake():
    pattern = re.compile(r"(?m)^\s*(from|import) snakemake\b")
    importers = [path for path in MODULE_PATHS if pattern.search(path.read_text("utf-8"))]
    assert {get_layer(get_module_name(path)) for path in importers} == {"pipeline"}


def test_no_subpackage_shadows_a_public_name():
    assert set(LAYERS).isdisjoint(neural_ensembles.__all__)
