"""Evolve one architecture's λ on the first split, and retrain it from new initial weights."""

from neural_ensembles.datasets.prepared import read_dataset
from neural_ensembles.ensembles.online_ncl import OnlineNCL
from neural_ensembles.papers.ncl import experiment
from neural_ensembles.pipeline.job import run_job
from neural_ensembles.pipeline.result_files import write_csv
from neural_ensembles.utils.seeds import derive_seed

with run_job() as job, job.open_checkpoint() as checkpoint:
    params, wildcards = job.params, job.wildcards
    seed = derive_seed(params.seed, wildcards.dataset)
    split = experiment.split_flows(read_dataset(job.input[0]), seed, split=0, logs=params.logs)
    ncl = OnlineNCL(int(wildcards.members), int(wildcards.hidden), **params.training)
    evolution = experiment.FlowEvolution(**params.evolution)
    trace = experiment.evolve_lambda(
        split, ncl, evolution, params.trials, seed, checkpoint, job.report_progress
    )
    evolved = experiment.Treatment("evolved", trace["lam"].iloc[-1], params.trials)
    write_csv(experiment.run_treatments(split, ncl, [evolved], seed), job.output.trials)
    write_csv(trace, job.output.trace)
