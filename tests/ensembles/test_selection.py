"""Subset fitness, against a direct computation, and the searches that use it."""

from itertools import product

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from neural_ensembles.ensembles.ensemble import aggregate_predictions
from neural_ensembles.ensembles.selection import SEARCHES, Selector, choose_threshold
from neural_ensembles.ensembles.subset_fitness import SubsetFitness
from neural_ensembles.ensembles.training import Sample


def make_random_pool(seed, member_count, class_count, row_count=40):
    rng = np.random.default_rng(seed)
    Y = np.eye(class_count)[rng.integers(class_count, size=row_count)]
    odds = rng.random((member_count, class_count, row_count)) + 0.3 * Y.T
    return odds / odds.sum(axis=1, keepdims=True), Y, rng.integers(0, 4, row_count)


def compute_reference_vote(probabilities):
    labels = []
    for row in np.moveaxis(probabilities, 2, 0):
        votes = np.bincount(row.argmax(axis=1), minlength=row.shape[1])
        labels.append(max(range(len(votes)), key=lambda c: (votes[c], row[:, c].mean())))
    return np.array(labels)


def compute_reference_scores(probabilities, Y, weights):
    is_wrong = compute_reference_vote(probabilities) != Y.argmax(axis=1)
    squared_errors = ((probabilities.mean(axis=0) - Y.T) ** 2).sum(axis=0)
    return np.average(is_wrong, weights=weights), np.average(squared_errors, weights=weights)


def enumerate_subsets(member_count):
    return np.array(list(product([False, True], repeat=member_count))[1:])


@settings(max_examples=20, deadline=None, derandomize=True)
@given(seed=st.integers(0, 99), member_count=st.integers(1, 5), class_count=st.integers(2, 4))
def test_fitness_orders_by_error_rate_then_brier_score(seed, member_count, class_count):
    pool, Y, weights = make_random_pool(seed, member_count, class_count)
    masks = np.random.default_rng(seed).permutation(enumerate_subsets(member_count))
    expected = np.array([compute_reference_scores(pool[mask], Y, weights) for mask in masks])
    fitness = SubsetFitness(pool, Y, weights, is_classification=True)
    assert_allclose(fitness.compute_components(masks).T, expected, atol=1e-12)
    assert (np.argsort(fitness(masks)) == np.lexsort(expected.T[::-1])).all()
    mse = SubsetFitness(pool, Y, weights, is_classification=False)(masks)
    assert_allclose(mse, expected[:, 1], atol=1e-12)
    votes = aggregate_predictions(pool, np.ones(member_count), "vote")
    assert (votes.argmax(axis=0) == compute_reference_vote(pool)).all()


@pytest.mark.parametrize("search", SEARCHES)
def test_search_returns_near_optimal_subset_and_its_fitness(search):
    fitness = SubsetFitness(*make_random_pool(0, 10, 3, row_count=200), is_classification=True)
    sorted_scores = np.sort(fitness(enumerate_subsets(10)))
    result = Selector(search).select_subset(fitness, np.random.default_rng(0))
    assert fitness(result.x[None])[0] == result.fun
    assert result.fun <= sorted_scores[0 if search == "exhaustive" else 50]


def test_threshold_applies_to_normalized_weights_and_selects_at_least_one_member():
    weights = np.array([[0.1, 0.2, 0.3, 0.9], [0.0, 0.0, 0.0, 0.0]])
    assert Selector().apply_threshold(weights).tolist() == [[0, 0, 0, 1], [1, 1, 1, 1]]
    assert Selector(threshold=0.12).apply_threshold(weights)[0].tolist() == [0, 1, 1, 1]
    unnormalized = Selector(threshold=0.25, normalise=False)
    assert unnormalized.apply_threshold(weights)[0].tolist() == [0, 0, 1, 1]
    assert Selector(threshold=1).apply_threshold(weights)[0].tolist() == [0, 0, 0, 1]


@pytest.mark.parametrize(("accurate_count", "accuracy", "expected"), [(2, 0.99, 0.2), (20, 0.7, 0)])
def test_threshold_is_high_only_if_few_members_are_accurate(accurate_count, accuracy, expected):
    rng = np.random.default_rng(0)
    labels = rng.integers(2, size=2000)
    accuracies = np.where(np.arange(20) < accurate_count, accuracy, 0.4)[:, None]
    predicted = np.where(rng.random((20, 2000)) < accuracies, labels, 1 - labels)
    probabilities = 0.1 + 0.8 * np.stack([1 - predicted, predicted], axis=1)
    sample = Sample.from_labels(np.zeros((2000, 1)), labels, 2)
    assert choose_threshold(Selector(), probabilities, sample, rng, [4, 0]) == expected
