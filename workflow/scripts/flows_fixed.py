"""Train one architecture with each fixed λ on the first split."""

from neural_ensembles.datasets.prepared import read_dataset
from neural_ensembles.ensembles.online_ncl import OnlineNCL
from neural_ensembles.papers.ncl.experiment import make_treatments, run_treatments, split_flows
from neural_ensembles.pipeline.job import run_job
from neural_ensembles.pipeline.result_files import write_csv
from neural_ensembles.utils.seeds import derive_seed

with run_job() as job:
    params, wildcards = job.params, job.wildcards
    seed = derive_seed(params.seed, wildcards.dataset)
    split = split_flows(read_dataset(job.input[0]), seed, split=0, logs=params.logs)
    ncl = OnlineNCL(int(wildcards.members), int(wildcards.hidden), **params.training)
    treatments = make_treatments("fixed", params.lams, params.trials)
    write_csv(run_treatments(split, ncl, treatments, seed), job.output[0])
