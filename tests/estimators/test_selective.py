"""Selection from networks, from clones of any estimator, and from a fitted pool."""

from functools import partial
from itertools import combinations

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.sparse import coo_array
from sklearn.base import BaseEstimator, RegressorMixin, clone
from sklearn.compose import TransformedTargetRegressor, make_column_transformer
from sklearn.dummy import DummyClassifier, DummyRegressor
from sklearn.ensemble import RandomForestClassifier
from sklearn.exceptions import NotFittedError
from sklearn.feature_extraction.text import CountVectorizer
from sklearn.linear_model import LinearRegression, LogisticRegression, Ridge, RidgeClassifier
from sklearn.metrics import (
    mean_absolute_error,
    mean_gamma_deviance,
    mean_pinball_loss,
    mean_poisson_deviance,
)
from sklearn.model_selection import GridSearchCV
from sklearn.naive_bayes import MultinomialNB
from sklearn.neighbors import KNeighborsRegressor
from sklearn.pipeline import make_pipeline
from sklearn.tree import DecisionTreeRegressor

from neural_ensembles import SelectiveEnsembleClassifier, SelectiveEnsembleRegressor
from neural_ensembles.ensembles import selection
from neural_ensembles.ensembles.training import NetworkTrainer

TEXTS = [f"{'good' if row % 2 else 'bad'} film number{row}" for row in range(60)]
SENTIMENTS = ["sad", "glad"] * 30


class RecordingRegressor(RegressorMixin, BaseEstimator):
    """Record the training targets."""

    def fit(self, X, y):
        self.y_ = y
        return self

    def predict(self, X):
        return np.zeros(len(X))


@pytest.fixture
def selection_targets(monkeypatch):
    """Record the standardized targets of the selection rows."""
    targets, make_fitness = [], selection.make_fitness

    def record_targets(predictions, sample):
        targets.extend(sample.Y[:, 0])
        return make_fitness(predictions, sample)

    monkeypatch.setattr(selection, "make_fitness", record_targets)
    return targets


@pytest.mark.parametrize("split", ["rows", "groups", "times", "validation"])
def test_selection_rows_are_excluded_from_training_and_early_stopping(
    make_estimator, linear_data, selection_targets, split, monkeypatch
):
    training_targets, train = [], NetworkTrainer.train

    def record_targets(self, sample, *arguments):
        training_targets.extend(sample.Y[:, 0])
        assert self.validation is None
        return train(self, sample, *arguments)

    monkeypatch.setattr(NetworkTrainer, "train", record_targets)
    X, y = linear_data[0], np.arange(200) // (1 if split in ("rows", "times") else 5)
    arguments = {"rows": {}, "validation": {split: (X[:40], y[:40] + 0.5)}}.get(split, {split: y})
    make_estimator("selective", selection_share=0.2).fit(X, y, **arguments)
    if split == "times":
        del training_targets[160:], selection_targets[40:]  # those of the intervals' backtests
        assert min(selection_targets) > 0  # recent rows select
    assert len(training_targets) == (200 if split == "validation" else 160)
    assert len(selection_targets) == 40
    assert not set(training_targets) & set(selection_targets)


@pytest.mark.parametrize("split", ["groups", "times"])
def test_clones_train_on_all_but_selection_rows(linear_data, selection_targets, split):
    y = np.arange(200) // (5 if split == "groups" else 1)
    model = SelectiveEnsembleRegressor(estimator=RecordingRegressor(), threshold=0, random_state=0)
    model.fit(linear_data[0], y, **{split: y})
    targets = np.concatenate([member.y_ for member in model.model_.members])
    selection_y = np.rint(np.array(selection_targets[:40]) * y.std() + y.mean())
    assert set(targets) == set(y) - set(selection_y)


class RandomOffset(RegressorMixin, BaseEstimator):
    """A linear regression with an offset that depends on its training rows."""

    def fit(self, X, y):
        self.regression_ = LinearRegression().fit(X, y)
        self.offset_ = 0 if y.sum() * 1000 % 1 < 0.4 else 5
        return self

    def predict(self, X):
        return self.regression_.predict(X) + self.offset_


def test_selection_with_times_keeps_the_members_that_were_scored(linear_data):
    model = SelectiveEnsembleRegressor(estimator=RandomOffset(), search="greedy", random_state=0)
    model.fit(*linear_data, times=np.arange(200))
    assert {member.offset_ for member in model.model_.members} == {0}


@pytest.mark.parametrize("threshold", [None, "auto"])
@pytest.mark.parametrize(
    ("settings", "metric"),
    [
        ({"loss": "quantile", "quantile": 0.9}, partial(mean_pinball_loss, alpha=0.9)),
        ({"loss": "absolute_error"}, mean_absolute_error),
        ({"loss": "poisson"}, mean_poisson_deviance),
        ({"loss": "gamma"}, mean_gamma_deviance),
    ],
)
def test_selects_the_subset_with_the_lowest_configured_loss(settings, metric, threshold):
    rng = np.random.default_rng(0)
    means, weights = rng.lognormal(0, 1, 500), rng.random(500)
    y = rng.exponential(means)
    X = np.column_stack([0.6 * means, 2.4 * means, means + 0.5, np.minimum(means, 2), means**0.5])
    subsets = [list(subset) for size in range(1, 6) for subset in combinations(range(5), size)]
    losses = [metric(y, X[:, subset].mean(axis=1), sample_weight=weights) for subset in subsets]
    pool = [ColumnPredictor(index) for index in range(5)]
    search = "exhaustive" if threshold is None else "genetic"
    model = SelectiveEnsembleRegressor(
        pool=pool, search=search, threshold=threshold, evaluations=800, random_state=0, **settings
    )
    actual = metric(y, model.fit(X, y, weights).predict(X), sample_weight=weights)
    assert actual == pytest.approx(min(losses), rel=1e-6 if threshold is None else 0.02)


@pytest.mark.parametrize("groups", [None, np.arange(2000) // 10])
def test_clones_resample_rows_by_weight(groups):
    y = np.arange(2000) % 2
    model = SelectiveEnsembleRegressor(estimator=DummyRegressor(), random_state=0)
    model.fit(np.zeros((2000, 1)), y, np.where(y, 9, 1), groups=groups)
    assert model.predict([[0]]) == pytest.approx(0.9, abs=0.02)


@pytest.mark.parametrize("search", ["cuckoo", "genetic", "random", "exhaustive"])
def test_search_finds_best_subset_of_fitted_pool(linear_data, search):
    X, y = linear_data
    noise = np.random.default_rng(1).normal(size=(6, 100))
    pool = [DecisionTreeRegressor(random_state=0).fit(X[:100], y[:100] + e) for e in noise]
    pool.append(DummyRegressor(strategy="constant", constant=3).fit(X, y))
    predictions, weights = np.array([member.predict(X[100:]) for member in pool]), np.arange(100.0)
    subsets = [list(subset) for size in range(1, 7) for subset in combinations(range(7), size)]
    errors = [np.average((predictions[s].mean(0) - y[100:]) ** 2, weights=weights) for s in subsets]
    best = subsets[np.argmin(errors)]

    model = SelectiveEnsembleRegressor(pool=pool, search=search, threshold=0.1, random_state=0)
    model.fit(X[100:], y[100:], weights)
    assert list(model.selected_) == best
    assert_allclose(model.predict(X[100:]), predictions[best].mean(axis=0))
    assert model.search_history_.fitness.is_monotonic_decreasing
    assert model.search_history_.members.iloc[-1] == len(best)


@pytest.mark.parametrize("outlier", [1e3, 1e9, 1e200])
def test_outlier_member_does_not_distort_search(linear_data, outlier):
    X, y = linear_data[0], linear_data[1] - linear_data[1].mean()
    pool = [
        DummyRegressor(strategy="constant", constant=c).fit(X, y) for c in (outlier, 1, 0.01, 0.9)
    ]
    assert list(SelectiveEnsembleRegressor(pool=pool, search="greedy").fit(X, y).selected_) == [2]


def test_plain_estimator_receives_preprocessed_table(house_data):
    X, y = house_data
    model = SelectiveEnsembleRegressor(estimator=Ridge(), members=3, random_state=0)
    assert model.fit(X[:300], y[:300]).score(X[300:].iloc[:, ::-1], y[300:]) > 0.9


def test_clones_are_seeded_and_tunable(linear_data):
    tree = DecisionTreeRegressor(splitter="random")
    model = SelectiveEnsembleRegressor(estimator=tree, members=3, search="greedy", random_state=0)
    first, second = (clone(model).fit(*linear_data).predict(linear_data[0]) for _ in range(2))
    assert_array_equal(first, second)
    search = GridSearchCV(model, {"estimator__max_depth": [1, 6]}, cv=2).fit(*linear_data)
    assert search.best_params_ == {"estimator__max_depth": 6}
    assert not hasattr(tree, "tree_")


@pytest.mark.parametrize("estimator", [LogisticRegression(), RidgeClassifier()])
def test_every_bootstrap_contains_rare_class(linear_data, estimator):
    model = SelectiveEnsembleClassifier(estimator=estimator, random_state=0)
    model.fit(linear_data[0], ["rare"] * 2 + ["common"] * 198)
    assert_allclose(model.predict_proba(linear_data[0]).sum(axis=1), 1)


def test_pipeline_receives_raw_input():
    pipeline = make_pipeline(CountVectorizer(), MultinomialNB())
    model = SelectiveEnsembleClassifier(estimator=pipeline, members=3, random_state=0)
    assert list(model.fit(TEXTS, SENTIMENTS).predict(["so bad", "so good"])) == ["sad", "glad"]

    table = pd.DataFrame({"review": TEXTS})
    pipeline = make_pipeline(make_column_transformer((CountVectorizer(), "review")), Ridge())
    model = SelectiveEnsembleRegressor(estimator=TransformedTargetRegressor(pipeline), members=2)
    assert model.fit(table, [0, 1] * 30).score(table, [0, 1] * 30) > 0.9


def test_fitted_pool_accepts_text_and_sparse_input():
    counts = coo_array(CountVectorizer().fit_transform(TEXTS))
    for X, accurate in [
        (TEXTS, make_pipeline(CountVectorizer(), MultinomialNB())),
        (counts, MultinomialNB()),
    ]:
        pool = [DummyClassifier().fit(X, SENTIMENTS), accurate.fit(X, SENTIMENTS)]
        model = SelectiveEnsembleClassifier(pool=pool).fit(X, SENTIMENTS, np.arange(60))
        assert list(model.selected_) == [1]
        assert list(model.predict(X)) == SENTIMENTS


def test_fitted_pool_matches_columns_by_name_and_survives_cloning(linear_data):
    X, y = pd.DataFrame(linear_data[0], columns=list("abc")), linear_data[1]
    pool = [KNeighborsRegressor().fit(X, -y), LinearRegression().fit(X, y)]
    model = clone(SelectiveEnsembleRegressor(pool=pool)).fit(X, y)
    assert_allclose(model.predict(X[["c", "a", "b"]]), y)


def test_validation_rows_select_from_fitted_pool(linear_data):
    X, y = linear_data
    pool = [LinearRegression().fit(X, y), LinearRegression().fit(X, -y)]
    model = SelectiveEnsembleRegressor(pool=pool).fit(X, y, validation=(X, -y))
    assert list(model.selected_) == [1]


@pytest.mark.parametrize("member_class", [LogisticRegression, RidgeClassifier])
@pytest.mark.parametrize("present_classes", [["b", "c"], ["c"]])
def test_pool_may_have_classes_absent_from_y(member_class, present_classes):
    y = np.array(["aardvark", "b", "c"] * 20)
    X = (y[:, None] == np.unique(y)) * 5.0
    pool = [member_class().fit(X[y != "c"], y[y != "c"]), member_class().fit(X, y)]
    model = SelectiveEnsembleClassifier(pool=pool).fit(
        X[np.isin(y, present_classes)], present_classes * 20
    )
    assert list(model.classes_) == ["aardvark", "b", "c"]
    assert_array_equal(model.predict(X), y)


def test_invalid_pool_raises_value_error(linear_data):
    X, y = linear_data[0], 1 + (linear_data[1] > 0)
    forest = RandomForestClassifier(2).fit(X, y)
    for settings, message in [
        ({"pool": forest}, "list of fitted classifiers"),
        ({"pool": forest.estimators_}, "has the class .*0.*, which y lacks"),
        ({"pool": [Ridge().fit(X, y)]}, "list of fitted classifiers"),
        ({"pool": [forest], "estimator": forest}, "None when there is an estimator"),
        ({"pool": [forest] * 30, "search": "exhaustive"}, "more than 24 members"),
        ({"estimator": Ridge()}, "a scikit-learn classifier"),
        ({"estimator": LogisticRegression}, "a scikit-learn classifier"),
    ]:
        with pytest.raises(ValueError, match=message):
            SelectiveEnsembleClassifier(**settings).fit(X, y)
    with pytest.raises(NotFittedError, match="LogisticRegression"):
        SelectiveEnsembleClassifier(pool=[LogisticRegression()]).fit(X, y)


def test_auto_threshold_adapts_subset_size():
    rng = np.random.default_rng(0)
    y = rng.normal(size=400)

    def select_columns(noise):
        X = y[:, None] + rng.normal(size=(len(y), len(noise))) * noise
        pool = [ColumnPredictor(m) for m in range(len(noise))]
        model = SelectiveEnsembleRegressor(pool=pool, threshold="auto", random_state=0)
        return model.fit(X, y).selected_.tolist()

    assert select_columns([0.1] + [5] * 11) == [0]
    assert len(select_columns([1] * 12)) >= 10


class ColumnPredictor:
    def __init__(self, index):
        self.index = index

    def predict(self, X):
        return X[:, self.index]


def test_ncl_pool_has_more_diverse_members(make_estimator, linear_data):
    def compute_member_std(lam):
        y = linear_data[0][:, 0] ** 2
        model = make_estimator("selective", lam=lam, threshold=0, epochs=150, bins=8).fit(
            linear_data[0], y
        )
        assert model.score(linear_data[0], y) > 0.9
        X = model.model_.encoder(model.model_.preprocessor.transform(linear_data[0]), {})
        return model.model_.ensemble.networks.compute_outputs(X).std(axis=0).mean()

    assert compute_member_std(1) > 3 * compute_member_std(0)
    with pytest.raises(ValueError, match="lam must be None unless"):
        make_estimator("selective", lam=0.5, estimator=Ridge()).fit(*linear_data)
