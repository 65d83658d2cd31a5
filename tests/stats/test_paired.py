"""Paired differences and rank tests, checked against SciPy."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

from neural_ensembles.stats.paired import (
    compute_paired_difference,
    compute_wilcoxon_p,
    tabulate_differences,
)

SCORES = pd.DataFrame(np.random.default_rng(0).uniform(1, 2, (14, 4)), columns=list("abcd"))


def test_scores_are_paired_on_shared_index_labels():
    result = compute_paired_difference(SCORES["a"][::-1], SCORES["b"][2:])
    expected = stats.ttest_rel(SCORES["a"][2:], SCORES["b"][2:]).confidence_interval()
    assert (result.low, result.high) == pytest.approx(tuple(expected))
    assert result.count == result.wins + result.losses == 12
    assert result.wins == (SCORES["a"] < SCORES["b"])[2:].sum()


def test_relative_difference_is_scale_invariant():
    scales = 10.0 ** np.arange(14)
    result = compute_paired_difference(SCORES["a"] * scales, SCORES["b"] * scales, relative=True)
    assert result.difference == pytest.approx(stats.gmean(SCORES["a"] / SCORES["b"]) - 1)


def test_tabulated_intervals_are_simultaneous():
    table = tabulate_differences(SCORES, {"one": ("a", "b"), "two": ("c", "b")})
    expected = stats.ttest_rel(SCORES["c"], SCORES["b"]).confidence_interval(0.975)
    assert table.loc[1, ["low", "high"]].tolist() == pytest.approx(list(expected))


def test_wilcoxon_p_is_one_for_tied_methods():
    assert compute_wilcoxon_p(SCORES["a"], SCORES["a"]) == 1


def test_pairing_by_table_controls_false_positives():
    rng = np.random.default_rng(1)
    errors = rng.normal(0, 0.01, (600, 30, 1)) + rng.normal(0, 0.003, (600, 30, 8))
    by_table = [
        compute_paired_difference(pd.Series(run.mean(axis=1)), pd.Series(0, range(30)))
        for run in errors
    ]
    assert 0.03 < np.mean([not result.interval.contains(0) for result in by_table]) < 0.07
    by_split = stats.ttest_1samp(errors.reshape(600, -1), 0, axis=1)
    assert np.mean(by_split.pvalue < 0.05) > 0.3
