"""Simulated trials with known effects."""

from itertools import product

import numpy as np
import pandas as pd
import pytest

METHODS = ["bp", "bagging", "adaboost", "gasen", "csen"]
TREATMENTS = [("fixed", 0), ("fixed", 0.5), ("fixed", 1), ("evolved", -2), ("single", 0)]
TREATMENTS += [("evolved_tuned", -2), ("single_tuned", 0)]
TREATMENTS += [("grid", lam) for lam in (-2, -1, 0, 0.7)]


@pytest.fixture
def simulate_flow_trials():
    def simulate_trials(effect):
        """Simulate ARVs whose split variance dominates `effect(source, lam, members, hidden)`."""
        rng = np.random.default_rng(0)
        cells = product(range(20), TREATMENTS, (3, 4), (2, 3, 4), range(4))
        trials = pd.DataFrame(
            [(split, *run, m, h, trial, effect(*run, m, h)) for split, run, m, h, trial in cells],
            columns=["split", "source", "lam", "members", "hidden", "trial", "effect"],
        )
        for measure in ("train_arv", "validation_arv", "test_arv", "test_arv_flow"):
            splits = rng.normal(0.25, 0.02, 20)[trials["split"]]
            trials[measure] = splits + trials["effect"] + rng.normal(0, 0.0005, len(trials))
        return trials

    return simulate_trials


@pytest.fixture
def paper_effect():
    def compute_effect(source, lam, members, hidden):
        if source == "fixed":
            return {0: 0, 0.5: 0.002 * (members + hidden - 6.5), 1: 0.03}[lam]
        if source == "grid":
            return 0.005 * abs(lam - (0.7 if hidden == 2 else -2))
        return {"evolved": -0.01, "single": 0.01}[source.removesuffix("_tuned")]

    return compute_effect


@pytest.fixture
def simulate_classifier_trials():
    def simulate_trials(rng, row_count=400, **errors):
        """Simulate 30 splits of one table, on which each method has exactly its error rate."""
        rates = np.array([errors.get(method, 0.2) for method in METHODS])
        is_error = (
            rng.random((len(METHODS), row_count)).argsort(axis=1) < row_count * rates[:, None]
        )
        test = rng.random((30, row_count)).argsort(axis=1) < row_count // 5
        scores = (is_error @ test.T.astype(float)).ravel() / (row_count // 5)
        keys = {"method": np.repeat(METHODS, 30), "repeat": np.tile(range(30), len(METHODS))}
        return pd.DataFrame(keys | {"test_error": scores, "test_rows": row_count // 5})

    return simulate_trials


@pytest.fixture
def simulate_suite_trials():
    def simulate_trials(rng, methods, effects, table_count=50, interaction_sd=0.004):
        """Simulate errors with a method × table interaction, and noise on each split."""
        cells = product(range(table_count), methods, range(4))
        trials = pd.DataFrame(cells, columns=["dataset", "method", "repeat"])
        effect = trials["method"].map(effects).fillna(0)
        effect += rng.normal(0, interaction_sd, table_count * len(methods)).repeat(4)
        for rows in ("train", "validation", "test"):
            trials[f"{rows}_error"] = 0.2 + effect + rng.normal(0, 0.002, len(trials))
        return trials.assign(lam=0.5, evaluations_to_common=rng.integers(900, 1100, len(trials)))

    return simulate_trials
