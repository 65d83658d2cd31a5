"""Labels and number formats for a study's methods and metrics. Imports no Matplotlib."""

import math

from neural_ensembles.methods.registry import get_method_label
from neural_ensembles.stats.intervals import Interval
from neural_ensembles.studies.tabular.objective import Objective
from neural_ensembles.studies.tabular.scores import Assessment
from neural_ensembles.utils.text import format_number

METRIC_LABELS = {
    "rmse": "RMSE",
    "mae": "MAE",
    "deviance": "deviance",
    "bias": "bias",
    "pinball": "pinball loss",
    "brier": "Brier score",
    "error_rate": "error rate",
    "decision_error_rate": "error rate",
    "auc": "AUC",
    "recall": "recall",
    "precision": "precision",
    "acted_on": "share acted on",
    "cost": "cost per row",
    "coverage": "share within the intervals",
    "below": "share at or below the prediction",
}
FORECAST_LABELS = {"last_season": "Last season's value", "recent_mean": "Recent mean"}
ERROR_RATES = ("error_rate", "decision_error_rate")
PERCENT_METRICS = (*ERROR_RATES, "recall", "precision", "acted_on", "coverage", "below")


def capitalize_first(text: str) -> str:
    return text[:1].upper() + text[1:]


def truncate_label(label: object, width: int = 28) -> str:
    text = str(label)
    return text if len(text) <= width else text[: width - 1] + "…"


def choose_number_format(magnitude: float) -> str:
    """Return a format spec that shows numbers of this magnitude to three significant digits."""
    if not math.isfinite(magnitude) or magnitude == 0:
        return ",.0f"
    exponent = math.floor(math.log10(abs(magnitude)))
    return f",.{max(2 - exponent, 0)}f" if -5 < exponent < 12 else ".2e"


def format_amount(value: float) -> str:
    return format_number(value, choose_number_format(value))


def choose_score_format(assessment: Assessment, metric: str) -> str:
    """Return the format spec that suits the saved method's test score."""
    if metric == "bias":
        return (
            "+.1%" if assessment.objective.classes else "+" + choose_score_format(assessment, "mae")
        )
    magnitude = assessment.get_score(metric).estimate or assessment.leaderboard["score"].min()
    return _choose_metric_format(metric, magnitude)


def _choose_metric_format(metric: str, magnitude: float) -> str:
    if metric in PERCENT_METRICS:
        return ".1%"
    return ".3f" if metric == "auc" else choose_number_format(magnitude)


def format_estimate(metric: str, score: Interval, spec: str = "") -> str:
    """Return text such as "0.25 (95% interval 0.20 to 0.30)"."""
    spec = spec or _choose_metric_format(metric, score.estimate)
    estimate, low, high = (format_number(x, spec) for x in (score.estimate, score.low, score.high))
    if math.isnan(score.low):
        return f"{estimate} (too few rows, groups or times for an interval)"
    return f"{estimate} (95% interval {low} to {high})"


def describe_constant(objective: Objective) -> str:
    """Return what the constant baseline predicts, such as "the mean"."""
    if objective.classes:
        return "each class's share"
    if objective.quantile is not None:
        return f"the {objective.quantile:g} quantile"
    return "the median" if objective.metrics[0] == "mae" else "the mean"


def format_method(method: str, objective: Objective) -> str:
    if method != "constant":
        return FORECAST_LABELS.get(method) or get_method_label(method)
    if objective.classes:
        return "Majority class"
    return capitalize_first(describe_constant(objective).removeprefix("the "))
