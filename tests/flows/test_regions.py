"""Neighbours, shortest paths and intervening opportunities."""

import numpy as np
import pandas as pd
from scipy import sparse
from scipy.sparse.csgraph import shortest_path
from sklearn.neighbors import kneighbors_graph

from neural_ensembles.flows import regions
from neural_ensembles.flows.inference import infer_schema
from neural_ensembles.flows.regions import RegionIndex


def make_index(table, axes=()):
    pairs = infer_schema(table).read_pairs(table, with_coordinates=True)
    return RegionIndex.from_pairs(pairs, axes, bandwidth=0.8)


def test_unlisted_distances_come_from_shortest_paths_or_coordinates():
    table = pd.DataFrame({"origin": [0, 2], "destination": [1, 1], "distance": 2.0})
    corner = table.assign(origin_x=[1, 0], origin_y=[0, 1], destination_x=0, destination_y=0)
    for rows, axes, distance in [(table, (), 2), (corner, ("x", "y"), np.sqrt(2))]:
        weights = make_index(rows, axes).neighbors.matrix.toarray()[0]
        expected = np.exp(-np.array([np.inf, 1, distance, np.inf]) / 0.8)
        np.testing.assert_allclose(weights, expected, atol=1e-6)


def test_landmarks_give_exact_short_paths_and_approximate_long_paths(monkeypatch):
    points = np.random.default_rng(0).random((300, 2))
    graph = sparse.csr_array(kneighbors_graph(points, 8, mode="distance"))
    exact = shortest_path(graph, directed=False)
    monkeypatch.setattr(regions, "MAX_PATH_COUNT", 60 * 300)
    lengths = np.array([*regions._iterate_shortest_paths(graph)])
    is_short = exact < np.quantile(exact, 0.15)
    np.testing.assert_allclose(lengths[is_short], exact[is_short])
    assert np.abs(lengths[~is_short] / exact[~is_short] - 1).mean() < 0.1


def test_opportunities_sum_sizes_within_distance():
    origins, destinations = np.nonzero(1 - np.eye(4))
    points, sizes = np.array([0, 1, 3, 9.0]), np.array([1, 2, 4, 8.0])
    table = pd.DataFrame({"origin": origins, "destination": destinations})
    table["distance"] = abs(points[origins] - points[destinations])
    index = make_index(table.assign(destination_size=sizes[destinations]))
    totals = np.exp(index.compute_opportunities(origins[:3], destinations[:3], points[1:]))
    np.testing.assert_allclose(totals / totals[0], [1, 7 / 3, 15 / 3], rtol=0.01)
