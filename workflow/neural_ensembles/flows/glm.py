"""Tweedie generalised linear models with a log link, and with random region effects."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy import sparse

from neural_ensembles.utils.linear_algebra import (
    compute_gram,
    multiply,
    solve_conjugate_gradient,
    solve_positive_definite,
)

POWER_BOUNDS = (1.2, 1.8)  # of an estimated Tweedie power
INITIAL_POWER = 1.3
INITIAL_NOISE_FRACTION = 0.3  # of the residual variance without random effects
MAX_DIRECT_SOLVE_COLUMNS = 300
MAX_LOG_STEP = 4.0  # the largest increase of a log mean in one Newton step
MAX_LOG_MEAN = 60.0
VARIANCE_ITERATIONS = 5


@dataclass(frozen=True, eq=False)
class DesignMatrix:
    """A design matrix X: dense fixed effects, then sparse blocks with a column for each region."""

    fixed: np.ndarray
    random: sparse.csr_array

    @classmethod
    def from_blocks(cls, fixed: np.ndarray, *blocks: sparse.csr_array) -> Self:
        empty = sparse.csr_array((len(fixed), 0))
        return cls(fixed, sparse.hstack(blocks, format="csr") if blocks else empty)

    @property
    def fixed_count(self) -> int:
        return self.fixed.shape[1]

    @property
    def column_count(self) -> int:
        return self.fixed_count + self.random.shape[1]

    def __getitem__(self, rows: np.ndarray) -> Self:
        return replace(self, fixed=self.fixed[rows], random=self.random[rows])

    def __matmul__(self, coefficients: np.ndarray) -> np.ndarray:
        fixed, random = np.split(coefficients, [self.fixed_count])
        return multiply(self.fixed, fixed) + self.random @ random

    def multiply_transposed(self, values: np.ndarray) -> np.ndarray:
        return np.concatenate([multiply(values, self.fixed), values @ self.random])

    def solve_normal_equations(
        self, weights: np.ndarray, penalties: np.ndarray, rhs: np.ndarray, tolerance: float
    ) -> np.ndarray:
        """Solve (X' diag(weights) X + diag(penalties)) x = rhs, for a vector or a matrix `rhs`."""
        fixed_gram = compute_gram(self.fixed * np.sqrt(weights)[:, None])
        if self.column_count == self.fixed_count:
            return _solve_direct(fixed_gram + np.diag(penalties), rhs)
        weighted = self.random.copy()
        weighted.data *= np.repeat(weights, np.diff(weighted.indptr))
        transposed = weighted.T
        cross = transposed @ self.fixed
        if self.column_count <= MAX_DIRECT_SOLVE_COLUMNS:
            gram = np.block([[fixed_gram, cross.T], [cross, (transposed @ self.random).toarray()]])
            return _solve_direct(gram + np.diag(penalties), rhs)

        # With Jacobi scaling, `tolerance` applies equally to small and large regions.
        diagonal = np.bincount(weighted.indices, weighted.data * self.random.data, len(cross))
        scale = (np.concatenate([fixed_gram.diagonal(), diagonal]) + penalties) ** -0.5

        def apply_scaled_matrix(x: np.ndarray) -> np.ndarray:
            x = scale * x
            fixed, random = np.split(x, [self.fixed_count])
            upper = multiply(fixed_gram, fixed) + multiply(random, cross)
            lower = multiply(cross, fixed) + transposed @ (self.random @ random)
            return scale * (np.concatenate([upper, lower]) + penalties * x)

        solutions = [
            solve_conjugate_gradient(apply_scaled_matrix, scale * column, 2000, tolerance)
            for column in rhs.reshape(self.column_count, -1).T
        ]
        return np.transpose(scale * solutions).reshape(rhs.shape)


@dataclass(frozen=True, eq=False)
class TweedieGLM:
    """A ridge-penalised GLM with variance `dispersion * mean ** power`. Targets may be 0."""

    coefficients: np.ndarray
    penalties: np.ndarray
    power: float
    dispersion: float = 1.0

    def fit_newton(
        self,
        design: DesignMatrix,
        y: np.ndarray,
        weights: np.ndarray | float = 1.0,
        offset: np.ndarray | float = 0.0,
        max_steps: int = 50,
        tolerance: float = 1e-6,
    ) -> Self:
        """Run Newton's method with backtracking, until log means change by `tolerance` ** 0.5."""
        coefficients, power = self.coefficients, self.power

        def compute_objective(coefficients: np.ndarray, log_means: np.ndarray) -> float:
            loss = np.sum(weights * _compute_loss(y, log_means, power))
            return loss + np.sum(self.penalties * coefficients**2) / 2

        log_means = design @ coefficients + offset
        objective = compute_objective(coefficients, log_means)
        for _ in range(max_steps):
            means = apply_inverse_link(log_means)
            precision = weights * means ** (1 - power)
            score = design.multiply_transposed(precision * (y - means))
            score -= self.penalties * coefficients
            curvature = precision * ((2 - power) * means + (power - 1) * y)
            step = design.solve_normal_equations(curvature, self.penalties, score, tolerance=0.02)
            change = design @ step
            max_length = MAX_LOG_STEP / max(change.max(), MAX_LOG_STEP)
            for length in max_length * 0.5 ** np.arange(20):
                candidate = coefficients + length * step, log_means + length * change
                if (candidate_objective := compute_objective(*candidate)) <= objective:
                    break
            else:
                break
            (coefficients, log_means), objective = candidate, candidate_objective
            if multiply(score, step) < tolerance * curvature.sum():
                break
        return replace(self, coefficients=coefficients)


def fit_mixed_model(
    design: DesignMatrix,
    y: np.ndarray,
    fixed_stds: np.ndarray,
    random_stds: np.ndarray,
    power: float | None = None,
    penalty_factor: float = 1.0,
    power_offset: float = 0.0,
) -> TweedieGLM:
    """Fit a mixed model to `y` of mean about 1, with Schall's (1991) update of the variances.

    `fixed_stds` are prior standard deviations, and `random_stds` initial ones for each block.
    `penalty_factor` multiplies the final penalties of the random effects. If `power` is None, it
    is estimated, and `power_offset` is added.
    """
    fixed_count, block_count = design.fixed_count, len(random_stds)
    model = TweedieGLM(np.zeros(fixed_count), 0.1 / fixed_stds**2, power or INITIAL_POWER)
    model = model.fit_newton(DesignMatrix.from_blocks(design.fixed), y, tolerance=1e-3)
    model = replace(model, coefficients=np.pad(model.coefficients, (0, design.random.shape[1])))
    squares = design.random**2
    variances, noise_fraction = random_stds**2, INITIAL_NOISE_FRACTION
    for iteration in range(VARIANCE_ITERATIONS):
        means = apply_inverse_link(design @ model.coefficients)
        if iteration:
            information = means ** (2 - model.power) @ squares
            leverages = information / (information + model.penalties[fixed_count:])
            effective_dofs = leverages.reshape(block_count, -1).sum(axis=1)
            effects = model.coefficients[fixed_count:].reshape(block_count, -1)
            # The initial variance has the weight of two regions.
            variances = ((effects**2).sum(axis=1) + 2 * random_stds**2) / (effective_dofs + 2)
            # Correct for the fitted degrees of freedom, which the blocks partly share.
            total_dof = fixed_count + 0.8 * effective_dofs.sum()
            noise_fraction = 1 / max(1 - total_dof / len(y), 0.3)
        if power is None and iteration in (1, 2):
            model = replace(model, power=_estimate_power(y, means) + power_offset)
        is_last = iteration == VARIANCE_ITERATIONS - 1
        dispersion = noise_fraction * estimate_dispersion(y, means, model.power)
        precisions = (penalty_factor if is_last else 1) / variances
        precisions = np.repeat(precisions, squares.shape[1] // block_count)
        penalties = dispersion * np.concatenate([fixed_stds**-2, precisions])
        model = replace(model, penalties=penalties, dispersion=dispersion)
        model = model.fit_newton(design, y, max_steps=10 if is_last else 2, tolerance=1e-4)
    return model


def make_indicator_block(
    regions: np.ndarray, region_count: int, values: np.ndarray | None = None
) -> sparse.csr_array:
    """Return a (rows, region_count) matrix with each row's value, or 1, in its region's column."""
    values = np.ones(len(regions)) if values is None else values
    indices, row_starts = regions.astype(np.int32), np.arange(len(regions) + 1, dtype=np.int32)
    return sparse.csr_array((values, indices, row_starts), (len(regions), region_count))


def apply_inverse_link(log_means: np.ndarray) -> np.ndarray:
    return np.exp(log_means.clip(-MAX_LOG_MEAN, MAX_LOG_MEAN))


def estimate_dispersion(y: np.ndarray, means: np.ndarray, power: float) -> float:
    """Return Pearson's estimate, weighted by the mean so that tiny means cannot dominate it."""
    return max(float(np.sum((y - means) ** 2 * means ** (1 - power)) / means.sum()), 1e-6)


def _compute_loss(y: np.ndarray, log_means: np.ndarray, power: float) -> np.ndarray:
    """Return half of each row's Tweedie deviance, up to a term that depends only on `y`."""
    means = apply_inverse_link(log_means)
    if power == 1:
        return means - y * log_means
    return means ** (1 - power) * (means / (2 - power) + y / (power - 1))


def _estimate_power(y: np.ndarray, means: np.ndarray) -> float:
    """Estimate the power as the log-log slope of the squared residuals against the means."""
    midpoint = float(np.mean(POWER_BOUNDS))
    weights = np.sqrt(means)
    squares = (y - means) ** 2 / means**midpoint + 1e-12
    squares /= np.average(squares, weights=weights)
    log_means = np.log(means) - np.average(np.log(means), weights=weights)
    design = DesignMatrix.from_blocks(np.column_stack([np.ones(len(y)), log_means]))
    initial = TweedieGLM(np.zeros(2), np.full(2, 1e-6), power=1)
    slope = initial.fit_newton(design, squares, weights, tolerance=1e-3).coefficients[1]
    return float(np.clip(midpoint + slope, *POWER_BOUNDS))


def _solve_direct(matrix: np.ndarray, rhs: np.ndarray) -> np.ndarray:
    # A relative jitter keeps a matrix with collinear columns positive definite after rounding.
    return solve_positive_definite(matrix + np.diag(1e-13 * matrix.diagonal()), rhs)
