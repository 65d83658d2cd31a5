"""Paired differences in the trials of the second paper (Hua et al.) and of its extensions."""

from collections.abc import Iterator, Mapping
from itertools import product

import numpy as np
import pandas as pd

from neural_ensembles.methods.registry import BAGGING, get_method, get_method_label
from neural_ensembles.papers.claims import (
    InsufficientDataError,
    MethodScores,
    Record,
    compare_methods,
)
from neural_ensembles.papers.plan import SYNTHETIC_DATASETS
from neural_ensembles.stats.intervals import (
    Interval,
    compute_clustered_interval,
    compute_proportion_interval,
)
from neural_ensembles.stats.paired import (
    DIFFERENCE_COLUMNS,
    MARGIN,
    classify_interval,
    compute_paired_difference,
    tabulate_differences,
)

MEAN_LABEL = "Mean of the sets"
DIVERSITY_LEVELS = ("least", "middle", "most")
CONDITION_KEYS = ["factor", "level", "method"]


def get_method_scores(trials: pd.DataFrame, method: str, column: str) -> pd.Series:
    """Return one method's scores on one data set, indexed by repeat."""
    selected = trials[trials["method"] == method]
    if selected.empty:
        raise InsufficientDataError(f"The run leaves out the method {method}.")
    return selected.set_index("repeat")[column]


def compute_error_resolution(trials: pd.DataFrame) -> float:
    """Return the change in test error that one misclassified row causes."""
    return float(1 / np.mean(trials["test_rows"]))


def list_selection_comparisons(trials: pd.DataFrame, reference: str) -> Iterator[Record]:
    """Compare classifiers with `reference`, and searches with the exhaustive one and GASEN."""
    names = list(trials["method"].unique())
    holdout_names = [name for name in names if get_method(name).holdout]
    whole_pool = "bagging_holdout"
    standard_names = [name for name in names if name not in holdout_names or name == whole_pool]
    families = [
        ("methods", "test_error", standard_names, reference),
        ("holdout", "test_error", holdout_names, whole_pool),
    ]
    # A user's selector has a selection error too.
    searches = trials.reindex(columns=["method", "selection_error"]).dropna()["method"].unique()
    for suffix in ("", "_holdout"):
        group = [name for name in searches if (name in holdout_names) == bool(suffix)]
        stochastic = [f"csen{suffix}", f"random{suffix}"]
        families += [
            ("search", "selection_error", group, f"exhaustive{suffix}"),
            ("search", "test_error", group, f"exhaustive{suffix}"),
            ("search", "evaluations_to_best", stochastic, f"gasen{suffix}"),
        ]
    resolutions = {"test_error": compute_error_resolution(trials), "evaluations_to_best": 1.0}
    for topic, measure, candidates, baseline in families:
        compared = [name for name in candidates if name in names and name != baseline]
        if not compared or baseline not in names:
            continue
        first, *others = (
            MethodScores(name, get_method_scores(trials, name, measure))
            for name in [baseline, *compared]
        )
        margin = 0.0 if measure == "evaluations_to_best" else MARGIN
        resolution = resolutions.get(measure, 0.0)
        rows = compare_methods(topic, first, others, resolution=resolution, margin=margin)
        yield from (row | {"measure": measure} for row in rows)


def tabulate_differences_by_dataset(
    trials: pd.DataFrame, pairs: Mapping[str, tuple[str, str]]
) -> pd.DataFrame:
    """Compare `pairs` of the column `key` on each `dataset`, then on the mean of the real ones."""
    errors, resolutions = {}, {}
    for name, rows in trials.groupby("dataset", sort=False):
        errors[name] = rows.pivot(index="repeat", columns="key", values="test_error")
        resolutions[name] = compute_error_resolution(rows)
    real = [name for name in errors if name not in SYNTHETIC_DATASETS]
    if len(real) > 1:
        errors[MEAN_LABEL] = pd.concat([errors[name] for name in real]).groupby("repeat").mean()
        resolutions[MEAN_LABEL] = max(resolutions[name] for name in real) / len(real)
    tables = [
        tabulate_differences(errors[name], pairs, resolution=resolution).assign(dataset=name)
        for name, resolution in resolutions.items()
    ]
    return pd.concat(tables, ignore_index=True)


def add_diversity_factor(trials: pd.DataFrame) -> pd.DataFrame:
    """Add the factor `diversity`: each table's pool kinds, in terciles of their disagreement.

    They are ranked within a table, because members also disagree more on a harder task.
    """
    pools = trials[trials["factor"] == "pool"]
    kind_count = pools["level"].nunique()
    if kind_count < len(DIVERSITY_LEVELS):
        return trials
    whole_pools = pools[pools["method"] == BAGGING.name].set_index(["dataset", "repeat", "level"])
    ranks = whole_pools["disagreement"].groupby(["dataset", "repeat"]).rank(method="first")
    terciles = ((ranks - 1) * len(DIVERSITY_LEVELS) // kind_count).astype(int).rename("tercile")
    ranked = pools.join(terciles, on=terciles.index.names).sort_values("tercile", kind="stable")
    levels = np.array(DIVERSITY_LEVELS)[ranked.pop("tercile")]
    return pd.concat([trials, ranked.assign(factor="diversity", level=levels)], ignore_index=True)


def compute_selection_gains(trials: pd.DataFrame) -> pd.DataFrame:
    """Compare each method's test error with the whole pool's, at each level of each factor.

    The unit is the table, so a factor needs at least two. Its intervals are simultaneous.
    """
    means = trials.groupby(CONDITION_KEYS)[["size", "disagreement"]].mean()
    records = []
    for factor, rows in trials.groupby("factor", sort=False):
        errors = rows.pivot_table("test_error", "dataset", ["level", "method"], sort=False)
        if len(errors) < 2:
            continue
        levels = [level for level in rows["level"].unique() if (level, BAGGING.name) in errors]
        methods = [method for method in rows["method"].unique() if method != BAGGING.name]
        family_size = len(levels) * len(methods)
        for level, method in product(levels, methods):
            scores, reference = errors[level, method], errors[level, BAGGING.name]
            difference = compute_paired_difference(scores, reference, family_size=family_size)
            key = factor, level, method
            records.append([*key, *difference.to_record().values(), *means.loc[key]])
    return pd.DataFrame(records, columns=[*CONDITION_KEYS, *DIFFERENCE_COLUMNS, *means])


def compute_traffic_errors(trials: pd.DataFrame) -> pd.DataFrame:
    """Return each method's error rate and interval on each split of the network traffic.

    A random split's interval treats flows as independent, as a user of that split would.
    """
    records = []
    for (method, split), rows in trials.groupby(["method", "split"], sort=False):
        if split == "connections":
            interval = _cluster_by_connection(_compute_error_rates(rows), rows)
            error = interval.estimate
        else:
            error = rows["errors"].sum() / rows["rows"].sum()
            flows = np.arange(rows["rows"].sum() // rows["repeat"].nunique())
            interval = compute_proportion_interval(flows < round(error * len(flows)), flows)
        records.append((method, split, error, max(interval.low, 0.0), min(interval.high, 1.0)))
    return pd.DataFrame(records, columns=["method", "split", "error", "low", "high"])


def compute_traffic_differences(trials: pd.DataFrame, reference: str) -> pd.DataFrame:
    """Compare each other method's error on unseen connections, with simultaneous intervals."""
    trials = trials[trials["split"] == "connections"]
    groups = trials.groupby("method", sort=False)
    rates = {str(method): _compute_error_rates(rows) for method, rows in groups}
    reference_rates, records = rates.pop(reference), []
    for method, method_rates in rates.items():
        interval = _cluster_by_connection(method_rates - reference_rates, trials, len(rates))
        records.append((get_method_label(method), interval.estimate, classify_interval(interval)))
    return pd.DataFrame(records, columns=["label", "difference", "finding"])


def _compute_error_rates(trials: pd.DataFrame) -> pd.Series:
    totals = trials.groupby("connection")[["errors", "rows"]].sum()
    return totals["errors"] / totals["rows"]


def _cluster_by_connection(
    rates: pd.Series, trials: pd.DataFrame, family_size: int = 1
) -> Interval:
    """Return a cluster-robust interval for the mean over flows, given each connection's rate."""
    flows = rates.repeat(trials.groupby("connection")["rows"].first().to_numpy())
    clusters = flows.index.to_numpy(str)
    return compute_clustered_interval(flows.to_numpy(), clusters, family_size=family_size)
