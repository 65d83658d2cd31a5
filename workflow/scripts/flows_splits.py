"""Score the ensembles and their baselines on one batch of a flow table's splits."""

from neural_ensembles.datasets.prepared import read_dataset
from neural_ensembles.papers.ncl.experiment import NETWORK_COLUMNS, RepeatPlan, run_flow_splits
from neural_ensembles.pipeline.installation import RESOURCES
from neural_ensembles.pipeline.job import run_job
from neural_ensembles.pipeline.result_files import read_csv, write_csv
from neural_ensembles.utils.seeds import derive_seed

with run_job() as job:
    table, plan = read_dataset(job.input[0]), RepeatPlan.from_settings(**job.params.plan)
    published = read_csv(RESOURCES / "published/flows.csv").query("source == 'evolved'")
    published_lams = published.set_index(["members", "hidden"])["lam"].to_dict()
    seed = derive_seed(job.params.seed, job.wildcards.dataset)
    trials = run_flow_splits(table, plan, published_lams, job.track_progress(job.batch), seed)
    write_csv(trials, job.output[0], nullable_columns=NETWORK_COLUMNS)
