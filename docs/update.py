"""Write a default run's findings into the docs: `python docs/update.py RESULTS [RESULTS ...]`.

Any further directories, named like `results/seed1`, hold the verdicts of other seeds. The text
between `<!-- results: NAME -->` and `<!-- /results -->` is replaced. NAME is

- `answers`: each paper's central result, and the report's opening table;
- `seeds`: which headline verdicts are the same on every seed;
- `sections/MODULE:FUNCTION`: the text of a report section, without its tables and figures;
- `tables/TABLE`: one of the run's tables. `tables/TABLE | VALUE` keeps the rows under that value
  of its first column;
- `figures/FIGURE`: one of the run's figures, which is copied into `docs/`.
"""

import re
import shutil
import sys
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from html import unescape
from pathlib import Path

import pandas as pd

from neural_ensembles.papers.results import RunResults, build_sections, read_result_tables
from neural_ensembles.papers.summary.analysis import compare_runs
from neural_ensembles.papers.summary.verdicts import (
    PAPERS,
    build_claim_table,
    collect_verdicts,
    summarize_paper,
)
from neural_ensembles.pipeline.installation import PROJECT_ROOT
from neural_ensembles.pipeline.result_files import read_csv
from neural_ensembles.pipeline.settings import load_defaults
from neural_ensembles.report.page import Block, BulletList, Section
from neural_ensembles.report.tables import Table, TableColumn, escape_markdown
from neural_ensembles.utils.text import join_words

REGION = re.compile(r"(?s)(<!-- results: (.+?) -->\n).*?(<!-- /results -->)")
IGNORED_DIRECTORIES = {"tables", "parts", "studies", "quick", "data"}


@dataclass(frozen=True)
class RunDirectory:
    """The results directory of a run with the default settings, and any seed."""

    path: Path

    @cached_property
    def results(self) -> RunResults:
        paths = [
            path
            for path in self.path.rglob("*.csv")
            if IGNORED_DIRECTORIES.isdisjoint(path.relative_to(self.path).parts)
        ]
        return RunResults(load_defaults(), read_result_tables(paths, self.path))

    @cached_property
    def verdicts(self) -> pd.DataFrame:
        return collect_verdicts(self.results).set_index("anchor", drop=False)

    @property
    def seed(self) -> str:
        """N for a directory named `seedN`, and otherwise the default seed."""
        match = re.fullmatch(r"seed(\d+)", self.path.name)
        return match[1] if match else str(load_defaults()["seed"])


def update_docs(runs: Sequence[RunDirectory], project_root: Path = PROJECT_ROOT) -> None:
    """Fill every region from `runs[0]`. Nothing is written if any region cannot be filled."""
    figures = []

    def fill_region(region: re.Match[str]) -> str:
        opening, name, closing = region.groups()
        if name.startswith("figures/"):
            figures.append((runs[0].path / f"{name}.png").resolve(strict=True))
        return opening + "\n\n".join(format_region(name, runs)) + f"\n{closing}"

    pages = [project_root / "README.md", *sorted(project_root.glob("docs/*.md"))]
    texts = {page: REGION.sub(fill_region, page.read_text(encoding="utf-8")) for page in pages}
    for figure in figures:
        shutil.copyfile(figure, project_root / "docs" / figure.name)
    for page, text in texts.items():
        page.write_text(text, encoding="utf-8", newline="\n")


def format_region(name: str, runs: Sequence[RunDirectory]) -> Iterable[str]:
    """Return the Markdown paragraphs of the region called `name`."""
    match name.split("/", 1):
        case ["answers"]:
            return format_answers(runs)
        case ["seeds"]:
            return format_seed_comparison(runs)
        case ["sections", section]:
            return format_prose(build_sections([section], runs[0].results))
        case ["tables", selection]:
            return [read_markdown_table(runs[0].path, *selection.split(" | "))]
        case ["figures", figure]:
            return [f"![The figure {figure} of the report]({figure}.png)"]
    raise ValueError(f"There is no region called {name!r}.")


def format_answers(runs: Sequence[RunDirectory]) -> Iterator[str]:
    verdicts = runs[0].verdicts.copy()
    for other in runs[1:]:
        replicated = other.verdicts["verdict"].reindex(verdicts.index)
        differs = verdicts["headline"] & (replicated != verdicts["verdict"])
        notes = f" With seed {other.seed}: " + replicated[differs] + "."
        verdicts.loc[differs, "caveat"] = (verdicts["caveat"][differs] + notes).str.strip()
    yield "\n".join(
        f"- **{title}.** {summarize_paper(verdicts, paper)}" for paper, title in PAPERS.items()
    )
    _, grid_and_note = build_claim_table(verdicts).to_markdown().strip().split("\n\n", 1)
    yield grid_and_note
    if len(runs) > 1:
        yield next(format_seed_comparison(runs))


def format_seed_comparison(runs: Sequence[RunDirectory]) -> Iterator[str]:
    if len(runs) == 1:
        yield f"Only seed {runs[0].seed} was run."
        return
    seeds = [run.seed for run in runs]
    rows = compare_runs({f"seed_{run.seed}": collect_verdicts(run.results) for run in runs})
    yield (
        f"Headline verdicts that are the same with seeds {join_words(seeds)}: "
        f"{rows['held'].sum()} of {len(rows)}."
    )
    changed = rows[~rows["held"]]
    data = changed["scope"].map({"table": "The paper's", "suite": "Other tables"})
    columns = [TableColumn("Claim", "{statement}"), TableColumn("Data", "{data}")]
    columns += [TableColumn(f"Seed {seed}", f"{{seed_{seed}}}") for seed in seeds]
    if len(changed):
        table = Table(
            "seeds", "Verdicts that depend on the seed", changed.assign(data=data), columns
        )
        yield table.to_markdown().strip()


def format_prose(blocks: Iterable[Block]) -> Iterator[str]:
    for block in blocks:
        match block:
            case Section(is_collapsed=False):
                yield f"### {escape_markdown(block.title)}"
                yield from format_prose(block.blocks)
            case BulletList() if block.items:
                yield "\n".join(f"- {escape_markdown(item)}" for item in block.items)
            case str():
                yield escape_markdown(block)


def read_markdown_table(directory: Path, name: str, group: str | None = None) -> str:
    markdown = (directory / f"tables/{name}.md").read_text(encoding="utf-8").strip()
    if group is None:
        return markdown
    body = [line for line in markdown.splitlines() if line.startswith("|")][2:]
    selected, current_group = [], None
    for line in body:
        current_group = line.split("|")[1].strip() or current_group
        if current_group == escape_markdown(group):
            selected.append(line)
    if not selected:
        raise ValueError(f"The table {name} has no rows under {group!r}.")
    return markdown.replace("\n".join(body), "\n".join(selected))


def count_words(html: str) -> int:
    """Count the whitespace-separated tokens of a page, with its tables and collapsed sections."""
    body = re.sub(r"(?s)<(head|script)>.*?</\1>|<[^>]*>", " ", html)
    return len(unescape(body).split())


def main() -> None:
    runs = [RunDirectory(Path(argument)) for argument in sys.argv[1:] or ["results"]]
    try:
        if "notice" in read_csv(runs[0].path / "tables/verdicts.csv"):
            raise ValueError(f"{runs[0].path} has a notice, so it is not the reproduction.")
        if len({run.seed for run in runs}) < len(runs):
            raise ValueError("Each further directory must be named seedN, for its own seed N.")
        html = (runs[0].path / "report.html").read_text(encoding="utf-8")
        update_docs(runs)
    except KeyError as name:
        sys.exit(f"Nothing was written: the results lack {name}.")
    except (OSError, ValueError) as error:
        sys.exit(f"Nothing was written. {error}")
    print(f"The docs are updated. The report has {count_words(html):,} words.")


if __name__ == "__main__":
    main()
