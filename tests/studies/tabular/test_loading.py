import re
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest

from neural_ensembles.studies.tabular.dataset import describe_table
from neural_ensembles.studies.tabular.loading import check_coverage, find_entity_column, read_study


@pytest.mark.parametrize(
    ("values", "requested_task", "expected_task", "first_target"),
    [
        (np.arange(120) * 1.5, None, "regression", 0.0),
        (np.arange(120) % 11, None, "regression", 0.0),
        (np.arange(120) % 3, None, "classification", 0),
        ([0] * 100 + [1] * 17 + [2] * 3, None, "regression", 0.0),
        ([0] * 20 + [1] * 45 + [2] * 35 + [3] * 16 + [4] * 4, None, "regression", 0.0),
        ([0] * 60 + [1] * 5 + [2] * 51 + [3] * 4, None, "classification", 0),
        (np.arange(120) % 3, "regression", "regression", 0.0),
        (np.arange(120) % 3 / 2, None, "regression", 0.0),
        (np.arange(120) % 3 / 2, "classification", "classification", "0"),
        (["yes", "no"] * 60, None, "classification", "yes"),
        (["007", "010"] * 60, None, "classification", "007"),
        ([True, False, None] * 40, None, "classification", True),
        ([f"1:{i % 60:02}:00" for i in range(120)], None, "regression", 3600.0),
    ],
)
def test_infers_task_unless_set(
    houses, load_table, values, requested_task, expected_task, first_target
):
    study, metadata = load_table(houses.assign(price=values), task=requested_task)
    assert metadata.task == expected_task
    assert study.is_classification == (expected_task == "classification")
    actual = study.y.tolist()[0]
    assert (actual, type(actual)) == (first_target, type(first_target))


def test_excludes_and_reports_ignored_columns(houses, load_table):
    houses.loc[::10, "price"] = np.nan
    houses = houses.assign(blank=None).astype({"noise": object})
    houses.loc[3, "noise"] = "ask Jo"
    study, metadata = load_table(houses, "PRICE", ignore=["Noise"], group="agent")
    assert list(study.features) == ["area", "town", "sold"]
    assert (metadata.target, metadata.row_count) == ("price", 108)
    assert metadata.missing_target_count == 12
    assert study.y.tolist() == houses["price"].dropna().tolist()
    text = " ".join(line for line in describe_table(metadata) if line.startswith("Left out"))
    assert all(repr(name) in text for name in ("id", "noise", "agent", "blank"))


def test_parquet_and_csv_give_equal_keys(houses, load_table, tmp_path):
    typed = houses.assign(sold=houses["sold"].dt.date, price=houses["price"].map(str).map(Decimal))
    typed.to_parquet(tmp_path / "table.parquet")
    study, _ = read_study(tmp_path / "table.parquet", "price", time="sold")
    pd.testing.assert_frame_equal(study.keys, load_table(houses, time="sold")[0].keys)


@pytest.mark.parametrize(
    ("columns", "options", "message"),
    [
        ({}, {"target": "prise"}, "Did you mean 'price'?"),
        ({}, {"ignore": ["nois"]}, "Did you mean 'noise'?"),
        ({}, {"ignore": ["price"]}, "target='price' cannot also be in `ignore`"),
        ({}, {"ignore": ["id", "area", "town", "noise", "agent", "sold"]}, "No column is left"),
        ({}, {"ignore": ["area", "town", "noise", "agent", "sold"]}, "'id' is ignored"),
        ({}, {"target": "sold"}, "target='sold' contains dates"),
        ({}, {"target": "town", "task": "regression"}, "'town' is not a number in data row 1"),
        ({}, {"task": "classification"}, "Is it an identifier or a number?"),
        ({}, {"time": "town"}, "whose order is unknown"),
        ({"price": 5}, {}, "constant (always '5')"),
        ({"price": [1, 2, 3] + [None] * 117}, {}, "Too few rows: 3 have"),
        ({"price": [1.5, np.inf, *range(118)]}, {}, "infinite or too large in data row 2"),
        ({"area": [1.5, -np.inf, *range(118)]}, {}, "'area' holds infinity"),
        ({"agent": [None, *range(119)]}, {"group": "agent"}, "Every row needs its group"),
        ({}, {"weight": "noise"}, "'noise' is negative in data row"),
        ({}, {"exposure": "town"}, "`exposure` requires numbers"),
        ({}, {"exposure": "price"}, "cannot also be in `exposure`"),
        ({}, {"monotonic_cst": {"area": 1}, "ignore": ["area"]}, "'area' must be a feature"),
    ],
)
def test_rejects_invalid_table(houses, load_table, columns, options, message):
    with pytest.raises(ValueError, match=re.escape(message)):
        load_table(houses.assign(**columns), **options)


def test_coverage_requires_enough_calibration_rows(houses, load_table):
    training = load_table(houses)[0][np.arange(96)]
    check_coverage(0.97, training)
    with pytest.raises(ValueError, match=r"0.98 requires 99 .* are 96. Set it to 0.97 at most"):
        check_coverage(0.98, training)
    with pytest.raises(ValueError, match="requires 39 calibration rows"):
        check_coverage(0.95, load_table(houses, time="sold")[0][np.arange(96)])


def test_keeps_warning_of_assumed_encoding(houses, tmp_path):
    houses.to_csv(tmp_path / "houses.csv", index=False, encoding="cp1252")
    [message] = read_study(tmp_path / "houses.csv", "price")[1].reading_warnings
    assert "encoding" in message


def test_keeps_outlier_targets(houses, load_table):
    houses.loc[49, "price"] = 2_500_000
    study, metadata = load_table(houses)
    assert study.y.tolist() == houses["price"].tolist()
    assert metadata.outliers["row"].tolist() == [50]


@pytest.mark.parametrize("name", ["self", "row", "target", "class"])
def test_accepts_any_target_name(houses, load_table, name):
    study, _ = load_table(houses.rename(columns={"price": name}), name)
    assert study.y.tolist() == houses["price"].tolist()


@pytest.mark.parametrize("name", ["patient_id", "nr", "x"])
@pytest.mark.parametrize(
    "convert_id", [int, float, "p{}".format, lambda day: pd.Timestamp(day, unit="D")]
)
def test_detects_entity_of_any_name_and_type(draw_visits, name, convert_id):
    person, outcome = draw_visits(np.random.default_rng(0))
    table = pd.DataFrame({"week": np.tile(range(4), 100), name: person.map(convert_id)})
    assert find_entity_column(table, table, outcome, is_classification=False) == name
    assert find_entity_column(table, table, outcome > 0, is_classification=True) == name


@pytest.mark.parametrize("seed", range(5))
def test_measurements_and_categories_are_not_entities(draw_visits, seed):
    rng = np.random.default_rng(seed)
    age, region = rng.integers(18, 90, 400), rng.integers(12, size=400)
    table = pd.DataFrame(
        {"customer_age": age, "region": region.astype(str), "batch": draw_visits(rng)[0]}
    )
    outcome = pd.Series(age / 20 + rng.normal(size=12)[region] + rng.normal(0, 0.5, 400))
    assert find_entity_column(table, table, outcome, is_classification=False) is None


@pytest.mark.parametrize("entity_count", [10, 40, 600])
def test_detects_entity_that_other_columns_identify(entity_count):
    """The IDs are sorted by class, and the entities differ widely in size."""
    rng = np.random.default_rng(0)
    sizes = 2 + rng.multinomial(3000, rng.dirichlet(np.full(entity_count, 2)))
    ids = np.arange(entity_count).repeat(sizes)
    measurements = rng.normal(size=(entity_count, 5))[ids] + rng.normal(0, 0.1, (len(ids), 5))
    table = pd.DataFrame(measurements).add_prefix("x").assign(weight=ids)
    labels = pd.Series(3 * ids // entity_count)
    assert find_entity_column(table, table, labels, is_classification=True) == "weight"
