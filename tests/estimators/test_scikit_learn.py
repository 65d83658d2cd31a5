"""Compatibility with scikit-learn's checks, searches and metadata routing."""

import pickle
import re
from itertools import product
from pathlib import Path

import numpy as np
import pytest
import sklearn
from sklearn.base import clone
from sklearn.model_selection import GridSearchCV, GroupKFold, cross_validate
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.tree import DecisionTreeClassifier, DecisionTreeRegressor
from sklearn.utils.estimator_checks import check_estimator

import neural_ensembles
from neural_ensembles.preprocessing.splits import Splitter


@pytest.mark.parametrize(
    "method, members", [*product(["ncl", "selective"], ["scg", "adam"]), ("selective", "trees")]
)
def test_estimator_checks(make_estimator, method, is_classification, members):
    tree = DecisionTreeClassifier() if is_classification else DecisionTreeRegressor()
    settings = {"estimator": tree} if members == "trees" else {"solver": members}
    results = check_estimator(
        make_estimator(method, is_classification, **settings), on_fail=None, on_skip=None
    )
    failed = {r["check_name"]: r["exception"] for r in results if r["status"] == "failed"}
    failed.pop("check_sample_weight_equivalence_on_dense_data", None)  # the holdout is random
    assert not failed
    assert sum(result["status"] == "passed" for result in results) > 50


def test_grid_search_over_pipeline_selects_hidden_layers(make_estimator, method, linear_data):
    X, _ = linear_data
    pipeline = make_pipeline(StandardScaler(), make_estimator(method, bins=0))
    parameter = f"{pipeline.steps[-1][0]}__hidden"
    search = GridSearchCV(pipeline, {parameter: [(), (16, 8)]}, cv=2).fit(X, X[:, 0] * X[:, 1])
    assert search.best_params_ == {parameter: (16, 8)}


@pytest.mark.parametrize("method", ["ncl", "selective"])
def test_groups_can_be_routed_through_cross_validation(
    make_estimator, method, linear_data, monkeypatch
):
    has_groups, partition_rows = [], Splitter.partition_rows

    def record_groups(self, *arguments):
        has_groups.append(self.groups is not None)
        return partition_rows(self, *arguments)

    monkeypatch.setattr(Splitter, "partition_rows", record_groups)
    with sklearn.config_context(enable_metadata_routing=True):
        model = make_estimator(method).set_fit_request(groups=True)
        cross_validate(
            model, *linear_data, cv=GroupKFold(2), params={"groups": np.arange(200) // 5}
        )
    assert has_groups and all(has_groups)


def test_clone_and_pickle_predict_identically(
    make_estimator, method, is_classification, house_data, predict_outputs
):
    X, y = house_data
    y = y > np.median(y) if is_classification else y
    model = make_estimator(method, is_classification).fit(X, y)
    assert not hasattr(clone(model), "model_")
    for copy in (clone(model).fit(X, y), pickle.loads(pickle.dumps(model))):
        np.testing.assert_array_equal(predict_outputs(copy, X), predict_outputs(model, X))


def test_no_private_scikit_learn_imports():
    sources = [path.read_text() for path in Path(neural_ensembles.__file__).parent.rglob("*.py")]
    imports = re.findall(r"(?:from|import) sklearn(?:[^(\n]*\([^)]*\)|.*)", "\n".join(sources))
    assert imports
    assert not [line for line in imports if re.search(r"[ .]_", line)]
