"""Concatenate the CSV files of each named input into the output of that name, with one header."""

from neural_ensembles.pipeline.job import run_job

with run_job() as job:
    for name, path in vars(job.output).items():
        with path.open("wb") as output:
            for index, part in enumerate(getattr(job.input, name)):
                header, _, rows = part.read_bytes().partition(b"\n")
                output.write(rows if index else header + b"\n" + rows)
