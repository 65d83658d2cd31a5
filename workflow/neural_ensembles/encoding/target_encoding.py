"""Out-of-fold target encoding, and forward selection of the column combinations to encode.

A cell is one value, or one combination of values or bins. Encoding covers more cells than the
networks could learn individually. Its features are the cell's target mean, shrunk towards 0 by
empirical Bayes, and its log weight. A cell with fewer than `min_rows` rows is not stored.
"""

import math
import re
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cache, cached_property
from itertools import combinations
from typing import Self

import numpy as np
import pandas as pd

from neural_ensembles.encoding.cross_fitting import CrossFitPlan
from neural_ensembles.preprocessing.preprocessor import ColumnValues
from neural_ensembles.preprocessing.scaling import subsample_indices
from neural_ensembles.utils.jit import in_place_kernel, routine
from neural_ensembles.utils.linear_algebra import compute_gram

type Axes = tuple[EncodingAxis, ...]

MAX_KEY_COUNT = 2**53  # so that float64 represents each key exactly
QUANTILE_ROWS = 4096
FLOAT32_BITS = 24
EDGE_POSITION = 0.5**0.5  # between two values; irrational, so that no rounded value lies on an edge
RELATIVE_TOLERANCE = 2**-21  # four float32 ulps
MAX_DENSE_FRACTION = 0.1  # of the values that may lie within the tolerance of the next integer

MAX_SCREENING_ROWS = 30_000
MAX_SINGLE_COLUMNS = 40
MAX_INTERACTING_COLUMNS = 10
MAX_AXES = 4
MAX_ENCODINGS = 24
MAX_UNENCODED_CELLS = 24  # the networks learn this many without an encoding
MIN_T_STATISTIC = 4.0
MAIN_EFFECT_BINS = 16
MAIN_EFFECT_PRIOR_ROWS = 20

MIN_GRID_ROWS = 1500
MAX_GRID_COLUMNS = 6  # candidates for the two axes of a grid
MAX_GRID_PAIRS = 2
GRID_SIZES = (24, 48, 96, 192)  # bins per axis
GRID_TEST_SIZES = (8, 40)
MIN_GRID_T_STATISTIC = 6.0
_COORDINATE = re.compile(r"lat|lon|lng|coord|northing|easting|^[xy]$", re.IGNORECASE)


@dataclass(frozen=True, eq=False)
class EncodingAxis:
    """Maps a column to codes: an index in `values`, or the bin between two of them.

    A number matches the nearest of `values` within the relative `tolerance`. With a tolerance, and
    for bins, `values` are sorted.
    """

    column: str
    values: np.ndarray
    is_binned: bool = False
    tolerance: float = 0.0

    @classmethod
    def from_counts(
        cls, column: str, distinct: np.ndarray, counts: np.ndarray, min_rows: int
    ) -> Self:
        """Use the sorted `distinct` values that have at least `min_rows` rows.

        Long identifiers and timestamps need every digit, so they are matched without tolerance.
        """
        distinct = distinct.astype(float)
        steps = np.diff(distinct)
        is_dense = (steps >= 1) & (steps <= RELATIVE_TOLERANCE * np.abs(distinct[1:]))
        tolerance = 0.0 if is_dense.sum() > MAX_DENSE_FRACTION * len(steps) else RELATIVE_TOLERANCE
        return cls(column, distinct[counts >= min_rows], tolerance=tolerance)

    @classmethod
    def from_quantiles(cls, column: str, values: ColumnValues, bin_count: int) -> Self:
        """Use quantile bins. An edge lies between two values, so rounding moves neither across."""
        numbers = values[column]
        ordered = np.sort(numbers[subsample_indices(len(numbers), QUANTILE_ROWS)]).astype(float)
        ordered = ordered[~np.isnan(ordered)]
        ranks = np.arange(1, bin_count) * len(ordered) // bin_count
        above = np.unique(np.searchsorted(ordered, ordered[ranks[ranks < len(ordered)]], "right"))
        above = above[above < len(ordered)]
        lower, upper = ordered[above - 1], ordered[above]
        # Move each edge halfway between two float32 numbers, where no rounding crosses it.
        mantissas, exponents = np.frexp(lower + EDGE_POSITION * (upper - lower))
        midpoints = np.floor(np.ldexp(mantissas, FLOAT32_BITS)) + 0.5
        return cls(column, np.unique(np.ldexp(midpoints, exponents - FLOAT32_BITS)), is_binned=True)

    def __len__(self) -> int:
        """Return the number of codes. The last is for missing and unmatched values."""
        return len(self.values) + 2

    def compute_codes(self, values: ColumnValues) -> np.ndarray:
        numbers = np.asarray(values[self.column], float)
        if self.is_binned:
            return np.where(np.isnan(numbers), len(self) - 1, np.searchsorted(self.values, numbers))
        codes = self._index.get_indexer(numbers)
        unmatched = codes < 0  # Hashing is faster than the binary search, which only these need.
        if self.tolerance and unmatched.any():
            lower, upper = self.match_intervals
            nearest = np.searchsorted(upper, numbers[unmatched])
            codes[unmatched] = np.where(numbers[unmatched] >= lower[nearest], nearest, -1)
        return codes % len(self)

    @cached_property
    def match_intervals(self) -> tuple[np.ndarray, np.ndarray]:
        """The bounds of the numbers that match each of `values`. The lower bounds end with NaN."""
        values = self.values[~np.isnan(self.values)]
        margins = self.tolerance * np.abs(values)
        upper = values + margins
        midpoints = np.nextafter(values[:-1] + np.diff(values) / 2, values[:-1])
        upper[:-1] = np.minimum(upper[:-1], midpoints)
        return np.append(values - margins, np.nan), upper

    @cached_property
    def _index(self) -> pd.Index:
        return pd.Index(self.values)


@dataclass(frozen=True, eq=False)
class TargetEncoding:
    axes: Axes
    keys: np.ndarray  # of the stored cells
    features: np.ndarray  # (keys + 1, outputs + 1); the last row is zeros, for any other key

    @classmethod
    def cross_fit(
        cls, axes: Axes, codes: list[np.ndarray], plan: CrossFitPlan, min_rows: int
    ) -> tuple[Self, np.ndarray]:
        """Return the encoding, and the training rows' out-of-fold features."""
        cells, keys = pd.factorize(compute_keys(axes, codes))
        out_of_fold, features = _compute_cell_means(cells, len(keys), plan, min_rows)
        stored = np.flatnonzero(np.bincount(cells) >= min_rows)
        stored = stored[np.argsort(keys[stored])]  # Unsorted keys would reveal the row order.
        return cls(axes, keys[stored], features[np.append(stored, -1)]), out_of_fold

    def __call__(self, values: ColumnValues) -> np.ndarray:
        keys = compute_keys(self.axes, [axis.compute_codes(values) for axis in self.axes])
        return self.features[self._index.get_indexer(keys)]

    @cached_property
    def _index(self) -> pd.Index:
        return pd.Index(self.keys)


def compute_keys(axes: Axes, codes: list[np.ndarray]) -> np.ndarray:
    return np.ravel_multi_index(codes, [len(axis) for axis in axes])


def _compute_cell_means(
    cells: np.ndarray, cell_count: int, plan: CrossFitPlan, min_rows: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return the features of each row, from its training folds, and of each cell, from all rows.

    A row whose training folds have under `min_rows` rows of its cell gets zeros, as a new row does.
    """
    width, fold_count = plan.Y.shape[1] + 1, len(plan.trains_on)  # the last output is the weight
    sums = np.zeros((cell_count + 1, width, fold_count))
    row_counts = np.zeros((cell_count, fold_count), np.int32)
    out_of_fold = np.zeros((len(cells), width), np.float32)
    features = np.empty((cell_count + 1, width), np.float32)
    rows = cells, plan.Y, plan.weights, plan.folds
    buffers = sums, row_counts, np.zeros(features.shape), np.empty(width)
    _fill_cell_means(rows, plan.trains_on, min_rows, buffers, out_of_fold, features)
    return out_of_fold, features


@in_place_kernel
def _fill_cell_means(
    rows: tuple[np.ndarray, ...],
    trains_on: np.ndarray,
    min_rows: int,
    buffers: tuple[np.ndarray, ...],
    out_of_fold: np.ndarray,
    features: np.ndarray,
) -> None:
    cells, Y, weights, folds = rows
    sums, row_counts, totals, training_sums = buffers
    (row_count, output_count), (cell_count, fold_count) = Y.shape, row_counts.shape
    sum_of_squares = 0.0
    for row in range(row_count):
        row_counts[cells[row], folds[row]] += 1
        sums[cells[row], output_count, folds[row]] += weights[row]
        for k in range(output_count):
            sums[cells[row], k, folds[row]] += weights[row] * Y[row, k]
            sum_of_squares += weights[row] * Y[row, k] ** 2
    for cell in range(cell_count):
        for k in range(output_count + 1):
            for fold in range(fold_count):
                totals[cell, k] += sums[cell, k, fold]
    prior_weight = _estimate_prior_weight(totals[:cell_count], sum_of_squares)

    for row in range(row_count):
        training_count = 0
        for fold in range(fold_count):
            training_count += trains_on[folds[row], fold] * row_counts[cells[row], fold]
        if training_count < min_rows:
            continue
        for k in range(output_count + 1):
            total = 0.0
            for fold in range(fold_count):
                total += trains_on[folds[row], fold] * sums[cells[row], k, fold]
            training_sums[k] = total
        _write_features(training_sums, prior_weight, out_of_fold[row])
    for cell in range(cell_count + 1):
        _write_features(totals[cell], prior_weight, features[cell])


@routine
def _estimate_prior_weight(totals: np.ndarray, sum_of_squares: float) -> float:
    """Estimate the ratio of within-cell to between-cell variance by the method of moments."""
    total_weight = explained = squared_weights = 0.0
    for cell in range(len(totals)):
        weight = totals[cell, -1]
        total_weight += weight
        squared_weights += weight**2
        for k in range(totals.shape[1] - 1):
            explained += totals[cell, k] ** 2 / weight
    within = (sum_of_squares - explained) / max(total_weight - len(totals), 1.0)
    effective_weight = max(total_weight - squared_weights / total_weight, 1.0)
    between = (explained - within * len(totals)) / effective_weight
    return min(max(within / max(between, 1e-12), 0.5), 50.0)


@routine
def _write_features(sums: np.ndarray, prior_weight: float, out: np.ndarray) -> None:
    for k in range(len(sums) - 1):
        out[k] = sums[k] / (sums[-1] + prior_weight)
    out[-1] = np.log1p(sums[-1])


def remove_main_effects(
    values: ColumnValues, numbers: list[str], plan: CrossFitPlan
) -> CrossFitPlan:
    """Subtract each number's binned main effect, which the networks learn without an encoding."""
    residuals = plan.Y.copy()
    for column in numbers[:MAX_SINGLE_COLUMNS]:
        codes = EncodingAxis.from_quantiles(column, values, MAIN_EFFECT_BINS).compute_codes(values)
        bin_weights = np.bincount(codes, plan.weights) + MAIN_EFFECT_PRIOR_ROWS
        for output in residuals.T:
            output -= (np.bincount(codes, plan.weights * output) / bin_weights)[codes]
    return plan.with_target(residuals)


def select_target_encodings(
    values: ColumnValues,
    categories: list[str],
    numbers: list[str],
    plan: CrossFitPlan,
    min_rows: int,
) -> list[Axes]:
    """Select among columns, pairs and grids, then extend the best by one column at a time.

    Cells with fewer than `min_rows` rows explain nothing, so coarser ones are selected instead.
    """
    selector = _ForwardSelector(values, plan, min_rows)
    discrete, distinct_counts = [], {}
    for name in [*categories, *numbers]:
        distinct, counts = np.unique(values[name], return_counts=True)
        distinct_counts[name] = len(distinct)
        if 3 <= len(distinct) <= len(plan) / 2:
            discrete.append(EncodingAxis.from_counts(name, distinct, counts, min_rows))
    discrete.sort(key=lambda axis: (axis.column in numbers, -distinct_counts[axis.column]))
    interacting = discrete[:MAX_INTERACTING_COLUMNS]
    singles = [(axis,) for axis in discrete[:MAX_SINGLE_COLUMNS]]
    grids = selector.propose_grids([n for n in numbers if distinct_counts[n] > 2 * GRID_SIZES[0]])
    selected = selector.select_axes([*singles, *combinations(interacting, 2), *grids])
    for size in range(2, MAX_AXES):
        best = [axes for axes in selected if len(axes) == size and not axes[0].is_binned][:2]
        extended = [(*axes, axis) for axes in best for axis in interacting if axis not in axes]
        if unique := {frozenset(axes): axes for axes in extended}:
            selected = selector.select_axes([*selected, *unique.values()])
    return selected


class _ForwardSelector:
    """Least-squares forward selection of out-of-fold cell means, on a subsample of the rows."""

    def __init__(self, values: ColumnValues, plan: CrossFitPlan, min_rows: int) -> None:
        rows = subsample_indices(len(plan), MAX_SCREENING_ROWS)
        sample = {name: column[rows] for name, column in values.items()}
        self._min_rows = math.ceil(min_rows * len(rows) / len(plan))
        self._plan = plan[rows]
        self._root_weights = np.sqrt(self._plan.weights)[:, None]
        self._target = (self._plan.Y * self._root_weights).ravel()
        self._get_codes = cache(lambda axis: axis.compute_codes(sample))
        self._get_bins = cache(lambda name, size: EncodingAxis.from_quantiles(name, sample, size))

    def select_axes(self, candidates: list[Axes]) -> list[Axes]:
        gram = partial_gram = self._compute_gram(candidates)
        selected: list[Axes] = []
        while candidates and len(selected) < MAX_ENCODINGS:
            t_statistics = self._compute_t_statistics(partial_gram, gram)
            best = int(t_statistics.argmax())
            if t_statistics[best] < MIN_T_STATISTIC:
                break
            selected.append(candidates[best])
            partial_gram = _partial_out(partial_gram, best)
        return selected

    def propose_grids(self, numbers: list[str]) -> list[Axes]:
        """Return grids over pairs, such as coordinates, where a fine grid improves a coarse one."""
        if len(self._plan) < MIN_GRID_ROWS:
            return []
        names = sorted(numbers, key=lambda name: not _COORDINATE.search(name))[:MAX_GRID_COLUMNS]
        gains = {}
        for pair in combinations(names, 2):
            gram = self._compute_gram(self._make_grids(pair, GRID_TEST_SIZES))
            gains[pair] = self._compute_t_statistics(_partial_out(gram, 0), gram)[1]
        best = sorted(gains, key=gains.__getitem__, reverse=True)[:MAX_GRID_PAIRS]
        pairs = [pair for pair in best if gains[pair] > MIN_GRID_T_STATISTIC]
        return [grid for pair in pairs for grid in self._make_grids(pair, GRID_SIZES)]

    def _make_grids(self, names: tuple[str, str], sizes: Iterable[int]) -> list[Axes]:
        return [tuple(self._get_bins(name, size) for name in names) for size in sizes]

    def _compute_gram(self, candidates: list[Axes]) -> np.ndarray:
        """Return the Gram matrix of the candidates' out-of-fold means and, last, the target."""
        design = np.zeros((len(candidates) + 1, len(self._target)), np.float32)
        design[-1] = self._target
        for row, axes in zip(design, candidates, strict=False):
            if MAX_UNENCODED_CELLS < math.prod(map(len, axes)) < MAX_KEY_COUNT:
                codes = [self._get_codes(axis) for axis in axes]
                fitted, features = TargetEncoding.cross_fit(axes, codes, self._plan, self._min_rows)
                if len(fitted.keys) > MAX_UNENCODED_CELLS:
                    row[:] = (features[:, :-1] * self._root_weights).ravel()
        return compute_gram(design.T)

    def _compute_t_statistics(self, partial_gram: np.ndarray, gram: np.ndarray) -> np.ndarray:
        """Floor each partial variance by that in `gram`, so rounding error is not significant."""
        squares = np.maximum(np.diag(partial_gram), 1e-3 * np.diag(gram) + 1e-12)
        return partial_gram[-1, :-1] / np.sqrt(squares[:-1] * squares[-1] / len(self._target))


def _partial_out(gram: np.ndarray, index: int) -> np.ndarray:
    """Return the Gram matrix of the residuals after regression on the variable `index`."""
    return gram - np.outer(gram[index], gram[index]) / max(gram[index, index], 1e-12)
