"""Parse locale-formatted numbers, dates and durations. A string that fails gives NaN."""

import datetime as dt
import re
import warnings
from contextlib import suppress
from itertools import product

import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from neural_ensembles.tables import values

PADDING = " \t\r\n\xa0\u2009\u202f\u3000\0\x1a"  # the last is the DOS end-of-file marker
CURRENCY = r"[A-Z]{0,2}\$|[€£¥₹₩₽]|USD|EUR|GBP|CHF|JPY|CAD|AUD|CNY|INR|SEK|NOK|DKK|PLN"
THREE_DECIMALS = r"-?[1-9]\d{0,2}[.,]\d{3}(?:e[369])?"  # or a thousands separator
# Evidence that a column's suffixes are multipliers. 6M and 2B alone could be months or labels.
MULTIPLIER = rf"\d[kK]\b|\d{{3}}M\b|(?:[.,]|{CURRENCY})\d+(?:M|B|bn)\b"
_SYMBOLS = {"USD": "$", "US$": "$", "EUR": "€", "GBP": "£", "JPY": "¥"}
_JOINED_UNIT = r"%|°[CF]?|[kcm]?m[23]?|[km]?g|[mk]?[lW]|kWh|lbs?|ft|min|ms|[kKM]"
_UNIT = rf"{CURRENCY}|{_JOINED_UNIT}| [^\d\s()+-]+[23]?"
_QUANTITY = (
    rf"^(?P<bound>(?:[<>≤≥~]=? ?)?)(?P<sign>[-+(]?)(?:(?P<currency>{CURRENCY}) ?)?(?P<inner>[-(]?)"
    r"(?P<digits>(?:[.,]?\d(?:[\d.,']| \d)*(?:[eE][-+]?\d+)?|[iI]nf(?:inity)?))"
    rf"(?P<after>[-)]?) ??(?P<unit>{_UNIT})?(?P<close>\)?)$"
)
_GROUPED = r"[1-9]\d{{0,2}}(?:(?:[{0} ']\d\d)*[{0} ']\d{{3}})+"
DIGITS = {
    decimal: rf"(?:(?:{_GROUPED.format(other)}|\d+)(?:[{decimal}]\d*)?|[{decimal}]\d+)"
    r"(?:[eE][-+]?\d+)?|[iI]nf(?:inity)?"
    for decimal, other in (".,", ",.")
}
_CASTABLE = {
    pa.int64(): re.compile(r"-?\d+"),
    pa.float64(): re.compile(r"(?!0\d|\d{19,}$)[-+.\deE]+"),
    pa.timestamp("us"): re.compile(r"\d{4}-\d\d-[\d T:.]+"),
    pa.bool_(): re.compile("(?i)true|false"),
}
_MARKERS = (*values.MISSING_MARKERS, *map(str.upper, values.MISSING_MARKERS))
_MISSING = pa.array(["", "?", "-", "NaN", "None", *_MARKERS])

_TIME = r"((?:,? |T)\d\d?:\d\d.*)?"
_MONTH = r"(?i:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_YEAR_FIRST = rf"\d{{4}}[-/.]\d\d?[-/.]\d\d?{_TIME}"
_YEAR_LAST = rf"(\d\d?)[-/.](\d\d?)[-/.](\d{{4}}|\d\d){_TIME}"
DAY_FIRST = r"(?:1[3-9]|[23]\d)[-/.]\d\d?[-/.]\d\d"
MONTH_FIRST = r"\d\d?[-/.](?:1[3-9]|[23]\d)[-/.]\d\d"
ORDER_DEPENDENT = r"0?([1-9]\d?)[-/.](?!0?\1\b)\d\d?[-/.]\d\d"
_NAMED_DAY = (
    rf"(?:[A-Za-z]+,? )?(?:\d\d?(?:st|nd|rd|th|\.)?[- ]?{_MONTH}|{_MONTH} \d\d?(?:st|nd|rd|th)?\b)"
    r",?[- ]?"
)
_NAMED_MONTH = rf"{_NAMED_DAY}(?:\d{{4}}|\d\d){_TIME}"
_YEAR_MONTH = rf"(?:19|20)\d\d[-/](?:0[1-9]|1[0-2])|{_MONTH}[- ]\d{{4}}|\d{{4}}[- ]{_MONTH}"
_BEFORE_YEAR = rf"^(\d\d?[-/.]\d\d?[-/.]|{_NAMED_DAY})"
# Spreadsheets put the years 30 to 68 in the 1900s, and POSIX in the 2000s.
SHORT_YEAR = rf"(?:{_BEFORE_YEAR}|{_MONTH}-)(?:[DECADE-5]\d|6[0-8])(?:[ ,T]|$)"
SERIAL_DATE = r"[2-5][0-9]{4}(?:\.[0-9]+)?"  # a spreadsheet's day numbers, from 1954 to 2064
_MONTH_FORMATS = {
    r"(0?[1-9]|1[0-2])[-/.]((?:19|20)\d\d)": r"\2-\1-01",
    r"((?:19|20)\d\d)[- ]?M(0?[1-9]|1[0-2])": r"\1-\2-01",
    rf"({_MONTH})-(\d\d)": r"1 \1 \2",
    **{rf"(?:Q{q}[- ](\d{{4}})|(\d{{4}})[- ]?Q{q})": rf"\1\2-{3 * q - 2}-1" for q in (1, 2, 3, 4)},
}
_OFFSET = r"(?:GMT|UTC)??(?P<offset>Z|UTC|GMT|[-+]\d\d?(?::?\d\d)?)"
_WITH_OFFSET = rf"^(?P<clock>.*?:\d\d(?:\.\d+)?(?i: ?[ap]m)?) ?{_OFFSET}$"
_DAYLIGHT_SAVING_ZONES = (
    *(f"America/{city}" for city in ("New_York", "Chicago", "Denver", "Los_Angeles", "Halifax")),
    *("Europe/London", "Europe/Berlin", "Europe/Athens", "Australia/Sydney", "Pacific/Auckland"),
)
_TWELVE_HOUR = r"(?:0?[1-9]|1[0-2]):[0-5]\d(?::[0-5]\d)? ?[AaPp][Mm]"
DURATION = rf"-?(?:\d+ days?,? )?\+?\d+:[0-5]\d(?::[0-5]\d)?(?:\.\d+)?|{_TWELVE_HOUR}"
DOTTED_TIME = r"(?:[01]?\d|2[0-3])\.[0-5]\d\.[0-5]\d"
DOTTED_DATE = r"(?:0?[1-9]|[12]\d|3[01])\.(?:0[1-9]|1[0-2])\.\d\d"


def format_cells(cells: values.Values) -> pa.ChunkedArray:
    """Convert cells to strings. The float 1.234 becomes "1.2340", which cannot parse as 1234."""
    if pd.api.types.infer_dtype(cells) != "string":
        codes, uniques = values.factorize_values(cells)
        texts = pd.Series([c if isinstance(c, str) else values.to_label(c) for c in uniques])
        is_typed = pd.Series([not isinstance(cell, str) for cell in uniques])
        texts[texts.str.fullmatch(THREE_DECIMALS) & is_typed] += "0"
        cells = texts.take(codes)
    return pa.table({"cells": pa.array(cells, pa.large_string(), from_pandas=True)})[0]


def cast_cells(cells: pa.ChunkedArray) -> pa.ChunkedArray | None:
    """Cast unformatted numbers, ISO dates or booleans with Arrow. Return None on failure."""
    head = [text.strip(PADDING) for text in cells[:20].to_pylist() if text]
    dtypes = [
        dtype
        for dtype, pattern in _CASTABLE.items()
        if all(pattern.fullmatch(text) or values.is_missing(text) for text in head)
    ]
    for dtype, needs_cleaning in product(dtypes, (False, True)):
        if needs_cleaning:
            cells = pc.utf8_trim(cells, PADDING)
            cells = pc.if_else(pc.is_in(cells, _MISSING), None, cells)
        with suppress(pa.ArrowInvalid):
            typed = cells.cast(dtype)
            return None if dtype == pa.int64() and _has_leading_zero(cells) else typed
    return None


def _has_leading_zero(cells: pa.ChunkedArray) -> bool:
    """Detect codes such as 007 and 0xA, which Arrow casts to integers."""
    return not set(cells.filter(pc.starts_with(cells, "0")).unique().to_pylist()) <= {"0"}


def split_quantities(texts: pd.Series, has_multipliers: bool) -> pd.DataFrame:
    """Return each string's `digits`, `unit`, `sign` (1 or -1) and `bound` (the < of <5)."""
    for suffix, exponent in (("[kK]", 3), ("M", 6), ("(?:B|bn)", 9)) if has_multipliers else ():
        texts = texts.str.replace(rf"(\d){suffix}\b", rf"\1e{exponent}", regex=True)
    texts = texts.str.normalize("NFKC").str.replace("[−–]", "-", regex=True)
    parts = _extract_groups(texts.str.replace("\u2019", "'"), _QUANTITY)
    signs = parts["sign"] + parts["inner"] + parts["after"] + parts["close"]
    parts["digits"] = parts["digits"].where(signs.isin(["", "+", "-", "()"]), "")
    parts["unit"] = (parts["currency"] + parts["unit"].str.strip()).replace(_SYMBOLS)
    parts["sign"] = 1 - 2 * signs.isin(["-", "()"])
    return parts


def _extract_groups(texts: pd.Series, pattern: str) -> pd.DataFrame:
    """Vectorise `Series.str.extract`, which loops in Python. An unmatched group is empty."""
    matches = pc.extract_regex(pa.array(texts), pattern)
    groups = pa.table(matches.flatten(), names=[group.name for group in matches.type])
    return groups.to_pandas().fillna("").set_axis(texts.index)


def is_date(texts: pd.Series) -> pd.Series:
    patterns = [_YEAR_FIRST, _YEAR_LAST, _NAMED_MONTH]
    # One 2012-13 makes 2010-11 a season, and one Jan-31 makes Jan-15 a day.
    if not texts.str.fullmatch(rf"\d{{4}}[-/](?:00|1[3-9]|[2-9]\d)|{_MONTH}-(?:2[89]|3[01])").any():
        patterns += [_YEAR_MONTH, *_MONTH_FORMATS]
    is_version = texts.str.fullmatch(r"(?:\d\.\d+|\d+\.\d)\.\d\d")
    return ~is_version & texts.str.fullmatch("|".join(patterns))


def parse_dates(texts: pd.Series, day_first: bool) -> pd.Series:
    """Parse dates, keeping their local times. Those with and without an offset cannot be mixed."""
    for pattern, replacement in _MONTH_FORMATS.items():
        texts = texts.str.replace(f"^{pattern}$", replacement, regex=True)
    texts = texts.where(is_date(texts))
    texts = texts.str.replace(_BEFORE_YEAR + r"([6-9]\d)\b", r"\1@19\2", regex=True)
    texts = texts.str.replace(_BEFORE_YEAR + r"(\d\d)\b", r"\1@20\2", regex=True)
    order = r"\3-\2-\1\4" if day_first else r"\3-\1-\2\4"
    texts = texts.str.replace("@", "").str.replace(f"^{_YEAR_LAST}$", order, regex=True)
    parts = _extract_groups(texts, _WITH_OFFSET)
    is_zoned = (parts["offset"] != "").mean() > 0.5
    texts = parts["clock"].rename(texts.name) if is_zoned else texts.where(parts["offset"] == "")
    dates = pd.to_datetime(texts, format="ISO8601", errors="coerce", utc=True).dt.as_unit("us")
    # The lenient parser would read month 13 as a day, and ignore an unknown time zone.
    retry = dates.isna() & texts.str.contains(r"(?i)^[^:]*[a-z]{3}|[ap]m$|, ")
    retry &= ~texts.str.contains(r"^\d{4}[-/.](?:1[3-9]|[2-9]\d)")
    if retry.any():
        dates[retry] = pd.to_datetime(texts[retry], format="mixed", errors="coerce", utc=True)
    return _assign_zone(dates, parts["offset"]) if is_zoned else dates.dt.tz_localize(None)


def _assign_zone(local: pd.Series, suffixes: pd.Series) -> pd.Series:
    """Return the instants in a time zone that reproduces every local time, or else in UTC."""
    offsets = {text: pd.Timestamp(f"2000-01-01 00:00{text}").utcoffset() for text in set(suffixes)}
    instants = (local - pd.to_timedelta(suffixes.map(offsets))).dropna()
    expected = local[instants.index].dt.tz_localize(None)
    for zone in (dt.timezone(offsets[suffixes.max()]), *_DAYLIGHT_SAVING_ZONES):
        if (instants.dt.tz_convert(zone).dt.tz_localize(None) == expected).all():
            return instants.dt.tz_convert(zone).reindex(local.index)
    warnings.warn(f"Column {local.name!r} mixes time zones; converted it to UTC.", stacklevel=2)
    return instants.reindex(local.index)


def is_ambiguous_time(texts: pd.Series) -> pd.Series:
    """Flag times such as 58:30 beside 1:02:10: as hours, they exceed every time with seconds."""
    first = pd.to_numeric(texts.str.replace(":.*", "", regex=True), errors="coerce")
    return texts.str.fullmatch(r"\d+:\d\d") & (first > first[texts.str.count(":") > 1].max())


def parse_durations(texts: pd.Series) -> pd.Series:
    """Parse H:MM, H:MM:SS, 12-hour times such as 1:30 PM, and M:SS.s such as 1:23.4."""
    texts = texts.mask(texts.str.fullmatch(DOTTED_TIME), texts.str.replace(".", ":"))
    texts = texts.where(texts.str.fullmatch(DURATION))
    if (mask := texts.str.fullmatch(_TWELVE_HOUR)).any():
        texts[mask] = pd.to_datetime(texts[mask], format="mixed").dt.strftime("%H:%M:%S")
    texts = texts.str.replace(r"^(\d+:\d\d\.\d+)$", r"0:\1", regex=True)
    return pd.to_timedelta(texts.where(texts.str.count(":") > 1, texts + ":00"), errors="coerce")
