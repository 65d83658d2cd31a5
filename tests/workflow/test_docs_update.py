"""The command that writes a run's findings into the docs."""

import runpy
from types import SimpleNamespace

import pandas as pd
import pytest

from neural_ensembles.pipeline.installation import PROJECT_ROOT
from neural_ensembles.report.page import BulletList, Section
from neural_ensembles.report.tables import Table, TableColumn

script = SimpleNamespace(**runpy.run_path(str(PROJECT_ROOT / "docs/update.py")))
PAGE = "Before.\n<!-- results: {} -->\nStale.\n<!-- /results -->\nAfter.\n"


def write_results(directory, verdict="equivalent"):
    for name in ("tables", "figures"):
        (directory / name).mkdir(parents=True)
    (directory / "figures/f.png").write_bytes(b"new")
    data = pd.DataFrame({"set": ["a_1", "b", "b"], "error": [0.1, 0.2, 0.3]})
    columns = [TableColumn("Set", "{set}"), TableColumn("E", "{error:.1f}")]
    Table("t", "T", data, columns, is_nested=True).write_file(directory / "tables/t.md")
    claims = pd.DataFrame(
        {"claim": ["csen_beats_bp", "csen_beats_gasen"], "verdict": ["supported", verdict]}
    )
    claims = claims.assign(paper="second", scope="table", dataset="all", rows="test", count=9)
    claims = claims.assign(estimate=0.01, published=0.02, relative=False, headline=True)
    claims = claims.assign(statement=claims["claim"].str[-5:], caveat=None, reason="None.")
    claims.to_csv(directory / "claims.csv", index=False)
    return script.RunDirectory(directory)


@pytest.fixture
def runs(tmp_path):
    (tmp_path / "docs").mkdir()
    return [write_results(tmp_path / "results")]


def test_only_marked_region_is_rewritten(tmp_path, runs):
    page = PAGE.format("tables/t | b")
    (tmp_path / "README.md").write_text(page)
    (tmp_path / "docs/other.md").write_text(PAGE.format("figures/f"))
    script.update_docs(runs, tmp_path)
    rows = "**T**\n\n| Set | E |\n| :-- | --: |\n| b | 0.2 |\n|  | 0.3 |"
    assert (tmp_path / "README.md").read_text() == page.replace("Stale.", rows)
    assert (tmp_path / "docs/f.png").read_bytes() == b"new"


def test_nothing_is_written_if_any_region_fails(tmp_path, runs):
    (tmp_path / "README.md").write_text(PAGE.format("figures/f"))
    (tmp_path / "docs/other.md").write_text(PAGE.format("tables/t | c"))
    with pytest.raises(ValueError, match="no rows under 'c'"):
        script.update_docs(runs, tmp_path)
    assert "Stale." in (tmp_path / "README.md").read_text()
    assert not (tmp_path / "docs/f.png").exists()


def test_seed_dependent_verdict_is_reported(tmp_path, runs):
    runs += [write_results(tmp_path / "seed4"), write_results(tmp_path / "seed7", "inconclusive")]
    summary, table = script.format_region("seeds", runs)
    assert summary == "Headline verdicts that are the same with seeds 0, 4 and 7: 1 of 2."
    assert table.endswith("| gasen | The paper's | equivalent | equivalent | inconclusive |")
    answers = "\n".join(script.format_region("answers", runs)).splitlines()
    [row] = [line for line in answers if "With seed" in line]
    assert "GASEN" in row and row.endswith("| With seed 7: inconclusive. |")


def test_prose_includes_open_sections_only():
    collapsed = Section("Details", ["Hidden."], is_collapsed=True)
    paragraphs = script.format_prose([Section("Title", ["Text.", BulletList(["a"]), collapsed])])
    assert list(paragraphs) == ["### Title", "Text.", "- a"]


def test_word_count_includes_tables_and_collapsed_text_but_no_code():
    html = "<head><style>a {}</style></head><td>1</td><td>2</td><details>x y</details>"
    assert script.count_words(html + "<script>let z</script>") == 4
