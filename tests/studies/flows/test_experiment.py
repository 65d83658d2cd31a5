"""A flow study's cross-validation, its scenarios, and its findings."""

import warnings
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import mean_poisson_deviance

from neural_ensembles.preprocessing.drift import UnlikeTrainingWarning
from neural_ensembles.stats.intervals import Interval
from neural_ensembles.studies.flows.experiment import (
    cross_validate_flows,
    evaluate_scenario,
    fill_table,
    find_outliers,
    score_models,
)
from neural_ensembles.studies.flows.findings import describe_ratio, list_findings, tabulate_errors

PREDICTION_COLUMNS = ["ours", "no_networks", "gravity", "low", "high"]


@pytest.fixture(scope="module")
def run_study(fit_model):
    def cross_validate_table(table):
        model = fit_model(table)
        with warnings.catch_warnings(action="ignore", category=UnlikeTrainingWarning):
            filled = fill_table(model, table, {}, coverage=0.5)
        return cross_validate_flows(model, table, filled, "od.csv", [], 0.9, seed=0)

    return cross_validate_table


@pytest.fixture(scope="module")
def study(run_study, table):
    return run_study(table)


@pytest.mark.filterwarnings("ignore:Column 'per_km'")
def test_held_out_flow_does_not_leak_into_its_predictions(run_study, study, table):
    row = table["flow"].idxmax()
    changed = table.assign(flow=table["flow"].mask(table.index == row, 1))
    results = run_study(changed.assign(per_km=changed["flow"] / changed["distance"])).pairs
    assert results.loc[row, PREDICTION_COLUMNS].equals(study.pairs.loc[row, PREDICTION_COLUMNS])
    assert results["ours"].notna().equals(table["flow"].notna())
    assert not results["ours"].equals(study.pairs["ours"])


def test_deviances_match_scikit_learn(study):
    held_out, scores = study.held_out, score_models(study).set_index("model")
    for model, deviance in scores["deviance"].items():
        assert deviance == pytest.approx(mean_poisson_deviance(held_out["flow"], held_out[model]))


def get_findings(study, badge, scenario=None):
    findings = list_findings(study, scenario)
    return [f"{item.statement} {item.evidence}" for item in findings if item.badge == badge]


@pytest.mark.parametrize(
    ("baseline", "predict", "badges"),
    [
        ("gravity", lambda pairs: pairs["ours"] * 9, ["Better", "Better"]),
        ("gravity", lambda pairs: pairs["flow"] * 1.01 + 1, ["Worse", "Better"]),
        ("gravity", lambda pairs: pairs["ours"], ["Better", "Tie"]),
        ("constant", lambda pairs: pairs["ours"], ["Weak"]),
    ],
)
def test_first_findings_reflect_deviance_ratios(study, baseline, predict, badges):
    findings = list_findings(replace(study, pairs=study.pairs.assign(**{baseline: predict})))
    assert [finding.badge for finding in findings[: len(badges)]] == badges


def test_surprises_are_exactly_the_flows_outside_their_intervals(study):
    expected = study.pairs.query("flow < low | flow > high")
    assert len(expected) and find_outliers(study.held_out).sort_index().index.equals(expected.index)


def test_error_table_has_median_error_by_decade(study):
    errors, pairs = tabulate_errors(study).set_index("label"), study.held_out
    expected = pairs.query("100 <= ours < 1000").eval("abs(flow - ours)").median()
    assert float(errors.loc["100 to 1,000", "error"]) == pytest.approx(expected, rel=0.01)
    assert errors["pair_count"].sum() == len(pairs)


def test_findings_name_filled_file_and_widest_interval(study, table):
    imputed = study.pairs[table["flow"].isna()]
    widest = imputed.loc[imputed.eval("high - low").idxmax()]
    (finding,) = get_findings(study, "Filled")
    assert f"filled.csv: your table with {len(imputed)} missing flows" in finding
    assert f"Least sure: {widest['origin']} → {widest['destination']} (" in finding


def test_findings_warn_of_omitted_zeros_and_low_coverage(study):
    listed = study.pairs[(study.pairs["flow"] > 0) & (np.arange(len(study.pairs)) % 2 == 0)]
    assert "No flow is 0" in get_findings(replace(study, pairs=listed), "Check")[0]
    narrow = replace(study, pairs=study.pairs.eval("high = ours"))
    assert "too narrow" in get_findings(narrow, "Check")[0]
    assert get_findings(study, "Check") == []


def test_findings_warn_of_low_coverage_among_large_flows(study):
    pairs = study.pairs.assign(low=0, high=np.inf)
    pairs.loc[pairs.query("ours >= 1000").index[:20], "high"] = 0
    (check,) = get_findings(replace(study, pairs=pairs), "Check")
    assert "too narrow where the prediction is 1,000" in check


def test_ratio_within_chance_is_not_called_lower():
    assert describe_ratio(Interval(0.98, 0.96, 1.01)).startswith("not clearly different")
    assert describe_ratio(Interval(0.98, 0.96, 0.99)).startswith("2.0% lower")


def test_findings_and_filled_table_mark_unmeasured_region(run_study, make_flows):
    table = make_flows(region_count=8)[0]
    is_unmeasured = table.eval("origin == 3 | destination == 3")
    table["flow"] = table["flow"].mask(is_unmeasured | (table.index == 0))
    study = run_study(table)
    check = get_findings(study, "Check")[-1]
    assert "do not apply to 14 of 15 estimates" in check and "flow from '3' (7)" in check
    assert (study.pairs["caution"] != "").equals(is_unmeasured)
    assert study.imputed.index[-1] == 0


def test_unreachable_pairs_are_not_scored(run_study, make_flows):
    table = make_flows(region_count=8)[0]
    table.loc[:4, ["distance", "flow"]] = np.inf, 0
    assert run_study(table).pairs["ours"].isna().tolist() == [True] * 5 + [False] * 51


def test_unsupported_coverage_names_the_setting(run_study, make_flows):
    with pytest.raises(ValueError, match=r"study.coverage: .* need 19 .* are 15. Set it to 0.87"):
        run_study(make_flows(region_count=5)[0].eval("flow = flow + 1"))


def test_findings_warn_of_size_equal_to_total_flow(run_study, make_flows):
    table = make_flows(region_count=8)[0]
    table["origin_size"] = table.groupby("origin")["flow"].transform("sum")
    assert "total flow is given in 'origin_size'" in get_findings(run_study(table), "Check")[-1]


@pytest.fixture(scope="module")
def run_scenario(fit_model, table):
    rows = table.assign(year=2020)
    model = fit_model(rows)
    flows = model.fill(rows)["flow"]
    return lambda changes, keep=None: evaluate_scenario(
        model, rows, flows, pd.DataFrame(changes), keep
    )


@pytest.mark.parametrize("keep", [None, "origin"])
@pytest.mark.parametrize("layout", ["some pairs", "filled table", "regions"])
def test_scenario_file_equals_library_scenario(run_scenario, fit_model, table, layout, keep):
    model, is_changed = fit_model(table), table["origin"] == 3
    after = table.assign(origin_size=table["origin_size"].mask(is_changed, 2.5))
    changes = {
        "some pairs": after[is_changed][::-1]
        .rename(columns={"origin": "From"})
        .assign(distance=np.nan),
        "filled table": fill_table(model, after.assign(year=2020), {}, 0.9),
        "regions": {"Zone": ["03", "4"], "origin_size": [2.5, None]},
    }
    scenario = run_scenario(changes[layout], keep)
    assert scenario.row_counts == {"origin_size": 19}
    np.testing.assert_allclose(scenario.pairs["after"], model.scenario(table, after, keep=keep))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"origin": [0], "destination": [0], "distance": 1}, "'0' to '0' has 1 row, but 0 in"),
        ({"origin": [0, 0], "destination": 1, "distance": [1, 2]}, "has 2 rows, but 1 in"),
        ({"origin": [0], "destination": 1, "distnace": 1}, "Did you mean 'distance'"),
        ({"origin": [0], "destination": 1, "distance": -1}, "'distance' must hold finite"),
        ({"origin": [0], "destination": 1, "flow": 1}, "changes no distance"),
        ({"origin": [0], "destination": 1, "year": 2030}, "'year', for which the model has no"),
        ({"region": ["Oz"], "size": 1}, "has no region 'Oz'"),
    ],
)
def test_invalid_scenario_file_raises_specific_error(run_scenario, changes, message):
    with pytest.raises(ValueError, match=message):
        run_scenario(changes)


def test_scenario_findings_report_closure_and_extrapolation(run_scenario, study, table):
    pair = table.loc[table["flow"].idxmax()]
    changes = {"origin": [pair["origin"]], "destination": pair["destination"]}
    (finding,) = get_findings(study, "Scenario", run_scenario(changes | {"distance": np.inf}))
    assert f"rise by 0 in all, and fall by {pair['flow']:,.0f}." in finding
    (check,) = get_findings(study, "Check", run_scenario(changes | {"distance": 1e4}))
    assert "distance this high (1)" in check
