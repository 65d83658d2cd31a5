import re
import sys
from dataclasses import replace

import numpy as np
import pytest

from neural_ensembles.datasets.catalog import get_bundled_path
from neural_ensembles.datasets.prepared import read_dataset
from neural_ensembles.methods.plugins import load_plugin, select_classifiers
from neural_ensembles.methods.registry import get_method
from neural_ensembles.papers.csen.experiment import SelectionProtocol, compare_classifiers
from neural_ensembles.papers.ncl.experiment import predict_gravity
from neural_ensembles.papers.ncl.suite import (
    NCLSuitePlan,
    compare_on_table,
    score_plugin_regressor,
    split_table,
)
from neural_ensembles.papers.plan import make_ncl_suite_plan
from neural_ensembles.pipeline.digests import digest_plugin
from neural_ensembles.pipeline.installation import PROJECT_ROOT
from neural_ensembles.pipeline.settings import load_defaults, resolve_settings
from neural_ensembles.utils.seeds import make_rng

GLASS = read_dataset(get_bundled_path("glass"))
PROTOCOL = replace(
    SelectionProtocol(**load_defaults()["selection"]["protocol"]), members=6, evaluations=200
)


@pytest.fixture
def module_path(tmp_path, monkeypatch):
    """Yield the path of `mine.py` in a temporary working directory."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(sys, "path", [*sys.path])
    yield tmp_path / "mine.py"
    sys.modules.pop("mine", None)
    load_plugin.cache_clear()


def compute_errors(*names, **plugins):
    methods = select_classifiers(get_method(name, plugins) for name in [*names, *plugins])
    trials, _ = compare_classifiers(GLASS, PROTOCOL, methods, range(3), 0)
    return trials.pivot(index="repeat", columns="method", values="test_error")


def test_documented_examples_run(module_path):
    manual = (PROJECT_ROOT / "docs/own-method.md").read_text(encoding="utf-8")
    module_path.write_text(re.search(r"```python\n(.*?)```", manual, re.DOTALL)[1])
    errors = compute_errors(half="mine:best_half", near="mine:neighbours", svm="sklearn.svm:SVC")
    assert list(errors) == ["half", "near", "svm"]
    assert errors.mean().max() < 0.15  # the majority class alone gives 0.24


@pytest.mark.parametrize(
    "selection", ["range(len(p))", "[True] * len(p)", "[1] * 6", "set(range(6))"]
)
def test_selecting_all_members_equals_bagging(module_path, selection):
    module_path.write_text(f"def select(p, labels): return {selection}")
    errors = compute_errors("bagging", mine="mine:select")
    assert errors["mine"].equals(errors["bagging"])


def test_brute_force_function_matches_exhaustive_search(module_path):
    module_path.write_text(
        "import numpy as np\n"
        "def select(p, labels):\n"
        "    support = np.eye(2)[p.argmax(axis=2)] + p / 7\n"
        "    subsets = [[m for m in range(6) if n >> m & 1] for n in range(1, 64)]\n"
        "    return min(subsets, key=lambda s: sum(support[s].sum(0).argmax(1) != labels))"
    )
    methods = [get_method(name, {"mine": "mine:select"}) for name in ("exhaustive", "mine")]
    trials, _ = compare_classifiers(GLASS, PROTOCOL, methods, range(3), 0)
    errors = trials.pivot(index="repeat", columns="method", values="selection_error")
    assert errors["exhaustive"].max() > 0
    np.testing.assert_allclose(errors["mine"], errors["exhaustive"], atol=1e-6)


def test_function_receives_selection_rows_and_seeded_rng(module_path):
    module_path.write_text(
        "calls = []\n"
        "def select(p, labels, rng):\n"
        "    calls.append((p.shape, labels.shape, rng.random()))\n"
        "    return [0]"
    )
    compute_errors(mine="mine:select")
    compute_errors(mine="mine:select")
    calls = sys.modules["mine"].calls
    assert calls[0][:2] == ((6, 171, 2), (171,))
    assert calls[:3] == calls[3:]
    assert len(set(calls)) == 3


@pytest.mark.parametrize("weights", ["[0.0, 0.6, 0.1, 0.1, 0.1, 0.1]", "[0, 1, 1, 1, 1, 2, 3]"])
def test_member_with_majority_weight_decides_vote(module_path, weights):
    module_path.write_text(f"def weigh(p, y): return {weights}\ndef select(p, y): return [1]")
    errors = compute_errors("bagging", weighted="mine:weigh", selected="mine:select")
    np.testing.assert_array_equal(errors["weighted"], errors["selected"])
    assert (errors["weighted"] != errors["bagging"]).any()


INVALID_WEIGHTS = ["[0.0] * 6", "[-1.0] + [1.0] * 5", "[float('nan')] * 6", "[0.5]"]


@pytest.mark.parametrize(
    "result", ["[]", "[6]", "[-1]", "None", "[False] * 6", "[True]", *INVALID_WEIGHTS]
)
def test_invalid_selection_is_rejected(module_path, result):
    module_path.write_text(f"def select(p, labels): return {result}")
    with pytest.raises(ValueError, match=r"methods\.mine must return .* from 0 to 5"):
        compute_errors(mine="mine:select")


@pytest.mark.parametrize(("name", "cause"), [("absent", "cannot load"), ("one", "is neither")])
def test_invalid_plugin_is_rejected(module_path, name, cause):
    module_path.write_text("def one(p): pass")
    with pytest.raises(ValueError, match=rf"methods\.mine: .*{cause}"):
        compute_errors(mine=f"mine:{name}")


def test_random_estimator_is_seeded_and_regressor_is_skipped(module_path):
    plugins = {"tree": "sklearn.tree:ExtraTreeClassifier", "ridge": "sklearn.linear_model:Ridge"}
    first = compute_errors(**plugins)
    assert list(first) == ["tree"]
    np.testing.assert_array_equal(first, compute_errors(**plugins))


def test_regressor_uses_suite_split_and_columns():
    budget = {"ncl": {"trials": 1, "evolve_trials": 1, "grid": [-1], "capacity_hidden": [1]}}
    settings = resolve_settings({"suite": budget, "flows": {"training": {"epochs": 64}}})
    plan = NCLSuitePlan.from_settings(**make_ncl_suite_plan(settings))
    table = read_dataset(get_bundled_path("canada"))
    method = get_method("line", {"line": "sklearn.linear_model:LinearRegression"})
    plugin_trials = score_plugin_regressor(method, table, plan, 1, 0)
    built_in_trials = compare_on_table(table, plan, 1, 0).methods
    assert list(plugin_trials) == list(built_in_trials)
    assert plugin_trials["training_rows"][0] == built_in_trials["training_rows"][0]
    split = split_table(table, plan, make_rng(0, "split", 1))
    gravity_arv = split.score(predict_gravity(split, 0))["test_arv"][0]
    assert plugin_trials["test_error"][0] == pytest.approx(gravity_arv, rel=1e-4)


def test_digest_depends_on_plugin_imports_only(module_path):
    module_path.write_text("import numpy\nfrom helpers.sums import total\nraise SystemExit")
    (module_path.parent / "helpers").mkdir()
    helper = module_path.parent / "helpers/sums.py"
    helper.write_text("total = sum")
    before = digest_plugin("mine", "mine:select")
    module_path.with_name("unrelated.py").write_text("x = 1")
    assert digest_plugin("mine", "mine:select") == before != digest_plugin("mine", "mine:other")
    helper.write_text("total = max")
    assert digest_plugin("mine", "mine:select") != before
    assert digest_plugin("svm", "sklearn.svm:SVC")
    with pytest.raises(ValueError, match="there is no module 'mien'"):
        digest_plugin("mine", "mien:select")


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"methods": {"csen": "a:b"}}, "a built-in method has this name"),
        ({"methods": {"mine": "mine.py"}}, 'must be "module:name"'),
        ({"methods": {"../up": "a:b"}}, "a name starts with a letter"),
        ({"methods": {"mine": "a:b"}, "reference": "mien"}, "Did you mean 'mine'"),
        ({"selection": {"methods": ["csne"]}}, "Did you mean 'csen'"),
    ],
)
def test_invalid_method_settings_are_rejected(settings, message):
    with pytest.raises(ValueError, match=message):
        resolve_settings(settings)
