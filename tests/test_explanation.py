"""`explain`, against the definition of Shapley values and against known effects."""

from itertools import permutations
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.linear_model import Ridge

from neural_ensembles import FlowRegressor, explain, explanation, load, save
from neural_ensembles.estimators.training_data import make_synthetic_rows
from neural_ensembles.explanation import compute_shapley_values

SAVED_DIRECTORY = Path(__file__).parent / "storage/saved"
pytestmark = pytest.mark.filterwarnings("ignore:Left out of the model")


def compute_reference_values(predict, row, background):
    """Average each column's marginal contribution over all permutations of the columns."""
    effects = pd.Series(0.0, background.columns)
    orderings = list(permutations(background.columns))
    for order in orderings:
        mixed = background.copy()
        for name in order:
            before = predict(mixed).mean()
            mixed[name] = row[name]
            effects[name] += predict(mixed).mean() - before
    return effects / len(orderings)


def test_few_columns_get_exact_shapley_values(make_estimator, house_data, is_classification):
    X, price = house_data[0][["area", "town", "sold"]], house_data[1]
    model = make_estimator(is_classification=is_classification).fit(
        X, price > np.median(price) if is_classification else price**2
    )
    predict = (lambda X: model.predict_proba(X)[:, 1]) if is_classification else model.predict
    actual = explain(model, X[:1], background=X[10:30])
    assert_allclose(
        actual.iloc[0], compute_reference_values(predict, X.iloc[0], X[10:30]), rtol=1e-6
    )
    assert actual.attrs["usual"] == pytest.approx(predict(X[10:30]).mean())


def test_default_background_recovers_additive_effects(make_estimator):
    rng = np.random.default_rng(0)
    X = pd.DataFrame(rng.uniform(-1, 1, (1000, 7))).assign(kind=rng.choice(list("abcde"), 1000))
    expected = pd.DataFrame(0.0, X.index, X.columns)
    expected[0], expected[1], expected["kind"] = 3 * X[0], 2 * X[1] ** 2, 2.0 * (X.kind == "a")
    model = make_estimator(epochs=100, bins=6).fit(X, expected.sum(axis=1))
    actual = explain(model, X[:50], evaluations=100)
    assert list(actual.columns) == list(X.columns)
    assert_allclose(actual, (expected - expected.mean())[:50], atol=0.15)


def test_estimates_converge_to_exact_values():
    rows, background = np.random.default_rng(0).normal(size=(2, 8, 20))

    def compute_error(function, evaluations):
        exact = compute_shapley_values(function, rows, background, 20 * 2**8)
        actual = compute_shapley_values(function, rows, background, evaluations)
        assert_allclose(actual.sum(axis=0), function(rows) - function(background).mean())
        return np.abs(actual - exact).mean() / np.abs(exact).mean()

    def predict_interactions(table):
        return np.tanh(table[:4].sum(axis=0)) * table[4] + table[5:].max(axis=0)

    assert compute_error(lambda table: np.exp(table).sum(axis=0), 1) < 1e-12
    assert compute_error(lambda table: table[0] * table[1] + table[2], 20 * 18) < 1e-12
    assert compute_error(predict_interactions, 4000) < compute_error(predict_interactions, 50) / 4


def test_batching_coalitions_does_not_change_values(monkeypatch):
    rows, background = np.random.default_rng(0).normal(size=(2, 6, 3))
    expected = compute_shapley_values(lambda table: table.prod(axis=0), rows, background, 100)
    monkeypatch.setattr(explanation, "MAX_BATCH_CELLS", 30)
    assert_array_equal(
        compute_shapley_values(lambda t: t.prod(axis=0), rows, background, 100), expected
    )


def test_loaded_model_explains_single_row_as_in_batch(make_estimator, house_data, method, tmp_path):
    X, price = house_data
    model = make_estimator(method, loss="gamma").fit(X, price)
    actual = explain(model, X[5:25].iloc[:, ::-1], evaluations=60)
    assert_allclose(actual.sum(axis=1) + actual.attrs["usual"], model.predict(X[5:25]))
    assert list(actual.columns) == list(X.columns)
    assert (actual["id"] == 0).all()
    assert actual.attrs["usual"] == pytest.approx(price.mean(), rel=0.03)
    save(model, tmp_path / "model")
    single_row = explain(load(tmp_path / "model"), X[9:10], evaluations=60)
    pd.testing.assert_frame_equal(single_row, actual.loc[[9]], check_exact=True)
    assert explain(model, X[:0]).shape == (0, X.shape[1])


def test_free_text_gets_its_contribution(make_estimator):
    rng = np.random.default_rng(0)
    words = rng.choice(["good", *(f"wor{c}" for c in "abcdefghijklmnopqrstuvwxyz")], (400, 8))
    X = pd.DataFrame({"review": [" ".join(row) for row in words], "noise": rng.random(400)})
    is_positive = (words == "good").any(axis=1)
    model = make_estimator().fit(X, 1.0 * is_positive)
    actual = explain(model, X[:40])
    assert_allclose(actual.sum(axis=1) + actual.attrs["usual"], model.predict(X[:40]), atol=1e-9)
    assert actual.noise.abs().mean() < 0.1 * actual.review.abs().mean()
    assert actual.review[is_positive[:40]].min() > actual.review[~is_positive[:40]].max()


def test_label_selects_explained_class(make_estimator, linear_data):
    X, y = linear_data
    model = make_estimator(is_classification=True).fit(
        X, np.array(["low", "mid", "top"])[np.digitize(y, [-1, 1])]
    )
    probabilities = model.predict_proba(X[:20])
    by_argmax = explain(model, X[:20])
    baselines = [by_argmax.attrs["usual"][label] for label in model.predict(X[:20])]
    assert_allclose(by_argmax.sum(axis=1) + baselines, probabilities.max(axis=1))
    by_label = explain(model, X[:20], label="low")
    assert_allclose(by_label.sum(axis=1) + by_label.attrs["usual"], probabilities[:, 0], atol=1e-12)
    model.set_params(pos_label="low")
    assert explain(model, X[:1]).attrs == by_label.attrs
    with pytest.raises(ValueError, match=r"one of \['low', 'mid', 'top'\], not 'high'"):
        explain(model, X, label="high")


def test_format_1_model_is_explained():
    rows = pd.read_csv(SAVED_DIRECTORY / "rows.csv", parse_dates=["sold"], encoding="utf-8")
    actual = explain(load(SAVED_DIRECTORY / "regressor.npz"), rows, evaluations=100)
    assert_allclose(actual.sum(axis=1) + actual.attrs["usual"], rows.price, rtol=1e-4)
    assert rows.price.quantile(0.25) < actual.attrs["usual"] < rows.price.quantile(0.75)
    assert actual.area.corr(rows.area) > 0.9


@pytest.mark.parametrize("row_count", [12, 64, 256])
def test_synthetic_rows_match_distribution_and_contain_no_training_value(row_count):
    rng = np.random.default_rng(0)
    table = rng.lognormal(size=(6, row_count))
    table[1] = 1 / table[0] * rng.uniform(0.8, 1.2, row_count)
    table[2, : row_count // 4] = np.nan
    values = dict(zip("abcdef", table, strict=True))
    synthetic = make_synthetic_rows(values, dict.fromkeys(values, "number"), min_rows=3)
    assert np.corrcoef(np.log(synthetic[:2]))[0, 1] < -0.9
    assert np.isnan(synthetic[2]).mean() == pytest.approx(0.25, abs=0.04)
    assert_allclose(np.nanmean(synthetic, axis=1), np.nanmean(table, axis=1), rtol=0.05)
    assert not np.isin(synthetic, table).any()


@pytest.mark.parametrize("target", ["skewed", "weighted", "rare class"])
def test_default_baseline_is_mean_training_prediction(make_estimator, predict_outputs, target):
    rng = np.random.default_rng(0)
    X = pd.DataFrame({"size": rng.lognormal(0, 1.8, 3000), "age": rng.normal(size=3000)})
    X = X.assign(noise=rng.normal(size=3000), constant=1.0)
    y = X["size"] * np.exp(X.age) * rng.gamma(10, 0.1, 3000)
    weights = rng.lognormal(X.age) if target == "weighted" else None
    if target == "rare class":
        model = make_estimator(is_classification=True).fit(X, y > y.quantile(0.99))
    else:
        model = make_estimator(loss="gamma").fit(X, y, weights)
    predicted = predict_outputs(model, X).reshape(len(X), -1)[:, -1]
    contributions = explain(model, X[:20])
    expected = np.average(predicted, weights=weights)
    assert contributions.attrs["usual"] == pytest.approx(expected, rel=1e-3)
    assert_allclose(
        contributions.sum(axis=1) + contributions.attrs["usual"], predicted[:20], atol=1e-9
    )
    assert_allclose(contributions.constant, 0, atol=1e-9)
    if weights is None:
        reference = explain(model, X[:20], background=X).to_numpy()
        assert np.abs(contributions.to_numpy() - reference).sum() < 0.3 * np.abs(reference).sum()


def test_invalid_arguments_raise_specific_errors(make_estimator, linear_data):
    X, y = linear_data
    model = make_estimator().fit(X, y)
    cases = {
        "not fitted": lambda: explain(make_estimator(), X),
        "A Ridge cannot be explained": lambda: explain(Ridge().fit(X, y), X),
        "members are Ridge": lambda: explain(
            make_estimator("selective", estimator=Ridge()).fit(X, y), X
        ),
        "flows of other pairs": lambda: explain(FlowRegressor(), X),
        "label=1 requires a classifier": lambda: explain(model, X, label=1),
        "evaluations must be": lambda: explain(model, X, evaluations=0),
        "at least one row": lambda: explain(model, X, background=pd.DataFrame(X[:0])),
        "expecting 3 features": lambda: explain(model, X[:, :2]),
        "holds infinity": lambda: explain(model, X + np.inf),
    }
    for message, call in cases.items():
        with pytest.raises((TypeError, ValueError), match=message):
            call()


def test_wide_table_gets_a_smaller_background_with_the_same_effects(make_estimator, monkeypatch):
    X = np.random.default_rng(0).uniform(-1, 1, (300, 40))
    model = make_estimator(solver="adam").fit(X, 3 * X[:, 0] + 2 * X[:, 1] ** 2)
    expected = explain(model, X[:10], evaluations=82)
    monkeypatch.setattr(explanation, "DEFAULT_EVALUATIONS", 82)  # the budget of 1,000 columns
    actual = explain(model, X[:10], evaluations=82)
    assert 0 < (actual - expected).abs().max(axis=None) < 0.1 * expected.abs().max(axis=None)
    assert_allclose(actual.sum(axis=1) + actual.attrs["usual"], model.predict(X[:10]))
