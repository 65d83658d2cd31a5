"""Write the HTML report, and the tables and figures that no other rule draws."""

from dataclasses import replace

from neural_ensembles.papers.results import RunResults
from neural_ensembles.papers.summary.page import build_report
from neural_ensembles.pipeline.job import run_job
from neural_ensembles.report.page import write_items

with run_job() as job:
    results = replace(
        RunResults.from_job(job),
        missing_datasets=job.params.missing_datasets,
        missing_packages=job.params.missing_packages,
    )
    page = build_report(job.params.parts, results)
    write_items(page.sections, job.output.tables_and_figures, page.notice)
    image_paths = [path for path in [*job.input, *job.output] if path.suffix == ".png"]
    page.write_file(job.output.page, image_paths)
