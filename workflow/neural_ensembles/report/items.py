"""Declare the report's tables and figures, and derive the output files of its rules.

A section is a function from a run's results to page blocks, named as "module:function" within the
package. It declares each table and figure as a `TableItem` or `FigureItem` of string literals.
Rule files import this module, so it imports nothing heavy.
"""

import ast
from collections.abc import Callable, Container, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from itertools import product
from pathlib import Path
from typing import NamedTuple, Self

from neural_ensembles.pipeline.digests import digest_script
from neural_ensembles.pipeline.installation import PACKAGE_DIRECTORY


class ReportItem(NamedTuple):
    """The file stem and the title of a table or figure. Both are format strings."""

    name: str
    title: str

    def fill_fields(self, **fields: object) -> Self:
        return type(self)(self.name.format_map(fields), self.title.format_map(fields))


class TableItem(ReportItem):
    paths = ("tables/{}.csv", "tables/{}.md", "tables/{}.tex")


class FigureItem(ReportItem):
    paths = ("figures/{}.png", "figures/{}.pdf")


@dataclass
class ReportPart:
    """The sections under one heading of the report, and the files that they read and write."""

    title: str
    sections: list[str] = field(default_factory=list)
    inputs: list[str] = field(default_factory=list)
    outputs: list[str] = field(default_factory=list)

    @property
    def code_digests(self) -> list[str]:
        modules = dict.fromkeys(map(_get_module_path, self.sections))
        return [digest_script(str(module)) for module in modules]


class ReportRegistry:
    """The sections of a run's report, by part.

    `titles` maps each part's name to its heading, in page order. `report` is Snakemake's function
    of that name.
    """

    def __init__(self, titles: Mapping[str, str], report: Callable[..., str]) -> None:
        self.parts = {name: ReportPart(title) for name, title in titles.items()}
        self._report = report

    def add_section(
        self,
        part_name: str,
        section: str,
        inputs: Sequence[str],
        fields: Sequence[Mapping[str, object]] = ({},),
    ) -> None:
        """Append `section` to a part, unless `inputs` is empty.

        An item with fields in its name is produced once for each mapping in `fields`.
        """
        part = self.parts[part_name]
        if not inputs:
            return
        part.sections.append(section)
        part.inputs += inputs
        files = {}
        for template, values in product(find_items(section), fields):
            item = template.fill_fields(**values)
            main_path, *other_paths = (f"<results>/{path.format(item.name)}" for path in item.paths)
            files[main_path] = [self.add_caption(main_path, item.title, part.title), *other_paths]
        part.outputs += [path for paths in files.values() for path in paths]

    def add_caption(self, path: str, caption: str, category: str) -> str:
        """Flag an output for `snakemake --report`."""
        labels = {"File": Path(path).name, "Caption": caption.replace("{", "(").replace("}", ")")}
        return self._report(path, category=category, labels=labels)

    def list_files(self, directory: str, *part_names: str) -> list[str]:
        """Return the "tables" or "figures" of these parts (default: all), without their flags."""
        paths = (
            f"{path}" for name in part_names or self.parts for path in self.parts[name].outputs
        )
        return [path for path in paths if path.startswith(f"<results>/{directory}/")]

    def merge_parts(self, prebuilt_names: Container[str]) -> ReportPart:
        """Return the files of the page's rule, which reuses the figures of `prebuilt_names`."""
        page = ReportPart("")
        for name, part in self.parts.items():
            page.sections += part.sections
            page.inputs += part.inputs
            if name in prebuilt_names:
                figures = self.list_files("figures", name)
                page.inputs += [path for path in figures if path.endswith(".png")]
            else:
                page.outputs += part.outputs
        page.inputs = list(dict.fromkeys(page.inputs))
        return page


def find_items(section: str) -> Iterator[TableItem | FigureItem]:
    """Yield the items in a section's function and in the top-level definitions that it reaches.

    The source is parsed: importing it would load pandas and Matplotlib into every Snakemake run.
    """
    definitions: dict[str, ast.AST] = {}
    for statement in ast.parse(_get_module_path(section).read_bytes()).body:
        match statement:
            case ast.FunctionDef(name) | ast.ClassDef(name) | ast.Assign([ast.Name(name)]):
                definitions[name] = statement
    pending = [definitions.pop(section.partition(":")[2])]
    while pending:
        for node in ast.walk(pending.pop(0)):
            match node:
                case ast.Call(ast.Name("TableItem"), arguments):
                    yield TableItem(*map(ast.literal_eval, arguments))
                case ast.Call(ast.Name("FigureItem"), arguments):
                    yield FigureItem(*map(ast.literal_eval, arguments))
                case ast.Name(name) if name in definitions:
                    pending.append(definitions.pop(name))


def _get_module_path(section: str) -> Path:
    return PACKAGE_DIRECTORY.joinpath(*section.partition(":")[0].split(".")).with_suffix(".py")
