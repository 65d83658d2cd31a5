"""Estimators that select the best subset of a pool: CSEN, GASEN and simpler searches."""

from collections.abc import Hashable, Sequence
from copy import copy
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd
from numpy.random import Generator
from sklearn.base import BaseEstimator, is_classifier

from neural_ensembles.ensembles.ensemble import Ensemble, predict_members
from neural_ensembles.ensembles.ncl import HOLDOUT_FRACTION, CrossValidatedNCL
from neural_ensembles.ensembles.selection import (
    MAX_EXHAUSTIVE_MEMBERS,
    SEARCHES,
    Selector,
    select_members,
)
from neural_ensembles.ensembles.training import NetworkTrainer, Sample, train_bagging
from neural_ensembles.estimators import external
from neural_ensembles.estimators.base import NetworkEstimator
from neural_ensembles.estimators.mixins import Classifier, Regressor
from neural_ensembles.estimators.training_data import FitResult, TrainingData
from neural_ensembles.estimators.validation import (
    Dataset,
    TableLike,
    Target,
    is_count,
    is_in_range,
    is_valid_lambda,
)
from neural_ensembles.networks.solver import TrainingResult

MAX_BACKTEST_MEMBERS = 4


@dataclass(kw_only=True, repr=False, eq=False)
class _SelectiveEstimator(NetworkEstimator):
    members: int = 12
    search: str = "cuckoo"
    evaluations: int = 8000
    threshold: float | str | None = None
    lam: float | None = None
    selection_share: float = 0.2
    estimator: BaseEstimator | None = None
    pool: Sequence[BaseEstimator] | None = None

    @property
    def _has_networks(self) -> bool:
        return self.pool is None and self.estimator is None

    @property
    def _needs_preprocessing(self) -> bool:
        is_pipeline = self.estimator is not None and external.contains_pipeline(self.estimator)
        return self.pool is None and not is_pipeline

    def _to_table(self, X: TableLike) -> TableLike:
        return super()._to_table(X) if self._needs_preprocessing else X

    def _prepare_data(
        self, dataset: Dataset, validation: Dataset | None, target: Target, rng: Generator
    ) -> TrainingData:
        if self._has_networks:
            return super()._prepare_data(dataset, validation, target, rng)
        preprocess, warn = self._needs_preprocessing, self._emits_warnings
        return TrainingData.for_external_members(
            dataset, validation, target, preprocess, self.min_rows, warn
        )

    def _fit_model(self, data: TrainingData, trainer: NetworkTrainer, rng: Generator) -> FitResult:
        # The holdout rows select the subset. No member uses them for training or early stopping.
        is_holdout = np.full(len(data.sample), not data.validation)
        if self.pool is None and not data.validation:
            is_holdout = data.sample.splitter.draw_recent_holdout(self.selection_share, rng)
        holdout = data.validation_sample or data.sample[is_holdout]
        if self._has_networks:
            networks, curves = self._train_networks(data.sample[~is_holdout], trainer, rng)
            predictions = predict_members(networks, holdout.X)
            selected = self._select_subset(predictions, holdout, rng)
            ensemble = Ensemble.from_mean_prediction(networks[selected])
            result = FitResult(data.build_model(ensemble), curves)
        else:
            pool = self._fit_external_pool(data, ~is_holdout, trainer, rng)
            table = (data.validation or data.dataset[is_holdout]).table
            predictions = data.target.standardize_values(pool.predict_members(table))
            selected = self._select_subset(predictions, holdout, rng)
            result = FitResult(replace(pool, members=[pool.members[index] for index in selected]))
        # With `times`, the holdout errors are not forecast errors, so backtests calibrate instead.
        if data.validation or (holdout.splitter.times is not None and self.pool is None):
            return result
        holdout_predictions = np.full(data.sample.Y.shape, np.nan)
        holdout_predictions[is_holdout] = predictions[selected].mean(axis=0).T
        return replace(result, holdout_predictions=holdout_predictions)

    def _train_networks(
        self, sample: Sample, trainer: NetworkTrainer, rng: Generator
    ) -> TrainingResult:
        trainer = replace(trainer, validation=None)  # validation rows are reserved for selection
        if self.lam is None:
            return train_bagging(trainer, sample, self.members, rng)
        masks = sample.splitter.drop_time_order().draw_holdout(HOLDOUT_FRACTION, rng)[None]
        return CrossValidatedNCL(trainer, sample, self.members, masks, rng).train_folds(self.lam)

    def _fit_external_pool(
        self, data: TrainingData, is_training: np.ndarray, trainer: NetworkTrainer, rng: Generator
    ) -> external.ExternalEnsemble:
        members = list(self.pool or ())
        if self.estimator is not None:
            sample, dataset = data.sample[is_training], data.dataset[is_training]
            X, y = sample.X if data.preprocessor else dataset.table, dataset.y
            for _ in range(self.members):
                members.append(external.fit_bootstrap_clone(self.estimator, X, y, sample, rng))
                trainer.on_network_trained()
        target, columns = data.target, tuple(getattr(data.dataset.table, "columns", ()))
        return external.ExternalEnsemble(
            data.preprocessor, members, target.labels, columns, target.lower_bound
        )

    def _select_subset(self, predictions: np.ndarray, sample: Sample, rng: Generator) -> np.ndarray:
        """Minimize the loss of the mean prediction: for classes, the Brier score."""
        selector = Selector(self.search, self.evaluations, self.threshold)
        regression_sample = replace(sample, splitter=replace(sample.splitter, classes=None))
        result = select_members(selector, predictions, regression_sample, rng)
        self.selected_ = np.flatnonzero(result.x)
        sizes = result.path.sum(axis=1).astype(int)
        self.search_history_ = pd.DataFrame({"members": sizes, "fitness": result.history})
        return self.selected_

    def _count_trainings(self, data: TrainingData) -> int:
        if self.pool is not None:
            return 0
        return self.members if self.lam is None else 1

    def _copy_for_backtest(self) -> Self:
        members = min(self.members, MAX_BACKTEST_MEMBERS)
        return super()._copy_for_backtest().set_params(members=members)

    def _check_parameters(self) -> None:
        super()._check_parameters()
        kind = "classifier" if is_classifier(self) else "regressor"
        if self.estimator is not None:
            is_valid = hasattr(self.estimator, "get_params") and self._is_compatible(self.estimator)
            self._check_value("estimator", is_valid, f"a scikit-learn {kind}")
            self._check_value("pool", self.pool is None, "None when there is an estimator")
        if self.pool is not None:
            is_list = isinstance(self.pool, list | tuple) and len(self.pool) > 0
            is_valid = is_list and all(map(self._is_compatible, self.pool))
            self._check_value("pool", is_valid, f"a list of fitted {kind}s")
        self._check_value("search", self.search in tuple(SEARCHES), f"one of {tuple(SEARCHES)}")
        self._check_value("evaluations", is_count(self.evaluations, 100), "at least 100")
        is_valid = is_in_range(self.selection_share, 0.01, 0.9)
        self._check_value("selection_share", is_valid, "in [0.01, 0.9]")
        is_valid = self.threshold in (None, "auto") or is_in_range(self.threshold, 0, 1)
        self._check_value("threshold", is_valid, "'auto', or in [0, 1]")
        if self.lam is not None:
            self._check_value("lam", is_valid_lambda(self.lam), "a number of at most 1")
            self._check_value("lam", self._has_networks, "None unless the members are networks")
        if (self.members if self.pool is None else len(self.pool)) > MAX_EXHAUSTIVE_MEMBERS:
            expected = f"a heuristic for more than {MAX_EXHAUSTIVE_MEMBERS} members"
            self._check_value("search", self.search != "exhaustive", expected)

    def _is_compatible(self, member: object) -> bool:
        """Check that `member` has the same task. A plain object needs only `predict`."""
        if isinstance(member, type) or not hasattr(member, "predict"):
            return False
        return not isinstance(member, BaseEstimator) or is_classifier(member) == is_classifier(self)

    def __sklearn_clone__(self) -> Self:
        """Clone the parameters, but keep the members of `pool` fitted."""
        without_pool = copy(self)
        without_pool.pool = None
        return BaseEstimator.__sklearn_clone__(without_pool).set_params(pool=self.pool)


@dataclass(kw_only=True, repr=False, eq=False)
class SelectiveEnsembleRegressor(_SelectiveEstimator, Regressor):
    """The average of the best subset of a pool, selected on held-out rows.

        model = SelectiveEnsembleRegressor(pool=[forest, boosting]).fit(X_holdout, y_holdout)

    The pool is `members` bagged networks, with the parameters of `NCLRegressor`; or bagged clones
    of `estimator`; or the fitted estimators in `pool`.

    search: "cuckoo" (CSEN), "genetic" (GASEN) or "random", which score `evaluations` weight vectors
        and select the members whose weight reaches `threshold`; or "greedy" or "exhaustive".
    selection_share: the fraction of rows held out for selection.
    lam: a number trains the networks jointly by NCL, instead of bagging.

    Fitted attributes include the indices `selected_`, `search_history_` and `curves_`.
    """


@dataclass(kw_only=True, repr=False, eq=False)
class SelectiveEnsembleClassifier(_SelectiveEstimator, Classifier):
    """`SelectiveEnsembleRegressor` for classes: it averages the selected members' probabilities.

    decision_threshold: the `threshold` of `NCLClassifier`. Here, `threshold` selects members.
    """

    decision_threshold: float | None = None

    threshold_parameter = "decision_threshold"

    def _get_pool_classes(self) -> list[Hashable]:
        labels = (label for member in self.pool or () for label in getattr(member, "classes_", ()))
        return list(dict.fromkeys(labels))
