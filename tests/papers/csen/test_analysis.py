"""The second paper's verdicts, on simulated trials with known effects."""

import numpy as np
import pandas as pd
import pytest

from neural_ensembles.papers.claims import AnalysisConfig
from neural_ensembles.papers.csen.analysis import (
    evaluate_selection_claims,
    evaluate_selection_suite_claims,
)
from neural_ensembles.papers.plan import make_analysis_config
from neural_ensembles.papers.summary.analysis import (
    tabulate_verdicts,
)
from neural_ensembles.pipeline.installation import RESOURCES
from neural_ensembles.pipeline.settings import load_defaults

SELECTION = pd.read_csv(RESOURCES / "published/selection.csv")
CONFIG = AnalysisConfig(**make_analysis_config(load_defaults()))
DATASETS = list(SELECTION["dataset"].unique())
REAL_DATASETS = [name for name in DATASETS if name != "simpleclass"]
METHODS = ["bp", "bagging", "adaboost", "gasen", "csen"]


def tabulate_claims(config=CONFIG, **evidence):
    table = tabulate_verdicts(evaluate_selection_claims(evidence, SELECTION, config))
    return table.set_index(["claim", "dataset"]).sort_index()


def test_equal_classifiers_rarely_support_any_claim(simulate_classifier_trials):
    rng = np.random.default_rng(0)
    runs = [
        tabulate_claims(error={name: simulate_classifier_trials(rng) for name in REAL_DATASETS[:2]})
        for _ in range(40)
    ]
    supported = [run["verdict"][run["headline"]].eq("supported").any() for run in runs]
    assert np.mean(supported) <= 0.05


@pytest.mark.parametrize(("csen", "verdict"), [(0.1, "supported"), (0.3, "contradicted")])
def test_true_difference_is_detected_overall_and_on_each_claimed_dataset(
    simulate_classifier_trials, csen, verdict
):
    trials = simulate_classifier_trials(np.random.default_rng(0), 4000, csen=csen)
    table = tabulate_claims(error=dict.fromkeys(DATASETS, trials)).drop("adaboost_fails")
    unclaimed = table[~table["claimed"]]
    assert list(unclaimed.index) == [
        ("csen_beats_adaboost", "simpleclass"),
        ("csen_beats_adaboost", "wine"),
        ("csen_beats_bagging", "glass"),
    ]
    assert set(unclaimed["verdict"]) == {"not tested"}
    real = table[table["claimed"]].drop("simpleclass", level="dataset")
    assert set(real["verdict"]) == {verdict}
    assert list(real.index[real["headline"]].unique("dataset")) == ["all"]


def test_synthetic_dataset_affects_no_verdict(simulate_classifier_trials):
    rng = np.random.default_rng(0)
    real = {name: simulate_classifier_trials(rng) for name in REAL_DATASETS}
    table = tabulate_claims(error=real | {"simpleclass": simulate_classifier_trials(rng, bp=0.9)})
    assert table.equals(tabulate_claims(error=real))
    assert set(table.xs("simpleclass", level="dataset")["verdict"]) == {"not tested"}


def test_inconclusive_verdict_reports_interval_and_detectable_effect(simulate_classifier_trials):
    trials = simulate_classifier_trials(np.random.default_rng(0), 100)
    row = tabulate_claims(error={"iris": trials}).loc["csen_beats_bp", "all"]
    assert row["verdict"] == "inconclusive"
    assert row["published"] == pytest.approx(0.06 - 0.0283)
    assert row["published_excluded"] == (row["high"] < row["published"])
    assert row["detectable"] > row["high"] - row["estimate"]
    for column in ("estimate", "high", "published", "detectable"):
        assert f"{abs(row[column]):.4f}" in row["reason"]


@pytest.mark.parametrize(("error", "verdict"), [(0.44, "supported"), (0.08, "contradicted")])
def test_adaboost_failure_requires_large_difference_from_bagging(
    simulate_classifier_trials, error, verdict
):
    trials = simulate_classifier_trials(
        np.random.default_rng(0), 4000, bagging=0.04, adaboost=error
    )
    assert list(tabulate_claims(error={"ovarian": trials}).loc["adaboost_fails", "verdict"]) == [
        verdict
    ]


def test_missing_ovarian_leaves_other_datasets_unchanged(simulate_classifier_trials):
    rng = np.random.default_rng(0)
    sets = {name: simulate_classifier_trials(rng) for name in REAL_DATASETS}
    complete = tabulate_claims(error=sets, spread=sets)
    del sets["ovarian"]
    incomplete = tabulate_claims(error=sets, spread=sets)
    assert set(incomplete.xs("ovarian", level="dataset")["verdict"]) == {"not tested"}
    assert incomplete.xs("all", level="dataset")["reason"].str.contains("6 real sets").all()
    changed = ["ovarian", "all"]
    assert incomplete.drop(changed, level="dataset").equals(complete.drop(changed, level="dataset"))


def test_evaluation_count_claim_is_not_a_headline(simulate_classifier_trials):
    trials = simulate_classifier_trials(np.random.default_rng(0))
    trials["evaluations_to_common"] = (trials["repeat"] + 1) * (1 + (trials["method"] == "gasen"))
    [(_, row)] = tabulate_claims(evaluations=dict.fromkeys(REAL_DATASETS, trials)).iterrows()
    assert (row["verdict"], row["estimate"]) == ("supported", pytest.approx(1))
    assert not row["headline"] and not row["claimed"]


def test_build_time_is_paired_by_split(simulate_classifier_trials):
    rng = np.random.default_rng(0)
    trials = simulate_classifier_trials(rng)
    pool_seconds = rng.lognormal(0, 1, 30)[trials["repeat"]]
    noise = rng.lognormal(0, 0.01, len(trials))
    slower = trials.assign(seconds=pool_seconds * noise * (1 + 0.03 * (trials.method == "gasen")))
    tied = trials.assign(seconds=pool_seconds * noise)
    row = tabulate_claims(seconds={"iris": slower, "wine": tied}).loc["csen_builds_faster", "all"]
    assert (row["verdict"], row["estimate"]) == ("supported", pytest.approx(0.015, abs=0.005))
    assert row["published"] == pytest.approx((9.6219 / 9.2133 * 12.5828 / 11.5436) ** 0.5 - 1)
    assert row["caveat"].startswith("It holds on 1 of 2 sets.")


def test_stability_claims_share_one_reference(simulate_classifier_trials):
    trials = simulate_classifier_trials(np.random.default_rng(0), 4000)
    trials["test_error"] *= trials["method"].map({"bp": 30, "adaboost": 6, "csen": 6}).fillna(1)
    trials.loc[trials["method"] == "adaboost", "test_error"] += 0.3
    table = tabulate_claims(spread={"thyroid": trials}).xs("all", level="dataset")
    assert table["verdict"].to_dict() == {
        "csen_stable": "supported",
        "adaboost_unstable": "contradicted",
    }
    assert "Bagging, not one network, the verdict is contradicted" in table["caveat"]["csen_stable"]
    assert "the verdict is supported" in table["caveat"]["adaboost_unstable"]


@pytest.mark.parametrize(("effect", "verdict"), [(0.01, "supported"), (0, "equivalent")])
def test_suite_tests_each_baseline_separately(simulate_suite_trials, effect, verdict):
    trials = simulate_suite_trials(np.random.default_rng(2), METHODS, {"bp": effect})
    table = tabulate_verdicts(evaluate_selection_suite_claims(trials)).set_index("claim")
    assert table["verdict"].pop("csen_beats_bp") == verdict
    assert set(table["verdict"].drop("csen_beats_bp")) == {"equivalent"}
    assert (table["wins"] + table["ties"] + table["losses"] == 50).all()


def test_rank_test_becomes_a_caveat_when_an_outlier_widens_the_interval(simulate_suite_trials):
    trials = simulate_suite_trials(
        np.random.default_rng(0), METHODS, {"bp": 0.01}, interaction_sd=0.001
    )
    trials.loc[trials.eval("dataset == 0 and method == 'csen'"), "test_error"] += 0.7
    row = (
        tabulate_verdicts(evaluate_selection_suite_claims(trials))
        .set_index("claim")
        .loc["csen_beats_bp"]
    )
    assert row["verdict"] == "inconclusive"
    assert row["caveat"] == "The rank test supports the claim: it holds on 49 of 50 tables."


def test_empty_or_single_table_suite_is_not_tested(simulate_suite_trials):
    single_table = simulate_suite_trials(np.random.default_rng(0), METHODS, {}, table_count=1)
    for trials in (pd.DataFrame(), single_table):
        verdicts = evaluate_selection_suite_claims(trials)
        assert {verdict.verdict for verdict in verdicts} == {"not tested"}
