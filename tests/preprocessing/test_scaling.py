"""Stored statistics of numeric columns rest on `min_rows` rows."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_array_equal

from neural_ensembles import NCLRegressor
from neural_ensembles.encoding.linear import soft_clip
from neural_ensembles.preprocessing.scaling import microaggregate, round_extreme


@settings(max_examples=60, deadline=None, derandomize=True)
@given(values=st.lists(st.integers(-20, 20), min_size=5), min_rows=st.integers(1, 5))
def test_microaggregation_keeps_order_and_frequent_values(values, min_rows):
    aggregated = microaggregate(np.array([np.nan, *values]), min_rows)
    distinct, counts = np.unique(values, return_counts=True)
    assert len(aggregated) == len(values)
    assert (np.diff(aggregated) >= 0).all()
    assert np.unique(aggregated, return_counts=True)[1].min() >= min_rows
    if counts.min() >= min_rows:
        assert_array_equal(aggregated, np.repeat(distinct, counts))


def test_microaggregation_averages_rare_neighbours():
    assert list(microaggregate(np.array([9, 1, 2, 6, 7, 7, 7]), 3)) == [3, 3, 3, 7, 7, 7, 7]
    assert len(microaggregate(np.array([1.0, 2.0]), 3)) == 0


@pytest.mark.parametrize(
    ("extreme", "center", "expected"),
    [(123_456, 40_000, 124_000), (1523, 40_000, 1500), (-3.14, 0, -3.2), (97, 50, 98), (0, 5, 0)],
)
def test_rare_extreme_is_rounded_outwards(extreme, center, expected):
    assert round_extreme(extreme, center, np.full(2, extreme), 3) == pytest.approx(expected)
    assert round_extreme(extreme, center, np.full(3, extreme), 3) == extreme


@pytest.mark.parametrize("min_rows", [1, 3])
def test_stored_statistics_match_no_single_row(min_rows):
    rng = np.random.default_rng(0)
    x = rng.lognormal(10, 1, 101)
    estimator = NCLRegressor(folds=2, min_rows=min_rows, random_state=0)
    model = estimator.fit(x[:, None], np.log(x) + rng.normal(size=101)).model_
    value_range = model.preprocessor.profiles["0"].value_range
    scaled = model.preprocessor.transform(x[:, None])[:, 0]
    (embedding,) = model.ensemble.networks.architecture.embeddings.numeric
    stored_and_training_values = [
        ([value_range.low, value_range.high, value_range.min_magnitude], x),
        ([value_range.median_magnitude, value_range.high_magnitude], x),
        (model.preprocessor.scaling_coefficients[1], x),
        (model.encoder.linear_path.input_range.ravel(), scaled),
        (-np.divide(embedding.shifts, embedding.slopes), soft_clip(scaled)),
    ]
    for stored, values in stored_and_training_values:
        is_leaked = np.isclose(np.array(stored)[:, None], values, atol=6e-6, rtol=1e-7).any(axis=1)
        assert is_leaked.any() == (min_rows == 1)
    assert (np.diff(model.intervals.scores) >= 0).all()
