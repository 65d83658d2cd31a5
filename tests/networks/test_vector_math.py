import numpy as np
import pytest
from numba import njit
from scipy.special import expit

from neural_ensembles.networks.simd import store
from neural_ensembles.networks.vector_math import BLOCK_SIZE, exp, load, log, logistic


def apply_elementwise(function, x):
    @njit
    def apply_in_place(values):
        for i in range(0, len(values), BLOCK_SIZE):
            store(values, (i,), function(load(values, (i,))))

    apply_in_place(result := x.copy())
    return result


@pytest.mark.parametrize(
    ("function", "reference", "low", "high"),
    [(exp, np.exp, -30, 0), (log, np.log, 1, 1000), (logistic, expit, -100, 100)],
)
def test_vector_functions_are_accurate_and_propagate_nan(function, reference, low, high):
    x = np.linspace(low, high, 100 * BLOCK_SIZE, dtype=np.float32)
    x[7] = np.nan
    expected = reference(x.astype(float))
    np.testing.assert_allclose(apply_elementwise(function, x), expected, rtol=1e-6, atol=4e-7)
