import pytest

from neural_ensembles.report import items
from neural_ensembles.report.items import ReportRegistry

MODULE_SOURCE = """
raise SystemExit("The registry must not import this module.")
SCORES = TableItem("scores-{dataset}", "Scores on {dataset}")
FIGURES = {"error": FigureItem("error", "Error")}
TIMES = TableItem("times", "Times")

class Plotter:
    def build_chart(self):
        return FIGURES["error"], Plotter

def build_scores(results):
    return [SCORES, Plotter().build_chart()]

def build_times(results):
    return [TIMES]
"""


@pytest.fixture
def registry(tmp_path, monkeypatch):
    (tmp_path / "sections.py").write_text(MODULE_SOURCE)
    monkeypatch.setattr(items, "PACKAGE_DIRECTORY", tmp_path)
    registry = ReportRegistry({"first": "First", "second": "Second"}, lambda path, **_: path)
    fields = [{"dataset": "a"}, {"dataset": "b"}]
    registry.add_section("first", "sections:build_scores", ["trials.csv"], fields)
    return registry


def test_section_outputs_are_reachable_items_without_duplicates(registry):
    assert registry.list_files("tables") == [
        f"<results>/tables/scores-{dataset}.{suffix}"
        for dataset in "ab"
        for suffix in ("csv", "md", "tex")
    ]
    expected = ["<results>/figures/error.png", "<results>/figures/error.pdf"]
    assert registry.list_files("figures") == expected


def test_section_without_inputs_is_skipped(registry):
    registry.add_section("second", "sections:build_times", [])
    assert registry.parts["second"].sections == []
    assert registry.list_files("tables", "second") == []


def test_page_reads_prebuilt_figures_and_writes_other_items(registry):
    registry.add_section("second", "sections:build_times", ["trials.csv"])
    page = registry.merge_parts(["first"])
    assert page.inputs == ["trials.csv", "<results>/figures/error.png"]
    assert page.outputs == registry.list_files("tables", "second") != []
