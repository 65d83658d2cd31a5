"""Report sections on the conditions under which selection helps, and on network traffic."""

from textwrap import fill

import pandas as pd
from matplotlib.figure import Figure

from neural_ensembles.methods.registry import get_method_label
from neural_ensembles.papers.csen.selection_analysis import (
    add_diversity_factor,
    compute_selection_gains,
    compute_traffic_differences,
    compute_traffic_errors,
)
from neural_ensembles.papers.results import RunResults
from neural_ensembles.report import charts
from neural_ensembles.report.items import FigureItem, TableItem
from neural_ensembles.report.page import Block, BulletList, Exports, Section
from neural_ensembles.report.tables import (
    DIFFERENCE_NOTE,
    Table,
    TableColumn,
    describe_findings,
    make_difference_columns,
    select_significant,
)
from neural_ensembles.stats.paired import MARGIN
from neural_ensembles.utils.text import format_count, format_range, join_words

CONDITION_TABLE = TableItem("suite-conditions", "Selecting against keeping the whole pool")
CONDITION_FIGURE = FigureItem("suite-conditions-figure", "Selecting against keeping the whole pool")
TRAFFIC_TABLE = TableItem("traffic-tor", "Share of Tor flows given the wrong type of traffic")

FACTOR_FORMATS = {
    "rows": "{:,.0f} training rows",
    "noise": "{:.0%} wrong labels",
    "members": "{:.0f} members",
}
LEVEL_LABELS = {
    "same_rows": "networks on the same rows",
    "bootstraps": "the paper's pool",
    "one_unit": "networks of one unit",
    "subspaces": "a third of the inputs each",
    "unlike_networks": "unlike networks",
    "unlike_models": "five kinds of model",
    "least": "the least diverse pools",
    "middle": "the middling pools",
    "most": "the most diverse pools",
}


def build_conditions(results: RunResults) -> list[Block]:
    """Report the gain from selection by row count, label noise and the properties of the pool."""
    trials = add_diversity_factor(results.tables["suite/conditions/trials"])
    gains = compute_selection_gains(trials)
    gains["condition"] = list(map(_format_condition, gains["factor"], gains["level"], strict=True))
    gains["label"] = gains["method"].map(get_method_label)
    introduction = (
        f"On {format_count(trials['dataset'].nunique(), 'table')}, one condition at a time is "
        "changed. A held-out pool is selected on rows that it did not train on, and a pool is "
        "diverse if its members often disagree."
    )
    columns = [
        TableColumn("Condition", "{condition}"),
        TableColumn("Method", "{label}"),
        TableColumn("Members kept", "{size:.1f}"),
        *make_difference_columns("Test error minus the whole pool's"),
    ]
    blocks: list[Block] = [
        introduction if len(gains) else "This test was skipped: it needs two tables.",
        BulletList([_describe_gains(rows) for _, rows in gains.groupby("method", sort=False)]),
        _build_gain_chart(gains),
        Exports([Table(*CONDITION_TABLE, gains, columns, DIFFERENCE_NOTE, is_nested=True)]),
    ]
    return [Section("When does selection help?", blocks)]


def _format_condition(factor: str, level: str) -> str:
    template = FACTOR_FORMATS.get(factor)
    return template.format(float(level)) if template else LEVEL_LABELS[level]


def _describe_gains(rows: pd.DataFrame) -> str:
    clauses = [
        f"{verb} the error {join_words('with ' + conditions)}"
        for finding, verb in [("better", "lowers"), ("worse", "raises")]
        if len(conditions := rows["condition"][rows["finding"] == finding])
    ]
    result = "; it ".join(clauses) or "is not shown to differ from the whole pool"
    unclear_count = (rows["finding"] == "unclear").sum()
    return f"{rows['label'].iloc[0]} {result} ({unclear_count} of {len(rows)} conditions unclear)."


def _build_gain_chart(gains: pd.DataFrame) -> charts.Chart:
    conditions = list(gains["condition"].unique())
    methods = gains.groupby("label", sort=False)

    def draw_gains(figure: Figure) -> None:
        column_count = 1 if charts.is_phone(figure) else 3
        panels = charts.create_grid(figure, len(methods), column_count, sharex=True, sharey=True)
        for axes, (label, rows) in zip(panels, methods, strict=True):
            axes.axvspan(-MARGIN, MARGIN, color=charts.MARGIN_COLOR, lw=0, zorder=0)
            charts.draw_intervals(axes, rows.set_index("condition").reindex(conditions))
            axes.set_yticks(range(len(conditions)), conditions)
            axes.set_title(fill(str(label), 24))
            axes.locator_params(axis="x", nbins=4, steps=[1, 2, 5, 10])
        figure.supxlabel("Test error minus the whole pool's: left is better")
        charts.add_legend(figure)

    panel_height = 0.3 + 0.14 * len(conditions)
    size = charts.PAGE_WIDTH, charts.compute_grid_height(len(methods), 3, panel_height)
    phone_height = charts.compute_grid_height(len(methods), 1, panel_height)
    return charts.Chart(
        *CONDITION_FIGURE, draw_gains, size, is_blank=gains.empty, phone_height=phone_height
    )


def build_traffic(results: RunResults) -> list[Block]:
    """Compare each method's error on unseen connections with that under a leaky random split."""
    trials = results.tables["traffic/tor/trials"]
    methods = list(trials["method"].unique())
    errors = compute_traffic_errors(trials).pivot(index="method", columns="split").reindex(methods)
    errors.columns = [f"{split}_{measure}" for measure, split in errors.columns]
    errors = errors.reset_index().assign(label=[get_method_label(method) for method in methods])
    connections = trials[trials["split"] == "connections"].drop_duplicates("connection")
    text = (
        "The second paper hopes to identify network traffic with CSEN. From their timing, we "
        f"classify {format_count(connections['rows'].sum(), 'traffic flow')} in "
        f"{format_count(len(connections), 'connection')} of the Tor network. On unseen connections "
        f"the methods misclassify {format_range(errors['connections_error'], '.0%')}; a random "
        "split, which tests on connections seen in training, gives "
        f"{format_range(errors['random_error'], '.0%')}. "
        f"{_describe_differences(trials, methods, results.settings['reference'])}"
    )
    group = "Unseen connections"
    columns = [
        TableColumn("Method", "{label}"),
        TableColumn("Error", "{connections_error:.0%}", group),
        TableColumn("Interval", "{connections_low:.0%}–{connections_high:.0%}", group),
        TableColumn("Random split", "{random_error:.0%}"),
    ]
    note = "A name that ends in Classifier is one of our estimators."
    return [Section("Network traffic", [text, Table(*TRAFFIC_TABLE, errors, columns, note)])]


def _describe_differences(trials: pd.DataFrame, methods: list[str], reference: str) -> str:
    label = get_method_label(reference)
    if reference not in methods or len(methods) < 2:
        return f"The comparison with {label} was skipped: it needs {label} and another method."
    rows = select_significant(compute_traffic_differences(trials, reference))
    if rows.empty:
        return f"On unseen connections, no method is shown to differ from {label}."
    return f"Against {label}, on unseen connections. {describe_findings(rows)}"
