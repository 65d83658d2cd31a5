"""Convert publishers' files, users' files and generated samples to prepared tables."""

import io
import warnings
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from neural_ensembles.datasets.prepared import FLOW_COLUMNS, DatasetEntry, canonicalize_table
from neural_ensembles.flows.schema import compute_great_circle_distance
from neural_ensembles.preprocessing.type_inference import infer_schema
from neural_ensembles.tables.reader import read_table
from neural_ensembles.tables.values import find_column

MIN_ROW_COUNT = 20
READ_OPTIONS = ("sheet", "separator", "skip_rows", "missing", "decimal", "day_first", "encoding")
CLUSTER_CENTERS = np.array([(0, 0), (0, 1), (1, 0), (1, 1)])
IRIS_FEATURES = ["sepal_length", "sepal_width", "petal_length", "petal_width"]
WINE_FEATURES = [
    *("alcohol", "malic_acid", "ash", "ash_alkalinity", "magnesium", "phenols", "flavanoids"),
    *("nonflavanoid_phenols", "proanthocyanins", "colour", "hue", "od280_od315", "proline"),
]
CANCER_FEATURES = [
    *("clump_thickness", "cell_size", "cell_shape", "adhesion", "epithelial_size"),
    *("bare_nuclei", "chromatin", "nucleoli", "mitoses"),
]
GLASS_FEATURES = ["RI", "Na", "Mg", "Al", "Si", "K", "Ca", "Ba", "Fe"]
CRAB_FEATURES = ["species", "FL", "RW", "CL", "CW", "BD"]


def read_user_file(path: str | Path, entry: DatasetEntry) -> pd.DataFrame:
    """Read a data set's file with the `READ_OPTIONS` that its entry sets."""
    return read_table(path, **{key: entry[key] for key in READ_OPTIONS if key in entry})


def prepare_table(table: pd.DataFrame, entry: DatasetEntry) -> pd.DataFrame:
    """Convert a plain table to a prepared table of the entry's `kind`."""
    if entry["kind"] == "flows":
        return prepare_flow_table(table, entry.get("columns", {}))
    if entry["kind"] == "regression":
        return prepare_regression_table(table, entry["target"], entry.get("ignore", ()))
    return prepare_classification_table(table, entry["target"], entry.get("ignore", ()))


def prepare_flow_table(table: pd.DataFrame, columns: Mapping[str, str]) -> pd.DataFrame:
    """Select the `FLOW_COLUMNS`. `columns` maps those that have another name in `table`.

    A pair with a missing flow is dropped as unmeasured. Zero flows are kept.
    """
    names = {
        role: _resolve_column(table, columns.get(role, role), f"columns.{role}")
        for role in FLOW_COLUMNS
    }
    table = _drop_unlabeled_rows(table, names["flow"])
    flows = {}
    for role, name in names.items():
        column = table[name]
        _check_cells(column, column.isna(), "must have no missing values")
        if role in ("origin", "destination"):
            flows[role] = _format_labels(column)
        else:
            flows[role] = _parse_numbers(column)
            _check_cells(column, flows[role] < 0, "must not be negative")
    return pd.DataFrame(flows).reset_index(drop=True)


def prepare_classification_table(
    table: pd.DataFrame, target: str, ignore: Sequence[str] = ()
) -> pd.DataFrame:
    """Return the unscaled features, followed by `target` as text. Drop unlabeled rows."""
    target = _resolve_column(table, target, "target")
    table = _drop_unlabeled_rows(table, target)
    ignored = [_resolve_column(table, name, "ignore") for name in ignore]
    features = table.drop(columns=[target, *ignored])
    if features.columns.empty:
        raise ValueError(f"No column is left from which to predict {target!r}.")
    for _, column in features.items():
        _check_cells(column, column.isin([np.inf, -np.inf]), "must hold no infinite values")
    for name in features.select_dtypes("timedelta"):  # CSV would read them back as text.
        features[name] = features[name].dt.total_seconds()
    features = features.rename(columns={"target": "target (feature)"})
    return features.assign(target=_format_labels(table[target])).reset_index(drop=True)


def prepare_regression_table(
    table: pd.DataFrame, target: str, ignore: Sequence[str] = ()
) -> pd.DataFrame:
    """Return the unscaled features, followed by a numeric `target`. Drop unlabeled rows."""
    values = _parse_numbers(table[_resolve_column(table, target, "target")].dropna())
    return prepare_classification_table(table, target, ignore).assign(target=values.to_numpy())


def find_unused_columns(table: pd.DataFrame) -> dict[str, str]:
    """Return the features that the papers' networks cannot use, each with the reason."""
    schema = infer_schema(table.drop(columns="target"))
    text_columns = {name: "free text" for name, kind in schema.kinds.items() if kind == "text"}
    return schema.ignored | text_columns


def _resolve_column(table: pd.DataFrame, name: str, setting: str) -> str:
    try:
        return find_column(table, name)
    except ValueError as error:
        raise ValueError(f"{error} Correct `{setting}` in the data set's entry.") from None


def _drop_unlabeled_rows(table: pd.DataFrame, target: str) -> pd.DataFrame:
    table = table.dropna(subset=[target])
    if len(table) < MIN_ROW_COUNT:
        raise ValueError(f"Only {len(table)} rows have {target!r}; {MIN_ROW_COUNT} are needed.")
    if table[target].nunique() < 2:
        raise ValueError(f"Column {target!r} is constant, so there is nothing to predict.")
    return table


def _format_labels(column: pd.Series) -> pd.Series:
    """Convert labels to text, with 1 as "1" even if missing values made the dtype float."""
    return column.convert_dtypes().astype(str)


def _parse_numbers(column: pd.Series) -> pd.Series:
    values = pd.to_numeric(column, errors="coerce").astype(float)
    _check_cells(column, ~np.isfinite(values), "must hold finite numbers")
    return values


def _check_cells(column: pd.Series, is_invalid: pd.Series, requirement: str) -> None:
    if is_invalid.any():
        row = is_invalid.idxmax()
        raise ValueError(
            f"Column {column.name!r} {requirement}, but data row {row + 1} has "
            f"{str(column[row])!r} ({is_invalid.sum()} of {len(column)} rows are affected)."
        )


def generate_simpleclass(rows: int, seed: int) -> pd.DataFrame:
    """Sample four disjoint round clusters, one at each corner of the unit square.

    The paper's own sample ships only with MATLAB. The parameters are an entry's `generate` keys.
    """
    rng = np.random.default_rng(seed)
    classes = rng.integers(len(CLUSTER_CENTERS), size=rows)
    angle = rng.uniform(0, 2 * np.pi, rows)
    radius = 0.4 * rng.random(rows) ** 0.8
    points = CLUSTER_CENTERS[classes] + (radius * [np.cos(angle), np.sin(angle)]).T
    # Rounding removes the last bits, which differ between processors.
    return canonicalize_table(make_labeled_table(points.round(6), classes + 1))


def read_austria(file: bytes) -> pd.DataFrame:
    import rdata

    calls = rdata.read_rda(io.BytesIO(file), default_encoding="latin1", force_default_encoding=True)
    names = {"Orig": "origin", "Dest": "destination", "O.GRP": "origin_size"}
    names |= {"D.GRP": "destination_size", "DistRd": "distance", "Flow": "flow"}
    table = _select_columns(calls["calldata"], names)
    for role in ("origin", "destination"):
        # Three names have a mis-encoded character, which is ö in each.
        table[role] = table[role].astype(str).str.replace(r"[^ -~]+", "ö", regex=True)
    return table


def read_trade(file: bytes) -> pd.DataFrame:
    """Omit the pairs that the file does not list: their flow is unknown, not 0."""
    names = {"iso_o": "origin", "iso_d": "destination", "gdp_o": "origin_size"}
    names |= {"gdp_d": "destination_size", "distw": "distance", "flow": "flow"}
    names |= {"rta": "trade_agreement", "contig": "shared_border"}
    names |= {"comlang_off": "shared_language", "comcur": "shared_currency"}
    return _build_flow_table(_select_columns(_read_r_object(file), names))


def read_tdlm(flows: bytes, masses: bytes, distances: bytes) -> pd.DataFrame:
    """Use population only: the other masses are the matrix's margins, which leak the flows."""
    matrices = {"flow": _read_r_object(flows), "distance": _read_r_object(distances)}
    pairs = pd.DataFrame({name: matrix.to_series() for name, matrix in matrices.items()})
    regions = _select_columns(_read_r_object(masses), {"Population": "size"})
    return _build_flow_table(pairs.rename_axis(["origin", "destination"]).reset_index(), regions)


def read_paris(flows: bytes, municipalities: bytes) -> pd.DataFrame:
    names = {"ID_ORIG": "origin", "ID_DEST": "destination", "COMMUTE_FLOW": "flow"}
    pairs = _select_columns(_read_r_object(flows), names | {"DISTANCE": "distance"})
    pairs["distance"] /= 1000
    attributes = _read_r_object(municipalities).set_index("ID_MUN")
    regions = _select_columns(attributes, {"POPULATION": "size", "MED_INCOME": "income"})
    outlines = [np.reshape(_get_first_array(shape), (-1, 2)) for shape in attributes["geometry"]]
    centers = [(outline.min(axis=0) + outline.max(axis=0)) / 2 for outline in outlines]
    regions[["lon", "lat"]] = np.round(centers, 5)
    table = _build_flow_table(pairs, regions)
    # Commuters travel to workplaces, so a destination's size is its number of companies.
    company_counts = attributes["NB_COMPANY"].rename(index=str)
    return table.assign(destination_size=table["destination"].map(company_counts))


def read_us_migration(flows: bytes, populations: bytes, capitals: bytes) -> pd.DataFrame:
    names = {"from": "origin", "to": "destination", "weight": "flow"}
    pairs = _select_columns(_read_r_object(flows).query("year == 2016"), names)
    regions = pd.read_json(io.BytesIO(capitals)).set_index("state")[["lon", "lat"]]
    regions["size"] = pd.read_csv(io.BytesIO(populations), index_col="state")["population"]
    return _build_flow_table(pairs, regions)


def read_korea(file: bytes) -> pd.DataFrame:
    names = {"orig": "origin", "dest": "destination", "orig_pop": "origin_size"}
    names |= {"dest_pop": "destination_size", "dist_pw": "distance", "flow": "flow"}
    names |= {"contig": "shared_border"}
    return _build_flow_table(_select_columns(_read_r_object(file).query("year == 2019"), names))


def read_swiss(flows: bytes, cantons: bytes) -> pd.DataFrame:
    names = {"origin": "origin", "dest": "destination", "count": "flow"}
    regions = _read_r_object(cantons).set_index("id")[["lon", "lat"]]
    return _build_with_intrazonal_sizes(_select_columns(_read_r_object(flows), names), regions)


def read_leeds(flows: bytes, zones: bytes) -> pd.DataFrame:
    names = {"geo_code1": "origin", "geo_code2": "destination", "all": "flow"}
    regions = _select_columns(_read_r_object(zones).set_index("geo_code"), {"X": "lon", "Y": "lat"})
    return _build_with_intrazonal_sizes(_select_columns(_read_r_object(flows), names), regions)


def read_iris(file: bytes) -> pd.DataFrame:
    rows = _read_matrix(file)
    classes = [name.removeprefix("Iris-") for name in rows[:, -1]]
    return make_labeled_table(rows[:, :-1], classes, IRIS_FEATURES)


def read_wine(file: bytes) -> pd.DataFrame:
    rows = _read_matrix(file)
    return make_labeled_table(rows[:, 1:], rows[:, 0].astype(int), WINE_FEATURES)


def read_cancer(file: bytes) -> pd.DataFrame:
    rows = _read_matrix(file, na_values="?")
    classes = np.where(rows[:, -1] == 4, "malignant", "benign")
    return make_labeled_table(rows[:, 1:-1], classes, CANCER_FEATURES)


def read_glass(file: bytes) -> pd.DataFrame:
    rows = _read_matrix(file)  # The first column is an identifier, which leaks the class.
    classes = np.where(rows[:, -1] <= 3, "window", "other")
    return make_labeled_table(rows[:, 1:-1], classes, GLASS_FEATURES)


def read_thyroid(*files: bytes) -> pd.DataFrame:
    rows = np.vstack([_read_matrix(file, sep=r"\s+") for file in files])
    return make_labeled_table(rows[:, :-1], rows[:, -1].astype(int))


def read_crab(file: bytes) -> pd.DataFrame:
    crabs = pd.read_csv(io.BytesIO(file))
    crabs["species"] = crabs["sp"] == "O"
    return make_labeled_table(crabs[CRAB_FEATURES], crabs["sex"], CRAB_FEATURES)


def read_ovarian(file: bytes) -> pd.DataFrame:
    from scipy.io import loadmat

    arrays = loadmat(io.BytesIO(file))
    is_cancer = arrays["ovarianTargets"][0] == 1
    return make_labeled_table(arrays["ovarianInputs"].T, np.where(is_cancer, "cancer", "normal"))


def read_tor(file: bytes) -> pd.DataFrame:
    """Reduce addresses and ports, which leak the class, to a connection identifier."""
    flows = pd.read_csv(io.BytesIO(file), skipinitialspace=True)
    source = flows["Source IP"] + ":" + flows["Source Port"].astype(str)
    destination = flows["Destination IP"] + ":" + flows["Destination Port"].astype(str)
    endpoints = [" ".join(sorted(pair)) for pair in zip(source, destination, strict=True)]
    codes, _ = pd.factorize(pd.Series(endpoints), sort=True)
    features = flows.loc[:, "Flow Duration":"Idle Min"]
    return features.assign(connection=[f"c{code + 1}" for code in codes], target=flows["label"])


# By an entry's `reader`. Each takes the bytes of the entry's `files`, in order.
READERS: dict[str, Callable[..., pd.DataFrame]] = {
    "austria": read_austria,
    "trade": read_trade,
    "tdlm": read_tdlm,
    "paris": read_paris,
    "us_migration": read_us_migration,
    "korea": read_korea,
    "swiss": read_swiss,
    "leeds": read_leeds,
    "iris": read_iris,
    "wine": read_wine,
    "cancer": read_cancer,
    "glass": read_glass,
    "thyroid": read_thyroid,
    "crab": read_crab,
    "ovarian": read_ovarian,
    "tor": read_tor,
}


def make_labeled_table(
    features: ArrayLike, classes: ArrayLike, names: Sequence[str] = ()
) -> pd.DataFrame:
    """Return the features, named x1, x2, ... by default, followed by `target`."""
    values = np.asarray(features, dtype=float)
    columns = names or [f"x{number + 1}" for number in range(values.shape[1])]
    return pd.DataFrame(values, columns=columns).assign(target=np.asarray(classes))


def _read_matrix(file: bytes, **options: str) -> np.ndarray:
    return pd.read_csv(io.BytesIO(file), header=None, **options).to_numpy()


def _read_r_object(file: bytes) -> pd.DataFrame:
    """Return the only table or matrix in an R data file."""
    import rdata

    with warnings.catch_warnings(action="ignore"):  # about R classes without a converter
        [content] = rdata.read_rda(io.BytesIO(file), default_encoding="utf8").values()
    return content


def _get_first_array(nested: list[np.ndarray] | np.ndarray) -> np.ndarray:
    return _get_first_array(nested[0]) if isinstance(nested, list) else nested


def _select_columns(table: pd.DataFrame, names: dict[str, str]) -> pd.DataFrame:
    """Select the keys of `names`, and rename them to its values."""
    return table[list(names)].set_axis(list(names.values()), axis=1)


def _build_with_intrazonal_sizes(pairs: pd.DataFrame, regions: pd.DataFrame) -> pd.DataFrame:
    """Use intrazonal flows as sizes, where a source has none. Row sums would leak test flows."""
    all_pairs = pd.MultiIndex.from_product([regions.index] * 2, names=["origin", "destination"])
    listed = pairs.astype({"origin": str, "destination": str}).set_index(all_pairs.names)
    pairs = listed.reindex(all_pairs, fill_value=0).reset_index()
    intrazonal = pairs.query("origin == destination").set_index("origin")["flow"]
    return _build_flow_table(pairs, regions.assign(size=intrazonal))


def _build_flow_table(pairs: pd.DataFrame, regions: pd.DataFrame | None = None) -> pd.DataFrame:
    """Return the interzonal pairs, with each column of `regions` joined in both roles."""
    table = pairs.astype({"origin": str, "destination": str}).query("origin != destination")
    if regions is not None:
        for role in ("origin", "destination"):
            prefixed = regions.rename(index=str).add_prefix(f"{role}_")
            table = table.join(prefixed, on=role, how="inner")
    if "distance" not in table:
        origins = table[["origin_lon", "origin_lat"]].to_numpy(float)
        destinations = table[["destination_lon", "destination_lat"]].to_numpy(float)
        # Round to the metre, so that the digest does not depend on the processor's sine.
        table["distance"] = compute_great_circle_distance(origins, destinations).round(3)
    extra_columns = [name for name in table if name not in FLOW_COLUMNS]
    return table[[*FLOW_COLUMNS, *extra_columns]]
