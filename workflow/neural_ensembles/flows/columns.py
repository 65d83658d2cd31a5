"""Column roles, cell parsers, and the table of region attributes."""

import re
from collections import defaultdict
from collections.abc import Collection, Hashable, Mapping

import numpy as np
import pandas as pd

from neural_ensembles.preprocessing.columns import Column, DurationColumn
from neural_ensembles.preprocessing.type_inference import parse_text_columns
from neural_ensembles.tables.parsing import parse_column
from neural_ensembles.tables.values import Dialect, find_column, find_name, to_label, to_match_key
from neural_ensembles.utils.text import join_truncated

type ColumnNames = Mapping[str, Hashable]  # the user's column name for each role
type RowMask = bool | np.ndarray

ENDS = ("origin", "destination")
SIZES = ("origin_size", "destination_size")
END_PREFIXES = ("origin_", "destination_")
DTYPE_KINDS = {"number": "biuf", "duration": "m", "date": "M"}
BOOLEAN_LABELS = {"true": "1", "false": "0"}

# The aliases of each role, in order of priority.
END_ROLES = {"origin": ("origin", "orig", "from"), "destination": ("destination", "dest", "to")}
ATTRIBUTE_ROLES = {
    "size": ("size", "population", "pop", "mass"),
    "lon": ("lon", "longitude", "lng", "long"),
    "lat": ("lat", "latitude"),
    "x": ("x", "easting"),
    "y": ("y", "northing"),
}
REGION_ROLES = {"region": ("region", "zone", "id", "code"), **ATTRIBUTE_ROLES}
PAIR_ROLES = {
    **END_ROLES,
    "distance": ("distance", "dist", "distance_km", "km"),
    "flow": ("flow", "flows", "trips", "count"),
    **{
        f"{end}_{attribute}": tuple(f"{start}_{stop}" for start in prefixes for stop in suffixes)
        for end, prefixes in END_ROLES.items()
        for attribute, suffixes in ATTRIBUTE_ROLES.items()
    },
}


def find_roles(
    table: pd.DataFrame, roles: Mapping[str, tuple[str, ...]], columns: ColumnNames
) -> dict[str, Hashable]:
    """Map each of `roles` to its column in `columns`, or else to one named by an alias."""
    all_roles = [*PAIR_ROLES, *REGION_ROLES]
    explicit = {find_name(all_roles, role, "role"): name for role, name in columns.items()}
    names = {role: find_column(table, name) for role, name in explicit.items() if role in roles}
    unassigned = {normalize_column_name(name): name for name in table if name not in names.values()}
    for role, aliases in roles.items():
        matches = [unassigned[alias] for alias in aliases if alias in unassigned]
        if matches and role not in names:
            names[role] = role if role in table and role not in names.values() else matches[0]
    return names


def require_role(table: pd.DataFrame, role: str, names: ColumnNames, advice: str = "") -> None:
    """Raise a ValueError if `names` lacks `role`. `advice` gives another way to supply it."""
    if role not in names:
        available = join_truncated(map(repr, table.columns), 20)
        raise ValueError(
            f"There is no column {role!r}. The columns are {available}. "
            f"Specify it with columns={{{role!r}: ...}}{advice}."
        )


def normalize_column_name(name: Hashable) -> str:
    """Convert a column name to snake case."""
    return re.sub(r"[\W_]+", "_", str(name).casefold()).strip("_")


def format_names(names: Collection[Hashable]) -> str:
    return join_truncated(map(repr, names))


def read_labels(cells: pd.Series, known: Collection[str] = ()) -> pd.Categorical:
    """Read cells as text, in which 7, 7.0 and "7" are one label and a blank is missing.

    A label that is not in `known` maps to the one known label that differs from it only in letter
    case or leading zeros, unless `cells` also holds that label.
    """
    codes, values = pd.factorize(cells, use_na_sentinel=False)
    labels = [to_label(value) for value in values]
    unknown, unused = set(labels).difference(known, [""]), set(known).difference(labels)
    if unknown and unused:
        variants = defaultdict(list)
        for name in unused:
            variants[to_match_key(name)].append(name)
        matches = {name: variants[to_match_key(name)] for name in unknown}
        labels = [matches[name][0] if len(matches.get(name, ())) == 1 else name for name in labels]
    return pd.Categorical([name or None for name in labels])[codes]


def read_numbers(cells: pd.Series, column: Column, dialect: Dialect) -> np.ndarray:
    """Parse cells with the type that `column` had in training. Times are in seconds."""
    if cells.isna().all():
        return np.full(len(cells), np.nan)
    if cells.dtype.kind in "OUS":
        cells = parse_column(column.kind, column.name, _replace_booleans(cells), dialect)
    elif cells.dtype.kind not in DTYPE_KINDS[column.kind]:
        raise ValueError(
            f"Column {cells.name!r} held a {column.kind} in training, but has dtype {cells.dtype}."
        )
    return np.asarray(column.read_values(cells), float)


def read_plain_numbers(cells: pd.Series, allow_durations: bool = False) -> np.ndarray:
    """Parse numbers that have no unit or digit separator, as models of formats 1 and 2 do."""
    if allow_durations and cells.dtype.kind == "m":
        return DurationColumn(str(cells.name), 0).read_values(cells)
    numbers = pd.to_numeric(cells, errors="coerce").to_numpy(float, na_value=np.nan)
    check_cells(cells, np.isnan(numbers) & cells.notna().to_numpy(), "must hold finite numbers")
    return numbers


def check_nonnegative(
    cells: pd.Series, numbers: np.ndarray, allow_missing: RowMask, allow_infinite: bool = False
) -> None:
    is_valid = (numbers >= 0) & (np.isfinite(numbers) | allow_infinite)
    is_valid |= np.isnan(numbers) & allow_missing
    check_cells(cells, ~is_valid, "must hold finite numbers that are not negative")


def check_cells(cells: pd.Series, is_invalid: np.ndarray, rule: str) -> None:
    if is_invalid.any():
        row = int(is_invalid.argmax())
        raise ValueError(
            f"Column {cells.name!r} {rule}, but data row {row + 1} has {str(cells.iloc[row])!r}."
        )


def _replace_booleans(cells: pd.Series) -> pd.Series:
    codes, values = pd.factorize(cells.astype(object))
    digits = [BOOLEAN_LABELS.get(to_label(value).lower()) for value in values]
    if all(digits):
        return pd.Series(np.array([*digits, None], object)[codes], cells.index)
    return cells.astype(object) if isinstance(cells.dtype, pd.CategoricalDtype) else cells


def find_region_roles(
    regions: pd.DataFrame, columns: ColumnNames
) -> tuple[pd.DataFrame, dict[str, Hashable]]:
    """Return the table with the region names in a column, and the column for each role."""
    roles = find_roles(regions, REGION_ROLES, columns)
    if "region" not in roles:
        has_default_index = isinstance(regions.index, pd.RangeIndex) and regions.index.name is None
        if not has_default_index or regions.columns[0] in roles.values():
            regions = regions.reset_index(names="region")
        roles["region"] = regions.columns[0]
    return regions, roles


def get_pair_columns(name: Hashable) -> list[str]:
    """Return the names that a column of the region table has in a table of pairs."""
    if str(name).startswith(END_PREFIXES):
        return [str(name)]
    return [f"{prefix}{name}" for prefix in END_PREFIXES]


def read_region_table(regions: pd.DataFrame, columns: ColumnNames) -> pd.DataFrame:
    """Return `region` and the typed attributes under their pair column names, sorted by region."""
    regions, roles = find_region_roles(regions, columns)
    regions = regions.rename(columns={name: role for role, name in roles.items()})
    names = read_labels(regions["region"])
    check_cells(regions["region"], names.isna(), "must name a region")
    if len(duplicates := names[pd.Index(names).duplicated()].unique()):
        raise ValueError(
            f"The table of regions has more than one row for {format_names(duplicates)}."
        )

    table = {"region": np.asarray(names, object)}
    attributes = parse_text_columns(regions.drop(columns="region"))[0]
    for name, cells in attributes.items():
        is_numeric = cells.dtype.kind in "biufmM"
        for key in get_pair_columns(name):
            if key == name or key not in attributes:
                table[key] = cells.array if is_numeric else np.asarray(read_labels(cells), object)
    return pd.DataFrame(table).sort_values("region", ignore_index=True)


def look_up_regions(
    regions: pd.DataFrame, end: str, names: pd.Categorical, keys: list[str]
) -> dict[str, pd.api.extensions.ExtensionArray]:
    """Return the columns `keys` of `regions`, with a value for each of `names`."""
    if absent := sorted(set(names.categories) - set(regions["region"])):
        raise ValueError(f"The table of regions lacks {end}s: {format_names(absent)}.")
    attributes = regions.set_index("region")[keys].infer_objects()
    dtypes = {key: "category" for key in keys if attributes[key].dtype.kind == "O"}
    rows = attributes.astype(dtypes).reindex(np.asarray(names))
    return {key: rows[key].array for key in keys}
