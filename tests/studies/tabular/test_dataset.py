import numpy as np
import pandas as pd
import pytest

from neural_ensembles.preprocessing.preprocessor import Preprocessor
from neural_ensembles.studies.tabular.dataset import (
    get_test_fold,
    list_comparison_folds,
    make_entity_folds,
    plan_splits,
)

SPLIT_SETTINGS = {"test_share": 0.2, "folds": 5, "repeats": 2, "rows": 5000, "seed": 0}


def list_splits(study, **overrides):
    """Return the training and scored indices of the test split, then of each fold."""
    roles = plan_splits(study, **SPLIT_SETTINGS | overrides)
    folds = get_test_fold(roles), *list_comparison_folds(roles)
    return [(fold.training, fold.scored) for fold in folds]


def test_column_types_are_equal_in_every_split(houses, load_table):
    houses["street"] = [f"street{row // 2}" for row in range(120)]  # mostly unique in a subset
    study, _ = load_table(houses)
    kinds = Preprocessor.fit(study.features).kinds
    assert kinds["street"] == "category"
    for rows in [np.arange(0, 120, 2), *(training for training, _ in list_splits(study))]:
        assert Preprocessor.fit(study[rows].features).kinds == kinds


def test_rejects_too_few_groups(houses, load_table):
    with pytest.raises(ValueError, match="the group column has too few distinct values"):
        list_splits(load_table(houses, group="town")[0])


def test_rejects_training_set_with_one_class(houses, load_table):
    study, _ = load_table(houses.assign(price=["rare"] + ["common"] * 119))
    with pytest.raises(ValueError, match="would contain only the class 'common'"):
        list_splits(study)


def test_folds_exclude_test_rows(houses, load_table):
    (non_test, test), *folds = list_splits(load_table(houses)[0])
    assert (len(test), len(folds)) == (24, 10)
    assert all(sorted([*training, *scored]) == non_test.tolist() for training, scored in folds)
    assert sorted(np.concatenate([scored for _, scored in folds[:5]])) == non_test.tolist()


def test_splits_keep_groups_together(houses, load_table):
    agents = houses["agent"].to_numpy()
    for training, scored in list_splits(load_table(houses, group="agent")[0]):
        assert set(agents[training]).isdisjoint(agents[scored])


@pytest.mark.parametrize("day_count", [7, 60])
def test_training_rows_precede_scored_rows(houses, load_table, day_count):
    days = pd.to_timedelta(houses["id"] * 11 % day_count, "D")
    houses["sold"] = pd.Timestamp("2020-01-01") + days
    study, _ = load_table(houses, time="sold", ignore=["sold"])
    assert "sold" not in study.features
    for training, scored in list_splits(study):
        assert houses["sold"][training].max() < houses["sold"][scored].min()


@pytest.mark.parametrize("options", [{}, {"time": "sold"}, {"group": "agent"}])
def test_sample_of_large_table_spans_groups_and_times(houses, load_table, options):
    houses["sold"] = houses["id"] // 10
    (non_test, _), *folds = list_splits(load_table(houses, **options)[0], rows=48, repeats=1)
    sample = np.concatenate(folds[-1])
    assert len(sample) == 48 < len(non_test)
    assert houses["sold"][sample].nunique() >= 9


def test_sample_grows_for_minority_class(buyers, load_table):
    _, (training, scored), *_ = list_splits(load_table(buyers, "buys")[0], rows=100)
    assert (buyers["buys"][[*training, *scored]] == "yes").sum() == pytest.approx(100, abs=2)


def test_duplicate_rows_share_every_split(houses, load_table):
    study, metadata = load_table(pd.concat([houses, houses[:40], houses[:10]]).drop(columns="id"))
    assert (metadata.duplicate_count, metadata.entity) == (50, None)
    roles = plan_splits(study, **SPLIT_SETTINGS)
    np.testing.assert_array_equal(roles[120:], pd.concat([roles[:40], roles[:10]]))


@pytest.mark.parametrize("options", [{}, {"time": "week"}])
def test_entity_folds_train_on_no_scored_entity_or_test_row(draw_visits, load_table, options):
    person, outcome = draw_visits(np.random.default_rng(0))
    table = pd.DataFrame({"person": person, "week": np.arange(400) * 7 % 40, "price": outcome})
    study, metadata = load_table(table, ignore=["person"], **options)
    assert (metadata.entity, metadata.entity_count) == ("person", 100)
    test_fold = get_test_fold(plan_splits(study, **SPLIT_SETTINGS))
    folds = make_entity_folds(study, test_fold, 0)
    assert sum(len(fold.scored) for fold in folds) == (80 if options else 400)
    for fold in folds:
        assert set(person[fold.training]).isdisjoint(person[fold.scored])
        assert set(fold.training).isdisjoint(test_fold.scored)


@pytest.mark.parametrize("seed", range(5))
def test_grouped_test_rows_are_stratified(load_table, seed):
    """Eight of 60 groups hold the rare class, in unequal numbers and never in their last row."""
    groups, positions = np.divmod(np.arange(1200), 20)
    table = pd.DataFrame(
        {"group": groups, "x": positions, "price": (groups < 8) & (positions < 2 * groups + 2)}
    )
    (_, test), *_ = list_splits(load_table(table, group="group")[0], seed=seed)
    assert table["price"][test].sum() / table["price"].sum() == pytest.approx(0.2, abs=0.05)


def test_sample_of_panel_keeps_whole_series(sales, load_table):
    study, _ = load_table(sales, "sales", time="day", series=["store"])
    *_, last_fold = list_splits(study, rows=400)
    assert sales["store"][np.concatenate(last_fold)].value_counts().tolist() == [112] * 4
