import pickle
import re
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from sklearn.base import clone
from sklearn.exceptions import NotFittedError
from sklearn.metrics import r2_score
from sklearn.model_selection import KFold, cross_val_score
from threadpoolctl import threadpool_limits

from neural_ensembles import FlowRegressor, load, save
from neural_ensembles.flows import stages, training_pairs
from neural_ensembles.preprocessing.drift import UnlikeTrainingWarning


def test_fill_outperforms_log_linear_gravity(model, table, make_flows):
    filled, missing = model.fill(table), table["flow"].isna()
    assert filled["estimated"].equals(missing)
    assert filled[~missing].drop(columns="estimated").equals(table[~missing])
    design = np.log(table[["origin_size", "destination_size", "distance"]]).assign(one=1).to_numpy()
    log_means = np.log(make_flows()[1])
    gravity = design @ np.linalg.lstsq(design, log_means)[0]
    errors = np.log(filled["flow"][missing]) - log_means[missing]
    assert np.mean(errors**2) < np.mean((gravity - log_means)[missing] ** 2) / 4


@pytest.mark.parametrize(("scale", "zero_fraction"), [(50, 0), (0.01, 0.8)])
def test_predicted_totals_are_unbiased_with_many_zeros(make_flows, fit_model, scale, zero_fraction):
    table, means = make_flows(region_count=40, scale=scale, noise=0.9, missing_fraction=0.3)
    missing = table["flow"].isna()
    assert (table["flow"][~missing] == 0).mean() >= zero_fraction
    predicted = fit_model(table, networks=True).predict(table)
    # Rounding to `min_rows` can change the total by 1.
    assert predicted[~missing].sum() == pytest.approx(table["flow"].sum(), abs=1.001)
    assert predicted[missing].sum() == pytest.approx(means[missing].sum(), rel=0.15)


def test_predict_log_is_unbiased(make_flows, fit_model):
    table, _ = make_flows(region_count=40, noise=0.9)
    held_out = np.arange(len(table)) % 4 == 0
    model, log_flows = fit_model(table[~held_out]), np.log(table["flow"][held_out].clip(0.5))
    assert model.predict_log(table[held_out]).mean() == pytest.approx(log_flows.mean(), abs=0.1)
    assert np.log(model.predict(table[held_out])).mean() > log_flows.mean() + 0.25


def test_networks_learn_nonlinear_covariate_effect(make_flows, fit_model):
    table, means = make_flows(region_count=30, noise=0)
    rng = np.random.default_rng(0)
    table["season"] = rng.uniform(-1, 1, len(table))
    means *= np.exp(np.cos(3 * table["season"]))
    table["flow"] = np.where(rng.random(len(table)) < 0.25, np.nan, rng.poisson(means))
    errors = [
        np.log(fit_model(table, networks=networks, epochs=100).predict(table) / means)[
            table["flow"].isna()
        ]
        for networks in (True, False)
    ]
    assert errors[0].std() < errors[1].std() / 2


def test_reverse_pair_residual_reduces_error(make_flows, fit_model):
    table, means = make_flows(region_count=30, noise=0)
    rng = np.random.default_rng(0)
    pair_effects = rng.normal(0, 0.6, (30, 30))
    means *= np.exp(pair_effects + pair_effects.T)[table["origin"], table["destination"]]
    held_out = (rng.random(len(table)) < 0.3) & (table["origin"] < table["destination"])
    table["flow"] = np.where(held_out, np.nan, rng.poisson(means))
    errors = np.log(fit_model(table).predict(table) / means)[held_out]
    assert errors.std() < 0.45  # 0.85 without the reverse pair


@pytest.mark.parametrize("coverage", [0.5, 0.9])
def test_intervals_cover_small_and_large_flows(make_flows, fit_model, coverage):
    table, means = make_flows(region_count=60)
    held_out = np.random.default_rng(0).random(len(table)) < 0.4
    model, flows = fit_model(table[~held_out]), table["flow"][held_out].to_numpy()
    low, high = model.predict_interval(table[held_out], coverage).T
    covered, large = (low <= flows) & (flows <= high), means[held_out] > np.median(means)
    assert covered[large].mean() == pytest.approx(coverage, abs=0.06)
    assert covered[~large].mean() == pytest.approx(coverage, abs=0.06)


@pytest.mark.filterwarnings("ignore:.*was not measured")
def test_new_region_prediction_increases_with_size(model, table):
    new = table.iloc[[1, 1]].assign(origin="Atlantis", origin_size=[0.5, 2.0])
    small, large = model.predict(new)
    assert 0 < small < large


@pytest.mark.filterwarnings("ignore:.*was not measured")
def test_intervals_cover_flows_of_new_regions(make_flows, fit_model):
    table, _ = make_flows(region_count=60, noise=0.2)
    held_out = (table["origin"] < 15) | (table["destination"] < 15)
    low, high = fit_model(table[~held_out]).predict_interval(table[held_out]).T
    assert table["flow"][held_out].between(low, high).mean() == pytest.approx(0.9, abs=0.07)


def test_prediction_is_independent_of_batch_and_row_order(model, table, monkeypatch):
    expected = model.predict(table)
    np.testing.assert_allclose(model.predict(table.iloc[[7]]), expected[7], rtol=1e-5)
    monkeypatch.setattr(stages, "CHUNK_ROWS", 100)
    np.testing.assert_allclose(model.predict(table[::-1]), expected[::-1], rtol=1e-5)
    assert model.predict_interval(table[:0]).shape == (0, 2)


def test_fill_is_invariant_to_units_dtypes_and_column_names(table, fit_model):
    names = {"origin": "Start", "flow": "Riders"}
    other = table.assign(flow=table["flow"] * 1e6, distance=table["distance"] * 1e3)
    other = other.astype({"origin": float, "destination": str, "flow": "Float64"})
    other = other.rename(columns=names).set_axis([7] * len(other))
    filled = fit_model(other, columns=names, networks=True).fill(other)
    expected = fit_model(table, networks=True, min_rows=1).fill(table)
    np.testing.assert_allclose(filled["Riders"] / 1e6, expected["flow"], rtol=0.02)


def test_separate_y_and_pickling_preserve_predictions(model, table):
    pairs = table.drop(columns="flow")
    refitted = clone(model).fit(pairs, table["flow"].tolist())
    for copy in (refitted, pickle.loads(pickle.dumps(model))):
        np.testing.assert_array_equal(copy.predict(pairs), model.predict(table))


@pytest.mark.parametrize("convert", [pl.from_pandas, pa.table])
def test_polars_and_arrow_tables_keep_their_type(model, table, convert):
    frame = convert(table)
    filled = clone(model).fit(frame).fill(frame)
    assert filled.equals(convert(model.fill(table)))
    assert model.expand(frame).equals(frame)


def test_score_and_cross_validation_skip_unmeasured_pairs(model, table):
    measured = table.dropna()
    assert model.score(table) == pytest.approx(r2_score(measured["flow"], model.predict(measured)))
    estimator = FlowRegressor(networks=False, random_state=0)
    folds = KFold(2, shuffle=True, random_state=0)
    scores = cross_val_score(estimator, table, cv=folds)
    train, test = (table.iloc[rows] for rows in next(folds.split(table)))
    assert scores[0] == clone(estimator).fit(train).score(test)
    np.testing.assert_array_equal(
        cross_val_score(estimator, table, table["flow"], cv=folds), scores
    )


def test_fill_skips_row_with_missing_required_values(model, table, fit_model):
    incomplete, row = table.astype({"origin": object}), table["flow"].isna().idxmax()
    incomplete.loc[row, ["origin", "distance"]] = None
    filled = fit_model(incomplete, networks=True).fill(incomplete)
    assert filled["flow"].isna().to_numpy().nonzero()[0].tolist() == [row]
    assert filled.drop(row)["flow"].equals(
        clone(model).fit(table.drop(row)).fill(table.drop(row))["flow"]
    )


def test_fill_preserves_complete_table(model, make_flows):
    table = make_flows()[0].assign(estimated="mine")
    filled = model.fill(table)
    assert (filled[list(table)] == table).all().all() and not filled["estimated_"].any()


@pytest.mark.parametrize(
    "change",
    [
        lambda t: t.head(5),
        lambda t: pd.concat([t, t]),
        lambda t: t.query("origin < 5 <= destination"),
        lambda t: t.query("origin == 0"),
        lambda t: t.assign(destination=t["origin"]),
        lambda t: t.assign(origin_size=1, destination_size=0, distance=0),
        lambda t: t.assign(flow=3),
        lambda t: t.assign(flow=t.index == 4),
        lambda t: t.assign(flow=t["flow"] ** 4 * 1e-12),
        lambda t: t.drop(columns=["origin_size", "destination_size"]),
    ],
)
@pytest.mark.filterwarnings("error")
def test_degenerate_tables_give_positive_calibrated_predictions(make_flows, fit_model, change):
    table = change(make_flows(region_count=10)[0])
    model = fit_model(table, networks=True, min_rows=1)
    estimates = model.predict(table)
    assert (estimates > 0).all()
    assert estimates.sum() == pytest.approx(table["flow"].sum())
    with pytest.warns(UnlikeTrainingWarning, match="no measured flow from 'new'"):
        assert np.isfinite(model.predict_interval(table.assign(origin="new"), 0.5)).all()
    assert np.isfinite(model.elasticities_[["estimate", "low", "high"]].to_numpy()).all()


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda t: t.drop(columns="distance"), "no column 'distance'.*columns=.*lon and lat"),
        (lambda t: t.drop(columns="flow"), "no column 'flow'"),
        (lambda t: t.assign(flow=-t["flow"]), "'flow' must hold finite numbers"),
        (lambda t: t.assign(flow="many"), "'flow'.*'many' is not a number"),
        (lambda t: t.assign(distance=np.nan), "'distance' must hold finite numbers"),
        (lambda t: t.assign(fare=["free", *range(89)]), "'fare'.*'free' is not a number"),
        (lambda t: t.assign(origin=" "), "'origin' must name a region"),
        (lambda t: t.assign(flow=0), "Every measured flow is 0"),
        (lambda t: t.head(4), "Only 4 pairs"),
        (lambda t: t.assign(origin=t.index + 100), "regions; the limit is 50"),
        (lambda t: pd.concat([t, t]), "180 rows; the limit is 100"),
    ],
)
def test_invalid_table_raises_specific_error(make_flows, fit_model, change, message, monkeypatch):
    monkeypatch.setattr(training_pairs, "MAX_REGIONS", 50)
    monkeypatch.setattr(training_pairs, "MAX_ROWS", 100)
    with pytest.raises(ValueError, match=message):
        fit_model(change(make_flows(region_count=10)[0]))


def test_invalid_arguments_raise(model, table, fit_model):
    with pytest.raises(NotFittedError):
        FlowRegressor().predict(table)
    with pytest.raises(TypeError, match="DataFrame"):
        fit_model(table.to_numpy())
    with pytest.raises(ValueError, match="lam must be"):
        fit_model(table, lam=1.1)
    with pytest.raises(ValueError, match="Did you mean 'origin'"):
        fit_model(table, columns={"orign": "origin"})
    with pytest.raises(ValueError, match="coverage must"):
        model.predict_interval(table, 90)


def test_unsupported_coverage_is_an_error(model, table):
    row_count = table["flow"].count()
    model.predict_interval(table, 1 - 2 / (row_count + 1))
    with pytest.raises(ValueError, match=f"needs {row_count + 1} held-out rows.* has {row_count}"):
        model.predict_interval(table, 1 - 2 / (row_count + 2))


def test_high_coverage_merges_calibration_bins(make_flows, fit_model):
    table, _ = make_flows(region_count=70)
    held_out = np.arange(len(table)) % 2 == 0
    low, high = fit_model(table[~held_out]).predict_interval(table[held_out], 0.999).T
    assert table["flow"][held_out].between(low, high).mean() > 0.996


def test_results_do_not_depend_on_thread_count(make_flows, fit_model, monkeypatch):
    table, results = make_flows(region_count=110)[0], []
    monkeypatch.setattr(stages, "MAX_CROSS_FIT_ROWS", 1)
    for thread_count in (1, 2):
        monkeypatch.setenv("OMP_NUM_THREADS", str(thread_count))
        with threadpool_limits(thread_count):
            model = fit_model(table, networks=True, epochs=5)
            outputs = model.predict(table), model.predict_log(table), model.elasticities_["low"]
        results.append(np.concatenate(outputs))
    np.testing.assert_array_equal(*results)


def test_save_and_load_preserve_outputs(model, table, tmp_path):
    save(model, tmp_path / "flows.npz")
    copy = load(tmp_path / "flows.npz")
    assert copy.get_params() == model.get_params()
    assert copy.fill(table).equals(model.fill(table))
    assert copy.elasticities_.equals(model.elasticities_)
    np.testing.assert_array_equal(copy.predict_interval(table), model.predict_interval(table))


def test_documented_example_runs():
    manual = (Path(__file__).parents[2] / "docs/flows.md").read_text(encoding="utf-8")
    namespace = {}
    exec(re.search(r"```python\n(.*?)```", manual, re.DOTALL)[1], namespace)
    change, pairs = namespace["change"], namespace["before"]
    assert change[pairs.eval("origin == 'A' & destination == 'B'")].item() > 0
    np.testing.assert_allclose(change.groupby(pairs["origin"]).sum(), 0, atol=1e-6)
