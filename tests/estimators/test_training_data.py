"""Calibration of totals, quantiles, probabilities and intervals, and memory with many classes."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from neural_ensembles import NCLClassifier, NCLRegressor, load, save
from neural_ensembles.preprocessing.drift import WildTargetWarning

pytestmark = pytest.mark.filterwarnings("ignore::neural_ensembles.UnlikeTrainingWarning")


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def fit_regressor(*arguments, loss="squared_error", quantile=0.5, **keywords):
    model = NCLRegressor(loss=loss, quantile=quantile, folds=3, random_state=0)
    return model.fit(*arguments, **keywords)


def make_split_arguments(split, X, y, weights):
    return {
        "rows": {},
        "times": {"times": np.arange(len(y))},
        "groups": {"groups": np.arange(len(y)) % 40},
        "validation": {"validation": (X[:200], y[:200], weights[:200])},
    }[split]


def compute_coverage(model, X, y):
    low, high = model.predict_interval(X).T
    return np.mean((low <= y) & (y <= high))


@pytest.mark.parametrize("split", ["rows", "times", "groups", "validation"])
@pytest.mark.parametrize("loss", ["squared_error", "poisson", "tweedie", "gamma"])
def test_weighted_total_matches_training_total(make_estimator, rng, loss, split):
    X, weights = rng.normal(size=(600, 3)), rng.lognormal(size=600)
    y = rng.lognormal(X[:, 0], 1.2) * ((X[:, 1] > 0.5) | (loss == "gamma"))
    model = make_estimator(loss=loss).fit(
        X, y, weights, **make_split_arguments(split, X, y, weights)
    )
    assert weights @ model.predict(X) == pytest.approx(weights @ y, rel=1e-3)
    assert model.model_.mean_prediction == pytest.approx(np.average(y, weights=weights), rel=1e-3)


@pytest.mark.parametrize("loss", ["squared_error", "tweedie"])
def test_outlier_claims_are_reported_and_included_in_total(make_estimator, method, rng, loss):
    X = rng.normal(size=(800, 2))
    y = rng.exponential(100, 800)
    y[[5, 300, 600]] = 50_000
    with pytest.warns(WildTargetWarning, match=r"y\[5\] = 50000"):
        model = make_estimator(method, loss=loss).fit(X, y)
    assert model.predict(X).sum() == pytest.approx(y.sum(), rel=1e-3)


@pytest.mark.parametrize(
    ("loss", "elasticity", "sign"), [("gamma", 1, 1), ("poisson", 0.7, -1), ("tweedie", -0.8, 1)]
)
def test_log_link_follows_power_law_of_skewed_input(rng, loss, elasticity, sign, tmp_path):
    size, age = rng.lognormal(5, 1.8, 3000), rng.normal(size=3000)
    X = np.column_stack([sign * size, age])
    expected = size**elasticity * np.exp(0.3 * age)
    model = fit_regressor(X[:1000], expected[:1000] * rng.gamma(25, 1 / 25, 1000), loss=loss)
    is_test = (np.arange(3000) >= 1000) & (size < size[:1000].max()) & (size > size[:1000].min())
    predicted = model.predict(X[is_test])
    assert predicted.sum() == pytest.approx(expected[is_test].sum(), rel=0.06)
    assert np.abs(np.log(predicted / expected[is_test])).max() < 0.7
    save(model, tmp_path / "model")
    assert (load(tmp_path / "model").predict(X[is_test]) == predicted).all()


@pytest.mark.parametrize("split", ["rows", "times", "validation"])
@pytest.mark.parametrize("method", ["ncl", "selective"])
def test_class_probabilities_sum_to_weighted_counts(make_estimator, method, rng, split):
    X, weights = rng.normal(size=(900, 3)), rng.lognormal(0, 0.5, 900)
    y = np.digitize(X[:, 0] + rng.normal(size=900), [0, 3])
    model = make_estimator(method, True).fit(
        X, y, weights, **make_split_arguments(split, X, y, weights)
    )
    assert_allclose(weights @ model.predict_proba(X), np.bincount(y, weights), rtol=0.02)


def test_rare_class_is_not_overestimated_on_new_rows(rng):
    X = rng.normal(size=(20_000, 3))
    y = np.arange(20_000) % 100 == 0
    model = NCLClassifier(folds=3, random_state=0).fit(X[:600], y[:600])
    assert model.predict_proba(X[600:])[:, 1].mean() == pytest.approx(0.01, rel=0.15)


@pytest.mark.parametrize("split", ["rows", "times", "validation"])
@pytest.mark.parametrize("quantile", [0.05, 0.9])
def test_quantile_covers_its_fraction_of_new_rows(rng, quantile, split):
    fractions = []
    for _ in range(4):
        X = rng.normal(size=(2500, 12))
        y = X[:, 0] * X[:, 1] + rng.normal(0, np.exp(X[:, 2] / 2))
        arguments = make_split_arguments(split, X[300:600], y[300:600], np.ones(300))
        model = NCLRegressor(loss="quantile", quantile=quantile, random_state=0)
        model.fit(X[:300], y[:300], **arguments)
        fractions.append(np.mean(y[600:] <= model.predict(X[600:])))
    assert np.mean(fractions) == pytest.approx(quantile, abs=0.025)


def test_quantile_and_intervals_describe_the_weighted_population(rng):
    X = rng.normal(size=(12_000, 2))
    y = X[:, 0] + rng.standard_t(4, 12_000)
    sampling_rates = np.where(np.abs(y - X[:, 0]) > 1, 0.15, 0.6)
    is_sampled = (rng.random(12_000) < sampling_rates) & (np.arange(12_000) < 4000)
    sample = X[is_sampled], y[is_sampled], 1 / sampling_rates[is_sampled]
    model = fit_regressor(*sample, loss="quantile", quantile=0.8)
    assert np.mean(y[4000:] <= model.predict(X[4000:])) == pytest.approx(0.8, abs=0.03)
    assert compute_coverage(model, X[4000:], y[4000:]) == pytest.approx(0.9, abs=0.03)


@pytest.mark.parametrize(("loss", "sign"), [("tweedie", 1), ("squared_error", -1)])
def test_intervals_with_many_zeros_cover_at_every_risk(rng, loss, sign):
    X = rng.normal(size=(12_000, 2))
    risk = 1 / (1 + np.exp(3.5 - 1.5 * X[:, 0]))
    y = sign * (rng.random(12_000) < risk) * rng.lognormal(7, 0.7, 12_000)
    model = fit_regressor(X[:4000], y[:4000], loss=loss)
    for low, high in [(0, 0.05), (0.05, 0.2), (0.2, 1)]:
        mask = (np.arange(12_000) >= 4000) & (low < risk) & (risk <= high)
        assert compute_coverage(model, X[mask], y[mask]) > 0.85


def test_intervals_exclude_zero_where_it_never_occurs(rng):
    X = pd.DataFrame({"is_open": rng.random(3000) < 0.6, "size": rng.random(3000)})
    y = (X.is_open * (100 + 50 * X["size"] + rng.normal(0, 5, 3000))).to_numpy()
    model = fit_regressor(X[:1500], y[:1500])
    assert np.quantile(model.predict_interval(X[X.is_open])[:, 0], 0.01) > 70
    is_test = X.is_open & (X.index >= 1500)
    assert compute_coverage(model, X[is_test], y[is_test]) == pytest.approx(0.9, abs=0.04)


def test_many_classes_are_calibrated_in_bounded_memory(rng, monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "1")  # each thread has a fixed amount of scratch memory
    y = rng.integers(400, size=10_000)
    X = np.column_stack([y // 20, y % 20]) + rng.normal(0, 0.3, (len(y), 2))
    model = NCLClassifier(epochs=2, folds=1, random_state=0).fit(X[:50], y[:50] % 3)  # compiles
    tracemalloc.start()
    model.fit(X, y)
    _, peak_bytes = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak_bytes < 16 * len(y) * 400
    probabilities = model.predict_proba(X)
    assert_allclose(probabilities.sum(axis=0), np.bincount(y), rtol=0.02)
    assert_allclose(model.model_.mean_prediction, probabilities.mean(axis=0), rtol=1e-4)
