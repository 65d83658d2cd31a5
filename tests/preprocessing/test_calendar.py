"""Calendar features, against pandas."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from neural_ensembles.preprocessing.calendar import (
    DAY,
    FEATURE_CYCLES,
    YEAR,
    YEARLY_FEATURES,
    Calendar,
)


def test_features_match_pandas():
    seconds = np.random.default_rng(0).integers(-5 * 10**9, 5 * 10**9, size=2000)
    dates = pd.to_datetime(seconds, unit="s")
    calendar = Calendar("t", 0.0, DAY, YEAR, tuple(FEATURE_CYCLES))
    inputs = calendar.compute_inputs({"t": seconds.astype(float)})
    assert_allclose(inputs["t (hour)"], dates.hour + dates.minute / 60 + dates.second / 3600)
    assert_array_equal(
        (inputs["t (weekday)"] + 3) % 7, dates.day_of_week
    )  # 1970 began on a Thursday.
    assert_array_equal(inputs["t (month)"] + 1, dates.month)
    assert_array_equal(inputs["t (day)"] + 1, dates.day)
    assert_array_equal(inputs["t (age)"] == 0, seconds >= -YEAR)


@pytest.mark.parametrize(
    ("frequency", "count", "window_days", "features"),
    [
        ("h", 24 * 10, 7, {"hour", "weekday"}),
        ("B", 100, 28, {"weekday"}),
        ("W", 60, YEAR / DAY, set(YEARLY_FEATURES)),
        ("YS", 40, 10 * YEAR / DAY, set()),
    ],
)
def test_only_observed_seasons_are_used(frequency, count, window_days, features):
    dates = pd.date_range("1980", periods=count, freq=frequency, unit="s")
    calendar = Calendar.from_times("t", dates.to_numpy().astype(float), is_date=True)
    assert calendar.window / DAY == pytest.approx(window_days, rel=1e-3)
    assert set(calendar.features) == features
