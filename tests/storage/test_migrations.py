"""Files of each released format give the results that they gave when they were written.

The files are frozen. Each CSV file holds `compute_results` of that release.
test_archive.py tests format 1.
"""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from sklearn.base import is_classifier

from neural_ensembles import explain, export_onnx, load, save
from neural_ensembles.storage.archive import FORMAT_VERSION
from neural_ensembles.studies.tabular.objective import Decision, ModelCard

SAVED_DIRECTORY = Path(__file__).parent / "saved"
MODEL_PATHS = [
    SAVED_DIRECTORY / f"format_{version}/{name}.npz"
    for version in range(2, FORMAT_VERSION + 1)
    for name in ("classifier", "regressor", "selective", "study", "text")
]
pytestmark = pytest.mark.filterwarnings("ignore:Column .* Those predictions may be wrong")


def read_orders():
    orders = pd.read_csv(SAVED_DIRECTORY / "orders.csv", parse_dates=["ordered"])
    return orders.assign(wait=pd.to_timedelta(orders.wait))


def compute_results(model, X):
    contributions = explain(model, X, evaluations=40)
    results = contributions.add_prefix("contribution_").assign(prediction=model.predict(X))
    if is_classifier(model):
        return results.join(pd.DataFrame(model.predict_proba(X)).add_prefix("probability_"))
    low, high = model.predict_interval(X, 0.8).T
    return results.assign(low=low, high=high)


def get_test_id(path):
    return f"{path.parent.name}-{path.stem}"


@pytest.mark.parametrize("path", MODEL_PATHS, ids=get_test_id)
def test_file_gives_its_recorded_results_before_and_after_saving_again(path, tmp_path):
    model, expected = load(path), pd.read_csv(path.with_suffix(".csv"))
    save(model, tmp_path / "copy.npz")
    copy = load(tmp_path / "copy.npz")
    assert copy.get_params() == model.get_params()
    assert vars(copy).keys() == vars(model).keys()
    for loaded in (model, copy):
        actual = compute_results(loaded, read_orders())
        pd.testing.assert_frame_equal(actual, expected, check_dtype=False, rtol=1e-5, atol=1e-5)


@pytest.mark.parametrize("path", [p for p in MODEL_PATHS if p.stem != "text"], ids=get_test_id)
def test_export_gives_the_recorded_predictions(path, tmp_path, open_onnx):
    model, expected = load(path), pd.read_csv(path.with_suffix(".csv"))
    export_onnx(model, tmp_path / "model.onnx")
    X = read_orders().fillna({"shop": ""})
    X["ordered"] -= pd.Timestamp(0, tz="UTC")
    X = X.assign(ordered=X.ordered.dt.total_seconds(), wait=X.wait.dt.total_seconds())
    if path.parent.name == "format_2":  # Its `predict` accepts two periods, and ONNX only one.
        X["shop"] = X.shop.str.replace("..", ".")
    names = [name for name, kind in model.model_.preprocessor.kinds.items() if kind != "ignored"]
    feeds = {name: X[[name]].to_numpy() for name in names}
    actual = open_onnx(tmp_path / "model.onnx").run(None, feeds)[0]
    columns = expected.filter(like="probability" if is_classifier(model) else "prediction")
    assert_allclose(actual, columns, atol=1e-3 * np.std(actual))


@pytest.mark.parametrize("path", [p for p in MODEL_PATHS if p.stem == "study"], ids=get_test_id)
def test_study_model_keeps_its_card_and_threshold(path, tmp_path):
    save(load(path), tmp_path / "copy.npz")
    for model in (load(path), load(tmp_path / "copy.npz")):
        card = ModelCard.from_model(model)
        assert (card.target, card.objective.classes) == ("grade", ["high", "low"])
        assert card.objective.decision == Decision("high", miss_cost=4, false_alarm_cost=1)
        assert card.prediction_sensitivity.keys() == {"price", "weight", "shop", "gift"}
        assert len(card.test_scores["brier"]) == 3
        assert (model.pos_label, model.get_threshold()) == ("high", 0.2)
