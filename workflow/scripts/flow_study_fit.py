"""Fit the flow model to a user's table, impute its missing flows, and cross-validate."""

import warnings

from neural_ensembles.flows.regressor import FlowRegressor
from neural_ensembles.flows.schema import to_pair_table
from neural_ensembles.pipeline.job import run_job
from neural_ensembles.pipeline.result_files import write_archive, write_predictions
from neural_ensembles.preprocessing.drift import UnlikeTrainingWarning
from neural_ensembles.preprocessing.type_inference import LeftOutWarning
from neural_ensembles.storage.archive import save
from neural_ensembles.studies.flows.experiment import (
    cross_validate_flows,
    extract_totals,
    fill_table,
    read_flow_file,
)
from neural_ensembles.studies.requests import DIALECT_OPTIONS, claim_study_directory

for category in (LeftOutWarning, UnlikeTrainingWarning):  # The report names their causes.
    warnings.simplefilter("ignore", category)

with run_job() as job:
    params = job.params
    columns = params.settings["columns"]
    table = to_pair_table(read_flow_file(params.data.path, columns, params.read_options), columns)
    dialect = {key: value for key, value in params.read_options.items() if key in DIALECT_OPTIONS}
    tables = {
        key: read_flow_file(file.path, columns, dialect) for key, file in params.files.items()
    }
    totals = extract_totals(tables["totals"], columns) if "totals" in tables else {}

    model = FlowRegressor(
        **params.settings, regions=tables.get("regions"), random_state=params.seed
    )
    model.fit(table)
    filled = fill_table(model, table, totals, params.coverage)
    write_predictions(filled, job.output.filled)
    study = cross_validate_flows(
        model,
        table,
        filled,
        params.data.name,
        list(totals),
        params.coverage,
        params.seed,
        job.report_progress,
    )
    write_archive(study, job.output.findings)
    save(model, job.output.model)
    claim_study_directory(job.config, job.wildcards.flow_study)
