"""The whole workflow, run once on the quick config: offline, and with a table of the user's."""

import re
import shutil
import subprocess
from html import unescape

import numpy as np
import pandas as pd
import pytest
import yaml
from PIL import Image

CREDIT = '<img src="nowhere.png"> Smith & Sons'
# One of each origin: bundled, bundled with missing values, generated, unavailable and the user's.
CLASSIFICATION_SETS = ["iris", "cancer", "simpleclass", "ovarian", "my_shop"]
TABLES = [
    *(f"flows-canada-{name}" for name in ["table1", "table7", "baselines", "decomposition"]),
    *(f"selection-table{number}" for number in range(1, 4)),
    *(f"{kind}-{n}-paper" for kind in ("verdicts", "sensitivity") for n in ("first", "second")),
    *(f"extensions-{topic}" for topic in ("regions", "lams", "classifiers", "thresholds")),
    *["verdicts", "verdicts-in-general", "suite-classification-wins", "suite-regression-wins"],
]
FIGURES = [
    *(f"flows-canada-figure{number}" for number in range(1, 6)),
    *["flows-canada-lambda", "selection-figure3", "suite-conditions-figure"],
    *(f"suite-{suite}-differences" for suite in ("classification", "regression")),
]


class QuickRun:
    def __init__(self, pipeline):
        self.pipeline, self.results = pipeline, pipeline.results
        rows = np.random.default_rng(0).normal(size=(60, 2))
        table = pd.DataFrame(rows, columns=["a", "b"]).assign(sold=rows.sum(axis=1) > 0)
        table.to_csv(pipeline.directory / "shop.csv", index=False)
        self.output = self()
        self.notice = yaml.safe_load((pipeline.root / "config/quick.yaml").read_bytes())["notice"]
        self.html = (self.results / "report.html").read_text(encoding="utf-8")
        self.text = unescape(re.sub(r"<[^>]*>", "", self.html))

    def __call__(self, *arguments):
        entry = {"kind": "classification", "path": "shop.csv", "target": "sold", "credit": CREDIT}
        settings = {"datasets": {"my_shop": entry}, "selection": {"datasets": CLASSIFICATION_SETS}}
        return self.pipeline(*arguments, quick=True, **settings)


@pytest.fixture(scope="module")
def quick_run(shared_pipeline):
    return QuickRun(shared_pipeline)


def test_every_table_is_written_in_three_formats_with_notice(quick_run):
    for name in TABLES:
        for suffix in ("md", "tex"):
            text = (quick_run.results / f"tables/{name}.{suffix}").read_text("utf-8")
            assert quick_run.notice in text
        table = pd.read_csv(quick_run.results / f"tables/{name}.csv")
        assert (table["notice"] == quick_run.notice).all()
        assert len(table) or name.startswith("sensitivity")


def test_every_figure_is_written_in_two_formats(quick_run):
    for name in FIGURES:
        with Image.open(quick_run.results / f"figures/{name}.png") as image:
            assert image.convert("L").getextrema()[0] < 100
        assert (quick_run.results / f"figures/{name}.pdf").read_bytes().startswith(b"%PDF")


@pytest.mark.parametrize(
    ("file", "columns"),
    [
        (
            "flows/canada/trials",
            "members hidden source lam trial train_arv validation_arv test_arv",
        ),
        ("selection/iris/trials", "method repeat test_error size"),
        ("selection/my_shop/trials", "method repeat test_error size"),
        ("claims", "paper claim scope dataset rows verdict estimate low high published_excluded"),
        ("comparisons", "method reference difference low high finding"),
        ("sensitivity", "variation verdict baseline_verdict moved"),
    ],
)
def test_result_files_have_documented_columns(quick_run, file, columns):
    assert len(pd.read_csv(quick_run.results / f"{file}.csv", usecols=columns.split()))


def test_missing_datasets_are_reported_and_not_substituted(quick_run):
    last_lines = quick_run.output.partition("Results are in")[2]
    assert "results/report.html" in last_lines
    assert re.findall(r"Missing: (\w+)", last_lines) == ["austria", "ovarian", "tor"]
    assert "could not get austria, ovarian and tor" in quick_run.text
    assert "calldata.rda" in quick_run.text.partition("Missing data")[2]
    claims = pd.read_csv(quick_run.results / "claims.csv").query(
        "dataset in ['austria', 'ovarian']"
    )
    assert set(claims["verdict"]) == {"not tested"}
    assert not [*quick_run.results.rglob("*austria*"), *quick_run.results.rglob("*ovarian*")]


def test_report_starts_with_notice_and_verdicts(quick_run):
    assert quick_run.notice in quick_run.html.partition("</header>")[0]
    assert re.findall(r"<h2>(.*?)</h2>", quick_run.html)[0] == "Do the papers hold?"
    for statement in pd.read_csv(quick_run.results / "claims.csv")["statement"].unique():
        assert statement in quick_run.text
    assert not re.findall(
        r"\b(?:nan|None|inf)\b", quick_run.text.partition("Settings that differ")[0]
    )


def test_report_items_have_unique_numbers_and_suite_has_verdicts(quick_run):
    numbers = re.findall(r"<span>((?:\w+, )?(?:Table|Figure) A?\d+)\. ", quick_run.html)
    assert len(set(numbers)) == quick_run.html.count("<figure")
    claims = pd.read_csv(quick_run.results / "claims.csv").query("scope == 'suite'")
    assert set(claims["dataset"]) == {"all"}
    assert claims["estimate"].notna().all()


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="pdflatex is not installed")
def test_all_latex_tables_compile_together(quick_run, tmp_path):
    tables = "".join(
        path.read_text("utf-8") + r"\clearpage" for path in quick_run.results.glob("tables/*.tex")
    )
    preamble = r"\documentclass{article}\usepackage{booktabs,graphicx}\begin{document}"
    (tmp_path / "all.tex").write_text(f"{preamble}\n{tables}\\end{{document}}", encoding="utf-8")
    command = ["pdflatex", "-halt-on-error", "-interaction=nonstopmode", "all.tex"]
    process = subprocess.run(command, cwd=tmp_path, capture_output=True)
    assert process.returncode == 0, process.stdout.decode(errors="replace")
    assert not re.search(b"too large|multiply", process.stdout)


def test_user_table_is_reported_but_excluded_from_verdicts(quick_run):
    assert f"my_shop: {CREDIT}" in quick_run.text
    assert "my_shop" in set(
        pd.read_csv(quick_run.results / "tables/selection-table3.csv")["dataset"]
    )
    assert "my_shop" not in set(pd.read_csv(quick_run.results / "claims.csv")["dataset"])


def test_internal_links_resolve(quick_run):
    targets = re.findall(r'href="#([^"]+)"', quick_run.html)
    identifiers = re.findall(r' id="([^"]+)"', quick_run.html)
    assert "csen_beats_bagging-suite-test" in targets
    assert set(targets) <= set(identifiers) and len(set(identifiers)) == len(identifiers)


def test_snakemake_report_has_captions_and_categories(quick_run):
    quick_run("--report", "workflow.html")
    html = (quick_run.pipeline.directory / "workflow.html").read_text(encoding="utf-8")
    for text in ["First paper", "Second paper", "What holds in general", "report.html"]:
        assert text in html
    assert "Other models against the ensemble on canada" in html
    assert quick_run.notice in " ".join(html.replace("\\n", " ").split())


def test_editing_a_plot_trains_nothing(quick_run, monkeypatch):
    pipeline = quick_run.pipeline
    monkeypatch.setattr(pipeline, "root", pipeline.root)  # Restored on teardown.
    plot = pipeline.copy_project() / "workflow/neural_ensembles/papers/ncl/report.py"
    plot.write_bytes(plot.read_bytes() + b"# edited\n")
    planned = set(re.findall(r"(?m)^(?:local)?rule (\w+):", quick_run("--dry-run")))
    # The module has sections in these parts, or is imported by one. `selection` is not redrawn.
    redrawn = {f"draw_{part}_figures_and_tables" for part in ("flows", "suite", "extensions")}
    assert planned == redrawn | {"write_report", "default"}
