"""The runtime of every script: its log, atomic outputs, progress, checkpoint and exit messages.

Jobs leave their exit messages in their logs, and Snakemake's process prints them when it exits.
`onsuccess` and `onerror` cannot do that: they are skipped in a module, and when no job runs.
"""

import atexit
import errno
import gc
import glob
import hashlib
import json
import os
import shutil
import signal
import sys
import time
import traceback
from collections import UserDict
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any, TextIO

from neural_ensembles.utils.files import TEMPORARY_SUFFIX, write_atomically

# Snakemake has no public types for its objects, whose attributes depend on the rule.
type SnakemakeObject = Any

PROGRESS_INTERVAL_SECONDS = 10
CHECKPOINT_SUFFIX = ".checkpoint"
# Set by the process that the user started, and inherited by its jobs.
RUN_ID_VARIABLE = "NEURAL_ENSEMBLES_RUN"
SUCCESS_MARKER = "\n--- The job succeeded. ---\n"
FAILURE_MARKER = "\n--- The job failed. ---\n"
MAX_FAILURES_SHOWN = 5

# Scanning the libraries for garbage takes a fifth of a short job, so it waits for `run_job`.
if hasattr(sys.modules["__main__"], "snakemake"):
    gc.disable()


class Checkpoint(UserDict[str, list[float]]):
    """A mapping that persists in an append-only file of JSON lines."""

    def __init__(self, path: Path) -> None:
        super().__init__()
        self._path = path
        for line in path.read_bytes().splitlines() if path.exists() else []:
            with suppress(ValueError):  # A truncated entry is never valid JSON.
                self.data.update(json.loads(line))

    def __setitem__(self, key: str, value: list[float]) -> None:
        with self._path.open("a") as file:
            # The newline comes first, to separate this entry from a truncated one.
            file.write("\n" + json.dumps({key: value}))
        self.data[key] = value


class NamedPaths(list[Path]):
    """A rule's input or output, by index or by name, without the signature."""

    def __init__(self, files: SnakemakeObject, to_path: Callable[[str], Path]) -> None:
        named = dict(files.items())
        signature = named.pop("signature", None)
        super().__init__(to_path(file) for file in files if file != signature)
        for name, item in named.items():
            setattr(self, name, to_path(item) if isinstance(item, str) else [*map(to_path, item)])

    def __getattr__(self, name: str) -> SnakemakeObject:
        raise AttributeError(f"The rule has no file named {name!r}.")


class RuleJob:
    """A script's view of its job. `output` has temporary paths, which are renamed on success."""

    def __init__(
        self, snakemake: SnakemakeObject, temporary_paths: dict[str, Path], terminal: TextIO
    ) -> None:
        self.input = NamedPaths(snakemake.input, Path)
        self.output = NamedPaths(snakemake.output, temporary_paths.__getitem__)
        self.params = snakemake.params
        self.wildcards = snakemake.wildcards
        self.config = snakemake.config
        self.exit_messages: list[str] = []  # Printed at the end of the run.
        self._snakemake = snakemake
        self._terminal = terminal
        self._start_time = self._report_time = time.monotonic()

    @property
    def batch(self) -> range:
        """The indices from the wildcard `first` to the wildcard `last`, inclusive."""
        return range(int(self.wildcards.first), int(self.wildcards.last) + 1)

    def print_status(self, message: str) -> None:
        """Write a line to both the terminal and the log."""
        print(f"{_format_job_name(self._snakemake)}: {message}", file=self._terminal, flush=True)
        print(message, flush=True)

    def report_progress(self, done: int, total: int) -> None:
        """Print rate-limited progress in whole lines, since several jobs share one terminal."""
        now = time.monotonic()
        if 0 < done < total and now - self._report_time >= PROGRESS_INTERVAL_SECONDS:
            self._report_time = now
            remaining = (now - self._start_time) * (total - done) / done
            self.print_status(
                f"{done} of {total} ({done / total:.0%}), about {remaining:.0f} s left"
            )

    def track_progress[Item](self, items: Iterable[Item]) -> Iterator[Item]:
        """Yield `items`, and report progress after each."""
        items = list(items)
        for done, item in enumerate(items, 1):
            yield item
            self.report_progress(done, len(items))

    @contextmanager
    def open_checkpoint(self) -> Iterator[Checkpoint]:
        """Yield a mapping that survives an interruption, and delete it if the block succeeds.

        Only an attempt with the same inputs and params, and so the same code, resumes from it.
        """
        digest = hashlib.sha256(repr([*self.params]).encode())
        for path in self.input:
            digest.update(path.read_bytes())
        output = Path(self._snakemake.output[0])
        name = f".{output.name}~{digest.hexdigest()[:16]}{CHECKPOINT_SUFFIX}"
        if checkpoint := Checkpoint(output.with_name(name)):
            self.print_status(f"resuming with {len(checkpoint)} results of an interrupted attempt")
        yield checkpoint
        for path in _find_sidecar_files(output, CHECKPOINT_SUFFIX):
            path.unlink(missing_ok=True)


@contextmanager
def run_job() -> Iterator[RuleJob]:
    """Run the body of a script: `with run_job() as job:`.

    Output and any traceback go to the rule's log. The run ends with the cause of a failure.
    """
    snakemake = sys.modules["__main__"].snakemake
    log = snakemake.log[0]
    terminal = os.fdopen(os.dup(sys.stderr.fileno()), "w", errors="backslashreplace")
    signal.signal(signal.SIGTERM, _raise_cancellation)
    gc.freeze()
    gc.enable()
    atexit.register(gc.freeze)
    try:
        _redirect_output(log)
        print(_format_log_header(), end="", flush=True)
        with ExitStack() as stack:
            temporary_paths = {}
            for path in snakemake.output:
                for stale_directory in _find_sidecar_files(Path(path), TEMPORARY_SUFFIX):
                    shutil.rmtree(stale_directory)  # A killed job left it.
                temporary_paths[path] = stack.enter_context(write_atomically(path))
            yield (job := RuleJob(snakemake, temporary_paths, terminal))
        if signature := snakemake.input.get("signature"):
            for stale_signature in set(Path(signature).parent.glob("*.json")) - {Path(signature)}:
                stale_signature.unlink(missing_ok=True)
        print(SUCCESS_MARKER + "\n".join(job.exit_messages), end="", flush=True)
    except (Exception, KeyboardInterrupt) as error:
        message = f"{_format_job_name(snakemake)} failed: {_describe_error(error)} (log: {log})"
        try:
            traceback.print_exc()
            print(FAILURE_MARKER + message, file=sys.stderr, flush=True)
        except OSError:  # The disk is full.
            print(message, file=terminal, flush=True)
        raise SystemExit(1) from None


def is_main_process() -> bool:
    """Return False in a cluster job, which parses the Snakefile again."""
    prefix = f"{os.getpid()}-"
    return os.environ.setdefault(RUN_ID_VARIABLE, f"{prefix}{time.time_ns()}").startswith(prefix)


def print_at_exit(log_directory: Path, notes: list[str]) -> None:
    """At exit, print the jobs' messages, then the final content of `notes`, then any failures."""
    working_directory = Path.cwd()  # Snakemake leaves its `--directory` before it exits.

    @atexit.register
    def print_messages() -> None:
        messages, failures = _read_exit_messages(working_directory / log_directory)
        if (hidden_count := len(failures) - MAX_FAILURES_SHOWN) > 0:
            failures[MAX_FAILURES_SHOWN:] = [f"{hidden_count} more jobs did not finish."]
        for text in filter(None, [*messages, *notes, *failures]):
            print(text.rstrip(), file=sys.stderr)


def _read_exit_messages(log_directory: Path) -> tuple[list[str], list[str]]:
    """Return the messages of this run's successful jobs and of its failed jobs, oldest first."""
    messages, failures = [], []
    for log in sorted(log_directory.rglob("*.log"), key=lambda path: path.stat().st_mtime_ns):
        text = log.read_text(encoding="utf-8", errors="replace")
        if not text.startswith(_format_log_header()):
            continue
        if FAILURE_MARKER in text:
            failures.append(text.rpartition(FAILURE_MARKER)[2])
        elif SUCCESS_MARKER in text:
            messages.append(text.rpartition(SUCCESS_MARKER)[2])
        else:
            failures.append(f"A job was killed, or ran out of memory or disk space (log: {log}).")
    return messages, failures


def _format_log_header() -> str:
    return f"Run {os.environ.get(RUN_ID_VARIABLE)}\n"


def _format_job_name(snakemake: SnakemakeObject) -> str:
    return " ".join([snakemake.rule, *snakemake.wildcards])


def _raise_cancellation(*_: object) -> None:
    raise InterruptedError("The job was cancelled, or timed out.")


def _describe_error(error: BaseException) -> str:
    if isinstance(error, KeyboardInterrupt):
        return "It was interrupted. Run the same command again: finished results are kept."
    if isinstance(error, OSError) and error.errno in (errno.ENOSPC, errno.EDQUOT):
        return "The disk is full. Free some space and run again: finished results are kept."
    if isinstance(error, ValueError | OSError | FloatingPointError):
        return str(error)
    return traceback.format_exception_only(error)[0].strip()


def _redirect_output(log: str) -> None:
    """Redirect the file descriptors themselves, so that compiled code is logged too."""
    with Path(log).open("wb") as file:
        for stream in (sys.stdout, sys.stderr):
            stream.reconfigure(encoding="utf-8")  # type: ignore[union-attr]
            os.dup2(file.fileno(), stream.fileno())


def _find_sidecar_files(output: Path, suffix: str) -> list[Path]:
    return list(output.parent.glob(f".{glob.escape(output.name)}~*{suffix}"))
