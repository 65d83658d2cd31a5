"""docs/library.md and docs/saved-models.md agree with the code."""

import ast
import builtins
import inspect
import re
from pathlib import Path

import pytest

import neural_ensembles

PAGES = [Path(__file__).parents[2] / "docs" / name for name in ("library.md", "saved-models.md")]
MANUAL = "\n".join(page.read_text(encoding="utf-8") for page in PAGES)
SECTIONS = dict(section.split("\n", 1) for section in MANUAL.split("\n## ")[1:])
WARNINGS = [name for name in neural_ensembles.__all__ if name.endswith("Warning")]
PUBLIC = {
    name: getattr(neural_ensembles, name)
    for name in neural_ensembles.__all__
    if name not in WARNINGS
}
ESTIMATORS = [name for name, value in PUBLIC.items() if isinstance(value, type)]


def parse_table_rows(name, heading):
    """Return the rows of the tables that begin with `heading`, in an estimator's sections."""
    section = next(text for title, text in SECTIONS.items() if name in title.split(", "))
    shared = "" if name == "FlowRegressor" else SECTIONS["Every estimator"]
    tables = re.findall(rf"\| {heading} \|.*\n.*\n((?:\|.*\n)+)", shared + section)
    return [row.strip("| ").split(" | ") for row in "".join(tables).splitlines()]


def test_examples_run_and_reach_expected_score(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    namespace = {}
    exec("\n".join(re.findall(r"```python\n(.*?)```", MANUAL, re.DOTALL)), namespace)
    for model in ("model", "trees", "search"):
        assert namespace[model].score(namespace["X_test"], namespace["y_test"]) > 0.8


def test_documented_warnings_are_exported():
    pages = "".join(page.read_text(encoding="utf-8") for page in PAGES[0].parent.glob("*.md"))
    documented = set(re.findall(r"`(\w+Warning)`", pages)) - set(dir(builtins))
    assert documented == set(WARNINGS)
    assert all(issubclass(getattr(neural_ensembles, name), UserWarning) for name in WARNINGS)


@pytest.mark.parametrize("name", ESTIMATORS)
def test_documented_parameters_match_defaults(name):
    documented = {
        setting.strip("`"): ast.literal_eval(default.strip("`"))
        for setting, default, meaning in parse_table_rows(name, "setting")
        if not meaning.startswith("Regressors only" if "Classifier" in name else "Classifiers only")
    }
    assert documented == PUBLIC[name]().get_params()


@pytest.mark.parametrize("method", ["ncl", "selective"])
def test_documented_fitted_attributes_match_estimator(make_estimator, method, house_data):
    model = make_estimator(method, True).fit(house_data[0], house_data[0].roof)
    rows = parse_table_rows(type(model).__name__, "fitted attribute")
    documented = {name for cell, _ in rows for name in re.findall(r"\w+", cell)}
    assert documented == {name for name in vars(model) if name.endswith("_")}


@pytest.mark.parametrize("name", [*sorted(PUBLIC.keys() - ESTIMATORS), "fit"])
def test_documented_signatures_match_code(name):
    signature = inspect.signature(PUBLIC.get(name, PUBLIC["NCLRegressor"]().fit))
    parameters = [p.replace(annotation=p.empty) for p in signature.parameters.values()]
    assert f"{name}{inspect.Signature(parameters)}".replace("'", '"') in MANUAL.splitlines()
