"""The base class of the estimators: parameter checks, preprocessing and the training sequence."""

import warnings
from collections.abc import Callable, Hashable
from copy import copy
from dataclasses import dataclass, replace
from typing import ClassVar, Self

import numpy as np
import pandas as pd
from numpy.random import Generator
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator
from sklearn.exceptions import NotFittedError
from sklearn.utils import Tags, check_random_state
from sklearn.utils.validation import check_is_fitted
from tqdm import tqdm

from neural_ensembles.ensembles.training import NetworkTrainer
from neural_ensembles.estimators.model import Model
from neural_ensembles.estimators.training_data import FitResult, TrainingData
from neural_ensembles.estimators.validation import (
    Dataset,
    TableLike,
    Target,
    as_table,
    is_count,
    is_in_range,
    parse_constraints,
)
from neural_ensembles.networks.adam import Adam
from neural_ensembles.networks.monotonic import MonotonicAdam
from neural_ensembles.networks.scg import ConjugateGradient
from neural_ensembles.networks.solver import Solver
from neural_ensembles.utils.threads import WARNING_FILTERS_LOCK

DEFAULT_HIDDEN = (32, 32)
MAX_LAYER_WIDTH = 4096
SOLVERS = ("adam", "scg")
ACTIVATIONS = ("relu", "silu", "tanh", "logistic")
ROWS_PER_BIN = 128
DEFAULT_BIN_COUNT_RANGE = (8, 64)
CROSS_FIT_FOLD_COUNT = 8


# The dataclass generates the __init__ from which scikit-learn reads the parameters.
@dataclass(kw_only=True, repr=False, eq=False)
class NetworkEstimator(BaseEstimator):
    """A subclass defines `_fit_model`, and inherits from `Regressor` or `Classifier`."""

    members: int = 10
    hidden: int | tuple[int, ...] | None = None
    activation: str = "relu"
    bins: int | None = None
    solver: str = "adam"
    epochs: int | None = None
    learning_rate: float | None = None
    weight_decay: float | None = None
    monotonic_cst: dict[Hashable, int] | ArrayLike | None = None
    min_rows: int = 3
    verbose: bool = False
    random_state: int | np.random.RandomState | None = None

    _fit_target: ClassVar[Callable[..., Target]]
    _emits_warnings = True  # False in a backtest, which would repeat the warnings of the fit

    @property
    def _has_networks(self) -> bool:
        return True

    def fit(
        self,
        X: ArrayLike,
        y: ArrayLike,
        sample_weight: ArrayLike | None = None,
        *,
        validation: tuple[ArrayLike, ...] | None = None,
        groups: ArrayLike | None = None,
        times: ArrayLike | None = None,
    ) -> Self:
        """Fit to an array, or to a raw DataFrame with text, dates and missing values.

        `validation` is `(X, y)` or `(X, y, sample_weight)`, and replaces the rows held out from X.
        With `groups`, a group's rows are held out together. With `times`, the latest rows are used
        for model selection and interval calibration. A failed fit leaves the estimator unchanged.
        """
        self._check_parameters()
        with WARNING_FILTERS_LOCK:
            dataset = Dataset.from_arguments(self._to_table(X), y, sample_weight, groups, times)
            holdout = None if validation is None else self._check_validation(validation, dataset)
        if len(dataset) < 2:
            raise ValueError(f"X has {len(dataset)} sample(s), but at least 2 are needed.")
        estimator = self._copy_unfitted()
        rng = np.random.default_rng(check_random_state(self.random_state).randint(2**31))
        estimator._fit_dataset(dataset, holdout, rng)
        estimator._record_features(dataset.table)
        self.__dict__ = estimator.__dict__
        return self

    def _check_validation(self, validation: tuple[ArrayLike, ...], training: Dataset) -> Dataset:
        if not isinstance(validation, tuple | list) or len(validation) not in (2, 3):
            raise ValueError("validation must be a pair (X, y), or (X, y, sample_weight).")
        if len(validation) == 2 and np.ptp(training.weights[training.weights > 0]):
            warnings.warn(
                "sample_weight is given, but the validation rows have no weights and count "
                "equally. Pass validation=(X, y, sample_weight).",
                stacklevel=3,
            )
        return Dataset.from_arguments(self._to_table(validation[0]), *validation[1:])

    def _fit_dataset(self, dataset: Dataset, validation: Dataset | None, rng: Generator) -> None:
        """Run the whole fit. `Regressor` adds interval calibration."""
        self._run_training(dataset, validation, rng)

    def _run_training(
        self, dataset: Dataset, validation: Dataset | None, rng: Generator
    ) -> tuple[TrainingData, FitResult]:
        target = self._fit_target(dataset)
        dataset = dataset.scale_weights(target.get_class_weights(dataset.y))
        validation = validation and validation.scale_weights(target.get_class_weights(validation.y))
        data = self._prepare_data(dataset, validation, target, rng)
        default_bins = int(np.clip(len(data.dataset) // ROWS_PER_BIN, *DEFAULT_BIN_COUNT_RANGE))
        name, total = type(self).__name__, self._count_trainings(data)
        with tqdm(desc=name, total=total, unit=" trainings", disable=not self.verbose) as progress:
            trainer = NetworkTrainer(
                hidden=self._get_hidden(),
                activation=self.activation,
                solver=self._make_solver(data.input_signs),
                embeddings=data.fit_embeddings(default_bins if self.bins is None else self.bins),
                validation=data.validation_sample,
                on_network_trained=progress.update,
            )
            result = data.calibrate_totals(self._fit_model(data, trainer, rng))
        self.model_ = result.model
        self.curves_ = _tabulate_curves(result.curves)
        return data, result

    def _prepare_data(
        self, dataset: Dataset, validation: Dataset | None, target: Target, rng: Generator
    ) -> TrainingData:
        fold_count, warn = self._count_cross_fit_folds(), self._emits_warnings
        constraints = self._get_constraints(dataset)
        return TrainingData.for_networks(
            dataset, validation, target, constraints, fold_count, self.min_rows, rng, warn
        )

    def _get_constraints(self, dataset: Dataset) -> dict[str, int]:
        """Return the sign of each constrained column's effect on the networks' last output."""
        return parse_constraints(self.monotonic_cst, dataset.original.table)

    def _fit_model(self, data: TrainingData, trainer: NetworkTrainer, rng: Generator) -> FitResult:
        raise NotImplementedError

    def _count_cross_fit_folds(self) -> int:
        return CROSS_FIT_FOLD_COUNT

    def _count_trainings(self, data: TrainingData) -> int | None:
        """Return the total of the progress bar, or None if it is unknown."""
        return self.members

    def _get_hidden(self) -> tuple[int, ...]:
        return DEFAULT_HIDDEN if self.hidden is None else tuple(np.ravel(self.hidden).tolist())

    def _make_solver(self, input_signs: tuple[int, ...]) -> Solver:
        if self.solver == "scg":
            decay = 1e-4 if self.weight_decay is None else self.weight_decay
            return ConjugateGradient(self.epochs or 500, early_stopping_rounds=30, decay=decay)
        adam = MonotonicAdam(input_signs=input_signs) if any(input_signs) else Adam()
        if self.epochs:
            adam = replace(adam, epochs=self.epochs, min_steps=1, max_steps=np.inf)
        decay = adam.decay if self.weight_decay is None else self.weight_decay
        return replace(adam, rate=self.learning_rate or adam.rate, decay=decay)

    def _copy_unfitted(self) -> Self:
        """Return a shallow copy without fitted attributes, including those that a study adds."""
        unfitted = copy(self)
        unfitted.__dict__ = {key: item for key, item in vars(self).items() if not key.endswith("_")}
        return unfitted

    def _copy_for_backtest(self) -> Self:
        """Return an unfitted copy, which subclasses make cheaper, to estimate holdout errors."""
        estimator = self._copy_unfitted().set_params(verbose=False)
        estimator._emits_warnings = False
        return estimator

    def _to_table(self, X: TableLike) -> TableLike:
        return as_table(X)

    def _record_features(self, X: TableLike) -> None:
        if len(getattr(X, "shape", ())) == 2:
            self.n_features_in_ = X.shape[1]
        if isinstance(X, pd.DataFrame) and all(isinstance(name, str) for name in X):
            self.feature_names_in_ = X.columns.to_numpy(object)

    def _validate_input(self, X: TableLike) -> TableLike:
        """Check that the estimator is fitted, and return X as `model_` takes it."""
        if not hasattr(self, "model_"):
            raise NotFittedError(f"This {type(self).__name__} is not fitted yet: call fit first.")
        if not self.model_.preprocessor:
            return X
        table = as_table(X)
        has_names = isinstance(table, pd.DataFrame) and self.model_.preprocessor.has_column_names
        if not has_names and table.shape[1] != self.n_features_in_:
            raise ValueError(
                f"X has {table.shape[1]} features, but {type(self).__name__} is expecting "
                f"{self.n_features_in_} features as input."
            )
        return table

    def _check_parameters(self) -> None:
        self._check_counts("members", "min_rows")
        is_valid = all(is_count(size) and size <= MAX_LAYER_WIDTH for size in self._get_hidden())
        self._check_value("hidden", is_valid, f"from 1 to {MAX_LAYER_WIDTH}, or a tuple of those")
        self._check_value("activation", self.activation in ACTIVATIONS, f"one of {ACTIVATIONS}")
        self._check_value("solver", self.solver in SOLVERS, f"one of {SOLVERS}")
        bins, epochs, rate, decay = self.bins, self.epochs, self.learning_rate, self.weight_decay
        self._check_value("bins", bins is None or is_count(bins, 0), "an integer of at least 0")
        self._check_value("epochs", epochs is None or is_count(epochs), "an integer of at least 1")
        self._check_value("learning_rate", rate is None or is_in_range(rate, 1e-9, 1), "in (0, 1]")
        self._check_value("weight_decay", decay is None or is_in_range(decay, 0, 100), "0 to 100")
        if self.monotonic_cst is not None:
            self._check_value(
                "monotonic_cst", self._has_networks, "None unless the members are networks"
            )
            self._check_value("solver", self.solver == "adam", "'adam' with monotonic_cst")
            self._check_value(
                "activation", self.activation != "silu", "nondecreasing with monotonic_cst"
            )

    def _check_counts(self, *names: str) -> None:
        for name in names:
            self._check_value(name, is_count(getattr(self, name)), "an integer of at least 1")

    def _check_value(self, name: str, is_valid: bool, expected: str) -> None:
        if not is_valid:
            raise ValueError(f"{name} must be {expected}, not {getattr(self, name)!r}.")

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "model_")

    def __sklearn_tags__(self) -> Tags:
        tags = super().__sklearn_tags__()
        tags.input_tags.allow_nan = tags.input_tags.string = tags.input_tags.categorical = True
        return tags


def get_network_model(estimator: BaseEstimator, action: str) -> Model:
    """Return `estimator.model_`, or raise a TypeError that it "cannot be `action`"."""
    name = type(estimator).__name__
    if name == "FlowRegressor":
        raise TypeError(
            f"A flow model cannot be {action}: it predicts from the measured flows of other pairs, "
            "not only from a row's columns."
        )
    if not isinstance(estimator, NetworkEstimator):
        raise TypeError(f"A {name} cannot be {action}: it is not one of this package's estimators.")
    check_is_fitted(estimator)
    if not isinstance(model := estimator.model_, Model):
        member = type(model.members[0]).__name__
        raise TypeError(f"This {name} cannot be {action}: its members are {member}, not networks.")
    return model


def _tabulate_curves(curves: list[np.ndarray]) -> pd.DataFrame:
    lengths = [len(curve) for curve in curves]
    losses = np.concatenate([np.empty((0, 2)), *curves])
    columns = {
        "training": np.repeat(np.arange(len(curves)), lengths),
        "check": [check for length in lengths for check in range(length)],
        "training_loss": losses[:, 0],
        "validation_loss": losses[:, 1],
    }
    return pd.DataFrame(columns)
