"""Adam, against a float64 NumPy reference."""

from dataclasses import replace

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.special import log_softmax, softmax
from tests.networks.reference import expand_inputs, make_problem, run_forward, train_copy

from neural_ensembles.networks import adam
from neural_ensembles.networks.losses import CrossEntropy

SOLVER = adam.Adam(
    epochs=1,
    min_steps=60,
    batch=70,
    rate=0.02,
    decay=0.5,
    scale_rate=3.0,
    scale_decay=1.5,
    window=0.1,
    validation_count=6,
    early_stopping_rounds=6,
)


def compute_loss_and_gradients(layers, X, Y, row_weights, lam, is_classification):
    def compute_loss(outputs):
        terms = -log_softmax(outputs, axis=-1) * Y if is_classification else (outputs - Y) ** 2 / 2
        return np.mean(terms.sum(axis=-1) @ row_weights)

    def compute_error(outputs):
        return (softmax(outputs, axis=-1) if is_classification else outputs) - Y

    inputs, outputs = run_forward(layers, X)
    mean, gradients = outputs.mean(axis=0), []
    errors = (lam * compute_error(mean) + (1 - lam) * compute_error(outputs)) * row_weights[:, None]
    for layer, layer_inputs in zip(layers[::-1], inputs[::-1], strict=True):
        gradients.insert(0, layer_inputs.mT @ errors)
        errors = (errors @ layer.mT * (1 - layer_inputs**2))[..., :-1]
    return lam * compute_loss(mean) + (1 - lam) * compute_loss(outputs), gradients


def run_reference_adam(initial, data, training, validation, lam=0.0):
    """Run AdamW on the weights and input scales. Return each round's averages, and the curve."""
    rng = np.random.default_rng(1)
    is_classification = initial.architecture.loss == CrossEntropy()
    X = expand_inputs(data.X, initial.architecture.embeddings)
    weights, validation_weights = training * data.weights, validation * data.weights
    rows, step_count = np.flatnonzero(weights), SOLVER.min_steps
    order = np.concatenate([rng.permutation(rows) for _ in range(step_count)])
    values = [layer.astype(float) for layer in initial.layers]
    scales = [1] * 4 + [SOLVER.level_scale] * 5 + [SOLVER.bin_scale] * 8
    values.append(np.tile(scales, (len(initial), 1))[..., None])
    moments1, moments2 = ([np.zeros_like(value) for value in values] for _ in range(2))
    rate_factors = [1] * len(initial.layers) + [SOLVER.scale_rate]
    decays = [SOLVER.decay] * len(initial.layers) + [SOLVER.scale_decay]

    def get_scaled_layers():
        return [values[0] * values[-1], *values[1:-1]]

    average, losses, averages, curve = get_scaled_layers(), [], [], []
    for t, batch in enumerate(order[: step_count * SOLVER.batch].reshape(step_count, -1), 1):
        row_weights = weights[batch] / weights[rows].mean() / len(batch)
        loss, (first, *rest) = compute_loss_and_gradients(
            get_scaled_layers(), X[batch], data.Y[batch], row_weights, lam, is_classification
        )
        gradients = [first, *rest, (first * values[0]).sum(axis=2, keepdims=True)]
        cosine = (1 + np.cos(np.pi * t / step_count)) / 2
        rate = SOLVER.rate * min(t / step_count / adam.WARMUP_FRACTION, cosine)
        for i in reversed(range(len(values))):  # the first layer uses the updated scales
            gradient = gradients[i] * (1 if i else values[-1])
            moments1[i] += (1 - adam.BETA1) * (gradient - moments1[i])
            moments2[i] += (1 - adam.BETA2) * (gradient**2 - moments2[i])
            norm = np.sqrt(moments2[i] / (1 - adam.BETA2**t) + adam.EPSILON**2)
            direction = moments1[i] / (1 - adam.BETA1**t) / norm
            values[i] = values[i] - rate * (rate_factors[i] * direction + decays[i] * values[i])
        average_rate = min(max(5 / t, 1 / (SOLVER.window * step_count)), 1)
        pairs = zip(average, get_scaled_layers(), strict=True)
        average = [old + average_rate * (new - old) for old, new in pairs]
        losses.append(loss)
        if len(losses) == step_count // SOLVER.validation_count:
            row_weights = validation_weights / validation_weights.sum()
            validation_loss, _ = compute_loss_and_gradients(
                average, X, data.Y, row_weights, 1, is_classification
            )
            averages.append(average)
            curve.append((np.mean(losses), validation_loss))
            losses = []
    return averages, np.array(curve)


@pytest.mark.parametrize("is_classification", [False, True])
@pytest.mark.parametrize("hidden, lam", [((), 0.0), ((7,), 1.0), ((20, 5), 0.6), ((3,), -1.0)])
def test_adam_matches_float64_reference(hidden, lam, is_classification):
    problem = make_problem(hidden, is_classification)
    networks, curve = train_copy(SOLVER, *problem, lam)
    averages, expected_curve = run_reference_adam(*problem, lam)
    assert_allclose(curve, expected_curve, rtol=1e-4)
    best_layers = averages[expected_curve[:, 1].argmin()]
    for layer, expected in zip(networks.layers, best_layers, strict=True):
        assert_allclose(layer, expected, atol=1e-4)


def test_early_stopping_restores_best_weights():
    initial, data, training, validation = make_problem((7,), False)
    data.Y[validation] *= -1
    solver = replace(SOLVER, early_stopping_rounds=2)
    networks, curve = train_copy(solver, initial, data, training, validation)
    averages, _ = run_reference_adam(initial, data, training, validation)
    assert (len(curve), curve[:, 1].argmin()) == (3, 0)
    assert_allclose(networks.layers[0], averages[0][0], atol=1e-4)


def test_returns_last_weights_without_validation_rows():
    initial, data, training, validation = make_problem((7,), False)
    solver = replace(SOLVER, early_stopping_rounds=1)
    networks, curve = train_copy(solver, initial, data, training, np.zeros_like(validation))
    averages, _ = run_reference_adam(initial, data, training, validation)
    assert len(curve) == 6 and np.isnan(curve[:, 1]).all()
    assert_allclose(networks.layers[0], averages[-1][0], atol=1e-4)
