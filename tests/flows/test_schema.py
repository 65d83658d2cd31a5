"""Column types, region names, unreachable and intrazonal pairs, and square matrices."""

import numpy as np
import pandas as pd
import polars as pl
import pytest

from neural_ensembles import load, read_table, save

pytestmark = pytest.mark.filterwarnings("error")


def save_and_load(model, directory):
    save(model, directory / "model.npz")
    return load(directory / "model.npz")


def format_clock(seconds):
    return [f"{s // 3600}:{s // 60 % 60:02d}:{s % 60:02d}" for s in seconds]


@pytest.mark.parametrize("name", ["distance", "journey"])
def test_duration_is_read_in_any_resolution_or_as_text(table, fit_model, name, tmp_path):
    seconds = (table["distance"] * 3600 + table.index % 7 * 300).astype(int)
    durations = pd.to_timedelta(seconds, unit="s")
    expected = fit_model(table.assign(**{name: seconds})).predict(table.assign(**{name: seconds}))
    model = save_and_load(fit_model(table.assign(**{name: format_clock(seconds)})), tmp_path)
    for cells in (durations.dt.as_unit("ms"), durations.astype("duration[ns][pyarrow]")):
        np.testing.assert_allclose(model.predict(table.assign(**{name: cells})), expected)
    with pytest.raises(ValueError, match=f"'{name}' held a duration in training"):
        model.predict(table.assign(**{name: seconds}))


@pytest.mark.parametrize(
    "format_number",
    ["${:,.2f}".format, "{:.2f} km".format, lambda value: f"{value:.2f} €".replace(".", ",")],
)
def test_formatted_numbers_equal_plain_numbers(table, fit_model, format_number, tmp_path):
    plain = table.assign(toll=table.index % 9 * 211.25 + 3, distance=table["distance"].round(2))
    text = plain.assign(**{name: plain[name].map(format_number) for name in ("toll", "distance")})
    model, expected = save_and_load(fit_model(text), tmp_path), fit_model(plain).predict(plain)
    np.testing.assert_allclose(model.predict(text), expected)
    np.testing.assert_allclose(model.predict(text[:1]), expected[:1], rtol=1e-5)


def test_dates_give_trend_and_weekday(make_flows, fit_model, tmp_path):
    table, means = make_flows(region_count=30, noise=0)
    rng = np.random.default_rng(0)
    days = rng.integers(200, size=len(table))
    dates = pd.Timestamp("2024-01-01") + pd.to_timedelta(days, unit="D")
    means *= np.exp(0.004 * days - (dates.day_of_week == 6))
    table = table.assign(flow=rng.poisson(means), surveyed=dates.strftime("%d/%m/%Y"))
    model = save_and_load(fit_model(table), tmp_path)
    assert model.elasticities_["estimate"]["surveyed"] == pytest.approx(0.004, rel=0.1)
    predicted = model.predict(table.assign(surveyed=dates))
    assert np.log(predicted / means).std() < 0.1
    row = np.flatnonzero((dates.day <= 12) & (dates.day != dates.month))[:1]
    np.testing.assert_allclose(model.predict(table.iloc[row]), predicted[row], rtol=1e-5)


def test_boolean_text_equals_booleans(table, fit_model):
    flags = table.assign(border=table.index % 3 == 0)
    text = flags.assign(border=flags["border"].astype(str).str.upper())
    np.testing.assert_array_equal(fit_model(text).predict(text), fit_model(flags).predict(flags))


def test_region_table_is_parsed_like_any_table(table, fit_model, tmp_path):
    numbers = pd.DataFrame({"region": range(20), "rent": np.arange(20) * 150.5 + 900})
    numbers["wait"] = np.arange(20) % 7 * 60 + 60
    text = numbers.assign(rent=numbers["rent"].map("£{:,.2f}".format))
    text["wait"] = pd.to_timedelta(numbers["wait"], unit="s")
    predicted = save_and_load(fit_model(table, regions=text), tmp_path).predict(table)
    np.testing.assert_allclose(predicted, fit_model(table, regions=numbers).predict(table))


@pytest.mark.parametrize(
    ("training_format", "other_format"), [("Ward {}", "WARD  {}"), ("{}", "{:03d}")]
)
def test_region_names_match_across_case_and_padding(
    table, fit_model, training_format, other_format
):
    def rename_regions(origin_pattern, destination_pattern):
        origins = table["origin"].map(origin_pattern.format)
        return table.assign(
            origin=origins, destination=table["destination"].map(destination_pattern.format)
        )

    model = fit_model(rename_regions(training_format, training_format))
    expected = model.predict(rename_regions(training_format, training_format))
    np.testing.assert_array_equal(
        model.predict(rename_regions(other_format, other_format)), expected
    )
    np.testing.assert_array_equal(
        fit_model(rename_regions(training_format, other_format)).predict(
            rename_regions(training_format, other_format)
        ),
        expected,
    )


def test_similar_region_names_stay_distinct(table, fit_model):
    names = {0: "1.1", 1: "1.10", 2: "a", 3: "A"}
    renamed = table.replace({"origin": names, "destination": names})
    assert len(fit_model(renamed).support_.regions) == 20


@pytest.mark.parametrize(
    ("column", "value"), [("distance", np.inf), ("distance", 1e20), ("minutes", np.inf)]
)
def test_unreachable_pairs_have_no_flow_and_no_influence(table, fit_model, column, value):
    table = table.assign(minutes=table["distance"] * 60 + table.index % 5 * 9)
    closed, unreachable = table.copy(), table.index % 11 == 0
    closed.loc[unreachable, column] = value
    closed.loc[unreachable, "flow"] *= 0
    model = fit_model(closed)
    np.testing.assert_array_equal(
        model.predict(table), fit_model(table[~unreachable]).predict(table)
    )
    assert not model.fill(closed)["flow"][unreachable].any()
    assert not model.predict_interval(closed)[unreachable].any()

    reopened = model.scenario(closed, table)
    np.testing.assert_allclose(reopened[unreachable], model.predict(table)[unreachable], rtol=1e-5)
    assert not model.scenario(table, closed, keep="both")[unreachable].any()
    with pytest.raises(ValueError, match=f"is unreachable: its .*'{column}'"):
        fit_model(closed.assign(flow=table["flow"]))


def add_intrazonal(table, **columns):
    zones = table.groupby("origin", as_index=False)["origin_size"].first()
    zones = zones.assign(destination=zones["origin"], destination_size=zones["origin_size"])
    zones["flow"] = (9000 * zones["origin_size"] ** 2).round()
    return pd.concat([table, zones.assign(**columns)], ignore_index=True)


@pytest.mark.parametrize("placeholder", [1e-300, 1, 9999, np.inf, np.nan, [0, 99] * 10])
def test_intrazonal_placeholder_distances_are_equivalent(table, fit_model, placeholder):
    zero, other = (add_intrazonal(table, distance=value) for value in (0, placeholder))
    np.testing.assert_array_equal(fit_model(other).predict(other), fit_model(zero).predict(zero))


@pytest.mark.parametrize("placeholder", [0, 1e-200, 1e9])
def test_intrazonal_placeholder_costs_change_no_elasticity(table, fit_model, placeholder):
    table = table.assign(fare=table.index % 7 + 2.5, flow=table["flow"] * 10)
    table["flow"] /= table["fare"]
    model = fit_model(add_intrazonal(table, distance=0, fare=placeholder))
    np.testing.assert_allclose(
        model.elasticities_["estimate"], fit_model(table).elasticities_["estimate"]
    )


def test_real_intrazonal_distances_are_used(table, fit_model):
    table = add_intrazonal(table, distance=np.linspace(0.02, 0.1, 20))
    model, shorter = fit_model(table), table.assign(distance=table["distance"] * 0.9)
    assert (model.scenario(table, shorter) > table["flow"])[-20:].all()


@pytest.mark.parametrize("layout", ["index", "column", "polars", "file"])
def test_square_matrix_equals_its_pairs(table, fit_model, layout, tmp_path):
    regions = pd.DataFrame({"region": range(20), "x": np.arange(20) % 5, "y": np.arange(20) // 5})
    pairs = table[["origin", "destination", "flow"]]
    matrix = pairs.pivot_table("flow", "origin", "destination", dropna=False)
    matrix = matrix.rename(columns=str).rename_axis(index="zone")
    matrix.to_csv(tmp_path / "matrix.csv")
    matrix = {
        "index": lambda: matrix,
        "column": matrix.reset_index,
        "polars": lambda: pl.from_pandas(matrix.reset_index()),
        "file": lambda: read_table(tmp_path / "matrix.csv"),
    }[layout]()
    filled = fit_model(matrix, regions=regions).fill(matrix)
    np.testing.assert_allclose(
        filled["flow"], fit_model(pairs, regions=regions).fill(pairs)["flow"]
    )
    with pytest.raises(ValueError, match=r"no column 'distance'.*lon and lat"):
        fit_model(matrix)
