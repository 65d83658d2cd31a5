"""The exclusion of identifiers, constants and target leakage."""

import numpy as np
import pytest

from neural_ensembles.preprocessing.type_inference import LeftOutWarning


@pytest.mark.parametrize(
    ("column", "reason"),
    [
        (lambda t: t["flow"].fillna(1) * 365, "restates the flow"),
        (lambda t: t["flow"] * t["distance"], "is empty where the flow is"),
        (lambda t: (t["flow"].fillna(1) * (t.index % 3) / 2).round(), "is a part of the flow"),
    ],
)
def test_leaking_column_is_excluded_with_warning(table, fit_model, column, reason):
    with pytest.warns(LeftOutWarning, match=f"'other' {reason}"):
        model = fit_model(table.assign(other=column(table)))
    np.testing.assert_array_equal(model.predict(table), fit_model(table).predict(table))


def split_flow(flows, fractions):
    return np.random.default_rng(0).multinomial(flows.astype(int), fractions).T


@pytest.mark.parametrize(
    "make_parts",
    [
        lambda flows: split_flow(flows, [0.5, 0.499, 0.001]),
        lambda flows: split_flow(flows, [0.3, 0.7])[:1],
        lambda flows: split_flow(flows, [0.02, 0.98])[:1],
        lambda flows: [(flows * 0.7).round(-1) + 7, flows - (flows * 0.7).round(-1) - 7],
        lambda flows: [flows + flows[::-1], flows[::-1]],
    ],
    ids=["all modes", "one mode", "a rare mode", "rounded", "a total and the rest"],
)
def test_flow_components_are_excluded(make_flows, fit_model, make_parts):
    table = make_flows(scale=500)[0].eval("flow = flow + 100")
    parts = {f"mode_{i}": part for i, part in enumerate(make_parts(table["flow"].to_numpy()))}
    with pytest.warns(LeftOutWarning):
        assert list(fit_model(table.assign(**parts)).left_out_) == list(parts)


def test_predictors_of_flow_remain_features(make_flows, fit_model):
    table, means = make_flows(scale=500, noise=0.2)
    table["flow"] += 100
    table["last_year"] = np.random.default_rng(1).poisson(means + 100)
    table["rating"] = np.log(means) + np.random.default_rng(2).normal(0, 1.5, len(table))
    assert fit_model(table).left_out_ == {}


def test_identifiers_and_constants_are_excluded(table, fit_model):
    extras = {"row": range(len(table)), "origin_name": "town " + table["origin"].astype(str)}
    extras |= {"destination_id": table["destination"] + 100, "year": 2020}
    assert list(fit_model(table.assign(**extras)).left_out_) == list(extras)
