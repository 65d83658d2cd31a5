from dataclasses import astuple

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.metrics import r2_score

from neural_ensembles import evolve_lam, linear_schedule, steered_schedule, sweep
from neural_ensembles.ensembles.online_ncl import combine_schedules, compute_arv, decompose_error

rng = np.random.default_rng(0)
X = rng.random((90, 3))
y = 0.1 + 0.6 * X[:, 0] * X[:, 1] + 0.2 * rng.random(90)
SETTINGS = {"members": 3, "hidden": 2, "lams": [0, 0.5], "trials": 3, "epochs": 200}


def make_mixed_width_arguments():
    rng = np.random.default_rng(0)
    X = rng.random((80, 2))
    y = 0.5 + 0.3 * np.sin(6 * X[:, 0]) * X[:, 1] + rng.normal(0, 0.03, 80)
    data = {"X": X[:50], "y": y[:50], "validation": (X[50:], y[50:])}
    return data | {"members": 3, "hidden": [2, 3, 4], "epochs": 256, "trials": 2}


MIXED_WIDTHS = make_mixed_width_arguments()


def compute_validation_arvs(lams, schedule=None):
    return sweep(**MIXED_WIDTHS, lams=lams, schedule=schedule)["validation_arv"].tolist()


def test_arv_is_one_minus_r_squared():
    actual, predicted = np.random.default_rng(0).random((2, 50))
    assert compute_arv(actual, predicted) == pytest.approx(1 - r2_score(actual, predicted))


@settings(max_examples=30, deadline=None, derandomize=True)
@given(trial_count=st.integers(2, 9), member_count=st.integers(2, 6), row_count=st.integers(1, 20))
def test_bias_variance_and_covariance_sum_to_mse(trial_count, member_count, row_count):
    rng = np.random.default_rng(row_count)
    actual, outputs = rng.random(row_count), rng.random((trial_count, member_count, row_count))
    squared_bias, variance, covariance = astuple(decompose_error(actual, outputs))
    total = squared_bias + variance / member_count + (1 - 1 / member_count) * covariance
    assert total == pytest.approx(np.mean((outputs.mean(axis=1) - actual) ** 2))
    matrix = np.mean([np.cov(row, bias=True) for row in outputs.T], axis=0)
    assert variance == pytest.approx(matrix.diagonal().mean())
    assert covariance == pytest.approx(matrix[~np.eye(member_count, dtype=bool)].mean())


def test_sweep_returns_a_row_for_each_lam_and_trial():
    trials = sweep(X, y, **SETTINGS)
    assert list(trials) == ["lam", "trial", "train_arv"]
    assert trials[["lam", "trial"]].values.tolist() == [[a, t] for a in (0, 0.5) for t in range(3)]
    assert trials["train_arv"].between(0.05, 0.4).all()
    assert sweep(X, y, **SETTINGS, test=(X, y))["test_arv"].equals(trials["train_arv"])


def test_trial_is_independent_of_other_trials_and_thread_count(monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "2")
    superset = sweep(X, y, **SETTINGS | {"lams": [-1, 1, 0.5, 0], "trials": 20}, validation=(X, y))
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    subset = sweep(X, y, **SETTINGS, validation=(X, y))
    assert len(subset.merge(superset)) == len(subset)


def compute_checkpoint_arvs(arguments, test, epoch_count):
    """Return `[checkpoint, trial]`, from a separate sweep for every 64 epochs."""
    checkpoints = range(64, epoch_count + 1, 64)
    sweeps = [sweep(X, y, **arguments | {"epochs": n}, test=test) for n in checkpoints]
    return np.array([trials["test_arv"] for trials in sweeps])


def test_best_stopping_returns_best_checkpoint():
    validation = X, 1 - y  # its error rises as the training error falls
    actual = sweep(X, y, **SETTINGS | {"epochs": 256}, validation=validation)["validation_arv"]
    arvs = compute_checkpoint_arvs(SETTINGS, validation, 256)
    assert (actual == arvs.min(axis=0)).all()
    assert (actual < arvs[-1]).any()


def test_first_rise_stopping_returns_checkpoint_at_which_error_rose():
    validation = X[:20], y[:20] + 0.02
    arguments = SETTINGS | {"lams": [0, 1], "trials": 6, "order": "drawn", "epochs": 512}
    actual = sweep(X, y, **arguments, validation=validation, stopping="first_rise")
    arvs = compute_checkpoint_arvs(arguments, validation, 512)
    has_risen = np.vstack([np.diff(arvs, axis=0) > 0, np.ones(12, bool)])
    stop_indices = np.minimum(has_risen.argmax(axis=0) + 1, len(arvs) - 1)
    assert len(set(stop_indices)) > 2
    assert actual["validation_arv"].tolist() == arvs[stop_indices, range(12)].tolist()


def test_constant_matrix_equals_scalar_lam():
    trials = sweep(X, y, **SETTINGS | {"lams": [np.zeros((3, 3)), np.full((3, 3), 0.5)]})
    assert trials["train_arv"].equals(sweep(X, y, **SETTINGS)["train_arv"])


def test_diagonal_of_lam_matrix_has_no_effect():
    assert compute_validation_arvs([0.7 * (1 - np.eye(3))]) == compute_validation_arvs([0.7])


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"y": y * 100}, "scaled to"),
        ({"y": y[:-1]}, "one y for each row"),
        ({"y": y * 0}, "constant"),
        ({"X": X * np.nan}, "missing or infinite"),
        ({"test": (X[:, :2], y)}, "test rows have 2 inputs"),
        ({"members": 0}, "members must be"),
        ({"hidden": [2, 2]}, "one for each of 3"),
        ({"order": "random"}, "order must be one of"),
        ({"stopping": "early"}, "stopping must be one of"),
        ({"trials": 0}, "trials must be an integer of at least 1, not 0"),
        ({"lams": []}, "lams must be a non-empty list"),
        ({"lams": [np.nan]}, "finite number"),
        ({"schedule": steered_schedule()}, "requires validation rows"),
    ],
)
def test_sweep_rejects_invalid_arguments(overrides, message):
    with pytest.raises(ValueError, match=message):
        sweep(**{"X": X, "y": y} | SETTINGS | overrides)


def test_linear_schedule_interpolates_to_end():
    schedule = linear_schedule(0.5)
    matrices = [schedule(progress, np.full((1, 2, 2), -0.5), []) for progress in (0, 0.25, 1)]
    assert [lams[0, 0, 1] for lams in matrices] == [-0.5, -0.25, 0.5]


def test_steered_schedule_adapts_each_ensemble_within_bounds():
    history = np.transpose([[5, 4, 3, 2], [1, 2, 3, 4], [3, 2, 1, 2]])
    lams = steered_schedule(0.75)(0.5, np.zeros((3, 2, 2)), [*history])
    assert lams[:, 0, 1].tolist() == [1, -1, 0.25]


def test_combined_schedules_equal_separate_sweeps():
    schedules = [None, linear_schedule(), steered_schedule(0.5)]
    expected = [arv for schedule in schedules for arv in compute_validation_arvs([0], schedule)]
    assert compute_validation_arvs([0, 0, 0], combine_schedules(schedules)) == expected
    assert len(set(expected)) == 6


@pytest.mark.parametrize("pairwise", [True, False])
def test_evolved_lams_are_bounded_and_asymmetric_only_if_pairwise(pairwise):
    noisy_y = MIXED_WIDTHS["y"] + np.random.default_rng(0).normal(0, 0.15, 50)
    arguments = MIXED_WIDTHS | {"y": noisy_y, "epochs": 2048}
    result = evolve_lam(**arguments, pairwise=pairwise, generations=6)
    assert np.abs(result.path).max() <= 1
    assert result.fun < result.history[0] or not pairwise
    assert (result.x != result.x.T).any() == pairwise
