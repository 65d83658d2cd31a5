"""No run loses a user's file. One study, run through the CLI, is shared by all the tests."""

import os
import signal
import sys

import numpy as np
import pandas as pd
import pytest

SMALL = {"folds": 2, "networks": {"hidden": [8], "epochs": 60}}
STUDY = ["--config", "data=houses.csv", "target=price #2", "ignore=price, net", "name=houses"]
PREDICT = [*STUDY, "predict=new.csv"]


def read_published_files(pipeline):
    directory = pipeline.results / "studies/houses"
    return {path.name: path.read_bytes() for path in directory.iterdir() if path.is_file()}


@pytest.fixture(scope="module")
def first_output(shared_pipeline):
    rng = np.random.default_rng(0)
    table = pd.DataFrame(rng.normal(size=(80, 3)), columns=["price", "net", "price, net"])
    table["price #2"] = 3 * table["price"] + rng.normal(size=80)
    table.to_csv(shared_pipeline.directory / "houses.csv", index=False)
    table.iloc[:5, :2].to_csv(shared_pipeline.directory / "new.csv", index=False)
    shared_pipeline.program = [sys.executable, "-m", "neural_ensembles.cli"]
    return shared_pipeline(*PREDICT, study=SMALL)


@pytest.fixture
def study(first_output, shared_pipeline):
    return shared_pipeline


def test_column_names_are_taken_verbatim(first_output):
    """`new.csv` has the columns `price` and `net`, and lacks `price, net`."""
    assert "Predicting 'price #2' from 2 columns" in first_output
    assert "Predicted 5 rows" in first_output


def test_study_shows_progress_and_ends_with_findings(first_output):
    assert "[2/9] study_fit houses" in first_output
    assert "jobid" not in first_output
    assert len(first_output.splitlines()) < 50
    assert first_output.endswith("Predictions: results/studies/houses/predictions.csv\n")


def test_finished_study_shows_findings_again(study):
    output = study(*PREDICT, study=SMALL)
    assert "[1/1] all" in output
    assert "Predicted 5 rows" in output


def test_interrupted_retraining_keeps_every_published_file(study):
    expected = read_published_files(study)
    slow = SMALL | {"networks": {"hidden": [64], "epochs": 100_000}}
    log = study.results / "logs/studies/houses/fit.log"
    log.unlink()
    with study.start_run(*PREDICT, study=slow) as run:
        study.wait_until(lambda: log.exists() and log.stat().st_size, run)
        os.killpg(run.pid, signal.SIGINT)
        run.join()
    assert "It was interrupted" in study.output.splitlines()[-1]
    assert read_published_files(study) == expected


def test_retraining_keeps_earlier_model_its_mode_and_edited_predictions(study):
    directory = study.results / "studies/houses"
    with (directory / "predictions.csv").open("a") as file:
        file.write("checked\n")
    (directory / "model.npz").chmod(0o600)
    earlier = read_published_files(study)
    output = study(*PREDICT, study=SMALL, seed=1)
    model, predictions = sorted((directory / "replaced").iterdir())
    assert model.read_bytes() == earlier["model.npz"] != (directory / "model.npz").read_bytes()
    assert predictions.read_bytes() == earlier["predictions.csv"]
    assert {path.stat().st_mode & 0o777 for path in directory.rglob("model*.npz")} == {0o600}
    assert f"The earlier model.npz is kept as {model.relative_to(study.directory)}" in output


def test_forced_publishing_keeps_edited_predictions(study):
    directory = study.results / "studies/houses"
    (directory / "predictions.csv").write_text("my notes")
    study("--forcerun", "publish_predictions", *PREDICT, study=SMALL, seed=1)
    assert "my notes" in [path.read_text() for path in directory.glob("replaced/*.csv")]


def test_run_with_damaged_model_ends_with_cause(study):
    model = (study.results / "studies/houses/model.npz").read_bytes()
    (study.directory / "cut.npz").write_bytes(model[: len(model) // 2])
    output = study(model="cut.npz", predict="new.csv", expect_success=False)
    assert "cut.npz is damaged" in output.splitlines()[-1]


def test_study_input_that_is_an_output_is_rejected(study):
    expected = read_published_files(study)
    path = "results/studies/houses/work/../predictions.csv"
    output = study(*STUDY, f"predict={path}", study=SMALL, expect_success=False)
    assert f"predict: {path} is also an output" in output
    assert read_published_files(study) == expected


@pytest.mark.parametrize("name", ["mine", "iris", "ovarian"])
def test_dataset_that_is_an_output_is_rejected(pipeline, name):
    """It may be the output of its own rule, of another rule or of a download."""
    (table := pipeline.results / f"data/{name}.csv").parent.mkdir(parents=True)
    table.write_text("a,b\n1,2\n")
    (pipeline.directory / "link.csv").symlink_to(table)
    entry = {"kind": "classification", "path": "link.csv", "target": "b"}
    output = pipeline("data", datasets={"mine": entry}, expect_success=False)
    assert "path: link.csv is also an output" in output
    assert list(table.parent.iterdir()) == [table]
    assert table.read_text() == "a,b\n1,2\n"
