"""Deterministic result files that round-trip exactly, and are safe from CSV formula injection."""

import json
import re
from collections.abc import Callable, Collection, Mapping
from dataclasses import fields, is_dataclass
from io import BytesIO
from pathlib import Path
from typing import Any, get_args
from zipfile import ZipFile, ZipInfo

import numpy as np
import pandas as pd

from neural_ensembles.tables.values import to_label

# A spreadsheet may split a CSV file at semicolons or tabs, and then ignores our quotes, so a cell
# can begin after any of these. \uff1d and the like are the full-width signs.
_CELL = re.compile(r"[^;\t\r\n]+")
_SIGN = "[-=+@\uff0d\uff1d\uff0b\uff20]"
_FORMULA = re.compile(rf'[\s"]*{_SIGN}')
_SAFE_CELL = re.compile(
    r"""\s*(
        [-+/\s]+ | =                                  # signs alone, such as the class +
      | \+ [\d\s().\-/]+ (?: (?:x|ext\.?) \s? \d+ )?   # a telephone number
      | [-+] \s? [$€£¥]? [.,]? \d [\d.,'\s]* (?:[eE][-+]?\d+)? [^\W\d]* [%°$€£¥]? \w?  # an amount
    )\s*""",
    re.VERBOSE,
)
_MAX_SAFE_CELL_LENGTH = 64  # A longer cell would be slow to match.


def write_csv(
    table: pd.DataFrame, path: str | Path, nullable_columns: Collection[str] = ()
) -> None:
    """Write a table without its index. Only `nullable_columns` may have NaN or infinite values."""
    for name, column in table.items():
        invalid = column.isna() | column.isin([np.inf, -np.inf])
        if name not in nullable_columns and invalid.any():
            first = ", ".join(f"{key}={value}" for key, value in table[invalid].iloc[0].items())
            raise ValueError(
                f"Column {name!r} of {Path(path).name} is missing or infinite in {invalid.sum()} "
                f"of {len(table)} rows, so the table was not written. The first is: {first}."
            )
    # The shortest representation of a float32 would be parsed as a different float64.
    widened = table.astype(dict.fromkeys(table.select_dtypes("float32").columns, "float64"))
    escape_formulas_reversibly(widened).to_csv(path, index=False, lineterminator="\n")


def read_csv(path: str | Path, text_columns: Collection[str] = ()) -> pd.DataFrame:
    """Read a file from `write_csv`. Only an empty cell is missing; "NA" and "007" stay strings.

    `text_columns` are those whose strings could otherwise be parsed as numbers.
    """
    options = {"keep_default_na": False, "na_values": [""], "low_memory": False}
    cells = pd.read_csv(path, dtype=str, **options)
    zero_padded = [name for name, column in cells.items() if column.str.match(r"0\d").any()]
    dtypes = dict.fromkeys([*text_columns, *zero_padded], str)
    return unescape_formulas(pd.read_csv(path, dtype=dtypes, **options))


def write_predictions(table: pd.DataFrame, path: Path) -> None:
    """Write a user's rows and their predictions as a CSV file for a spreadsheet."""
    formatted = table.copy(deep=False)
    for name, column in table.items():
        if column.dtype.kind == "O":
            formatted[name] = column.astype(object).map(_format_cell)
    text = escape_formulas(formatted).to_csv(index=False, lineterminator="\r\n")
    # Without a byte order mark, Excel decodes non-ASCII characters incorrectly.
    path.write_text(text, encoding="ascii" if text.isascii() else "utf-8-sig", newline="")


def _format_cell(cell: object) -> object:
    if isinstance(cell, str):
        return cell
    return to_label(cell) if pd.api.types.is_scalar(cell) else str(cell)


def write_json(record: Mapping[str, object], path: str | Path) -> None:
    """Write a small record. Raises a ValueError for NaN or infinity."""
    text = json.dumps(record, indent=2, ensure_ascii=False, allow_nan=False)
    Path(path).write_text(text + "\n", encoding="utf-8")


def write_archive(record: object, path: Path) -> None:
    """Write a dataclass as a ZIP file: tables as Parquet, which keeps dtypes, the rest as JSON."""
    with ZipFile(path, "w") as archive:
        _write_member(archive, "record", record)


def read_archive[Record](record_type: type[Record], path: Path) -> Record:
    with ZipFile(path) as archive:
        return _read_member(archive, "record", record_type)


def _write_member(archive: ZipFile, name: str, value: object) -> None:
    # Without a ZipInfo, a member would get the current time as its timestamp.
    if is_dataclass(value):
        for field in fields(value):
            _write_member(archive, f"{name}/{field.name}", getattr(value, field.name))
    elif isinstance(value, pd.DataFrame):
        archive.writestr(ZipInfo(f"{name}.parquet"), value.to_parquet(index=False))
    else:
        archive.writestr(ZipInfo(f"{name}.json"), json.dumps(value))


def _read_member(archive: ZipFile, name: str, annotation: object) -> Any:
    if f"{name}.json" in archive.namelist():
        return json.loads(archive.read(f"{name}.json"))
    if annotation is pd.DataFrame:
        return pd.read_parquet(BytesIO(archive.read(f"{name}.parquet")))
    # The annotation may be a union with None.
    record_type: Any = next(filter(is_dataclass, [annotation, *get_args(annotation)]))
    values = {
        field.name: _read_member(archive, f"{name}/{field.name}", field.type)
        for field in fields(record_type)
    }
    return record_type(**values)


def escape_formulas(table: pd.DataFrame) -> pd.DataFrame:
    """Prefix an apostrophe to each cell or column name that a spreadsheet could evaluate."""
    return _map_cells(table, lambda cell: f"'{cell}" if _is_formula(cell) else cell)


def escape_formulas_reversibly(table: pd.DataFrame) -> pd.DataFrame:
    """Like `escape_formulas`, but such that `unescape_formulas` is the exact inverse."""
    return _map_cells(table, lambda cell: f"'{cell}" if _is_formula(cell.lstrip("'")) else cell)


def unescape_formulas(table: pd.DataFrame) -> pd.DataFrame:
    return _map_cells(
        table, lambda cell: cell.removeprefix("'") if _is_formula(cell.lstrip("'")) else cell
    )


def _is_formula(cell: str) -> bool:
    if not _FORMULA.match(cell):
        return False
    return len(cell) > _MAX_SAFE_CELL_LENGTH or not _SAFE_CELL.fullmatch(cell)


def _map_cells(table: pd.DataFrame, transform: Callable[[str], str]) -> pd.DataFrame:
    """Apply `transform` to each substring that a spreadsheet could parse as a cell."""

    def map_text(text: str) -> str:
        return _CELL.sub(lambda match: transform(match[0]), text)

    result = table.rename(columns=lambda name: map_text(name) if isinstance(name, str) else name)
    for index, (_, column) in enumerate(table.items()):
        if column.dtype.kind in "biufcmM":
            continue
        text = column.astype(object).astype("str")
        candidates = text[text.str.contains(_SIGN)].unique()
        if changes := {old: new for old in candidates if (new := map_text(old)) != old}:
            result.isetitem(index, text.mask(text.isin(changes), text.map(changes)))
    return result
