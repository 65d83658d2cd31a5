"""Elementwise exp and log whose results do not depend on NumPy's SIMD dispatch.

`np.exp` and `np.log` select an implementation by CPU feature, and the implementations differ in
the last bit. A search or a boosting run amplifies that difference. SciPy's Box-Cox transform with
a parameter of 0 calls the C library's scalar functions instead.
"""

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import boxcox, inv_boxcox


def exp(values: ArrayLike) -> np.ndarray:
    """Return e ** `values`, in float64."""
    return inv_boxcox(values, 0.0, dtype=float)


def log(values: ArrayLike) -> np.ndarray:
    """Return the natural logarithm of `values`, in float64."""
    return boxcox(values, 0.0, dtype=float)
