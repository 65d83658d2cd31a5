"""`monotonic_cst` holds for any row, on targets that violate it, and fits those that satisfy it."""

import numpy as np
import pandas as pd
import pytest
from sklearn.ensemble import HistGradientBoostingRegressor
from sklearn.isotonic import IsotonicRegression
from sklearn.linear_model import Ridge

from neural_ensembles import NCLRegressor, export_onnx, load, save

CONSTRAINTS = {"debt": 1, "income": -1}
ROUNDING = 1e-6  # of float32 networks, relative to the largest prediction
pytestmark = pytest.mark.filterwarnings("ignore::neural_ensembles.UnlikeTrainingWarning")


@pytest.fixture(scope="module")
def loans():
    """Return X, and a positive target that invites nonmonotonic bins, encodings and slopes."""
    rng, row_count = np.random.default_rng(0), 1200
    debt, income = rng.integers(40, size=row_count), rng.lognormal(size=row_count)
    branch, years = rng.integers(30, size=row_count), rng.uniform(0.5, 2, row_count)
    effects = rng.normal(size=40)[debt] + rng.normal(size=30)[branch] + debt / 10
    y = np.exp((effects + np.sin(3 * np.log(income)) * years) / 3)
    X = pd.DataFrame({"debt": debt, "income": income, "years": years})
    X = X.mask(rng.random(X.shape) < [0.1, 0.1, 0])
    return X.assign(branch=[f"b{index}" for index in branch]), y


@pytest.fixture
def make_constrained(make_estimator):
    def create_estimator(*arguments, **settings):
        defaults = {"solver": "adam", "epochs": 10, "bins": 16, "monotonic_cst": CONSTRAINTS}
        return make_estimator(*arguments, **defaults | settings)

    return create_estimator


def compute_increments(predict, X, column):
    """Return `[row, step]`: the changes as `column` rises through and beyond its training range."""
    grid = np.unique(np.append(X[column].quantile(np.linspace(0, 1, 90)), [-1e3, 0.5, 1e6]))
    rows = X[:40].loc[X.index[:40].repeat(len(grid))].assign(**{column: np.tile(grid, 40)})
    predictions = predict(rows).reshape(40, -1)
    return np.diff(predictions) / np.abs(predictions).max()


def assert_monotonic(predict, X):
    for column, sign in CONSTRAINTS.items():
        assert (sign * compute_increments(predict, X, column)).min() > -ROUNDING
    assert compute_increments(predict, X, "debt").sum(axis=1).max() > 0.01


def test_unconstrained_model_violates_constraints(make_constrained, loans):
    model = make_constrained(monotonic_cst=None).fit(*loans)
    assert ["debt"] in [[axis.column for axis in e.axes] for e in model.model_.encoder.encodings]
    for column, sign in CONSTRAINTS.items():
        assert (sign * compute_increments(model.predict, loans[0], column)).min() < -0.01


@pytest.mark.parametrize(
    "settings",
    [
        {"hidden": (16, 16, 16), "recipes": 3},
        {"hidden": (), "monotonic_cst": [1, -1, 0, 0]},
        {"loss": "gamma", "activation": "tanh", "lam": "auto"},
        {"loss": "poisson", "exposure": "years"},
        {"loss": "quantile", "activation": "logistic"},
    ],
    ids=str,
)
def test_regressor_is_monotonic(make_constrained, loans, settings):
    assert_monotonic(make_constrained(**settings).fit(*loans).predict, loans[0])


def test_forecast_is_monotonic(make_constrained, loans):
    X = loans[0].assign(day=pd.Timestamp("2024-01-01") + pd.to_timedelta(range(1200), "D"))
    y = loans[1] + np.arange(1200) / 10  # without a clear trend, no level is forecast
    model = make_constrained().fit(X, y, times=X.day)
    assert model.model_.rescaling.series_levels
    assert_monotonic(model.predict, X)


@pytest.mark.parametrize(("pos_label", "index"), [(None, 1), ("bad", 0)])
def test_positive_class_is_monotonic(make_constrained, method, loans, pos_label, index):
    X, y = loans
    labels = np.where((y > np.median(y)) == index, "good", "bad")
    model = make_constrained(method, True, pos_label=pos_label).fit(X, labels)
    assert_monotonic(lambda rows: model.predict_proba(rows)[:, index], X)


@pytest.mark.parametrize("is_classification", [False, True])
def test_loaded_and_exported_models_are_monotonic(
    make_constrained, loans, is_classification, open_onnx, tmp_path
):
    X, y = loans
    model = make_constrained("ncl", is_classification)
    save(model.fit(X, y > np.median(y) if is_classification else y), tmp_path / "model")
    loaded = load(tmp_path / "model")
    assert loaded.monotonic_cst == CONSTRAINTS
    export_onnx(loaded, tmp_path / "model.onnx")
    session = open_onnx(tmp_path / "model.onnx")

    def predict(rows):
        return session.run(None, {name: rows[[name]].to_numpy() for name in rows})[0][:, -1]

    assert_monotonic(predict, X)


def test_one_column_matches_isotonic_regression():
    x = np.random.default_rng(0).uniform(0, 10, 1000)
    y = x / 2 + 2 * np.sin(x)
    model = NCLRegressor(monotonic_cst={0: 1}, bins=32, folds=2, random_state=0).fit(x[:, None], y)
    expected = IsotonicRegression().fit_transform(x, y)
    assert np.abs(model.predict(x[:, None]) - expected).mean() < 0.05 * expected.std()


def test_interactions_are_fitted_as_well_as_by_boosting():
    rng = np.random.default_rng(0)
    X = rng.random((3000, 3))
    truth = np.sqrt(X[:, 0]) * (1 - X[:, 1]) * (1 + np.sin(6 * X[:, 2]))
    y = truth + rng.normal(0, 0.1, 3000)
    errors = []
    for model in NCLRegressor(folds=2), HistGradientBoostingRegressor():
        model.set_params(monotonic_cst=[1, -1, 0], random_state=0).fit(X[:2000], y[:2000])
        errors.append(np.std(model.predict(X[2000:]) - truth[2000:]))
    assert errors[0] < errors[1]


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"monotonic_cst": {"incme": 1}}, "'incme', which is not a column of X.*income"),
        ({"monotonic_cst": {"income": "up"}}, r"\['income'\] must be -1, 0 or 1, not 'up'"),
        ({"monotonic_cst": [1, -1]}, "a list of 4 signs"),
        ({"monotonic_cst": {"branch": 1}}, "the kind of 'branch' is 'category'"),
        ({"monotonic_cst": {"years": -1}, "exposure": "years"}, "cannot constrain 'years'"),
        ({"solver": "scg"}, "solver must be 'adam' with monotonic_cst"),
        ({"activation": "silu"}, "activation must be nondecreasing"),
        ({"method": "selective", "estimator": Ridge()}, "None unless the members are networks"),
        ({"is_classification": True}, "requires two classes, but y has 3"),
    ],
)
def test_invalid_constraint_raises_value_error(make_constrained, loans, settings, message):
    with pytest.raises(ValueError, match=message):
        make_constrained(**settings).fit(loans[0], np.arange(1200) % 3)
