from itertools import product

import numpy as np
import pandas as pd
import pytest

from neural_ensembles.papers.ncl.lambda_report import (
    build_capacity,
    build_decomposition,
    build_estimator_lambda,
    build_fitted_protocol,
)
from neural_ensembles.papers.results import RunResults
from neural_ensembles.pipeline.installation import RESOURCES
from neural_ensembles.pipeline.settings import load_defaults


def render_text(build_section, tables):
    published = {"published/flows": pd.read_csv(RESOURCES / "published/flows.csv")}
    section, *_ = build_section(RunResults(load_defaults(), published | tables))
    return " ".join(block for block in section.blocks if isinstance(block, str))


def describe_searches(effect, fixed_lams=(0, 1)):
    """Simulate six searches that end at λ = -9, where the ARV differs by `effect`."""
    lams = pd.DataFrame({"source": ["fixed", "fixed", "evolved"], "lam": [*fixed_lams, -9]})
    searches = pd.DataFrame({"members": 3, "hidden": 2, "seed": range(6)})
    trials = lams.merge(searches, how="cross")
    noise = np.random.default_rng(0).normal(0, 1e-4, len(trials))
    trials = trials.assign(trial=0, train_arv=0.25 + effect * (trials["lam"] < 0) + noise)
    trace = searches.assign(generation=0, lam=-9, fitness=-0.24)
    tables = {"trials": trials, "fitted-trials": trials, "fitted-generations": trace}
    return render_text(
        build_fitted_protocol, {f"flows/austria/{name}": table for name, table in tables.items()}
    )


@pytest.mark.parametrize(("effect", "expected"), [(0.001, "is random drift"), (-0.01, "real gain")])
def test_negative_lambda_conclusion_follows_trials(effect, expected):
    assert expected in describe_searches(effect)


def test_skipped_comparison_is_reported():
    assert "was skipped" in describe_searches(0, fixed_lams=(0, 0.75))
    assert "was skipped" not in describe_searches(0)


def test_decomposition_reports_lambdas_from_trials():
    trials = pd.DataFrame({"lam": [-1, 0.25, 0.75], "test_arv": [0.3, 0.2, 0.25]})
    trials = trials.assign(test_member_arv=[0.31, 0.22, 6.25], test_member_variance=0.01)
    trials = trials.assign(source="grid", members=3, hidden=2, split=0)
    _, text, chart, _ = build_decomposition(
        RunResults(load_defaults(), {"flows/austria/splits": trials})
    )
    assert text == (
        "On austria, between λ = 0.25 and λ = 0.75, the members' test ARV goes from 0.220 to 6.250 "
        "(28.4 times) "
        "and their diversity from 0.020 to 6.000, while the ensemble's ARV goes from 0.200 to "
        "0.250. Its lowest, 0.200, is at λ = 0.25, picked with hindsight."
    )
    curves = {line.get_label(): list(line.get_ydata()) for line in chart._figure.axes[0].lines}
    assert curves["Members' error"] == [0.31, 0.22, 6.25]


@pytest.mark.parametrize(("gain", "expected"), [(0.005, "gain no more"), (0.2, "gain more")])
def test_estimator_conclusion_follows_trials(gain, expected):
    trials = pd.DataFrame(product(range(5), [0, 1], [0, 0.5]), columns=["dataset", "seed", "lam"])
    is_default = trials["lam"] > 0
    loss = (1 + 0.02 * trials["seed"]) * (1 - gain * is_default)
    tables = {"suite/estimators": trials.assign(is_default=is_default, test_loss=loss)}
    [text] = build_estimator_lambda(RunResults(load_defaults(), tables))
    assert expected in text and "moves it by 2.0%" in text


@pytest.mark.parametrize(
    ("table_count", "improved_size", "expected"),
    [(8, 1, "helps small members more"), (8, 8, "helps large members more"), (1, 1, "was skipped")],
)
def test_capacity_conclusion_follows_trials(table_count, improved_size, expected):
    trials = pd.DataFrame(
        product(range(table_count), [1, 8], [0, 1]), columns=["dataset", "hidden", "lam"]
    )
    error = 1 - 0.3 * trials["lam"] * (trials["hidden"] == improved_size)
    method = "lam_" + trials["lam"].astype(str)
    trials = trials.assign(repeat=0, method=method, validation_error=error, test_error=error)
    assert expected in render_text(build_capacity, {"suite/flows/capacity": trials})
