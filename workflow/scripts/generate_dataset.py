"""Generate the simpleclass data set."""

from neural_ensembles.datasets.prepared import write_dataset
from neural_ensembles.datasets.readers import generate_simpleclass
from neural_ensembles.pipeline.job import run_job

with run_job() as job:
    name = job.wildcards.dataset
    table = generate_simpleclass(**job.params.generate)
    write_dataset(table, name, job.config["datasets"][name], "generated", *job.output)
