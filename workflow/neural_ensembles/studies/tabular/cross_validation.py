"""Cross-validate every method of a study on the same folds."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from itertools import count, product
from typing import Self

import numpy as np
import pandas as pd
from sklearn.base import BaseEstimator
from threadpoolctl import ThreadpoolController

from neural_ensembles.estimators.bagging_boosting import (
    BaggedClassifier,
    BaggedRegressor,
    BoostedClassifier,
    BoostedRegressor,
)
from neural_ensembles.estimators.ncl import NCLClassifier, NCLRegressor
from neural_ensembles.estimators.selective import (
    SelectiveEnsembleClassifier,
    SelectiveEnsembleRegressor,
)
from neural_ensembles.methods.plugins import is_estimator, is_plugin_regressor, load_plugin
from neural_ensembles.methods.registry import STUDY_METHODS, Method
from neural_ensembles.studies.tabular.baselines import (
    BASELINES,
    FORECAST_BASELINES,
    Baseline,
    NaiveForecast,
    fit_estimator,
    fit_plugin_estimator,
    fit_plugin_selection,
)
from neural_ensembles.studies.tabular.dataset import Fold, Study
from neural_ensembles.studies.tabular.objective import Objective, predict_outputs, score_model
from neural_ensembles.tables.values import to_label
from neural_ensembles.utils.seeds import derive_seed
from neural_ensembles.utils.threads import map_threads

# The regressor and the classifier, by `Method.trainer`. A "network" is an NCL ensemble of one.
ESTIMATOR_TYPES: dict[str, tuple[type[BaseEstimator], type[BaseEstimator]]] = {
    "bag": (BaggedRegressor, BaggedClassifier),
    "boost": (BoostedRegressor, BoostedClassifier),
    "ncl": (NCLRegressor, NCLClassifier),
    "network": (NCLRegressor, NCLClassifier),
}


@dataclass(frozen=True)
class Trainer:
    """Fits the `methods` and the baselines of one study on any subset of its rows.

    `networks` overrides the estimators' defaults wherever its value is not None. Of the user's
    `plugins`, those that support the task are baselines.
    """

    objective: Objective
    seed: int
    methods: Sequence[str] = ("ncl",)
    networks: Mapping[str, object] = field(default_factory=dict)
    plugins: Mapping[str, Method] = field(default_factory=dict)

    def list_baselines(self, study: Study) -> list[str]:
        """Return the methods that are compared, but cannot be saved."""
        is_regression = not self.objective.classes
        methods = self.plugins.items()
        supported = [
            name for name, method in methods if is_plugin_regressor(method) == is_regression
        ]
        return [*BASELINES, *(FORECAST_BASELINES if study.special.time else ()), *supported]

    def list_losses(self, method: str) -> Sequence[str | None]:
        """Return the losses to try. None stands for the method's default."""
        if method in (*self.plugins, *FORECAST_BASELINES) or not self.objective.losses:
            return [None]
        return self.objective.losses[:1] if method == "constant" else self.objective.losses

    def fit(
        self, method: str, study: Study, loss: str | None, seed: int, **overrides: object
    ) -> BaseEstimator:
        """Fit one method. With the same `seed`, GASEN and CSEN select from the same pool."""
        if method in BASELINES:
            return Baseline.fit(BASELINES[method], study, self.objective, loss, seed)
        if method in FORECAST_BASELINES:
            return NaiveForecast(method, study)
        params = {name: value for name, value in self.networks.items() if value is not None}
        params["random_state"] = seed
        if plugin := self.plugins.get(method):
            if is_estimator(load_plugin(plugin)):
                return fit_plugin_estimator(plugin, study, self.objective, seed)
            pool = BaggedClassifier().set_params(**params)
            return fit_plugin_selection(plugin, study, pool, seed)
        if loss:
            params |= {"loss": loss, "quantile": self.objective.quantile or 0.5}
            params |= {"exposure": study.special.exposure, "series": study.special.series or None}
        if (decision := self.objective.decision) and decision.positive in study.y:
            params["pos_label"] = decision.positive
        if constraints := study.special.monotonic_cst:
            params["monotonic_cst"] = constraints
        estimator = _create_estimator(STUDY_METHODS[method], study.is_classification, params)
        return fit_estimator(estimator.set_params(**overrides), study)


def _create_estimator(
    method: Method, is_classification: bool, params: dict[str, object]
) -> BaseEstimator:
    regressor, classifier = ESTIMATOR_TYPES[method.trainer]
    if method.trainer == "network":
        params = params | {"members": 1, "folds": 1}
    elif method.trainer == "ncl" and method.search:
        params = params | {"lam": "evolve"}
    elif method.search:
        regressor, classifier = SelectiveEnsembleRegressor, SelectiveEnsembleClassifier
        params = params | {"search": method.search}
    return (classifier if is_classification else regressor)().set_params(**params)


@dataclass(frozen=True, eq=False)
class Comparison:
    """Cross-validation results.

    `trials` has a row for each fold, method and, in regression, loss. `lambda_trials` scores one
    NCL ensemble at fixed values of λ. `probabilities` has each candidate method's out-of-fold
    probability of the positive class, by the row's `index` in the study.
    """

    trials: pd.DataFrame = field(default_factory=pd.DataFrame)
    lambda_trials: pd.DataFrame = field(default_factory=pd.DataFrame)
    probabilities: pd.DataFrame = field(default_factory=pd.DataFrame)

    @classmethod
    def from_parts(cls, parts: Sequence[Self]) -> Self:
        """Concatenate in fold order, however the folds were distributed over jobs."""
        return cls(
            _concatenate_folds([part.trials for part in parts]),
            _concatenate_folds([part.lambda_trials for part in parts]),
            _concatenate_folds([part.probabilities for part in parts]),
        )

    @cached_property
    def best_trials(self) -> pd.DataFrame:
        """The trials of each method with the loss that gave it the lowest mean score."""
        trials = self.trials
        if "loss" not in trials:
            return trials
        means = trials.groupby(["method", "loss"], sort=False)["score"].mean()
        best_pairs = means.groupby("method").idxmin()
        is_best = pd.MultiIndex.from_frame(trials[["method", "loss"]]).isin(best_pairs)
        return trials[is_best].reset_index(drop=True)

    def select_method(self, candidates: Sequence[str]) -> str:
        """Return the candidate with the lowest mean score."""
        means = self.best_trials.groupby("method", sort=False)["score"].mean()
        return str(means[list(candidates)].idxmin())

    def get_best_loss(self, method: str) -> str | None:
        trials = self.best_trials[self.best_trials["method"] == method]
        return trials["loss"].iloc[0] or None if "loss" in trials else None


def _concatenate_folds(tables: list[pd.DataFrame]) -> pd.DataFrame:
    nonempty = [table for table in tables if len(table)]
    if not nonempty:
        return pd.DataFrame()
    return pd.concat(nonempty).sort_values(["repeat", "fold"], kind="stable", ignore_index=True)


def compare_methods(
    study: Study,
    folds: Sequence[Fold],
    trainer: Trainer,
    lambdas: Sequence[float] = (),
    report_progress: Callable[[int, int], None] = lambda completed, total: None,
) -> Comparison:
    """Score each method and loss on each fold, and NCL at `lambdas` on the first repeat."""
    objective = trainer.objective
    tasks = [
        (fold, method, loss)
        for fold, method in product(folds, [*trainer.methods, *trainer.list_baselines(study)])
        for loss in trainer.list_losses(method)
    ]
    completed_counts = count(1)

    def fit_and_score(
        fold: Fold, method: str, loss: str | None, **overrides: float
    ) -> tuple[BaseEstimator, dict[str, str | float]]:
        seed = derive_seed(trainer.seed, fold.repeat, fold.index)
        model = trainer.fit(method, study[fold.training], loss, seed, **overrides)
        scored = study[fold.scored]
        scores = score_model(model, scored.features, scored.targets, objective)
        primary, secondary, *_ = objective.metrics
        return model, {"metric": primary, "score": scores[primary], secondary: scores[secondary]}

    def run_trial(fold: Fold, method: str, loss: str | None) -> Comparison:
        model, scores = fit_and_score(fold, method, loss)
        key = {"repeat": fold.repeat, "fold": fold.index}
        sizes = {"training_rows": len(fold.training), "scored_rows": len(fold.scored)}
        row = key | sizes | {"method": method} | scores | describe_ensemble(model)
        if not study.is_classification:
            row["loss"] = loss or ""
        if "time" in study.keys:
            cutoff = study.keys["time"].iloc[fold.training].max()
            row["cutoff"] = to_label(cutoff).removesuffix(" 00:00:00")
        probabilities = pd.DataFrame()
        if objective.decision and fold.repeat == 0 and method in trainer.methods:
            outputs = predict_outputs(model, study[fold.scored].features, objective)
            columns = {"index": fold.scored, "probability": outputs[:, objective.positive_index]}
            probabilities = pd.DataFrame(key | {"method": method} | columns)
        report_progress(next(completed_counts), len(tasks))
        return Comparison(pd.DataFrame([row]), probabilities=probabilities)

    def run_lambda_trial(fold: Fold, lam: float) -> Comparison:
        _, scores = fit_and_score(fold, "ncl", trainer.list_losses("ncl")[0], lam=lam, folds=1)
        row = {"repeat": fold.repeat, "fold": fold.index, "lam": lam} | scores
        return Comparison(lambda_trials=pd.DataFrame([row]))

    lambda_tasks = [(fold, lam) for fold, lam in product(folds, lambdas) if fold.repeat == 0]
    lambda_results = parallel_map(lambda task: run_lambda_trial(*task), lambda_tasks)
    results = parallel_map(lambda task: run_trial(*task), tasks)
    return Comparison.from_parts([*results, *lambda_results])


def describe_ensemble(model: BaseEstimator) -> dict[str, float]:
    """Return the number of networks, the size of their selection pool, and λ; NaN where absent."""
    return {
        "networks": float(len(model.model_.ensemble)) if hasattr(model, "model_") else np.nan,
        "pool": float(model.members) if hasattr(model, "selected_") else np.nan,
        "lam": model.lam_ if hasattr(model, "lam_") and model.members > 1 else np.nan,
    }


def parallel_map[Task, Result](
    function: Callable[[Task], Result], tasks: Sequence[Task]
) -> list[Result]:
    """Map in parallel with one BLAS and OpenMP thread per task, so no result depends on the CPU."""
    controller = ThreadpoolController()

    def run_task(task: Task) -> Result:
        with controller.limit(limits=1, user_api="openmp"):  # OpenMP's limit is thread-local
            return function(task)

    with controller.limit(limits=1):
        return map_threads(run_task, tasks)
