"""Coverage and power of the confidence intervals, on simulated scores."""

import numpy as np
import pytest
from scipy import stats

from neural_ensembles.papers.claims import (
    decide_equivalence,
    decide_minimum_effect,
    decide_superiority,
)
from neural_ensembles.stats.intervals import (
    average_intervals,
    compute_detectable_effect,
    compute_mean_interval,
    compute_sd_difference_interval,
)
from neural_ensembles.stats.paired import MARGIN


def simulate_split_differences(rng, row_count=120, split_count=20):
    """Return the test error differences of two regressions that are, by symmetry, equally good."""
    X = rng.normal(size=(2, row_count))
    y = X.sum(axis=0) + rng.normal(size=row_count)
    test = rng.random((split_count, row_count)).argsort(axis=1) < row_count // 4
    slopes = (X * y) @ ~test.T / (X**2 @ ~test.T)
    errors = ((slopes[..., None] * X[:, None] - y) ** 2 * test).sum(axis=-1) / (row_count // 4)
    return errors[0] - errors[1]


def excludes_zero(interval):
    return interval.low > 0 or interval.high < 0


def test_corrected_variance_controls_false_positives_on_overlapping_splits():
    rng = np.random.default_rng(0)
    tables = np.array([simulate_split_differences(rng) for _ in range(2000)])
    assert np.mean(stats.ttest_1samp(tables, 0, axis=1).pvalue < 0.05) > 0.4
    assert (
        0.03
        < np.mean([excludes_zero(compute_mean_interval(sample, 0.25)) for sample in tables])
        < 0.07
    )


def test_uncorrected_interval_covers_the_mean_of_one_table():
    rng = np.random.default_rng(4)
    is_covered = []
    for _ in range(60):
        differences = simulate_split_differences(rng, split_count=800)
        runs = differences[:200].reshape(10, 20)
        is_covered += [
            compute_mean_interval(run).contains(differences[200:].mean()) for run in runs
        ]
    assert 0.925 < np.mean(is_covered) < 0.975


def test_detectable_effect_has_80_percent_power():
    samples = np.random.default_rng(5).normal(size=(1500, 20))
    effect = np.mean(
        [
            compute_detectable_effect(compute_mean_interval(sample, family_size=8), 20, 8)
            for sample in samples
        ]
    )
    is_detected = [
        compute_mean_interval(sample + effect, family_size=8).low > 0 for sample in samples
    ]
    assert 0.75 < np.mean(is_detected) < 0.85


def test_averaged_sd_difference_interval_covers_true_value():
    sets = np.random.default_rng(6).normal(size=(200, 7, 2, 20))
    means = [
        average_intervals([compute_sd_difference_interval(2 * a, b) for a, b in pairs])
        for pairs in sets
    ]
    assert np.mean([mean.contains(1) for mean in means]) > 0.93
    assert all(mean.low > 0 for mean in means)


def test_bonferroni_correction_controls_familywise_error():
    rng = np.random.default_rng(1)
    families = [[simulate_split_differences(rng) for _ in range(8)] for _ in range(500)]

    def compute_familywise_error(size):
        is_rejected = [
            [excludes_zero(compute_mean_interval(v, 0.25, family_size=size)) for v in f]
            for f in families
        ]
        return np.any(is_rejected, axis=1).mean()

    assert compute_familywise_error(1) > 0.25
    assert compute_familywise_error(8) < 0.07


def test_mean_interval_matches_scipy_t_interval():
    values = np.random.default_rng(0).normal(size=12)
    expected = stats.ttest_1samp(values, 0).confidence_interval(0.99)
    interval = compute_mean_interval(values, family_size=5)
    assert (interval.low, interval.high) == pytest.approx(tuple(expected))


@pytest.mark.parametrize(
    ("rule", "truth", "verdict", "min_rate", "max_rate"),
    [
        (decide_superiority, 0, "supported", 0, 0.04),
        (decide_superiority, 0, "equivalent", 0.92, 1),
        (decide_superiority, 0, "contradicted", 0, 0.04),
        (decide_superiority, MARGIN, "supported", 0.95, 1),
        (decide_superiority, MARGIN, "contradicted", 0, 0.01),
        (decide_superiority, -MARGIN, "contradicted", 0.99, 1),
        (decide_equivalence, 0, "supported", 0.95, 1),
        (decide_equivalence, MARGIN, "supported", 0, 0.04),
        (decide_equivalence, -MARGIN, "contradicted", 0, 0.04),
        (decide_equivalence, -2 * MARGIN, "contradicted", 0.95, 1),
        (decide_minimum_effect, MARGIN, "supported", 0, 0.04),
        (decide_minimum_effect, 2 * MARGIN, "supported", 0.95, 1),
        (decide_minimum_effect, 0, "contradicted", 0.95, 1),
    ],
)
def test_verdict_rates_match_nominal_error_rates(rule, truth, verdict, min_rate, max_rate):
    rng = np.random.default_rng(2)
    samples = (truth + 0.003 * simulate_split_differences(rng) for _ in range(600))
    verdicts = [
        rule(compute_mean_interval(sample, 0.25), MARGIN, np.nan).verdict for sample in samples
    ]
    assert min_rate <= verdicts.count(verdict) / len(verdicts) <= max_rate


def test_resolution_gives_constant_scores_a_nonzero_width():
    assert compute_mean_interval(np.zeros(30), 0.2, resolution=1 / 30).high > MARGIN
    assert (
        compute_sd_difference_interval(np.zeros(20), np.zeros(20), resolution=1 / 30).high > MARGIN
    )


@pytest.mark.parametrize(
    "draw",
    [lambda rng: rng.normal(size=20), lambda rng: rng.poisson(1.0, 20).astype(float)],
    ids=["normal", "error counts"],
)
def test_sd_difference_interval_has_nominal_size_and_power(draw):
    rng = np.random.default_rng(3)
    pairs = [(draw(rng), draw(rng)) for _ in range(500)]
    assert np.mean([excludes_zero(compute_sd_difference_interval(a, b)) for a, b in pairs]) < 0.06
    unequal = [compute_sd_difference_interval(4 * a, b) for a, b in pairs]
    assert np.mean([interval.low > 0 for interval in unequal]) > 0.9
    assert np.mean([interval.low < 3 < interval.high for interval in unequal]) > 0.92


@pytest.mark.parametrize("values", [[0.1], [0.1, np.nan]])
def test_mean_interval_rejects_short_or_missing_input(values):
    with pytest.raises(ValueError, match="at least two values, all finite"):
        compute_mean_interval(values, 0.25)
