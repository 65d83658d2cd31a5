"""Saving and loading."""

import datetime as dt
import json
import os
import pickle
import stat
from decimal import Decimal
from enum import Enum
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.linear_model import Ridge

from neural_ensembles import export_onnx, load, save
from neural_ensembles.storage.archive import SCHEMA

SAVED_DIRECTORY = Path(__file__).parent / "saved"  # frozen files of earlier releases
Colour = Enum("Colour", "red blue")
LABELS = {
    "text": ["nein", "já"],
    "fixed text": np.array(["no", "yes"]),
    "variable text": np.array(["no", "yes"], np.dtypes.StringDType()),
    "bytes": pd.Series([b"\xff", b"a"]),
    "bool": [True, False],
    "huge": [2**70, -1],
    "unsigned": np.array([2**64 - 1, 2**64 - 2], np.uint64),
    "float": [-1.0, 3.0],
    "nullable": pd.array([5, 3], "Int8"),
    "category": pd.Categorical(["low", "high"], ["low", "unused", "high"]),
    "mixed": [1, "one"],
    "tuple": pd.Series([(1, "a"), (1, "b")]),
    "interval": pd.cut([1, 9], [0, 2.5, 10]),
    "decimal": [Decimal("0.1"), Decimal("0.2")],
    "date": [dt.date(2020, 1, 2), dt.date(2020, 1, 1)],
    "time": [dt.time(9), dt.time(17, 30)],
    "datetime": [dt.datetime(2020, 1, 1, 9), dt.datetime(2020, 1, 1)],
    "datetime64": pd.to_datetime(["2020-01-01", "2021-01-01"]),
    "zoned": pd.to_datetime([1, 2], unit="ns").tz_localize("Asia/Tokyo"),
    "period": pd.period_range("2020Q1", periods=2, freq="Q"),
    "duration": [dt.timedelta(days=-1, seconds=1), dt.timedelta(microseconds=5)],
}


@pytest.fixture
def path(tmp_path):
    return tmp_path / "houses.model"


@pytest.fixture
def model(make_estimator, linear_data, path):
    model = make_estimator(is_classification=True, hidden=2).fit(linear_data[0], linear_data[1] > 0)
    save(model, path)
    return model


def edit_archive(path, edit):
    """Edit a file's header and arrays, and recompute its checksums."""
    with np.load(path) as file:
        arrays = dict(file)
    header = json.loads(arrays["header"].tobytes())
    edit(header, arrays)
    arrays["header"] = np.frombuffer(json.dumps(header).encode(), np.uint8)
    with path.open("wb") as file:
        np.savez(file, **arrays)


def test_loaded_model_equals_original(
    make_estimator, method, is_classification, house_data, predict_outputs, path
):
    X, y = house_data
    settings = {"class_weight": {"expensive": 2}} if is_classification else {}
    model = make_estimator(method, is_classification, hidden=(9, 5), **settings)
    model.fit(X, np.where(y > np.median(y), "expensive", "cheap") if is_classification else y)
    save(model, str(path))
    loaded, X_new = load(str(path)), X.assign(town=X.town.replace("Bath", "Oslo"))
    assert type(loaded) is type(model)
    assert_array_equal(predict_outputs(loaded, X_new), predict_outputs(model, X_new))
    assert loaded.get_params() == model.get_params()
    assert vars(loaded).keys() == vars(model).keys()
    for name in vars(model).keys() - model.get_params().keys() - {"model_"}:
        assert_array_equal(getattr(loaded, name), getattr(model, name), strict=True)


@pytest.mark.parametrize("labels", LABELS.values(), ids=LABELS)
def test_labels_of_any_type_are_predicted_and_saved(make_estimator, labels, path):
    X, rows = np.tile([[0], [1]], (20, 1)), [0, 1] * 20
    model = make_estimator(is_classification=True).fit(
        X, labels * 20 if type(labels) is list else labels.take(rows)
    )
    save(model, path)
    before, after = model.predict(X[:2]), load(path).predict(X[:2])
    assert list(before) == list(after) == list(labels)
    assert before.dtype == after.dtype


def test_labels_of_custom_class_are_predicted_but_not_saved(make_estimator, path):
    model = make_estimator(is_classification=True).fit([[0], [1]] * 20, list(Colour) * 20)
    assert list(model.predict([[0], [1]])) == list(Colour)
    with pytest.raises(TypeError, match="A Colour cannot be saved"):
        save(model, path)


@pytest.mark.parametrize("name", ["regressor", "classifier"])
def test_format_1_files_give_recorded_predictions(name, predict_outputs):
    rows = pd.read_csv(SAVED_DIRECTORY / "rows.csv", parse_dates=["sold"], encoding="utf-8")
    model = load(SAVED_DIRECTORY / f"{name}.npz")
    expected = rows.price if name == "regressor" else rows[list(model.classes_)]
    assert_allclose(predict_outputs(model, rows), expected, rtol=1e-4, atol=1e-5)


def test_failed_save_keeps_previous_file_and_leaves_no_temporary_file(model, path, monkeypatch):
    def raise_disk_full(file, **_):
        file.write(b"half")
        raise OSError("No space left on device")

    before = path.read_bytes()
    monkeypatch.setattr(np, "savez", raise_disk_full)
    with pytest.raises(OSError, match="No space"):
        save(model, path)
    assert path.read_bytes() == before
    assert list(path.parent.iterdir()) == [path]


def test_only_fitted_networks_are_saved(make_estimator, linear_data, path):
    with pytest.raises(ValueError, match="not fitted"):
        save(make_estimator(), path)
    with pytest.raises(TypeError, match="not a Ridge"):
        save(Ridge().fit(*linear_data), path)
    for parameters in ({"estimator": Ridge()}, {"pool": [Ridge().fit(*linear_data)]}):
        with pytest.raises(TypeError, match="these members are Ridge"):
            save(make_estimator("selective", **parameters).fit(*linear_data), path)
    assert not path.exists()


def test_truncated_or_unrelated_file_is_rejected(model, path):
    content_bytes = path.read_bytes()
    np.savez(path.with_suffix(".npz"), weights=np.ones(3))
    other_files = [b"a,b\n1,2\n", pickle.dumps(model), path.with_suffix(".npz").read_bytes()]
    for content in [
        b"",
        content_bytes[:10],
        content_bytes[: len(content_bytes) // 2],
        content_bytes[:-1],
        *other_files,
    ]:
        path.write_bytes(content)
        with pytest.raises(ValueError, match=r"houses\.model is damaged, or is not a saved model"):
            load(path)
    with pytest.raises(FileNotFoundError):
        load(path.with_name("absent"))


def test_bit_flip_is_rejected_or_has_no_effect(model, linear_data, path):
    content_bytes, expected = path.read_bytes(), model.predict_proba(linear_data[0])
    rejected_count = 0
    for bit in np.random.default_rng(0).integers(8 * len(content_bytes), size=400).tolist():
        corrupted = bytearray(content_bytes)
        corrupted[bit // 8] ^= 1 << bit % 8
        path.write_bytes(corrupted)
        try:
            loaded = load(path)
        except ValueError as error:
            assert "is damaged" in str(error)
            rejected_count += 1
        else:
            assert_array_equal(loaded.predict_proba(linear_data[0]), expected)
    assert rejected_count > 300


def test_newer_format_requests_upgrade(model, path):
    edit_archive(path, lambda header, _: header.update(format=4, kind="OfTheFuture"))
    with pytest.raises(ValueError, match=r"has format 4.*Upgrade"):
        load(path)


@pytest.mark.parametrize(
    "edit",
    [
        lambda header, _: header.update(kind="Popen"),
        lambda _, arrays: arrays.update({k: v[:, 1:] for k, v in arrays.items() if v.ndim == 3}),
        lambda _, arrays: arrays.update({k: v + 99 for k, v in arrays.items() if v.ndim == 2}),
        lambda _, arrays: arrays.update({k: v[:1] for k, v in arrays.items() if v.dtype == bool}),
        lambda _, arrays: arrays.update({k: v.astype(object) for k, v in arrays.items()}),
    ],
    ids=["other class", "truncated layers", "bins out of range", "missing class", "pickled arrays"],
)
def test_inconsistent_archive_is_rejected(model, path, edit):
    edit_archive(path, edit)
    with pytest.raises(ValueError, match="is damaged"):
        load(path)


@pytest.mark.parametrize("write", [save, export_onnx])
@pytest.mark.parametrize("mode", [0o600, 0o664])
def test_overwriting_keeps_the_mode_and_follows_a_symbolic_link(model, path, write, mode):
    path.write_text("old")
    path.chmod(mode)
    link = path.with_name("current")
    link.symlink_to(path)
    write(model, link)
    assert link.is_symlink()
    assert path.read_bytes() != b"old"
    assert stat.S_IMODE(path.stat().st_mode) == mode


def test_overwriting_keeps_the_group(model, path):
    groups = {1, 2} if os.geteuid() == 0 else set(os.getgroups())
    if not (other_groups := groups - {path.stat().st_gid}):
        pytest.skip("The user has only one group.")
    os.chown(path, -1, min(other_groups))
    save(model, path)
    assert path.stat().st_gid == min(other_groups)


def test_every_fitted_attribute_has_a_stored_name(
    make_estimator, method, is_classification, house_data
):
    X, y = house_data
    model = make_estimator(method, is_classification, epochs=2).fit(
        X.drop(columns="id"), X.roof if is_classification else y
    )
    attributes = {name for name in vars(model) if name.endswith("_")}
    assert attributes - set(SCHEMA.attributes.values()) == {"model_"}
