"""Report sections on the first paper: Tables 1 to 8, Figures 1 to 5, baselines and extensions."""

from dataclasses import dataclass, replace
from functools import cached_property
from itertools import product
from math import nan

import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from neural_ensembles.papers.ncl.lambda_analysis import ARCHITECTURE_KEYS
from neural_ensembles.papers.plan import PAPER_FLOW_DATASET, get_architecture_fields
from neural_ensembles.papers.results import RunResults
from neural_ensembles.report.charts import INK, Chart
from neural_ensembles.report.items import FigureItem, TableItem
from neural_ensembles.report.page import Block, Exports, Section
from neural_ensembles.report.tables import (
    DIFFERENCE_NOTE,
    Table,
    TableColumn,
    describe_findings,
    make_difference_columns,
    select_significant,
)
from neural_ensembles.stats.paired import tabulate_differences
from neural_ensembles.utils.text import format_count, format_number, format_range

FIXED_TABLE = TableItem(
    "flows-{dataset}-{fixed}", "ARV of {members} networks of {hidden} hidden units"
)
EVOLVED_TABLE = TableItem("flows-{dataset}-{evolved}", "Evolved λ and ARV of {members} networks")
# By column of generations.csv, in the order of the paper's figures.
TRACE_FIGURES = {
    "fitness": FigureItem("flows-{dataset}-figure1", "Fitness (−ARV)"),
    "lam": FigureItem("flows-{dataset}-figure2", "Best λ"),
    "squared_bias": FigureItem("flows-{dataset}-figure3", "Squared bias"),
    "variance": FigureItem("flows-{dataset}-figure4", "Variance"),
    "covariance": FigureItem("flows-{dataset}-figure5", "Covariance"),
}
BASELINE_TABLE = TableItem(
    "flows-{dataset}-baselines", "Other models against the ensemble on {dataset}"
)
REGRESSION_TABLE = TableItem("regression-{dataset}", "The first paper's methods on {dataset}")
REGION_TABLE = TableItem("extensions-regions", "The flow model against its baselines")
STRATEGY_TABLE = TableItem("extensions-lams", "Ways to set λ, against one evolved λ")

SCORE_COLUMNS = ["train_arv", "validation_arv", "test_arv", "test_arv_flow"]
STATISTICS = {"mean": "mean", "sd": "std", "min": "min", "max": "max"}
PAPER_TRACE_ARCHITECTURE = (3, 2)
MODEL_LABELS = {
    "ncl": "NCL",
    "gravity": "Gravity, same inputs",
    "boosting": "Boosting, same inputs",
    "gravity_effects": "Gravity, region effects only",
    "gravity_plain": "Gravity, the paper's inputs",
}
STRATEGY_LABELS = {
    "fixed": "Fixed at {}",
    "rising": "Rising from {} to 1",
    "steered": "Steered by validation",
    "evolved": "Evolved",
    "mixed": "Evolved, mixed sizes",
    "pairwise": "Evolved by pair, mixed sizes",
}


def format_ensemble_size(member_count: int, hidden_count: int) -> str:
    return f"{member_count} networks of {format_count(hidden_count, 'hidden unit')}"


def build_flow_tables(results: RunResults) -> list[Block]:
    """Reproduce the paper's tables and figures on each flow data set."""
    settings = results.settings["flows"]
    introduction = (
        "Each network predicts the flow between two regions from their sizes and distance. An "
        "architecture is a number of networks and of hidden units in each. Errors are ARV on "
        f"{'log flow' if settings['logs'] else 'flow'}: 0 is perfect, and 1 is no better than the "
        "mean. The rows are divided once into training rows, validation rows that decide when to "
        "stop, and test rows. Means and ranges are over "
        f"{format_count(settings['trials'], 'trial')}, which differ in their initial weights."
    )
    datasets = results.match_tables("flows/{}/trials")
    return [introduction, *(FlowTables(results, name).build_section() for name in datasets)]


@dataclass(frozen=True)
class FlowTables:
    """The paper's tables and figures on one data set, with the published values if it has any."""

    results: RunResults
    dataset: str

    @property
    def is_paper_data(self) -> bool:
        return self.dataset == PAPER_FLOW_DATASET

    @cached_property
    def fixed(self) -> pd.DataFrame:
        return self._summarize_trials("fixed", keys=[*ARCHITECTURE_KEYS, "lam"])

    @cached_property
    def evolved(self) -> pd.DataFrame:
        return self._summarize_trials("evolved", keys=ARCHITECTURE_KEYS)

    def build_section(self) -> Section:
        settings = self.results.settings["flows"]
        sizes = list(product(settings["members"], settings["hidden"]))
        traced = PAPER_TRACE_ARCHITECTURE if PAPER_TRACE_ARCHITECTURE in sizes else sizes[0]
        blocks: list[Block] = [
            self._describe_fixed(),
            *(self.build_fixed_table(*size) for size in sizes),
            self._describe_evolved(),
            *map(self._build_evolved_table, settings["members"]),
            f"The figures follow each generation's best λ for {format_ensemble_size(*traced)}. "
            "Squared bias is the error of the prediction averaged over trials. Variance is how "
            "much a member varies between trials, and covariance how much two members vary "
            "together.",
            *(self._build_trace_chart(column, *traced) for column in TRACE_FIGURES),
        ]
        heading = "The paper's data" if self.is_paper_data else "Flows that the paper did not use"
        return Section(f"{heading}: {self.dataset}", blocks)

    def build_fixed_table(self, member_count: int, hidden_count: int) -> Table:
        fields = get_architecture_fields(self.dataset, member_count, hidden_count)
        columns = [
            TableColumn("λ", "{lam:g}"),
            *(_make_score_columns("published", "Published") if self.is_paper_data else []),
            *_make_score_columns("train_arv", "Ours, training"),
            TableColumn("Mean", "{test_arv_mean:.4f}", "Our test"),
        ]
        rows = self.fixed.query("members == @member_count and hidden == @hidden_count")
        return self._add_label(Table(*FIXED_TABLE.fill_fields(**fields), rows, columns))

    def _build_evolved_table(self, member_count: int) -> Table:
        fields = get_architecture_fields(self.dataset, member_count, 0)
        published_columns = [
            TableColumn("λ", "{published_lam:.2f}", "Published"),
            TableColumn("Mean", "{published_mean:.4f}", "Published"),
        ]
        columns = [
            TableColumn("Hidden units", "{hidden:d}"),
            *(published_columns if self.is_paper_data else []),
            TableColumn("λ", "{lam:.2f}", "Ours, training"),
            TableColumn("Mean", "{train_arv_mean:.4f}", "Ours, training"),
            TableColumn("Mean", "{test_arv_mean:.4f}", "Our test"),
        ]
        rows = self.evolved.query("members == @member_count")
        return self._add_label(Table(*EVOLVED_TABLE.fill_fields(**fields), rows, columns))

    def _build_trace_chart(self, column: str, member_count: int, hidden_count: int) -> Chart:
        condition = f"members == {member_count} and hidden == {hidden_count}"
        trace = self.results.tables[f"flows/{self.dataset}/generations"].query(condition)
        final = self.evolved.query(condition).iloc[0]
        published = {
            "fitness": -final.get("published_mean", nan),
            "lam": final.get("published_lam", nan),
        }
        item = TRACE_FIGURES[column].fill_fields(dataset=self.dataset)

        def draw_trace(figure: Figure) -> None:
            axes = figure.subplots()
            axes.plot(trace["generation"], trace[column], "o-", ms=2.5, label="Ours")
            if pd.notna(value := published.get(column, nan)):
                axes.axhline(value, color=INK, ls="--", lw=0.9, label="Published final value")
                axes.legend()
            axes.set(xlabel="Generation", ylabel=item.title)
            axes.set_title(f"{member_count} networks, {hidden_count} hidden ({self.dataset})")
            axes.xaxis.set_major_locator(MaxNLocator(5, integer=True, steps=[1, 2, 5, 10]))
            axes.grid(axis="y")

        return self._add_label(Chart(*item, draw_trace, (3.3, 2.1)))

    def _describe_fixed(self) -> str:
        errors = self.fixed["train_arv_mean"]
        text = f"With λ fixed, our mean training ARV is {format_range(errors)}."
        if self.is_paper_data and len(published := self.fixed["published_mean"].dropna()):
            text += f" The paper's is {format_range(published)}, on rows that it does not identify."
        return text

    def _describe_evolved(self) -> str:
        text = f"Our searches ended at λ of {format_range(self.evolved['lam'], '.2f')}."
        if (bound := self.results.settings["flows"]["evolution"]["highest"]) is not None:
            bound_count = (self.evolved["lam"] == bound).sum()
            text += f" Our upper bound of {bound:g} stopped {bound_count} of {len(self.evolved)}."
        if self.is_paper_data and len(published := self.evolved["published_lam"].dropna()):
            text += f" The paper's ended at {format_range(published, '.2f')}."
        return text

    def _add_label[Item: (Table, Chart)](self, item: Item) -> Item:
        """Label an item with the paper's number, which ends its name, or else with its data set."""
        suffix = item.name.rpartition("-")[2]
        kind, number = suffix[:-1], suffix[-1]
        if self.is_paper_data and kind in ("table", "figure"):
            return replace(item, label=f"Yao, {kind.capitalize()} {number}")
        return replace(item, title=f"{item.title} on {self.dataset}")

    def _summarize_trials(self, source: str, keys: list[str]) -> pd.DataFrame:
        """Return each score's statistics over trials, joined on `keys` to the published rows."""
        trials = self.results.tables[f"flows/{self.dataset}/trials"].query("source == @source")
        statistics = {
            f"{score}_{name}": (score, function)
            for score in SCORE_COLUMNS
            for name, function in STATISTICS.items()
        }
        groups = trials.groupby([*ARCHITECTURE_KEYS, "lam"], as_index=False)
        summary = groups.agg(trials=("trial", "size"), **statistics)
        if not self.is_paper_data:
            return summary
        published = self.results.tables["published/flows"].query("source == @source")
        published = published.drop(columns=["table", "source"]).set_index(keys)
        return summary.join(published.add_prefix("published_"), on=keys)


def _make_score_columns(score: str, group: str) -> list[TableColumn]:
    return [
        TableColumn("Mean", f"{{{score}_mean:.4f}}", group),
        TableColumn("Range", f"{{{score}_min:.3f}}–{{{score}_max:.3f}}", group),
    ]


def build_flow_baselines(results: RunResults) -> list[Block]:
    """Compare the ensemble with other models, which the paper does not do."""
    comparisons = results.tables["comparisons"]
    comparisons = comparisons.query("topic == 'baselines' and measure == 'test_arv'")
    columns = [
        TableColumn("Model", "{label}"),
        TableColumn("Its own", "{mean:.4f}", "Test ARV"),
        TableColumn("Ensemble", "{reference_mean:.4f}", "Test ARV"),
        *make_difference_columns(),
    ]
    note = (
        "The ensemble is the largest with an evolved λ. A gravity model is a regression of flow "
        "on sizes and distance, and gradient boosting is an ensemble of decision trees. "
        f"{DIFFERENCE_NOTE}"
    )
    tables: list[Block] = []
    for dataset in results.match_tables("flows/{}/trials"):
        rows = comparisons[comparisons["dataset"] == dataset]
        # Only the last architecture is compared with every baseline.
        rows = rows[rows["architecture"].isin(rows["architecture"].tail(1))]
        tables.append(Table(*BASELINE_TABLE.fill_fields(dataset=dataset), rows, columns, note))
    return tables


def build_user_regression(results: RunResults) -> list[Block]:
    """Compare the paper's methods on each of a user's regression tables."""
    comparisons = results.tables["comparisons"].query("paper == 'first' and architecture.isna()")
    columns = [
        TableColumn("Against", "{reference_label}"),
        TableColumn("Method", "{label}"),
        TableColumn("Test ARV", "{mean:.4f}"),
        *make_difference_columns(),
    ]
    tables: list[Block] = []
    for dataset, rows in comparisons.groupby("dataset", sort=False):
        item = REGRESSION_TABLE.fill_fields(dataset=dataset)
        tables.append(Table(*item, rows, columns, DIFFERENCE_NOTE, is_nested=True))
    return tables


def build_flow_extensions(results: RunResults) -> list[Block]:
    """Report on the model with region effects, and on other strategies for λ."""
    regions = _build_region_table(results.concatenate_tables("extensions/regions/{}"))
    lams = _build_strategy_table(results.concatenate_tables("extensions/lams/{}"))
    return [
        *(_describe_models(rows) for _, rows in regions.data.groupby("dataset", sort=False)),
        *(_describe_strategies(rows) for _, rows in lams.data.groupby("dataset", sort=False)),
        Exports([regions, lams]),
    ]


def _build_region_table(trials: pd.DataFrame) -> Table:
    trials = trials.assign(label=trials["model"].map(MODEL_LABELS))
    ncl_label, *baseline_labels = MODEL_LABELS.values()
    pairs = {label: (ncl_label, label) for label in baseline_labels}
    scores = ["test_arv", "test_arv_flow", "test_total_ratio"]
    columns = [
        TableColumn("Data set, splits", "{dataset}, {split}"),
        TableColumn("Model", "{label}"),
        TableColumn("ARV on log flow", "{test_arv:.4f}"),
        *make_difference_columns("NCL minus this model"),
        TableColumn("ARV", "{test_arv_flow:.3f}", "In the flow's units"),
        TableColumn("Total", "{test_total_ratio:.2f}", "In the flow's units"),
    ]
    note = (
        f"Means on test rows over {format_count(trials['repeat'].nunique(), 'split')} of each "
        f"kind. Total is the predicted sum of flows over the measured one. {DIFFERENCE_NOTE}"
    )
    rows = _compare_labels(trials, ["dataset", "split"], scores, pairs)
    return Table(*REGION_TABLE, rows, columns, note, is_nested=True)


def _build_strategy_table(trials: pd.DataFrame) -> Table:
    strategies = zip(trials["method"], trials["lam"], strict=True)
    labels = [STRATEGY_LABELS[method].format(format_number(lam, "g")) for method, lam in strategies]
    reference = STRATEGY_LABELS["evolved"]
    pairs = {label: (label, reference) for label in labels if label != reference}
    columns = [
        TableColumn("Data set", "{dataset}"),
        TableColumn("λ", "{label}"),
        TableColumn("Cost", "{trainings:,.0f}"),
        TableColumn("Training ARV", "{train_arv:.4f}"),
        TableColumn("Test ARV", "{test_arv:.4f}"),
        *make_difference_columns("Minus the evolved λ's"),
    ]
    note = (
        f"Means over {format_count(trials['repeat'].nunique(), 'split')}. Cost counts the "
        f"ensembles trained to get one, the search's included. {DIFFERENCE_NOTE}"
    )
    scores = ["train_arv", "test_arv", "trainings"]
    rows = _compare_labels(trials.assign(label=labels), ["dataset"], scores, pairs)
    return Table(*STRATEGY_TABLE, rows, columns, note, is_nested=True)


def _compare_labels(
    trials: pd.DataFrame, keys: list[str], scores: list[str], pairs: dict[str, tuple[str, str]]
) -> pd.DataFrame:
    """Return each label's mean scores and its pair's difference in test ARV, by `keys`."""
    summaries = []
    for _, rows in trials.groupby(keys, sort=False):
        means = rows.groupby([*keys, "label"], sort=False, as_index=False)[scores].mean()
        by_split = rows.pivot(index="repeat", columns="label", values="test_arv")
        differences = tabulate_differences(by_split, pairs).drop(columns=["mean", "reference_mean"])
        summaries.append(means.merge(differences, how="left"))
    return pd.concat(summaries, ignore_index=True)


def _describe_models(rows: pd.DataFrame) -> str:
    by_label = rows[rows["split"] == "random"].set_index("label")["test_arv"]
    errors = {model: by_label.get(label) for model, label in MODEL_LABELS.items()}
    return (
        "Telling a gravity model which regions a pair joins takes its test ARV on "
        f"{rows['dataset'].iloc[0]} from {errors['gravity_plain']:.3f} to {errors['gravity']:.3f}. "
        f"Adding NCL networks gives {errors['ncl']:.3f} (tables/{REGION_TABLE.name}.csv)."
    )


def _describe_strategies(rows: pd.DataFrame) -> str:
    return (
        f"On {rows['dataset'].iloc[0]}, {len(rows) - 1} other ways to set λ, such as adapting it "
        f"during training, are compared with one evolved λ (tables/{STRATEGY_TABLE.name}.csv). "
        f"{describe_findings(select_significant(rows)) or 'No difference is beyond chance.'}"
    )
