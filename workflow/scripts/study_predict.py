"""Predict a file's rows with a saved model, and score them if the file has the target."""

from neural_ensembles.pipeline.job import run_job
from neural_ensembles.pipeline.result_files import write_csv, write_predictions
from neural_ensembles.storage.archive import load
from neural_ensembles.studies.requests import claim_study_directory
from neural_ensembles.studies.tabular.objective import update_costs
from neural_ensembles.studies.tabular.prediction import (
    NULLABLE_SCORE_COLUMNS,
    build_prediction_table,
    describe_predictions,
    list_reasons,
    predict_file,
    score_predictions,
)
from neural_ensembles.utils.text import wrap_paragraphs

with run_job() as job:
    params = job.params
    model = load(job.input[0] if job.input else params.source.path)
    update_costs(model, **params.costs)
    path = params.predict.path
    result = predict_file(model, path, unlike_rows=params.unlike_rows, **params.read_options)
    scores = score_predictions(result)
    reasons = list_reasons(model, result, params.reasons) if params.reasons else None
    write_predictions(build_prediction_table(result, reasons), job.output.predictions)
    write_csv(scores, job.output.scores, nullable_columns=NULLABLE_SCORE_COLUMNS)
    paragraphs = describe_predictions(params.predict.name, result, scores)
    job.output.summary.write_text(wrap_paragraphs(list(paragraphs)), encoding="utf-8")
    claim_study_directory(job.config, job.wildcards.study)
