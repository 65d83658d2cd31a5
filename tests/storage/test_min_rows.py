"""A saved model and its ONNX file contain nothing derived from fewer than `min_rows` rows."""

import json

import numpy as np
import onnx
import pandas as pd
import pytest

from neural_ensembles import export_onnx, load, save
from neural_ensembles.encoding.target_encoding import TargetEncoding

ROW_COUNT = 1500
pytestmark = pytest.mark.filterwarnings("ignore::neural_ensembles.LeftOutWarning")


@pytest.fixture(scope="module")
def patient_data():
    """Each column has common values, and values of one, two and four rows."""
    rng = np.random.default_rng(0)
    rare = np.repeat(np.arange(100, 250), np.tile([1, 2, 4], 50))
    codes = rng.permutation(np.append(rare, rng.integers(40, size=ROW_COUNT - len(rare))))
    clinics, wards = rng.integers(25, size=(2, ROW_COUNT))
    filler = rng.choice(["pain", "mild", "severe", "since", "monday", "left"], (ROW_COUNT, 6))
    X = pd.DataFrame(
        {
            "record": [f"secret{index}" for index in range(ROW_COUNT)],
            "income": rng.lognormal(10, 1, ROW_COUNT),
            "postcode": 50_000.25 + 37 * rng.permutation(codes),
            "surname": pd.Categorical([f"family{code}x" for code in codes]),
            "clinic": pd.Categorical(clinics),
            "ward": pd.Categorical(wards),
            "note": [
                " ".join([*row, f"term{code}x"]) for row, code in zip(filler, codes, strict=True)
            ],
        }
    )
    effects = rng.normal(size=250)
    y = effects[codes] + effects[((X.postcode - 50_000) // 37).astype(int)]
    return X, y + 2 * rng.normal(size=(25, 25))[clinics, wards] + rng.normal(0, 0.3, ROW_COUNT)


@pytest.fixture(scope="module", params=[3, 5])
def saved_file(request, make_estimator, patient_data, tmp_path_factory):
    path = tmp_path_factory.mktemp("min_rows") / "model.npz"
    parameters = {} if request.param == 3 else {"min_rows": request.param}
    save(make_estimator(epochs=5, bins=16, **parameters).fit(*patient_data), path)
    return path, request.param


def collect_numbers(value):
    if isinstance(value, dict | list):
        items = value.values() if isinstance(value, dict) else value
        return [number for item in items for number in collect_numbers(item)]
    return [value] if isinstance(value, float | int) else []


def read_contents(path):
    """Return the file's header as text, and every number in it."""
    with np.load(path) as arrays:
        header = arrays["header"].tobytes().decode()
        numbers = [array.ravel() for name, array in arrays.items() if name != "header"]
    return header, np.concatenate([*numbers, collect_numbers(json.loads(header))], dtype=float)


def split_by_count(column, min_rows):
    counts = column.value_counts()
    return counts.index[counts < min_rows], counts.index[counts >= min_rows]


def test_file_holds_common_levels_words_and_values_only(saved_file, patient_data):
    (path, min_rows), X = saved_file, patient_data[0]
    header, numbers = read_contents(path)
    for column in (X.surname, X.note.str.split().str[-1]):
        rare, common = split_by_count(column, min_rows)
        assert not [name for name in rare if name in header]
        assert all(name in header for name in common)
    rare, common = split_by_count(X.postcode, min_rows)
    # A mean of several postcodes can equal a rare one by chance.
    assert np.isin(rare, numbers).mean() < 0.05
    assert np.isin(common, numbers).all()
    assert not np.isin(X.income, numbers).any()
    assert "secret" not in header


def test_every_stored_cell_has_min_rows_and_cells_are_sorted(saved_file, patient_data):
    path, min_rows = saved_file
    model = load(path).model_
    values = model.preprocessor.read_values(patient_data[0])
    encodings = [part for part in model.encoder.encodings if isinstance(part, TargetEncoding)]
    assert {len(encoding.axes) for encoding in encodings} >= {1, 2}
    for encoding in encodings:
        codes = pd.DataFrame([axis.compute_codes(values) for axis in encoding.axes]).T
        assert len(encoding.keys) == (codes.value_counts() >= min_rows).sum()
        assert np.expm1(encoding.features[:-1, -1]).min() > min_rows - 0.01
        for stored in (encoding.keys, *(axis.values for axis in encoding.axes)):
            assert (np.diff(stored) > 0).all()


def test_onnx_file_holds_common_levels_and_values_only(make_estimator, patient_data, tmp_path):
    X, y = patient_data
    model = make_estimator(is_classification=True, epochs=5).fit(X.drop(columns="note"), y > 0)
    export_onnx(model, tmp_path / "model.onnx")
    content = (tmp_path / "model.onnx").read_bytes()
    rare, common = split_by_count(X.surname, 3)
    assert not [name for name in [*rare, "secret", "record"] if name.encode() in content]
    assert all(name.encode() in content for name in common)
    arrays = map(onnx.numpy_helper.to_array, onnx.load_from_string(content).graph.initializer)
    numbers = np.concatenate([array.ravel() for array in arrays if array.dtype == float])
    rare, _ = split_by_count(X.postcode, 3)
    assert np.isclose(rare.to_numpy()[:, None], numbers, rtol=1e-6).any(axis=1).mean() < 0.05


def test_single_missing_value_gets_no_indicator(make_estimator, linear_data):
    X, y = linear_data
    X[:1, 0] = X[:3, 1] = np.nan
    assert make_estimator().fit(X, y).model_.preprocessor.missing_indicators == (1,)


def test_min_rows_of_one_keeps_single_row_levels(make_estimator):
    X = pd.DataFrame({"town": ["Bath"] * 20 + ["York"] * 20 + ["Ely"]})
    y = np.arange(41.0)
    levels = [
        make_estimator(min_rows=n).fit(X, y).model_.preprocessor.columns[0].levels for n in (1, 3)
    ]
    assert levels == [("Bath", "York", "Ely"), ("Bath", "York")]


def test_column_of_only_rare_levels_fits_saves_and_exports(make_estimator, tmp_path, open_onnx):
    X = pd.DataFrame({"pair": pd.Categorical(np.arange(40) // 2)})
    save(make_estimator().fit(X, np.arange(40.0)), tmp_path / "model.npz")
    model = load(tmp_path / "model.npz")
    export_onnx(model, tmp_path / "model.onnx")
    [actual] = open_onnx(tmp_path / "model.onnx").run(None, {"pair": np.array([["3"]], object)})
    assert np.ptp(model.predict(X)) == 0
    assert actual.item() == pytest.approx(model.predict(X)[0], rel=1e-4)


def test_rare_levels_are_learned_as_one_group(make_estimator):
    X = pd.DataFrame(
        {"agent": pd.Categorical(["online"] * 100 + [f"a{i // 2}" for i in range(100)])}
    )
    model = make_estimator().fit(
        X, np.repeat([0.0, 10.0], 100) + np.random.default_rng(0).normal(size=200)
    )
    predicted = model.predict(pd.DataFrame({"agent": ["online", "a7", "new"]}))
    assert predicted == pytest.approx([0, 10, 10], abs=0.5)
