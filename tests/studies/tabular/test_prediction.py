import re
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

from neural_ensembles import load, save
from neural_ensembles.pipeline.result_files import write_predictions
from neural_ensembles.studies.tabular.loading import read_study
from neural_ensembles.studies.tabular.objective import ModelCard, update_costs
from neural_ensembles.studies.tabular.prediction import (
    build_prediction_table,
    describe_predictions,
    list_reasons,
    predict_file,
    score_predictions,
)

SAVED_DIRECTORY = Path(__file__).with_name("saved")


@pytest.fixture
def predict_table(tmp_path):
    """Save and load a model, and return its predictions file, scores and summary for a table."""

    def predict_table(model, table, **options):
        save(model, tmp_path / "model.npz")
        table.to_csv(tmp_path / "new.csv", index=False)
        result = predict_file(load(tmp_path / "model.npz"), tmp_path / "new.csv", **options)
        write_predictions(build_prediction_table(result), tmp_path / "output.csv")
        scores = score_predictions(result)
        summary = "\n".join(describe_predictions("new.csv", result, scores))
        return pd.read_csv(tmp_path / "output.csv"), scores.set_index("metric"), summary

    return predict_table


def test_output_keeps_input_cells_as_written(houses, run_study, tmp_path):
    houses.to_csv(tmp_path / "houses.csv", index=False, sep=";", decimal=",")
    model, _ = run_study(*read_study(tmp_path / "houses.csv", "price", ignore=["sold", "agent"]))
    lines = [
        "Town;code;noise;area;prediction;price",
        "Köln;007;-1,250;80;=1+1;160,5",
        "Leeds;NA;?;1,5e2;-2+3+cmd|' /C calc'!A0;",
        "Bath;;-;60;-5 kg;1.180",
    ]
    (tmp_path / "new.csv").write_text("\n".join(lines), encoding="cp1252")
    result = predict_file(model, tmp_path / "new.csv")
    write_predictions(build_prediction_table(result), tmp_path / "output.csv")
    output = pd.read_csv(tmp_path / "output.csv", dtype=str, keep_default_na=False)
    cells = [line.replace(";=", ";'=").replace(";-2", ";'-2").split(";") for line in lines]
    assert [list(output)[:6], *output.iloc[:, :6].to_numpy().tolist()] == cells
    clean = {"town": ["Köln", "Leeds", "Bath"], "noise": [-1.25, None, None], "area": [80, 150, 60]}
    predicted, low, high = output.iloc[:, 6:9].to_numpy(float).T
    with pytest.warns(UserWarning, match="noise"):
        assert predicted.tolist() == model.predict(pd.DataFrame(clean)).tolist()
    assert ((low < predicted) & (predicted < high)).all()
    assert output["doubt"].tolist() == ["", "town: unseen; noise: empty", "noise: empty"]
    assert result.actual["target"].to_dict() == {0: 160.5, 2: 1180}


def test_total_drift_raises_only_for_influential_column(
    houses, load_table, run_study, predict_table
):
    training = pd.concat([houses] * 3).assign(noise=np.arange(360) % 7)
    model, _ = run_study(*load_table(training, ignore=["id"]))
    new = houses.drop(columns="price").assign(noise=3)
    assert "doubt" not in predict_table(model, new)[0]
    corruptions = [
        ("area", np.nan),
        ("area", houses["area"] * 100),
        ("town", houses["town"].str[:2] + "x"),
    ]
    for name, values in corruptions:
        corrupted = new.assign(**{name: values})
        with pytest.raises(ValueError, match=f"Column '{name}' .* unlike_rows=mark"):
            predict_table(model, corrupted)
        output, _, summary = predict_table(model, corrupted, unlike_rows="mark")
        assert output["doubt"].str.startswith(name).all()
        assert "training rows: 120 rows" in summary
    assert (predict_table(model, new.assign(noise=np.nan))[0]["doubt"] == "noise: empty").all()
    assert predict_table(model, new[:1].assign(area=np.nan))[0]["doubt"].tolist() == ["area: empty"]


def test_compares_scores_with_study_if_file_has_target(
    houses, load_table, run_study, predict_table
):
    model, assessment = run_study(*load_table(houses))
    output, scores, summary = predict_table(model, houses)
    rmse = np.sqrt(np.mean((output["prediction"] - houses["price"]) ** 2))
    assert scores["estimate"]["rmse"] == pytest.approx(rmse)
    assert scores["study_estimate"]["rmse"] == assessment.get_score("rmse").estimate
    assert "clearly worse" not in summary
    assert "clearly worse" in predict_table(model, houses.assign(price=houses["price"] * 2))[2]
    card = ModelCard.from_model(model)
    for coverage, is_worse in (0.5, False), (0.9, True):  # the file's is 1
        test_scores = {"coverage": [coverage, coverage - 0.01, coverage + 0.01]}
        replace(card, test_scores=test_scores).attach_to(model)
        summary = predict_table(model, houses.assign(price=output["prediction"]))[2]
        assert ("clearly worse" in summary) == is_worse
    for price in None, "to be agreed":
        output, scores, summary = predict_table(model, houses.assign(price=price))
        assert (len(output), len(scores), "not scored" in summary) == (120, 0, bool(price))


@pytest.mark.parametrize("labels", [("yes", "no"), (1, 0), (True, False), ("=up", "down")])
def test_ranks_and_scores_classes(buyers, load_table, run_study, predict_table, labels):
    buyers = buyers[:300].assign(buys=np.where(buyers["buys"][:300] == "yes", *labels), rank="a")
    model, _ = run_study(*load_table(buyers, "buys"), miss_cost=4)
    output, scores, _ = predict_table(model, buyers)
    probability = output[f"probability_{labels[0]}"]
    assert probability[output["new_rank"].argsort()].is_monotonic_decreasing
    assert output.filter(like="probability_").sum(axis=1).to_numpy() == pytest.approx(1)
    flagged = output["prediction"] != labels[1]
    assert (flagged == (probability >= 0.2)).all()
    assert scores["estimate"]["recall"] == flagged[buyers["buys"] == labels[0]].mean()
    assert not output["prediction"].astype(str).str.startswith("=").any()


def test_first_reason_is_largest_contribution(houses, load_table, run_study, tmp_path):
    model, _ = run_study(*load_table(houses, ignore=["agent", "sold"]))
    (tmp_path / "new.csv").write_text("Area,town,noise\n200,York,0\n115,Bath,0\n30.0,Köln,0\n")
    reasons = list_reasons(model, predict_file(model, tmp_path / "new.csv"), 5)
    assert list(reasons) == ["reason_1", "reason_2", "reason_3"]
    inputs, contributions = reasons["reason_1"].str.split(": ", expand=True).to_numpy().T
    assert inputs.tolist() == ["area = 200", "town = Bath", "area = 30.0"]
    mean_area = houses["area"].mean()
    expected = [2 * (200 - mean_area), 60 * (houses["town"] != "Bath").mean(), 2 * (30 - mean_area)]
    assert contributions.astype(float) == pytest.approx(expected, abs=25)


def test_reasons_support_the_decision_at_new_costs(buyers, load_table, run_study, tmp_path):
    model, _ = run_study(*load_table(buyers, "buys"), act_on=0.05)
    update_costs(model, miss_cost=3)
    buyers[:100].to_csv(tmp_path / "new.csv", index=False)
    result = predict_file(model, tmp_path / "new.csv")
    flagged = result.predicted == "yes"
    assert flagged.tolist() == (result.probabilities["yes"] >= 0.25).tolist()
    assert score_predictions(result).set_index("metric")["study_estimate"].isna()["recall"]
    reasons = list_reasons(model, result, 2)
    for rows, sign in (flagged, "+"), (~flagged, "-"):
        assert set(re.findall(r": ([-+])", " ".join(reasons[rows].to_numpy().ravel()))) == {sign}
    assert reasons["reason_2"].eq("").any()


def test_scores_file_with_weights_and_exposure(policies, load_table, run_study, predict_table):
    policies["w"] = 1 + policies["zone"]
    model, _ = run_study(
        *load_table(policies, "claims", exposure="years", weight="w"), loss="poisson"
    )
    output, scores, _ = predict_table(model, policies)
    assert output["prediction"][:7].eq(0).all()
    bias = np.average((output["prediction"] - output["claims"])[7:], weights=output["w"][7:])
    assert scores.loc["bias", ["rows", "estimate"]].tolist() == pytest.approx([1493, bias])


def test_format_1_model_keeps_predictions_and_intervals(predict_table):
    expected = pd.read_csv(SAVED_DIRECTORY / "format1.csv")
    table = expected[["area", "town"]].assign(price=expected["prediction"])
    output, scores, _ = predict_table(load(SAVED_DIRECTORY / "format1.npz"), table)
    pd.testing.assert_frame_equal(output.drop(columns="price"), expected, rtol=1e-5)
    assert scores["estimate"]["coverage"] == 1


@pytest.mark.parametrize("options", [{"miss_cost": 5}, {"act_on": 0.5}, {}])
def test_reports_error_rate_of_written_predictions(
    buyers, load_table, run_study, predict_table, options
):
    model, _ = run_study(*load_table(buyers[:600], "buys"), **options)
    output, _, summary = predict_table(model, buyers[600:])
    expected = (output["prediction"] != output["buys"]).mean()
    assert re.findall(r"Error rate (\S+)", summary) == [f"{expected:.1%}"]


def test_prediction_imports_no_matplotlib():
    code = "import sys, neural_ensembles.studies.tabular.prediction; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert "pandas" in modules
    assert "matplotlib" not in modules
