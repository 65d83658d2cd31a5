"""The level of each time series: a centered mean in the past, and a forecast combination after it.

A target is `level × seasonal` or, if it can be negative, `level + seasonal`. The networks predict
the seasonal component. The candidate forecasts of the level are exponentially weighted means of the
deseasonalized target, with and without year-on-year growth. At each horizon they are combined with
the convex weights that minimize the squared error from past origins (Bates and Granger 1969).
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd

from neural_ensembles.encoding.target_encoding import Axes, EncodingAxis, compute_keys
from neural_ensembles.preprocessing.calendar import DAY, WEEK, Calendar
from neural_ensembles.preprocessing.preprocessor import ColumnValues
from neural_ensembles.preprocessing.scaling import subsample_indices
from neural_ensembles.utils.jit import kernel
from neural_ensembles.utils.linear_algebra import compute_gram

MAX_INFERENCE_ROWS = 50_000
MIN_SERIES_DENSITY = 0.25  # the fraction of the times within a series' span at which it has a row
MIN_MEAN_SERIES_LENGTH = 3
MIN_UNIQUE_FRACTION = 0.99  # of the rows, whose (series, time) no earlier row has

MAX_GRID_CELLS = 2**21
MIN_PERIOD_COUNT = 16  # takes precedence over MAX_GRID_CELLS
MAX_PERIODS_PER_WINDOW = 100  # for a window without a weekly season
PAST_KNOTS_PER_WINDOW = 6
MAX_PAST_KNOTS = 96
MIN_LEVEL_FRACTION = 0.01  # of a series' mean, for a level that multiplies

HALF_LIFE_RATIO = 2.5
MAX_DEVIATION_STDS = 3.0
GROWTH_WINDOW_COUNTS = (1, 3)
HORIZON_RATIO = 1.7
MAX_HORIZON_SPANS = 10  # the forecast is constant beyond this multiple of the training span
MAX_ROWS_PER_HORIZON = 8000


def infer_series(values: ColumnValues, kinds: dict[str, str], time_column: str) -> list[str]:
    """Return a minimal set of columns that, with the time, identifies a row of a panel.

    The result is empty for a single series, and for a table of events such as house sales.
    """
    rows = np.argsort(values[time_column], kind="stable")[-MAX_INFERENCE_ROWS:]
    time_ranks = pd.factorize(values[time_column][rows], sort=True)[0]
    rng = np.random.default_rng(0)

    def hash_values(column: np.ndarray) -> np.ndarray:
        codes, distinct = pd.factorize(column, use_na_sentinel=False)
        return rng.integers(2**63, size=len(distinct), dtype=np.uint64)[codes]

    def is_unique(keys: np.ndarray) -> bool:
        return len(pd.unique(keys + time_hashes)) >= MIN_UNIQUE_FRACTION * len(rows)

    def compute_density(keys: np.ndarray) -> float:
        spans = pd.Series(time_ranks).groupby(keys).agg(["min", "max", "nunique"])
        if spans["nunique"].mean() < MIN_MEAN_SERIES_LENGTH:
            return 0.0
        return spans["nunique"].sum() / (spans["max"] - spans["min"] + 1).sum()

    time_hashes, keys = hash_values(time_ranks), np.zeros(len(rows), np.uint64)
    if is_unique(keys):
        return []
    hashes = {
        name: hash_values(column[rows])
        for name, column in values.items()
        if name != time_column and kinds[name] in ("category", "number")
        if not (column[rows] % 1 > 0).any()
    }
    densities = {name: compute_density(column) for name, column in hashes.items()}
    candidates = [name for name in hashes if densities[name] >= MIN_SERIES_DENSITY]
    candidates.sort(key=lambda name: (round(densities[name], 1), kinds[name] == "category"))
    keys, selected = sum((hashes[name] for name in candidates), keys), []
    for name in candidates:  # backward elimination, of the least plausible identifier first
        if is_unique(keys - hashes[name]):
            keys -= hashes[name]
        else:
            selected.append(name)
    is_panel = is_unique(keys) and compute_density(keys) >= MIN_SERIES_DENSITY
    return [name for name in values if is_panel and name in selected]


@dataclass(frozen=True, eq=False)
class SeriesLevels:
    """Piecewise-linear functions of time. Series of under `min_rows` rows share the pooled one."""

    calendar: Calendar
    is_multiplicative: bool
    axes: Axes  # the columns that identify a series
    keys: np.ndarray  # [series], sorted
    knots: np.ndarray  # [knot]: increasing times
    levels: np.ndarray  # [series, knot]; the last series pools all rows
    error_scales: np.ndarray  # [knot]: the mean absolute error, relative to a multiplicative level

    def find_series(self, values: ColumnValues) -> np.ndarray:
        if not self.axes:
            return np.zeros(len(values[self.calendar.column]), np.intp)
        keys = compute_keys(self.axes, [axis.compute_codes(values) for axis in self.axes])
        return pd.Index(self.keys).get_indexer(keys) % len(self.levels)

    def compute_levels(self, values: ColumnValues) -> np.ndarray:
        times, series = self.calendar.read_times(values), self.find_series(values)
        left = np.searchsorted(self.knots[1:-1], times)
        fractions = np.clip((times - self.knots[left]) / np.diff(self.knots)[left], 0, 1)
        return (
            self.levels[series, left] * (1 - fractions) + self.levels[series, left + 1] * fractions
        )

    def compute_error_scales(self, values: ColumnValues) -> np.ndarray:
        """Return each row's expected absolute error, up to a constant factor."""
        scales = np.interp(self.calendar.read_times(values), self.knots, self.error_scales)
        if not self.is_multiplicative:
            return scales
        return scales * (self.compute_levels(values) + MIN_LEVEL_FRACTION * self.levels[-1].mean())


@dataclass(frozen=True, eq=False)
class Panel:
    """Training rows on a grid of `[series, period]`, from which `SeriesLevels` are fitted."""

    template: SeriesLevels  # without levels
    period: float
    series: np.ndarray  # [row]
    periods: np.ndarray  # [row]
    y: np.ndarray
    weights: np.ndarray
    min_rows: int

    @classmethod
    def from_values(
        cls,
        values: ColumnValues,
        calendar: Calendar,
        series_columns: Sequence[str],
        y: np.ndarray,
        weights: np.ndarray,
        min_rows: int,
    ) -> Self:
        axes = tuple(
            EncodingAxis.from_counts(name, *np.unique(values[name], return_counts=True), min_rows)
            for name in series_columns
        )
        keys = np.empty(0, np.int64)
        if axes:
            codes = np.array([axis.compute_codes(values) for axis in axes])
            keys, counts = np.unique(compute_keys(axes, list(codes)), return_counts=True)
            keys = keys[counts >= min_rows]
        levels, is_multiplicative = np.empty((len(keys) + 1, 0)), y.min() >= 0 < y.max()
        template = SeriesLevels(calendar, bool(is_multiplicative), axes, keys, keys, levels, keys)

        ages = calendar.end - values[calendar.column] + calendar.step / 2
        has_weeks = calendar.window >= WEEK and calendar.features
        period = max(
            calendar.step,
            DAY if has_weeks else calendar.window / MAX_PERIODS_PER_WINDOW,
            ages.max() / max(MAX_GRID_CELLS // len(levels), MIN_PERIOD_COUNT),
        )
        periods = (ages.max() // period - ages // period).astype(np.intp)
        return cls(template, period, template.find_series(values), periods, y, weights, min_rows)

    @property
    def period_count(self) -> int:
        return int(self.periods.max()) + 1

    @property
    def window(self) -> int:
        """The seasonal window, in periods."""
        periods = round(self.template.calendar.window / self.period)
        return int(np.clip(periods, 1, self.period_count))

    def fit_history(self, seasonal: np.ndarray | None = None) -> SeriesLevels:
        """Fit the levels up to the last training time: centered means over one seasonal window.

        Within half a window of either end, the mean is extrapolated linearly.
        """
        totals, weights = self._deseasonalize(seasonal)
        window, is_valid = self.window, self._sum_rows(np.ones(len(self.y)))
        is_valid = _sum_windows(is_valid, window)[:, window - 1 :] >= self.min_rows
        means = _divide(_sum_windows(totals, window), _sum_windows(weights, window))[
            :, window - 1 :
        ]
        overall = np.nan_to_num(_divide(totals.sum(axis=1), weights.sum(axis=1)))[:, None]
        means = np.where(is_valid, means, np.nan)

        count = self.period_count
        knot_count = min(PAST_KNOTS_PER_WINDOW * count // window + 1, MAX_PAST_KNOTS)
        periods = np.unique(np.linspace(0, count - 1, knot_count).round())
        centers = periods - (window - 1) / 2  # as indices in `means`
        nearest = np.clip(centers.round(), 0, count - window).astype(np.intp)
        lag = min(window, count - window)
        first_slopes, last_slopes = (
            means[:, [lag]] - means[:, [0]],
            means[:, [-1]] - means[:, [-1 - lag]],
        )
        slopes = np.where(centers < 0, first_slopes, last_slopes) / max(lag, window / 2)
        excess = centers - np.clip(centers, 0, count - window)
        centered = np.where(np.isnan(means[:, nearest]), overall, means[:, nearest])
        levels = centered + np.nan_to_num(slopes) * excess
        if self.template.is_multiplicative:
            floors = MIN_LEVEL_FRACTION * np.maximum(overall, MIN_LEVEL_FRACTION * overall[-1])
            levels = np.maximum(levels, np.maximum(centered / 2, floors))
        knots = self.template.calendar.end - (count - 1 - periods) * self.period
        return replace(self.template, knots=knots, levels=levels, error_scales=np.ones(len(knots)))

    def fit_forecast(self, seasonal: np.ndarray) -> SeriesLevels:
        """Extend the history. `seasonal` is the networks' out-of-fold prediction for each row."""
        history, count = self.fit_history(seasonal), self.period_count
        horizons = _make_geometric_range(1, HORIZON_RATIO, MAX_HORIZON_SPANS * count).round()
        horizons = np.unique(horizons).astype(np.intp)
        first_origin = min(self.window, count // 3)
        samples = [
            rows[subsample_indices(len(rows), MAX_ROWS_PER_HORIZON)]
            for horizon in horizons[horizons <= max(count // 2, 1)]
            for rows in [np.flatnonzero(self.periods >= first_origin + horizon)]
        ]
        # The candidates are evaluated at each sampled row's origin, and at each series' last one.
        series = [*(self.series[rows] for rows in samples), np.arange(len(history.levels))]
        origins = [
            self.periods[rows] - horizon for rows, horizon in zip(samples, horizons, strict=False)
        ]
        origins.append(np.full(len(history.levels), count - 1))
        candidates = self.compute_candidates(
            seasonal, np.concatenate(series), np.concatenate(origins)
        )
        *past, last = np.split(candidates, np.cumsum([len(rows) for rows in samples]), axis=2)

        fits = [
            self._fit_combination(rows, intercepts + slopes * horizon, seasonal[rows])
            for rows, (intercepts, slopes), horizon in zip(samples, past, horizons, strict=False)
        ]
        nearest = np.minimum(np.arange(len(horizons)), len(fits) - 1)
        combinations = np.array([weights for weights, _ in fits])[nearest]
        intercepts, slopes = np.einsum("icS,hc->iSh", last, combinations)
        levels = intercepts + slopes * horizons
        levels = np.where(np.isnan(levels), history.levels[:, -1:], levels)

        # Beyond the longest fitted horizon, the excess over the first error grows linearly.
        errors = np.maximum.accumulate([error for _, error in fits]) + np.finfo(float).tiny ** 0.25
        excess = (errors**2 - errors[0] ** 2)[nearest] * (horizons / horizons[nearest]) ** 2
        calendar = history.calendar
        offsets = horizons * self.period - (self.period - calendar.step) / 2
        offsets[0] = calendar.step / 2
        return replace(
            history,
            knots=np.append(history.knots, calendar.end + offsets),
            levels=np.hstack(
                [history.levels, levels.clip(0 if history.is_multiplicative else -np.inf)]
            ),
            error_scales=np.append(
                history.error_scales * errors[0], np.sqrt(errors[0] ** 2 + excess)
            ),
        )

    def compute_candidates(
        self, seasonal: np.ndarray, series: np.ndarray, origins: np.ndarray
    ) -> np.ndarray:
        """Return `[intercept or slope, candidate, origin]`, from the periods up to each origin."""
        totals, weights = self._deseasonalize(seasonal)
        cumulative = np.pad(np.cumsum([totals, weights], axis=2), [(0, 0), (0, 0), (1, 0)])
        widths = np.clip((origins + 1) // 2, 1, self.window)

        def compute_means(ends: np.ndarray) -> np.ndarray:
            return _divide(*cumulative[:, series, ends] - cumulative[:, series, ends - widths])

        slopes = [np.zeros(len(origins))]
        for window_count in GROWTH_WINDOW_COUNTS:
            lags = np.minimum(window_count * self.window, origins + 1 - widths)
            changes = compute_means(origins + 1) - compute_means(origins + 1 - lags)
            slopes.append(np.nan_to_num(changes) / np.maximum(lags, self.window / 2))

        candidates, slow_decay = [], 0.5 ** (1 / self.window)
        max_half_life = min(self.period_count, 4 * self.window)
        for half_life in _make_geometric_range(0.5, HALF_LIFE_RATIO, max_half_life):
            smoothed = _smooth_exponentially(totals, weights, 0.5 ** (1 / half_life), slow_decay)
            means, ages = smoothed[:, series, origins]
            candidates += [(means + slope * ages, slope) for slope in slopes]
        return np.stack(candidates, axis=1)

    def _fit_combination(
        self, rows: np.ndarray, levels: np.ndarray, seasonal: np.ndarray
    ) -> tuple[np.ndarray, float]:
        """Return convex weights for `levels`, `[candidate, row]`, and their mean absolute error."""
        from scipy.optimize import nnls  # slow to import, and not needed to predict

        is_multiplicative = self.template.is_multiplicative
        errors = (levels * seasonal if is_multiplicative else levels + seasonal) - self.y[rows]
        weights = self.weights[rows] * np.isfinite(errors).all(axis=0)  # 0 before a series starts
        errors = np.nan_to_num(errors)
        # Cauchy weights keep a few outliers, which every candidate misses, from deciding the fit.
        common = np.abs(errors.mean(axis=0))
        if is_multiplicative:
            common = np.nan_to_num(
                common
                / (np.abs(levels.mean(axis=0) * seasonal) + self.y.mean() * MIN_LEVEL_FRACTION)
            )
        limit = MAX_DEVIATION_STDS * (weights * common).sum() / (weights.sum() or 1)
        robust_weights = weights / (1 + (common / (limit or 1)) ** 2)
        gram = compute_gram((errors * np.sqrt(robust_weights)).T)
        gram = gram / (gram.diagonal().mean() or 1) + 1e-9 * np.eye(len(gram))
        # The minimum of w'Gw on the simplex is proportional to this least-squares solution.
        design = np.vstack([np.linalg.cholesky(gram).T, np.ones(len(gram))])
        combination = nnls(design, np.eye(len(design))[-1], maxiter=100 * len(gram))[0]
        combination /= combination.sum()
        error = (weights * np.abs(np.einsum("c,cr->r", combination, errors))).sum()
        total = (weights * (self.y[rows] if is_multiplicative else 1)).sum()
        return combination, error / (total or 1)

    def _deseasonalize(self, seasonal: np.ndarray | None) -> tuple[np.ndarray, np.ndarray]:
        """Return two grids, whose ratio over any periods is the level in those periods."""
        if seasonal is None:
            return self._sum_rows(self.weights * self.y), self._sum_rows(self.weights)
        if self.template.is_multiplicative:
            return self._sum_rows(self.weights * self.y), self._sum_rows(self.weights * seasonal)
        return self._sum_rows(self.weights * (self.y - seasonal)), self._sum_rows(self.weights)

    def _sum_rows(self, values: np.ndarray) -> np.ndarray:
        shape = len(self.template.levels), self.period_count
        cells = self.series * shape[1] + self.periods
        sums = np.bincount(cells, values, np.prod(shape)).reshape(shape)
        sums[-1] = sums.sum(axis=0)
        return sums


def _make_geometric_range(start: float, ratio: float, stop: float) -> np.ndarray:
    values = start * np.cumprod([1.0] + [ratio] * 40)
    return values[values <= stop]


def _sum_windows(grid: np.ndarray, window: int) -> np.ndarray:
    """Return the sum over the `window` periods that end at each period."""
    sums = grid.cumsum(axis=1)
    sums[:, window:] -= sums[:, :-window].copy()
    return sums


def _divide(totals: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return NaN where `weights`, whose rows have a mean of 1, are 0 up to rounding."""
    return totals / np.where(weights > 1e-9, weights, np.nan)


@kernel
def _smooth_exponentially(
    totals: np.ndarray, weights: np.ndarray, decay: float, slow_decay: float
) -> np.ndarray:
    """Return `[mean or its age in periods, series, period]`: NaN before a series' first weight.

    A period's deviation is clipped, as in robust exponential smoothing (Gelper et al. 2010). The
    excess is averaged with `slow_decay`, so that rare large values still count in full.
    """
    out = np.empty((2, *totals.shape))
    for series in range(len(totals)):
        weight_sum = slow_weight_sum = age = excess = variance = 0.0
        mean = np.nan
        for period in range(totals.shape[1]):
            weight = weights[series, period]
            weight_sum = decay * weight_sum + weight
            slow_weight_sum = slow_decay * slow_weight_sum + weight
            age += 1
            if weight > 0:
                value = totals[series, period] / weight
                mean = value if np.isnan(mean) else mean
                limit = MAX_DEVIATION_STDS * np.sqrt(variance)
                clipped = min(max(value - mean, -limit), limit)
                variance += weight / slow_weight_sum * ((value - mean) ** 2 - variance)
                excess += weight / slow_weight_sum * (value - mean - clipped - excess)
                mean += weight / weight_sum * clipped
                age *= 1 - weight / weight_sum
            out[0, series, period], out[1, series, period] = mean + excess, age
    return out
