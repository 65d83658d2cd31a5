"""The training data of a flow model: its validation, its disclosure control and its support."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from neural_ensembles.flows.columns import ENDS, check_nonnegative, read_plain_numbers
from neural_ensembles.flows.gravity import Term, compute_pseudocount
from neural_ensembles.flows.inference import CONSTANT, find_exclusions
from neural_ensembles.flows.regions import encode_regions
from neural_ensembles.flows.schema import FlowSchema, is_intrazonal, is_unreachable
from neural_ensembles.utils.text import join_truncated

MIN_PAIRS = 5
MAX_REGIONS = 4000
MAX_ROWS = 4_000_000
UNMEASURED = -1  # the component label of a region that has no measured flow


@dataclass(frozen=True, eq=False)
class TrainingPairs:
    """`pairs` are measured and reachable, and their `flows` have no count below `min_rows`."""

    schema: FlowSchema  # without the excluded columns
    exclusions: dict[str, str]
    reachable_pairs: pd.DataFrame  # measured or not, with coordinates
    pairs: pd.DataFrame
    flows: np.ndarray
    is_reachable: np.ndarray  # for each measured row of the table

    @classmethod
    def from_table(
        cls, schema: FlowSchema, table: pd.DataFrame, y: ArrayLike | None, min_rows: int
    ) -> Self:
        if len(table) > MAX_ROWS:
            raise ValueError(f"The table has {len(table):,} rows; the limit is {MAX_ROWS:,}.")
        flows = read_target(schema, table, y)
        measured = ~np.isnan(flows)
        pairs = schema.read_pairs(table, allow_missing=~measured, with_coordinates=True)
        reachable = ~is_unreachable(pairs)
        _check_unreachable(schema, flows, reachable)

        is_training = measured & reachable
        training, pairs = pairs[is_training], pairs[reachable]
        rounded = round_small_counts(training, flows[is_training], min_rows)
        _check_size(training, rounded)
        exclusions = find_exclusions(pairs, flows[reachable], schema.covariates)
        schema = _restrict_schema(schema, exclusions, table[is_training], min_rows)
        complete = pairs[schema.is_complete(pairs)]
        return cls(schema, exclusions, complete, training, rounded, reachable[measured])


def read_target(schema: FlowSchema, table: pd.DataFrame, y: ArrayLike | None) -> np.ndarray:
    """Return `y` if it is given, else the table's flows. An unmeasured flow is NaN."""
    if y is None:
        return schema.read_flows(table)
    if np.shape(y) != (len(table),):
        raise ValueError(f"X has {len(table)} rows, but y has the shape {np.shape(y)}.")
    cells = pd.Series(np.asarray(y), name="y")
    flows = read_plain_numbers(cells)
    check_nonnegative(cells, flows, allow_missing=True)
    return flows


def round_small_counts(pairs: pd.DataFrame, flows: np.ndarray, base: int) -> np.ndarray:
    """Round each integer below `base` to 0 or to `base`, by cumulative rounding.

    The remainder is carried along each origin's pairs in order of distance, which keeps the total
    to within `base` / 2 and each origin's to within `base` - 1. The rounding is idempotent, so a
    model cannot disclose whether the table had any small count.
    """
    rows = np.flatnonzero((flows > 0) & (flows < base) & (flows % 1 == 0))
    keys = pairs.iloc[rows].reset_index(drop=True)
    rows = rows[keys.sort_values(["origin", "distance", "destination"]).index]
    running_totals = (np.cumsum(flows[rows]) + base // 2) // base * base
    rounded = flows.copy()
    rounded[rows] = np.diff(running_totals, prepend=0)
    return rounded


def compute_flow_pseudocount(rounded: np.ndarray, base: int) -> float:
    """Return half the smallest positive flow. A count of `base` may represent a count of 1."""
    pseudocount = compute_pseudocount(rounded)
    return 0.5 if pseudocount == base / 2 else pseudocount


def _restrict_schema(
    schema: FlowSchema, exclusions: dict[str, str], measured: pd.DataFrame, min_rows: int
) -> FlowSchema:
    """Drop the excluded columns, and record the levels that at least `min_rows` pairs have.

    A constant column becomes an optional category, so that another value can be reported.
    """
    constants = tuple(key for key, reason in exclusions.items() if reason == CONSTANT)
    schema = schema.drop_columns([key for key in exclusions if key not in constants])
    schema = replace(
        schema,
        constants=constants,
        categories=tuple(dict.fromkeys(schema.categories + constants)),
        measures={key: column for key, column in schema.measures.items() if key not in constants},
        costs=tuple(key for key in schema.costs if key not in constants),
    )
    labels = dict(schema.labels)
    if keys := [*schema.categories, *schema.calendar_features]:
        for key, column in schema.read_pairs(measured)[keys].items():
            counts = column.value_counts()
            labels[key] = np.array(sorted(counts.index[counts >= min_rows]), object)
    return replace(schema, labels=labels)


def _check_unreachable(schema: FlowSchema, flows: np.ndarray, reachable: np.ndarray) -> None:
    if (is_invalid := ~reachable & (flows > 0)).any():
        row = int(is_invalid.argmax())
        columns = " or ".join(repr(schema.names[key]) for key in ("distance", *schema.costs))
        raise ValueError(
            f"Data row {row + 1} has a flow of {flows[row]:g}, but is unreachable: its {columns} "
            "is infinite. Give a finite value there, or a missing value in a covariate."
        )


def _check_size(pairs: pd.DataFrame, flows: np.ndarray) -> None:
    # The categories include the regions of unmeasured pairs.
    region_count = len(pairs["origin"].cat.categories.union(pairs["destination"].cat.categories))
    if region_count > MAX_REGIONS:
        raise ValueError(f"The table has {region_count:,} regions; the limit is {MAX_REGIONS:,}.")
    pair_count = len(pairs[list(ENDS)].drop_duplicates())
    if pair_count < MIN_PAIRS:
        raise ValueError(f"Only {pair_count} pairs have a flow; at least {MIN_PAIRS} are required.")
    if not flows.any():
        raise ValueError("Every measured flow is 0, or is rounded to 0 because of min_rows.")


@dataclass(frozen=True, eq=False)
class FlowSupport:
    """The support of the training data. No held-out flow tests a prediction outside it.

    `components`, of shape (2, regions + 1), labels the connected components of the bipartite graph
    of measured pairs. Its last column is for any region that is not in `regions`.
    """

    regions: np.ndarray
    components: np.ndarray
    has_intrazonal: bool = True
    terms: tuple[Term, ...] = ()  # with the measured range of each numeric column

    @classmethod
    def from_pairs(cls, pairs: pd.DataFrame, regions: np.ndarray, terms: tuple[Term, ...]) -> Self:
        node_count = 2 * (len(regions) + 1)
        origins, destinations = (encode_regions(pairs[end], regions) for end in ENDS)
        edges = (origins, node_count // 2 + destinations)
        graph = sparse.coo_array((np.ones(len(pairs)), edges), (node_count, node_count))
        components = connected_components(graph, directed=False)[1]
        components[np.bincount(np.concatenate(edges), minlength=node_count) == 0] = UNMEASURED
        terms = tuple(term for term in terms if term.form in ("log", "linear"))
        return cls(regions, components.reshape(2, -1), bool(is_intrazonal(pairs).any()), terms)

    def find_causes(self, pairs: pd.DataFrame, levels: Mapping[str, np.ndarray]) -> np.ndarray:
        """Return why each pair is outside the support, or "". The first cause takes precedence."""
        causes = np.full(len(pairs), "", object)
        is_pending = ~is_unreachable(pairs)
        for mask, cause, column in self._iterate_checks(pairs, levels):
            rows = np.flatnonzero(mask & is_pending)
            is_pending[rows] = False
            if column is None:
                causes[rows] = cause
            else:
                codes, values = pd.factorize(column.iloc[rows])
                causes[rows] = np.array([f"{cause} {value!r}" for value in values], object)[codes]
        return causes

    def _iterate_checks(
        self, pairs: pd.DataFrame, levels: Mapping[str, np.ndarray]
    ) -> Iterator[tuple[np.ndarray, str, pd.Series | None]]:
        """Yield a mask of pairs, a cause, and the column whose value is appended to the cause."""
        origins, destinations = (encode_regions(pairs[end], self.regions) for end in ENDS)
        sources, targets = self.components[0, origins], self.components[1, destinations]
        yield sources == UNMEASURED, "no measured flow from", pairs["origin"]
        yield targets == UNMEASURED, "no measured flow to", pairs["destination"]
        intrazonal = is_intrazonal(pairs)
        yield intrazonal & (not self.has_intrazonal), "no measured flow within a region", None
        is_disconnected = ~intrazonal & (sources != targets)
        yield is_disconnected, "no measured flow between these groups of regions", None
        for key, known_levels in levels.items():
            if key in pairs and key not in ENDS:
                is_rare = pairs[key].notna() & ~pairs[key].isin(known_levels)
                yield is_rare.to_numpy(), f"too few measured flows with {key}", pairs[key]
        for term in self.terms:
            values = np.where(intrazonal, 0, term.compute_standardized(pairs))
            yield values < term.low - 1, f"no measured flow with {term.column} this low", None
            yield values > term.high + 1, f"no measured flow with {term.column} this high", None


def summarize_causes(causes: np.ndarray) -> str:
    """List the most frequent causes, each with its number of pairs."""
    counts = pd.Series(causes[causes != ""]).value_counts()
    return join_truncated(f"{cause} ({count:,})" for cause, count in counts.items())
