"""Our estimators and the peers with default parameters, and the preprocessing each requires."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from benchmarks.tables import Split

CALIBRATION_FRACTION = 0.25


@dataclass(frozen=True)
class Experiment:
    """An estimator, and a split in the format that it accepts."""

    model: Any
    split: Split

    def fit_model(self) -> None:
        self.model.fit(self.split.X, self.split.y)


def make_ncl(split: Split, **parameters: Any) -> Experiment:
    from neural_ensembles import NCLClassifier, NCLRegressor

    estimator_class = NCLRegressor if split.is_regression else NCLClassifier
    return Experiment(estimator_class(random_state=0, **parameters), split)


def make_catboost(split: Split) -> Experiment:
    from catboost import CatBoostClassifier, CatBoostRegressor

    estimator_class = CatBoostRegressor if split.is_regression else CatBoostClassifier
    names = _get_text_columns(split.X)
    model = estimator_class(
        cat_features=names, thread_count=1, verbose=0, allow_writing_files=False
    )
    return Experiment(model, _impute_missing(split, {}))


def make_lightgbm(split: Split, **parameters: Any) -> Experiment:
    from lightgbm import LGBMClassifier, LGBMRegressor

    estimator_class = LGBMRegressor if split.is_regression else LGBMClassifier
    model = estimator_class(n_jobs=1, verbose=-1, random_state=0, **parameters)
    return Experiment(model, _to_categorical(split))


def make_realmlp(split: Split) -> Experiment:
    """RealMLP rejects missing numbers, so impute the training median."""
    from pytabkit import RealMLP_TD_Classifier, RealMLP_TD_Regressor

    estimator_class = RealMLP_TD_Regressor if split.is_regression else RealMLP_TD_Classifier
    model = estimator_class(device="cpu", n_threads=1, random_state=0)
    medians = split.X.median(numeric_only=True).to_dict()
    return Experiment(model, _to_categorical(_impute_missing(split, medians)))


class QuantileBoosting:
    """Conformalized quantile regression (Romano et al. 2019) with LightGBM."""

    def __init__(self, coverage: float) -> None:
        self._coverage = coverage

    def fit(self, X: pd.DataFrame, y: np.ndarray) -> None:
        from lightgbm import LGBMRegressor

        holdout = np.random.default_rng(0).random(len(y)) < CALIBRATION_FRACTION
        tail = (1 - self._coverage) / 2
        self._models = [
            LGBMRegressor(objective="quantile", alpha=alpha, n_jobs=1, verbose=-1)
            for alpha in (tail, 1 - tail)
        ]
        for model in self._models:
            model.fit(X[~holdout], y[~holdout])
        low, high = (model.predict(X[holdout]) for model in self._models)
        scores = np.sort(np.maximum(low - y[holdout], y[holdout] - high))
        self._margin = scores[int(np.ceil((len(scores) + 1) * self._coverage)) - 1]

    def predict_interval(self, X: pd.DataFrame, coverage: float) -> np.ndarray:
        low, high = (model.predict(X) for model in self._models)
        return np.column_stack([low - self._margin, high + self._margin])


def make_quantile_boosting(split: Split, coverage: float) -> Experiment:
    return Experiment(QuantileBoosting(coverage), _to_categorical(split))


def _get_text_columns(X: pd.DataFrame) -> list[str]:
    return [name for name in X if not pd.api.types.is_numeric_dtype(X[name])]


def _impute_missing(split: Split, numeric_fill_values: dict[str, float]) -> Split:
    """Replace missing text with a level of its own, and missing numbers as given."""
    names = _get_text_columns(split.X)
    fill_values = numeric_fill_values | dict.fromkeys(names, "missing")
    dtypes = dict.fromkeys(names, str)
    X, test_X = (table.fillna(fill_values).astype(dtypes) for table in (split.X, split.test_X))
    return replace(split, X=X, test_X=test_X)


def _to_categorical(split: Split) -> Split:
    """Convert text to categories. Rename the columns, because LightGBM rejects some characters."""
    dtypes = {name: split.X[name].astype("category").dtype for name in _get_text_columns(split.X)}
    names = [f"column{index}" for index in range(split.X.shape[1])]
    X, test_X = (table.astype(dtypes).set_axis(names, axis=1) for table in (split.X, split.test_X))
    return replace(split, X=X, test_X=test_X)
