"""The charts of a study's report."""

from functools import partial

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.dates import AutoDateLocator, ConciseDateFormatter
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, PercentFormatter

from neural_ensembles.report.charts import BLUE, GRAY, INK, PAGE_WIDTH, VERMILION, Chart, add_legend
from neural_ensembles.studies.tabular.formatting import (
    METRIC_LABELS,
    choose_number_format,
    truncate_label,
)
from neural_ensembles.studies.tabular.scores import Assessment
from neural_ensembles.utils.text import format_number

HALF_WIDTH = 3.3  # inches: two charts fill a desktop page, and one a phone
CURVE_SIZE = (HALF_WIDTH, 2.7)
MAX_SCATTER_POINTS = 2000
MAX_LABELS = 15
MIN_LIFT_FRACTION = 0.02  # of rows acted on; below it, the lift is too noisy to plot
LINE_STYLES = ("-", "--", "-.", ":", (0, (5, 1, 1, 1, 1, 1)))
MARKERS = "os^Dv"
AXIS_LABELS = {
    "acted_on": "Rows acted on, highest first",
    "fpr": "Other rows flagged",
    "lift": "Times as many as by chance",
    "precision": "Flags that are right (precision)",
    "recall": "Found (recall)",
}
GRID_FORMATS = {"number": "at {:.6g}", "date": "on {:%Y-%m-%d}", "level": "for {!r}"}


def plot_residuals(assessment: Assessment) -> list[Chart]:
    rows = assessment.test_rows
    rows = rows.sample(min(len(rows), MAX_SCATTER_POINTS), random_state=0).sort_values("prediction")
    predicted, coverage = rows["prediction"], assessment.coverage

    def draw_scatter(axes: Axes, values: pd.Series, label: str) -> None:
        marker_size = 9 if len(rows) < 500 else 4
        axes.scatter(predicted, values, marker_size, color=BLUE, alpha=0.55, linewidths=0)
        axes.set(xlabel=f"Predicted {truncate_label(assessment.metadata.target)}", ylabel=label)

    def draw_actual(figure: Figure) -> None:
        axes = figure.subplots()
        draw_scatter(axes, rows["actual"], "Actual")
        axes.axline((predicted.median(),) * 2, slope=1, color=INK, linewidth=0.6)
        _set_ticks(axes.xaxis, axes.yaxis)

    def draw_residuals(figure: Figure) -> None:
        axes = figure.subplots()
        if coverage:
            low, high = rows["low"] - predicted, rows["high"] - predicted
            axes.vlines(predicted, low, high, color="#dfe2e6", linewidth=1.2, zorder=0)
        draw_scatter(axes, rows["actual"] - predicted, "Actual less predicted")
        axes.axhline(0, color=INK, linewidth=0.6)
        _set_ticks(axes.xaxis, axes.yaxis)

    size = (HALF_WIDTH, 2.8)
    line_note = "On the line, a prediction is exact."
    band_note = f"Grey shows each row's {coverage:.0%} prediction interval." if coverage else ""
    return [
        Chart("actual", "Actual against predicted", draw_actual, size, line_note),
        Chart("residuals", "Errors", draw_residuals, size, band_note),
    ]


def plot_history(assessment: Assessment) -> Chart | None:
    history = assessment.history
    if history.empty:
        return None
    forecast = history.dropna()

    def draw_lines(figure: Figure) -> None:
        axes = figure.subplots()
        axes.plot(history["time"], history["actual"], color=GRAY, linewidth=0.9, label="Actual")
        axes.plot(forecast["time"], forecast["prediction"], ".-", ms=2, lw=1, label="Forecast")
        axes.axvline(forecast["time"].iloc[0], color=INK, linewidth=0.6, linestyle=":")
        axes.set(ylabel=f"Mean {truncate_label(assessment.metadata.target)}")
        _set_ticks(axes.yaxis)
        (_set_date_ticks if history["time"].dtype.kind == "M" else _set_ticks)(axes.xaxis)
        add_legend(figure, 2)

    note = "Each point is a mean over rows. The model saw no target from the dotted line onwards."
    return Chart("history", "History and forecast", draw_lines, (PAGE_WIDTH, 2.8), note)


def plot_importance(assessment: Assessment) -> Chart:
    table = assessment.importance
    top = table.dropna(subset="importance").nlargest(MAX_LABELS, "importance")[::-1]

    def draw_bars(figure: Figure) -> None:
        axes = figure.subplots()
        y = range(len(top))
        axes.barh(y, top["importance"], 0.65, color=BLUE)
        axes.hlines(y, top["min_importance"], top["max_importance"], color=INK, linewidth=0.8)
        axes.set_yticks(y, [truncate_label(name, 24) for name in top["column"]])
        axes.set(xlabel=f"Rise in {METRIC_LABELS[assessment.metric]}")
        axes.grid(axis="x")
        _set_ticks(axes.xaxis, max_intervals=3)

    note = "How much worse the test rows score when a column is shuffled; lines span five shuffles."
    if len(table) > MAX_LABELS:
        note += f" Only the top {MAX_LABELS} are shown."
    return Chart("importance", "Importance", draw_bars, (3.9, 0.8 + 0.19 * len(top)), note)


def plot_effects(assessment: Assessment) -> list[Chart]:
    """Return a chart for each column. All share one scale, so that a small effect looks small."""
    table = assessment.effects
    if table.empty:
        return []
    labels = table.groupby("label")["effect"].std().nlargest(len(LINE_STYLES)).index
    decision = assessment.objective.decision
    table = table[table["label"].isin([str(decision.positive)] if decision else labels)]
    low, high = table["effect"].min(), table["effect"].max()
    margin = 0.06 * (high - low) or 1e-6
    limits = (low - margin, high + margin)
    by_column = table.groupby("column", sort=False)
    return [_plot_column_effect(assessment, curves, limits) for _, curves in by_column]


def _plot_column_effect(
    assessment: Assessment, curves: pd.DataFrame, limits: tuple[float, float]
) -> Chart:
    column = curves["column"].iloc[0]
    grid = next(kind for kind in GRID_FORMATS if kind in curves and curves[kind].notna().any())
    is_classification = bool(assessment.objective.classes)
    is_multiclass = curves["label"].nunique() > 1
    if grid == "level" and not is_multiclass:
        curves = curves.sort_values("effect")
    output_label = f"Effect on {truncate_label(assessment.metadata.target, 20)}"
    if is_classification:
        label = "class" if is_multiclass else truncate_label(curves["label"].iloc[0], 14)
        output_label = f"Effect on P({label})"

    def draw_levels(axes: Axes) -> Axis:
        for marker, (label, curve) in zip(MARKERS, curves.groupby("label"), strict=False):
            axes.plot(curve["effect"], range(len(curve)), marker, label=truncate_label(label, 12))
        axes.set_yticks(range(len(curve)), [truncate_label(level, 18) for level in curve["level"]])
        axes.set(xlim=limits, xlabel=output_label)
        axes.margins(y=0.6 / len(curve))
        axes.grid(axis="y")
        _set_ticks(axes.xaxis, max_intervals=3)
        return axes.xaxis

    def draw_lines(axes: Axes) -> Axis:
        for style, (label, curve) in zip(LINE_STYLES, curves.groupby("label"), strict=False):
            axes.plot(curve[grid], curve["effect"], ".", ls=style, label=truncate_label(label, 12))
        axes.set(ylim=limits, ylabel=output_label, xlabel=truncate_label(column, 40))
        if grid == "number":
            _set_ticks(axes.xaxis, is_integer=bool((curves["number"] % 1 == 0).all()))
        else:
            _set_date_ticks(axes.xaxis)
        _set_ticks(axes.yaxis)
        return axes.yaxis

    def draw_figure(figure: Figure) -> None:
        output_axis = (draw_levels if grid == "level" else draw_lines)(figure.subplots())
        if is_classification:
            output_axis.set_major_formatter(PercentFormatter(1))
        if is_multiclass:
            add_legend(figure, 3)

    note = "" if is_multiclass else _describe_extremes(curves, grid, is_classification)
    if duplicates := assessment.importance.set_index("column")["duplicates"][column]:
        note += f" It nearly duplicates {duplicates}, which may carry part of this effect."
    size = (HALF_WIDTH, 2.4 if is_multiclass else 2.1)
    return Chart(f"effect-{column}", column, draw_figure, size, note)


def _describe_extremes(curve: pd.DataFrame, grid: str, is_probability: bool) -> str:
    """Name the grid values with the minimum and maximum effect."""
    effects = curve["effect"]
    spec = "+.1%" if is_probability else "+" + choose_number_format(np.ptp(effects))
    lowest, highest = (
        f"{GRID_FORMATS[grid].format(curve[grid][row])} ({format_number(effects[row], spec)})"
        for row in (effects.idxmin(), effects.idxmax())
    )
    return f"Of the values shown, lowest {lowest}, and highest {highest}."


def plot_lambda_sweep(assessment: Assessment) -> Chart | None:
    if assessment.lambda_trials.empty:
        return None
    scores = assessment.lambda_trials.pivot(index="lam", columns=["repeat", "fold"], values="score")
    reference = min(scores.index, key=abs)
    differences = scores - scores.loc[reference]
    changes = pd.DataFrame([assessment.average_folds(row) for _, row in differences.iterrows()])
    selected = assessment.trials["lam"].dropna()

    def draw_sweep(figure: Figure) -> None:
        axes = figure.subplots()
        axes.axhline(0, color=GRAY, linewidth=0.6)
        x = scores.index
        axes.fill_between(x, changes["low"], changes["high"], color=BLUE, alpha=0.15, linewidth=0)
        axes.plot(x, changes["estimate"], "o-", color=BLUE, label="Fixed λ, with its 95% interval")
        heights = np.full(len(selected), 0.03)
        [rug] = axes.plot(selected, heights, "^", transform=axes.get_xaxis_transform())
        rug.set(color=VERMILION, alpha=0.6, label="λ chosen in a split")
        metric = METRIC_LABELS[assessment.metric]
        axes.set(xlabel="λ", ylabel=f"Change in {metric} from λ = {reference:g}")
        add_legend(figure, 2)

    note = (
        f"One NCL ensemble, on the held-out rows of {scores.shape[1]} splits. At λ = 0 its "
        "networks train apart, and at 1 as one model. The choice of λ sees only training rows."
    )
    return Chart("lambda", "Error against λ", draw_sweep, (PAGE_WIDTH, 2.8), note)


def plot_class_curves(assessment: Assessment) -> list[Chart]:
    """Return the lift, precision-recall, ROC and calibration charts."""
    if assessment.ranking.empty:
        return []
    lift_note, roc_note = "Dashes show chance.", ""
    if assessment.has_score("precision"):
        lift_note += " The dot is the saved model's decision."
    if assessment.has_score("auc"):
        roc_note = f"AUC {assessment.get_score('auc').estimate:.3f}. "
    if assessment.ranking["label"].nunique() > 1:
        roc_note += "Each class is set against all the others."
    precision_note = "A lower threshold moves to the right."

    def plot_curve(name: str, title: str, x: str, y: str, note: str) -> Chart:
        return Chart(name, title, partial(_draw_ranking, assessment, x, y), CURVE_SIZE, note)

    return [
        plot_curve("lift", "Lift", "acted_on", "lift", lift_note),
        plot_curve("precision", "Precision and recall", "recall", "precision", precision_note),
        plot_curve("roc", "ROC curve", "fpr", "recall", roc_note),
        _plot_calibration(assessment),
    ]


def _draw_ranking(assessment: Assessment, x: str, y: str, figure: Figure) -> None:
    """Draw the column `y` of the ranking curves against `x`, with the chance level."""
    axes = figure.subplots()
    curves = assessment.ranking
    is_multiclass = curves["label"].nunique() > 1
    if y == "lift":
        curves = curves[curves["acted_on"] >= MIN_LIFT_FRACTION]
    if y == "recall":  # an ROC curve starts at the origin
        curves = pd.concat([curves.drop_duplicates("label").assign(recall=0.0, fpr=0.0), curves])
    for style, (label, curve) in zip(LINE_STYLES, curves.groupby("label"), strict=False):
        axes.plot(curve[x], curve[y], linestyle=style, label=truncate_label(label, 16))
    if point := _compute_operating_point(assessment):
        axes.plot(point[x], point[y], "o", color=VERMILION, markersize=5, clip_on=False)
    axes.set(xlim=(0, 1), xlabel=AXIS_LABELS[x], ylabel=AXIS_LABELS[y])
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    if y == "lift":
        _draw_reference_line(axes, 1, slope=0)
        axes.set_ylim(bottom=0)
    else:
        axes.set_ylim(0, 1.02)
        axes.yaxis.set_major_formatter(PercentFormatter(1))
    if y == "recall":
        _draw_reference_line(axes, 0, slope=1)
    if y == "precision" and not is_multiclass:  # the last precision is the base rate
        _draw_reference_line(axes, curves["precision"].iloc[-1], slope=0)
    if is_multiclass:
        add_legend(figure, 3)


def _compute_operating_point(assessment: Assessment) -> dict[str, float]:
    """Return the coordinates of the saved model's decisions on the ranking curves."""
    if not (assessment.has_score("precision") and assessment.has_score("auc")):
        return {}
    positive = assessment.is_positive("actual")
    metrics = ("acted_on", "recall", "precision")
    point = {metric: assessment.get_score(metric).estimate for metric in metrics}
    point["lift"] = point["precision"] / positive.mean()
    point["fpr"] = assessment.is_positive("prediction")[~positive].mean()
    return point


def _plot_calibration(assessment: Assessment) -> Chart:
    curves = assessment.calibration.groupby("label")

    def draw_curves(figure: Figure) -> None:
        axes = figure.subplots()
        _draw_reference_line(axes, 0, slope=1)
        for style, (label, curve) in zip(LINE_STYLES, curves, strict=False):
            x = curve["expected"]
            axes.plot(x, curve["actual"], "o", ls=style, label=truncate_label(label, 16), ms=3)
            if len(curves) == 1:
                axes.vlines(x, curve["low"], curve["high"], linewidth=0.7)
        limit = min(1.05 * assessment.calibration[["expected", "high"]].max(axis=None), 1.02)
        axes.set(xlim=(0, limit), ylim=(0, limit))
        axes.set(xlabel="Predicted probability", ylabel="Share that were of the class")
        axes.xaxis.set_major_formatter(PercentFormatter(1, 0))
        axes.yaxis.set_major_formatter(PercentFormatter(1, 0))
        if len(curves) > 1:
            add_legend(figure, 3)

    note = "On the dashes, a probability can be taken at its word."
    note += " Lines are 95% intervals." if len(curves) == 1 else ""
    return Chart("calibration", "Calibration", draw_curves, CURVE_SIZE, note)


def plot_confusion_matrix(assessment: Assessment) -> Chart:
    pairs = assessment.test_rows[["actual", "prediction"]]
    all_labels = pd.Series(pairs.to_numpy().ravel()).value_counts().index
    labels = all_labels[:MAX_LABELS].sort_values()
    counts = pd.crosstab(pairs["actual"], pairs["prediction"])
    totals = counts.sum(axis=1).reindex(labels, fill_value=1)
    counts = counts.reindex(index=labels, columns=labels, fill_value=0)
    fractions = counts.div(totals, axis=0).to_numpy()
    names = [truncate_label(label, 18) for label in labels]

    def draw_matrix(figure: Figure) -> None:
        axes = figure.subplots()
        axes.imshow(fractions, cmap="Blues", vmin=0, vmax=1)
        for (row, column), count in np.ndenumerate(counts.to_numpy()):
            color = "white" if fractions[row, column] > 0.6 else INK
            axes.text(column, row, f"{count:,}", ha="center", va="center", color=color, size=7.5)
        axes.set_xticks(range(len(names)), names, rotation=40, ha="right", rotation_mode="anchor")
        axes.set_yticks(range(len(names)), names)
        axes.set(xlabel="Predicted", ylabel="Actual")
        axes.spines[:].set_visible(False)

    note = "Shading shows each cell's share of its actual class."
    if len(all_labels) > MAX_LABELS:
        note += f" Only the {MAX_LABELS} commonest classes are shown."
    size = (HALF_WIDTH if len(names) <= 5 else PAGE_WIDTH, 1.4 + 0.3 * len(names))
    return Chart("confusion", "Confusion", draw_matrix, size, note)


def _draw_reference_line(axes: Axes, intercept: float, slope: float) -> None:
    axes.axline((0, intercept), slope=slope, color=GRAY, linewidth=0.7, linestyle=(0, (3, 3)))


def _set_ticks(*axes: Axis, max_intervals: int = 4, is_integer: bool = False) -> None:
    """Use a few round ticks. Thousands separators start at 5,000, so that years have none."""
    for axis in axes:
        locator = MaxNLocator(max_intervals, steps=[1, 2, 2.5, 5, 10], integer=is_integer)
        axis.set_major_locator(locator)
        spec = ",.10g" if np.abs(axis.get_data_interval()).max() >= 5000 else ".10g"
        axis.set_major_formatter(partial(_format_tick, spec))


def _set_date_ticks(axis: Axis) -> None:
    axis.set_major_locator(locator := AutoDateLocator(minticks=2, maxticks=6))
    axis.set_major_formatter(ConciseDateFormatter(locator))


def _format_tick(spec: str, value: float, _position: int) -> str:
    return format_number(round(value, 12) + 0.0, spec)  # adding 0.0 turns -0.0 into 0.0
