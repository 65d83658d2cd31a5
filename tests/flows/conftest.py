import numpy as np
import pandas as pd
import pytest

from neural_ensembles import FlowRegressor


@pytest.fixture(scope="session")
def make_flows():
    def generate_flows(
        seed=0, region_count=20, scale=50.0, noise=0.6, decay=1.5, missing_fraction=0.0
    ):
        """Return Poisson flows from a gravity law with region effects, and their true means."""
        rng = np.random.default_rng(seed)
        points, sizes = rng.random((region_count, 2)), rng.lognormal(0, 0.7, region_count)
        origin_effects, destination_effects = rng.normal(0, 0.7, (2, region_count))
        origins, destinations = np.nonzero(1 - np.eye(region_count))
        distances = np.linalg.norm(points[origins] - points[destinations], axis=1) + 0.1
        effects = np.exp(origin_effects[origins] + destination_effects[destinations])
        means = scale * sizes[origins] * sizes[destinations] * effects / distances**decay
        flows = rng.poisson(means * rng.lognormal(-(noise**2) / 2, noise, len(means)))
        columns = {
            "origin": origins,
            "destination": destinations,
            "origin_size": sizes[origins],
            "destination_size": sizes[destinations],
            "distance": distances,
            "flow": np.where(rng.random(len(flows)) < missing_fraction, np.nan, flows),
        }
        return pd.DataFrame(columns), means

    return generate_flows


@pytest.fixture(scope="session")
def fit_model():
    def fit_regressor(table, y=None, **parameters):
        """Fit a model, by default without networks."""
        defaults = {"networks": False, "epochs": 30, "random_state": 0}
        return FlowRegressor(**defaults | parameters).fit(table, y)

    return fit_regressor


@pytest.fixture(scope="session")
def table(make_flows):
    return make_flows(missing_fraction=0.3)[0]


@pytest.fixture(scope="session")
def model(fit_model, table):
    return fit_model(table, networks=True)
