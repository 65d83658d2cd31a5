"""The first paper's splits, trials, searches for λ and baselines."""

from dataclasses import replace

import numpy as np
import pytest

from neural_ensembles.datasets.catalog import get_bundled_path
from neural_ensembles.datasets.prepared import read_dataset
from neural_ensembles.ensembles.ncl import Evolution
from neural_ensembles.ensembles.online_ncl import OnlineNCL
from neural_ensembles.papers.ncl.experiment import (
    FLOW_INPUTS,
    FittedProtocol,
    FlowEvolution,
    RepeatPlan,
    Treatment,
    evolve_lambda,
    make_treatments,
    match_weight_count,
    predict_gravity,
    predict_poisson,
    run_flow_splits,
    run_treatments,
    split_flows,
)
from neural_ensembles.papers.ncl.lambda_analysis import decompose_test_error
from neural_ensembles.papers.plan import make_flow_plan
from neural_ensembles.pipeline.settings import resolve_settings
from neural_ensembles.utils.seeds import make_rng

TABLE = read_dataset(get_bundled_path("canada"))
NCL, EVOLUTION = OnlineNCL(3, 2, epochs=128), FlowEvolution(3, step=3.0)
SMALL_SETTINGS = {
    "flows": {"members": [3], "hidden": [2], "training": {"epochs": 128}},
    "claims": {"flows": {"grid": [-1, 0.5], "evolve": ["3x2"], "most_generations": 2}},
}
PLAN = RepeatPlan.from_settings(**make_flow_plan(resolve_settings(SMALL_SETTINGS)))
NETWORKS_ONLY = replace(PLAN, baselines=[])
DESIGN = np.column_stack([np.ones(len(TABLE)), np.log(TABLE[FLOW_INPUTS].to_numpy(float))])
FLOWS = TABLE["flow"].to_numpy(float)


def run_trials(split, ncl, lams, trial_count, seed, source="fixed"):
    return run_treatments(split, ncl, make_treatments(source, lams, trial_count), seed)


def test_changing_test_rows_affects_neither_search_nor_training():
    split = split_flows(TABLE, 0, 0)
    changed = TABLE.copy()
    changed.loc[split.rows["test"], [*FLOW_INPUTS, "flow"]] *= 1000
    other = split_flows(changed, 0, 0)
    assert evolve_lambda(other, NCL, EVOLUTION, 3, 0).equals(
        evolve_lambda(split, NCL, EVOLUTION, 3, 0)
    )
    before, after = (run_trials(variant, NCL, [0.5], 3, 0) for variant in (split, other))
    fitted = ["train_arv", "validation_arv"]
    assert after[fitted].equals(before[fitted])
    assert (after["test_arv"] != before["test_arv"]).all()


def test_trace_is_monotonic_and_its_decomposition_sums_to_fitness():
    split = split_flows(TABLE, 0, 0)
    trace = evolve_lambda(split, NCL, EVOLUTION, 5, 0)
    assert trace["fitness"].is_monotonic_increasing
    error = trace.eval("squared_bias + variance / 3 + covariance * 2 / 3")
    np.testing.assert_allclose(
        error / split.get_part("train")[1].var(), -trace["fitness"], rtol=1e-5
    )
    fresh = run_trials(split, NCL, [trace["lam"].iloc[-1]], 5, 0)["train_arv"].mean()
    assert fresh != pytest.approx(-trace["fitness"].iloc[-1], rel=1e-5)


def test_search_resumed_from_checkpoint_trains_nothing(monkeypatch):
    split, checkpoint = split_flows(TABLE, 0, 0), {}
    expected = evolve_lambda(split, NCL, EVOLUTION, 3, 0, checkpoint)
    monkeypatch.setattr(OnlineNCL, "train", None)
    assert evolve_lambda(split, NCL, EVOLUTION, 3, 0, checkpoint).equals(expected)


def test_only_bounded_search_finds_narrow_minimum_at_one():
    def compute_error(points):
        return np.where(points[:, 0] == 1, 0, 1 + np.abs(points[:, 0] - 0.95))

    for seed in range(10):
        start, search = [[-0.5], [0.7]], Evolution(6, step=3)
        assert search.run_ifep(compute_error, start, np.random.default_rng(seed)).x == 1
        assert (
            replace(search, highest=None)
            .run_ifep(compute_error, start, np.random.default_rng(seed))
            .x
            != 1
        )


@pytest.mark.parametrize("fresh", [True, False])
def test_lambdas_share_initial_weights_unless_fresh(fresh):
    split, ncl = split_flows(TABLE, 0, 0), replace(NCL, fresh_weights=fresh, order="drawn")
    errors = run_trials(split, ncl, [0, 1e-12], 3, 0)["train_arv"].to_numpy()
    assert np.allclose(errors[:3], errors[3:], rtol=1e-5) != fresh
    assert run_trials(split, ncl, [1e-12], 3, 0)["train_arv"].tolist() == errors[3:].tolist()


def test_fitted_protocol_scales_lambda_and_retrains_on_shared_weights():
    split = split_flows(TABLE, 0, 0)
    protocol = FittedProtocol(2.0, "drawn", "first_rise", True, generations=2, grid=[-4])
    trials, trace = protocol.run_experiment(split, NCL, EVOLUTION, [0.25], 3, 0)
    assert trials["source"].tolist() == ["fixed"] * 3 + ["grid"] * 3 + ["evolved"] * 3
    assert trace["generation"].tolist() == [0, 1, 2]
    doubled = [0.5, -8, 2 * trace["lam"].iloc[-1]]
    expected = run_trials(split, replace(NCL, order="drawn", stopping="first_rise"), doubled, 3, 0)
    assert trials["train_arv"].tolist() == expected["train_arv"].tolist()


def test_unscaled_flows_match_validation_total():
    split = split_flows(TABLE, 0, 1)
    np.testing.assert_allclose(split.unscale_flows(split.y[None] - 0.1)[0], TABLE["flow"])


def test_paired_split_groups_reverse_pairs():
    for rows in split_flows(TABLE, 0, 0, paired=True).rows.values():
        pairs = set(TABLE.iloc[rows][["origin", "destination"]].itertuples(False, None))
        assert pairs == {(b, a) for a, b in pairs}


def test_zero_flows_become_half_the_smallest_positive_flow():
    table = TABLE.assign(flow=TABLE["flow"].mask(TABLE["flow"] < 1000, 0))
    split = split_flows(table, 0, 0)
    measured = table["flow"].iloc[split.rows["train"]].loc[lambda flow: flow > 0]
    assert np.exp(split.target.min()) == pytest.approx(measured.min() / 2)


def run_splits(plan, splits=(0,), table=TABLE):
    return run_flow_splits(table, plan, {(3, 2): 0.75}, splits, 0)


def test_log_linear_gravity_matches_least_squares():
    split = split_flows(TABLE, 0, 0)
    train = split.rows["train"]
    logs = DESIGN @ np.linalg.lstsq(DESIGN[train], np.log(FLOWS[train]))[0]
    np.testing.assert_allclose(
        predict_gravity(split, 0), split.scale_flows(np.exp(logs)), atol=1e-5
    )


@pytest.mark.parametrize("logs", [True, False])
def test_poisson_gravity_matches_iteratively_reweighted_least_squares(logs):
    split = split_flows(TABLE, 0, 0, logs)
    X, y = DESIGN[split.rows["train"]], FLOWS[split.rows["train"]]
    mean = y
    for _ in range(30):
        weights = np.linalg.solve(X.T * mean @ X, X.T @ (mean * np.log(mean) + y - mean))
        mean = np.exp(X @ weights)
    expected = split.scale_flows(np.exp(DESIGN @ weights))
    np.testing.assert_allclose(predict_poisson(split, 0), expected, atol=1e-4)


def test_changing_test_rows_affects_no_model_and_no_evolved_lambda():
    changed = TABLE.copy()
    changed.loc[split_flows(TABLE, 0, 0).rows["test"], [*FLOW_INPUTS, "flow"]] *= 7
    before, after = run_splits(PLAN), run_splits(PLAN, table=changed)
    networks = {"fixed", "published", "evolved", "grid", "single", "evolved_tuned", "single_tuned"}
    assert set(before["source"]) == networks | {"gravity", "poisson", "boosting"}
    fitted = ["source", "lam", "rate", "train_arv", "validation_arv"]
    assert after[fitted].equals(before[fitted])
    assert (after["test_arv"] != before["test_arv"]).all()


@pytest.mark.parametrize("source", ["evolved", "single"])
def test_tuning_selects_rate_with_lowest_validation_error(source):
    def run_tuned(rates):
        trials = run_splits(replace(NETWORKS_ONLY, grid=[], tuning_rates=rates))
        return trials[trials["source"] == f"{source}_tuned"].reset_index(drop=True)

    candidates = [run_tuned([rate]) for rate in PLAN.tuning_rates]
    errors = [trials["validation_arv"].mean() for trials in candidates]
    assert len(set(errors)) == 3
    assert run_tuned(PLAN.tuning_rates).equals(candidates[np.argmin(errors)])


def test_treatment_rate_equals_training_at_that_rate():
    split, ncl = split_flows(TABLE, 0, 0), OnlineNCL(3, 2, epochs=256, stopping="first_rise")
    treatments = [Treatment("other", 1, 7, 2.0), Treatment("fixed", 0.5, 3, 0.3)]
    mixed = run_treatments(split, ncl, treatments, 0).tail(3).reset_index(drop=True)
    assert mixed.equals(run_trials(split, replace(ncl, rate=0.3), [0.5], 3, 0))


def test_error_decomposition_matches_its_definition():
    split, ncl = split_flows(TABLE, 0, 0), OnlineNCL(3, 2, epochs=128)
    trials = run_trials(split, ncl, [0.9], 4, 0, "grid").assign(split=0)
    [(_, parts)] = decompose_test_error(trials).iterrows()
    networks = ncl.train(
        split.get_part("train"), split.get_part("validation"), [0.9], 4, make_rng(0, "weights")
    )
    X, y = split.get_part("test")
    outputs = ncl.predict_members(networks, X).astype(float)
    ensembles = outputs.mean(axis=1)
    # The mean of 4 trials has a variance of its own, which the squared bias excludes.
    bias = ((ensembles.mean(axis=0) - y) ** 2 - ensembles.var(axis=0, ddof=1) / 4).mean()
    assert parts["bias"] == pytest.approx(bias / y.var(), rel=1e-5)
    assert parts["diversity"] == pytest.approx(outputs.var(axis=1).mean() / y.var(), rel=1e-3)
    total = parts["bias"] + parts["variance"] - parts["diversity"]
    assert total == pytest.approx(((ensembles - y) ** 2).mean() / y.var(), rel=1e-5)


def test_batching_does_not_change_results():
    batch = run_splits(PLAN, [0, 1])
    assert batch.query("split == 1").reset_index(drop=True).equals(run_splits(PLAN, [1]))
    assert batch.query("source == 'evolved'").groupby("split")["test_arv"].mean().is_unique


def test_trial_is_independent_of_other_treatments():
    fewer = run_splits(replace(NETWORKS_ONLY, lams=[0.5], grid=[], evolve=[], trials=2))
    grid = run_splits(NETWORKS_ONLY).query("source == 'grid' and lam == 0.5")
    assert list(grid["test_arv"]) == list(fewer.query("source == 'fixed'")["test_arv"])


def test_exact_derivative_scales_lambda_by_four_thirds_for_three_members():
    plan = replace(NETWORKS_ONLY, grid=[], evolve=[])
    exact = run_splits(replace(plan, lams=[0.75], lam_scale="exact")).query("source == 'fixed'")
    expected = run_splits(replace(plan, lams=[1])).query("source == 'fixed'")
    np.testing.assert_allclose(exact["test_arv"], expected["test_arv"], rtol=1e-5)


@pytest.mark.parametrize(
    ("members", "hidden", "inputs"), [(3, 2, 3), (4, 4, 3), (8, 1, 2), (4, 4, 50)]
)
def test_single_network_has_nearest_weight_count(members, hidden, inputs):
    def count_excess_weights(units):
        weights = (inputs + 1) * units + units + 1
        return abs(weights - members * ((inputs + 1) * hidden + hidden + 1))

    single = match_weight_count(OnlineNCL(members, hidden), inputs)
    assert single.members == 1
    assert count_excess_weights(single.hidden) == min(map(count_excess_weights, range(1, 40)))
