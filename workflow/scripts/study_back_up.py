"""Move an earlier model or an edited file to `replaced/`, before it is published again."""

from neural_ensembles.pipeline.job import run_job
from neural_ensembles.studies.requests import back_up_files

with run_job() as job:
    checksum_file = job.input[0].with_name(job.params.checksum_name)
    for path, backup in back_up_files(job.input, checksum_file):
        job.exit_messages.append(f"The earlier {path.name} is kept as {backup}.")
    job.output[0].touch()
