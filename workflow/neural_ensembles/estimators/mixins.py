"""Task-specific base classes: losses and intervals, or class labels and probabilities."""

import warnings
from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import ClassVar, NamedTuple, Self

import numpy as np
from numpy.random import Generator
from numpy.typing import ArrayLike
from sklearn.base import ClassifierMixin, RegressorMixin

from neural_ensembles.ensembles.conformal import ConformalIntervals
from neural_ensembles.estimators.base import NetworkEstimator
from neural_ensembles.estimators.external import ExternalEnsemble
from neural_ensembles.estimators.model import Model, RescaledModel
from neural_ensembles.estimators.rescaling import RateProblem
from neural_ensembles.estimators.training_data import FitResult, TrainingData
from neural_ensembles.estimators.validation import (
    ClassificationTarget,
    Dataset,
    RegressionTarget,
    is_in_range,
    validate_numeric_target,
)
from neural_ensembles.networks.losses import LOSSES, REGRESSION_LOSSES
from neural_ensembles.preprocessing.drift import (
    WildTargetWarning,
    clip_outliers,
    find_outlier_targets,
)

BACKTEST_COUNT = 3  # consecutive periods within the latest third of the rows
CALIBRATION_FRACTION = 0.2  # of the rows, for a method without holdout predictions
MIN_BACKTEST_ROWS = 20
MAX_LEVEL_ERROR_RATIO = 1.05  # of the backtest RMSE with series levels to that without
MAX_FITTED_ERROR_RATIO = 1.5  # of the median in-sample error with levels to that of those backtests


class Holdout(NamedTuple):
    """Predictions of rows that did not train the model, with their `Rescaling`."""

    predicted: np.ndarray
    scales: np.ndarray
    error_scales: np.ndarray

    @classmethod
    def from_model(cls, model: Model | ExternalEnsemble, dataset: Dataset) -> Self:
        return cls(model.predict(dataset.table)[:, 0], *_compute_scales(model, dataset))


@dataclass(kw_only=True, repr=False, eq=False)
class Regressor(RegressorMixin, NetworkEstimator):
    loss: str = "squared_error"
    quantile: float = 0.5
    power: float = 1.5
    exposure: str | int | None = None
    series: str | int | Sequence[str | int] | None = None

    def predict(self, X: ArrayLike) -> np.ndarray:
        """Return one value for each row, in the units of y."""
        table = self._validate_input(X)
        return self.model_.predict(table, warn=True)[:, 0]

    def predict_interval(self, X: ArrayLike, coverage: float = 0.9) -> np.ndarray:
        """Return conformal prediction intervals, `[row, 2]`, whose widths adapt to each row.

        Raise ValueError if there were too few held-out rows to calibrate this `coverage`.
        """
        table = self._validate_input(X)
        if not is_in_range(coverage, 1e-9, 1 - 1e-9):
            raise ValueError(f"coverage must be between 0 and 1, not {coverage!r}.")
        if self.model_.intervals is None:
            raise ValueError("This model was saved without intervals. Fit it again to get them.")
        return self.model_.predict_interval(table, coverage, warn=True)

    def _fit_target(self, dataset: Dataset) -> RegressionTarget:
        loss_class = LOSSES[self.loss]
        loss = loss_class(**{name: getattr(self, name) for name in loss_class.parameter_names})
        return RegressionTarget.from_dataset(dataset, loss)

    def _fit_dataset(self, dataset: Dataset, validation: Dataset | None, rng: Generator) -> None:
        _warn_of_outliers(dataset)
        data, result = self._run_training(dataset, validation, rng)
        holdout = self._predict_holdout(data, result, rng)
        if _has_levels_and_covariates(self.model_) and self._is_better_without_levels(
            data, holdout, rng
        ):
            data, result = self._run_training(
                replace(dataset, allows_levels=False), validation, rng
            )
            holdout = self._predict_holdout(data, result, rng)
        self._calibrate_holdout(data, holdout, rng)

    def _is_better_without_levels(
        self, data: TrainingData, holdout: Holdout, rng: Generator
    ) -> bool:
        """Compare backtests. A covariate, such as last week's sales, may explain the level."""
        dataset = replace(data.dataset.original, allows_levels=False)
        test = data.validation.original if data.validation else dataset
        plain = (
            self._run_backtest(dataset, test, rng)
            if data.validation
            else self._run_backtests(dataset, rng)
        )
        mask = ~np.isnan(plain.predicted)
        fitted = self.model_.predict(test.table)[:, 0]
        y = clip_outliers(validate_numeric_target(test.y))
        errors = np.abs(np.array([holdout.predicted, fitted, plain.predicted]) - y)[:, mask]
        if not mask.any():
            return False
        with_levels, _, without_levels = (errors**2 * test.weights[mask]).sum(axis=1)
        # No backtest sees a covariate that changes in the last rows, but the fit to them shows it.
        _, fitted_median, plain_median = np.median(errors, axis=1)
        is_misfit = fitted_median > MAX_FITTED_ERROR_RATIO * plain_median
        return is_misfit or with_levels > MAX_LEVEL_ERROR_RATIO**2 * without_levels

    def _run_training(
        self, dataset: Dataset, validation: Dataset | None, rng: Generator
    ) -> tuple[TrainingData, FitResult]:
        """Train on rates if there is an exposure or a time column, and otherwise on y."""
        problem, has_times = None, dataset.splitter.times is not None
        if self._has_networks and (has_times or self.exposure is not None or self.series):
            exposure = None if self.exposure is None else str(self.exposure)
            series = None if self.series is None else [str(n) for n in np.ravel(self.series)]
            loss = self._fit_target(dataset).loss
            problem = RateProblem.from_dataset(dataset, exposure, series, loss, self.min_rows)
        if not problem:
            return super()._run_training(dataset, validation, rng)
        scale_columns = {*problem.series_columns, *problem.rescaling.replaced_columns}
        if conflicts := sorted(scale_columns & self._get_constraints(dataset).keys()):
            raise ValueError(
                f"monotonic_cst cannot constrain {conflicts[0]!r}, which is the exposure, the time "
                "or a series identifier. Remove its constraint, or change exposure or series."
            )
        validation = validation and problem.convert_dataset(validation)
        data, result = super()._run_training(
            problem.convert_dataset(problem.dataset), validation, rng
        )
        self.model_ = problem.build_model(data, result)
        return data, result

    def _predict_holdout(self, data: TrainingData, result: FitResult, rng: Generator) -> Holdout:
        """Predict the validation rows, or else held-out training rows, with NaN for the others."""
        if data.validation:
            return Holdout.from_model(self.model_, data.validation.original)
        if result.holdout_predictions is None or result.needs_backtest:
            return self._run_backtests(data.dataset.original, rng)
        scales, error_scales = _compute_scales(self.model_, data.dataset.original)
        return Holdout(data.invert_holdout(result) * scales, scales, error_scales)

    def _run_backtests(self, dataset: Dataset, rng: Generator) -> Holdout:
        splitter = dataset.splitter
        if splitter.times is None:
            test_masks = splitter.draw_holdout(CALIBRATION_FRACTION, rng)[None]
            training_masks = ~test_masks
        else:
            training_masks, test_masks = splitter.make_fold_masks(BACKTEST_COUNT, rng)
        columns = np.full((len(Holdout._fields), len(dataset)), np.nan)
        for is_training, is_test in zip(training_masks, test_masks, strict=True):
            if is_training.sum() < MIN_BACKTEST_ROWS:
                continue
            if (training := dataset[is_training]).splitter.drop_time_order().unit_count > 2:
                columns[:, is_test] = self._run_backtest(training, dataset[is_test], rng)
        return Holdout(*columns)

    def _run_backtest(self, training: Dataset, test: Dataset, rng: Generator) -> Holdout:
        estimator = self._copy_for_backtest()
        if training.splitter.unit_count == 1:  # a single time step cannot be split by time
            training = replace(training, splitter=training.splitter.drop_time_order())
            estimator.series = None
        estimator._run_training(training, None, rng)
        return Holdout.from_model(estimator.model_, test)

    def _calibrate_holdout(self, data: TrainingData, holdout: Holdout, rng: Generator) -> None:
        """Calibrate a quantile, and the intervals, on the result of `_predict_holdout`."""
        mask = ~np.isnan(holdout.predicted)
        predicted, scales, error_scales = (column[mask] for column in holdout)
        dataset, model = data.validation or data.dataset, self.model_
        y = validate_numeric_target(dataset.original.y)[mask]
        sample = (data.validation_sample or data.sample)[mask]
        if dataset.source:  # coverage counts rows, whatever their scale
            sample = replace(sample, weights=dataset.source.weights[mask])
        if isinstance(model, Model) and (dataset.source or not sample.loss.estimates_mean):
            if len(sample) and not sample.loss.estimates_mean:
                rates, targets = np.array([[predicted], [y]]) / np.where(scales, scales, np.inf)
                shift = sample.loss.fit_shift(
                    rates, targets, sample.weights, model.lower_bound
                ).item()
                model = replace(model, target_center=model.target_center + shift)
                predicted = np.maximum(predicted + shift * scales, model.lower_bound)
            training = data.dataset.original
            mean = np.average(model.predict(training.table), axis=0, weights=training.weights)
            model = replace(model, mean_prediction=mean)
        if not data.encoder:  # the inputs of external estimators do not suit the scale model
            sample = replace(sample, X=np.empty((len(sample), 0)))
        intervals = ConformalIntervals.calibrate(
            sample, data.level_counts, predicted, y, self.min_rows, rng, error_scales
        )
        self.model_ = replace(model, intervals=intervals)

    def _check_parameters(self) -> None:
        super()._check_parameters()
        names = tuple(loss.name for loss in REGRESSION_LOSSES)
        self._check_value("loss", self.loss in names, f"one of {names}")
        self._check_value("quantile", is_in_range(self.quantile, 1e-4, 1 - 1e-4), "in (0, 1)")
        self._check_value("power", is_in_range(self.power, 1, 2), "in [1, 2]")
        for name in "exposure", "series":
            is_valid = self._has_networks or getattr(self, name) is None
            self._check_value(name, is_valid, "None unless the members are networks")


@dataclass(kw_only=True, repr=False, eq=False)
class Classifier(ClassifierMixin, NetworkEstimator):
    class_weight: str | Mapping[Hashable, float] | None = None
    threshold: float | str | None = None
    pos_label: Hashable | None = None

    threshold_parameter: ClassVar[str] = "threshold"  # the name of the decision threshold

    def predict(self, X: ArrayLike) -> np.ndarray:
        """Return each row's most probable class.

        With a decision threshold, the positive class is returned if and only if its probability
        reaches it. The threshold and `pos_label` can be changed after `fit`.
        """
        scores = self.predict_proba(X)
        if (threshold := self.get_threshold()) is not None:
            positive = self.get_positive_index()
            scores[:, positive] = np.where(scores[:, positive] >= threshold, 2, -1)
        return self.classes_[scores.argmax(axis=1)]

    def get_threshold(self) -> float | None:
        """Return a fitted classifier's validated decision threshold."""
        name, positive_index = self.threshold_parameter, self.get_positive_index()
        if (threshold := getattr(self, name)) is None:
            return None
        self._check_value(name, is_in_range(threshold, 0, 1), "a probability, in [0, 1]")
        if positive_index is None:
            raise ValueError(
                f"{name}={threshold} requires pos_label, since y has {len(self.classes_)} classes."
            )
        return float(threshold)

    def get_positive_index(self) -> int | None:
        """Return the index in `classes_` of `pos_label`: by default, the second of two classes."""
        classes = list(self.classes_)
        if self.pos_label is None:
            return len(classes) - 1 if len(classes) <= 2 else None
        is_known = self.pos_label in classes
        self._check_value("pos_label", is_known, f"one of {self.classes_.tolist()}")
        return classes.index(self.pos_label)

    def predict_proba(self, X: ArrayLike) -> np.ndarray:
        """Return class probabilities, `[row, class]`, in the order of `classes_`."""
        table = self._validate_input(X)
        return self.model_.predict(table, warn=True)

    def _fit_target(self, dataset: Dataset) -> ClassificationTarget:
        pool_classes = self._get_pool_classes()
        target = ClassificationTarget.from_dataset(dataset, self.class_weight, pool_classes)
        self.classes_ = target.labels
        self.get_threshold()  # validates it, and pos_label, before training
        return target

    def _get_constraints(self, dataset: Dataset) -> dict[str, int]:
        constraints, class_count = super()._get_constraints(dataset), len(self.classes_)
        if constraints and class_count > 2:
            raise ValueError(f"monotonic_cst requires two classes, but y has {class_count}.")
        direction = 1 if self.get_positive_index() else -1
        return {name: sign * direction for name, sign in constraints.items()}

    def _get_pool_classes(self) -> list[Hashable]:
        return []


def _has_levels_and_covariates(model: Model | ExternalEnsemble) -> bool:
    if not (isinstance(model, RescaledModel) and (levels := model.rescaling.series_levels)):
        return False
    known = {*model.rescaling.replaced_columns, *(axis.column for axis in levels.axes)}
    kinds = model.preprocessor.kinds
    return any(kinds[name] != "ignored" for name in kinds.keys() - known)


def _compute_scales(model: Model | ExternalEnsemble, dataset: Dataset) -> np.ndarray:
    """Return `[scale or error scale, row]`."""
    if not isinstance(model, RescaledModel):
        return np.ones((2, len(dataset)))
    values, rescaling = model.preprocessor.read_values(dataset.table), model.rescaling
    return np.array(
        [rescaling.compute_coefficients(values)[0], rescaling.compute_error_scales(values)]
    )


def _warn_of_outliers(dataset: Dataset) -> None:
    y = validate_numeric_target(dataset.y)
    weighted_indices = np.flatnonzero(dataset.weights)
    outliers = weighted_indices[find_outlier_targets(y[weighted_indices])]
    if len(outliers):
        examples = ", ".join(f"y[{index}] = {y[index]:g}" for index in outliers[:5])
        warnings.warn(
            f"y has {len(outliers)} extreme outlier(s): {examples}. They are trained on. "
            "If they are errors, correct them or give those rows a sample_weight of 0.",
            WildTargetWarning,
            stacklevel=4,
        )
