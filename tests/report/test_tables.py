import csv
import io
import shutil
import subprocess

import pandas as pd
import pytest

from neural_ensembles.report.tables import Table, TableColumn

SPECIAL_TEXTS = ["[1] a_b & 5% #2 {x} $y$ ~^\\relax", "*<b>λ ± 1</b>|`c`", "two\nlines"]


def make_table(names, **options):
    data = pd.DataFrame({"name": names, "value": -1 / 3})
    columns = [TableColumn("Name", "{name}"), TableColumn("Value", "{value:.2f}", "Scores")]
    return Table("scores", "Scores", data, columns, **options)


def test_missing_value_is_shown_as_placeholder():
    data = pd.DataFrame({"mean": [-0.5, 2, None], "sd": [0.25, None, None]})
    column = TableColumn("Error", "{mean:.1f} ± {sd:.2f}")
    assert Table("t", "T", data, [column]).rows == [["−0.5 ± 0.25"], ["–"], ["–"]]


def test_nested_table_hides_repeated_headings_except_in_csv():
    table = make_table(["a", "a", "b", "a"], is_nested=True)
    assert [row[0] for row in table.rows] == ["a", "", "b", "a"]
    assert list(pd.read_csv(io.StringIO(table.to_csv()))["name"]) == ["a", "a", "b", "a"]


def test_csv_keeps_full_precision_and_escapes_formulas():
    names = ["=1+1", "-2+3", " @SUM(A1)", "+A1", 'plain, "quoted"']
    rows = list(csv.reader(io.StringIO(make_table(names).to_csv())))[1:]
    assert [name for name, _ in rows] == [*(f"'{name}" for name in names[:-1]), names[-1]]
    assert {float(value) for _, value in rows} == {-1 / 3}


def test_markdown_escapes_cell_text():
    rows = make_table(["a|b\n*c*"]).to_markdown().splitlines()[2:]
    assert rows == ["| Name | Scores: Value |", "| :-- | --: |", r"| a\|b \*c\* | −0.33 |"]


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="pdflatex is not installed")
def test_latex_compiles_with_special_characters_and_long_tables(tmp_path):
    preamble = r"\documentclass{article}\usepackage{booktabs,graphicx}\begin{document}"
    body = make_table(SPECIAL_TEXTS * 30, note=SPECIAL_TEXTS[0]).to_latex("100% quick")
    (tmp_path / "paper.tex").write_text(f"{preamble}\n{body}\\end{{document}}", encoding="utf-8")
    command = ["pdflatex", "-halt-on-error", "-interaction=nonstopmode", "paper.tex"]
    process = subprocess.run(command, cwd=tmp_path, capture_output=True)
    assert process.returncode == 0, process.stdout.decode(errors="replace")
    assert b"too large" not in process.stdout
    assert body.count(r"\label{tab:scores}") == 1
    assert body.count("0.33") == len(SPECIAL_TEXTS) * 30
