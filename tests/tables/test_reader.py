import datetime as dt

import numpy as np
import openpyxl
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pandas.testing import assert_frame_equal

from neural_ensembles.preprocessing.preprocessor import Preprocessor
from neural_ensembles.tables import formats
from neural_ensembles.tables.reader import read_new_rows, read_table
from neural_ensembles.tables.values import find_column

HOUSES = """town,price,zip,sold
Köln,1250.5,01067,2024-01-31
Zürich,-980.25,50667,2024-02-01
Köln,2000,80331,2024-12-25
"""
EXPECTED = {
    "town": ["Köln", "Zürich", "Köln"],
    "price": [1250.5, -980.25, 2000],
    "zip": ["01067", "50667", "80331"],
    "sold": list(pd.to_datetime(["2024-01-31", "2024-02-01", "2024-12-25"])),
}
GERMAN = """town;price;zip;sold
Köln;1.250,5;01067;31.01.2024
Zürich;-980,25;50667;01.02.2024
Köln;2.000;80331;25.12.2024
"""
SALES = "".join(f"shop {i},{i},{2 * i}\n" for i in range(10))


def read_for_model(path, preprocessor):
    return read_new_rows(path, preprocessor.kinds, preprocessor.dialect)


@pytest.fixture
def write_csv(tmp_path):
    def write_file(text, encoding="utf-8"):
        path = tmp_path / "table.csv"
        path.write_bytes(text.encode(encoding))
        return path

    return write_file


@pytest.fixture
def read_column(write_csv):
    """Read cells, given as "a|b|c", as one column of a file."""

    def read_cells(cells, separator=";", **options):
        lines = [f'k{separator}"{cell}"\n' for cell in cells.split("|")]
        values = read_table(write_csv(f"key{separator}x\n" + "".join(lines)), **options).x
        return [None if pd.isna(value) else value for value in values]

    return read_cells


@pytest.fixture
def read_after_fit(write_csv):
    """Fit a preprocessor on one file, and read another as new rows."""

    def read_rows(training, new):
        preprocessor = Preprocessor.fit(read_table(write_csv(training)).iloc[::-1])
        return read_for_model(write_csv(new), preprocessor)

    return read_rows


@pytest.mark.parametrize(
    "text",
    [
        HOUSES,
        GERMAN,
        "sep=;\n" + GERMAN,
        HOUSES.replace(",", "\t"),
        HOUSES.replace(",", " , "),
        HOUSES.replace("\n", "\r"),
        HOUSES.replace("\n", ",\r\n"),
        HOUSES.replace("\n", "\n\n  \n,,,\n,-,,\n"),
        "Sales report,,,\n\n" + HOUSES,
        "# Exported: 2024-03-01\nSource:,Registry\n" + HOUSES,
        f"```csv\n{HOUSES}```\nSource: land registry,,,\n",
        HOUSES + "\x1a",
        HOUSES + "\n* Two sales are pending,,,\nLand office - sales section,,,\n",
        HOUSES + '\n\n"Note: see the <a href="methods.html">methods</a> page."\n',
        HOUSES + "Source: land registry, table 3, 2024, revised, in euros\n",
        HOUSES + ",,,\nLast updated:,2024-03-01,,\n1,Prices are in euros,,\n",
        HOUSES + "End of the report\n",
        HOUSES + "Figures are provisional and may change,,,\n1) In euros,,,\n",
        HOUSES.replace(",", ", ").replace("01067", '"01067"'),
        "Place,Deal,Post,\n" + HOUSES,
        "".join(f",{line}\n" for line in HOUSES.splitlines()),
    ],
)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_file_variants_give_the_same_table(write_csv, text, encoding):
    assert read_table(write_csv(text, encoding)).to_dict("list") == EXPECTED


def test_detects_encoding_from_late_non_ascii_text(write_csv):
    table = read_table(write_csv("town,n\n" + "Bath,1\n" * 50_000 + "Köln,2\n"))
    assert len(table) == 50_001 and table.town.iloc[-1] == "Köln"


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        ("1|?|NA|n/a|-||None|2.5", [1, None, None, None, None, None, None, 2.5]),
        ("1,234.5|12,34,567|7", [1234.5, 1234567, 7]),
        ("1\xa0234,5|1,234", [1234.5, 1.234]),
        ("1'234.5|1.5E+3", [1234.5, 1500]),
        ("(5.5)|5-|−5|\uff15", [-5.5, -5, -5, 5]),
        ("$1,200.50|-$3|($4)|5", [1200.5, -3, -4, 5]),
        ("12,5 €|7 €", [12.5, 7]),
        ("12%|7.5 %", [12, 7.5]),
        ("12 kg|7kg", [12, 7]),
        ("9007199254740993|1", [9007199254740993, 1]),
        ("007|12", ["007", "12"]),
        ("1|2|3+|3+|1|1|2|2|1|1", ["1", "2", "3+", "3+", "1", "1", "2", "2", "1", "1"]),
        ("1.2.10|1.3.11", ["1.2.10", "1.3.11"]),
        ("DE|NA|FR|", ["DE", "NA", "FR", None]),
        ("None|Mild|NA|?", ["None", "Mild", None, None]),
        ("Bath|bath| Bath.|Bath|a|A", ["Bath", "bath", "Bath.", "Bath", "a", "A"]),
        ("St John's|St John\u2019s|St John's\0", ["St John's", "St John\u2019s", "St John's"]),
        ("12:30 AM|1:30 pm", [pd.Timedelta("30min"), pd.Timedelta("13h30min")]),
        ("2024-01|Feb 2024", [pd.Timestamp("2024-01-01"), pd.Timestamp("2024-02-01")]),
        ("2011-12|2012-13", ["2011-12", "2012-13"]),
        ("1.5|:|..|...|[x]|(D)|: c|*|#N/A|2", [1.5, *[None] * 8, 2]),
        ("1. Single|" + "2. Wed|" * 8 + "3. Widowed", ["1. Single", *["2. Wed"] * 8, "3. Widowed"]),
        ("2024 Jan|2024 Feb", [pd.Timestamp("2024-01-01"), pd.Timestamp("2024-02-01")]),
        ("*|-|*", ["*", "-", "*"]),
        ("$5|7 USD|3", [5, 7, 3]),
        ("07|" + "|".join(map(str, range(8, 30))), [7, *range(8, 30)]),
        ("099|" + "|".join(map(str, range(100, 120))), ["099", *map(str, range(100, 120))]),
        ("0x10|12|0x10|12", ["0x10", "12"] * 2),
        ("18.00.00|08.05.10", [pd.Timedelta("18h"), pd.Timedelta("8h5min10s")]),
        ("1:23.5|59:00.25", [pd.Timedelta("83.5s"), pd.Timedelta("59min0.25s")]),
        ("25/03/75|25-Mar-29", [pd.Timestamp("1975-03-25"), pd.Timestamp("2029-03-25")]),
        ("TRUE|false|", [True, False, None]),
        ("1:30|26:00:05", [pd.Timedelta("90min"), pd.Timedelta("26h5s")]),
    ],
)
def test_parses_formatted_values(read_column, cells, expected):
    assert read_column(cells) == expected


@pytest.mark.parametrize(
    "cells",
    [
        "31/01/2024|01/02/2024",
        "1/31/24|2/1/24",
        "31-01-2024 00:00|01-02-2024 0:00",
        "1/31/2024 12:00 AM|2/1/2024 12:00:00 AM",
        "2024/01/31|2024/2/1",
        "31 Jan 2024|February 1, 2024",
        "31-Jan-24|1-Feb-24",
    ],
)
def test_parses_date_formats(read_column, cells):
    assert read_column(cells) == EXPECTED["sold"][:2]


def test_serial_dates_require_a_date_column_name(write_csv):
    table = read_table(write_csv("sale_date,price\n45322,45322\n"))
    assert table.iloc[0].tolist() == [pd.Timestamp("2024-01-31"), 45322]


def test_mixed_time_zones_become_utc_with_a_warning(read_column):
    with pytest.warns(UserWarning, match="'x' mixes time zones"):
        times = read_column("2024-01-31T07:00-05:00|2024-01-31 12:00Z")
    assert times == [pd.Timestamp("2024-01-31T12Z")] * 2


@pytest.mark.parametrize(
    ("cells", "message"),
    [
        ("1.5|2|about 3|4", r"table.csv: Column 'x', line 4: 'about 3' is not a number"),
        ("kg|1|2|3|4", "line 2: 'kg'"),
        ("1|2|3|4|5 million", "line 6: '5 million'"),
        ("1.5|2.5|3,5", "line 4: '3,5'"),
        ("1.5|2|#DIV/0!", "line 4: '#DIV/0!'"),
        ("$100|¥15000|€90", "line 3: '¥15000' is not a number"),
        ("5 kg|300 g|2 kg|7 lbs", "line 3: '300 g' is not a number"),
        ("|".join(f"{i}.5|<0.{i}|ND|trace" for i in range(1, 30)), "'<0.1'.*`missing`.*`text`"),
        ("58:30|1:02:10", "line 2: '58:30' could be hours and minutes, or minutes and seconds"),
        ("13/11/88|25/03/55", "line 3: '25/03/55' could be in the 1900s or the 2000s"),
        ("25-Mar-55", "could be in the 1900s"),
        ("1,234|5", "line 2: '1,234' could have a decimal mark"),
        ("5|1.234", "line 3: '1.234' could have a decimal mark"),
        ("01/01/2024|01/02/2024", "line 3: '01/02/2024' could be day first"),
        ("31/01/2024|30/01/2024|01/31/2024", "line 4: '01/31/2024' is not a date"),
        ("2024-01-31|2024-02-30", "line 3: '2024-02-30' is not a date"),
    ],
)
def test_invalid_and_ambiguous_values_raise(read_column, cells, message):
    with pytest.raises(ValueError, match=message):
        read_column(cells)


def test_options_and_other_columns_resolve_ambiguity(read_column, write_csv):
    assert read_column("1,234", decimal=",") == [1.234]
    assert read_column("1,234", separator=",") == [1234]
    assert read_column("01/02/2024", day_first=False) == [pd.Timestamp("2024-01-02")]
    assert read_column("1|2|3|4|C5", text=["X"]) == ["1", "2", "3", "4", "C5"]
    assert read_table(write_csv("a;b\n1.234;0,5\n")).a[0] == 1234


@settings(derandomize=True, deadline=None, max_examples=25)
@given(numbers=st.lists(st.floats(allow_nan=False), min_size=1), is_german=st.booleans())
def test_numbers_round_trip_exactly(tmp_path_factory, numbers, is_german):
    table, path = pd.DataFrame({"a": numbers, "b": 0.5}), tmp_path_factory.mktemp("t") / "t.csv"
    table.to_csv(
        path, index=False, sep=";" if is_german else ",", decimal="," if is_german else "."
    )
    assert read_table(path).a.tolist() == numbers


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "empty"),
        ("a,b\n", "no rows"),
        ("5.1,3.5,setosa\n4.9,3.0,setosa\n", "Line 1 holds values"),
        ("a,a\n1,2\n", "two columns 'a'"),
        ("a,b\n1,2\n1,2\n1,2,3\n", "Line 4 has more cells"),
        ('a,b\n1,2\n1,"2\n3,4\n', "Line 3 has a stray or unclosed quote"),
        ("a,b,c,y\n1,2,3,4\n5,7,8\n9,10,11,12\n", "Line 3 has fewer cells"),
        ('a,b,c\n1,"two\nlines",3\n\n4,5,6\n7,8\n', "Line 6 has fewer cells"),
        ('a,b\n1,"x\n2,y\n3,"z\n4,w\n', "Line 2 has a stray or unclosed quote"),
        (f"name,a,b\n{SALES},45,90\n", "Line 12 holds the totals"),
        (f"name,a,b\n{SALES},4.5,90\nSource: us\n", "Line 12 holds the totals"),
        (f"name,a,b\nAll shops,45,90\n{SALES}", "Line 2 holds the totals"),
        ("name,a,b\nx,-1,5\ny,-2,7\nz,-4,9\n,-7,21\n", "Line 5 holds the totals"),
        ("n,dob\n1,25/03/28\n2,13/11/88\n", "line 2: '25/03/28' could be in the 1900s"),
        (HOUSES + "Total,2270.25,,\n", "Line 5.*totals"),
    ],
)
def test_invalid_layouts_raise(write_csv, text, message):
    with pytest.raises(ValueError, match=message):
        read_table(write_csv(text))


@pytest.mark.parametrize("header", ["1990,2000,2010", "site,5,3", "0,1,2", "Unnamed: 0,5,3"])
def test_accepts_numeric_headers(write_csv, header):
    text = header.replace("Unnamed: 0", "") + "\n7,1.5,2.5\n8,3.5,4.5\n"
    assert ",".join(read_table(write_csv(text)).columns) == header


def test_selects_workbook_sheet(tmp_path):
    path, table = tmp_path / "BOOK.XLSX", pd.DataFrame(EXPECTED | {"ratio": 1.234, "t": "0,5"})
    with pd.ExcelWriter(path, engine="openpyxl") as book:
        pd.DataFrame({"Read me": ["Sales"]}).to_excel(book, sheet_name="Notes", index=False)
        table.to_excel(book, sheet_name="2024", index=False, startrow=2, startcol=1)
    assert read_table(path, 2024).to_dict("list") == table.assign(t=0.5).to_dict("list")
    with pytest.warns(UserWarning, match=r"read sheet '2024' of \['Notes', '2024'\]"):
        assert_frame_equal(read_table(path), read_table(path, 2024))
    with pytest.raises(ValueError, match="Did you mean 'Notes'"):
        read_table(path, "note")
    path.write_text("not a workbook")
    with pytest.raises(ValueError, match="cannot be opened"):
        read_table(path)


def test_reads_merged_cells_and_1904_serial_dates(tmp_path):
    book = openpyxl.Workbook()
    book.epoch = dt.datetime(1904, 1, 1)
    rows = [["Sales"], ["region", "date", "low", "high"], []]
    rows += [["North", 43860, 1, 2], [None, 43861, 3], ["South", 43862, 5, 6]]
    for row in rows:
        book.active.append(row)
    for cells in ("A1:D1", "A2:A3", "B2:B3", "C2:C3", "D2:D3", "A4:A5", "C5:D5"):
        book.active.merge_cells(cells)
    book.save(tmp_path / "t.xlsx")
    assert read_table(tmp_path / "t.xlsx").to_dict("list") == {
        "region": ["North", "North", "South"],
        "date": list(pd.date_range("2024-01-31", periods=3)),
        "low": [1, 3, 5],
        "high": [2, 3, 6],
    }


@pytest.mark.parametrize(
    ("text", "options", "expected"),
    [
        ("freq,unit,geo\t2020 \t2021\nA,PC,AT\t1.5 \t: \nA,PC,BE\t2 \t3\n", {}, [1.5, 2]),
        ("Preis, netto;Menge\n1,5;3\n2,5;4\n", {}, [3, 4]),
        ("tags,n\na;b;c,1\nd;e;f,2\n", {}, [1, 2]),
        ("a;b,n\nx;y,1\nx;z,2\n", {"separator": ","}, [1, 2]),
        ("a   n\n10  1\n200 2\n", {"separator": " "}, [1, 2]),
        ("a\tn\nx\t1\n", {"separator": "tab"}, [1]),
        ("Date;Time\n13/03/2004;08.05.10\n", {}, [pd.Timedelta("8h5min10s")]),
        ("name,n,m\nAnn,1,2\nBob,3,4\nCy Young,,\n", {}, [1, 3, -1]),
        ("note,n\nit was a very cold day,\n\nit was a very warm day,\n", {}, [-1, -1]),
        ("note,n\nit was a cold day,1\nit was a very warm day,\n", {}, [1, -1]),
        ("a,n\nx,ND\ny,-999.0\nz,2.5\n", {"missing": ["ND", -999]}, [-1, -1, 2.5]),
        ("a,n\n1,unknown\n2,red\n", {"missing": "unknown"}, [-1, "red"]),
    ],
)
def test_separators_and_missing_markers(write_csv, text, options, expected):
    values = read_table(write_csv(text), **options).iloc[:, 1]
    assert [-1 if pd.isna(value) else value for value in values] == expected


def test_new_rows_use_training_missing_markers(write_csv):
    preprocessor = Preprocessor.fit(read_table(write_csv("a,b\n1,2\nND,4\n"), missing=["ND", 0]))
    assert read_for_model(write_csv("a,b\nND,0\n"), preprocessor)[1].isna().all(axis=None)


def test_parquet_keeps_its_types_and_a_named_index(tmp_path):
    table = pd.DataFrame(EXPECTED)
    table.set_index("town").to_parquet(tmp_path / "t.parquet")
    assert_frame_equal(read_table(tmp_path / "t.parquet"), table)


@pytest.mark.parametrize("limit", ["MAX_MEGABYTES", "MAX_CELLS", "MAX_COLUMNS"])
def test_size_limits_raise(write_csv, monkeypatch, limit):
    monkeypatch.setattr(formats, limit, 0)
    with pytest.raises(ValueError, match="limit"):
        read_table(write_csv(HOUSES))


def test_single_new_row_uses_training_dialect(read_after_fit):
    cells, rows = read_after_fit(
        GERMAN.replace(".01.", "/01/").replace(".02.", "/02/").replace(".12.", "/12/"),
        "Note;SOLD;zip;price;town\n1.50;01/02/2024;50667;1,234;NA\n",
    )
    assert cells.to_csv(sep=";", index=False).split() == [
        "Note;SOLD;zip;price;town",
        "1.50;01/02/2024;50667;1,234;NA",
    ]
    assert rows.iloc[0].tolist() == ["NA", 1.234, "50667", pd.Timestamp("2024-02-01")]
    assert read_after_fit("a;b\n1,234.5;1\n", "a;b\n1,234;007\n")[1].iloc[0].tolist() == [1234, 7]
    assert np.isnan(read_after_fit("a,b\n1,2\n", "a,b\n1,\n")[1].b[0])


@pytest.mark.parametrize(
    ("new", "message"),
    [
        ("town,price,zip\nKöln,1,01067\n", "no column 'sold'"),
        ("town,price,zip,sold\nKöln,1,01067,01/02/2024\n", "day first or month first"),
        ("town,price,zip,sold\nKöln,dear,01067,\n", "line 2: 'dear' is not a number"),
        ("town,price,zip,sold\nKöln,5%,01067,\n", "'5%' differs in its unit"),
    ],
)
def test_invalid_new_rows_raise(read_after_fit, new, message):
    with pytest.raises(ValueError, match=message):
        read_after_fit(HOUSES, new)


def test_new_rows_use_training_encoding_unless_unicode(write_csv):
    preprocessor = Preprocessor.fit(
        read_table(write_csv("town,n\nŁódź,1\n", "cp1250"), encoding="cp1250")
    )
    assert read_for_model(write_csv("town,n\nŁódź,1\n"), preprocessor)[1].town[0] == "Łódź"
    with pytest.warns(UserWarning, match="assumed `encoding` cp1250"):
        assert (
            read_for_model(write_csv("town,n\nKöln,1\n", "cp1250"), preprocessor)[1].town[0]
            == "Köln"
        )


def test_find_column_ignores_case_and_whitespace():
    table = pd.DataFrame(columns=["Price ", "area", "AREA", 2020])
    matches = [find_column(table, name) for name in (" price", "AREA", "2020")]
    assert matches == ["Price ", "AREA", 2020]
    with pytest.raises(ValueError, match="Did you mean 'Price '"):
        find_column(table, "prize")
    with pytest.raises(ValueError, match="could be any of"):
        find_column(table, "Area")
