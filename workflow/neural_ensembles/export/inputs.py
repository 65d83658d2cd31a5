"""The preprocessor and the encoder as an ONNX graph: from raw columns to the networks' inputs."""

import re
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import pandas as pd

from neural_ensembles.encoding.encoder import standardize_features
from neural_ensembles.encoding.series_levels import SeriesLevels
from neural_ensembles.encoding.target_encoding import EncodingAxis, TargetEncoding
from neural_ensembles.estimators.model import Model
from neural_ensembles.export.graph import Graph, Tensor, concatenate_columns
from neural_ensembles.preprocessing.columns import (
    CYCLE_SECONDS,
    HARMONICS,
    MISSING_PATTERN,
    NUMBER_PATTERN,
    WHITESPACE,
    CategoryColumn,
    Column,
    DateColumn,
    LevelMatcher,
    get_character_folds,
)
from neural_ensembles.preprocessing.preprocessor import Preprocessor
from neural_ensembles.preprocessing.scaling import MAX_SCALED_MAGNITUDE
from neural_ensembles.tables.values import to_clock_seconds

TIME_ZONE_YEARS = ("1900", "2200")  # the range for which UTC offsets are stored
SECONDS_PER_DAY = 86_400
HASH_BITS = 50  # of the sum of all weights: an int64 also holds the index among 8,192 columns
_SPACE, _NON_SPACE = f"[{WHITESPACE}]", f"[^{WHITESPACE}]"
_INPUT_DESCRIPTIONS = {
    "number": "A number.",
    "category": "1 for true, or 0 for false.",
    "duration": "A duration, or a time of day, in seconds.",
    "date": "Unix time: seconds since 1970-01-01 00:00, taking the date as written to be UTC.",
}


@dataclass(frozen=True, eq=False)
class NetworkInputs:
    features: Tensor  # [row, input]; the last is a constant 1, for the bias
    offsets: Tensor | None = None  # [row, output], from the linear path
    level_indices: Sequence[Tensor] = ()  # [row], for each categorical embedding


def read_columns(graph: Graph, columns: Sequence[Column]) -> dict[str, Tensor]:
    """Declare an input for each column, and trace `Preprocessor.read_values`."""
    values, categories = {}, []
    for column in columns:
        if isinstance(column, CategoryColumn) and not _is_boolean(column):
            description = "A category, as text. A missing value is the empty string."
            values[column.name] = graph.add_input(column.name, object, description)
            categories.append(column)
        else:
            values[column.name] = _read_numbers(graph, column)
    names = [column.name for column in categories]
    indices = match_levels(categories, [values[name] for name in names])
    return values | dict(zip(names, indices, strict=True))


def _is_boolean(column: CategoryColumn) -> bool:
    return set(column.levels) - {""} in ({"True", "False"}, {"True"}, {"False"})


def _read_numbers(graph: Graph, column: Column) -> Tensor:
    description = _INPUT_DESCRIPTIONS[column.kind]
    if time_zone := isinstance(column, DateColumn) and column.time_zone:
        description = f"Unix time: seconds since 1970-01-01 00:00 UTC. It is read in {time_zone}."
    description += " A missing value is NaN."
    numbers = graph.add_input(column.name, np.float64, description).take(0, axis=1)
    if isinstance(column, CategoryColumn):
        false, true, missing = column.read_values(np.array([False, True, None]))
        codes = numbers.find_indices(np.array([0.0, 1.0]), default=2)
        indices = codes.index_into([false, true, len(column.levels)])
        return indices.replace_where(numbers.is_nan(), missing)
    if time_zone:
        transitions, offsets = _find_transitions(time_zone)
        # The half second gives the instant of a transition its new offset.
        return numbers + numbers.search_sorted(transitions - 0.5).index_into(offsets)
    return numbers


def _find_transitions(time_zone: str) -> tuple[np.ndarray, np.ndarray]:
    """Bisect for the Unix times at which the UTC offset changes. Also return the offsets."""

    def get_offsets(times: np.ndarray) -> np.ndarray:
        instants = pd.Series(pd.to_datetime(times, unit="s", utc=True))
        return to_clock_seconds(instants, time_zone) - times

    first, last = np.array(TIME_ZONE_YEARS, "datetime64[s]").astype(np.int64)
    days = np.arange(first, last, SECONDS_PER_DAY)
    offsets = get_offsets(days)
    changed = np.flatnonzero(np.diff(offsets))
    before, after = days[changed], days[changed + 1]
    while (after - before > 1).any():
        middle = (before + after) // 2
        is_before = get_offsets(middle) == offsets[changed]
        before, after = np.where(is_before, middle, before), np.where(is_before, after, middle)
    return after, np.append(offsets[changed], offsets[-1])


def match_levels(columns: Sequence[CategoryColumn], texts: Sequence[Tensor]) -> list[Tensor]:
    """Trace `LevelMatcher.find_index`: from each column's `texts`, `[row, 1]`, to indices, `[row]`.

    The texts without an exact match, of all columns, share one set of regular expressions.
    """
    if not columns:
        return []
    matchers = [column.matcher for column in columns]
    no_match = texts[0].to_tensor(-1, np.int64)
    exact = [
        column_texts.look_up(matcher.indices | {"": matcher.missing_index}, no_match)
        for matcher, column_texts in zip(matchers, texts, strict=True)
    ]
    indices = concatenate_columns(exact).reshape(-1)
    cells = (indices < 0).apply_op("NonZero", dtype=np.int64).take(0)
    inexact_texts = concatenate_columns(texts).reshape(-1).take(cells)
    inexact = _match_inexact(matchers, inexact_texts, cells.apply_op("Mod", len(columns)))
    indices = indices.apply_op("ScatterElements", cells, inexact).reshape(-1, len(columns))
    return [indices.take(j, axis=1) for j in range(len(columns))]


def _match_inexact(matchers: Sequence[LevelMatcher], texts: Tensor, columns: Tensor) -> Tensor:
    """Match each text with the matcher whose index is in `columns`. Later steps take precedence."""
    unseen = columns.index_into([len(matcher.indices) for matcher in matchers], np.int64)
    missing = columns.index_into([matcher.missing_index for matcher in matchers], np.int64)
    indices = unseen.replace_where(texts.match_regex(MISSING_PATTERN), missing)

    def look_up[Key](codes: Tensor, key_codes: dict[Key, int], tables: list[dict]) -> Tensor:
        """Look up each code in its column's table, and fall back to the current `indices`."""
        entries = {
            key_codes[key] * len(tables) + column: index
            for column, table in enumerate(tables)
            for key, index in table.items()
        }
        return (codes * len(tables) + columns).look_up(entries, indices)

    if any(tables := [matcher.tabulate_spellings() for matcher in matchers]):
        indices = look_up(*_hash_texts(texts, set().union(*tables), get_character_folds()), tables)
    numbers = [matcher.tabulate_numbers() for matcher in matchers]
    if keys := sorted(set().union(*numbers)):
        codes = _parse_numbers(texts).find_indices(np.array(keys), default=len(keys))
        indices = look_up(codes, {key: code for code, key in enumerate(keys)}, numbers)
    if any(tables := [matcher.tabulate_collisions() for matcher in matchers]):
        indices = look_up(*_hash_texts(texts, set().union(*tables), {}), tables)
    return indices


def _parse_numbers(texts: Tensor) -> Tensor:
    """Return NaN for text that is not a number. A non-integer is rounded to float32."""
    is_number = texts.match_regex(NUMBER_PATTERN)
    numbers = texts.to_tensor("nan").replace_where(is_number, texts).astype(np.float64)
    rounded = numbers.astype(np.float32).astype(np.float64)
    return rounded.replace_where(numbers.apply_op("Floor").is_equal(numbers), numbers)


def _hash_texts(
    texts: Tensor, keys: set[str], folds: Mapping[int, str]
) -> tuple[Tensor, dict[str, int]]:
    """Hash `texts`, with whitespace normalized and `folds` applied, and likewise the `keys`.

    ONNX cannot fold case portably, or split a string into characters. But a regular expression can
    test one bit of the folded character at one position, and the hash is a weighted sum of those
    bits. The node count depends on the length of the keys, not on their number.
    """
    alphabet = sorted(set("".join(keys)) - {" "})
    codes = {character: code for code, character in enumerate(alphabet, 1)}
    variant_codes = {chr(variant): codes[fold] for variant, fold in folds.items() if fold in codes}
    bit_patterns = list(_build_bit_patterns(codes | variant_codes))
    length = max(len(key.replace(" ", "")) for key in keys) + 1  # the last detects longer texts
    prefixes = [f"(?s){_SPACE}*(?:{_NON_SPACE}{_SPACE}*){{{count}}}" for count in range(length)]
    patterns = [f"{prefix}{pattern}.*" for prefix in prefixes for pattern in bit_patterns]
    weights = np.random.default_rng(0).integers(2**HASH_BITS // len(patterns), size=len(patterns))
    bits = concatenate_columns([texts.match_regex(pattern).unsqueeze(1) for pattern in patterns])
    hashes = (bits.astype(np.int64) @ weights[:, None]).take(0, axis=1)
    return hashes, {key: _hash_key(key, codes, weights.reshape(length, -1)) for key in keys}


def _build_bit_patterns(codes: dict[str, int]) -> Iterator[str]:
    """Yield the tests at one position: for a character, a following space and each code bit."""
    yield _NON_SPACE
    yield f"{_NON_SPACE}{_SPACE}+{_NON_SPACE}"
    for bit in range(max(codes.values(), default=0).bit_length()):
        characters = "".join(character for character, code in codes.items() if code >> bit & 1)
        yield f"[{re.escape(characters)}]"


def _hash_key(key: str, codes: dict[str, int], weights: np.ndarray) -> int:
    """Sum the `weights[position, bit]` of the tests that `key` passes."""
    tokens = re.findall("([^ ])( ?)", key)
    values = [1 + 2 * len(space) + 4 * codes[character] for character, space in tokens]
    bits = np.array(values, int)[:, None] >> np.arange(weights.shape[1]) & 1
    return int((bits * weights[: len(tokens)]).sum())


def encode_inputs(model: Model, values: dict[str, Tensor]) -> NetworkInputs:
    """Trace `Preprocessor.transform_values` and the `Encoder`."""
    numeric, others = _transform_values(model.preprocessor, values)
    if not (encoder := model.encoder):
        return NetworkInputs(concatenate_columns([*numeric, others]) if numeric else others)
    path, linear_model = encoder.linear_path, encoder.linear_path.linear_model
    clipped = [block.clip(*path.input_range) for block in numeric]
    numeric = [_soft_clip(block) for block in clipped]
    if path.log_scales is not None:
        clipped = [_take_signed_log(block, *path.log_scales) for block in clipped]
    design = concatenate_columns([part.astype(np.float64) for part in (*clipped, *numeric, others)])
    coefficients = np.vstack([linear_model.coefficients, linear_model.intercept])
    offsets = (design @ coefficients).astype(np.float32)
    for encoding, standardization in encoder.iter_standardizations():
        assert isinstance(encoding, TargetEncoding)
        table = standardize_features(encoding.features, standardization)  # constant folding
        numeric.append(find_cells(encoding, values).index_into(table, np.float32))
    sizes = encoder.embedding_sizes
    level_indices = [values[name].apply_op("Min", size - 1) for name, size in sizes.items()]
    features = concatenate_columns([concatenate_columns(numeric), others]) if numeric else others
    return NetworkInputs(features, offsets, level_indices)


def _transform_values(
    preprocessor: Preprocessor, values: dict[str, Tensor]
) -> tuple[list[Tensor], Tensor]:
    """Return the block of scaled numbers, if any, and the other inputs, which end in a constant."""
    numeric = [values[column.name] for column in preprocessor.numeric_columns]
    indicators = preprocessor.missing_indicators
    blocks = [numeric[j].is_nan().astype(np.float32).unsqueeze(1) for j in indicators]
    blocks += [_encode_column(c, values[c.name]) for c in preprocessor.columns if c.encoded_width]
    # The constant multiplies each bias, and keeps the block from being empty.
    shape = next(iter(values.values())).unsqueeze(1).apply_op("Shape", dtype=np.int64)
    ones = shape.to_tensor(1, np.float32).apply_op("Expand", shape)
    others = concatenate_columns([*blocks, ones])
    if not numeric:
        return [], others
    numbers = concatenate_columns([column.unsqueeze(1) for column in numeric])
    fill_values, centers, factors = preprocessor.scaling_coefficients
    scaled = (numbers.replace_where(numbers.is_nan(), fill_values) - centers) * factors
    scaled = scaled.clip(-MAX_SCALED_MAGNITUDE, MAX_SCALED_MAGNITUDE).astype(np.float32)
    return [_soft_clip(scaled) if preprocessor.scaling == "robust" else scaled], others


def _soft_clip(z: Tensor) -> Tensor:
    return z / (z * z / 9 + 1).apply_op("Sqrt")


def _take_signed_log(numbers: Tensor, origins: np.ndarray, widths: np.ndarray) -> Tensor:
    shifted = numbers.astype(np.float64) - origins
    return shifted.apply_op("Sign") * (shifted.apply_op("Abs") / widths + 1).apply_op("Log")


def _encode_column(column: Column, values: Tensor) -> Tensor:
    """Return a category's one-hot encoding, or a date's Fourier features."""
    if isinstance(column, CategoryColumn):
        return values.index_into(column.encode_values(np.arange(len(column.levels) + 1)))
    assert isinstance(column, DateColumn)
    periods = [CYCLE_SECONDS[cycle] / k for cycle in column.cycles for k in HARMONICS]
    seconds = values.unsqueeze(1)
    angles = ((seconds / periods).apply_op("Mod", 1, fmod=1) * (2 * np.pi)).astype(np.float32)
    features = concatenate_columns([angles.apply_op("Sin"), angles.apply_op("Cos")])
    return features.replace_where(seconds.is_nan(), 0)


def find_cells(encoding: TargetEncoding | SeriesLevels, values: dict[str, Tensor]) -> Tensor:
    first, *others = encoding.axes
    keys = _compute_codes(first, values[first.column])
    for axis in others:
        keys = keys * len(axis) + _compute_codes(axis, values[axis.column])
    return keys.astype(np.float64).find_indices(encoding.keys, default=len(encoding.keys))


def _compute_codes(axis: EncodingAxis, column: Tensor) -> Tensor:
    numbers = column.astype(np.float64)
    if axis.is_binned:
        codes = numbers.search_sorted(axis.values)
    elif axis.tolerance:
        lower, upper = axis.match_intervals
        nearest = numbers.search_sorted(upper)
        is_match = nearest.index_into(lower).apply_op("LessOrEqual", numbers, dtype=bool)
        codes = nearest.to_tensor(len(axis) - 1).replace_where(is_match, nearest)
    else:
        codes = numbers.find_indices(axis.values, default=len(axis) - 1)
    missing_code = axis.compute_codes({axis.column: np.array([np.nan])})[0]
    return codes.replace_where(numbers.is_nan(), missing_code)
