"""A number need not match its training value to the last bit."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

from neural_ensembles import export_onnx
from neural_ensembles.encoding.target_encoding import EncodingAxis

ROUNDINGS = {
    "float32": lambda X: X.astype(np.float32).astype(float),
    "float32 arithmetic": lambda X: (X.astype(np.float32) * 100 / 100).astype(float),
    "float64 arithmetic": lambda X: X * 0.1 * 10,
    "8 digits": lambda X: X.map(lambda value: float(f"{value:.8g}")),
}


def make_axis(values):
    return EncodingAxis.from_counts("x", *np.unique(values, return_counts=True), 1)


@pytest.fixture(scope="module", params=[np.float64, np.float32])
def fitted_model(request, make_estimator):
    """Fit a model with target encodings of exact rates, large amounts and rounded coordinates."""
    rng, row_count = np.random.default_rng(0), 4000
    rate, amount = rng.integers(60, size=(2, row_count))
    X = pd.DataFrame(rng.random((row_count, 2)).round(2) + 47, columns=["lat", "lon"])
    y = 3 * np.sin(40 * X.lat) * np.sin(40 * X.lon) + rng.normal(size=60)[rate]
    y += rng.normal(size=60)[amount]
    X = X.assign(rate=rate / 7 - 3, amount=rng.integers(10**8, 10**10, 60)[amount] * 1.0)
    model = make_estimator(epochs=10).fit(X.astype(request.param), y)
    axes = {axis.column for encoding in model.model_.encoder.encodings for axis in encoding.axes}
    assert axes == set(X)
    return model, X[:500], y


@pytest.mark.parametrize("round_values", ROUNDINGS.values(), ids=ROUNDINGS)
def test_rounded_rows_get_the_same_predictions(fitted_model, round_values, tmp_path, open_onnx):
    model, X, y = fitted_model
    rounded, expected = round_values(X), model.predict(X)
    assert_allclose(model.predict(rounded), expected, atol=1e-3 * y.std())
    export_onnx(model, tmp_path / "model.onnx")
    feeds = {name: rounded[[name]].to_numpy() for name in X}
    [actual] = open_onnx(tmp_path / "model.onnx").run(None, feeds)
    assert_allclose(actual[:, 0], expected, atol=1e-3 * y.std())


@settings(max_examples=50, deadline=None, derandomize=True)
@given(st.lists(st.floats(-1e30, 1e30) | st.just(np.nan), min_size=1))
def test_each_training_value_matches_itself(values):
    axis = make_axis(values)
    assert_array_equal(axis.values[axis.compute_codes({"x": np.array(values)})], values)


def test_different_value_is_unseen():
    axis = make_axis([19.99, 250.0, 1e6])
    assert (
        axis.compute_codes({"x": np.array([19.991, 250.01, 1e6 + 1, np.nan])}) == len(axis) - 1
    ).all()


def test_consecutive_long_identifiers_need_every_digit():
    axis = make_axis(4_000_000_000 + np.arange(0, 200, 2))
    assert axis.compute_codes({"x": 4_000_000_000 + np.arange(3)}).tolist() == [0, len(axis) - 1, 1]


def test_dense_coordinates_stay_in_their_bins_as_float32():
    longitudes = np.random.default_rng(0).normal(-93.27, 0.002, 20_000)
    axis = EncodingAxis.from_quantiles("x", {"x": longitudes}, 192)
    assert len(axis.values) == 191
    assert_array_equal(
        axis.compute_codes({"x": np.float32(longitudes)}), axis.compute_codes({"x": longitudes})
    )
