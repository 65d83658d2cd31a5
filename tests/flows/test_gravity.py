"""The Poisson gravity baseline, and the choice of preset."""

import numpy as np
import pandas as pd
from sklearn.linear_model import PoissonRegressor

from neural_ensembles.flows.gravity import (
    CONTINUOUS_PRESET,
    COUNT_PRESET,
    predict_poisson_gravity,
    select_preset,
)
from neural_ensembles.flows.inference import infer_schema


def test_poisson_gravity_matches_regression_on_dummy_variables(table):
    observed = table.assign(flow=table["flow"].mask(table["origin"] == 0))
    pairs, known = infer_schema(observed).read_pairs(observed), observed["flow"].notna()
    predicted = predict_poisson_gravity(pairs, observed["flow"].to_numpy())
    log_values = np.log(observed[["distance", "origin_size"]])
    for ends, columns, rows in [
        (["origin", "destination"], ["distance"], observed["origin"] > 0),
        (["destination"], ["distance", "origin_size"], observed["origin"] == 0),
    ]:
        X = pd.get_dummies(observed[ends].astype(str)).join(log_values[columns]).to_numpy(float)
        reference = PoissonRegressor(alpha=1e-9, solver="newton-cholesky", tol=1e-10)
        reference.fit(X[known], observed["flow"][known])
        np.testing.assert_allclose(predicted[rows], reference.predict(X[rows]), rtol=1e-3)


def test_select_preset_detects_counts_without_zeros():
    continuous = np.random.default_rng(0).lognormal(0, 2, 500)
    counts = continuous.round()
    assert select_preset(continuous) is CONTINUOUS_PRESET
    assert select_preset(counts) is select_preset(counts[counts > 0]) is COUNT_PRESET
