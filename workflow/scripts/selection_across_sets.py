"""Score some classifiers on one batch of repeats, on each of several data sets.

The input `trials` may hold the same trials from another job, which are then copied.
"""

import pandas as pd

from neural_ensembles.datasets.prepared import read_dataset
from neural_ensembles.methods.registry import CLASSIFIERS
from neural_ensembles.papers.csen import experiment
from neural_ensembles.pipeline.job import run_job
from neural_ensembles.pipeline.result_files import read_csv, write_csv
from neural_ensembles.utils.seeds import derive_seed

with run_job() as job:
    params, protocol = job.params, experiment.SelectionProtocol(**job.params.protocol)
    methods = [CLASSIFIERS[name] for name in params.methods if name in CLASSIFIERS]
    tables = []
    for path in job.track_progress(job.input.tables):
        if parts := [part for part in job.input.trials if part.parents[1].name == path.stem]:
            trials = pd.concat(map(read_csv, parts))
            trials = trials[trials["repeat"].isin(job.batch)]
            trials = trials[trials["method"].isin(params.methods)]
        else:
            table, seed = read_dataset(path), derive_seed(params.seed, path.stem)
            trials, _ = experiment.compare_classifiers(
                table, protocol, methods, job.batch, seed, params.fixed_split
            )
        tables.append(trials[experiment.TRIAL_COLUMNS].assign(dataset=path.stem))
    write_csv(pd.concat(tables), job.output[0])
