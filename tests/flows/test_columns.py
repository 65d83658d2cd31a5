"""Layouts of sizes, distances and covariates in a flow table."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from sklearn.base import clone
from sklearn.metrics.pairwise import haversine_distances

from neural_ensembles import load, save

RNG = np.random.default_rng(0)
REGIONS = pd.DataFrame(
    {
        "region": [f"zone {number}" for number in range(12)],
        "size": RNG.lognormal(8, 1, 12),
        "lon": RNG.uniform(5, 15, 12),
        "lat": RNG.uniform(45, 55, 12),
        "income": RNG.lognormal(10, 0.5, 12),
    }
)
ORIGINS, DESTINATIONS = np.nonzero(1 - np.eye(12))
DISTANCES = (
    6371.0088 * haversine_distances(np.radians(REGIONS[["lat", "lon"]]))[ORIGINS, DESTINATIONS]
)
SIZES = REGIONS["size"].to_numpy()
PAIRS = pd.DataFrame(
    {
        "origin": REGIONS["region"].array[ORIGINS],
        "destination": REGIONS["region"].array[DESTINATIONS],
    }
)
PAIRS["flow"] = RNG.poisson(SIZES[ORIGINS] * SIZES[DESTINATIONS] / DISTANCES**2)
WIDE = PAIRS.assign(
    **{
        f"{end}_{name}": REGIONS[name].to_numpy()[rows]
        for name in REGIONS.columns[1:]
        for end, rows in (("origin", ORIGINS), ("destination", DESTINATIONS))
    }
)


@pytest.fixture(scope="module")
def expected_predictions(fit_model):
    table = WIDE.assign(distance=DISTANCES)
    return fit_model(table).predict(table)


@pytest.mark.parametrize(
    ("table", "settings"),
    [
        (WIDE, {}),
        (WIDE.rename(columns=lambda name: name.replace("destination", "To").replace("_", " ")), {}),
        (PAIRS, {"regions": REGIONS[::-1]}),
        (PAIRS, {"regions": REGIONS.set_index("region").rename_axis("county")}),
        (PAIRS, {"regions": pl.from_pandas(REGIONS.rename(columns={"region": "County"}))}),
        (PAIRS, {"regions": REGIONS.rename(columns={"size": "GDP"}), "columns": {"size": "gdp"}}),
        (PAIRS, {"regions": REGIONS.assign(area=range(5, 17)), "ignore": {"area"}}),
    ],
)
def test_all_layouts_give_same_predictions_after_saving(
    fit_model, expected_predictions, table, settings, tmp_path
):
    model = fit_model(table, **settings)
    save(model, tmp_path / "model.npz")
    copy = load(tmp_path / "model.npz")
    for fitted in (model, copy, clone(copy).fit(table)):
        np.testing.assert_allclose(fitted.predict(table), expected_predictions, rtol=1e-4)


def test_expanded_table_supports_scenarios_and_new_regions(fit_model):
    model = fit_model(PAIRS, regions=REGIONS)
    before = model.expand(PAIRS)
    np.testing.assert_allclose(before["distance"], DISTANCES)
    assert (
        model.scenario(before, before.assign(distance=DISTANCES / 2)) >= PAIRS["flow"] * 2
    ).all()
    with pytest.warns(UserWarning, match="no measured flow from 'new town'"):
        assert (model.predict(before.assign(origin="new town")) > 0).all()
    with pytest.raises(ValueError, match="regions lacks origins: 'new town'"):
        model.predict(PAIRS.assign(origin="new town"))


@pytest.mark.parametrize(
    ("regions", "message"),
    [
        (REGIONS[1:], "lacks origins: 'zone 0'"),
        (pd.concat([REGIONS, REGIONS[:1]], ignore_index=True), "more than one row for 'zone 0'"),
        (REGIONS.assign(lat=5e6), "'origin_lat' must hold degrees"),
        (REGIONS.assign(size=-1), "'origin_size' must hold finite numbers"),
    ],
)
def test_invalid_region_table_raises_specific_error(fit_model, regions, message):
    with pytest.raises(ValueError, match=message):
        fit_model(PAIRS, regions=regions)


@pytest.mark.filterwarnings("ignore:.*was not measured")
def test_numeric_boolean_and_categorical_covariates_are_used(make_flows, fit_model):
    table, means = make_flows(region_count=30, noise=0)
    rng, row_count = np.random.default_rng(0), len(table)
    table["fare"], table["border"] = rng.lognormal(0, 0.5, row_count), rng.random(row_count) < 0.3
    table["mode"] = rng.choice(["road", "rail", "sea"], row_count, p=[0.6, 0.2, 0.2])
    means *= table["fare"] ** -0.7 * np.exp(0.5 * table["border"] - (table["mode"] == "sea"))
    table["flow"] = rng.poisson(means)
    table.loc[::50, "fare"] = np.nan
    model = fit_model(table)
    estimates = model.elasticities_["estimate"][["fare", "border", "mode: sea", "mode: rail"]]
    np.testing.assert_allclose(estimates, [-0.7, 0.5, -1, 0], atol=0.05)
    assert np.log(model.predict(table) / means).std() < 0.15
    assert np.isfinite(model.predict(table.assign(mode="air", fare=1e30))).all()
    with pytest.raises(ValueError, match=r"no column 'fare'.*ignore=\['fare'\]"):
        model.predict(table.drop(columns="fare"))
