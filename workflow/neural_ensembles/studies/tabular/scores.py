"""Scores on held-out rows with 95% confidence intervals, and the `Assessment` that holds them."""

import math
from collections.abc import Iterator
from dataclasses import astuple, dataclass, replace
from functools import cached_property
from typing import Literal

import numpy as np
import pandas as pd
from scipy.special import expit, logit

from neural_ensembles.stats.intervals import (
    Interval,
    compute_clustered_interval,
    compute_loss_interval,
    compute_mean_interval,
    compute_proportion_interval,
)
from neural_ensembles.studies.tabular.dataset import BY_PREFIX, Study, TableMetadata, Targets
from neural_ensembles.studies.tabular.objective import Objective, compute_row_losses, to_score

type Scores = dict[str, Interval]  # by metric

LEAKAGE_R2_THRESHOLD = 0.95  # for the univariate R² of one column
NEW_ENTITIES_PREFIX = "new_entities_"  # of a metric's name
MAX_CURVE_POINTS = 400
MAX_BIN_COUNT = 10
ROWS_PER_BIN = 30


def score_errors(outputs: np.ndarray, targets: Targets, objective: Objective) -> Scores:
    """Return the objective's metrics and, where they are defined, the bias and the AUC."""
    actual, clusters = targets.values, targets.clusters
    scores = {}
    for metric, losses in compute_row_losses(outputs, targets, objective).items():
        estimate = compute_proportion_interval if metric == "error_rate" else compute_loss_interval
        scores[metric] = _to_score_interval(metric, estimate(losses, clusters))
    if objective.quantile is not None:
        scores["below"] = compute_proportion_interval(actual <= outputs, clusters)
    if objective.decision:
        outputs, actual = (
            outputs[:, objective.positive_index],
            actual == objective.decision.positive,
        )
        if actual.any() and not actual.all():
            scores["auc"] = estimate_auc(outputs, actual, clusters)
    if objective.predicts_mean:
        bias = compute_clustered_interval(targets.apply_weights(outputs - actual), clusters)
        # Equal targets, as in a group without any event, show none of their variance.
        is_constant = (actual == actual[0]).all()
        scores["bias"] = Interval(bias.estimate, math.nan, math.nan) if is_constant else bias
    return scores


def score_decisions(
    predicted: np.ndarray, bounds: np.ndarray | None, targets: Targets, objective: Objective
) -> Scores:
    """Return the coverage of the `[row, 2]` bounds, or the metrics of the predicted classes."""
    actual, clusters = targets.values, targets.clusters
    if bounds is not None:
        is_covered = (bounds[:, 0] <= actual) & (actual <= bounds[:, 1])
        return {"coverage": compute_proportion_interval(is_covered, clusters)}
    if not (decision := objective.decision):
        return {}
    flagged, positive = predicted == decision.positive, actual == decision.positive
    scores = {"acted_on": compute_proportion_interval(flagged, clusters)}
    if positive.any():
        scores["recall"] = compute_proportion_interval(flagged[positive], clusters[positive])
    if flagged.any():
        scores["precision"] = compute_proportion_interval(positive[flagged], clusters[flagged])
    if decision.has_threshold:
        scores["decision_error_rate"] = compute_proportion_interval(predicted != actual, clusters)
    if decision.miss_cost and decision.false_alarm_cost:
        costs = np.where(positive, decision.miss_cost, decision.false_alarm_cost)
        scores["cost"] = compute_loss_interval(costs * (flagged != positive), clusters)
    return scores


def score_groups(
    outputs: np.ndarray,
    predicted: np.ndarray,
    bounds: np.ndarray | None,
    test: Study,
    objective: Objective,
) -> pd.DataFrame:
    """Return the saved method's test scores in each group of each column of `by`."""
    table = []
    for key in test.keys.columns[test.keys.columns.str.startswith(BY_PREFIX)]:
        for group, rows in test.keys.groupby(key).indices.items():
            targets, group_bounds = test.targets[rows], None if bounds is None else bounds[rows]
            scores = score_errors(outputs[rows], targets, objective)
            scores |= score_decisions(predicted[rows], group_bounds, targets, objective)
            labels = key.removeprefix(BY_PREFIX), group, len(rows)
            table += [(*labels, metric, *astuple(score)) for metric, score in scores.items()]
    columns = ["column", "group", "rows", "metric", "estimate", "low", "high"]
    return pd.DataFrame(table, columns=columns)


def score_improvement(
    outputs: np.ndarray, baseline_outputs: np.ndarray, targets: Targets, objective: Objective
) -> Scores:
    """Return the baseline's `excess` mean loss, and the `gain`: 1 - score / baseline's score."""
    metric, clusters = objective.metrics[0], targets.clusters
    losses = compute_row_losses(outputs, targets, objective)[metric]
    baseline_losses = compute_row_losses(baseline_outputs, targets, objective)[metric]
    scores = {"excess": compute_clustered_interval(baseline_losses - losses, clusters)}
    if losses.any() and baseline_losses.any():
        # The delta method, for the logarithm of the ratio of the two means.
        influence = losses / losses.mean() - baseline_losses / baseline_losses.mean()
        factor = math.exp(compute_clustered_interval(influence, clusters).half_width)
        mean = float(losses.mean() / baseline_losses.mean())
        ratio = _to_score_interval(metric, Interval(mean, mean / factor, mean * factor))
        scores["gain"] = Interval(1 - ratio.estimate, 1 - ratio.high, 1 - ratio.low)
    return scores


def estimate_auc(probabilities: np.ndarray, positive: np.ndarray, clusters: np.ndarray) -> Interval:
    """Return the area under the ROC curve, with DeLong et al.'s (1988) interval on its logit."""
    # A row's rank among all rows, minus its rank in its class, counts the other class below it.
    series = pd.Series(probabilities, dtype=float)
    lower_counts = (series.rank() - series.groupby(positive).rank()).to_numpy()
    positive_placements = lower_counts[positive] / np.sum(~positive)
    negative_placements = 1 - lower_counts[~positive] / positive.sum()
    auc = float(positive_placements.mean())
    if auc in (0, 1):  # the variance is zero, so use a binomial interval on the minority class
        minority = min(positive, ~positive, key=np.sum)
        return compute_proportion_interval(np.full(minority.sum(), bool(auc)), clusters[minority])
    influence = np.empty(len(positive))
    influence[positive] = (positive_placements - auc) / positive.mean()
    influence[~positive] = (negative_placements - auc) / (1 - positive.mean())
    half_width = compute_clustered_interval(influence, clusters).half_width / (auc * (1 - auc))
    low, high = expit(logit(auc) + np.array([-half_width, half_width]))
    return Interval(auc, float(low), float(high))


def _to_score_interval(metric: str, mean_loss: Interval) -> Interval:
    return Interval(*(to_score(metric, value) for value in astuple(mean_loss)))


def compute_ranking_curve(probabilities: np.ndarray, positive: np.ndarray) -> pd.DataFrame:
    """Return the ROC, precision-recall and lift curves, in order of descending `threshold`."""
    from sklearn.metrics import roc_curve  # slow to import, and the report job does not need it

    points = roc_curve(positive, probabilities, drop_intermediate=False)
    curve = pd.DataFrame(np.transpose(points)[1:], columns=["fpr", "recall", "threshold"])
    base_rate = positive.mean()
    curve["acted_on"] = curve["recall"] * base_rate + curve["fpr"] * (1 - base_rate)
    curve["precision"] = curve["recall"] * base_rate / curve["acted_on"]
    curve["lift"] = curve["precision"] / base_rate
    indices = np.linspace(0, len(curve) - 1, MAX_CURVE_POINTS).round().astype(int)
    return curve.iloc[np.unique(indices)]


def compute_calibration_curve(
    probabilities: np.ndarray, positive: np.ndarray, clusters: np.ndarray
) -> pd.DataFrame:
    """Return a reliability curve: each bin's mean probability, and its frequency of positives.

    The bins balance expected positives as well as rows, so that a rare class spans several.
    """
    bins = []
    for rows in _split_bins(probabilities, probabilities + probabilities.mean() + 1e-12):
        frequency = compute_proportion_interval(positive[rows], clusters[rows])
        bins.append((probabilities[rows].mean(), *astuple(frequency)))
    return pd.DataFrame(bins, columns=["expected", "actual", "low", "high"])


def compute_deciles(predicted: np.ndarray, targets: Targets) -> pd.DataFrame:
    """Return the `expected` and actual rate in bins of equal exposure, by ascending prediction."""
    exposures = targets.weights * targets.exposures
    rates = targets.values / targets.exposures
    expected_rates = predicted / targets.exposures
    bins = []
    for index, rows in enumerate(_split_bins(expected_rates, exposures)):
        subset = replace(targets[rows], weights=exposures[rows])
        estimate = compute_loss_interval if rates.min() >= 0 else compute_clustered_interval
        actual = estimate(subset.apply_weights(rates[rows]), subset.clusters)
        expected = np.average(expected_rates[rows], weights=subset.weights)
        bins.append((index + 1, len(rows), expected, *astuple(actual)))
    table = pd.DataFrame(bins, columns=["bin", "rows", "expected", "actual", "low", "high"])
    table.loc[table["low"] == table["high"], ["low", "high"]] = np.nan  # such as without any event
    return table


def _split_bins(predicted: np.ndarray, masses: np.ndarray) -> Iterator[np.ndarray]:
    """Yield the row indices of bins of equal mass, in ascending order of `predicted`."""
    order = np.argsort(predicted, kind="stable")
    bin_count = int(np.clip(len(order) // ROWS_PER_BIN, 2, MAX_BIN_COUNT))
    cumulative = np.cumsum(masses[order])
    edges = np.searchsorted(cumulative, cumulative[-1] * np.arange(1, bin_count) / bin_count)
    return filter(len, np.split(order, edges))


@dataclass(frozen=True, eq=False)
class Assessment:
    """All results of a study. The report needs nothing else, so its job loads no model.

    `method`, `loss`, `threshold`, `coverage` and `ensemble` describe the saved model. `trials` and
    `lambda_trials` are the `Comparison`'s. The rest is measured on the `test_rows`: `scores` by
    method and metric, `group_scores` for `by`, `ranking` and `calibration` curves by class `label`
    (in regression, deciles), and the `importance` and `effects` of the columns. `history` has a
    forecast's mean `actual` value and `prediction` by `time`.
    """

    metadata: TableMetadata
    objective: Objective
    method: str
    loss: str | None
    threshold: float | None
    coverage: float | None
    ensemble: dict[str, float]
    baselines: list[str]
    trials: pd.DataFrame
    lambda_trials: pd.DataFrame
    scores: pd.DataFrame
    test_rows: pd.DataFrame
    ranking: pd.DataFrame
    calibration: pd.DataFrame
    importance: pd.DataFrame
    effects: pd.DataFrame
    group_scores: pd.DataFrame
    history: pd.DataFrame

    @property
    def metric(self) -> str:
        return self.objective.metrics[0]

    @cached_property
    def _intervals(self) -> dict[tuple[str, str], Interval]:
        rows = self.scores.itertuples(index=False)
        return {(method, metric): Interval(*values) for method, metric, *values in rows}

    def has_score(self, metric: str, method: str | None = None) -> bool:
        return (method or self.method, metric) in self._intervals

    def get_score(self, metric: str, method: str | None = None) -> Interval:
        """Return a test score; by default, the saved method's."""
        return self._intervals[method or self.method, metric]

    def is_positive(self, column: Literal["actual", "prediction"]) -> pd.Series:
        assert self.objective.decision
        return self.test_rows[column] == self.objective.decision.positive

    def interpolate_recall(self, acted_on: float) -> float:
        """Return the recall in the top fraction `acted_on` of rows, with ties broken at random."""
        curve = self.ranking
        return float(np.interp(acted_on, [0, *curve["acted_on"]], [0, *curve["recall"]]))

    def average_folds(self, values: pd.Series) -> Interval:
        """Return the mean, with Nadeau and Bengio's (2003) interval for generalisation error."""
        scored_count = self.trials["scored_rows"].sum()
        training_count = self.trials["training_rows"].sum()
        return compute_mean_interval(values, scored_count / (scored_count + training_count))

    @property
    def compared_row_count(self) -> int:
        return int((self.trials["training_rows"] + self.trials["scored_rows"]).max())

    @property
    def is_sampled(self) -> bool:
        """Whether cross-validation used only a sample of the training rows."""
        return self.compared_row_count < self.metadata.row_count - len(self.test_rows)

    @property
    def leaking_columns(self) -> pd.DataFrame:
        return self.importance[self.importance["univariate_r2"] >= LEAKAGE_R2_THRESHOLD]

    @cached_property
    def leaderboard(self) -> pd.DataFrame:
        """Each method's cross-validated score, and its paired difference from the saved one's."""
        scores = self.trials.pivot(index=["repeat", "fold"], columns="method", values="score")
        secondary_metric = self.objective.metrics[1]
        rows = []
        for method, trials in self.trials.groupby("method", sort=False):
            score = self.average_folds(scores[method])
            difference = self.average_folds(scores[method] - scores[self.method])
            role = "baseline" if method in self.baselines else "candidate"
            row = {
                "method": method,
                "role": "saved" if method == self.method else role,
                "metric": self.metric,
                "score": score.estimate,
                "low": max(score.low, 0),
                "high": score.high,
                "difference": difference.estimate,
                "difference_low": difference.low,
                "difference_high": difference.high,
                secondary_metric: trials[secondary_metric].mean(),
                "networks": trials["networks"].mean(),
            }
            if "loss" in trials:
                row["loss"] = trials["loss"].iloc[0]
            rows.append(row)
        return pd.DataFrame(rows).sort_values("score", kind="stable")

    def estimate_gains(self, baseline: str) -> dict[str, Interval]:
        """Return the fraction of a baseline's score that the saved method removes, by source.

        Cross-validation of only a sample is ignored.
        """
        # The ratio is more precise than the difference, but is undefined if a method has no error.
        metric = "gain" if self.has_score("gain", baseline) else "excess"
        gains = {"on the test rows": self.get_score(metric, baseline)}
        row = self.leaderboard.set_index("method").loc[baseline]
        if not self.is_sampled and row["score"]:
            differences = row[["difference", "difference_low", "difference_high"]]
            source = "in the backtests" if self.metadata.time else "in cross-validation"
            gains[source] = Interval(*differences / row["score"])
        return gains

    def compare_with(self, baseline: str) -> Literal["better", "worse", "tie", "mixed"]:
        """A gain must be significant in one source, and have the same sign in all."""
        gains = self.estimate_gains(baseline).values()
        if not any(map(is_significant, gains)):
            return "tie"
        if all(gain.estimate > 0 for gain in gains):
            return "better"
        return "worse" if all(gain.estimate < 0 for gain in gains) else "mixed"


def is_significant(interval: Interval) -> bool:
    """Return whether the interval excludes 0. One with NaN bounds does not."""
    return interval.low > 0 or interval.high < 0
