from itertools import product

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from neural_ensembles.papers.csen.conditions_report import build_conditions, build_traffic
from neural_ensembles.papers.csen.selection_analysis import (
    add_diversity_factor,
    compute_selection_gains,
    compute_traffic_differences,
    compute_traffic_errors,
)
from neural_ensembles.papers.results import RunResults
from neural_ensembles.pipeline.settings import load_defaults
from neural_ensembles.report.page import BulletList

POOL_DISAGREEMENTS = {"unlike_networks": 0.3, "bootstraps": 0.1, "one_unit": 0.2}
LEVELS = [("noise", "0.0"), ("noise", "0.3"), *(("pool", kind) for kind in POOL_DISAGREEMENTS)]


def simulate_conditions(effects, table_count=20):
    """Simulate CSEN's error as the whole pool's, plus noise and `effects` by level."""
    rng, rows = np.random.default_rng(0), []
    for table, (factor, level), method in product(range(table_count), LEVELS, ["bagging", "csen"]):
        effect = effects.get(level, 0) if method == "csen" else 0
        error = 0.1 + table / 100 + effect + rng.normal(0, 0.002)
        rows.append(
            (f"t{table}", factor, level, method, 0, error, 5, POOL_DISAGREEMENTS.get(level, 0.1))
        )
    names = "dataset factor level method repeat test_error size disagreement"
    return pd.DataFrame(rows, columns=names.split())


def simulate_traffic(rates):
    """Simulate 30 connections whose error rates are `rates` times a random difficulty."""
    rng = np.random.default_rng(0)
    sizes, difficulty = rng.integers(50, 500, 30), rng.uniform(0.5, 1.5, 30)
    return pd.concat(
        pd.DataFrame(
            {"rows": sizes, "errors": np.rint(sizes * rate * difficulty).astype(int)}
        ).assign(split=split, method=method, repeat=0, connection=[f"c{n}" for n in range(30)])
        for (split, method), rate in rates.items()
    )


def render_text(build_section, name, trials):
    [section] = build_section(RunResults(load_defaults(), {name: trials}))
    texts = [block.items if isinstance(block, BulletList) else [block] for block in section.blocks]
    return " ".join(text for items in texts for text in items if isinstance(text, str))


def test_simulated_gain_is_detected_and_interval_matches_scipy():
    trials = simulate_conditions({"unlike_networks": -0.02, "0.3": 0.01})
    rows = compute_selection_gains(add_diversity_factor(trials)).set_index("level")
    assert set(rows.index[rows["finding"] == "better"]) == {"unlike_networks", "most"}
    assert set(rows.index[rows["finding"] == "worse"]) == {"0.3"}
    errors = trials.query("level == '0.3'").pivot(columns="method", index="dataset")["test_error"]
    expected = stats.ttest_rel(errors["csen"], errors["bagging"]).confidence_interval(1 - 0.05 / 2)
    assert tuple(rows.loc["0.3", ["low", "high"]]) == pytest.approx(tuple(expected))


@pytest.mark.parametrize(
    ("effects", "expected"),
    [
        ({}, "CSEN is not shown to differ from the whole pool"),
        ({"one_unit": -0.02}, "lowers the error with networks of one unit"),
        ({"0.3": 0.02}, "raises the error with 30% wrong labels"),
    ],
)
def test_selection_conclusion_follows_trials(effects, expected):
    assert expected in render_text(
        build_conditions, "suite/conditions/trials", simulate_conditions(effects)
    )


def test_comparison_is_skipped_with_one_table():
    text = render_text(build_conditions, "suite/conditions/trials", simulate_conditions({}, 1))
    assert text == "This test was skipped: it needs two tables."


def test_more_rows_per_connection_narrow_only_random_split_interval():
    trials = simulate_traffic({("connections", "csen"): 0.4, ("random", "csen"): 0.1})
    scaled = trials.assign(rows=trials["rows"] * 10, errors=trials["errors"] * 10)
    before, after = (compute_traffic_errors(table).eval("high - low") for table in (trials, scaled))
    assert after[0] == pytest.approx(before[0])
    assert after[1] == pytest.approx(before[1] / 10**0.5, rel=0.05)
    totals = trials.query("split == 'connections'")[["errors", "rows"]].sum()
    assert compute_traffic_errors(trials)["error"][0] == pytest.approx(
        totals["errors"] / totals["rows"]
    )


@pytest.mark.parametrize(("rate", "finding"), [(0.2, "better"), (0.6, "worse")])
def test_traffic_conclusion_follows_trials(rate, finding):
    rates = {("connections", "bagging"): 0.4, ("connections", "csen"): rate}
    trials = simulate_traffic(rates | {("random", "bagging"): 0.1, ("random", "csen"): 0.1})
    difference = compute_traffic_differences(trials, "bagging")["difference"].item()
    assert difference == pytest.approx(rate - 0.4, abs=0.03)
    text = render_text(build_traffic, "traffic/tor/trials", trials)
    assert f"Against Bagging, on unseen connections. {finding.capitalize()}: CSEN." in text
