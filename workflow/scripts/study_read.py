"""Read and validate a study's table, plan its splits, and resolve its objective."""

from neural_ensembles.pipeline.job import run_job
from neural_ensembles.pipeline.result_files import write_archive
from neural_ensembles.preprocessing.preprocessor import Preprocessor
from neural_ensembles.studies.requests import claim_study_directory, get_study_request
from neural_ensembles.studies.tabular.dataset import describe_table, get_test_fold, plan_splits
from neural_ensembles.studies.tabular.loading import check_coverage, read_study
from neural_ensembles.studies.tabular.objective import PreparedStudy, resolve_objective
from neural_ensembles.studies.tabular.prediction import read_prediction_rows

with run_job() as job:
    params = job.params
    request = get_study_request(job.config, job.wildcards.study)
    study, metadata = read_study(params.data.path, **params.read_options)
    roles = plan_splits(study, **params.splits, seed=params.seed)
    training = get_test_fold(roles).training
    objective = resolve_objective(study, training, **params.objective_options)
    if params.coverage and not study.is_classification:
        check_coverage(params.coverage, study[training])
    if request.predict:  # an invalid file must fail before any training
        preprocessor = Preprocessor.fit(study.features)
        read_prediction_rows(request.predict.path, preprocessor, **request.predict_read_options)
    for sentence in describe_table(metadata):
        job.print_status(sentence)
    write_archive(PreparedStudy(study, metadata, roles, objective), job.output[0])
    claim_study_directory(job.config, job.wildcards.study)
