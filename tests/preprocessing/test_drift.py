import warnings

import numpy as np
import pandas as pd
import pytest

from neural_ensembles import NCLRegressor
from neural_ensembles.preprocessing.drift import UnlikeTrainingWarning
from neural_ensembles.preprocessing.preprocessor import Preprocessor

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


def make_sales(row_count, seed=0, start=0):
    rng, days = np.random.default_rng(seed), start + np.arange(row_count)
    return pd.DataFrame(
        {
            "area": rng.uniform(40, 200, row_count),
            "income": rng.lognormal(10, 1, row_count),
            "change": rng.standard_t(4, row_count),
            "claims": rng.exponential(900, row_count) * (rng.random(row_count) < 0.2),
            "age": np.where(rng.random(row_count) < 0.1, np.nan, rng.integers(18, 90, row_count)),
            "garden": rng.choice(["yes", "no"], row_count),
            "street": [f"s{i}" for i in rng.zipf(1.3, row_count)],
            "sold": pd.Timestamp("2020-01-01") + pd.to_timedelta(days, "D"),
            "year": 2020 + days // 365,
            "day": days,
        }
    )


@pytest.fixture(scope="module")
def preprocessor():
    return Preprocessor.fit(make_sales(600))


@pytest.mark.parametrize("seed", [1, 2, 3])
def test_rows_from_training_distribution_have_no_drift(preprocessor, seed):
    new = make_sales(400, seed, start=260)
    subsets = [new.nlargest(30, "area"), new[new.garden == "no"], new.nsmallest(30, "income")]
    for rows in [new, new[:10], new[:0], *subsets, *(new.iloc[[i]] for i in range(40))]:
        preprocessor.transform(rows, warn=True)
    assert not preprocessor.check(new).doubts


@pytest.mark.parametrize(
    ("name", "corrupt", "cause"),
    [
        ("area", lambda x: np.nan, "empty"),
        ("age", lambda x: np.nan, "empty"),
        ("garden", lambda x: None, "empty"),
        ("sold", lambda x: pd.NaT, "empty"),
        ("garden", lambda x: x.map({"yes": "ja", "no": "nein"}), "unseen"),
        ("street", lambda x: "new " + x, "unseen"),
        ("area", lambda x: x * 10.76, "shifted"),
        ("area", lambda x: x / 100, "shifted"),
        ("income", lambda x: x * 100, "shifted"),
        ("income", lambda x: x / 100, "shifted"),
        ("income", lambda x: x * 10.76, "shifted"),
        ("claims", lambda x: x * 100, "shifted"),
        ("change", lambda x: x / 100, "shifted"),
        ("age", lambda x: x * 12, "shifted"),
        ("area", lambda x: 0, "out of range"),
        ("area", lambda x: -x, "out of range"),
        ("sold", lambda x: pd.Timestamp(0), "out of range"),
    ],
)
def test_corrupted_column_is_reported_with_its_cause(preprocessor, name, corrupt, cause):
    new = make_sales(200, seed=1)
    new[name] = corrupt(new[name])
    (finding,) = preprocessor.check(new).doubts
    assert (finding.column, finding.cause, finding.wholly) == (name, cause, True)
    with pytest.warns(UnlikeTrainingWarning, match=name):
        preprocessor.transform(new, warn=True)


def test_report_masks_affected_rows(preprocessor):
    new = make_sales(100, seed=1)
    new.loc[3, "area"], new.loc[5, "area"], new.loc[7, "garden"] = 9000, np.nan, "shared"
    new.loc[9, "area"] = 0.85
    report = preprocessor.check(new)
    assert np.flatnonzero(report.rows).tolist() == [3, 5, 7, 9]
    findings = [
        (finding.cause, finding.share, finding.is_significant, finding.wholly)
        for finding in report.doubts
    ]
    assert findings == [
        ("empty", 0.01, False, False),
        ("out of range", 0.02, True, False),
        ("unseen", 0.01, False, False),
    ]
    for row in (3, 5, 7, 9):
        with pytest.warns(UnlikeTrainingWarning, match="in 1 of 1 rows"):
            preprocessor.transform(new.iloc[[row]], warn=True)


def test_screening_agrees_with_full_check(preprocessor):
    rng, has_warning = np.random.default_rng(0), []
    table = make_sales(600, seed=4)
    for _ in range(120):
        new = table.sample(rng.choice([1, 9, 30, 600]), random_state=rng)
        name, mask = rng.choice(new.columns[:5]), rng.random(len(new)) < rng.choice([0.1, 0.6, 1])
        new[name] *= np.where(mask, rng.choice([np.nan, 0, -1, 0.01, 0.2, 3, 10, 100]), 1)
        with warnings.catch_warnings(record=True, action="always") as caught:
            preprocessor.transform(new, warn=True)
        assert bool(caught) == any(
            finding.is_significant for finding in preprocessor.check(new).doubts
        )
        has_warning.append(bool(caught))
    assert 0.2 < np.mean(has_warning) < 0.8


def test_predict_warns_of_drift_in_array_column():
    X = np.random.default_rng(0).normal(size=(100, 3))
    model = NCLRegressor(members=2, hidden=4, epochs=2, random_state=0).fit(X, X[:, 0])
    model.predict(X)
    with pytest.warns(UnlikeTrainingWarning, match="Column '2' is on another scale"):
        model.predict(X * [1, 1, 100])


@pytest.mark.parametrize(
    ("values", "supported", "extrapolated"),
    [
        (np.linspace(0, 100, 1000), 105, 130),
        (np.linspace(50, 100, 1000), 48, 35),
        (np.arange(1000) % 100, 104, 140),
        (np.random.default_rng(0).normal(size=1000), 3.5, 6),
        (np.random.default_rng(0).lognormal(size=1000), 35, 90),
        (2000 + np.arange(1000) % 20, 2020, 2026),
        (pd.date_range("2020-01-01", periods=1000), "2023-01-01", "2025-01-01"),
    ],
)
def test_extrapolation_is_not_whole_column_drift(values, supported, extrapolated):
    table = pd.DataFrame({"x": values})
    preprocessor = Preprocessor.fit(table, min_rows=3)
    new = pd.DataFrame({"x": [supported, extrapolated]}).astype(table.dtypes)
    preprocessor.transform(new[:1], warn=True)
    with pytest.warns(UnlikeTrainingWarning, match="'x' is out of range in 1 of 1 rows"):
        preprocessor.transform(new[1:], warn=True)
    (finding,) = preprocessor.check(new[1:]).doubts
    assert not finding.wholly
