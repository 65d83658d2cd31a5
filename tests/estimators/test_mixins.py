"""Losses and intervals, compared with the true distribution; and the decision threshold."""

import numpy as np
import pytest
from scipy.stats import gamma
from sklearn.linear_model import Ridge

from neural_ensembles import NCLRegressor, SelectiveEnsembleRegressor, load, save

ROW_COUNT = 3000


@pytest.fixture(scope="module")
def skewed_data():
    """Return X, a heteroscedastic gamma target, and its true distribution."""
    rng = np.random.default_rng(0)
    X = rng.uniform(-1, 1, (2 * ROW_COUNT, 2))
    distribution = gamma(1.5, scale=5 * np.exp(1.5 * X[:, 0] - X[:, 1] ** 2))
    return X, distribution.rvs(random_state=rng), distribution


@pytest.mark.parametrize(
    ("loss", "quantile"),
    [
        *((loss, None) for loss in ("squared_error", "poisson", "gamma", "tweedie")),
        ("absolute_error", 0.5),
        ("quantile", 0.9),
    ],
)
def test_each_loss_predicts_its_statistic(skewed_data, loss, quantile):
    X, y, distribution = skewed_data
    model = NCLRegressor(loss=loss, quantile=0.9, folds=3, random_state=0).fit(
        X[:ROW_COUNT], y[:ROW_COUNT]
    )
    ratio = model.predict(X) / (distribution.ppf(quantile) if quantile else distribution.mean())
    assert np.median(ratio) == pytest.approx(1, abs=0.08)
    assert np.median(np.abs(ratio - 1)) < 0.1


def test_intervals_have_nominal_coverage_and_follow_conditional_std(
    make_estimator, method, skewed_data, tmp_path
):
    X, y, distribution = skewed_data
    model = make_estimator(method).fit(X[:ROW_COUNT], y[:ROW_COUNT])
    calibration_count = len(model.model_.intervals.scores)
    # AdaBoost is calibrated by a second fit, and its fits have high variance.
    standard_errors = 4 if method == "boosted" else 3
    for coverage in (0.5, 0.9):
        low, high = model.predict_interval(X, coverage).T
        assert np.mean(distribution.cdf(high) - distribution.cdf(low)) == pytest.approx(
            coverage, abs=standard_errors * (coverage * (1 - coverage) / calibration_count) ** 0.5
        )
    assert low.min() >= 0
    assert np.corrcoef(high - low, distribution.std())[0, 1] > 0.85
    save(model, tmp_path / "model")
    assert (load(tmp_path / "model").predict_interval(X) == model.predict_interval(X)).all()


def test_interval_width_follows_column_that_affects_only_variance():
    rng = np.random.default_rng(0)
    X = rng.random((ROW_COUNT, 2))
    y = X[:, 0] + rng.normal(size=ROW_COUNT) * np.where(X[:, 1] > 0.5, 1, 0.2)
    model = NCLRegressor(folds=3, random_state=0).fit(X, y)
    low_noise_width, high_noise_width = np.diff(model.predict_interval([[0.5, 0.2], [0.5, 0.8]]))
    assert high_noise_width > 3 * low_noise_width


def test_external_estimators_get_intervals_and_nonnegative_predictions(skewed_data):
    X, y, distribution = skewed_data
    model = SelectiveEnsembleRegressor(estimator=Ridge(), members=3, random_state=0)
    low, high = model.fit(X[:ROW_COUNT], y[:ROW_COUNT]).predict_interval(X).T
    assert np.mean(distribution.cdf(high) - distribution.cdf(low)) == pytest.approx(0.9, abs=0.04)
    assert model.predict(X).min() == 0 < -Ridge().fit(X, y).predict(X).min()


def test_unsupported_coverage_raises_value_error(make_estimator, linear_data):
    model = make_estimator().fit(*linear_data)
    assert model.predict_interval(linear_data[0], 0.99).shape == (200, 2)
    with pytest.raises(ValueError, match="needs 399 held-out rows, and this model has 200"):
        model.predict_interval(linear_data[0], 0.995)
    with pytest.raises(ValueError, match="between 0 and 1, not 90"):
        model.predict_interval(linear_data[0], 90)


def test_refit_discards_previous_fitted_state(make_estimator, linear_data):
    X, y = linear_data[0], np.sin(3 * linear_data[1])
    model = make_estimator().fit(X, y)
    model.study_ = {"target": "old"}
    before = np.diff(model.predict_interval(X)).mean()
    after = np.diff(model.fit(X, 1000 * y).predict_interval(X)).mean()
    assert after == pytest.approx(1000 * before, rel=0.3)
    assert not hasattr(model, "study_")


@pytest.mark.parametrize(
    ("settings", "y", "message"),
    [
        ({"loss": "poisson"}, [1, -2] * 100, "no negative y, but y holds -2"),
        ({"loss": "gamma"}, [1, 0] * 100, "above 0"),
        ({"loss": "mae"}, [1, 0] * 100, "loss must be one of"),
        ({"loss": "quantile", "quantile": 90}, [1, 0] * 100, "quantile must be"),
        ({"loss": "tweedie", "power": 3}, [1, 0] * 100, "power must be"),
    ],
)
def test_invalid_loss_or_target_raises_value_error(
    make_estimator, linear_data, settings, y, message
):
    with pytest.raises(ValueError, match=message):
        make_estimator(**settings).fit(linear_data[0], y)


@pytest.mark.parametrize("period_count", [2, 3, 4])
def test_few_distinct_times_suffice(make_estimator, method, linear_data, period_count):
    model = make_estimator(method).fit(*linear_data, times=np.arange(200) % period_count)
    assert model.predict_interval(linear_data[0], 0.8).shape == (200, 2)


def test_predictions_are_constant_beyond_training_range(make_estimator, linear_data):
    X, y = linear_data
    model = make_estimator().fit(X, y + X[:, 0] ** 2)
    edge, beyond = model.predict([[X[:, 0].max() + step, 0, 0] for step in (0.1, 0.5)])
    assert beyond == edge


@pytest.mark.parametrize("split", ["rows", "times", "validation"])
def test_recipe_selection_drops_unsuitable_recipe(split):
    rng = np.random.default_rng(0)
    X = rng.random((1500, 2))
    y = (X[:, 0] * 20 // 1 % 2) + rng.normal(0, 0.1, 1500)  # a square wave, which needs bins
    arguments = {
        "times": {"times": np.arange(1500)},
        "validation": {"validation": (X[:300], y[:300])},
    }
    model = NCLRegressor(recipes=3, folds=2, bins=60, random_state=0)
    model.fit(X, y, **arguments.get(split, {}))
    assert "smooth" not in model.recipes_
    assert len(model.model_.ensemble) == 4 * len(model.recipes_)


def test_poisson_total_is_calibrated_for_heavy_tailed_target():
    rng = np.random.default_rng(1)
    X = rng.normal(size=(8000, 5))
    y = (rng.random(8000) < 0.05) * rng.lognormal(1.5 * X[:, 0], 1.5)
    model = NCLRegressor(loss="poisson", random_state=0).fit(X, y)
    assert model.predict(X).sum() == pytest.approx(y.sum(), rel=0.08)


def test_threshold_of_loaded_model_changes_decisions_only(
    make_estimator, method, linear_data, tmp_path
):
    X, y = linear_data
    labels = np.where(y + np.random.default_rng(1).normal(size=len(y)) > 0, "good", "bad")
    model = make_estimator(method, True, pos_label="bad")
    save(model.set_params(**{model.threshold_parameter: 0.3}).fit(X, labels), tmp_path / "model")
    loaded, probabilities = load(tmp_path / "model"), model.predict_proba(X)
    assert ((loaded.predict(X) == "bad") == (probabilities[:, 0] >= 0.3)).all()
    for threshold in (0, probabilities[0, 1], 1):
        loaded.set_params(pos_label=None, **{model.threshold_parameter: threshold})
        assert ((loaded.predict(X) == "good") == (probabilities[:, 1] >= threshold)).all()
    assert (loaded.predict_proba(X) == probabilities).all()


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        (
            {"threshold": 20, "pos_label": 1},
            r"threshold must be a probability, in \[0, 1\], not 20",
        ),
        ({"threshold": 0.2}, "threshold=0.2 requires pos_label, since y has 3 classes"),
        ({"threshold": 0.2, "pos_label": "1"}, r"pos_label must be one of \[0, 1, 2\], not '1'"),
    ],
)
def test_invalid_threshold_raises_in_fit_and_predict(
    make_estimator, linear_data, settings, message
):
    X, labels = linear_data[0], np.arange(200) % 3
    model = make_estimator(is_classification=True).fit(X, labels).set_params(**settings)
    with pytest.raises(ValueError, match=message):
        model.predict(X)
    with pytest.raises(ValueError, match=message):
        model.fit(X, labels)
