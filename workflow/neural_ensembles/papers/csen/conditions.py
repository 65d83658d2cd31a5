"""When ensemble selection helps: a one-factor-at-a-time experiment on one split of a table."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import astuple, dataclass, replace
from functools import cache, partial
from itertools import cycle, islice
from typing import Any

import numpy as np
import pandas as pd
from sklearn.linear_model import RidgeClassifier
from sklearn.naive_bayes import GaussianNB
from sklearn.neighbors import KNeighborsClassifier
from sklearn.tree import DecisionTreeClassifier

from neural_ensembles.ensembles.ensemble import one_hot_votes, predict_members
from neural_ensembles.ensembles.selection import select_members
from neural_ensembles.ensembles.training import Sample
from neural_ensembles.estimators.external import ExternalClassifier
from neural_ensembles.methods.plugins import compute_member_weights, is_estimator, load_plugin
from neural_ensembles.methods.registry import Method
from neural_ensembles.papers.csen.experiment import (
    ClassSplit,
    ClassTable,
    SelectionProtocol,
    compute_vote,
)
from neural_ensembles.utils.seeds import make_rng

TEST_FRACTION = 1 / 3
SUBSPACE_FRACTION = 1 / 3
HIDDEN_SIZES = (1, 2, 4, 10, 32)
ITERATION_LIMITS = (3, 10, 30, 1000)
OTHER_MODELS = (DecisionTreeClassifier(), KNeighborsClassifier(), GaussianNB(), RidgeClassifier())
COLUMNS = ["factor", "level", "method", "repeat", "test_error", "test_rows", "size", "disagreement"]


@dataclass(frozen=True, eq=False)
class PoolBuilder:
    """Each method trains a pool on `sample`, and returns `[member, class, row]` scores for `X`."""

    sample: Sample
    X: np.ndarray
    protocol: SelectionProtocol
    rng: np.random.Generator

    def predict_networks(self, bootstrap: bool = True, **overrides: Any) -> np.ndarray:
        """Use the paper's networks, with `overrides` applied to the protocol."""
        protocol = replace(self.protocol, **overrides)
        return predict_members(protocol.train_members(self.sample, bootstrap, self.rng), self.X)

    def predict_subspaces(self) -> np.ndarray:
        """Use the random subspace method (Ho 1998)."""
        input_count = self.X.shape[1]
        subspace_size = max(round(input_count * SUBSPACE_FRACTION), 1)
        scores = []
        for _ in range(self.protocol.members):
            columns = self.rng.choice(input_count, subspace_size, replace=False)
            sample = replace(self.sample, X=self.sample.X.take(columns, axis=1))
            builder = replace(self, sample=sample, X=self.X.take(columns, axis=1))
            scores.append(builder.predict_networks(members=1))
        return np.concatenate(scores)

    def predict_mixed_networks(self) -> np.ndarray:
        """Cycle through sizes and iteration limits, so that 20 members cover every combination."""
        settings = zip(cycle(HIDDEN_SIZES), cycle(ITERATION_LIMITS))
        scores = [
            self.predict_networks(members=1, hidden=hidden, iterations=iterations)
            for hidden, iterations in islice(settings, self.protocol.members)
        ]
        return np.concatenate(scores)

    def predict_mixed_models(self) -> np.ndarray:
        """Cycle through a network and `OTHER_MODELS`, each trained on a bootstrap sample."""
        scores = []
        for model in islice(cycle([None, *OTHER_MODELS]), self.protocol.members):
            if model is None:
                scores.append(self.predict_networks(members=1)[0])
            else:
                resample = self.sample[self.rng.integers(len(self.sample), size=len(self.sample))]
                scores.append(ExternalClassifier(model, resample, self.rng).predict(self.X).T)
        return np.array(scores)


POOL_KINDS: dict[str, Callable[[PoolBuilder], np.ndarray]] = {
    "same_rows": partial(PoolBuilder.predict_networks, bootstrap=False),
    "bootstraps": PoolBuilder.predict_networks,  # the paper's pool
    "one_unit": partial(PoolBuilder.predict_networks, hidden=1),  # underfits most tasks
    "subspaces": PoolBuilder.predict_subspaces,
    "unlike_networks": PoolBuilder.predict_mixed_networks,
    "unlike_models": PoolBuilder.predict_mixed_models,
}


@dataclass(frozen=True)
class Condition:
    """One level of each factor. The field order is hashed into seeds."""

    rows: int  # the maximum number of training rows
    noise: float  # the fraction of them that is mislabelled
    members: int
    pool: str


@dataclass(frozen=True)
class ConditionPlan:
    """The settings under `suite.conditions.levels`: the levels of each factor."""

    usual_rows: int
    rows: Sequence[int]
    noise: Sequence[float]
    members: Sequence[int]
    pool: Sequence[str]

    def list_conditions(self, member_count: int, row_count: int) -> Iterator[tuple[str, Condition]]:
        """Yield (factor, condition). `rows` varies only if `row_count` covers all its levels."""
        default = Condition(self.usual_rows, 0.0, member_count, "bootstraps")
        if row_count >= max(self.rows, default=0):
            yield from (("rows", replace(default, rows=rows)) for rows in self.rows)
        yield from (("noise", replace(default, noise=float(noise))) for noise in self.noise)
        yield from (("members", replace(default, members=count)) for count in self.members)
        yield from (("pool", replace(default, pool=kind)) for kind in self.pool)


def compare_conditions(
    table: pd.DataFrame,
    protocol: SelectionProtocol,
    plan: ConditionPlan,
    methods: Sequence[Method],
    repeat: int,
    seed: int,
) -> pd.DataFrame:
    """Return each method's test error under each condition. All conditions share the test rows."""
    methods = [m for m in methods if not (m.source and is_estimator(load_plugin(m)))]
    protocol = replace(protocol, test_share=TEST_FRACTION, twins_together=True)
    class_table = ClassTable(table, protocol)
    test = class_table.draw_test_mask(seed, repeat)
    order = make_rng(seed, "order", repeat).permutation(np.flatnonzero(~test))

    @cache
    def build_split(training_row_count: int) -> ClassSplit:
        rows = np.concatenate([order[:training_row_count], np.flatnonzero(test)])
        return class_table.build_split(test, rows)

    @cache
    def score_condition(condition: Condition) -> list[dict[str, object]]:
        get_rng = partial(make_rng, seed, repeat, *astuple(condition))
        split = build_split(condition.rows)
        return list(_score_methods(split, condition, protocol, methods, get_rng))

    trials = [
        {"factor": factor, "level": str(getattr(condition, factor)), "repeat": repeat} | scores
        for factor, condition in plan.list_conditions(protocol.members, len(order))
        for scores in score_condition(condition)
    ]
    return pd.DataFrame(trials, columns=COLUMNS)


def _score_methods(
    split: ClassSplit,
    condition: Condition,
    protocol: SelectionProtocol,
    methods: Sequence[Method],
    get_rng: Callable[..., np.random.Generator],
) -> Iterator[dict[str, object]]:
    protocol = replace(protocol, members=condition.members)
    sample = add_label_noise(split.training, condition.noise, get_rng("noise"))
    labels = split.labels[split.test]

    @cache
    def predict_pool(holdout: bool) -> tuple[Sample, np.ndarray, np.ndarray]:
        rng = get_rng("pool", holdout)
        training, selection = protocol.split_selection_data(sample, holdout, True, rng)
        X = np.concatenate([selection.X, split.X[split.test]])
        scores = POOL_KINDS[condition.pool](PoolBuilder(training, X, protocol, rng))
        return selection, scores[..., : len(selection)], scores[..., len(selection) :]

    for method in methods:
        selection, selection_scores, test_scores = predict_pool(method.holdout)
        weights, rng = np.ones(protocol.members), get_rng(method.name)
        if method.source:
            weights = compute_member_weights(method, selection_scores, selection, rng)
        elif method.search:
            selector = protocol.build_selector(method.search)
            weights = select_members(selector, selection_scores, selection, rng).x
        yield {
            "method": method.name,
            "test_error": np.mean(compute_vote(test_scores, weights).argmax(axis=1) != labels),
            "test_rows": len(labels),
            "size": np.count_nonzero(weights),
            "disagreement": compute_disagreement(test_scores),
        }


def compute_disagreement(scores: np.ndarray) -> float:
    """Return the probability that two members disagree on a row, from `[member, class, row]`."""
    votes = one_hot_votes(scores).sum(axis=0)
    agreeing_pairs = (votes * (votes - 1)).sum(axis=0)
    return float(1 - agreeing_pairs.mean() / (len(scores) * (len(scores) - 1)))


def add_label_noise(sample: Sample, fraction: float, rng: np.random.Generator) -> Sample:
    """Move `fraction` of the rows to another class, drawn uniformly."""
    labels, class_count = sample.Y.argmax(axis=1), sample.Y.shape[1]
    rows = rng.choice(len(labels), round(fraction * len(labels)), replace=False)
    labels[rows] = (labels[rows] + rng.integers(1, class_count, len(rows))) % class_count
    return Sample.from_labels(sample.X, labels, class_count)
