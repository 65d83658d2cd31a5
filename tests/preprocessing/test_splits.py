import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sklearn.metrics import roc_auc_score

from neural_ensembles import NCLClassifier, NCLRegressor
from neural_ensembles.preprocessing.splits import Splitter, group_duplicate_rows

quick_settings = settings(max_examples=50, deadline=None, derandomize=True)
labels = st.lists(st.integers(0, 9), min_size=10, max_size=200).map(np.array)


def test_partition_sizes_are_exact_when_divisible():
    partitions = Splitter(992).partition_rows([0.5, 0.25, 0.25], np.random.default_rng(0))
    assert np.bincount(partitions).tolist() == [496, 248, 248]


@quick_settings
@given(labels)
def test_holdout_is_stratified(classes):
    holdout = Splitter(len(classes), classes).draw_holdout(0.2, np.random.default_rng(0))
    assert abs(holdout.sum() - 0.2 * len(holdout)) <= 0.5
    assert np.abs(np.bincount(classes, holdout) - 0.2 * np.bincount(classes)).max() < 2


@quick_settings
@given(labels.filter(lambda values: len(set(values)) > 2))
def test_splits_keep_groups_disjoint_and_times_ordered(values):
    rng = np.random.default_rng(0)
    for argument in ("groups", "times"):
        splitter = Splitter(len(values), **{argument: values})
        holdout, (counts, out_of_bag) = (
            splitter.draw_holdout(0.3, rng),
            splitter.draw_bootstrap(rng),
        )
        splits = [(~holdout, holdout), *zip(*splitter.make_fold_masks(4, rng), strict=True)]
        assert all(training.any() and holdout.any() for training, holdout in splits)
        for training, holdout in splits + [(counts > 0, out_of_bag)] * (argument == "groups"):
            assert not set(values[training]) & set(values[holdout])
            assert argument == "groups" or values[training].max() < values[holdout].min()


def test_folds_hold_out_every_row_once():
    training, holdout = Splitter(23).make_fold_masks(5, np.random.default_rng(0))
    assert (holdout.sum(axis=0) == 1).all()
    assert (training == ~holdout).all()


def test_bootstrap_follows_weights():
    weights = np.repeat([1.0, 3.0], 5000)
    counts, out_of_bag = Splitter(10000).draw_bootstrap(np.random.default_rng(0), weights)
    assert counts.sum() == pytest.approx(10000)
    assert counts[5000:].sum() == pytest.approx(7500, rel=0.02)
    assert (out_of_bag == (counts == 0)).all()


def test_one_group_cannot_be_split():
    with pytest.raises(ValueError, match="groups are too few"):
        Splitter(5, groups=np.zeros(5)).draw_holdout(0.2, np.random.default_rng(0))


@pytest.fixture
def rng():
    return np.random.default_rng(0)


def test_groups_copies_with_missing_values_and_text(rng):
    source = rng.integers(200, size=500)
    numbers = np.where(rng.random(200) < 0.2, np.nan, rng.normal(size=200))
    columns = [numbers, rng.choice(["a", "b"], 200).astype(object), rng.random(200)]
    y = rng.integers(2, size=200)
    groups = group_duplicate_rows([column[source] for column in columns], y[source])
    assert (groups == pd.factorize(source)[0]).all()


def test_groups_copies_of_a_single_continuous_column(rng):
    x, y = np.repeat(rng.normal(size=(2, 100)), 3, axis=1)
    assert (group_duplicate_rows([x], y) == np.arange(300) // 3).all()


def test_does_not_group_independent_observations(rng):
    product = rng.integers(300, size=2000)
    price, size, weight = rng.random((3, 300))
    noise = rng.normal(0, 0.1, 2000)
    attributes = [size[product], weight[product]]
    assert group_duplicate_rows([noise], noise) is None
    assert group_duplicate_rows([product], price[product]) is None
    assert group_duplicate_rows(attributes, price[product] + noise) is None
    assert group_duplicate_rows(attributes, rng.random(2000) < price[product]) is None
    assert group_duplicate_rows([size[product % 40], weight[product % 40]], product % 40) is None


def test_copies_give_the_model_of_weighted_rows(rng):
    X = pd.DataFrame({"town": rng.zipf(1.5, 300).astype(str), "area": rng.normal(size=300)})
    X["town"] = "town " + X.town
    y = X.area.to_numpy() + rng.normal(size=300)
    counts = rng.integers(1, 5, 300)
    indices = np.repeat(np.arange(300), counts)
    copied = NCLRegressor(folds=2, random_state=0).fit(X.iloc[indices], y[indices])
    weighted = NCLRegressor(folds=2, random_state=0).fit(X, y, counts)
    assert copied.model_.preprocessor == weighted.model_.preprocessor
    np.testing.assert_allclose(copied.predict(X), weighted.predict(X), atol=1e-3)


def test_rows_of_different_groups_are_not_merged(rng):
    product = np.arange(1000) % 100
    size, price = rng.random((2, 100))
    X = pd.DataFrame({"product": pd.Categorical(product), "size": size[product]})
    model = NCLRegressor(folds=3, random_state=0).fit(X, price[product], groups=range(1000))
    assert model.score(X, price[product]) > 0.95


@pytest.mark.parametrize("times", [None, np.arange(1200) // 4])
def test_repeated_rows_do_not_narrow_intervals(rng, times):
    X = pd.DataFrame(rng.normal(size=(3300, 4))).add_prefix("x")
    y = (X.x0 + rng.normal(size=3300)).to_numpy()
    indices = np.repeat(np.arange(300), 4)
    model = NCLRegressor(folds=3, random_state=0).fit(X.iloc[indices], y[indices], times=times)
    low, high = model.predict_interval(X[300:]).T
    assert np.mean((low <= y[300:]) & (y[300:] <= high)) == pytest.approx(0.9, abs=0.05)
    assert model.score(X[300:], y[300:]) > 0.42


def test_oversampling_does_not_lower_auc(rng):
    X = rng.normal(size=(6000, 3)).round(2)
    y = X[:, 0] + rng.logistic(size=6000) > 3
    indices = np.r_[:1000, np.repeat(np.flatnonzero(y[:1000]), 10)]
    model = NCLClassifier(folds=3, random_state=0).fit(X[indices], y[indices])
    best_auc = roc_auc_score(y[1000:], X[1000:, 0])
    assert roc_auc_score(y[1000:], model.predict_proba(X[1000:])[:, 1]) > best_auc - 0.04
