"""Test the claims under each variation, and under its baseline with the same budget."""

import pandas as pd

from neural_ensembles.papers.claims import AnalysisConfig
from neural_ensembles.papers.csen.analysis import evaluate_selection_claims
from neural_ensembles.papers.ncl.analysis import evaluate_flow_claims
from neural_ensembles.papers.summary import analysis as summary
from neural_ensembles.pipeline.installation import RESOURCES
from neural_ensembles.pipeline.job import run_job
from neural_ensembles.pipeline.result_files import read_csv, write_csv

with run_job() as job:
    verdicts = {}
    for section, name, trained_as, settings in job.params.analysis_configs:
        config, paths = AnalysisConfig(**settings), getattr(job.input, section)
        published = read_csv(RESOURCES / "published" / f"{section}.csv")
        batches = [read_csv(path) for path in paths if path.parent.name == trained_as]
        if section == "flows":
            trials = pd.concat(batches, ignore_index=True) if batches else None
            verdicts[section, name] = list(evaluate_flow_claims(trials, published, config))
        else:
            varied = {method for batch in batches for method in batch["method"]}
            baselines = [read_csv(path) for path in paths if path.parent.name == "baseline"]
            batches += [batch[~batch["method"].isin(varied)] for batch in baselines]
            evidence = {"error": summary.group_by_dataset(batches)}
            verdicts[section, name] = list(evaluate_selection_claims(evidence, published, config))
    table = summary.tabulate_sensitivity(verdicts, job.params.variations)
    write_csv(table, job.output[0], summary.NULLABLE_COLUMNS)
