"""A flow study's report: its sections, tables and charts."""

import shlex

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.collections import LineCollection
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import LogLocator, NullFormatter

from neural_ensembles.flows.columns import ENDS, PAIR_ROLES
from neural_ensembles.flows.schema import get_coordinate_keys, is_intrazonal
from neural_ensembles.report.charts import (
    BLUE,
    GRAY,
    INK,
    PAGE_WIDTH,
    VERMILION,
    Chart,
    add_legend,
    create_panels,
)
from neural_ensembles.report.page import Block, BulletList, CodeBlock, Page, Section
from neural_ensembles.report.tables import Table, TableColumn
from neural_ensembles.studies.flows.experiment import (
    FlowStudy,
    Scenario,
    find_outliers,
    score_models,
)
from neural_ensembles.studies.flows.findings import (
    describe_ratio,
    describe_table,
    format_flow,
    list_findings,
    tabulate_effects,
    tabulate_errors,
)
from neural_ensembles.utils.text import join_words

LABELS = {
    "ours": "Flow model",
    "no_networks": "Without its networks",
    "gravity": "Poisson gravity",
    "constant": "The mean flow",
}
MAX_SCATTER_POINTS = 20_000
MAX_MAP_LINES = 400
MAX_MAP_LABELS = 8
DISTANCE_BIN_COUNT = 12
LISTED_PAIR_COUNT = 10
MAPPED_OUTLIER_COUNT = 40


def build_flow_page(
    study: FlowStudy, scenario: Scenario | None, model_path: str, notice: str | None
) -> Page:
    held_out, outliers = study.held_out, find_outliers(study.held_out)
    unit = " (km)" if study.from_coordinates and study.axes[0] == "lon" else ""
    decay = _make_decay_chart(held_out, f"Distance{unit}")
    flow_map = (
        _make_map(study.measured, outliers.head(MAPPED_OUTLIER_COUNT), study.axes)
        if study.axes
        else None
    )
    usage: list[Block] = [
        "To predict other pairs, list them in a table like yours. In an installed package, ./run "
        "is named neural-ensembles.",
        CodeBlock(f"./run --config {shlex.quote(f'model={model_path}')} predict=pairs.csv"),
        "For a what-if, list the pairs or regions that change, with their new distances, costs or "
        "sizes, and add scenario=after.csv to this study's command. It retrains nothing.",
    ]
    sections = [
        Section("Findings", list_findings(study, scenario)),
        *([Section("The scenario", [_make_scenario_table(scenario)])] if scenario else []),
        Section("Errors", [_make_error_table(study), _make_uncertainty_table(study)]),
        Section("Baselines", [_make_score_table(study), _make_scatter_chart(held_out)]),
        Section("Distance and size", [decay, _make_elasticity_table(study)]),
        Section("Surprises", [_make_outlier_table(outliers, study.coverage), flow_map]),
        Section("How the table was read", [_describe_columns(study)]),
        Section("Using the model", usage),
    ]
    return Page(f"Flows in {study.file_name}", describe_table(study), sections, notice)


def _make_pair_table(
    name: str, title: str, pairs: pd.DataFrame, columns: list[TableColumn], note: str
) -> Table:
    """List the first few `pairs`, with their regions and then `columns`."""
    rows = pairs.head(LISTED_PAIR_COUNT)
    rows = rows.assign(**rows.select_dtypes("number").map(format_flow, na_action="ignore"))
    return Table(
        name, title, rows, [TableColumn("Pair", "{origin} → {destination}"), *columns], note
    )


def _make_scenario_table(scenario: Scenario) -> Table:
    changed = scenario.flows.query("change != 0").sort_values("change", key=abs, ascending=False)
    columns = [TableColumn(key.title(), f"{{{key}:>}}") for key in ("before", "after", "change")]
    note = "scenario.csv has every pair. “Before” is the flow in filled.csv."
    return _make_pair_table("flows-scenario", "The largest changes", changed, columns, note)


def _make_error_table(study: FlowStudy) -> Table:
    columns = [
        TableColumn("Predicted flow", "{label}"),
        TableColumn("Usual error", "{error:>}"),
        TableColumn("Percentage", "{relative_error:,.0%}"),
        TableColumn(f"In {study.coverage:.0%} interval", "{coverage:.0%}"),
        TableColumn("Pairs", "{pair_count:,}"),
    ]
    note = (
        "The usual error is the median: half the held-out flows were closer to their prediction. "
        "The percentage is of the prediction, so it is 100% for a flow of 0."
    )
    return Table(
        "flows-errors", "Held-out error by size of flow", tabulate_errors(study), columns, note
    )


def _make_uncertainty_table(study: FlowStudy) -> Table:
    columns = [
        TableColumn("Estimate", "{filled:>}"),
        TableColumn(f"{study.coverage:.0%} interval", "{low:>} to {high:>}"),
        *([TableColumn("Caution", "{caution}")] if study.imputed["caution"].any() else []),
    ]
    note = "Any extrapolations come first, then the widest intervals. Measure these next."
    title = "The filled pairs that are least sure"
    return _make_pair_table("flows-uncertain", title, study.imputed, columns, note)


def _make_outlier_table(outliers: pd.DataFrame, coverage: float) -> Table:
    columns = [
        TableColumn("Observed", "{flow:>}"),
        TableColumn("Predicted", "{ours:>}"),
        TableColumn(f"{coverage:.0%} interval", "{low:>} to {high:>}"),
        TableColumn("Gravity", "{gravity:>}"),
    ]
    note = (
        f"Up to {1 - coverage:.0%} of flows are expected outside their intervals. The furthest may "
        "be errors in the data, or links that no column explains."
    )
    title = "Held-out flows furthest outside their intervals"
    return _make_pair_table("flows-surprises", title, outliers, columns, note)


def _make_score_table(study: FlowStudy) -> Table:
    columns = [
        TableColumn("Model", "{label}"),
        TableColumn("Deviance", "{deviance:>}"),
        TableColumn("Ratio to gravity", "{ratio:.2f}"),
        TableColumn("95% interval", "{low:.2f} to {high:.2f}"),
        TableColumn("Common part", "{common_part:.1%}"),
        TableColumn("Total", "{total:.3f}"),
    ]
    note = (
        "Lower deviance is better. The common part is the share of flow assigned to the correct "
        "pair. Total is the predicted sum over the observed one. The networks are the model's last "
        "stage, trained by negative correlation learning (NCL), which makes their errors differ. "
        f"With them, deviance is {describe_ratio(study.compare_with('no_networks'))}."
    )
    rows = score_models(study)
    rows = rows.assign(label=rows["model"].map(LABELS), deviance=rows["deviance"].map(format_flow))
    return Table("flows-scores", "Scores on held-out pairs", rows, columns, note)


def _make_elasticity_table(study: FlowStudy) -> Table:
    columns = [
        TableColumn("Column", "{name}"),
        TableColumn("Estimate", "{estimate:.3g}"),
        TableColumn("95% interval", "{low:.3g} to {high:.3g}"),
        TableColumn("With", "{step:>}"),
        TableColumn("Flow changes by", "{estimate_change:+.1%}"),
    ]
    note = (
        "From Poisson gravity with region effects, with the other columns held constant. "
        "Scenarios use these. They are associations in the table, and need not be causal."
    )
    if study.elasticities["column"].str.startswith("distance: ").any():
        note += " The decay is not a power law, so a scenario uses the ranges of distance."
    return Table("flows-elasticities", "Elasticities", tabulate_effects(study), columns, note)


def _describe_columns(study: FlowStudy) -> BulletList:
    names = study.columns
    roles = {key: name for key, name in names.items() if key in PAIR_ROLES}
    renamed = [f"{name!r} as {role}" for role, name in roles.items() if role != name]
    covariates = [name for key, name in names.items() if key not in roles]
    costs = [names[key] for key in study.costs]
    sentences = [
        f"Read {join_words(renamed)}." if renamed else "",
        "Distances were computed from the coordinates." if study.from_coordinates else "",
        *(f"{end.capitalize()}s have no size." for end in ENDS if f"{end}_size" not in names),
        f"Covariates in use: {join_words(covariates)}." if covariates else "",
        f"In a scenario, less {join_words(costs)} never lowers a flow." if costs else "",
        *(f"Not used: {name!r}, which {reason}." for name, reason in study.exclusions.items()),
    ]
    return BulletList([sentence for sentence in sentences if sentence])


def _make_scatter_chart(held_out: pd.DataFrame) -> Chart:
    flows, values = held_out["flow"].to_numpy(), held_out[["flow", "ours", "gravity"]].to_numpy()
    low, high = np.quantile(flows[flows > 0], 0.02) / 3, values.max() * 1.5
    note = "Each point is a held-out pair, and the line is a perfect prediction."
    if (values < low).any():
        note += f" Values under {format_flow(low)}, including zeros, are drawn at the edge."
    if len(held_out) > MAX_SCATTER_POINTS:
        half = MAX_SCATTER_POINTS // 2
        ranked = held_out.iloc[np.argsort(-np.maximum(flows, held_out["ours"].to_numpy()))]
        held_out = pd.concat([ranked[:half], ranked[half :: len(ranked) // half]])
        note += f" The largest {half:,} pairs are drawn, and a sample of the rest."

    def draw_panels(figure: Figure) -> None:
        panels = create_panels(figure, 2, sharex=True, sharey=True)
        size, alpha = (10, 0.7) if len(held_out) < 1500 else (3, 0.3)
        for axes, model, color in zip(panels, ("ours", "gravity"), (BLUE, VERMILION), strict=True):
            axes.plot([low, high], [low, high], color=INK, lw=0.6)
            points = held_out[model].clip(low), held_out["flow"].clip(low)
            axes.scatter(*points, size, color, alpha=alpha, linewidths=0, rasterized=True)
            axes.set(xscale="log", yscale="log", title=LABELS[model], xlabel="Predicted flow")
            axes.set(xlim=(low / 1.5, high), ylim=(low / 1.5, high), aspect="equal")
            _format_log_ticks(axes)
        panels[0].set_ylabel("Observed flow")

    title = "Observed against predicted flows"
    return Chart("flows-fit", title, draw_panels, (PAGE_WIDTH, 3.4), note, phone_height=6.4)


def _make_decay_chart(held_out: pd.DataFrame, xlabel: str) -> Chart:
    pairs = held_out[held_out["distance"] > 0]
    log_distances = np.log(pairs["distance"])
    styles: dict[str, dict] = {
        "flow": {"label": "Observed", "color": INK, "marker": "o", "ls": "none", "zorder": 3},
        "ours": {"label": LABELS["ours"], "color": BLUE},
        "gravity": {"label": LABELS["gravity"], "color": VERMILION, "ls": "--"},
    }

    def draw_panels(figure: Figure) -> None:
        start = log_distances.quantile(min(10 / len(pairs), 0.1))
        edges = np.linspace(start, log_distances.max(), DISTANCE_BIN_COUNT + 1)[1:-1]
        bins = pairs.groupby(np.digitize(log_distances, edges))
        distances = bins["distance"].median()
        left, right = create_panels(figure, 2)
        for column, style in styles.items():
            left.plot(distances, bins[column].mean().replace(0, np.nan), **style)
            right.plot(distances, 100 * bins[column].sum() / pairs[column].sum(), **style)
        left.set(xscale="log", yscale="log", xlabel=xlabel, title="Mean flow of a pair")
        right.set(xscale="log", xlabel=xlabel, title="Share of all flow (%)", ylim=0)
        _format_log_ticks(left)
        _format_log_ticks(right)
        add_legend(figure)

    note = "Held-out pairs, binned by distance. A bin with no observed flow has no dot on the left."
    is_blank = log_distances.nunique() < 3 or not pairs["flow"].any()
    title, size = "Distance decay", (PAGE_WIDTH, 2.9)
    return Chart("flows-decay", title, draw_panels, size, note, is_blank, phone_height=5.4)


def _make_map(measured: pd.DataFrame, outliers: pd.DataFrame, axis_names: list[str]) -> Chart:
    keys = get_coordinate_keys(axis_names)
    measured, outliers = measured.dropna(subset=keys), outliers.dropna(subset=keys)
    largest = measured[(measured["flow"] > 0) & ~is_intrazonal(measured)].nlargest(
        MAX_MAP_LINES, "flow"
    )
    ends = measured[["origin", *keys[:2], "flow"]], measured[["destination", *keys[2:], "flow"]]
    regions = pd.concat(end.set_axis(["region", "x", "y", "flow"], axis=1) for end in ends)
    regions = regions.groupby("region").agg({"x": "first", "y": "first", "flow": "sum"})
    aspect = 1 / np.cos(np.radians(regions["y"].mean())) if axis_names[0] == "lon" else 1.0
    height_ratio = (
        aspect * np.ptp(regions["y"]) / (np.ptp(regions["x"]) or 1) if len(regions) else 1
    )
    is_wide = height_ratio < 0.7

    def draw_lines(axes: Axes, pairs: pd.DataFrame, values: pd.Series, title: str) -> None:
        widths = 0.15 + 3 * (values.abs() / max(values.abs().max(), 1e-300)).to_numpy() ** 0.8
        colors = [BLUE if value > 0 else VERMILION for value in values]
        segments = list(pairs[keys].to_numpy().reshape(-1, 2, 2))
        axes.add_collection(LineCollection(segments, linewidths=widths, colors=colors, alpha=0.55))
        axes.scatter(regions["x"], regions["y"], 4, GRAY, linewidths=0, zorder=3)
        axes.set(title=title, aspect=aspect)
        axes.set_axis_off()

    def draw_panels(figure: Figure) -> None:
        first, second = figure.subplots(*((2, 1) if is_wide else (1, 2)))
        draw_lines(first, largest, largest["flow"], f"The {len(largest):,} largest flows")
        draw_lines(second, outliers, outliers["flow"] - outliers["ours"], "The largest surprises")
        _label_regions(first, regions, regions["flow"].nlargest(5 * MAX_MAP_LABELS).index)
        _label_regions(second, regions, pd.unique(outliers[list(ENDS)].to_numpy().ravel()))
        colors = {"More than predicted": BLUE, "Less than predicted": VERMILION}
        handles = [Line2D([], [], color=color, label=label) for label, color in colors.items()]
        figure.legend(handles=handles, loc="outside lower right", ncols=2)

    stacked_height = 2 * max(PAGE_WIDTH * height_ratio * 0.8, 1.2)
    height = stacked_height if is_wide else PAGE_WIDTH / 2 * min(height_ratio, 1.6)
    note = "A wider line is a larger flow, or further from its prediction. North is up."
    size = PAGE_WIDTH, height + 0.6
    return Chart("flows-map", "Flow map", draw_panels, size, note, largest.empty)


def _label_regions(axes: Axes, regions: pd.DataFrame, names: pd.Index) -> None:
    """Label the first few of `names` whose labels do not overlap."""
    min_gap = np.array([np.ptp(regions["x"]) / 4, np.ptp(regions["y"]) / 12])
    box = {"facecolor": "white", "alpha": 0.75, "linewidth": 0, "pad": 0.6}
    labeled: list[np.ndarray] = []
    for name, point in zip(names, regions.loc[names, ["x", "y"]].to_numpy(), strict=True):
        is_clear = all((np.abs(point - other) > min_gap).any() for other in labeled)
        if is_clear and len(labeled) < MAX_MAP_LABELS:
            label = axes.annotate(name[:20], tuple(point), (0, 4), textcoords="offset points")
            label.set(size=6.5, bbox=box, horizontalalignment="center")
            labeled.append(point)


def _format_log_ticks(axes: Axes) -> None:
    """Label log axes with plain numbers, and add ticks at 2 and 5 if the range is narrow."""
    for axis in (axes.xaxis, axes.yaxis):
        if axis.get_scale() == "log":
            low, high = axis.get_view_interval()
            if high / low < 100:
                axis.set_major_locator(LogLocator(subs=(1, 2, 5)))
            if low > 1e-4 and high < 1e6:
                axis.set_major_formatter(lambda value, _: format_flow(value))
            axis.set_minor_formatter(NullFormatter())
