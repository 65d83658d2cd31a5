import numpy as np
import pandas as pd
import pytest

from neural_ensembles.studies.tabular.cross_validation import Trainer, compare_methods
from neural_ensembles.studies.tabular.dataset import (
    Study,
    get_test_fold,
    list_comparison_folds,
    plan_splits,
)
from neural_ensembles.studies.tabular.evaluation import SelectedMethod, finalize_study
from neural_ensembles.studies.tabular.loading import read_study
from neural_ensembles.studies.tabular.objective import resolve_objective

SMALL_NETWORKS = {"hidden": [8], "epochs": 100, "members": 2, "learning_rate": 0.02}


@pytest.fixture
def houses():
    """The price increases by 2 per unit of area, and by 60 in Bath."""
    rng, row_count = np.random.default_rng(0), 120
    area = rng.uniform(30, 200, row_count).round(1)
    town = rng.choice(["Bath", "Köln", "York"], row_count)
    start = pd.Timestamp("2020-01-01")
    return pd.DataFrame(
        {
            "id": np.arange(1, row_count + 1),
            "area": area,
            "town": town,
            "noise": rng.normal(size=row_count).round(2),
            "agent": rng.integers(12, size=row_count),
            "sold": start + pd.to_timedelta(rng.integers(60, size=row_count), "D"),
            "price": (2 * area + 60 * (town == "Bath") + rng.normal(0, 25, row_count)).round(1),
        }
    )


@pytest.fixture
def buyers():
    """One row in six buys, with a probability that is logistic in `score`."""
    rng, row_count = np.random.default_rng(0), 900
    score = rng.normal(size=row_count).round(2)
    buys = rng.random(row_count) < 1 / (1 + np.exp(2.4 - 1.8 * score))
    noise = rng.normal(size=row_count).round(2)
    return pd.DataFrame({"score": score, "noise": noise, "buys": np.where(buys, "yes", "no")})


@pytest.fixture
def policies():
    """Claims are Poisson, with a yearly rate of 0.1 in zone 0 and 0.6 in zone 1."""
    rng, row_count = np.random.default_rng(0), 1500
    zone, years = rng.integers(2, size=row_count), rng.uniform(0.1, 2, row_count).round(2)
    years[:7] = 0
    claims = rng.poisson((0.1 + 0.5 * zone) * years)
    return pd.DataFrame({"zone": zone, "years": years, "claims": claims})


@pytest.fixture
def sales():
    """Twenty weeks of daily sales in 12 stores, with a level for each store and a weekly season."""
    rng = np.random.default_rng(0)
    days = pd.date_range("2024-01-01", periods=140)
    table = pd.MultiIndex.from_product([range(12), days], names=["store", "day"]).to_frame(False)
    levels = rng.uniform(50, 500, 12)[table["store"]]
    means = levels * np.where(table["day"].dt.day_of_week < 5, 1, 2)
    return table.assign(store="s" + table["store"].astype(str), sales=rng.poisson(means))


@pytest.fixture
def draw_visits():
    """Draw four rows for each of 100 people: their IDs, and an outcome with a random effect."""

    def draw_visits(rng):
        person = rng.permutation(9000)[:100].repeat(4)
        outcome = rng.normal(size=100).repeat(4) + rng.normal(0, 0.3, 400)
        return pd.Series(person), pd.Series(outcome)

    return draw_visits


@pytest.fixture
def load_table(tmp_path):
    """Write a table as CSV, and return its study and metadata."""

    def load_table(table, target="price", **options):
        table.to_csv(tmp_path / "table.csv", index=False)
        return read_study(tmp_path / "table.csv", target, **options)

    return load_table


@pytest.fixture
def replace_targets():
    def replace_targets(study, rows, targets):
        keys = study.keys.copy()
        keys.loc[rows, "target"] = targets
        return Study(study.features.copy(), keys)

    return replace_targets


@pytest.fixture
def select_method():
    def select_method(study, folds=2, rows=5000, trainer_options=None, **objective_options):
        roles = plan_splits(study, test_share=0.2, folds=folds, repeats=1, rows=rows, seed=0)
        objective = resolve_objective(study, get_test_fold(roles).training, **objective_options)
        trainer = Trainer(objective, 0, networks=SMALL_NETWORKS, **trainer_options or {})
        comparison = compare_methods(study, list_comparison_folds(roles), trainer)
        return SelectedMethod(study, roles, comparison, trainer)

    return select_method


@pytest.fixture
def run_study(select_method):
    """Run a whole study with small networks, and return its model and assessment."""

    def run_study(study, metadata, **options):
        return finalize_study(select_method(study, **options), metadata)

    return run_study
