"""The dense kernels, against float64 NumPy and finite differences."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose
from tests.networks.reference import (
    ACTIVATIONS,
    compute_reference_loss,
    compute_reference_outputs,
    make_random_rows,
)

from neural_ensembles.networks import dense
from neural_ensembles.networks.architecture import Architecture
from neural_ensembles.networks.losses import LOSSES, Quantile, SquaredError
from neural_ensembles.networks.online_sgd import OnlineSGD
from neural_ensembles.networks.solver import WeightedRows, to_blocks
from neural_ensembles.utils.jit import in_place_kernel

compute_mean_loss = in_place_kernel(dense.compute_mean_loss)

OUTPUT_LAYERS = [
    ("logistic", SquaredError()),
    ("linear", Quantile(0.9)),
    *(("linear", loss()) for loss in LOSSES.values() if loss is not Quantile),
]


def compute_loss_and_gradient(networks, data, lam):
    architecture = networks.architecture
    gradient = architecture.allocate_networks(len(networks))
    blocks, work = to_blocks(architecture, data), architecture.allocate_workspace(len(networks))
    return compute_mean_loss(networks.values, gradient.values, blocks, lam, work), gradient


@pytest.mark.parametrize(("output_activation", "loss"), OUTPUT_LAYERS, ids=str)
@settings(max_examples=14, deadline=None, derandomize=True)
@given(
    widths=st.lists(st.integers(1, 90), min_size=2, max_size=4),
    activation=st.sampled_from(list(ACTIVATIONS)),
    row_count=st.integers(1, 200),
    member_count=st.integers(1, 3),
    lam=st.sampled_from([0.0, 0.6, 1.0, -2.0]),
)
def test_outputs_loss_and_gradient_match_float64(
    output_activation, loss, widths, activation, row_count, member_count, lam
):
    rng = np.random.default_rng(row_count)
    architecture = Architecture(tuple(widths), activation, output_activation, loss)
    networks = architecture.initialize_networks(member_count, rng)
    data = make_random_rows(rng, row_count, widths[0], widths[-1])
    layers = [layer.astype(float) for layer in networks.layers]

    expected_outputs = compute_reference_outputs(architecture, layers, data.X).mT
    assert_allclose(networks.compute_outputs(data.X), expected_outputs, atol=2e-5)
    actual_loss, gradient = compute_loss_and_gradient(networks, data, lam)
    expected_loss = compute_reference_loss(architecture, layers, data, lam)
    assert actual_loss == pytest.approx(expected_loss, rel=1e-4, abs=1e-6)

    for layer, layer_gradient in zip(layers, gradient.layers, strict=True):
        direction = rng.normal(size=layer.shape)
        layer += 1e-7 * direction
        upper = compute_reference_loss(architecture, layers, data, lam)
        layer -= 2e-7 * direction
        lower = compute_reference_loss(architecture, layers, data, lam)
        expected = member_count * (upper - lower) / 2e-7
        assert (layer_gradient * direction).sum() == pytest.approx(expected, rel=2e-3, abs=2e-4)


@pytest.mark.parametrize("lam", [0.0, 0.7, -3.0])
def test_online_sgd_step_equals_dense_gradient(lam):
    rng = np.random.default_rng(0)
    initial = Architecture((3, 5, 1), "logistic", "logistic").initialize_networks(4, rng, 0.5)
    data = WeightedRows(rng.random((1, 3), np.float32), np.float32([[0.9]]), np.ones(1))
    sgd = OnlineSGD(initial, [5] * 4, rate=1.0, momentum=0.8)
    sgd.run_epochs(data.X, data.Y[:, 0], np.full((1, 4, 4), lam), epoch_count=1)
    step = initial.values - sgd.get_networks().values
    assert np.abs(step).max() > 0.01
    assert_allclose(step, compute_loss_and_gradient(initial, data, lam)[1].values, atol=2e-7)
