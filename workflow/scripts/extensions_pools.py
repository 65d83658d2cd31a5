"""Score CSEN's thresholds, an NCL classifier and selection from its pool on one data set."""

import pandas as pd

from neural_ensembles.datasets.prepared import read_dataset
from neural_ensembles.papers.csen.experiment import SelectionProtocol
from neural_ensembles.papers.csen.extensions import NCLSettings, PoolExperiment
from neural_ensembles.pipeline.job import run_job
from neural_ensembles.pipeline.result_files import write_csv
from neural_ensembles.utils.seeds import derive_seed

with run_job() as job:
    params, table = job.params, read_dataset(job.input[0])
    protocol, settings = SelectionProtocol(**params.protocol), NCLSettings(**params.ncl)
    seed = derive_seed(params.seed, job.wildcards.dataset)
    records: dict[str, list] = {"thresholds": [], "classifiers": [], "members": []}
    for repeat in job.track_progress(range(params.repeats)):
        experiment = PoolExperiment(table, protocol, settings, repeat, seed)
        for name, rows in {
            "thresholds": experiment.compare_thresholds(params.thresholds),
            "classifiers": experiment.compare_classifiers(repeat < params.peer_splits),
            "members": experiment.compare_sizes(),
        }.items():
            records[name] += [row | {"repeat": repeat} for row in rows]
    for name, trials in records.items():
        write_csv(pd.DataFrame(trials), getattr(job.output, name))
