"""The analyses of λ, on simulated trials with known effects."""

from itertools import product

import numpy as np
import pandas as pd
import pytest

from neural_ensembles.papers.ncl.lambda_analysis import (
    CapacityAnalysis,
    SeededSearches,
    compare_lambda_with_seed,
    compare_with_published,
    compute_lambda_one_cost,
)
from neural_ensembles.pipeline.installation import RESOURCES


def simulate_searches(final_lams, effect_of_negative, noise=0.002):
    rng, trials, generations = np.random.default_rng(0), [], []
    for seed, final_lam in enumerate(final_lams):
        search = {"members": 3, "hidden": 2, "seed": seed}
        generations += [search | {"generation": 0, "lam": 0.3, "fitness": -0.3}]
        generations += [search | {"generation": 1, "lam": final_lam, "fitness": -0.24}]
        for trial, trial_effect in enumerate(rng.normal(0.25, 0.02, 30)):
            for source, lam in [("fixed", 0), ("fixed", 1), ("grid", -4), ("evolved", final_lam)]:
                error = trial_effect + effect_of_negative * (lam < 0) + 0.04 * (lam == 1)
                row = {"source": source, "lam": lam, "trial": trial}
                trials.append(search | row | {"train_arv": error + rng.normal(0, noise)})
    return SeededSearches(pd.DataFrame(trials), pd.DataFrame(generations))


@pytest.mark.parametrize(
    ("final_lams", "effect", "noise", "finding"),
    [
        ([-5, 0.7, -100, -2], 0, 0.002, "drift"),
        ([-5, -3, -100], -0.003, 0.002, "signal"),
        ([0.5, 0.7, 0.9], -0.003, 0.002, "none"),
        ([-5, 0.7, 0.7], -0.003, 0.002, "unclear"),
    ],
)
def test_finding_distinguishes_drift_from_signal(final_lams, effect, noise, finding):
    result = simulate_searches(final_lams, effect, noise)
    assert result.finding == finding
    assert result.final_lams["lam"].tolist() == final_lams


def test_drift_interval_uses_the_search_as_its_unit():
    result = simulate_searches([-5, -3, -100], 0)
    is_evolved = result.trials["source"] == "evolved"
    result.trials["train_arv"] += is_evolved * result.trials["seed"].map({0: -0.02, 1: 0, 2: 0.002})
    assert (result.negative_lam_difference.count, result.finding) == (3, "unclear")


def test_fixed_trials_are_joined_with_published_rows():
    trials = simulate_searches([0.5, 0.7], 0).trials
    published = pd.read_csv(RESOURCES / "published/flows.csv")
    comparison = compare_with_published(published, trials, trials.query("seed == 1"))
    assert comparison["published_mean"].tolist() == [0.273486, 0.327312]  # Table 1
    assert comparison["fitted_max"][1] == trials.query("seed == 0 and lam == 1")["train_arv"].max()
    assert compute_lambda_one_cost(comparison, "ours").item() == pytest.approx(0.04, abs=0.002)


def simulate_capacity(gain, seed=0):
    """Simulate members that underfit the 15 odd tables, where λ = 1 cuts the error by `gain`."""
    rng, rows = np.random.default_rng(seed), []
    for table, repeat, hidden, lam in product(range(30), range(2), [1, 8], [0, 1]):
        is_underfit = hidden == 1 and table % 2
        error = 10.0 ** -(table % 3) * (1 + 0.5 * is_underfit) * (1 - gain * is_underfit * lam)
        validation, test = error * rng.lognormal(0, 0.01, 2)
        rows.append((f"t{table}", repeat, hidden, lam, f"lam_{lam}", validation, test))
    keys = ["dataset", "repeat", "hidden", "lam", "method"]
    return CapacityAnalysis(pd.DataFrame(rows, columns=[*keys, "validation_error", "test_error"]))


def test_gain_is_detected_only_for_underfitting_members():
    result = simulate_capacity(0.2)
    assert result.tabulate_gains()["finding"].tolist() == [
        "better",
        "better",
        "equivalent",
        "equivalent",
    ]
    assert result.compute_trend().finding == "better"
    assert result.compute_gain(1).difference == pytest.approx(0.8**0.5 - 1, abs=0.01)


def test_validated_lambda_has_no_selection_bias():
    gains = [simulate_capacity(0, seed).compute_gain(1).difference for seed in range(10)]
    assert abs(np.mean(gains)) < 0.001  # choosing on test rows would give about -0.006


@pytest.mark.parametrize(("gain", "expected"), [(0.002, False), (0.1, True)])
def test_gain_from_lambda_is_compared_with_the_change_between_seeds(gain, expected):
    rng = np.random.default_rng(0)
    trials = pd.DataFrame(
        product(range(40), [0, 0.5], range(3)), columns=["dataset", "lam", "seed"]
    )
    trials["is_default"] = trials["lam"] == 0.5
    scale = 10.0 ** (trials["dataset"] % 4) * (1 - gain * trials["is_default"])
    result = compare_lambda_with_seed(trials.assign(test_loss=scale * rng.lognormal(0, 0.01, 240)))
    assert result.exceeds_seed == expected
    assert result.gain.difference == pytest.approx(-gain, abs=0.004)
    assert result.seed_change == pytest.approx(0.02 / np.sqrt(np.pi), rel=0.25)
