"""The NCL defaults on synthetic tables that are hard for a plain multilayer perceptron."""

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.metrics import log_loss

from neural_ensembles import NCLClassifier, NCLRegressor, load, save
from neural_ensembles.ensembles.ncl import CrossValidatedNCL
from neural_ensembles.preprocessing.drift import WildTargetWarning, find_outlier_targets

pytestmark = pytest.mark.filterwarnings("ignore::neural_ensembles.UnlikeTrainingWarning")


@pytest.fixture
def rng():
    return np.random.default_rng(3)


def fit_regressor(X, y, **arguments):
    return NCLRegressor(folds=4, random_state=0).fit(X, y, **arguments)


def compute_rmse(model, X, expected):
    return np.sqrt(np.mean((model.predict(X) - expected) ** 2))


def test_linear_trend_is_fitted_in_skewed_tail(rng):
    X = rng.lognormal(0, [2, 0.3, 0.3], (800, 3))
    expected = 2 * X[:, 0] - X[:, 1]
    model = fit_regressor(X, expected + rng.normal(size=800))
    assert compute_rmse(model, X, expected) < 0.4


def test_sparse_signal_is_recovered_with_more_columns_than_rows(rng):
    X = rng.normal(size=(400, 1000))
    expected = X[:, :3] @ [3, -2, 2]
    assert (
        fit_regressor(X[:100], expected[:100] + rng.normal(size=100)).score(X[100:], expected[100:])
        > 0.85
    )
    model = NCLClassifier(folds=4, random_state=0).fit(X[:100], expected[:100] > 0)
    assert model.score(X[100:], expected[100:] > 0) > 0.75


def test_high_cardinality_levels_and_free_text_are_learned_and_saved(rng, tmp_path):
    shop = rng.integers(1000, size=6000)
    words = rng.choice([a + b + "e" for a in "bcdfghlmnprstvw" for b in "aeiouyrlw"], (6000, 8))
    X = pd.DataFrame({"shop": [f"s{s}" for s in shop], "note": [" ".join(w) for w in words]})
    expected = rng.normal(size=1000)[shop] + 4 * (words == "toe").any(axis=1)
    model = fit_regressor(X[:5000], expected[:5000] + rng.normal(0, 0.3, 5000))
    assert model.score(X[5000:], expected[5000:]) > 0.75
    save(model, tmp_path / "model")
    assert (load(tmp_path / "model").predict(X[5000:]) == model.predict(X[5000:])).all()


def test_group_identifier_gets_no_target_encoding(rng):
    patient = np.repeat(np.arange(300), 4)
    X = pd.DataFrame({"patient": [f"p{p}" for p in patient], "pulse": rng.normal(size=1200)})
    y = rng.normal(size=300)[patient]
    assert fit_regressor(X, y).model_.encoder.encodings
    assert not fit_regressor(X, y, groups=patient).model_.encoder.encodings


@pytest.mark.parametrize(
    ("outlier_indices", "value"), [([7], 1e7), ([7], -900), ([3, 4, 5, 6, 7], 99999)]
)
def test_outliers_are_reported_and_do_not_shift_median(rng, outlier_indices, value):
    X = rng.normal(size=(600, 3))
    expected = 10 * np.abs(X[:, 0])
    y = expected + rng.normal(size=600)
    y[outlier_indices] = value
    with pytest.warns(WildTargetWarning, match=r"y\[7\]"):
        model = NCLRegressor(loss="absolute_error", folds=4, random_state=0).fit(X, y)
    assert compute_rmse(model, X, expected) < 1
    assert np.median(np.diff(model.predict_interval(X))) < 5


def test_heavy_tails_rare_events_and_large_clusters_are_not_outliers(rng):
    bimodal = np.append(rng.normal(10, 1, 3000), rng.normal(1000, 10, 12))
    for y in rng.lognormal(0, 1.5, 2000), np.eye(500)[0], rng.poisson(0.1, 2000), bimodal:
        assert not len(find_outlier_targets(y))


def test_panel_forecast_with_times_is_as_accurate_as_without(rng):
    step, store = np.divmod(np.arange(60 * 25), 25)
    X = pd.DataFrame({"store": [f"s{s}" for s in store], "step": step, "month": step % 12})
    expected = rng.lognormal(3, 1, 25)[store] * (1.5 + np.cos(step * np.pi / 6) / 2)
    y, is_past = expected * rng.lognormal(0, 0.1, len(X)), step < 50
    temporal, shuffled = (
        fit_regressor(X[is_past], y[is_past], times=step[is_past]),
        fit_regressor(X[is_past], y[is_past]),
    )
    assert compute_rmse(temporal, X[~is_past], y[~is_past]) < 1.2 * compute_rmse(
        shuffled, X[~is_past], y[~is_past]
    )
    low, high = temporal.predict_interval(X[~is_past]).T
    assert np.mean((low <= y[~is_past]) & (y[~is_past] <= high)) > 0.83


def test_unseen_level_is_predicted_near_global_mean(rng):
    town = np.arange(4000) % 40
    X = pd.DataFrame({"town": [f"t{t}" for t in town], "area": rng.normal(size=4000)})
    y = rng.normal(size=40)[town] + rng.normal(0, 0.2, 4000)
    unseen = pd.DataFrame({"town": ["new"], "area": [0.0]})
    assert fit_regressor(X, y).predict(unseen)[0] == pytest.approx(y.mean(), abs=0.4)


def get_hidden(model):
    return model.model_.ensemble.networks.architecture.widths[1:-1]


def make_low_noise_data(rng, row_count):
    X = rng.uniform(-1, 1, (row_count, 4))
    return X, np.sin(6 * X @ rng.normal(size=(4, 3))).sum(axis=1) + rng.normal(0, 0.02, row_count)


def test_low_noise_table_gets_wide_networks_with_lower_error(rng, tmp_path):
    X, y = make_low_noise_data(rng, 7000)
    model = NCLRegressor(folds=4, members=1, random_state=0).fit(X[:5000], y[:5000])
    narrow = clone(model).set_params(hidden=(32, 32)).fit(X[:5000], y[:5000])
    X, y = X[5000:], y[5000:]
    assert (get_hidden(model), len(model.model_.ensemble)) == ((96, 96, 96), 3)
    assert get_hidden(narrow) == (32, 32)
    assert compute_rmse(model, X, y) < 0.7 * compute_rmse(narrow, X, y)
    low, high = model.predict_interval(X).T
    assert 0.87 < np.mean((low <= y) & (y <= high)) < 0.99
    save(model, tmp_path / "model")
    assert (load(tmp_path / "model").predict(X) == model.predict(X)).all()


@pytest.mark.parametrize("loss", ["squared_error", "poisson"])
def test_noisy_table_trains_no_wide_networks(rng, monkeypatch, loss):
    monkeypatch.delattr(CrossValidatedNCL, "widen_networks")
    X = rng.uniform(-1, 1, (5000, 3))
    y = rng.poisson(np.exp(1 + np.sin(4 * X[:, 0] * X[:, 1]) / 2))
    model = NCLRegressor(loss=loss, folds=1, random_state=0).fit(X, y)
    narrow = clone(model).set_params(hidden=(32, 32)).fit(X, y)
    assert (model.predict(X) == narrow.predict(X)).all()


def test_separable_classes_get_sharper_probabilities_and_noisy_ones_do_not(rng, monkeypatch):
    labels = rng.integers(6, size=1200)
    X = 5 * np.eye(6)[labels] + rng.normal(size=(1200, 6))
    noisy_labels = np.where(rng.random(1200) < 0.4, rng.integers(6, size=1200), labels)

    def compute_test_loss(y):
        model = NCLClassifier(folds=3, random_state=0).fit(X[:400], y[:400])
        return log_loss(y[400:], model.predict_proba(X[400:]))

    clean_loss, noisy_loss = compute_test_loss(labels), compute_test_loss(noisy_labels)
    monkeypatch.setattr(CrossValidatedNCL, "evaluate_logit_scales", lambda *_: np.arange(2))
    assert clean_loss < 0.7 * compute_test_loss(labels)
    assert noisy_loss < 1.01 * compute_test_loss(noisy_labels)


def test_large_table_stops_on_plateau_with_little_loss_of_accuracy(rng, monkeypatch):
    X = rng.uniform(-1, 1, (4000, 3))
    y = np.sin(4 * X[:, 0] * X[:, 1]) + rng.normal(0, 0.4, 4000)
    model = NCLRegressor(folds=1, members=1, learning_rate=0.002, random_state=0)
    full = model.fit(X, y).curves_.validation_loss
    monkeypatch.setattr("neural_ensembles.estimators.ncl.MIN_ROWS_FOR_TOLERANCE", 4000)
    stopped = model.fit(X, y).curves_.validation_loss
    assert len(stopped) < len(full)
    assert stopped.equals(full[: len(stopped)])
    assert stopped.min() < 1.01 * full.min()
