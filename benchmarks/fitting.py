"""The default regressor's fit on a million rows, and on a large table with little noise."""

from collections.abc import Callable
from typing import Any

import numpy as np

from benchmarks.harness import Case, Work
from benchmarks.tables import compute_rmse, make_friedman, make_robot_arm

WARMUP_ROWS = 100
TEST_ROWS = 20_000


def _prepare_fit(
    model: Any, make_data: Callable[..., tuple[np.ndarray, np.ndarray]], row_count: int
) -> Work:
    model.fit(*make_data(WARMUP_ROWS))
    X, y = make_data(row_count)
    test_X, test_y = make_data(TEST_ROWS, seed=1)
    return lambda: compute_rmse(test_y, model.fit(X, y).predict(test_X))


def prepare_ncl(**data: Any) -> Work:
    from neural_ensembles import NCLRegressor

    return _prepare_fit(NCLRegressor(random_state=0), **data)


def prepare_narrow_ncl(**data: Any) -> Work:
    from neural_ensembles import NCLRegressor

    return _prepare_fit(NCLRegressor(hidden=(32, 32), random_state=0), **data)


def prepare_histogram_boosting(**data: Any) -> Work:
    from sklearn.ensemble import HistGradientBoostingRegressor

    return _prepare_fit(HistGradientBoostingRegressor(random_state=0), **data)


def prepare_catboost(**data: Any) -> Work:
    from catboost import CatBoostRegressor

    model = CatBoostRegressor(thread_count=1, verbose=0, allow_writing_files=False)
    return _prepare_fit(model, **data)


MILLION_CASES = [
    Case(
        "million",
        "Friedman #1, 1,000,000 by 20",
        {"NCL": prepare_ncl, "histogram boosting": prepare_histogram_boosting},
        {"make_data": make_friedman, "row_count": 1_000_000},
    )
]
CAPACITY_CASES = [
    Case(
        "capacity",
        "robot arm, 20,000 by 8",
        {"NCL": prepare_ncl, "hidden=(32, 32)": prepare_narrow_ncl, "CatBoost": prepare_catboost},
        {"make_data": make_robot_arm, "row_count": 20_000},
    )
]
