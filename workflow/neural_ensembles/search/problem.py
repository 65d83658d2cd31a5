"""A box-constrained objective that records the progress of a search, and the search's result."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import ArrayLike

Objective = Callable[[np.ndarray], ArrayLike]  # points[n, dimension] to n scores; lower is better


@dataclass(frozen=True, eq=False)
class SearchResult:
    """The best point `x` and its score `fun`.

    `history` and `path` hold the best score and point so far, initially and after each generation.
    `improvements` maps each new lowest score to the evaluation count at which it was reached.
    """

    x: np.ndarray
    fun: float
    evaluations: int
    improvements: dict[float, int]
    history: np.ndarray
    path: np.ndarray

    @property
    def evaluations_to_best(self) -> int:
        return self.count_evaluations_to(self.fun)

    def count_evaluations_to(self, score: float) -> int:
        """Count the evaluations up to the first whose score was at most `score`."""
        return min(count for reached, count in self.improvements.items() if reached <= score)


class Problem:
    """Evaluates one generation at a time, and tracks the best point. NaN counts as infinity."""

    def __init__(self, objective: Objective, bounds: ArrayLike) -> None:
        limits = np.asarray(bounds, float)
        if limits.shape[1:] != (2,) or not limits.size:
            raise ValueError(f"bounds must list a (low, high) pair for each dimension: {bounds!r}.")
        self.low, self.high = limits.T.copy()
        if not (self.low <= self.high).all():
            raise ValueError(f"Each lower bound must be at most its upper bound: {bounds!r}.")
        self.best_point, self.best_score = self.low, np.inf
        self._objective = objective
        self._evaluation_count = 0
        self._improvements: dict[float, int] = {}
        self._history: list[float] = []
        self._path: list[np.ndarray] = []

    def sample_points(self, count: int, rng: np.random.Generator) -> np.ndarray:
        if not np.isfinite(self.high - self.low).all():
            raise ValueError(f"Random points require finite bounds, not {self.low} to {self.high}.")
        return self.low + (self.high - self.low) * rng.random((count, len(self.low)))

    def clip_points(self, points: np.ndarray) -> np.ndarray:
        return np.minimum(np.maximum(points, self.low), self.high)

    def evaluate_points(self, points: np.ndarray) -> np.ndarray:
        """Return the scores of a generation, and append the best so far to the history."""
        # The objective gets a copy, because it may modify or retain its argument.
        scores = np.fmin(self._objective(points.copy()), np.inf, dtype=float)
        if scores.shape != points.shape[:1]:
            raise ValueError(
                f"objective must return one score for each row of its argument, but returned shape "
                f"{scores.shape} for shape {points.shape}."
            )
        best = scores.argmin()
        if scores[best] < self.best_score or not self._evaluation_count:
            running_minimum = np.minimum.accumulate(np.append(self.best_score, scores))
            for index in np.flatnonzero(scores < running_minimum[:-1]).tolist():
                self._improvements[float(scores[index])] = self._evaluation_count + index + 1
            self.best_point, self.best_score = points[best].copy(), float(scores[best])
        self._evaluation_count += len(points)
        self._history.append(self.best_score)
        self._path.append(self.best_point)
        return scores

    def get_result(self) -> SearchResult:
        if self.best_score == np.inf:
            raise ValueError("objective returned no finite score.")
        return SearchResult(
            x=self.best_point,
            fun=self.best_score,
            evaluations=self._evaluation_count,
            improvements=self._improvements,
            history=np.array(self._history),
            path=np.array(self._path),
        )


def check_parameter(name: str, value: object, is_valid: object, rule: str) -> None:
    if not is_valid:
        raise ValueError(f"{name} must be {rule}, not {value!r}.")
