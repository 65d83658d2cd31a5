"""A flow study's findings: sentences in plain English, for planners, with their evidence."""

from collections.abc import Iterator
from itertools import pairwise

import numpy as np
import pandas as pd
from scipy.stats import binom

from neural_ensembles.flows.columns import ENDS, format_names
from neural_ensembles.flows.inference import LEAKAGE_REASONS
from neural_ensembles.flows.regressor import KEPT_ENDS
from neural_ensembles.flows.schema import is_intrazonal
from neural_ensembles.flows.training_pairs import summarize_causes
from neural_ensembles.report.page import Finding
from neural_ensembles.stats.intervals import Interval
from neural_ensembles.studies.flows.experiment import FlowStudy, Scenario, estimate_mean
from neural_ensembles.utils.text import format_count, format_number, join_words

MIN_BIN_ROWS = 10  # in the first and the last row of the table of errors
MAX_BIN_EDGES = 5
MAX_MISS_RATIO = 1.5  # of the miss rate for one size of flow to the nominal rate
NAMED_ITEM_COUNT = 3


def describe_table(study: FlowStudy) -> str:
    flows, region_count = study.measured["flow"], study.pairs[list(ENDS)].stack().nunique()
    return (
        f"{len(study.pairs):,} rows among {region_count:,} regions. The {len(flows):,} measured "
        f"flows sum to {format_flow(flows.sum())}, and {(flows == 0).mean():.0%} of them are 0."
    )


def list_findings(study: FlowStudy, scenario: Scenario | None = None) -> list[Finding]:
    """Return the findings. Unfavourable ones come first, starting with a baseline that wins."""
    findings = [
        *_compare_with_baselines(study),
        *(_describe_scenario(scenario) if scenario else ()),
        *_describe_filled_table(study),
        _describe_errors(study),
        _describe_coverage(study),
        *_describe_effects(study),
        *(Finding(statement, "Check", advice, "bad") for statement, advice in _list_checks(study)),
    ]
    return sorted(findings, key=lambda finding: finding.tone != "bad")


def _compare_with_baselines(study: FlowStudy) -> Iterator[Finding]:
    ratio, baseline = study.compare_with("constant"), "giving every pair the mean flow"
    evidence = (
        f"On {format_count(len(study.held_out), 'held-out pair')}, each predicted by a fit without "
        f"its flow, the deviance is {describe_ratio(ratio)}. Deviance is a squared error that "
        "allows larger flows to vary more."
    )
    advice = "Do not rely on its estimates: measure more pairs, or add sizes or costs."
    yield _make_comparison(ratio, baseline, evidence, advice, is_tie_acceptable=False)

    ratio = study.compare_with("gravity")
    evidence = (
        f"The deviance is {describe_ratio(ratio)}. That baseline is a Poisson regression on the "
        "same columns, with an effect for each origin and destination."
    )
    advice = "Prefer such a regression for this table, or add the columns that it lacks."
    yield _make_comparison(
        ratio, "a standard gravity model", evidence, advice, is_tie_acceptable=True
    )


def _make_comparison(
    ratio: Interval, baseline: str, evidence: str, advice: str, is_tie_acceptable: bool
) -> Finding:
    if ratio.high < 1:
        statement = f"The model's error is {_format_ratio(ratio.estimate)} than that of {baseline}."
        return Finding(statement, "Better", evidence, "good")
    if ratio.low > 1:
        return Finding(
            f"The model is worse than {baseline}.", "Worse", f"{evidence} {advice}", "bad"
        )
    statement = f"The model is not clearly better or worse than {baseline}."
    if is_tie_acceptable:
        return Finding(statement, "Tie", evidence)
    return Finding(statement, "Weak", f"{evidence} {advice}", "bad")


def _describe_scenario(scenario: Scenario) -> Iterator[Finding]:
    flows = scenario.flows
    before, after = (format_flow(flows[key].sum()) for key in ("before", "after"))
    rise, fall = (format_flow((sign * flows["change"]).clip(0).sum() + 0) for sign in (1, -1))
    columns = (
        f"{name!r} in {format_count(count, 'row')}" for name, count in scenario.row_counts.items()
    )
    kept = join_words(KEPT_ENDS[scenario.keep])
    total = (
        f"The totals by {kept} are kept."
        if scenario.keep
        else f"The total goes from {before} to {after}."
    )
    yield Finding(
        f"In the scenario, flows rise by {rise} in all, and fall by {fall}. "
        "Open scenario.csv for each pair.",
        "Scenario",
        f"It changes {join_words(columns)}. {total} Flows are scaled by the elasticities, which "
        "need not be causal, and which no held-out pair tests. A flow of 0 stays 0, unless its "
        "pair becomes reachable.",
    )
    for message in scenario.warnings:
        yield Finding("Part of the scenario has no effect.", "Check", message, "bad")
    if causes := summarize_causes(flows["caution"][flows["change"] != 0].to_numpy()):
        evidence = f"The column 'caution' of scenario.csv marks them: {causes}."
        yield Finding(
            "Some of the scenario's changes are extrapolations.", "Check", evidence, "bad"
        )


def _describe_filled_table(study: FlowStudy) -> Iterator[Finding]:
    if (imputed := study.imputed).empty:
        evidence = "To estimate a flow, give its pair a row with an empty flow."
        yield Finding(
            "No flow was estimated, so filled.csv only repeats the table.", "Filled", evidence
        )
        return
    totals = (
        f" They match the totals by {join_words(study.balanced_ends)}."
        if study.balanced_ends
        else ""
    )
    pairs = [
        f"{pair.origin} → {pair.destination} ({format_flow(pair.low)} to {format_flow(pair.high)})"
        for pair in imputed.head(NAMED_ITEM_COUNT).itertuples()
    ]
    yield Finding(
        f"Open filled.csv: your table with {format_count(len(imputed), 'missing flow')} estimated.",
        "Filled",
        f"Each has a {study.coverage:.0%} interval.{totals} Least sure: {join_words(pairs)}.",
    )


def _describe_errors(study: FlowStudy) -> Finding:
    errors = tabulate_errors(study)
    rows = errors.loc[[errors["pair_count"].idxmax(), errors.index[-1]]].drop_duplicates()
    parts = [f"{row.error} where it is {row.label}" for row in rows.itertuples()]
    evidence = "Half the held-out flows of that size were closer. “Errors” has every size."
    return Finding(f"A prediction is usually off by {', and by '.join(parts)}.", "Error", evidence)


def _describe_coverage(study: FlowStudy) -> Finding:
    coverage = estimate_mean(study.held_out["is_covered"].to_numpy(float), study.held_out)
    statement = (
        f"The {study.coverage:.0%} intervals held {coverage.estimate:.1%} of the held-out flows."
    )
    evidence = f"95% interval: {max(coverage.low, 0):.1%} to {min(coverage.high, 1):.1%}."
    if coverage.high < study.coverage:
        return Finding(statement, "Check", f"{evidence} They are too narrow.", "bad")
    sizes = tabulate_errors(study)
    covered_counts = (sizes["coverage"] * sizes["pair_count"]).round()
    min_coverage = 1 - MAX_MISS_RATIO * (1 - study.coverage)
    p_values = binom.cdf(covered_counts, sizes["pair_count"], min_coverage)
    if p_values.min() < 0.01 / len(sizes):  # with a Bonferroni correction
        worst = sizes.iloc[p_values.argmin()]
        evidence += (
            f" They are too narrow where the prediction is {worst['label']}: there they held "
            f"{worst['coverage']:.0%} of {worst['pair_count']:,}."
        )
        return Finding(statement, "Check", evidence, "bad")
    return Finding(statement, "Intervals", evidence)


def _describe_effects(study: FlowStudy) -> Iterator[Finding]:
    effects = tabulate_effects(study).set_index("column").loc[study.ranked_terms]
    effects = effects[effects["low"] * effects["high"] > 0].head(NAMED_ITEM_COUNT)
    changes = [
        f"{row.step} {row.name} goes with {format_number(row.estimate_change, '+.1%')} flow "
        f"({format_number(row.low_change, '+.1%')} to {format_number(row.high_change, '+.1%')})"
        for row in effects.itertuples()
    ]
    if changes:
        evidence = (
            f"{'; '.join(changes)}. These are 95% intervals. Columns with a clear effect are "
            "ranked by that of one standard deviation."
        )
        yield Finding(f"Flows vary most with {join_words(effects['name'])}.", "Columns", evidence)


def _list_checks(study: FlowStudy) -> Iterator[tuple[str, str]]:
    """Yield a statement and its evidence for each thing that could make the scores misleading."""
    pairs, causes = study.pairs, study.imputed["caution"].to_numpy()
    if count := np.count_nonzero(causes != ""):
        yield (
            f"The scores do not apply to {count:,} of {format_count(len(causes), 'estimate')}.",
            f"These are extrapolations: {summarize_causes(causes)}. The true flows may lie far "
            "outside their intervals. The column 'caution' of filled.csv marks them.",
        )
    for leak in LEAKAGE_REASONS:
        if names := [name for name, reason in study.exclusions.items() if reason == leak]:
            subject = "It" if len(names) == 1 else "Each"
            yield f"The model excludes {format_names(names)}.", f"{subject} {leak}."
    if study.total_columns:
        yield (
            f"A region's total flow is given in {format_names(study.total_columns)}.",
            "It includes the held-out flows, so the scores apply only where such totals are known.",
        )
    origins, destinations = (set(pairs[end].dropna()) for end in ENDS)
    possible_count = len(origins) * len(destinations) - len(origins & destinations)
    unlisted_count = possible_count - len(pairs[~is_intrazonal(pairs)].drop_duplicates(list(ENDS)))
    if unlisted_count > 0.02 * possible_count and study.measured["flow"].all():
        yield (
            f"No flow is 0, but the table lacks {unlisted_count:,} of {possible_count:,} pairs.",
            "If they had no flow, add them with 0, or small flows will be overestimated.",
        )
    if count := pairs["filled"].isna().sum():
        yield (
            f"{format_count(count, 'row')} got no estimate.",
            "A region, a size or the distance is missing.",
        )


def tabulate_errors(study: FlowStudy) -> pd.DataFrame:
    """Return the median error and the coverage of held-out pairs, by decade of the prediction."""
    held_out = study.held_out
    predictions, ordered = held_out["ours"], np.sort(held_out["ours"])
    edges = 10.0 ** np.arange(-30, 30)
    edges = edges[(edges > ordered[MIN_BIN_ROWS - 1]) & (edges <= ordered[-MIN_BIN_ROWS])]
    edges = edges[-MAX_BIN_EDGES:]
    names = [format_flow(edge) for edge in edges]
    middle = map(" to ".join, pairwise(names))
    labels = [f"under {names[0]}", *middle, f"{names[-1]} or more"] if names else ["of any size"]
    errors = (held_out["flow"] - predictions).abs()
    rows = held_out.assign(error=errors, relative_error=errors / predictions)
    table = rows.groupby(np.digitize(predictions, edges)).agg(
        error=("error", "median"),
        relative_error=("relative_error", "median"),
        coverage=("is_covered", "mean"),
        pair_count=("error", "size"),
    )
    return table.assign(label=pd.Series(labels), error=table["error"].map(format_flow))


def tabulate_effects(study: FlowStudy) -> pd.DataFrame:
    """Return the elasticities, with the user's `name` and the change in flow for one `step`."""
    rows = study.elasticities
    is_percent = rows["per"] == "percent"
    log_changes = rows[["estimate", "low", "high"]].mul(
        np.where(is_percent, np.log(1.1), 1), axis=0
    )
    labels = [label.partition(": ") for label in rows["column"]]  # as in "distance: 0 to 5"
    return rows.assign(
        name=[study.columns.get(key, key) + separator + level for key, separator, level in labels],
        step=np.where(is_percent, "10% more", "1 more"),
        **np.expm1(log_changes.clip(upper=10)).add_suffix("_change"),
    )


def describe_ratio(ratio: Interval) -> str:
    low, high = (format_number(bound - 1, "+,.1%") for bound in (ratio.low, ratio.high))
    change = (
        "not clearly different" if ratio.low <= 1 <= ratio.high else _format_ratio(ratio.estimate)
    )
    return f"{change} (95% interval: {low} to {high})"


def _format_ratio(ratio: float) -> str:
    return f"{min(1 - ratio, 0.999):.1%} lower" if ratio < 1 else f"{ratio - 1:,.1%} higher"


def format_flow(value: float) -> str:
    """Format a flow as an integer, or with three significant digits if it is a small fraction."""
    return f"{value:,.0f}" if abs(value) >= 100 or value % 1 == 0 else f"{value:.3g}"
