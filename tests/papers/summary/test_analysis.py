"""The sensitivity, comparison and replication tables, on simulated trials."""

import numpy as np
import pandas as pd
import pytest

from neural_ensembles.papers.claims import AnalysisConfig
from neural_ensembles.papers.ncl.analysis import evaluate_flow_claims
from neural_ensembles.papers.plan import make_analysis_config
from neural_ensembles.papers.summary.analysis import (
    compare_runs,
    main,
    note_reversals,
    read_verdicts,
    tabulate_comparisons,
    tabulate_sensitivity,
    tabulate_verdicts,
)
from neural_ensembles.pipeline.installation import RESOURCES
from neural_ensembles.pipeline.settings import load_defaults

FLOWS = pd.read_csv(RESOURCES / "published/flows.csv")
CONFIG = AnalysisConfig(**make_analysis_config(load_defaults()))


def evaluate_variations(baseline, varied, literal):
    verdicts = {
        ("flows", name): list(evaluate_flow_claims(trials, FLOWS, CONFIG))
        for name, trials in [("baseline", baseline), ("other", varied)]
    }
    table = tabulate_sensitivity(
        verdicts, {"other": {"change": "Another rule", "literal": literal}}
    )
    return verdicts["flows", "baseline"], table


def test_paired_shift_is_detected_when_both_verdicts_are_inconclusive(simulate_flow_trials):
    baseline = simulate_flow_trials(lambda *_: 0)
    is_single = baseline["source"] == "single_tuned"
    baseline["test_arv"] += is_single * np.where(baseline["split"] % 2, 0.05, -0.05)
    varied = baseline.assign(test_arv=baseline["test_arv"] + 0.008 * is_single)
    table = evaluate_variations(baseline, varied, False)[1].set_index(["rows", "claim"])
    row = table.loc["test", "ensemble_beats_single"]
    assert (row["verdict"], row["moved"], row["shift_finding"]) == ("inconclusive", False, "rises")
    assert row["shift"] == pytest.approx(0.008)
    assert set(table["shift_finding"].drop(row.name)) == {"equivalent"}


@pytest.mark.parametrize("literal", [True, False])
def test_only_literal_variation_that_reverses_a_verdict_adds_a_caveat(
    simulate_flow_trials, literal
):
    baseline = simulate_flow_trials(lambda source, lam, *_: -0.02 * (lam == 1))
    varied = simulate_flow_trials(lambda source, lam, *_: 0.2 * (lam == 1))
    verdicts, table = evaluate_variations(baseline, varied, literal)
    np.testing.assert_allclose(
        table["shift"], table.eval("estimate - baseline_estimate"), atol=1e-9
    )
    noted = tabulate_verdicts(note_reversals(verdict, table) for verdict in verdicts)
    reversed_rows = noted[noted["reversed_by"] == "other"]
    assert list(reversed_rows["claim"]) == ["lambda_1_never_best"] * 2 * literal
    for caveat in reversed_rows["caveat"]:
        assert caveat == "Another rule, which the text allows, makes it supported."


def test_comparisons_recover_simulated_differences(
    simulate_flow_trials, paper_effect, simulate_classifier_trials
):
    flows = simulate_flow_trials(paper_effect).query("members == 4 and hidden == 4")
    errors = simulate_classifier_trials(np.random.default_rng(0), 4000, bp=0.3, csen=0.1)
    errors["evaluations_to_best"] = errors["repeat"] + 100 * (errors["method"] == "csen")
    table = tabulate_comparisons({"austria": flows}, {"iris": errors}, CONFIG)
    rows = table[table["measure"].isin(["test_arv", "test_error", "evaluations_to_best"])]
    findings = rows.set_index(["topic", "method"])["finding"].to_dict()
    expected = {
        ("baselines", "single_tuned"): "worse",
        ("lambda", "evolved"): "better",
        ("lambda", "λ = 1"): "worse",
        ("grid", "λ = 0"): "equivalent",
        ("sign", "best_negative"): "better",
        ("methods", "bp"): "worse",
        ("methods", "csen"): "better",
        ("methods", "gasen"): "unclear",
        ("search", "csen"): "worse",
    }
    assert {key: findings[key] for key in expected} == expected
    np.testing.assert_allclose(
        table["difference"], table["mean"] - table["reference_mean"], atol=1e-12
    )


def test_plugin_method_can_be_the_reference(simulate_classifier_trials):
    errors = simulate_classifier_trials(np.random.default_rng(0), 4000, csen=0.1)
    errors["method"] = errors["method"].replace("csen", "mine")
    table = tabulate_comparisons({}, {"iris": errors}, CONFIG, "mine")
    assert set(table["reference"]) == {"mine"}
    assert list(table["finding"]) == ["worse"] * 4


def write_run(directory, timing="supported", **verdicts):
    directory.mkdir()
    keys = {"paper": "second", "scope": "table", "rows": "test", "statement": "A claim."}
    for name, claims in [("claims", verdicts), ("timing_claims", {"faster": timing})]:
        table = pd.DataFrame(claims.items(), columns=["claim", "verdict"]).assign(**keys)
        headlines = table.assign(dataset="all", headline=True)
        details = table.assign(dataset="iris", headline=False, verdict=directory.name)
        pd.concat([headlines, details]).to_csv(directory / f"{name}.csv", index=False)
    return directory


def test_verdict_replicates_only_if_every_run_tests_it_and_agrees(tmp_path, capsys):
    shared = {"same": "equivalent", "untested": "not tested"}
    directories = [
        write_run(tmp_path / "0", **shared, differs="supported", absent="supported"),
        write_run(tmp_path / "1", **shared, differs="supported", absent="supported"),
        write_run(tmp_path / "2", **shared, differs="inconclusive"),
    ]
    table = compare_runs({directory.name: read_verdicts(directory) for directory in directories})
    assert list(table["claim"][table["held"]]) == ["same", "faster"]
    assert table.set_index("claim").loc["absent", "2"] == "not tested"
    main([str(directory) for directory in directories])
    assert "2 of 5 headline verdicts held" in capsys.readouterr().out


def test_error_names_the_missing_run(tmp_path):
    with pytest.raises(SystemExit, match=r"absent.claims\.csv is missing"):
        main([str(write_run(tmp_path / "0", same="supported")), str(tmp_path / "absent")])
