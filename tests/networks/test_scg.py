"""Scaled conjugate gradient, against SciPy and ridge regression."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.sparse.linalg import cg
from sklearn.linear_model import Ridge
from tests.networks.reference import (
    compute_reference_loss,
    expand_inputs,
    make_problem,
    make_random_rows,
    train_copy,
)

from neural_ensembles.networks.architecture import Architecture
from neural_ensembles.networks.losses import CrossEntropy
from neural_ensembles.networks.scg import ConjugateGradient
from neural_ensembles.networks.solver import WeightedRows


def test_least_squares_iterates_match_scipy():
    rng = np.random.default_rng(0)
    X = (rng.normal(size=(300, 8)) * np.geomspace(0.5, 2, 8)).astype(np.float32)
    Y = (X @ rng.normal(size=(8, 1)) + rng.normal(size=(300, 1))).astype(np.float32)
    initial = Architecture((8, 1), "tanh").initialize_networks(1, rng)
    data, counts = WeightedRows(X, Y, np.ones(300)), np.ones((1, 300))
    result = ConjugateGradient(9).train(initial, data, counts, 0 * counts, rng)
    A, expected = np.c_[X, np.ones(300)], []

    def record_loss(weights):
        expected.append(np.mean((A @ weights - Y[:, 0]) ** 2) / 2)

    cg(A.T @ A, A.T @ Y[:, 0], initial.layers[0][0, :, 0], rtol=0, maxiter=9, callback=record_loss)
    actual = result.curves[0][1:, 0]
    assert_allclose(actual[:4], expected[:4], rtol=1e-4)  # then float32 rounding accumulates
    assert actual[-1] == pytest.approx(expected[-1], rel=1e-3)


@pytest.mark.parametrize("member_count", [1, 3])
@pytest.mark.parametrize("decay", [0.01, 0.3, 5.0])
def test_weight_decay_matches_ridge_regression(decay, member_count):
    initial, data, training, validation = make_problem((), False, member_count)
    solver = ConjugateGradient(300, decay=decay)
    networks, _ = train_copy(solver, initial, data, training, np.zeros_like(validation))
    inputs = expand_inputs(data.X, initial.architecture.embeddings)
    weights = training * data.weights
    ridge = Ridge(decay, fit_intercept=False).fit(inputs, data.Y[:, 0], weights / weights.sum())
    assert_allclose(networks.layers[0][..., 0], np.tile(ridge.coef_, (member_count, 1)), atol=2e-3)


def test_early_stopping_restores_best_weights():
    rng = np.random.default_rng(1)
    data, holdout = make_random_rows(rng, 100, 6, 3), np.arange(100)[None] >= 60
    architecture = Architecture((6, 10, 3), "tanh", loss=CrossEntropy())
    initial = architecture.initialize_networks(1, rng)
    solver = ConjugateGradient(early_stopping_rounds=6)
    networks, [curve] = solver.train(initial, data, ~holdout, holdout, rng)
    assert (np.diff(curve[:, 0]) <= 0).all()
    assert len(curve) - 1 - curve[:, 1].argmin() == 6
    validation = WeightedRows(*(array[60:] for array in data))
    restored_loss = compute_reference_loss(architecture, networks.layers, validation, 0)
    assert restored_loss == pytest.approx(curve[:, 1].min(), rel=1e-5)


def test_divergence_raises():
    rng = np.random.default_rng(0)
    data, counts = make_random_rows(rng, 10, 2, 1), np.ones((1, 10))
    data.Y[:] = 1e30
    initial = Architecture((2, 3, 1), "tanh").initialize_networks(1, rng)
    with pytest.raises(FloatingPointError, match="diverged"):
        ConjugateGradient().train(initial, data, counts, 0 * counts, rng)
