"""Write a flow study's report, scores and summary."""

from neural_ensembles.pipeline.job import run_job
from neural_ensembles.pipeline.result_files import read_archive, write_csv
from neural_ensembles.studies.flows.experiment import FlowStudy, Scenario, score_models
from neural_ensembles.studies.flows.findings import describe_table, list_findings
from neural_ensembles.studies.flows.report import build_flow_page
from neural_ensembles.utils.text import wrap_paragraphs

with run_job() as job:
    params = job.params
    study = read_archive(FlowStudy, job.input.study)
    scenario = read_archive(Scenario, job.input.scenario) if params.scenario else None
    build_flow_page(study, scenario, params.model, params.notice).write_file(job.output.report)
    write_csv(score_models(study), job.output.scores, nullable_columns=["low", "high"])
    write_csv(study.elasticities, job.output.elasticities)
    lines = [f"{item.statement} {item.evidence}" for item in list_findings(study, scenario)]
    job.output.summary.write_text(
        wrap_paragraphs([describe_table(study), *lines]), encoding="utf-8"
    )
