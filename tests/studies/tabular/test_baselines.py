import numpy as np
import pandas as pd
import pytest
from sklearn.linear_model import QuantileRegressor
from sklearn.metrics import brier_score_loss, mean_pinball_loss, r2_score

from neural_ensembles.methods.registry import get_method
from neural_ensembles.studies.tabular.baselines import (
    BASELINES,
    QuantileRidge,
    fit_plugin_estimator,
)
from neural_ensembles.studies.tabular.cross_validation import Trainer
from neural_ensembles.studies.tabular.objective import Decision, Objective


@pytest.mark.parametrize("quantile", [0.1, 0.5, 0.9])
def test_quantile_ridge_matches_linear_programme(quantile):
    rng = np.random.default_rng(0)
    X = rng.uniform(size=(300, 3))
    y = X[:, 0] + (1 + X[:, 1]) * rng.exponential(size=300)
    models = QuantileRidge(quantile, 0.01), QuantileRegressor(quantile=quantile, alpha=0)
    actual, expected = (
        mean_pinball_loss(y, model.fit(X, y, np.ones(300)).predict(X), alpha=quantile)
        for model in models
    )
    assert actual == pytest.approx(expected, rel=0.02)


def test_linear_baseline_selects_poisson_loss_for_counts(houses, load_table, run_study):
    houses["price"] = np.random.default_rng(0).poisson(np.exp(houses["area"] / 30 - 1))
    _, assessment = run_study(*load_table(houses))
    assert assessment.leaderboard.set_index("method")["loss"]["linear"] == "poisson"
    assert assessment.get_score("rmse", "linear").estimate < 0.15 * houses["price"].std()


def test_linear_baseline_clips_prediction_for_outlier_input(houses, load_table):
    study, _ = load_table(houses)
    model = Trainer(Objective(), 0).fit("linear", study, "gamma", 0)
    for area, expected in (5000, houses["price"].max()), (-5000, houses["price"].min()):
        assert model.predict(study.features.assign(area=area)) == pytest.approx(expected)


def test_boosting_accepts_high_cardinality_and_initially_missing_column(load_table):
    rng = np.random.default_rng(0)
    shop = np.where(
        rng.random(1500) < 0.5, rng.integers(5, size=1500), rng.integers(300, size=1500)
    )
    table = pd.DataFrame({"shop": [f"s{n}" for n in shop], "day": range(1500), "price": shop % 2})
    table["late"] = np.where(table["day"] > 1200, rng.normal(size=1500), np.nan)
    study, _ = load_table(table, time="day", task="regression")
    model = Trainer(Objective(), 0).fit("gradient_boosting", study[:1400], "squared_error", 0)
    errors = model.predict(study.features[1400:]) - study.y[1400:]
    assert np.abs(errors[shop[1400:] < 5]).max() < 0.2


def test_only_networks_learn_from_free_text(load_table, run_study):
    rng = np.random.default_rng(0)
    words = rng.choice([f"word{letter * 2}" for letter in "abcdefghijklmnopqrstuvwxyz"], (300, 6))
    happy = rng.random(300) < 0.4
    notes = pd.Series(map(" ".join, words)) + np.where(happy, " was great", " was awful")
    _, assessment = run_study(*load_table(pd.DataFrame({"notes": notes, "happy": happy}), "happy"))
    assert assessment.get_score("auc").estimate > 0.95
    assert assessment.get_score("auc", "linear").estimate == 0.5
    assert assessment.importance["importance"].item() > 0.1


@pytest.mark.parametrize(
    ("name", "offset"),
    [("svm:SVR", 0), ("kernel_ridge:KernelRidge", 1e9), ("linear_model:GammaRegressor", 0)],
)
def test_scales_target_for_plugin_regressor(houses, load_table, name, offset):
    houses["price"] = 1000 * houses["price"] + offset
    study, _ = load_table(houses, ignore=["agent", "sold"])
    method = get_method("plugin", {"plugin": f"sklearn.{name}"})
    model = fit_plugin_estimator(method, study, Objective(), seed=0)
    assert r2_score(study.y, model.predict(study.features)) > 0.5


def test_scores_plugins_that_support_the_task(buyers, load_table, run_study, tmp_path, monkeypatch):
    source = "def select_first(predictions, labels):\n    return [0]\n"
    (tmp_path / "study_selectors.py").write_text(source)
    monkeypatch.syspath_prepend(tmp_path)
    sources = {
        "first": "study_selectors:select_first",
        "bayes": "sklearn.naive_bayes:GaussianNB",
        "ridge": "sklearn.linear_model:Ridge",
    }
    plugins = {name: get_method(name, sources) for name in sources}
    options = {"plugins": plugins, "methods": ["network", "csen"]}
    _, assessment = run_study(*load_table(buyers, "buys"), trainer_options=options)
    leaderboard = assessment.leaderboard
    assert set(leaderboard["method"]) == {"network", "csen", "first", "bayes", *BASELINES}
    assert assessment.method == leaderboard.query("role != 'baseline'")["method"].iloc[0]
    assert assessment.get_score("auc", "bayes").estimate > 0.75
    assert assessment.get_score("error_rate", "first").estimate < 0.25

    _, assessment = run_study(*load_table(buyers, "score"), trainer_options={"plugins": plugins})
    assert assessment.baselines == [*BASELINES, "ridge"]
    linear_rmse = assessment.get_score("rmse", "linear").estimate
    assert assessment.get_score("rmse", "ridge").contains(linear_rmse)


@pytest.mark.parametrize("method", [*BASELINES, "ncl"])
def test_predictions_are_proportional_to_exposure(policies, load_table, method):
    study, _ = load_table(policies, "claims", exposure="years")
    model = Trainer(Objective(), 0, networks={"members": 2}).fit(method, study, "poisson", 0)
    predicted = model.predict(study.features)
    quarters = model.predict(study.features.assign(years=0.25))
    assert predicted == pytest.approx(4 * quarters * study.features["years"].to_numpy())
    assert predicted.sum() == pytest.approx(study.y.sum(), rel=0.05)


@pytest.mark.parametrize("method", [*BASELINES, "ncl"])
def test_training_follows_weights(houses, load_table, method):
    weights = np.tile([1, 9], 60)
    study, _ = load_table(
        houses.assign(w=weights, price=weights)[["noise", "w", "price"]],
        weight="w",
        task="regression",
    )
    model = Trainer(Objective(), 0, networks={"members": 2}).fit(method, study, "squared_error", 0)
    assert list(study.features) == ["noise"]
    assert model.predict(study.features).mean() == pytest.approx(8.2, abs=0.7)


@pytest.mark.parametrize("method", ["gradient_boosting", "ncl"])
@pytest.mark.parametrize(("positive", "sign"), [("yes", 1), ("no", -1)])
def test_monotonic_constraint_applies_to_positive_class(buyers, load_table, method, positive, sign):
    study, _ = load_table(buyers, "buys", monotonic_cst={"Score": sign, "noise": 1})
    objective = Objective(classes=["no", "yes"], decision=Decision(positive))
    model = Trainer(objective, 0, networks={"members": 2}).fit(method, study, None, 0)
    before, *after = (
        model.predict_proba(study.features + shift)[:, objective.positive_index]
        for shift in ([0, 0], [0.5 * sign, 0], [0, 0.5])
    )
    assert (after - before).min() >= -1e-6
    assert (after[0] - before).mean() > 0.05


def test_boosting_beats_constant_on_rare_class(load_table):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(12_000, 8)).round(2)).add_prefix("x")
    table["fraud"] = rng.random(12_000) < 1 / (1 + np.exp(5.5 - 1.3 * table["x0"]))
    study, _ = load_table(table, "fraud")
    trainer, test = Trainer(Objective(classes=[False, True]), 0), study[4000:]
    boosting, constant = (
        brier_score_loss(
            test.y, trainer.fit(name, study[:4000], None, 0).predict_proba(test.features)
        )
        for name in ("gradient_boosting", "constant")
    )
    assert boosting < constant


def test_naive_forecasts_match_lookup_by_series(sales, load_table):
    study, _ = load_table(sales, "sales", time="day")
    is_past = (sales["day"] < "2024-05-06").to_numpy()
    past, future = sales[is_past], study[~is_past].features[::-1]
    season, mean = (
        Trainer(Objective(), 0).fit(name, study[is_past], None, 0)
        for name in ("last_season", "recent_mean")
    )
    last_values = past.groupby(["store", past["day"].dt.day_of_week])["sales"].last()
    keys = list(zip(future["store"], future["day"].dt.day_of_week, strict=True))
    assert season.predict(future).tolist() == last_values[keys].tolist()
    means = past[past["day"] >= "2024-04-08"].groupby("store")["sales"].mean()
    assert mean.predict(future) == pytest.approx(means[future["store"]].to_numpy())
    assert season.predict(future.assign(store="new")) == pytest.approx(means.mean())
