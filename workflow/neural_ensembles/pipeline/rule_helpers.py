"""Helpers for rule files: resources, wildcards, batches, plugin methods and job signatures."""

import hashlib
import json
import math
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, fields, is_dataclass
from datetime import datetime
from pathlib import Path, PurePosixPath

from neural_ensembles.methods.registry import get_method
from neural_ensembles.pipeline.digests import check_not_overwritten, digest_plugin
from neural_ensembles.pipeline.job import SnakemakeObject
from neural_ensembles.pipeline.settings import Settings
from neural_ensembles.utils.files import write_atomically

Wildcards = Mapping[str, str]

TRIALS_PER_THREAD = 64
MAX_THREADS = 8
# On a cluster, two of Snakemake's own processes, of up to 180 MB each, run within every job.
SNAKEMAKE_OVERHEAD_MB = 400


def make_resources(*, mem_mb: int, minutes: int) -> dict[str, Callable[..., int]]:
    """Return `resources:` for a script that needs this memory and time. Each retry doubles both."""

    def double_per_retry(amount: int) -> Callable[..., int]:
        return lambda wildcards, attempt: amount * 2 ** (attempt - 1)

    mem_mb += SNAKEMAKE_OVERHEAD_MB
    return {"mem_mb": double_per_retry(mem_mb), "runtime": double_per_retry(minutes)}


def compute_thread_count(trial_count: int) -> int:
    """Return the threads for a job that trains all its trials together, so cannot be split."""
    return min(math.ceil(trial_count / TRIALS_PER_THREAD), MAX_THREADS)


def make_constraint(values: Iterable[object]) -> str:
    """Return a wildcard constraint that matches exactly `values`, or nothing if it is empty."""
    return "|".join(re.escape(str(value)) for value in values) or "(?!)"


def expand_batches(pattern: str, item_count: int, batch_size: int) -> list[str]:
    """Fill `{first}` and `{last}` in `pattern` with each batch's inclusive range of indices."""
    paths = []
    for first in range(0, item_count, batch_size):
        last = min(first + batch_size, item_count) - 1
        paths.append(pattern.replace("{first}", str(first)).replace("{last}", str(last)))
    return paths


def get_batch(names: list[str], wildcards: Wildcards) -> list[str]:
    """Return the slice of `names` that `expand_batches` assigned to a job."""
    return names[int(wildcards["first"]) : int(wildcards["last"]) + 1]


@contextmanager
def exit_on_input_error() -> Iterator[None]:
    """Exit on invalid input with its message and no traceback, while the Snakefile is parsed."""
    try:
        yield
    except (ValueError, OSError) as error:
        raise SystemExit(f"Error: {error}") from None


class PluginMethods:
    """The setting `methods`. Each method has its own jobs, which rerun when its code changes."""

    def __init__(self, sources: Mapping[str, str]) -> None:
        self.by_name = {name: get_method(name, sources) for name in sources}
        self.digests = {name: digest_plugin(name, source) for name, source in sources.items()}
        # For a rule with the wildcard `method`.
        self.params: dict[str, Callable[[Wildcards], object]] = {
            "methods": lambda wildcards: [self.by_name[wildcards["method"]]],
            "plugin_code": lambda wildcards: self.digests[wildcards["method"]],
        }

    def add_plugin_parts(self, parts: list[str]) -> list[str]:
        """Return `parts`, followed by the same files in each plugin method's subdirectory."""
        paths = list(map(PurePosixPath, parts))
        return parts + [
            f"{path.parent}/{name}/{path.name}" for name in self.by_name for path in paths
        ]


@dataclass(frozen=True)
class JobSigner:
    """Writes job signatures: input files through which a change of params reruns a job.

    Snakemake compares params without their names, skips those that are not of a built-in type,
    and loses them with `.snakemake`. A signature is named by a digest of the job's params and input
    paths. A successful job deletes its other signatures, so any other is newer than its outputs.
    """

    rules: SnakemakeObject  # The Snakefile's global of that name.
    settings: Settings  # Its `results` includes a module's prefix.

    def sign_job(self, rule_name: str) -> Callable[[Wildcards], str]:
        """Return the input function for the input `signature` of the rule `rule_name`."""
        return lambda wildcards: self._write_signature(rule_name, wildcards)

    @exit_on_input_error()
    def _write_signature(self, rule_name: str, wildcards: Wildcards) -> str:
        rule, values = getattr(self.rules, rule_name), dict(sorted(wildcards.items()))
        outputs = [Path(str(path).format_map(values)) for path in rule.output]
        check_not_overwritten(self.settings, outputs)
        params = {name: _evaluate_item(param, wildcards) for name, param in rule.params.items()}
        content = {"params": params, "inputs": self._list_inputs(rule, wildcards)}
        digest = hashlib.sha256(json.dumps(content, default=_encode_param).encode()).hexdigest()
        relative_path = "/".join(["signatures", rule_name, *values.values(), f"{digest[:16]}.json"])
        if not (path := Path(self.settings["results"], relative_path)).exists():
            # The timestamp changes the checksum that another working directory has recorded.
            record = {"created": datetime.now().isoformat(), **content}
            with write_atomically(path) as temporary_path:
                temporary_path.write_text(json.dumps(record, default=_encode_param, indent=1))
        return f"<results>/{relative_path}"

    def _list_inputs(self, rule: SnakemakeObject, wildcards: Wildcards) -> list[str]:
        paths: list[str] = []
        for item in rule.input:
            if item is not rule.input.signature:
                value = _evaluate_item(item, wildcards)
                paths += [value] if isinstance(value, str) else value
        return [path.removeprefix(self.settings["results"]) for path in paths]


def _evaluate_item(item: SnakemakeObject, wildcards: Wildcards) -> SnakemakeObject:
    return item(wildcards) if callable(item) else item


def _encode_param(value: object) -> object:
    """Convert a param that `json` cannot serialize."""
    if is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in fields(value) if field.compare}
    if isinstance(value, set | frozenset):
        return sorted(value)
    return repr(value)
