import numpy as np
import pytest

from neural_ensembles.ensembles.training import NetworkTrainer, Sample, train_adaboost
from neural_ensembles.networks.scg import ConjugateGradient
from neural_ensembles.preprocessing.splits import Splitter

X = np.random.default_rng(0).normal(size=(400, 2)).astype(np.float32)
WEAK_TRAINER = NetworkTrainer((2,), "tanh", ConjugateGradient(15))


def compute_samme_weight(is_wrong, row_weights):
    error = np.average(is_wrong, weights=row_weights)
    return pytest.approx(np.log((1 - error) / error) + np.log(2))


def test_adaboost_uses_samme_weights_and_beats_its_best_member():
    labels = np.digitize((X**2).sum(axis=1), [0.8, 2.2])
    sample = Sample.from_labels(X, labels, 3)
    ensemble, _ = train_adaboost(WEAK_TRAINER, sample, 30, np.random.default_rng(0))
    dropped_count = 30 - len(ensemble)
    assert dropped_count <= 5
    member_errors = ensemble.networks.compute_outputs(X).argmax(axis=1) != labels
    row_weights = np.ones(400)
    for is_wrong, vote in zip(member_errors, ensemble.weights, strict=True):
        if dropped_count and vote != compute_samme_weight(is_wrong, row_weights):
            dropped_count, row_weights = dropped_count - 1, np.ones(400)  # a drop resets them
        assert vote == compute_samme_weight(is_wrong, row_weights)
        row_weights *= np.exp(vote * is_wrong)
    error_rate = np.mean(ensemble.predict(X).argmax(axis=1) != labels)
    assert error_rate < member_errors.mean(axis=1).min() - 0.1


def test_adaboost_gives_finite_weight_to_network_with_zero_error():
    labels = (X[:, 0] > 0).astype(int)
    separable = X + 5 * labels[:, None].astype(np.float32) - 2.5
    sample = Sample.from_labels(separable, labels, 2)
    ensemble, _ = train_adaboost(WEAK_TRAINER, sample, 5, np.random.default_rng(0))
    assert ensemble.weights[0] == pytest.approx(np.log(799))
    assert (ensemble.predict(separable).argmax(axis=1) == labels).all()


def test_adaboost_regression_uses_r2_weights():
    Y = np.sin(2 * X[:, :1]) + X[:, 1:] / 2
    trainer = NetworkTrainer((6,), "tanh", ConjugateGradient(60))
    sample = Sample(X, Y, np.ones(400), Splitter(400))
    ensemble, _ = train_adaboost(trainer, sample, 8, np.random.default_rng(0))
    first_errors = np.abs(ensemble.networks.compute_outputs(X)[0].T - Y)
    loss = np.mean(first_errors / first_errors.max())
    assert ensemble.weights[0] == pytest.approx(np.log((1 - loss) / loss), rel=1e-5)
    assert np.mean((ensemble.predict(X) - Y) ** 2) < 0.1 * Y.var()
