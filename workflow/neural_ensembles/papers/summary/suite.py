"""The report section that compares the methods with a reference across each suite of tables."""

from functools import partial

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from neural_ensembles.papers.results import RunResults, format_method
from neural_ensembles.report import charts
from neural_ensembles.report.charts import GRAY, MARGIN_COLOR, PAGE_WIDTH, Chart
from neural_ensembles.report.items import FigureItem, TableItem
from neural_ensembles.report.page import Block, Exports, Section
from neural_ensembles.report.tables import (
    Table,
    TableColumn,
    describe_findings,
    make_difference_columns,
)
from neural_ensembles.stats.paired import (
    MARGIN,
    RELATIVE_MARGIN,
    compute_wilcoxon_p,
    tabulate_differences,
)
from neural_ensembles.utils.text import format_count, format_number

WIN_TABLE = TableItem("suite-{suite}-wins", "Wins and losses across the {suite} suite")
DIFFERENCE_FIGURE = FigureItem("suite-{suite}-differences", "Test error across the {suite} suite")

SUITE_TITLES = {
    "classification": "Selection on classification tables",
    "regression": "NCL on regression tables",
    "flows": "NCL on flow tables",
}
METHOD_DEFINITIONS = {
    "greedy": "Greedy adds the most helpful member at each step.",
    "random": "Random search takes the best of many random subsets.",
    "single_tuned": "Tuned means that the learning rate was chosen on validation rows.",
}


def build_suite_results(results: RunResults) -> list[Block]:
    trials, reference = results.match_tables("suite/{}/trials"), results.settings["reference"]
    return [
        "The suite is a collection of further public tables. In these figures a grey dot is one "
        "table, a mark is the mean with its interval, and the band is the margin; the axis is "
        "logarithmic away from 0. Unclear means that the interval allows both no difference and "
        "one that counts.",
        *(_build_section(name, trials[name], reference) for name in SUITE_TITLES if name in trials),
    ]


def _build_section(suite: str, trials: pd.DataFrame, requested_reference: str) -> Section:
    """Compare each method with the requested reference, or else λ = 0, or else the first method."""
    means = trials.pivot_table("test_error", index="dataset", columns="method", sort=False)
    reference = next(name for name in [requested_reference, "lam_0", *means] if name in means)
    is_relative, against = suite != "classification", f"Against {format_method(reference)}"
    methods = [name for name in means if name != reference and len(means) > 1]
    pairs = {name: (name, reference) for name in methods}
    p_values = [compute_wilcoxon_p(means[name], means[reference], is_relative) for name in methods]
    rows = tabulate_differences(means, pairs, relative=is_relative)
    labels = rows["label"].map(format_method)
    rows = rows.assign(rank_p=p_values, method=methods, label=labels, reference=reference)

    text = "This comparison was skipped: it needs two tables and two methods."
    if methods:
        findings = describe_findings(rows[rows["finding"] != "unclear"])
        text = (
            f"{against}, on {format_count(len(means), 'table')} with "
            f"{format_count(trials['repeat'].nunique(), 'split')} each. "
            f"{findings or 'Every difference is unclear.'}"
        )
    definitions = [METHOD_DEFINITIONS[name] for name in METHOD_DEFINITIONS if name in means]
    columns = [
        TableColumn("Method", "{label}"),
        TableColumn("Wins", "{wins:d}"),
        TableColumn("Ties", "{ties:d}"),
        TableColumn("Losses", "{losses:d}"),
        *make_difference_columns(against, "+.1%" if is_relative else "+.4f"),
        TableColumn("Wilcoxon's p", "{rank_p:.2g}"),
    ]
    note = "A win is a table on which the method's mean test error is the lower."
    table = Table(*WIN_TABLE.fill_fields(suite=suite), rows, columns, note)
    draw = partial(_draw_differences, means, rows, reference, is_relative)
    size = PAGE_WIDTH, 1 + 0.22 * len(rows)
    chart = Chart(*DIFFERENCE_FIGURE.fill_fields(suite=suite), draw, size, is_blank=not methods)
    return Section(SUITE_TITLES[suite], [" ".join([text, *definitions]), chart, Exports([table])])


def _draw_differences(
    means: pd.DataFrame, rows: pd.DataFrame, reference: str, is_relative: bool, figure: Figure
) -> None:
    margin, scale = (RELATIVE_MARGIN, means[reference]) if is_relative else (MARGIN, 1)
    axes = figure.subplots()
    axes.set_xscale("symlog", linthresh=2 * margin, linscale=1)
    axes.axvspan(-margin, margin, color=MARGIN_COLOR, lw=0, zorder=0)
    offsets = np.linspace(-0.3, 0.3, len(means))
    for y, method in enumerate(rows["method"]):
        differences = (means[method] - means[reference]) / scale
        axes.plot(differences, y + offsets, ".", c=GRAY, ms=3.5, alpha=0.6, mew=0)
    charts.draw_intervals(axes, rows)
    multiples = [-10, 0, 10] if charts.is_phone(figure) else [-10, -2, 0, 2, 10]
    ticks = [margin * multiple for multiple in multiples]
    axes.set_xticks(ticks, [format_number(tick, ".0%" if is_relative else "g") for tick in ticks])
    axes.set_yticks(range(len(rows)), rows["label"])
    axes.minorticks_off()
    figure.supxlabel(f"Test error against {format_method(reference)}: left is better")
    charts.add_legend(figure)
