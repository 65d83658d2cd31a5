"""Validation of the tables, targets and weights that `fit` receives."""

import warnings

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from numpy.testing import assert_allclose, assert_array_equal


def test_raw_table_is_learned(make_estimator, method, house_data):
    X, y = house_data
    model = make_estimator(method).fit(X[:300], y[:300])
    assert model.score(X[300:], y[300:]) > 0.88  # each column holds over a sixth of the variance
    assert list(model.feature_names_in_) == list(X)


def test_columns_are_matched_by_name(make_estimator, house_data):
    X, y = house_data
    model = make_estimator().fit(X, y)
    expected, reordered = model.predict(X), X.iloc[:, ::-1]
    for equivalent in (
        reordered,
        X.drop(columns="id").assign(note="new"),
        pa.Table.from_pandas(reordered),
    ):
        assert_array_equal(model.predict(equivalent), expected)
    assert_array_equal(model.predict(X[7:8]), expected[7:8])
    with pytest.raises(ValueError, match=r"lacks columns .*'town'"):
        model.predict(X.drop(columns="town"))


def test_unseen_levels_and_missing_values_predict_within_target_range(make_estimator, house_data):
    X, y = house_data
    predictions = make_estimator().fit(X, y).predict(X.assign(town="Oslo", roof=None, sold=pd.NaT))
    assert y.min() < predictions.min() < predictions.max() < y.max()


def test_list_of_mixed_rows_keeps_numeric_columns(make_estimator, house_data):
    X, y = house_data
    rows = X[["area", "roof"]].to_numpy().tolist()
    assert make_estimator().fit(rows, y).model_.preprocessor.kinds == {
        "0": "number",
        "1": "category",
    }


@pytest.mark.parametrize("scale, offset", [(1e250, 0), (1e-250, 0), (1, 1e12), (-1e-3, -1e6)])
def test_fit_is_invariant_to_target_scale_and_offset(
    make_estimator, method, linear_data, scale, offset
):
    X, y = linear_data
    predictions = make_estimator(method).fit(X, y * scale + offset).predict(X)
    assert np.std((predictions - offset) / scale - y) < 0.15


@pytest.mark.parametrize("value", [0, 1e-9, 7.3])
def test_constant_target_is_predicted(make_estimator, method, linear_data, value):
    X, _ = linear_data
    assert_allclose(
        make_estimator(method).fit(X, np.full(200, value)).predict(X), value, rtol=1e-12
    )


@pytest.mark.parametrize("solver", ["scg", "adam"])
def test_weights_resolve_conflicting_targets(make_estimator, method, solver):
    X, y = np.zeros((600, 1)), np.arange(600) % 2
    weights = np.where(y, 9.0, 1.0)
    regressor = make_estimator(method, solver=solver).fit(X, y, weights)
    assert regressor.predict(X[:1]) == pytest.approx(0.9, abs=0.12)
    for label in (0, 1):
        classifier = make_estimator(method, True, solver=solver, class_weight={label: 9}).fit(X, y)
        assert classifier.predict(X[:1]) == label


def test_class_weights_multiply_sample_weights(make_estimator):
    X, y = np.zeros((400, 1)), np.where(np.arange(400) < 40, "rare", "typical")

    def predict_rare_probability(class_weight, weights=None):
        model = make_estimator(is_classification=True, class_weight=class_weight).fit(X, y, weights)
        return model.predict_proba(X[:1])[0, 0]

    doubled_weights = np.where(y == "rare", 2e307, 1e307)
    assert predict_rare_probability(None) == pytest.approx(0.1, abs=0.02)
    assert predict_rare_probability({"rare": 3}, doubled_weights) == pytest.approx(0.4, abs=0.02)
    assert predict_rare_probability("balanced", doubled_weights) == pytest.approx(0.5, abs=0.02)
    assert predict_rare_probability(
        {"rare": 9, "typical": 1, "in another fold": 5}
    ) == pytest.approx(0.5, abs=0.02)


def test_zero_weight_rows_have_no_effect(make_estimator, method, linear_data):
    X, y = linear_data
    padded = np.vstack([X * 100, X]), np.append(y + 1e6, y), np.repeat([0, 1], 200)
    assert_array_equal(
        make_estimator(method).fit(*padded).predict(X), make_estimator(method).fit(X, y).predict(X)
    )


def test_class_with_one_row_is_accepted(make_estimator, method, linear_data):
    X, y = linear_data
    labels = np.append(2, y[1:] > 0)
    model = make_estimator(method, True).fit(X, labels)
    assert list(model.classes_) == [0, 1, 2]
    assert model.score(X, labels) > 0.9


@pytest.mark.parametrize(
    "arguments, message",
    [
        ({"y": [1.0] * 199}, "X has 200 rows, but y has 199"),
        ({"y": [np.inf] * 200}, "finite numbers"),
        ({"y": ["a", "b"] * 100}, "finite numbers"),
        ({"y": pd.array([1, None] * 100)}, "missing .* 100 rows"),
        ({"y": pd.date_range("2020", periods=200)}, "dates or durations"),
        ({"X": np.full((200, 2), np.inf)}, "infinity"),
        ({"sample_weight": [-1, 1] * 100}, "none negative"),
        ({"sample_weight": [0] * 200}, "all zero"),
        ({"validation": 0.2}, "must be a pair"),
        ({"validation": (np.ones((5, 2)), np.ones(5))}, "2 features"),
        ({"groups": [1, 2]}, "needs a group"),
        ({"groups": [1] * 200}, "1 groups are too few"),
        ({"times": ["1/2/2020", "2/1/2020"] * 100}, "times must be"),
        ({"times": range(200), "groups": range(200)}, "not by both"),
    ],
)
def test_invalid_fit_arguments_raise_value_error(make_estimator, linear_data, arguments, message):
    with pytest.raises(ValueError, match=message):
        make_estimator().fit(**dict(zip("Xy", linear_data, strict=True)) | arguments)


@pytest.mark.parametrize(
    "y, class_weight, message",
    [
        (["a", "b", float("nan")] * 400, None, "missing .* 400 rows"),
        ([0.5, 1.5] * 600, None, "continuous"),
        (["a"] * 1200, None, "one class"),
        (["a", "b"] * 600, {"a": 0}, "one class"),
        (range(1200), None, "more than 1000 classes"),
        (["a", "b"] * 600, {"A": 2}, "class_weight names"),
        (["a", "b"] * 600, {"a": -2}, "class_weight must be finite"),
        (["a", "b"] * 600, "equal", "class_weight must be None"),
    ],
)
def test_invalid_classes_raise_value_error(make_estimator, y, class_weight, message):
    with pytest.raises(ValueError, match=message):
        make_estimator(is_classification=True, class_weight=class_weight).fit(np.ones((1200, 1)), y)


@pytest.mark.parametrize("name", ["y", "sample_weight", "groups", "times"])
def test_permuted_index_is_reported(make_estimator, linear_data, name):
    X = pd.DataFrame(linear_data[0], index=[f"row {index}" for index in range(200)])
    series = pd.Series(np.arange(1.0, 201), X.index)
    with warnings.catch_warnings(action="error"):
        make_estimator().fit(X, **{"y": series, name: series.reset_index(drop=True)})
    with pytest.warns(UserWarning, match=f"index of {name} is a permutation"):
        make_estimator().fit(X, **{"y": series, name: series[::-1]})


def test_validation_without_weights_is_reported(make_estimator, linear_data):
    with pytest.warns(UserWarning, match="validation rows have no weights"):
        make_estimator().fit(*linear_data, np.arange(200), validation=linear_data)


@pytest.mark.parametrize("labels", [[1, "1"], [2.0, "2"], [2, "2.0"], [True, "True"]])
def test_one_class_in_two_types_is_rejected(make_estimator, linear_data, labels):
    with pytest.raises(ValueError, match="y mixes types"):
        make_estimator(is_classification=True).fit(
            linear_data[0], pd.Series([*labels, "other", "other"] * 50)
        )
