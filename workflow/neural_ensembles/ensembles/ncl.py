"""Cross-validated negative correlation learning, and the selection of λ, recipes and capacity."""

from collections.abc import Callable, Sequence
from copy import copy
from dataclasses import dataclass, replace
from itertools import product

import numpy as np
from numpy.typing import ArrayLike

from neural_ensembles.ensembles.training import NetworkTrainer, Sample
from neural_ensembles.networks.adam import Adam
from neural_ensembles.networks.solver import TrainingResult
from neural_ensembles.preprocessing.scaling import subsample_indices
from neural_ensembles.search.evolutionary import ifep
from neural_ensembles.search.problem import Objective, SearchResult
from neural_ensembles.utils.linear_algebra import multiply
from neural_ensembles.utils.threads import map_threads

HOLDOUT_FRACTION = 0.2  # when there is only one fold
INITIAL_POPULATION = [[0.0], [0.9]]

WIDE_HIDDEN = (96, 96, 96)
MAX_WIDE_FOLDS = 3  # each costs about as much as five folds of the default width
MAX_WIDE_LOSS_RATIO = 0.93  # to the narrow networks' validation loss; it pays for the fewer folds
# A validation curve indicates underfitting if it falls by this factor, to a late minimum.
MIN_CROSS_ENTROPY_DECREASE = 1.3
MIN_REGRESSION_LOSS_DECREASE = 1.3**2
MIN_BEST_ROUND = 14  # of Adam's 40

# Inverse temperatures. None is below 1, because the average over folds already softens predictions.
LOGIT_SCALES = np.linspace(1, 1.5, 11)
MAX_CALIBRATION_ROWS_PER_FOLD = 2000
MAX_CALIBRATION_LOGITS_PER_FOLD = 2**18  # bounds the memory of many classes


@dataclass(frozen=True)
class Evolution:
    """IFEP with truncation selection, as Yao, Fischer and Brown evolve λ (section 4.3)."""

    generations: int
    step: float = 0.3
    min_step: float = 0.001
    lowest: float | None = -1.0  # None is unbounded
    highest: float | None = 1.0  # above 1, the members' outputs can diverge

    def run_ifep(
        self,
        objective: Objective,
        start: ArrayLike,
        rng: np.random.Generator,
        progress: Callable[[int, int], None] | None = None,
    ) -> SearchResult:
        """Minimize `objective` from `start`, which has a row of λ values for each parent."""
        low = -np.inf if self.lowest is None else self.lowest
        high = np.inf if self.highest is None else self.highest
        return ifep(
            objective,
            [(low, high)] * np.shape(start)[1],
            start=start,
            generations=self.generations,
            step=self.step,
            min_step=self.min_step,
            selection="truncation",
            seed=rng,
            progress=progress,
        )


class CrossValidatedNCL:
    """An ensemble for each fold, so that every row is used for both training and validation.

    `holdout_masks[fold, row]` marks each fold's validation rows. Candidates for λ are compared on
    the last fold, with the same initial weights and row order.
    """

    def __init__(
        self,
        trainer: NetworkTrainer,
        sample: Sample,
        member_count: int,
        holdout_masks: np.ndarray,
        rng: np.random.Generator,
    ) -> None:
        self._trainer = trainer
        self._sample = sample
        self._member_count = member_count
        self._masks = holdout_masks
        self._rng = rng
        self._seeds = rng.integers(2**63, size=len(holdout_masks))
        self._results: dict[tuple[int, float], TrainingResult] = {}  # by fold and λ

    @property
    def validation_losses(self) -> dict[float, float]:
        """The last fold's validation loss for each λ evaluated so far."""
        return {
            lam: float(result.curves[0][:, 1].min())
            for (fold, lam), result in self._results.items()
            if fold == len(self._masks) - 1
        }

    @property
    def best_lam(self) -> float:
        return min(self.validation_losses, key=self.validation_losses.__getitem__)

    @property
    def validation_data(self) -> Sample:
        """The rows that `compute_out_of_fold_outputs` predicts."""
        return self._trainer.validation or self._sample[self.is_held_out]

    @property
    def is_held_out(self) -> np.ndarray:
        """A mask of the rows that are in any fold's holdout."""
        return self._masks.any(axis=0)

    def widen_networks(self) -> CrossValidatedNCL:
        """Return an untrained copy of the last few folds, with wide networks."""
        wide = copy(self)
        wide._trainer = replace(self._trainer, hidden=WIDE_HIDDEN)
        wide._masks, wide._seeds = self._masks[-MAX_WIDE_FOLDS:], self._seeds[-MAX_WIDE_FOLDS:]
        wide._results = {}
        return wide

    def is_underfitted(self, lam: float) -> bool:
        """Return whether at least half of the folds' validation curves indicate underfitting."""
        is_classification = self._sample.is_classification
        factor = MIN_CROSS_ENTROPY_DECREASE if is_classification else MIN_REGRESSION_LOSS_DECREASE
        pairs = zip(self.train_folds(lam).curves, self._saturated_losses, strict=True)
        curves = [curve[:, 1] - saturated for curve, saturated in pairs]
        votes = [c[0] > factor * c.min() and c.argmin() >= MIN_BEST_ROUND for c in curves]
        return 2 * sum(votes) >= len(votes)

    def is_improved_by(self, other: CrossValidatedNCL, lam: float) -> bool:
        """Return whether `other` has a clearly lower validation loss on the last fold."""
        [loss], [other_loss] = self.evaluate_lams([lam]), other.evaluate_lams([lam])
        saturated = self._saturated_losses[-1]
        return other_loss - saturated < MAX_WIDE_LOSS_RATIO * (loss - saturated)

    def evaluate_lams(self, lams: Sequence[float]) -> list[float]:
        self._train_cached([(len(self._masks) - 1, lam) for lam in lams])
        return [self.validation_losses[lam] for lam in lams]

    def evolve_lam(self, generation_count: int) -> None:
        Evolution(generation_count).run_ifep(
            lambda points: self.evaluate_lams(points[:, 0].tolist()), INITIAL_POPULATION, self._rng
        )

    def train_folds(self, lam: float) -> TrainingResult:
        keys = [(fold, lam) for fold in range(len(self._masks))]
        return TrainingResult.from_parts(self._train_cached(keys))

    def evaluate_logit_scales(self, lam: float) -> np.ndarray:
        """Return the validation cross-entropy, without label smoothing, for each `LOGIT_SCALES`."""
        data, totals = self._trainer.validation or self._sample, np.zeros(len(LOGIT_SCALES))
        max_rows = MAX_CALIBRATION_LOGITS_PER_FOLD // data.Y.shape[1]
        max_rows = min(max_rows, MAX_CALIBRATION_ROWS_PER_FOLD)
        for fold, rows in enumerate(self._validation_rows):
            holdout = data[rows[subsample_indices(len(rows), max_rows)]]
            logits = self._results[fold, lam].networks.compute_outputs(holdout.X).mean(axis=0)
            labels = holdout.Y.argmax(axis=1) == np.arange(len(logits))[:, None]
            for index, scale in enumerate(LOGIT_SCALES.tolist()):
                losses, _ = data.loss.compute_loss_and_gradient(scale * logits, labels)
                totals[index] += multiply(losses, holdout.weights)
        return totals

    def compute_out_of_fold_outputs(self, lam: float) -> np.ndarray:
        """Return `[row, output]` for `validation_data`, from networks that did not train on it."""
        networks = self.train_folds(lam).networks
        if validation := self._trainer.validation:
            return networks.compute_outputs(validation.X).mean(axis=0).T
        outputs = np.empty(self._sample.Y.shape)
        for fold, mask in enumerate(self._masks):
            members = self._results[fold, lam].networks
            outputs[mask] = members.compute_outputs(self._sample.X[mask]).mean(axis=0).T
        return outputs[self.is_held_out]

    @property
    def _saturated_losses(self) -> list[float]:
        """Each fold's validation loss for exact predictions, which is negative under a log link."""
        data = self._trainer.validation or self._sample
        if data.is_classification:
            return [0.0] * len(self._masks)
        losses, _ = data.loss.compute_loss_and_gradient(data.loss.apply_link(data.Y.T), data.Y.T)
        return [np.average(losses[i], weights=data.weights[i]) for i in self._validation_rows]

    @property
    def _validation_rows(self) -> list[np.ndarray]:
        """Each fold's indices into the trainer's validation data or, without that, the sample."""
        if validation := self._trainer.validation:
            return [np.arange(len(validation))] * len(self._masks)
        return [np.flatnonzero(mask) for mask in self._masks]

    def _train_cached(self, keys: list[tuple[int, float]]) -> list[TrainingResult]:
        missing = [key for key in dict.fromkeys(keys) if key not in self._results]
        results = map_threads(lambda key: self._train_fold(*key), missing)
        self._results.update(zip(missing, results, strict=True))
        return [self._results[key] for key in keys]

    def _train_fold(self, fold: int, lam: float) -> TrainingResult:
        mask, rng = self._masks[[fold]], np.random.default_rng(self._seeds[fold])
        return self._trainer.train(self._sample, ~mask, mask, rng, self._member_count, lam)


@dataclass(frozen=True)
class Recipe:
    """Multipliers of Adam's hyperparameters."""

    name: str
    bin_scale: float = 1.0  # 0 disables the piecewise-linear embeddings
    rate: float = 1.0
    decay: float = 1.0
    scale_decay: float = 1.0  # prunes unused inputs

    def apply_to(self, trainer: NetworkTrainer) -> NetworkTrainer:
        if not isinstance(solver := trainer.solver, Adam):
            return trainer
        solver = replace(
            solver,
            bin_scale=solver.bin_scale * self.bin_scale,
            rate=solver.rate * self.rate,
            decay=solver.decay * self.decay,
            scale_rate=solver.scale_rate / self.rate,
            scale_decay=solver.scale_decay * self.scale_decay / self.rate,
        )
        return replace(trainer, solver=solver)


RECIPES = (
    Recipe("usual"),
    Recipe("smooth", bin_scale=0, rate=2, scale_decay=0.3),
    Recipe("sharp", bin_scale=6, rate=3, decay=0.3, scale_decay=0.2),
    Recipe("sparing", decay=4, scale_decay=3),
)


def select_recipes(outputs: np.ndarray, sample: Sample) -> np.ndarray:
    """Return the subset of recipes whose mean `outputs[recipe, row, output]` has the least loss."""

    def compute_loss(mask: np.ndarray) -> float:
        losses, _ = sample.loss.compute_loss_and_gradient(outputs[mask].mean(axis=0).T, sample.Y.T)
        return float(multiply(losses, sample.weights))

    masks = np.array(list(product([True, False], repeat=len(outputs)))[:-1])
    return np.flatnonzero(min(masks, key=compute_loss))
