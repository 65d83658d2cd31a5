"""Estimators trained by negative correlation learning (NCL)."""

import math
from dataclasses import dataclass, replace
from typing import Self, cast

import numpy as np
import pandas as pd
from numpy.random import Generator

from neural_ensembles.encoding.linear import LinearModel
from neural_ensembles.ensembles.ensemble import Ensemble
from neural_ensembles.ensembles.ncl import (
    HOLDOUT_FRACTION,
    LOGIT_SCALES,
    RECIPES,
    CrossValidatedNCL,
    select_recipes,
)
from neural_ensembles.ensembles.training import NetworkTrainer
from neural_ensembles.estimators.base import CROSS_FIT_FOLD_COUNT, NetworkEstimator
from neural_ensembles.estimators.mixins import Classifier, Regressor
from neural_ensembles.estimators.model import Model
from neural_ensembles.estimators.training_data import FitResult, TrainingData
from neural_ensembles.estimators.validation import is_valid_lambda
from neural_ensembles.networks.adam import Adam
from neural_ensembles.networks.solver import TrainingResult

AUTO_LAMBDAS = (0.0, 0.5, 0.9)
MAX_BACKTEST_FOLDS = 3
MIN_ROWS_TO_WIDEN = 5000
MIN_ROWS_FOR_TOLERANCE = 100_000  # with this many, a plateau rarely ends by overfitting
CONVERGENCE_TOLERANCE = 0.01  # relative: see `Adam.tolerance`


@dataclass(kw_only=True, repr=False, eq=False)
class _NCLEstimator(NetworkEstimator):
    members: int = 2
    folds: int = 6
    lam: float | str = 0.5
    recipes: int = 1
    generations: int = 3

    def _fit_model(self, data: TrainingData, trainer: NetworkTrainer, rng: Generator) -> FitResult:
        sample = data.sample
        has_default_schedule = self.solver == "adam" and self.epochs is None
        if has_default_schedule and len(sample) >= MIN_ROWS_FOR_TOLERANCE:
            solver = replace(cast(Adam, trainer.solver), tolerance=CONVERGENCE_TOLERANCE)
            trainer = replace(trainer, solver=solver)
        trainers = [recipe.apply_to(trainer) for recipe in RECIPES[: self.recipes]]

        def make_runs(masks: np.ndarray) -> list[CrossValidatedNCL]:
            return [CrossValidatedNCL(t, sample, self.members, masks, rng) for t in trainers]

        runs = tuning_runs = make_runs(self._make_holdout_masks(data))
        is_temporal = sample.splitter.times is not None and not data.validation
        if is_temporal:  # the latest rows are held out for tuning only
            tuning_runs = make_runs(sample.splitter.draw_holdout(HOLDOUT_FRACTION, rng)[None])
        self.lam_ = lam = self._select_lambda(tuning_runs[0])
        selected = self._select_recipes(tuning_runs)
        self.recipes_ = [RECIPES[index].name for index in selected]
        final_runs = [runs[index] for index in selected]
        may_widen = has_default_schedule and self.hidden is None and sample.splitter.times is None
        if may_widen and len(sample) >= MIN_ROWS_TO_WIDEN:
            final_runs = _select_capacity(final_runs, lam)
        networks, curves = TrainingResult.from_parts([run.train_folds(lam) for run in final_runs])
        losses = tuning_runs[0].validation_losses or runs[0].validation_losses
        self.search_history_ = pd.DataFrame(losses.items(), columns=["lam", "validation_loss"])
        model = data.build_model(Ensemble.from_mean_prediction(networks, self.members))
        if sample.is_classification and not is_temporal:  # random folds overrate a forecast
            scale_losses = sum(run.evaluate_logit_scales(lam) for run in final_runs)
            model = _scale_logits(model, float(LOGIT_SCALES[np.argmin(scale_losses)]))
        if data.validation or sample.is_classification:  # only intervals need the holdout
            return FitResult(model, curves)
        outputs = np.mean([run.compute_out_of_fold_outputs(lam) for run in final_runs], axis=0)
        holdout_predictions = np.full(sample.Y.shape, np.nan)
        holdout_predictions[final_runs[0].is_held_out] = sample.loss.invert_link(outputs.T).T
        return FitResult(model, curves, holdout_predictions, needs_backtest=is_temporal)

    def _select_lambda(self, run: CrossValidatedNCL) -> float:
        if not isinstance(self.lam, str):
            return float(self.lam)
        if self.members == 1:
            return 0.0
        if self.lam == "auto":
            run.evaluate_lams(AUTO_LAMBDAS)
        else:
            run.evolve_lam(self.generations)
        return run.best_lam

    def _select_recipes(self, runs: list[CrossValidatedNCL]) -> np.ndarray:
        if len(runs) == 1:
            return np.zeros(1, int)
        outputs = np.array([run.compute_out_of_fold_outputs(self.lam_) for run in runs])
        return select_recipes(outputs, runs[0].validation_data)

    @property
    def _split_count(self) -> int:
        return self.folds if self.folds > 1 else round(1 / HOLDOUT_FRACTION)

    def _count_cross_fit_folds(self) -> int:
        """Make each holdout a union of cross-fitting folds, so no target leaks into its inputs."""
        return self._split_count * math.ceil(0.75 * CROSS_FIT_FOLD_COUNT / self._split_count)

    def _make_holdout_masks(self, data: TrainingData) -> np.ndarray:
        """Return `[fold, row]`. With validation rows, nothing is held out."""
        assert data.fold_indices is not None
        if data.validation:
            return np.zeros((self.folds, len(data.sample)), bool)
        folds = data.fold_indices % self._split_count
        return folds == np.unique(folds)[: self.folds, None]

    def _count_trainings(self, data: TrainingData) -> int | None:
        is_tuned = isinstance(self.lam, str) or self.recipes > 1
        return None if is_tuned else len(self._make_holdout_masks(data))

    def _copy_for_backtest(self) -> Self:
        folds = min(self.folds, MAX_BACKTEST_FOLDS)
        return super()._copy_for_backtest().set_params(lam=self.lam_, folds=folds, recipes=1)

    def _check_parameters(self) -> None:
        super()._check_parameters()
        self._check_counts("folds", "recipes", "generations")
        max_recipes = len(RECIPES) if self.solver == "adam" else 1
        self._check_value("recipes", self.recipes <= max_recipes, f"from 1 to {max_recipes}")
        is_search = isinstance(self.lam, str) and self.lam in ("auto", "evolve")
        expected = "'auto', 'evolve' or a number of at most 1 (above 1 the loss has no minimum)"
        self._check_value("lam", is_search or is_valid_lambda(self.lam), expected)


def _select_capacity(runs: list[CrossValidatedNCL], lam: float) -> list[CrossValidatedNCL]:
    """Widen `runs` if the first underfits, and wide networks improve on it."""
    if not runs[0].is_underfitted(lam):
        return runs
    wide_runs = [run.widen_networks() for run in runs]
    return wide_runs if runs[0].is_improved_by(wide_runs[0], lam) else runs


def _scale_logits(model: Model, scale: float) -> Model:
    """Apply temperature scaling (Guo et al. 2017) to the output layers and the linear path."""
    assert model.encoder
    networks, path = model.ensemble.networks[:], model.encoder.linear_path
    networks.layers[-1][:] *= scale
    coefficients, intercept = path.linear_model.coefficients, path.linear_model.intercept
    path = replace(path, linear_model=LinearModel(scale * coefficients, scale * intercept))
    encoder = replace(model.encoder, linear_path=path)
    return replace(model, ensemble=replace(model.ensemble, networks=networks), encoder=encoder)


@dataclass(kw_only=True, repr=False, eq=False)
class NCLRegressor(_NCLEstimator, Regressor):
    """A tabular regressor whose networks are trained by negative correlation learning.

        model = NCLRegressor(loss="poisson").fit(X, y)  # X may have text, dates and missing values
        model.predict(X_new), model.predict_interval(X_new, coverage=0.9)

    It averages `folds` ensembles of `members` networks. Each ensemble holds out one fold of the
    rows, for early stopping and interval calibration.

    loss: "squared_error" for the mean; "absolute_error" for the median; "quantile" for that
        `quantile`; "poisson" for counts; "gamma" for positive amounts; or "tweedie", with a `power`
        from 1 to 2, for amounts with many zeros.
    exposure: a column of X, such as the years insured, to which the prediction is proportional.
    series: with `times`, the column or columns that identify a time series. None infers them.
    lam: the strength of the NCL penalty, up to 1. "auto" selects the best of three values on
        held-out rows, and "evolve" runs `generations` of IFEP.
    recipes: the number of hyperparameter presets to train, up to 4. The best subset is selected.
    hidden, activation, bins: the layer widths, their activation, and the number of bins in each
        numeric column's piecewise-linear embedding. If `hidden` and `epochs` are None, the layers
        are (32, 32), or (96, 96, 96) if that clearly lowers the validation loss of a large table.
    solver, epochs, learning_rate, weight_decay: "adam" or "scg"; None uses the solver's default.
    monotonic_cst: 1 or -1, by column name, makes the prediction nondecreasing or nonincreasing.
    min_rows: the minimum number of training rows behind any stored level, word or target mean.
    random_state: an integer makes every result reproducible.

    Fitted attributes include `lam_`, `recipes_`, `search_history_` and `curves_`.
    """


@dataclass(kw_only=True, repr=False, eq=False)
class NCLClassifier(_NCLEstimator, Classifier):
    """A tabular classifier whose networks are trained by negative correlation learning.

        model = NCLClassifier().fit(X, y)  # X may have text, dates and missing values
        model.predict(X_new), model.predict_proba(X_new)  # in the order of `classes_`

    The parameters are those of `NCLRegressor`, but the loss is always the cross-entropy.
    class_weight: "balanced", or a weight for each label.
    threshold: the probability from which `predict` returns `pos_label`, by default the second of
        two classes. Both can be changed after `fit`.
    """
