"""Float64 NumPy versions of the networks, and small training problems."""

import numpy as np
from scipy.special import expit, log_softmax

from neural_ensembles.networks.architecture import Architecture
from neural_ensembles.networks.embeddings import Embeddings, fit_piecewise_linear
from neural_ensembles.networks.losses import CrossEntropy, SquaredError
from neural_ensembles.networks.solver import WeightedRows

ACTIVATIONS = {
    "tanh": np.tanh,
    "logistic": expit,
    "relu": lambda x: np.maximum(x, 0),
    "silu": lambda x: x * expit(x),
}
LOSSES = {
    "squared_error": lambda f, y: (f - y) ** 2 / 2,
    "absolute_error": lambda f, y: abs(f - y),
    "quantile": lambda f, y: 2 * np.maximum(0.9 * (y - f), 0.1 * (f - y)),
    "poisson": lambda f, y: np.expm1(f) - y * f,
    "gamma": lambda f, y: f + y * np.expm1(-f),
    "tweedie": lambda f, y: 2 * np.expm1(f / 2) + 2 * y * np.expm1(-f / 2),
    "log_loss": lambda f, y: -log_softmax(f, axis=-1) * y,
}


def expand_inputs(X, embeddings):
    """Return a column for each row of the first layer: inputs, bias, one-hot levels and bins."""
    input_count = X.shape[1] - len(embeddings.level_counts)
    columns = [X[:, :input_count].astype(float), np.ones(len(X))]
    for indices, count in zip(X[:, input_count:].T, embeddings.level_counts, strict=True):
        columns.append(indices[:, None] == np.arange(count))
    for embedding in embeddings.numeric:
        features = np.clip(X[:, [embedding.column]] * embedding.slopes + embedding.shifts, 0, 1)
        columns += [np.zeros(len(X)), features - embedding.means]
    return np.column_stack(columns)


def run_forward(layers, expanded_X, activation="tanh"):
    """Return each layer's inputs, with the bias, and the outputs, as `[member, row, unit]`."""
    inputs, units = [], np.broadcast_to(expanded_X, (len(layers[0]), *expanded_X.shape))
    for layer in layers:
        if inputs:
            bias = np.ones((*units.shape[:2], 1))
            units = np.concatenate([ACTIVATIONS[activation](units), bias], axis=2)
        inputs.append(units)
        units = units @ layer
    return inputs, units


def compute_reference_outputs(architecture, layers, X):
    expanded_X = expand_inputs(X, architecture.embeddings)
    _, outputs = run_forward(layers, expanded_X, architecture.activation)
    return expit(outputs) if architecture.output_activation == "logistic" else outputs


def compute_reference_loss(architecture, layers, data, lam):
    def compute_loss(outputs):
        row_losses = LOSSES[architecture.loss.name](outputs, data.Y).sum(axis=-1)
        return np.average(row_losses, weights=data.weights, axis=-1).mean()

    outputs = compute_reference_outputs(architecture, layers, data.X)
    return lam * compute_loss(outputs.mean(axis=0)) + (1 - lam) * compute_loss(outputs)


def make_random_rows(rng, row_count, input_count, output_count):
    X = rng.normal(size=(row_count, input_count)).astype(np.float32)
    Y = np.eye(output_count, dtype=np.float32)[rng.integers(output_count, size=row_count)]
    return WeightedRows(X, Y, rng.random(row_count) + 0.1)


def make_problem(hidden, is_classification, member_count=3):
    """Return networks with embeddings, data, training counts and a validation mask."""
    rng = np.random.default_rng(0)
    X = rng.normal(size=(200, 4)).astype(np.float32)
    Y = np.eye(3)[X[:, :3].argmax(axis=1)] if is_classification else np.sin(X[:, :1]) + X[:, 1:2]
    X[:, 3] = rng.integers(5, size=200)
    loss = CrossEntropy() if is_classification else SquaredError()
    embeddings = Embeddings(fit_piecewise_linear(X[:, :2], 3), (5,))
    architecture = Architecture((3, *hidden, Y.shape[1]), "tanh", "linear", loss, embeddings)
    validation = np.arange(200) >= 160
    data = WeightedRows(X, Y.astype(np.float32), rng.random(200) + 0.1)
    initial = architecture.initialize_networks(member_count, rng)
    return initial, data, rng.integers(4, size=200) * ~validation, validation


def train_copy(solver, initial, data, training, validation, lam=0.0):
    networks = initial[:]
    partitions = data.multiply_weights(training), data.multiply_weights(validation)
    return networks, solver.train_ensemble(networks, *partitions, np.random.default_rng(1), lam)
