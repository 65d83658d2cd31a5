import datetime as dt
import json
import tracemalloc

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.preprocessing import MinMaxScaler, RobustScaler, StandardScaler

from neural_ensembles.preprocessing.preprocessor import Preprocessor
from neural_ensembles.storage.archive import PREPROCESSOR_RECORDS
from neural_ensembles.utils.serialization import Codec, pack_value, unpack_value


def reload_preprocessor(preprocessor):
    codec, arrays = Codec(PREPROCESSOR_RECORDS), {}
    text = json.dumps(pack_value(codec.to_stored(preprocessor), arrays), allow_nan=False)
    return codec.from_stored(unpack_value(json.loads(text), arrays))


ROW_COUNT = 200
pytestmark = pytest.mark.filterwarnings("ignore:Left out of the model")


@pytest.fixture
def table():
    rng = np.random.default_rng(0)
    dates = pd.Timestamp("2020-01-01") + pd.to_timedelta(rng.integers(0, 20_000, ROW_COUNT), "h")
    frame = pd.DataFrame(
        {
            "id": rng.permutation(ROW_COUNT),
            "area": rng.normal(100, 20, ROW_COUNT),
            "rooms": pd.array(rng.integers(1, 6, ROW_COUNT), "Int64"),
            "garden": pd.array(rng.random(ROW_COUNT) < 0.4, "boolean"),
            "town": rng.choice(["Ayr", "Bath", "Cork"], ROW_COUNT),
            "code": pd.Categorical(rng.choice([1, 2, 3], ROW_COUNT)),
            "sold": dates,
            "seen": dates.tz_localize("UTC").tz_convert("Europe/Paris"),
            "wait": pd.to_timedelta(rng.integers(0, 9999, ROW_COUNT), "s"),
            7: rng.random(ROW_COUNT).astype(np.float32),
        }
    )
    for row, name in enumerate(frame.columns[1:]):
        frame.loc[row, name] = None
    return frame


@pytest.mark.parametrize(
    ("scaling", "reference"),
    [
        ("standard", StandardScaler()),
        ("range", MinMaxScaler((-1, 1))),
        ("unit", MinMaxScaler()),
        ("robust", RobustScaler()),
    ],
)
@pytest.mark.parametrize("convert", [np.array, np.asfortranarray, pd.DataFrame, np.ndarray.tolist])
def test_scalings_match_scikit_learn(scaling, reference, convert):
    train, new = np.random.default_rng(0).lognormal(size=(2, 5000, 3))
    expected = reference.fit(train).transform(new)
    if scaling == "robust":
        expected /= np.sqrt(1 + (expected / 3) ** 2)
    out = Preprocessor.fit(convert(train), scaling).transform(convert(new))
    assert out.dtype == np.float32 and out.flags.c_contiguous
    assert_allclose(out, expected, rtol=1e-5, atol=1e-6)


@settings(derandomize=True, deadline=None, max_examples=60)
@given(
    arrays(float, (12, 3), elements=st.floats(-1e100, 1e100) | st.just(np.nan)),
    st.sampled_from(["standard", "range", "unit", "robust"]),
)
def test_finite_table_gives_finite_inputs_and_round_trips(X, scaling):
    preprocessor = Preprocessor.fit(X[:6], scaling)
    assert np.isfinite(preprocessor.transform(X)).all()
    assert reload_preprocessor(preprocessor) == preprocessor


def test_missing_numbers_get_mean_imputation_and_indicator():
    train, new = [[0.0, 1], [4, 2], [np.nan, 3]], [[np.nan, np.nan]]
    assert Preprocessor.fit(train, "unit").transform(new).tolist() == [[0.5, 0.5, 1]]
    assert Preprocessor.fit(train, "unit", add_indicators=False).transform(new).tolist() == [
        [0.5, 0.5]
    ]


@pytest.mark.parametrize("scaling", ["standard", "range", "unit", "robust"])
def test_constants_scale_to_zero_and_small_variance_is_preserved(scaling):
    small = np.random.default_rng(0).integers(0, 100, (50, 1)) / 1024
    preprocessor = Preprocessor.fit(np.hstack([small + 1e9, 0 * small + 0.1]), scaling)
    out = preprocessor.transform(np.hstack([small + 1e9, small]))
    assert_allclose(out[:, :1], Preprocessor.fit(small, scaling).transform(small), atol=1e-5)
    assert not out[:, 1].any()


def test_robust_scaling_keeps_a_column_of_mostly_zeros():
    out = Preprocessor.fit([[0]] * 9 + [[10]], "robust").transform([[0], [10]])
    assert_allclose(out[:, 0], [0, 2 / np.sqrt(1 + 4 / 9)], rtol=1e-6)


def test_mixed_table_is_described_and_round_trips(table):
    preprocessor = Preprocessor.fit(table, "robust")
    description = preprocessor.describe()
    assert " ".join(description.kind) == (
        "ignored number number category category category date date duration number"
    )
    assert description.missing.tolist() == [0] + [1] * 9
    assert [c.name for c in preprocessor.numeric_columns] == [
        "area",
        "rooms",
        "sold",
        "seen",
        "wait",
        "7",
    ]
    restored = reload_preprocessor(preprocessor)
    assert_array_equal(restored.transform(table), preprocessor.transform(table))


def test_transform_is_independent_of_container_and_dtype(table):
    preprocessor = Preprocessor.fit(table)
    expected = preprocessor.transform(table)
    assert np.isfinite(expected).all()
    row_by_row = np.vstack([preprocessor.transform(table.iloc[[i]]) for i in range(20)])
    assert_array_equal(row_by_row, expected[:20])
    shuffled = table.iloc[:, :0:-1].assign(extra="x")
    utc = table.assign(seen=table.seen.dt.tz_convert("UTC"))
    floats = table.astype({"code": float, "garden": "Float64"})
    arrow = table.convert_dtypes(dtype_backend="pyarrow")
    for other in (shuffled, utc, arrow, floats, table.astype(object), table.to_numpy()):
        assert_array_equal(preprocessor.transform(other), expected)
    assert_allclose(preprocessor.transform(table.astype(str)), expected, atol=1e-6)
    assert preprocessor.transform(table[:0]).shape == (0, preprocessor.input_count)


@pytest.mark.parametrize("missing", [None, np.nan, pd.NA, pd.NaT])
@pytest.mark.parametrize("row_count", [1, 30])
def test_all_missing_column_may_have_any_dtype(table, missing, row_count):
    preprocessor = Preprocessor.fit(table)
    for row, name in enumerate(table.columns[1:]):
        new = table.iloc[[row] * row_count].copy()
        expected = preprocessor.transform(new)
        new[name] = missing
        assert_array_equal(preprocessor.transform(new), expected)


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("area", np.inf, "'area' holds infinity"),
        ("area", "big", "'area', row 0: 'big' is not a number"),
        ("area", pd.Timestamp("2020-01-01"), "'area'.*not a number"),
        ("sold", "01/02/2024", "'sold'.*day first or month first"),
        ("sold", 45000, "'sold'.*not a date"),
        ("wait", 5, "'wait'.*not a duration"),
    ],
)
@pytest.mark.parametrize("row_count", [1, 30])
def test_invalid_value_error_names_the_column(table, name, value, message, row_count):
    with pytest.raises(ValueError, match=message):
        Preprocessor.fit(table).transform(table[:row_count].assign(**{name: value}))


def test_invalid_tables_raise(table):
    with pytest.raises(ValueError, match=r"lacks.*'town'"):
        Preprocessor.fit(table).transform(table.drop(columns="town"))
    with pytest.raises(ValueError, match="'1' holds infinity"):
        Preprocessor.fit([[1, 2], [3, -np.inf]])
    with pytest.raises(ValueError, match="has 1 features"):
        Preprocessor.fit([[1, 2]]).transform([[1]])
    with pytest.raises(ValueError, match="More than one column"):
        Preprocessor.fit(table[["area", "area"]])
    with pytest.raises(ValueError, match=r"'x'.*row 99: '12 kg' is not a number"):
        Preprocessor.fit(pd.DataFrame({"x": [*map(str, range(99)), "12 kg"]}))


def test_categories_are_one_hot_and_unseen_ones_are_neutral():
    preprocessor = Preprocessor.fit(
        pd.DataFrame({"c": list("aaabbc"), "yes": [False] * 4 + [True] * 2})
    )
    new = pd.DataFrame({"c": ["b", " A", "z"], "yes": ["TRUE", 0, None]})
    assert preprocessor.transform(new).tolist() == [[0, 1, 0, 1], [1, 0, 0, 0], [0, 0, 0, 0.5]]


def test_unpadded_code_matches_unless_ambiguous():
    preprocessor = Preprocessor.fit(pd.DataFrame({"c": ["007", "01", "001"]}))
    assert preprocessor.transform(pd.DataFrame({"c": [7]})).tolist() == [[0, 1, 0]]
    with pytest.raises(ValueError, match="could be any of"):
        preprocessor.transform(pd.DataFrame({"c": [1]}))


def test_high_cardinality_encoding_is_compact_and_distinct():
    frame = pd.DataFrame({"c": [f"level {i % 1000}" for i in range(5000)]})
    out = Preprocessor.fit(frame).transform(frame)
    assert out.shape[1] < 64 and len(np.unique(out, axis=0)) > 980


@pytest.mark.parametrize(
    ("step", "detail"),
    [
        ("h", "trend, time of day, time of week"),
        ("D", "trend, time of week, time of year"),
        ("MS", "trend, time of year"),
        ("YS", "trend"),
    ],
)
def test_dates_get_the_cycles_that_vary(step, detail):
    frame = pd.DataFrame({"t": pd.date_range("1600-01-01", periods=400, freq=step, unit="s")})
    assert Preprocessor.fit(frame).describe().detail[0] == detail


def test_object_column_kind_is_inferred_from_values():
    cells = [[1.5, "2.5", "a", dt.date(2020, 1, 1), "2020-01-01", dt.time(1)]] * 2
    kinds = Preprocessor.fit([*cells, [None, "?", None, None, None, None]]).kinds
    assert " ".join(kinds.values()) == "number number category date date duration"


@pytest.mark.parametrize("convert", [np.asarray, pd.DataFrame])
def test_large_tables_are_not_copied(convert):
    X = convert(np.random.default_rng(0).random((200_000, 20)))
    Preprocessor.fit(X[:100], "robust").transform(X[:100])
    tracemalloc.start()
    out = Preprocessor.fit(X, "robust").transform(X)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 1.25 * out.nbytes
    assert abs(np.median(out[:, 0])) < 0.02
