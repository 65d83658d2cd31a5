"""Transform a table into network inputs, with parameters fitted on the training rows only."""

import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from neural_ensembles.preprocessing import drift, type_inference
from neural_ensembles.preprocessing import scaling as scaler
from neural_ensembles.preprocessing.columns import (
    NUMERIC_COLUMN_TYPES,
    CategoryColumn,
    Column,
    NumberColumn,
)
from neural_ensembles.preprocessing.drift import ColumnProfile, DriftReport, ValueRange
from neural_ensembles.tables.parsing import parse_column
from neural_ensembles.tables.values import Dialect, Values
from neural_ensembles.utils.threads import WARNING_FILTERS_LOCK

type Table = pd.DataFrame | np.ndarray
type ColumnValues = dict[str, np.ndarray]

_BLOCK_ROWS = 4096  # converted at a time, to avoid a float64 copy of the whole table
_QUANTILE_ROWS = 32_768
_MAX_BOXED_ROWS = 16  # up to here, an object array is faster than indexing each pandas column


@dataclass(frozen=True)
class Preprocessor:
    """Produces the inputs `[scaled numbers | missing indicators | categories and date cycles]`."""

    columns: tuple[Column, ...]
    has_column_names: bool  # fitted on a DataFrame
    scaling: str
    scaling_coefficients: tuple[tuple[float, ...], ...]  # fill value, center and factor
    missing_indicators: tuple[int, ...]  # indices in `numeric_columns`
    dialect: Dialect  # of the text from which the training table was parsed
    profiles: dict[str, ColumnProfile]  # of the used columns; empty in models of format 1

    def __post_init__(self) -> None:
        """Validate sizes: they may come from a file, and the scaling kernel checks no bounds."""
        count = len(self.numeric_columns)
        lengths = [len(row) for row in self.scaling_coefficients]
        if lengths != [count] * 3 or set(self.missing_indicators) - set(range(count)):
            raise ValueError(f"The preprocessor's scaling does not fit {count} numeric columns.")

    @classmethod
    def fit(
        cls,
        X: ArrayLike,
        scaling: str = "standard",
        *,
        add_indicators: bool = True,
        max_one_hot_levels: float = np.inf,
        min_rows: int = 1,
        warn: bool = True,
    ) -> Self:
        """Fit on a 2-D array or a DataFrame. With `warn`, warn about ignored columns.

        `scaling` is "standard", "range" ([-1, 1]), "unit" ([0, 1]), "quartiles", or "robust",
        which also soft-clips outliers. A category with over `max_one_hot_levels` gets no inputs.
        With `add_indicators`, a number that is missing in at least `min_rows` rows gets a missing
        indicator. A level with fewer than `min_rows` rows counts as unseen.
        """
        if scaling not in scaler.SCALINGS:
            raise ValueError(f"scaling must be one of {scaler.SCALINGS}, not {scaling!r}.")
        table = _to_table(X)
        if 0 in table.shape:
            raise ValueError(f"X needs a row and a column, but its shape is {table.shape}.")
        is_frame, row_count = isinstance(table, pd.DataFrame), len(table)
        if is_frame or table.dtype.kind not in "biuf":
            with WARNING_FILTERS_LOCK:
                frame = table if is_frame else pd.DataFrame(table)
                frame, dialect = type_inference.parse_text_columns(frame)
                columns = _fit_columns(frame, -1.0 if scaling == "range" else 0.0, warn)
                columns = [_limit_levels(c, max_one_hot_levels, min_rows) for c in columns]
                numeric = [column for column in columns if isinstance(column, NUMERIC_COLUMN_TYPES)]
                numbers = [column.read_values(frame[column.name]) for column in numeric]
            summary = scaler.compute_summary(_iter_blocks(numbers, row_count), len(numbers))
        else:
            dialect, numbers = Dialect(), list(table.T)
            summary = scaler.compute_summary(_iter_blocks(table, row_count), len(numbers))
            numeric = [NumberColumn(str(j), row_count - int(n)) for j, n in enumerate(summary[0])]
            columns = list(numeric)
        _check_finite(numeric, summary[3:].T)

        rows = scaler.subsample_indices(row_count, _QUANTILE_ROWS)
        summary = scaler.coarsen_summary(summary, (values[rows] for values in numbers), min_rows)
        samples = (values[rows] for values in numbers)
        coefficients = scaler.compute_coefficients(scaling, summary, samples, min_rows)
        counts, _, _, lows, highs = summary
        ranges = {}
        for column, values, low, high in zip(numeric, numbers, lows, highs, strict=True):
            if low < high:
                bounds = float(low), float(high)
                ranges[column.name] = (
                    ValueRange.from_dates(*bounds)
                    if column.kind == "date"
                    else ValueRange.from_numbers(*bounds, values[rows], min_rows)
                )
        has_indicator = add_indicators & (counts > 0) & (row_count - counts >= min_rows)
        return cls(
            columns=tuple(columns),
            has_column_names=is_frame,
            scaling=scaling,
            scaling_coefficients=tuple(map(tuple, coefficients.tolist())),
            missing_indicators=tuple(np.flatnonzero(has_indicator).tolist()),
            dialect=dialect,
            profiles={
                column.name: ColumnProfile.from_column(column, row_count, ranges.get(column.name))
                for column in columns
                if column.kind != "ignored"
            },
        )

    def read_values(self, X: ArrayLike) -> ColumnValues:
        """Return each used column's values, with shape (rows,), by name.

        A missing number is NaN. Dates and durations are in seconds. A category gives indices in
        its `levels`, and `len(levels)` for an unseen level. Free text gives strings.
        """
        with WARNING_FILTERS_LOCK:
            cells = self._get_cells(self._validate_table(X))
            return {c.name: self._read_column(c, cells[c.name]) for c in self._used_columns}

    def transform(
        self, X: ArrayLike, *, values: ColumnValues | None = None, warn: bool = False
    ) -> np.ndarray:
        """Return a C-contiguous float32 array of shape (rows, input_count).

        `values` is the result of `read_values(X)`, if available. With `warn`, significant drift
        gives a warning. Rows without drift are only screened, at almost no cost.
        """
        table = self._validate_table(X)
        out = np.empty((len(table), self.input_count), np.float32)
        warn = warn and bool(self.profiles) and len(table) > 0
        if self._has_only_numbers and isinstance(table, np.ndarray) and table.dtype.kind in "biuf":
            candidates = self._write_numbers(table, out, warn)
        else:
            values = values or self.read_values(table)
            candidates = self._write_values(values, out, warn)
            for column in self._string_columns if warn else ():
                if self.profiles[column.name].may_have_drift(column, values[column.name]):
                    candidates.append(column)
        if candidates:
            self._find_drift(table, values or self.read_values(table), candidates).emit_warning()
        return out

    def transform_values(self, values: ColumnValues) -> np.ndarray:
        """Transform the result of `read_values`."""
        out = np.empty((len(values[self._used_columns[0].name]), self.input_count), np.float32)
        self._write_values(values, out, screen=False)
        return out

    def check(self, X: ArrayLike) -> DriftReport:
        """Report which columns and rows of X drift from the training rows."""
        table, columns = self._validate_table(X), self._used_columns if self.profiles else []
        return self._find_drift(table, self.read_values(table), columns)

    def describe(self) -> pd.DataFrame:
        """Tabulate each column's name, kind, detail, and count of missing training values."""
        factors = zip(self.numeric_columns, self.scaling_coefficients[2], strict=True)
        constants = {column.name for column, factor in factors if factor == 0}
        rows = [
            (c.name, c.kind, "constant" if c.name in constants else c.description, c.missing_count)
            for c in self.columns
        ]
        return pd.DataFrame(rows, columns=["column", "kind", "detail", "missing"])

    @property
    def kinds(self) -> dict[str, str]:
        """Each column's kind: number, duration, date, category, text or ignored."""
        return {column.name: column.kind for column in self.columns}

    @cached_property
    def input_count(self) -> int:
        encoded_width = sum(column.encoded_width for column in self.columns)
        return len(self.numeric_columns) + len(self.missing_indicators) + encoded_width

    @cached_property
    def numeric_columns(self) -> list[Column]:
        """The numbers, durations and dates, whose scaled values are the first inputs."""
        return [column for column in self.columns if isinstance(column, NUMERIC_COLUMN_TYPES)]

    @cached_property
    def _used_columns(self) -> list[Column]:
        return [column for column in self.columns if column.kind != "ignored"]

    @cached_property
    def _string_columns(self) -> list[Column]:
        return [column for column in self.columns if column.kind in ("category", "text")]

    @cached_property
    def _has_only_numbers(self) -> bool:
        return all(column.kind == "number" for column in self.columns)

    @cached_property
    def _encoded_slices(self) -> list[tuple[Column, slice]]:
        slices, start = [], len(self.numeric_columns) + len(self.missing_indicators)
        for column in self.columns:
            if column.encoded_width:
                slices.append((column, slice(start, start + column.encoded_width)))
                start += column.encoded_width
        return slices

    @cached_property
    def _screening_limits(self) -> np.ndarray:
        return drift.make_screening_limits([self.profiles[c.name] for c in self.numeric_columns])

    @cached_property
    def _scaling_arguments(self) -> tuple[np.ndarray, np.ndarray, bool]:
        indicators = np.array(self.missing_indicators, np.intp)
        return np.array(self.scaling_coefficients), indicators, self.scaling == "robust"

    def _validate_table(self, X: ArrayLike) -> Table:
        table = _to_table(X)
        matches_by_name = self.has_column_names and isinstance(table, pd.DataFrame)
        if not matches_by_name and table.shape[1] != len(self.columns):
            raise ValueError(
                f"X has {table.shape[1]} features, but the model is expecting {len(self.columns)} "
                "features as input."
            )
        return table

    def _get_cells(self, table: Table) -> dict[str, Values]:
        names = [column.name for column in self.columns]
        if self.has_column_names and isinstance(table, pd.DataFrame):
            names = [str(name) for name in table.columns.tolist()]
        indices = {name: j for j, name in enumerate(names)}
        used_names = dict.fromkeys(column.name for column in self._used_columns)
        if absent := [name for name in used_names if name not in indices]:
            raise ValueError(f"The table lacks columns that the model needs: {absent}.")
        if len(indices) < len(names):
            type_inference.check_unique_names(name for name in names if name in used_names)
        if isinstance(table, pd.DataFrame) and len(table) <= _MAX_BOXED_ROWS:
            table = table.to_numpy(object)
        cells = table.iloc if isinstance(table, pd.DataFrame) else table
        return {name: cells[:, indices[name]] for name in used_names}

    def _read_column(self, column: Column, cells: Values) -> np.ndarray:
        """Convert `cells`. Strings that Python cannot convert go to the table parser."""
        is_parsable = isinstance(column, NUMERIC_COLUMN_TYPES) and cells.dtype.kind in "OU"
        has_decimal_comma = is_parsable and self.dialect.decimal == "," and column.kind == "number"
        if not (has_decimal_comma and any(isinstance(cell, str) for cell in cells)):
            try:
                return column.read_values(cells)
            except TypeError as error:
                raise TypeError(f"Column {column.name!r}: {error}.") from error
            except ValueError as error:
                if not is_parsable:
                    raise ValueError(f"Column {column.name!r}: {error}.") from error
        parsed = parse_column(column.kind, column.name, pd.Series(cells), self.dialect)
        return column.read_values(parsed)

    def _find_drift(self, table: Table, values: ColumnValues, columns: list[Column]) -> DriftReport:
        cells = self._get_cells(table)
        findings: list[drift.DriftFinding] = []
        for c in columns:
            findings += self.profiles[c.name].find_drift(c, values[c.name], cells[c.name])
        return DriftReport(tuple(findings), len(table))

    def _write_values(self, values: ColumnValues, out: np.ndarray, screen: bool) -> list[Column]:
        for start in range(0, len(out), _BLOCK_ROWS):
            rows = slice(start, start + _BLOCK_ROWS)
            for column, inputs in self._encoded_slices:
                out[rows, inputs] = column.encode_values(values[column.name][rows])
        return self._write_numbers([values[c.name] for c in self.numeric_columns], out, screen)

    def _write_numbers(
        self, numbers: np.ndarray | list[np.ndarray], out: np.ndarray, screen: bool
    ) -> list[Column]:
        """Scale the numeric columns into `out`. With `screen`, return those that may drift."""
        may_drift, any_may_drift, start = np.zeros(len(self.numeric_columns), bool), False, 0
        for block in _iter_blocks(numbers, len(out)):
            if not scaler.scale_block(block, *self._scaling_arguments, out[start:]):
                _check_finite(self.numeric_columns, block.T)
            any_may_drift = screen and drift.screen_block(block, self._screening_limits, may_drift)
            start += len(block)
        return [self.numeric_columns[j] for j in np.flatnonzero(may_drift)] if any_may_drift else []


def _fit_columns(frame: pd.DataFrame, off_value: float, warn: bool) -> list[Column]:
    kinds = type_inference.infer_kinds(frame)
    columns = [type_inference.fit_column(n, frame[n], kind, off_value) for n, kind in kinds.items()]
    ignored = [f"{c.name!r} ({c.description})" for c in columns if c.kind == "ignored"]
    if len(ignored) == len(columns):
        raise ValueError(f"X has no features: each of {list(kinds)} is empty or an identifier.")
    if ignored and warn:
        message = (
            f"Left out of the model: {', '.join(ignored)}. "
            "To use a numeric identifier as a feature, rename its column."
        )
        warnings.warn(message, type_inference.LeftOutWarning, stacklevel=3)
    return columns


def _limit_levels(column: Column, max_one_hot_levels: float, min_rows: int) -> Column:
    """Drop a category's rare levels, and decide whether it is one-hot encoded."""
    if not isinstance(column, CategoryColumn):
        return column
    counts = tuple(count for count in column.counts if count >= min_rows)  # in descending order
    # The rare levels count too, since they share an embedding.
    one_hot = (np.inf if column.high_cardinality else len(column.levels)) <= max_one_hot_levels
    return replace(column, levels=column.levels[: len(counts)], counts=counts, one_hot=one_hot)


def _to_table(X: ArrayLike) -> Table:
    if isinstance(X, pd.DataFrame):
        return X
    array = np.asarray(X)
    if array.dtype.kind in "US":  # A list of mixed rows must keep its numbers.
        array = np.asarray(X, object)
    if array.ndim != 2:
        raise ValueError(f"Expected a 2-D table, not the shape {array.shape}. Reshape your data.")
    return array


def _iter_blocks(numbers: np.ndarray | list[np.ndarray], row_count: int) -> Iterator[np.ndarray]:
    """Yield a matrix, or a list of columns, as C-contiguous float64 blocks of rows."""
    if isinstance(numbers, np.ndarray) and numbers.flags.carray and numbers.dtype == np.float64:
        yield numbers
        return
    for start in range(0, row_count, _BLOCK_ROWS):
        stop = min(start + _BLOCK_ROWS, row_count)
        if isinstance(numbers, np.ndarray):
            yield np.array(numbers[start:stop], np.float64, order="C")
        else:
            block = np.array([column[start:stop] for column in numbers], np.float64)
            yield np.ascontiguousarray(block.reshape(len(numbers), stop - start).T)


def _check_finite(columns: Sequence[Column], numbers: np.ndarray) -> None:
    for column, values in zip(columns, numbers, strict=True):
        if (np.abs(values, dtype=np.float64) > scaler.MAX_MAGNITUDE).any():
            raise ValueError(
                f"Column {column.name!r} holds infinity or a value beyond "
                f"{scaler.MAX_MAGNITUDE:g}; correct it, or make it a missing value."
            )
