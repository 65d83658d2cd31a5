import re

import numpy as np
import pytest

from neural_ensembles.pipeline.result_files import read_archive, write_archive
from neural_ensembles.studies.tabular.charts import plot_effects
from neural_ensembles.studies.tabular.findings import format_summary
from neural_ensembles.studies.tabular.report import build_study_page
from neural_ensembles.studies.tabular.scores import Assessment


def test_builds_classifier_report_from_archive(buyers, load_table, run_study, tmp_path):
    _, assessment = run_study(*load_table(buyers, "buys"), miss_cost=5)
    write_archive(assessment, tmp_path / "assessment.zip")
    stored = read_archive(Assessment, tmp_path / "assessment.zip")
    assert format_summary(stored) == format_summary(assessment)
    html = build_study_page(stored, "model.npz", {"Seed": "0"}).to_html()
    assert all(f'alt="{name}"' in html for name in ("Lift", "ROC curve", "Calibration", "score"))
    assert "0.167 (saved)" in html
    assert "./run --config model=model.npz" in html


def test_report_handles_rare_classes_dates_and_markup(houses, load_table, run_study):
    is_late = houses["sold"] > "2020-02-10"
    houses["kind"] = np.where((houses["area"] > 120) | is_late, "<b>large</b>", "=small")
    houses.loc[[0, 1, 2], "kind"] = ["single", "pair", "pair"]
    table = houses.drop(columns="price").rename(columns={"area": "<i>$area$"})
    _, assessment = run_study(*load_table(table, "kind"))
    assert {"<i>$area$", "sold"} <= {chart.title for chart in plot_effects(assessment)}
    html = build_study_page(assessment, "model.npz", {}).to_html()
    assert "&#39;single&#39; (1 row)" in html
    assert "<b>large" not in html
    assert "<i>$" not in html


def test_pricing_report_compares_actual_with_expected(policies, load_table, run_study):
    _, assessment = run_study(*load_table(policies, "claims", exposure="years"))
    assert (assessment.metric, assessment.metadata.zero_weight_count) == ("deviance", 7)
    bins = assessment.calibration
    assert bins["expected"].iloc[[0, -1]].tolist() == pytest.approx([0.1, 0.6], abs=0.08)
    assert bins["rows"].sum() == len(assessment.test_rows)
    assert "Actual against expected" in build_study_page(assessment, "model.npz", {}).to_html()


def test_forecast_report_has_backtests_bias_and_history(sales, load_table, run_study, tmp_path):
    sales["sales"] *= np.where(sales["day"] >= "2024-04-22", 2, 1)  # only in the test period
    _, assessment = run_study(*load_table(sales, "sales", time="day"), folds=3, loss="poisson")
    write_archive(assessment, tmp_path / "assessment.zip")
    stored = read_archive(Assessment, tmp_path / "assessment.zip")
    assert (stored.metadata.special.series, stored.metadata.entity) == (["store"], None)
    assert {"last_season", "recent_mean"} < set(stored.baselines)
    assert stored.trials["cutoff"].nunique() == 3
    assert stored.history["prediction"].count() == 28
    html = build_study_page(stored, "model.npz", {}).to_html()
    bias = re.search(r"too low on average, by ([\d.]+)%", html)[1]
    assert float(bias) == pytest.approx(50, abs=3)
    assert 'alt="History and forecast"' in html
