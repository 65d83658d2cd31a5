"""A run's results, as the input of the report's sections."""

import json
import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from pkgutil import resolve_name

import pandas as pd

from neural_ensembles.methods.registry import get_method_label
from neural_ensembles.pipeline.installation import RESOURCES
from neural_ensembles.pipeline.job import RuleJob
from neural_ensembles.pipeline.result_files import read_csv
from neural_ensembles.pipeline.settings import Settings
from neural_ensembles.report.page import Block

NCL_METHOD_LABELS = {
    "best_fixed": "Best fixed λ",
    "best_negative": "Best negative λ",
    "best_nonnegative": "Best λ from 0 up",
    "validated": "λ by validation",
    "evolved": "Evolved λ",
    "evolved_tuned": "Evolved λ, tuned",
    "single": "One large network",
    "single_tuned": "One large network, tuned",
}


@dataclass(frozen=True)
class RunResults:
    """A run's settings, its result tables, and the provenance record of each data set.

    `tables` has keys such as "claims" and "flows/austria/trials". The papers' own tables are under
    "published/".
    """

    settings: Settings
    tables: Mapping[str, pd.DataFrame]
    provenance: Mapping[str, Mapping[str, str]] = field(default_factory=dict)
    missing_datasets: Sequence[str] = ()
    missing_packages: Sequence[str] = ()

    @classmethod
    def from_job(cls, job: RuleJob) -> RunResults:
        csv_paths = [path for path in job.input if path.suffix == ".csv"]
        tables = read_result_tables(csv_paths, Path(job.config["results"]))
        json_paths = [path for path in job.input if path.match("data/*.json")]
        provenance = {path.stem: json.loads(path.read_bytes()) for path in json_paths}
        return cls(job.params.settings, tables, provenance)

    def match_tables(self, pattern: str) -> dict[str, pd.DataFrame]:
        """Return the tables that match a pattern such as "flows/{}/trials", by data set."""
        regex = re.compile(pattern.format("([^/]+)"))
        matches = filter(None, map(regex.fullmatch, self.tables))
        return {match[1]: self.tables[match[0]] for match in matches}

    def concatenate_tables(self, pattern: str) -> pd.DataFrame:
        """Return the tables that match `pattern` as one, with a `dataset` column."""
        tables = [table.assign(dataset=name) for name, table in self.match_tables(pattern).items()]
        return pd.concat(tables, ignore_index=True)


def read_result_tables(paths: Iterable[Path], results_directory: Path) -> dict[str, pd.DataFrame]:
    """Read `paths` and the published tables, keyed by relative path without the suffix."""
    roots = dict.fromkeys(paths, results_directory)
    roots |= dict.fromkeys(RESOURCES.glob("published/*.csv"), RESOURCES)
    return {
        path.relative_to(root).with_suffix("").as_posix(): read_csv(path, ["dataset", "target"])
        for path, root in roots.items()
    }


def build_sections(sections: Iterable[str], results: RunResults) -> list[Block]:
    """Call each section, named as "module:function" within the package, and join their blocks."""
    builders = [resolve_name(f"neural_ensembles.{section}") for section in sections]
    return [block for build_section in builders for block in build_section(results)]


def format_method(method: str) -> str:
    """Return the label of a method in the suite's trials."""
    if method.startswith("lam_"):
        return f"λ = {method.removeprefix('lam_').replace('-', '−')}"
    return NCL_METHOD_LABELS.get(method) or get_method_label(method)
