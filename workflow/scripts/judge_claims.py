"""Test both papers' claims, on their own data and across the suite."""

import pandas as pd

from neural_ensembles.papers.claims import AnalysisConfig
from neural_ensembles.papers.csen import analysis as csen
from neural_ensembles.papers.ncl import analysis as ncl
from neural_ensembles.papers.summary import analysis as summary
from neural_ensembles.pipeline.installation import RESOURCES
from neural_ensembles.pipeline.job import run_job
from neural_ensembles.pipeline.result_files import read_csv, write_csv

with run_job() as job:
    config, published = AnalysisConfig(**job.params.analysis_config), RESOURCES / "published"
    austria = read_csv(job.input.austria[0]) if job.input.austria else None
    trials = {path.parent.name: read_csv(path) for path in job.input.errors}
    stability = summary.group_by_dataset(map(read_csv, job.input.stability))
    evidence = {"error": trials, "evaluations": trials, "spread": stability}
    regression, capacity, classification = (
        pd.concat(map(read_csv, paths), ignore_index=True) if paths else pd.DataFrame()
        for paths in (job.input.ncl, job.input.capacity, job.input.classification)
    )
    verdicts = [
        *ncl.evaluate_flow_claims(austria, read_csv(published / "flows.csv"), config),
        *ncl.evaluate_ncl_suite_claims(ncl.SuiteTrials(regression, capacity, config)),
        *csen.evaluate_selection_claims(evidence, read_csv(published / "selection.csv"), config),
        *csen.evaluate_selection_suite_claims(classification),
    ]
    sensitivity = read_csv(job.input.sensitivity[0])
    verdicts = [summary.note_reversals(verdict, sensitivity) for verdict in verdicts]
    write_csv(summary.tabulate_verdicts(verdicts), job.output[0], summary.NULLABLE_COLUMNS)
