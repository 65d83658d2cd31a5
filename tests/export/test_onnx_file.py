"""`export_onnx`: the exported file agrees with `predict`."""

import json
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.base import is_classifier
from sklearn.linear_model import Ridge

from neural_ensembles import FlowRegressor, NCLRegressor, export_onnx, load
from neural_ensembles.ensembles.ensemble import AGGREGATIONS
from neural_ensembles.networks.losses import REGRESSION_LOSSES

SAVED_DIRECTORY = Path(__file__).parents[1] / "storage/saved"
pytestmark = pytest.mark.filterwarnings("ignore:Left out of the model")


def to_onnx_input(column):
    """Convert a column to the documented ONNX input type."""
    if column.dtype.kind == "M":
        column = pd.to_datetime(column, utc=True) - pd.Timestamp(0, tz="UTC")
    if column.dtype.kind == "m":
        column = column.dt.total_seconds()
    if column.dtype.kind in "biuf":
        return column.to_numpy(float, na_value=np.nan)[:, None]
    return column.astype("string").fillna("").to_numpy(object)[:, None]


def read_metadata(exported):
    return {entry.key: json.loads(entry.value) for entry in exported.metadata_props}


@pytest.fixture
def assert_onnx_matches(tmp_path, open_onnx):
    """Return a function that compares a model's export with `predict`, and returns the export."""

    def check_export(model, X):
        export_onnx(model, tmp_path / "model.onnx")
        onnx.checker.check_model(tmp_path / "model.onnx", full_check=True)
        exported, session = onnx.load(tmp_path / "model.onnx"), open_onnx(tmp_path / "model.onnx")
        table = pd.DataFrame(X).rename(columns=str)
        feeds = {value.name: to_onnx_input(table[value.name]) for value in exported.graph.input}
        expected = model.model_.predict(X)
        first, *labels = session.run(None, feeds)
        assert expected.std(axis=0).min() > 0
        assert_allclose(first, expected, rtol=0, atol=1e-4 * expected.std())
        if is_classifier(model):
            assert_array_equal(labels[0][:, 0], model.predict(X))
        single_row = session.run(None, {name: cells[:1] for name, cells in feeds.items()})[0]
        assert_allclose(single_row, expected[:1], rtol=0, atol=1e-4 * expected.std())
        return exported

    return check_export


def test_export_matches_predict_for_every_method(
    make_estimator, house_data, method, is_classification, assert_onnx_matches
):
    X, price = house_data
    y = np.array(["cheap", "fair", "très cher"])[np.digitize(price, [3e5, 4.5e5])]
    exported = assert_onnx_matches(
        make_estimator(method, is_classification).fit(X, y if is_classification else price), X
    )
    text, double = onnx.TensorProto.STRING, onnx.TensorProto.DOUBLE
    assert {value.name: value.type.tensor_type.elem_type for value in exported.graph.input} == {
        "area": double,
        "town": text,
        "roof": text,
        "sold": double,
        "garden": double,
    }


@pytest.mark.parametrize("loss", [loss.name for loss in REGRESSION_LOSSES])
def test_export_matches_predict_for_every_loss_and_aggregation(
    make_estimator, linear_data, loss, assert_onnx_matches
):
    X, y = linear_data
    model = make_estimator(loss=loss, folds=3).fit(X, np.exp(y))
    weights = 1.0 + np.arange(len(model.model_.ensemble.weights))
    for aggregation in set(AGGREGATIONS) - {"vote"}:
        ensemble = replace(model.model_.ensemble, aggregation=aggregation, weights=weights)
        model.model_ = replace(model.model_, ensemble=ensemble)
        assert_onnx_matches(model, np.vstack([X, 3 * X[:20], [np.nan, 0, 0]]))


@pytest.mark.parametrize(
    "settings",
    [
        {"activation": "silu", "hidden": (5, 3), "bins": 0},
        {"activation": "tanh", "bins": 20},
        {"activation": "logistic"},
        {"hidden": ()},
    ],
)
def test_export_matches_predict_for_every_architecture(
    make_estimator, linear_data, settings, assert_onnx_matches
):
    X, y = linear_data
    assert_onnx_matches(make_estimator(**settings).fit(X, y), np.vstack([X, [1e100, -1e100, 0]]))


def test_export_matches_many_unseen_and_variant_levels(make_estimator, assert_onnx_matches):
    rng = np.random.default_rng(0)
    towns = ["New York", "Zürich", "St John's", "007", "true", None, *map("t{}".format, range(200))]
    indices = np.concatenate([np.repeat(np.arange(6), 30), rng.integers(206, size=1500)])
    X = pd.DataFrame({"town": np.array(towns, object)[indices]})
    model = make_estimator().fit(X, rng.normal(size=206)[indices] + rng.normal(0, 0.1, len(X)))
    assert model.model_.encoder.encodings
    variants = ["NEW YORK", "new york", " Zürich ", "Zu\u0308rich", "St John\u2019s", "7", "7.0"]
    assert_onnx_matches(
        model, pd.DataFrame({"town": [*towns, *variants, "TRUE", "1", "N/A", "nan", "?", "Hull"]})
    )


def test_export_matches_exact_pair_and_grid_target_encodings(make_estimator, assert_onnx_matches):
    rng, row_count = np.random.default_rng(0), 5000
    a, b, code = (
        rng.integers(12, size=row_count),
        rng.integers(12, size=row_count),
        rng.integers(60, size=row_count),
    )
    X = pd.DataFrame(rng.random((row_count, 2)), columns=["east", "north"])
    y = 3 * np.sin(40 * X.east) * np.sin(40 * X.north) + rng.normal(size=60)[code]
    y += rng.normal(size=(12, 12))[a, b]
    X = X.assign(a=pd.Categorical(a), b=b, code=np.where(code == 7, np.nan, code / 10))
    model = make_estimator(epochs=10).fit(X, y)
    shapes = {(len(e.axes), e.axes[0].is_binned) for e in model.model_.encoder.encodings}
    assert shapes == {(1, False), (2, False), (2, True)}
    edge_cases = X[:100].assign(b=X.b[:100] + 6, code=X.code[:100] * 2, east=np.nan)
    assert_onnx_matches(model, pd.concat([X[:1000], edge_cases]))


@pytest.mark.parametrize("zone", [None, "Australia/Lord_Howe", "America/New_York", "UTC+05:30"])
def test_export_matches_dates_time_zones_and_durations(make_estimator, zone, assert_onnx_matches):
    rng = np.random.default_rng(0)
    when = pd.Series(pd.date_range("2020-01-01", periods=400, freq="47h", tz=zone))
    X = pd.DataFrame({"when": when, "wait": pd.to_timedelta(rng.integers(9000, size=400), "s")})
    model = make_estimator().fit(X, when.dt.hour + when.dt.month + X.wait.dt.total_seconds() / 900)
    transitions = pd.to_datetime(["2021-03-14 07:00", "2021-04-03 15:00"], utc=True)
    times = [
        *transitions,
        *(transitions - pd.Timedelta("1s")),
        None,
        "1965-07-01 00:00Z",
        "2050-07-01 00:00Z",
    ]
    edge_cases = pd.DataFrame({"when": pd.to_datetime(times, utc=True).tz_convert(zone)})
    exported = assert_onnx_matches(model, pd.concat([X, edge_cases.assign(wait=X.wait.shift())]))
    descriptions = read_metadata(exported)["inputs"]
    assert "seconds since 1970" in descriptions["when"]


@pytest.mark.parametrize("labels", [[False, True], [7, -1], [2.0, 5.0], ["b", "a", "c"]])
def test_label_keeps_its_type_and_follows_decision_threshold(
    make_estimator, linear_data, labels, assert_onnx_matches
):
    X, y = linear_data
    X = pd.DataFrame(X, columns=["label", "probabilities", "constant0"])
    noisy = pd.qcut(y + np.random.default_rng(1).normal(size=len(y)), len(labels), labels=False)
    model = make_estimator(is_classification=True).fit(X, np.array(labels)[noisy])
    argmax_labels = model.predict(X)
    model.set_params(pos_label=labels[0], threshold=0.2)
    assert (model.predict(X) != argmax_labels).any()
    assert read_metadata(assert_onnx_matches(model, X))["classes"] == sorted(labels)


@pytest.mark.filterwarnings("ignore::neural_ensembles.UnlikeTrainingWarning")
@pytest.mark.parametrize("name", ["regressor", "classifier"])
def test_format_1_models_are_exported(name, assert_onnx_matches):
    rows = pd.read_csv(SAVED_DIRECTORY / "rows.csv", parse_dates=["sold"], encoding="utf-8")
    assert_onnx_matches(load(SAVED_DIRECTORY / f"{name}.npz"), rows)


def test_unsupported_model_raises_and_keeps_previous_file(make_estimator, linear_data, tmp_path):
    X, y = linear_data
    words = np.random.default_rng(0).choice(["good", "bad", "dull", "long", "odd"], (200, 6))
    reviews = pd.DataFrame({"x": X[:, 0], "review": [" ".join(row) for row in words]})
    cases = {
        "Free text .* 'review'": make_estimator().fit(reviews, y),
        "column '' cannot": make_estimator().fit(pd.DataFrame(X, columns=["", "a", "b"]), y),
        "members are Ridge": make_estimator("selective", estimator=Ridge()).fit(X, y),
        "flow model cannot be exported": FlowRegressor(),
        "not fitted": make_estimator(),
    }
    path = tmp_path / "model.onnx"
    path.write_text("old")
    for message, model in cases.items():
        with pytest.raises((TypeError, ValueError), match=message):
            export_onnx(model, path)
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]


def test_missing_onnx_package_raises_import_error_with_extra(tmp_path):
    script = (
        "import sys; sys.modules['onnx'] = None; from neural_ensembles import export_onnx, load;"
        "export_onnx(load(sys.argv[1]), sys.argv[2])"
    )
    command = [
        sys.executable,
        "-c",
        script,
        SAVED_DIRECTORY / "regressor.npz",
        tmp_path / "model.onnx",
    ]
    error = subprocess.run(command, capture_output=True, text=True).stderr
    assert "ImportError: Exporting needs the extra neural-ensembles[onnx]" in error


@pytest.mark.parametrize("offset", [0, -300])
@pytest.mark.parametrize("frequency", ["W", "5h"])
def test_export_matches_forecast(store_sales, assert_onnx_matches, offset, frequency):
    dates = pd.date_range("1969-12-15", periods=store_sales.date.nunique(), freq=frequency)
    X = store_sales[["store"]].assign(date=dates.repeat(8), hours=store_sales.index % 5 + 1.0)
    model = NCLRegressor(exposure="hours", folds=2, random_state=0)
    model.fit(X[:1200], ((store_sales.y + offset) * X.hours)[:1200], times=X.date[:1200])
    assert model.model_.rescaling.series_levels.is_multiplicative == (offset == 0)
    X.loc[0, "date"], X.loc[1, "store"] = pd.NaT, "new store"
    assert_onnx_matches(model, X)
