"""Fit and apply the three stages: gravity, a regression on its residuals, and networks.

The later stages are trained on cross-fitted features, computed without the pair's own flow.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
import pandas as pd
from scipy.optimize import newton
from scipy.special import logsumexp

from neural_ensembles.ensembles.conformal import compute_conformal_rank, get_min_calibration_rows
from neural_ensembles.estimators.model import Model
from neural_ensembles.flows.columns import ENDS
from neural_ensembles.flows.glm import (
    DesignMatrix,
    TweedieGLM,
    apply_inverse_link,
    estimate_dispersion,
)
from neural_ensembles.flows.gravity import EncodedPairs, PairEncoder, Preset, compute_pseudocount
from neural_ensembles.flows.regions import encode_regions
from neural_ensembles.flows.residuals import NetworkConfig, ResidualFeatures, predict_log_ratios
from neural_ensembles.utils.linear_algebra import compute_gram, multiply, solve_positive_definite

FOLD_COUNT = 10
MAX_CROSS_FIT_ROWS = 600_000  # summed over folds: a large table uses only the first few
CHUNK_ROWS = 250_000  # predicted at a time
MIN_BIN_ROWS = 150  # in a bin of conformal scores
MEAN_LOG_PENALTY = 4.0
# Prior standard deviations of the second stage's coefficients.
INTERCEPT_STD = 10.0
GRAVITY_SLOPE_STD = 0.1
RESIDUAL_FEATURE_STD = 0.3


@dataclass(frozen=True, eq=False)
class CalibrationFlows:
    """Held-out flows and their log predictions, sorted by prediction."""

    log_predictions: np.ndarray
    flows: np.ndarray
    power: float

    def predict_interval(self, log_means: np.ndarray, coverage: float) -> np.ndarray:
        """Return (rows, 2) Mondrian conformal bounds, within bins of the predicted flow.

        Scores are residuals on the variance-stabilising scale. An interval always includes the
        prediction, which for a pair that is almost surely 0 lies above every likely flow.
        """
        exponent = 1 - self.power / 2
        scores = self.flows**exponent - apply_inverse_link(self.log_predictions) ** exponent
        edges = _find_bin_edges(len(scores), max(MIN_BIN_ROWS, get_min_calibration_rows(coverage)))
        quantiles = np.array([_compute_bounds(part, coverage) for part in np.split(scores, edges)])
        bins = self.log_predictions[edges].searchsorted(log_means, side="right")
        means = apply_inverse_link(log_means)
        low, high = ((means[:, None] ** exponent + quantiles[bins]).clip(0) ** (1 / exponent)).T
        # If flows can be 0, a bound far below the smallest positive flow is equivalent to 0.
        low[low < compute_pseudocount(self.flows) * (not self.flows.all())] = 0
        return np.column_stack([np.minimum(low, means), np.maximum(high, means)])


def _find_bin_edges(row_count: int, min_bin_rows: int) -> np.ndarray:
    """Double the bin size from both ends inwards, since flows differ most in the tails."""
    edges = min_bin_rows * (2 ** np.arange(1, 30) - 1)
    edges = edges[edges <= (row_count - min_bin_rows) / 2]
    return np.concatenate([edges, row_count - edges[::-1]])


def _compute_bounds(scores: np.ndarray, coverage: float) -> np.ndarray:
    rank = compute_conformal_rank(len(scores), coverage)
    return np.sort(scores)[[-rank, rank - 1]]


@dataclass(frozen=True, eq=False)
class MeanLogModel:
    """A ridge regression of log flow on held-out predictions and their features.

    By Jensen's inequality E[log flow] is below log E[flow], and most so where flows are noisy.
    """

    log_pseudocount: float  # replaces the log of 0; minus infinity if no flow was 0
    coefficients: np.ndarray

    @classmethod
    def fit(
        cls, log_means: np.ndarray, features: np.ndarray, flows: np.ndarray, pseudocount: float
    ) -> Self:
        log_pseudocount = -np.inf if flows.all() else float(np.log(pseudocount))
        design = cls._make_design(log_means, features, log_pseudocount)
        residuals = np.log(np.maximum(flows, pseudocount)) - design[:, 1]
        gram = compute_gram(design) + np.diag([1e-9, *[MEAN_LOG_PENALTY] * (design.shape[1] - 1)])
        return cls(log_pseudocount, solve_positive_definite(gram, multiply(residuals, design)))

    def predict(self, log_means: np.ndarray, features: np.ndarray) -> np.ndarray:
        design = self._make_design(log_means, features, self.log_pseudocount)
        return design[:, 1] + multiply(design, self.coefficients)

    @staticmethod
    def _make_design(log_means: np.ndarray, features: np.ndarray, log_floor: float) -> np.ndarray:
        floored = np.logaddexp(log_means, log_floor)
        weights = np.exp(log_means - floored)[:, None]  # small where a flow is almost surely 0
        residuals = np.column_stack([log_means - features[:, 0], features[:, 1:]])
        return np.column_stack([np.ones(len(log_means)), floored, weights * residuals])


@dataclass(frozen=True, eq=False)
class Adjustment:
    """The second stage: a GLM on the residual features, with gravity's log mean as its offset."""

    coefficients: np.ndarray
    calibration_flows: CalibrationFlows
    mean_log: MeanLogModel

    def predict_log_means(self, features: np.ndarray) -> np.ndarray:
        return features[:, 0] + self.coefficients[0] + multiply(features, self.coefficients[1:])


@dataclass(frozen=True)
class TotalCalibration:
    """A shift of the log means that makes the training predictions sum to the observed total.

    An error in the total is mostly noise in the largest flows, so the shift is proportional to
    mean ** (power - 1), which loses the least likelihood.
    """

    max_log_shift: float = 0.0
    exponent: float = 0.0
    max_log_flow: float = 0.0  # from which the shift is `max_log_shift`

    @classmethod
    def fit(cls, total: float, log_means: np.ndarray, power: float) -> Self:
        unit_shift = cls(1.0, power - 1, float(log_means.max()))
        shifts = unit_shift.transform(log_means) - log_means
        scale = newton(lambda x: logsumexp(log_means + x * shifts) - np.log(total), 0.0, tol=1e-10)
        return replace(unit_shift, max_log_shift=float(scale))

    def transform(self, log_means: np.ndarray) -> np.ndarray:
        fractions = np.exp(self.exponent * np.minimum(log_means - self.max_log_flow, 0))
        return log_means + self.max_log_shift * fractions


@dataclass(frozen=True, eq=False)
class FlowStages:
    """A fitted flow model, except for its networks. Internally, flows are multiples of `unit`."""

    encoder: PairEncoder
    residual_features: ResidualFeatures
    known_region_adjustment: Adjustment
    new_region_adjustment: Adjustment  # for pairs with an end that no measured pair has
    unit: float
    network_weight: float = 0.0
    total_calibration: TotalCalibration = field(default_factory=TotalCalibration)

    def predict(self, pairs: pd.DataFrame, networks: Model | None) -> np.ndarray:
        log_means = self._apply_stages(pairs, networks, lambda _, log_means, __: log_means)
        return apply_inverse_link(log_means) * self.unit

    def predict_log(self, pairs: pd.DataFrame, networks: Model | None) -> np.ndarray:
        def predict_mean_log(stage: Adjustment, *arguments: np.ndarray) -> np.ndarray:
            return stage.mean_log.predict(*arguments)

        return self._apply_stages(pairs, networks, predict_mean_log) + np.log(self.unit)

    def predict_interval(
        self, pairs: pd.DataFrame, networks: Model | None, coverage: float
    ) -> np.ndarray:
        def predict_bounds(stage: Adjustment, log_means: np.ndarray, _: np.ndarray) -> np.ndarray:
            return stage.calibration_flows.predict_interval(log_means, coverage)

        return self._apply_stages(pairs, networks, predict_bounds) * self.unit

    def has_new_region(self, pairs: pd.DataFrame) -> np.ndarray:
        ends = (encode_regions(pairs[end], self.encoder.region_index.names) for end in ENDS)
        return self.residual_features.has_new_region(*ends)

    def transform(self, pairs: pd.DataFrame, features: np.ndarray | None = None) -> np.ndarray:
        """Return the networks' inputs, with gravity's log mean in the original unit of flow.

        Cross-fitted `features` replace the residual features of the full fit.
        """
        encoded = self.encoder.encode_pairs(pairs)
        if features is None:
            features = self.residual_features.compute_features(encoded)
        inputs = _make_network_inputs(features, encoded)
        inputs[:, 0] += np.log(self.unit)
        return inputs

    def _apply_stages(
        self,
        pairs: pd.DataFrame,
        networks: Model | None,
        compute_output: Callable[[Adjustment, np.ndarray, np.ndarray], np.ndarray],
    ) -> np.ndarray:
        """Return `compute_output(adjustment, log_means, features)` for all pairs, in chunks."""
        known, new, chunks = self.known_region_adjustment, self.new_region_adjustment, []
        for start in range(0, max(len(pairs), 1), CHUNK_ROWS):
            encoded = self.encoder.encode_pairs(pairs.iloc[start : start + CHUNK_ROWS])
            features = self.residual_features.compute_features(encoded)
            log_means = known.predict_log_means(features)
            if networks is not None and self.network_weight:
                inputs = _make_network_inputs(features, encoded)
                log_means += self.network_weight * predict_log_ratios(networks, inputs)
            chunk = compute_output(known, self.total_calibration.transform(log_means), features)
            is_new = self.residual_features.has_new_region(encoded.origins, encoded.destinations)
            if is_new.any():
                extra_features = self.residual_features.compute_new_region_features(encoded)
                features = np.column_stack([features[is_new], extra_features[is_new]])
                chunk[is_new] = compute_output(new, new.predict_log_means(features), features)
            chunks.append(chunk)
        return np.concatenate(chunks)


@dataclass(frozen=True, eq=False)
class CrossFitted:
    """The indices of some training rows, and their out-of-fold residual features."""

    rows: np.ndarray
    features: np.ndarray


class StageTrainer:
    """Fits gravity to the training pairs on construction, and the later stages in `fit`."""

    def __init__(
        self,
        encoder: PairEncoder,
        pairs: pd.DataFrame,
        flows: np.ndarray,
        pseudocount: float,
        preset: Preset,
        rng: np.random.Generator,
    ) -> None:
        self._encoder = encoder
        self._pairs = pairs
        self._unit = float(flows.mean())
        self._flows = flows / self._unit
        self._pseudocount = pseudocount / self._unit
        self._exponent = preset.exponent
        self._rng = rng
        self._encoded = encoded = encoder.encode_pairs(pairs)
        self._gravity = encoder.fit_gravity(encoded.design, self._flows, preset)
        self._cells = encoded.origins * encoder.region_index.code_count + encoded.destinations
        self._max_folds = max(MAX_CROSS_FIT_ROWS // len(pairs), 1)

    def cross_fit_pairs(self, all_rows: bool) -> CrossFitted:
        cells, indices = np.unique(self._cells, return_inverse=True)
        folds = (self._rng.permutation(len(cells)) % FOLD_COUNT)[indices]
        fold_count = FOLD_COUNT if all_rows else min(FOLD_COUNT, self._max_folds)
        return self._cross_fit([folds == fold for fold in range(fold_count)])

    def fit(
        self, data: CrossFitted, config: NetworkConfig | None
    ) -> tuple[FlowStages, Model | None]:
        """Fit to the result of `cross_fit_pairs`. If `config` is None, train no networks."""
        gravity, rows = self._gravity, data.rows
        known = self._fit_adjustment(data, gravity.power, gravity.dispersion)
        new = self._fit_new_region_adjustment()
        residual_features = self._fit_residual_features(gravity, np.ones(len(self._flows), bool))

        log_means, networks, weight = known.predict_log_means(data.features), None, 0.0
        if config is not None:
            inputs = _make_network_inputs(data.features, self._encoded[rows])
            networks, weight, log_ratios = config.train_networks(
                inputs, log_means, self._flows[rows], self._cells[rows], gravity, self._rng
            )
            log_means = log_means + weight * log_ratios
        stages = FlowStages(self._encoder, residual_features, known, new, self._unit, weight)
        fitted = np.log(stages.predict(self._pairs, networks) / self._unit)
        calibration = TotalCalibration.fit(self._flows.sum(), fitted, gravity.power)
        log_means = calibration.transform(log_means)
        known = self._calibrate_adjustment(known.coefficients, log_means, data)
        stages = replace(stages, known_region_adjustment=known, total_calibration=calibration)
        return stages, networks

    def _fit_adjustment(self, data: CrossFitted, power: float, dispersion: float) -> Adjustment:
        features, offset = data.features, data.features[:, 0]
        stds = [INTERCEPT_STD, GRAVITY_SLOPE_STD, *[RESIDUAL_FEATURE_STD] * (features.shape[1] - 1)]
        design = DesignMatrix.from_blocks(np.column_stack([np.ones(len(features)), features]))
        model = TweedieGLM(np.zeros(len(stds)), dispersion / np.square(stds), power)
        coefficients = model.fit_newton(design, self._flows[data.rows], offset=offset).coefficients
        return self._calibrate_adjustment(coefficients, offset + design @ coefficients, data)

    def _calibrate_adjustment(
        self, coefficients: np.ndarray, log_means: np.ndarray, data: CrossFitted
    ) -> Adjustment:
        flows = self._flows[data.rows]
        order = np.lexsort([flows, log_means])
        calibration = CalibrationFlows(log_means[order], flows[order], self._gravity.power)
        mean_log = MeanLogModel.fit(log_means, data.features, flows, self._pseudocount)
        return Adjustment(coefficients, calibration, mean_log)

    def _fit_new_region_adjustment(self) -> Adjustment:
        """Fit on held-out regions, about half of which lose inflows and outflows in one fold.

        The loss is Poisson: without region effects, a Tweedie loss would bias the large flows.
        """
        origins, destinations = self._encoded.origins, self._encoded.destinations
        code_count = self._encoder.region_index.code_count
        measured = np.union1d(origins, destinations)
        origin_folds = np.zeros(code_count, int)
        origin_folds[measured] = self._rng.permutation(len(measured)) % FOLD_COUNT
        destination_folds = (origin_folds + self._rng.integers(2, size=code_count)) % FOLD_COUNT
        masks = [
            (origin_folds[origins] == fold) | (destination_folds[destinations] == fold)
            for fold in range(min(FOLD_COUNT, -(-self._max_folds // 2)))
        ]
        data = self._cross_fit(masks, for_new_regions=True)
        means = apply_inverse_link(data.features[:, 0])
        return self._fit_adjustment(data, 1, estimate_dispersion(self._flows[data.rows], means, 1))

    def _cross_fit(self, masks: Sequence[np.ndarray], for_new_regions: bool = False) -> CrossFitted:
        rows, blocks = [], []
        for held_out in filter(np.any, masks):
            gravity = self._gravity.fit_newton(
                self._encoded.design, self._flows, ~held_out, max_steps=4, tolerance=3e-3
            )
            residuals = self._fit_residual_features(gravity, ~held_out)
            rows.append(np.flatnonzero(held_out))
            pairs = self._encoded[rows[-1]]
            features = residuals.compute_features(pairs)
            if for_new_regions:
                features = np.column_stack([features, residuals.compute_new_region_features(pairs)])
            blocks.append(features)
        return CrossFitted(np.concatenate(rows), np.concatenate(blocks))

    def _fit_residual_features(self, gravity: TweedieGLM, mask: np.ndarray) -> ResidualFeatures:
        neighbors = self._encoder.region_index.neighbors
        return ResidualFeatures.from_fit(
            gravity, self._encoded, self._flows, mask, neighbors, self._exponent
        )


def _make_network_inputs(features: np.ndarray, pairs: EncodedPairs) -> np.ndarray:
    return np.column_stack([features, pairs.design.fixed[:, 1:]])
