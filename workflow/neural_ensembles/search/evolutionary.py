"""Improved fast evolutionary programming (IFEP), and the genetic algorithm of GASEN."""

from collections.abc import Callable

import numpy as np
from numpy.typing import ArrayLike

from neural_ensembles.search.problem import Objective, Problem, SearchResult, check_parameter
from neural_ensembles.utils.portable_math import exp
from neural_ensembles.utils.seeds import Seed

MUTATIONS = {
    "both": ("standard_normal", "standard_cauchy"),  # IFEP
    "gaussian": ("standard_normal",),  # CEP
    "cauchy": ("standard_cauchy",),  # FEP
}
SELECTIONS = ("tournament", "truncation")


def ifep(
    objective: Objective,
    bounds: ArrayLike,
    *,
    population: int = 50,
    generations: int = 1500,
    step: float = 3.0,
    min_step: float = 1e-3,
    mutation: str = "both",
    selection: str = "tournament",
    opponents: int = 10,
    start: ArrayLike | None = None,
    seed: Seed = 0,
    progress: Callable[[int, int], None] | None = None,
) -> SearchResult:
    """Minimize `objective`, which maps `points[n, dimension]` to n scores, by IFEP.

    `bounds` has a (low, high) pair for each dimension; they may be infinite if `start` gives the
    initial population. Each parent keeps the better of a Gaussian and a Cauchy child (Yao, Liu and
    Lin 1999); `mutation="gaussian"` or `"cauchy"` makes one child. Step sizes self-adapt from
    `step` and stay above `min_step`, without which the search stalls. `selection` is `"truncation"`
    or a `"tournament"` against `opponents` others. Steps and equations are numbered as in section 3
    of Yao, Fischer and Brown.
    """
    check_parameter("mutation", mutation, mutation in MUTATIONS, f"one of {tuple(MUTATIONS)}")
    check_parameter("selection", selection, selection in SELECTIONS, f"one of {SELECTIONS}")
    check_parameter("generations", generations, generations >= 0, "at least 0")
    for name, value in {"population": population, "opponents": opponents, "step": step}.items():
        check_parameter(name, value, value > 0, "positive")
    problem = Problem(objective, bounds)
    rng = np.random.default_rng(seed)
    n = len(problem.low)
    tau, tau_prime = (2 * n**0.5) ** -0.5, (2 * n) ** -0.5

    # Steps 1 and 2: the initial population of μ points x with step sizes η, and its scores.
    x = problem.sample_points(population, rng) if start is None else np.asarray(start, float)
    is_valid = x.shape[1:] == (n,) and len(x) and np.isfinite(x).all()
    check_parameter("start", start, is_valid, f"a row of {n} finite numbers for each individual")
    mu = len(x)
    x, eta = problem.clip_points(x), np.full((mu, n), float(step))
    scores = problem.evaluate_points(x)

    for generation in range(generations):
        # Steps 3 and 4. Equation 5 uses the parent's η, as Yao, Liu and Lin do.
        noise = np.array([getattr(rng, method)((mu, n)) for method in MUTATIONS[mutation]])
        children = problem.clip_points(x + eta * noise)  # equation 5
        child_scores = problem.evaluate_points(children.reshape(-1, n)).reshape(-1, mu)
        best_children = child_scores.argmin(axis=0), np.arange(mu)
        exponent = tau_prime * rng.standard_normal((mu, 1)) + tau * rng.standard_normal((mu, n))
        child_eta = np.maximum(eta * exp(exponent), min_step)  # equation 4

        # Steps 5 and 6: select μ of the parents and children, by wins and then by score.
        x = np.concatenate([x, children[best_children]])
        eta = np.concatenate([eta, child_eta])
        scores = np.concatenate([scores, child_scores[best_children]])
        wins: np.ndarray = np.zeros(2 * mu)
        if selection == "tournament":
            opponent_scores = scores[rng.integers(2 * mu, size=(2 * mu, opponents))]
            wins = (scores[:, None] <= opponent_scores).sum(axis=1)
        survivors = np.lexsort((scores, -wins))[:mu]
        x, eta, scores = x[survivors], eta[survivors], scores[survivors]
        if progress:
            progress(generation + 1, generations)
    return problem.get_result()


GENETIC_POPULATION = 80
CROSSOVER_PROBABILITY = 0.8  # of each child
MUTATION_PROBABILITY = 0.1  # of each coordinate
MUTATION_STD = 0.1  # as a fraction of the coordinate's range


def genetic_search(
    objective: Objective, bounds: ArrayLike, *, evaluations: int = 8000, seed: Seed = 0
) -> SearchResult:
    """Minimize by rank selection, arithmetic crossover, Gaussian mutation and elitism.

    This real-coded genetic algorithm is the search of GASEN (Zhou, Wu and Tang 2002).
    """
    size = GENETIC_POPULATION
    check_parameter("evaluations", evaluations, evaluations >= size, f"at least {size}")
    problem = Problem(objective, bounds)
    rng = np.random.default_rng(seed)
    points = problem.sample_points(size, rng)
    scores = problem.evaluate_points(points)
    mutation_std = np.broadcast_to(MUTATION_STD * (problem.high - problem.low), points.shape)
    for _ in range(evaluations // size - 1):
        # The minimum of two uniform draws has a probability that falls linearly with rank.
        ranks = rng.integers(size, size=(2, 2, size)).min(axis=0)
        first, second = points[np.argsort(scores, kind="stable")[ranks]]
        blend = rng.random((size, 1)) * (rng.random((size, 1)) < CROSSOVER_PROBABILITY)
        children = first + blend * (second - first)
        is_mutated = rng.random(children.shape) < MUTATION_PROBABILITY
        children[is_mutated] += mutation_std[is_mutated] * rng.standard_normal(is_mutated.sum())
        points = problem.clip_points(children)
        scores = problem.evaluate_points(points)
        worst = scores.argmax()
        points[worst], scores[worst] = problem.best_point, problem.best_score
    return problem.get_result()
