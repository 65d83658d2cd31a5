"""Test the second paper's claim on build time. Timings are kept out of claims.csv."""

from neural_ensembles.papers.claims import AnalysisConfig
from neural_ensembles.papers.csen.analysis import evaluate_selection_claims
from neural_ensembles.papers.summary.analysis import NULLABLE_COLUMNS, tabulate_verdicts
from neural_ensembles.pipeline.installation import RESOURCES
from neural_ensembles.pipeline.job import run_job
from neural_ensembles.pipeline.result_files import read_csv, write_csv

with run_job() as job:
    config = AnalysisConfig(**job.params.analysis_config)
    times = {path.parent.name: read_csv(path) for path in job.input.times}
    published = read_csv(RESOURCES / "published/selection.csv")
    verdicts = evaluate_selection_claims({"seconds": times}, published, config)
    write_csv(tabulate_verdicts(verdicts), job.output[0], NULLABLE_COLUMNS)
