"""Elasticities and scenarios."""

import numpy as np
import pandas as pd
import pytest

from neural_ensembles.flows.gravity import make_terms
from neural_ensembles.flows.inference import infer_schema
from neural_ensembles.flows.scenarios import Elasticities

ENDS = ("origin", "destination")


def sum_flows(table, end, flows=None):
    return pd.Series(table["flow"] if flows is None else flows).groupby(table[end]).sum()


@pytest.mark.parametrize("keep", [None, "origin", "destination", "both"])
def test_scenario_is_identity_without_change_and_monotone_in_distance(model, table, keep):
    flows = model.fill(table)["flow"].to_numpy()
    np.testing.assert_allclose(model.scenario(table, table, keep=keep), flows, rtol=1e-9)
    for row in (flows.argmax(), table["distance"].argmin(), table["distance"].argmax()):
        values = [flows[row]]
        for factor in (0.9, 0.5, 0.01, 0):
            shorter = table["distance"].where(table.index != row, table["distance"] * factor)
            after = model.scenario(table, table.assign(distance=shorter), keep=keep)
            values.append(after[row])
        assert (np.diff(values) >= -1e-6).all() and values[1] > values[0]
        for end in {None: (), "both": ENDS}.get(keep, [keep]):
            np.testing.assert_allclose(sum_flows(table, end, after), sum_flows(table, end, flows))


def test_size_change_scales_flows_by_elasticity(model, table):
    pairs, is_growing = table.drop(columns="flow"), table["origin"] == 3
    after = pairs.assign(origin_size=pairs["origin_size"] * np.where(is_growing, 1.2, 1))
    factor = 1.2 ** model.elasticities_.loc["origin_size", "estimate"]
    np.testing.assert_allclose(
        model.scenario(pairs, after), model.predict(pairs) * np.where(is_growing, factor, 1)
    )
    balanced = model.scenario(pairs, after, origin_totals={3: 1000})
    assert balanced[is_growing].sum() == pytest.approx(1000)


@pytest.mark.parametrize("name", ["distance", "Travel time", "impedance"])
def test_positive_cost_elasticity_is_constrained_to_zero(make_flows, fit_model, name):
    table = make_flows()[0]
    table[name] = table["distance"] * np.random.default_rng(0).lognormal(0, 0.2, len(table))
    table["flow"] *= table[name] ** 3
    model = fit_model(table)
    assert model.elasticities_.loc[name, "estimate"] == 0
    with pytest.warns(UserWarning, match=f"change in '{name}' .380 rows. has no effect"):
        changed = model.scenario(table, table.assign(**{name: table[name] / 2}))
    np.testing.assert_array_equal(changed, table["flow"])
    if name != "distance":
        assert fit_model(table, costs=[]).elasticities_.loc[name, "estimate"] > 1


def make_decay_table(make_flows, decay):
    table, means = make_flows(region_count=40, decay=0, scale=500)
    return table.assign(flow=np.random.default_rng(0).poisson(means * decay(table["distance"])))


@pytest.mark.parametrize(
    "decay",
    [
        lambda distance: np.exp(-4 * distance),
        lambda distance: np.maximum(distance, 0.5) ** -2,
        lambda distance: distance**2 * np.exp(-6 * distance),
    ],
    ids=["exponential", "plateau", "tanner"],
)
@pytest.mark.filterwarnings("error")
def test_scenario_follows_nonlinear_decay(make_flows, fit_model, decay):
    table = make_decay_table(make_flows, decay)
    model = fit_model(table)
    for low, high in [(0.65, 0.8), (0.9, 1.2)]:
        rows = table["distance"].between(low, high)
        after = table.assign(distance=table["distance"].mask(rows, table["distance"] * 0.8))
        expected = table["flow"] * decay(after["distance"]) / decay(table["distance"])
        assert model.scenario(table, after)[rows].sum() == pytest.approx(expected[rows].sum(), 0.08)


def test_increasing_decay_segment_is_constrained_to_zero(make_flows, fit_model):
    table = make_decay_table(make_flows, lambda distance: distance**3 * np.exp(-6 * distance))
    is_near = table["distance"] < 0.3
    after = table.assign(distance=table["distance"].mask(is_near, table["distance"] / 2))
    with pytest.warns(UserWarning, match="'distance: 0 to .* has no effect"):
        np.testing.assert_array_equal(fit_model(table).scenario(table, after), table["flow"])


def test_power_law_has_one_elasticity(model):
    assert list(model.elasticities_.index) == ["origin_size", "destination_size", "distance"]


def test_invalid_scenario_raises(model, table):
    for after, message in [
        (table[1:], "380 rows, but after has 379"),
        (table[::-1], "same pairs in the same order"),
        (table.assign(toll=2), "changes 'toll', for which the model has no elasticity"),
    ]:
        with pytest.raises(ValueError, match=message):
            model.scenario(table.assign(toll=1), after)
    with pytest.raises(ValueError, match="keep must be"):
        model.scenario(table, table, keep="all")


def test_elasticity_intervals_have_nominal_coverage(make_flows):
    covered, widths = [], []
    for seed in range(60):
        table = make_flows(seed, region_count=25)[0]
        pairs = infer_schema(table).read_pairs(table)
        terms, names = make_terms(pairs, []), np.asarray(pairs["origin"].unique())
        _, low, high = Elasticities.fit(pairs, table["flow"].to_numpy(), terms, names).values.T
        covered.append((low < [1, 1, -1.5]) & (high > [1, 1, -1.5]))
        widths.append(high - low)
    assert (np.mean(covered, axis=0) >= 0.88).all()
    assert (np.median(widths, axis=0) < [1, 1, 0.7]).all()
