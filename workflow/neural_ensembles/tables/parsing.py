"""Infer the type of a string column and parse it. Ambiguous values raise ValueError."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import replace
from functools import cached_property

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from neural_ensembles.tables import notation, values
from neural_ensembles.tables.values import Dialect

type Source = pd.Series | tuple[pa.ChunkedArray, pd.Index]  # or a file's cells and line numbers
type Array = np.ndarray | pd.api.extensions.ExtensionArray

# In a string column, "None" and "-" are valid levels, and "NA" may be a country code.
_MISSING_LEVELS = pa.array(["", "?", "n/a", "#n/a", "nan", "null", "<na>", "\\n"])
# Arrow is slow to convert a Python scalar, and pandas to look up a dtype.
_EMPTY, _NA, _NULL = pa.array(["", "NA", None], pa.large_string())
_STRING_DTYPE = pd.api.types.pandas_dtype("str")
_DATE_NAME = re.compile(r"(?<!\bto )\b(date|datum)\b")
_BIRTH_NAME = re.compile(r"\b(dob|born|birth(day|date)?|geburtsdatum)\b")
_TIME_NAME = re.compile(r"\b(time|hour|(uhr)?zeit|heure|h?ora|tij?d)\b")
_NUMERIC = re.compile(r"(?![A-Za-z]{1,2}_?\d).*\d|-?[iI]nf|Q\d.\d{4}")  # A12 is a label.
_AMBIGUOUS_DECIMAL = re.compile(rf"^\s*({notation.THREE_DECIMALS}|[^.]*)\s*$", re.ASCII)
_MAX_NUMERIC_LEVELS = 25
_SAMPLE_SIZE = 1000
_DEFAULT = Dialect()
_is_currency = re.compile(notation.CURRENCY).fullmatch


class ColumnParser:
    """Parses one column as its `kind`: number, date, duration, boolean or string.

    A fitted model supplies `kind`, and a `dialect` with the unit that the numbers must have.
    """

    def __init__(
        self, name: str, source: Source, kind: str | None = None, dialect: Dialect = _DEFAULT
    ) -> None:
        self.name, self.declared_kind, self.is_file = name, kind, isinstance(source, tuple)
        if isinstance(source, pd.Series):
            source = notation.format_cells(source), source.index
        self.cells, self.index = source
        self.name_words = " ".join(values.split_words(name))
        self.training_unit, self.date_origin = dialect.units.get(name, ""), dialect.date_origin
        if markers := dialect.missing_values:
            trimmed = pc.utf8_trim(self.cells, notation.PADDING)
            self.cells = pc.if_else(pc.is_in(trimmed, pa.array(markers)), None, trimmed)
        self.typed = notation.cast_cells(self.cells)  # the fast path; None if Arrow cannot cast

    @cached_property
    def _encoded(self) -> pa.DictionaryArray:
        cells = self.cells.fill_null("") if self.cells.null_count else self.cells
        return pc.utf8_trim(cells, notation.PADDING).dictionary_encode().combine_chunks()

    @cached_property
    def texts(self) -> pd.Series:
        """The distinct non-missing strings, indexed by dictionary code."""
        texts = self._encoded.dictionary.to_pandas().rename(self.name)
        return texts[~texts.str.fullmatch(values.MISSING_VALUE_PATTERN)]

    def _count_cells(self, texts: pd.Series) -> np.ndarray:
        return np.bincount(self._encoded.indices)[texts.index]

    @cached_property
    def quantities(self) -> pd.DataFrame:
        is_unit = self.training_unit.endswith(("k", "K", "M"))
        has_multipliers = self.declared_kind or self.texts.str.contains(notation.MULTIPLIER).any()
        return notation.split_quantities(self.texts, bool(has_multipliers) and not is_unit)

    @cached_property
    def unit(self) -> str:
        """The most frequent unit. Amounts often omit their currency, so a currency has priority."""
        if self.typed is not None:
            return ""
        units = self.quantities["unit"][self.quantities["digits"] != ""]
        units = units.repeat(self._count_cells(units)).value_counts().index
        return next((unit for unit in units if _is_currency(unit)), units[0] if len(units) else "")

    @cached_property
    def decimal(self) -> str | None:
        """The decimal separator that parses more of the numbers, or None for a tie."""
        if self.typed is None:
            digits = self.quantities["digits"]
            point, comma = (digits.str.fullmatch(notation.DIGITS[mark]).sum() for mark in ".,")
            return None if point == comma else "." if point > comma else ","
        if self.typed.type != pa.float64():
            return None
        # The first cells usually decide, and Arrow would compile the pattern for each column.
        if all(map(_AMBIGUOUS_DECIMAL.match, filter(None, self.cells[:5].to_pylist()))):
            is_ambiguous = pc.match_substring_regex(self.cells, _AMBIGUOUS_DECIMAL.pattern)
            if pc.all(is_ambiguous, min_count=0).as_py():
                return None
        return "."

    @cached_property
    def day_first(self) -> bool | None:
        day_count = self.texts.str.match(notation.DAY_FIRST).sum()
        month_count = self.texts.str.match(notation.MONTH_FIRST).sum()
        default = True if self.texts.str.match(r"\d\d?\.\d\d?\.").any() else None
        return default if day_count == month_count else bool(day_count > month_count)

    @cached_property
    def kind(self) -> str:
        if self.declared_kind:
            return self.declared_kind
        if _DATE_NAME.search(self.name_words) and self._has_serial_dates():
            return "date"
        if self.typed is not None:
            kinds = {pa.bool_(): "boolean", pa.timestamp("us"): "date"}
            return kinds.get(self.typed.type, "number")
        levels = self._encoded.dictionary
        sample = levels[:: len(levels) // _SAMPLE_SIZE + 1].to_pylist()
        is_numeric = [bool(_NUMERIC.match(text)) for text in sample if not values.is_missing(text)]
        if sum(is_numeric) <= 0.2 * len(is_numeric):  # Markers alone, such as * and **, are levels.
            return "string" if is_numeric or len(levels) > 1 else "number"
        if self.texts.str.fullmatch(notation.DOTTED_TIME).all():
            is_time = _TIME_NAME.search(self.name_words) and not _DATE_NAME.search(self.name_words)
            if is_time or self.texts.str.fullmatch(notation.DOTTED_DATE).mean() < 0.8:
                return "duration"
        if self._is_majority(notation.is_date(self.texts)):
            return "date"
        if self._is_majority(self.texts.str.fullmatch(notation.DURATION)):
            return "duration"
        if self._has_codes():
            return "string"
        units = self.quantities["unit"]
        is_number = self.quantities["digits"].str.fullmatch("|".join(notation.DIGITS.values()))
        is_quantity = is_number & units.isin(units[is_number].value_counts().index[:5])
        return "number" if self._is_majority(is_number & self._has_unit, is_quantity) else "string"

    def _has_serial_dates(self) -> bool:
        is_serial = self.texts.str.fullmatch(notation.SERIAL_DATE)
        return bool(self.date_origin) and is_serial.any() and is_serial.all()

    def _has_codes(self) -> bool:
        """Detect zero-padded or overlong integers. A rare 07 beside 5 is not padding."""
        is_code, widths = self.texts.str.fullmatch(r"0\d+|\d{19,}"), self.texts.str.len()
        is_padding = is_code.mean() >= 0.1 or widths.min() >= widths[is_code].min()
        return is_padding and not self.texts.str.contains("[.,]").any()

    @cached_property
    def _has_unit(self) -> pd.Series:
        """A mask of the strings that are exact values in the column's unit."""
        units = [self.unit, ""] if _is_currency(self.unit) else [self.unit]
        return self.quantities["unit"].isin(units) & (self.quantities["bound"] == "")

    def _is_majority(self, valid: pd.Series, similar: pd.Series | None = None) -> bool:
        """Return whether the strings that are not `valid` are errors, not levels as in 1, 2, 2A.

        `similar` masks strings that are evidence for the type even if invalid: 5 lb, or <0.5.
        """
        if valid.all() or not valid.any():
            return bool(valid.any())
        counts = self._count_cells(valid)
        is_discrete = valid.sum() <= min(_MAX_NUMERIC_LEVELS, counts[valid].sum() / 2)
        if is_discrete and (counts[~valid].max() > 1 or counts[~valid].sum() > counts.sum() / 10):
            return False
        similar = valid if similar is None else similar | valid
        fraction = max(similar.mean(), counts[similar].sum() / counts.sum())
        return fraction >= 0.8 or (~similar).sum() < min(valid.sum(), 10)

    def parse_cells(self, dialect: Dialect) -> Array:
        """Return the typed column. `dialect` resolves what its values leave ambiguous."""
        if self.kind in ("category", "text", "string"):
            return self._parse_strings()
        if self.kind == "boolean" and self.typed is not None:
            return pd.array(self.typed.to_numpy(), "boolean" if self.typed.null_count else bool)
        if self.kind == "duration":
            reason = "could be hours and minutes, or minutes and seconds. Use the format 0:58:30"
            self._reject_any(notation.is_ambiguous_time(self.texts), reason)
            return self._expand_to_cells(notation.parse_durations(self.texts))
        if self.kind == "date":
            return self._parse_dates(dialect)
        numbers = self._parse_numbers(self.decimal or dialect.decimal)
        return dialect.mask_missing(pd.Series(numbers)).array if dialect.missing_values else numbers

    def _expand_to_cells(self, parsed: pd.Series) -> Array:
        """Expand one value per item of `texts` to one per cell. A missing one is a parse error."""
        advice = "Correct or clear the cell"
        if self.is_file:
            advice += ", or list it in `missing`, its column in `text`, header lines in `skip_rows`"
        elif not self.declared_kind:
            advice += ", or give the column the dtype 'category'"
        self._reject_any(parsed.isna(), f"is not a {self.kind} like the column's others. {advice}")
        parsed = parsed.reindex(range(len(self._encoded.dictionary)))
        return parsed.array.take(self._encoded.indices.to_numpy())

    def _parse_strings(self) -> Array:
        levels = self._encoded.dictionary
        if self.kind != "string":  # A fitted model matches its own levels.
            is_missing = pc.equal(levels, _EMPTY)
        else:
            if pc.any(pc.match_substring_regex(levels, "[^ -~]|  ")).as_py():
                levels = pa.array(map(values.to_label, levels.to_pylist()), levels.type)
            is_missing = pc.is_in(pc.utf8_lower(levels), _MISSING_LEVELS)
            sample = set(levels.filter(pc.invert(is_missing))[:_SAMPLE_SIZE].to_pylist())
            if len(sample) < 2 or not all(re.fullmatch("[A-Z]{2,4}", text) for text in sample):
                is_missing = pc.or_(is_missing, pc.equal(levels, _NA))
        levels = pc.if_else(is_missing, _NULL, levels.cast(pa.large_string()))
        return pd.array(levels.take(self._encoded.indices), _STRING_DTYPE)

    def _parse_numbers(self, decimal: str | None) -> Array:
        expected = self.training_unit  # It may be omitted, except for %: 0.5 could be 0.5% or 50%.
        is_allowed = self.unit == expected or (_is_currency(self.unit) and not expected)
        if self.declared_kind and not is_allowed and (self.unit or expected == "%"):
            reason = f"differs in its unit from the training table, which has {expected or 'none'}"
            self._reject_any(self.quantities["unit"] == self.unit, reason)
        unambiguous_types = (pa.int64(), pa.float64()) if decimal == "." else (pa.int64(),)
        if self.typed is not None and (dtype := self.typed.type) in unambiguous_types:
            numbers = self.typed.to_numpy()
            if dtype == pa.int64() and numbers.dtype.kind == "f" and (abs(numbers) >= 2**53).any():
                return pd.array(self.typed.to_pylist(), "Int64")  # float64 would round them.
            return numbers
        digits = self.quantities["digits"]
        if decimal is None:
            reason = "could have a decimal mark or a thousands separator. Set `decimal`"
            self._reject_any(digits.str.fullmatch(notation.THREE_DECIMALS), reason)
        decimal = decimal or "."
        digits = digits.where(digits.str.fullmatch(notation.DIGITS[decimal]) & self._has_unit)
        digits = digits.str.replace(rf"[^\w{decimal}+-]", "", regex=True).str.replace(",", ".")
        return self._expand_to_cells(digits.astype(float) * self.quantities["sign"])

    def _parse_dates(self, dialect: Dialect) -> Array:
        if self.typed is not None and pa.types.is_timestamp(self.typed.type):
            return self.typed.to_numpy()
        if (self.is_file or not self.declared_kind) and self._has_serial_dates():
            dates = pd.to_datetime(self.texts.astype(float), unit="D", origin=self.date_origin)
            return self._expand_to_cells(dates.dt.round("ms"))
        decade = "2" if _BIRTH_NAME.search(self.name_words) else "3"
        is_ambiguous = self.texts.str.match(notation.SHORT_YEAR.replace("DECADE", decade))
        self._reject_any(is_ambiguous, "could be in the 1900s or the 2000s. Write it in full")
        day_first = dialect.day_first if self.day_first is None else self.day_first
        if day_first is None:
            fix = "set `day_first`" if self.is_file else "use `pandas.to_datetime`"
            reason = f"could be day first or month first. Write dates as 2024-01-31, or {fix}"
            self._reject_any(self.texts.str.match(notation.ORDER_DEPENDENT), reason)
        return self._expand_to_cells(notation.parse_dates(self.texts, bool(day_first)))

    def _reject_any(self, is_invalid: pd.Series, reason: str) -> None:
        if is_invalid.any():
            code = is_invalid.idxmax()
            text, row = self.texts[code], self.index[self._encoded.indices.index(code).as_py()]
            location = f"{'line' if self.is_file else 'row'} {row}"
            raise ValueError(f"Column {self.name!r}, {location}: {text!r} {reason}.")


def infer_dialect(columns: Sequence[ColumnParser], declared: Dialect, training: Dialect) -> Dialect:
    """Take each format from `declared`, else the columns' consensus, else `training`."""
    numbers = [column for column in columns if column.kind == "number"]
    decimal = declared.decimal or _find_consensus(column.decimal for column in numbers)
    if decimal is None and declared.separator in (None, training.separator):
        decimal = training.decimal
    uses_training_point = training.decimal == "." and declared.separator != ";"
    if decimal is None and (declared.separator in (None, ",") or uses_training_point):
        decimal = "."
    order = _find_consensus(c.day_first for c in columns if c.kind == "date" and c.typed is None)
    orders = [flag for flag in (declared.day_first, order, training.day_first) if flag is not None]
    units = training.units | {column.name: column.unit for column in numbers if column.unit}
    return replace(declared, decimal=decimal, day_first=orders[0] if orders else None, units=units)


def parse_column(kind: str, name: str, cells: pd.Series, training_dialect: Dialect) -> pd.Series:
    """Parse one DataFrame column of new rows with the training table's type and dialect."""
    parser = ColumnParser(name, cells, kind, training_dialect)
    dialect = replace(training_dialect, decimal=training_dialect.decimal or ".")
    return pd.Series(parser.parse_cells(dialect), cells.index)


def _find_consensus[Vote](votes: Iterable[Vote | None]) -> Vote | None:
    distinct_votes = set(votes) - {None}
    return distinct_votes.pop() if len(distinct_votes) == 1 else None
