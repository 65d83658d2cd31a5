"""Online NCL, against a float64 reference."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from scipy.special import expit

from neural_ensembles.networks.architecture import Architecture
from neural_ensembles.networks.online_sgd import OnlineSGD

RATE, MOMENTUM = 0.1, 0.8


def train_reference(initial, widths, X, y, lams, rows):
    """Return one ensemble's outputs on X, after an update for each of `rows`."""
    hidden, output = (layer.astype(float) for layer in initial.layers)
    members = [[hidden[m, :, :h], output[m, [*range(h), -1], 0]] for m, h in enumerate(widths)]
    velocities = [[0, 0] for _ in members]
    X = np.c_[X, np.ones(len(X))]

    def run_forward(x):
        units = [np.append(expit(x @ layers[0]), 1) for layers in members]
        outputs = [expit(u @ layers[1]) for u, layers in zip(units, members, strict=True)]
        return units, np.array(outputs)

    for x, target in zip(X[rows], y[rows], strict=True):
        units, f = run_forward(x)
        deltas = (f - target - (lams * (f[:, None] - f)).mean(axis=1)) * f * (1 - f)
        for layers, velocity, u, delta in zip(members, velocities, units, deltas, strict=True):
            gradients = np.outer(x, (delta * layers[1] * u * (1 - u))[:-1]), delta * u
            for i in (0, 1):
                velocity[i] = MOMENTUM * velocity[i] - RATE * gradients[i]
                layers[i] = layers[i] + velocity[i]
    return np.array([run_forward(x)[1] for x in X]).T


def train_networks(initial, widths, X, y, lams, *epoch_counts):
    sgd = OnlineSGD(initial, widths, RATE, MOMENTUM)
    for epoch_count in epoch_counts:
        sgd.run_epochs(X, y, lams, epoch_count)
    return sgd.get_networks()


def make_problem(rng, input_count, widths, ensemble_count):
    architecture = Architecture((input_count, max(widths), 1), "logistic", "logistic")
    X = rng.random((30, input_count))
    initial = architecture.initialize_networks(ensemble_count * len(widths), rng, 0.5)
    return initial, X, X.prod(axis=1) ** 0.5


@settings(max_examples=15, deadline=None, derandomize=True)
@given(
    input_count=st.sampled_from([1, 3, 7, 12]),
    widths=st.lists(st.integers(1, 5), min_size=1, max_size=4),
    lam=st.floats(-3, 1),
    asymmetry=st.sampled_from([0, 1]),
)
def test_training_matches_float64(input_count, widths, lam, asymmetry):
    rng = np.random.default_rng(input_count)
    initial, X, y = make_problem(rng, input_count, widths, 1)
    lams = lam - asymmetry * rng.random((1, len(widths), len(widths)))
    actual = train_networks(initial, widths, X, y, lams, 10).compute_outputs(X)[:, 0]
    expected = train_reference(initial, widths, X, y, lams[0], [*range(30)] * 10)
    assert_allclose(actual, expected, atol=1e-5)


def draw_reference_order(order, state, row_count, epoch_count):
    """Return one lane's rows, from Knuth's generator in Python integers."""
    permutation, rows = list(range(row_count)), []
    for step in [*range(row_count)] * epoch_count:
        state = (state * 6364136223846793005 + 1442695040888963407) % 2**64
        uniform = (state >> 32) / 2**32
        if order == "drawn":
            rows.append(int(uniform * row_count))
        else:
            index = step + int(uniform * (row_count - step))
            permutation[step], permutation[index] = permutation[index], permutation[step]
            rows.append(permutation[step])
    return rows


@pytest.mark.parametrize("order", ["shuffled", "drawn"])
def test_each_lane_keeps_its_row_order_after_others_are_dropped(order):
    initial, X, y = make_problem(np.random.default_rng(0), 3, [2, 3], 3)
    seeds, lams = np.array([5, 2**63 + 1, 77], np.uint64), np.full((3, 2, 2), 0.5)
    sgd = OnlineSGD(initial, [2, 3], RATE, MOMENTUM, order, seeds)
    sgd.run_epochs(X, y, lams, 0 if order == "shuffled" else 2)  # each call resets the permutation
    sgd.retain_ensembles(np.array([False, True, True]))
    sgd.run_epochs(X, y, lams[1:], 4 if order == "shuffled" else 2)
    outputs = sgd.get_networks().compute_outputs(X).reshape(2, 2, -1)
    for actual, e in zip(outputs, [1, 2], strict=True):
        rows = draw_reference_order(order, int(seeds[e]), 30, 4)
        assert (len(set(rows[:30])) == 30) == (order == "shuffled")
        expected = train_reference(initial[2 * e : 2 * e + 2], [2, 3], X, y, lams[e], rows)
        assert_allclose(actual, expected, atol=1e-5)


def test_zero_lam_equals_independent_training():
    initial, X, y = make_problem(np.random.default_rng(0), 3, [4] * 3, 1)
    independent = train_networks(initial, [4], X, y, np.zeros((3, 1, 1)), 50)
    unpenalized = train_networks(initial, [4] * 3, X, y, np.zeros((1, 3, 3)), 50)
    penalized = train_networks(initial, [4] * 3, X, y, np.full((1, 3, 3), 0.5), 50)
    assert (unpenalized.values == independent.values).all()
    assert (penalized.values != independent.values).any()


def test_result_is_independent_of_lane_other_ensembles_and_epoch_chunks():
    rng = np.random.default_rng(0)
    initial, X, y = make_problem(rng, 3, [2, 2], 70)
    lams = rng.uniform(-2, 1, (70, 2, 2))
    batched = train_networks(initial, [2, 2], X, y, lams, 20)
    for e in (0, 17, 31, 32, 69):
        members = slice(2 * e, 2 * e + 2)
        single = train_networks(initial[members], [2, 2], X, y, lams[e : e + 1], 5, 15)
        assert (single.values == batched.values[members]).all()
