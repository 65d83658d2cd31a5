"""CSEN's search against niapy's, on the same pool. The error is the Brier score plus error rate."""

from functools import partial

import numpy as np

from benchmarks.classification import Split, make_trainer
from benchmarks.harness import Case, Work

EVALUATION_COUNT = 8000


def train_pool(name: str, member_count: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return the probabilities, targets and bootstrap counts of the training rows."""
    from neural_ensembles.ensembles.ensemble import predict_members
    from neural_ensembles.ensembles.training import train_bagging

    sample, rng = Split.from_dataset(name).to_sample(), np.random.default_rng(0)
    networks = train_bagging(make_trainer(), sample, member_count, rng).networks
    return predict_members(networks, sample.X), sample.Y, sample.splitter.draw_bootstrap(rng)[0]


def prepare_selector(search: str, name: str, member_count: int) -> Work:
    from neural_ensembles.ensembles.selection import Selector
    from neural_ensembles.ensembles.subset_fitness import SubsetFitness

    pool = train_pool(name, member_count)

    def select_and_score() -> float:
        fitness = SubsetFitness(*pool, is_classification=True)
        result = Selector(search, EVALUATION_COUNT).select_subset(fitness, np.random.default_rng(0))
        return float(fitness.compute_components(result.x[None]).sum())

    return select_and_score


def prepare_niapy(name: str, member_count: int) -> Work:
    """The objective is one float32 product for the vote, and a small one for the Brier score."""
    from niapy.algorithms.basic import CuckooSearch
    from niapy.problems import Problem
    from niapy.task import Task

    probabilities, Y, counts = train_pool(name, member_count)
    in_bag = counts > 0
    probabilities, Y = probabilities[..., in_bag], Y[in_bag]
    row_weights = counts[in_bag] / counts.sum()

    class VoteProblem(Problem):
        def __init__(self) -> None:
            super().__init__(member_count, 0, 1)
            votes = probabilities == probabilities.max(axis=1, keepdims=True)
            scores = votes + probabilities / (member_count + 1)
            self.scores = scores.reshape(member_count, -1).astype(np.float32)
            residuals = ((probabilities - Y.T) * np.sqrt(row_weights)).reshape(member_count, -1)
            self.gram, self.labels = residuals @ residuals.T, Y.argmax(axis=1)

        def compute_components(self, weights: np.ndarray) -> tuple[float, float]:
            mask = (weights * member_count >= weights.sum()).astype(np.float32)
            predicted = (mask @ self.scores).reshape(Y.shape[1], -1).argmax(axis=0)
            error_rate = (predicted != self.labels) @ row_weights
            return error_rate, mask @ self.gram @ mask / mask.sum() ** 2

        def _evaluate(self, weights: np.ndarray) -> float:
            error_rate, brier_score = self.compute_components(weights)
            return error_rate + brier_score / (4 * len(counts))

    def select_and_score() -> float:
        problem = VoteProblem()
        best, _ = CuckooSearch(25, 0.25, seed=0).run(Task(problem, max_evals=EVALUATION_COUNT))
        return sum(problem.compute_components(best))

    return select_and_score


CASES = [
    *(
        Case(
            f"pool of {member_count}",
            name,
            {"cuckoo": partial(prepare_selector, "cuckoo"), "niapy": prepare_niapy},
            {"name": name, "member_count": member_count},
        )
        for member_count in (20, 200)
        for name in ("iris", "cancer", "thyroid")
    ),
    Case(
        "all subsets",
        "thyroid",
        {"exhaustive": partial(prepare_selector, "exhaustive")},
        {"name": "thyroid", "member_count": 20},
    ),
]
