"""The spatial index of regions: nearest neighbours and intervening opportunities.

It depends on distances and sizes alone, so unmeasured pairs contribute to it.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.sparse.csgraph import dijkstra

from neural_ensembles.flows.columns import ENDS
from neural_ensembles.flows.schema import compute_distances

MAX_NEIGHBORS = 32
RADIUS_COUNT = 96
MAX_PATH_COUNT = 400_000  # landmarks times regions: the shortest paths that are computed in full


@dataclass(frozen=True, eq=False)
class Neighbors:
    """Each region's top-weighted neighbours. Both arrays have shape (regions, neighbours)."""

    regions: np.ndarray
    weights: np.ndarray

    @classmethod
    def from_sparse(cls, weights: sparse.coo_array) -> Self:
        """Select the largest of `weights`, which lie in [0, 1]. Short rows are padded with 0."""
        region_count = weights.shape[0]
        order = np.argsort(2.0 * weights.row - weights.data, kind="stable")
        rows = weights.row[order]
        ranks = np.arange(len(rows)) - rows.searchsorted(np.arange(region_count))[rows]
        shape = region_count, min(MAX_NEIGHBORS, region_count - 1)
        is_top = ranks < shape[1]
        regions, values = np.zeros(shape, np.int32), np.zeros(shape, np.float32)
        regions[rows[is_top], ranks[is_top]] = weights.col[order[is_top]]
        values[rows[is_top], ranks[is_top]] = weights.data[order[is_top]].round(6)
        return cls(regions, values)

    @property
    def matrix(self) -> sparse.csr_array:
        region_count, neighbor_count = self.regions.shape
        row_starts = np.arange(region_count + 1) * neighbor_count
        shape = region_count, region_count
        matrix = sparse.csr_array((self.weights.ravel(), self.regions.ravel(), row_starts), shape)
        matrix.check_format()
        return matrix


@dataclass(frozen=True, eq=False)
class RegionIndex:
    """A region's code is its index in `names`. The code `len(names)` is for any unknown region."""

    names: np.ndarray
    neighbors: Neighbors
    median_spacing: float  # a region's spacing is the distance to its nearest neighbour
    log_spacings: np.ndarray  # relative to the median
    log_radii: np.ndarray
    log_size_within_radius: np.ndarray  # (regions + 1, radii)

    @classmethod
    def from_pairs(cls, pairs: pd.DataFrame, axes: tuple[str, ...], bandwidth: float) -> Self:
        """Build the index. `bandwidth` is that of the exponential kernel, in spacings."""
        names = np.array(sorted({name for end in ENDS for name in pairs[end].unique()}), object)
        codes = {end: encode_regions(pairs[end], names) for end in ENDS}
        distances = _compute_distance_matrix(pairs, codes, len(names) + 1, axes)
        spacings = distances.min(axis=1)
        valid_spacings = spacings[np.isfinite(spacings) & (spacings > 0)]
        median = float(np.median(valid_spacings)) if len(valid_spacings) else 1.0
        spacings = np.nan_to_num(spacings, posinf=median).clip(median / 4)
        nearest, lengths = _find_nearest(distances)
        # Tiny weights become 0: subnormal numbers would slow the products down.
        weights = np.exp(-lengths / (bandwidth * spacings[:, None])).round(6)
        neighbors = Neighbors(nearest, weights.astype(np.float32))

        max_distance = distances.max(where=np.isfinite(distances), initial=median)
        log_radii = np.linspace(np.log(median / 4), np.log(max_distance), RADIUS_COUNT)
        sizes = _compute_sizes(pairs, codes, len(distances))
        log_sizes = _accumulate_log_sizes(distances, sizes, log_radii)
        return cls(names, neighbors, median, np.log(spacings / median), log_radii, log_sizes)

    @property
    def code_count(self) -> int:
        return len(self.names) + 1

    def compute_opportunities(
        self, start: np.ndarray, end: np.ndarray, distances: np.ndarray
    ) -> np.ndarray:
        """Return log intervening opportunities (Stouffer 1940): the size within each distance."""
        regions = np.where(start == len(self.names), end, start)
        grid = np.arange(len(self.log_radii))
        position = np.interp(np.log(distances.clip(1e-300)), self.log_radii, grid)
        index = position.astype(int).clip(max=len(grid) - 2)
        inner, outer = (self.log_size_within_radius[regions, index + shift] for shift in (0, 1))
        return inner + (position - index) * (outer - inner)


def encode_regions(column: pd.Series, names: np.ndarray) -> np.ndarray:
    """Return each row's index in `names`, or `len(names)` for an unknown region."""
    indices = pd.Index(names).get_indexer(column.cat.categories) % (len(names) + 1)
    return indices[column.cat.codes.to_numpy()]


def _compute_sizes(pairs: pd.DataFrame, codes: dict[str, np.ndarray], count: int) -> np.ndarray:
    """Return each region's size relative to the mean, by preference as a destination."""
    end = "destination" if "destination_size" in pairs else "origin"
    weights = pairs[f"{end}_size"].to_numpy() if f"{end}_size" in pairs else np.ones(len(pairs))
    sizes = np.bincount(codes[end], weights, count) / np.bincount(codes[end], None, count).clip(1)
    return sizes / (sizes.mean() or 1)


def _compute_distance_matrix(
    pairs: pd.DataFrame, codes: dict[str, np.ndarray], count: int, axes: tuple[str, ...]
) -> np.ndarray:
    """Return all distances, imputing unlisted pairs from coordinates, then from shortest paths."""
    listed, cells = pairs["distance"].to_numpy(), (codes["origin"], codes["destination"])
    distances = np.full((count, count), np.inf)
    np.minimum.at(distances, cells, listed)
    np.minimum.at(distances, cells[::-1], listed)
    np.fill_diagonal(distances, 0)
    if axes and np.isinf(distances[:-1, :-1]).any():
        points = np.full((count, 2), np.nan, order="F")
        for end in ENDS:
            points[codes[end]] = pairs[[f"{end}_{axis}" for axis in axes]]
        direct = compute_distances(points[cells[0]], points[cells[1]], axes)
        if (is_valid := direct > 0).any():
            detour_factor = np.median(listed[is_valid] / direct[is_valid])
            for row, point in zip(distances, points, strict=True):
                direct = detour_factor * compute_distances(point, points, axes)
                np.copyto(row, direct, where=np.isinf(row) & (direct >= 0))
    if np.isinf(distances[:-1, :-1]).any():
        nearest, lengths = _find_nearest(distances)
        is_edge = np.isfinite(lengths) & (lengths > 0)
        edges = (np.nonzero(is_edge)[0], nearest[is_edge])
        graph = sparse.csr_array((lengths[is_edge], edges), distances.shape)
        for row, paths in zip(distances, _iterate_shortest_paths(graph), strict=True):
            np.copyto(row, paths, where=np.isinf(row))
    np.fill_diagonal(distances, np.inf)
    return distances


def _find_nearest(distances: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each region's nearest regions and their distances, as (regions, neighbours)."""
    count = min(MAX_NEIGHBORS, len(distances) - 1)
    regions = np.array(
        [np.argpartition(-row, -count)[-count:].astype(np.int32) for row in distances]
    )
    return regions, np.take_along_axis(distances, regions, 1)


def _iterate_shortest_paths(graph: sparse.csr_array) -> Iterator[np.ndarray]:
    """Yield each node's path lengths. In a large graph, long ones are its nearest landmark's."""
    nodes = np.arange(graph.shape[0])
    landmarks = nodes[:: -(-(len(nodes) ** 2) // MAX_PATH_COUNT)]
    from_landmarks = dijkstra(graph, directed=False, indices=landmarks)
    if len(landmarks) == len(nodes):
        yield from from_landmarks
        return
    radius = np.quantile(from_landmarks, 2 * MAX_NEIGHBORS / len(nodes), method="lower")
    for block in np.array_split(nodes, len(nodes) // len(landmarks)):
        for node, lengths in zip(block, dijkstra(graph, False, block, limit=radius), strict=True):
            far = from_landmarks[from_landmarks[:, node].argmin()]
            yield np.minimum(lengths, far.clip(radius)) if np.isfinite(far[node]) else lengths


def _accumulate_log_sizes(
    distances: np.ndarray, sizes: np.ndarray, log_radii: np.ndarray
) -> np.ndarray:
    # A region at a radius, or up to one grid step beyond it, counts as within it.
    radii = np.exp(log_radii + log_radii[1] - log_radii[0])
    bins_per_log = 1 / (log_radii[1] - log_radii[0])
    totals = []
    for row in distances:
        # This equals `radii.searchsorted(row)`, which is several times slower.
        closest = (np.log(row.clip(radii[0], radii[-1]) / radii[0]) * bins_per_log + 0.5).astype(
            int
        )
        totals.append(np.bincount(closest + (radii[closest] < row), sizes, len(radii) + 1)[:-1])
    log_sizes = np.log(np.cumsum(totals, axis=1) + sizes[:, None] + 1e-3)
    log_sizes[-1] = log_sizes[:-1].mean(axis=0)
    return log_sizes.astype(np.float32)
