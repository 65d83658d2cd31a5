"""The first paper's verdicts, on simulated trials with known effects."""

from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from neural_ensembles.papers.claims import AnalysisConfig
from neural_ensembles.papers.ncl.analysis import (
    SuiteTrials,
    evaluate_flow_claims,
    evaluate_ncl_suite_claims,
)
from neural_ensembles.papers.ncl.lambda_analysis import FlowScores
from neural_ensembles.papers.plan import make_analysis_config
from neural_ensembles.papers.summary.analysis import (
    tabulate_verdicts,
)
from neural_ensembles.pipeline.installation import RESOURCES
from neural_ensembles.pipeline.settings import load_defaults

FLOWS = pd.read_csv(RESOURCES / "published/flows.csv")
CONFIG = AnalysisConfig(**make_analysis_config(load_defaults()))
NCL_METHODS = ["lam_0", "lam_0.5", "lam_1", "best_fixed", "best_negative", "best_nonnegative"]
NCL_METHODS += ["evolved", "single", "evolved_tuned", "single_tuned"]


def tabulate_claims(trials, config=CONFIG):
    return tabulate_verdicts(evaluate_flow_claims(trials, FLOWS, config)).set_index(
        ["rows", "claim"]
    )


def test_published_effects_support_every_claim(simulate_flow_trials, paper_effect):
    table = tabulate_claims(simulate_flow_trials(paper_effect))
    assert len(table) == 16
    assert set(table["verdict"]) == {"supported"}
    true_effects = {"lambda_0_gains_with_size": 0.006, "ensemble_beats_single": 0.02}
    for claim, effect in true_effects.items():
        assert table.loc[("test", claim), "low"] < effect < table.loc[("test", claim), "high"]


def test_null_effects_support_only_the_equivalence_claim(simulate_flow_trials):
    verdicts = tabulate_claims(simulate_flow_trials(lambda *_: 0))["verdict"]
    assert set(verdicts.xs("no_clear_winner", level="claim")) == {"supported"}
    assert set(verdicts.xs("lambda_matters", level="claim")) == {"contradicted"}
    superiority = verdicts.drop(["no_clear_winner", "lambda_matters"], level="claim")
    assert set(superiority) == {"equivalent"}


def test_single_network_claim_uses_tuned_trials_and_notes_untuned_verdict(simulate_flow_trials):
    trials = simulate_flow_trials(lambda source, *_: 0.02 * (source == "single"))
    row = tabulate_claims(trials).loc["training", "ensemble_beats_single"]
    assert row["verdict"] == "equivalent"
    assert row["caveat"].startswith("If neither tunes its learning rate, the verdict is supported")


def test_caveat_counts_searches_that_compare_the_bound_with_itself(simulate_flow_trials):
    trials = simulate_flow_trials(
        lambda source, lam, members, hidden: -0.02 * (lam == 1 and hidden > 2)
    )
    assert tabulate_claims(trials).loc[("training", "evolved_beats_fixed"), "caveat"] == ""
    trials.loc[trials.eval("source == 'evolved' and members == 4"), "lam"] = 1
    trials.loc[trials.eval("source == 'fixed' and lam == 1 and hidden == 2"), "train_arv"] += 0.02
    row = tabulate_claims(trials).loc["training", "evolved_beats_fixed"]
    assert row["caveat"] == (
        "60 of 120 searches end on their bound; in 40, λ = 1 is compared with itself."
    )
    assert "3x2, 3x3, 3x4, 4x2, 4x3, 4x4" in row["reason"]


def test_measures_name_the_configured_lambdas(simulate_flow_trials, paper_effect):
    trials = simulate_flow_trials(paper_effect).replace({"lam": {0.5: 0.25, 1: 0.75}})
    table = tabulate_claims(trials, replace(CONFIG, lams=[0, 0.25, 0.75])).loc["training"]
    tested = table[table["verdict"] != "not tested"]
    assert not tested["measure"].str.contains(r"0\.5|= 1").any()
    named = tested.index[tested["measure"].str.contains("λ = 0, 0.25 and 0.75")]
    assert list(named) == ["lambda_matters", "evolved_beats_fixed"]
    assert table.loc["no_clear_winner", "reason"] == "The run leaves out λ = 0.5."


def test_one_counterexample_contradicts_never_best_on_its_rows_only(
    simulate_flow_trials, paper_effect
):
    trials = simulate_flow_trials(paper_effect)
    trials.loc[trials.eval("lam == 1 and members == 4 and hidden == 3"), "train_arv"] -= 0.05
    verdicts = tabulate_claims(trials)["verdict"].xs("lambda_1_never_best", level="claim")
    assert verdicts.to_dict() == {"test": "supported", "training": "contradicted"}


def test_lambda_selection_excludes_test_rows_and_scored_trial(simulate_flow_trials):
    trials = simulate_flow_trials(lambda *_: 0).query(
        "source == 'grid' and members == 3 and hidden == 2"
    )
    scores = FlowScores(trials, "train_arv", "train")
    best = scores.select_best(trials)
    assert scores.select_best(trials.assign(test_arv=-trials["test_arv"])).index.equals(best.index)
    # Choosing on the scored trials would bias it by about 0.00025.
    assert abs((scores.average_by_split(best) - scores.average_by_split(trials)).mean()) < 0.00012


def test_missing_austria_gives_untested_claims_with_published_effects():
    table = tabulate_claims(None)
    assert set(table["verdict"]) == {"not tested"}
    assert table["reason"].str.contains("lacks the Austrian").all()
    assert table[["estimate", "low", "high", "count"]].isna().all(axis=None)
    assert table.loc["test", "published"].isna().all()
    published = table.loc["training", "published"]
    assert published["lambda_matters"] == pytest.approx(0.327312 - 0.271116)
    assert published["lambda_1_never_best"] == pytest.approx(0.287234 - 0.270545)
    assert published["best_lambda_negative"] == pytest.approx(0.271058 - 0.268442)


def test_claim_with_missing_trials_is_not_tested(simulate_flow_trials, paper_effect):
    trials = simulate_flow_trials(paper_effect).query("lam != 1 and lam >= 0")
    table = tabulate_claims(trials).loc["test"]
    tested = table.index[table["verdict"] != "not tested"]
    assert list(tested) == ["lambda_matters", "no_clear_winner", "lambda_0_gains_with_size"]
    assert table.loc["lambda_1_never_best", "reason"] == "The run leaves out λ = 1."


def tabulate_suite_claims(simulate_suite_trials, effects, interaction_sd=0.002):
    rng = np.random.default_rng(0)
    trials = simulate_suite_trials(rng, NCL_METHODS, effects, interaction_sd=interaction_sd)
    scale = 10.0 ** (trials["dataset"] % 5)
    for column in trials.filter(like="_error"):
        trials[column] *= scale
    sizes = [
        simulate_suite_trials(
            rng, NCL_METHODS[:2], {"lam_0.5": effects.get(n, 0)}, interaction_sd=0.002
        )
        for n in (1, 8)
    ]
    capacity = pd.concat([sizes[0].assign(hidden=1), sizes[1].assign(hidden=8)])
    verdicts = evaluate_ncl_suite_claims(SuiteTrials(trials, capacity, CONFIG))
    return tabulate_verdicts(verdicts).set_index("claim")


def test_suite_effects_are_detected_at_any_table_scale(simulate_suite_trials):
    effects = {"lam_1": 0.02, "evolved": -0.01, "evolved_tuned": -0.01, "best_negative": -0.01}
    effects[8] = 0.01
    table = tabulate_suite_claims(simulate_suite_trials, effects)
    assert set(table["verdict"]) == {"supported"}
    assert set(table["dataset"]) == {"all"} and set(table["scope"]) == {"suite"}
    evolved = table.loc["evolved_beats_fixed"]
    assert evolved["low"] < 0.2 / 0.19 - 1 < evolved["high"]
    assert evolved["wins"] > 45 and evolved["rank_p"] < 1e-6


def test_null_suite_effects_support_only_the_equivalence_claim(simulate_suite_trials):
    verdicts = tabulate_suite_claims(simulate_suite_trials, {}, interaction_sd=0)["verdict"]
    assert verdicts.pop("no_clear_winner") == "supported"
    assert verdicts.pop("lambda_matters") == "contradicted"
    assert set(verdicts) == {"equivalent"}


def test_lambda_matters_when_its_effects_cancel_across_tables(simulate_suite_trials):
    assert (
        tabulate_suite_claims(simulate_suite_trials, {}, interaction_sd=0.02).loc[
            "lambda_matters", "verdict"
        ]
        == "supported"
    )


def test_empty_suite_is_not_tested():
    verdicts = evaluate_ncl_suite_claims(SuiteTrials(pd.DataFrame(), pd.DataFrame(), CONFIG))
    assert {verdict.verdict for verdict in verdicts} == {"not tested"}
