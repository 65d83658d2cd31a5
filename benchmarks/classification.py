"""Standardized splits of the bundled classification data sets, and the CSEN paper's networks.

The package is imported inside functions, so that a peer's process does not load it.
"""

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

if TYPE_CHECKING:
    from neural_ensembles.ensembles.training import NetworkTrainer, Sample

HIDDEN = 10


class Split(NamedTuple):
    X: np.ndarray
    labels: np.ndarray
    test_X: np.ndarray
    test_labels: np.ndarray

    @classmethod
    def from_dataset(cls, name: str) -> Split:
        import pandas as pd

        from neural_ensembles.datasets.catalog import get_bundled_path

        table = pd.read_csv(get_bundled_path(name)).dropna()
        labels, X = pd.factorize(table.pop("target"))[0], table.to_numpy(np.float32)
        test = np.random.default_rng(0).permutation(len(X)) < len(X) // 5
        X = np.ascontiguousarray((X - X[~test].mean(axis=0)) / (X[~test].std(axis=0) + 1e-6))
        return cls(X[~test], labels[~test], X[test], labels[test])

    def compute_test_error(self, predicted: np.ndarray) -> float:
        return float(np.mean(predicted != self.test_labels))

    def to_sample(self) -> Sample:
        from neural_ensembles.ensembles.training import Sample

        return Sample.from_labels(self.X, self.labels, self.labels.max() + 1)


def make_trainer(max_iterations: int = 1000) -> NetworkTrainer:
    from neural_ensembles.ensembles.training import NetworkTrainer
    from neural_ensembles.networks.scg import ConjugateGradient

    return NetworkTrainer((HIDDEN,), "tanh", ConjugateGradient(max_iterations))
