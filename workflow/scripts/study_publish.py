"""Copy a study's finished files from `work/` into its directory."""

from neural_ensembles.pipeline.job import run_job
from neural_ensembles.studies.requests import publish_files

with run_job() as job:
    publish_files(job.input.files, job.output.files, job.output.checksums)
