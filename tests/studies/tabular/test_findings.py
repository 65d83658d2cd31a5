import re
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from neural_ensembles.studies.tabular.findings import list_findings


def map_statements(assessment):
    return {finding.badge: finding.statement for finding in list_findings(assessment)}


def get_first_finding(assessment):
    """Return the first finding, apart from a baseline's win."""
    return next(finding for finding in list_findings(assessment) if finding.badge != "Beaten")


def test_classifier_findings_state_gain_columns_and_decision(buyers, load_table, run_study):
    _, assessment = run_study(*load_table(buyers, "buys"), miss_cost=5)
    positive, flagged = (assessment.test_rows[name] == "yes" for name in ("actual", "prediction"))
    false_negative_count = (positive & ~flagged).sum()
    assert f"misses {false_negative_count}." in map_statements(assessment)["Decision"]
    gain, columns, next_step, *_ = list_findings(assessment)
    assert "always answering" in gain.statement
    assert "strongest single column is 'score'" in columns.evidence
    assert "predictions.csv" in next_step.statement
    expected = f"Always answering 'no' is wrong about {positive.mean():.1%}"
    assert expected in map_statements(assessment)["Error"]
    cost = (5 * false_negative_count + (flagged & ~positive).sum()) / len(positive)
    assert assessment.get_score("cost").estimate == pytest.approx(cost)
    assert cost < min(5 * positive.mean(), 1 - positive.mean())


def test_reports_leakage_and_better_baseline(houses, load_table, run_study):
    _, assessment = run_study(*load_table(houses.assign(tax=houses["price"] * 0.07 + 3)), folds=4)
    assert map_statements(assessment)["Check"] == "'tax' alone all but gives the target away."
    trials = assessment.trials.copy()
    trials.loc[trials["method"] == "ncl", "score"] += 5
    first = list_findings(replace(assessment, trials=trials))[0]
    assert first.statement.startswith("A baseline did better: a linear model.")
    assert "use a linear model instead" in first.statement


def test_gain_shows_the_interval_that_decides_it(houses, load_table, run_study):
    _, assessment = run_study(*load_table(houses))
    scores, trials = assessment.scores.copy(), assessment.trials.copy()
    scores.loc[scores["metric"] == "gain", ["estimate", "low", "high"]] = 0.1, -0.1, 0.3
    trials["score"] = np.where(trials["method"] == "ncl", 30, 40)
    finding = list_findings(replace(assessment, scores=scores, trials=trials))[-1]
    assert finding.badge == "Ahead"
    assert "25.0% (95% interval 25.0% to 25.0%) in cross-validation" in finding.evidence
    assert "test rows" not in finding.evidence


def test_reports_weak_model_and_tie_for_noise_target(houses, load_table, run_study):
    _, assessment = run_study(*load_table(houses.drop(columns="price"), "noise"), folds=3)
    assert {"Weak", "Tie"} <= set(map_statements(assessment))


def test_reports_outlier_target_first(houses, load_table, run_study):
    houses.loc[0, "price"] = np.nan
    houses.loc[49, "price"] = 2_500_000
    _, assessment = run_study(*load_table(houses))
    assert "data row 50 (2,500,000)" in get_first_finding(assessment).statement
    assert assessment.metadata.row_count == len(houses) - 1


def test_reports_chance_level_for_new_entities_first(load_table, run_study):
    rng = np.random.default_rng(0)
    patients = pd.DataFrame({"patient": [f"p{n}" for n in range(60)], "sick": rng.random(60) < 0.5})
    visits = patients.loc[patients.index.repeat(6)].assign(pulse=rng.normal(size=360))
    _, assessment = run_study(*load_table(visits, "sick"))
    assert assessment.get_score("error_rate").estimate < 0.1
    assert assessment.get_score("new_entities_error_rate").contains(0.5)
    first = get_first_finding(assessment)
    assert first.statement.startswith("For a new 'patient'")
    assert "group=patient" in first.evidence


def test_reports_drift_over_test_period(houses, load_table, run_study):
    houses["price"] += 300 * (houses["id"] > 112)
    houses["sold"] = houses["id"]
    _, assessment = run_study(*load_table(houses, time="sold", ignore=["sold"]))
    evidence = " ".join(finding.evidence for finding in list_findings(assessment))
    early, late = re.search(r"time they held (\d+)%.* last, (\d+)%", evidence).groups()
    assert int(early) >= 75 > int(late) == 0
