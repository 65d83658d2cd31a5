"""Read and validate a user's table before any training, and detect repeated entities in it."""

import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np
import pandas as pd
from scipy.spatial.distance import cdist
from scipy.stats import entropy
from sklearn.metrics.pairwise import euclidean_distances

from neural_ensembles.encoding.series_levels import infer_series
from neural_ensembles.ensembles.conformal import get_min_calibration_rows
from neural_ensembles.preprocessing.drift import find_outlier_targets
from neural_ensembles.preprocessing.preprocessor import Preprocessor
from neural_ensembles.preprocessing.splits import group_duplicate_rows
from neural_ensembles.preprocessing.type_inference import infer_schema
from neural_ensembles.studies.tabular.dataset import (
    BY_PREFIX,
    SpecialColumns,
    Study,
    TableMetadata,
    build_target_keys,
    check_cells,
    convert_to_numbers,
    hash_series,
)
from neural_ensembles.tables.reader import ReadOption, read_table
from neural_ensembles.tables.values import find_column, to_label

KEY_REASONS = {"group": "the group, which splits keep whole", "weight": "the sample weight"}
MAX_GROUP_COUNT = 20  # for a column of `by`
RARE_CLASS_ROW_COUNT = 10  # a class with fewer rows is reported

# Entity detection.
MIN_Z_SCORE = 3.0
MIN_REPEATED_FRACTION = 0.75  # of rows that share their value with another row
MIN_PERPLEXITY = 4.0  # the effective number of values
MAX_CANDIDATES = 10
MAX_INDICATOR_CLASSES = 5
SAMPLE_ROW_COUNT = 800
MIN_ROWS_PER_ENTITY = 10  # in the sample, where an entity has so many
NEIGHBOR_COUNT = 3
# The fraction of the error on new entities that must vanish on known ones.
MIN_ERROR_REDUCTION = 0.25
# Every categorical feature has per-level effects. With few levels they must explain nearly all.
CATEGORY_PERPLEXITY = 12.0
MAX_REQUIRED_REDUCTION = 0.9


def read_study(
    path: str | Path,
    target: str,
    *,
    task: str | None = None,
    ignore: Sequence[str] = (),
    group: str | None = None,
    time: str | None = None,
    text: Sequence[str] = (),
    weight: str | None = None,
    exposure: str | None = None,
    series: Sequence[str] = (),
    by: Sequence[str] = (),
    monotonic_cst: Mapping[str, int] = {},
    **read_options: ReadOption,
) -> tuple[Study, TableMetadata]:
    """Split a file into features and keys. `read_options` go to `read_table`."""
    # An invalid cell in a column that nothing reads must not stop the study.
    parsed = {to_label(name).casefold() for name in (time, weight, *by)}
    unparsed = [name for name in ignore if to_label(name).casefold() not in parsed]
    messages: list[str] = []
    with collect_warnings(messages):
        raw = read_table(path, text=[*text, *unparsed, *filter(None, [group])], **read_options)
    raw = raw.rename(columns=str)
    target = find_column(raw, target)
    requested = {"group": group, "time": time, "weight": weight, "exposure": exposure}
    names = {key: find_column(raw, name) for key, name in requested.items() if name}
    ignored = {find_column(raw, name): "listed in `ignore`" for name in ignore}
    ignored |= {names[key]: reason for key, reason in KEY_REASONS.items() if key in names}
    if target in (*ignored, *names.values()):
        setting = next((key for key, name in names.items() if name == target), "ignore")
        raise ValueError(f"target={target!r} cannot also be in `{setting}`.")
    _check_has_features(len(raw.columns) - len(ignored) - 1, target, ignored)

    labelled = raw[raw[target].notna()]
    key_values = {key: _read_key(labelled[name], key) for key, name in names.items()}
    keys = pd.DataFrame(key_values, labelled.index)
    table = labelled[keys.filter(["weight", "exposure"]).all(axis=1)]
    target_keys, task_reason = build_target_keys(table[target], task, bool(exposure or series))
    keys = target_keys.join(keys)
    for name in (find_column(raw, name) for name in by):
        keys[BY_PREFIX + name] = _label_groups(table[name])
    targets = keys["target"].to_numpy()
    is_classification = "class" in keys
    outliers = keys[:0] if is_classification else keys.iloc[find_outlier_targets(targets)]
    # The types are inferred once, so that every split reads a column in the same way.
    with collect_warnings(messages):
        schema = infer_schema(table.drop(columns=[target, *ignored]))
    features = schema.table
    ignored |= schema.ignored
    _check_has_features(features.shape[1], target, ignored)

    def find_feature(setting: str, name: str) -> str:
        if (name := find_column(raw, name)) not in features:
            reason = ignored.get(name, "the target")
            raise ValueError(f"{setting}={name!r} must be a feature, but is not ({reason}).")
        return name

    special = SpecialColumns(
        exposure=exposure and find_feature("exposure", exposure),
        series=[find_feature("series", name) for name in series],
        monotonic_cst={find_feature("monotonic_cst", n): s for n, s in monotonic_cst.items() if s},
    )
    preprocessor = Preprocessor.fit(features)
    if time and not is_classification and (series or names["time"] in features):
        time, values = find_feature("time", time), preprocessor.read_values(features)
        series = special.series or infer_series(values, schema.kinds, time)
        special = replace(special, time=time, series=series)
        if series or keys["time"].is_unique:
            keys["series"] = hash_series(features, series)

    is_unique = np.ones(len(table), bool)
    columns = (features[name].to_numpy() for name in features)
    if not (group or time) and (groups := group_duplicate_rows(columns, targets)) is not None:
        keys["group"] = groups
        is_unique = ~keys["group"].duplicated().to_numpy()
    entity = None
    if not (group or special.series):  # a series repeats by design
        candidates = table[is_unique].drop(columns=[target, *names.values()])
        entity = find_entity_column(
            candidates, features[is_unique], keys["target"][is_unique], is_classification
        )
    if entity:
        keys["entity"] = _encode_entities(table[entity])

    metadata = TableMetadata(
        file_name=Path(path).name,
        target=target,
        task="classification" if is_classification else "regression",
        task_reason=task_reason,
        row_count=len(table),
        missing_target_count=len(raw) - len(labelled),
        zero_weight_count=len(labelled) - len(table),
        duplicate_count=int((~is_unique).sum()),
        rare_classes=_count_rare_classes(keys["target"]) if is_classification else {},
        group=names.get("group"),
        time=names.get("time"),
        weight=names.get("weight"),
        special=special,
        entity=entity,
        entity_count=keys["entity"].nunique() if entity else 0,
        columns=_describe_columns(table.drop(columns=target), preprocessor, ignored),
        outliers=outliers[["row", "target"]],
        reading_warnings=messages,
    )
    return Study(features.reset_index(drop=True), keys.reset_index(drop=True), special), metadata


def check_coverage(coverage: float, training: Study) -> None:
    """Require enough calibration rows for one residual beyond each bound of an interval."""
    # With `time`, only the latest third calibrates.
    row_count = len(training) // (3 if "time" in training.keys else 1)
    required_count = get_min_calibration_rows(coverage)
    if row_count < required_count:
        max_coverage = 100 * (row_count - 1) // (row_count + 1) / 100
        raise ValueError(
            f"study.coverage={coverage} requires {required_count:,} calibration rows, but there "
            f"are {row_count:,}. Set it to {max_coverage} at most."
        )


@contextmanager
def collect_warnings(messages: list[str]) -> Iterator[None]:
    """Append the text of each new UserWarning to `messages`, so that a study can show it."""
    with warnings.catch_warnings(record=True, action="always", category=UserWarning) as records:
        yield
    texts = [str(record.message) for record in records if issubclass(record.category, UserWarning)]
    messages[:] = dict.fromkeys([*messages, *texts])


def _check_has_features(feature_count: int, target: str, ignored: dict[str, str]) -> None:
    if feature_count == 0:
        reasons = "".join(f" {name!r} is ignored: {reason}." for name, reason in ignored.items())
        raise ValueError(f"No column is left from which to predict {target!r}.{reasons}")


def _count_rare_classes(target: pd.Series) -> dict[str, int]:
    counts = target.value_counts().items()
    return {str(label): int(count) for label, count in counts if count < RARE_CLASS_ROW_COUNT}


def _read_key(column: pd.Series, key: str) -> np.ndarray:
    """Return the values of the `key` "time", "weight" or "exposure", or the codes of "group"."""
    check_cells(column, column.isna(), "is missing", f"Every row needs its {key}")
    if key == "group":
        return pd.factorize(column)[0]
    if key != "time":
        numbers = convert_to_numbers(column, f"`{key}` requires numbers")
        check_cells(column, numbers < 0, "is negative", f"`{key}` must be at least 0")
        return numbers.to_numpy()
    if column.dtype == object or column.dtype.kind == "M":  # Parquet's dates are objects
        return pd.to_datetime(column).dt.tz_localize(None).to_numpy("datetime64[us]")
    if column.dtype.kind not in "iufm":
        raise ValueError(
            f"time={column.name!r} contains text such as {column.iloc[0]!r}, whose order is "
            "unknown. It must contain dates or numbers."
        )
    return convert_to_numbers(column, "`time` requires finite values").to_numpy()


def _label_groups(column: pd.Series) -> pd.Series:
    """Return each row's group: its value or, in an ordered column of many values, its quartile."""
    if column.dtype.kind in "iufmM" and column.nunique() > MAX_GROUP_COUNT:
        quartiles = np.ceil(4 * column.rank(method="min", pct=True))
        groups = column.groupby(quartiles)
        ranges = {key: f"{to_label(part.min())} to {to_label(part.max())}" for key, part in groups}
        labels = quartiles.map(ranges)
    else:
        labels = column.astype(object).map(to_label)
    labels = labels.astype(object).where(column.notna(), "(missing)")
    return labels.where(labels.isin(labels.value_counts().index[:MAX_GROUP_COUNT]), "(other)")


def _describe_columns(
    table: pd.DataFrame, preprocessor: Preprocessor, ignored: dict[str, str]
) -> pd.DataFrame:
    """Return the inferred type of each column of `table`, or the reason that it is ignored."""
    description = preprocessor.describe().set_index("column")
    for name, reason in ignored.items():
        description.loc[name] = "ignored", reason, table[name].isna().sum()
    return description.loc[table.columns].rename_axis("column").reset_index()


@dataclass(frozen=True, eq=False)
class _Candidate:
    """A column's `rows` with repeated values, and the target's intraclass `correlation`."""

    name: str
    rows: np.ndarray
    codes: np.ndarray
    perplexity: float
    correlation: float


def find_entity_column(
    table: pd.DataFrame, features: pd.DataFrame, target: pd.Series, is_classification: bool
) -> str | None:
    """Return the column of `table` that identifies entities; of several, the most predictive.

    An entity, such as a patient, leaks across splits: the error is lower on values that were seen
    in training. Either the other columns identify it, as a connection's packet sizes do, or each
    value has a random effect that they do not explain.

    `features` are the columns that models read. An ignored column can be an entity too.
    """
    outcomes = _encode_target(target, is_classification)
    screened = filter(None, (_screen_column(table[name], outcomes) for name in table))
    candidates = sorted(screened, key=lambda candidate: -candidate.correlation)
    for candidate in candidates[:MAX_CANDIDATES]:
        if _has_leakage(candidate, features, outcomes):
            return candidate.name
    return None


def _encode_entities(column: pd.Series) -> np.ndarray:
    """Return each row's code, in the values' sort order. Each missing value gets its own code."""
    values = column if column.dtype.kind in "iufmM" else column.astype("str")
    codes = pd.factorize(values, sort=True)[0]
    is_missing = codes < 0
    codes[is_missing] = codes.max() + 1 + np.arange(is_missing.sum())
    return codes


def _encode_target(target: pd.Series, is_classification: bool) -> np.ndarray:
    """Return `[row, output]`: ranks, or indicators of the most frequent classes."""
    if not is_classification:
        return target.rank(pct=True).to_numpy()[:, None]
    labels = target.value_counts().index[:MAX_INDICATOR_CLASSES]
    return np.column_stack([target == label for label in labels]).astype(float)


def _screen_column(column: pd.Series, outcomes: np.ndarray) -> _Candidate | None:
    """Return None unless many values repeat, with a significant intraclass correlation."""
    codes = _encode_entities(column)
    rows = np.flatnonzero(np.bincount(codes)[codes] > 1)
    if len(rows) < MIN_REPEATED_FRACTION * len(codes):
        return None
    codes = pd.factorize(codes[rows], sort=True)[0]
    sizes = np.bincount(codes)
    perplexity = float(np.exp(entropy(sizes)))
    variance = outcomes[rows].var(axis=0, ddof=1).sum()
    if perplexity < MIN_PERPLEXITY or variance == 0:
        return None
    correlation = 1 - _compute_within_variance(codes, outcomes[rows]) / variance
    standard_error = np.sqrt(2 / np.sum(sizes * (sizes - 1)))
    if correlation < MIN_Z_SCORE * standard_error:
        return None
    return _Candidate(str(column.name), rows, codes, perplexity, correlation)


def _has_leakage(candidate: _Candidate, features: pd.DataFrame, outcomes: np.ndarray) -> bool:
    """Compare leave-one-row-out with leave-one-value-out nearest-neighbour regression."""
    sample = _sample_entities(candidate.codes)
    rows = candidate.rows[sample]
    codes = pd.factorize(candidate.codes[sample], sort=True)[0]
    other_features = features.iloc[rows].drop(columns=candidate.name, errors="ignore")
    distances = _compute_distances(other_features)
    known = _compute_residuals(distances, outcomes[rows], excluded=np.eye(len(rows), dtype=bool))
    new = _compute_residuals(distances, outcomes[rows], excluded=codes[:, None] == codes)
    if not new.any():
        return False
    required = (CATEGORY_PERPLEXITY / candidate.perplexity) ** 2
    required = np.clip(required, MIN_ERROR_REDUCTION, MAX_REQUIRED_REDUCTION)
    return _is_identified(codes, known, new) or _compute_random_effect(codes, new) >= required


def _is_identified(codes: np.ndarray, known: np.ndarray, new: np.ndarray) -> bool:
    """Test whether the `known` residuals are far below the `new`, with cluster-robust variance."""
    reductions = np.square(new).sum(axis=1) - np.square(known).sum(axis=1)
    standard_error = np.linalg.norm(np.bincount(codes, reductions - reductions.mean()))
    required = max(MIN_ERROR_REDUCTION * np.square(new).sum(), MIN_Z_SCORE * standard_error)
    return bool(reductions.sum() >= required)


def _sample_entities(codes: np.ndarray) -> np.ndarray:
    """Return the indices of a sample that keeps several rows of each sampled entity."""
    rng = np.random.default_rng(0)
    sizes = np.bincount(codes)
    fraction = max(SAMPLE_ROW_COUNT / len(codes), MIN_ROWS_PER_ENTITY / np.median(sizes[codes]))
    rows = np.flatnonzero(rng.random(len(codes)) < fraction)
    priorities = rng.permutation(len(sizes))[codes[rows]]
    return rows[np.argsort(priorities, kind="stable")[:SAMPLE_ROW_COUNT]]


def _compute_distances(features: pd.DataFrame) -> np.ndarray:
    """Return `[row, row]` squared distances of standardised ranks, plus mismatched levels."""
    ordered = features.select_dtypes(["number", "datetime", "datetimetz"])
    ranks = ordered.rank(pct=True).fillna(0.5).to_numpy(float) * np.sqrt(12)
    levels = [pd.factorize(features[name])[0] for name in features if name not in ordered]
    distances = np.random.default_rng(0).uniform(0, 1e-6, (len(features),) * 2)  # breaks ties
    if ranks.size:
        distances += euclidean_distances(ranks, squared=True)
    if levels:
        codes = np.column_stack(levels)
        distances += len(levels) * cdist(codes, codes, "hamming")
    return distances


def _compute_residuals(
    distances: np.ndarray, outcomes: np.ndarray, excluded: np.ndarray
) -> np.ndarray:
    """Return the residuals of nearest-neighbour regression that uses no `excluded` pair."""
    masked = np.where(excluded, np.inf, distances)
    neighbors = np.argpartition(masked, NEIGHBOR_COUNT, axis=1)[:, :NEIGHBOR_COUNT]
    return outcomes - outcomes[neighbors].mean(axis=1)


def _compute_random_effect(codes: np.ndarray, values: np.ndarray) -> float:
    """Return the fraction of variance between codes that is not smooth in their order.

    Successive differences remove the trend of a measurement, such as an age (von Neumann 1941).
    """
    groups = pd.DataFrame(values).groupby(codes)
    is_repeated = np.bincount(codes) > 1
    sizes = np.bincount(codes)[is_repeated]
    means = groups.mean().to_numpy()[is_repeated]
    sampling_variances = groups.var().sum(axis=1).to_numpy()[is_repeated] / sizes
    squared_steps = np.square(np.diff(means, axis=0)).sum(axis=1)
    excess = squared_steps - sampling_variances[1:] - sampling_variances[:-1]
    weights = np.minimum(sizes[1:], sizes[:-1])
    return float(excess @ weights / (2 * len(codes) * values.var(axis=0, ddof=1).sum()))


def _compute_within_variance(codes: np.ndarray, values: np.ndarray) -> float:
    """Return the pooled variance within codes, summed over the columns of `values`."""
    means = pd.DataFrame(values).groupby(codes).mean().to_numpy()
    return float(np.square(values - means[codes]).sum() / max(len(codes) - len(means), 1))
