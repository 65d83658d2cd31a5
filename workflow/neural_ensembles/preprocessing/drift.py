"""Detect drift of new rows from the training profile of each column, and outliers in a target."""

import warnings
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Literal, Self

import numpy as np
import pandas as pd
from scipy.special import bdtrc

from neural_ensembles.preprocessing.columns import CYCLE_SECONDS, CategoryColumn, Column
from neural_ensembles.preprocessing.scaling import microaggregate
from neural_ensembles.tables.values import Values, factorize_values, is_missing, to_label
from neural_ensembles.utils.jit import in_place_kernel
from neural_ensembles.utils.text import format_count

type DriftCause = Literal["empty", "unseen", "out of range", "shifted"]

MIN_SHIFTED_ROWS = 8  # fewer values are no evidence of a column's scale
MIN_MARGIN = 0.1  # of the training range, beyond which a number is an extrapolation
SAMPLING_MARGIN = 3.0  # divided by the root of the row count: a small sample understates the range
DATE_MARGIN = 0.5  # replaces both for dates, which are expected to advance
_IMPLAUSIBLE_YEARS = 25  # from the training dates
_SIGNIFICANCE_LEVEL = 1e-5  # of the binomial test for an excess of missing values or unseen levels
_WHOLE_COLUMN_FRACTION = 0.95
_UNBOUNDED = 1e300  # JSON has no infinity

TAIL_ROWS = 10  # from which the heaviness of a target's tail is estimated
MIN_OUTLIER_RATIO = 5.0  # of an outlier's distance from the median to the next smaller distance
MAX_DISTINCT_OUTLIERS = 3  # more may be a real cluster, unless they share one value
MAX_OUTLIER_FRACTION = 0.01
MIN_INLIER_COUNT = 20


class UnlikeTrainingWarning(UserWarning):
    """A column of the rows to predict has drifted from the training rows."""


class WildTargetWarning(UserWarning):
    """A few targets are outliers that may be errors. They are still used for training."""


@dataclass(frozen=True, eq=False)
class DriftFinding:
    """One kind of drift in one column. `str` formats it as a sentence."""

    column: str
    cause: DriftCause
    rows: np.ndarray  # a mask of the affected rows
    is_significant: bool  # exceeds the isolated rows that any large table has
    wholly: bool  # affects nearly every value of the column
    detail: str

    @property
    def share(self) -> float:
        return float(self.rows.mean())

    def __str__(self) -> str:
        predicates = {"unseen": "has unseen levels", "shifted": "is on another scale"}
        predicate = predicates.get(self.cause, f"is {self.cause}")
        count = f"{self.rows.sum():,} of {len(self.rows):,} rows"
        return f"Column {self.column!r} {predicate} in {count}: {self.detail}."


@dataclass(frozen=True, eq=False)
class DriftReport:
    doubts: tuple[DriftFinding, ...]  # in the order of the model's columns
    row_count: int

    @property
    def rows(self) -> np.ndarray:
        """A mask of the rows that any finding affects."""
        return np.any([np.zeros(self.row_count, bool), *(f.rows for f in self.doubts)], axis=0)

    def emit_warning(self) -> None:
        """Emit one warning for all significant findings."""
        if sentences := [str(finding) for finding in self.doubts if finding.is_significant]:
            omitted = [f"And {len(sentences) - 10} more."] if sentences[10:] else []
            message = " ".join([*sentences[:10], *omitted, "Those predictions may be wrong."])
            warnings.warn(message, UnlikeTrainingWarning, stacklevel=2)


@dataclass(frozen=True)
class ValueRange:
    """A numeric column's training range. A magnitude is the absolute value of a nonzero number."""

    low: float
    high: float
    lower_limit: float  # a value outside the two limits is implausible
    upper_limit: float
    min_magnitude: float = 0.0
    low_magnitude: float = 0.0  # the first decile
    median_magnitude: float = 0.0
    high_magnitude: float = _UNBOUNDED  # the last decile
    is_counter: bool = True  # expected to keep increasing, as dates and years do
    supported_low: float = -_UNBOUNDED  # a value outside these two is an extrapolation
    supported_high: float = _UNBOUNDED

    @classmethod
    def from_dates(cls, low: float, high: float) -> Self:
        margin = max(high - low, _IMPLAUSIBLE_YEARS * CYCLE_SECONDS["year"])
        plausible = cls(low, high, low - margin, high + margin)
        margin = DATE_MARGIN * (high - low)
        return replace(plausible, supported_low=low - margin, supported_high=high + margin)

    @classmethod
    def from_numbers(cls, low: float, high: float, sample: np.ndarray, min_rows: int) -> Self:
        ordered = microaggregate(sample, 1)
        magnitudes = microaggregate(np.abs(ordered[ordered != 0]), min_rows)
        if not len(magnitudes):
            return cls(low, high, -_UNBOUNDED, _UNBOUNDED)
        span = high - low
        is_integer = bool((ordered == np.rint(ordered)).all())
        lower, median, upper = _get_deciles(microaggregate(ordered, min_rows))
        tails = [(median - low, median - lower), (high - median, upper - median)]
        min_margin = span * max(MIN_MARGIN, SAMPLING_MARGIN / len(ordered) ** 0.5)
        below, above = (max(min_margin, is_integer, _extend_tail(*tail, 0.5)) for tail in tails)
        supported = low - below, high + above
        if is_integer and low >= 1800 and high <= 2100:  # years
            span = max(span, _IMPLAUSIBLE_YEARS)
        below, above = (max(span, _extend_tail(*tail, 1)) for tail in tails)
        is_dense = np.diff(ordered).max(initial=0) <= max(1, span / 20)
        is_counter = bool(is_integer and is_dense and 0 <= low <= 1 + span / 20)
        first, middle, last = _get_deciles(magnitudes)
        quantiles = float(magnitudes[0]), first, middle, last
        return cls(low, high, low - below, high + above, *quantiles, is_counter, *supported)

    @property
    def min_positive(self) -> float:
        """The smallest plausible positive value, for a column whose minimum is well above 0."""
        excludes_zero = self.median_magnitude and self.low > (self.high - self.low) / 10
        return self.low / 10 if excludes_zero else 0.0

    def find_drift(self, column: Column, values: np.ndarray) -> Iterator[DriftFinding]:
        """Yield a change of scale, or else the values that are out of range."""
        is_present = ~np.isnan(values)
        training_range = f"{_format_value(column, self.low)} to {_format_value(column, self.high)}"
        if factor := self._estimate_scale_change(values):
            detail = f"its values are about {factor:.3g} times those of training ({training_range})"
            yield DriftFinding(
                column.name, "shifted", is_present & (values != 0), True, True, detail
            )
            return
        is_implausible = (values < self.lower_limit) | (values > self.upper_limit)
        is_implausible |= (values > 0) & (values < self.min_positive)
        if self.low > 0 and (values <= 0).sum() >= max(MIN_SHIFTED_ROWS, 0.9 * is_present.sum()):
            is_implausible |= values <= 0  # missing values imputed with 0, or a change of sign
        mask = is_implausible | (values < self.supported_low) | (values > self.supported_high)
        if count := int(mask.sum()):
            example = _format_value(column, values[mask][0])
            detail = f"it holds {example}, where training had {training_range}"
            is_significant = count >= len(values) / 1000
            wholly = bool(is_implausible.sum() >= _WHOLE_COLUMN_FRACTION * is_present.sum())
            yield DriftFinding(column.name, "out of range", mask, is_significant, wholly, detail)

    def _estimate_scale_change(self, values: np.ndarray) -> float | None:
        """Return the ratio of the median magnitudes, if the whole column has changed its scale.

        Some values must be new, since a subset of large or small training rows is no change.
        """
        magnitudes = np.abs(values[(values != 0) & ~np.isnan(values)], dtype=float)
        if len(magnitudes) < MIN_SHIFTED_ROWS or not self.median_magnitude:
            return None
        is_outside = (values < self.low) | (values > self.high)
        is_unusual = (magnitudes < self.low_magnitude) | (magnitudes > self.high_magnitude)
        median = float(np.median(magnitudes))
        factor = median / self.median_magnitude
        tiny_count = (magnitudes < self.min_magnitude).sum()
        is_larger = factor >= 5 and median > self.high_magnitude and is_outside.sum() >= 3
        is_smaller = factor <= 1 / 5 and median < self.low_magnitude and tiny_count >= 3
        is_disjoint = is_outside[values != 0].sum() >= 0.9 * len(magnitudes)
        has_moved = is_disjoint and not self.is_counter and not 2 / 3 < factor < 3 / 2
        has_changed = is_larger or is_smaller or has_moved
        return factor if has_changed and is_unusual.sum() >= MIN_SHIFTED_ROWS else None


def _get_deciles(ordered: np.ndarray) -> list[float]:
    """Return the first, fifth and ninth deciles."""
    return ordered[[len(ordered) * tenths // 10 for tenths in (1, 5, 9)]].tolist()


def _extend_tail(extreme: float, decile: float, power: float) -> float:
    """Return a margin past the `extreme`, wider for a heavy tail. Both are from the median."""
    return extreme * (min(extreme / decile, 30) if decile else 30) ** power - extreme


def _format_value(column: Column, value: float) -> str:
    if column.kind == "date":
        return str(np.datetime64(int(value), "s").astype("datetime64[D]"))
    return f"{value:.6g}"


@dataclass(frozen=True)
class ColumnProfile:
    """The fractions are upper estimates for new rows from the training distribution."""

    missing_fraction: float
    unseen_fraction: float = 0.0
    value_range: ValueRange | None = None  # of a numeric column that is not constant

    @classmethod
    def from_column(cls, column: Column, row_count: int, value_range: ValueRange | None) -> Self:
        unseen_fraction = 0.0
        if isinstance(column, CategoryColumn):
            # Good-Turing: unseen levels are as frequent as the training levels that occur once.
            max_rare_count = 2 if column.high_cardinality else 1  # it stores no singleton
            rare_count = row_count - sum(count for count in column.counts if count > max_rare_count)
            unseen_fraction = _bound_fraction(rare_count, row_count)
        return cls(_bound_fraction(column.missing_count, row_count), unseen_fraction, value_range)

    def may_have_drift(self, column: Column, values: np.ndarray) -> bool:
        """Screen a category or text column cheaply for significant findings of `find_drift`."""
        if isinstance(column, CategoryColumn):
            mask = column.is_missing_or_unseen[values]
        else:
            mask = values == ""
        threshold = _get_threshold(min(self.missing_fraction, self.unseen_fraction))
        return int(np.count_nonzero(mask)) >= threshold * len(values)

    def find_drift(
        self, column: Column, values: np.ndarray, cells: Values
    ) -> Iterator[DriftFinding]:
        """Compare `values`, which are `column.read_values(cells)`, with this profile."""
        if isinstance(column, CategoryColumn):
            codes, uniques = factorize_values(cells)
            missing = np.array([is_missing(cell) for cell in uniques])[codes]
            missing &= column.is_missing_or_unseen[values]
        else:
            missing = values == "" if column.kind == "text" else np.isnan(values)
        detail = f"training had {format_count(column.missing_count, 'missing value')}"
        yield from self._test_excess(column.name, "empty", missing, len(values), detail)
        if isinstance(column, CategoryColumn):
            unseen = (values == len(column.levels)) & ~missing
            examples = [to_label(uniques[code]) for code in pd.unique(codes[unseen])[:3]]
            detail = f"{_quote_levels(examples)}, where training had {_quote_levels(column.levels)}"
            yield from self._test_excess(column.name, "unseen", unseen, (~missing).sum(), detail)
        elif self.value_range and not missing.all():
            yield from self.value_range.find_drift(column, values)

    def _test_excess(
        self, name: str, cause: DriftCause, mask: np.ndarray, total: int, detail: str
    ) -> Iterator[DriftFinding]:
        """Yield a finding if none of `total` rows are expected in `mask`, or far fewer."""
        expected = self.missing_fraction if cause == "empty" else self.unseen_fraction
        if count := int(mask.sum()):
            is_large = count >= _get_threshold(expected) * total
            is_excess = bool(is_large and bdtrc(count - 1, total, expected) < _SIGNIFICANCE_LEVEL)
            if is_excess or not expected:
                wholly = bool(count >= _WHOLE_COLUMN_FRACTION * total)
                yield DriftFinding(name, cause, mask, is_excess, wholly, detail)


def _bound_fraction(count: int, row_count: int) -> float:
    """Add two Poisson standard errors to an observed fraction, so that a count of 0 gives 0."""
    return min((count + 2 * count**0.5) / row_count, 1 - 0.5 * (1 - count / row_count))


def _get_threshold(expected_fraction: float) -> float:
    """Return the smallest fraction that can be a significant excess."""
    return min(0.1 + 2 * expected_fraction, (1 + expected_fraction) / 2)


def _quote_levels(levels: Sequence[str]) -> str:
    return ", ".join(repr(level[:40]) for level in levels[:3]) + (", …" if levels[3:] else "")


def make_screening_limits(profiles: Sequence[ColumnProfile]) -> np.ndarray:
    """Pack the profiles of the numeric columns for `screen_block`, with shape (7, columns)."""
    limits, unbounded = np.empty((7, len(profiles))), (-_UNBOUNDED, _UNBOUNDED)
    for j, profile in enumerate(profiles):
        span = profile.value_range or ValueRange(*unbounded, *unbounded)
        limits[0, j] = max(span.lower_limit, span.supported_low, span.min_positive or -_UNBOUNDED)
        limits[1, j] = min(span.upper_limit, span.supported_high)
        limits[2:4, j] = (span.low, span.high) if span.median_magnitude else unbounded
        limits[4:6, j] = span.low_magnitude, span.high_magnitude
        limits[6, j] = _get_threshold(profile.missing_fraction)
    return limits


def screen_block(block: np.ndarray, limits: np.ndarray, may_drift: np.ndarray) -> bool:
    """Flag in `may_drift` the columns that may have significant drift. Return whether any is set.

    Only flagged columns need the slower `ColumnProfile.find_drift`.
    """
    return _screen_rows(block, limits, may_drift, np.zeros((4, len(may_drift)), np.int64))


@in_place_kernel
def _screen_rows(
    block: np.ndarray, limits: np.ndarray, may_drift: np.ndarray, counts: np.ndarray
) -> bool:
    row_count, width = block.shape
    lower_limit, upper_limit, low, high = limits[0], limits[1], limits[2], limits[3]
    low_magnitude, high_magnitude, missing_threshold = limits[4], limits[5], limits[6]
    out_of_range, missing, unusual, usual = counts[0], counts[1], counts[2], counts[3]
    for i in range(row_count):
        row = block[i]
        for j in range(width):
            x, magnitude = row[j], abs(row[j])
            is_unusual = (x < low[j]) | (x > high[j]) | (magnitude > high_magnitude[j])
            is_unusual |= (magnitude < low_magnitude[j]) & (x != 0)
            out_of_range[j] += (x < lower_limit[j]) | (x > upper_limit[j])
            missing[j] += x != x
            unusual[j] += is_unusual
            usual[j] += (magnitude > 0) & (not is_unusual)
    any_may_drift = False
    for j in range(width):
        may_drift[j] |= out_of_range[j] > 0 or unusual[j] >= max(MIN_SHIFTED_ROWS, usual[j])
        may_drift[j] |= missing[j] >= missing_threshold[j] * row_count
        any_may_drift |= may_drift[j]
    return any_may_drift


def find_outlier_targets(y: np.ndarray) -> np.ndarray:
    """Return the indices of the few isolated values that account for most of the variance."""
    distances = np.abs(y - np.median(y))
    order = np.argsort(-distances, kind="stable")
    distances = distances[order] / (distances.max() or 1)
    max_count = max(int(MAX_OUTLIER_FRACTION * len(y)), 1)
    max_count = min(max_count, int(np.count_nonzero(distances)) - MIN_INLIER_COUNT)
    if max_count < 1:
        return order[:0]
    squares = np.cumsum(distances**2)
    next_distances = distances[1 : max_count + 1]
    # The faster the following distances decay, the heavier the tail and the larger a natural ratio.
    natural_ratios = (next_distances / distances[TAIL_ROWS + 1 : max_count + TAIL_ROWS + 1]) ** 3
    min_ratios = np.maximum(MIN_OUTLIER_RATIO, natural_ratios)
    is_isolated = distances[:max_count] > min_ratios * next_distances
    is_repeated = np.logical_and.accumulate(y[order[:max_count]] == y[order[0]])
    is_few = (np.arange(max_count) < MAX_DISTINCT_OUTLIERS) | is_repeated
    counts = 1 + np.flatnonzero(is_isolated & is_few & (squares[:max_count] > squares[-1] / 2))
    return np.sort(order[: counts.max(initial=0)])


def clip_outliers(values: np.ndarray) -> np.ndarray:
    """Clip the values that `find_outlier_targets` finds to the range of the others."""
    inliers = np.delete(values, find_outlier_targets(values))
    return np.clip(values, inliers.min(), inliers.max())
