"""Locally weighted conformal prediction intervals (Lei et al. 2018), from held-out predictions.

A scale model predicts each row's absolute residual. The residuals divided by their scales give a
conformal quantile for each side. Targets of exactly 0 are a point mass that no scaled residual
describes, so they are modeled separately, as in a hurdle model.
"""

import math
from dataclasses import dataclass

import numpy as np

from neural_ensembles.ensembles.ensemble import Ensemble
from neural_ensembles.ensembles.training import NetworkTrainer, Sample
from neural_ensembles.networks.adam import Adam
from neural_ensembles.networks.embeddings import Embeddings, fit_piecewise_linear
from neural_ensembles.networks.losses import Tweedie
from neural_ensembles.preprocessing.drift import clip_outliers
from neural_ensembles.preprocessing.scaling import microaggregate, round_extreme, subsample_indices

MAX_CALIBRATION_ROWS = 20_000
MIN_SCALE_MODEL_ROWS = 60  # with fewer, every interval has the same width
FOLD_COUNT = 3
MAX_BINS = 32  # of predictions
MIN_ROWS_PER_BIN = 50  # in which the fraction of zeros is estimated
SOLVER = Adam(
    epochs=8, min_steps=60, max_steps=400, rate=0.02, validation_count=10, early_stopping_rounds=3
)

type Intervals = ConformalIntervals | TabulatedIntervals


@dataclass(frozen=True, eq=False)
class ConformalIntervals:
    """`scale_model` takes a prediction's rank among the `knots`, and optionally the inputs."""

    scale_model: Ensemble | None
    knots: np.ndarray
    scores: np.ndarray  # equally weighted quantiles of the scaled residuals
    zero_count: int = 0  # calibration rows whose target is 0, which have no score
    zero_fractions: np.ndarray | None = None  # [mean prediction or fraction of zeros, bin]

    @classmethod
    def calibrate(
        cls,
        sample: Sample,
        level_counts: tuple[int, ...],
        predicted: np.ndarray,
        y: np.ndarray,
        min_rows: int,
        rng: np.random.Generator,
        prior_scales: np.ndarray | float = 1.0,
    ) -> ConformalIntervals:
        """Fit on held-out rows, whose inputs and weights are in `sample`.

        `prior_scales` are known factors of the residuals' size, such as that of a forecast horizon.
        """
        is_zero = (y == 0) & (np.count_nonzero(y) >= min_rows)
        rows = np.flatnonzero(~is_zero)
        rows = rows[subsample_indices(len(rows), MAX_CALIBRATION_ROWS)]
        zero_fractions = None
        if is_zero.any():
            zero_fractions = _bin_zero_fractions(predicted, is_zero, sample.weights, min_rows)
        prior_scales = np.broadcast_to(prior_scales, y.shape)[rows]
        sample, predicted, y = sample[rows], predicted[rows], y[rows]

        scale_model, knots, residuals = None, np.empty(0), (y - predicted) / prior_scales
        has_enough_rows = len(sample) >= max(MIN_SCALE_MODEL_ROWS, min_rows)
        splitter = sample.splitter.drop_time_order()
        if has_enough_rows and splitter.unit_count >= FOLD_COUNT and residuals.any():
            levels = np.linspace(0, 1, MAX_BINS + 1)
            knots = np.unique(np.quantile(microaggregate(predicted, min_rows), levels))
            X = _prepend_rank(sample.X, predicted, knots)
            if sample.splitter.times is not None:  # which rows err most does not persist over time
                X, level_counts = X[:, :1].copy(), ()
            errors = np.abs(clip_outliers(y) - predicted) / prior_scales
            Y = (errors / (errors.mean() or 1)).astype(np.float32)[:, None]
            error_sample = Sample(X, Y, sample.weights, splitter, Tweedie(1.5))
            scale_model, scales = _fit_scale_model(error_sample, level_counts, rng)
            residuals = residuals / scales
        scores = _compute_scores(residuals, sample, min_rows)
        return cls(scale_model, knots, scores, int(is_zero.sum()), zero_fractions)

    def predict_bounds(
        self,
        X: np.ndarray,
        predicted: np.ndarray,
        coverage: float,
        prior_scales: np.ndarray | float = 1.0,
    ) -> np.ndarray:
        """Return `[row, low or high]`, given the networks' inputs and their predictions."""
        compute_conformal_rank(len(self.scores) + self.zero_count, coverage)  # checks the count
        centers, scales = predicted[:, None], self._predict_scales(X, predicted) * prior_scales
        levels = np.array([1 - coverage, 1 + coverage]) / 2
        if self.zero_fractions is None:
            bounds = centers + scales * self._get_scores(levels)
        else:
            # A quantile of the mixture lies below the point mass, above it, or on it.
            zero_fractions = np.interp(centers, *self.zero_fractions)
            remainders = np.maximum(1 - zero_fractions, 1e-9)
            if_negative, if_positive = levels / remainders, (levels - zero_fractions) / remainders
            negative = (centers + scales * self._get_scores(if_negative)) * (if_negative < 1)
            positive = (centers + scales * self._get_scores(if_positive)) * (if_positive > 0)
            bounds = np.minimum(negative, 0) + np.maximum(positive, 0)
        low, high = bounds.T
        return np.column_stack([np.minimum(low, predicted), np.maximum(high, predicted)])

    def _predict_scales(self, X: np.ndarray, predicted: np.ndarray) -> np.ndarray:
        if self.scale_model is None:
            return np.ones((len(predicted), 1))
        column_count = self.scale_model.networks.architecture.column_count
        return self.scale_model.predict(_prepend_rank(X, predicted, self.knots)[:, :column_count])

    def _get_scores(self, levels: np.ndarray) -> np.ndarray:
        """Return the conformal quantiles, of a lower bound and then of an upper bound."""
        positions = levels * (len(self.scores) + 1)
        ranks = np.where([True, False], np.floor(positions + 1e-9), np.ceil(positions - 1e-9))
        return self.scores[np.clip(ranks, 1, len(self.scores)).astype(int) - 1]


@dataclass(frozen=True, eq=False)
class TabulatedIntervals:
    """The intervals of a study saved in format 1, as offsets interpolated between knots."""

    coverage: float
    table: np.ndarray  # [prediction or lower offset or upper offset, knot]

    def predict_bounds(self, X: np.ndarray, predicted: np.ndarray, coverage: float) -> np.ndarray:
        if not math.isclose(coverage, self.coverage):
            raise ValueError(
                f"This model was saved with intervals for a coverage of {self.coverage:g} alone. "
                f"Refit it for coverage={coverage:g}."
            )
        knots, *offsets = self.table
        return np.transpose([predicted + np.interp(predicted, knots, side) for side in offsets])


def get_min_calibration_rows(coverage: float) -> int:
    """Return the minimum number of held-out rows for a two-sided interval of this coverage."""
    return math.ceil(2 / (1 - coverage) - 1 - 1e-6)


def compute_conformal_rank(row_count: int, coverage: float) -> int:
    """Return the rank, from 1, of the score that gives the upper bound of a two-sided interval."""
    rank = math.ceil((row_count + 1) * (1 + coverage) / 2 - 1e-9)
    if rank > row_count:
        raise ValueError(
            f"coverage={coverage:g} needs {get_min_calibration_rows(coverage):,} held-out rows, "
            f"and this model has {row_count:,}. Lower coverage, or fit on more rows."
        )
    return rank


def _fit_scale_model(
    sample: Sample, level_counts: tuple[int, ...], rng: np.random.Generator
) -> tuple[Ensemble, np.ndarray]:
    """Return the model of the absolute residuals, and its out-of-fold predictions."""
    embeddings = Embeddings(fit_piecewise_linear(sample.X[:, :1], 8), level_counts)
    trainer = NetworkTrainer((16,), "relu", SOLVER, embeddings)
    training, holdouts = sample.splitter.make_fold_masks(FOLD_COUNT, rng)
    networks = trainer.train(sample, training, holdouts, rng).networks
    scales = np.empty(len(sample))
    for fold, mask in enumerate(holdouts):
        scales[mask] = Ensemble.from_mean_output(networks[[fold]]).predict(sample.X[mask])[:, 0]
    return Ensemble.from_mean_output(networks), scales


def _compute_scores(residuals: np.ndarray, sample: Sample, min_rows: int) -> np.ndarray:
    """Return `len(sample)` weighted quantiles of the `residuals`, in ascending order."""
    if len(sample) < min_rows:
        return np.empty(0)
    weights = sample.weights
    if sample.splitter.times is not None:  # one period's residuals share a sign; later ones may not
        residuals, weights = np.concatenate([residuals, -residuals]), np.tile(weights, 2)
    levels = (np.arange(len(sample)) + 0.5) / len(sample)
    quantiles = np.quantile(residuals, levels, weights=weights, method="inverted_cdf")
    scores = microaggregate(quantiles, min_rows)
    for end in (0, -1):
        scores[end] = round_extreme(quantiles[end], residuals.mean(), residuals, min_rows)
    return scores


def _bin_zero_fractions(
    predicted: np.ndarray, is_zero: np.ndarray, weights: np.ndarray, min_rows: int
) -> np.ndarray:
    """Return the mean prediction and the fraction of zeros in quantile bins of the predictions."""
    bin_count = np.clip(len(predicted) // max(MIN_ROWS_PER_BIN, min_rows), 1, MAX_BINS)
    edges = np.quantile(predicted, np.arange(1, bin_count) / bin_count)
    bins = np.unique(np.searchsorted(edges, predicted), return_inverse=True)[1]
    sums = [np.bincount(bins, weights * values) for values in (predicted, is_zero)]
    means = np.array(sums) / np.bincount(bins, weights)
    return means[:, np.bincount(bins) >= min_rows]  # tied predictions can leave a small bin


def _prepend_rank(X: np.ndarray, predicted: np.ndarray, knots: np.ndarray) -> np.ndarray:
    rank = np.interp(predicted, knots, np.linspace(-2, 2, len(knots)))
    return np.concatenate([rank[:, None], X], axis=1, dtype=np.float32)
