"""CSEN's threshold, pools trained by NCL, and network traffic."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from neural_ensembles.datasets.catalog import get_bundled_path
from neural_ensembles.datasets.prepared import read_dataset
from neural_ensembles.datasets.readers import read_tor
from neural_ensembles.methods.registry import BAGGING, CSEN, TRAFFIC_METHODS
from neural_ensembles.papers.csen.experiment import (
    ClassTable,
    SelectionProtocol,
    compare_classifiers,
)
from neural_ensembles.papers.csen.extensions import NCLSettings, PoolExperiment, compare_on_traffic
from neural_ensembles.pipeline.settings import load_defaults, resolve_settings

SETTINGS = load_defaults()["extensions"]
GLASS = read_dataset(get_bundled_path("glass"))
PROTOCOL = replace(
    SelectionProtocol(**load_defaults()["selection"]["protocol"]), members=5, evaluations=200
)


def make_experiment(table):
    return PoolExperiment(table, PROTOCOL, NCLSettings(**SETTINGS["ncl"]), 1, 0)


def test_csen_and_bagging_match_the_main_experiment():
    scores = ["test_error", "size"]
    expected = compare_classifiers(GLASS, PROTOCOL, [BAGGING, CSEN], [1], 0)[0][scores].to_numpy()
    experiment = make_experiment(GLASS)
    methods = pd.DataFrame(experiment.compare_classifiers(include_sklearn=True)).set_index("method")
    np.testing.assert_array_equal(methods.loc[["bagging", "csen"], scores], expected)
    assert methods["test_error"].max() < 0.2
    thresholds = pd.DataFrame(experiment.compare_thresholds([0]))
    np.testing.assert_array_equal(thresholds.query("choice == 'fixed'")[scores], expected)
    curve = pd.DataFrame(experiment.compare_sizes()).query("pool == 'bagged'")
    np.testing.assert_array_equal(curve[scores].iloc[-1], expected[0])


def test_changing_test_rows_does_not_affect_ncl_pool():
    changed = GLASS.copy()
    changed.loc[ClassTable(GLASS, PROTOCOL).draw_split(0, 1).test, changed.columns[:-1]] *= -50
    before, after = (make_experiment(table).ncl.networks.values for table in (GLASS, changed))
    np.testing.assert_array_equal(before, after)


def make_traffic_table(connection_count=60, flow_count=8):
    """Return flows whose features identify their connection, which has a random class."""
    rng = np.random.default_rng(0)
    centres = rng.normal(size=(connection_count, 12)).repeat(flow_count, axis=0)
    return (
        pd.DataFrame(centres + rng.normal(0, 0.01, centres.shape))
        .add_prefix("x")
        .assign(
            connection=[f"c{n}" for n in np.arange(connection_count).repeat(flow_count)],
            target=rng.choice(["chat", "mail"], connection_count).repeat(flow_count),
        )
    )


@pytest.mark.parametrize("method", ["csen", "selective_classifier", "gradient_boosting"])
def test_only_random_split_leaks_connections(method):
    table, methods = make_traffic_table(), [TRAFFIC_METHODS[method]]
    grouped = compare_on_traffic(table, PROTOCOL, methods, "connections", 2, 0, 0)
    assert grouped["connection"].is_unique
    assert grouped["rows"].sum() == len(table)
    assert grouped["errors"].sum() / len(table) > 0.3
    mixed = compare_on_traffic(table, PROTOCOL, methods, "random", 4, 0, 0)
    assert mixed["rows"].sum() == len(table) / 4
    assert mixed["errors"].sum() / mixed["rows"].sum() < 0.1


def test_tor_reader_merges_directions_and_drops_addresses():
    table = read_tor(
        b"Source IP, Source Port, Destination IP, Destination Port, Protocol,"
        b" Flow Duration, Idle Min,label\n"
        b"192.0.2.1,5000,192.0.2.9,443,6,10,1,MAIL\n"
        b"192.0.2.9,443,192.0.2.1,5000,6,20,2,MAIL\n"
        b"192.0.2.1,5001,192.0.2.9,443,6,30,3,CHAT\n"
    )
    assert list(table) == ["Flow Duration", "Idle Min", "connection", "target"]
    assert list(table["connection"]) == ["c1", "c1", "c2"]


def test_traffic_is_rejected_as_a_selection_dataset():
    with pytest.raises(ValueError, match="must be split by connection"):
        resolve_settings({"selection": {"datasets": ["tor"]}})
