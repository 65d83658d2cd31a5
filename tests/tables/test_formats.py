"""Encodings, compression, workbooks, Parquet and headers of several rows."""

import threading
import warnings
from zipfile import ZipFile

import openpyxl
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pandas.testing import assert_frame_equal

from neural_ensembles.preprocessing.preprocessor import Preprocessor
from neural_ensembles.tables import formats
from neural_ensembles.tables.reader import read_column_names, read_new_rows, read_table
from neural_ensembles.tables.values import Dialect

SHOPS = pd.DataFrame({"city": ["Leeds", "York", "Hull"] * 10, "staff": range(5, 35), "rent": 0.25})
SHOP_LINES = SHOPS.to_csv(index=False, header=False)


@pytest.fixture
def path(tmp_path):
    return tmp_path / "table.csv"


@pytest.mark.parametrize(
    ("encoding", "cities"),
    [
        ("cp1250", ["Częstochowa", "Białystok", "Toruń", "Świnoujście"]),
        ("cp1251", ["Москва", "Казань", "Новосибирск"]),
        ("cp1252", ["München", "Düsseldorf", "Köln", "Gießen"]),
        ("cp1253", ["Αθήνα", "Θεσσαλονίκη", "Πάτρα"]),
        ("cp932", ["さいたま市", "つくば市", "東京都"]),
    ],
)
def test_detects_code_page_with_warning(path, encoding, cities):
    expected = pd.DataFrame({"city": cities * 20, "n": 1})
    expected.to_csv(path, index=False, encoding=encoding)
    with pytest.warns(UserWarning, match=r"table.csv is not Unicode; assumed `encoding` \w+"):
        assert_frame_equal(read_table(path), expected)
    with warnings.catch_warnings(action="error"):
        assert_frame_equal(read_table(path, encoding=encoding), expected)


@pytest.mark.parametrize("encoding", ["ascii", "no-such-codec"])
def test_wrong_encoding_raises(path, encoding):
    path.write_text("city,n\nKöln,1\n", "utf-8")
    with pytest.raises(ValueError, match=f"not {encoding} text"):
        read_table(path, encoding=encoding)


@pytest.mark.parametrize("suffix", ["gz", "bz2", "xz", "zip", "GZ"])
def test_compressed_file_equals_plain_file(tmp_path, suffix):
    path = tmp_path / f"shops.tsv.{suffix}"
    SHOPS.to_csv(path, sep="\t", index=False)
    assert_frame_equal(read_table(path), SHOPS)
    path.write_bytes(path.read_bytes()[:-30])
    with pytest.raises(ValueError, match=f"cannot be read as a .{suffix} file"):
        read_table(path)


def test_size_limit_applies_after_decompression(tmp_path, monkeypatch):
    monkeypatch.setattr(formats, "MAX_MEGABYTES", 1)
    pd.DataFrame({"note": ["x" * 2000] * 1000}).to_csv(tmp_path / "t.csv.gz")
    with pytest.raises(ValueError, match="limit of 1 MB"):
        read_table(tmp_path / "t.csv.gz")


def test_zip_archive_of_several_files_is_rejected(tmp_path):
    with ZipFile(tmp_path / "t.zip", "w") as archive:
        archive.writestr("train.csv", "a,b\n1,2\n")
        archive.writestr("test.csv", "a,b\n3,4\n")
    with pytest.raises(ValueError, match="has 2 files"):
        read_table(tmp_path / "t.zip")


@pytest.mark.parametrize(
    "text",
    [
        SHOPS.to_json(),
        SHOPS.to_json(orient="records", indent=2),
        SHOPS.to_json(orient="values"),
        SHOPS.to_json(orient="records", lines=True),
        SHOPS.to_html(),
    ],
    ids=["columns", "records", "values", "lines", "html"],
)
def test_json_and_markup_raise(path, text):
    path.write_text(text)
    with pytest.raises(ValueError, match="JSON, XML or HTML"):
        read_table(path)


@pytest.mark.parametrize("cell", ["word " * 40_000, "a, b\n" * 500_000], ids=["bare", "quoted"])
def test_long_cell_is_read(path, cell):
    expected = pd.DataFrame({"note": [cell + "end", "short", "brief"], "n": [1, 2, 4]})
    expected.to_csv(path, index=False)
    table = read_table(path)
    assert table.n.tolist() == [1, 2, 4] and table.note[0].split() == expected.note[0].split()


@pytest.mark.parametrize("name", ["note", "long\nnote"])
def test_quotes_in_header_only(path, name):
    path.write_text(f'"{name}","n"\n' + "word,1\n" * 200_000)
    table = read_table(path)
    assert list(table) == [name.replace("\n", " "), "n"] and table.n.sum() == 200_000


@settings(derandomize=True, deadline=None, max_examples=30)
@given(notes=st.lists(st.text('xy",;\n', max_size=8), min_size=2, max_size=6))
def test_quoted_text_round_trips(tmp_path_factory, notes):
    path = tmp_path_factory.mktemp("quotes") / "t.csv"
    cells = [f"a{note}z" for note in notes]
    pd.DataFrame({"n": 7, "note": cells, "m": 0.5}).to_csv(path, index=False)
    assert read_table(path).note.tolist() == [" ".join(cell.split()) for cell in cells]


@pytest.mark.parametrize(
    ("header", "extra_lines"),
    [
        ("city,staff,rent\nName of the city,People employed,Rent per day\n", 2),
        ("city,staff,rent\n,people,EUR\n", [2]),
        ("city,staff,rent\nWhere?,How many?,How much?\nQ1,Q2,Q3\n", [2, 3]),
        ("shop,shop,cost\ncity,staff,rent\n", {1}),
    ],
)
def test_header_of_several_rows_needs_skip_rows(path, header, extra_lines):
    path.write_text(header + SHOP_LINES)
    with pytest.raises(ValueError, match=r"header.*`skip_rows`"):
        read_table(path)
    assert_frame_equal(read_table(path, skip_rows=extra_lines), SHOPS)
    assert read_column_names(path, skip_rows=extra_lines) == list(SHOPS)


def test_skip_rows_counts_physical_lines(path):
    path.write_text('note,n\n"two\nlines",1\n\nwrong,2,3\nlast,4\n')
    assert read_table(path, skip_rows=5).n.tolist() == [1, 4]
    for line in (-1, 3, 7):
        with pytest.raises(ValueError, match=f"`skip_rows` has {line}"):
            read_table(path, skip_rows=line)


def test_skip_rows_applies_to_new_rows(path):
    path.write_text(f"city,staff,rent\nName,People,EUR\n{SHOP_LINES}")
    assert_frame_equal(
        read_new_rows(path, Preprocessor.fit(SHOPS).kinds, Dialect(), skip_rows=2)[1], SHOPS
    )


def test_only_the_needed_sheet_is_loaded(tmp_path):
    with pd.ExcelWriter(tmp_path / "t.xlsx") as writer:
        SHOPS.to_excel(writer, sheet_name="shops", index=False)
        scratch = writer.book.create_sheet("scratch")
        scratch["A1"], scratch["B1"], scratch["XFD1000000"] = 1, "=A1", 2
    assert_frame_equal(read_table(tmp_path / "t.xlsx", "shops"), SHOPS)
    with pytest.warns(UserWarning, match="'scratch'"):
        assert_frame_equal(read_table(tmp_path / "t.xlsx"), SHOPS)
    with pytest.raises(ValueError, match="limit"):
        read_table(tmp_path / "t.xlsx", "scratch")


def test_formula_without_result_raises(tmp_path):
    book = openpyxl.Workbook()
    for row in (["a", "b"], [1, 2], [3, "=A3+1"]):
        book.active.append(row)
    book.save(tmp_path / "t.xlsx")
    with pytest.raises(ValueError, match="formula in B3"):
        read_table(tmp_path / "t.xlsx")


@pytest.mark.parametrize("cells", [[["a"], [], ["a", "b"]], [{"x": 1}, {"x": 2}, None]])
def test_nested_parquet_column_is_readable_but_not_a_feature(tmp_path, cells):
    SHOPS.assign(tags=cells * 10).to_parquet(tmp_path / "t.parquet")
    table = read_table(tmp_path / "t.parquet", missing="ND")
    assert_frame_equal(table.drop(columns="tags"), SHOPS)
    with pytest.raises(ValueError, match="Column 'tags': a cell is a list or a record"):
        Preprocessor.fit(table)
    assert read_table(tmp_path / "t.parquet", text="tags").tags.dtype == "category"


def test_parquet_preserves_dialect(path):
    path.write_text("fee;n\n1,5 €;1\n")
    read_table(path).to_parquet(path.with_suffix(".parquet"))
    assert read_table(path.with_suffix(".parquet")).attrs["spelling"]["units"] == {"fee": "€"}


def test_worker_threads_do_not_modify_warning_filters(path, monkeypatch):
    """`catch_warnings`, which pandas calls often, corrupts the filters if threads overlap."""
    threads, enter = set(), warnings.catch_warnings.__enter__

    def record_thread(context):
        threads.add(threading.current_thread())
        return enter(context)

    monkeypatch.setattr(warnings.catch_warnings, "__enter__", record_thread)
    table = SHOPS.assign(fee="$1.50", day="31/01/2024", zone="07")
    table.sample(12_000, replace=True, random_state=0).to_csv(path, index=False)
    filters = list(warnings.filters)
    read_table(path, missing="ND")
    assert threads <= {threading.current_thread()} and warnings.filters == filters
