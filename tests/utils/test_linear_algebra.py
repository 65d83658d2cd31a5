"""The BLAS-free routines, against NumPy's."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from neural_ensembles.utils.linear_algebra import (
    compute_gram,
    multiply,
    solve_conjugate_gradient,
    solve_positive_definite,
)


@settings(max_examples=25, deadline=None, derandomize=True)
@given(row_count=st.integers(0, 2500), column_count=st.integers(0, 20))
def test_products_match_numpy(row_count, column_count):
    rng = np.random.default_rng(0)
    X = rng.normal(size=(row_count, column_count))
    Y = rng.normal(size=(row_count, 3))
    for left, right in [(X.T, Y), (X.T, Y[:, 0]), (Y[:, 0], X), (Y[:, 0], Y[:, 1])]:
        assert_allclose(multiply(left, right), left @ right, atol=1e-10)
    assert_allclose(compute_gram(X), X.T @ X, atol=1e-10)


@settings(max_examples=15, deadline=None, derandomize=True)
@given(size=st.integers(1, 60))
def test_solvers_match_numpy(size):
    rng = np.random.default_rng(size)
    X = rng.normal(size=(3 * size, size)) * rng.uniform(1, 10, size)
    matrix = X.T @ X
    right = rng.normal(size=(size, 2))
    expected = np.linalg.solve(matrix, right)
    assert_allclose(solve_positive_definite(matrix, right), expected, atol=1e-10)
    assert_allclose(solve_positive_definite(matrix, right[:, 0]), expected[:, 0], atol=1e-10)
    actual = solve_conjugate_gradient(matrix.dot, right[:, 0], 200, 1e-12, 1 / np.diag(matrix))
    assert_allclose(actual, expected[:, 0], atol=1e-10)


def test_rejects_mismatched_shapes_and_indefinite_matrix():
    with pytest.raises(ValueError, match="cannot be multiplied"):
        multiply(np.ones((2, 3)), np.ones((2, 3)))
    with pytest.raises(ValueError, match="must have shape"):
        solve_positive_definite(np.eye(3), np.ones(2))
    with pytest.raises(np.linalg.LinAlgError):
        solve_positive_definite(np.array([[1.0, 2], [2, 1]]), np.ones(2))
