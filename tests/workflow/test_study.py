"""End-to-end tests of the examples in docs/studies.md, with small networks."""

import re
import shlex
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
import yaml

MANUAL = (Path(__file__).parents[2] / "docs/studies.md").read_text(encoding="utf-8")
TRAIN_ARGUMENTS, PREDICT_ARGUMENTS = map(shlex.split, re.findall(r"(?m)^\./run (.*)", MANUAL))
MULTI_STUDY_CONFIG = yaml.safe_load(re.search(r"```yaml\n(.*?)```", MANUAL, re.DOTALL)[1])
FAST_SETTINGS = {"folds": 2, "repeats": 1, "jobs": 1, "networks": {"hidden": [8], "epochs": 60}}


def make_houses(row_count, seed):
    rng = np.random.default_rng(seed)
    area, town = rng.uniform(30, 200, row_count).round(1), rng.choice(["Bath", "York"], row_count)
    price = 2 * area + 60 * (town == "Bath") + rng.normal(0, 10, row_count)
    return pd.DataFrame({"area": area, "town": town, "price": price.round(1)})


def list_rules(output):
    return re.findall(r"(?m)^(?:local)?rule (\w+):", output)


def test_predicts_again_without_retraining_or_training_table(pipeline, open_onnx):
    study_directory, new = pipeline.results / "studies/houses-price", make_houses(40, 1)
    make_houses(200, 0).to_csv(pipeline.directory / "houses.csv", index=False)
    new.drop(columns="price").to_csv(pipeline.directory / "new.csv", index=False)
    assert "regression" in pipeline(*TRAIN_ARGUMENTS, study=FAST_SETTINGS)
    documented_files = re.findall(r"`(\w+\.\w+)`[, ].*\|", MANUAL)
    assert documented_files
    assert all((study_directory / name).exists() for name in documented_files)
    assert len(pd.read_csv(study_directory / "leaderboard.csv")) == 4
    first = pd.read_csv(study_directory / "predictions.csv")
    assert list(first)[:3] == ["area", "town", "prediction"]
    assert (first["prediction"] - new["price"]).abs().mean() < 20
    assert new["price"].between(first["prediction_low"], first["prediction_high"]).mean() > 0.7

    new[::-1].to_csv(pipeline.directory / "later.csv", index=False)
    output = pipeline(*TRAIN_ARGUMENTS[:-1], "predict=later.csv", study=FAST_SETTINGS)
    assert list_rules(output) == [
        "predict_study_rows",
        "back_up_predictions",
        "publish_predictions",
        "default",
    ]
    second = pd.read_csv(study_directory / "predictions.csv")
    assert second["prediction"].tolist() == first["prediction"].tolist()[::-1]

    (pipeline.directory / "houses.csv").unlink()
    output = pipeline(*PREDICT_ARGUMENTS, reasons=1, onnx=True)
    assert "Scored on the 40 rows" in output
    third = pd.read_csv(pipeline.results / "studies/model-later/predictions.csv")
    assert third.pop("reason_1").str.match("area|town").all()
    assert third.equals(second)
    session = open_onnx(pipeline.results / "studies/model-later/model.onnx")
    [exported] = session.run(None, {name: third[[name]].to_numpy() for name in ("area", "town")})
    assert exported[:, 0] == pytest.approx(third["prediction"].to_numpy(), rel=1e-4)


def test_config_file_defines_several_studies(pipeline):
    table = make_houses(60, 0).assign(notes="none", sold=range(2000, 2060), household=range(60))
    table.rename(columns={"price": "Price #1"}).to_csv(
        pipeline.directory / "houses.csv", index=False
    )
    for name in ("customers.xlsx", "new.xlsx"):
        table.assign(left=table["price"] > 250).to_excel(pipeline.directory / name, index=False)
    output = pipeline("--until", "preprocess_study_table", **MULTI_STUDY_CONFIG)
    assert re.search(r"preprocess_study_table prices: .*Price #1.*regression", output, re.DOTALL)
    assert re.search(r"preprocess_study_table churn: .*classification", output, re.DOTALL)


@pytest.mark.parametrize(
    ("target", "message"), [("prize", "Did you mean 'price'"), ("price", "town")]
)
def test_invalid_data_or_predict_file_fails_before_training(pipeline, target, message):
    make_houses(60, 0).to_csv(pipeline.directory / "houses.csv", index=False)
    make_houses(5, 1)[["area"]].to_csv(pipeline.directory / "new.csv", index=False)
    output = pipeline(expect_success=False, data="houses.csv", target=target, predict="new.csv")
    assert message in re.search(r"preprocess_study_table \S+ failed: .*", output)[0]
    assert list_rules(output) == ["preprocess_study_table"]
