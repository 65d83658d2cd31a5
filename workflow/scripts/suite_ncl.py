"""Score the first paper's methods on a batch of regression or flow tables."""

from itertools import product

import pandas as pd

from neural_ensembles.datasets.suite import load_tables
from neural_ensembles.papers.ncl.suite import NCLSuitePlan, compare_on_table
from neural_ensembles.pipeline.job import run_job
from neural_ensembles.pipeline.result_files import write_csv
from neural_ensembles.utils.seeds import derive_seed

with run_job() as job:
    params, plan = job.params, NCLSuitePlan.from_settings(**job.params.plan)
    tables = load_tables(params.datasets, job.input, params.most_rows)
    methods, capacity = {}, {}
    for name, repeat in job.track_progress(product(tables, range(params.repeats))):
        seed = derive_seed(params.seed, "suite", name)
        try:
            scores = compare_on_table(tables[name], plan, repeat, seed)
        except ValueError as error:
            raise ValueError(f"{name}: {error}") from error
        methods[name, repeat], capacity[name, repeat] = scores
    for results, path in [(methods, job.output.trials), (capacity, job.output.capacity)]:
        write_csv(pd.concat(results, names=["dataset", "repeat"]).reset_index([0, 1]), path)
