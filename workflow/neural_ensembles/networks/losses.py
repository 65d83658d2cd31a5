"""Loss functions: a class for each, and the kernels that compute values and gradients.

For any loss L, negative correlation learning minimizes λ L(ensemble) + (1 - λ) L(member). The
ensemble's output F is the mean of the members' outputs Fᵢ, before the inverse link. For the squared
error, member i's gradient is then (Fᵢ - d) - λ (Fᵢ - F): that of equations 1 and 2 of Yao, Fischer
and Brown with F held constant, as in Liu and Yao (1999). λ = 0 trains the members independently,
and λ = 1 trains their mean as one model.
"""

import math
from dataclasses import dataclass
from typing import ClassVar, NamedTuple

import numpy as np

from neural_ensembles.networks.simd import (
    Vector,
    fma,
    get_view,
    maximum,
    minimum,
    select_positive,
    store,
)
from neural_ensembles.networks.vector_math import BLOCK_SIZE, broadcast, exp, load, log
from neural_ensembles.utils import portable_math
from neural_ensembles.utils.jit import in_place_kernel, inline, routine
from neural_ensembles.utils.linear_algebra import multiply

_SQUARED, _PINBALL, _TWEEDIE, _SOFTMAX = range(4)
MAX_LOG_OUTPUT = 20.0  # relative to the log of the mean target; beyond it float32 would overflow
MAX_SHIFT_ITERATIONS = 30
EPSILON = 1e-12


class LossSpec(NamedTuple):
    """The kernels' view of a `Loss`."""

    family: int
    parameter: float = 0.0


class Loss:
    """A loss and its link function. Outputs, predictions and targets are `[output, row]`."""

    name: ClassVar[str]
    parameter_names: ClassVar[tuple[str, ...]] = ()  # the fields that a user may set
    estimates_mean: ClassVar[bool] = True
    has_log_link: ClassVar[bool] = False
    selects_by_squared_error: ClassVar[bool] = False  # for classes, the Brier score

    @property
    def spec(self) -> LossSpec:
        raise NotImplementedError

    def invert_link(self, outputs: np.ndarray) -> np.ndarray:
        """Convert network outputs to predictions."""
        return outputs

    def apply_link(self, predictions: np.ndarray) -> np.ndarray:
        return predictions

    def shift_predictions(self, predictions: np.ndarray, shift: np.ndarray) -> np.ndarray:
        """Return the predictions after `shift[output]` is added to the outputs."""
        return self.invert_link(self.apply_link(predictions) + shift[:, None])

    def compute_working_response(self, outputs: np.ndarray, targets: np.ndarray) -> tuple:
        """Return the working response and weights of a least-squares step from `outputs`."""
        return targets, np.ones(targets.shape)

    def get_target_scaling(self, mean: float, std: float) -> tuple[float, float]:
        """Return the center and scale that standardize a target for training."""
        return mean, std

    def fit_shift(
        self, predictions: np.ndarray, targets: np.ndarray, weights: np.ndarray, floor: float
    ) -> np.ndarray:
        """Return the constant to add to each output so that the predictions are calibrated.

        A mean is calibrated when its weighted total equals that of `targets`, after the model has
        clipped its predictions at `floor`.
        """
        raise NotImplementedError

    def check_target(self, y: np.ndarray) -> None:
        """Raise ValueError if `y` is outside the domain of the loss."""

    def compute_loss_and_gradient(
        self, outputs: np.ndarray, targets: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the loss `[row]` and its gradient `[output, row]`, in float32."""
        output_count, row_count = targets.shape
        padded_count = math.ceil(row_count / BLOCK_SIZE) * BLOCK_SIZE
        padded = np.zeros((3, output_count, padded_count), np.float32)
        padded[0, :, :row_count] = outputs
        padded[1, :, :row_count] = targets
        losses = np.empty(padded_count, np.float32)
        _compute_all_losses(self.spec, *padded, losses)
        return losses[:row_count], padded[2, :, :row_count]


@dataclass(frozen=True)
class SquaredError(Loss):
    """(f - y)² / 2 for any y, with the identity link. It estimates the mean."""

    name = "squared_error"
    spec = LossSpec(_SQUARED)
    selects_by_squared_error = True

    def fit_shift(
        self, predictions: np.ndarray, targets: np.ndarray, weights: np.ndarray, floor: float
    ) -> np.ndarray:
        """Use Newton's method, since `floor` makes the total piecewise linear in the shift."""
        shift = multiply(targets - predictions, weights) / weights.sum()
        for _ in range(MAX_SHIFT_ITERATIONS):
            shifted = predictions + shift
            excess = multiply(np.maximum(shifted, floor) - targets, weights)
            if excess.item() < 1e-6 * weights.sum():
                break
            shift -= excess / np.maximum(multiply(shifted > floor, weights), weights.min())
        return shift


@dataclass(frozen=True)
class Quantile(Loss):
    """Twice the pinball loss for any y, with the identity link. It estimates the `quantile`."""

    quantile: float = 0.5
    name = "quantile"
    parameter_names: ClassVar[tuple[str, ...]] = ("quantile",)
    estimates_mean = False

    @property
    def spec(self) -> LossSpec:
        return LossSpec(_PINBALL, float(self.quantile))

    def fit_shift(
        self, predictions: np.ndarray, targets: np.ndarray, weights: np.ndarray, floor: float
    ) -> np.ndarray:
        # A new residual falls below the k-th smallest of n with probability k / (n + 1).
        level = np.clip((self.quantile * (len(weights) + 1) - 0.5) / len(weights), 0, 1)
        residuals = targets - predictions
        return np.quantile(residuals, level, axis=1, weights=weights, method="inverted_cdf")


@dataclass(frozen=True)
class AbsoluteError(Quantile):
    name = "absolute_error"
    parameter_names = ()


@dataclass(frozen=True)
class Tweedie(Loss):
    """Half the deviance, up to a constant, for y ≥ 0, with the log link. It estimates the mean.

    The variance of y is proportional to its mean raised to `power`, which is in [1, 2].
    """

    power: float = 1.5
    name = "tweedie"
    parameter_names: ClassVar[tuple[str, ...]] = ("power",)
    has_log_link = True

    @property
    def spec(self) -> LossSpec:
        return LossSpec(_TWEEDIE, float(self.power))

    def invert_link(self, outputs: np.ndarray) -> np.ndarray:
        return portable_math.exp(np.minimum(outputs, MAX_LOG_OUTPUT))

    def apply_link(self, predictions: np.ndarray) -> np.ndarray:
        return np.log(np.maximum(predictions, EPSILON))

    def compute_working_response(self, outputs: np.ndarray, targets: np.ndarray) -> tuple:
        """Use Fisher scoring."""
        outputs = np.clip(outputs, -MAX_LOG_OUTPUT, MAX_LOG_OUTPUT)
        means = self.invert_link(outputs)
        return outputs + targets / means - 1, means ** (2 - self.power)

    def get_target_scaling(self, mean: float, std: float) -> tuple[float, float]:
        return 0.0, mean

    def fit_shift(
        self, predictions: np.ndarray, targets: np.ndarray, weights: np.ndarray, floor: float
    ) -> np.ndarray:
        expected, actual = multiply(targets, weights), multiply(predictions, weights)
        return self.apply_link(expected) - self.apply_link(actual)

    def check_target(self, y: np.ndarray) -> None:
        if y.min() < 0:
            raise ValueError(f"loss={self.name!r} allows no negative y, but y holds {y.min():g}.")
        if self.power == 2 and y.min() == 0:
            raise ValueError("The gamma loss requires y above 0. For zeros, use loss='tweedie'.")


@dataclass(frozen=True)
class Poisson(Tweedie):
    power: float = 1.0
    name = "poisson"
    parameter_names = ()


@dataclass(frozen=True)
class Gamma(Tweedie):
    power: float = 2.0
    name = "gamma"
    parameter_names = ()


@dataclass(frozen=True)
class CrossEntropy(Loss):
    """-Σ y log p for one-hot or smoothed y. Outputs are logits, and p is their softmax."""

    name = "log_loss"
    spec = LossSpec(_SOFTMAX)
    selects_by_squared_error = True

    def invert_link(self, outputs: np.ndarray) -> np.ndarray:
        odds = portable_math.exp(outputs - outputs.max(axis=-2, keepdims=True))
        return odds / odds.sum(axis=-2, keepdims=True)

    def apply_link(self, predictions: np.ndarray) -> np.ndarray:
        return np.log(np.maximum(predictions, EPSILON))

    def get_target_scaling(self, mean: float, std: float) -> tuple[float, float]:
        return 0.0, 1.0

    def fit_shift(
        self, predictions: np.ndarray, targets: np.ndarray, weights: np.ndarray, floor: float
    ) -> np.ndarray:
        """Fit a factor on the odds of each class, by iterative proportional fitting."""
        expected = np.maximum(multiply(targets, weights), EPSILON)
        factors = np.ones(len(expected))
        for _ in range(MAX_SHIFT_ITERATIONS):
            actual = factors * multiply(predictions, weights / multiply(factors, predictions))
            if np.allclose(actual, expected, rtol=1e-3):
                break
            factors *= expected / np.maximum(actual, EPSILON)
        return self.apply_link(factors)


REGRESSION_LOSSES = (SquaredError, AbsoluteError, Poisson, Gamma, Tweedie, Quantile)
LOSSES: dict[str, type[Loss]] = {loss.name: loss for loss in (*REGRESSION_LOSSES, CrossEntropy)}


@inline
def add_ncl_penalty(error: Vector, member: Vector, other: Vector, lam: Vector | float) -> Vector:
    """Return `error - lam * (member - other)`, which adds the gradient of λpᵢ in equation 1."""
    return fma(lam, other - member, error)


@routine
def compute_row_losses(
    spec: LossSpec, outputs: np.ndarray, targets: np.ndarray, gradient: np.ndarray
) -> Vector:
    """Return the loss of each row of a block, and write its derivatives to `gradient`."""
    if spec.family == _SOFTMAX:
        return _compute_cross_entropy(outputs, targets, gradient)
    losses = broadcast(0.0)
    for k in range(len(targets)):
        output, target = load(outputs, (k,)), load(targets, (k,))
        error = output - target
        if spec.family == _SQUARED:
            loss, derivative = error * error * 0.5, error
        elif spec.family == _PINBALL:
            derivative = select_positive(error, 2 - 2 * spec.parameter, -2 * spec.parameter)
            loss = derivative * error
        else:
            loss, derivative = _compute_tweedie(output, target, spec.parameter)
        store(gradient, (k,), derivative)
        losses = losses + loss
    return losses


@inline
def _compute_tweedie(output: Vector, target: Vector, power: float) -> tuple[Vector, Vector]:
    """Return the loss and its derivative. The loss is the derivative's integral from output 0."""
    output = minimum(maximum(output, -MAX_LOG_OUTPUT), MAX_LOG_OUTPUT)
    mean_term, target_term = exp(output * (2 - power)), exp(output * (1 - power))
    mean_integral = output if power == 2 else (mean_term - 1.0) / (2 - power)
    target_integral = output if power == 1 else (target_term - 1.0) / (1 - power)
    return mean_integral - target * target_integral, mean_term - target * target_term


@inline
def _compute_cross_entropy(logits: np.ndarray, targets: np.ndarray, gradient: np.ndarray) -> Vector:
    max_logit = load(logits, (0,))
    for k in range(1, len(targets)):
        max_logit = maximum(load(logits, (k,)), max_logit)
    loss = total_odds = broadcast(0.0)
    for k in range(len(targets)):
        logit = load(logits, (k,)) - max_logit
        odds = exp(logit)
        store(gradient, (k,), odds)
        total_odds = total_odds + odds
        loss = loss - logit * load(targets, (k,))
    normalizer = 1.0 / total_odds
    for k in range(len(targets)):
        store(gradient, (k,), load(gradient, (k,)) * normalizer - load(targets, (k,)))
    return loss + log(total_odds)


@in_place_kernel
def _compute_all_losses(
    spec: LossSpec, outputs: np.ndarray, targets: np.ndarray, gradient: np.ndarray, out: np.ndarray
) -> None:
    shape = targets.shape  # a view of this shape keeps the row stride, and starts at column i
    for i in range(0, len(out), BLOCK_SIZE):
        views = get_view(outputs, (0, i), shape), get_view(targets, (0, i), shape)
        store(out, (i,), compute_row_losses(spec, *views, get_view(gradient, (0, i), shape)))
