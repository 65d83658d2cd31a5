"""The first paper's methods on the suite's tables."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import yaml

from neural_ensembles.datasets.catalog import get_bundled_path
from neural_ensembles.datasets.prepared import read_dataset
from neural_ensembles.papers.ncl.suite import NCLSuitePlan, compare_on_table, split_table
from neural_ensembles.papers.plan import make_ncl_suite_plan
from neural_ensembles.pipeline.installation import CONFIG_DIRECTORY
from neural_ensembles.pipeline.settings import resolve_settings
from neural_ensembles.utils.seeds import make_rng

SMALL_SETTINGS = {
    "flows": {"training": {"epochs": 256}},
    "suite": {"ncl": {"capacity_hidden": [1, 4]}},
}
PLAN = NCLSuitePlan.from_settings(**make_ncl_suite_plan(resolve_settings(SMALL_SETTINGS)))
CANADA = read_dataset(get_bundled_path("canada"))


def make_nonlinear_table(row_count):
    """Return a table that one logistic unit underfits, with missing values and a text column."""
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.random((row_count, 2)), columns=["a", "b"])
    target = np.maximum(table["a"], table["b"]) ** 2 + rng.normal(0, 0.02, row_count)
    incomplete = np.where(rng.random(row_count) < 0.2, np.nan, rng.random(row_count))
    return table.assign(incomplete=incomplete, kind=rng.choice([*"wxyz"], row_count), target=target)


@pytest.mark.parametrize(
    ("table", "target"), [(make_nonlinear_table(120), "target"), (CANADA, "flow")]
)
def test_changing_test_rows_affects_no_model_and_no_selected_lambda(table, target):
    test = split_table(table, PLAN, make_rng(0, "split", 0)).rows["test"]
    changed = table.copy()
    changed.loc[test, [target, table.select_dtypes("float").columns[0]]] *= 3
    before, after = (compare_on_table(variant, PLAN, 0, 0).methods for variant in (table, changed))
    assert after.drop(columns="test_error").equals(before.drop(columns="test_error"))
    assert (after["test_error"] != before["test_error"]).all()


def test_each_selected_lambda_minimises_its_criterion():
    scores = compare_on_table(make_nonlinear_table(120), PLAN, 0, 0)
    methods = scores.methods.set_index("method")
    fixed = methods.filter(like="lam_", axis=0)
    for name, candidates, rows in [
        ("best_fixed", fixed.loc[["lam_0", "lam_0.5", "lam_1"]], "train_error"),
        ("best_negative", fixed.loc[["lam_-4", "lam_-1"]], "train_error"),
        ("best_nonnegative", fixed.drop(["lam_-4", "lam_-1"]), "train_error"),
        ("validated", fixed, "validation_error"),
    ]:
        assert methods.loc[name].tolist() == candidates.loc[candidates[rows].idxmin()].tolist()
    resized = compare_on_table(make_nonlinear_table(120), replace(PLAN, hidden=1), 0, 0)
    assert resized.capacity.equals(scores.capacity)


def test_replication_settings_give_the_same_trials_for_verdicts():
    overrides = yaml.safe_load((CONFIG_DIRECTORY / "replicate.yaml").read_text(encoding="utf-8"))
    short = {"flows": {"training": {"epochs": 64}}}
    default, reduced = (
        compare_on_table(
            make_nonlinear_table(120),
            NCLSuitePlan.from_settings(**make_ncl_suite_plan(resolve_settings(settings))),
            0,
            0,
        )
        for settings in (short, overrides | short)
    )
    assert reduced.methods.equals(default.methods)
    sizes = default.capacity["hidden"]
    expected = default.capacity[sizes.isin([sizes.min(), sizes.max()])].query("lam <= 0.5")
    assert reduced.capacity.equals(expected.reset_index(drop=True))


def test_lambda_reduces_error_of_underfitting_members():
    errors = compare_on_table(make_nonlinear_table(800), PLAN, 0, 0).capacity.query("hidden == 1")
    errors = errors.set_index("lam")["test_error"]
    assert errors[1] < 0.6 * errors[0]


def test_duplicate_rows_share_a_part():
    table = pd.concat([make_nonlinear_table(60)] * 3, ignore_index=True)
    table["target"] += np.random.default_rng(1).normal(0, 0.1, 180)
    parts = split_table(table, PLAN, np.random.default_rng(0)).rows.values()
    assert sum(len(set(rows % 60)) for rows in parts) == 60


def test_reverse_pairs_share_a_part_and_zero_flows_are_dropped():
    table = CANADA.assign(flow=CANADA["flow"].mask(CANADA.index % 9 == 0, 0))
    split = split_table(table, PLAN, np.random.default_rng(0))
    assert len(split.X) == 80
    pairs = split.table[["origin", "destination"]].apply(frozenset, axis=1)
    assert sum(pairs.iloc[rows].nunique() for rows in split.rows.values()) == pairs.nunique()


def test_row_and_update_limits_apply_unless_null():
    plan = replace(PLAN, most_training_rows=100, most_updates=100 * 5 * 200)
    rows = split_table(make_nonlinear_table(1000), plan, np.random.default_rng(0)).rows
    assert [len(part) for part in rows.values()] == [100, 50, 850]
    assert [plan.compute_epoch_count(100, inputs) for inputs in (1, 3, 500)] == [256, 192, 128]
    unlimited = replace(plan, most_training_rows=None, most_updates=None)
    assert unlimited.compute_split_fractions(1000) == [0.5, 0.25, 0.25]
    assert unlimited.compute_epoch_count(10**6, 500) == 256
