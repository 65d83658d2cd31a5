"""Infer a flow table's schema, and find the covariates that the model must not use."""

from collections.abc import Collection, Hashable, Sequence
from dataclasses import replace

import numpy as np
import pandas as pd
from scipy.stats import spearmanr

from neural_ensembles.flows.columns import (
    DTYPE_KINDS,
    ENDS,
    PAIR_ROLES,
    ColumnNames,
    find_roles,
    normalize_column_name,
    read_labels,
    read_region_table,
    require_role,
)
from neural_ensembles.flows.schema import FlowSchema, is_intrazonal, is_unreachable
from neural_ensembles.preprocessing.columns import DurationColumn
from neural_ensembles.preprocessing.type_inference import (
    fit_column,
    infer_kinds,
    parse_text_columns,
)
from neural_ensembles.tables.values import find_name

COST_WORDS = {"cost", "costs", "time", "duration", "minutes", "hours", "fare", "toll", "tariff"}
IDENTIFIER_WORDS = {"id", "code", "index", "unnamed"}
MIN_COST_CORRELATION = 0.7  # with distance
MAX_SAMPLE_ROWS = 20_000
MIN_SAMPLE_ROWS = 20
MAX_SUM_ERROR = 0.01  # relative to the flow: allows for rounded components
LAYOUT_ADVICE = ". A flow table has a row for each pair, or is a square matrix"

# The reasons for excluding a covariate, which `left_out_` and saved models hold.
CONSTANT = "is constant"
IDENTIFIER = "only names rows or regions"
MISSING_WITH_FLOW = "is empty where the flow is"
FLOW_PROXY = "restates the flow"
FLOW_COMPONENT = "is a part of the flow"
LEAKAGE_REASONS = (MISSING_WITH_FLOW, FLOW_PROXY, FLOW_COMPONENT)


def infer_schema(
    table: pd.DataFrame,
    columns: ColumnNames | None = None,
    regions: pd.DataFrame | None = None,
    ignore: Collection[Hashable] = (),
    costs: Collection[Hashable] | None = None,
) -> FlowSchema:
    """Infer the schema from all rows, without the flows. The parameters are `FlowRegressor`'s."""
    names = table.columns if regions is None else table.columns.union(regions.columns, sort=False)
    ignored = _find_names(names, ignore, "column")
    table = table.drop(columns=ignored, errors="ignore")
    if regions is not None:
        regions = read_region_table(regions.drop(columns=ignored, errors="ignore"), columns or {})
    schema = _infer_types(_assign_roles(table, columns or {}, regions), table)
    schema = replace(schema, costs=_find_costs(schema, table, costs))
    pairs = schema.drop_columns(schema.covariates).read_pairs(table, allow_missing=True)
    return replace(schema, max_intrazonal_distance=_find_max_intrazonal_distance(pairs))


def _find_names(known: Collection[Hashable], names: Collection[Hashable], noun: str) -> list:
    return [find_name(known, name, noun) for name in ([names] if isinstance(names, str) else names)]


def _assign_roles(
    table: pd.DataFrame, columns: ColumnNames, regions: pd.DataFrame | None
) -> FlowSchema:
    names = find_roles(table, PAIR_ROLES, columns)
    region_names = [] if regions is None else list(regions["region"])
    for end in ENDS:
        require_role(table, end, names, LAYOUT_ADVICE)
        region_names += list(read_labels(table[names[end]], region_names).categories)
    if regions is not None:
        regions = regions.drop(columns=[name for name in names if name in regions])
        names |= {name: name for name in regions if name in PAIR_ROLES}
    labels = {"origin": np.array(sorted(set(region_names)), object)}
    schema = FlowSchema(names, regions=regions, labels=labels)

    others = schema.join_regions(table[:0]).columns.difference([*names.values()], sort=False)
    names = names | {
        f"{name} (column)" if name in PAIR_ROLES else str(name): name for name in others
    }
    from_coordinates = "distance" not in names and bool(schema.axes)
    if from_coordinates:
        names["distance"] = "distance"
    require_role(table, "distance", names, ", or give each region's lon and lat")
    return replace(schema, names=names, from_coordinates=from_coordinates)


def _infer_types(schema: FlowSchema, table: pd.DataFrame) -> FlowSchema:
    joined = schema.join_regions(table)
    keys = {name: key for key, name in schema.names.items() if key not in ENDS and name in joined}
    parsed, dialect = parse_text_columns(joined[list(keys)])
    measures, categories = {}, []
    for key, (name, kind) in zip(keys.values(), infer_kinds(parsed).items(), strict=True):
        if kind not in DTYPE_KINDS and (key in PAIR_ROLES or parsed[name].dtype.kind in "biuf"):
            kind = "number"
        if kind in DTYPE_KINDS:
            measures[key] = fit_column(name, parsed[name], kind, 0.0)
        else:
            categories.append(key)
    return replace(schema, measures=measures, categories=tuple(categories), dialect=dialect)


def _find_costs(
    schema: FlowSchema, table: pd.DataFrame, costs: Collection[Hashable] | None
) -> tuple[str, ...]:
    """Resolve `costs`, or find the durations, cost names and correlates of distance."""
    candidates = [
        key
        for key, column in schema.measures.items()
        if key not in PAIR_ROLES and column.kind != "date"
    ]
    if costs is not None:
        requested = _find_names([*candidates, schema.names["distance"]], costs, "cost column")
        return tuple(key for key in candidates if key in requested)

    table = schema.add_derived_columns(table)
    distances = schema.read_measure(table, "distance")
    return tuple(
        key
        for key in candidates
        if not key.startswith(ENDS)
        and (
            isinstance(schema.measures[key], DurationColumn)
            or COST_WORDS & set(normalize_column_name(key).split("_"))
            or _compute_spearman(schema.read_measure(table, key), distances) > MIN_COST_CORRELATION
        )
    )


def _find_max_intrazonal_distance(pairs: pd.DataFrame) -> float:
    """Treat as placeholders a constant value, and any above the largest interzonal distance."""
    intrazonal = is_intrazonal(pairs)
    interzonal_distances = pairs["distance"][~intrazonal & ~is_unreachable(pairs)].dropna()
    if interzonal_distances.empty:
        return np.inf
    is_constant = pairs["distance"][intrazonal].nunique() == 1
    return 0.0 if is_constant else float(interzonal_distances.max())


def find_exclusions(pairs: pd.DataFrame, flows: np.ndarray, keys: Sequence[str]) -> dict[str, str]:
    """Return the reason for each of `keys` that is constant, an identifier or target leakage."""
    kinds = infer_kinds(pairs[list(keys)])
    reasons = {key: _find_reason(pairs[key], kinds[key], pairs, flows) for key in keys}
    numeric_keys = [key for key in keys if kinds[key] == "number" and reasons[key] != CONSTANT]
    for key in _find_summands(pairs[numeric_keys], flows):
        reasons[key] = reasons[key] or FLOW_COMPONENT
    return {key: reason for key, reason in reasons.items() if reason}


def _find_reason(column: pd.Series, kind: str, pairs: pd.DataFrame, flows: np.ndarray) -> str:
    measured, present = ~np.isnan(flows), column.notna().to_numpy()
    if column[measured].nunique(dropna=False) < 2:
        return CONSTANT
    if (~measured).sum() >= 3 and not present[~measured].any() and present[measured].mean() > 0.5:
        return MISSING_WITH_FLOW
    if kind == "identifier" or _is_identifier(column, pairs):
        return IDENTIFIER
    if kind != "number":
        return ""

    values, flows = column.to_numpy()[measured & present], flows[measured & present]
    if len(np.unique(values)) <= 2 or len(values) < MIN_SAMPLE_ROWS:
        return ""
    correlation = _compute_spearman(values, flows)
    if correlation > 0.9995:
        return FLOW_PROXY
    return FLOW_COMPONENT if _is_component(values, flows, correlation) else ""


def _is_component(values: np.ndarray, flows: np.ndarray, correlation: float) -> bool:
    """Test whether `values` lie in [0, flow], and at times equal it or else correlate with it."""
    if ((values < 0) | (values > flows)).mean() > 0.01:
        return False
    is_small = values.sum() < 0.05 * flows.sum()  # Any small number is below a large flow.
    return ((values == flows) & (flows > 0)).sum() >= 3 or correlation > (0.9 if is_small else 0.5)


def _find_summands(columns: pd.DataFrame, flows: np.ndarray) -> list[str]:
    """Return the columns of which the flow is a linear combination, such as total - others."""
    rows = _subsample_rows(~np.isnan(flows))
    flows = flows[rows]
    if columns.empty or len(rows) < 2 * columns.shape[1] + 10 or np.ptp(flows) == 0:
        return []
    weights = 1 / (flows + flows.mean())
    design = columns.iloc[rows].fillna(0).to_numpy() * weights[:, None]
    design = design / np.linalg.norm(design, axis=0).clip(1e-300)
    target = flows * weights
    coefficients = np.linalg.lstsq(design, target)[0]
    error = np.linalg.norm(target - design @ coefficients)
    if error > MAX_SUM_ERROR * np.linalg.norm(target - target.mean()):
        return []
    return list(columns.columns[np.abs(coefficients) > max(error, 1e-6)])


def _is_identifier(column: pd.Series, pairs: pd.DataFrame) -> bool:
    """Test whether the column is a row number, or an alias of the origin or destination."""
    if not isinstance(column.dtype, pd.CategoricalDtype):
        if (np.diff(column.to_numpy()) == 1).all():
            return True
        words = normalize_column_name(column.name).split("_")
        if not (IDENTIFIER_WORDS & {words[0], words[-1]} and (column.dropna() % 1 == 0).all()):
            return False
    level_count = column.nunique()
    return level_count > max(len(column) / 2, 30) or any(
        pairs[end].nunique() == level_count and column.groupby(pairs[end]).nunique().max() == 1
        for end in ENDS
    )


def _compute_spearman(first: np.ndarray, second: np.ndarray) -> float:
    """Return the rank correlation on a subsample of the finite rows, or 0 if it is undefined."""
    rows = _subsample_rows(np.isfinite(first) & np.isfinite(second))
    if len(rows) < 3 or np.ptp(first[rows]) == 0 or np.ptp(second[rows]) == 0:
        return 0.0
    return float(spearmanr(first[rows], second[rows]).statistic)


def _subsample_rows(mask: np.ndarray) -> np.ndarray:
    return np.flatnonzero(mask)[:: mask.sum() // MAX_SAMPLE_ROWS + 1]
