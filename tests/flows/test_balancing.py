"""Balancing flows to origin and destination totals."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from neural_ensembles.flows import glm
from neural_ensembles.flows.balancing import Margin, balance_flows
from neural_ensembles.flows.inference import infer_schema

ENDS = ("origin", "destination")


def sum_flows(table, end, flows=None):
    return pd.Series(table["flow"] if flows is None else flows).groupby(table[end]).sum()


@pytest.fixture(scope="module")
def true_totals(make_flows):
    return {end: sum_flows(make_flows()[0], end) for end in ENDS}


@pytest.mark.parametrize("ends", [ENDS[:1], ENDS[1:], ENDS])
def test_fill_matches_totals_and_preserves_measured_flows(model, table, true_totals, ends):
    filled = model.fill(table, **{f"{end}_totals": true_totals[end][::-1] for end in ends})
    assert filled["flow"][~filled["estimated"]].equals(table["flow"].dropna())
    for end in ends:
        np.testing.assert_allclose(sum_flows(filled, end), true_totals[end], rtol=1e-6)


def test_double_constraint_matches_reference_furness(model, table, true_totals):
    missing = table["flow"].isna()
    flows = model.fill(table)["flow"].where(missing, 0)
    remainders = {end: true_totals[end] - sum_flows(table, end) for end in ENDS}
    for end in ENDS * 200:
        flows *= (remainders[end].to_numpy() / np.bincount(table[end], flows))[table[end]]
    balanced = model.fill(table, *true_totals.values())["flow"]
    np.testing.assert_allclose(balanced[missing], flows[missing], rtol=1e-5)


def test_region_without_total_is_not_scaled(model, table, true_totals):
    filled, unbalanced = (
        model.fill(table, origin_totals={3: true_totals["origin"][3]}),
        model.fill(table),
    )
    assert (filled["flow"] != unbalanced["flow"]).equals(
        unbalanced["estimated"] & (table["origin"] == 3)
    )


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.integers(0, 10**6), st.sampled_from([0, 300]))
def test_feasible_totals_are_matched(seed, max_direct_columns):
    """With few free pairs and many zeros, plain Furness iteration converges very slowly."""
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(np.argwhere(rng.random((8, 8)) < 0.6), columns=ENDS)
    table["flow"] = rng.poisson(rng.lognormal(0, 3, len(table)))
    pairs = infer_schema(table.assign(distance=1)).read_pairs(table.assign(distance=1))
    margins = [Margin.from_totals(end, sum_flows(table, end), pairs) for end in ENDS]
    is_free = rng.random(len(table)) < 0.6
    initial = np.where(is_free, rng.lognormal(0, 3, len(table)), table["flow"])
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(glm, "MAX_DIRECT_SOLVE_COLUMNS", max_direct_columns)
        balanced = balance_flows(initial, is_free, margins)
    for end in ENDS:
        np.testing.assert_allclose(
            sum_flows(table, end, balanced), sum_flows(table, end), rtol=1e-6
        )


@pytest.mark.parametrize("unit", [0.1, 1, 5, 100])
@pytest.mark.parametrize("missing_fraction", [0.05, 0.3, 1])
def test_rounded_totals_are_matched_within_rounding_unit(model, make_flows, unit, missing_fraction):
    table = make_flows()[0].eval("flow = flow * 1.137")
    published = [(sum_flows(table, end) / unit).round() * unit for end in ENDS]
    missing = np.random.default_rng(0).random(len(table)) < missing_fraction
    filled = model.fill(table.assign(flow=table["flow"].mask(missing)), *published)
    assert filled["flow"][~missing].equals(table["flow"][~missing])
    for end, expected in zip(ENDS, published, strict=True):
        np.testing.assert_allclose(sum_flows(filled, end), expected, atol=unit)


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.integers(0, 10**6), st.sampled_from([0, 300]))
def test_rounding_never_makes_feasible_totals_an_error(seed, max_direct_columns):
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(np.argwhere(rng.random((12, 12)) < 0.7), columns=ENDS).assign(distance=1)
    table["flow"] = rng.lognormal(3, 2, len(table))
    pairs, is_free = infer_schema(table).read_pairs(table), rng.random(len(table)) < rng.random()
    margins = [Margin.from_totals(end, sum_flows(table, end).round(), pairs) for end in ENDS]
    initial = np.where(is_free, rng.lognormal(3, 2, len(table)), table["flow"])
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(glm, "MAX_DIRECT_SOLVE_COLUMNS", max_direct_columns)
        balanced = balance_flows(initial, is_free, margins)
    for margin in margins:
        np.testing.assert_allclose(sum_flows(table, margin.end, balanced), margin.totals, atol=1)


def test_zero_totals_need_no_rows(model, table, true_totals):
    observed = table.assign(flow=table["flow"].mask(table["origin"] == 3))
    filled = model.fill(observed, {**true_totals["origin"], 3: 0, "Oz": 0})
    np.testing.assert_allclose(
        sum_flows(filled, "origin"), true_totals["origin"].mask(np.arange(20) == 3, 0)
    )


def test_totals_are_parsed_like_any_column(model, table, true_totals):
    text = {f"{zone:03d}": f"{total:,.1f}" for zone, total in true_totals["origin"].items()}
    expected = model.fill(table, true_totals["origin"])
    assert model.fill(table, text).equals(expected)
    assert model.fill(table, pa.table(true_totals["origin"].reset_index())).equals(expected)


def test_infeasible_total_error_names_region(model, table, true_totals, make_flows):
    outflows, inflows = true_totals.values()
    for message, rows, totals in [
        ("origin '3', 1, .*measured flows already", table, [{3: 1}]),
        ("destination '4', .*none can be scaled", make_flows()[0], [None, {4: inflows[4] + 9}]),
        ("names 'Oz', which is no row's origin", table, [{"Oz": 1}]),
        (">= 0 for '3'", table, [{3: -1}]),
        ("total of origin '.*origin_totals sum to", table, [outflows, inflows * 1.1]),
    ]:
        with pytest.raises(ValueError, match=message):
            model.fill(rows, *totals)


def test_structurally_infeasible_total_error_names_region(model, make_flows):
    table = make_flows()[0]
    outflows, inflows = (sum_flows(table, end) for end in ENDS)
    table.loc[
        table.eval("(origin == 0 & destination == 1) | (origin > 1 & destination > 1)"), "flow"
    ] = np.nan
    outflows[0] += 50
    inflows[5] += 50
    with pytest.raises(ValueError, match="total of origin '0'"):
        model.fill(table, outflows, inflows)
