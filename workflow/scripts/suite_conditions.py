"""Compare selection with the whole pool, under each condition, on a batch of the suite's tables."""

import math

import pandas as pd

from neural_ensembles.datasets.suite import load_suite_table
from neural_ensembles.papers.csen.conditions import TEST_FRACTION, ConditionPlan, compare_conditions
from neural_ensembles.papers.csen.experiment import SelectionProtocol
from neural_ensembles.pipeline.job import run_job
from neural_ensembles.pipeline.result_files import write_csv
from neural_ensembles.utils.seeds import derive_seed

with run_job() as job:
    params = job.params
    protocol, plan = SelectionProtocol(**params.protocol), ConditionPlan(**params.levels)
    trials = []
    for name in job.track_progress(params.datasets):
        table = load_suite_table(name, params.most_rows)
        seed = derive_seed(params.seed, "conditions", name)
        min_repeats = math.ceil(params.least_test_rows / (len(table) * TEST_FRACTION))
        for repeat in range(max(params.repeats, min_repeats)):
            trials.append(compare_conditions(table, protocol, plan, params.methods, repeat, seed))
            trials[-1].insert(0, "dataset", name)
    write_csv(pd.concat(trials), job.output[0])
