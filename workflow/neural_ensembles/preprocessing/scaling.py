"""Statistics, imputation and scaling of numeric columns, in float64 until the last step.

A model stores these statistics, so each can be coarsened to rest on at least `min_rows` rows.
"""

import math
from collections.abc import Iterable

import numpy as np

from neural_ensembles.utils.jit import in_place_kernel

SCALINGS = ("standard", "range", "unit", "quartiles", "robust")
MAX_MAGNITUDE = 1e150  # sums of squares stay finite below this
MAX_SCALED_MAGNITUDE = np.float32(1e6)  # keeps the outputs of float32 networks finite
_TILE_SIZE = 1024  # values scaled in one flat loop: a single row is too short for SIMD


def subsample_indices(row_count: int, max_count: int) -> np.ndarray:
    """Return all rows, or a golden-ratio sequence, which cannot alias a cycle as a stride can."""
    if row_count <= max_count:
        return np.arange(row_count)
    return np.sort((np.arange(max_count) * (5**0.5 - 1) / 2 % 1 * row_count).astype(np.intp))


def compute_summary(blocks: Iterable[np.ndarray], width: int) -> np.ndarray:
    """Return the count, mean, standard deviation, minimum and maximum, (5, width). Skip NaN."""
    sums = np.zeros((6, width))
    for block in blocks:
        _accumulate_moments(block, sums)
    count, origin, total, squares, low, high = sums
    with np.errstate(invalid="ignore", over="ignore"):
        shift = total / np.maximum(count, 1)
        std = np.sqrt(np.maximum(squares / np.maximum(count, 1) - shift**2, 0))
        return np.array([count, origin + shift, std, low, high])


@in_place_kernel
def _accumulate_moments(block: np.ndarray, sums: np.ndarray) -> None:
    count, origin, total, squares, low, high = sums[0], sums[1], sums[2], sums[3], sums[4], sums[5]
    for i in range(block.shape[0]):
        for j in range(block.shape[1]):
            x = block[i, j]
            if np.isnan(x):
                continue
            if count[j] == 0:  # Shifting by the first value avoids catastrophic cancellation.
                origin[j] = low[j] = high[j] = x
            count[j] += 1
            total[j] += x - origin[j]
            squares[j] += (x - origin[j]) ** 2
            low[j] = min(low[j], x)
            high[j] = max(high[j], x)


def coarsen_summary(
    summary: np.ndarray, samples: Iterable[np.ndarray], min_rows: int
) -> np.ndarray:
    """Round rare extremes outwards, and zero each column that has under `min_rows` values."""
    coarse = np.where(summary[0] < min_rows, 0, summary)
    coarse[0] = summary[0]
    for j, sample in enumerate(samples):
        _, mean, _, low, high = coarse[:, j]
        if _is_distinct(low, high):
            coarse[3:, j] = [round_extreme(bound, mean, sample, min_rows) for bound in (low, high)]
    return coarse


def round_extreme(extreme: float, center: float, values: np.ndarray, min_rows: int) -> float:
    """Round a minimum or maximum away from `center`, unless `min_rows` of `values` equal it.

    The step is 1% to 10% of its distance from `center` or from 0, whichever is nearer.
    """
    distance = min(abs(extreme - center), abs(extreme))
    if min_rows == 1 or not distance > 1e-300 or np.count_nonzero(values == extreme) >= min_rows:
        return extreme
    step = math.copysign(10.0 ** (math.floor(math.log10(distance)) - 1), extreme - center)
    return (math.floor(extreme / step + 1e-9) + 1) * step


def microaggregate(values: np.ndarray, min_rows: int) -> np.ndarray:
    """Sort the non-missing values, and merge neighbours until `min_rows` rows share each value.

    A merged group takes its mean, or a value that `min_rows` of its rows already share.
    """
    ordered = np.sort(values[~np.isnan(values)].astype(float))
    if len(ordered) < min_rows:
        return ordered[:0]
    _merge_neighbours(ordered, int(min_rows))
    return ordered


@in_place_kernel
def _merge_neighbours(ordered: np.ndarray, min_rows: int) -> None:
    start = 0
    while start < len(ordered):
        stop = start + min_rows
        while stop < len(ordered) and ordered[stop] == ordered[stop - 1]:
            stop += 1
        if len(ordered) - stop < min_rows:
            stop = len(ordered)
        median = ordered[(start + stop) // 2]
        total, median_count = 0.0, 0
        for index in range(start, stop):
            total += ordered[index] - median
            median_count += ordered[index] == median
        for index in range(start, stop):
            ordered[index] = median + (total / (stop - start) if median_count < min_rows else 0)
        start = stop


def compute_coefficients(
    scaling: str, summary: np.ndarray, samples: Iterable[np.ndarray], min_rows: int
) -> np.ndarray:
    """Return the fill value, center and factor, (3, columns). A constant has the factor 0."""
    _, fill, scale, low, high = summary.copy()
    center = fill
    if scaling == "range":
        center, scale = (low + high) / 2, (high - low) / 2
    elif scaling == "unit":
        center, scale = low, high - low
    elif scaling in ("quartiles", "robust"):
        scale = (high - low) / 2  # for a column whose quartiles coincide
        for j, sample in enumerate(samples):
            ordered = microaggregate(sample, min_rows)
            if len(ordered):
                ranks = np.array([0.25, 0.5, 0.75]) * (len(ordered) - 1)
                lower, fill[j], upper = np.interp(ranks, np.arange(len(ordered)), ordered)
                if _is_distinct(lower, upper):
                    scale[j] = upper - lower
    varies = _is_distinct(low, high) & (scale > 1 / MAX_MAGNITUDE)
    return np.array([fill, center, varies / np.where(varies, scale, 1)])


def _is_distinct(low: np.ndarray, high: np.ndarray) -> np.ndarray:
    """Return whether `high` exceeds `low` by more than rounding error."""
    return high - low > 4 * np.spacing(np.abs(high))


def scale_block(
    block: np.ndarray, coefficients: np.ndarray, flagged: np.ndarray, clip: bool, out: np.ndarray
) -> bool:
    """Write the scaled values, soft-clipped if `clip`, then the `flagged` missing indicators.

    Return False if a value exceeds `MAX_MAGNITUDE`.
    """
    row_count, width = block.shape
    tile_rows = max(1, min(row_count, _TILE_SIZE // max(width, 1)))
    buffers = np.empty((3, tile_rows * width)), np.empty(tile_rows * width, np.float32)
    return _scale_tiles(block.ravel(), coefficients, flagged, clip, out[:row_count], *buffers)


@in_place_kernel
def _scale_tiles(
    values: np.ndarray,
    coefficients: np.ndarray,
    flagged: np.ndarray,
    clip: bool,
    out: np.ndarray,
    tiled: np.ndarray,
    scaled: np.ndarray,
) -> bool:
    width = coefficients.shape[1]
    for k in range(3):
        for j in range(len(scaled)):
            tiled[k, j] = coefficients[k, j] if j < width else tiled[k, j - width]
    fill, center, factor = tiled[0], tiled[1], tiled[2]
    limit, has_overflow = MAX_SCALED_MAGNITUDE, False
    for start in range(0, len(values), len(scaled) or 1):
        source = values[start : start + len(scaled)]
        for k in range(len(source)):
            x, fill_value = source[k], fill[k]
            has_overflow |= abs(x) > MAX_MAGNITUDE
            z = np.float32(((fill_value if np.isnan(x) else x) - center[k]) * factor[k])
            z = limit if z > limit else -limit if z < -limit else z
            scaled[k] = z / np.sqrt(np.float32(1) + z * z * np.float32(1 / 9)) if clip else z
        for i in range(len(source) // width):
            row, destination = scaled[i * width :], out[start // width + i]
            for j in range(width):
                destination[j] = row[j]
            for j in range(len(flagged)):
                destination[width + j] = np.isnan(source[i * width + flagged[j]])
    return not has_overflow
