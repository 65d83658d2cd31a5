"""A study's rows, the metadata of their table, and their splits.

The test rows are held out first, and affect no choice. The other rows are cross-validated.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np
import pandas as pd

from neural_ensembles.preprocessing.scaling import MAX_MAGNITUDE
from neural_ensembles.preprocessing.splits import Splitter
from neural_ensembles.tables.values import to_label
from neural_ensembles.utils.seeds import make_rng
from neural_ensembles.utils.text import format_count, join_truncated, join_words

MIN_ROW_COUNT = 30
MAX_CLASS_COUNT = 100
MAX_INTEGER_CLASSES = 10  # a target with more distinct integers is inferred to be numeric
MAX_TAIL_FRACTION = 0.05  # of the rows, at the largest value of a count

UNUSED, TRAINING, SCORED = range(3)  # a row's role in a split
TEST_SPLIT = "test"
BY_PREFIX = "by:"  # of the key for each column of `by`
MIN_SPLIT_UNITS = 3  # groups or times in a training set, which the methods split twice more
MIN_MINORITY_ROWS = 100  # in a sample: of the second most frequent class, or of nonzero targets
MAX_SAMPLE_GROWTH = 10  # the factor by which a sample may grow to reach MIN_MINORITY_ROWS
TEST_DRAW_COUNT = 40  # of grouped test sets, of which the best stratified is kept
ENTITY_FOLD_COUNT = 4
MAX_ENTITY_TRAINING_ROWS = 20_000  # summed over folds; beyond it, no further fold is added
MAX_LISTED_ITEMS = 10  # columns, classes or rows that a sentence names


@dataclass(frozen=True)
class SpecialColumns:
    """The features that models treat specially. `time` is set only if the study is a forecast."""

    exposure: str | None = None
    time: str | None = None
    series: list[str] = field(default_factory=list)
    monotonic_cst: dict[str, int] = field(default_factory=dict)


@dataclass(frozen=True, eq=False)
class Targets:
    """Actual `values`, with the units of the cluster-robust variance. Each array is `[row]`."""

    values: np.ndarray
    clusters: np.ndarray
    weights: np.ndarray
    exposures: np.ndarray

    @classmethod
    def from_values(cls, values: np.ndarray) -> Targets:
        """Return independent rows of equal weight and exposure."""
        return cls(values, np.arange(len(values)), np.ones(len(values)), np.ones(len(values)))

    def __getitem__(self, rows: np.ndarray) -> Targets:
        return Targets(*(array[rows] for array in vars(self).values()))

    def apply_weights(self, values: np.ndarray) -> np.ndarray:
        """Linearise the weighted mean: the result has that mean, and gives its variance."""
        mean = np.average(values, weights=self.weights)
        return mean + (values - mean) * self.weights / self.weights.mean()


@dataclass(frozen=True, eq=False)
class Study:
    """The `features` that models read, and the `keys`, which they never read.

    `keys` has each row's `row` number in the file and its `target`. Where the study has them, it
    also has the `time`, `weight` and `exposure`, integer codes for the `class`, `group`, `series`
    and `entity`, and the label in each column of `by`. Duplicate rows form a `group` too.
    """

    features: pd.DataFrame
    keys: pd.DataFrame
    special: SpecialColumns = field(default_factory=SpecialColumns)

    def __len__(self) -> int:
        return len(self.keys)

    def __getitem__(self, rows: np.ndarray) -> Study:
        return replace(self, features=self.features.iloc[rows], keys=self.keys.iloc[rows])

    @cached_property
    def y(self) -> np.ndarray:
        return self.keys["target"].to_numpy()

    @property
    def is_classification(self) -> bool:
        return "class" in self.keys

    @cached_property
    def splitter(self) -> Splitter:
        return Splitter(len(self), *map(self.get_key, ("class", "group", "time")))

    @cached_property
    def targets(self) -> Targets:
        scales = self.keys.reindex(columns=["weight", "exposure"], fill_value=1.0)
        return Targets(self.y, self._assign_clusters(), *scales.to_numpy(float).T)

    def _assign_clusters(self) -> np.ndarray:
        """Return each row's cluster: its time span, its group, or itself."""
        times = self.get_key("time")
        if times is not None:
            steps = pd.factorize(times, sort=True)[0]
            span_count = int(np.sqrt(len(self)))
            return steps * span_count // (steps.max() + 1)
        groups = self.get_key("group")
        return np.arange(len(self)) if groups is None else groups

    def get_key(self, key: str) -> np.ndarray | None:
        return self.keys[key].to_numpy() if key in self.keys else None


def hash_series(features: pd.DataFrame, names: Sequence[str]) -> np.ndarray:
    """Return a key for each row's series, which is the same in any subset of rows."""
    return pd.util.hash_pandas_object(features[names].assign(_=0), index=False).to_numpy()


def build_target_keys(
    column: pd.Series, task: str | None, is_numeric: bool
) -> tuple[pd.DataFrame, str]:
    """Return the keys `row`, `target` and any `class`, and the reason for the task.

    `is_numeric` is whether `exposure` or `series` is set, which implies regression.
    """
    name = column.name
    if len(column) < MIN_ROW_COUNT:
        raise ValueError(
            f"Too few rows: {len(column)} have a value of {name!r}, and a study requires "
            f"{MIN_ROW_COUNT}."
        )
    if column.nunique() < 2:
        raise ValueError(f"target={name!r} is constant (always {to_label(column.iloc[0])!r}).")
    if column.dtype.kind == "M":
        raise ValueError(f"target={name!r} contains dates. Predict a number of days instead.")
    is_object = column.dtype == object and not isinstance(column.iloc[0], str | bool)
    if is_object or column.dtype.kind == "m":  # Parquet's decimals are objects
        column = convert_to_numbers(column)
    if column.dtype.kind == "f":
        is_too_large = column.abs() > MAX_MAGNITUDE
        check_cells(column, is_too_large, "is infinite or too large", "Correct or clear it")
    task, reason = (task, "as `task` says") if task else _infer_task(column)
    if is_numeric and task != "regression":
        task, reason = "regression", "as `exposure` or `series` is set"
    keys = pd.DataFrame({"row": column.index + 1}, column.index)
    if task == "regression":
        keys["target"] = convert_to_numbers(column)
    else:
        keys["target"] = _convert_to_classes(column)
        keys["class"] = pd.factorize(keys["target"], sort=True)[0]
    return keys, reason


def _infer_task(column: pd.Series) -> tuple[str, str]:
    """Return the task, and the reason for it as a clause."""
    count = column.nunique()
    if column.dtype.kind not in "iuf":
        return "classification", f"as the target holds {count} labels"
    is_discrete = count <= min(MAX_INTEGER_CLASSES, len(column) / 5) and (column % 1 == 0).all()
    if count == 2 or (is_discrete and not _is_event_count(column)):
        reason = f"as the target holds only {count} values; task=regression overrides this"
        return "classification", reason
    if is_discrete:
        return "regression", "as the target looks like a count; task=classification overrides this"
    return "regression", f"as the target holds {count:,} different numbers"


def _is_event_count(column: pd.Series) -> bool:
    """Test for integers from 0 with one mode, up to sampling error, and a thin upper tail."""
    counts = column.value_counts().sort_index()
    steps = np.diff(np.sqrt(counts.to_numpy(float)))  # each has a standard error of 0.7
    steps[: counts.argmax()] *= -1
    has_tail = counts.iloc[-1] < MAX_TAIL_FRACTION * len(column)
    return bool(column.min() == 0 and has_tail and steps.max() < 2)


def convert_to_numbers(column: pd.Series, advice: str = "Regression requires numbers") -> pd.Series:
    """Return finite floats. A duration is in seconds."""
    cells = column.dt.total_seconds() if column.dtype.kind == "m" else column.astype(object)
    numbers = pd.to_numeric(cells, errors="coerce").astype(float)
    check_cells(column, ~np.isfinite(numbers), "is not a number", advice)
    return numbers


def _convert_to_classes(column: pd.Series) -> pd.Series:
    """Keep integers and booleans, and convert any other label to a string."""
    class_count = column.nunique()
    if class_count > min(MAX_CLASS_COUNT, len(column) / 2):
        raise ValueError(
            f"target={column.name!r} has {class_count:,} classes in {len(column):,} rows. A study "
            f"supports at most {MAX_CLASS_COUNT}, with two rows each on average. Is it an "
            "identifier or a number?"
        )
    if column.dtype.kind == "b":
        return column.astype(bool)
    if column.dtype.kind in "iuf" and (column % 1 == 0).all():
        return column.astype("int64")
    return column.astype(object).map(to_label).astype(str)


def check_cells(column: pd.Series, is_invalid: pd.Series, problem: str, advice: str) -> None:
    if is_invalid.any():
        row = is_invalid.idxmax()
        value = f" ({to_label(column[row])!r})" if pd.notna(column[row]) else ""
        raise ValueError(
            f"Column {column.name!r} {problem} in data row {row + 1}{value}; {is_invalid.sum()} of "
            f"{len(column)} rows are affected. {advice}."
        )


@dataclass(frozen=True, eq=False)
class TableMetadata:
    """How a table was read.

    `columns` has each column's `kind`, `detail` and count of `missing` values. `outliers` has the
    `row` and `target` of each outlier; those rows are kept. `entity` names a column that identifies
    repeated entities.
    """

    file_name: str
    target: str
    task: str
    task_reason: str
    row_count: int
    missing_target_count: int
    zero_weight_count: int
    duplicate_count: int
    rare_classes: dict[str, int]
    group: str | None
    time: str | None
    weight: str | None
    special: SpecialColumns
    entity: str | None
    entity_count: int
    columns: pd.DataFrame
    outliers: pd.DataFrame
    reading_warnings: list[str]


def describe_table(metadata: TableMetadata) -> Iterator[str]:
    """Yield the sentences that tell the user how the table was read."""
    is_ignored = metadata.columns["kind"] == "ignored"
    yield (
        f"Predicting {metadata.target!r} from {format_count((~is_ignored).sum(), 'column')} and "
        f"{format_count(metadata.row_count, 'row')} of {metadata.file_name}."
    )
    yield f"The task is {metadata.task}, {metadata.task_reason}."
    yield from metadata.reading_warnings
    if metadata.missing_target_count:
        yield f"Left out: {format_count(metadata.missing_target_count, 'row')} without a target."
    if metadata.zero_weight_count:
        rows = format_count(metadata.zero_weight_count, "row")
        yield f"Left out: {rows} with an exposure or a weight of 0."
    for reason, columns in metadata.columns[is_ignored].groupby("detail", sort=False):
        names = join_truncated(map(repr, columns["column"]), MAX_LISTED_ITEMS)
        yield f"Left out ({reason}): {names}."
    if metadata.group:
        yield f"Every split keeps the rows of one {metadata.group!r} together."
    if metadata.time:
        yield f"Every split trains on rows that come earlier by {metadata.time!r} than it scores."
    if series := metadata.special.series:
        yield f"Each {join_words(map(repr, series))} is a time series with a level of its own."
    if exposure := metadata.special.exposure:
        yield f"Each prediction is proportional to {exposure!r}."
    output = "prediction" if metadata.task == "regression" else "positive class's probability"
    for name, sign in metadata.special.monotonic_cst.items():
        yield f"A higher {name!r} never {'lowers' if sign > 0 else 'raises'} the {output}."
    if metadata.weight:
        yield f"{metadata.weight!r} weights the training and the mean errors, but no count of rows."
    if counts := metadata.rare_classes:
        classes = [f"{label!r} ({format_count(count, 'row')})" for label, count in counts.items()]
        names = join_truncated(classes, MAX_LISTED_ITEMS)
        yield f"Rare classes are kept, but will seldom be predicted well: {names}."
    if metadata.duplicate_count:
        duplicates = format_count(metadata.duplicate_count, "row")
        yield f"Copies of another row, which share its split: {duplicates}."


@dataclass(frozen=True, eq=False)
class Fold:
    """The indices of the `training` rows and of the `scored` rows."""

    training: np.ndarray
    scored: np.ndarray
    repeat: int = 0
    index: int = 0


def plan_splits(
    study: Study, *, test_share: float, folds: int, repeats: int | None, rows: int, seed: int
) -> pd.DataFrame:
    """Return each row's role, in one column for the test split and one for each "repeat/fold".

    The keywords are the settings of `study`. Cross-validation uses a sample of about `rows` rows.
    """
    is_test = _draw_test_rows(study, test_share, make_rng(seed, "test"))
    roles = {TEST_SPLIT: np.where(is_test, SCORED, TRAINING)}
    training = np.flatnonzero(~is_test)
    sample = training[_draw_sample(study[training], rows, make_rng(seed, "sample"))]
    is_ordered = "time" in study.keys  # then every repeat would be the same split
    for repeat in range(1 if is_ordered else repeats or 1):
        for index, masks in enumerate(_make_fold_masks(study[sample], folds, seed, repeat)):
            role = np.full(len(study), UNUSED)
            role[sample] = np.select(masks, [TRAINING, SCORED], UNUSED)
            roles[f"{repeat}/{index}"] = role
    return pd.DataFrame(roles, dtype=np.int8)


def get_test_fold(roles: pd.DataFrame) -> Fold:
    return _get_fold(roles[TEST_SPLIT])


def list_comparison_folds(roles: pd.DataFrame) -> list[Fold]:
    names = roles.columns.drop(TEST_SPLIT)
    return [_get_fold(roles[name], *map(int, name.split("/"))) for name in names]


def make_entity_folds(study: Study, test_fold: Fold, seed: int) -> list[Fold]:
    """Return folds that hold out whole entities. None of them trains on a test row."""
    if "entity" not in study.keys:
        return []
    splitter = Splitter(len(study), study.get_key("class"), study.get_key("entity"))
    parts = splitter.partition_rows([1.0] * ENTITY_FOLD_COUNT, make_rng(seed, "entities"))
    scorable = test_fold.scored if "time" in study.keys else np.arange(len(study))
    folds: list[Fold] = []
    for index in range(ENTITY_FOLD_COUNT):
        training = test_fold.training[parts[test_fold.training] != index]
        scored = scorable[parts[scorable] == index]
        is_within_budget = sum(len(fold.training) for fold in folds) < MAX_ENTITY_TRAINING_ROWS
        if is_within_budget and len(scored) and not _find_split_error(study[training]):
            folds.append(Fold(training, scored, index=index))
    return folds


def _get_fold(role: pd.Series, repeat: int = 0, index: int = 0) -> Fold:
    return Fold(np.flatnonzero(role == TRAINING), np.flatnonzero(role == SCORED), repeat, index)


def _draw_test_rows(study: Study, fraction: float, rng: np.random.Generator) -> np.ndarray:
    """Return the mask of the test rows. A group can mix classes, so groups are rerandomised."""
    splitter = study.splitter
    if splitter.classes is None or splitter.groups is None:
        return splitter.draw_holdout(fraction, rng)
    classes = splitter.classes

    def compute_imbalance(mask: np.ndarray) -> float:
        return np.square(np.bincount(classes, mask) / np.bincount(classes) - fraction).sum()

    masks = (splitter.draw_holdout(fraction, rng) for _ in range(TEST_DRAW_COUNT))
    return min(masks, key=compute_imbalance)


def _draw_sample(study: Study, size: int, rng: np.random.Generator) -> np.ndarray:
    """Return the mask of a stratified sample of about `size` rows, across all groups and times.

    A forecast needs unbroken histories, so it takes whole series, and of those the latest rows.
    """
    if (series := study.get_key("series")) is not None:
        codes = pd.factorize(series)[0]
        series_count = codes.max() + 1
        mask = rng.permutation(series_count)[codes] < series_count * size / len(study)
        ages = study.keys["time"].where(mask).rank(method="min", ascending=False).to_numpy()
        return ages <= MAX_SAMPLE_GROWTH * size
    labels = study.keys["class"] if study.is_classification else study.keys["target"] != 0
    if labels.nunique() > 1 and (study.is_classification or labels.mean() < 0.5):
        minority_fraction = labels.value_counts(normalize=True).iloc[1]
        size = int(np.clip(MIN_MINORITY_ROWS / minority_fraction, size, MAX_SAMPLE_GROWTH * size))
    if len(study) <= size:
        return np.ones(len(study), bool)
    return Splitter(len(study), study.get_key("class")).draw_holdout(size / len(study), rng)


def _make_fold_masks(
    study: Study, max_fold_count: int, seed: int, repeat: int
) -> list[tuple[np.ndarray, np.ndarray]]:
    """Return the training and scored masks of as many folds as have valid training sets."""
    if not (error := _find_split_error(study)):
        for fold_count in range(max_fold_count, 1, -1):
            rng = make_rng(seed, "folds", repeat)
            training, scored = study.splitter.make_fold_masks(fold_count, rng)
            if not (error := max(_find_split_error(study[mask]) for mask in training)):
                return list(zip(training, scored, strict=True))
    raise ValueError(f"The table cannot be split for cross-validation: {error}.")


def _find_split_error(training: Study) -> str:
    """Return why no model can be trained on these rows, or an empty string."""
    for key in ("group", "time"):
        if key in training.keys and training.keys[key].nunique() < MIN_SPLIT_UNITS:
            return (
                f"the {key} column has too few distinct values. Every training set needs "
                f"{MIN_SPLIT_UNITS}, in addition to those that are held out"
            )
    if training.is_classification and training.keys["class"].nunique() < 2:
        return (
            f"a training set would contain only the class {str(training.y[0])!r}. The other "
            "classes need more rows, across any groups or times"
        )
    return ""
