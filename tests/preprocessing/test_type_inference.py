import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from neural_ensembles.preprocessing.preprocessor import Preprocessor
from neural_ensembles.preprocessing.type_inference import LeftOutWarning, infer_schema
from neural_ensembles.tables.reader import read_table

ROWS = np.arange(60)
DAYS = pd.date_range("2021-01-01", periods=60)
CELLS_BY_KIND = {
    "number": [
        [f"${1000 + 10 * i:,}" for i in ROWS],
        [f"{i}.{i + 100},5 €" for i in ROWS + 1],
        [f"{i / 4}%" if i % 9 else ".." for i in ROWS],
        [f"({i})" if i % 2 else f" {i} " for i in ROWS],
        [f"{i % 5}" for i in ROWS],
    ],
    "date": [
        DAYS.strftime(variant) for variant in ("%m/%d/%Y", "%d.%m.%y", "%d %b %Y", "%Y/%m/%d %H:%M")
    ],
    "duration": [[f"{i % 24}:{i:02}" for i in ROWS]],
    "category": [[f"{i % 7:03}" for i in ROWS], ["1", "2", "3+"] * 20, ["TRUE", "false", "?"] * 20],
    "text": [[f"The lift broke down {i} times" for i in ROWS]],
}


@pytest.mark.parametrize(
    ("kind", "cells"), [(k, c) for k in CELLS_BY_KIND for c in CELLS_BY_KIND[k]]
)
def test_frame_and_file_give_the_same_columns(tmp_path, kind, cells):
    frame = pd.DataFrame({"x": list(cells), "other": ROWS % 3}, index=ROWS // 2)
    frame.to_csv(tmp_path / "t.csv", index=False)
    parsed = read_table(tmp_path / "t.csv")
    from_file = Preprocessor.fit(parsed)
    expected = from_file.transform(parsed)
    for variant in (frame, frame.astype(object)):
        preprocessor = Preprocessor.fit(variant)
        assert preprocessor.kinds["x"] == kind and preprocessor.columns == from_file.columns
        assert_array_equal(preprocessor.transform(variant), expected)
        assert_array_equal(preprocessor.transform(variant.iloc[[1]]), expected[[1]])
    assert_array_equal(from_file.transform(frame), expected)


def test_new_strings_use_the_training_dialect():
    preprocessor = Preprocessor.fit(pd.DataFrame({"fee": ["1.250,5 €", "7 €"], "on": "31/01/2024"}))
    values = preprocessor.read_values(pd.DataFrame({"fee": ["1.250"], "on": "02/01/1970"}))
    assert (values["fee"][0], values["on"][0]) == (1250, 86_400)
    with pytest.raises(ValueError, match=r"'fee'.*differs in its unit"):
        preprocessor.read_values(pd.DataFrame({"fee": ["$7"], "on": "02/01/1970"}))


def test_identifiers_are_ignored_with_warning_and_counters_are_used():
    rng, counter = np.random.default_rng(0), np.arange(1, 101)
    identifiers = {
        "name": [f"Ann Lee{i}" for i in counter],
        "mail": [f"ann.b.lee{i}@mail.example.org" for i in counter],
        "PassengerId": rng.permutation(counter) * 97,
        "Row No.": rng.permutation(counter),
        "#": counter,
    }
    names = ["rpm", "x", "nChildren", "atomic number", "price index", "Drehzahl", "温度"]
    features = dict.fromkeys(names, counter) | {"store_id": counter % 5}
    table = pd.DataFrame(identifiers | features | {"blank": None})
    assert infer_schema(table).ignored == dict.fromkeys(identifiers, "identifier") | {
        "blank": "empty"
    }
    with pytest.warns(LeftOutWarning, match=r"'name' \(identifier\).*'#'.*'blank' \(empty\)"):
        assert Preprocessor.fit(table).input_count == len(features)
    assert Preprocessor.fit(counter[:, None]).input_count == 1


@pytest.mark.filterwarnings("error")
def test_subset_keeps_the_inferred_schema(tmp_path):
    rows = np.arange(200)
    table = pd.DataFrame(
        {
            "patient_id": rows % 100,
            "street": [f"s{i % 100}" for i in rows],
            "rooms": np.where(rows < 150, rows % 3, "3+"),
            "late": np.where(rows < 150, np.nan, rows),
            "left": pd.Series(DAYS[:50], rows[150:]).reindex(rows),
            "note": [f"it was rather {'very ' * (i - 90)}cold" for i in rows],
        }
    )
    schema = infer_schema(table)
    assert " ".join(schema.kinds.values()) == "number category category number date text"
    schema.table.to_parquet(tmp_path / "t.parquet")
    subset = pd.read_parquet(tmp_path / "t.parquet").iloc[:90]
    preprocessor = Preprocessor.fit(subset, "robust")
    assert preprocessor.kinds == schema.kinds
    assert np.isfinite(preprocessor.transform(schema.table)).all()
    assert set(infer_schema(table.iloc[:90]).kinds.items()).isdisjoint(schema.kinds.items())


def test_read_values_converts_each_kind():
    notes = [f"这个房间很干净而且非常安静{i}" for i in ROWS]
    answers = ["I agree with all of it", "I do not agree with it"] * 30
    table = pd.DataFrame({"area": ROWS / 2, "sold": DAYS, "answer": answers, "note": notes})
    preprocessor = Preprocessor.fit(table)
    new = {
        "area": [None, 2],
        "sold": "1970-01-02",
        "answer": [answers[1], "?"],
        "note": [None, "x"],
    }
    values = preprocessor.read_values(pd.DataFrame(new))
    assert_array_equal(values["area"], [np.nan, 2])
    assert [values[name].tolist() for name in table.columns[1:]] == [
        [86_400] * 2,
        [1, 2],
        ["", "x"],
    ]
    assert preprocessor.input_count == Preprocessor.fit(table.drop(columns="note")).input_count
