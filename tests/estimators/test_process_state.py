"""A fit changes no state of the process, and does not depend on its BLAS threads."""

import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from threadpoolctl import threadpool_info, threadpool_limits

from neural_ensembles.ensembles.training import NetworkTrainer
from neural_ensembles.utils.threads import WARNING_FILTERS_LOCK


def test_blas_threads_and_warning_filters_are_unchanged_during_fit(
    make_estimator, linear_data, monkeypatch
):
    states, train = [], NetworkTrainer.train

    def record_state(*arguments):
        states.append((threadpool_info(), list(warnings.filters)))
        return train(*arguments)

    make_estimator().fit(*linear_data)  # imports add filters
    monkeypatch.setattr(NetworkTrainer, "train", record_state)
    with threadpool_limits(2):
        expected = threadpool_info(), list(warnings.filters)
        make_estimator().fit(*linear_data, times=np.arange(200))
    assert states and all(state == expected for state in states)


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_dependencies_swap_warning_filters_only_under_the_lock(
    make_estimator, method, is_classification, house_data, monkeypatch
):
    """Otherwise concurrent fits race, and leave a temporary filter behind."""
    X, y = house_data
    X = X.assign(note=[f"a house of {index % 9} rooms on road {index}" for index in X.index])
    lock_states, enter = [], warnings.catch_warnings.__enter__
    arguments = X, (y > np.median(y)) * 1.0 if is_classification else y
    times = X.sold.astype(str)

    def record_lock_state(context):
        is_free = executor.submit(WARNING_FILTERS_LOCK.acquire, False).result()
        if is_free:
            executor.submit(WARNING_FILTERS_LOCK.release).result()
        lock_states.append(is_free)
        return enter(context)

    make_estimator(method, is_classification).fit(*arguments, times=times)  # loads the kernels
    with ThreadPoolExecutor(1) as executor, monkeypatch.context() as patch:
        patch.setattr(warnings.catch_warnings, "__enter__", record_lock_state)
        make_estimator(method, is_classification).fit(*arguments, times=times)
    assert lock_states and not any(lock_states)


@pytest.mark.parametrize("shape", [(12_000, 40), (150, 300)])
def test_predictions_do_not_depend_on_blas_threads(make_estimator, shape):
    X = np.random.default_rng(0).normal(size=shape)
    y = np.exp(X[:, 0])
    models = []
    for thread_count in (1, 2):
        with threadpool_limits(thread_count):
            models.append(make_estimator(loss="gamma", epochs=2).fit(X, y))
    assert_array_equal(
        *(model.model_.encoder.linear_path.linear_model.coefficients for model in models)
    )
    assert_array_equal(*(model.predict(X) for model in models))
