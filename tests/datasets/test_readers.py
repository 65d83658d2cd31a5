import io

import numpy as np
import pandas as pd
import pytest
import rdata
from scipy.io import savemat

from neural_ensembles.datasets import readers
from neural_ensembles.datasets.catalog import get_bundled_path
from neural_ensembles.datasets.prepared import FLOW_COLUMNS
from neural_ensembles.datasets.readers import (
    CLUSTER_CENTERS,
    find_unused_columns,
    generate_simpleclass,
    prepare_classification_table,
    prepare_flow_table,
    prepare_regression_table,
    read_user_file,
)

COLUMN_NAMES = {"origin": "from", "flow": "Trips"}


@pytest.fixture
def flows():
    sizes = dict.fromkeys(["origin_size", "Destination_Size", "distance"], 5.0)
    return pd.DataFrame({"Trips": np.arange(30.0), "From": "a", "destination": 7} | sizes)


@pytest.fixture
def customers():
    return pd.DataFrame({"left": [0.0, 1, None] * 10, "id": range(30), "target": ["a", None] * 15})


def test_flow_table_keeps_zeros_and_drops_missing_flows(flows):
    flows.loc[3, "Trips"] = np.nan
    table = prepare_flow_table(flows, COLUMN_NAMES)
    assert tuple(table) == FLOW_COLUMNS
    assert table.flow.tolist() == [0, 1, 2, *range(4, 30)]
    assert set(table.destination) == {"7"}


@pytest.mark.parametrize(
    ("column", "value", "message"),
    [
        ("Trips", -1, "'Trips' must not be negative, but data row 5"),
        ("distance", "far", "finite numbers, but data row 5 has 'far'"),
        ("distance", np.inf, "finite numbers"),
        ("From", None, "'From' must have no missing values"),
    ],
)
def test_error_names_invalid_cell(flows, column, value, message):
    flows = flows.astype(object)
    flows.loc[4, column] = value
    with pytest.raises(ValueError, match=message):
        prepare_flow_table(flows, COLUMN_NAMES)


def test_misspelled_column_gets_suggestion(flows):
    with pytest.raises(ValueError, match=r"Did you mean 'Trips'.*columns\.flow"):
        prepare_flow_table(flows, COLUMN_NAMES | {"flow": "Trps"})


def test_target_is_last_and_features_are_unchanged(customers):
    table = prepare_classification_table(customers, "left", ["ID"])
    assert list(table) == ["target (feature)", "target"]
    assert table.target.tolist() == ["0", "1"] * 10
    assert table["target (feature)"].value_counts().to_dict() == {"a": 10}


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda table: table.assign(left=1), "constant"),
        (lambda table: table.head(9), "Only 6 rows"),
        (lambda table: table.assign(id=np.inf), "infinite"),
        (lambda table: table[["left"]], "No column is left"),
    ],
)
def test_unusable_table_is_rejected(customers, change, message):
    with pytest.raises(ValueError, match=message):
        prepare_classification_table(change(customers), "left")


def test_unused_columns_are_reported(customers):
    notes = "the bill was " + customers.id.astype(str)
    table = prepare_classification_table(customers.assign(note=notes), "left")
    assert find_unused_columns(table) == {"id": "identifier", "note": "free text"}


def test_durations_become_seconds(customers):
    table = prepare_classification_table(customers.assign(wait=pd.Timedelta(minutes=2)), "left")
    assert set(table.wait) == {120}


def test_entry_sets_read_options(tmp_path):
    (path := tmp_path / "t.txt").write_text("size:kind\n1,234:a\nND:b\n")
    entry = {"kind": "classification", "separator": ":", "missing": ["ND"], "decimal": ","}
    assert read_user_file(path, entry)["size"].fillna(0).tolist() == [1.234, 0]


def test_regression_table_has_a_numeric_target_and_rejects_text():
    table = pd.DataFrame({"Price": [-1.5, None, 2.25] * 10, "rooms": range(30)})
    prepared = prepare_regression_table(table, "price")
    assert prepared["target"].tolist() == [-1.5, 2.25] * 10
    assert prepared["rooms"].tolist() == [room for room in range(30) if room % 3 != 1]
    with pytest.raises(ValueError, match="'Price' must hold finite numbers, but data row 2 has"):
        prepare_regression_table(table.astype(object).fillna("ask"), "price")


@pytest.mark.parametrize(
    ("name", "line", "first_value", "target"),
    [
        ("wine", "2,14.23" + ",.28" * 12, 14.23, 2),
        ("cancer", "1000025,5,1,1,1,2,?,3,1,1,4", 5, "malignant"),
        ("glass", "7,1.52" + ",0.00" * 8 + ",3", 1.52, "window"),
        ("glass", "170,1.52" + ",0.00" * 8 + ",5", 1.52, "other"),
        ("thyroid", "0.73" + " 0" * 20 + " 3  ", 0.73, 3),
        ("crab", "rownames,sp,sex,index,FL,RW,CL,CW,BD\n9,O,F,9,8.1,6.7,16.1,19,7", 1, "F"),
    ],
)
def test_readers_drop_identifiers_and_parse_target(name, line, first_value, target):
    table = readers.READERS[name](f"{line}\n".encode())
    assert list(table) == list(pd.read_csv(get_bundled_path(name), nrows=0))
    assert (table.iloc[0, 0], table.target[0]) == (first_value, target)


@pytest.mark.parametrize("targets", [[[1, 0]], [[1, 0], [0, 1]]])
def test_ovarian_reader_transposes_inputs(targets):
    file = io.BytesIO()
    savemat(file, {"ovarianInputs": [[1, 2], [3, 4]], "ovarianTargets": targets})
    assert readers.read_ovarian(file.getvalue()).values.tolist() == [
        [1, 3, "cancer"],
        [2, 4, "normal"],
    ]


def test_simpleclass_has_four_disjoint_clusters():
    table = generate_simpleclass(rows=1000, seed=0)
    radius = np.hypot(
        *(table[["x1", "x2"]].to_numpy() - CLUSTER_CENTERS[table.target.astype(int) - 1]).T
    )
    assert radius.max() < 0.4001
    assert radius.mean() == pytest.approx(0.4 / 1.8, abs=0.015)
    assert table.target.value_counts().between(200, 300).all()
    assert table.equals(generate_simpleclass(rows=1000, seed=0))


def make_r_file(table, tmp_path):
    table = table.astype(dict.fromkeys(table.select_dtypes("str"), object))
    table.columns = table.columns.astype(object)
    rdata.write_rda(tmp_path / "table.rda", {"table": table})
    return (tmp_path / "table.rda").read_bytes()


def test_unlisted_pairs_are_zero_and_intrazonal_flows_become_sizes(tmp_path):
    moves = pd.DataFrame({"origin": [*"AABB"], "dest": [*"ABBC"], "count": [9.0, 2, 7, 1]})
    regions = pd.DataFrame({"id": [*"ABC"], "lon": [0.0, 90, 0], "lat": [0.0, 0, 90]})
    table = readers.read_swiss(make_r_file(moves, tmp_path), make_r_file(regions, tmp_path))
    assert (table.origin + table.destination).tolist() == ["AB", "AC", "BA", "BC", "CA", "CB"]
    assert table.flow.tolist() == [2, 0, 0, 1, 0, 0]
    assert table.destination_size.tolist() == [7, 0, 9, 0, 9, 7]
    np.testing.assert_allclose(table.distance, 10_007.6, atol=0.1)  # a quarter of the globe
