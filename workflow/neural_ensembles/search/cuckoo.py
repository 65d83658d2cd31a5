"""Cuckoo search (Yang and Deb 2009; Hua et al., figure 1), in the form of Yang's own program."""

import math
from collections.abc import Iterator
from itertools import islice

import numpy as np
from numpy.typing import ArrayLike

from neural_ensembles.search.problem import Objective, Problem, SearchResult, check_parameter
from neural_ensembles.utils.jit import kernel
from neural_ensembles.utils.seeds import Seed

BEST_NEST = -1  # a placeholder for the index of the best nest
RANDOM_BATCH_SIZE = 2**14  # values drawn from each distribution at a time
MAX_LEVY_FACTOR = 1e26  # keeps a step finite in float32


def cuckoo_search(
    objective: Objective,
    bounds: ArrayLike,
    *,
    evaluations: int = 8000,
    nests: int = 25,
    pa: float = 0.25,
    beta: float = 1.5,
    scale: float = 0.01,
    seed: Seed = 0,
) -> SearchResult:
    """Minimize `objective`, which maps `points[n, dimension]` to n scores, by cuckoo search.

    `bounds` has a (low, high) pair for each dimension. Two moves alternate: a Lévy flight of index
    `beta` and step size `scale`, and a step along the difference of two nests that leaves each
    coordinate unchanged with probability `pa`. A candidate competes with its own nest. At most
    `evaluations` points are evaluated.
    """
    check_parameter("nests", nests, 2 <= nests <= evaluations, f"from 2 to {evaluations=}")
    check_parameter("pa", pa, 0 <= pa <= 1, "from 0 to 1")
    check_parameter("beta", beta, 0 < beta < 2, "above 0 and below 2")
    problem = Problem(objective, bounds)
    rng = np.random.default_rng(seed)
    points = problem.sample_points(nests, rng)
    scores = problem.evaluate_points(points)
    moves = _iterate_moves(points.shape, pa, beta, scale, rng)
    for factors, pairs in islice(moves, evaluations // nests - 1):
        candidates = _move_points(points, scores, factors, pairs, problem.low, problem.high)
        _accept_candidates(points, scores, candidates, problem.evaluate_points(candidates))
    return problem.get_result()


def _iterate_moves(
    shape: tuple[int, ...], pa: float, beta: float, scale: float, rng: np.random.Generator
) -> Iterator[tuple[np.ndarray, np.ndarray]]:
    """Yield `factors[nest, dimension]` and `pairs[2, nest]`, for each kind of move in turn."""
    batch_size = max(RANDOM_BATCH_SIZE // math.prod(shape), 1)
    nests = np.arange(shape[0])
    pairs_with_best = np.stack([nests, np.full_like(nests, BEST_NEST)])
    while True:
        flights = _draw_levy_steps((batch_size, *shape), beta, rng)
        flights *= float(scale) * rng.standard_normal(flights.shape, np.float32)
        is_moved = rng.random(flights.shape, np.float32) > pa
        steps = rng.random((batch_size, 1, 1), np.float32) * is_moved
        random_pairs = rng.permuted(np.tile(nests, (batch_size, 2, 1)), axis=2)
        for flight, step, pairs in zip(flights, steps, random_pairs, strict=True):
            yield flight, pairs_with_best  # equation 1, with α proportional to x - best
            yield step, pairs  # replaces the abandonment of nests in figure 1


def _draw_levy_steps(shape: tuple[int, ...], beta: float, rng: np.random.Generator) -> np.ndarray:
    """Sample equation 2, whose exponent is 1 + `beta`, by Mantegna's algorithm."""
    numerator = math.gamma(1 + beta) * math.sin(math.pi * beta / 2)
    denominator = math.gamma((1 + beta) / 2) * beta * 2 ** ((beta - 1) / 2)
    u, v = rng.standard_normal((2, *shape), np.float32)
    _scale_by_power(u.reshape(-1), v.reshape(-1), numerator / denominator, 1 / beta)
    return u


@kernel
def _scale_by_power(u: np.ndarray, v: np.ndarray, numerator: float, exponent: float) -> None:
    """Multiply `u` by (numerator / |v|) ** exponent, without NumPy's CPU-dependent `power`."""
    for i in range(len(u)):
        base = np.float32(numerator / max(abs(v[i]), 1e-9))
        u[i] *= min(base ** np.float32(exponent), np.float32(MAX_LEVY_FACTOR))


@kernel
def _move_points(
    points: np.ndarray,
    scores: np.ndarray,
    factors: np.ndarray,
    pairs: np.ndarray,
    low: np.ndarray,
    high: np.ndarray,
) -> np.ndarray:
    """Return `points + factors * (points[pairs[0]] - points[pairs[1]])`, clipped to the bounds."""
    candidates = np.empty_like(points)
    best = scores.argmin()
    for nest in range(len(points)):
        first = pairs[0, nest]
        second = best if pairs[1, nest] == BEST_NEST else pairs[1, nest]
        for d in range(len(low)):
            moved = points[nest, d] + factors[nest, d] * (points[first, d] - points[second, d])
            candidates[nest, d] = min(max(moved, low[d]), high[d])
    return candidates


@kernel
def _accept_candidates(
    points: np.ndarray, scores: np.ndarray, candidates: np.ndarray, candidate_scores: np.ndarray
) -> None:
    for nest in range(len(points)):
        if candidate_scores[nest] <= scores[nest]:
            scores[nest] = candidate_scores[nest]
            for d in range(points.shape[1]):
                points[nest, d] = candidates[nest, d]
