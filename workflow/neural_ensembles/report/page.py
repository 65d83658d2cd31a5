"""Render blocks as a self-contained HTML page. All text is escaped, and nothing is fetched."""

from base64 import b64encode
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from itertools import count
from pathlib import Path

from jinja2 import Environment, PackageLoader, StrictUndefined

from neural_ensembles.report.charts import Chart
from neural_ensembles.report.tables import Table

# A string is a paragraph. None and empty blocks are omitted. `page.html` matches the class names.
type TextBlock = str | BulletList | DefinitionList | Callout | Conclusion | CodeBlock | Finding
type Block = TextBlock | Section | Table | Chart | Exports | None


@dataclass(frozen=True)
class Section:
    """A heading over blocks, which may be sections. If `is_collapsed`, it opens on a click."""

    title: str
    blocks: Sequence[Block]
    is_collapsed: bool = False


@dataclass(frozen=True)
class BulletList:
    items: Sequence[str]


@dataclass(frozen=True)
class DefinitionList:
    items: Mapping[str, str]


@dataclass(frozen=True)
class Callout:
    text: str


@dataclass(frozen=True)
class Conclusion:
    """A titled summary, whose `result` is set in bold."""

    title: str
    text: str
    result: str = ""


@dataclass(frozen=True)
class CodeBlock:
    text: str


@dataclass(frozen=True)
class Finding:
    """A statement and its evidence beside a badge, whose `tone` is "good", "bad" or "plain"."""

    statement: str
    badge: str
    evidence: str = ""
    tone: str = "plain"


@dataclass(frozen=True)
class Exports:
    """Tables and charts that are written as files, but are not shown on the page."""

    blocks: Sequence[Block]


@dataclass(frozen=True)
class Page:
    """Tables and charts without a `label` are numbered in order, after `number_prefix`."""

    title: str
    introduction: str
    sections: Sequence[Section]
    notice: str | None = None
    number_prefix: str = ""

    @property
    def numbers(self) -> dict[str, str]:
        """The number, such as "Table 3", of each item's path, such as "tables/scores"."""
        counters = {"Table": count(1), "Figure": count(1)}
        numbers = {}
        for item in filter(_has_content, iterate_items(self.sections, include_exports=False)):
            kind = "Table" if isinstance(item, Table) else "Figure"
            number = item.label or f"{kind} {self.number_prefix}{next(counters[kind])}"
            numbers[f"{kind.lower()}s/{item.name}"] = number
        return numbers

    @property
    def linked_ids(self) -> set[str]:
        """The row identifiers that both exist on the page and are the target of a cell."""
        items = iterate_items(self.sections, include_exports=False)
        rows = [row for item in items if isinstance(item, Table) for row in item.body]
        targets = {cell.target for row in rows for cell in row.cells}
        return targets & {row.id for row in rows if row.id}

    def to_html(self, image_paths: Iterable[Path] = ()) -> str:
        """Render the page. A chart reuses the PNG in `image_paths` whose stem is its name."""
        paths = {path.stem: path for path in image_paths}

        def encode_chart(chart: Chart, reuse_file: bool = True) -> str:
            path = paths.get(chart.name) if reuse_file else None
            png = path.read_bytes() if path else chart.render_image("png", self.notice)
            return "data:image/png;base64," + b64encode(png).decode()

        jinja = Environment(
            loader=PackageLoader("neural_ensembles.report"),
            autoescape=True,
            undefined=StrictUndefined,
            trim_blocks=True,
            lstrip_blocks=True,
        )
        jinja.filters |= {"data_url": encode_chart, "type_name": lambda block: type(block).__name__}
        jinja.tests["visible"] = _has_content
        template = jinja.get_template("page.html")
        return template.render(page=self, numbers=self.numbers, linked_ids=self.linked_ids)

    def write_file(self, path: Path, image_paths: Iterable[Path] = ()) -> None:
        path.write_text(self.to_html(image_paths), encoding="utf-8", newline="\n")


def _has_content(block: Block) -> bool:
    match block:
        case Section():
            return any(map(_has_content, block.blocks))
        case Table():
            return not block.data.empty
        case Chart():
            return not block.is_blank
        case BulletList():
            return bool(block.items)
        case Exports():
            return False
    return bool(block)


def iterate_items(blocks: Iterable[Block], include_exports: bool = True) -> Iterator[Table | Chart]:
    """Yield the tables and charts in `blocks`, depth first."""
    for block in blocks:
        if isinstance(block, Section) or (include_exports and isinstance(block, Exports)):
            yield from iterate_items(block.blocks, include_exports)
        elif isinstance(block, Table | Chart):
            yield block


def write_items(blocks: Iterable[Block], paths: Iterable[Path], notice: str | None) -> None:
    """Write each path from the table or chart whose name is its stem."""
    items = {(type(item), item.name): item for item in iterate_items(blocks)}
    for path in paths:
        item_type = Chart if path.suffix in (".png", ".pdf") else Table
        items[item_type, path.stem].write_file(path, notice)
