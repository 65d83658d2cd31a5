"""Categorical and piecewise-linear embeddings in the first layer, computed by table lookup.

A categorical column has a table row for each level. A numeric column has a feature for each bin,
which rises from 0 to 1 across that bin (Gorishniy, Rubachev and Babenko 2022), so that a network
can fit sharp changes along one column, as trees do. The cumulative sums of the bins' weights form
a table with a row for each bin edge, and a value interpolates between two adjacent rows. The cost
of a data row is therefore nearly independent of the number of levels or bins.
"""

import math
from dataclasses import dataclass
from functools import cached_property
from itertools import groupby
from typing import NamedTuple, Self

import numpy as np

from neural_ensembles.networks.simd import CACHE_LINE, fma, make_vector_ops, maximum, minimum, store
from neural_ensembles.networks.vector_math import BLOCK_SIZE, broadcast, gather_rows, load
from neural_ensembles.utils.jit import Jitted, inline, routine

MAX_TOTAL_BINS = 1024
MAX_QUANTILE_ROWS = 20_000
SLOPE, SHIFT, MEAN = range(3)

_load_line, _broadcast_line = make_vector_ops(CACHE_LINE)


@dataclass(frozen=True)
class PiecewiseLinearEmbedding:
    """Feature k of a value x in `column` is `clip(slopes[k] * x + shifts[k], 0, 1) - means[k]`."""

    column: int
    slopes: tuple[float, ...]
    shifts: tuple[float, ...]
    means: tuple[float, ...]

    @classmethod
    def from_edges(cls, column: int, edges: np.ndarray, sorted_values: np.ndarray) -> Self:
        """Build a feature for each bin between `edges`, centered on `sorted_values`."""
        slopes = 1 / np.diff(edges)
        shifts = -edges[:-1] * slopes
        counts_below = np.searchsorted(sorted_values, edges)
        sums_below = np.concatenate([[0], np.cumsum(sorted_values)])[counts_below]
        sums_within = np.diff(sums_below) * slopes + np.diff(counts_below) * shifts
        means = (sums_within + len(sorted_values) - counts_below[1:]) / len(sorted_values)
        return cls(column, tuple(slopes.tolist()), tuple(shifts.tolist()), tuple(means.tolist()))


def fit_piecewise_linear(X: np.ndarray, bin_count: int) -> tuple[PiecewiseLinearEmbedding, ...]:
    """Embed each column that has over two distinct values, with up to `bin_count` bins."""
    bin_count = min(bin_count, MAX_TOTAL_BINS // max(X.shape[1], 1))
    if bin_count < 2:
        return ()
    sorted_columns = np.sort(X[:: math.ceil(len(X) / MAX_QUANTILE_ROWS)].T.astype(float))
    return tuple(
        PiecewiseLinearEmbedding.from_edges(column, edges, values)
        for column, values in enumerate(sorted_columns)
        if len(edges := _compute_bin_edges(values, bin_count)) > 2
    )


def _compute_bin_edges(column: np.ndarray, bin_count: int) -> np.ndarray:
    """Return quantiles that weight a value by √count, so that no frequent value takes every bin."""
    values, counts = np.unique(column.round(5), return_counts=True)
    if len(values) <= bin_count + 1:
        return values
    cumulative = np.cumsum(np.sqrt(counts))
    levels = np.linspace(0, cumulative[-1], bin_count + 1)
    return np.unique(values[np.searchsorted(cumulative, levels)])


class EmbeddingLayout(NamedTuple):
    """The kernels' view of `Embeddings`. Categorical embeddings precede numeric ones."""

    starts: np.ndarray  # each embedding's first table row, then the row count
    columns: np.ndarray  # each numeric embedding's input column
    bins: np.ndarray  # [table row, SLOPE or SHIFT or MEAN], of the bin that ends at that row
    offset_count: int
    category_count: int


@dataclass(frozen=True)
class Embeddings:
    """The embeddings and output offsets of a network.

    In X, the dense inputs are followed by `offset_count` columns that are added to the outputs, and
    then by a column of level indices for each of `level_counts`. A level count is at least 2.
    """

    numeric: tuple[PiecewiseLinearEmbedding, ...] = ()
    level_counts: tuple[int, ...] = ()
    offset_count: int = 0

    @classmethod
    def from_bin_table(cls, table: np.ndarray, level_counts: tuple, offset_count: int) -> Self:
        numeric = []
        for column, rows in groupby(table.tolist(), key=lambda row: row[0]):
            _, slopes, shifts, means = zip(*rows, strict=True)
            numeric.append(PiecewiseLinearEmbedding(int(column), slopes, shifts, means))
        return cls(tuple(numeric), level_counts, offset_count)

    def to_bin_table(self) -> np.ndarray:
        """Return a row for each bin: its column, slope, shift and mean."""
        rows = [
            (embedding.column, *row)
            for embedding in self.numeric
            for row in zip(embedding.slopes, embedding.shifts, embedding.means, strict=True)
        ]
        return np.reshape(rows, (-1, 4))

    def __len__(self) -> int:
        return len(self.level_counts) + len(self.numeric)

    @property
    def column_count(self) -> int:
        """The number of columns of X that follow the dense inputs."""
        return self.offset_count + len(self.level_counts)

    @property
    def row_count(self) -> int:
        """The number of weight rows and of table rows. A numeric embedding's first has no bin."""
        return len(self.layout.bins)

    @cached_property
    def layout(self) -> EmbeddingLayout:
        sizes = [*self.level_counts, *(len(embedding.means) + 1 for embedding in self.numeric)]
        starts = np.cumsum([0, *sizes], dtype=np.intp)
        bins = np.zeros((starts[-1], 3), np.float32)
        for i, embedding in enumerate(self.numeric, len(self.level_counts)):
            fields = embedding.slopes, embedding.shifts, embedding.means
            bins[starts[i] + 1 : starts[i + 1]] = np.transpose(fields)
        columns = np.array([embedding.column for embedding in self.numeric], np.intp)
        return EmbeddingLayout(starts, columns, bins, self.offset_count, len(self.level_counts))


@routine
def gather_inputs(
    X: np.ndarray, rows: np.ndarray, layout: EmbeddingLayout, block: np.ndarray
) -> None:
    """Fill a block from `X[rows]`: inputs, bias, offsets, and a position in each embedding."""
    input_count = X.shape[1] - layout.offset_count - layout.category_count
    gather_rows(X, rows, 0, block[:input_count])
    gather_rows(X, rows, input_count, block[input_count + 1 : X.shape[1] + 1])
    for i in range(len(layout.columns)):
        embedding = layout.category_count + i
        value = load(block, (layout.columns[i],))
        position = broadcast(0.0)
        for row in range(layout.starts[embedding] + 1, layout.starts[embedding + 1]):
            feature = fma(layout.bins[row, SLOPE], value, layout.bins[row, SHIFT])
            position = position + minimum(maximum(feature, 0.0), 1.0)
        store(block, (X.shape[1] + 1 + i,), position)


class TablePositions(NamedTuple):
    """A table row, and the fraction of the way to the next, for each `[embedding, data row]`."""

    rows: np.ndarray
    fractions: np.ndarray


@routine
def split_positions(block: np.ndarray, layout: EmbeddingLayout, out: TablePositions) -> None:
    """Split the positions that `gather_inputs` wrote into integer and fractional parts."""
    positions = block[len(block) - len(out.rows) :]
    for i in range(len(out.rows)):
        start = np.int32(layout.starts[i])
        max_index = np.int32(layout.starts[i + 1] - start - 2)
        for lane in range(BLOCK_SIZE):
            index = max(min(np.int32(positions[i, lane]), max_index), np.int32(0))
            out.rows[i, lane] = start + index
            out.fractions[i, lane] = positions[i, lane] - np.float32(index)


@routine
def build_table(weights: np.ndarray, layout: EmbeddingLayout, table: np.ndarray) -> None:
    """Fill `table` from the embeddings' `weights[row, unit]`."""
    for row in range(layout.starts[layout.category_count]):
        for unit in range(0, table.shape[1], CACHE_LINE):
            store(table, (row, unit), _load_line(weights, (row, unit)))
    for i in range(layout.category_count, len(layout.starts) - 1):
        start, stop = layout.starts[i], layout.starts[i + 1]
        for unit in range(0, table.shape[1], CACHE_LINE):
            total = _broadcast_line(0.0)
            for row in range(start + 1, stop):
                total = fma(-layout.bins[row, MEAN], _load_line(weights, (row, unit)), total)
            store(table, (start, unit), total)
            for row in range(start + 1, stop):
                total = total + _load_line(weights, (row, unit))
                store(table, (row, unit), total)


@routine
def backpropagate_table(gradient: np.ndarray, layout: EmbeddingLayout) -> None:
    """Convert the gradient of the table to that of the weights, in place."""
    for i in range(layout.category_count, len(layout.starts) - 1):
        start, stop = layout.starts[i], layout.starts[i + 1]
        for unit in range(0, gradient.shape[1], CACHE_LINE):
            total = suffix_sum = _broadcast_line(0.0)
            for row in range(start, stop):
                total = total + _load_line(gradient, (row, unit))
            for row in range(stop - 1, start, -1):
                suffix_sum = suffix_sum + _load_line(gradient, (row, unit))
                store(gradient, (row, unit), fma(-layout.bins[row, MEAN], total, suffix_sum))
            store(gradient, (start, unit), _broadcast_line(0.0))


def _make_tile_lookup(width: int) -> Jitted:
    load, _ = make_vector_ops(width)

    @inline
    def apply_tile(
        table: np.ndarray, positions: TablePositions, units: np.ndarray, unit: int, backward: bool
    ) -> None:
        """Process one embedding at a time, so that its table rows stay in the L1 cache."""
        for i in range(len(positions.rows)):
            for lane in range(BLOCK_SIZE):
                row, fraction = np.intp(positions.rows[i, lane]), positions.fractions[i, lane]
                value = load(units, (lane, unit))
                low, high = load(table, (row, unit)), load(table, (row + 1, unit))
                if backward:
                    high_gradient = value * fraction
                    store(table, (row, unit), low + (value - high_gradient))
                    store(table, (row + 1, unit), high + high_gradient)
                else:
                    store(units, (lane, unit), fma(fraction, high - low, low + value))

    return apply_tile


_apply_wide, _apply_narrow = map(_make_tile_lookup, (2 * CACHE_LINE, CACHE_LINE))


@inline
def apply_table(
    table: np.ndarray, positions: TablePositions, units: np.ndarray, backward: bool
) -> None:
    """Add the interpolated table rows to `units[row, unit]`, or `backward` add `units` to them."""
    width = table.shape[1]
    for unit in range(0, width - CACHE_LINE, 2 * CACHE_LINE):
        _apply_wide(table, positions, units, unit, backward)
    if width % (2 * CACHE_LINE):
        _apply_narrow(table, positions, units, width - CACHE_LINE, backward)
