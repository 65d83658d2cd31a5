"""Encode a dataset for training, and build and calibrate the `Model` of a trained ensemble."""

from dataclasses import dataclass, field, replace
from functools import cached_property, partial
from typing import Self

import numpy as np
from scipy.special import ndtri

from neural_ensembles.encoding.cross_fitting import PERIOD_COUNT, CrossFitPlan, get_output_dtype
from neural_ensembles.encoding.encoder import Encoder
from neural_ensembles.encoding.linear import LinearPath, soft_clip
from neural_ensembles.ensembles.ensemble import Ensemble
from neural_ensembles.ensembles.training import Sample
from neural_ensembles.estimators.external import ExternalEnsemble
from neural_ensembles.estimators.model import Model, map_chunks, split_rows
from neural_ensembles.estimators.validation import Dataset, Target
from neural_ensembles.networks.embeddings import MAX_QUANTILE_ROWS, Embeddings, fit_piecewise_linear
from neural_ensembles.preprocessing.drift import clip_outliers
from neural_ensembles.preprocessing.preprocessor import ColumnValues, Preprocessor
from neural_ensembles.preprocessing.scaling import microaggregate, subsample_indices
from neural_ensembles.utils.linear_algebra import multiply

MAX_ONE_HOT_LEVELS = 3  # with more levels, an embedding is cheaper
PSEUDOCOUNT_PER_CLASS = 3  # the number of labels that label smoothing assumes to be wrong
MAX_LABEL_SMOOTHING = 0.02
MAX_SYNTHETIC_ROWS = 64
COPULA_SAMPLE_SIZE = 1024
MAX_CORRECTION_CELLS = 2**14  # rows × outputs


@dataclass(frozen=True, eq=False)
class FitResult:
    model: Model | ExternalEnsemble
    curves: list[np.ndarray] = field(default_factory=list)
    holdout_predictions: np.ndarray | None = None  # of `Sample.Y`; NaN for rows not held out
    needs_backtest: bool = False  # if later rows trained the networks that made those


@dataclass(frozen=True, eq=False)
class TrainingData:
    """A `dataset`, its encoding as a `sample`, and the transformers that were fitted to it."""

    dataset: Dataset
    sample: Sample
    validation: Dataset | None
    target: Target
    min_rows: int
    preprocessor: Preprocessor | None  # if None, members take the raw table, and X has no columns
    encoder: Encoder | None = None
    values: ColumnValues = field(default_factory=dict)  # the parsed columns of `dataset`
    # A row's inputs were computed without the targets of its cross-fitting fold.
    fold_indices: np.ndarray | None = None
    input_signs: tuple[int, ...] = ()  # the monotonic constraint of each numeric column

    @classmethod
    def for_networks(
        cls,
        dataset: Dataset,
        validation: Dataset | None,
        target: Target,
        constraints: dict[str, int],
        fold_count: int,
        min_rows: int,
        rng: np.random.Generator,
        warn: bool,
    ) -> Self:
        """Fit the preprocessor, and cross-fit the linear path and the target encodings.

        A column in `constraints` is an input of neither, so only the networks depend on it.
        """
        dataset, preprocessor, values = preprocess_dataset(
            dataset, "quartiles", MAX_ONE_HOT_LEVELS, min_rows, warn
        )
        signs = _get_input_signs(constraints, preprocessor)
        scaled = preprocessor.transform(dataset.table, values=values)
        Y, classes = target.encode_targets(dataset.y)
        weights, splitter = dataset.weights, replace(dataset.splitter, classes=classes)
        if classes is None:  # one-hot classes stay boolean, to save memory
            Y = Y.astype(float)
        if not target.loss.estimates_mean:  # the encoder fits by least squares
            Y = clip_outliers(Y[:, 0])[:, None]
        folds = splitter.drop_time_order().assign_folds(fold_count, rng)
        plan = CrossFitPlan.from_folds(Y, weights, folds)
        unconstrained = scaled.copy() if constraints else scaled
        unconstrained[:, np.flatnonzero(signs)] = 0  # a constant gets the coefficient 0
        path, baseline = LinearPath.cross_fit(preprocessor, unconstrained, plan, target.loss)
        if splitter.times is not None:
            plan = CrossFitPlan.from_periods(Y, weights, splitter.assign_folds(PERIOD_COUNT, rng))
        excluded = {*constraints, *dataset.unencoded_columns}
        encoder, X = Encoder.cross_fit(
            preprocessor, scaled, values, path, baseline, plan, min_rows, excluded
        )
        target = target.multiply_scale(baseline.target_scale)
        Y = target.encode_targets(dataset.y)[0] if classes is None else _smooth_labels(Y)
        sample = Sample(X, Y, weights, splitter, target.loss)
        return cls(
            dataset,
            sample,
            validation,
            target,
            min_rows,
            preprocessor,
            encoder,
            values,
            folds,
            signs,
        )

    @classmethod
    def for_external_members(
        cls,
        dataset: Dataset,
        validation: Dataset | None,
        target: Target,
        preprocess: bool,
        min_rows: int,
        warn: bool,
    ) -> Self:
        preprocessor = None
        if preprocess:
            dataset, preprocessor, _ = preprocess_dataset(dataset, "robust", np.inf, min_rows, warn)
        sample = _encode_dataset(dataset, target, preprocessor, None)
        return cls(dataset, sample, validation, target, min_rows, preprocessor)

    @cached_property
    def validation_sample(self) -> Sample | None:
        if not self.validation:
            return None
        return _encode_dataset(self.validation, self.target, self.preprocessor, self.encoder)

    @property
    def level_counts(self) -> tuple[int, ...]:
        """The size of each categorical embedding."""
        return tuple(self.encoder.embedding_sizes.values()) if self.encoder else ()

    def fit_embeddings(self, bin_count: int) -> Embeddings:
        if not self.encoder:
            return Embeddings()
        rows = subsample_indices(len(self.sample), MAX_QUANTILE_ROWS)
        numbers = self.sample.X[rows, : self.encoder.numeric_count]
        embeddings = Embeddings((), self.level_counts, self.sample.Y.shape[1])
        if not numbers.size or len(numbers) < self.min_rows:
            return embeddings
        # The knots are chosen among these values, so none may come from a single row.
        aggregated = np.transpose([microaggregate(column, self.min_rows) for column in numbers.T])
        aggregated[[0, -1]] = soft_clip(self.encoder.linear_path.input_range)
        return replace(embeddings, numeric=fit_piecewise_linear(aggregated, bin_count))

    def build_model(self, ensemble: Ensemble) -> Model:
        assert self.preprocessor
        scaling = self.target.center, self.target.scale, self.target.lower_bound
        background = make_synthetic_rows(self.values, self.preprocessor.kinds, self.min_rows)
        return Model(self.preprocessor, ensemble, *scaling, self.encoder, background=background)

    def calibrate_totals(self, result: FitResult) -> FitResult:
        """Shift the outputs so that the weighted predictions of `dataset` sum to its targets.

        Early stopping, label smoothing and a few large targets all bias that sum. Quantiles, votes
        and external estimators are not shifted. Also set the model's `mean_prediction`.
        """
        model, holdout = result.model, result.holdout_predictions
        if not isinstance(model, Model):
            return result
        dataset, target, loss = self.dataset, self.target, self.target.loss
        # These predictions use the encodings that new rows get, not the cross-fitted ones.
        predict = replace(model, lower_bound=-np.inf).predict_values
        shape = len(dataset), model.output_count
        dtype = get_output_dtype(model.output_count)
        predictions = map_chunks(lambda _, chunk: predict(chunk), self.values, shape, dtype)
        if loss.estimates_mean and model.ensemble.aggregation != "vote":
            outputs = target.standardize_values(predictions).T
            Y, _ = target.encode_targets(dataset.y)
            lower_bound = target.standardize_values(np.array(target.lower_bound)).item()
            shift = loss.fit_shift(outputs, Y.T, dataset.weights, lower_bound)
            model = replace(model, ensemble=model.ensemble.shift_outputs(shift))
            for rows in split_rows(*shape):
                shifted = loss.shift_predictions(outputs[:, rows], shift).T
                predictions[rows] = shifted * target.scale + target.center
            if holdout is not None:
                holdout = loss.shift_predictions(holdout.T, shift).T
        weights = dataset.weights / target.get_class_weights(dataset.y)
        bounded = (np.maximum(output, model.lower_bound) for output in predictions.T)
        mean = np.array([np.average(output, weights=weights) for output in bounded])
        # Shifting each member only approximates shifting their mean probability.
        sample = subsample_indices(len(dataset), MAX_CORRECTION_CELLS // model.output_count)
        exact = model.predict_values({name: column[sample] for name, column in self.values.items()})
        errors = exact - np.maximum(predictions[sample], model.lower_bound)
        model = replace(model, mean_prediction=mean + np.average(errors, 0, weights[sample]))
        return replace(result, model=model, holdout_predictions=holdout)

    def invert_holdout(self, result: FitResult) -> np.ndarray:
        """Return a regressor's holdout predictions in the units of y, with NaN for other rows."""
        if result.holdout_predictions is None:
            return np.full(len(self.dataset), np.nan)
        predictions = result.holdout_predictions[:, 0] * self.target.scale + self.target.center
        return np.maximum(predictions, self.target.lower_bound)


def preprocess_dataset(
    dataset: Dataset, scaling: str, max_one_hot_levels: float, min_rows: int, warn: bool
) -> tuple[Dataset, Preprocessor, ColumnValues]:
    """Return the dataset with duplicates merged, its preprocessor and its parsed columns."""
    fit = partial(Preprocessor.fit, max_one_hot_levels=max_one_hot_levels, min_rows=min_rows)
    preprocessor = fit(dataset.table, scaling, warn=warn)
    values = preprocessor.read_values(dataset.table)
    merged = dataset.merge_duplicates(values)
    if len(merged) < len(dataset):  # duplicates must not satisfy `min_rows` or hide an identifier
        preprocessor = fit(merged.table, scaling, warn=warn)
        values = preprocessor.read_values(merged.table)
    return merged, preprocessor, values


def _get_input_signs(constraints: dict[str, int], preprocessor: Preprocessor) -> tuple[int, ...]:
    kinds = preprocessor.kinds
    for name in constraints:
        if kinds[name] not in ("number", "duration", "ignored"):
            raise ValueError(
                f"monotonic_cst requires a number or duration column, but the kind of {name!r} is "
                f"{kinds[name]!r}. Convert it to numbers."
            )
    return tuple(constraints.get(column.name, 0) for column in preprocessor.numeric_columns)


def _encode_dataset(
    dataset: Dataset, target: Target, preprocessor: Preprocessor | None, encoder: Encoder | None
) -> Sample:
    X = np.empty((len(dataset), 0))
    if preprocessor:
        values = preprocessor.read_values(dataset.table) if encoder else {}
        scaled = preprocessor.transform(dataset.table, values=values)
        X = encoder(scaled, values) if encoder else scaled
    Y, classes = target.encode_targets(dataset.y)
    splitter = replace(dataset.splitter, classes=classes)
    return Sample(X, Y.astype(np.float32), dataset.weights, splitter, target.loss)


def _smooth_labels(one_hot: np.ndarray) -> np.ndarray:
    """Apply label smoothing, so that no class gets probability 0."""
    row_count, class_count = one_hot.shape
    epsilon = min(PSEUDOCOUNT_PER_CLASS * class_count / row_count, MAX_LABEL_SMOOTHING)
    labels = np.array([1, 0], np.float32)
    return np.where(one_hot, *(labels + epsilon * (1 / class_count - labels)))


def make_synthetic_rows(values: ColumnValues, kinds: dict[str, str], min_rows: float) -> np.ndarray:
    """Sample `[column, row]` from a Gaussian copula, so that a model need store no training row.

    A numeric column holds the means of equal strata of at least `min_rows` rows, and a category
    holds its quantiles. The copula preserves their rank correlations. Free text is omitted.
    """
    names = [name for name in values if kinds[name] != "text"]
    sample_size = max(COPULA_SAMPLE_SIZE, int(min_rows))
    rows = subsample_indices(len(next(iter(values.values()))), sample_size)
    row_count = int(np.clip(len(rows) // min_rows, 1, MAX_SYNTHETIC_ROWS))
    marginals = np.empty((len(names), row_count))
    scores = np.empty((len(names), len(rows)))
    for j, name in enumerate(names):
        sample = values[name][rows].astype(float)
        ordered = np.sort(sample)
        ranks = (ordered.searchsorted(sample, "left") + ordered.searchsorted(sample, "right")) / 2
        scores[j] = ndtri(ranks / len(rows))
        scores[j] -= scores[j].mean()
        if kinds[name] == "category":
            marginals[j] = ordered[(compute_midpoints(row_count) * len(rows)).astype(int)]
        else:
            marginals[j] = _compute_stratum_means(ordered, row_count)
    # Each draw is a random combination of all the rows, so it depends only on their covariance.
    draws = multiply(scores, np.random.default_rng(0).standard_normal((len(rows), row_count)))
    return np.take_along_axis(marginals, draws.argsort().argsort(), axis=1)


def compute_midpoints(count: int) -> np.ndarray:
    """Return the midpoints of `count` equal subintervals of [0, 1]."""
    return (np.arange(count) + 0.5) / count


def _compute_stratum_means(ordered: np.ndarray, count: int) -> np.ndarray:
    """Average `count` strata. Missing values sort last, and their stratum count is rounded up."""
    present = ordered[~np.isnan(ordered)]
    present_count = count * len(present) // len(ordered)
    means = np.full(count, np.nan)
    if present_count:
        starts = np.rint(np.arange(present_count) * len(present) / present_count).astype(int)
        sizes = np.diff(starts, append=len(present))
        # Summing offsets from each stratum's first value keeps a repeated value exact.
        sums = np.add.reduceat(present - np.repeat(present[starts], sizes), starts)
        means[:present_count] = present[starts] + sums / sizes
    return means
