"""Validate the requested studies, assign each its own directory, and publish its files there.

Directories are assigned while the Snakefile is parsed, before Snakemake can delete any result.
"""

import json
import os
import re
import shutil
import stat
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, replace
from datetime import datetime
from importlib.util import find_spec
from itertools import count
from pathlib import Path
from zipfile import BadZipFile, ZipFile

from neural_ensembles.methods.registry import STUDY_METHODS
from neural_ensembles.pipeline.digests import FILE_SETTINGS, UserFile, digest_file
from neural_ensembles.pipeline.settings import COLUMN_LIST_SETTINGS, Settings
from neural_ensembles.utils.files import write_atomically
from neural_ensembles.utils.text import check_known_names

DIALECT_OPTIONS = ("separator", "decimal", "day_first", "missing", "encoding")
# These apply to one file. `predict` has its own, with the prefix "predict_".
LAYOUT_OPTIONS = ("sheet", "skip_rows")
FILE_OPTIONS = (*LAYOUT_OPTIONS, *DIALECT_OPTIONS)
COLUMN_OPTIONS = ("group", "time", "series", "weight", "exposure", "monotonic_cst", "by")
READ_OPTIONS = ("target", "task", "ignore", "text", *COLUMN_OPTIONS, *FILE_OPTIONS)
COST_OPTIONS = ("miss_cost", "false_alarm_cost")  # these also apply to a saved model
OBJECTIVE_OPTIONS = ("loss", "quantile", "positive", "act_on", *COST_OPTIONS)
PREDICT_OPTIONS = ("predict", "predict_sheet", "predict_skip_rows")
FLOW_ONLY_OPTIONS = ("columns", "regions", "costs", "totals", "scenario", "keep")
TABULAR_ONLY_OPTIONS = ("onnx", "unlike_rows", "reasons", *COLUMN_OPTIONS, *OBJECTIVE_OPTIONS)
STUDY_OPTIONS = {"data", "model", "min_rows", *READ_OPTIONS, *PREDICT_OPTIONS}
STUDY_OPTIONS |= {*FLOW_ONLY_OPTIONS, *TABULAR_ONLY_OPTIONS}
OWNER_FILE = "source.json"
MODEL_FILE = "model.npz"


@dataclass(frozen=True)
class StudyRequest:
    """A study of a table, or predictions from a saved model. `files` are keyed by option."""

    options: Settings
    files: dict[str, UserFile]

    @classmethod
    def from_settings(cls, settings: Settings, prefix: str = "") -> StudyRequest:
        """Validate a study's options. `prefix` qualifies their names in error messages."""
        options = _select_options(settings)
        if error := _find_option_error(options):
            raise ValueError(prefix + error)
        paths = _select_keys(options, FILE_SETTINGS)
        files = {key: UserFile.from_setting(prefix + key, path) for key, path in paths.items()}
        request = cls(options, files)
        if request.is_flow_study and (unused := options.keys() & TABULAR_ONLY_OPTIONS):
            raise ValueError(f"{prefix}{min(unused)}: this has no effect on flows. Remove it.")
        return request

    @property
    def source(self) -> UserFile:
        return self.files["data" if self.is_training else "model"]

    @property
    def predict(self) -> UserFile | None:
        return self.files.get("predict")

    @property
    def is_training(self) -> bool:
        return "data" in self.options

    @property
    def is_flow_study(self) -> bool:
        return self.options.get("task") == "flows" or is_flow_model_file(self.options.get("model"))

    @property
    def read_options(self) -> Settings:
        keys = ("text", *FILE_OPTIONS) if self.is_flow_study else READ_OPTIONS
        return _select_keys(self.options, keys)

    @property
    def predict_read_options(self) -> Settings:
        # Without a training table, `predict` is the only file that the layout can describe.
        keys = DIALECT_OPTIONS if self.is_training else FILE_OPTIONS
        options = _select_keys(self.options, [*keys, "predict_sheet", "predict_skip_rows"])
        return {key.removeprefix("predict_"): value for key, value in options.items()}

    @property
    def objective_options(self) -> Settings:
        return _select_keys(self.options, OBJECTIVE_OPTIONS)

    @property
    def updated_costs(self) -> Settings:
        """The costs that replace those of a saved model."""
        return {} if self.is_training else _select_keys(self.options, COST_OPTIONS)

    @property
    def flow_regressor_options(self) -> Settings:
        target = {"flow": self.options["target"]} if "target" in self.options else {}
        options = _select_keys(self.options, ("ignore", "costs", "min_rows"))
        return {"columns": self.options.get("columns", {}) | target, "ignore": [], **options}

    @property
    def region_files(self) -> dict[str, UserFile]:
        return _select_keys(self.files, ("regions", "totals"))

    @property
    def default_name(self) -> str:
        subject = "flows" if self.is_training and self.is_flow_study else None
        subject = self.options.get("target", subject)
        parts = (
            _get_stem(self.source.path),
            subject or _get_stem(self.options.get("predict", "onnx")),
        )
        return "-".join(re.sub(r"[^\w.-]+", "_", part)[:40] for part in parts).lstrip(".-")

    def make_owner_record(self, directory: Path) -> Settings:
        """Return what identifies this study. Its other options and its rows may change."""
        return {
            "file": os.path.relpath(Path(self.source.path).resolve(), directory.resolve()),
            "sha256": self.source.digest,
            "target": self.options.get("target"),
            "sheet": self.options.get("sheet") if self.is_training else None,
        }

    def owns_directory(self, directory: Path) -> bool:
        if not (owner := _read_owner(directory)):
            return False
        record = self.make_owner_record(directory)
        is_moved = owner["sha256"] == record["sha256"] and not (directory / owner["file"]).exists()
        is_same_file = owner["file"] == record["file"] or is_moved
        return is_same_file and all(owner[key] == record[key] for key in ("target", "sheet"))


def resolve_studies(settings: Settings) -> dict[str, StudyRequest]:
    """Return the run's studies by directory name. If there are none, the papers run."""
    root = get_study_directory(settings, "")
    check_known_names(settings["study"]["methods"], STUDY_METHODS, "study.methods: no method {!r}.")
    studies = {
        name: StudyRequest.from_settings(entry, f"studies.{name}.")
        for name, entry in settings["studies"].items()
    }
    if settings["name"] or _select_options(settings):
        request = _split_column_lists(StudyRequest.from_settings(settings))
        name = settings["name"] or _choose_name(request, root, set(studies))
        if name in studies:
            raise ValueError(f"name: {name!r} is also the name of an entry in `studies`.")
        studies[name] = request
    for name, request in studies.items():
        _check_directory(request, root / name)
    return studies


def get_study_request(settings: Settings, name: str) -> StudyRequest:
    """Return the request of one of the studies from `resolve_studies`."""
    return StudyRequest.from_settings(settings["studies"].get(name, settings))


def get_study_directory(settings: Settings, name: str) -> Path:
    return Path(settings["results"], "studies", name)


def claim_study_directory(settings: Settings, name: str) -> None:
    """Write the owner record. It is not a rule's output, which Snakemake deletes on failure."""
    directory = get_study_directory(settings, name)
    record = get_study_request(settings, name).make_owner_record(directory)
    with write_atomically(directory / OWNER_FILE) as temporary_path:
        temporary_path.write_text(json.dumps(record, indent=2) + "\n")


def is_flow_model_file(path: str | None) -> bool:
    """Return whether `path` is a saved flow model. An invalid file is reported by `load`."""
    if path is None:
        return False
    try:
        with ZipFile(Path(path).expanduser()) as archive, archive.open("header.npy") as header:
            return b'"kind": "FlowRegressor"' in header.read(300)
    except OSError, BadZipFile, KeyError:
        return False


def publish_files(sources: list[Path], destinations: list[Path], checksum_file: Path) -> None:
    """Copy the files with their modes, and record their digests so that an edit can be detected."""
    for source, destination in zip(sources, destinations, strict=True):
        shutil.copy(source, destination)
    checksum_file.write_text(json.dumps({path.name: digest_file(path) for path in sources}))


def back_up_files(sources: Iterable[Path], checksum_file: Path) -> Iterator[tuple[Path, Path]]:
    """Move to `replaced/` each model or edited file that one of `sources` is about to replace.

    Yields the old and the new path. A rename is atomic, and needs no disk space. Each source
    inherits the mode of the file that it replaces, so a private model stays private.
    """
    checksums = json.loads(checksum_file.read_bytes()) if checksum_file.exists() else {}
    checksums.pop(MODEL_FILE, None)
    for source in sources:
        if not (path := source.parents[1] / source.name).exists():
            continue
        source.chmod(path.stat().st_mode | stat.S_IWUSR)  # Snakemake replaces no read-only output.
        if digest_file(path) not in (checksums.get(path.name), digest_file(source)):
            modified = datetime.fromtimestamp(path.stat().st_mtime)
            backup = path.parent / f"replaced/{path.stem}-{modified:%Y%m%d-%H%M%S-%f}{path.suffix}"
            backup.parent.mkdir(exist_ok=True)
            yield path, path.replace(backup)


def _select_keys(options: Settings, keys: Iterable[str]) -> Settings:
    return {key: options[key] for key in keys if key in options}


def _select_options(settings: Settings) -> Settings:
    options = _select_keys(settings, sorted(STUDY_OPTIONS))
    return {key: value for key, value in options.items() if value not in (None, [], {})}


def _find_option_error(options: Settings) -> str | None:
    if "data" in options and "model" in options:
        return "model: give `data` to train a model, or `model` to use a saved one, but not both."
    if "group" in options and "time" in options:
        return "time: rows can be split by `group` or by `time`, but not by both."
    if "series" in options and "time" not in options:
        return "series: this needs `time`."
    if options.get("task") == "classification" and options.keys() & {"exposure", "series"}:
        return "task: `exposure` and `series` need task=regression."
    if options.get("onnx") and not find_spec("onnx"):
        return "onnx: this needs the extra `onnx`: pip install 'neural-ensembles[onnx]'."
    if "keep" in options and "scenario" not in options:
        return "keep: this needs a `scenario`."
    if "data" in options and options.get("task") == "flows":
        return None
    if unused := options.keys() & FLOW_ONLY_OPTIONS:
        return f"{min(unused)}: this needs `data` and task=flows."
    if "data" in options:
        return None if "target" in options else "target: name the column to predict."
    if "model" not in options:
        return "data: name the table to study, or give a saved `model` and a file to `predict`."
    training_options = {"min_rows", *READ_OPTIONS, *OBJECTIVE_OPTIONS} - {
        *FILE_OPTIONS,
        *COST_OPTIONS,
    }
    if options.get("task") == "flows" and is_flow_model_file(options["model"]):
        training_options.remove("task")
    if unused := options.keys() & training_options:
        return f"{min(unused)}: this has no effect on a saved model. Remove it."
    if "predict" in options or options.get("onnx"):
        return None
    return "predict: name the file of rows for the model to predict."


def _split_column_lists(request: StudyRequest) -> StudyRequest:
    """Split a name such as "notes,agent" at its commas, unless the table has that column."""
    lists = _select_keys(request.options, COLUMN_LIST_SETTINGS)
    if not any("," in name for names in lists.values() for name in names):
        return request
    from neural_ensembles.tables.reader import read_column_names

    options = _select_keys(request.options, ("sheet", *DIALECT_OPTIONS))
    header = {name.casefold() for name in read_column_names(request.source.path, **options)}
    for key, names in lists.items():
        groups = ([name] if name.casefold() in header else name.split(",") for name in names)
        lists[key] = [name.strip() for group in groups for name in group]
    return replace(request, options=request.options | lists)


def _get_stem(path: str) -> str:
    """Return "flats" for both flats.csv and flats.csv.gz."""
    return Path(re.sub(r"(?i)\.(gz|bz2|xz|zst|zip)$", "", path)).stem


def _read_owner(directory: Path) -> Settings | None:
    path = directory / OWNER_FILE
    return json.loads(path.read_bytes()) if path.is_file() else None


def _choose_name(request: StudyRequest, root: Path, reserved: set[str]) -> str:
    """Return the default name, with a numeric suffix if another study has it."""
    stem = request.default_name
    for directory in sorted(root.glob(f"{stem}*")):
        is_match = re.fullmatch(r"(-\d+)?", directory.name.removeprefix(stem))
        if is_match and directory.name not in reserved and request.owns_directory(directory):
            return directory.name
    names = (f"{stem}-{number}" if number > 1 else stem for number in count(1))
    return next(name for name in names if name not in reserved and not _read_owner(root / name))


def _check_directory(request: StudyRequest, directory: Path) -> None:
    if (owner := _read_owner(directory)) and not request.owns_directory(directory):
        subject = f"a study of {owner['target']!r} in" if owner["target"] else "results from"
        sheet = f" (sheet {owner['sheet']!r})" if owner["sheet"] else ""
        raise ValueError(
            f"{directory} already contains {subject} {(directory / owner['file']).resolve()}"
            f"{sheet}. Choose another `name`, or remove that directory."
        )
