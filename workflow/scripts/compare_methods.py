"""Tabulate means and paired differences for the comparisons that the papers lack."""

from neural_ensembles.papers.claims import AnalysisConfig
from neural_ensembles.papers.summary.analysis import group_by_dataset, tabulate_comparisons
from neural_ensembles.pipeline.job import run_job
from neural_ensembles.pipeline.result_files import read_csv, write_csv

with run_job() as job:
    table = tabulate_comparisons(
        flows={path.parent.name: read_csv(path) for path in job.input.flows},
        selection={path.parent.name: read_csv(path) for path in job.input.selection},
        config=AnalysisConfig(**job.params.analysis_config),
        reference=job.params.reference,
        regression=group_by_dataset(map(read_csv, job.input.regression)),
    )
    write_csv(table, job.output[0], nullable_columns=["lam"])
