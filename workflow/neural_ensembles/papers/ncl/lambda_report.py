"""Report sections on λ: the fitted protocol, the error decomposition, and when λ helps."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from neural_ensembles.papers.ncl.lambda_analysis import (
    ARCHITECTURE_KEYS,
    CapacityAnalysis,
    SeededSearches,
    compare_lambda_with_seed,
    compare_with_published,
    compute_lambda_one_cost,
    decompose_test_error,
)
from neural_ensembles.papers.ncl.report import format_ensemble_size
from neural_ensembles.papers.plan import PAPER_FLOW_DATASET
from neural_ensembles.papers.results import RunResults, format_method
from neural_ensembles.report import charts
from neural_ensembles.report.charts import BLUE, GREEN, INK, PAGE_WIDTH, PURPLE, VERMILION, Chart
from neural_ensembles.report.items import FigureItem, TableItem
from neural_ensembles.report.page import Block, Exports, Section
from neural_ensembles.report.tables import Table, TableColumn, make_difference_columns
from neural_ensembles.stats.paired import Difference
from neural_ensembles.utils.text import format_count, format_number, format_range

FITTED_FIGURE = FigureItem("fitted-fixed-figure", "Training error at each fixed λ")
DECOMPOSITION_FIGURE = FigureItem("flows-{dataset}-lambda", "Test error against λ on {dataset}")
DECOMPOSITION_TABLE = TableItem(
    "flows-{dataset}-decomposition", "Test error against λ on {dataset}"
)
CAPACITY_TABLE = TableItem("suite-capacity", "Test error against λ = 0, by the members' size")

# The label, color and Matplotlib format string of each series.
SOURCE_STYLES = {
    "published": ("Published", INK, "D"),
    "fitted": ("Fitted reading", VERMILION, "s"),
    "ours": ("Our protocol", BLUE, "o"),
}
TERM_STYLES = {
    "member_error": ("Members' error", VERMILION, "s-"),
    "ensemble_error": ("Ensemble's error", INK, "o-"),
    "bias": ("Bias", BLUE, "--"),
    "variance": ("Variance", PURPLE, "^-"),
    "diversity": ("Diversity", GREEN, "v:"),
}
ORDER_TEXTS = {
    "fixed": "training rows come in one order",
    "shuffled": "training rows are shuffled for every pass",
    "drawn": "training rows are drawn at random",
}
STOPPING_TEXTS = {
    "best": "the weights that validate best are kept",
    "first_rise": "training stops at the first rise in validation error",
}
DRIFT_TEXTS = {
    "drift": "so under this reading a negative λ is random drift, not a gain",
    "signal": "so under this reading a negative λ is a real gain",
    "unclear": "too uncertain to tell a gain from random drift",
}
TREND_TEXTS = {
    "better": "So λ helps small members more than large ones.",
    "worse": "So λ helps large members more than small ones.",
    "equivalent": "So λ does as much for small members as for large ones.",
    "unclear": "These tables do not show whether its gain depends on size.",
}


def build_fitted_protocol(results: RunResults) -> list[Block]:
    """Explain the published values by a protocol fitted to them, and by drift in the search."""
    directory, settings = f"flows/{PAPER_FLOW_DATASET}", results.settings["flows"]
    searches = SeededSearches(
        results.tables[f"{directory}/fitted-trials"],
        results.tables[f"{directory}/fitted-generations"],
        settings["evolution"]["fitness"],
    )
    errors = compare_with_published(
        results.tables["published/flows"], searches.trials, results.tables[f"{directory}/trials"]
    )
    protocol = settings["fitted"]["reading"]
    weights = "new" if protocol["fresh_weights"] else "the same"
    blocks: list[Block] = [
        "We fitted a second reading of the paper's method to its tables. It shows how they could "
        f"have arisen, not that they did. In it, {ORDER_TEXTS[protocol['order']]}, "
        f"{STOPPING_TEXTS[protocol['stopping']]}, every λ is multiplied by "
        f"{protocol['lam_scale']:g}, and the search scores each λ on {weights} initial weights.",
        _describe_lambda_one_cost(errors),
        _build_fitted_chart(errors),
        _describe_drift(searches),
    ]
    return [Section("Why the paper's numbers may differ", blocks)]


def _describe_lambda_one_cost(errors: pd.DataFrame) -> str:
    costs = {source: compute_lambda_one_cost(errors, source) for source in SOURCE_STYLES}
    if costs["published"].empty:
        return (
            "The comparison of λ = 0 with λ = 1 was skipped: it needs both values, on one of the "
            "paper's architectures."
        )
    sizes = costs["published"].index
    ranges = {source: format_range(cost[sizes], "+.3f") for source, cost in costs.items()}
    text = (
        f"From λ = 0 to λ = 1, training ARV changes by {ranges['published']} in the paper, by "
        f"{ranges['fitted']} under the fitted reading, and by {ranges['ours']} under our protocol."
    )
    if len(sizes) > 1:
        growth = {source: cost[sizes[-1]] - cost[sizes[0]] for source, cost in costs.items()}
        verb = "follows" if growth["published"] * growth["fitted"] > 0 else "misses"
        text += f" The reading {verb} the paper's trend from the smallest ensemble to the largest."
    return text


def _describe_drift(searches: SeededSearches) -> str:
    lams = searches.final_lams["lam"]
    text = f"Of this reading's {len(lams)} searches, {(lams < 0).sum()} ended below 0."
    if change := searches.negative_lam_difference:
        text += (
            f" Trained again, they differ in ARV from λ = {searches.reference_lam:g} by "
            f"{_format_difference(change, '+.4f')}, {DRIFT_TEXTS[searches.finding]}."
        )
    return text


def _build_fitted_chart(errors: pd.DataFrame) -> Chart:
    groups = errors.groupby(ARCHITECTURE_KEYS)
    page_column_count = min(errors["hidden"].nunique(), 3)

    def draw_errors(figure: Figure) -> None:
        column_count = 2 if charts.is_phone(figure) else page_column_count
        panels = charts.create_grid(figure, len(groups), column_count, sharey=True)
        for axes, ((member_count, hidden_count), rows) in zip(panels, groups, strict=True):
            positions = np.arange(len(rows))
            for index, (source, (label, color, marker)) in enumerate(SOURCE_STYLES.items()):
                x = positions + 0.2 * (index - 1)
                axes.vlines(x, rows[f"{source}_min"], rows[f"{source}_max"], color, lw=0.9)
                axes.plot(x, rows[f"{source}_mean"], marker, color=color, label=label)
            axes.set_xticks(positions, [format_number(lam, "g") for lam in rows["lam"]])
            axes.set_title(f"{member_count} networks, {hidden_count} hidden", size=8)
            axes.set_xlim(-0.5, len(rows) - 0.5)
            axes.grid(axis="y")
        figure.supxlabel("λ")
        figure.supylabel("Training ARV")
        charts.add_legend(figure)

    note = "Marks are means; lines run from the best trial to the worst."
    size = PAGE_WIDTH, charts.compute_grid_height(len(groups), page_column_count, 1.4)
    phone_height = charts.compute_grid_height(len(groups), 2, 1.4)
    return Chart(*FITTED_FIGURE, draw_errors, size, note, phone_height=phone_height)


def build_decomposition(results: RunResults) -> list[Block]:
    """Show the bias-variance-diversity decomposition of the test error against λ."""
    blocks: list[Block] = [
        "A member's error is bias + variance: the squared error of the average prediction, and "
        "how much a member varies around that average. The ensemble's error is the members' error "
        "minus their diversity, which is how much they disagree. So raising λ helps only if "
        "diversity grows faster than the members' error. At λ = 1 only their mean is trained, and "
        "nothing holds a member near the target."
    ]
    columns = [
        TableColumn("Networks × units", "{members} × {hidden}"),
        TableColumn("λ", "{lam:g}"),
        *(TableColumn(label, f"{{{name}:.4f}}") for name, (label, *_) in TERM_STYLES.items()),
    ]
    for dataset, trials in results.match_tables("flows/{}/splits").items():
        terms = decompose_test_error(trials)
        largest = terms.merge(terms[ARCHITECTURE_KEYS].tail(1))
        item = DECOMPOSITION_TABLE.fill_fields(dataset=dataset)
        blocks += [_describe_terms(largest, dataset), _build_decomposition_chart(largest, dataset)]
        blocks.append(Exports([Table(*item, terms, columns, is_nested=True)]))
    return blocks


def _describe_terms(terms: pd.DataFrame, dataset: str) -> str:
    if len(terms) < 2:
        return f"The decomposition on {dataset} was skipped: it needs two values of λ."
    by_lam = terms.set_index("lam")
    start = min(by_lam.index, key=abs)
    end = min(by_lam.index.drop(start), key=lambda lam: abs(lam - 1))
    errors = by_lam["ensemble_error"]
    growth = by_lam["member_error"][end] / by_lam["member_error"][start]

    def format_change(column: str) -> str:
        return f"from {by_lam[column][start]:.3f} to {by_lam[column][end]:.3f}"

    return (
        f"On {dataset}, between λ = {format_number(start, 'g')} and λ = {format_number(end, 'g')}, "
        f"the members' test ARV goes {format_change('member_error')} ({growth:.1f} times) and "
        f"their diversity {format_change('diversity')}, while the ensemble's ARV goes "
        f"{format_change('ensemble_error')}. Its lowest, {errors.min():.3f}, is "
        f"at λ = {format_number(errors.idxmin(), 'g')}, picked with hindsight."
    )


def _build_decomposition_chart(terms: pd.DataFrame, dataset: str) -> Chart:
    item = DECOMPOSITION_FIGURE.fill_fields(dataset=dataset)
    if len(terms) < 2:
        return Chart(*item, Figure.clear, is_blank=True)

    def draw_terms(figure: Figure) -> None:
        overview, detail = charts.create_panels(figure, 2)
        _draw_curves(overview, terms, list(TERM_STYLES))
        overview.set(yscale="log", title="Every term (logarithmic)")
        overview.yaxis.set_major_formatter("{x:g}")
        _draw_curves(detail, terms, ["ensemble_error", "bias"])
        detail.set_title("The ensemble, enlarged")
        charts.add_legend(figure, len(TERM_STYLES))

    row = terms.to_dict("records")[0]
    note = (
        f"{format_ensemble_size(row['members'], row['hidden'])}; means over "
        f"{format_count(row['count'], 'split')}. The values of λ are evenly spaced, not to scale."
    )
    return Chart(*item, draw_terms, (PAGE_WIDTH, 3.1), note, phone_height=5.6)


def _draw_curves(axes: Axes, terms: pd.DataFrame, columns: list[str]) -> None:
    positions = np.arange(len(terms))
    for column in columns:
        label, color, style = TERM_STYLES[column]
        axes.plot(positions, terms[column], style, color=color, ms=3, label=label)
    axes.set_xticks(positions, [format_number(lam, "g") for lam in terms["lam"]], rotation=90)
    axes.set(xlabel="λ", ylabel="Test ARV")
    axes.grid(axis="y")


def build_estimator_lambda(results: RunResults) -> list[Block]:
    """Compare the effect of λ on this package's estimators with the effect of the seed."""
    effect = compare_lambda_with_seed(results.tables["suite/estimators"])
    comparison = "more" if effect.exceeds_seed else "no more"
    return [
        f"At their defaults, our own estimators gain {comparison} from λ than from another seed. "
        f"On {format_count(effect.gain.count, 'table')}, their default λ = {effect.default_lam:g} "
        f"changes test loss from that of λ = 0 by {_format_difference(effect.gain)}. Another seed "
        f"moves it by {effect.seed_change:.1%} on average."
    ]


def build_capacity(results: RunResults) -> list[Block]:
    """Report the gain from λ by member capacity, on the suite's regression and flow tables."""
    analyses = {}
    for suite, noun in [("regression", "regression table"), ("flows", "flow table")]:
        trials = results.tables.get(f"suite/{suite}/capacity")
        if trials is not None and (table_count := trials["dataset"].nunique()) > 1:
            analyses[format_count(table_count, noun)] = CapacityAnalysis(trials)
    findings = [_describe_gain(scope, analysis) for scope, analysis in analyses.items()]
    blocks = [
        "The first paper expects λ to help most where one member is too small for its task.",
        *(findings or ["This test was skipped: it needs two tables of one kind."]),
    ]
    return [Section("When does λ help?", blocks), Exports([_build_capacity_table(analyses)])]


def _describe_gain(scope: str, analysis: CapacityAnalysis) -> str:
    smallest, largest = analysis.hidden_sizes[0], analysis.hidden_sizes[-1]
    text = (
        f"On {scope}, λ chosen on validation rows changes test error from that of λ = 0 by "
        f"{_format_difference(analysis.compute_gain(smallest))} with members of "
        f"{format_count(smallest, 'hidden unit')}"
    )
    if smallest == largest:
        return f"{text}."
    return (
        f"{text}, and by {_format_difference(analysis.compute_gain(largest))} with {largest}. "
        f"{TREND_TEXTS[analysis.compute_trend().finding]}"
    )


def _build_capacity_table(analyses: dict[str, CapacityAnalysis]) -> Table:
    tables = [analysis.tabulate_gains().assign(tables=key) for key, analysis in analyses.items()]
    gains = pd.concat(tables, ignore_index=True) if tables else pd.DataFrame(columns=["method"])
    columns = [
        TableColumn("On", "{tables}"),
        TableColumn("Hidden units", "{hidden:d}"),
        TableColumn("Method", "{label}"),
        *make_difference_columns(format_spec="+.1%"),
    ]
    rows = gains.assign(label=gains["method"].map(format_method))
    return Table(*CAPACITY_TABLE, rows, columns, "Geometric means over the tables.", is_nested=True)


def _format_difference(change: Difference, format_spec: str = "+.1%") -> str:
    interval = format_range([change.low, change.high], format_spec)
    return f"{format_number(change.difference, format_spec)} ({interval})"
