"""Cross-fitting: a training row's target-derived features come from other rows only."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from neural_ensembles.utils.linear_algebra import multiply

PERIOD_COUNT = 16  # folds of rows that have times
MAX_ENCODED_CLASSES = 8  # only the most frequent classes get target and text encodings


def get_output_dtype(output_count: int) -> type[np.floating]:
    """Return the dtype of an array of all rows and outputs, which dominates memory if wide."""
    return np.float64 if output_count <= MAX_ENCODED_CLASSES else np.float32


@dataclass(frozen=True, eq=False)
class CrossFitPlan:
    """A weighted target and its folds. Fold p's features may use fold q if `trains_on[p, q]`."""

    Y: np.ndarray  # (rows, outputs)
    weights: np.ndarray
    folds: np.ndarray  # each row's fold index
    trains_on: np.ndarray

    @classmethod
    def from_folds(cls, Y: np.ndarray, weights: np.ndarray, folds: np.ndarray) -> Self:
        """Train each fold on all other folds."""
        return cls(Y, weights, folds, ~np.eye(folds.max() + 1, dtype=bool))

    @classmethod
    def from_periods(cls, Y: np.ndarray, weights: np.ndarray, periods: np.ndarray) -> Self:
        """Train each period on the earlier periods."""
        return cls(Y, weights, periods, np.tri(periods.max() + 1, k=-1, dtype=bool))

    def __len__(self) -> int:
        return len(self.Y)

    def __getitem__(self, rows: np.ndarray) -> Self:
        return replace(self, Y=self.Y[rows], weights=self.weights[rows], folds=self.folds[rows])

    @property
    def is_one_hot(self) -> bool:
        return self.Y.shape[1] > 1

    def select_encoded_outputs(self) -> np.ndarray:
        """Return the indices of the most frequent classes. Of two, one determines the other."""
        means = self.compute_mean(self.Y)
        return np.argsort(-means, kind="stable")[: 1 if len(means) == 2 else MAX_ENCODED_CLASSES]

    def with_target(self, Y: np.ndarray) -> Self:
        return replace(self, Y=np.ascontiguousarray(Y, float))

    def compute_mean(self, values: np.ndarray) -> np.ndarray:
        return multiply(self.weights, values) / self.weights.sum()

    def iter_masks(self) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Yield each fold's training mask and holdout mask."""
        for fold, is_training_fold in enumerate(self.trains_on):
            yield is_training_fold[self.folds], self.folds == fold
