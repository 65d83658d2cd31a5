"""Flow models saved in each format, compared with their predictions at the time."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from neural_ensembles import load, save

SAVED = Path(__file__).parents[1] / "flows/saved"
PAIRS = pd.read_csv(SAVED / "pairs.csv")

pytestmark = pytest.mark.filterwarnings("ignore:.*was not measured")


def make_mixed_pairs():
    """Return pairs with a column of each type, and an intrazonal placeholder distance."""
    index = PAIRS.index
    minutes = PAIRS["distance"].mask(PAIRS["From"] == PAIRS["destination"], 999)
    return PAIRS[["From", "destination", "flow"]].assign(
        distance=pd.to_timedelta(minutes.round(2), unit="min").dt.as_unit("ms"),
        wait=pd.to_timedelta(index % 5 + 1, unit="min"),
        fare=[f"${row % 4 + 2}.50" for row in index],
        surveyed=pd.Timestamp("2020-01-01") + pd.to_timedelta(index % 3, unit="D"),
        stops=(index % 6).astype(str),
        border=index % 7 == 0,
    )


def compute_outputs(model, pairs):
    """Return every output. The last column is for region names in upper case."""
    upper = model.expand(pairs).assign(From=pairs["From"].str.upper())
    scenario = model.scenario(pairs, pairs.assign(distance=pairs["distance"] / 2))
    predictions = model.predict(pairs), model.predict_log(pairs), model.predict_interval(pairs)
    return np.column_stack([*predictions, scenario, model.predict(upper)])


@pytest.mark.parametrize("name", ["format_2_mixed", "format_3_mixed"])
def test_model_reads_each_column_type_as_when_it_was_saved(name, tmp_path):
    save(load(SAVED / f"{name}.npz"), tmp_path / "again.npz")
    for path in (SAVED / f"{name}.npz", tmp_path / "again.npz"):
        outputs = compute_outputs(load(path), make_mixed_pairs())
        np.testing.assert_allclose(
            outputs, pd.read_csv(SAVED / f"{name}.csv"), rtol=1e-5, atol=1e-5
        )


@pytest.mark.parametrize("name", ["zeros", "positive"])
def test_format_1_predictions_survive_loading_and_saving(name, tmp_path):
    model = load(SAVED / f"{name}.npz")
    save(model, tmp_path / "again.npz")
    missing = PAIRS["flow"].isna()
    for copy in (model, load(tmp_path / "again.npz")):
        np.testing.assert_allclose(copy.predict(PAIRS), PAIRS[name], rtol=1e-5)
        np.testing.assert_allclose(copy.predict_log(PAIRS), PAIRS[f"{name}_log"], atol=1e-5)
        np.testing.assert_allclose(
            copy.fill(PAIRS)["flow"][missing], PAIRS[name][missing], rtol=1e-5
        )


def test_format_1_raises_for_unsupported_methods():
    model = load(SAVED / "zeros.npz")
    with pytest.raises(ValueError, match=r"no intervals\. Fit it again"):
        model.predict_interval(PAIRS)
    with pytest.raises(ValueError, match="no scenarios"):
        model.scenario(PAIRS, PAIRS)
    assert not hasattr(model, "elasticities_")


def test_format_2_outputs_are_unchanged():
    model, pairs = load(SAVED / "format_2.npz"), PAIRS.iloc[:, :6]
    scenario = model.scenario(pairs, pairs.assign(distance=pairs["distance"] / 2))
    outputs = [
        model.predict(pairs),
        model.predict_log(pairs),
        model.predict_interval(pairs),
        scenario,
    ]
    expected = pd.read_csv(SAVED / "format_2.csv")
    np.testing.assert_allclose(np.column_stack(outputs), expected, rtol=1e-4, atol=1e-5)
