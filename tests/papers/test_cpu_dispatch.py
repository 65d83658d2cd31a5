"""The papers' trials do not depend on which SIMD implementation NumPy selects."""

import os
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

from neural_ensembles.datasets.catalog import get_bundled_path
from neural_ensembles.datasets.prepared import read_dataset
from neural_ensembles.methods.registry import PAPER_CLASSIFIERS
from neural_ensembles.papers.csen.experiment import SelectionProtocol, compare_classifiers
from neural_ensembles.papers.ncl.experiment import RepeatPlan, run_flow_splits
from neural_ensembles.papers.plan import make_flow_plan
from neural_ensembles.pipeline.settings import resolve_settings
from neural_ensembles.utils import portable_math

# The functions whose last bit differs between NumPy's implementations.
INEXACT_FUNCTIONS = ["exp", "exp2", "expm1", "log", "log2", "log10", "log1p", "power", "cbrt"]
INEXACT_FUNCTIONS += ["sin", "cos", "tan", "tanh", "arctan", "arcsinh"]
FLOWS = {
    "members": [3],
    "hidden": [2],
    "training": {"epochs": 64},
    "evolution": {"highest": None, "fresh_weights": True},
}


def run_both_papers():
    settings = resolve_settings(
        {"flows": FLOWS, "claims": {"flows": {"grid": [], "baselines": []}}}
    )
    plan = RepeatPlan.from_settings(**make_flow_plan(settings))
    flows = run_flow_splits(read_dataset(get_bundled_path("canada")), plan, {}, [0], 0)
    protocol = replace(SelectionProtocol(**settings["selection"]["protocol"]), evaluations=2000)
    methods = list(PAPER_CLASSIFIERS.values())
    errors, _ = compare_classifiers(
        read_dataset(get_bundled_path("glass")), protocol, methods, [0, 1], 0
    )
    return flows.to_csv() + errors.to_csv()


@pytest.fixture(scope="module")
def expected_csv():
    return run_both_papers()


def test_trials_call_no_inexact_numpy_function(expected_csv, monkeypatch):
    for name in INEXACT_FUNCTIONS:
        monkeypatch.delattr(np, name)
    assert run_both_papers() == expected_csv


def test_trials_are_identical_without_optional_cpu_features(expected_csv):
    features = np.show_config(mode="dicts")["SIMD Extensions"].get("found")
    if not features:
        pytest.skip("NumPy uses no optional feature of this CPU")
    environment = os.environ | {"NPY_DISABLE_CPU_FEATURES": " ".join(features)}
    output = subprocess.check_output([sys.executable, __file__], env=environment, text=True)
    assert output == expected_csv


def test_portable_functions_match_numpy_to_rounding():
    values = np.random.default_rng(0).normal(0, 30, 1000)
    np.testing.assert_allclose(portable_math.exp(values), np.exp(values), rtol=1e-15)
    np.testing.assert_allclose(portable_math.log(values**2), np.log(values**2), rtol=1e-15)


if __name__ == "__main__":
    sys.stdout.write(run_both_papers())
