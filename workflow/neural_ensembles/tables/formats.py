"""Load a table file as a grid of strings, and locate the table among titles, notes and totals."""

import io
import re
import warnings
from collections import Counter
from collections.abc import Callable
from compression import bz2, gzip, lzma, zlib, zstd
from contextlib import suppress
from dataclasses import replace
from itertools import zip_longest
from pathlib import Path
from typing import IO
from zipfile import BadZipFile, ZipFile

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from pyarrow import csv

from neural_ensembles.tables.notation import format_cells
from neural_ensembles.tables.values import Dialect, find_name, is_missing, to_label

type Grid = tuple[pa.Table, pd.Series]  # cells as strings, and each row's field count by line

WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")
PARQUET_SUFFIXES = (".parquet", ".pq")
MAX_MEGABYTES = 1000
MAX_WORKBOOK_MEGABYTES = 100
MAX_CELLS = 50_000_000
MAX_COLUMNS = 10_000
_SEPARATORS = "\t;|,"  # by increasing probability of occurring inside a value
_QUOTED = r'"(?:[^"]++|"")*+"'
_JSON_OR_MARKUP = rb'(?i)\s*(\{\s*"|\[\s*[\[{]|<([?!]\w|html|table))'
_UNCACHED_FORMULA = rb'<c r="(\w+)"(?![^>]*"str")[^>]*><f[^<]*(?:</f>)?(?:<v ?/>|<v></v>)?</c>'

_SCAN_SIZE = 100  # rows and columns that are searched for the header and the footnotes
_SKIP_ADVICE = "delete it, or list it in `skip_rows`"
_FOOTNOTE = re.compile(r"(?i)[`*†©]|#\D|[(\[]?\d[)\]] |(sources?|notes?|quelle) ?:|.*:$")
_TOTAL = re.compile(r"(?i)((grand |sub)?totaa?l[se]?|sum(me)?|gesamt|average|合[计計]|итого):?")
_is_numeric = re.compile(r"[-+(]?[$€£]?[.,]?\d[\d\s.,:/eET+\-]*[)%€Z]?").fullmatch


def open_parquet(path: Path) -> pd.DataFrame:
    """Return the table with its stored types. A named index becomes a column."""
    from pyarrow import parquet

    metadata = parquet.read_metadata(path)
    _check_shape(metadata.num_rows, metadata.num_columns)
    table = pd.read_parquet(path)
    return table.reset_index(drop=not set(table.index.names) - {None, *table.columns})


def open_workbook(path: Path, dialect: Dialect, sheet: str | int | None) -> tuple[Grid, Dialect]:
    """Return one sheet's cells, and `dialect` with the workbook's date origin if it is known."""
    from python_calamine import CalamineError, CalamineWorkbook, SheetVisibleEnum

    suffix = path.suffix.lower()
    has_merges = suffix != ".ods"  # calamine does not report them for OpenDocument
    try:
        book = CalamineWorkbook.from_filelike(io.BytesIO(_read_bytes(path, MAX_WORKBOOK_MEGABYTES)))
        visible = [s.name for s in book.sheets_metadata if s.visible == SheetVisibleEnum.Visible]
        names = visible if sheet is None else [find_name(book.sheet_names, sheet, "sheet")]
        for name in names:
            content = book.get_sheet_by_name(name, load_merged_cells=has_merges)
            if min(content.width, content.height) > 1:
                break
    except CalamineError as error:
        raise ValueError(f"It cannot be opened as a workbook: {error}.") from error
    if len(names) > 1:
        warnings.warn(f"{path.name}: read sheet {name!r} of {names}; set `sheet`.", stacklevel=4)
    _check_shape(content.total_height + 1, content.total_width + 1)
    if _search_xml(path, "content.xml", rb'rows-spanned="(?!1")'):
        raise ValueError("It has cells merged across rows; unmerge them, or save it as .xlsx.")
    member = f"xl/worksheets/sheet{book.sheet_names.index(name) + 1}.xml"
    if cell := _search_xml(path, member, _UNCACHED_FORMULA):
        raise ValueError(f"The formula in {cell[1].decode()} has no result; resave it in Excel.")
    cells = np.array(content.to_python(skip_empty_area=False), object, ndmin=2)
    # A merged cell fills each row that it spans, and in a numeric row each column too.
    for (top, left), (bottom, right) in content.merged_cell_ranges if has_merges else []:
        for row in filter(lambda row: (row != "").any(), cells[top : bottom + 1]):
            is_data = any(isinstance(cell, float) for cell in (*row[:left], *row[right + 1 :]))
            row[left : (right if is_data else left) + 1] = cells[top, left : left + 1]
    origin = Dialect.date_origin if suffix in (".xlsx", ".xlsm") else None
    is_1904 = _search_xml(path, "xl/workbook.xml", rb"date1904=.(1|true)")
    table = pa.table({str(j): format_cells(column) for j, column in enumerate(cells.T)})
    grid = table, pd.Series(table.num_columns, range(1, len(table) + 1))
    return grid, replace(dialect, separator="", date_origin="1904-01-01" if is_1904 else origin)


def open_text(path: Path, dialect: Dialect, encoding: str | None) -> tuple[Grid, Dialect]:
    """Return the fields, and `dialect` with the file's separator and encoding."""
    data = _read_bytes(path, MAX_MEGABYTES)
    codec = encoding or _detect_encoding(data)
    code_page = None
    if not codec.lower().startswith(("utf", "ascii")):
        codec = code_page = encoding or dialect.encoding or codec
    if code_page and not encoding:
        warnings.warn(f"{path.name} is not Unicode; assumed `encoding` {code_page}.", stacklevel=4)
    try:
        if encoding or codec != "ascii":
            data = data.decode(codec).removeprefix("\ufeff").encode()
    except (UnicodeError, LookupError) as error:
        raise ValueError(f"It is not {codec} text ({error}); set `encoding`.") from error
    if re.match(_JSON_OR_MARKUP, data):
        raise ValueError("It is JSON, XML or HTML. Load it with pandas, and save it as CSV.")
    head = re.sub(rf"(?<!\w){_QUOTED}", '"x"', data[:400_000].decode(errors="ignore"))
    lines = io.StringIO(head, newline=None).readlines(100_000)[:200]
    separator = dialect.separator or max(_SEPARATORS, key=lambda s: _count_aligned_lines(lines, s))
    grid = _parse_delimited(data or b"\n", separator, lines)
    return grid, replace(dialect, separator=separator, encoding=code_page)


def _check_shape(row_count: int, column_count: int) -> None:
    if column_count > MAX_COLUMNS or row_count * column_count > MAX_CELLS:
        raise ValueError(
            f"The cells span {row_count:,} rows and {column_count:,} columns; the limit is "
            f"{MAX_COLUMNS:,} columns or {MAX_CELLS:,} cells. Delete any stray cells."
        )


def _read_bytes(path: Path, max_megabytes: int) -> bytes:
    """Return the file's content, decompressed according to its suffix."""
    openers: dict[str, Callable] = {".gz": gzip.open, ".bz2": bz2.open, ".xz": lzma.open}
    openers |= {".zst": zstd.open, ".zip": _open_zip_member}
    try:
        with openers.get(path.suffix.lower(), open)(path, "rb") as stream:
            data = stream.read(max_megabytes * 10**6 + 1)
    except (OSError, EOFError, BadZipFile, zlib.error, lzma.LZMAError, zstd.ZstdError) as error:
        raise ValueError(f"It cannot be read as a {path.suffix} file: {error}.") from error
    if len(data) > max_megabytes * 10**6:
        raise ValueError(f"The content is larger than the limit of {max_megabytes} MB.")
    return data


def _open_zip_member(path: Path, mode: str) -> IO[bytes]:
    with ZipFile(path) as archive:
        names = [name for name in archive.namelist() if not re.match("__MACOSX|.*/$", name)]
        if len(names) != 1:
            raise ValueError(f"The ZIP archive has {len(names)} files; extract the table.")
        return archive.open(names[0])


def _search_xml(path: Path, member: str, pattern: bytes) -> re.Match[bytes] | None:
    """Search a zipped workbook's XML for what calamine does not report."""
    with suppress(BadZipFile, KeyError), ZipFile(path) as archive:
        return re.search(pattern, archive.read(member))
    return None


def _detect_encoding(data: bytes) -> str:
    """Run chardet from the first non-ASCII block, since all code pages agree on ASCII."""
    if data.isascii() and b"\0" not in data[:100]:
        return "ascii"
    import chardet

    start = next((i for i in range(0, len(data), 4096) if not data[i : i + 4096].isascii()), 0)
    if encoding := chardet.detect(data[start:])["encoding"]:
        return encoding
    raise ValueError("It is not text. Save it as CSV, Excel or Parquet, or set `encoding`.")


def _split_fields(record: str, separator: str) -> list[str]:
    if '"' not in record and " " not in record:
        return record.rstrip("\r\n").split(separator)
    pattern = "{0} *({1})?([^{0}]*)".format(re.escape(separator), _QUOTED)
    fields = re.findall(pattern, separator + record.rstrip("\r\n"))
    return [quoted[1:-1].replace('""', '"') + rest for quoted, rest in fields]


def _count_aligned_lines(lines: list[str], separator: str) -> int:
    """Count the lines of the modal width, among those with two or more non-empty fields."""
    rows = (_split_fields(line, separator) for line in lines if separator in line)
    return max(Counter(len(row) for row in rows if sum(map(bool, row)) > 1).values(), default=0)


def _count_lines(data: bytes) -> int:
    """Count in blocks that fit the processor's cache, which is far faster than `bytes.count`."""
    blocks = np.array_split(np.frombuffer(data, np.uint8), len(data) // 2**18 + 1)
    newline_count = sum(int(np.count_nonzero(block == ord("\n"))) for block in blocks)
    return (newline_count or data.count(b"\r")) + (not data.endswith((b"\n", b"\r")))


def _parse_delimited(data: bytes, separator: str, sample: list[str]) -> Grid:
    """Parse the records of the modal width with Arrow, and insert the others."""
    widths = Counter(len(_split_fields(line, separator)) for line in sample if line.strip())
    if any(f'{separator} "' in line for line in sample):  # Arrow expects no space before a quote.
        data = re.sub(rf"(?<![^\n{re.escape(separator)}]) *({_QUOTED})".encode(), rb"\1", data)
    names = [str(index) for index in range(max(widths, key=widths.__getitem__, default=1))]
    line_count = _count_lines(data)
    _check_shape(line_count, len(names))
    irregular: dict[int, list[str]] = {}

    def collect_record(record: csv.InvalidRow) -> str:
        irregular[record.number] = _split_fields(record.text, separator)
        return "skip"

    reading = csv.ReadOptions(column_names=names, block_size=2**20 + 4000 * len(names))
    parsing = csv.ParseOptions(delimiter=separator, ignore_empty_lines=False)
    parsing.newlines_in_values = data.rfind(b'"') > data.find(b"\n")  # It slows Arrow down.
    types = csv.ConvertOptions(null_values=[""], strings_can_be_null=True, check_utf8=False)
    types.column_types = dict.fromkeys(names, pa.string())
    try:
        table = csv.read_csv(pa.py_buffer(data), reading, parsing, types)
    except pa.ArrowInvalid:  # Only a serial read numbers the irregular records.
        reading.use_threads, reading.block_size = False, len(data) + 1
        parsing.invalid_row_handler = collect_record
        table = csv.read_csv(pa.py_buffer(data), reading, parsing, types)
    field_counts = pd.Series(len(names), pd.RangeIndex(1, len(table) + len(irregular) + 1))
    if irregular:
        _check_shape(line_count, max(map(len, irregular.values())))
        others = pa.table({str(j): c for j, c in enumerate(zip_longest(*irregular.values()))})
        order = np.argsort(np.append(field_counts.index.drop(list(irregular)), list(irregular)))
        table = pa.concat_tables([table, others], promote_options="default").take(order)
        field_counts[list(irregular)] = [len(fields) for fields in irregular.values()]
    if len(table) != line_count:
        field_counts.index = _find_start_lines(data, separator)
    return table, field_counts


def _find_start_lines(data: bytes, separator: str) -> list[int]:
    """Return each record's first line number. A multi-line field must be strictly quoted."""
    escaped = re.escape(separator)
    field = rf'(?:(?:"(?:[^"\r\n]|"")*+"|(?!"))[^{escaped}\r\n]*+|{_QUOTED})'
    record = re.compile(rf"{field}(?:{escaped}{field})*(?:\r\n?|\n|\Z)".encode())
    lines, position = [1], 0
    while position < len(data):
        if not (match := record.match(data, position)):
            raise ValueError(f"Line {lines[-1]} has a stray or unclosed quote.")
        lines.append(lines[-1] + len(match[0].splitlines()))
        position = match.end()
    return lines[:-1]


def find_table(grid: Grid, skip_rows: list) -> tuple[dict[str, pa.ChunkedArray], pd.Index]:
    """Return the columns and their line numbers, without titles, footnotes and blank rows."""
    table, widths = grid
    if unknown := [line for line in skip_rows if line not in widths.index]:
        raise ValueError(f"`skip_rows` has {unknown[0]!r}, but no row starts on that line.")
    blank_rows = np.flatnonzero(_is_blank(table[0]))
    for column in table.columns[1:]:
        if len(blank_rows):
            blank_rows = blank_rows[_is_blank(column.take(blank_rows))]
    if dropped_lines := [*skip_rows, *widths.index[blank_rows]]:
        mask = ~widths.index.isin(dropped_lines)
        table, widths = table.filter(mask), widths[mask]
    if widths.empty:
        raise ValueError("The file is empty.")
    head = _to_labels(table[:_SCAN_SIZE])
    end = _find_footnotes(table, widths, head)
    start = _find_header(head[:end, (head[:end] != "").any(axis=0)], widths.index) + 1
    line, rows, lines = widths.index[start - 1], table[start:end], widths.index[start:end]
    if lines.empty:
        raise ValueError(f"There are no rows under the header on line {line}.")
    header = enumerate(column[start - 1].as_py() for column in table.columns)
    names = {j: to_label(cell) and cell for j, cell in header}
    names = {j: n or f"Unnamed: {j}" for j, n in names.items() if n or not _is_blank(rows[j]).all()}
    is_long = max(names) >= widths[line]
    ragged = ~_is_blank(rows[max(names)]) if is_long else widths.iloc[start:end] <= max(names)
    if ragged.any():
        raise ValueError(
            f"Line {lines[ragged][0]} has {'more' if is_long else 'fewer'} cells than the header "
            f"on line {line}. Give every line a cell for each column, quote any value that "
            "contains the separator, or set `separator` or `skip_rows`."
        )
    if repeated := [name for name, n in Counter(map(to_label, names.values())).items() if n > 1]:
        advice = "Rename one, or list a header's other rows in `skip_rows`"
        raise ValueError(f"The header on line {line} names two columns {repeated[0]!r}. {advice}.")
    j, label = next(((j, c) for j, c in enumerate(_to_labels(rows[-1:])[0]) if c), (0, ""))
    if len(rows) > 2 and _TOTAL.fullmatch(label) and rows[j][-1] not in rows[j][:-1].unique():
        raise ValueError(f"Line {lines[-1]} ({label!r}) is a row of totals; {_SKIP_ADVICE}.")
    return {name: rows[j] for j, name in names.items()}, lines


def check_totals(table: pd.DataFrame) -> None:
    """Reject a first or last row that sums the others, regardless of its label."""
    numbers = table.select_dtypes("number", exclude="timedelta")
    sums = numbers.sum().to_numpy(float)
    for line in table.index[[-1, 0]]:
        row = numbers.loc[line].to_numpy(float, na_value=np.nan)
        nonzero = np.flatnonzero(np.isfinite(row) & (row != 0))
        with np.errstate(over="ignore"):  # Subtotals among the others double their sum.
            ratios = sums[nonzero] / row[nonzero] - 1
        candidates = nonzero[(abs(ratios - 1) < 1e-3) | (abs(ratios - 2) < 1e-9)]
        sizes = numbers.iloc[:, candidates].abs()
        term_counts = ((sizes > 0).sum() - 1)[(sizes >= sizes.loc[line]).sum() == 1]
        if term_counts.empty:
            continue
        is_majority = (term_counts > 2).sum() > len(nonzero) / 2
        is_unlabelled = (table.count()[table.loc[line].isna()] == len(table) - 1).any()
        min_term_count = 3 if is_majority and is_unlabelled else 7
        if (is_majority or is_unlabelled) and sum(term_counts) >= min_term_count:
            raise ValueError(f"Line {line} holds the totals of the other rows; {_SKIP_ADVICE}.")


def _is_blank(cells: pa.ChunkedArray) -> np.ndarray:
    trimmed = pc.utf8_ltrim(cells, " \t\n\xa0\x1a-")
    return pc.binary_length(trimmed).fill_null(0).to_numpy() == 0


def _to_labels(rows: pa.Table) -> np.ndarray:
    columns = [column.to_pylist() for column in rows.columns[:_SCAN_SIZE]]
    return np.vectorize(to_label, [object])(np.array(columns, object).T)


def _find_footnotes(table: pa.Table, widths: pd.Series, head: np.ndarray) -> int:
    """Return the first footnote's index. A marker, a blank line or a sentence identifies it."""
    cell_counts = ((head != "") & (head != "-")).sum(axis=1)
    width = cell_counts.max()
    max_spaces = max(cell.count(" ") for cell in head[cell_counts == width].flat)
    start, is_separated = len(table), False
    for i in range(len(table) - 1, max(len(table) - _SCAN_SIZE, 0), -1):
        first, *rest = [text for text in _to_labels(table[i : i + 1])[0] if text] or [""]
        is_ragged = widths.iloc[i] != widths.iloc[i // 2]
        is_note = ":" in first and _FOOTNOTE.match(first) and (is_ragged or len(rest) + 1 < width)
        is_sparse = len(rest) < width / 2 and not any(map(_is_numeric, rest or [first]))
        if width == 1 or not (is_note or is_sparse):
            return i + 1 if is_separated else start
        if _FOOTNOTE.match(first) or (is_ragged and not rest and " " in first):
            start = i
        steps = np.diff(widths.index[max(i - 2, 0) : i + 1])
        is_separated = steps[-1] > steps[0] or (not rest and first.count(" ") > max_spaces + 2)
    return start


def _find_header(cells: np.ndarray, lines: pd.Index) -> int:
    """Return the index of the text row with the most cells above the first numeric row."""
    is_filled = cells != ""
    if cells.shape[1] > 1:
        is_filled[:, 0] |= is_filled[:, 1:].all(axis=1)  # A column of row names often has no name.
    counts = is_filled.sum(axis=1)
    dense_rows = np.flatnonzero(counts > counts.max() / 2).tolist()
    index = next((i for i in dense_rows if any(map(_is_numeric, cells[i]))), None)
    if index is None:
        return dense_rows[0]
    if text_rows := [i for i in dense_rows if i < index]:
        return max(text_rows, key=lambda i: counts[i])
    if index + 1 < len(cells) and not _is_header(cells[index], cells[index + 1]):
        raise ValueError(f"Line {lines[index]} holds values: add a header, or set `separator`.")
    return index


def _is_header(row: np.ndarray, next_row: np.ndarray) -> bool:
    """Return whether a row that contains numbers is a header, such as a row of years."""
    names = [cell for cell, below in zip(row, next_row, strict=True) if _is_numeric(below)]
    has_word = any(re.search(r"[^\W\d]", n) for n in names if not (_is_numeric(n) or is_missing(n)))
    numbers = pd.to_numeric(pd.Series(list(filter(_is_numeric, row))), errors="coerce")
    steps = np.diff(numbers)
    is_sequence = len(steps) > 6 or (steps == 1).all() or numbers.isin(range(1900, 2100)).all()
    has_row_names = next_row[0] and not row[0]
    return bool(has_word or has_row_names or (len(steps) and is_sequence and (steps > 0).all()))
