"""Read CSV, TSV, Excel and Parquet files into typed DataFrames."""

from collections.abc import Collection, Iterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from neural_ensembles.tables import formats
from neural_ensembles.tables.parsing import ColumnParser, infer_dialect
from neural_ensembles.tables.values import Dialect, find_name, to_label

type Columns = Mapping[str, pa.ChunkedArray] | pd.DataFrame
type MissingValues = str | float | Collection[str | float] | None
type ReadOption = Any  # an argument of `read_table` other than `path` and `text`


def read_table(
    path: str | Path,
    sheet: str | int | None = None,
    *,
    text: Collection[str] = (),
    separator: str | None = None,
    missing: MissingValues = None,
    decimal: str | None = None,
    day_first: bool | None = None,
    encoding: str | None = None,
    skip_rows: int | Collection[int] | None = None,
) -> pd.DataFrame:
    """Read a table and infer each column's type. Raise ValueError for an ambiguous value.

    `sheet` names a workbook's sheet, and `text` the columns to keep verbatim, as categories.
    `separator` is one character, or "tab". `missing` adds missing values, such as ["ND", -999].
    `decimal` ("." or ",") and `day_first` resolve 1,234 and 01/02/2024. `encoding` is a name such
    as "cp1250". `skip_rows` lists line numbers, from 1, such as a header's second row.
    """
    with prefix_errors(path):
        options = (sheet, separator, missing, decimal, day_first, encoding, skip_rows)
        cells, lines, dialect = _open_cells(Path(path), Dialect(), *options)
        kinds = {find_name(cells, name, "column"): "string" for name in _to_list(text)}
        table = _parse_columns(cells, lines, kinds, dialect, Dialect())
        for name in kinds:
            table[name] = _to_categorical(table[name])
        return table


def read_new_rows(
    path: str | Path, kinds: Mapping[str, str], training_dialect: Dialect, **options: ReadOption
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return all cells verbatim, and the columns in `kinds`, typed as in the training table."""
    with prefix_errors(path):
        cells, lines, dialect = _open_cells(Path(path), training_dialect, **options)
        kinds = {name: kind for name, kind in kinds.items() if kind != "ignored"}
        features = {name: cells[find_name(cells, name, "column")] for name in kinds}
        table = _parse_columns(features, lines, kinds, dialect, training_dialect)
        return pa.table(cells).to_pandas().fillna("") if len(lines) else cells, table


def read_column_names(path: str | Path, **options: ReadOption) -> list[str]:
    with prefix_errors(path):
        return [to_label(name) for name in _open_cells(Path(path), Dialect(), **options)[0]]


@contextmanager
def prefix_errors(path: str | Path) -> Iterator[None]:
    """Prefix the message of a ValueError with the file name."""
    try:
        yield
    except ValueError as error:
        raise ValueError(f"{Path(path).name}: {error}") from None


def _to_list(values: MissingValues) -> list[str | float | None]:
    return [values] if isinstance(values, str) or not isinstance(values, Collection) else [*values]


def _open_cells(
    path: Path,
    training: Dialect,
    sheet: str | int | None = None,
    separator: str | None = None,
    missing: MissingValues = None,
    decimal: str | None = None,
    day_first: bool | None = None,
    encoding: str | None = None,
    skip_rows: int | Collection[int] | None = None,
) -> tuple[Columns, pd.Index, Dialect]:
    """Return the columns, their line numbers (none for Parquet), and the declared dialect."""
    separator = "\t" if separator in ("tab", "\\t") else separator
    if separator is not None and (len(separator.encode()) != 1 or separator in '"\r\n'):
        raise ValueError(f'`separator` must be one ASCII character or "tab", not {separator!r}.')
    if decimal not in (None, ".", ","):
        raise ValueError(f'`decimal` must be "." or ",", not {decimal!r}.')
    if not path.is_file():
        raise FileNotFoundError(f"There is no file {path.resolve()}.")
    markers = list(map(to_label, _to_list(training.missing_values if missing is None else missing)))
    dialect = Dialect(None, None, decimal, day_first, training.units, markers)
    if path.suffix.lower() in formats.PARQUET_SUFFIXES:
        return formats.open_parquet(path), pd.Index([]), dialect
    if path.suffix.lower() in formats.WORKBOOK_SUFFIXES:
        grid, dialect = formats.open_workbook(path, dialect, sheet)
    else:
        dialect = replace(dialect, separator=separator, encoding=training.encoding)
        grid, dialect = formats.open_text(path, dialect, encoding)
    return *formats.find_table(grid, _to_list(skip_rows or ())), dialect


def _parse_columns(
    cells: Columns, lines: pd.Index, kinds: Mapping[str, str], dialect: Dialect, training: Dialect
) -> pd.DataFrame:
    if dialect.separator is None:  # Parquet is already typed.
        table = cells if isinstance(cells, pd.DataFrame) else pd.DataFrame(cells)
        return dialect.mask_missing(table)

    def make_parser(name: str) -> ColumnParser:  # No pandas here: it swaps the warning filters.
        return ColumnParser(to_label(name), (cells[name], lines), kinds.get(name), dialect)

    with ThreadPoolExecutor(pa.cpu_count()) as executor:
        parsers = list((executor.map if len(lines) > 10_000 else map)(make_parser, cells))
    dialect = infer_dialect(parsers, dialect, training)
    table = pd.DataFrame({parser.name: parser.parse_cells(dialect) for parser in parsers}, lines)
    formats.check_totals(table)
    table = table.reset_index(drop=True)
    table.attrs = dialect.to_attrs()
    return table


def _to_categorical(column: pd.Series) -> pd.Series:
    """Convert to the dtype `category`, unless the column is free text or an identifier."""
    if column.dtype == object:  # such as Parquet's lists, which are unhashable
        column = column.map(lambda cell: str(np.asarray(cell).tolist()), na_action="ignore")
    is_free_text = column.nunique() > len(column) / 2 and ColumnParser("", column).kind == "string"
    return column if is_free_text else column.astype("category")
