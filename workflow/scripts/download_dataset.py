"""Fetch a published data set from the first source that has it, and verify its digest."""

from neural_ensembles.datasets.catalog import fetch_dataset
from neural_ensembles.datasets.prepared import write_dataset
from neural_ensembles.pipeline.job import run_job

with run_job() as job:
    name = job.wildcards.dataset
    table, source = fetch_dataset(name, job.config)
    print(f"{len(table)} rows; source: {source}")
    write_dataset(table, name, job.config["datasets"][name], source, *job.output)
