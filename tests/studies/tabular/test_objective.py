import numpy as np
import pytest
from sklearn import metrics
from sklearn.linear_model import LinearRegression, LogisticRegression

from neural_ensembles.studies.tabular.dataset import Targets
from neural_ensembles.studies.tabular.objective import (
    Decision,
    Objective,
    resolve_objective,
    score_model,
)

TRAINING_ROWS = np.arange(96)


@pytest.mark.parametrize(
    ("draw_target", "second_losses"),
    [
        (lambda rng: rng.normal(size=120), []),
        (lambda rng: rng.uniform(100, 200, 120), []),
        (lambda rng: rng.poisson(8, 120), ["poisson"]),
        (lambda rng: rng.lognormal(12, 0.8, 120).round(), ["gamma"]),
        (lambda rng: rng.lognormal(size=120) * rng.integers(2, size=120), ["tweedie"]),
    ],
)
def test_infers_losses_from_target_distribution(houses, load_table, draw_target, second_losses):
    houses["price"] = draw_target(np.random.default_rng(0))
    study, _ = load_table(houses, task="regression")
    assert resolve_objective(study, TRAINING_ROWS).losses == ["squared_error", *second_losses]


@pytest.mark.parametrize(
    ("values", "positive", "expected"),
    [
        (["yes", "yes", "no"], None, "no"),
        (["yes", "yes", "no"], "YES", "yes"),
        (["yes", "yes", "no"], "True", "yes"),  # YAML reads yes as true
        ([0, 1, 2], "2", 2),
        ([0, 1, 2], "true", 1),
        ([0, 1, 2], "false", 0),
        ([True, True, False], "true", True),
    ],
)
def test_positive_class_defaults_to_minority(houses, load_table, values, positive, expected):
    study, _ = load_table(houses.assign(price=values * 40))
    assert resolve_objective(study, TRAINING_ROWS, positive=positive).decision.positive == expected


@pytest.mark.parametrize(
    ("target", "settings", "message"),
    [
        ("price", {"act_on": 0.1}, "act_on=0.1 requires task=classification"),
        ("town", {"loss": "poisson"}, "loss=poisson requires task=regression"),
        ("town", {"miss_cost": 5}, "requires `positive`"),
        ("town", {"positive": "Yorck"}, "York"),
        ("noise", {"loss": "poisson"}, "requires non-negative targets, but data row"),
        ("price", {"loss": "quantile"}, "loss=quantile requires `quantile`"),
        ("price", {"loss": "gamma", "quantile": 0.9}, "no effect"),
    ],
)
def test_rejects_inconsistent_settings(houses, load_table, target, settings, message):
    with pytest.raises(ValueError, match=message):
        resolve_objective(load_table(houses, target)[0], TRAINING_ROWS, **settings)


def test_regression_scores_match_scikit_learn():
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(60, 2)), rng.normal(size=60)
    model = LinearRegression().fit(X, y)
    predicted = model.predict(X)
    mae = metrics.mean_absolute_error(y, predicted)
    rmse = metrics.root_mean_squared_error(y, predicted)
    pinball = metrics.mean_pinball_loss(y, predicted, alpha=0.8)
    scores = score_model(model, X, Targets.from_values(y), Objective(["squared_error"]))
    assert scores == pytest.approx({"rmse": rmse, "mae": mae})
    scores = score_model(model, X, Targets.from_values(y), Objective(["quantile"], 0.8))
    assert scores == pytest.approx({"pinball": pinball, "mae": mae})


@pytest.mark.parametrize("class_count", [2, 3])
def test_classification_scores_match_scikit_learn(class_count):
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(60, 2)), rng.integers(class_count, size=60)
    model = LogisticRegression().fit(X[y < 2], y[y < 2])  # it never sees a third class
    probabilities = np.pad(model.predict_proba(X), [(0, 0), (0, class_count - 2)])
    assert score_model(
        model, X, Targets.from_values(y), Objective(classes=list(range(class_count)))
    ) == pytest.approx(
        {"brier": metrics.brier_score_loss(y, probabilities), "error_rate": 1 - model.score(X, y)}
    )


@pytest.mark.parametrize("seed", range(5))
def test_threshold_satisfies_act_on_and_break_even(seed):
    rng = np.random.default_rng(seed)
    probabilities = rng.random(500).round(rng.integers(1, 4))
    threshold = Decision("yes", act_on=0.2).choose_threshold(probabilities)
    next_lower = probabilities[probabilities < threshold].max()
    assert (probabilities >= threshold).mean() <= 0.2 < (probabilities >= next_lower).mean()
    assert Decision("yes", 9, 1).choose_threshold(probabilities) == 0.1
    assert Decision("yes", 9, 1, act_on=0.2).choose_threshold(probabilities) == threshold
    assert Decision("yes", 1, 19, act_on=0.2).choose_threshold(probabilities) == 0.95
