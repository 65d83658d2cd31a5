"""Elementary functions, activations and matrix products on SIMD vectors.

A block holds BLOCK_SIZE data rows transposed, as `block[column, row]`, so that one vector holds one
unit's value for every row. The products do not use BLAS: at these sizes they are faster, and their
rounding does not depend on the register width or the thread count.
"""

import math
from functools import cache

import numpy as np

from neural_ensembles.networks import simd
from neural_ensembles.networks.simd import CACHE_LINE, Vector, fma, maximum, minimum, store
from neural_ensembles.utils.jit import Jitted, get_cpu_features, inline, routine

BLOCK_SIZE = 64
ACTIVATIONS = ("linear", "logistic", "tanh", "relu", "silu")
LINEAR, LOGISTIC, TANH, RELU, SILU = range(len(ACTIVATIONS))

_LN2 = math.log(2)
_ROUNDING_BIAS = 1.5 * 2**23  # adding it leaves the nearest integer in a float32's lowest bits
# With e = _EVEN0 + _EVEN2 r², (e + r) / (e - r) is within 4.4e-7 of 2 ** r for |r| ≤ 1/2.
_EVEN0, _EVEN2 = 2.88540812, 0.115236065
# Four rows of a tile of these widths fit in the registers.
WIDE_TILE_WIDTH, MEDIUM_TILE_WIDTH = (64, 32) if "+avx512f" in get_cpu_features() else (16, 16)

load, broadcast = simd.make_vector_ops(BLOCK_SIZE)


@inline
def _split_exp(x: Vector, sign: float) -> tuple[Vector, Vector, Vector]:
    """Return exp(sign * x) as a power of two, a numerator and a denominator."""
    rounded = fma(x, sign / _LN2, _ROUNDING_BIAS + 127)
    remainder = fma(x, sign / _LN2, (_ROUNDING_BIAS + 127) - rounded)
    even = fma(remainder * remainder, _EVEN2, _EVEN0)
    return simd.shift_to_exponent(rounded), even + remainder, even - remainder


@inline
def exp(x: Vector) -> Vector:
    """Valid for x ≤ 80. x is clipped at -30, because subnormals are slow on many processors."""
    power, numerator, denominator = _split_exp(maximum(x, -30.0), 1.0)
    return power * numerator / denominator


@inline
def log(x: Vector) -> Vector:
    """Apply the atanh series to the mantissa. Valid for x ≥ 1."""
    exponent = simd.get_biased_exponent(x * math.sqrt(2))
    mantissa = x / simd.shift_to_exponent(exponent + _ROUNDING_BIAS)
    ratio = (mantissa - 1.0) / (mantissa + 1.0)
    square = ratio * ratio
    series = fma(fma(fma(square, 2 / 7, 2 / 5), square, 2 / 3), square, 2.0)
    return fma(exponent - 127.0, _LN2, series * ratio)


@inline
def logistic(x: Vector) -> Vector:
    """x is clipped to ±15, so the derivative never rounds to 0 and momentum is never subnormal."""
    power, numerator, denominator = _split_exp(minimum(maximum(x, -15.0), 15.0), -1.0)
    return denominator / fma(power, numerator, denominator)


@inline
def apply_activation(x: Vector, activation: int) -> tuple[Vector, Vector]:
    """Return the activation's value and derivative."""
    if activation == RELU:
        return maximum(x, 0.0), simd.select_positive(x, 1.0, 0.0)
    if activation == SILU:
        gate = logistic(x)
        y = x * gate
        return y, fma(y, 1.0 - gate, gate)
    if activation == TANH:
        y = fma(logistic(x + x), 2.0, -1.0)
        return y, 1.0 - y * y
    if activation == LOGISTIC:
        y = logistic(x)
        return y, y * (1.0 - y)
    return x, broadcast(1.0)


@cache
def _make_tile_product(width: int) -> Jitted:
    load, broadcast = simd.make_vector_ops(width)

    @inline
    def multiply_tiles(a: np.ndarray, b: np.ndarray, c: np.ndarray, j: int, add: bool) -> None:
        """Compute `width` columns of `c` from column `j`, four rows at a time."""
        last = len(c) - 1  # a tile that extends past the last row recomputes that row
        for i in range(0, len(c), 4):
            i1, i2, i3 = min(i + 1, last), min(i + 2, last), min(i + 3, last)
            c0 = c1 = c2 = c3 = broadcast(0.0)
            if add:
                c0, c1 = load(c, (i, j)), load(c, (i1, j))
                c2, c3 = load(c, (i2, j)), load(c, (i3, j))
            for k in range(len(b)):
                row = load(b, (k, j))
                c0 = fma(a[np.uintp(i), k], row, c0)
                c1 = fma(a[np.uintp(i1), k], row, c1)
                c2 = fma(a[np.uintp(i2), k], row, c2)
                c3 = fma(a[np.uintp(i3), k], row, c3)
            store(c, (i, j), c0)
            store(c, (i1, j), c1)
            store(c, (i2, j), c2)
            store(c, (i3, j), c3)

    return multiply_tiles


_multiply_wide, _multiply_medium = map(_make_tile_product, (WIDE_TILE_WIDTH, MEDIUM_TILE_WIDTH))
_multiply_narrow = _make_tile_product(CACHE_LINE)


@routine
def multiply_blocks(a: np.ndarray, b: np.ndarray, c: np.ndarray, add: bool) -> None:
    """Assign or `add` `a[:len(c), :len(b)] @ b` to `c`, whose width is whole cache lines."""
    width = c.shape[1]
    wide_end, medium_end = width - width % WIDE_TILE_WIDTH, width - width % MEDIUM_TILE_WIDTH
    for j in range(0, wide_end, WIDE_TILE_WIDTH):
        _multiply_wide(a, b, c, j, add)
    for j in range(wide_end, medium_end, MEDIUM_TILE_WIDTH):
        _multiply_medium(a, b, c, j, add)
    for j in range(medium_end, width, CACHE_LINE):
        _multiply_narrow(a, b, c, j, add)


@routine
def add_dot_products(a: np.ndarray, b: np.ndarray, c: np.ndarray) -> None:
    """Add `a @ b.T` to `c[:len(a), :len(b)]`, for blocks `a` and `b`."""
    for j in range(len(b)):
        row = load(b, (j,))
        for i in range(len(a)):
            c[i, j] += simd.reduce_sum(load(a, (i,)) * row)


@routine
def fill_zeros(values: np.ndarray) -> None:
    for i in range(len(values)):
        values[i] = 0


@routine
def transpose_block(source: np.ndarray, out: np.ndarray) -> None:
    for i in range(0, out.shape[1], CACHE_LINE):
        for j in range(0, len(out), CACHE_LINE):
            simd.transpose_tile(source, (i, j), out, (j, i))


@routine
def gather_rows(table: np.ndarray, rows: np.ndarray, first_column: int, block: np.ndarray) -> None:
    """Copy `table[rows, first_column:]` into a block, for up to BLOCK_SIZE `rows`."""
    for lane in range(len(rows)):
        row = np.uintp(rows[lane])
        for column in range(len(block)):
            block[column, lane] = table[row, np.uintp(first_column + column)]
