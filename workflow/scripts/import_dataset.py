"""Convert a user's file to a prepared table."""

from neural_ensembles.datasets.prepared import write_dataset
from neural_ensembles.datasets.readers import find_unused_columns, prepare_table, read_user_file
from neural_ensembles.pipeline.job import run_job

with run_job() as job:
    entry = job.params.entry
    original = read_user_file(job.params.file.path, entry)
    table = prepare_table(original, entry)
    if entry["kind"] != "flows":
        for name, reason in find_unused_columns(table).items():
            job.print_status(f"left out column {name!r} ({reason})")
    if dropped_count := len(original) - len(table):
        job.print_status(f"left out {dropped_count} of {len(original)} rows with a missing target")
    write_dataset(table, job.wildcards.dataset, entry, job.params.file.name, *job.output)
