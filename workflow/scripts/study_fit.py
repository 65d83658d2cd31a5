"""Select a study's method, score it on the test rows, then refit it on all rows and save it."""

from neural_ensembles.pipeline.job import run_job
from neural_ensembles.pipeline.result_files import read_archive, write_archive
from neural_ensembles.storage.archive import save
from neural_ensembles.studies.tabular.cross_validation import Comparison, Trainer, compare_methods
from neural_ensembles.studies.tabular.dataset import list_comparison_folds
from neural_ensembles.studies.tabular.evaluation import SelectedMethod, finalize_study
from neural_ensembles.studies.tabular.objective import PreparedStudy

with run_job() as job:
    params = job.params
    prepared = read_archive(PreparedStudy, job.input.prepared)
    study, metadata, roles = prepared.study, prepared.metadata, prepared.roles
    trainer = Trainer(prepared.objective, **params.trainer)
    for name in sorted(set(trainer.plugins) - set(trainer.list_baselines(study))):
        job.print_status(f"The method {name!r} is left out, as it is not for {metadata.task}.")
    if parts := [read_archive(Comparison, path) for path in job.input.parts]:
        comparison = Comparison.from_parts(parts)
    else:
        folds = list_comparison_folds(roles)
        comparison = compare_methods(study, folds, trainer, params.lams, job.report_progress)
    selected = SelectedMethod(study, roles, comparison, trainer)
    model, assessment = finalize_study(selected, metadata, params.coverage)
    save(model, job.output.model)
    write_archive(assessment, job.output.assessment)
