import re
import runpy

import pytest
import yaml
from snakemake.cli import parse_config

from neural_ensembles.pipeline.installation import CONFIG_DIRECTORY, PROJECT_ROOT
from neural_ensembles.pipeline.settings import load_defaults, load_schema, resolve_settings


def resolve_arguments(*arguments):
    return resolve_settings(parse_config(arguments))


def find_keys_without_default(schema, values, prefix=""):
    for key, child in schema.get("properties", {}).items():
        if key not in values:
            yield prefix + key
        elif isinstance(values[key], dict):
            yield from find_keys_without_default(child, values[key], f"{prefix}{key}.")


def test_schema_and_defaults_agree():
    assert resolve_settings({}) == load_defaults()
    assert list(find_keys_without_default(load_schema(), load_defaults())) == []


@pytest.mark.parametrize(
    "file", sorted(CONFIG_DIRECTORY.glob("*.yaml")), ids=lambda file: file.name
)
def test_shipped_configs_are_valid(file):
    overrides = yaml.safe_load(file.read_bytes())
    assert resolve_settings(overrides)["results"] == overrides.get("results", "results")


def test_settings_page_is_up_to_date():
    page = (CONFIG_DIRECTORY / "README.md").read_text(encoding="utf-8")
    script = runpy.run_path(str(PROJECT_ROOT / "docs/settings_page.py"))
    is_up_to_date = page == script["render_settings_page"]()
    assert is_up_to_date, "Run: python docs/settings_page.py"


@pytest.mark.parametrize(
    ("argument", "expected"),
    [
        ("offline=false", False),
        ("offline=true", True),
        ("seed=1e3", 1000),
        ("results=2020", "2020"),
        ("results=out/", "out"),
        ("mirror=null", None),
    ],
)
def test_command_line_values_are_coerced_to_schema_type(argument, expected):
    actual = resolve_arguments(argument)[argument.split("=")[0]]
    assert (actual, type(actual)) == (expected, type(expected))


def test_single_name_is_coerced_to_list():
    assert resolve_arguments("flows={datasets: canada}")["flows"]["datasets"] == ["canada"]


@pytest.mark.parametrize(
    ("argument", "message"),
    [
        ("ofline=true", "ofline: no such setting. Did you mean 'offline'?"),
        ("flows={dataset: [canada]}", "flows.dataset: no such setting. Did you mean 'datasets'?"),
        ("seed=-1", "seed: -1 is less than"),
        ("seed=1.5", "seed: 1.5 is not of type"),
        ("seed=nan", "seed: nan is not of type"),
        ("offline=maybe", "offline: 'maybe'"),
        ("flows=3", "flows: 3 is not of type"),
        ("selection={datasets: [irs]}", "Did you mean 'iris'?"),
        ("flows={datasets: [iris]}", "flows.datasets: 'iris' is not a flows data set"),
        ("datasets={mine: {kind: flows}}", "datasets.mine: needs `path`"),
        ("datasets={iris: {path: a.csv, target: b}}", "under a name that no published set has"),
        ("datasets={mine: {kind: classification, path: a.csv}}", "'target' is a required"),
        ("datasets={a/b: {kind: flows, path: a.csv}}", "name may contain only letters"),
        ("datasets={mine: {kind: flows, path: a, columns: {flw: b}}}", "Did you mean 'flow'?"),
    ],
)
def test_error_names_invalid_key(argument, message):
    with pytest.raises(ValueError, match=re.escape(message)):
        resolve_arguments(argument)


def test_invalid_section_is_rejected_every_time():
    for _ in range(2):
        with pytest.raises(ValueError, match="less than"):
            resolve_arguments("seed=-7")


def test_user_table_is_selected_unless_datasets_are_listed():
    entry = "datasets={mine: {kind: flows, path: a.csv}}"
    assert resolve_arguments(entry)["flows"]["datasets"] == ["austria", "mine"]
    assert resolve_arguments(entry, "flows={datasets: [canada]}")["flows"]["datasets"] == ["canada"]
