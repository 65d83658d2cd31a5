"""Forecasts with `times`, and predictions that are proportional to an `exposure`."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from neural_ensembles import NCLRegressor, explain, load, save
from neural_ensembles.estimators.model import RescaledModel

pytestmark = pytest.mark.filterwarnings("ignore::neural_ensembles.UnlikeTrainingWarning")


def fit_model(table, **parameters):
    model = NCLRegressor(random_state=0, folds=3, **parameters)
    return model.fit(table.drop(columns="y"), table.y, times=table.date)


def split_table(table, date):
    return table[table.date < date], table[table.date >= date]


def compute_coverage(model, table):
    low, high = model.predict_interval(table).T
    return table.y.between(low, high).mean()


@pytest.fixture(scope="module")
def forecaster(store_sales):
    return fit_model(split_table(store_sales, "2023")[0])


def test_forecast_recovers_level_growth_and_season(store_sales, forecaster):
    _, test = split_table(store_sales, "2023")
    errors = forecaster.predict(test) / test.y - 1
    assert np.sqrt(np.mean(errors**2)) < 0.055  # The noise alone gives 0.04.
    assert errors.groupby(test.store).mean().abs().max() < 0.03
    assert 0.8 < compute_coverage(forecaster, test) < 0.99


@pytest.mark.parametrize("factor", [0.3, 2.0])
def test_transient_last_week_does_not_set_level(store_sales, factor):
    training, test = split_table(store_sales, "2023")
    is_last = training.date == training.date.max()
    model = fit_model(training.assign(y=training.y.mask(is_last, training.y * factor)))
    assert model.predict(test).sum() == pytest.approx(test.y.sum(), rel=0.1)


def test_random_walk_is_followed_with_widening_intervals():
    rng = np.random.default_rng(0)
    walks = pd.DataFrame(rng.normal(size=(140, 30)).cumsum(axis=0)).add_prefix("walk ")
    walks["date"] = pd.date_range("2020", periods=len(walks), freq="W")
    training, test = split_table(walks.melt("date", value_name="y"), walks.date[120])
    model = fit_model(training)
    first = test[test.date == test.date.min()]
    assert np.std(model.predict(first) - first.y) < 1.5  # One step has a standard deviation of 1.
    widths = pd.Series(np.ptp(model.predict_interval(test), axis=1), test.date)
    widths = widths.groupby("date").mean()
    assert widths.iloc[-1] > 2 * widths.iloc[0]  # √20 in theory
    for rows in split_table(test, walks.date[126]):
        assert compute_coverage(model, rows) > 0.85


@pytest.mark.parametrize("start", [50, -300])
def test_linear_growth_continues_for_numeric_times(start):
    table = pd.DataFrame({"date": np.arange(1950, 2020)})
    table["y"] = start + 3 * table.index + np.random.default_rng(0).normal(0, 2, len(table))
    training, test = split_table(table, 2010)
    assert_allclose(fit_model(training).predict(test), test.y, atol=8)


def test_short_new_and_irregular_series_are_predicted(store_sales):
    training, test = split_table(store_sales, "2023")
    is_kept = np.random.default_rng(0).random(len(training)) < 0.6
    is_kept &= (training.store != "store 1") | (training.date > "2022-10")
    training = training[is_kept & (training.store != "store 2")]
    model = fit_model(training.assign(y=training.y.mask(training.store == "store 3", 0)))
    totals = test.assign(predicted=model.predict(test)).groupby("store")[["predicted", "y"]].sum()
    assert totals.predicted["store 1"] == pytest.approx(totals.y["store 1"], rel=0.2)
    assert totals.y.min() < totals.predicted["store 2"] < totals.y.max()
    assert totals.predicted["store 3"] < 0.01 * totals.y["store 3"]
    assert np.isfinite(model.predict_interval(test.assign(date=pd.NaT))).all()


@pytest.mark.parametrize("date_count", [2, 3, 4, 5, 9])
@pytest.mark.parametrize("y", [None, 0.0, -2.0])
def test_few_dates_and_constant_targets_are_accepted(store_sales, date_count, y):
    table = store_sales[store_sales.date.isin(store_sales.date.unique()[:date_count])]
    table = table if y is None else table.assign(y=y)
    predicted = fit_model(table, series="store").predict(table)
    assert predicted.mean() == pytest.approx(table.y.mean(), rel=0.1, abs=1e-6)


def test_quantile_forecast_is_calibrated(store_sales):
    training, test = split_table(store_sales, "2023")
    model = fit_model(training, loss="quantile", quantile=0.9)
    assert 0.8 < np.mean(test.y < model.predict(test)) < 0.99


def test_covariate_that_explains_the_level_is_used():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"date": pd.date_range("2020", periods=900)})
    table["orders"] = 100 + 40 * np.sin(table.index / 90) + rng.normal(0, 3, len(table))
    table["y"] = 2 * table.orders + rng.normal(0, 1, len(table))
    training, test = split_table(table, "2022")
    assert np.sqrt(np.mean((fit_model(training).predict(test) - test.y) ** 2)) < 2


def test_every_method_forecasts(make_estimator, method, store_sales):
    training, test = split_table(store_sales, "2023")
    model = make_estimator(method).fit(training[["date", "store"]], training.y, times=training.date)
    assert model.predict(test).sum() == pytest.approx(test.y.sum(), rel=0.05)


def test_validation_rows_calibrate_a_forecast(store_sales):
    training, test = split_table(store_sales, "2023")
    X, validation = training[["date", "store"]], (test[["date", "store"]], test.y)
    model = NCLRegressor(folds=1).fit(X, training.y, times=training.date, validation=validation)
    assert compute_coverage(model, test) == pytest.approx(0.9, abs=0.07)


def test_saved_forecaster_predicts_the_same(store_sales, forecaster, tmp_path):
    save(forecaster, tmp_path / "model.npz")
    loaded = load(tmp_path / "model.npz")
    assert isinstance(loaded.model_, RescaledModel)
    assert_array_equal(loaded.predict(store_sales), forecaster.predict(store_sales))
    assert_array_equal(*(model.predict_interval(store_sales) for model in (loaded, forecaster)))


def test_explanation_of_forecast_sums_to_prediction(store_sales, forecaster):
    X = store_sales[["date", "store"]].tail(5)
    contributions = explain(forecaster, X)
    assert list(contributions) == ["date", "store"]
    totals = contributions.sum(axis=1) + contributions.attrs["usual"]
    assert_allclose(totals, forecaster.predict(X), rtol=1e-6)


@pytest.mark.parametrize(
    ("parameters", "message"),
    [
        ({"series": "stor"}, "series names 'stor'.*store"),
        ({"series": "store"}, "requires times"),
        ({"exposure": "store"}, "exposure='store' requires a number"),
    ],
)
def test_invalid_column_parameters_are_rejected(store_sales, parameters, message):
    with pytest.raises(ValueError, match=message):
        NCLRegressor(**parameters).fit(store_sales[["date", "store"]], store_sales.y)


@pytest.fixture(scope="module")
def policies():
    """Return policies whose claim rate is 0.5 a year, or 2 for young drivers."""
    rng, row_count = np.random.default_rng(0), 3000
    X = pd.DataFrame({"is_young": rng.random(row_count) < 0.3})
    X["years"] = rng.integers(13, size=row_count) / np.where(X.is_young, 24, 12)
    return X, rng.poisson(X.years * np.where(X.is_young, 2, 0.5))


@pytest.mark.parametrize("loss", ["poisson", "squared_error"])
def test_prediction_is_proportional_to_exposure(policies, loss):
    X, y = policies
    model = NCLRegressor(loss=loss, exposure="years", random_state=0).fit(X, y)
    assert_allclose(model.predict(X.assign(years=X.years / 4)), model.predict(X) / 4, rtol=1e-12)
    rates = model.predict(pd.DataFrame({"is_young": [False, True], "years": 1.0}))
    glm_rates = pd.Series(y).groupby(X.is_young).sum() / X.years.groupby(X.is_young).sum()
    assert_allclose(rates, glm_rates, rtol=0.05)
    assert compute_coverage(model, X.assign(y=y)) > 0.85
    with pytest.raises(ValueError, match="exposure='years' is missing or negative in 1 row"):
        model.predict(pd.DataFrame({"is_young": [True], "years": [np.nan]}))


def test_exposure_can_be_a_column_index(policies):
    X, y = policies[0].to_numpy(float), policies[1]
    model = NCLRegressor(exposure=1, folds=2).fit(X, y)
    assert_allclose(model.predict(X * [1, 0.5]), model.predict(X) / 2)
