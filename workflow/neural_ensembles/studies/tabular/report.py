"""A study's HTML report and its tables. The findings come first, and the networks last."""

import math
import shlex
from collections.abc import Mapping
from dataclasses import astuple

import pandas as pd

from neural_ensembles.report.page import Block, BulletList, CodeBlock, DefinitionList, Page, Section
from neural_ensembles.report.tables import Table, TableColumn
from neural_ensembles.studies.tabular import charts
from neural_ensembles.studies.tabular.dataset import describe_table
from neural_ensembles.studies.tabular.findings import (
    METRIC_DEFINITIONS,
    describe_decision_rule,
    list_findings,
)
from neural_ensembles.studies.tabular.formatting import (
    METRIC_LABELS,
    capitalize_first,
    choose_number_format,
    choose_score_format,
    format_method,
)
from neural_ensembles.studies.tabular.scores import Assessment
from neural_ensembles.utils.text import format_count, format_number, join_words

MAX_EXPANDED_COLUMNS = 20
GAINS_FRACTIONS = (0.01, 0.02, 0.05, 0.1, 0.2, 0.3, 0.5)  # of rows acted on
MIN_GAINS_ROWS = 10  # acted on, for a line of the gains table
LOSS_LABELS = {
    "squared_error": "squared error",
    "absolute_error": "absolute error",
    "poisson": "Poisson",
    "gamma": "gamma",
    "tweedie": "Tweedie",
    "quantile": "quantile",
}
IMPORTANCE_NOTE = (
    "These charts show what the model leans on, not what causes the target. Columns that move "
    "together share their credit."
)
EFFECTS_NOTE = (
    "These are accumulated local effects: each row is moved only to a nearby value of one column, "
    "and the changes in its prediction are summed. 0 is the average row. All share one scale."
)
NCL_NOTE = (
    "NCL, negative correlation learning, trains small neural networks together so that their "
    "errors cancel; λ sets how strongly."
)
GROUP_METRICS = ("bias", "acted_on", "recall", "coverage")


def build_study_page(
    assessment: Assessment, model_path: str, run_info: Mapping[str, str], notice: str | None = None
) -> Page:
    """Build the report. `run_info` has the seed, version and date, by label."""
    metadata = assessment.metadata
    introduction, *remarks = describe_table(metadata)
    reasons: list[Block] = [IMPORTANCE_NOTE, charts.plot_importance(assessment)]
    if effects := charts.plot_effects(assessment):
        reasons.append(Section("How the prediction moves", [EFFECTS_NOTE, *effects]))
    groups = _build_group_table(assessment)
    sections = [
        Section("Findings", [*list_findings(assessment), BulletList(remarks)]),
        _build_test_section(assessment),
        *([Section("Groups", [groups])] if len(groups.data) else []),
        Section("Reasons", reasons),
        _build_baselines_section(assessment),
        _build_columns_section(assessment),
        _build_model_section(assessment, model_path, run_info),
    ]
    return Page(f"{metadata.target} in {metadata.file_name}", introduction, sections, notice)


def _build_test_section(assessment: Assessment) -> Section:
    objective = assessment.objective
    if not objective.classes:
        history, deciles = charts.plot_history(assessment), _build_decile_table(assessment)
        residuals = charts.plot_residuals(assessment)
        return Section("Errors", ["On the test rows.", history, deciles, *residuals])
    advice = "" if objective.decision else " The setting “positive” names a class to act on."
    blocks: list[Block | None] = [
        f"All of this is on the test rows. {describe_decision_rule(assessment)}{advice}",
        _build_gains_table(assessment),
        *charts.plot_class_curves(assessment),
        _build_class_table(assessment),
        charts.plot_confusion_matrix(assessment) if len(objective.classes) > 2 else None,
    ]
    return Section("Decisions", blocks)


def _build_baselines_section(assessment: Assessment) -> Section:
    test_rows = format_count(len(assessment.test_rows), "test row")
    sample = f"a sample of {assessment.compared_row_count:,}" if assessment.is_sampled else "the"
    repeat_count, fold_count = assessment.trials[["repeat", "fold"]].nunique()
    repeats = f", {repeat_count} times over" if repeat_count > 1 else ""
    protocol = f"{fold_count}-fold cross-validation{repeats}"
    if assessment.metadata.time:
        protocol = f"backtests at {fold_count} cut-offs"
    text = (
        f"{test_rows} were set aside first. The methods were compared on {sample} other rows, by "
        f"{protocol}."
    )
    if assessment.is_sampled:
        text += " For the test, which alone decides, each was fitted to all the other rows."
    if len(assessment.objective.losses) > 1:
        losses = join_words(LOSS_LABELS[loss] for loss in assessment.objective.losses)
        text += f" Each method got the better of two losses, {losses}."
    tables = _build_test_table(assessment), build_leaderboard(assessment)
    definitions = " ".join(
        [NCL_NOTE, *(METRIC_DEFINITIONS[name] for name in assessment.objective.metrics)]
    )
    return Section("Baselines", [text, definitions, *tables, _build_backtest_table(assessment)])


def _build_columns_section(assessment: Assessment) -> Section:
    data = assessment.metadata.columns.merge(assessment.importance, how="left")
    columns = [
        TableColumn("Column", "{column}"),
        TableColumn("Read as", "{kind}"),
        TableColumn("Detail", "{detail}"),
        TableColumn("Missing", "{missing:,.0f}"),
        TableColumn("Explains alone", "{univariate_r2:.0%}"),
    ]
    if data["duplicates"].any():
        columns.append(TableColumn("Nearly duplicates", "{duplicates}"))
    note = (
        "“Explains alone” is the share of the target's held-out variance that a line or a tree "
        "explains from that column. The setting “text” reads numbers as categories."
    )
    table: Block = Table("columns", "How each column was read", data, columns, note)
    if len(data) > MAX_EXPANDED_COLUMNS:
        table = Section(f"All {len(data):,} columns", [table], is_collapsed=True)
    return Section("Columns", [table])


def _build_model_section(assessment: Assessment, path: str, run_info: Mapping[str, str]) -> Section:
    ensemble = assessment.ensemble
    details = [format_count(int(ensemble["networks"]), "network")]
    if not math.isnan(ensemble["pool"]):
        details.append(f"chosen from {ensemble['pool']:.0f}")
    if assessment.loss:
        details.append(f"with the {LOSS_LABELS[assessment.loss]} loss")
    if not math.isnan(ensemble["lam"]):
        details.append(f"at λ = {format_number(ensemble['lam'], '.2f')}")
    blocks: list[Block | None] = [
        f"{format_method(assessment.method, assessment.objective)}, refitted on all "
        f"{format_count(assessment.metadata.row_count, 'row')}: {', '.join(details)}. It predicts "
        "without its training table. In an installed package, ./run is named neural-ensembles.",
        CodeBlock(f"./run --config {shlex.quote('model=' + path)} predict=new.csv"),
        charts.plot_lambda_sweep(assessment),
        _build_members_table(assessment),
        DefinitionList(run_info),
    ]
    return Section("The saved model", blocks)


def build_leaderboard(assessment: Assessment) -> Table:
    objective = assessment.objective
    metrics = objective.metrics[:2]
    primary, secondary = (capitalize_first(METRIC_LABELS[metric]) for metric in metrics)
    spec, secondary_spec = (choose_score_format(assessment, metric) for metric in metrics)
    data = assessment.leaderboard.copy()
    data.insert(1, "name", [format_method(method, objective) for method in data["method"]])
    columns = [
        TableColumn("Method", "{name}"),
        TableColumn("Role", "{role}"),
        *_make_interval_columns("Mean", "score", "", spec, primary),
        *_make_interval_columns("Mean", "difference", "difference_", spec, "Difference from saved"),
        TableColumn(secondary, f"{{{objective.metrics[1]}:{secondary_spec}}}"),
    ]
    if len(objective.losses) > 1:
        columns.append(TableColumn("Loss", "{loss}"))
    note = (
        "Lower is better. The intervals allow for the rows that splits share. These splits chose "
        "what was saved, so quote the test score."
    )
    return Table("leaderboard", "Every method on the same splits, best first", data, columns, note)


def _build_test_table(assessment: Assessment) -> Table:
    methods = [assessment.method, *assessment.baselines]
    data = pd.DataFrame({"name": [format_method(name, assessment.objective) for name in methods]})
    columns = [TableColumn("Method", "{name}")]
    for metric in filter(assessment.has_score, [*assessment.objective.metrics[:2], "auc"]):
        intervals = [astuple(assessment.get_score(metric, method)) for method in methods]
        data[[metric, f"{metric}_low", f"{metric}_high"]] = intervals
        spec = choose_score_format(assessment, metric)
        group = capitalize_first(METRIC_LABELS[metric])
        columns += _make_interval_columns("Score", metric, f"{metric}_", spec, group)
    note = ""
    if assessment.threshold is not None:
        note = "Each error rate is that of the likeliest class, without the saved threshold."
    return Table("test", "The saved method and the baselines on the test rows", data, columns, note)


def _build_backtest_table(assessment: Assessment) -> Table | None:
    if "cutoff" not in assessment.trials:
        return None
    scores = assessment.trials.pivot(index=["fold", "cutoff"], columns="method", values="score")
    methods, spec = (
        assessment.leaderboard["method"],
        choose_score_format(assessment, assessment.metric),
    )
    data = scores[methods].set_axis(range(len(methods)), axis=1).add_prefix("score").reset_index()
    columns = [TableColumn("Trained to", "{cutoff}")]
    for index, method in enumerate(methods):
        label = format_method(method, assessment.objective)
        columns.append(TableColumn(label, f"{{score{index}:{spec}}}"))
    title = f"{capitalize_first(METRIC_LABELS[assessment.metric])} from each cut-off to the next"
    return Table("backtests", title, data, columns)


def _build_decile_table(assessment: Assessment) -> Table | None:
    data, exposure = assessment.calibration, assessment.metadata.special.exposure
    if data.empty:
        return None
    spec = choose_number_format(data["expected"].abs().median())
    columns = [
        TableColumn("Bin", "{bin:.0f}"),
        TableColumn("Expected", f"{{expected:{spec}}}"),
        *_make_interval_columns("Mean", "actual", "", spec, "Actual"),
    ]
    if data["expected"].min() > 0:
        data = data.assign(ratio=data["actual"] / data["expected"])
        columns.append(TableColumn("Ratio", "{ratio:.2f}"))
    unit = f"per unit of {exposure!r}, with equal exposure" if exposure else "with equal weight"
    note = f"Means of the test rows {unit} in each bin. Bin 1 has the lowest predictions."
    title = f"Actual against expected, by {'decile' if len(data) == 10 else 'size'} of prediction"
    return Table("deciles", title, data, columns, note)


def _build_group_table(assessment: Assessment) -> Table:
    scores = assessment.group_scores
    data = scores.pivot(index=["column", "group", "rows"], columns="metric", values="estimate")
    columns = [
        TableColumn("Column", "{column}"),
        TableColumn("Group", "{group}"),
        TableColumn("Rows", "{rows:,.0f}"),
    ]
    for metric in (assessment.metric, *GROUP_METRICS):
        if metric in data:
            template = f"{{{metric}:{choose_score_format(assessment, metric)}}}"
            columns.append(TableColumn(capitalize_first(METRIC_LABELS[metric]), template))
    note = "The bias is the mean of predicted less actual. group_scores.csv has the 95% intervals."
    return Table(
        "groups", "The test rows by group", data.reset_index(), columns, note, is_nested=True
    )


def _make_interval_columns(
    label: str, name: str, prefix: str, spec: str, group: str
) -> list[TableColumn]:
    """Return columns for the estimate `name`, and for its bounds `{prefix}low`, `{prefix}high`."""
    return [
        TableColumn(label, f"{{{name}:{spec}}}", group),
        TableColumn("95% interval", f"{{{prefix}low:{spec}}} to {{{prefix}high:{spec}}}", group),
    ]


def _build_gains_table(assessment: Assessment) -> Table | None:
    """Tabulate the decisions at each of `GAINS_FRACTIONS`, and at the saved threshold."""
    decision, curve = assessment.objective.decision, assessment.ranking
    if not decision or curve.empty:
        return None
    positive = assessment.is_positive("actual")
    fractions = [value for value in GAINS_FRACTIONS if value * len(positive) >= MIN_GAINS_ROWS]
    data = pd.DataFrame({"acted_on": fractions}, dtype=float)
    data["threshold"] = curve["threshold"].to_numpy()[curve["acted_on"].searchsorted(fractions)]
    data["recall"] = [assessment.interpolate_recall(fraction) for fraction in fractions]
    data["mark"] = ""
    if assessment.threshold is not None or len(assessment.objective.classes) == 2:
        acted_on, recall = (assessment.get_score(name).estimate for name in ("acted_on", "recall"))
        data.loc[len(data)] = acted_on, assessment.threshold or 0.5, recall, " (saved)"
        data = data.sort_values("acted_on", kind="stable")
    data["lift"] = data["recall"] / data["acted_on"]
    data["precision"] = data["lift"] * positive.mean()
    columns = [
        TableColumn("Act on", "{acted_on:.1%}"),
        TableColumn("From", "{threshold:.3f}{mark}"),
        TableColumn("Found", "{recall:.0%}"),
        TableColumn("Right", "{precision:.0%}"),
        TableColumn("Lift", "{lift:.1f}"),
    ]
    if decision.miss_cost and decision.false_alarm_cost:
        miss_costs = positive.mean() * (1 - data["recall"]) * decision.miss_cost
        false_alarms = data["acted_on"] - positive.mean() * data["recall"]
        data["cost"] = miss_costs + false_alarms * decision.false_alarm_cost
        columns.append(TableColumn("Cost", f"{{cost:{choose_number_format(data['cost'].min())}}}"))
    note = (
        f"“From” is the least probability. “Found” is the share of all {str(decision.positive)!r} "
        "rows (recall), and “right” their share of the rows acted on (precision). Costs are for "
        "each row. The setting “act_on” saves a share with the model, and new costs beside “model” "
        "change its threshold without retraining."
    )
    return Table("choices", "Acting on the rows that rank highest", data, columns, note)


def _build_class_table(assessment: Assessment) -> Table:
    actual, predicted = assessment.test_rows["actual"], assessment.test_rows["prediction"]
    counts = pd.DataFrame({"actual": actual.value_counts(), "predicted": predicted.value_counts()})
    correct = actual[actual == predicted].value_counts().reindex(counts.index, fill_value=0)
    data = counts.fillna(0).assign(recall=correct / counts["actual"])
    data["precision"] = correct / counts["predicted"]
    data = data.sort_values("actual", ascending=False).rename_axis("label").reset_index()
    columns = [
        TableColumn("Class", "{label}"),
        TableColumn("Rows", "{actual:,.0f}"),
        TableColumn("Found (recall)", "{recall:.1%}"),
        TableColumn("Predicted", "{predicted:,.0f}"),
        TableColumn("Right (precision)", "{precision:.1%}"),
    ]
    return Table("classes", "Each class among the test rows", data, columns)


def _build_members_table(assessment: Assessment) -> Table | None:
    if assessment.trials["pool"].isna().all():
        return None
    by_method = assessment.trials.dropna(subset="networks").groupby("method", sort=False)
    data = by_method["networks"].agg(["mean", "min", "max"]).assign(pool=by_method["pool"].max())
    data["name"] = [format_method(method, assessment.objective) for method in data.index]
    columns = [
        TableColumn("Method", "{name}"),
        TableColumn("Mean", "{mean:.1f}", "Networks"),
        TableColumn("Range", "{min:.0f} to {max:.0f}", "Networks"),
        TableColumn("Chosen from", "{pool:.0f}"),
    ]
    note = "Subsets are chosen from one pool, on rows that none of its networks trained on."
    return Table("members", "The members kept, over the splits", data, columns, note)
