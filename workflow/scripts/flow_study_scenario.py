"""Apply a file of changes to a flow study's filled table."""

from neural_ensembles.pipeline.job import run_job
from neural_ensembles.pipeline.result_files import read_archive, write_archive, write_predictions
from neural_ensembles.storage.archive import load
from neural_ensembles.studies.flows.experiment import FlowStudy, evaluate_scenario, read_flow_file
from neural_ensembles.studies.requests import DIALECT_OPTIONS

with run_job() as job:
    params = job.params
    model, study = load(job.input.model), read_archive(FlowStudy, job.input.findings)
    dialect = {key: value for key, value in params.read_options.items() if key in DIALECT_OPTIONS}
    table = read_flow_file(params.data.path, model.columns, params.read_options)
    changes = read_flow_file(params.scenario.path, model.columns, dialect)
    scenario = evaluate_scenario(model, table, study.pairs["filled"], changes, params.keep)
    write_predictions(scenario.pairs, job.output.table)
    write_archive(scenario, job.output.findings)
