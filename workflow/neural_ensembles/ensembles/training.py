"""Training data and the network trainer; independent training, bagging and AdaBoost."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field

import numpy as np
from numpy.random import Generator

from neural_ensembles.ensembles.ensemble import Ensemble, predict_members
from neural_ensembles.networks.architecture import Architecture, Networks
from neural_ensembles.networks.embeddings import Embeddings
from neural_ensembles.networks.losses import CrossEntropy, Loss, SquaredError
from neural_ensembles.networks.solver import Solver, TrainingResult, WeightedRows
from neural_ensembles.preprocessing.splits import Splitter
from neural_ensembles.utils.portable_math import exp


@dataclass(frozen=True, eq=False)
class Sample:
    """Preprocessed rows. `Y[row, output]` holds one-hot classes or standardized targets."""

    X: np.ndarray
    Y: np.ndarray
    weights: np.ndarray
    splitter: Splitter
    loss: Loss = field(default_factory=SquaredError)

    @classmethod
    def from_labels(cls, X: np.ndarray, labels: np.ndarray, class_count: int) -> Sample:
        """Build an unweighted classification sample from `labels` in `range(class_count)`."""
        Y = (labels[:, None] == np.arange(class_count)).astype(np.float32)
        return cls(X, Y, np.ones(len(X)), Splitter(len(X), labels), CrossEntropy())

    def __len__(self) -> int:
        return len(self.X)

    def __getitem__(self, rows: np.ndarray) -> Sample:
        splitter = self.splitter.select_rows(rows)
        return Sample(self.X[rows], self.Y[rows], self.weights[rows], splitter, self.loss)

    @property
    def is_classification(self) -> bool:
        return self.splitter.classes is not None


@dataclass(frozen=True)
class NetworkTrainer:
    """An architecture and a solver. If given, `validation` is used for all early stopping."""

    hidden: tuple[int, ...]
    activation: str
    solver: Solver
    embeddings: Embeddings = field(default_factory=Embeddings)
    validation: Sample | None = None
    on_network_trained: Callable[[], object] = lambda: None

    def train(
        self,
        sample: Sample,
        training: np.ndarray,
        validation: np.ndarray,
        rng: Generator,
        member_count: int = 1,
        lam: float = 0.0,
    ) -> TrainingResult:
        """Initialize and train an ensemble for each row of `training`: see `Solver.train`."""
        widths = (sample.X.shape[1] - self.embeddings.column_count, *self.hidden, sample.Y.shape[1])
        architecture = Architecture(widths, self.activation, "linear", sample.loss, self.embeddings)
        initial = architecture.initialize_networks(len(training) * member_count, rng)
        data = WeightedRows(sample.X, sample.Y, sample.weights)
        if extra := self.validation:
            pairs = zip(data, (extra.X, extra.Y, extra.weights), strict=True)
            data = WeightedRows(*map(np.concatenate, pairs))
            training = np.pad(training, [(0, 0), (0, len(extra))])
            validation = np.broadcast_to(np.arange(len(data.X)) >= len(sample), training.shape)
        callback = self.on_network_trained
        return self.solver.train(initial, data, training, validation, rng, lam, callback)


def train_independent(
    trainer: NetworkTrainer,
    sample: Sample,
    member_count: int,
    rng: Generator,
    validation_fraction: float = 0.15,
) -> TrainingResult:
    """Train each network on all rows except its own random holdout for early stopping."""
    draw_holdout = sample.splitter.draw_holdout
    holdouts = np.array([draw_holdout(validation_fraction, rng) for _ in range(member_count)])
    return trainer.train(sample, ~holdouts, holdouts, rng)


def train_bagging(
    trainer: NetworkTrainer, sample: Sample, member_count: int, rng: Generator
) -> TrainingResult:
    """Train each network on a bootstrap (Breiman 1996), with early stopping out of bag."""
    counts = np.empty((member_count, len(sample)), np.float32)
    out_of_bag = np.empty(counts.shape, bool)
    for member in range(member_count):
        counts[member], out_of_bag[member] = sample.splitter.draw_bootstrap(rng)
    return trainer.train(sample, counts, out_of_bag, rng)


def train_adaboost(
    trainer: NetworkTrainer, sample: Sample, round_count: int, rng: Generator
) -> tuple[Ensemble, list[np.ndarray]]:
    """Boost by resampling: SAMME (Zhu et al. 2009), or AdaBoost.R2 (Drucker 1997) for regression.

    Return the ensemble and each round's learning curve. Early stopping is out of bag. A network no
    better than chance is dropped, and one with zero error votes as if it had erred on half a row.
    Either case resets the boosting weights.
    """
    class_count = sample.Y.shape[1] if sample.is_classification else 2
    row_weights, members, votes, curves = np.ones(len(sample)), [], [], []
    for _ in range(round_count):
        counts, out_of_bag = sample.splitter.draw_bootstrap(rng, row_weights)
        validation = out_of_bag * row_weights
        network, [curve] = trainer.train(sample, counts[None], validation[None], rng)
        curves.append(curve)
        losses = _compute_boosting_losses(network, sample)
        error = float(np.average(losses, weights=row_weights * sample.weights))
        beats_chance = error < 1 - 1 / class_count
        if beats_chance:
            nonzero_error = error or 0.5 / len(sample)
            members.append(network.values)
            votes.append(math.log((1 - nonzero_error) / nonzero_error * (class_count - 1)))
        if beats_chance and error:
            row_weights = row_weights * exp(votes[-1] * (losses - 1))
            row_weights = np.maximum(row_weights / row_weights.mean(), 1e-12)
        else:
            row_weights = np.ones(len(sample))
    networks = Networks.from_parts(network.architecture, members or [network.values])
    aggregation = "vote" if sample.is_classification else "median"
    return Ensemble(networks, np.array(votes or [1.0]), aggregation), curves


def _compute_boosting_losses(network: Networks, sample: Sample) -> np.ndarray:
    """Return each row's 0-1 loss, or its absolute error divided by the largest."""
    predictions = predict_members(network, sample.X)[0].T
    if sample.is_classification:
        return (predictions.argmax(axis=1) != sample.Y.argmax(axis=1)).astype(float)
    errors = np.abs(predictions - sample.Y).sum(axis=1, dtype=float)
    return errors / (errors.max() or 1)
