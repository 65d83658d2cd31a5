"""The one-factor-at-a-time experiment on ensemble selection."""

from dataclasses import replace
from itertools import combinations

import numpy as np
import pytest

from neural_ensembles.datasets.catalog import get_bundled_path
from neural_ensembles.datasets.prepared import read_dataset
from neural_ensembles.ensembles.training import Sample
from neural_ensembles.methods.registry import BAGGING, CSEN
from neural_ensembles.papers.csen.conditions import (
    POOL_KINDS,
    ConditionPlan,
    PoolBuilder,
    add_label_noise,
    compare_conditions,
    compute_disagreement,
)
from neural_ensembles.papers.csen.experiment import ClassTable, SelectionProtocol
from neural_ensembles.pipeline.settings import load_defaults, load_schema

CANCER, WINE = (read_dataset(get_bundled_path(name)) for name in ("cancer", "wine"))
PROTOCOL = replace(
    SelectionProtocol(**load_defaults()["selection"]["protocol"]), members=5, evaluations=200
)
METHODS = [BAGGING, CSEN, CSEN.to_holdout_variant()]


@pytest.mark.parametrize("kind", POOL_KINDS)
def test_every_pool_kind_learns_and_returns_probabilities(kind):
    split = ClassTable(WINE, PROTOCOL).draw_split(0, 0)
    scores = POOL_KINDS[kind](
        PoolBuilder(split.training, split.X, PROTOCOL, np.random.default_rng(0))
    )
    assert scores.shape == (5, 3, len(WINE))
    np.testing.assert_allclose(scores.sum(axis=1), 1)
    assert split.compute_errors(scores.mean(axis=0).T)["test_error"] < 0.2


def test_schema_lists_every_pool_kind():
    levels = load_schema()["properties"]["suite"]["properties"]["conditions"]["properties"][
        "levels"
    ]
    assert levels["properties"]["pool"]["items"]["enum"] == list(POOL_KINDS)


def test_pools_train_on_requested_rows_without_test_rows_or_duplicates(monkeypatch):
    calls = []

    def record_call(builder):
        sample, X, protocol = builder.sample, builder.X, builder.protocol
        calls.append((sample.X, X[len(sample) :], protocol.members))
        return np.full((protocol.members, 2, len(X)), 0.5)

    monkeypatch.setitem(POOL_KINDS, "bootstraps", record_call)
    plan = ConditionPlan(usual_rows=200, rows=[50, 400], noise=[], members=[3], pool=[])
    compare_conditions(CANCER.dropna(), PROTOCOL, plan, [BAGGING], 0, 0)
    assert [(len(training), members) for training, _, members in calls] == [
        (50, 5),
        (400, 5),
        (200, 3),
    ]
    for training, tests, _ in calls:
        assert not {*map(bytes, training)} & {*map(bytes, tests)}


def test_conditions_are_independent_and_small_table_skips_rows_factor():
    plan = ConditionPlan(100, rows=[50, 1000], noise=[0, 0.4], members=[5], pool=["one_unit"])
    trials = compare_conditions(WINE, PROTOCOL, plan, METHODS, 0, 0)
    errors = trials.set_index(["factor", "level", "method"])["test_error"].sort_index()
    assert "rows" not in errors
    assert errors["noise", "0.0"].equals(errors["members", "5"])
    assert errors["noise", "0.4"].mean() > errors["noise", "0.0"].mean()
    subset_trials = compare_conditions(WINE, PROTOCOL, replace(plan, noise=[]), METHODS[2:], 0, 0)
    assert subset_trials.iloc[-1].equals(trials.iloc[-1])


def test_label_noise_changes_exactly_its_fraction_of_rows():
    sample = Sample.from_labels(np.zeros((200, 1), np.float32), np.arange(200) % 3, 3)
    noisy = add_label_noise(sample, 0.15, np.random.default_rng(0))
    assert (noisy.Y != sample.Y).any(axis=1).sum() == 30


def test_disagreement_is_mean_over_member_pairs():
    scores = np.random.default_rng(0).random((6, 3, 40))
    pairs = [np.mean(a != b) for a, b in combinations(scores.argmax(axis=1), 2)]
    assert compute_disagreement(scores) == pytest.approx(np.mean(pairs))
