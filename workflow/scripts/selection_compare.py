"""Score every classifier on one batch of a data set's splits."""

from neural_ensembles.datasets.prepared import read_dataset
from neural_ensembles.methods.plugins import select_classifiers
from neural_ensembles.papers.csen import experiment
from neural_ensembles.pipeline.job import run_job
from neural_ensembles.pipeline.result_files import write_csv
from neural_ensembles.utils.seeds import derive_seed

with run_job() as job:
    trials, times = experiment.compare_classifiers(
        read_dataset(job.input[0]),
        experiment.SelectionProtocol(**job.params.protocol),
        methods=select_classifiers(job.params.methods),
        repeats=job.track_progress(job.batch),
        seed=derive_seed(job.params.seed, job.wildcards.dataset),
        control_repeats=job.params.control_repeats,
    )
    write_csv(trials, job.output.trials, nullable_columns=experiment.SEARCH_COLUMNS)
    write_csv(times, job.output.times)
