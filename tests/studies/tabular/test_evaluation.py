from types import SimpleNamespace

import numpy as np
import pandas as pd
import pytest

from neural_ensembles import load, save
from neural_ensembles.studies.tabular.evaluation import compute_local_effects, find_near_duplicates
from neural_ensembles.studies.tabular.findings import format_summary, list_findings
from neural_ensembles.studies.tabular.objective import Objective


def test_test_rows_affect_no_selection_or_calibration(
    houses, load_table, run_study, replace_targets
):
    study, metadata = load_table(houses)
    _, original = run_study(study, metadata)
    test = original.test_rows["row"].to_numpy() - 1
    _, shifted = run_study(replace_targets(study, test, study.y[test] + 1000), metadata)
    pd.testing.assert_frame_equal(original.trials, shifted.trials)
    outputs = ["prediction", "low", "high"]
    pd.testing.assert_frame_equal(original.test_rows[outputs], shifted.test_rows[outputs])
    assert original.get_score("coverage").estimate > 0.7
    assert shifted.get_score("coverage").estimate == 0
    assert "Too narrow" in [finding.badge for finding in list_findings(shifted)]


def test_assessment_matches_generating_process(houses, load_table, run_study):
    _, assessment = run_study(*load_table(houses))
    actual = houses["price"][assessment.test_rows["row"] - 1].to_numpy()
    errors = assessment.test_rows["prediction"] - actual
    assert assessment.get_score("rmse").estimate == pytest.approx(np.sqrt(np.mean(errors**2)))
    relative_mae = errors.abs().mean() / actual.mean()
    assert f"{relative_mae:.1%} of its mean" in " ".join(format_summary(assessment).split())
    assert assessment.importance.set_index("column")["importance"].idxmax() == "area"
    assert assessment.leaking_columns.empty

    curves = assessment.effects.groupby("column")
    area, town = curves.get_group("area"), curves.get_group("town").set_index("level")["effect"]
    assert np.polyfit(area["number"], area["effect"], 1)[0] == pytest.approx(2, abs=0.4)
    training_towns = houses["town"].drop(assessment.test_rows["row"] - 1)
    assert town[training_towns].mean() == pytest.approx(0, abs=1e-6)
    assert town["Bath"] - town["York"] == pytest.approx(60, abs=25)


@pytest.mark.parametrize("rows", [5000, 100])
def test_threshold_ignores_test_rows_and_is_saved(
    buyers, load_table, run_study, replace_targets, tmp_path, rows
):
    study, metadata = load_table(buyers, "buys")
    model, assessment = run_study(study, metadata, act_on=0.3, rows=rows)
    assert assessment.is_sampled == (rows == 100)
    test = assessment.test_rows["row"].to_numpy() - 1
    corrupted = replace_targets(study, test, study.y[test][::-1])
    corrupted.features.loc[test, "score"] += 1
    threshold = assessment.threshold
    assert run_study(corrupted, metadata, act_on=0.3, rows=rows)[1].threshold == threshold < 0.4

    save(model, tmp_path / "model.npz")
    loaded = load(tmp_path / "model.npz")
    flagged = loaded.predict(buyers) == "yes"
    assert (flagged == (loaded.predict_proba(buyers)[:, 1] >= threshold)).all()
    assert flagged.mean() == pytest.approx(0.3, abs=0.05)
    assert loaded.get_params()["threshold"] == threshold


@pytest.mark.parametrize(("row_count", "coverage"), [(30, 0.5), (60, 0.8), (120, 0.9)])
def test_default_coverage_falls_for_short_series(
    houses, load_table, run_study, row_count, coverage
):
    table = houses[:row_count].assign(sold=range(row_count))
    model, assessment = run_study(*load_table(table, time="sold"))
    assert f"The {coverage:.0%} prediction intervals" in format_summary(assessment)
    assert model.predict_interval(houses.assign(sold=row_count), coverage).shape == (120, 2)


def test_scores_new_entities_without_their_id(load_table, run_study):
    """The IDs are sorted by class, so a model that read them would interpolate the class."""
    rng = np.random.default_rng(0)
    ids = np.arange(60).repeat(8)
    measurements = rng.normal(size=(60, 4))[ids] + rng.normal(0, 0.05, (480, 4))
    table = pd.DataFrame(measurements).add_prefix("x").assign(batch=ids, faulty=ids < 30)
    _, assessment = run_study(*load_table(table, "faulty"))
    assert assessment.metadata.entity == "batch"
    assert assessment.get_score("new_entities_error_rate").estimate > 0.3


def test_local_effects_ignore_extrapolation_to_impossible_rows():
    """The model has a slope of 1 in `length`, and is very wrong where `width` differs from it."""
    rng = np.random.default_rng(0)
    length = rng.uniform(0, 10, 2000)
    table = pd.DataFrame({"length": length, "width": length + rng.normal(0, 0.1, 2000)})
    model = SimpleNamespace(predict=lambda X: X["length"] - 99 * (X["length"] - X["width"] > 2))
    curve = compute_local_effects(model, table, Objective(), "length", rng)
    assert curve["effect"].to_numpy() == pytest.approx(curve["number"] - length.mean(), abs=0.1)


def test_finds_near_duplicate_numbers_and_categories(houses):
    table = houses[["area", "noise", "town"]].assign(
        volume=houses["area"] ** 1.5, band=houses["area"] // 20, code=houses["id"]
    )
    duplicates = find_near_duplicates(
        table.astype(dict.fromkeys(["town", "band", "code"], "category"))
    )
    assert duplicates["area"] == ["volume", "band"]
    assert duplicates["band"] == ["area", "volume"]
    assert duplicates["noise"] == duplicates["town"] == duplicates["code"] == []


def test_scores_groups_of_ignored_and_numeric_columns(houses, load_table, run_study):
    houses.loc[::3, "town"] = None
    _, assessment = run_study(*load_table(houses, by=["Town", "area"], ignore=["town"]))
    rows = assessment.test_rows
    towns = houses["town"].fillna("(missing)")[rows["row"] - 1].to_numpy()
    scores = assessment.group_scores.set_index(["column", "metric", "group"])[
        "estimate"
    ].sort_index()
    biases = (rows["prediction"] - rows["actual"]).groupby(towns).mean()
    coverages = rows["actual"].between(rows["low"], rows["high"]).groupby(towns).mean()
    assert scores["town", "bias"].to_dict() == pytest.approx(biases.to_dict())
    assert scores["town", "coverage"].to_dict() == pytest.approx(coverages.to_dict())
    assert len(scores["area", "bias"]) == 4
