"""Validate the parameters of an estimator and the arguments of `fit`, and encode the target."""

import warnings
from collections.abc import Hashable
from dataclasses import dataclass, replace
from numbers import Integral, Real
from typing import Any, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from scipy.sparse import issparse
from sklearn.utils import check_array, column_or_1d, indexable

from neural_ensembles.networks.losses import CrossEntropy, Loss
from neural_ensembles.preprocessing.drift import clip_outliers
from neural_ensembles.preprocessing.preprocessor import ColumnValues, Table
from neural_ensembles.preprocessing.splits import Splitter, group_duplicate_rows
from neural_ensembles.utils.text import check_known_names
from neural_ensembles.utils.threads import WARNING_FILTERS_LOCK

type TableLike = Any  # any X that an external estimator accepts, such as a list of texts

MAX_CLASS_COUNT = 1000


def is_count(value: object, minimum: int = 1) -> bool:
    return isinstance(value, Integral) and int(value) >= minimum


def is_in_range(value: object, low: float, high: float) -> bool:
    return isinstance(value, Real) and low <= float(value) <= high


def is_valid_lambda(value: object) -> bool:
    return is_in_range(value, -1e6, 1)


@dataclass(frozen=True, eq=False)
class Dataset:
    """The validated arguments of `fit`, before preprocessing."""

    table: TableLike
    y: np.ndarray
    weights: np.ndarray
    splitter: Splitter
    source: Dataset | None = None  # the same rows, before their conversion to rates
    unencoded_columns: frozenset[str] = frozenset()  # these get no target encoding
    allows_levels: bool = True  # if False, a time column is an input like any other

    @classmethod
    def from_arguments(
        cls,
        X: TableLike,
        y: ArrayLike,
        weights: ArrayLike | None = None,
        groups: ArrayLike | None = None,
        times: ArrayLike | None = None,
    ) -> Self:
        _warn_of_permuted_indexes(X, y=y, sample_weight=weights, groups=groups, times=times)
        row_count, y = count_rows(X), _validate_target(y)
        if len(y) != row_count:
            raise ValueError(f"X has {row_count} rows, but y has {len(y)}.")
        weights = np.ones(row_count) if weights is None else np.array(np.asarray(weights), float)
        if weights.shape != (row_count,) or not _are_valid_weights(weights):
            raise ValueError(f"sample_weight must be {row_count} finite numbers, none negative.")
        groups = None if groups is None else np.asarray(groups)
        splitter = Splitter(row_count, None, groups, None if times is None else _parse_times(times))
        return cls(indexable(X)[0], y, _normalize_weights(weights), splitter)

    def __len__(self) -> int:
        return len(self.y)

    def __getitem__(self, mask: np.ndarray) -> Dataset:
        table = take_rows(self.table, np.flatnonzero(mask))
        splitter, source = self.splitter.select_rows(mask), self.source and self.source[mask]
        y, weights = self.y[mask], self.weights[mask]
        return replace(self, table=table, y=y, weights=weights, splitter=splitter, source=source)

    @property
    def original(self) -> Dataset:
        return self.source or self

    def scale_weights(self, factors: np.ndarray | float) -> Dataset:
        """Multiply the weights by `factors`, normalize to mean 1, and drop rows of weight 0."""
        scaled = replace(self, weights=_normalize_weights(self.weights * factors))
        return scaled if scaled.weights.all() else scaled[scaled.weights > 0]

    def merge_duplicates(self, values: ColumnValues) -> Dataset:
        """Replace duplicates by their first row and total weight, so none leaks into a holdout.

        `values` are the parsed columns. Rows of different groups are independent, and not merged.
        """
        columns = list(values.values())
        if self.splitter.groups is not None:
            columns.append(self.splitter.groups)
        groups = group_duplicate_rows(columns, self.y)
        if groups is None:
            return self
        keys = groups * len(self) + pd.factorize(self.y)[0]
        _, first_indices, inverse = np.unique(keys, return_index=True, return_inverse=True)
        weights = np.zeros(len(self))
        weights[first_indices] = np.bincount(inverse, self.weights)
        merged = replace(self, weights=weights)[weights > 0].scale_weights(1.0)
        return merged if merged.splitter.unit_count > 1 else self


@dataclass(frozen=True)
class RegressionTarget:
    """The standardization of a numeric target. A constant target has `scale` 0."""

    center: float
    scale: float
    loss: Loss
    lower_bound: float  # 0 if the target is never negative

    labels = None

    @classmethod
    def from_dataset(cls, dataset: Dataset, loss: Loss) -> Self:
        has_weight = dataset.weights > 0
        y, weights = validate_numeric_target(dataset.y)[has_weight], dataset.weights[has_weight]
        loss.check_target(y)
        lower_bound = 0.0 if y.min() >= 0 else -np.inf
        if not loss.estimates_mean:  # a quantile is robust to outliers, so its scale must be too
            y = clip_outliers(y)
        magnitude = float(np.abs(y).max()) or 1.0  # unscaled squares could overflow or underflow
        mean = float(np.average(y / magnitude, weights=weights))
        std = float(np.average((y / magnitude - mean) ** 2, weights=weights)) ** 0.5
        return cls(*loss.get_target_scaling(mean * magnitude, std * magnitude), loss, lower_bound)

    def multiply_scale(self, factor: float) -> Self:
        return replace(self, scale=self.scale * factor)

    def standardize_values(self, values: np.ndarray) -> np.ndarray:
        return (values - self.center) / (self.scale or 1)

    def encode_targets(self, y: np.ndarray) -> tuple[np.ndarray, None]:
        """Return the networks' targets, `[row, output]`, and the class indices, if any."""
        return self.standardize_values(validate_numeric_target(y))[:, None].astype(np.float32), None

    def get_class_weights(self, y: np.ndarray) -> float:
        return 1.0


@dataclass(frozen=True, eq=False)
class ClassificationTarget:
    """The one-hot encoding of class `labels`, and the weight of each class."""

    labels: np.ndarray
    weights: np.ndarray

    center = 0.0
    scale = 1.0
    lower_bound = 0.0
    loss = CrossEntropy()

    @classmethod
    def from_dataset(cls, dataset: Dataset, class_weight: object, pool_classes: list) -> Self:
        labels = _find_classes(dataset.y, pool_classes)
        totals = np.bincount(encode_labels(dataset.y, labels), dataset.weights, len(labels))
        weights = _compute_class_weights(class_weight, labels, totals)
        if (len(labels) if pool_classes else np.count_nonzero(totals * weights)) < 2:
            raise ValueError("y has only one class with nonzero weight, but at least 2 are needed.")
        return cls(labels, weights)

    def multiply_scale(self, factor: float) -> Self:
        return self

    def standardize_values(self, values: np.ndarray) -> np.ndarray:
        return values

    def encode_targets(self, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        codes = encode_labels(y, self.labels)
        return np.eye(len(self.labels), dtype=bool)[codes], codes

    def get_class_weights(self, y: np.ndarray) -> np.ndarray:
        return self.weights[encode_labels(y, self.labels)]


type Target = RegressionTarget | ClassificationTarget


def as_table(X: TableLike) -> Table:
    """Return a DataFrame unchanged, and convert any other input to a 2-D array."""
    if hasattr(X, "to_pandas"):  # Arrow and Polars tables keep their column names and types
        X = X.to_pandas()
    if isinstance(X, pd.DataFrame):
        return X
    if type(X) is np.ndarray and X.ndim == 2 and X.size and X.dtype.kind != "c":
        return X
    if not issparse(X) and np.asarray(X).dtype.kind in "US":
        X = np.asarray(X, object)  # otherwise the numbers in mixed rows become strings
    return check_array(X, dtype=None, ensure_all_finite=False)


def count_rows(table: TableLike) -> int:
    return table.shape[0] if hasattr(table, "shape") else len(table)


def take_rows(table: TableLike, indices: np.ndarray) -> TableLike:
    if isinstance(table, list | tuple):
        return [table[index] for index in indices]
    return (table.iloc if hasattr(table, "iloc") else table)[indices]


def encode_labels(values: ArrayLike, labels: np.ndarray) -> np.ndarray:
    """Return the index in `labels` of each of `values`."""
    codes, uniques = pd.factorize(np.asarray(values), use_na_sentinel=False)
    indices = {label: index for index, label in enumerate(labels)}
    if unknown := [label for label in uniques if label not in indices]:
        raise ValueError(f"The class {unknown[0]!r} is not among those of y: {labels}.")
    return np.array([indices[label] for label in uniques], np.intp)[codes]


def parse_constraints(setting: dict | ArrayLike | None, table: Table) -> dict[str, int]:
    """Return the nonzero signs of the parameter `monotonic_cst`, by column name."""
    if setting is None:
        return {}
    names = [str(name) for name in getattr(table, "columns", range(table.shape[1]))]
    if isinstance(setting, dict):
        signs = {str(name): sign for name, sign in setting.items()}
    elif isinstance(setting, list | tuple | np.ndarray) and len(setting) == len(names):
        signs = dict(zip(names, setting, strict=True))
    else:
        raise ValueError(
            f"monotonic_cst must be a dict by column name, or a list of {len(names)} signs, "
            f"not {setting!r}."
        )
    check_known_names(signs, names, "monotonic_cst names {!r}, which is not a column of X.")
    for name, sign in signs.items():
        if not (isinstance(sign, Real) and sign in (-1, 0, 1)):
            raise ValueError(f"monotonic_cst[{name!r}] must be -1, 0 or 1, not {sign!r}.")
    return {name: int(sign) for name, sign in signs.items() if sign}


def validate_numeric_target(y: np.ndarray) -> np.ndarray:
    if y.dtype.kind in "mM":
        raise ValueError("y holds dates or durations: convert it to numbers, such as days.")
    try:
        with WARNING_FILTERS_LOCK:
            return check_array(y, dtype=float, ensure_2d=False, input_name="y")
    except (TypeError, ValueError) as error:
        raise ValueError(f"A regressor's y must be finite numbers: {error}") from error


def _warn_of_permuted_indexes(X: object, **arguments: object) -> None:
    if not isinstance(X, pd.DataFrame | pd.Series):
        return
    for name, values in arguments.items():
        if not isinstance(values, pd.DataFrame | pd.Series) or values.index.equals(X.index):
            continue
        if len(values) == len(X) and set(values.index) == set(X.index):
            warnings.warn(
                f"The index of {name} is a permutation of the index of X, but rows are matched by "
                f"position. Pass {name}.loc[X.index] to match them by index, or "
                f"{name}.to_numpy() to confirm the order.",
                stacklevel=4,
            )


def _are_valid_weights(weights: np.ndarray) -> bool:
    return bool((np.isfinite(weights) & (weights >= 0)).all())


def _normalize_weights(weights: np.ndarray) -> np.ndarray:
    if not weights.any():
        raise ValueError("X has no rows, or their weights are all zero.")
    weights = weights / weights.max()  # otherwise their sum could overflow
    return weights / weights.mean()


def _validate_target(y: ArrayLike | None) -> np.ndarray:
    if y is None:
        raise ValueError("fit requires y to be passed, but the target y is None.")
    values = np.asarray(y)
    if values.dtype.kind == "T" or (values.dtype.kind == "U" and not isinstance(y, np.ndarray)):
        values = np.asarray(y, object)  # otherwise a NaN in a list becomes the class "nan"
    if values.ndim != 1:
        values = column_or_1d(values, warn=True)
    if missing_count := pd.isna(values).sum():
        raise ValueError(f"y is missing (NaN) in {missing_count} rows: drop them.")
    return values


def _parse_times(times: ArrayLike) -> np.ndarray:
    """Parse ISO 8601 strings, which would otherwise sort lexicographically."""
    values = np.asarray(times)
    if values.ndim != 1 or pd.api.types.infer_dtype(values) != "string":
        return values
    try:
        return pd.to_datetime(values, format="ISO8601", utc=True).tz_localize(None).to_numpy()
    except ValueError as error:
        raise ValueError("times must be numbers, dates, or text such as 2024-01-31.") from error


def _find_classes(y: np.ndarray, pool_classes: list[Hashable]) -> np.ndarray:
    """Return the sorted union of the labels of `y` and those of a fitted pool."""
    labels = np.asarray(pd.factorize(y)[1], y.dtype)
    if y.dtype.kind in "fc":
        with WARNING_FILTERS_LOCK:
            check_array(labels[:, None], input_name="y")
        if len(fractions := labels[labels != labels.round()]):
            raise ValueError(
                f"Unknown label type: continuous. y holds {fractions[0]}; use a regressor, "
                "or convert the classes to strings."
            )
    if len(labels) > MAX_CLASS_COUNT:
        raise ValueError(f"y has more than {MAX_CLASS_COUNT} classes. Is it numeric, or an id?")
    if labels.dtype == object:
        _check_label_types(labels)
    present = set(labels)
    if absent := [label for label in pool_classes if label not in present]:
        if unknown := present - set(pool_classes):
            raise ValueError(
                f"pool has the class {absent[0]!r}, which y lacks, but not y's class "
                f"{unknown.pop()!r}. Use the same labels for both, or drop that class's rows."
            )
        labels = np.append(labels, np.array(absent, object if y.dtype == object else None))
    try:
        return np.sort(labels)
    except TypeError:  # the labels have mixed types, or an unordered type
        return labels[np.argsort([str(label) for label in labels], kind="stable")]


def _check_label_types(labels: np.ndarray) -> None:
    """Reject a class that occurs both as a string and as another type, such as "1" and 1."""
    non_strings = [label for label in labels if not isinstance(label, str)]
    by_text = {str(label).removesuffix(".0"): label for label in non_strings}
    for label in labels:
        if isinstance(label, str) and (text := label.strip().removesuffix(".0")) in by_text:
            raise ValueError(
                f"y mixes types: it holds both {by_text[text]!r} and {label!r}. "
                "Convert y to one type, for example with y.astype(str)."
            )


def _compute_class_weights(setting: object, labels: np.ndarray, totals: np.ndarray) -> np.ndarray:
    """Evaluate the parameter `class_weight`, given each class's total sample weight."""
    if setting is None:
        return np.ones(len(labels))
    if isinstance(setting, str) and setting == "balanced":
        return totals.mean() / np.where(totals, totals, totals.mean())
    if not isinstance(setting, dict):
        raise ValueError(f"class_weight must be None, 'balanced' or a dict, not {setting!r}.")
    # A fold may lack a rare class. But if a class also has no key, an unknown key is a typo.
    if (unknown := set(setting) - set(labels)) and set(labels) - set(setting):
        raise ValueError(f"class_weight names {unknown}, but y has {labels}.")
    weights = np.array([setting.get(label, 1) for label in labels], float)
    if not _are_valid_weights(weights):
        raise ValueError(f"class_weight must be finite and not negative, not {setting!r}.")
    return weights
