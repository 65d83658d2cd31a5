"""The second paper's experiment (Hua et al.): classifiers compared on shared, stratified splits."""

import math
import time
from collections.abc import Callable, Hashable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cache, cached_property, lru_cache, partial
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from neural_ensembles.datasets.suite import group_duplicate_rows
from neural_ensembles.ensembles.ensemble import Ensemble, aggregate_predictions, predict_members
from neural_ensembles.ensembles.selection import Selector
from neural_ensembles.ensembles.subset_fitness import SubsetFitness
from neural_ensembles.ensembles.training import (
    NetworkTrainer,
    Sample,
    train_adaboost,
    train_bagging,
    train_independent,
)
from neural_ensembles.methods.plugins import compute_member_weights, is_estimator, load_plugin
from neural_ensembles.methods.registry import BAGGING, CSEN, GASEN, Method
from neural_ensembles.networks.architecture import Networks
from neural_ensembles.networks.scg import ConjugateGradient
from neural_ensembles.preprocessing.preprocessor import Preprocessor
from neural_ensembles.preprocessing.splits import Splitter
from neural_ensembles.preprocessing.type_inference import infer_schema
from neural_ensembles.search.problem import SearchResult
from neural_ensembles.utils.seeds import derive_seed, make_rng

if TYPE_CHECKING:
    from sklearn.base import BaseEstimator

TREE_COUNT = 100  # of the random forest
WARM_UP_ROW_COUNT = 20
TRIAL_COLUMNS = ["method", "repeat", "test_error", "all_rows_error", "size", "test_rows"]
SEARCH_COLUMNS = ["selection_error", "fitness", "evaluations"]
SEARCH_COLUMNS += ["evaluations_to_best", "evaluations_to_common"]


@dataclass(frozen=True)
class SelectionProtocol:
    """The settings under `selection.protocol`."""

    test_share: float
    twins_together: bool
    scaling: str
    hidden: int
    iterations: int
    patience: int
    stopping_share: float
    members: int
    bootstrap: bool
    holdout_share: float
    evaluations: int
    threshold: float | None
    normalise: bool
    nests: int
    pa: float
    step: float

    def build_trainer(self) -> NetworkTrainer:
        solver = ConjugateGradient(self.iterations, self.patience)
        return NetworkTrainer((self.hidden,), "tanh", solver)

    def build_selector(self, search: str = "cuckoo") -> Selector:
        cuckoo_settings = self.nests, self.pa, self.step
        return Selector(search, self.evaluations, self.threshold, self.normalise, *cuckoo_settings)

    def split_selection_data(
        self, sample: Sample, holdout: bool, bootstrap: bool, rng: np.random.Generator
    ) -> tuple[Sample, Sample]:
        """Return the rows that train a pool, and the rows that score its subsets."""
        if holdout:
            holdout_mask = sample.splitter.draw_holdout(self.holdout_share, rng)
            return sample[~holdout_mask], sample[holdout_mask]
        if bootstrap:
            return sample, replace(sample, weights=sample.splitter.draw_bootstrap(rng)[0])
        return sample, sample

    def train_members(self, sample: Sample, bootstrap: bool, rng: np.random.Generator) -> Networks:
        trainer = self.build_trainer()
        if bootstrap:
            return train_bagging(trainer, sample, self.members, rng).networks
        return train_independent(trainer, sample, self.members, rng, self.stopping_share).networks


@dataclass(frozen=True, eq=False)
class ClassSplit:
    """`X` and `labels` hold all rows, scaled on the training rows. `test` is a row mask."""

    training: Sample
    X: np.ndarray
    labels: np.ndarray
    test: np.ndarray

    def compute_errors(self, scores: np.ndarray) -> dict[str, float]:
        """Return the error rates of a model's `[row, class]` scores for `X`."""
        is_error = scores.argmax(axis=1) != self.labels
        return {"test_error": is_error[self.test].mean(), "all_rows_error": is_error.mean()}


class ClassTable:
    """A table with a `target`, whose column types and duplicates are found once for all splits."""

    def __init__(self, table: pd.DataFrame, protocol: SelectionProtocol) -> None:
        self._protocol = protocol
        schema = infer_schema(table.drop(columns="target"))
        # An array is preprocessed several times faster than a DataFrame.
        is_numeric = set(schema.kinds.values()) == {"number"}
        self._features = schema.table.to_numpy(float) if is_numeric else schema.table
        self._labels, _ = pd.factorize(table["target"], sort=True)
        groups = group_duplicate_rows(table) if protocol.twins_together else None
        self._splitter = Splitter(len(table), self._labels, groups)

    def draw_test_mask(self, seed: int, repeat: int) -> np.ndarray:
        rng = make_rng(seed, "split", repeat)
        return self._splitter.draw_holdout(self._protocol.test_share, rng)

    def draw_split(self, seed: int, repeat: int) -> ClassSplit:
        test = self.draw_test_mask(seed, repeat)
        return self.build_split(test, np.arange(len(test)))

    def build_split(self, test: np.ndarray, rows: np.ndarray) -> ClassSplit:
        """Preprocess the rows with the indices `rows`. `test` is a mask of the whole table."""
        features, test = self._features.take(rows, axis=0), test[rows]
        classes, labels = np.unique(self._labels[rows], return_inverse=True)
        scaling = self._protocol.scaling
        X = Preprocessor.fit(features[~test], scaling, add_indicators=False).transform(features)
        training = Sample.from_labels(X[~test], labels[~test], len(classes))
        return ClassSplit(training, X, labels, test)


@dataclass(frozen=True, eq=False)
class Pool:
    """Candidate networks, the rows on which their subsets are evaluated, and the rows to predict.

    Methods share a pool, so its `[member, class, row]` scores and its fitness are cached.
    """

    networks: Networks
    selection_data: Sample
    X: np.ndarray

    @cached_property
    def scores(self) -> np.ndarray:
        return predict_members(self.networks, self.X)

    @cached_property
    def selection_scores(self) -> np.ndarray:
        return predict_members(self.networks, self.selection_data.X)

    @cached_property
    def fitness(self) -> SubsetFitness:
        data = self.selection_data
        return SubsetFitness(self.selection_scores, data.Y, data.weights, data.is_classification)

    def make_vote(self, weights: np.ndarray) -> FittedMethod:
        member_count = int(np.count_nonzero(weights))
        return FittedMethod(lambda: compute_vote(self.scores, weights), member_count)

    def select_vote(self, selector: Selector, rng: np.random.Generator) -> FittedMethod:
        """Return the equal vote of the subset with the best fitness."""
        search = selector.select_subset(self.fitness, rng)
        error = self.fitness.compute_components(search.x[None])[0, 0]
        return replace(self.make_vote(search.x), selection_error=error, search=search)


def compute_vote(scores: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Reduce `[member, class, row]` to `[row, class]`. `weights` may be a boolean mask."""
    selected = np.flatnonzero(weights)
    return aggregate_predictions(scores[selected], weights[selected].astype(float), "vote").T


@dataclass(frozen=True, eq=False)
class FittedMethod:
    predict: Callable[[], np.ndarray]  # returns `[row, class]` scores for the trainer's `X`
    member_count: int
    selection_error: float = math.nan
    search: SearchResult | None = None


class MethodTrainer:
    """Fits methods to `sample` to predict `X`, and caches the pools that they share."""

    def __init__(
        self, sample: Sample, X: np.ndarray, protocol: SelectionProtocol, seed: int
    ) -> None:
        self.sample = sample
        self.X = X
        self.protocol = protocol
        self._seed = seed
        self._pools: dict[tuple[bool, bool], Pool] = {}
        self._cached_seconds: dict[Hashable, float] = {}
        self._reused_seconds = 0.0

    def fit_method(self, method: Method, rng: np.random.Generator) -> FittedMethod:
        protocol = self.protocol
        if method.source and not is_estimator(load_plugin(method)):
            return self._fit_selection_function(method, rng)
        if method.trainer == "peer":
            return self.fit_external(*_create_estimator(method), rng)
        if method.trainer == "network":
            networks = replace(protocol, members=1).train_members(self.sample, False, rng)
            return self.wrap_ensemble(Ensemble.from_equal_vote(networks))
        if method.trainer == "boost":
            trainer = protocol.build_trainer()
            ensemble, _ = train_adaboost(trainer, self.sample, protocol.members, rng)
            return self.wrap_ensemble(ensemble)
        if not method.search:
            return self.get_pool(method.holdout, bagged=True).make_vote(np.ones(protocol.members))
        pool = self.get_pool(method.holdout)
        with self._time_cached_step(pool):
            _ = pool.fitness
        return pool.select_vote(protocol.build_selector(method.search), rng)

    def fit_timed(self, method: Method, rng: np.random.Generator) -> tuple[FittedMethod, float]:
        """Return the fit and its CPU seconds, which include those of the cached steps it reuses."""
        start_time = time.process_time() + self._reused_seconds
        fitted = self.fit_method(method, rng)
        return fitted, time.process_time() + self._reused_seconds - start_time

    def get_pool(self, holdout: bool, bagged: bool = False) -> Pool:
        """Return a cached pool. A `bagged` one uses bootstraps even if the protocol does not."""
        protocol, bootstrap = self.protocol, bagged or self.protocol.bootstrap
        key = holdout, bootstrap
        with self._time_cached_step(key):
            if key not in self._pools:
                rng = make_rng(self._seed, "pool", holdout)
                training, selection = protocol.split_selection_data(self.sample, *key, rng)
                networks = protocol.train_members(training, bootstrap, rng)
                self._pools[key] = Pool(networks, selection, self.X)
        return self._pools[key]

    def wrap_ensemble(self, ensemble: Ensemble) -> FittedMethod:
        return FittedMethod(partial(ensemble.predict, self.X), len(ensemble))

    def fit_external(
        self, estimator: BaseEstimator, member_count: int, rng: np.random.Generator
    ) -> FittedMethod:
        from neural_ensembles.estimators.external import ExternalClassifier  # imports scikit-learn

        model = ExternalClassifier(estimator, self.sample, rng)
        return FittedMethod(partial(model.predict, self.X), member_count)

    def _fit_selection_function(self, method: Method, rng: np.random.Generator) -> FittedMethod:
        pool = self.get_pool(holdout=False)
        scores, data = pool.selection_scores, pool.selection_data
        weights = compute_member_weights(method, scores, data, rng)
        is_error = compute_vote(scores, weights).argmax(axis=1) != data.Y.argmax(axis=1)
        error = np.average(is_error, weights=data.weights)
        return replace(pool.make_vote(weights), selection_error=error)

    @contextmanager
    def _time_cached_step(self, key: Hashable) -> Iterator[None]:
        """Record the CPU seconds of a step's first run, and count them again on each reuse."""
        self._reused_seconds += self._cached_seconds.get(key, 0.0)
        start_time = time.process_time()
        yield
        self._cached_seconds.setdefault(key, time.process_time() - start_time)


def _create_estimator(method: Method) -> tuple[BaseEstimator, int]:
    """Return a user's or scikit-learn's classifier, and its member count."""
    from sklearn import ensemble  # slow to import

    if method.source:
        return load_plugin(method), 1
    if method.name == "gradient_boosting":
        # Early stopping would hold out random rows, whatever their connection.
        return ensemble.HistGradientBoostingClassifier(early_stopping=False), 1
    return ensemble.RandomForestClassifier(TREE_COUNT), TREE_COUNT


def compare_classifiers(
    table: pd.DataFrame,
    protocol: SelectionProtocol,
    methods: Sequence[Method],
    repeats: Iterable[int],
    seed: int,
    fixed_split: int | None = None,
    control_repeats: float = math.inf,
) -> tuple[pd.DataFrame, pd.DataFrame]:
    """Return each method's errors on each repeat, and its CPU seconds to build.

    A repeat has its own split and its own seed; with `fixed_split`, only its own seed. Control
    methods, which the paper lacks, run on the first `control_repeats` repeats only.
    """
    draw_split = lru_cache(maxsize=1)(ClassTable(table, protocol).draw_split)
    _warm_up(protocol, tuple(methods))
    records: list[dict[str, object]] = []
    for repeat in repeats:
        split = draw_split(seed, repeat if fixed_split is None else fixed_split)
        trainer = MethodTrainer(split.training, split.X, protocol, derive_seed(seed, repeat))
        active = [method for method in methods if not method.is_control or repeat < control_repeats]
        fits, seconds = {}, {}
        # The order alternates, so that no method always runs with warm CPU caches.
        for method in active[::-1] if repeat % 2 else active:
            rng = make_rng(seed, repeat, method.name)
            fits[method], seconds[method] = trainer.fit_timed(method, rng)
        evaluation_counts = _count_evaluations_to_common_fitness(fits)
        for method in active:
            fitted = fits[method]
            record = {"method": method.name, "repeat": repeat, "seconds": seconds[method]}
            record |= split.compute_errors(fitted.predict())
            record |= {"size": fitted.member_count, "test_rows": split.test.sum()}
            record["selection_error"] = fitted.selection_error
            if search := fitted.search:
                record |= {"fitness": search.fun, "evaluations": search.evaluations}
                record["evaluations_to_best"] = search.evaluations_to_best
                record["evaluations_to_common"] = evaluation_counts.get(method)
            records.append(record)
    trials = pd.DataFrame(records, columns=[*TRIAL_COLUMNS, *SEARCH_COLUMNS])
    times = pd.DataFrame(records, columns=["method", "repeat", "seconds"])
    return trials.astype(dict.fromkeys(SEARCH_COLUMNS, float)), times


@cache
def _warm_up(protocol: SelectionProtocol, methods: tuple[Method, ...]) -> None:
    """Load the compiled kernels, so that no build time includes that."""
    rng = np.random.default_rng(0)
    X = rng.random((WARM_UP_ROW_COUNT, 2), np.float32)
    sample = Sample.from_labels(X, np.arange(WARM_UP_ROW_COUNT) % 2, 2)
    trainer = MethodTrainer(sample, X, replace(protocol, members=2, iterations=1), 0)
    for method in methods:
        trainer.fit_method(BAGGING if method.source else method, rng)


def _count_evaluations_to_common_fitness(fits: Mapping[Method, FittedMethod]) -> dict[Method, int]:
    """Count the evaluations that GASEN and CSEN take to reach the worse of their final scores."""
    searches = {method: fitted.search for method, fitted in fits.items() if fitted.search}
    counts: dict[Method, int] = {}
    for pair in [(GASEN, CSEN), (GASEN.to_holdout_variant(), CSEN.to_holdout_variant())]:
        if set(pair) <= searches.keys():
            fitness = max(searches[method].fun for method in pair)
            counts |= {method: searches[method].count_evaluations_to(fitness) for method in pair}
    return counts
