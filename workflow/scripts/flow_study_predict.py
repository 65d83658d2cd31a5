"""Predict a file's pairs with a saved flow model."""

from neural_ensembles.flows.training_pairs import summarize_causes
from neural_ensembles.pipeline.job import run_job
from neural_ensembles.pipeline.result_files import write_predictions
from neural_ensembles.storage.archive import load
from neural_ensembles.studies.flows.experiment import predict_file
from neural_ensembles.studies.requests import claim_study_directory

with run_job() as job:
    params = job.params
    model = load(job.input[0] if job.input else params.source.path)
    table = predict_file(model, params.predict.path, params.coverage, params.read_options)
    write_predictions(table, job.output[0])
    job.print_status(f"Pairs predicted: {len(table):,}.")
    if causes := summarize_causes(model.find_unmeasured(table)):
        job.print_status(
            f"Some predictions are extrapolations, as the column 'caution' marks: {causes}."
        )
    claim_study_directory(job.config, job.wildcards.flow_study)
