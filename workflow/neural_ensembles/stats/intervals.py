"""Two-sided 95% confidence intervals for scores.

`family_size` is the number of intervals that must hold simultaneously (Bonferroni correction).
`resolution` is the step of a discrete score, such as 1 / test rows for an error rate. It sets a
lower bound on the variance: that of a sample in which one value differs by one step.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike
from scipy.special import betaincinv, ndtri, stdtrit

CONFIDENCE_LEVEL = 0.95
POWER = 0.8


@dataclass(frozen=True)
class Interval:
    estimate: float
    low: float
    high: float

    @property
    def half_width(self) -> float:
        return (self.high - self.low) / 2

    def contains(self, value: float) -> bool:
        return bool(self.low <= value <= self.high)


def compute_mean_interval(
    values: ArrayLike, test_fraction: float = 0.0, *, family_size: int = 1, resolution: float = 0.0
) -> Interval:
    """Return Student's t interval for the mean of one value per unit, such as a split or a table.

    To generalise from one table's splits to new rows, pass the `test_fraction` of a split. Splits
    overlap, so the corrected variance (Nadeau and Bengio 2003) does not vanish with more splits.
    The correction does not apply to training scores.
    """
    sample = _validate_sample(values)
    count = len(sample)
    variance = max(sample.var(ddof=1), resolution**2 / count)
    standard_error = math.sqrt(variance * (1 / count + test_fraction / (1 - test_fraction)))
    return _compute_t_interval(float(sample.mean()), standard_error, count, family_size)


def compute_sd_difference_interval(
    first: ArrayLike, second: ArrayLike, *, family_size: int = 1, resolution: float = 0.0
) -> Interval:
    """Return the interval for SD(first) - SD(second) of independent samples (Zou, Donner 2008)."""
    a = _compute_sd_interval(_validate_sample(first), family_size, resolution)
    b = _compute_sd_interval(_validate_sample(second), family_size, resolution)
    difference = a.estimate - b.estimate
    below = math.hypot(a.estimate - a.low, b.high - b.estimate)
    above = math.hypot(a.high - a.estimate, b.estimate - b.low)
    return Interval(difference, difference - below, difference + above)


def average_intervals(intervals: Sequence[Interval]) -> Interval:
    """Average independent estimates, recovering variances from their limits (Zou, Donner 2008)."""
    count = len(intervals)
    mean = sum(interval.estimate for interval in intervals) / count
    below = math.hypot(*(interval.estimate - interval.low for interval in intervals)) / count
    above = math.hypot(*(interval.high - interval.estimate for interval in intervals)) / count
    return Interval(mean, mean - below, mean + above)


def compute_detectable_effect(interval: Interval, count: int, family_size: int = 1) -> float:
    """Return the minimum effect that a t `interval` over `count` units detects with `POWER`."""
    critical_value = stdtrit(count - 1, _compute_quantile(family_size))
    power_value = stdtrit(count - 1, POWER)
    return float(interval.half_width * (critical_value + power_value) / critical_value)


def compute_clustered_interval(
    values: np.ndarray, clusters: np.ndarray, *, family_size: int = 1
) -> Interval:
    """Return a t interval for the mean, with cluster-robust variance: NaN for a single cluster."""
    mean = float(values.mean())
    residual_sums = np.bincount(np.unique_inverse(clusters).inverse_indices, values - mean)
    count = len(residual_sums)
    if count < 2:
        return Interval(mean, math.nan, math.nan)
    standard_error = math.sqrt(np.square(residual_sums).sum() * count / (count - 1)) / len(values)
    return _compute_t_interval(mean, standard_error, count, family_size)


def compute_loss_interval(losses: np.ndarray, clusters: np.ndarray) -> Interval:
    """Return a cluster-robust interval for the mean loss, on the log scale as losses are skewed."""
    linear = compute_clustered_interval(losses, clusters)
    mean = linear.estimate
    factor = math.exp(linear.half_width / mean) if mean else 1
    return Interval(mean, mean / factor, mean * factor)


def compute_proportion_interval(successes: np.ndarray, clusters: np.ndarray) -> Interval:
    """Return the Clopper-Pearson interval, widened to contain the cluster-robust one."""
    success_count = successes.sum()
    failure_count = len(successes) - success_count
    quantile = _compute_quantile()
    low = betaincinv(success_count, failure_count + 1, 1 - quantile) if success_count else 0
    high = betaincinv(success_count + 1, failure_count, quantile) if failure_count else 1
    clustered = compute_clustered_interval(successes.astype(float), clusters)
    low, high = np.clip(clustered.low, 0, low), np.clip(clustered.high, high, 1)
    return Interval(clustered.estimate, float(low), float(high))


def _compute_t_interval(mean: float, error: float, count: int, family_size: int) -> Interval:
    half_width = float(stdtrit(count - 1, _compute_quantile(family_size))) * error
    return Interval(mean, mean - half_width, mean + half_width)


def _compute_sd_interval(sample: np.ndarray, family_size: int, resolution: float) -> Interval:
    """Return Bonett's (2006) interval for a standard deviation, which allows for heavy tails."""
    count = len(sample)
    if count < 5:
        raise ValueError(f"A standard deviation's interval needs at least 5 values, not {count}.")
    if np.ptp(sample) == 0:
        one_step = np.append(np.zeros(count - 1), resolution)
        high = _compute_sd_interval(one_step, family_size, 0).high if resolution else 0.0
        return Interval(0.0, 0.0, high)
    trim_count = min(int(count / (2 * math.sqrt(count - 4))), (count - 1) // 2)
    trimmed_mean = np.sort(sample)[trim_count : count - trim_count].mean()
    kurtosis = np.mean((sample - trimmed_mean) ** 4) / sample.var() ** 2
    sd = float(sample.std(ddof=1))
    z = float(ndtri(_compute_quantile(family_size)))
    adjustment = count / (count - z)
    half_width = z * adjustment * math.sqrt((kurtosis - (count - 3) / count) / (count - 1))
    low = sd * math.sqrt(adjustment * math.exp(-half_width))
    high = sd * math.sqrt(adjustment * math.exp(half_width))
    return Interval(sd, min(low, sd), high)


def _compute_quantile(family_size: int = 1) -> float:
    return 1 - (1 - CONFIDENCE_LEVEL) / family_size / 2


def _validate_sample(values: ArrayLike) -> np.ndarray:
    sample = np.asarray(values, float)
    if sample.ndim != 1 or len(sample) < 2 or not np.isfinite(sample).all():
        raise ValueError(f"An interval needs at least two values, all finite: values={values!r}.")
    return sample
