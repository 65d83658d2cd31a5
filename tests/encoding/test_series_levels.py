"""The inference of series, and their levels, against pandas and known panels."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from neural_ensembles.encoding.series_levels import Panel, infer_series
from neural_ensembles.preprocessing.calendar import Calendar
from neural_ensembles.preprocessing.preprocessor import Preprocessor


def read_columns(table):
    preprocessor = Preprocessor.fit(table)
    return preprocessor.read_values(table), preprocessor.kinds


def make_panel(table, series_columns, min_rows=3):
    values, _ = read_columns(table.drop(columns="y"))
    calendar = Calendar.from_times("date", values["date"], is_date=True)
    y, weights = table.y.to_numpy(), np.ones(len(table))
    return values, Panel.from_values(values, calendar, series_columns, y, weights, min_rows)


@pytest.mark.parametrize("seed", range(5))
def test_inferred_series_exclude_covariates(seed):
    rng = np.random.default_rng(seed)
    levels = [pd.date_range("2020", periods=40), list("ABCDEF"), range(101, 109)]
    table = pd.MultiIndex.from_product(levels, names=["date", "store", "item"]).to_frame(False)
    table["region"] = table.store.isin(["A", "B"])
    table["promotion"] = rng.random(len(table)) < 0.5
    table["visits"] = rng.integers(100, size=len(table))
    table["price"] = rng.random(len(table))
    table = table.sample(frac=rng.uniform(0.5, 1), random_state=seed)
    assert infer_series(*read_columns(table), "date") == ["store", "item"]


def test_events_have_no_series(house_data):
    assert infer_series(*read_columns(house_data[0].drop(columns="id")), "sold") == []


def test_history_matches_centered_rolling_mean():
    dates = pd.date_range("2020", periods=1200)
    y = pd.Series(100 + np.random.default_rng(0).normal(size=len(dates)).cumsum())
    values, panel = make_panel(pd.DataFrame({"date": dates, "y": y}), [])
    history = panel.fit_history()
    expected = y.rolling(365, center=True).mean()[np.searchsorted(values["date"], history.knots)]
    assert expected.count() > 10
    assert_allclose(history.levels[0, expected.notna()], expected.dropna())


def test_candidates_use_no_target_after_their_origin(store_sales):
    _, panel = make_panel(store_sales, ["store"])
    changed = store_sales.assign(y=store_sales.y.mask(panel.periods > 120, 1.0))
    arguments = np.ones(len(store_sales)), np.zeros(2, int), np.array([120, 121])
    before = panel.compute_candidates(*arguments)
    after = make_panel(changed, ["store"])[1].compute_candidates(*arguments)
    assert_allclose(after[..., 0], before[..., 0])
    assert not np.allclose(after[..., 1], before[..., 1])


def test_series_with_fewer_than_min_rows_has_no_stored_level(store_sales):
    rare = store_sales.tail(4).assign(store="rare")
    table = pd.concat([store_sales, rare])
    counts = [len(make_panel(table, ["store"], count)[1].fit_history().keys) for count in (4, 5)]
    assert counts == [store_sales.store.nunique() + 1, store_sales.store.nunique()]
