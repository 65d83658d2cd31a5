"""Explain predictions by interventional Shapley values.

Matrices here are `[column, row]`. A coalition is evaluated on a row whose other columns are taken
from a background row. All rows use the same coalitions, so their results are independent.
"""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, replace
from functools import partial
from typing import Self

import numpy as np
import pandas as pd
from numpy.random import Generator
from numpy.typing import ArrayLike
from scipy import sparse
from scipy.special import comb, ndtri
from sklearn.base import BaseEstimator, is_classifier

from neural_ensembles.encoding.encoder import ENCODED_STD, TextEncoding
from neural_ensembles.estimators.base import get_network_model
from neural_ensembles.estimators.model import Model
from neural_ensembles.estimators.training_data import compute_midpoints, make_synthetic_rows
from neural_ensembles.estimators.validation import as_table, is_count
from neural_ensembles.preprocessing.columns import CategoryColumn
from neural_ensembles.preprocessing.preprocessor import ColumnValues, Table
from neural_ensembles.preprocessing.scaling import subsample_indices
from neural_ensembles.utils.threads import map_threads

type Predictor = Callable[[np.ndarray], np.ndarray]  # from [column, row] to [row]

DEFAULT_EVALUATIONS = 2048
BACKGROUND_BUDGET_RATIO = (
    8  # of the evaluations of all synthetic rows to those of one explained row
)
MIN_BACKGROUND_ROWS, MAX_BACKGROUND_ROWS = 4, 1000
MAX_BATCH_CELLS = 2**18  # of the matrix in one call of a predictor
FORMAT_1_BACKGROUND_ROWS = 64


def explain(
    model: BaseEstimator,
    X: ArrayLike,
    *,
    label: Hashable | None = None,
    background: ArrayLike | None = None,
    evaluations: int = DEFAULT_EVALUATIONS,
) -> pd.DataFrame:
    """Return each column's contribution to each row's prediction: its Shapley value.

    A row of the result sums to its prediction minus the baseline, `result.attrs["usual"]`: the mean
    prediction of the rows in `background`, or by default of the training rows.

    For a classifier the prediction is the probability of the class `label`. By default that is the
    model's `pos_label`, or the second of two classes. Otherwise it is each row's most probable
    class, and `attrs["usual"]` is a dict with the baseline of every class.

    `evaluations` is the approximate number of predictions for each row. The values are exact if it
    reaches background rows × 2 ** columns, and otherwise are estimates with exact sums.
    """
    fitted = get_network_model(model, "explained")
    if not is_count(evaluations):
        raise ValueError(f"evaluations must be an integer of at least 1, not {evaluations!r}.")
    output = _select_output(model, label)
    table = as_table(X)
    values, reference = (
        _read_values(fitted, table),
        _get_background(fitted, background, evaluations),
    )
    values = {name: np.concatenate([values[name], reference[name]]) for name in values}
    mean_prediction = fitted.mean_prediction if background is None else None
    predict = _make_predictor(fitted, values, None if mean_prediction is None else len(table))
    columns = [np.arange(len(v)) if v.dtype == object else v for v in values.values()]
    rows, background_rows = np.hsplit(np.array(columns, float), [len(table)])
    background_mean = predict(background_rows).mean(axis=0)
    baseline = background_mean if mean_prediction is None else mean_prediction

    outputs = predict(rows).argmax(axis=1) if output is None else np.full(len(table), output)
    contributions = np.zeros(rows.shape)
    for k in np.unique(outputs):
        mask, predictor = outputs == k, partial(predict, output=k)
        shapley = compute_shapley_values(predictor, rows[:, mask], background_rows, evaluations)
        # A synthetic background's mean is biased mostly by the most influential columns.
        if bias := baseline[k] - background_mean[k]:
            shapley -= bias * _compute_variance_fractions(predictor, background_rows)
        contributions[:, mask] = shapley
    result = _align_with_table(pd.DataFrame(contributions.T, columns=list(values)), fitted, table)
    result.attrs = _describe_baseline(model, output, baseline)
    return result


def compute_shapley_values(
    predict: Predictor, rows: np.ndarray, background: np.ndarray, evaluations: int
) -> np.ndarray:
    """Return `[column, row]`: values that sum to a row's prediction minus the background's mean.

    If the budget of `evaluations` per row cannot cover every background row, those are grouped,
    with one anchor each: every row is compared with the anchor, and so, once, is its group.
    Subtracting the two keeps the sum exact, and also the value of any purely additive column.
    """
    column_count, background_count = background.shape
    rng = np.random.default_rng(0)
    is_exact = background_count * 2**column_count <= int(evaluations)
    pair_count = max(int(evaluations) // (2 * (column_count + 1)), 1)
    anchor_count = background_count if is_exact else min(pair_count, background_count)
    total = np.zeros(rows.shape)
    for group in np.array_split(rng.permutation(background_count), anchor_count):
        if is_exact:
            coalitions = Coalitions.from_all_subsets(column_count)
        else:
            coalitions = Coalitions.from_permutations(column_count, pair_count // anchor_count, rng)
        anchor, others = background[:, group[0]], background[:, group[1:]]
        values = coalitions.compute_contributions(predict, np.hstack([rows, others]), anchor)
        row_values, group_values = np.hsplit(values, [rows.shape[1]])
        total += len(group) * row_values - group_values.sum(axis=1, keepdims=True)
    return total / background_count


@dataclass(frozen=True, eq=False)
class Coalitions:
    masks: np.ndarray  # [column, coalition]: True where the explained row's value is used
    weights: sparse.csr_array  # [column, coalition]: from predictions to Shapley values

    @classmethod
    def from_all_subsets(cls, column_count: int) -> Self:
        """Enumerate the terms of the exact Shapley formula."""
        masks = (np.arange(2**column_count) >> np.arange(column_count)[:, None]) % 2 == 1
        other_counts = masks.sum(axis=0) - masks
        weights = np.where(masks, 1, -1) / (column_count * comb(column_count - 1, other_counts))
        return cls(masks, sparse.csr_array(weights))

    @classmethod
    def from_permutations(cls, column_count: int, pair_count: int, rng: Generator) -> Self:
        """Sample antithetic permutations. One pair is exact if all interactions are pairwise."""
        ranks = rng.permuted(np.tile(np.arange(column_count), (pair_count, 1)), axis=1)
        ranks = np.concatenate([ranks, column_count - 1 - ranks]).T  # [column, permutation]
        masks = (ranks[:, :, None] < np.arange(column_count + 1)).reshape(column_count, -1)
        # A column's marginal contribution is the difference between two consecutive coalitions.
        before = (ranks + np.arange(2 * pair_count) * (column_count + 1)).ravel()
        columns = np.repeat(np.arange(column_count), 2 * pair_count)
        weights = np.full(len(before), 1 / (2 * pair_count))
        after = sparse.csr_array((weights, (columns, before + 1)), masks.shape)
        return cls(masks, after - sparse.csr_array((weights, (columns, before)), masks.shape))

    def compute_contributions(
        self, predict: Predictor, rows: np.ndarray, anchor: np.ndarray
    ) -> np.ndarray:
        """Attribute to the columns the difference in prediction between each row and `anchor`."""
        column_count, coalition_count = self.masks.shape
        row_step = max(MAX_BATCH_CELLS // self.masks.size, 1)
        coalition_step = max(MAX_BATCH_CELLS // column_count, 1)

        def process_batch(row_start: int) -> np.ndarray:
            batch, predictions = rows[:, None, row_start : row_start + row_step], []
            for start in range(0, coalition_count, coalition_step):
                masks = self.masks[:, start : start + coalition_step, None]
                inputs = np.where(masks, batch, anchor[:, None, None])
                predicted = predict(inputs.reshape(column_count, -1))
                predictions.append(predicted.reshape(inputs.shape[1:]))
            return self.weights @ np.concatenate(predictions)

        return np.hstack(map_threads(process_batch, range(0, rows.shape[1], row_step)))


def _compute_variance_fractions(predict: Predictor, background: np.ndarray) -> np.ndarray:
    """Return `[column, 1]`: each column's fraction of the variance of the Shapley values."""
    variances = compute_shapley_values(predict, background, background, 1).var(1, keepdims=True)
    variances += np.finfo(float).tiny  # gives equal fractions for a constant function
    return variances / variances.sum()


def _make_predictor(model: Model, values: ColumnValues, synthetic_start: int | None) -> Callable:
    """Return `model` as a function of a float matrix, in which a text is its index in `values`.

    Each text is thus tokenized only once. The rows from `synthetic_start` on have no text, and get
    normal quantiles with the mean and standard deviation of the training rows' scores.
    """

    def cache_scores(encoding: TextEncoding, standardization: np.ndarray) -> Callable:
        scores = encoding(values)
        if synthetic_start is not None:
            _, _, means, factors = standardization
            stds = ENCODED_STD / np.where(factors > 0, factors, np.inf)
            quantiles = ndtri(compute_midpoints(len(scores) - synthetic_start))[:, None]
            rng = np.random.default_rng(0)
            scores[synthetic_start:] = rng.permuted(quantiles * stds + means, axis=0)
        return lambda indices: scores[indices[encoding.column]]

    if model.encoder:
        encodings: tuple = tuple(
            cache_scores(encoding, statistics) if isinstance(encoding, TextEncoding) else encoding
            for encoding, statistics in model.encoder.iter_standardizations()
        )
        model = replace(model, encoder=replace(model.encoder, encodings=encodings))
    kinds = model.preprocessor.kinds

    def predict(matrix: np.ndarray, output: int | slice = slice(None)) -> np.ndarray:
        columns = {
            name: column.astype(np.intp) if kinds[name] in ("category", "text") else column
            for name, column in zip(values, matrix, strict=True)
        }
        return model.predict_values(columns)[:, output]

    return predict


def _select_output(model: BaseEstimator, label: Hashable | None) -> int | None:
    """Return the index of the output to explain, or None for each row's most probable class."""
    if not is_classifier(model):
        if label is not None:
            raise ValueError(f"label={label!r} requires a classifier, but model is a regressor.")
        return 0
    if label is None:
        return model.get_positive_index()
    classes = list(model.classes_)
    if label not in classes:
        raise ValueError(f"label must be one of {model.classes_.tolist()}, not {label!r}.")
    return classes.index(label)


def _read_values(model: Model, table: Table) -> ColumnValues:
    """Parse `table`, with the same errors and warnings as `predict`."""
    values = model.preprocessor.read_values(table)
    model.preprocessor.transform(table, values=values, warn=True)
    return values


def _get_background(model: Model, background: ArrayLike | None, evaluations: int) -> ColumnValues:
    """Return a subsample of `background`, or else the model's synthetic rows, with empty texts."""
    if background is not None:
        if not len(table := as_table(background)):
            raise ValueError("background needs at least one row.")
        rows = subsample_indices(len(table), MAX_BACKGROUND_ROWS)
        return {name: column[rows] for name, column in _read_values(model, table).items()}
    if model.background is None:
        return _reconstruct_background(model)
    kinds = model.preprocessor.kinds
    names = [name for name in kinds if kinds[name] not in ("text", "ignored")]
    synthetic, row_count = model.background, model.background.shape[1]
    # A background row costs time quadratic in the column count, so a wide table gets fewer.
    budget = BACKGROUND_BUDGET_RATIO * max(evaluations, DEFAULT_EVALUATIONS)
    max_row_count = max(budget // (2 * (len(names) + 1)), MIN_BACKGROUND_ROWS)
    if row_count > max_row_count and model.mean_prediction is not None:
        values = dict(zip(names, synthetic, strict=True))
        synthetic = make_synthetic_rows(values, kinds, row_count / max_row_count)
    empty = np.full(synthetic.shape[1], "", object)
    texts = {name: empty for name in kinds if kinds[name] == "text"}
    return texts | dict(zip(names, synthetic, strict=True))


def _reconstruct_background(model: Model) -> ColumnValues:
    """Derive rows from the bins and level counts of a format 1 model, which has no background."""
    columns, probabilities = model.preprocessor.columns, compute_midpoints(FORMAT_1_BACKGROUND_ROWS)
    names = [column.name for column in model.preprocessor.numeric_columns]
    medians, centers, factors = model.preprocessor.scaling_coefficients
    values = {name: np.full(len(probabilities), medians[j]) for j, name in enumerate(names)}
    for bins in model.ensemble.networks.architecture.embeddings.numeric:
        # A bin's mean activation approximates the fraction of rows above its midpoint.
        midpoints = (0.5 - np.array(bins.shifts)) / bins.slopes
        quantiles = np.interp(probabilities, 1 - np.array(bins.means), midpoints)
        unclipped = quantiles / np.sqrt(np.maximum(1 - quantiles**2 / 9, 1e-6))  # undo soft_clip
        values[names[bins.column]] = centers[bins.column] + unclipped / factors[bins.column]
    for column in columns:
        if isinstance(column, CategoryColumn):
            cdf = np.cumsum(column.counts) / sum(column.counts)
            values[column.name] = np.searchsorted(cdf, probabilities)
    rng = np.random.default_rng(0)
    return {name: rng.permutation(column) for name, column in values.items()}


def _align_with_table(contributions: pd.DataFrame, model: Model, table: Table) -> pd.DataFrame:
    """Add zeros for the ignored columns, and apply the index and column labels of `table`."""
    names = [column.name for column in model.preprocessor.columns]
    result = contributions.reindex(columns=names, fill_value=0.0)
    if not isinstance(table, pd.DataFrame):
        has_names = model.preprocessor.has_column_names
        return result if has_names else result.set_axis(range(len(names)), axis=1)
    result.index = table.index
    if model.preprocessor.has_column_names:
        return result.rename(columns={str(name): name for name in table.columns})
    return result.set_axis(table.columns, axis=1)


def _describe_baseline(model: BaseEstimator, output: int | None, baseline: np.ndarray) -> dict:
    if not is_classifier(model):
        return {"usual": float(baseline[0])}
    classes = pd.Index(model.classes_, tupleize_cols=False).tolist()
    if output is None:
        return {"usual": dict(zip(classes, baseline.tolist(), strict=True)), "label": None}
    return {"usual": float(baseline[output]), "label": classes[output]}
