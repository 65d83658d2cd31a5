"""Dense linear algebra in float64 whose results do not depend on the thread count.

BLAS rounding depends on its thread count, which can only be set for the whole process. Code that
fits a model therefore calls these functions instead of `@`, `numpy.linalg` and SciPy's solvers.
"""

from collections.abc import Callable

import numpy as np

from neural_ensembles.utils.jit import in_place_kernel, reduction, routine

CHUNK_LENGTH = 480  # terms summed at a time, so that the operands stay in the cache


def multiply(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """Return `left @ right` for vectors or matrices."""
    if left.ndim == 1:
        return np.einsum("k,k...->...", left, right, dtype=float)
    if right.ndim == 1:
        return np.einsum("ik,k->i", left, right, dtype=float)
    if left.shape[1] != len(right):
        raise ValueError(f"Matrices of shapes {left.shape} and {right.shape} cannot be multiplied.")
    product = np.zeros((len(left), right.shape[1]))
    for start in range(0, len(right), CHUNK_LENGTH):
        chunk = slice(start, start + CHUNK_LENGTH)
        rows, columns = _to_contiguous(left[:, chunk]), _to_contiguous(right[chunk].T)
        _multiply_rows(rows, columns, product, False)
    return product


def compute_gram(X: np.ndarray) -> np.ndarray:
    """Return `X.T @ X`."""
    lower = np.zeros((X.shape[1], X.shape[1]))
    for start in range(0, len(X), CHUNK_LENGTH):
        columns = _to_contiguous(X[start : start + CHUNK_LENGTH].T)
        _multiply_rows(columns, columns, lower, True)
    return np.tril(lower) + np.tril(lower, -1).T


def solve_positive_definite(matrix: np.ndarray, right: np.ndarray) -> np.ndarray:
    """Solve `matrix @ x = right` by Cholesky factorization. `right` is a vector or a matrix."""
    if matrix.shape != (len(right), len(right)):
        raise ValueError(f"matrix must have shape {(len(right),) * 2}, not {matrix.shape}.")
    factor = np.array(matrix, float, order="C")
    solutions = np.array(right.T, float, order="C", ndmin=2)
    if not _solve_cholesky(factor, solutions):
        raise np.linalg.LinAlgError("matrix is not positive definite.")
    return solutions.T.reshape(right.shape)


def solve_conjugate_gradient(
    apply_matrix: Callable[[np.ndarray], np.ndarray],
    right: np.ndarray,
    max_iterations: int,
    tolerance: float,
    preconditioner: np.ndarray | float = 1.0,
) -> np.ndarray:
    """Solve `apply_matrix(x) = right` for a positive definite matrix, starting from 0.

    It stops when the residual's norm is at most `tolerance` times that of `right`.
    `preconditioner` approximates the reciprocal of the matrix's diagonal.
    """
    solution = np.zeros(len(right))
    direction = np.zeros(len(right))
    residual = np.array(right, float)
    max_squared_norm = tolerance**2 * multiply(residual, residual)
    previous_product = np.inf
    for _ in range(max_iterations):
        if multiply(residual, residual) <= max_squared_norm:
            break
        preconditioned = preconditioner * residual
        product = float(multiply(residual, preconditioned))
        direction = preconditioned + product / previous_product * direction
        image = apply_matrix(direction)
        step = product / multiply(direction, image)
        solution += step * direction
        residual -= step * image
        previous_product = product
    return solution


def _to_contiguous(matrix: np.ndarray) -> np.ndarray:
    """Convert to the one array type for which the kernels are compiled."""
    return np.require(matrix, float, ["C", "W"])


@reduction
def compute_dot(left: np.ndarray, right: np.ndarray) -> float:
    """Return the dot product of two vectors. Only compiled code can call it."""
    total = 0.0
    for k in range(len(left)):
        total += left[k] * right[k]
    return total


@in_place_kernel
def _multiply_rows(left: np.ndarray, right: np.ndarray, out: np.ndarray, lower_only: bool) -> None:
    """Add `left @ right.T` to `out`, or only the tiles that reach its lower triangle."""
    for i in range(0, len(left), 4):
        for j in range(0, min(i + 4, len(right)) if lower_only else len(right), 2):
            _add_tile(left[i : i + 4], right[j : j + 2], out[i : i + 4, j : j + 2])


@reduction
def _add_tile(left: np.ndarray, right: np.ndarray, out: np.ndarray) -> None:
    """Add `left @ right.T` for up to 4 and 2 rows, with the eight sums held in registers."""
    last = len(left) - 1
    a, b, c, d = left[0], left[min(1, last)], left[min(2, last)], left[last]
    x, y = right[0], right[-1]
    ax = ay = bx = by = cx = cy = dx = dy = 0.0
    for k in range(len(x)):
        ax, ay = ax + a[k] * x[k], ay + a[k] * y[k]
        bx, by = bx + b[k] * x[k], by + b[k] * y[k]
        cx, cy = cx + c[k] * x[k], cy + c[k] * y[k]
        dx, dy = dx + d[k] * x[k], dy + d[k] * y[k]
    sums = (ax, ay), (bx, by), (cx, cy), (dx, dy)
    for i in range(len(left)):
        for j in range(len(right)):
            out[i, j] += sums[i][j]


@in_place_kernel
def _solve_cholesky(factor: np.ndarray, solutions: np.ndarray) -> bool:
    """Factorize in place, then solve for each row of `solutions` in place. False on failure."""
    for i in range(len(factor)):
        _substitute_forward(factor, factor[i, :i])
        pivot = factor[i, i] - compute_dot(factor[i, :i], factor[i, :i])
        if not pivot > 0:
            return False
        factor[i, i] = np.sqrt(pivot)
    for index in range(len(solutions)):
        _substitute_forward(factor, solutions[index])
        _substitute_backward(factor, solutions[index])
    return True


@routine
def _substitute_forward(lower: np.ndarray, vector: np.ndarray) -> None:
    for i in range(len(vector)):
        vector[i] = (vector[i] - compute_dot(lower[i, :i], vector[:i])) / lower[i, i]


@routine
def _substitute_backward(lower: np.ndarray, vector: np.ndarray) -> None:
    for i in range(len(vector) - 1, -1, -1):
        value = vector[i] / lower[i, i]
        vector[i] = value
        for j in range(i):
            vector[j] -= lower[i, j] * value
