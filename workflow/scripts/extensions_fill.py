"""Impute the missing flows in a user's flow table."""

from neural_ensembles.datasets.readers import read_user_file
from neural_ensembles.flows.regressor import FlowRegressor
from neural_ensembles.pipeline.job import run_job
from neural_ensembles.pipeline.result_files import write_csv
from neural_ensembles.utils.seeds import derive_seed

with run_job() as job:
    params = job.params
    table = read_user_file(params.file.path, params.entry)
    seed = derive_seed(params.seed, job.wildcards.dataset)
    columns = params.entry.get("columns")
    model = FlowRegressor(columns=columns, **params.model, min_rows=1, random_state=seed)
    filled = model.fit(table).fill(table)
    job.print_status(f"estimated {filled.iloc[:, -1].sum()} of {len(table)} flows")
    write_csv(filled, job.output[0], nullable_columns=list(filled))
