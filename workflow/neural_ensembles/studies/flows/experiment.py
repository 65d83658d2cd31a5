"""A flow study: its input files, its output tables, and its cross-validation against gravity."""

import warnings
from collections.abc import Callable, Hashable, Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from scipy.special import kl_div
from sklearn.base import clone

from neural_ensembles.ensembles.conformal import get_min_calibration_rows
from neural_ensembles.flows.columns import END_ROLES, ENDS, REGION_ROLES, ColumnNames, find_roles
from neural_ensembles.flows.gravity import predict_poisson_gravity
from neural_ensembles.flows.regressor import FlowRegressor, KeptEnds
from neural_ensembles.flows.scenarios import apply_changes, find_changes
from neural_ensembles.flows.schema import get_coordinate_keys, is_unreachable, to_pair_table
from neural_ensembles.flows.stages import FlowStages
from neural_ensembles.preprocessing.drift import UnlikeTrainingWarning
from neural_ensembles.preprocessing.splits import Splitter
from neural_ensembles.preprocessing.type_inference import LeftOutWarning
from neural_ensembles.stats.intervals import Interval, compute_clustered_interval
from neural_ensembles.tables.reader import read_table
from neural_ensembles.tables.values import append_columns, find_column
from neural_ensembles.utils.seeds import make_rng

type ReadOptions = Mapping[str, Any]  # keyword arguments of `read_table`

FOLD_COUNT = 4
SINGLE_FOLD_ROWS = 50_000  # from this many measured rows, only one fold is evaluated
MIN_POSITIVE_PAIRS = 20
MODELS = ("ours", "no_networks", "gravity", "constant")
INTERVAL_COLUMNS = ("estimate_low", "estimate_high", "caution")
REGION_ROLE = {"region": REGION_ROLES["region"]}


@dataclass(frozen=True, eq=False)
class FlowStudy:
    """The input of a flow study's report.

    `pairs` has every row's regions, distance, coordinates if any, measured `flow`, and the values
    of `filled.csv`: `filled` and `caution`. A held-out row has a prediction for each of `MODELS`.
    `low` and `high` bound a held-out or an imputed flow.
    """

    file_name: str
    pairs: pd.DataFrame
    elasticities: pd.DataFrame
    ranked_terms: list[str]  # by the effect of one standard deviation, largest first
    columns: dict[str, str]  # the user's name for each column in use
    exclusions: dict[str, str]
    total_columns: list[str]  # columns in use that hold a region's total flow
    costs: list[str]
    axes: list[str]
    from_coordinates: bool
    balanced_ends: list[str]  # the ends whose totals the imputed flows match
    coverage: float

    @cached_property
    def measured(self) -> pd.DataFrame:
        return self.pairs.dropna(subset="flow")

    @cached_property
    def held_out(self) -> pd.DataFrame:
        return self.pairs.dropna(subset="ours").eval("is_covered = low <= flow <= high")

    @cached_property
    def imputed(self) -> pd.DataFrame:
        """The imputed rows: extrapolations first, then by decreasing width of the interval."""
        rows = self.pairs[self.pairs["flow"].isna() & self.pairs["filled"].notna()]
        return rows.iloc[np.lexsort([rows["low"] - rows["high"], rows["caution"] == ""])]

    def compare_with(self, reference: str, model: str = "ours") -> Interval:
        """Return the ratio of `model`'s deviance to `reference`'s, with a delta-method interval."""
        flows = self.held_out["flow"].to_numpy()
        first, second = (
            compute_poisson_deviances(flows, self.held_out[name].to_numpy()) + 1e-12 * flows.mean()
            for name in (model, reference)
        )
        log_error = estimate_mean(first / first.mean() - second / second.mean(), self.held_out)
        ratio = first.mean() / second.mean()
        return Interval(ratio, ratio * np.exp(log_error.low), ratio * np.exp(log_error.high))


@dataclass(frozen=True, eq=False)
class Scenario:
    """`pairs` has the regions, the changed columns, the flows before and after, and `caution`."""

    pairs: pd.DataFrame
    row_counts: dict[str, int]  # of the changed rows, by column
    keep: KeptEnds
    warnings: list[str]

    @property
    def flows(self) -> pd.DataFrame:
        """`pairs` without the changed columns, whose names may have displaced the last four."""
        names = [*ENDS, "before", "after", "change", "caution"]
        return self.pairs.iloc[:, [0, 1, -4, -3, -2, -1]].set_axis(names, axis=1)


def read_flow_file(path: str | Path, columns: ColumnNames, options: ReadOptions) -> pd.DataFrame:
    """Read a table of pairs or of regions. A region name such as 1.10 is read as text."""
    table = read_table(path, **options)
    present = {role: name for role, name in columns.items() if _has_column(table, name)}
    names = find_roles(table, END_ROLES | REGION_ROLE, present).values()
    if float_columns := [str(name) for name in names if table[name].dtype.kind == "f"]:
        return read_table(path, **{**options, "text": [*options.get("text", ()), *float_columns]})
    return table


def extract_totals(table: pd.DataFrame, columns: ColumnNames) -> dict[str, pd.Series]:
    """Return the totals by end, from a region table with `origin_total` or `destination_total`."""
    roles = {end: (f"{end}_total", f"{end}_totals") for end in ENDS}
    present = {"region": columns["region"]} if _has_column(table, columns.get("region")) else {}
    names = find_roles(table, roles | REGION_ROLE, present)
    by_region = table.set_index(names.pop("region", table.columns[0]))
    if not names:
        raise ValueError("totals: the file needs a column origin_total or destination_total.")
    return {end: by_region[name] for end, name in names.items()}


def _has_column(table: pd.DataFrame, name: Hashable) -> bool:
    try:
        find_column(table, name)
    except ValueError:
        return False
    return True


def fill_table(
    model: FlowRegressor, table: pd.DataFrame, totals: Mapping[str, pd.Series], coverage: float
) -> pd.DataFrame:
    """Impute the missing flows, and add their intervals and any causes of extrapolation."""
    filled = model.fill(table, totals.get("origin"), totals.get("destination"))
    imputed = filled.iloc[:, -1].to_numpy()
    flows = model.schema_.read_flows(filled)[imputed]
    lows, highs = np.full((2, len(table)), np.nan)
    causes = np.full(len(table), "", object)
    low, high = model.predict_interval(table[imputed], coverage).T
    # Intervals ignore the totals, so balancing may move a flow outside its interval.
    lows[imputed], highs[imputed] = np.minimum(low, flows), np.maximum(high, flows)
    causes[imputed] = model.find_unmeasured(table[imputed])
    return append_columns(filled, dict(zip(INTERVAL_COLUMNS, (lows, highs, causes), strict=True)))


def predict_file(
    model: FlowRegressor, path: str | Path, coverage: float, options: ReadOptions
) -> pd.DataFrame:
    """Return a file's pairs with predictions and intervals. Any flows in the file are ignored."""
    schema = model.schema_
    options = {"day_first": schema.dialect.day_first, **options}
    table = read_flow_file(path, {end: schema.names[end] for end in ENDS}, options)
    table = to_pair_table(table, schema.names)
    added = {"prediction": model.predict(table)}
    if isinstance(model.stages_, FlowStages):  # A model of format 1 has no intervals.
        low, high = model.predict_interval(table, coverage).T
        added |= {"prediction_low": low, "prediction_high": high}
        added["new_region"] = model.stages_.has_new_region(schema.read_pairs(table))
        added["caution"] = model.find_unmeasured(table)
    return append_columns(table, added)


def evaluate_scenario(
    model: FlowRegressor,
    table: pd.DataFrame,
    flows: pd.Series,
    changes: pd.DataFrame,
    keep: KeptEnds,
) -> Scenario:
    """Scale the table's filled `flows` for `changes`. A row that has no filled flow is omitted."""
    schema = model.schema_
    before = model.expand(to_pair_table(table, schema.names))
    before[schema.names["flow"]] = flows.to_numpy()
    unused = [*model.left_out_, *model.ignore, "estimated", *INTERVAL_COLUMNS]
    after = apply_changes(schema, before, changes, unused, model.columns or {})
    before, after = (frame[flows.notna().to_numpy()] for frame in (before, after))
    if not (row_counts := find_changes(before, after)):
        raise ValueError("scenario: the file changes no distance, size or covariate of `data`.")
    with warnings.catch_warnings(record=True, action="always", category=UserWarning) as caught:
        warnings.simplefilter("ignore", UnlikeTrainingWarning)  # `caution` has the causes.
        new_flows = model.scenario(before, after, keep=keep)
    old_flows = flows.dropna().to_numpy()
    pairs = schema.read_pairs(after)[list(ENDS)]
    pairs[list(row_counts)] = after[list(row_counts)].reset_index(drop=True)
    added = {"before": old_flows, "after": new_flows, "change": new_flows - old_flows}
    pairs = append_columns(pairs, added | {"caution": model.find_unmeasured(after)})
    return Scenario(
        pairs,
        row_counts,
        keep,
        [str(item.message) for item in caught if item.category is UserWarning],
    )


def cross_validate_flows(
    model: FlowRegressor,
    table: pd.DataFrame,
    filled: pd.DataFrame,
    file_name: str,
    balanced_ends: list[str],
    coverage: float,
    seed: int,
    on_progress: Callable[[int, int], object] = lambda done, total: None,
) -> FlowStudy:
    """Cross-validate clones of `model` and the baselines. `filled` is from `fill_table`."""
    schema = model.schema_
    flows = schema.read_flows(table)
    pairs = schema.read_pairs(table, allow_missing=np.isnan(flows), with_coordinates=True)
    usable = schema.is_complete(pairs) & ~is_unreachable(pairs)
    results = pairs[[*ENDS, "distance", *get_coordinate_keys(schema.axes)]].assign(flow=flows)
    results["filled"] = schema.read_flows(filled)
    results[["low", "high", "caution"]] = filled.iloc[:, -3:].reset_index(drop=True)
    results[list(MODELS)] = np.nan

    # A fit without the held-out flows might not detect the columns that leak them.
    table = table.drop(columns=[name for name in table if str(name) in model.left_out_])
    folds = _make_folds(pairs, np.where(usable, flows, np.nan), coverage, seed)
    for fold, held_out in enumerate(folds):
        y, test = np.where(held_out, np.nan, flows), table[held_out]
        with warnings.catch_warnings(action="ignore", category=LeftOutWarning):
            warnings.simplefilter("ignore", UnlikeTrainingWarning)
            fold_model = clone(model).fit(table, y)
            ablated_model = clone(model).set_params(networks=False).fit(table, y)
            results.loc[held_out, "ours"] = fold_model.predict(test)
            results.loc[held_out, ["low", "high"]] = fold_model.predict_interval(test, coverage)
            results.loc[held_out, "no_networks"] = ablated_model.predict(test)
        features = [key for key in fold_model.schema_.features if key in schema.features]
        gravity = predict_poisson_gravity(pairs[usable], y[usable], features)
        results.loc[held_out, "gravity"] = gravity[held_out[usable]]
        results.loc[held_out, "constant"] = np.nanmean(y[usable])
        on_progress(fold + 1, len(folds))

    terms = model.elasticity_model_.terms if model.elasticity_model_ else ()
    estimates = model.elasticities_["estimate"]
    effects = {
        term.label: abs(estimates[term.label]) * term.scale
        for term in terms
        if term.form != "segment"
    }
    names = {key: str(name) for key, name in schema.names.items() if key not in schema.constants}
    return FlowStudy(
        file_name=file_name,
        pairs=results,
        elasticities=model.elasticities_.reset_index(),
        ranked_terms=sorted(effects, key=lambda label: -effects[label]),
        columns=names,
        exclusions=model.left_out_,
        total_columns=[str(schema.names[key]) for key in _find_total_columns(pairs, flows)],
        costs=list(dict.fromkeys(term.column for term in terms if term.sign < 0)),
        axes=list(schema.axes),
        from_coordinates=schema.from_coordinates,
        balanced_ends=balanced_ends,
        coverage=coverage,
    )


def _find_total_columns(pairs: pd.DataFrame, flows: np.ndarray) -> list[str]:
    sums = [pd.Series(flows).groupby(pairs[end]).transform("sum") for end in ENDS]
    return [
        str(key)
        for key, column in pairs.select_dtypes("number").items()
        if any((np.isclose(column, total, rtol=0.01) & (total > 0)).mean() > 0.8 for total in sums)
    ]


def _make_folds(pairs: pd.DataFrame, flows: np.ndarray, coverage: float, seed: int) -> np.ndarray:
    """Return (folds, rows) masks of held-out rows, grouped by pair."""
    measured = ~np.isnan(flows)
    cells = pairs[measured].groupby(list(ENDS)).ngroup().to_numpy()
    positive_count = len(np.unique(cells[flows[measured] > 0]))
    if positive_count < MIN_POSITIVE_PAIRS:
        raise ValueError(
            f"Only {positive_count} pairs have a flow above 0; a study needs {MIN_POSITIVE_PAIRS}."
        )
    rng = make_rng(seed, "hidden pairs")
    _, held_out = Splitter(len(cells), groups=cells).make_fold_masks(FOLD_COUNT, rng)
    required_count, row_count = get_min_calibration_rows(coverage), (~held_out).sum(axis=1).min()
    if row_count < required_count:
        raise ValueError(
            f"study.coverage: {coverage:.1%} intervals need {required_count:,} training pairs in "
            f"each fold, and there are {row_count:,}. Set it to "
            f"{(100 * (row_count - 1)) // (row_count + 1) / 100} at most."
        )
    folds = np.zeros((FOLD_COUNT, len(flows)), bool)
    folds[:, measured] = held_out
    return folds[:1] if measured.sum() >= SINGLE_FOLD_ROWS else folds


def compute_poisson_deviances(flows: np.ndarray, predictions: np.ndarray) -> np.ndarray:
    return 2 * kl_div(flows, predictions)


def compute_common_part(flows: np.ndarray, predictions: np.ndarray) -> float:
    """Return the common part of commuters (CPC): the Sørensen index of two sets of flows."""
    return float(2 * np.minimum(flows, predictions).sum() / (flows.sum() + predictions.sum()))


def estimate_mean(values: np.ndarray, pairs: pd.DataFrame) -> Interval:
    """Return the mean with a 95% interval, clustered by origin if there are five or more."""
    origins = pd.factorize(pairs["origin"])[0]
    return compute_clustered_interval(
        values, origins if origins.max() >= 4 else np.arange(len(pairs))
    )


def find_outliers(held_out: pd.DataFrame) -> pd.DataFrame:
    """Return the pairs outside their intervals, by decreasing deviance from the nearer bound."""
    rows = held_out[~held_out["is_covered"]]
    deviances = compute_poisson_deviances(
        rows["flow"], rows["flow"].clip(rows["low"], rows["high"])
    )
    return rows.iloc[np.argsort(-deviances, kind="stable")]


def score_models(study: FlowStudy) -> pd.DataFrame:
    """Return a row of held-out scores for each model. A ratio is to gravity's deviance."""
    flows, rows = study.held_out["flow"].to_numpy(), []
    for model in MODELS:
        predictions = study.held_out[model].to_numpy()
        ratio = study.compare_with("gravity", model)
        scores = {
            "model": model,
            "deviance": compute_poisson_deviances(flows, predictions).mean(),
            "ratio": ratio.estimate,
            "low": np.nan if model == "gravity" else ratio.low,
            "high": np.nan if model == "gravity" else ratio.high,
            "common_part": compute_common_part(flows, predictions),
            "total": predictions.sum() / flows.sum(),
        }
        rows.append(scores)
    return pd.DataFrame(rows)
