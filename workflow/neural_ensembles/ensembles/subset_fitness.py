"""Fitness functions of the subsets of a pool. Each maps `masks[subset, member]` to scores."""

import math

import numpy as np

from neural_ensembles.ensembles.ensemble import one_hot_votes
from neural_ensembles.ensembles.training import Sample
from neural_ensembles.preprocessing.scaling import subsample_indices
from neural_ensembles.utils.jit import inline, kernel
from neural_ensembles.utils.linear_algebra import multiply

MAX_SELECTION_ROWS = 20_000
MAX_BATCH_VALUES = 2**17  # subsets times rows

type Fitness = SubsetFitness | LossFitness


def make_fitness(predictions: np.ndarray, sample: Sample) -> Fitness:
    """Return the fitness for the loss of `sample`, given `predictions[member, output, row]`."""
    if not np.isfinite(predictions[..., sample.weights > 0]).all():
        raise ValueError("A member of the pool predicts missing or infinite values.")
    if sample.loss.selects_by_squared_error:
        return SubsetFitness(predictions, sample.Y, sample.weights, sample.is_classification)
    return LossFitness(predictions, sample)


class LossFitness:
    """The mean loss of a non-empty subset's mean prediction, minus that of a perfect prediction."""

    def __init__(self, predictions: np.ndarray, sample: Sample) -> None:
        indices = subsample_indices(len(sample), MAX_SELECTION_ROWS)
        self.member_count = len(predictions)
        self._predictions = predictions[:, 0, indices]  # these losses have one output
        self._targets = sample.Y[indices, 0]
        self._weights = sample.weights[indices] / sample.weights[indices].sum()
        self._loss = sample.loss
        self._min_loss = self._compute_losses(self._targets[None])

    def __call__(self, masks: np.ndarray) -> np.ndarray:
        batch_count = math.ceil(len(masks) * len(self._targets) / MAX_BATCH_VALUES)
        batches = np.array_split(masks / masks.sum(axis=1, keepdims=True), batch_count)
        losses = [self._compute_losses(multiply(batch, self._predictions)) for batch in batches]
        return np.maximum(np.concatenate(losses) - self._min_loss, 0)

    def _compute_losses(self, predictions: np.ndarray) -> np.ndarray:
        """Return the mean loss of each subset, given `predictions[subset, row]`."""
        outputs = self._loss.apply_link(predictions).reshape(1, -1)
        targets = np.tile(self._targets, (1, len(predictions)))
        losses, _ = self._loss.compute_loss_and_gradient(outputs, targets)
        return multiply(losses.reshape(predictions.shape), self._weights)


class SubsetFitness:
    """The error rate of a subset's vote (Hua et al., equation 3), or the MSE of its mean.

    The Brier score breaks ties in the error rate. An empty subset scores infinity. Sums are in
    fixed point, so they are exact in any order and can be updated incrementally: a subset costs
    only the members in which it differs from the previous one.
    """

    def __init__(
        self, predictions: np.ndarray, Y: np.ndarray, weights: np.ndarray, is_classification: bool
    ) -> None:
        used = weights > 0
        predictions, Y, weights = predictions[..., used].astype(float), Y[used], weights[used]
        self.member_count = member_count = len(predictions)

        residuals = (predictions - Y.T) * np.sqrt(weights / weights.sum())
        gram = _compute_gram(np.ascontiguousarray(residuals.reshape(member_count, -1).T))
        gram_unit = _get_next_power_of_two(gram.max()) * member_count**2 / 2.0**60
        gram = np.rint(gram / gram_unit).astype(np.int64)

        costs = np.rint(weights * 2.0**29 / _get_next_power_of_two(weights.sum())).astype(np.int32)
        total_cost = float(costs.sum())
        margins, mse_weight = np.ones((member_count, 1, len(Y)), np.int32), 1.0
        if is_classification:
            margins = _compute_margins(predictions, Y)
            # A Brier score is at most 2, so its term is less than any one row's error.
            mse_weight = costs[costs > 0].min() / total_cost / 4
        can_err = (margins <= 0).any(axis=(0, 1))
        flat_margins = np.ascontiguousarray(margins[..., can_err]).reshape(member_count, -1)
        self._terms = flat_margins, costs[can_err], gram, total_cost, gram_unit, mse_weight

    def __call__(self, masks: np.ndarray) -> np.ndarray:
        return _score_subsets(masks, *self._terms)[0]

    def compute_components(self, masks: np.ndarray) -> np.ndarray:
        """Return `[2, subset]`: the error rate (0 for regression), and the Brier score or MSE."""
        return _score_subsets(masks, *self._terms)[1:]


def _get_next_power_of_two(value: float) -> float:
    """Scaling by a power of two is exact, so equal sums stay equal."""
    return 2.0 ** math.frexp(value)[1]


@kernel
def _compute_gram(residuals: np.ndarray) -> np.ndarray:
    """Return `residuals.T @ residuals`, summed in row order for any CPU and thread count."""
    member_count = residuals.shape[1]
    gram = np.zeros((member_count, member_count))
    for row in range(len(residuals)):
        for i in range(member_count):
            residual = residuals[row, i]
            for j in range(i + 1):
                gram[i, j] += residual * residuals[row, j]
    for i in range(member_count):
        for j in range(i):
            gram[j, i] = gram[i, j]
    return gram


def _compute_margins(probabilities: np.ndarray, Y: np.ndarray) -> np.ndarray:
    """Return `[member, wrong class, row]`: the true class's score minus the wrong class's."""
    member_count, class_count, _ = probabilities.shape
    vote_unit = 2**30 // member_count
    tiebreak = np.rint(probabilities * (vote_unit // (member_count + 1)))
    scores = one_hot_votes(probabilities) * vote_unit + tiebreak
    true_class_first = (Y.argmax(axis=1) + np.arange(class_count)[:, None]) % class_count
    scores = np.take_along_axis(scores, true_class_first[None], axis=1).astype(np.int32)
    return scores[:, :1] - scores[:, 1:]


@inline
def _update_sums(sums: np.ndarray, terms: np.ndarray, member: int, is_added: bool) -> None:
    if is_added:
        for i in range(len(sums)):
            sums[i] += terms[member, i]
    else:
        for i in range(len(sums)):
            sums[i] -= terms[member, i]


@kernel
def _score_subsets(
    masks: np.ndarray,
    margins: np.ndarray,
    costs: np.ndarray,
    gram: np.ndarray,
    total_cost: float,
    gram_unit: float,
    mse_weight: float,
) -> np.ndarray:
    """Return `[3, subset]`: the fitness, the error rate and the MSE."""
    member_count, row_count = len(margins), len(costs)
    scores = np.empty((3, len(masks)))
    current, size = np.zeros(member_count, np.bool_), 0
    changed, row_costs = np.empty(member_count, np.uintp), np.empty(row_count, np.int32)
    margin_sums = np.zeros(margins.shape[1], np.int32)
    gram_sums, squared_error = np.zeros(member_count, np.int64), 0
    for subset in range(len(masks)):
        change_count = 0
        for m in range(member_count):  # branchless, because the branch would be unpredictable
            changed[change_count] = m
            change_count += masks[subset, m] != current[m]
        for change in range(change_count):
            m = changed[change]
            is_added = current[m] = masks[subset, m]
            sign = 2 * is_added - 1
            size += sign
            squared_error += 2 * sign * gram_sums[m] + gram[m, m]
            _update_sums(gram_sums, gram, m, is_added)
            _update_sums(margin_sums, margins, m, is_added)
        row_costs[:] = 0  # a row incurs its cost if any wrong class has no lower score
        for start in range(0, len(margin_sums), max(row_count, 1)):
            for row in range(row_count):
                row_costs[row] |= costs[row] * (margin_sums[np.uintp(start + row)] <= 0)
        error_rate = row_costs.sum() / total_cost
        mse = squared_error * gram_unit / size**2 if size else np.inf
        scores[0, subset] = error_rate + mse_weight * mse
        scores[1, subset], scores[2, subset] = error_rate, mse
    return scores
