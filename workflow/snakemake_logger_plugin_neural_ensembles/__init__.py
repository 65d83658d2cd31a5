"""`--logger neural-ensembles`: one line for each job, instead of Snakemake's full log.

Every Snakemake in the environment imports this package, so it does not import `neural_ensembles`.
"""

import logging
import sys

from snakemake_interface_logger_plugins.base import LogHandlerBase
from snakemake_interface_logger_plugins.common import LogEvent


class LogHandler(LogHandlerBase):
    """Prints progress immediately, and Snakemake's warnings and errors at the end."""

    writes_to_stream = True
    writes_to_file = False
    has_filter = False
    has_formatter = False
    needs_rulegraph = False

    def __post_init__(self) -> None:
        self._job_count = 0
        self._started_count = 0
        self._has_failed_job = False
        self._errors: list[str] = []

    def emit(self, record: logging.LogRecord) -> None:
        match vars(record):
            case {"event": LogEvent.RUN_INFO, "stats": stats}:
                self._job_count = stats["total"]
            case {"event": LogEvent.JOB_INFO, "rule_name": rule_name, "wildcards": wildcards}:
                self._started_count += 1
                counter = f"[{self._started_count}/{self._job_count}]"
                _print_line(" ".join([counter, rule_name, *wildcards.values()]))
            case {"event": LogEvent.JOB_ERROR, "rule_name": rule_name}:
                self._has_failed_job = True
                _print_line(f"[failed] {rule_name}")
            case _ if record.levelno >= logging.WARNING:
                self._errors.append(record.getMessage())

    def close(self) -> None:
        # A failed job reports its own cause, to which Snakemake's errors add nothing.
        while self._errors and not self._has_failed_job:
            _print_line(self._errors.pop(0))
        super().close()


def _print_line(text: str) -> None:
    sys.stderr.write(f"{text}\n")  # One write, since jobs share the stream.
