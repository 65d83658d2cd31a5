"""Type inference and parsing of string columns."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from neural_ensembles.preprocessing.preprocessor import Preprocessor
from neural_ensembles.preprocessing.type_inference import infer_schema
from neural_ensembles.tables.parsing import parse_column
from neural_ensembles.tables.reader import read_new_rows, read_table
from neural_ensembles.tables.values import Dialect


@pytest.fixture
def write_column(tmp_path):
    def write_cells(cells, name="x", separator=","):
        path = tmp_path / "table.csv"
        pd.DataFrame({name: cells, "key": "k"}).to_csv(path, sep=separator, index=False)
        return path

    return write_cells


@pytest.fixture
def read_column(write_column):
    return lambda cells, **options: read_table(write_column(cells), **options).x


@pytest.mark.parametrize(
    "cells",
    [
        ["06", *map(str, range(10, 60))],
        [*map(str, range(100, 1200)), "099"],
        ["0XF", "0X1", "0x2"],
        ["12345678901234567890123", "12345678901234567890124"],
        ["1"] * 900 + ["2"] * 90 + ["2A"] * 3,
        ["1", "2", "3", "1B", "2B"] * 20 + ["4C"],
        ["6M", "3M", "1Y", "2Y"] * 5,
        ["Jan-15", "Jan-31", "Feb-07"],
    ],
)
def test_codes_and_levels_stay_verbatim(read_column, cells):
    assert read_column(cells).tolist() == cells
    assert infer_schema(pd.DataFrame({"x": cells * 3})).kinds == {"x": "category"}


def test_single_typo_among_few_numbers_is_an_error(read_column):
    with pytest.raises(ValueError, match="line 102: '2o' is not a number"):
        read_column(["1", "2"] * 50 + ["2o"])


def test_long_integers_are_exact_beside_missing_values(read_column):
    assert read_column([str(2**60 + 1), "", str(2**60)]).dropna().tolist() == [2**60 + 1, 2**60]


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["680K", "1.2M", "950"], [680e3, 1.2e6, 950]),
        (["35k", "40k"], [35e3, 40e3]),
        (["$1.1B", "-$250M", "$3bn"], [1.1e9, -250e6, 3e9]),
        (["1,5M €", "20K €"], [1.5e6, 20e3]),
        (["3M", "6M", "12M"], [3, 6, 12]),
        (["300 K", "273 K"], [300, 273]),
        (["5km", "7km"], [5, 7]),
    ],
)
def test_multiplier_suffixes(read_column, cells, expected):
    assert read_column(cells).tolist() == expected


def test_suffix_follows_the_training_unit():
    cells = pd.Series(["2M"])
    assert parse_column("number", "x", cells, Dialect())[0] == 2e6
    assert parse_column("number", "x", cells, Dialect(units={"x": "M"}))[0] == 2
    assert parse_column("number", "x", pd.Series(["$680K"]), Dialect(units={"x": "$K"}))[0] == 680


@pytest.mark.parametrize("separator", ["\t", "|", ";"])
def test_three_digits_after_a_dot_need_decimal(write_column, separator):
    path = write_column(["3.100", "875"], separator=separator)
    with pytest.raises(ValueError, match=r"'3.100'.*`decimal`"):
        read_table(path)
    assert read_table(path, decimal=",").x.tolist() == [3100, 875]


def test_late_cell_resolves_decimal(write_column):
    path = write_column(["3.100"] * 200 + ["0.5"], separator=";")
    assert read_table(path).x[0] == 3.1


@pytest.mark.parametrize(
    "date_format", ["%m/%Y", "%m-%Y", "%m.%Y", "%b-%y", "%B-%y", "%YM%m", "%Y-M%m", "%B %Y"]
)
def test_month_formats(write_column, date_format):
    months = pd.date_range("1998-01-01", periods=40, freq="MS")
    table = read_table(write_column(months.strftime(date_format)))
    assert table.x.tolist() == months.tolist()
    new_path = write_column([months[10].strftime(date_format)])
    preprocessor = Preprocessor.fit(table)
    assert read_new_rows(new_path, preprocessor.kinds, preprocessor.dialect)[1].x[0] == months[10]


@pytest.mark.parametrize("cells", [["2021Q4", "2022-Q1"], ["Q4 2021", "Q1 2022"]])
def test_quarter_is_its_first_day(read_column, cells):
    assert read_column(cells).tolist() == [pd.Timestamp("2021-10-01"), pd.Timestamp("2022-01-01")]


def test_gmt_offset_is_east_of_greenwich(read_column):
    assert read_column(["1 Jan 2024 10:00 GMT+1"])[0] == pd.Timestamp("2024-01-01T09:00Z")


def test_amount_to_date_is_not_a_serial_date(write_column):
    assert read_table(write_column([41000, 52000], "sales_to_date")).iloc[0, 0] == 41000


@pytest.mark.parametrize("zone", ["Europe/Paris", "America/Denver", "Asia/Kolkata"])
@pytest.mark.parametrize("date_format", ["%Y-%m-%dT%H:%M%z", "%d %b %Y %I:%M %p %z"])
def test_offsets_keep_both_clock_time_and_instant(read_column, zone, date_format):
    times = pd.date_range("2022-01-01", periods=90, freq="101h", tz=zone)
    column = read_column(times.strftime(date_format))
    assert column.tolist() == times.tolist()
    preprocessor = Preprocessor.fit(column.to_frame())
    expected = preprocessor.transform(column.to_frame())
    for same_times in (times.tz_localize(None), times.tz_convert("UTC")):
        assert_array_equal(preprocessor.transform(pd.DataFrame({"x": same_times})), expected)


@pytest.mark.parametrize("row_count", [1, 50])
def test_local_times_for_a_utc_model_give_a_warning(read_column, row_count):
    times = pd.date_range("2022-01-01", periods=50, freq="h")
    preprocessor = Preprocessor.fit(read_column(times.strftime("%Y-%m-%dT%H:%MZ")).to_frame())
    with pytest.warns(UserWarning, match="taken as UTC"):
        preprocessor.read_values(pd.DataFrame({"x": times[:row_count]}))


@pytest.mark.parametrize(
    "cells",
    [
        [f"a very long name of product number {index % 80}" for index in range(400)],
        [f"S{index}" for index in range(30)],
        list(range(1000, 1030)),
    ],
    ids=["long", "distinct", "numeric"],
)
def test_category_dtype_is_a_category(cells):
    assert infer_schema(pd.DataFrame({"id": pd.Categorical(cells)})).kinds == {"id": "category"}


def test_text_option_gives_a_category_but_keeps_free_text(write_column):
    def infer_kind(cells):
        return infer_schema(read_table(write_column(cells), text="x")).kinds["x"]

    sentences = [f"the parcel came late by {index} whole days" for index in range(80)]
    assert infer_kind(sentences) == "text"
    assert infer_kind(sentences * 5) == infer_kind(np.arange(80)) == "category"


def test_distinct_padded_codes_are_an_identifier(read_column):
    table = read_column([f"{index:05}" for index in range(30)]).to_frame()
    assert infer_schema(table).ignored == {"x": "identifier"}


def test_similar_levels_stay_distinct_with_a_warning(read_column):
    table = read_column(["Leeds"] * 20 + ["leeds"]).to_frame()
    with pytest.warns(UserWarning, match="'Leeds' and 'leeds'"):
        assert infer_schema(table).table.x.nunique() == 2
