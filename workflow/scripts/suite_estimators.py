"""Score the NCL estimators at their default λ and at λ = 0 on some of the suite's tables."""

import warnings

import pandas as pd

from neural_ensembles.datasets.suite import load_suite_table
from neural_ensembles.datasets.suite_index import read_suite_index
from neural_ensembles.papers.ncl.extensions import compare_estimator_lambdas
from neural_ensembles.pipeline.job import run_job
from neural_ensembles.pipeline.result_files import write_csv
from neural_ensembles.preprocessing.drift import UnlikeTrainingWarning
from neural_ensembles.utils.seeds import derive_seed

with run_job() as job:
    warnings.simplefilter("ignore", UnlikeTrainingWarning)  # drift is expected in test rows
    tables = {}
    for name in job.track_progress(job.params.datasets):
        table, task = load_suite_table(name), read_suite_index()[name].task
        seed = derive_seed(job.params.seed, "estimators", name)
        tables[name] = compare_estimator_lambdas(table, task, job.params.seed_count, seed)
    write_csv(pd.concat(tables, names=["dataset"]).reset_index(0), job.output[0])
