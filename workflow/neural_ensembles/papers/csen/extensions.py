"""Extensions of the second paper: CSEN's threshold, pools trained by NCL, and network traffic.

scikit-learn is slow to import, so the functions that need it import it when called.
"""

from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from neural_ensembles.ensembles.ensemble import Ensemble
from neural_ensembles.ensembles.selection import choose_threshold, iterate_forward_selection
from neural_ensembles.ensembles.training import NetworkTrainer
from neural_ensembles.methods.registry import BAGGING, Method
from neural_ensembles.networks.adam import Adam
from neural_ensembles.networks.architecture import Networks
from neural_ensembles.networks.embeddings import Embeddings, fit_piecewise_linear
from neural_ensembles.papers.csen.experiment import (
    ClassTable,
    FittedMethod,
    MethodTrainer,
    Pool,
    SelectionProtocol,
)
from neural_ensembles.preprocessing.splits import Splitter
from neural_ensembles.utils.seeds import derive_seed, make_rng

TRAFFIC_COLUMNS = ["split", "method", "repeat", "connection", "rows", "errors"]

type Record = dict[str, str | float]  # a row of a table of trials


@dataclass(frozen=True)
class NCLSettings:
    """The settings under `extensions.ncl`."""

    hidden: Sequence[int]
    activation: str
    bins: int
    lam: float
    adam: Mapping[str, Any]


class PoolExperiment:
    """One split of the second paper's experiment, with its bagged pool and one trained by NCL."""

    def __init__(
        self,
        table: pd.DataFrame,
        protocol: SelectionProtocol,
        settings: NCLSettings,
        repeat: int,
        seed: int,
    ) -> None:
        split = ClassTable(table, protocol).draw_split(seed, repeat)
        self._protocol = protocol
        self._settings = settings
        self._make_rng = partial(make_rng, seed, repeat)
        X, self._labels = split.X[split.test], split.labels[split.test]
        self._trainer = MethodTrainer(split.training, X, protocol, derive_seed(seed, repeat))
        self.bagged = self._trainer.get_pool(holdout=False)
        self.ncl = replace(self.bagged, networks=self._train_ncl(settings.lam))

    def compare_classifiers(self, include_sklearn: bool) -> Iterator[Record]:
        trainer = self._trainer
        fits = {
            "bagging": trainer.fit_method(BAGGING, self._make_rng("bagging")),
            "csen": self._fit_csen(self.bagged, self._protocol.threshold),
            "ncl": trainer.wrap_ensemble(Ensemble.from_mean_output(self.ncl.networks)),
            "apart": trainer.wrap_ensemble(Ensemble.from_mean_output(self._train_ncl(0.0))),
            "ncl_csen": self._fit_csen(self.ncl, self._protocol.threshold),
        }
        if include_sklearn:
            fits["sklearn"] = self._fit_bagged_mlps()
        return ({"method": name, **self._score_method(fitted)} for name, fitted in fits.items())

    def compare_thresholds(self, multiples: Sequence[float]) -> Iterator[Record]:
        """Score `multiples` of the paper's threshold, 1 / members, and that threshold itself."""
        pool, multiples = self.bagged, sorted({*multiples, 1.0})
        selector, rng = self._protocol.build_selector(), self._make_rng("threshold")
        tuned = choose_threshold(
            selector, pool.selection_scores, pool.selection_data, rng, multiples
        )
        records = {}
        for threshold in (multiple / len(pool.networks) for multiple in multiples):
            records[threshold] = self._score_method(self._fit_csen(pool, threshold))
            yield {"choice": "fixed", "threshold": threshold, **records[threshold]}
        yield {"choice": "auto", "threshold": tuned, **records[tuned]}

    def compare_sizes(self) -> Iterator[Record]:
        """Score each pool's vote after each step of greedy forward selection."""
        for name, pool in {"bagged": self.bagged, "ncl": self.ncl}.items():
            for mask in iterate_forward_selection(pool.fitness, len(pool.networks)):
                yield {"pool": name, **self._score_method(pool.make_vote(mask))}

    def _train_ncl(self, lam: float) -> Networks:
        """Train on every training row, without early stopping."""
        settings, sample = self._settings, self._trainer.sample
        embeddings = Embeddings(fit_piecewise_linear(sample.X, settings.bins))
        solver = Adam(**settings.adam)
        trainer = NetworkTrainer(tuple(settings.hidden), settings.activation, solver, embeddings)
        rows, rng = np.ones((1, len(sample)), bool), self._make_rng("ncl")
        return trainer.train(sample, rows, ~rows, rng, self._protocol.members, lam).networks

    def _fit_csen(self, pool: Pool, threshold: float | None) -> FittedMethod:
        selector = replace(self._protocol.build_selector(), threshold=threshold)
        return pool.select_vote(selector, self._make_rng("csen"))

    def _fit_bagged_mlps(self) -> FittedMethod:
        """Fit scikit-learn's bagged tanh networks, trained by L-BFGS, at their other defaults."""
        from sklearn.ensemble import BaggingClassifier
        from sklearn.neural_network import MLPClassifier

        network = MLPClassifier((self._protocol.hidden,), "tanh", solver="lbfgs")
        bagging = BaggingClassifier(network, self._protocol.members)
        rng = self._make_rng("sklearn")
        return self._trainer.fit_external(bagging, self._protocol.members, rng)

    def _score_method(self, fitted: FittedMethod) -> Record:
        error = np.mean(fitted.predict().argmax(axis=1) != self._labels)
        return {"test_error": error, "size": fitted.member_count, "test_rows": len(self._labels)}


def compare_on_traffic(
    table: pd.DataFrame,
    protocol: SelectionProtocol,
    methods: Sequence[Method],
    split_kind: str,
    fold_count: int,
    repeat: int,
    seed: int,
    progress: Callable[[int, int], None] = lambda done, total: None,
) -> pd.DataFrame:
    """Count each method's errors on each connection's test rows.

    Flows of one connection are correlated, so a "random" split leaks connections into the test
    rows. It tests one fold, to show that bias. The split "connections" is a grouped k-fold.
    """
    from neural_ensembles.estimators.ncl import NCLClassifier
    from neural_ensembles.estimators.selective import SelectiveEnsembleClassifier

    estimators = {
        "ncl_classifier": NCLClassifier,
        "selective_classifier": SelectiveEnsembleClassifier,
    }
    connections = table["connection"].to_numpy()
    flows = table.drop(columns="connection")
    features, class_table = flows.drop(columns="target"), ClassTable(flows, protocol)
    groups = connections if split_kind == "connections" else None
    splitter = Splitter(len(table), table["target"].to_numpy(), groups)
    _, test_masks = splitter.make_fold_masks(fold_count, make_rng(seed, "folds", repeat))
    if split_kind == "random":
        test_masks = test_masks[:1]

    records = []
    for fold, test in enumerate(test_masks):
        fold_seed = derive_seed(seed, repeat, fold)
        split = class_table.build_split(test, np.arange(len(table)))
        trainer = MethodTrainer(split.training, split.X[test], protocol, fold_seed)
        for method in methods:
            rng = make_rng(fold_seed, method.name)
            if method.name in estimators:  # They get the raw features and the connections.
                estimator = estimators[method.name](random_state=fold_seed)
                training_groups = None if groups is None else groups[~test]
                estimator.fit(features[~test], split.labels[~test], groups=training_groups)
                predicted = estimator.predict(features[test])
            else:
                predicted = trainer.fit_method(method, rng).predict().argmax(axis=1)
            is_error = pd.Series(predicted != split.labels[test])
            records += [
                (split_kind, method.name, repeat, connection, len(errors), errors.sum())
                for connection, errors in is_error.groupby(connections[test])
            ]
        progress(fold + 1, len(test_masks))
    return pd.DataFrame(records, columns=TRAFFIC_COLUMNS)
