"""Write a study's leaderboard, report and summary."""

from datetime import date

from neural_ensembles.pipeline.installation import read_version
from neural_ensembles.pipeline.job import run_job
from neural_ensembles.pipeline.result_files import read_archive, write_csv
from neural_ensembles.studies.tabular.findings import format_summary
from neural_ensembles.studies.tabular.report import build_leaderboard, build_study_page
from neural_ensembles.studies.tabular.scores import Assessment

with run_job() as job:
    params = job.params
    assessment = read_archive(Assessment, job.input[0])
    training_date = date.fromtimestamp(job.input[0].stat().st_mtime).isoformat()
    run_info = {"Seed": str(params.seed), "Version": read_version(), "Date": training_date}
    page = build_study_page(assessment, params.model, run_info, params.notice)
    page.write_file(job.output.report)
    build_leaderboard(assessment).write_file(job.output.leaderboard, params.notice)
    write_csv(assessment.trials, job.output.trials, nullable_columns=["networks", "pool", "lam"])
    write_csv(assessment.scores, job.output.scores, nullable_columns=["low", "high"])
    write_csv(assessment.group_scores, job.output.group_scores, nullable_columns=["low", "high"])
    job.output.summary.write_text(format_summary(assessment), encoding="utf-8")
