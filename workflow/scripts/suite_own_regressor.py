"""Score a user's method, if it is a regressor, on a batch of regression or flow tables."""

from itertools import product

import pandas as pd

from neural_ensembles.datasets.suite import load_tables
from neural_ensembles.methods.plugins import is_plugin_regressor
from neural_ensembles.papers.ncl.suite import PLUGIN_COLUMNS, NCLSuitePlan, score_plugin_regressor
from neural_ensembles.pipeline.job import run_job
from neural_ensembles.pipeline.result_files import write_csv
from neural_ensembles.utils.seeds import derive_seed

with run_job() as job:
    params, plan = job.params, NCLSuitePlan.from_settings(**job.params.plan)
    tables = load_tables(params.datasets, job.input, params.most_rows)
    records = []
    for method, name in product(filter(is_plugin_regressor, params.methods), tables):
        seed = derive_seed(params.seed, "suite", name)
        for repeat in range(params.repeats):
            scores = score_plugin_regressor(method, tables[name], plan, repeat, seed)
            records.append([name, repeat, *scores.iloc[0]])
    trials = pd.DataFrame(records, columns=["dataset", "repeat", *PLUGIN_COLUMNS])
    write_csv(trials, job.output[0], nullable_columns=["lam", "rate", "epochs"])
