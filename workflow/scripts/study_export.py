"""Write a saved model as an ONNX file."""

from neural_ensembles import export_onnx, load
from neural_ensembles.pipeline.job import run_job
from neural_ensembles.studies.requests import claim_study_directory
from neural_ensembles.studies.tabular.objective import update_costs

with run_job() as job:
    model = load(job.input[0] if job.input else job.params.source.path)
    update_costs(model, **job.params.costs)
    export_onnx(model, job.output[0])
    claim_study_directory(job.config, job.wildcards.study)
