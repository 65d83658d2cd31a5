"""Test error and fit time on real tables against the peers, for each loss and for intervals."""

import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any

import numpy as np
from sklearn.metrics import log_loss, mean_pinball_loss, mean_poisson_deviance

from benchmarks import models
from benchmarks.harness import Record, make_pinned_pool, measure_seconds
from benchmarks.models import Experiment
from benchmarks.tables import COUNT_TABLES, Split, Table, compute_rmse, list_tables

QUANTILE = 0.9
COVERAGE = 0.9
MIN_LARGE_TABLE_ROWS = 3_000
REALMLP_TABLE_STRIDE = 5  # RealMLP takes minutes for a table
REALMLP_MAX_ROWS = 4000
EXCLUDED_TABLE = "leaf_id_flavia"  # too slow for CatBoost, which encodes each level for 32 classes


def score_predictions(model: Any, split: Split) -> dict[str, float]:
    """Return the test RMSE or, for classification, the log loss."""
    if split.is_regression:
        return {"error": compute_rmse(split.test_y, np.ravel(model.predict(split.test_X)))}
    # log_loss requires lexicographic class order, but CatBoost puts "9" before "10".
    labels = np.asarray(model.classes_, str)
    probabilities = model.predict_proba(split.test_X)[:, np.argsort(labels)]
    return {"error": log_loss(split.test_y.astype(str), probabilities, labels=np.sort(labels))}


def _score_counts(model: Any, split: Split) -> dict[str, float]:
    return {"error": mean_poisson_deviance(split.test_y, model.predict(split.test_X))}


def _score_quantiles(model: Any, split: Split) -> dict[str, float]:
    return {"error": mean_pinball_loss(split.test_y, model.predict(split.test_X), alpha=QUANTILE)}


def _score_intervals(model: Any, split: Split) -> dict[str, float]:
    low, high = model.predict_interval(split.test_X, COVERAGE).T
    is_covered = (low <= split.test_y) & (split.test_y <= high)
    return {"error": np.mean(high - low), "coverage": is_covered.mean()}


@dataclass(frozen=True)
class Comparison:
    """Models to fit and score on each of `tables`. The first of `factories` makes ours."""

    name: str
    tables: list[Table]
    factories: dict[str, Callable[[Split], Experiment]]
    score_model: Callable[[Any, Split], dict[str, float]] = score_predictions
    regression_only: bool = True

    def run_tables(self, worker_count: int) -> Iterator[Record]:
        with make_pinned_pool(worker_count) as pool:
            for records in pool.map(self._run_table, self.tables):
                yield from records

    def _run_table(self, table: Table) -> list[Record]:
        split = table.load_split()
        if self.regression_only and not split.is_regression:
            return []
        load_kernels()
        size = "large" if len(split.y) + len(split.test_y) >= MIN_LARGE_TABLE_ROWS else "small"
        records = []
        for name, make_experiment in self.factories.items():
            experiment = make_experiment(split)
            labels = {"group": f"{self.name}, {size}", "case": table.name, "implementation": name}
            seconds = measure_seconds(experiment.fit_model)
            scores = self.score_model(experiment.model, experiment.split)
            records.append(labels | {"seconds": seconds} | scores)
            print(*records[-1].values(), file=sys.stderr)
        return records


@cache
def load_kernels() -> None:
    """Fit a small table, so that no timed fit compiles or loads the kernels."""
    models.make_ncl(Table("cpu_performance", "tuning").load_split()).fit_model()


def make_comparisons(part: str) -> dict[str, Comparison]:
    """Return the comparisons by name, on the "reporting" or "tuning" tables."""
    tables = [table for table in list_tables(part) if table.name != EXCLUDED_TABLE]
    ncl, lightgbm = models.make_ncl, models.make_lightgbm
    defaults = {"NCL": ncl, "CatBoost": models.make_catboost, "LightGBM": lightgbm}
    poisson = {
        "NCL": partial(ncl, loss="poisson"),
        "LightGBM": partial(lightgbm, objective="poisson"),
    }
    quantile = {
        "NCL": partial(ncl, loss="quantile", quantile=QUANTILE),
        "LightGBM": partial(lightgbm, objective="quantile", alpha=QUANTILE),
    }
    intervals = {
        "NCL": ncl,
        "quantile boosting": partial(models.make_quantile_boosting, coverage=COVERAGE),
    }
    recipes = {"NCL, recipes=4": partial(ncl, recipes=4), "NCL": ncl}
    networks = {"NCL": ncl, "RealMLP": models.make_realmlp}
    realmlp_tables = [replace(t, max_rows=REALMLP_MAX_ROWS) for t in tables[::REALMLP_TABLE_STRIDE]]
    comparisons = [
        Comparison("fit", tables, defaults, regression_only=False),
        Comparison("recipes", tables, recipes, regression_only=False),
        Comparison("realmlp", realmlp_tables, networks, regression_only=False),
        Comparison("poisson", COUNT_TABLES, poisson, _score_counts),
        Comparison("quantile", tables, quantile, _score_quantiles),
        Comparison("intervals", tables, intervals, _score_intervals),
    ]
    return {comparison.name: comparison for comparison in comparisons}
