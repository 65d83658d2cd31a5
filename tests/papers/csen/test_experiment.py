"""The second paper's classifiers, splits and trials."""

from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest

from neural_ensembles.datasets.catalog import get_bundled_path
from neural_ensembles.datasets.prepared import read_dataset
from neural_ensembles.methods.registry import BAGGING, CLASSIFIERS, CSEN, GASEN, PAPER_CLASSIFIERS
from neural_ensembles.papers.csen import experiment
from neural_ensembles.papers.csen.experiment import (
    ClassTable,
    MethodTrainer,
    SelectionProtocol,
    compare_classifiers,
)
from neural_ensembles.pipeline.settings import load_defaults

CANCER = read_dataset(get_bundled_path("cancer"))
PROTOCOL = replace(
    SelectionProtocol(**load_defaults()["selection"]["protocol"]), members=5, evaluations=200
)


@pytest.mark.parametrize("method", CLASSIFIERS)
def test_changing_test_rows_affects_no_fitted_model(method):
    split = ClassTable(CANCER, PROTOCOL).draw_split(0, 0)
    changed = CANCER.copy()
    changed.loc[split.test, changed.columns[:-1]] *= -50
    other = ClassTable(changed, PROTOCOL).draw_split(0, 0)
    assert (other.X[split.test] != split.X[split.test]).any()
    before, after = (
        MethodTrainer(variant.training, split.X, PROTOCOL, 0)
        .fit_method(CLASSIFIERS[method], np.random.default_rng(0))
        .predict()
        for variant in (split, other)
    )
    assert (after == before).all()
    assert split.compute_errors(before)["test_error"] < 0.1


def test_build_time_includes_cached_pool_and_fitness(monkeypatch):
    """Advance a fake clock by 100 seconds for training a pool, and by 10 for its fitness."""
    clock = SimpleNamespace(seconds=0)

    def add_cost(function, seconds):
        def call_function(*arguments):
            clock.seconds += seconds
            return function(*arguments)

        return call_function

    monkeypatch.setattr(experiment, "time", SimpleNamespace(process_time=lambda: clock.seconds))
    monkeypatch.setattr(experiment, "train_bagging", add_cost(experiment.train_bagging, 100))
    monkeypatch.setattr(experiment, "SubsetFitness", add_cost(experiment.SubsetFitness, 10))
    _, times = compare_classifiers(CANCER, PROTOCOL, [BAGGING, GASEN, CSEN], range(2), 0)
    assert times["seconds"].tolist() == [100, 110, 110] * 2
    start_seconds = clock.seconds
    compare_classifiers(CANCER, PROTOCOL, [BAGGING, GASEN, CSEN], [0], 0)
    assert clock.seconds - start_seconds == 110


def test_trial_is_independent_of_other_methods_and_repeats():
    all_trials, times = compare_classifiers(
        CANCER, PROTOCOL, [*PAPER_CLASSIFIERS.values()], range(3), 0
    )
    single_trial, _ = compare_classifiers(CANCER, PROTOCOL, [CSEN], [2], 0)
    columns = single_trial.columns.drop("evaluations_to_common")
    assert all_trials[columns].tail(1).reset_index(drop=True).equals(single_trial[columns])
    seconds = times.pivot(index="repeat", columns="method", values="seconds")
    assert (seconds > 0).all(axis=None)


def test_evaluations_are_counted_to_the_worse_final_fitness():
    trials, _ = compare_classifiers(
        CANCER, replace(PROTOCOL, members=20), [GASEN, CSEN], range(4), 0
    )
    is_worse = trials["fitness"] == trials.groupby("repeat")["fitness"].transform("max")
    saved = trials["evaluations_to_best"] - trials["evaluations_to_common"]
    assert (saved[is_worse] == 0).all()
    assert (saved >= 0).all() and (saved > 0).any()


@pytest.mark.parametrize("setting", [{"nests": 10}, {"pa": 0.9}, {"step": 1.0}])
def test_cuckoo_setting_changes_csen_only(setting):
    protocol = replace(PROTOCOL, members=20)
    before, after = (
        compare_classifiers(CANCER, variant, [GASEN, CSEN], [0], 0)[0][
            ["fitness", "evaluations_to_best"]
        ]
        for variant in (protocol, replace(protocol, **setting))
    )
    assert (before != after).any(axis=1).tolist() == [False, True]


def test_holdout_pool_is_not_trained_on_selection_rows():
    split = ClassTable(CANCER, PROTOCOL).draw_split(0, 0)
    trainer = MethodTrainer(split.training, split.X, PROTOCOL, 0)
    trainer.sample.X[:, 0] = np.arange(len(trainer.sample)) / 500  # a row identifier
    pool = trainer.get_pool(holdout=True)
    is_held_out = np.isin(trainer.sample.X[:, 0], pool.selection_data.X[:, 0])
    assert is_held_out.mean() == pytest.approx(0.25, abs=0.01)
    trainer.sample.X[is_held_out] = 99
    retrained = MethodTrainer(trainer.sample, split.X, PROTOCOL, 0).get_pool(holdout=True)
    assert (retrained.networks.values == pool.networks.values).all()


def test_twins_together_keeps_duplicates_on_one_side():
    def count_duplicates(protocol):
        test, features = (
            ClassTable(CANCER, protocol).draw_split(0, 0).test,
            CANCER.drop(columns="target"),
        )
        return len(features[test].merge(features[~test].drop_duplicates()))

    assert count_duplicates(PROTOCOL) > 40
    assert count_duplicates(replace(PROTOCOL, twins_together=True)) == 0


def test_control_repeats_truncates_only_control_methods():
    methods = [CSEN, CLASSIFIERS["greedy"]]
    complete, _ = compare_classifiers(CANCER, PROTOCOL, methods, range(3), 0)
    truncated, _ = compare_classifiers(CANCER, PROTOCOL, methods, range(3), 0, control_repeats=2)
    assert truncated.equals(complete.iloc[:-1])
