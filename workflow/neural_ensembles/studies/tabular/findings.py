"""A study's findings: sentences in plain English, for analysts, with their evidence."""

from collections.abc import Iterator

import numpy as np
import pandas as pd

from neural_ensembles.report.page import Finding
from neural_ensembles.studies.tabular.dataset import MAX_LISTED_ITEMS, describe_table
from neural_ensembles.studies.tabular.formatting import (
    METRIC_LABELS,
    choose_score_format,
    describe_constant,
    format_amount,
    format_estimate,
)
from neural_ensembles.studies.tabular.objective import Decision
from neural_ensembles.studies.tabular.scores import NEW_ENTITIES_PREFIX, Assessment, is_significant
from neural_ensembles.utils.text import format_count, join_truncated, join_words, wrap_paragraphs

MAX_LEAKAGE_FINDINGS = 5
DEFAULT_TOP_FRACTION = 0.1  # of rows, for the lift without `act_on`
MAX_NAMED_COLUMNS = 3
BASELINE_PHRASES = {
    "linear": "a linear model",
    "gradient_boosting": "gradient boosting",
    "last_season": "last season's value",
    "recent_mean": "the recent mean",
}
METRIC_DEFINITIONS = {
    "rmse": "RMSE is the root mean squared error, in the target's units.",
    "mae": "MAE is the mean absolute error, in the target's units.",
    "deviance": "The deviance is an error for counts and amounts, which judges each miss relative "
    "to the size of its prediction.",
    "pinball": "The pinball loss weighs errors on each side so that the quantile scores best.",
    "brier": "The Brier score is the mean squared error of the probabilities.",
    "error_rate": "The error rate is that of the likeliest class.",
}

LEAKAGE_ADVICE = "If it will not be known when you predict, list it in the setting “ignore”."
NEXT_STEP = Finding(
    "For predictions, run with predict=new.csv and open predictions.csv.",
    "Next",
    "It is written beside report.html, which has the charts, and model.npz, the saved model.",
)


def list_findings(assessment: Assessment) -> list[Finding]:
    """Return the findings. A better baseline, and anything that could mislead, come first."""
    describe = _describe_classifier if assessment.objective.classes else _describe_regressor
    findings = [
        *_describe_outliers(assessment),
        *_describe_new_entities(assessment),
        *_describe_leakage(assessment),
        _compare_with_constant(assessment),
        _describe_columns(assessment),
        NEXT_STEP,
        *describe(assessment),
        *_describe_bias(assessment),
        *_describe_groups(assessment),
        _compare_with_baselines(assessment),
    ]
    return sorted(findings, key=lambda finding: finding.badge != "Beaten")


def format_summary(assessment: Assessment) -> str:
    """Return the description of the table and the findings, wrapped for a terminal."""
    lines = [f"{finding.statement} {finding.evidence}" for finding in list_findings(assessment)]
    return wrap_paragraphs([" ".join(describe_table(assessment.metadata)), *lines])


def describe_decision_rule(assessment: Assessment) -> str:
    decision, threshold = assessment.objective.decision, assessment.threshold
    if decision is None or threshold is None:
        return "Each row gets its likeliest class."
    if threshold == decision.break_even:
        reason = "where acting starts to pay"
    else:
        reason = f"which {decision.act_on:.3%}".rstrip("0%").rstrip(".") + "% of other rows reached"
    label = str(decision.positive)
    return f"A row is called {label!r} from a probability of {threshold:.3g}, {reason}."


def _format_score(assessment: Assessment, metric: str) -> str:
    return format_estimate(metric, assessment.get_score(metric))


def _describe_test_rows(assessment: Assessment) -> str:
    rows = format_count(len(assessment.test_rows), "test row")
    return f"Measured on {rows}, which neither trained nor chose it."


def _describe_outliers(assessment: Assessment) -> Iterator[Finding]:
    outliers = assessment.metadata.outliers
    if outliers.empty:
        return
    rows = [f"{row} ({target:,.10g})" for row, target in outliers.itertuples(index=False)]
    statement = (
        f"{assessment.metadata.target!r} lies far beyond all its other values in data "
        f"{'row' if len(rows) == 1 else 'rows'} {join_truncated(rows, MAX_LISTED_ITEMS)}."
    )
    evidence = (
        "Such outliers train and are scored like any other row, so they weigh heavily on the model "
        "and on every figure here. If they are errors, correct or remove them and run again."
    )
    yield Finding(statement, "Check", evidence, "bad")


def _describe_new_entities(assessment: Assessment) -> Iterator[Finding]:
    metric = "error_rate" if assessment.objective.classes else assessment.metric
    if not assessment.has_score(NEW_ENTITIES_PREFIX + metric):
        return
    metadata = assessment.metadata
    spec = choose_score_format(assessment, metric)
    new_score = format_estimate(metric, assessment.get_score(NEW_ENTITIES_PREFIX + metric))
    constant_score = assessment.get_score(NEW_ENTITIES_PREFIX + metric, "constant")
    lower_bound = assessment.get_score(NEW_ENTITIES_PREFIX + assessment.metric).low
    is_worse = lower_bound > assessment.get_score(assessment.metric).estimate
    advice = f"If you will predict new ones, run again with group={metadata.entity}."
    if metadata.time:  # the test rows have new entities as often as future rows will
        advice = "A study by “time” cannot also take a “group”."
    rule = "" if assessment.threshold is None else " of the likeliest class"
    yield Finding(
        f"For a new {metadata.entity!r}, the {METRIC_LABELS[metric]}{rule} is {new_score}, "
        f"against {assessment.get_score(metric).estimate:{spec}} on the test rows.",
        "New cases",
        f"The {metadata.row_count:,} rows have {metadata.entity_count:,} values of "
        f"{metadata.entity!r}, so the other scores are for values that the model has seen. "
        f"Without a model it is {constant_score.estimate:{spec}}. {advice}",
        "bad" if is_worse and not metadata.time else "plain",
    )


def _describe_leakage(assessment: Assessment) -> Iterator[Finding]:
    columns = assessment.leaking_columns.nlargest(MAX_LEAKAGE_FINDINGS, "univariate_r2")
    for name, r2 in zip(columns["column"], columns["univariate_r2"], strict=True):
        evidence = f"It explains {r2:.1%} of the variance. {LEAKAGE_ADVICE}"
        yield Finding(f"{name!r} alone all but gives the target away.", "Check", evidence, "bad")


def _describe_columns(assessment: Assessment) -> Finding:
    table = assessment.importance
    top = table[table["min_importance"] > 0].nlargest(MAX_NAMED_COLUMNS, "importance")
    statement = "No column clearly matters to the model."
    if len(top):
        statement = f"The model relies most on {join_words(map(repr, top['column']))}."
    evidence = [
        f"{row.column!r} nearly duplicates {row.duplicates}, so they share the credit."
        for row in top[top["duplicates"] != ""][:1].itertuples()
    ]
    for row in table.dropna(subset="univariate_r2").nlargest(1, "univariate_r2").itertuples():
        evidence.append(
            f"The strongest single column is {row.column!r}, which explains "
            f"{row.univariate_r2:.1%} of the target's variance. {LEAKAGE_ADVICE}"
        )
    return Finding(statement, "Columns", " ".join(evidence))


def _describe_gain(assessment: Assessment, baseline: str) -> str:
    """Return the gain that decides a comparison, or every gain if they disagree."""
    gains = assessment.estimate_gains(baseline)
    if not assessment.has_score("gain", baseline):
        return "undefined, as one of the two has no error on the test rows"
    if assessment.compare_with(baseline) != "mixed":
        source = max(gains, key=lambda source: is_significant(gains[source]))
        gains = {source: gains[source]}
    return join_words(f"{format_estimate('gain', gains[key], '.1%')} {key}" for key in gains)


def _compare_with_constant(assessment: Assessment) -> Finding:
    constant = f"always answering with {describe_constant(assessment.objective)}"
    if exposure := assessment.metadata.special.exposure:
        constant += f" per unit of {exposure!r}"
    label = METRIC_LABELS[assessment.metric]
    spec = choose_score_format(assessment, assessment.metric)
    score = assessment.get_score(assessment.metric).estimate
    constant_score = assessment.get_score(assessment.metric, "constant").estimate
    evidence = (
        f"{METRIC_DEFINITIONS[assessment.metric]} On the test rows it is {score:{spec}} against "
        f"{constant_score:{spec}}. The gain is {_describe_gain(assessment, 'constant')}."
    )
    if assessment.compare_with("constant") != "better":
        evidence += " The columns may say little about the target, or the rows may be too few."
        return Finding(f"The model is not clearly better than {constant}.", "Weak", evidence, "bad")
    statement = f"The model's {label} is {1 - score / constant_score:.1%} below that of {constant}."
    return Finding(statement, "Gain", evidence, "good")


def _compare_with_baselines(assessment: Assessment) -> Finding:
    """A difference that is not significant is a tie, whatever its sign."""

    def join_names(names: list[str]) -> str:
        return join_words(BASELINE_PHRASES.get(name, name) for name in names)

    baselines = [name for name in assessment.baselines if name != "constant"]
    losses, mixed, ties, wins = (
        [name for name in baselines if assessment.compare_with(name) == outcome]
        for outcome in ("worse", "mixed", "tie", "better")
    )
    gains = [
        f"over {join_names([name])}, {_describe_gain(assessment, name)}"
        for name in (*losses, *mixed, *ties, *wins)
    ]
    evidence = f"The model's gain in {METRIC_LABELS[assessment.metric]}: {'; '.join(gains)}."
    if losses:
        best = min(losses, key=lambda name: assessment.get_score(assessment.metric, name).estimate)
        statement = (
            f"A baseline did better: {join_names(losses)}. If that difference matters, use "
            f"{join_names([best])} instead; a study saves only the networks."
        )
        return Finding(statement, "Beaten", evidence, "bad")
    if mixed:
        statement = f"Against {join_names(mixed)}, the test rows and the earlier splits disagree."
        return Finding(statement, "Mixed", evidence)
    if ties:
        clause = f", and beats {join_names(wins)}" if wins else ""
        evidence += " A tie is a difference that chance could give."
        return Finding(f"It ties with {join_names(ties)}{clause}.", "Tie", evidence)
    return Finding(f"It beats {join_names(wins)}.", "Ahead", evidence, "good")


def _describe_bias(assessment: Assessment) -> Iterator[Finding]:
    """State a significant bias and, for a forecast or an exposure, also any other."""
    if not assessment.has_score("bias"):
        return
    bias, special = assessment.get_score("bias"), assessment.metadata.special
    if not (is_significant(bias) or special.time or special.exposure):
        return
    spec, rows = choose_score_format(assessment, "bias"), assessment.test_rows
    subject = "Probabilities" if assessment.objective.classes else "Predictions"
    statement = f"{subject} are too {'high' if bias.estimate > 0 else 'low'} on average"
    if not assessment.objective.classes and rows["actual"].min() >= 0 < rows["actual"].max():
        mean = np.average(rows["actual"], weights=rows.get("weight"))
        statement += f", by {abs(bias.estimate) / mean:.1%} of the actual total"
    evidence = f"Predicted less actual, per test row: {format_estimate('bias', bias, spec)}."
    if is_significant(bias):
        yield Finding(f"{statement}.", "Bias", evidence, "bad")
    else:
        yield Finding(f"{statement}, which chance could explain.", "Bias", evidence)


def _describe_groups(assessment: Assessment) -> Iterator[Finding]:
    metrics = ("acted_on", "bias", assessment.metric)
    metric = next(filter(assessment.has_score, metrics))
    spec = choose_score_format(assessment, metric)
    for column, scores in assessment.group_scores.groupby("column", sort=False):
        ranked = scores[scores["metric"] == metric].sort_values("estimate").iloc[[0, -1]]
        lowest, highest = (
            f"{row.estimate:{spec}} for {row.group!r} ({format_count(row.rows, 'row')})"
            for row in ranked.itertuples()
        )
        statement = f"By {column!r}, the {METRIC_LABELS[metric]} runs from {lowest} to {highest}."
        evidence = "Small groups differ by chance; group_scores.csv has each interval."
        biased = scores.query("metric == 'bias' and (low > 0 or high < 0)")["group"]
        if len(biased):
            names = join_truncated(map(repr, biased), MAX_LISTED_ITEMS)
            evidence += f" The bias is significant, as for 1 group in 20 by chance, for {names}."
        yield Finding(statement, "Groups", evidence)


def _describe_classifier(assessment: Assessment) -> Iterator[Finding]:
    decision = assessment.objective.decision
    if decision and assessment.has_score("recall"):
        yield _describe_recall(assessment, decision)
        if assessment.has_score("cost"):
            yield _describe_cost(assessment, decision)
        if assessment.has_score("auc"):
            yield _describe_lift(assessment, decision)
    yield _describe_error_rate(assessment)


def _describe_recall(assessment: Assessment, decision: Decision) -> Finding:
    positive, flagged = assessment.is_positive("actual"), assessment.is_positive("prediction")
    true_positive_count = int((positive & flagged).sum())
    recall = true_positive_count / positive.sum()
    statement = (
        f"Of {format_count(positive.sum(), 'test row')} that are {str(decision.positive)!r}, the "
        f"model finds {true_positive_count:,} ({recall:.0%}) and misses "
        f"{positive.sum() - true_positive_count:,}."
    )
    if flagged.any():
        statement += (
            f" It flags {flagged.sum():,} of all {len(flagged):,}, and is right about "
            f"{true_positive_count / flagged.sum():.0%} of those."
        )
    evidence = describe_decision_rule(assessment)
    needs_threshold = assessment.threshold is None and recall < 0.5
    if needs_threshold:
        evidence += " To find more, say what a miss costs (“miss_cost”), or the share of rows "
        evidence += "that you can act on (“act_on”)."
    evidence += f" Recall {_format_score(assessment, 'recall')}."
    return Finding(statement, "Decision", evidence, "bad" if needs_threshold else "plain")


def _describe_cost(assessment: Assessment, decision: Decision) -> Finding:
    assert decision.miss_cost and decision.false_alarm_cost
    cost = assessment.get_score("cost")
    base_rate = assessment.is_positive("actual").mean()
    # The costs of the two constant policies.
    costs = {
        "none": base_rate * decision.miss_cost,
        "all": (1 - base_rate) * decision.false_alarm_cost,
    }
    policy = "none" if costs["none"] <= costs["all"] or decision.act_on else "all"
    saving = 1 - cost.estimate / costs[policy]
    comparison = f"{saving:.0%} less than" if saving > 0 else "no less than"
    return Finding(
        f"Its mistakes cost {format_amount(cost.estimate)} a row, {comparison} acting on {policy} "
        "of the rows.",
        "Cost",
        f"A miss costs {decision.miss_cost:g} and a false alarm {decision.false_alarm_cost:g}. "
        f"Acting on none costs {format_amount(costs['none'])} a row, on all "
        f"{format_amount(costs['all'])}, and as the model says {format_estimate('cost', cost)}.",
        "good" if cost.high < costs[policy] else "plain" if saving > 0 else "bad",
    )


def _describe_lift(assessment: Assessment, decision: Decision) -> Finding:
    fraction = decision.act_on or DEFAULT_TOP_FRACTION
    recall = assessment.interpolate_recall(fraction)
    return Finding(
        f"The {100 * fraction:g}% of rows that it ranks highest hold {recall:.0%} of those that "
        f"are {str(decision.positive)!r}, {recall / fraction:.1f} times as many as chance would "
        "give.",
        "Ranking",
        f"AUC {_format_score(assessment, 'auc')}, where 0.5 is chance and 1 is perfect.",
    )


def _describe_error_rate(assessment: Assessment) -> Finding:
    rows = assessment.test_rows
    majority_class = rows["majority_class"].iloc[0]
    error_rate = (rows["prediction"] != rows["actual"]).mean()
    majority_error_rate = (rows["actual"] != majority_class).mean()
    statement = (
        f"It is wrong about {error_rate:.1%} of rows. Always answering {str(majority_class)!r} is "
        f"wrong about {majority_error_rate:.1%}."
    )
    evidence = f"Error rate {_format_score(assessment, 'error_rate')}."
    if assessment.threshold is not None:
        evidence = (
            "The threshold does not aim at the fewest mistakes: the likeliest class would be "
            f"wrong in {_format_score(assessment, 'error_rate')}."
        )
    return Finding(statement, "Error", f"{evidence} {_describe_test_rows(assessment)}")


def _describe_regressor(assessment: Assessment) -> Iterator[Finding]:
    quantile = assessment.objective.quantile
    yield _describe_quantile(assessment, quantile) if quantile else _describe_errors(assessment)
    yield _describe_intervals(assessment)


def _describe_errors(assessment: Assessment) -> Finding:
    actual = assessment.test_rows["actual"]
    errors = (actual - assessment.test_rows["prediction"]).abs()
    mae = assessment.get_score("mae").estimate
    scale, statistic = abs(actual.mean()), "mean"
    if actual.min() < 0 < actual.max():  # then an error relative to the mean is meaningless
        scale, statistic = actual.std(), "standard deviation"
    relative = f", which is {mae / scale:.1%} of its {statistic}" if scale > 0 else ""
    target = assessment.metadata.target
    return Finding(
        f"Predictions of {target!r} are off by {format_amount(mae)} on average{relative}.",
        "Error",
        f"Half are within {format_amount(errors.median())}, and nine in ten within "
        f"{format_amount(errors.quantile(0.9))}. MAE {_format_score(assessment, 'mae')}; RMSE "
        f"{_format_score(assessment, 'rmse')}. {_describe_test_rows(assessment)}",
    )


def _describe_quantile(assessment: Assessment, quantile: float) -> Finding:
    below = assessment.get_score("below")
    return Finding(
        f"{assessment.metadata.target!r} was at or below its predicted {quantile:g} quantile in "
        f"{format_estimate('below', below)} of rows.",
        "Quantile",
        f"Pinball loss {_format_score(assessment, 'pinball')}. {_describe_test_rows(assessment)}",
        "bad" if below.high < quantile or below.low > quantile else "plain",
    )


def _describe_intervals(assessment: Assessment) -> Finding:
    rows, nominal = assessment.test_rows, assessment.coverage
    if nominal is None:
        return Finding("The rows are too few for prediction intervals.", "Intervals", tone="bad")
    coverage = assessment.get_score("coverage")
    widths = rows["high"] - rows["low"]
    relative = ""
    if (rows["actual"] >= 0).all() and (rows["prediction"] > 0).mean() > 0.9:
        relative = f", or {(widths / rows['prediction']).median():.0%} of the prediction"
    is_too_narrow = coverage.high < nominal
    return Finding(
        f"The {nominal:.0%} prediction intervals are typically {format_amount(widths.median())} "
        f"wide{relative}.",
        "Too narrow" if is_too_narrow else "Intervals",
        f"They held {format_estimate('coverage', coverage)} of the test rows."
        f"{_describe_time_drift(rows)}",
        "bad" if is_too_narrow else "plain",
    )


def _describe_time_drift(rows: pd.DataFrame) -> str:
    """Compare the first and last third of the test period, whose horizon may exceed the user's."""
    if "time" not in rows or rows["time"].nunique() < 3:
        return ""
    progress = rows["time"].rank(method="dense", pct=True)
    is_covered = rows["actual"].between(rows["low"], rows["high"])
    errors = (rows["actual"] - rows["prediction"]).abs()
    first, last = progress <= 1 / 3, progress > 2 / 3
    return (
        f" In the first third of their time they held {is_covered[first].mean():.0%}, with an MAE "
        f"of {format_amount(errors[first].mean())}; in the last, {is_covered[last].mean():.0%} and "
        f"{format_amount(errors[last].mean())}."
    )
