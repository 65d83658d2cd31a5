"""Record the commit in each distribution, so that an installed copy's report can cite it."""

import runpy
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface

COMMIT_PATH_BY_TARGET = {"sdist": "COMMIT", "wheel": "neural_ensembles/project/COMMIT"}


class RecordCommitHook(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        self.temporary_directory = TemporaryDirectory()
        if version == "editable":
            return
        root = Path(self.root)
        module = runpy.run_path(str(root / "workflow/neural_ensembles/pipeline/installation.py"))
        commit_file = Path(self.temporary_directory.name, "COMMIT")
        commit_file.write_text(module["read_commit"](root), encoding="utf-8")
        build_data["force_include"][str(commit_file)] = COMMIT_PATH_BY_TARGET[self.target_name]

    def finalize(self, version: str, build_data: dict[str, Any], artifact_path: str) -> None:
        self.temporary_directory.cleanup()
