"""Column types, the network inputs that each produces, and the matching of category levels.

A numeric column (number, duration, date) produces one number, which the preprocessor imputes and
scales. Dates and categories produce `encoded_width` additional inputs, which need no scaling.
Free text produces none here: `encoding.encoder` handles it.
"""

import hashlib
import math
import re
import sys
import unicodedata
from collections import defaultdict
from dataclasses import dataclass
from functools import cache, cached_property
from typing import ClassVar

import numpy as np

from neural_ensembles.tables import values as convert
from neural_ensembles.tables.values import Values, fold_label, to_label, to_match_key
from neural_ensembles.utils.portable_math import log

type Key = str | float

MAX_ONE_HOT_LEVELS = 64
FREQUENT_LEVEL_COUNT = 32  # one-hot inputs of a high-cardinality column
HASH_BITS = 16
CYCLE_SECONDS = {"day": 86_400.0, "week": 604_800.0, "year": 31_556_952.0}
HARMONICS = (1, 2)

MAX_SPELLING_LENGTH = 128  # the size of the ONNX graph's patterns grows with its square
# Patterns are in the syntax that Python and RE2 share.
WHITESPACE = "\t-\r\x1c- \x85\xa0\u1680\u2000-\u200a\u2028\u2029\u202f\u205f\u3000"
MISSING_PATTERN = f"[{WHITESPACE}]*(?:{convert.MISSING_VALUE_PATTERN})[{WHITESPACE}]*"
_DIGITS = r"(?:0*[0-9]{1,15}(?:\.[0-9]*)?|\.[0-9]+)"
NUMBER_PATTERN = f"[ \t-\r]*[-+]?{_DIGITS}(?:[eE][-+]?0*[0-9][0-9]?)?[ \t-\r]*"


@dataclass(frozen=True)
class Column:
    name: str
    missing_count: int  # in the training rows

    kind: ClassVar[str]

    @property
    def encoded_width(self) -> int:
        return 0

    @property
    def description(self) -> str:
        return ""

    def read_values(self, values: Values) -> np.ndarray:
        """Convert cells of any dtype to an array of shape (rows,)."""
        raise NotImplementedError

    def encode_values(self, values: np.ndarray) -> np.ndarray:
        """Map the result of `read_values` to inputs of shape (rows, encoded_width)."""
        raise NotImplementedError


@dataclass(frozen=True)
class IgnoredColumn(Column):
    reason: str

    kind = "ignored"

    @property
    def description(self) -> str:
        return self.reason


@dataclass(frozen=True)
class NumberColumn(Column):
    kind = "number"

    def read_values(self, values: Values) -> np.ndarray:
        return convert.to_numbers(values)


@dataclass(frozen=True)
class DurationColumn(Column):
    kind = "duration"
    description = "in seconds"

    def read_values(self, values: Values) -> np.ndarray:
        return convert.to_elapsed_seconds(values)


@dataclass(frozen=True)
class DateColumn(Column):
    """A trend, and Fourier features for each of the `cycles`."""

    time_zone: str | None
    cycles: tuple[str, ...]

    kind = "date"

    @property
    def encoded_width(self) -> int:
        return 2 * len(HARMONICS) * len(self.cycles)

    @property
    def description(self) -> str:
        features = ", ".join(["trend", *(f"time of {cycle}" for cycle in self.cycles)])
        return f"{features} ({self.time_zone})" if self.time_zone else features

    def read_values(self, values: Values) -> np.ndarray:
        return convert.to_clock_seconds(values, self.time_zone)

    def encode_values(self, values: np.ndarray) -> np.ndarray:
        phases = values[:, None] / [CYCLE_SECONDS[c] / k for c in self.cycles for k in HARMONICS]
        angles = (2 * np.pi * (phases - np.floor(phases))).astype(np.float32)
        features = np.concatenate([np.sin(angles), np.cos(angles)], axis=1)
        features[np.isnan(values)] = 0
        return features


@dataclass(frozen=True)
class TextColumn(Column):
    """Free text. Its values are strings, and a missing value is the empty string."""

    kind = "text"
    description = "free text"

    def read_values(self, values: Values) -> np.ndarray:
        codes, uniques = convert.factorize_values(values)
        texts = ["" if convert.is_missing(value) else to_label(value) for value in uniques]
        return np.array(texts, object)[codes]


@dataclass(frozen=True)
class CategoryColumn(Column):
    """Its values are indices in `levels`, which are sorted by descending count. "" is missing."""

    levels: tuple[str, ...]
    counts: tuple[int, ...]
    high_cardinality: bool  # over MAX_ONE_HOT_LEVELS; `levels` then omits those that occur once
    off_value: float  # of a one-hot input that is not set
    one_hot: bool = True  # if False, it has no inputs, and a model embeds its indices
    portable_matching: bool = True  # see LevelMatcher

    kind = "category"

    @property
    def encoded_width(self) -> int:
        return self._encoding_table.shape[1] if self.one_hot else 0

    @property
    def description(self) -> str:
        if self.high_cardinality:
            return f"{len(self.levels)} repeated levels"
        names = [level for level in self.levels if level]
        return f"{len(names)} levels: " + ", ".join(names[:5]) + (", …" if names[5:] else "")

    def read_values(self, values: Values) -> np.ndarray:
        codes, uniques = convert.factorize_values(values)
        return np.array([self.matcher.find_index(value) for value in uniques], np.int32)[codes]

    def encode_values(self, values: np.ndarray) -> np.ndarray:
        return self._encoding_table[values]

    @cached_property
    def is_missing_or_unseen(self) -> np.ndarray:
        """A mask over the indices that `read_values` returns."""
        return np.array([level == "" for level in self.levels] + [True])

    @cached_property
    def matcher(self) -> LevelMatcher:
        return LevelMatcher(self.levels, self.portable_matching)

    @cached_property
    def _encoding_table(self) -> np.ndarray:
        """One row of inputs per level, and a last one for an unseen level."""
        count = len(self.levels)
        if self.high_cardinality:
            indicators = np.eye(count + 1, min(count, FREQUENT_LEVEL_COUNT))
        elif count == 2:
            indicators = np.array([[0.0], [1.0], [0.5]])
        else:
            indicators = np.eye(count + 1, count) * (count > 1)
        inputs = self.off_value + (1 - self.off_value) * indicators
        if self.high_cardinality:
            # Frequency and hash encodings use no target, so they cannot leak it. The hashes of
            # different levels are nearly orthogonal.
            frequency = log(np.array([*self.counts, 1])) / log(max(self.counts, default=2))
            inputs = np.column_stack([inputs, frequency, _hash_levels(self.levels)])
        return inputs.astype(np.float32)


NUMERIC_COLUMN_TYPES = (NumberColumn, DurationColumn, DateColumn)


def _hash_levels(levels: tuple[str, ...]) -> np.ndarray:
    digests = (hashlib.shake_128(level.encode()).digest(HASH_BITS // 8) for level in levels)
    bits = np.unpackbits(np.frombuffer(b"".join(digests), np.uint8)).reshape(-1, HASH_BITS)
    return np.vstack([bits - 0.5, np.zeros(HASH_BITS)])


class LevelMatcher:
    """Maps a value to an index in `levels`. `predict` and the ONNX export share its tables.

    1. Match a level exactly, apart from whitespace and Unicode composition.
    2. Match another spelling of a level, or another notation of the same number.
    3. Match a missing-value marker. Any other value is unseen, and has the index `len(levels)`.

    Models of formats 1 and 2 are not `portable`: they also accept spellings that ONNX cannot test.
    """

    def __init__(self, levels: tuple[str, ...], portable: bool) -> None:
        self._levels = levels
        self._portable = portable
        self._get_key = _get_key if portable else to_match_key
        self.indices = {level: index for index, level in enumerate(levels)}
        self.missing_index = self.indices.get("", len(levels))

    def find_index(self, value: object) -> int:
        label = to_label(value)
        if label in self.indices:
            return self.indices[label]
        is_text = self._portable and isinstance(value, str)
        text = str(value) if is_text else label
        key = self._get_key(to_label(fold_text(text)) if is_text else label)
        candidates = self._levels_by_key.get(key, [])
        if _is_ambiguous(key, candidates):
            raise ValueError(f"{label} could be any of the levels {candidates}; pass it as text")
        if candidates and (not is_text or _is_spelling(text, candidates)):
            return self.indices[candidates[0]]
        return self.missing_index if re.fullmatch(MISSING_PATTERN, text) else len(self._levels)

    def tabulate_collisions(self) -> dict[str, int]:
        """Tabulate step 1 for levels such as "Bath" and "bath", which collide in step 2."""
        groups = [levels for levels in self._levels_by_key.values() if len(levels) > 1]
        return {
            unicodedata.normalize(form, level): self.indices[level]
            for levels in groups
            for level in levels
            for form in ("NFC", "NFD")
            if len(level) <= MAX_SPELLING_LENGTH
        }

    def tabulate_spellings(self) -> dict[str, int]:
        """Tabulate step 2 by `fold_text`. A shared spelling maps to the most frequent level."""
        return {
            spelling: self.indices[levels[0]]
            for key, levels in self._levels_by_key.items()
            if not _is_ambiguous(key, levels)
            for spelling in _list_spellings(levels)
        }

    def tabulate_numbers(self) -> dict[float, int]:
        """Tabulate step 2 for matches of `NUMBER_PATTERN`. A fraction is rounded to float32."""
        return {
            float(_get_key(levels[0])): self.indices[levels[0]]
            for key, levels in self._levels_by_key.items()
            if not isinstance(key, str) and len(levels) == 1
            if abs(key) <= sys.float_info.max and float(key) == key
        }

    @cached_property
    def _levels_by_key(self) -> dict[Key, list[str]]:
        levels_by_key = defaultdict(list)
        for level in self._levels:
            levels_by_key[self._get_key(level)].append(level)
        return levels_by_key


@cache
def get_character_folds() -> dict[int, str]:
    """Map each variant in case, width or type of apostrophe to one character, for `translate`."""
    # The appended space keeps a period from being stripped.
    folds = {code: fold_label(f"{chr(code)} ")[:-1] for code in range(0x10000)}
    folds[ord("ẞ")] = "ß"
    return {code: fold for code, fold in folds.items() if len(fold) == 1 and fold != chr(code)}


def fold_text(text: str) -> str:
    """Normalise whitespace, and fold one character at a time, as the ONNX graph does."""
    return " ".join(text.split()).translate(get_character_folds())


def _get_key(label: str) -> Key:
    """Return the key that all spellings of a level share."""
    key = to_match_key(label)
    if not isinstance(key, float) or key.is_integer():
        return key
    return float(np.float32(key)) if math.isfinite(key) else fold_label(label)


def _is_ambiguous(key: Key, levels: list[str]) -> bool:
    """Return whether a number matches several codes, such as "01" and "001"."""
    return len(levels) > 1 and not isinstance(key, str)


def _is_spelling(text: str, levels: list[str]) -> bool:
    return bool(re.fullmatch(NUMBER_PATTERN, text)) or fold_text(text) in _list_spellings(levels)


def _list_spellings(levels: list[str]) -> list[str]:
    """List the folded spellings of levels that share a key."""
    key, base = _get_key(levels[0]), fold_label(levels[0])
    texts = [base, base.replace("ss", "ß"), *levels, *(level.rstrip(".") for level in levels)]
    if not isinstance(key, str) and key % 1 == 0:
        texts.append(str(int(key)))
    if key in (0, 1):
        texts.append(str(bool(key)))
    variants = (
        unicodedata.normalize(form, cased) + period
        for text in dict.fromkeys(texts)
        for cased in (text, text.upper(), text.lower())
        for form in ("NFC", "NFD")
        for period in ("", ".")
    )
    spellings = dict.fromkeys(map(fold_text, dict.fromkeys(variants)))
    return [s for s in spellings if len(s) <= MAX_SPELLING_LENGTH and _get_key(to_label(s)) == key]
