"""Parameters, holdout splits and fitted attributes."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from neural_ensembles import NCLRegressor, SelectiveEnsembleClassifier
from neural_ensembles.ensembles.training import NetworkTrainer
from neural_ensembles.networks.losses import SquaredError


@pytest.fixture
def training_splits(monkeypatch):
    """Record each ensemble's training targets and early-stopping targets."""
    splits, train = [], NetworkTrainer.train

    def record_split(self, sample, training, validation, *arguments):
        y = sample.Y[:, 0]
        if sample.loss == SquaredError():  # excludes the intervals' scale model
            splits.extend((y[a > 0], y[b > 0]) for a, b in zip(training, validation, strict=True))
        return train(self, sample, training, validation, *arguments)

    monkeypatch.setattr(NetworkTrainer, "train", record_split)
    return splits


def test_defaults_learn_mixed_table(house_data):
    X, y = house_data
    assert NCLRegressor(random_state=0).fit(X[:300], y[:300]).score(X[300:], y[300:]) > 0.9
    labels = np.where(y > np.median(y), "expensive", "cheap")
    model = SelectiveEnsembleClassifier(random_state=0).fit(X[:300], labels[:300])
    assert model.score(X[300:], labels[300:]) > 0.85


@pytest.mark.parametrize("solver", ["scg", "adam"])
@pytest.mark.parametrize("activation", ["relu", "silu", "tanh"])
def test_deep_network_learns_xor(make_estimator, solver, activation):
    X = np.random.default_rng(0).uniform(-1, 1, (500, 2))
    y = X[:, 0] * X[:, 1] > 0
    settings = {"hidden": (16, 12, 8), "solver": solver, "activation": activation, "epochs": 150}
    model = make_estimator(is_classification=True, **settings).fit(X[:400], y[:400])
    assert model.model_.ensemble.networks.architecture.widths == (2, 16, 12, 8, 2)
    assert model.score(X[400:], y[400:]) > 0.9


def test_adam_schedules_all_requested_epochs(make_estimator):
    solver = make_estimator(solver="adam", epochs=10**6)._make_solver(input_signs=())
    assert solver.min_steps <= solver.epochs == 10**6 <= solver.max_steps


@pytest.mark.parametrize("lam", ["auto", "evolve"])
def test_selected_lambda_minimizes_validation_loss(make_estimator, linear_data, lam):
    model = make_estimator(lam=lam).fit(*linear_data)
    history = model.search_history_
    assert history.lam.nunique() > 1
    assert model.lam_ == history.lam[history.validation_loss.idxmin()]


@pytest.mark.parametrize("method", ["ncl", "bagged", "boosted"])
@pytest.mark.parametrize("solver", ["scg", "adam"])
def test_validation_rows_control_early_stopping(make_estimator, method, solver, linear_data):
    X = linear_data[0]
    y = X[:, 0] * X[:, 1]  # which the linear path cannot fit
    consistent, negated = (
        make_estimator(method, solver=solver, epochs=300).fit(
            X[50:], y[50:], validation=(X[:50], sign * y[:50])
        )
        for sign in (1, -1)
    )
    assert consistent.score(X, y) > 0.8 > 0.6 > negated.score(X, y)


def test_validation_curve_is_loss_on_validation_rows(make_estimator, linear_data, monkeypatch):
    monkeypatch.setattr(SquaredError, "fit_shift", lambda *_: np.zeros(1))  # disables calibration
    X, y = linear_data[0], np.sin(2 * linear_data[1])
    model = make_estimator(folds=1).fit(X[50:], y[50:], validation=(X[:50], y[:50]))
    loss = np.mean((model.predict(X[:50]) - y[:50]) ** 2) / 2 / model.model_.target_scale**2
    assert model.curves_.validation_loss.min() == pytest.approx(loss, rel=1e-3)


def test_training_and_early_stopping_groups_are_disjoint(
    make_estimator, method, linear_data, training_splits
):
    groups = np.arange(200) % 25
    make_estimator(method).fit(linear_data[0], groups, groups=[f"farm {group}" for group in groups])
    assert training_splits
    for training_y, validation_y in training_splits:
        assert len(validation_y) and not set(training_y) & set(validation_y)


@pytest.mark.parametrize(
    "convert_times", [np.asarray, lambda t: t.tz_localize("UTC"), lambda t: t.map(str)]
)
def test_latest_rows_select_lambda_and_then_all_rows_train(
    make_estimator, linear_data, training_splits, convert_times
):
    days = np.random.default_rng(0).permutation(200) // 2
    make_estimator(lam="auto").fit(
        linear_data[0], days, times=convert_times(pd.to_datetime(days, unit="D"))
    )
    for training_y, validation_y in training_splits[:3]:
        assert training_y.max() < validation_y.min()
    assert (
        len(np.unique(np.concatenate([training_y for training_y, _ in training_splits[3:5]])))
        == 100
    )


def test_level_only_in_latest_rows_is_learned(make_estimator, method):
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"day": np.arange(500), "shop": rng.choice(list("abcd"), 500)})
    X.loc[480:, "shop"] = "new"
    y = 100 * (X.shop == "new") + rng.normal(size=500)
    model = make_estimator(method).fit(X, y, times=X.day)
    assert model.predict(X[480:]).mean() == pytest.approx(100, abs=10)


@pytest.mark.parametrize("solver", ["scg", "adam"])
@pytest.mark.parametrize("row_count", [2, 3, 5])
def test_fit_accepts_very_few_rows(
    make_estimator, method, is_classification, solver, row_count, linear_data, predict_outputs
):
    X = linear_data[0][:row_count]
    model = make_estimator(method, is_classification, solver=solver).fit(
        X, np.arange(row_count) % 2
    )
    assert np.isfinite(predict_outputs(model, X)).all()


def test_every_training_records_decreasing_learning_curve(
    make_estimator, method, is_classification, linear_data
):
    X, y = linear_data
    curves = (
        make_estimator(method, is_classification).fit(X, y > 0 if is_classification else y).curves_
    )
    assert list(curves) == ["training", "check", "training_loss", "validation_loss"]
    assert curves.training.nunique() == (2 if method == "ncl" else 3)
    for _, curve in curves.groupby("training"):
        assert list(curve.check) == list(range(len(curve)))
        assert curve.training_loss.iloc[-1] < curve.training_loss.iloc[0]
        assert curve.validation_loss.notna().all()


def test_progress_bar_requires_verbose(make_estimator, method, linear_data, capsys):
    make_estimator(method).fit(*linear_data)
    assert capsys.readouterr() == ("", "")
    make_estimator(method, verbose=True).fit(*linear_data)
    assert ("2/2" if method == "ncl" else "3/3") in capsys.readouterr().err


@pytest.mark.parametrize("solver", ["scg", "adam"])
def test_predictions_depend_on_seed_but_not_thread_count(
    make_estimator, method, solver, linear_data, monkeypatch
):
    def fit_predict(thread_count, seed):
        monkeypatch.setenv("OMP_NUM_THREADS", thread_count)
        search = {"lam": "auto", "folds": 3} if method == "ncl" else {}
        model = make_estimator(method, solver=solver, random_state=seed, **search).fit(*linear_data)
        return model.predict(np.tile(linear_data[0], (50, 1)))

    expected = fit_predict("1", 0)
    assert_array_equal(fit_predict("3", 0), expected)
    assert (fit_predict("1", 1) != expected).any()


def test_interrupted_fit_leaves_estimator_unchanged(
    make_estimator, method, linear_data, house_data, monkeypatch
):
    def raise_interrupt(*_):
        raise KeyboardInterrupt

    X, y = linear_data
    fitted, unfitted = make_estimator(method, True).fit(X, y > 0), make_estimator(method, True)
    monkeypatch.setattr(NetworkTrainer, "train", raise_interrupt)
    for model in (fitted, unfitted):
        before = dict(vars(model))
        with pytest.raises(KeyboardInterrupt):
            model.fit(house_data[0], house_data[0].roof)
        assert vars(model).keys() == before.keys()
        assert all(value is before[name] for name, value in vars(model).items())


def test_refit_removes_previous_feature_names(make_estimator, linear_data, house_data):
    model = make_estimator().fit(*house_data).fit(*linear_data)
    assert model.n_features_in_ == 3
    assert not hasattr(model, "feature_names_in_")


@pytest.mark.parametrize(
    "method, name, value",
    [
        ("ncl", "members", 0),
        ("ncl", "hidden", (8, 0)),
        ("ncl", "hidden", 10**9),
        ("ncl", "hidden", "wide"),
        ("ncl", "activation", "sine"),
        ("ncl", "bins", -1),
        ("ncl", "solver", "sgd"),
        ("ncl", "epochs", 2.5),
        ("ncl", "learning_rate", 0),
        ("ncl", "weight_decay", float("nan")),
        ("ncl", "lam", 1.5),
        ("ncl", "min_rows", 0),
        ("selective", "min_rows", 2.5),
        ("selective", "search", ["cuckoo"]),
        ("selective", "evaluations", 5),
        ("selective", "threshold", 2),
        ("selective", "selection_share", 1),
        ("selective", "estimator", "tree"),
        ("selective", "pool", []),
    ],
)
def test_invalid_parameter_is_named_in_error(make_estimator, linear_data, method, name, value):
    with pytest.raises(ValueError, match=f"^{name} must be"):
        make_estimator(method, **{name: value}).fit(*linear_data)
