import pytest

from neural_ensembles.datasets import suite_index
from neural_ensembles.papers.plan import (
    can_reuse_selection_trials,
    make_analysis_config,
    make_flow_plan,
    resolve_variations,
    select_extension_datasets,
    select_suite_datasets,
    select_trained_variations,
)
from neural_ensembles.pipeline.settings import resolve_settings


def test_every_variation_changes_training_or_analysis():
    for section in ("flows", "selection"):
        variations = resolve_variations(resolve_settings({}), section).values()
        effects = {
            repr((make_flow_plan(settings), settings["selection"], make_analysis_config(settings)))
            for settings in variations
        }
        assert len(effects) == len(variations) == 6


def test_analysis_only_variation_needs_no_trials():
    variations = resolve_variations(resolve_settings({}), "selection")
    assert set(variations) - set(select_trained_variations(variations)) == {"all_rows"}


@pytest.mark.parametrize(
    ("selection", "expected"),
    [
        ({}, {"baseline", "all_rows"}),
        ({"repeats": 19}, set()),
        ({"methods": ["bp", "csen"]}, set()),
        ({"protocol": {"patience": 24}}, {"baseline", "all_rows", "more_patience"}),
    ],
)
def test_main_trials_are_reused_only_if_they_contain_the_variation(selection, expected):
    settings = resolve_settings({"selection": selection})
    variations = resolve_variations(settings, "selection")
    assert expected == {
        name
        for name, varied in variations.items()
        if can_reuse_selection_trials(settings, varied["selection"])
    }


@pytest.mark.parametrize(
    ("sensitivity", "message"),
    [
        ({"flows": ["raw_flow"]}, "no variation 'raw_flow'.*raw_flows"),
        ({"budget": {"flows": {"trails": 2}}}, r"(?s)With sensitivity.budget.*flows.trails"),
        (
            {"budget": {"flows": {"hidden": [5]}}},
            "claims.flows.evolve: '3x2' is not an architecture",
        ),
    ],
)
def test_error_names_invalid_variation(sensitivity, message):
    with pytest.raises(ValueError, match=message):
        resolve_variations(resolve_settings({"sensitivity": sensitivity}), "flows")


def test_suite_datasets_are_filtered_by_task_and_dependence(monkeypatch):
    monkeypatch.setattr(suite_index, "PACKAGES", {})

    def select_datasets(datasets):
        settings = resolve_settings({"suite": {"classification": {"datasets": datasets}}})
        return select_suite_datasets(settings, "classification", "classification")

    assert set(suite_index.read_suite_index("classification")) - set(select_datasets(None)) == {
        "satimage",
        "vowel",
    }
    assert select_datasets(["wdbc"]) == ["wdbc"]
    with pytest.raises(
        ValueError, match="'Boston' is not one of the suite's classification tables"
    ):
        select_datasets(["Boston"])


def test_unknown_extension_dataset_is_rejected():
    with pytest.raises(ValueError, match=r"'irs' is not a data set.*iris"):
        select_extension_datasets(resolve_settings({"extensions": {"datasets": ["irs"]}}), ["iris"])
