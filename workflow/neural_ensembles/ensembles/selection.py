"""Selective ensembles: CSEN (Hua et al., figure 2), GASEN, and three baseline searches."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from numpy.random import Generator

from neural_ensembles.ensembles.subset_fitness import Fitness, make_fitness
from neural_ensembles.ensembles.training import Sample
from neural_ensembles.search.cuckoo import cuckoo_search
from neural_ensembles.search.evolutionary import genetic_search
from neural_ensembles.search.problem import Objective, Problem, SearchResult, check_parameter
from neural_ensembles.utils.jit import kernel

SEARCHES = ("cuckoo", "genetic", "random", "greedy", "exhaustive")
MAX_EXHAUSTIVE_MEMBERS = 24
BATCH_SIZE = 2**14  # subsets in a generation of random or exhaustive search
THRESHOLD_MULTIPLES = (0.0, 0.25, 0.5, 1.0, 2.0, 4.0)  # of the mean weight; 0 selects every member
TUNING_BUDGET_DIVISOR, MIN_TUNING_EVALUATIONS = 8, 100
# A regressor whose largest error exceeds the best one's by this factor is excluded: at its scale,
# the fixed-point fitness could not resolve the errors of the others.
MAX_ERROR_RATIO = 1e5


@dataclass(frozen=True)
class Selector:
    """A search for the best subset. `nests`, `pa` and `step` (`scale`) configure `cuckoo_search`.

    Cuckoo (CSEN), genetic (GASEN) and random search optimize the weight vector ω of figure 2 in
    [0, 1], and select the members whose weight reaches `threshold` (its λ; by default 1 / members).
    With `normalise`, weights are first scaled to sum to 1. `select_members` resolves "auto".
    """

    search: str = "cuckoo"
    evaluations: int = 8000
    threshold: float | str | None = None
    normalise: bool = True
    nests: int = 25
    pa: float = 0.25
    step: float = 0.01

    def select_subset(self, fitness: Fitness, rng: Generator) -> SearchResult:
        """Return a result whose `x` is a mask that selects at least one member."""
        if self.search == "greedy":
            return _search_greedily(fitness)
        if self.search == "exhaustive":
            return _search_exhaustively(fitness)
        optimizers: dict[str, Callable[..., SearchResult]] = {
            "cuckoo": partial(cuckoo_search, nests=self.nests, pa=self.pa, scale=self.step),
            "genetic": genetic_search,
            "random": _search_randomly,
        }
        result = optimizers[self.search](
            lambda weights: fitness(self.apply_threshold(weights)),
            [(0, 1)] * fitness.member_count,
            evaluations=self.evaluations,
            seed=rng,
        )
        path = self.apply_threshold(result.path)
        return replace(result, x=path[-1], path=path)

    def apply_threshold(self, weights: np.ndarray) -> np.ndarray:
        """Convert `weights[subset, member]` to masks. The largest weight is always selected."""
        threshold = 1 / weights.shape[1] if self.threshold is None else self.threshold
        return _apply_threshold(weights, float(threshold), self.normalise)


@kernel
def _apply_threshold(weights: np.ndarray, threshold: float, normalise: bool) -> np.ndarray:
    masks = np.empty(weights.shape, np.bool_)
    for i in range(len(weights)):
        total = max_weight = 0.0
        for m in range(weights.shape[1]):
            total, max_weight = total + weights[i, m], max(max_weight, weights[i, m])
        cutoff = min(threshold * total if normalise else threshold, max_weight)
        for m in range(weights.shape[1]):
            masks[i, m] = weights[i, m] >= cutoff
    return masks


def _search_randomly(
    objective: Objective, bounds: list[tuple[int, int]], *, evaluations: int, seed: Generator
) -> SearchResult:
    problem = Problem(objective, bounds)
    for start in range(0, evaluations, BATCH_SIZE):
        problem.evaluate_points(problem.sample_points(min(BATCH_SIZE, evaluations - start), seed))
    return problem.get_result()


def iterate_forward_selection(fitness: Objective, member_count: int) -> Iterator[np.ndarray]:
    """Yield masks of 1 to `member_count` members, each adding the member that scores best."""
    singletons, mask = np.eye(member_count, dtype=bool), np.zeros(member_count, bool)
    while not mask.all():
        candidates = mask | singletons[~mask]
        mask = candidates[np.argmin(fitness(candidates))]
        yield mask


def _search_greedily(fitness: Fitness) -> SearchResult:
    problem = Problem(fitness, [(0, 1)] * fitness.member_count)
    list(iterate_forward_selection(problem.evaluate_points, fitness.member_count))
    return problem.get_result()


def _search_exhaustively(fitness: Fitness) -> SearchResult:
    """Enumerate the subsets in Gray code order, which changes one member at a time."""
    member_count = fitness.member_count
    rule = f"at most {MAX_EXHAUSTIVE_MEMBERS} for exhaustive search"
    check_parameter("members", member_count, member_count <= MAX_EXHAUSTIVE_MEMBERS, rule)
    problem = Problem(fitness, [(0, 1)] * member_count)
    for start in range(1, 2**member_count, BATCH_SIZE):
        indices = np.arange(start, min(start + BATCH_SIZE, 2**member_count), dtype="<u4")
        codes = (indices ^ (indices >> 1)).view(np.uint8).reshape(-1, 4)
        masks = np.unpackbits(codes, axis=1, count=member_count, bitorder="little")
        problem.evaluate_points(masks.view(bool))
    return problem.get_result()


def choose_threshold(
    selector: Selector,
    predictions: np.ndarray,
    sample: Sample,
    rng: Generator,
    multiples: Sequence[float] = THRESHOLD_MULTIPLES,
) -> float:
    """Choose the threshold by two-fold cross-validation of the search within `sample`.

    The search's own fitness cannot choose: it favors whichever threshold overfits most.
    """
    thresholds = np.sort(multiples) / len(predictions)
    rows = np.flatnonzero(sample.weights)
    if len(rows) < 2:
        return float(thresholds[0])
    _, (in_first, *_) = sample[rows].splitter.make_fold_masks(2, rng)
    folds = rows[in_first], rows[~in_first]
    first, second = (make_fitness(predictions[..., fold], sample[fold]) for fold in folds)
    evaluations = max(selector.evaluations // TUNING_BUDGET_DIVISOR, MIN_TUNING_EVALUATIONS)

    def cross_validate(threshold: float) -> float:
        select = replace(selector, evaluations=evaluations, threshold=threshold).select_subset
        return second(select(first, rng).x[None])[0] + first(select(second, rng).x[None])[0]

    return float(min(thresholds, key=cross_validate))


def select_members(
    selector: Selector, predictions: np.ndarray, sample: Sample, rng: Generator
) -> SearchResult:
    """Select among any models, given their `predictions[member, output, row]` for `sample`."""
    errors = np.abs(predictions - sample.Y.T).max(axis=(1, 2))
    is_eligible = sample.is_classification | ~(errors > MAX_ERROR_RATIO * errors.min())
    predictions = predictions[is_eligible]
    fitness = make_fitness(predictions, sample)
    if selector.threshold == "auto":
        selector = replace(selector, threshold=choose_threshold(selector, predictions, sample, rng))
    result = selector.select_subset(fitness, rng)
    mask = is_eligible.copy()
    mask[is_eligible] = result.x
    return replace(result, x=mask)
