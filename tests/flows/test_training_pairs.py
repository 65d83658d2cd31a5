"""Disclosure control in saved models, and warnings outside the training support."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from neural_ensembles import load, save
from neural_ensembles.flows import stages
from neural_ensembles.flows.training_pairs import round_small_counts
from neural_ensembles.preprocessing.drift import UnlikeTrainingWarning


@pytest.fixture
def save_to_bytes(tmp_path):
    def save_model(model):
        save(model, tmp_path / "model.npz")
        with np.load(tmp_path / "model.npz") as arrays:
            return b"".join(array.tobytes() for array in arrays.values())

    return save_model


@pytest.mark.parametrize("min_rows", [3, 10])
def test_file_equals_that_of_a_table_without_small_counts(
    make_flows, fit_model, save_to_bytes, min_rows
):
    table = make_flows(scale=1)[0]
    names = table.astype({"origin": str, "destination": str})
    rounded = table.assign(flow=round_small_counts(names, table["flow"].to_numpy(), min_rows))
    assert table["flow"].between(1, min_rows - 1).sum() > 50
    assert not rounded["flow"].between(1, min_rows - 1).any()
    files = [
        save_to_bytes(fit_model(t, networks=True, min_rows=min_rows)) for t in (table, rounded)
    ]
    assert files[0] == files[1]


def test_only_small_count_does_not_show_in_total(make_flows, fit_model, save_to_bytes):
    table = make_flows(region_count=8)[0].eval("flow = flow + 10")

    def save_with_count(count, min_rows):
        changed = table.assign(flow=table["flow"].mask(table.index == 5, count))
        return save_to_bytes(fit_model(changed, min_rows=min_rows))

    assert save_with_count(1, min_rows=3) == save_with_count(0, min_rows=3)
    assert save_with_count(2, min_rows=3) == save_with_count(3, min_rows=3)
    assert save_with_count(2, min_rows=1) != save_with_count(3, min_rows=1)


@settings(max_examples=30, deadline=None, derandomize=True)
@given(st.integers(0, 10**6), st.integers(1, 7))
def test_rounding_keeps_totals_and_ignores_row_order(seed, base):
    rng = np.random.default_rng(seed)
    pairs = pd.DataFrame(np.argwhere(rng.random((9, 9)) < 0.8), columns=["origin", "destination"])
    pairs["distance"] = rng.integers(5, size=len(pairs))
    flows = rng.poisson(3, len(pairs)) + 0.5 * (rng.random(len(pairs)) < 0.1)
    rounded, order = round_small_counts(pairs, flows, base), rng.permutation(len(pairs))
    is_small = (flows < base) & (flows % 1 == 0)
    assert set(rounded[is_small]) <= {0, base}
    np.testing.assert_array_equal(rounded[~is_small], flows[~is_small])
    assert abs(rounded.sum() - flows.sum()) <= base / 2
    assert (abs(np.bincount(pairs["origin"], rounded - flows)) < base).all()
    np.testing.assert_array_equal(
        round_small_counts(pairs.iloc[order], flows[order], base), rounded[order]
    )


def test_file_omits_unused_columns_and_rare_levels(table, fit_model, save_to_bytes):
    regions = pd.DataFrame({"region": range(20), "income": np.arange(20) % 6 + 0.5})
    regions["mayor"] = [f"SECRET name{index}" for index in range(20)]
    regions["budget"] = 987654321.125 + np.arange(20) ** 2
    modes = np.where(table.index % 2, "car", "bus").astype(object)
    modes[table["flow"].dropna().index[:2]] = "SECRET helicopter"
    table = table.assign(mode=modes, note=np.where(table.index % 3, "SECRET a", "SECRET b"))
    content = save_to_bytes(fit_model(table, regions=regions, ignore=["note", "budget"]))
    assert b"SECRET" not in content and regions["budget"].to_numpy()[:1].tobytes() not in content
    assert b"SECRET" in save_to_bytes(fit_model(table, ignore=["note"], min_rows=1))


def test_file_size_is_linear_in_region_count(fit_model, save_to_bytes, monkeypatch):
    monkeypatch.setattr(stages, "MAX_CROSS_FIT_ROWS", 1)
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.integers(1000, size=(3000, 2)), columns=["origin", "destination"])
    table["distance"] = abs(table["origin"] - table["destination"]) + 1
    table["flow"] = rng.poisson(1e4 / table["distance"])
    assert len(save_to_bytes(fit_model(table))) < 1500 * 1000  # Dense sums alone would take 8 MB.


def test_file_holds_nothing_in_row_order(table, fit_model, tmp_path):
    regions = pd.DataFrame({"region": range(20), "income": np.arange(20) % 6 + 0.5})
    models = []
    for seed in (0, 1):
        pairs, zones = (rows.sample(frac=1, random_state=seed) for rows in (table, regions))
        save(fit_model(pairs, regions=zones.reset_index(drop=True)), tmp_path / f"{seed}.npz")
        models.append(load(tmp_path / f"{seed}.npz"))
    assert models[0].regions.equals(models[1].regions)
    with np.load(tmp_path / "0.npz") as first, np.load(tmp_path / "1.npz") as second:
        # Neighbours of equal weight may be listed in either order.
        for name in (name for name in first if first[name].dtype.kind == "f"):
            np.testing.assert_allclose(first[name], second[name], atol=1e-4, rtol=1e-4)


@pytest.fixture(scope="module")
def full_table(make_flows):
    table = make_flows(region_count=14)[0]
    zones = table.drop_duplicates("origin").eval("destination = origin").assign(distance=0)
    table = pd.concat([table, zones], ignore_index=True)
    table["mode"] = np.where(table.index % 20, np.where(table.index % 2, "car", "bus"), "ferry")
    return table.assign(
        border=table.index % 20 == 1, toll=np.where(table.index < 9, 90, table.index % 4)
    )


@pytest.mark.parametrize(
    ("query", "cause"),
    [
        ("origin == 3", "no measured flow from '3'"),
        ("destination == 5", "no measured flow to '5'"),
        ("origin == destination", "no measured flow within a region"),
        ("(origin < 7) != (destination < 7)", "no measured flow between these groups of regions"),
        ("mode == 'ferry'", "too few measured flows with mode 'ferry'"),
        ("border", "too few measured flows with border 'True'"),
        ("toll == 90", "no measured flow with toll this high"),
    ],
)
def test_rows_outside_support_are_reported(full_table, fit_model, query, cause, tmp_path):
    is_unmeasured = full_table.eval(query)
    observed = full_table.assign(flow=full_table["flow"].mask(is_unmeasured))
    save(fit_model(observed), tmp_path / "model.npz")
    model = load(tmp_path / "model.npz")
    assert list(model.find_unmeasured(observed)) == list(np.where(is_unmeasured, cause, ""))
    for method in (model.predict, model.predict_log, model.predict_interval, model.fill):
        with pytest.warns(UnlikeTrainingWarning, match=cause):
            method(observed)


@pytest.mark.filterwarnings("error")
def test_randomly_missing_flows_give_no_warning(model, table):
    assert model.fill(table)["flow"].notna().all()
    assert not model.find_unmeasured(table).any()
