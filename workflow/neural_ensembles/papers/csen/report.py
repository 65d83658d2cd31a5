"""Report sections on the second paper: Tables 1 to 3, Figure 3, and the extensions."""

import numpy as np
import pandas as pd
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from neural_ensembles.methods.registry import CLASSIFIERS, get_method, get_method_label
from neural_ensembles.papers.csen.selection_analysis import (
    MEAN_LABEL,
    tabulate_differences_by_dataset,
)
from neural_ensembles.papers.plan import SYNTHETIC_DATASETS
from neural_ensembles.papers.results import RunResults
from neural_ensembles.report.charts import COLORS, GRAY, PAGE_WIDTH, Chart, add_legend, create_grid
from neural_ensembles.report.items import FigureItem, TableItem
from neural_ensembles.report.page import Block, Exports
from neural_ensembles.report.tables import (
    DIFFERENCE_NOTE,
    Table,
    TableColumn,
    describe_findings,
    make_difference_columns,
    select_significant,
)
from neural_ensembles.utils.text import format_count, join_words

DATASET_TABLE = TableItem("selection-table1", "The data sets")
TIME_TABLE = TableItem("selection-table2", "Seconds to build a model")
ERROR_TABLE = TableItem("selection-table3", "Test error rates")
RATIO_FIGURE = FigureItem("selection-figure3", "Error relative to BP")
CLASSIFIER_TABLE = TableItem("extensions-classifiers", "NCL as a classifier, against its baselines")
MEMBER_TABLE = TableItem("extensions-members", "Test error against the number of members kept")
THRESHOLD_TABLE = TableItem("extensions-thresholds", "CSEN against its threshold")

THIS_RUN, PUBLISHED = "This run", "Published"
MAX_BAR_HEIGHT = 3.0
CHARACTERS_PER_INCH = 14
CLASSIFIER_PAIRS = {
    "NCL against CSEN": ("ncl", "csen"),
    "NCL against scikit-learn": ("ncl", "sklearn"),
    "NCL against Bagging": ("ncl", "bagging"),
    "NCL against the same at λ = 0": ("ncl", "apart"),
    "CSEN on NCL's pool against NCL": ("ncl_csen", "ncl"),
    "CSEN on NCL's pool against CSEN": ("ncl_csen", "csen"),
}
POOL_LABELS = {"bagged": "Bagged pool", "ncl": "NCL's pool"}
DATASET_COLUMN = TableColumn("Data set", "{dataset}")


def build_selection_tables(results: RunResults) -> list[Block]:
    """Reproduce the paper's tables and its figure."""
    pool_size = results.settings["selection"]["protocol"]["members"]
    errors = build_error_table(results)
    return [
        f"Our pool has {format_count(pool_size, 'network')}. A search evaluates many subsets of "
        "it, and a subset's fitness comes from its error rate: the share of rows misclassified.",
        _build_dataset_table(results),
        "Each method is built on a table's training rows and scored on its test rows. The paper's "
        "Figures 1 and 2 are pseudocode.",
        _build_time_table(results),
        errors,
        _build_ratio_chart(errors.data),
        None if "bp" in errors.data else "Figure 3 was skipped: it needs the method bp.",
    ]


def _build_dataset_table(results: RunResults) -> Table:
    def measure_dataset(name: str) -> dict[str, object]:
        table = results.tables[f"data/{name}"]
        class_sizes = table["target"].value_counts()
        shape = {"features": table.shape[1] - 1, "classes": len(class_sizes), "rows": len(table)}
        return {"dataset": name, **shape, "majority_error": 1 - class_sizes.max() / len(table)}

    measured = pd.DataFrame(map(measure_dataset, results.match_tables("selection/{}/trials")))
    published = results.tables["published/datasets"].set_index("dataset").add_prefix("published_")
    data = measured.join(published, on="dataset")
    sizes = ["features", "classes", "rows"]
    is_equal = data[sizes].to_numpy() == data[[f"published_{size}" for size in sizes]].to_numpy()
    columns = [
        DATASET_COLUMN,
        *(TableColumn(size.capitalize(), f"{{{size}:,d}}") for size in sizes),
        TableColumn("Majority error", "{majority_error:.3f}"),
    ]
    note = (
        f"The sizes match the published ones for {is_equal.all(axis=1).sum()} of "
        f"{data['published_rows'].count()}. The majority error is that of predicting the largest "
        "class."
    )
    if synthetic := [name for name in data["dataset"] if name in SYNTHETIC_DATASETS]:
        note += f" Our {join_words(synthetic)} is generated, so it decides no verdict."
    return Table(*DATASET_TABLE, data, columns, note, label="Hua, Table 1")


def _build_time_table(results: RunResults) -> Table:
    data, note = _summarize_methods(results, "times", "seconds", "seconds")
    note += (
        " Ours are CPU seconds, with the pool's training. The paper used other hardware and "
        "software, so compare ratios only."
    )
    columns = _make_method_columns(data, ".4g")
    return Table(*TIME_TABLE, data.round(4), columns, note, is_nested=True, label="Hua, Table 2")


def build_error_table(results: RunResults) -> Table:
    data, note = _summarize_methods(results, "trials", "test_error", "error")
    columns = _make_method_columns(data, ".4f")
    return Table(*ERROR_TABLE, data, columns, note, is_nested=True, label="Hua, Table 3")


def _summarize_methods(
    results: RunResults, file_stem: str, column: str, published_column: str
) -> tuple[pd.DataFrame, str]:
    """Return each method's mean and SD of `column` by data set and source, and a note on them."""
    trials = _select_paired_trials(results.concatenate_tables(f"selection/{{}}/{file_stem}"))
    keys = ["dataset", "source"]
    groups = trials.assign(source=THIS_RUN).groupby([*keys, "method"])[column]
    means, sds = groups.mean().unstack(), groups.std().unstack()
    published = results.tables["published/selection"].assign(source=PUBLISHED)
    published = published.pivot(index=keys, columns="method", values=published_column)
    table = pd.concat([means.join(sds.add_suffix("_sd")), published.reindex(columns=means.columns)])
    index = pd.MultiIndex.from_product([trials["dataset"].unique(), [PUBLISHED, THIS_RUN]])
    methods = [name for name in dict.fromkeys([*CLASSIFIERS, *means]) if name in means]
    columns = [name for method in methods for name in (method, f"{method}_sd")]
    table = table.reindex(index=index, columns=columns).dropna(how="all")
    note = f"Means over the same {format_count(trials['repeat'].nunique(), 'random split')}."
    return table.rename_axis(index=keys, columns=None).reset_index(), note


def _select_paired_trials(trials: pd.DataFrame) -> pd.DataFrame:
    """Keep the splits on which every method ran. Drop control methods, unless no other ran."""
    is_control = trials["method"].map(lambda name: get_method(name).is_control)
    trials = trials if is_control.all() else trials[~is_control]
    method_counts = trials.groupby(["dataset", "repeat"])["method"].transform("nunique")
    return trials[method_counts == trials["method"].nunique()]


def _get_methods(summary: pd.DataFrame) -> list[str]:
    return [name for name in summary.columns if f"{name}_sd" in summary]


def _make_method_columns(summary: pd.DataFrame, format_spec: str) -> list[TableColumn]:
    methods = _get_methods(summary)
    scores = [TableColumn(get_method_label(name), f"{{{name}:{format_spec}}}") for name in methods]
    return [TableColumn("", "{dataset}"), TableColumn("", "{source}"), *scores]


def compute_error_ratios(means: pd.DataFrame) -> pd.DataFrame:
    """Divide each other method's mean error by BP's. The ratio is NaN if BP is absent or 0."""
    bp = means.reindex(columns=["bp"])["bp"]
    return means.drop(columns="bp", errors="ignore").div(bp.where(bp > 0), axis=0)


def _build_ratio_chart(errors: pd.DataFrame) -> Chart:
    datasets = errors["dataset"].unique()
    sources = errors.set_index("dataset").groupby("source")[_get_methods(errors)]

    def draw_ratios(figure: Figure) -> None:
        panels = create_grid(figure, len(sources), 1, sharex=True, sharey=True)
        for axes, (source, means) in zip(panels, sources, strict=True):
            _draw_bars(axes, compute_error_ratios(means).reindex(datasets))
            axes.set(title=str(source), ylabel="Error / BP's error")
        panels[-1].set_ylim(0, min(max(panels[-1].get_ylim()[1], 1.2), MAX_BAR_HEIGHT))
        label_width = max(map(len, datasets)) * len(datasets) / CHARACTERS_PER_INCH
        rotation, alignment = (
            (40, "right") if label_width > figure.get_figwidth() else (0, "center")
        )
        panels[-1].set_xticks(range(len(datasets)), datasets, rotation=rotation, ha=alignment)
        add_legend(figure)

    note = (
        "Below the line is better than one network. A ratio is undefined without an error of BP's, "
        "and is written out if 0 or off the axis."
    )
    height = 0.6 + 1.7 * len(sources)
    size, is_blank = (PAGE_WIDTH, height), "bp" not in errors
    return Chart(*RATIO_FIGURE, draw_ratios, size, note, is_blank, height + 0.6, "Hua, Figure 3")


def _draw_bars(axes: Axes, ratios: pd.DataFrame) -> None:
    positions, width = np.arange(len(ratios)), 0.8 / max(ratios.shape[1], 1)
    for index, method in enumerate(ratios.columns):
        bar_positions = positions - 0.4 + (index + 0.5) * width
        color, label = COLORS[index % len(COLORS)], get_method_label(method)
        axes.bar(bar_positions, ratios[method], 0.9 * width, color=color, label=label)
        for x, ratio in zip(bar_positions, ratios[method], strict=True):
            if ratio == 0 or ratio > MAX_BAR_HEIGHT:
                y = min(ratio, MAX_BAR_HEIGHT) + 0.03
                axes.text(x, y, f"{ratio:.2g}", ha="center", va="bottom", size=7.5)
    for x in positions[ratios.isna().all(axis=1)]:
        axes.text(x, 0.05, "undefined", ha="center", va="bottom", rotation=90, size=7.5)
    axes.axhline(1, color=GRAY, lw=0.8)
    axes.set_xlim(-0.5, len(ratios) - 0.5)
    axes.grid(axis="y")


def build_pool_extensions(results: RunResults) -> list[Block]:
    """Report on NCL combined with CSEN, on CSEN's threshold and on the ensemble size."""
    pool_size = results.settings["selection"]["protocol"]["members"]
    classifiers = _build_classifier_table(results.concatenate_tables("extensions/classifiers/{}"))
    threshold_trials = results.concatenate_tables("extensions/thresholds/{}")
    thresholds = _build_threshold_table(threshold_trials, 1 / pool_size)
    members = _build_member_table(results.concatenate_tables("extensions/members/{}"))
    return [
        _describe_table(classifiers, "NCL is tried as a classifier, alone and with CSEN"),
        _describe_table(thresholds, "CSEN keeps members above a threshold weight, which is varied"),
        Exports([classifiers, thresholds, members]),
    ]


def _describe_table(table: Table, description: str) -> str:
    """Report the significant differences on the table's last data set: the mean, if it has one."""
    dataset = table.data["dataset"].iloc[-1]
    rows = table.data[table.data["dataset"] == dataset].dropna(subset="finding")
    significant = select_significant(rows)
    return (
        f"{description} (tables/{table.name}.csv). On "
        f"{'the mean of the sets' if dataset == MEAN_LABEL else dataset}, {len(significant)} of "
        f"{len(rows)} differences are beyond chance. {describe_findings(significant)}"
    ).strip()


def _build_classifier_table(trials: pd.DataFrame) -> Table:
    methods = set(trials["method"])
    pairs = {label: pair for label, pair in CLASSIFIER_PAIRS.items() if set(pair) <= methods}
    rows = tabulate_differences_by_dataset(trials.assign(key=trials["method"]), pairs)
    columns = [
        DATASET_COLUMN,
        TableColumn("Comparison", "{label}"),
        TableColumn("Splits", "{count:d}"),
        TableColumn("First", "{mean:.4f}", "Test error"),
        TableColumn("Second", "{reference_mean:.4f}", "Test error"),
        *make_difference_columns(),
    ]
    return Table(*CLASSIFIER_TABLE, rows, columns, DIFFERENCE_NOTE, is_nested=True)


def _build_member_table(trials: pd.DataFrame) -> Table:
    pool_size = trials["size"].max()
    sizes = sorted({1, max(pool_size // 4, 1), max(pool_size // 2, 1)})
    pairs = {
        f"{label}, {size} kept": (f"{pool} {size}", f"{pool} {pool_size}")
        for pool, label in POOL_LABELS.items()
        for size in sizes
    }
    keys = trials["pool"] + " " + trials["size"].astype(str)
    rows = tabulate_differences_by_dataset(trials.assign(key=keys), pairs)
    columns = [
        DATASET_COLUMN,
        TableColumn("Members", "{label}"),
        TableColumn("Kept", "{mean:.4f}", "Test error"),
        TableColumn(f"All {pool_size}", "{reference_mean:.4f}", "Test error"),
        *make_difference_columns(),
    ]
    return Table(*MEMBER_TABLE, rows, columns, DIFFERENCE_NOTE, is_nested=True)


def _build_threshold_table(trials: pd.DataFrame, default_threshold: float) -> Table:
    keys = trials["threshold"].map("{:.4g}".format).where(trials["choice"] == "fixed", "Automatic")
    trials = trials.assign(key=keys)
    reference = f"{default_threshold:.4g}"
    pairs = {key: (key, reference) for key in keys.unique() if key != reference}
    by_dataset = trials.groupby(["dataset", "key"], sort=False)[["test_error", "size"]].mean()
    real = by_dataset.drop(list(SYNTHETIC_DATASETS), level="dataset", errors="ignore")
    overall = pd.concat({MEAN_LABEL: real.groupby("key", sort=False).mean()}, names=["dataset"])
    means = pd.concat([by_dataset, overall]).reset_index().rename(columns={"key": "label"})
    differences = tabulate_differences_by_dataset(trials, pairs)
    rows = means[means["dataset"].isin(differences["dataset"])].merge(differences, how="left")
    columns = [
        DATASET_COLUMN,
        TableColumn("Threshold", "{label}"),
        TableColumn("Members kept", "{size:.1f}"),
        TableColumn("Test error", "{test_error:.4f}"),
        *make_difference_columns(f"Against {reference}"),
    ]
    return Table(*THRESHOLD_TABLE, rows, columns, DIFFERENCE_NOTE, is_nested=True)
