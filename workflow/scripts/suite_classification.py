"""Score the second paper's methods on a batch of the suite's tables."""

import pandas as pd

from neural_ensembles.datasets.suite import load_suite_table
from neural_ensembles.methods.plugins import select_classifiers
from neural_ensembles.papers.csen import experiment
from neural_ensembles.pipeline.job import run_job
from neural_ensembles.pipeline.result_files import write_csv
from neural_ensembles.utils.seeds import derive_seed

with run_job() as job:
    params = job.params
    protocol = experiment.SelectionProtocol(**params.protocol | {"twins_together": True})
    methods, repeats = select_classifiers(params.methods), range(params.repeats)
    tables = {}
    for name in job.track_progress(params.datasets):
        table = load_suite_table(name, params.most_rows)
        seed = derive_seed(params.seed, "suite", name)
        trials, _ = experiment.compare_classifiers(table, protocol, methods, repeats, seed)
        tables[name] = trials.assign(rows=len(table))
    trials = pd.concat(tables, names=["dataset"]).reset_index(0)
    write_csv(trials, job.output[0], experiment.SEARCH_COLUMNS)
