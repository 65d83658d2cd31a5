"""Score `FlowRegressor` and the other strategies for λ on one flow table."""

import warnings

import pandas as pd

from neural_ensembles.datasets.prepared import read_dataset
from neural_ensembles.ensembles.online_ncl import OnlineNCL
from neural_ensembles.papers.ncl.experiment import split_flows
from neural_ensembles.papers.ncl.extensions import LamPlan, compare_flow_models, compare_lams
from neural_ensembles.pipeline.job import run_job
from neural_ensembles.pipeline.result_files import write_csv
from neural_ensembles.preprocessing.drift import UnlikeTrainingWarning
from neural_ensembles.utils.seeds import derive_seed

with run_job() as job:
    warnings.simplefilter("ignore", UnlikeTrainingWarning)  # drift is expected in test rows
    params, table = job.params, read_dataset(job.input[0])
    seed, plan = derive_seed(params.seed, job.wildcards.dataset), LamPlan(**params.lams)
    regions, lams, total = [], [], params.regions["splits"] + plan.splits
    for repeat in range(params.regions["splits"]):
        regions.append(compare_flow_models(table, params.regions["model"], repeat, seed))
        job.report_progress(len(regions), total)
    ncl = OnlineNCL(len(plan.mixed_hidden), plan.hidden, **params.training)
    for repeat in range(plan.splits):
        split = split_flows(table, seed, repeat, params.logs)
        scores = compare_lams(split, plan, ncl, derive_seed(seed, "lams", repeat))
        lams.append(scores.assign(repeat=repeat))
        job.report_progress(len(regions) + len(lams), total)
    write_csv(pd.concat(regions), job.output.regions)
    write_csv(pd.concat(lams), job.output.lams)
