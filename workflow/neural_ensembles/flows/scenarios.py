"""Elasticities of flow with respect to sizes, distance and covariates, and their use in scenarios.

The flow model's splines and networks are not monotone. Scenarios therefore use a Poisson gravity
model with region effects, with one elasticity for each column or for each range of distance.
"""

import warnings
from collections.abc import Collection, Hashable
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Self

import numpy as np
import pandas as pd
from scipy import stats

from neural_ensembles.flows.columns import (
    END_ROLES,
    ENDS,
    ColumnNames,
    find_roles,
    format_names,
    get_pair_columns,
    normalize_column_name,
    read_labels,
    read_region_table,
)
from neural_ensembles.flows.glm import (
    DesignMatrix,
    TweedieGLM,
    apply_inverse_link,
    fit_mixed_model,
    make_indicator_block,
)
from neural_ensembles.flows.gravity import Term
from neural_ensembles.flows.regions import encode_regions
from neural_ensembles.flows.schema import FlowSchema, get_coordinate_keys, is_intrazonal
from neural_ensembles.tables.values import find_column
from neural_ensembles.utils.linear_algebra import multiply
from neural_ensembles.utils.text import format_count

CONFIDENCE = 0.95
COEFFICIENT_STD = 10.0  # prior standard deviation of a standardised coefficient
RANDOM_EFFECT_STD = 0.5
KNOT_QUANTILES = (0.25, 0.5, 0.75, 0.9)  # of distance, weighted by the square root of the flow
MIN_SEGMENT_ROWS = 10
SLOPE_THRESHOLD = 1.3  # in half-widths of a 95% interval: a test at about 1% for each segment


@dataclass(frozen=True, eq=False)
class Elasticities:
    """`values`, of shape (terms, 3), has the change in log flow per unit: estimate, low and high.

    If the decay is not a power law, the last terms are segments that supersede the distance term.
    """

    terms: tuple[Term, ...]
    values: np.ndarray

    @classmethod
    def fit(
        cls, pairs: pd.DataFrame, flows: np.ndarray, terms: tuple[Term, ...], regions: np.ndarray
    ) -> Self:
        """Fit one elasticity for distance, then segments, which are kept if any differs from it."""
        interzonal = ~is_intrazonal(pairs)
        if flows[interzonal].any():
            pairs, flows = pairs[interzonal], flows[interzonal]
        flows = flows / flows.mean()
        values = _fit_constrained(pairs, flows, terms, regions)
        distance = next((term for term in terms if term.column == "distance"), None)
        if distance and (segments := _make_segments(distance, pairs, flows)):
            others = tuple(term for term in terms if term is not distance)
            refitted = _fit_constrained(pairs, flows, others + segments, regions)
            slopes, pooled_slope = refitted[len(others) :], values[terms.index(distance), 0]
            if _has_slope_change(slopes, pooled_slope):
                values[[terms.index(term) for term in others]] = refitted[: len(others)]
                values = np.concatenate([values, _shrink_slopes(slopes, pooled_slope)])
                terms += segments
        signs = np.array([term.sign for term in terms])
        return cls(terms, np.where(signs[:, None] * values < 0, 0, values))

    def to_frame(self) -> pd.DataFrame:
        labels = pd.Index([term.label for term in self.terms], name="column")
        frame = pd.DataFrame(self.values, labels, ["estimate", "low", "high"])
        frame["per"] = ["percent" if term.is_logarithmic else "unit" for term in self.terms]
        return frame

    def compute_factors(self, before: pd.DataFrame, after: pd.DataFrame) -> np.ndarray:
        """Return each flow's multiplier. A value that is missing on either side is no change."""
        segmented = {term.column for term in self.terms if term.form == "segment"}
        log_factors, ineffective = np.zeros(len(before)), []
        for term, estimate in zip(self.terms, self.values[:, 0], strict=True):
            if term.column in segmented and term.form != "segment":
                continue
            is_known = (before[term.column].notna() & after[term.column].notna()).to_numpy()
            changes = term.compute_values(after) - term.compute_values(before)
            changes = np.where(is_known, changes, 0)
            log_factors += estimate * changes
            if estimate == 0 and changes.any():
                ineffective.append(f"{term.label!r} ({np.count_nonzero(changes):,} rows)")
        if ineffective:
            warnings.warn(
                f"The change in {', '.join(ineffective)} has no effect: that elasticity had the "
                "wrong sign in the measured flows, and is constrained to 0.",
                stacklevel=3,
            )
        return apply_inverse_link(log_factors)

    def check_changes(self, schema: FlowSchema, before: pd.DataFrame, after: pd.DataFrame) -> None:
        """Raise a ValueError if the user's tables differ in a column that has no elasticity."""
        modeled = dict.fromkeys(term.column for term in self.terms)
        keys = {"flow", *ENDS, *modeled}
        changed = find_changes(*map(schema.add_derived_columns, (before, after)))
        if schema.from_coordinates and "distance" in changed:
            keys.update(get_coordinate_keys(schema.axes))
        allowed = {schema.names.get(key, key) for key in keys}
        if others := [name for name in changed if name not in allowed]:
            raise ValueError(
                f"The scenario changes {format_names(others)}, for which the model has no "
                f"elasticity. It has one for {format_names(modeled)}."
            )


def check_same_pairs(before: pd.DataFrame, after: pd.DataFrame) -> None:
    if len(before) != len(after):
        raise ValueError(f"before has {len(before):,} rows, but after has {len(after):,}.")
    for end in ENDS:
        old, new = np.asarray(before[end]), np.asarray(after[end])
        if (is_changed := old != new).any():
            row = int(is_changed.argmax())
            raise ValueError(
                f"before and after must list the same pairs in the same order, but the {end} of "
                f"data row {row + 1} is {old[row]!r} in before and {new[row]!r} in after."
            )


def find_changes(before: pd.DataFrame, after: pd.DataFrame) -> dict[str, int]:
    """Return the number of changed rows in each column that has any. Missing values are skipped."""
    row_counts = {}
    for name in before.columns.intersection(after.columns):
        is_known = before[name].notna().to_numpy() & after[name].notna().to_numpy()
        row_counts[name] = np.sum(
            before[name].to_numpy()[is_known] != after[name].to_numpy()[is_known]
        )
    return {name: int(count) for name, count in row_counts.items() if count}


def apply_changes(
    schema: FlowSchema,
    table: pd.DataFrame,
    changes: pd.DataFrame,
    unused: Collection[Hashable],
    columns: ColumnNames,
) -> pd.DataFrame:
    """Return `table` with the non-missing values of `changes`, a table of some pairs or regions.

    The flow is skipped, as are the `unused` columns that `table` lacks. `columns` names the roles.
    """
    pairs = schema.drop_columns(schema.covariates).read_pairs(table, allow_missing=True)
    given = {end: schema.names[end] for end in ENDS if schema.has_column(changes, end)}
    ends = find_roles(changes, END_ROLES, given)
    if len(ends) == len(ENDS):
        labels = {end: read_labels(changes[ends[end]], schema.labels["origin"]) for end in ENDS}
        rows = _match_pairs(pairs, pd.DataFrame(labels))
        changes = changes.drop(columns=list(ends.values())).reset_index(drop=True)
        updates = dict(changes.reindex(rows).items())
    else:
        regions = read_region_table(changes, columns)
        names = pd.Index(np.asarray(read_labels(regions.pop("region"), schema.labels["origin"])))
        if len(absent := names.difference(schema.labels["origin"])):
            raise ValueError(f"scenario: `data` has no region {format_names(absent)}.")
        updates = {
            key: cells.reindex(names.get_indexer(pairs[key.partition("_")[0]]))
            for key, cells in regions.items()
        }

    skipped = {
        normalize_column_name(key) for name in unused for key in (name, *get_pair_columns(name))
    }
    after = table.copy()
    for key, cells in updates.items():
        if schema.has_column(table, key) or normalize_column_name(key) not in skipped:
            name = find_column(table, schema.names.get(key, key))
            values = np.where(cells.notna(), cells.astype(object), table[name].astype(object))
            after[name] = pd.Series(values, table.index).infer_objects()
    after[schema.names["flow"]] = table[schema.names["flow"]]
    return after


def _match_pairs(pairs: pd.DataFrame, listed: pd.DataFrame) -> np.ndarray:
    """Return each pair's row in `listed`, or -1. The rows of a repeated pair match in order."""
    pairs, listed = (frame[list(ENDS)].astype(object).fillna("") for frame in (pairs, listed))
    listed_counts = listed.value_counts(sort=False)
    counts = pairs.value_counts().reindex(listed_counts.index, fill_value=0)
    if len(invalid := counts.index[counts != listed_counts]):
        raise ValueError(
            f"scenario: the pair from {invalid[0][0]!r} to {invalid[0][1]!r} has "
            f"{format_count(listed_counts[invalid[0]], 'row')}, but {counts[invalid[0]]} in `data`."
            " A new pair needs a row in `data`, with a missing flow and an infinite distance."
        )
    keys, listed_keys = (
        pd.MultiIndex.from_frame(frame.assign(repeat=frame.groupby(list(ENDS)).cumcount()))
        for frame in (pairs, listed)
    )
    return listed_keys.get_indexer(keys)


def _make_segments(distance: Term, pairs: pd.DataFrame, flows: np.ndarray) -> tuple[Term, ...]:
    """Split the distance term at knots, if there are enough rows for two segments."""
    distances = pairs["distance"].to_numpy()
    quantiles = np.quantile(distances, KNOT_QUANTILES, weights=flows**0.5, method="inverted_cdf")
    positive = distances[flows > 0]
    edges = [distance.lower_bound]
    for knot in (float(f"{quantile:.3g}") for quantile in quantiles):
        below, above = ((positive > edges[-1]) & (positive <= knot)).sum(), (positive > knot).sum()
        if min(below, above) >= MIN_SEGMENT_ROWS:
            edges.append(knot)
    segments = []
    for index, (low, high) in enumerate(pairwise([*edges, np.inf])):
        start, stop = (f"{edge:,.10g}" for edge in (low, high))
        level = f"over {start}" if np.isinf(high) else f"{start if index else 0} to {stop}"
        segment = replace(distance, form="segment", level=level, lower_bound=low, upper_bound=high)
        segments.append(segment.fit_scale(pairs))
    return tuple(filter(None, segments)) if len(edges) > 1 and all(segments) else ()


def _has_slope_change(slopes: np.ndarray, pooled_slope: float) -> bool:
    """Test whether some slope is significantly negative, and some differs from the pooled one."""
    estimates, _, highs = slopes.T
    differs = np.abs(estimates - pooled_slope) > SLOPE_THRESHOLD * (highs - estimates)
    return bool((highs < 0).any() and differs.any())


def _shrink_slopes(slopes: np.ndarray, pooled_slope: float) -> np.ndarray:
    """Shrink each segment's slope and interval towards the pooled slope, by empirical Bayes."""
    estimates, margins = slopes[:, :1], slopes - slopes[:, :1]
    variances = (margins[:, 2:] / stats.norm.ppf((1 + CONFIDENCE) / 2)) ** 2
    prior_variance = np.mean((estimates - pooled_slope) ** 2)
    weights = prior_variance / (prior_variance + variances)
    return pooled_slope + weights * (estimates - pooled_slope) + np.sqrt(weights) * margins


def _fit_constrained(
    pairs: pd.DataFrame, flows: np.ndarray, terms: tuple[Term, ...], regions: np.ndarray
) -> np.ndarray:
    """Return (terms, 3) estimates and bounds, dropping terms of the wrong sign one at a time.

    Segments are never dropped: a flat one would bias the slopes of its neighbours.
    """
    ends = [encode_regions(pairs[end], regions) for end in ENDS]
    blocks = [make_indicator_block(end, len(regions)) for end in ends]
    columns = [term.compute_standardized(pairs) for term in terms]
    fixed = np.column_stack([np.ones(len(pairs)), *columns])
    signs = np.array([term.sign * (term.form != "segment") for term in terms])
    values, is_free = np.zeros((len(terms), 3)), np.ones(len(terms), bool)
    while True:
        design = DesignMatrix.from_blocks(fixed[:, np.r_[True, is_free]], *blocks)
        values[is_free] = _estimate_coefficients(design, flows, ends)[1:]
        signed = np.where(is_free, signs * values[:, 0], 0)
        if not (signed < 0).any():
            return values / np.array([term.scale for term in terms])[:, None]
        is_free[signed.argmin()] = False


def _estimate_coefficients(
    design: DesignMatrix, flows: np.ndarray, ends: list[np.ndarray]
) -> np.ndarray:
    """Return (fixed effects, 3): each estimate and its t interval."""
    stds = np.full(design.fixed_count, COEFFICIENT_STD), np.full(2, RANDOM_EFFECT_STD)
    model = fit_mixed_model(design, flows, *stds, power=1).fit_newton(design, flows, tolerance=1e-9)
    degrees_of_freedom = max(len(np.union1d(*ends)) - design.fixed_count, 1)
    quantile = stats.t.ppf((1 + CONFIDENCE) / 2, degrees_of_freedom)
    half_widths = quantile * np.sqrt(_compute_variances(design, flows, model, ends))
    return model.coefficients[: design.fixed_count, None] + half_widths[:, None] * [0, -1, 1]


def _compute_variances(
    design: DesignMatrix, flows: np.ndarray, model: TweedieGLM, ends: list[np.ndarray]
) -> np.ndarray:
    """Return the variances of the fixed effects, from the flows' noise and the random effects.

    The first part is a dyadic cluster-robust estimate, with residuals corrected for leverage.
    """
    means = apply_inverse_link(design @ model.coefficients)
    identity = np.eye(design.column_count, design.fixed_count)
    inverse = design.solve_normal_equations(means, model.penalties, identity, 1e-6)
    precisions = means @ design.random + model.penalties[design.fixed_count :]
    leverages = (means * (design.random @ (1 / precisions))).clip(max=0.8)
    residuals = (flows - means) / (1 - leverages)
    region_count = np.max(ends) + 1
    variances = []
    for index, column in enumerate(inverse.T):
        influence = (design @ column) * residuals
        by_region = sum(np.bincount(end, influence, region_count) for end in ends)
        independent = np.sum(influence**2)
        noise = max(np.sum(by_region**2) - independent, independent)
        random_effects = model.dispersion * multiply(model.penalties, column**2)
        variances.append(max(noise + random_effects, model.dispersion * column[index]))
    return np.array(variances)
