"""Write the tables and figures of one part of the report."""

from neural_ensembles.papers.results import RunResults, build_sections
from neural_ensembles.pipeline.job import run_job
from neural_ensembles.report.page import write_items

with run_job() as job:
    results = RunResults.from_job(job)
    blocks = build_sections(job.params.sections, results)
    write_items(blocks, job.output, results.settings["notice"])
