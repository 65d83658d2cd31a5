"""Extensions of the first paper: other strategies for λ, `FlowRegressor` and the NCL estimators."""

from collections.abc import Mapping, Sequence
from copy import copy
from dataclasses import dataclass, replace
from itertools import product
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.metrics import log_loss, root_mean_squared_error

from neural_ensembles.datasets.suite import group_duplicate_rows
from neural_ensembles.ensembles.online_ncl import (
    OnlineNCL,
    Schedule,
    combine_schedules,
    compute_arv,
    linear_schedule,
    search_lams,
    steered_schedule,
)
from neural_ensembles.estimators.ncl import NCLClassifier, NCLRegressor
from neural_ensembles.flows.regressor import FlowRegressor
from neural_ensembles.papers.ncl.experiment import (
    FlowSplit,
    predict_gravity,
    split_flows,
    tune_boosting,
)
from neural_ensembles.preprocessing.splits import Splitter
from neural_ensembles.utils.portable_math import exp
from neural_ensembles.utils.seeds import derive_seed, make_rng

ESTIMATOR_TEST_FRACTION = 1 / 3
# `FlowRegressor`'s inputs are many and correlated, so each tree split samples a quarter of them.
RESIDUAL_BOOSTING = {"n_estimators": 120, "learning_rate": 0.05, "max_features": 0.25}


@dataclass(frozen=True)
class LamPlan:
    """The settings under `extensions.lams`."""

    splits: int
    hidden: int
    mixed_hidden: Sequence[int]
    fixed: Sequence[float]
    rising_from: Sequence[float]
    steering_step: float
    generations: int
    trials: int


@dataclass(frozen=True)
class LambdaStrategy:
    method: str
    lam: ArrayLike  # a scalar, or a matrix with an entry for each ordered pair of members
    schedule: Schedule | None = None
    training_count: int = 1  # ensembles trained, including the final one


def compare_lams(split: FlowSplit, plan: LamPlan, uniform: OnlineNCL, seed: int) -> pd.DataFrame:
    """Return each strategy's mean ARVs, from initial weights that no search has used.

    `uniform` has members of one size. The strategies `mixed` and `pairwise` use `mixed_hidden`.
    """

    def evolve_strategy(method: str, ncl: OnlineNCL, pairwise: bool) -> LambdaStrategy:
        result = search_lams(
            ncl, *split.training_data, pairwise, plan.generations, plan.trials, seed
        )
        return LambdaStrategy(method, result.x, training_count=result.evaluations * plan.trials + 1)

    def score_strategies(ncl: OnlineNCL, *strategies: LambdaStrategy) -> pd.DataFrame:
        lams = [strategy.lam for strategy in strategies]
        schedule = combine_schedules([strategy.schedule for strategy in strategies])
        rng = make_rng(seed, "weights")
        networks = ncl.train(*split.training_data, lams, plan.trials, rng, schedule)
        scores = split.score(ncl.predict(networks, split.X))
        off_diagonal = ~np.eye(ncl.members, dtype=bool)
        entries = [np.broadcast_to(lam, off_diagonal.shape)[off_diagonal] for lam in lams]
        labels = pd.DataFrame({"method": [strategy.method for strategy in strategies]})
        labels["lam"] = np.median(np.array(entries, float), axis=1)
        labels["lam_range"] = np.ptp(np.array(entries, float), axis=1)
        labels["trainings"] = [strategy.training_count for strategy in strategies]
        return labels.join(scores.groupby(np.arange(len(scores)) // plan.trials).mean())

    evolved = evolve_strategy("evolved", uniform, pairwise=False)
    fixed = [LambdaStrategy("fixed", lam) for lam in plan.fixed]
    rising = [LambdaStrategy("rising", lam, linear_schedule()) for lam in plan.rising_from]
    steered = LambdaStrategy("steered", 0.0, steered_schedule(plan.steering_step))
    uniform_scores = score_strategies(uniform, *fixed, *rising, steered, evolved)
    mixed = replace(uniform, hidden=plan.mixed_hidden)
    pairwise = evolve_strategy("pairwise", mixed, pairwise=True)
    mixed_scores = score_strategies(mixed, replace(evolved, method="mixed"), pairwise)
    return pd.concat([uniform_scores, mixed_scores], ignore_index=True)


def compare_flow_models(
    table: pd.DataFrame, settings: Mapping[str, Any], repeat: int, seed: int
) -> pd.DataFrame:
    """Score `FlowRegressor(**settings)` and its baselines on a random and on a paired split."""
    tables = []
    for kind in ("random", "paired"):
        split = split_flows(table, seed, repeat, paired=kind == "paired")
        model_seed = derive_seed(seed, "regions", kind, repeat)
        model = FlowRegressor(**settings, min_rows=1, random_state=model_seed)  # it is never saved
        tables.append(
            _score_flow_models(split, model, model_seed).assign(split=kind, repeat=repeat)
        )
    return pd.concat(tables, ignore_index=True)


def _score_flow_models(split: FlowSplit, model: FlowRegressor, seed: int) -> pd.DataFrame:
    training, test = split.rows["train"], split.rows["test"]
    pairs = split.table.drop(columns="flow")
    training_inputs = model.fit_transform(split.table.iloc[training])
    inputs = model.transform(pairs)
    inputs[training] = training_inputs
    gravity_model = copy(model)
    gravity_model.model_ = None  # the same fit, without its networks

    # Like the networks, boosting fits the residuals of the first input, a gravity estimate.
    offset = inputs[:, 0]
    residuals = split.target - offset
    log_flows = {
        "ncl": model.predict_log(pairs),
        "gravity": gravity_model.predict_log(pairs),
        "boosting": offset
        + tune_boosting(inputs, residuals, split.rows, [RESIDUAL_BOOSTING], seed),
        "gravity_effects": offset + residuals[training].mean(),
    }
    predictions = {name: split.scale_flows(exp(values)) for name, values in log_flows.items()}
    predictions["gravity_plain"] = predict_gravity(split, seed)

    stacked = np.array([*predictions.values()])
    flows = split.unscale_flows(stacked)[:, test]
    flows[:2] = [fitted.predict(pairs.iloc[test]) for fitted in (model, gravity_model)]
    scores = split.score(stacked).drop(columns="train_arv")
    scores["test_arv_flow"] = compute_arv(split.flows[test], flows)
    scores["test_total_ratio"] = flows.sum(axis=1) / split.flows[test].sum()
    return pd.DataFrame({"model": [*predictions], **scores})


def compare_estimator_lambdas(
    table: pd.DataFrame, task: str, seed_count: int, seed: int
) -> pd.DataFrame:
    """Return an estimator's test RMSE or log loss for each seed, at λ = 0 and at its default λ."""
    X, y = table.drop(columns="target"), table["target"].to_numpy()
    classes = y if task == "classification" else None
    splitter = Splitter(len(table), classes, group_duplicate_rows(table))
    test = splitter.draw_holdout(ESTIMATOR_TEST_FRACTION, make_rng(seed, "split"))
    estimator = NCLClassifier() if task == "classification" else NCLRegressor()
    default_lam = estimator.lam

    rows = []
    for lam, index in product(dict.fromkeys([0.0, default_lam]), range(seed_count)):
        estimator.set_params(lam=lam, random_state=derive_seed(seed, index))
        estimator.fit(X[~test], y[~test])
        if isinstance(estimator, NCLClassifier):
            loss = log_loss(y[test], estimator.predict_proba(X[test]), labels=estimator.classes_)
        else:
            loss = root_mean_squared_error(y[test], estimator.predict(X[test]))
        rows.append((task, lam, lam == default_lam, index, loss))
    return pd.DataFrame(rows, columns=["task", "lam", "is_default", "seed", "test_loss"])
