import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from tests.networks.reference import compute_reference_outputs, expand_inputs

from neural_ensembles.networks.architecture import Architecture
from neural_ensembles.networks.embeddings import MAX_TOTAL_BINS, Embeddings, fit_piecewise_linear


@settings(max_examples=25, deadline=None, derandomize=True)
@given(
    row_count=st.integers(1, 200),
    column_count=st.integers(1, 20),
    bin_count=st.integers(0, 40),
    level_counts=st.lists(st.integers(2, 300), max_size=3),
    width=st.integers(1, 130),
)
def test_table_lookup_matches_explicit_features(
    row_count, column_count, bin_count, level_counts, width
):
    rng = np.random.default_rng(row_count)
    numeric = fit_piecewise_linear(rng.normal(size=(100, column_count)), bin_count)
    embeddings = Embeddings(numeric, tuple(level_counts))
    architecture = Architecture((column_count, width, 2), "tanh", embeddings=embeddings)
    networks = architecture.initialize_networks(2, rng)
    networks.layers[0][:] = rng.normal(0, 0.1, networks.layers[0].shape)
    levels = [rng.integers(count, size=row_count) for count in level_counts]
    inputs = rng.normal(scale=2, size=(row_count, column_count))
    X = np.column_stack([inputs, *levels]).astype(np.float32)
    expected = compute_reference_outputs(architecture, networks.layers, X)
    assert_allclose(networks.compute_outputs(X), expected.mT, atol=1e-4)


def test_features_rise_across_quantile_bins():
    skewed = np.random.default_rng(0).exponential(size=401)
    X = np.column_stack([skewed > 1, skewed, np.ones(401)])
    numeric = fit_piecewise_linear(X, 4)
    assert [embedding.column for embedding in numeric] == [1]  # not binary or constant columns
    edges = np.quantile(skewed, np.linspace(0, 1, 5))
    expected = np.column_stack([np.interp(skewed, edges[i : i + 2], [0, 1]) for i in range(4)])
    actual = expand_inputs(X, Embeddings(numeric))[:, 5:]
    assert_allclose(actual, expected - expected.mean(axis=0), atol=1e-3)


def test_zero_inflated_column_keeps_bins_for_nonzero_values():
    rng = np.random.default_rng(0)
    values = np.where(rng.random(5000) < 0.95, 0, rng.integers(1, 100, 5000))
    [embedding] = fit_piecewise_linear(values[:, None], 20)
    assert len(embedding.means) > 12


def test_wide_tables_get_fewer_bins():
    X = np.random.default_rng(0).normal(size=(50, MAX_TOTAL_BINS // 3))
    assert_array_equal([len(embedding.means) for embedding in fit_piecewise_linear(X, 8)], 3)
