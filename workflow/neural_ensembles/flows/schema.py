"""Convert a user's flow table to the validated table of pairs that the model reads."""

from collections.abc import Collection, Hashable, Mapping
from dataclasses import dataclass, field, replace
from typing import Self

import narwhals as nw
import numpy as np
import pandas as pd

from neural_ensembles.flows.columns import (
    ENDS,
    PAIR_ROLES,
    SIZES,
    ColumnNames,
    RowMask,
    check_cells,
    check_nonnegative,
    look_up_regions,
    normalize_column_name,
    read_labels,
    read_numbers,
    read_plain_numbers,
)
from neural_ensembles.preprocessing.columns import Column, DateColumn
from neural_ensembles.preprocessing.type_inference import check_unique_names
from neural_ensembles.tables.values import Dialect, find_column, to_label, to_match_key

UNREACHABLE_THRESHOLD = 1e18  # Transport models export infinity as 1e20, or as a type's maximum.
GEOGRAPHIC_AXES = ("lon", "lat")
MAX_DEGREES = {"lon": 360, "lat": 90}
EARTH_RADIUS_KM = 6371.0088
SECONDS_PER_DAY = 86_400
# For each cycle of a date: the name of the categorical feature, and its strftime format.
CALENDAR_FEATURES = {"day": ("hour", "%H"), "week": ("weekday", "%u"), "year": ("month", "%m")}


@dataclass(frozen=True, eq=False)
class FlowSchema:
    """The roles and types of a table's columns. A key is a role, or the name of a covariate.

    The defaults give the behaviour of formats 1 and 2.
    """

    names: dict[str, Hashable]  # the user's column for each key
    categories: tuple[str, ...] = ()  # the keys of categorical columns
    regions: pd.DataFrame | None = None  # see `read_region_table`
    from_coordinates: bool = False  # whether a missing distance column is computed
    measures: dict[str, Column] = field(default_factory=dict)  # numbers, durations and dates
    dialect: Dialect = field(default_factory=Dialect)
    labels: dict[str, np.ndarray] = field(default_factory=dict)  # of "origin" and each category
    costs: tuple[str, ...] = ()  # covariates in which infinity marks an unreachable pair
    constants: tuple[str, ...] = ()  # categories that give no feature, and that a table may omit
    max_intrazonal_distance: float = np.inf  # a larger one is a placeholder

    @property
    def covariates(self) -> list[str]:
        return [key for key in self.names if key not in PAIR_ROLES and key not in self.constants]

    @property
    def features(self) -> list[str]:
        return [*self.covariates, *self.calendar_features]

    @property
    def calendar_features(self) -> dict[str, tuple[str, str]]:
        """For each calendar feature, the key of its date and its strftime format."""
        return {
            f"{key} {name}": (key, pattern)
            for key, column in self.measures.items()
            if isinstance(column, DateColumn)
            for name, pattern in map(CALENDAR_FEATURES.__getitem__, column.cycles)
        }

    @property
    def required_keys(self) -> list[str]:
        """The columns without which a row cannot be predicted."""
        return [role for role in (*ENDS, *SIZES, "distance") if role in self.names]

    @property
    def axes(self) -> tuple[str, ...]:
        """The names of the two coordinate axes, or () if there are no coordinates."""
        for axes in (GEOGRAPHIC_AXES, ("x", "y")):
            if all(key in self.names for key in get_coordinate_keys(axes)):
                return axes
        return ()

    def drop_columns(self, keys: Collection[str]) -> Self:
        regions = self.regions
        if regions is not None:
            regions = regions.drop(columns=list(keys), errors="ignore")
        return replace(
            self,
            names={key: name for key, name in self.names.items() if key not in keys},
            categories=tuple(key for key in self.categories if key not in keys),
            regions=regions,
            measures={key: column for key, column in self.measures.items() if key not in keys},
            costs=tuple(key for key in self.costs if key not in keys),
        )

    def add_derived_columns(self, table: pd.DataFrame) -> pd.DataFrame:
        """Add the region attributes and the distance, where `table` lacks them."""
        table = self.join_regions(table)
        if self.from_coordinates and "distance" not in table:
            starts, ends = np.hsplit(np.column_stack([*self._read_coordinates(table).values()]), 2)
            table = table.assign(distance=compute_distances(starts, ends, self.axes))
        return table

    def join_regions(self, table: pd.DataFrame) -> pd.DataFrame:
        if self.regions is None:
            return table
        for end in ENDS:
            keys = [key for key in self.regions if key.startswith(f"{end}_") and key not in table]
            if keys:
                names = self._read_regions(table, end)
                table = table.assign(**look_up_regions(self.regions, end, names, keys))
        return table

    def read_pairs(
        self, table: pd.DataFrame, allow_missing: RowMask = False, with_coordinates: bool = False
    ) -> pd.DataFrame:
        """Parse and validate the table, and return a column for each key except the flow.

        An unreachable pair gets an infinite distance, and an intrazonal placeholder becomes 0.
        `allow_missing` marks the rows that may lack a required value.
        """
        table = self.add_derived_columns(table)
        pairs = pd.DataFrame({end: self._read_regions(table, end) for end in ENDS})
        for end in ENDS:
            is_invalid = pairs[end].isna().to_numpy() & np.logical_not(allow_missing)
            check_cells(self.get_column(table, end), is_invalid, "must name a region")
        intrazonal = is_intrazonal(pairs)
        columns: dict[str, pd.Categorical | np.ndarray] = {}
        for role in self.required_keys[len(ENDS) :]:
            columns[role] = numbers = self.read_measure(table, role)
            is_distance = role == "distance"
            may_be_missing = allow_missing | (intrazonal & is_distance)
            check_nonnegative(self.get_column(table, role), numbers, may_be_missing, is_distance)
        columns |= self._read_covariates(table)
        columns |= self._read_coordinates(table) if with_coordinates else {}
        pairs = pd.concat([pairs, pd.DataFrame(columns)], axis=1)

        is_infinite = pairs[["distance", *self.costs]] >= UNREACHABLE_THRESHOLD
        pairs[is_infinite.columns] = pairs[is_infinite.columns].mask(is_infinite)
        pairs.loc[intrazonal & ~(pairs["distance"] <= self.max_intrazonal_distance), "distance"] = 0
        pairs.loc[~intrazonal & is_infinite.any(axis=1), "distance"] = np.inf
        return pairs

    def read_measure(self, table: pd.DataFrame, key: str) -> np.ndarray:
        """Read a number, a duration in seconds, or a date in days."""
        cells = self.get_column(table, key)
        if key not in self.measures:
            return read_plain_numbers(cells, allow_durations=key not in PAIR_ROLES)
        numbers = read_numbers(cells, self.measures[key], self.dialect)
        return numbers / SECONDS_PER_DAY if isinstance(self.measures[key], DateColumn) else numbers

    def read_flows(self, table: pd.DataFrame) -> np.ndarray:
        """Return the flow of each row, and NaN where it was not measured."""
        flows = self.read_measure(table, "flow")
        check_nonnegative(self.get_column(table, "flow"), flows, allow_missing=True)
        return flows

    def is_complete(self, pairs: pd.DataFrame) -> np.ndarray:
        return pairs[self.required_keys].notna().all(axis=1).to_numpy()

    def has_column(self, table: pd.DataFrame, key: str) -> bool:
        return normalize_column_name(self.names.get(key, key)) in map(normalize_column_name, table)

    def get_column(self, table: pd.DataFrame, key: str) -> pd.Series:
        try:
            return table[find_column(table, self.names.get(key, key))]
        except ValueError as error:
            if key in PAIR_ROLES:
                advice = f"Specify it with columns={{{key!r}: ...}}."
            else:
                advice = f"The model was fitted with it: add it, or fit with ignore=[{key!r}]."
            raise ValueError(f"{error} {advice}") from None

    def _read_regions(self, table: pd.DataFrame, end: str) -> pd.Categorical:
        return read_labels(self.get_column(table, end), self.labels.get("origin", ()))

    def _read_covariates(self, table: pd.DataFrame) -> dict[str, pd.Categorical | np.ndarray]:
        columns: dict[str, pd.Categorical | np.ndarray] = {}
        for key in self.covariates + [key for key in self.constants if self.has_column(table, key)]:
            cells = self.get_column(table, key)
            if key in self.categories:
                columns[key] = read_labels(cells, self.labels.get(key, ()))
                continue
            columns[key] = numbers = self.read_measure(table, key)
            is_invalid = np.isneginf(numbers) if key in self.costs else np.isinf(numbers)
            check_cells(cells, is_invalid, "must hold finite numbers")
        for name, (key, pattern) in self.calendar_features.items():
            codes, days = pd.factorize(columns[key], use_na_sentinel=False)
            times = pd.to_datetime(np.round(days * SECONDS_PER_DAY), unit="s")
            columns[name] = pd.Categorical(times.strftime(pattern))[codes]
        return columns

    def _read_coordinates(self, table: pd.DataFrame) -> dict[str, np.ndarray]:
        coordinates = {}
        for key in get_coordinate_keys(self.axes):
            cells = self.get_column(table, key)
            coordinates[key] = values = self.read_measure(table, key)
            check_cells(cells, np.isinf(values), "must hold finite numbers")
            if limit := MAX_DEGREES.get(key.partition("_")[2]):
                check_cells(cells, abs(values) > limit, f"must hold degrees, within ±{limit}")
        return coordinates


def to_pandas(table: object, parameter: str = "A flow table") -> pd.DataFrame:
    """Convert a pandas, Polars or Arrow table."""
    if hasattr(table, "to_pandas"):
        table = table.to_pandas()
    if not isinstance(table, pd.DataFrame):
        raise TypeError(f"{parameter} must be a DataFrame, not a {type(table).__name__}.")
    check_unique_names(table.columns)
    return table


def to_pair_table(table: object, columns: ColumnNames | None) -> pd.DataFrame:
    """Return a pandas table with a row for each pair. A square matrix is unpivoted.

    A matrix has its origins in the first column or in the index, and the same regions as headers.
    A diagonal whose values are all missing gives no pairs.
    """
    frame = to_pandas(table)
    if len(frame.columns) - len(frame) not in (0, 1) or len(frame) < 2:
        return frame
    matrix = frame if len(frame.columns) == len(frame) else frame.set_index(frame.columns[0])
    if set(map(_normalize_region, matrix.index)) != set(map(_normalize_region, matrix.columns)):
        return frame

    names = {role: (columns or {}).get(role, role) for role in (*ENDS, "flow")}
    matrix = matrix.rename_axis(index=names["origin"], columns=names["destination"])
    pairs = matrix.stack().rename(names["flow"]).reset_index()
    origins, destinations = (pairs[names[end]].map(_normalize_region) for end in ENDS)
    is_diagonal = origins == destinations
    has_diagonal = pairs[names["flow"]][is_diagonal].notna().any()
    return pairs if has_diagonal else pairs[~is_diagonal].reset_index(drop=True)


def assign_columns[Table](
    table: Table, pairs: pd.DataFrame, columns: Mapping[Hashable, np.ndarray]
) -> Table | pd.DataFrame:
    """Return a copy of `table` with `columns` set. `pairs` is `to_pair_table(table)`."""
    if isinstance(table, pd.DataFrame):
        result = pairs.copy()
        for name, values in columns.items():
            result[name] = values
        return result
    frame = nw.from_native(table, eager_only=True)  # type: ignore[call-overload]
    if len(frame) != len(pairs):
        frame = nw.from_arrow(pairs, backend=frame.implementation)
    if columns:
        added = nw.from_arrow(pd.DataFrame(columns), backend=frame.implementation)
        frame = frame.with_columns(*added.iter_columns())
    return frame.to_native()


def _normalize_region(name: object) -> str | float:
    return to_match_key(to_label(name))


def is_intrazonal(pairs: pd.DataFrame) -> np.ndarray:
    origins, destinations = (pairs[end].cat for end in ENDS)
    # A destination that is missing, or is not an origin, gets a code that no origin has.
    indices = origins.categories.get_indexer(destinations.categories)
    codes = np.append(np.where(indices < 0, -2, indices), -2)
    return origins.codes.to_numpy() == codes[destinations.codes.to_numpy()]


def is_unreachable(pairs: pd.DataFrame) -> np.ndarray:
    return np.isinf(pairs["distance"].to_numpy())


def get_coordinate_keys(axes: Collection[str]) -> list[str]:
    return [f"{end}_{axis}" for end in ENDS for axis in axes]


def compute_distances(start: np.ndarray, end: np.ndarray, axes: tuple[str, ...]) -> np.ndarray:
    """Return great-circle kilometres for lon and lat, and Euclidean distances for x and y."""
    if axes == GEOGRAPHIC_AXES:
        return compute_great_circle_distance(start, end)
    return np.linalg.norm(start - end, axis=-1)


def compute_great_circle_distance(start: np.ndarray, end: np.ndarray) -> np.ndarray:
    """Return haversine distances in km. The last axis is longitude and latitude, in degrees."""
    lon1, lat1 = np.moveaxis(np.radians(start), -1, 0)
    lon2, lat2 = np.moveaxis(np.radians(end), -1, 0)
    latitude_term = np.sin((lat2 - lat1) / 2) ** 2
    longitude_term = np.cos(lat1) * np.cos(lat2) * np.sin((lon2 - lon1) / 2) ** 2
    return 2 * EARTH_RADIUS_KM * np.arcsin(np.sqrt(np.minimum(latitude_term + longitude_term, 1)))
