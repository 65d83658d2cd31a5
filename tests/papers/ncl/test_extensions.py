"""`FlowRegressor` and the other strategies for λ, on the first paper's splits."""

import pytest

from neural_ensembles.datasets.catalog import get_bundled_path
from neural_ensembles.datasets.prepared import read_dataset
from neural_ensembles.ensembles.online_ncl import OnlineNCL
from neural_ensembles.papers.ncl.experiment import split_flows
from neural_ensembles.papers.ncl.extensions import LamPlan, compare_flow_models, compare_lams
from neural_ensembles.pipeline.settings import load_defaults

SETTINGS = load_defaults()["extensions"]
CANADA = read_dataset(get_bundled_path("canada"))


def run_flow_models(table):
    return compare_flow_models(table, SETTINGS["regions"]["model"], 0, 0).query("split == 'random'")


def run_lambda_strategies(table):
    plan = LamPlan(**SETTINGS["lams"] | {"generations": 1})
    return compare_lams(split_flows(table, 0, 0), plan, OnlineNCL(3, 3, epochs=128), 0)


@pytest.mark.parametrize("experiment", [run_flow_models, run_lambda_strategies])
def test_changing_test_rows_affects_no_flow_model(experiment):
    changed = CANADA.copy()
    changed.loc[split_flows(CANADA, 0, 0).rows["test"], ["flow", "distance"]] *= 3
    before, after = experiment(CANADA), experiment(changed)
    assert before["validation_arv"].equals(after["validation_arv"])
    assert (before["test_arv"] != after["test_arv"]).all()


def test_training_count_includes_every_search_evaluation():
    cost = run_lambda_strategies(CANADA).groupby("method")["trainings"].max()
    assert cost["steered"] == 1
    assert cost["evolved"] == cost["pairwise"] == (4 + 8) * SETTINGS["lams"]["trials"] + 1
