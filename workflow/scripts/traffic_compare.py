"""Score every method on one split of the network traffic."""

from neural_ensembles.datasets.prepared import read_dataset
from neural_ensembles.datasets.suite import subsample_table
from neural_ensembles.methods.plugins import select_classifiers
from neural_ensembles.papers.csen.experiment import SelectionProtocol
from neural_ensembles.papers.csen.extensions import compare_on_traffic
from neural_ensembles.pipeline.job import run_job
from neural_ensembles.pipeline.result_files import write_csv
from neural_ensembles.utils.seeds import derive_seed

with run_job() as job:
    params, wildcards = job.params, job.wildcards
    trials = compare_on_traffic(
        subsample_table(read_dataset(job.input[0]), params.most_rows, wildcards.dataset),
        SelectionProtocol(**params.protocol),
        methods=select_classifiers(params.methods),
        split_kind=wildcards.split,
        fold_count=params.folds,
        repeat=int(wildcards.repeat),
        seed=derive_seed(params.seed, wildcards.dataset),
        progress=job.report_progress,
    )
    write_csv(trials, job.output[0])
