"""Compare forecasts on real dated tables, at six cut-offs each: `python -m benchmarks.forecasts`.

StatsForecast requires pandas 2, so run `--methods mstl` in an environment of its own. Each run
keeps the scores of other methods and parts that are in the output file.
"""

import argparse
import time
import warnings
from collections.abc import Callable
from pathlib import Path

import numpy as np
import pandas as pd
from sklearn.ensemble import HistGradientBoostingRegressor
from threadpoolctl import threadpool_limits

from benchmarks.dated_tables import REPORTING_TABLES, TUNING_TABLES

type Forecaster = Callable[[pd.DataFrame, pd.DataFrame], np.ndarray]

DAY = pd.Timedelta(days=1)


def predict_networks(training: pd.DataFrame, test: pd.DataFrame) -> np.ndarray:
    """Return `[prediction or lower bound or upper bound, row]`."""
    from neural_ensembles import NCLRegressor

    model = NCLRegressor(random_state=0)
    model.fit(training.drop(columns="y"), training.y, times=training.date)
    return np.vstack([model.predict(test), model.predict_interval(test).T])


def predict_boosting(training: pd.DataFrame, test: pd.DataFrame) -> np.ndarray:
    """Use the time, the calendar, the series and the covariates, with the Poisson loss if y ≥ 0."""
    table = pd.concat([training, test])
    dates = table.date.dt
    X = table.drop(columns="y").assign(
        date=table.date.astype(np.int64),
        hour=dates.hour + dates.minute / 60,
        weekday=dates.day_of_week,
        month=dates.month,
        day_of_year=dates.day_of_year,
    )
    X = X.astype(dict.fromkeys({"series"} & set(X), "category"))
    loss = "poisson" if training.y.min() >= 0 else "squared_error"
    model = HistGradientBoostingRegressor(loss=loss, max_iter=200, early_stopping=False)
    return model.fit(X[: len(training)], training.y).predict(X[len(training) :])


def predict_last_season(training: pd.DataFrame, test: pd.DataFrame) -> np.ndarray:
    """Use the value nearest to 52 weeks before, or with under a year of data, the last week's."""
    has_year = training.date.max() - training.date.min() >= 364 * DAY
    season = (364 if has_year else 7) * DAY
    lags = np.ceil((test.date - training.date.max()) / season) * season
    queries = test.assign(date=test.date - lags, order=range(len(test))).drop(columns="y")
    queries = queries.astype({"date": training.date.dtype}).sort_values("date")
    by = "series" if "series" in test else None
    matches = pd.merge_asof(queries, training, on="date", by=by, direction="nearest")
    return matches.sort_values("order").y.fillna(training.y.mean()).to_numpy()


def predict_mstl(training: pd.DataFrame, test: pd.DataFrame) -> np.ndarray:
    """Fit each series on the table's distinct times, with each season that it covers twice."""
    from statsforecast.models import MSTL, AutoETS

    training, test = (t if "series" in t else t.assign(series=0) for t in (training, test))
    history = training.pivot(index="date", columns="series", values="y")
    history = history.interpolate(limit_direction="both")
    times, dates = history.index.to_series(), test.date.unique()
    rate = (len(times) - 1) / ((times.max() - times.min()) / DAY)
    daily, weekly = (times.groupby(times.dt.to_period(unit)).size().median() for unit in "DW")
    lengths = {round(length) for length in (daily, weekly, 365.25 * rate)}
    seasons = sorted(length for length in lengths if 1 < length <= len(times) / 2)
    model = MSTL(seasons) if seasons else AutoETS()
    means = {name: model.forecast(y.to_numpy(), len(dates))["mean"] for name, y in history.items()}
    forecasts = pd.DataFrame(means, dates).stack()
    return forecasts.reindex(zip(test.date, test.series, strict=True)).fillna(0).to_numpy()


METHODS: dict[str, Forecaster] = {
    "networks": predict_networks,
    "boosting": predict_boosting,
    "last_season": predict_last_season,
    "mstl": predict_mstl,
}


def score_method(method: str, training: pd.DataFrame, test: pd.DataFrame) -> dict[str, float]:
    start = time.process_time()
    predicted, *bounds = np.atleast_2d(METHODS[method](training, test))
    scores = {"seconds": time.process_time() - start}
    scores["rmse"] = np.sqrt(np.mean((predicted - test.y) ** 2))
    if bounds:  # The test rows are in time order.
        thirds = np.array_split(test.y.between(*bounds).to_numpy(), 3)
        scores |= {f"coverage_{index}": third.mean() for index, third in enumerate(thirds, 1)}
    return scores


def summarize_scores(scores: pd.DataFrame) -> pd.DataFrame:
    """Tabulate the geometric mean of each RMSE over boosting's, and the mean coverages."""
    errors = scores.pivot(index=["part", "table", "cutoff"], columns="method", values="rmse")
    log_ratios = np.log(errors.div(errors.boosting, axis=0)).drop(columns="boosting")
    coverages = scores.groupby(["part", "table"]).mean(numeric_only=True).filter(like="coverage")
    summary = log_ratios.groupby(["part", "table"]).mean().join(coverages)
    summary["worst_over_last_season"] = (
        (errors.networks / errors.last_season).groupby(["part", "table"]).max()
    )
    for part, tables in summary.groupby("part"):
        summary.loc[(part, "all"), :] = tables.mean()
        summary.loc[(part, "all"), "worst_over_last_season"] = tables.worst_over_last_season.max()
    summary[log_ratios.columns] = np.exp(summary[log_ratios.columns])
    return summary


def main() -> None:
    parts = {"tuning": TUNING_TABLES, "reporting": REPORTING_TABLES}
    parser = argparse.ArgumentParser("python -m benchmarks.forecasts", description=__doc__)
    parser.add_argument("--parts", nargs="+", choices=parts, default=list(parts))
    parser.add_argument("--methods", nargs="+", choices=METHODS, default=list(METHODS)[:-1])
    parser.add_argument("--output", type=Path, default=Path("results/benchmarks/forecasts.csv"))
    options = parser.parse_args()
    warnings.simplefilter("ignore")
    threadpool_limits(1)
    scores = pd.DataFrame(
        {"part": part, "table": name, "cutoff": cutoff, "method": method}
        | score_method(method, *rows)
        for part in options.parts
        for name, table in parts[part].items()
        for cutoff, rows in enumerate(table.iter_backtests())
        for method in options.methods
    )
    if options.output.exists():
        scores = pd.concat([pd.read_csv(options.output), scores])
        scores = scores.drop_duplicates(["part", "table", "cutoff", "method"], keep="last")
    options.output.parent.mkdir(parents=True, exist_ok=True)
    scores.to_csv(options.output, index=False)
    if {"networks", "boosting", "last_season"} <= set(scores.method):
        print(summarize_scores(scores).round(2).to_string())


if __name__ == "__main__":
    main()
