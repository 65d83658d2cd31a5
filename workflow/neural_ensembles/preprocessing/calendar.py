"""The time column of a forecasting model: its resolution, its seasons and its calendar features."""

from dataclasses import dataclass
from functools import cache
from typing import Self

import numpy as np
import pandas as pd

from neural_ensembles.preprocessing.columns import CYCLE_SECONDS
from neural_ensembles.preprocessing.preprocessor import ColumnValues

DAY, WEEK, YEAR = (CYCLE_SECONDS[cycle] for cycle in ("day", "week", "year"))
SEASONAL_WINDOWS = (YEAR, 4 * WEEK, WEEK, DAY)
MIN_STEPS_PER_CYCLE = 1.9  # half-yearly data has a season, although its steps are unequal
MIN_WINDOW_STEPS = 3
# The cycles per year and the phase, in cycles, of each sine wave.
FOURIER_FEATURES = {"sin 1": (1, 0), "cos 1": (1, 0.25), "sin 2": (2, 0), "cos 2": (2, 0.25)}
YEARLY_FEATURES = ("month", "day", "day of year", *FOURIER_FEATURES)
FEATURE_CYCLES = {"hour": DAY, "weekday": WEEK} | dict.fromkeys(YEARLY_FEATURES, YEAR)
# A cell of any other feature would stand for a few past times, so it gets no target encoding.
ENCODED_FEATURES = ("hour", "weekday", "month")
CATEGORICAL_FEATURES = {"weekday": 7, "month": 12}  # with their level counts


@dataclass(frozen=True)
class Calendar:
    """Times are in the unit of `column`: seconds for a date."""

    column: str
    end: float  # the last training time
    step: float  # the typical interval between consecutive times
    window: float  # the longest season that the training rows cover
    features: tuple[str, ...]  # keys of FEATURE_CYCLES

    @classmethod
    def from_times(cls, column: str, times: np.ndarray, is_date: bool) -> Self:
        distinct = np.unique(times)
        intervals = np.diff(distinct)
        step = intervals[intervals < 1.5 * np.median(intervals)].mean()
        span = distinct[-1] - distinct[0] + step

        def is_observed(cycle: float) -> bool:
            return is_date and MIN_STEPS_PER_CYCLE * step <= cycle <= 1.01 * span

        window = next(filter(is_observed, SEASONAL_WINDOWS), max(span / 4, MIN_WINDOW_STEPS * step))
        features = tuple(name for name, cycle in FEATURE_CYCLES.items() if is_observed(cycle))
        return cls(column, float(distinct[-1]), float(step), float(window), features)

    def read_times(self, values: ColumnValues) -> np.ndarray:
        """Return the time of each row. A missing time counts as `end`."""
        return np.nan_to_num(values[self.column], nan=self.end)

    def compute_inputs(self, values: ColumnValues) -> ColumnValues:
        """Return the `features`, and "age", which lets a seasonal pattern change over the years.

        The age is 0 throughout the last window and after it, so it cannot single out recent rows.
        """
        times, month_starts = self.read_times(values), get_month_starts()
        days = np.floor(times / DAY)
        month_indices = np.searchsorted(month_starts[1:], days + 0.5)
        months, days_of_month = month_indices % 12, days - month_starts[month_indices]
        features = {
            "age": np.maximum((self.end - times) / self.window - 1, 0),
            "hour": (times - days * DAY) / 3600,
            "weekday": (days % 7).astype(np.intp),
            "month": months,
            "day": days_of_month,
            "day of year": months * 31 + days_of_month,
        }
        for name, (frequency, phase) in (
            FOURIER_FEATURES.items() if "month" in self.features else ()
        ):
            features[name] = np.sin((times * (frequency / YEAR) + phase) % 1 * (2 * np.pi))
        return {self.get_input_name(name): features[name] for name in ("age", *self.features)}

    def get_input_name(self, feature: str) -> str:
        return f"{self.column} ({feature})"


@cache
def get_month_starts() -> np.ndarray:
    """Return the first day of each month from 1600 to 2399, in days since 1970."""
    months = np.arange("1600-01", "2400-01", dtype="datetime64[M]")
    return months.astype("datetime64[D]").astype(float)


def find_time_column(values: ColumnValues, kinds: dict[str, str], times: np.ndarray) -> str | None:
    """Return the number column that equals `times`, or the date column with the same order."""
    ranks = pd.factorize(times, sort=True)[0]
    for name, column in values.items():
        if kinds[name] == "date" and np.array_equal(pd.factorize(column, sort=True)[0], ranks):
            return name
    if times.dtype.kind in "iuf":
        numbers = (name for name in values if kinds[name] == "number")
        return next((name for name in numbers if np.array_equal(values[name], times)), None)
    return None
