"""Adapters for the estimators of other libraries."""

import warnings
from collections.abc import Hashable, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd
from numpy.random import Generator
from sklearn.base import BaseEstimator, clone
from sklearn.exceptions import ConvergenceWarning
from sklearn.pipeline import Pipeline

from neural_ensembles.ensembles.conformal import Intervals
from neural_ensembles.ensembles.ensemble import aggregate_predictions
from neural_ensembles.ensembles.training import Sample
from neural_ensembles.estimators.validation import TableLike, count_rows, encode_labels, take_rows
from neural_ensembles.preprocessing.preprocessor import Preprocessor


@dataclass(frozen=True, eq=False)
class ExternalEnsemble:
    """The average of fitted estimators, with the interface of `Model`. It cannot be saved."""

    preprocessor: Preprocessor | None  # if None, the members take X, with `columns` in order
    members: Sequence[BaseEstimator]
    classes: np.ndarray | None
    columns: Sequence[Hashable] = ()
    lower_bound: float = -np.inf
    intervals: Intervals | None = None

    def predict(self, X: TableLike, warn: bool = False) -> np.ndarray:
        predictions = self.predict_members(X, warn)
        mean = aggregate_predictions(predictions, np.ones(len(predictions)), "mean")
        return np.maximum(mean.T, self.lower_bound)

    def predict_interval(self, X: TableLike, coverage: float, warn: bool = False) -> np.ndarray:
        assert self.intervals
        predicted = self.predict(X, warn)[:, 0]
        bounds = self.intervals.predict_bounds(np.empty((len(predicted), 0)), predicted, coverage)
        return np.maximum(bounds, self.lower_bound)

    def predict_members(self, X: TableLike, warn: bool = False) -> np.ndarray:
        """Return values or class probabilities, `[member, output, row]`."""
        if self.preprocessor:
            X = self.preprocessor.transform(X, warn=warn)
        elif self.columns and isinstance(X, pd.DataFrame) and set(self.columns) <= set(X):
            X = X[list(self.columns)]
        return np.array([self._predict_member(member, X) for member in self.members], float)

    def _predict_member(self, member: BaseEstimator, X: TableLike) -> np.ndarray:
        row_count = count_rows(X)
        if self.classes is None:
            return np.asarray(member.predict(X)).reshape(1, row_count)
        probabilities = np.zeros((len(self.classes), row_count))
        if hasattr(member, "predict_proba"):
            predicted = np.asarray(member.predict_proba(X))
            probabilities[encode_labels(member.classes_, self.classes)] = predicted.T
        else:
            probabilities[encode_labels(member.predict(X), self.classes), np.arange(row_count)] = 1
        return probabilities


class ExternalClassifier:
    """A clone of `model`, fitted to `sample`, that predicts in the format of an `Ensemble`."""

    def __init__(self, model: BaseEstimator, sample: Sample, rng: Generator) -> None:
        self._class_count = sample.Y.shape[1]
        self._model = clone_with_seed(model, int(rng.integers(2**32)))
        # A model may require consecutive labels from 0, or may modify its input.
        self._classes, labels = np.unique(sample.Y.argmax(axis=1), return_inverse=True)
        with warnings.catch_warnings(action="ignore", category=ConvergenceWarning):
            self._model.fit(sample.X.copy(), labels)

    def predict(self, X: np.ndarray) -> np.ndarray:
        """Return the predicted classes one-hot, `[row, class]`."""
        labels = np.ravel(self._model.predict(X.copy())).astype(int)
        return np.eye(self._class_count)[self._classes[labels]]


def contains_pipeline(estimator: BaseEstimator) -> bool:
    parameters = estimator.get_params(deep=True).values()
    return any(isinstance(value, Pipeline) for value in (estimator, *parameters))


def clone_with_seed(model: BaseEstimator, seed: int) -> BaseEstimator:
    """Clone `model`, and set every `random_state` that is None to `seed`."""
    unset = [name for name, value in model.get_params().items() if value is None]
    return clone(model).set_params(**{key: seed for key in unset if key.endswith("random_state")})


def fit_bootstrap_clone(
    estimator: BaseEstimator, X: TableLike, y: np.ndarray, sample: Sample, rng: Generator
) -> BaseEstimator:
    """Fit a clone, with every seed redrawn, to a bootstrap of X and y: the rows of `sample`."""
    member, indices = clone(estimator), _draw_bootstrap_indices(sample, rng)
    names = [name for name in member.get_params() if name.rpartition("__")[2] == "random_state"]
    member.set_params(**{name: int(rng.integers(2**31)) for name in names})
    member.fit(take_rows(X, indices), y[indices])
    return member


def _draw_bootstrap_indices(sample: Sample, rng: Generator) -> np.ndarray:
    """Resample by weight, since not every estimator accepts weights. Every class is included."""
    expected_counts, _ = sample.splitter.draw_bootstrap(rng, sample.weights)
    counts = (expected_counts + rng.random(len(sample))).astype(int)
    if (classes := sample.splitter.classes) is not None:
        for absent in np.setdiff1d(classes, classes[counts > 0]):
            counts[rng.choice(np.flatnonzero(classes == absent))] = 1
    return np.repeat(np.arange(len(sample)), counts)
