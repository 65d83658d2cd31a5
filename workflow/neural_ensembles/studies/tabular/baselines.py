"""The baselines of a study, and users' plugin methods, which are scored but cannot be saved.

Hyperparameters are tuned on a validation split that respects the study's groups or times.
"""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator
from sklearn.compose import TransformedTargetRegressor
from sklearn.dummy import DummyClassifier, DummyRegressor
from sklearn.ensemble import HistGradientBoostingClassifier, HistGradientBoostingRegressor
from sklearn.linear_model import LogisticRegression, Ridge, TweedieRegressor
from sklearn.utils.validation import has_fit_parameter

from neural_ensembles.ensembles.ensemble import Ensemble
from neural_ensembles.ensembles.training import Sample
from neural_ensembles.estimators.bagging_boosting import BaggedClassifier
from neural_ensembles.estimators.external import clone_with_seed
from neural_ensembles.estimators.model import Model
from neural_ensembles.methods.plugins import (
    build_weighted_vote,
    compute_member_weights,
    load_plugin,
)
from neural_ensembles.methods.registry import Method
from neural_ensembles.preprocessing.calendar import WEEK, YEAR, Calendar
from neural_ensembles.preprocessing.columns import (
    NUMERIC_COLUMN_TYPES,
    CategoryColumn,
    Column,
    DateColumn,
)
from neural_ensembles.preprocessing.preprocessor import Preprocessor
from neural_ensembles.studies.tabular.dataset import Study, Targets, convert_to_numbers, hash_series
from neural_ensembles.studies.tabular.objective import (
    SQUARED_ERROR,
    TWEEDIE_POWERS,
    Objective,
    score_model,
)

VALIDATION_FRACTION = 0.2
PENALTIES = (1.0, 0.01, 0.1, 10.0, 100.0, 1000.0)  # the first applies without validation rows
MAX_ITERATION_COUNT = 500
MAX_TREE_COUNT = 2500  # over all classes; with fewer iterations, the learning rate is higher
LEAF_COUNT_RANGE = (4, 31)
INFORMATIVE_ROWS_PER_LEAF = 60
CALENDAR_FIELDS = ("hour", "day_of_week", "day", "month", "day_of_year")
MAX_CATEGORY_CODE = 254  # scikit-learn's limit; all rarer levels share this code
IRLS_ITERATION_COUNT = 20


@dataclass(frozen=True, eq=False)
class BaselineData:
    """Encoded training rows, with the mask of those that validate hyperparameters.

    `tree_params` has the categorical columns and the monotonic constraints, for gradient boosting.
    """

    X: np.ndarray
    tree_params: dict[str, object]
    y: np.ndarray
    weights: np.ndarray
    is_validation: np.ndarray
    objective: Objective
    loss: str | None

    @property
    def quantile(self) -> float | None:
        """The quantile that minimises the loss, or None for the mean."""
        return 0.5 if self.loss == "absolute_error" else self.objective.quantile

    def compute_validation_score(self, model: BaseEstimator) -> float:
        mask = self.is_validation
        model.fit(self.X[~mask], self.y[~mask], self.weights[~mask])
        targets = replace(Targets.from_values(self.y[mask]), weights=self.weights[mask])
        scores = score_model(model, self.X[mask], targets, self.objective)
        return scores[self.objective.metrics[0]]


type FitFunction = Callable[[BaselineData], BaseEstimator]


@dataclass(frozen=True)
class TreeEncoder:
    """Encodes numbers with their NaNs, categories as ordinal codes, and then the calendar.

    Trees are as accurate on these as on one-hot columns, in as little as a third of the time.
    """

    preprocessor: Preprocessor

    @property
    def columns(self) -> list[Column]:
        types = (*NUMERIC_COLUMN_TYPES, CategoryColumn)
        return [column for column in self.preprocessor.columns if isinstance(column, types)]

    @property
    def categorical_indices(self) -> list[int]:
        return [i for i, column in enumerate(self.columns) if isinstance(column, CategoryColumn)]

    def make_params(self, monotonic_cst: Mapping[str, int]) -> dict[str, object]:
        signs = [monotonic_cst.get(column.name, 0) for column in self.columns]
        date_count = sum(isinstance(column, DateColumn) for column in self.columns)
        signs += [0] * len(CALENDAR_FIELDS) * date_count
        return {
            "categorical_features": self.categorical_indices or None,
            "monotonic_cst": signs if monotonic_cst else None,
        }

    def transform(self, table: pd.DataFrame) -> np.ndarray:
        values = self.preprocessor.read_values(table)
        names = [column.name for column in self.columns if isinstance(column, DateColumn)]
        dates = [pd.to_datetime(values[name].round(), unit="s") for name in names]
        calendar = [getattr(index, field) for index in dates for field in CALENDAR_FIELDS]
        ordinal = [values[column.name] for column in self.columns]
        X = np.column_stack([np.empty((len(table), 0)), *ordinal, *calendar])
        indices = self.categorical_indices
        X[:, indices] = np.minimum(X[:, indices], MAX_CATEGORY_CODE)
        return X


@dataclass(frozen=True)
class Baseline:
    """A fitted scikit-learn model with its encoder.

    It learnt the target divided by `target_scale`, and by the column `exposure`.
    """

    encoder: Preprocessor | TreeEncoder
    model: BaseEstimator
    target_scale: float
    exposure: str | None

    @classmethod
    def fit(
        cls, fit_model: FitFunction, study: Study, objective: Objective, loss: str | None, seed: int
    ) -> Self:
        exposure, targets = study.special.exposure, study.targets
        preprocessor = Preprocessor.fit(study.features.drop(columns=exposure or []))
        encoder = TreeEncoder(preprocessor) if fit_model is fit_gradient_boosting else preprocessor
        # The study constrains the positive class, and scikit-learn the second.
        factor = -1 if objective.decision and objective.positive_index == 0 else 1
        constraints = {name: factor * sign for name, sign in study.special.monotonic_cst.items()}
        params = encoder.make_params(constraints) if isinstance(encoder, TreeEncoder) else {}
        X = encoder.transform(study.features).astype(float)
        scale = np.abs(study.y).sum() / targets.exposures.sum() if loss and study.y.any() else 1.0
        y = study.y if study.is_classification else study.y / targets.exposures / scale
        weights = targets.weights * targets.exposures
        mask = study.splitter.draw_holdout(VALIDATION_FRACTION, np.random.default_rng(seed))
        if study.is_classification:
            mask &= pd.Index(y).isin(y[~mask])
        if len(pd.unique(y[~mask])) < 2:
            mask[:] = False
        if X.shape[1] == 0:  # all features are free text
            fit_model = fit_constant
        data = BaselineData(X, params, y, weights / weights.mean(), mask, objective, loss)
        return cls(encoder, fit_model(data), scale, exposure)

    @property
    def classes_(self) -> np.ndarray:
        return self.model.classes_

    def predict(self, table: pd.DataFrame) -> np.ndarray:
        rates = self.model.predict(self.encoder.transform(table)) * self.target_scale
        return rates * read_exposures(table, self.exposure)

    def predict_proba(self, table: pd.DataFrame) -> np.ndarray:
        return self.model.predict_proba(self.encoder.transform(table))


def read_exposures(table: pd.DataFrame, name: str | None) -> np.ndarray:
    return np.ones(len(table)) if name is None else convert_to_numbers(table[name]).to_numpy()


def fit_constant(data: BaselineData) -> BaseEstimator:
    if data.objective.classes:
        return DummyClassifier().fit(data.X, data.y, data.weights)
    strategy = "mean" if data.quantile is None else "quantile"
    return DummyRegressor(strategy=strategy, quantile=data.quantile).fit(
        data.X, data.y, data.weights
    )


def fit_linear(data: BaselineData) -> BaseEstimator:
    """Fit a generalised linear model, with the L2 penalty that has the best validation score."""
    models = [_create_linear_model(data, penalty) for penalty in PENALTIES]
    best = min(models, key=data.compute_validation_score) if data.is_validation.any() else models[0]
    return best.fit(data.X, data.y, data.weights)


def _create_linear_model(data: BaselineData, penalty: float) -> BaseEstimator:
    if data.objective.classes:
        return LogisticRegression(alpha=penalty, max_iter=300)
    if data.quantile is not None:
        return QuantileRidge(data.quantile, penalty)
    if data.loss in TWEEDIE_POWERS and data.y.any():
        return ClippedTweedieRegressor(power=TWEEDIE_POWERS[data.loss], alpha=penalty / len(data.y))
    return Ridge(penalty)


class ClippedTweedieRegressor(TweedieRegressor):
    """Predicts within the targets' range. With a log link, one outlier could dominate a score."""

    def fit(self, X: np.ndarray, y: np.ndarray, sample_weight: np.ndarray) -> Self:
        self.target_range_ = y.min(), y.max()
        return super().fit(X, y, sample_weight)

    def predict(self, X: np.ndarray) -> np.ndarray:
        return np.clip(super().predict(X), *self.target_range_)


@dataclass
class QuantileRidge:
    """Linear quantile regression by iteratively reweighted least squares (Hunter and Lange 2000).

    scikit-learn's `QuantileRegressor` solves a linear programme, too slowly for large tables.
    """

    quantile: float
    penalty: float

    def fit(self, X: np.ndarray, y: np.ndarray, sample_weight: np.ndarray) -> Self:
        self._ridge = Ridge(self.penalty).fit(X, y, sample_weight)
        min_distance = 1e-3 * y.std() or 1.0
        for _ in range(IRLS_ITERATION_COUNT):
            distances = np.maximum(np.abs(y - self.predict(X)), min_distance)
            shifted = y + (2 * self.quantile - 1) * distances
            self._ridge.fit(X, shifted, sample_weight * distances.mean() / distances)
        return self

    def predict(self, X: np.ndarray) -> np.ndarray:
        return self._ridge.predict(X)


def fit_gradient_boosting(data: BaselineData) -> BaseEstimator:
    """Choose the number of trees by early stopping, then refit on all rows.

    A rare class or event has tiny Hessians, so leaves need an L2 penalty. Trees grow with the rows
    that differ from the most frequent target, since only those inform a split.
    """
    X, y, weights, mask = data.X, data.y, data.weights, data.is_validation
    X[:, np.isnan(X[~mask]).all(axis=0)] = 0  # a column of only NaN cannot be binned
    if data.objective.classes:
        model = HistGradientBoostingClassifier()
    else:
        loss = "poisson" if data.loss == "tweedie" else data.loss  # the closest available loss
        if loss == "poisson" and not y[~mask].any():
            loss = SQUARED_ERROR
        model = HistGradientBoostingRegressor(loss, quantile=data.objective.quantile)
    trees_per_iteration = len(data.objective.classes) if len(data.objective.classes) > 2 else 1
    informative_count = (len(y) - pd.Series(y).value_counts().max()) // trees_per_iteration
    iteration_count = min(MAX_ITERATION_COUNT, MAX_TREE_COUNT // trees_per_iteration)
    model.set_params(
        max_leaf_nodes=np.clip(informative_count // INFORMATIVE_ROWS_PER_LEAF, *LEAF_COUNT_RANGE),
        min_samples_leaf=np.clip((~mask).sum() // 20, 2, 20),
        l2_regularization=1.0,
        learning_rate=max(0.1, 5 / iteration_count),
        random_state=0,
        **data.tree_params,
    )
    if mask.any():
        model.set_params(early_stopping=True, max_iter=iteration_count)
        validation = {"X_val": X[mask], "y_val": y[mask], "sample_weight_val": weights[mask]}
        model.fit(X[~mask], y[~mask], weights[~mask], **validation)
        model.set_params(max_iter=max(int(model.validation_score_.argmax()), 1))
    return model.set_params(early_stopping=False).fit(X, y, weights)


BASELINES: dict[str, FitFunction] = {
    "constant": fit_constant,
    "linear": fit_linear,
    "gradient_boosting": fit_gradient_boosting,
}


FORECAST_BASELINES = ("last_season", "recent_mean")


class NaiveForecast:
    """One of `FORECAST_BASELINES`. A new series gets the mean of all series' recent rows."""

    def __init__(self, method: str, study: Study) -> None:
        assert study.special.time
        self._special = study.special
        self._preprocessor = Preprocessor.fit(study.features[[study.special.time]])
        rows = self._read_rows(study.features)
        is_date = study.keys["time"].dtype.kind == "M"
        self._calendar = Calendar.from_times(study.special.time, rows["time"].to_numpy(), is_date)
        weights = study.targets.weights
        rows = rows.assign(total=weights * study.y, weight=weights * study.targets.exposures)
        ages = rows.groupby("series")["time"].transform("max") - rows["time"]
        recent = rows[ages < self._calendar.window - self._calendar.step / 2]
        self._default_rate = recent["total"].sum() / recent["weight"].sum()
        if method == "recent_mean":
            rows = recent.assign(time=self._calendar.end)
        sums = rows.groupby(["time", "series"]).sum()
        self._rates = (sums["total"] / sums["weight"]).reset_index(name="rate")

    def predict(self, table: pd.DataFrame) -> np.ndarray:
        """Look up each series' nearest time to the same point of the last training season."""
        rows, calendar = self._read_rows(table), self._calendar
        season = calendar.window if calendar.features else calendar.step
        if calendar.features and calendar.step <= WEEK:  # whole weeks keep the weekday
            season = {YEAR: 52 * WEEK, 4 * WEEK: WEEK}.get(season, season)
        rows["time"] -= season * np.ceil((rows["time"] - calendar.end - calendar.step / 2) / season)
        rows = rows.sort_values("time")
        matches = pd.merge_asof(rows, self._rates, on="time", by="series", direction="nearest")
        rates = matches["rate"].set_axis(rows.index).sort_index().fillna(self._default_rate)
        return rates.to_numpy() * read_exposures(table, self._special.exposure)

    def _read_rows(self, table: pd.DataFrame) -> pd.DataFrame:
        [times] = self._preprocessor.read_values(table).values()
        series = hash_series(table, self._special.series)
        return pd.DataFrame({"time": times.astype(float), "series": series})


@dataclass(frozen=True)
class _LabelEncodedClassifier:
    """A classifier that was fitted on class indices 0, 1, 2 and so on, which some require."""

    model: BaseEstimator
    classes_: np.ndarray

    def predict_proba(self, X: np.ndarray) -> np.ndarray:
        if hasattr(self.model, "predict_proba"):
            return self.model.predict_proba(X)
        return np.eye(len(self.classes_))[np.ravel(self.model.predict(X)).astype(int)]


def fit_plugin_estimator(method: Method, study: Study, objective: Objective, seed: int) -> Baseline:
    model = clone_with_seed(load_plugin(method), seed % 2**32)

    def fit_model(data: BaselineData) -> BaseEstimator:
        is_weighted = np.ptp(data.weights) and has_fit_parameter(model, "sample_weight")
        params = {"sample_weight": data.weights} if is_weighted else {}
        if not objective.classes:
            return _scale_target(model, data.y).fit(data.X, data.y, **params)
        classes, codes = np.unique(data.y, return_inverse=True)
        return _LabelEncodedClassifier(model.fit(data.X, codes, **params), classes)

    return Baseline.fit(fit_model, study, objective, None, seed)


def _scale_target(regressor: BaseEstimator, y: np.ndarray) -> TransformedTargetRegressor:
    """Train on `y` with unit variance, and within one standard deviation of zero.

    It is not centred, since a Poisson or gamma regressor needs each target to keep its sign.
    """
    scale = y.std() or 1.0
    offset = np.clip(0, y.min() - scale, y.max() + scale)
    return TransformedTargetRegressor(
        regressor,
        func=lambda target: (target - offset) / scale,
        inverse_func=lambda scaled: scaled * scale + offset,
        check_inverse=False,
    )


def fit_estimator(estimator: BaseEstimator, study: Study) -> BaseEstimator:
    """Fit one of this package's estimators, with the study's weights, groups and times."""
    weights, groups, times = map(study.get_key, ("weight", "group", "time"))
    return estimator.fit(study.features, study.y, weights, groups=groups, times=times)


def fit_plugin_selection(
    method: Method, study: Study, pool: BaggedClassifier, seed: int
) -> BaggedClassifier:
    """Fit `pool`, then keep the members that the method's function selects on validation rows."""
    rng = np.random.default_rng(seed)
    is_validation = study.splitter.draw_holdout(VALIDATION_FRACTION, rng)
    training, validation = study[~is_validation], study[is_validation]
    fit_estimator(pool, training)
    validation = validation[np.isin(validation.y, pool.classes_)]

    model = pool.model_
    assert isinstance(model, Model)
    networks = model.ensemble.networks
    members = (Ensemble.from_mean_output(networks[[i]]) for i in range(len(model.ensemble)))
    outputs = [replace(model, ensemble=member).predict(validation.features).T for member in members]
    one_hot = (validation.y[:, None] == pool.classes_).astype(np.float32)
    row_count = len(validation)
    sample = Sample(np.empty((row_count, 0)), one_hot, np.ones(row_count), validation.splitter)
    weights = compute_member_weights(method, np.array(outputs), sample, rng)
    pool.model_ = replace(model, ensemble=build_weighted_vote(networks, weights))
    return pool
