"""Bagging and AdaBoost of networks: baselines for the other methods in a study."""

from numpy.random import Generator

from neural_ensembles.ensembles.ensemble import Ensemble
from neural_ensembles.ensembles.training import NetworkTrainer, train_adaboost, train_bagging
from neural_ensembles.estimators.base import NetworkEstimator
from neural_ensembles.estimators.mixins import Classifier, Regressor
from neural_ensembles.estimators.training_data import FitResult, TrainingData


class _BaggedEstimator(NetworkEstimator):
    def _fit_model(self, data: TrainingData, trainer: NetworkTrainer, rng: Generator) -> FitResult:
        networks, curves = train_bagging(trainer, data.sample, self.members, rng)
        return FitResult(data.build_model(Ensemble.from_mean_output(networks)), curves)


class _BoostedEstimator(NetworkEstimator):
    def _fit_model(self, data: TrainingData, trainer: NetworkTrainer, rng: Generator) -> FitResult:
        ensemble, curves = train_adaboost(trainer, data.sample, self.members, rng)
        return FitResult(data.build_model(ensemble), curves)


class BaggedRegressor(Regressor, _BaggedEstimator):
    """The average of `members` networks, each trained on a bootstrap sample."""


class BaggedClassifier(Classifier, _BaggedEstimator):
    """The average logits of `members` networks, each trained on a bootstrap sample."""


class BoostedRegressor(Regressor, _BoostedEstimator):
    """AdaBoost.R2, for `members` rounds."""


class BoostedClassifier(Classifier, _BoostedEstimator):
    """SAMME, for `members` rounds."""
