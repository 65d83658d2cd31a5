"""The linear path: a cross-fitted ridge or elastic net that is added to the networks' outputs.

The networks then learn its residuals. Their inputs are soft-clipped, so they cannot extrapolate a
linear trend into a skewed input's tail. Under a log link the path is a generalised linear model
of the numbers' logarithms, so that it extrapolates a power law and not an exponential.
"""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np
from scipy.optimize import minimize

from neural_ensembles.encoding.cross_fitting import CrossFitPlan, get_output_dtype
from neural_ensembles.networks.losses import Loss
from neural_ensembles.preprocessing.preprocessor import Preprocessor
from neural_ensembles.preprocessing.scaling import MAX_SCALED_MAGNITUDE, subsample_indices
from neural_ensembles.utils.jit import kernel
from neural_ensembles.utils.linear_algebra import (
    compute_dot,
    compute_gram,
    multiply,
    solve_positive_definite,
)

MIN_RIDGE_ROWS_PER_INPUT = 3  # with fewer, only a sparse model is reliable
MIN_RIDGE_PENALTY = 1e-3
L1_RATIO = 0.8
RELATIVE_PENALTIES = np.geomspace(1, 0.02, 10)  # 1 is the smallest that zeroes all coefficients
MAX_SWEEPS = 50
SWEEP_TOLERANCE = 1e-2  # of the largest update, relative to the largest coefficient

MAX_FIT_ROWS = 20_000
MAX_FIT_TARGETS = 2**19  # rows × outputs
MIN_TARGET_SCALE = 1e-3  # of the target's std: float32 offsets must still resolve the residuals
LOGIT_SHRINKAGE = 0.5  # linear logits are overconfident in the tails
MAX_IRLS_STEPS = 12
STEP_SIZES = (0, 1 / 64, 1 / 16, 1 / 4, 1 / 2, 1, 2)
MIN_LOSS_DECREASE = 1e-3


@dataclass(frozen=True, eq=False)
class LinearModel:
    coefficients: np.ndarray  # (inputs, outputs)
    intercept: np.ndarray

    def __call__(self, X: np.ndarray) -> np.ndarray:
        """Predict without BLAS, so that a row's result does not depend on its batch."""
        return np.einsum("ri,oi->ro", X, np.ascontiguousarray(self.coefficients.T)) + self.intercept

    @classmethod
    def cross_fit(cls, X: np.ndarray, plan: CrossFitPlan) -> tuple[list[Self], Self]:
        """Return each fold's out-of-fold model, and the model of all rows."""
        x_mean, y_mean = plan.compute_mean(X), plan.compute_mean(plan.Y)
        root_weights = np.sqrt(plan.weights / plan.weights.mean())[:, None]
        design = (X - x_mean) * root_weights
        std = np.sqrt(np.mean(design**2, axis=0))
        std[std < 1e-6] = np.inf
        design /= std
        fit = _fit_ridge if len(X) >= MIN_RIDGE_ROWS_PER_INPUT * X.shape[1] else _fit_elastic_net
        solutions = fit(design, plan.with_target((plan.Y - y_mean) * root_weights)) / std[:, None]
        models = [cls(solution, y_mean - multiply(x_mean, solution)) for solution in solutions]
        return models[:-1], models[-1]


def _fit_ridge(X: np.ndarray, plan: CrossFitPlan) -> np.ndarray:
    """Return coefficients, (folds + 1, inputs, outputs), penalised by the noise-to-signal ratio."""
    masks = [holdout for _, holdout in plan.iter_masks()]
    fold_grams = [compute_gram(X[mask]) for mask in masks]
    fold_moments = [multiply(X[mask].T, plan.Y[mask]) for mask in masks]
    identity = np.eye(X.shape[1])
    gram = sum(fold_grams) + MIN_RIDGE_PENALTY * identity
    moments = np.sum(fold_moments, axis=0)
    signal = np.sum(moments * solve_positive_definite(gram, moments))
    noise = max(np.sum(plan.Y**2) - signal, 0)
    gram += identity * len(gram) * noise / max(signal, 1e-9)
    solutions = [
        solve_positive_definite(gram - fold_gram, moments - fold_moment)
        for fold_gram, fold_moment in zip(fold_grams, fold_moments, strict=True)
    ]
    return np.array([*solutions, solve_positive_definite(gram, moments)])


def _fit_elastic_net(X: np.ndarray, plan: CrossFitPlan) -> np.ndarray:
    """Return coefficients, (folds + 1, inputs, outputs), at the cross-validated penalty."""
    Y = plan.Y
    penalties = RELATIVE_PENALTIES * max(np.abs(multiply(X.T, Y)).max() / len(X) / L1_RATIO, 1e-9)

    def fit_path(mask: np.ndarray) -> np.ndarray:
        """Return coefficients of shape (penalties, inputs, outputs)."""
        columns = np.ascontiguousarray(X[mask].T)
        path = np.zeros((Y.shape[1], len(penalties), len(columns)))
        for residuals, output_path in zip(Y[mask].T.copy(), path, strict=True):
            _descend_coordinates(columns, residuals, penalties * mask.sum(), output_path)
        return path.transpose(1, 2, 0)

    paths, errors = [], np.zeros(len(penalties))
    for training, holdout in plan.iter_masks():
        paths.append(fit_path(training))
        residuals = np.einsum("ri,pio->pro", X[holdout], paths[-1]) - Y[holdout]
        errors += np.sum(residuals**2, axis=(1, 2))
    paths.append(fit_path(np.ones(len(X), bool)))
    return np.array([path[errors.argmin()] for path in paths])


@kernel
def _descend_coordinates(
    columns: np.ndarray, residuals: np.ndarray, penalties: np.ndarray, path: np.ndarray
) -> None:
    """Write the elastic net's coefficients for each penalty into `path` (Friedman et al. 2010).

    `residuals` starts as the target, and is overwritten.
    """
    beta, squared_norms = np.zeros(len(columns)), np.empty(len(columns))
    for j in range(len(columns)):
        squared_norms[j] = compute_dot(columns[j], columns[j])
    for index in range(len(penalties)):
        l1, l2 = penalties[index] * L1_RATIO, penalties[index] * (1 - L1_RATIO)
        for _ in range(MAX_SWEEPS):
            max_change = max_beta = 0.0
            for j in range(len(columns)):
                moment = compute_dot(columns[j], residuals) + beta[j] * squared_norms[j]
                updated = np.sign(moment) * max(abs(moment) - l1, 0) / (squared_norms[j] + l2)
                change = updated - beta[j]
                if change != 0:
                    for row in range(len(residuals)):
                        residuals[row] -= change * columns[j, row]
                beta[j] = path[index, j] = updated
                max_change, max_beta = max(max_change, abs(change)), max(max_beta, abs(updated))
            if max_change <= SWEEP_TOLERANCE * max_beta:
                break


@dataclass(frozen=True, eq=False)
class LinearBaseline:
    """The linear path's out-of-fold fit of the training rows."""

    residuals: np.ndarray  # (rows, encoded outputs); under a log link, the loss's negative gradient
    offsets: np.ndarray  # (rows, outputs), on the scale of the networks' outputs
    target_scale: float  # the target's divisor, which normalises the residuals


@dataclass(frozen=True, eq=False)
class LinearPath:
    """A linear model of each number, clipped to `input_range`, and of its soft-clipped value.

    With `log_scales`, a signed logarithm replaces the first of the two.
    """

    input_range: np.ndarray  # (2, numbers): the training minimum and maximum
    linear_model: LinearModel
    log_scales: np.ndarray | None = None  # (2, numbers): origin and width

    def __call__(self, scaled: np.ndarray) -> np.ndarray:
        return self.linear_model(_make_design(scaled, self.input_range, self.log_scales))

    @classmethod
    def cross_fit(
        cls, preprocessor: Preprocessor, scaled: np.ndarray, plan: CrossFitPlan, loss: Loss
    ) -> tuple[Self, LinearBaseline]:
        """Fit on `scaled`, the `preprocessor`'s transform of the training rows."""
        input_range, all_log_scales = _compute_input_scales(preprocessor)
        log_scales = all_log_scales if loss.has_log_link else None
        output_count = plan.Y.shape[1]
        rows = subsample_indices(len(scaled), min(MAX_FIT_ROWS, MAX_FIT_TARGETS // output_count))
        design = _make_design(scaled[rows], input_range, log_scales)
        if loss.has_log_link:
            fold_models, model = _fit_irls(design, plan[rows], loss)
        else:
            fold_models, model = LinearModel.cross_fit(design, plan[rows])
        predicted = np.empty(plan.Y.shape, get_output_dtype(output_count))
        for fold_model, (_, holdout) in zip(fold_models, plan.iter_masks(), strict=True):
            predicted[holdout] = cls(input_range, fold_model, log_scales)(scaled[holdout])

        outputs = plan.select_encoded_outputs()
        residuals = plan.Y[:, outputs] - predicted[:, outputs]
        rmse = float(plan.compute_mean(residuals[:, 0] ** 2)) ** 0.5
        _, scale = loss.get_target_scaling(1.0, max(rmse, MIN_TARGET_SCALE))
        scaled_plan = plan[rows].with_target(plan.Y[rows] / scale)
        gain, shift = _fit_affine(predicted[rows], scaled_plan, loss)
        offsets = np.multiply(predicted, gain, out=predicted)
        offsets += shift
        if loss.has_log_link:  # `predicted` holds logarithms.
            residuals = -loss.compute_loss_and_gradient(offsets.T, plan.Y.T)[1].T.astype(float)
        model = LinearModel(model.coefficients * gain, model.intercept * gain + shift)
        return cls(input_range, model, log_scales), LinearBaseline(residuals, offsets, scale)


def soft_clip(z: np.ndarray) -> np.ndarray:
    """Clip smoothly to ±3, with slope 1 at 0."""
    return z / np.sqrt(1 + z * z / 9)


def _compute_input_scales(preprocessor: Preprocessor) -> tuple[np.ndarray, np.ndarray]:
    """Return `input_range` and `log_scales`, in the units of the scaled numbers.

    A logarithm's origin is the column's 0. Within its width of that, it is linear. The width is
    negligible if the range excludes 0, the smallest magnitude if the range ends at 0, and the
    interquartile range if the column has both signs.
    """
    _, centers, factors = np.array(preprocessor.scaling_coefficients)
    ranges, widths = np.zeros((2, len(factors))), np.ones(len(factors))
    for j, column in enumerate(preprocessor.numeric_columns):
        if value_range := preprocessor.profiles[column.name].value_range:
            ranges[:, j] = value_range.low, value_range.high
            if not value_range.low < 0 < value_range.high:
                width = np.abs(ranges[:, j]).min() / 100 or value_range.min_magnitude
                widths[j] = width * factors[j] or 1
    input_range = np.clip((ranges - centers) * factors, -MAX_SCALED_MAGNITUDE, MAX_SCALED_MAGNITUDE)
    log_scales = np.array([-centers * factors, np.maximum(widths, 1 / MAX_SCALED_MAGNITUDE)])
    return input_range.astype(np.float32), log_scales


def _make_design(
    scaled: np.ndarray, input_range: np.ndarray, log_scales: np.ndarray | None
) -> np.ndarray:
    numeric_count = input_range.shape[1]
    numbers = np.clip(scaled[:, :numeric_count], *input_range)
    blocks = [numbers, soft_clip(numbers), scaled[:, numeric_count:]]
    if log_scales is not None:
        origins, widths = log_scales
        blocks[0] = np.sign(numbers - origins) * np.log1p(np.abs(numbers - origins) / widths)
    return np.concatenate(blocks, axis=1, dtype=float)


def _fit_irls(
    design: np.ndarray, plan: CrossFitPlan, loss: Loss
) -> tuple[list[LinearModel], LinearModel]:
    """Fit by iteratively reweighted least squares. Each fold is held out of the last step only."""

    def compute_loss(outputs: np.ndarray) -> float:
        return float(plan.compute_mean(loss.compute_loss_and_gradient(outputs.T, plan.Y.T)[0]))

    outputs = np.zeros(plan.Y.shape)
    for _ in range(MAX_IRLS_STEPS):
        response, weights = loss.compute_working_response(outputs, plan.Y)
        working_plan = replace(plan, Y=response, weights=plan.weights * weights[:, 0])
        fold_models, model = LinearModel.cross_fit(design, working_plan)
        step = model(design) - outputs
        losses = [compute_loss(outputs + size * step) for size in STEP_SIZES]
        if losses[0] - min(losses) < MIN_LOSS_DECREASE:
            break
        outputs += STEP_SIZES[np.argmin(losses)] * step
    return fold_models, model


def _fit_affine(predicted: np.ndarray, plan: CrossFitPlan, loss: Loss) -> tuple[float, np.ndarray]:
    """Return the gain and per-output shifts of `predicted` that minimise the loss."""
    mean = predicted.mean(axis=0)
    std = predicted.std(axis=0).max() or 1.0
    z = ((predicted - mean) / std).T
    weights = plan.weights / plan.weights.sum()

    def compute_objective(point: np.ndarray) -> tuple[float, np.ndarray]:
        losses, slopes = loss.compute_loss_and_gradient(point[0] * z + point[1:, None], plan.Y.T)
        gradient = np.append(multiply(slopes * z, weights).sum(), multiply(slopes, weights))
        return float(multiply(losses, weights)), gradient

    bounds = [(0, None)] + [(None, None)] * len(z)
    best = minimize(compute_objective, np.zeros(len(bounds)), jac=True, bounds=bounds, tol=1e-6).x
    gain = best[0] / std * (LOGIT_SHRINKAGE if plan.is_one_hot else 1)
    return gain, best[1:] - gain * mean
