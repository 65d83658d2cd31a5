"""Residual features, against a dense reference."""

import numpy as np
import pytest

from neural_ensembles.flows import residuals
from neural_ensembles.flows.gravity import COUNT_PRESET, PairEncoder, make_terms
from neural_ensembles.flows.inference import infer_schema
from neural_ensembles.flows.regions import RegionIndex
from neural_ensembles.flows.residuals import RATIO_PSEUDOCOUNT, ResidualFeatures


@pytest.mark.parametrize("min_dense_fraction", [0, 2])
def test_residual_features_match_dense_reference_and_exclude_own_flow(
    make_flows, min_dense_fraction, monkeypatch
):
    monkeypatch.setattr(residuals, "MIN_DENSE_FRACTION", min_dense_fraction)
    table = make_flows(region_count=7)[0]
    pairs = infer_schema(table).read_pairs(table)
    flows = table["flow"].to_numpy() / table["flow"].mean()
    index = RegionIndex.from_pairs(pairs, (), 0.8)
    encoder = PairEncoder.from_pairs(pairs, flows, index, make_terms(pairs, []))
    encoded = encoder.encode_pairs(pairs)
    gravity = encoder.fit_gravity(encoded.design, flows, COUNT_PRESET)
    known = np.arange(len(flows)) % 5 > 0
    features = ResidualFeatures.from_fit(gravity, encoded, flows, known, index.neighbors, 1)
    forward = encoded.origins, encoded.destinations
    means = np.exp(encoded.design @ gravity.coefficients)
    precision = known * means ** (1 - gravity.power) / gravity.dispersion

    def compute_log_ratio(first, second, start, end):
        weights = (
            first[start][:, encoded.origins] * second[end][:, encoded.destinations] * precision
        )
        return np.log((weights @ flows + RATIO_PSEUDOCOUNT) / (weights @ means + RATIO_PSEUDOCOUNT))

    identity, near = np.eye(8), index.neighbors.matrix.toarray()
    kernels = [(near, identity), (identity, near), (near, near)]
    reverse = forward[::-1]
    expected = [
        compute_log_ratio(*kernel, *ends) for kernel in kernels for ends in (forward, reverse)
    ]
    inputs = features.compute_features(encoded)
    assert not near.diagonal().any() and not features.similar_regions.matrix.diagonal().any()
    np.testing.assert_allclose(
        inputs[:, 1], compute_log_ratio(identity, identity, *reverse), atol=1e-5
    )
    np.testing.assert_allclose(inputs[:, 3:9], np.transpose(expected), atol=1e-5)


def test_cross_fitted_features_do_not_leak_target_noise(make_flows, fit_model):
    table, means = make_flows(region_count=30, scale=500)
    model = fit_model(table)
    noise = np.log(table["flow"] / means)

    def compute_leakage(inputs):
        return np.corrcoef(inputs[:, 0] - np.log(means), noise)[0, 1]

    assert abs(compute_leakage(model.fit_transform(table))) < 0.1
    assert compute_leakage(model.transform(table)) > 0.2
