"""Format a DataFrame as a table: CSV, Markdown, LaTeX, or rows for the HTML template."""

import re
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from itertools import groupby, pairwise
from pathlib import Path
from string import Formatter

import pandas as pd

from neural_ensembles.pipeline.result_files import escape_formulas
from neural_ensembles.stats.intervals import CONFIDENCE_LEVEL
from neural_ensembles.stats.paired import FINDINGS
from neural_ensembles.utils.text import join_words

MISSING_TEXT = "–"
MAX_ROWS_PER_FLOAT = 36
MAX_UNWRAPPED_LENGTH = 24  # characters in a cell; a column with longer text wraps
WRAPPED_COLUMN_WIDTH = 18  # characters
PHONE_TABLE_WIDTH = 49  # characters that fit a 390 px viewport
DIFFERENCE_NOTE = (
    f"Differences are paired, with {CONFIDENCE_LEVEL:.0%} intervals; below 0 is better."
)
_LATEX_ESCAPES = str.maketrans(
    {character: "\\" + character for character in "&%$#_{}"}
    # After a row's closing \\, a bracket or a star would be parsed as its option.
    | {character: "{" + character + "}" for character in "[]*"}
    | {
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "λ": r"$\lambda$",
        "Λ": r"$\Lambda$",
        "±": r"$\pm$",
        "×": r"$\times$",
        "−": "$-$",
        "≤": r"$\le$",
        "≥": r"$\ge$",
        "²": "$^2$",
        "–": "--",
    }
)


@dataclass(frozen=True)
class Cell:
    text: str
    badge: str
    target: str

    def __str__(self) -> str:
        return ": ".join(filter(None, [self.badge, self.text]))


@dataclass(frozen=True)
class Row:
    """`heading` and `subheading` are empty except on the first row of a nested table's group."""

    id: str
    heading: str
    subheading: str
    cells: Sequence[Cell]


@dataclass(frozen=True)
class TableColumn:
    """A displayed column. Adjacent columns of one `group` share a header.

    These are format strings over a row: `template`, such as "{mean:.3f} ± {sd:.3f}"; `badge`, a
    keyword before the text; and `target`, the `row_id` that the badge links to.
    """

    label: str
    template: str
    group: str = ""
    badge: str = ""
    target: str = ""

    @property
    def is_numeric(self) -> bool:
        return any(_parse_fields(self.template).values())

    @property
    def full_label(self) -> str:
        return ": ".join(filter(None, [self.group, self.label]))

    def format_cell(self, row: Mapping[Hashable, object]) -> Cell:
        has_values = all(pd.notna(row[name]) for name in _parse_fields(self.template))
        text = self.template.format_map(row) if has_values else MISSING_TEXT
        if self.is_numeric:
            text = re.sub(r"(?<!\w)-(?=\d)", "−", text)
        return Cell(text, self.badge.format_map(row), self.target.format_map(row))


@dataclass(frozen=True, eq=False)
class Table:
    """A table that displays `columns`. Its CSV holds all of `data`, at full precision.

    `name` is the stem of its files. If `is_nested`, the first column is shown as group headings.
    `row_id` is a format string for each row's fragment identifier, and `subheading` one for the
    text under a group heading. `label` overrides the automatic number.
    """

    name: str
    title: str
    data: pd.DataFrame
    columns: Sequence[TableColumn]
    note: str = ""
    is_nested: bool = False
    row_id: str = ""
    subheading: str = ""
    label: str = ""

    @property
    def full_title(self) -> str:
        return ". ".join(filter(None, [self.label, self.title]))

    @property
    def body_columns(self) -> Sequence[TableColumn]:
        return self.columns[1:] if self.is_nested else self.columns

    @cached_property
    def body(self) -> list[Row]:
        records = self.data.to_dict("records")
        first_column = self.columns[0]
        headings = [first_column.format_cell(row).text if self.is_nested else "" for row in records]
        return [
            Row(
                self.row_id.format_map(record),
                "" if heading == previous else heading,
                "" if heading == previous else self.subheading.format_map(record),
                [column.format_cell(record) for column in self.body_columns],
            )
            for record, (previous, heading) in zip(records, pairwise(["", *headings]), strict=True)
        ]

    @property
    def rows(self) -> list[list[str]]:
        """The text of every column, for the formats that have no group headings."""
        return [
            [f"{row.heading} {row.subheading}".strip()] * self.is_nested + [*map(str, row.cells)]
            for row in self.body
        ]

    @cached_property
    def wrapped_columns(self) -> list[bool]:
        """Whether each of `body_columns` holds text long enough to wrap."""
        return [
            not column.is_numeric and length > MAX_UNWRAPPED_LENGTH
            for column, length in zip(self.body_columns, self._max_cell_lengths, strict=True)
        ]

    @property
    def fits_phone(self) -> bool:
        """Whether all columns fit in a narrow viewport, by character count."""
        columns = zip(self.body_columns, self._max_cell_lengths, self.wrapped_columns, strict=True)
        widths = [
            max([WRAPPED_COLUMN_WIDTH if is_wrapped else length, *map(len, column.label.split())])
            for column, length, is_wrapped in columns
        ]
        return sum(widths) + len(widths) <= PHONE_TABLE_WIDTH

    @property
    def _max_cell_lengths(self) -> list[int]:
        return [
            max((len(str(row.cells[index])) for row in self.body), default=0)
            for index in range(len(self.body_columns))
        ]

    @property
    def groups(self) -> list[tuple[str, int]]:
        """Each shared header and its column span, or nothing if no column has a group."""
        names = [column.group for column in self.columns]
        return [(name, len(list(run))) for name, run in groupby(names)] if any(names) else []

    def write_file(self, path: Path, notice: str | None = None) -> None:
        """Write CSV, Markdown or LaTeX, according to the suffix of `path`."""
        render = {".csv": self.to_csv, ".md": self.to_markdown, ".tex": self.to_latex}[path.suffix]
        path.write_text(render(notice), encoding="utf-8", newline="\n")

    def to_csv(self, notice: str | None = None) -> str:
        data = self.data.assign(notice=notice) if notice else self.data
        return escape_formulas(data).to_csv(index=False, lineterminator="\n")

    def to_markdown(self, notice: str | None = None) -> str:
        labels = [column.full_label for column in self.columns]
        header, *body = ([*map(escape_markdown, row)] for row in [labels, *self.rows])
        alignments = ["--:" if column.is_numeric else ":--" for column in self.columns]
        grid = "\n".join(f"| {' | '.join(row)} |" for row in [header, alignments, *body])
        notes = [escape_markdown(text) for text in (self.note, notice) if text]
        return "\n\n".join([f"**{escape_markdown(self.full_title)}**", grid, *notes]) + "\n"

    def to_latex(self, notice: str | None = None) -> str:
        """Return floats of at most `MAX_ROWS_PER_FLOAT` rows, which share one table number."""
        caption = " ".join(filter(None, [f"{self.full_title}.", self.note, notice]))
        label = re.sub(r"[^A-Za-z0-9_.-]", "-", self.name)
        lines = [r"% Needs \usepackage{booktabs, graphicx}"]
        for start in range(0, max(len(self.data), 1), MAX_ROWS_PER_FLOAT):
            chunk = replace(self, data=self.data.iloc[start : start + MAX_ROWS_PER_FLOAT])
            lines += [
                r"\begin{table}[htbp]\centering",
                r"\addtocounter{table}{-1}\caption[]{Continued.}\smallskip"
                if start
                else rf"\caption{{{escape_latex(caption)}}}\label{{tab:{label}}}\smallskip",
                *chunk._format_tabular(),
                r"\end{table}",
            ]
        return "\n".join(lines) + "\n"

    def _format_tabular(self) -> list[str]:
        rows = [[column.label for column in self.columns], *self.rows]
        header, *body = (" & ".join(map(escape_latex, row)) + r" \\" for row in rows)
        alignments = "".join("r" if column.is_numeric else "l" for column in self.columns)
        return [
            r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%",
            rf"\begin{{tabular}}{{{alignments}}}\toprule",
            *self._format_latex_groups(),
            header + r"\midrule",
            *body,
            r"\bottomrule\end{tabular}}",
        ]

    def _format_latex_groups(self) -> list[str]:
        cells, rules, offset = [], "", 0
        for name, span in self.groups:
            cells.append(rf"\multicolumn{{{span}}}{{c}}{{{escape_latex(name)}}}")
            rules += rf"\cmidrule(lr){{{offset + 1}-{offset + span}}}" if name else ""
            offset += span
        return [" & ".join(cells) + r" \\" + rules] if cells else []


def _parse_fields(template: str) -> dict[str, str]:
    """Return the format specification of each field in `template`."""
    return {name: spec or "" for _, name, spec, _ in Formatter().parse(template) if name}


def escape_markdown(text: str) -> str:
    return re.sub(r"[\\`*_\[\]<>|&~$#]", r"\\\g<0>", " ".join(text.split()))


def escape_latex(text: str) -> str:
    return " ".join(text.split()).translate(_LATEX_ESCAPES)


def make_difference_columns(group: str = "", format_spec: str = "+.4f") -> list[TableColumn]:
    """Return the columns of a paired difference: estimate, confidence interval and finding."""
    return [
        TableColumn("Difference", f"{{difference:{format_spec}}}", group),
        TableColumn("Interval", f"{{low:{format_spec}}} to {{high:{format_spec}}}", group),
        TableColumn("Finding", "{finding}", group),
    ]


def select_significant(rows: pd.DataFrame) -> pd.DataFrame:
    """Return the paired differences whose confidence interval excludes 0."""
    return rows[rows["finding"].isin(["better", "worse"])]


def describe_findings(rows: pd.DataFrame) -> str:
    """Group the rows' `label` by `finding`, as in "Better: A. Unclear: B and C."."""
    return " ".join(
        f"{finding.capitalize()}: {join_words(labels)}."
        for finding in FINDINGS
        if len(labels := rows["label"][rows["finding"] == finding])
    )
