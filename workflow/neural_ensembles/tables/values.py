"""Convert a column of any dtype to numbers, seconds or labels, and look up column names."""

import datetime as dt
import re
import unicodedata
import warnings
from collections.abc import Callable, Hashable, Iterable, Mapping
from contextlib import suppress
from dataclasses import dataclass, field
from difflib import get_close_matches
from typing import Any, Self

import numpy as np
import pandas as pd

from neural_ensembles.utils.text import join_truncated

type Values = np.ndarray | pd.Series
type Cell = Any  # whatever a DataFrame can hold

MISSING_MARKERS = ("na", "n/a", "nan", "nat", "null", "none", "nil", "missing")
# A missing number or date: a marker, punctuation alone (the ":" and ".." of statistical offices),
# or a flag that gives the reason, such as "[x]" and ": c".
MISSING_VALUE_PATTERN = (
    rf"(?i:[(\[<#]?(?:{'|'.join(MISSING_MARKERS)}|n\.a\.?)[)\]>]?|\\n"
    r"|[-–—.…·:?*/_† ]*|[(\[][a-z.-][)\]]|: [a-z]{1,3})"
)
_MISSING_VALUE = re.compile(MISSING_VALUE_PATTERN)
_EPOCH = dt.datetime(1970, 1, 1)
# The keys of a dialect in `DataFrame.attrs`. Parquet files store them, so they are fixed.
_DIALECT_KEYS = {"encoding": "code_page", "missing_values": "missing", "date_origin": "day_zero"}


class NestedCellError(TypeError, ValueError):
    """A cell holds a list or a mapping. scikit-learn expects a TypeError."""


@dataclass(frozen=True)
class Dialect:
    """A table's text formats, which a model stores to parse new rows. None means unknown."""

    separator: str | None = None  # empty for a workbook, and None for a DataFrame
    encoding: str | None = None  # of a text file that is not Unicode
    decimal: str | None = None
    day_first: bool | None = None
    units: dict[str, str] = field(default_factory=dict)  # or currencies, by column
    missing_values: list[str] = field(default_factory=list)  # the user's additional markers
    date_origin: str | None = "1899-12-30"  # of a spreadsheet's serial dates

    @classmethod
    def from_frame(cls, table: pd.DataFrame) -> Self:
        """Return the dialect of the text from which `table` was parsed."""
        names = {key: name for name, key in _DIALECT_KEYS.items()}
        return cls(**{names.get(k, k): v for k, v in table.attrs.get("spelling", {}).items()})

    def to_attrs(self) -> dict[Hashable, object]:
        return {"spelling": {_DIALECT_KEYS.get(k, k): v for k, v in vars(self).items()}}

    def mask_missing[Typed: (pd.Series, pd.DataFrame)](self, values: Typed) -> Typed:
        """Replace `missing_values` in typed data with NA. The marker -999 also matches -999.0."""
        if not self.missing_values:
            return values
        numbers: pd.Series = pd.to_numeric(pd.Series(self.missing_values), errors="coerce")
        return values.mask(values.isin([*self.missing_values, *numbers.dropna()]))


def is_missing(value: Cell) -> bool:
    """Return whether a cell of a number or date column is a missing value."""
    if isinstance(value, str):
        return bool(_MISSING_VALUE.fullmatch(value.strip()))
    return bool(pd.isna(value))


def factorize_values(values: Values) -> tuple[np.ndarray, list[Cell]]:
    """Return each row's code and the distinct values. Missing values have a code too."""
    if len(values) == 1 and isinstance(values, np.ndarray) and isinstance(values[0], Hashable):
        return np.zeros(1, np.intp), [values[0]]
    try:
        codes, uniques = pd.factorize(values)
    except TypeError as error:
        raise NestedCellError(
            "a cell is a list or a record, but each argument must be a string, a date or a number. "
            "Split the column into scalar columns, or ignore it"
        ) from error
    codes[codes < 0] = len(uniques)
    return codes, [*uniques.tolist(), None]


def to_numbers(values: Values) -> np.ndarray:
    """Convert to numbers, with NaN for missing values. A NumPy numeric column is not copied."""
    if values.dtype.kind in "biuf":
        if isinstance(values.dtype, np.dtype):
            return np.asarray(values)
        return pd.Series(values).to_numpy(np.float64, na_value=np.nan)
    if values.dtype == object:
        with suppress(TypeError, ValueError):
            return np.asarray(values, np.float64)
    return _convert_distinct(values, _parse_number)


def to_clock_seconds(values: Values, time_zone: str | None) -> np.ndarray:
    """Convert to seconds since 1970 in the local time of `time_zone`. Naive dates are local."""
    if values.dtype.kind != "M":
        return _convert_distinct(values, lambda value: _parse_clock_seconds(value, time_zone))
    dates = _to_local_time(pd.DatetimeIndex(values), time_zone).as_unit("us").to_numpy()
    return (dates - np.datetime64(_EPOCH, "us")) / np.timedelta64(1, "s")


def to_elapsed_seconds(values: Values) -> np.ndarray:
    """Convert durations, or times of day, to seconds."""
    if values.dtype.kind == "m":
        return pd.TimedeltaIndex(values).to_numpy() / np.timedelta64(1, "s")
    return _convert_distinct(values, _parse_elapsed_seconds)


def _convert_distinct(values: Values, convert: Callable[[Cell], float]) -> np.ndarray:
    codes, uniques = factorize_values(values)
    return np.array([np.nan if is_missing(value) else convert(value) for value in uniques])[codes]


def _parse_number(value: Cell) -> float:
    with suppress(TypeError, ValueError):
        return float(value)
    raise ValueError(f"{value!r} is not a number")


def _parse_clock_seconds(value: Cell, time_zone: str | None) -> float:
    if isinstance(value, pd.Period):
        value = value.start_time
    try:
        if not isinstance(value, dt.date | np.datetime64):
            value = dt.datetime.fromisoformat(value.strip())
    except AttributeError, ValueError:
        raise ValueError(f"{value!r} is not a date; write dates as 2024-01-31") from None
    date = _to_local_time(pd.Timestamp(value), time_zone)
    return (date.to_pydatetime(warn=False) - _EPOCH).total_seconds()


def _to_local_time[T: (pd.Timestamp, pd.DatetimeIndex)](dates: T, time_zone: str | None) -> T:
    if time_zone and dates.tz:
        dates = dates.tz_convert(time_zone)
    elif time_zone == "UTC":
        message = "The training times were in UTC, so times without an offset are taken as UTC."
        warnings.warn(message, stacklevel=2)
    return dates.tz_localize(None)


def _parse_elapsed_seconds(value: Cell) -> float:
    text = str(value)
    if not text.lstrip("-").replace(".", "").isdigit():  # A bare number has no unit.
        with suppress(ValueError):
            return pd.Timedelta(text) / pd.Timedelta(seconds=1)
    raise ValueError(f"{value!r} is not a duration; write durations as 01:30:00")


def to_label(value: Cell) -> str:
    """Return a category label, which is equal for 1 and 1.0, and empty for a missing value."""
    if isinstance(value, str):
        return unicodedata.normalize("NFC", " ".join(value.split()))
    if is_missing(value):
        return ""
    if isinstance(value, float | np.floating) and value.is_integer():
        return str(int(value))
    return str(value)


def fold_label(label: str) -> str:
    """Normalise case, character width and apostrophes, and strip trailing periods."""
    return unicodedata.normalize("NFKC", label).casefold().replace("\u2019", "'").rstrip(".")


def to_match_key(label: str) -> str | float:
    """Return a key that is equal for "007", "7.0" and "7", and for "TRUE", "true" and "1"."""
    label = fold_label(label)
    for convert in (int, float):
        with suppress(ValueError):
            return convert({"true": "1", "false": "0"}.get(label, label))
    return label


def split_words(name: str) -> list[str]:
    """Split a name such as "saleDate" or "Sale_date" into lower-case words."""
    return re.findall(r"[^\W_]+", re.sub(r"([a-z])([A-Z])", r"\1 \2", name).lower())


def find_column(table: pd.DataFrame, name: object) -> Cell:
    return find_name(table.columns, name, "column")


def find_name[Name](names: Iterable[Name], name: object, noun: str) -> Name:
    """Return the item of `names` that equals `name`, ignoring whitespace and case if needed."""
    names, label = list(names), to_label(name)
    if exact := [known for known in names if known == name]:
        return exact[0]
    keys = [to_label(known).casefold() for known in names]
    matches = [known for known in names if to_label(known) == label] or [
        known for known, key in zip(names, keys, strict=True) if key == label.casefold()
    ]
    if len(matches) == 1:
        return matches[0]
    if matches:
        raise ValueError(f"The {noun} {name!r} could be any of {matches}; use its exact spelling.")
    closest = get_close_matches(label.casefold(), keys, n=1, cutoff=0.5)
    hint = f" Did you mean {names[keys.index(closest[0])]!r}?" if closest else ""
    choices = join_truncated(map(repr, names), 20)
    raise ValueError(f"There is no {noun} {name!r}.{hint} The {noun}s are {choices}.")


def append_columns(table: pd.DataFrame, added: Mapping[str, np.ndarray]) -> pd.DataFrame:
    """Append `added`. On a name collision, prefix all of its names with `new_`."""
    while not set(added).isdisjoint(table.columns):
        added = {f"new_{name}": values for name, values in added.items()}
    return pd.concat([table, pd.DataFrame(added, index=table.index)], axis=1)
