"""Run a batch of seeds of the fitted protocol, for every architecture, on the first split."""

from itertools import product

import pandas as pd

from neural_ensembles.datasets.prepared import read_dataset
from neural_ensembles.ensembles.online_ncl import OnlineNCL
from neural_ensembles.papers.ncl.experiment import FittedProtocol, FlowEvolution, split_flows
from neural_ensembles.pipeline.job import run_job
from neural_ensembles.pipeline.result_files import write_csv
from neural_ensembles.utils.seeds import derive_seed

with run_job() as job:
    params = job.params
    seed = derive_seed(params.seed, job.wildcards.dataset)
    split = split_flows(read_dataset(job.input[0]), seed, split=0, logs=params.logs)
    protocol, evolution = FittedProtocol(**params.reading), FlowEvolution(**params.evolution)
    trials, traces = [], []
    for index, *sizes in job.track_progress(product(job.batch, params.members, params.hidden)):
        ncl = OnlineNCL(*sizes, **params.training)
        run_seed = derive_seed(seed, "fitted", index, *sizes)
        scores, trace = protocol.run_experiment(
            split, ncl, evolution, params.lams, params.trials, run_seed
        )
        trials.append(scores.assign(seed=index))
        traces.append(trace.assign(seed=index))
    write_csv(pd.concat(trials), job.output.trials)
    write_csv(pd.concat(traces), job.output.traces)
