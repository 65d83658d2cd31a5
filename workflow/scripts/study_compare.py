"""Cross-validate every method on one job's part of a study's folds."""

from neural_ensembles.pipeline.job import run_job
from neural_ensembles.pipeline.result_files import read_archive, write_archive
from neural_ensembles.studies.tabular.cross_validation import Trainer, compare_methods
from neural_ensembles.studies.tabular.dataset import list_comparison_folds
from neural_ensembles.studies.tabular.objective import PreparedStudy

with run_job() as job:
    params = job.params
    prepared = read_archive(PreparedStudy, job.input[0])
    folds = list_comparison_folds(prepared.roles)[int(job.wildcards.part) :: params.parts]
    trainer = Trainer(prepared.objective, **params.trainer)
    comparison = compare_methods(prepared.study, folds, trainer, params.lams, job.report_progress)
    write_archive(comparison, job.output[0])
