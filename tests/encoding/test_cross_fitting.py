"""Cross-fitted encodings match reference implementations, and never use a row's own fold."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from sklearn.linear_model import ElasticNet, LinearRegression

from neural_ensembles.encoding.cross_fitting import CrossFitPlan
from neural_ensembles.encoding.encoder import TextEncoding
from neural_ensembles.encoding.linear import L1_RATIO, RELATIVE_PENALTIES, LinearModel
from neural_ensembles.encoding.target_encoding import (
    EncodingAxis,
    TargetEncoding,
    select_target_encodings,
)

CONSTRUCTORS = [CrossFitPlan.from_folds, CrossFitPlan.from_periods]


def make_plan(y, constructor=CrossFitPlan.from_folds, weights=None):
    weights = np.ones(len(y)) if weights is None else weights
    return constructor(y[:, None] - 0.0, weights, np.arange(len(y)) % 5)


def encode_levels(levels, plan, min_rows=1):
    values = {"level": levels}
    axis = EncodingAxis.from_counts("level", *np.unique(levels, return_counts=True), min_rows)
    return TargetEncoding.cross_fit((axis,), [axis.compute_codes(values)], plan, min_rows)


@settings(max_examples=15, deadline=None, derandomize=True)
@given(
    seed=st.integers(0, 99),
    level_count=st.integers(1, 60),
    constructor=st.sampled_from(CONSTRUCTORS),
)
def test_target_encoding_is_the_shrunk_out_of_fold_mean(seed, level_count, constructor):
    rng = np.random.default_rng(seed)
    levels, weights = rng.integers(level_count, size=120), rng.random(120) + 0.1
    y = rng.normal(size=level_count)[levels] + rng.normal(size=120)
    plan = make_plan(y, constructor, weights)
    encoding, out_of_fold = encode_levels(levels, plan)

    same_level = (levels[:, None] == levels) * weights
    prior = (same_level @ y / encoding({"level": levels})[:, 0] - same_level.sum(axis=1))[0]
    training = same_level * plan.trains_on[np.ix_(plan.folds, plan.folds)]
    assert_allclose(out_of_fold[:, 0], training @ y / (training.sum(axis=1) + prior), atol=1e-4)
    assert_allclose(out_of_fold[:, 1], np.log1p(training.sum(axis=1)), atol=1e-5)
    assert_array_equal(encoding({"level": np.array([-7])}), [[0, 0]])


@pytest.mark.parametrize("constructor", CONSTRUCTORS)
def test_text_encoding_excludes_own_fold_and_later_periods(constructor):
    rng = np.random.default_rng(0)
    words = rng.choice(["good", "bad", "the", "film", "好", "差"], (200, 4))
    values = {"text": np.array([" ".join(row) for row in words], object)}
    y = (words == "good").any(axis=1) - 1.0 * (words == "差").any(axis=1)
    plan = make_plan(y, constructor)
    encoding, out_of_fold = TextEncoding.cross_fit("text", values, plan, 3)
    assert np.corrcoef(encoding(values)[:, 0], y)[0, 1] > 0.9

    excluded = ~plan.trains_on[2][plan.folds]
    _, perturbed = TextEncoding.cross_fit(
        "text", values, make_plan(y + 9 * excluded, constructor), 3
    )
    assert_array_equal(perturbed[plan.folds == 2], out_of_fold[plan.folds == 2])
    assert (perturbed != out_of_fold).any()


def test_ridge_approaches_weighted_least_squares_at_low_noise():
    rng = np.random.default_rng(0)
    X, weights = rng.lognormal(size=(300, 4)), rng.random(300)
    y = X @ [3, 0, -1, 0.5] + rng.normal(0, 0.01, 300)
    fold_models, full_model = LinearModel.cross_fit(X, make_plan(y, weights=weights))
    for model, rows in [(full_model, np.arange(300)), (fold_models[1], np.arange(300) % 5 != 1)]:
        reference = LinearRegression().fit(X[rows], y[rows], weights[rows])
        assert_allclose(model(X)[:, 0], reference.predict(X), atol=1e-3)


def test_wide_table_matches_scikit_learn_elastic_net():
    rng = np.random.default_rng(0)
    X = rng.normal(size=(60, 200))
    X = (X - X.mean(axis=0)) / X.std(axis=0)
    y = X[:, :3] @ [3, -2, 2] + rng.normal(size=60)
    _, model = LinearModel.cross_fit(X, make_plan(y))
    alphas = RELATIVE_PENALTIES * np.abs(X.T @ y).max() / len(X) / L1_RATIO
    references = [ElasticNet(alpha, l1_ratio=L1_RATIO).fit(X, y) for alpha in alphas]
    assert np.count_nonzero(model.coefficients) >= 3
    assert (
        min(np.abs(reference.coef_ - model.coefficients[:, 0]).max() for reference in references)
        < 0.05
    )


def test_target_encoding_selects_informative_columns_only():
    rng = np.random.default_rng(0)
    values = {name: rng.integers(30, size=6000) for name in "abc"}
    values |= {name: rng.random(6000) for name in ("u", "v", "w")}
    noise = rng.normal(size=6000)
    effects = rng.normal(size=(30, 30))

    def select_columns(y):
        selected = select_target_encodings(
            values, list("abc"), list("uvw"), make_plan(y - y.mean()), 3
        )
        return {"".join(sorted(axis.column for axis in axes)) for axes in selected}

    assert select_columns(noise) == set()
    assert select_columns(noise + effects[values["a"], values["c"]]) == {"ac"}
    east, north = ((values[name] * 30).astype(int) for name in "uw")
    assert select_columns(noise + effects[east, north]) == {"uw"}


def test_missing_values_have_a_separate_cell():
    numbers = pd.Series([1.5, np.nan, 2.5] * 20).to_numpy()
    encoding, _ = encode_levels(numbers, make_plan(np.where(np.isnan(numbers), 5.0, 0)))
    assert_allclose(encoding({"level": np.array([np.nan, 1.5])})[:, 0], [5, 0], atol=0.2)
