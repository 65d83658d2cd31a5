"""Infer the kind of each column of a DataFrame, and fit its `Column`."""

import datetime as dt
import json
import re
import warnings
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass

import numpy as np
import pandas as pd

from neural_ensembles.preprocessing import columns
from neural_ensembles.preprocessing.columns import MAX_ONE_HOT_LEVELS, CategoryColumn, DateColumn
from neural_ensembles.tables import values as convert
from neural_ensembles.tables.parsing import ColumnParser, infer_dialect
from neural_ensembles.tables.values import Dialect, factorize_values, to_label

MIN_ID_ROWS = 10  # in fewer rows, distinct values are no evidence of an identifier
IGNORED_KINDS = ("empty", "identifier")
# Column names that denote an identifier or a row number.
_ID_NAME = re.compile(
    r"(.* )?(id|uid|uuid|key)|id .*|unnamed 0|rownames|(row|user|record)id"
    r"|((s|sl|sr) )?((no|nr|idx|index|row|record|case|obs|serial)( no| nr| num| number)?)?"
)
_CJK_WORD = re.compile(r"[\u3040-\u9fff]{2}")  # about one word of Chinese or Japanese
_NUMERIC_OBJECTS = ("floating", "integer", "mixed-integer-float", "decimal")
_KIND_BY_DTYPE = dict.fromkeys("iuf", "number") | {"m": "duration", "M": "date"}


class LeftOutWarning(UserWarning):
    """A column is empty or an identifier, so the model ignores it."""


@dataclass(frozen=True, eq=False)
class InferredSchema:
    table: pd.DataFrame  # typed, without the ignored columns
    kinds: dict[str, str]  # of its columns: number, duration, date, category or text
    ignored: dict[str, str]  # the other columns, each "empty" or "identifier"


def infer_schema(table: pd.DataFrame) -> InferredSchema:
    """Infer each column's kind once for a whole table, and store the kinds in its `attrs`.

    Any subset of rows or columns, and any Parquet copy, then has the same kinds, even if inference
    on the subset would differ. No statistic of the values is stored.
    """
    table, dialect = parse_text_columns(table)
    kinds = infer_kinds(table)
    ignored = {name: kind for name, kind in kinds.items() if kind in IGNORED_KINDS}
    kinds = {name: kind for name, kind in kinds.items() if name not in ignored}
    table = table[list(kinds)]
    for name, kind in kinds.items():
        if kind == "category":
            codes, uniques = factorize_values(table[name])
            labels = pd.Series([to_label(value) or None for value in uniques], dtype="category")
            table[name] = labels.array.take(codes)
    # The kinds are one string, because pandas deep-copies `attrs` in every operation.
    table.attrs = dialect.to_attrs() | {"kinds": json.dumps(kinds)}
    return InferredSchema(table, kinds, ignored)


def parse_text_columns(table: pd.DataFrame) -> tuple[pd.DataFrame, Dialect]:
    """Parse string columns as `read_table` would. Return the typed table and their dialect."""
    names = [str(name) for name in table.columns]
    check_unique_names(names)
    stored_kinds = _get_stored_kinds(table)
    series = {name: _infer_object_dtype(table.iloc[:, j]) for j, name in enumerate(names)}
    parsers = [
        ColumnParser(name, column)
        for name, column in series.items()
        if _may_hold_strings(column) and stored_kinds.get(name) not in ("category", "text")
    ]
    dialect = Dialect.from_frame(table)
    if any(parser.kind in ("number", "date") for parser in parsers):
        dialect = infer_dialect(parsers, dialect, dialect)
    series |= {p.name: pd.Series(p.parse_cells(dialect), table.index) for p in parsers}
    parsed = pd.DataFrame(series, copy=False)
    parsed.attrs = table.attrs
    return parsed, dialect


def infer_kinds(table: pd.DataFrame) -> dict[str, str]:
    """Return the kind of each column of a typed table, or one of `IGNORED_KINDS`."""
    stored = _get_stored_kinds(table)
    return {name: _infer_kind(name, values, stored.get(name)) for name, values in table.items()}


def fit_column(name: str, values: pd.Series, kind: str, off_value: float) -> columns.Column:
    """Fit the `Column` for typed `values`. `off_value` is that of an unset one-hot input."""
    missing_count = int(values.isna().sum())
    if kind in IGNORED_KINDS:
        return columns.IgnoredColumn(name, missing_count, kind)
    if kind == "date":
        return _fit_date(name, missing_count, values)
    if kind == "category":
        return _fit_category(name, values, off_value)
    column_types = columns.NumberColumn, columns.DurationColumn, columns.TextColumn
    return {cls.kind: cls for cls in column_types}[kind](name, missing_count)


def check_unique_names(names: Iterable[str]) -> None:
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise ValueError(f"More than one column is named {repeated[0]!r}; rename one.")


def _get_stored_kinds(table: pd.DataFrame) -> dict[str, str]:
    return json.loads(table.attrs.get("kinds", "{}"))


def _may_hold_strings(column: pd.Series) -> bool:
    return column.dtype.kind in "OUS" and not isinstance(column.dtype, pd.CategoricalDtype)


def _infer_object_dtype(column: pd.Series) -> pd.Series:
    """Convert a column of Python objects of one type to the corresponding dtype."""
    if _may_hold_strings(column) and not isinstance(column.dtype, pd.StringDtype):
        column = column.astype(object)
        content = pd.api.types.infer_dtype(column)
        if content.startswith("mixed"):
            try:
                factorize_values(column)
            except convert.NestedCellError as error:
                raise convert.NestedCellError(f"Column {column.name!r}: {error}.") from None
        if content in _NUMERIC_OBJECTS:
            return pd.Series(convert.to_numbers(column), column.index)
        column = column.infer_objects()
    return column.dt.start_time if isinstance(column.dtype, pd.PeriodDtype) else column


def _infer_kind(name: str, values: pd.Series, stored_kind: str | None) -> str:
    if values.dtype.kind == "c":
        raise ValueError(f"Column {name!r}: complex numbers are not supported.")
    kind = _KIND_BY_DTYPE.get(values.dtype.kind, "category")
    if stored_kind == kind or (stored_kind == "text" and kind == "category"):
        return stored_kind
    if values.isna().all():
        return "empty"
    if kind == "category" and not isinstance(values.dtype, pd.CategoricalDtype):
        return _infer_string_kind(name, values)
    return "identifier" if kind == "number" and _is_numeric_identifier(name, values) else kind


def _is_numeric_identifier(name: str, values: pd.Series) -> bool:
    """Require distinct integers and an identifier's name: a feature may also count 1, 2, 3."""
    if len(values) < MIN_ID_ROWS or not _ID_NAME.fullmatch(" ".join(convert.split_words(name))):
        return False
    return bool((values.dropna() % 1 == 0).all()) and values.nunique() >= 0.9 * len(values)


def _infer_string_kind(name: str, values: pd.Series) -> str:
    counts = _count_labels(values)
    missing_count = counts.pop("", 0)
    labels, row_count = list(counts), counts.total()
    if row_count < MIN_ID_ROWS:
        return "category"
    word_count = np.mean([_count_words(text) for text in labels[:: len(labels) // 1000 + 1]])
    is_mostly_distinct = len(labels) > row_count / 2
    has_many_levels = len(labels) > MAX_ONE_HOT_LEVELS
    if (word_count > 2.5 and is_mostly_distinct) or (word_count >= 6 and has_many_levels):
        return "text"
    if len(labels) >= 0.95 * row_count > missing_count:
        return "identifier"
    _warn_of_similar_levels(name, labels)
    return "category"


def _warn_of_similar_levels(name: str, levels: Iterable[str]) -> None:
    """Warn if two levels differ only in case or punctuation. "a" and "A" are often distinct."""
    first_spellings: dict[str, str] = {}
    for level in levels:
        other = first_spellings.setdefault(convert.fold_label(level), level)
        if other != level and len(level) > 2:
            message = f"Column {name!r} has both {other!r} and {level!r}, as separate levels."
            warnings.warn(f"{message} If they are the same, use one spelling.", stacklevel=2)
            return


def _count_words(text: str) -> int:
    """Count the tokens with letters and without digits, which excludes codes."""
    tokens = _CJK_WORD.sub(" word ", text).split()
    return sum(any(map(str.isalpha, t)) and not any(map(str.isdigit, t)) for t in tokens)


def _count_labels(values: pd.Series) -> Counter[str]:
    codes, uniques = factorize_values(values)
    counts: Counter[str] = Counter()
    for value, count in zip(uniques, np.bincount(codes).tolist(), strict=False):
        counts[to_label(value)] += count
    return counts


def _fit_category(name: str, values: pd.Series, off_value: float) -> CategoryColumn:
    counts = _count_labels(values)
    high_cardinality = len(counts) > MAX_ONE_HOT_LEVELS
    levels = [level for level, count in counts.items() if count > 1 or not high_cardinality]
    levels.sort(key=lambda level: (-counts[level], level))
    row_counts = tuple(counts[level] for level in levels)
    return CategoryColumn(name, counts[""], tuple(levels), row_counts, high_cardinality, off_value)


def _fit_date(name: str, missing_count: int, values: pd.Series) -> DateColumn:
    """Select the cycles that the dates span, and sample about twice per period or more."""
    time_zone = None
    if tzinfo := pd.DatetimeIndex(values).tz:
        offset = tzinfo.utcoffset(None) or dt.timedelta()
        time_zone = str(getattr(tzinfo, "key", None) or dt.timezone(offset))
    seconds = convert.to_clock_seconds(values, time_zone)
    steps = np.diff(np.unique(seconds[~np.isnan(seconds)]))
    periods = columns.CYCLE_SECONDS.items()
    cycles = [c for c, period in periods if steps.sum() >= period and steps.min() <= 0.55 * period]
    return DateColumn(name, missing_count, time_zone, tuple(cycles))
