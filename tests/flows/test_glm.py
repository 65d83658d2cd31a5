"""Tweedie GLMs, against scikit-learn and simulated data."""

import numpy as np
import pytest
from sklearn.linear_model import TweedieRegressor

from neural_ensembles.flows import glm
from neural_ensembles.flows.glm import (
    DesignMatrix,
    TweedieGLM,
    fit_mixed_model,
    make_indicator_block,
)


@pytest.mark.parametrize("max_direct_columns", [0, 300])
@pytest.mark.parametrize("power", [1, 1.5])
def test_fit_newton_matches_scikit_learn(power, max_direct_columns, monkeypatch):
    monkeypatch.setattr(glm, "MAX_DIRECT_SOLVE_COLUMNS", max_direct_columns)
    rng = np.random.default_rng(0)
    fixed = rng.normal(size=(200, 3))
    design = DesignMatrix.from_blocks(fixed, make_indicator_block(rng.integers(6, size=200), 6))
    flows, weights = rng.poisson(np.exp(design.fixed[:, 0])), rng.random(200)
    reference = TweedieRegressor(
        power=power, link="log", alpha=2 / weights.sum(), fit_intercept=False
    )
    reference.set_params(tol=1e-10).fit(
        np.c_[design.fixed, design.random.toarray()], flows, weights
    )
    model = TweedieGLM(np.zeros(9), np.full(9, 2.0), power)
    model = model.fit_newton(design, flows, weights, tolerance=1e-12)
    np.testing.assert_allclose(model.coefficients, reference.coef_, atol=1e-5)


@pytest.mark.parametrize(("power", "std"), [(1.3, 0.3), (1.6, 1.0)])
def test_mixed_model_recovers_power_dispersion_and_effect_std(power, std):
    rng = np.random.default_rng(0)
    fixed = np.c_[np.ones(8000), rng.normal(size=8000)]
    design = DesignMatrix.from_blocks(
        fixed, make_indicator_block(rng.integers(100, size=8000), 100)
    )
    means = np.exp(design @ np.r_[0, 1, rng.normal(0, std, 100)])
    variances = 0.4 * means**power
    flows = rng.gamma(means**2 / variances, variances / means)
    model = fit_mixed_model(design, flows, np.full(2, 10.0), np.array([0.5]))
    assert model.power == pytest.approx(power, abs=0.06)
    assert model.dispersion == pytest.approx(0.4, rel=0.15)
    assert np.sqrt(model.dispersion / model.penalties[-1]) == pytest.approx(std, rel=0.2)
