from dataclasses import fields

import numpy as np
import pandas as pd
import pytest
from sklearn.ensemble import HistGradientBoostingRegressor

from neural_ensembles.methods.registry import STUDY_METHODS
from neural_ensembles.preprocessing.splits import Splitter
from neural_ensembles.studies.tabular.baselines import BASELINES
from neural_ensembles.studies.tabular.cross_validation import Comparison, Trainer, compare_methods
from neural_ensembles.studies.tabular.dataset import list_comparison_folds
from neural_ensembles.studies.tabular.objective import Objective

SPLITTING_METHODS = (
    "assign_folds",
    "draw_bootstrap",
    "draw_holdout",
    "draw_recent_holdout",
    "make_fold_masks",
    "partition_rows",
)


def test_results_do_not_depend_on_jobs_or_threads(houses, load_table, select_method, monkeypatch):
    houses["price"] = np.exp(houses["price"] / 100)
    selected = select_method(load_table(houses)[0])
    study, trainer = selected.study, selected.trainer
    first, second = list_comparison_folds(selected.roles)
    assert len(trainer.objective.losses) == 2
    expected = compare_methods(study, [first, second], trainer, [0, 1])
    monkeypatch.setenv("OMP_NUM_THREADS", "2")
    parts = [compare_methods(study, folds, trainer, [0, 1]) for folds in ([second], [], [first])]
    actual = Comparison.from_parts(parts)
    for field in fields(Comparison):
        pd.testing.assert_frame_equal(
            getattr(actual, field.name), getattr(expected, field.name), check_exact=True
        )


@pytest.mark.parametrize(("key", "column"), [("group", "agent"), ("time", "sold")])
def test_inner_splits_respect_groups_and_times(houses, load_table, monkeypatch, key, column):
    study, _ = load_table(houses, **{key: column})
    splitters, uses_study_split = [], []

    def spy_on_splitter(name):
        method = getattr(Splitter, name)

        def record_call(self, *args, **kwargs):
            splitters.append(self)
            return method(self, *args, **kwargs)

        monkeypatch.setattr(Splitter, name, record_call)

    for name in SPLITTING_METHODS:
        spy_on_splitter(name)
    # With early stopping but no X_val, scikit-learn would hold out random rows itself.
    fit_boosting = HistGradientBoostingRegressor.fit

    def record_fit(self, X, y, weights, **validation):
        uses_study_split.append(bool(self.early_stopping) == bool(validation))
        return fit_boosting(self, X, y, weights, **validation)

    monkeypatch.setattr(HistGradientBoostingRegressor, "fit", record_fit)
    trainer = Trainer(Objective(), 0, networks={"hidden": [8], "epochs": 20, "members": 2})
    for method in (*STUDY_METHODS, *BASELINES):
        splitters.clear()
        trainer.fit(method, study, "squared_error", 0)
        has_key = [getattr(splitter, f"{key}s") is not None for splitter in splitters]
        assert any(has_key)
        # Networks are calibrated by time, but cross-fit on all rows so that the latest train too.
        assert all(has_key) or (key == "time" and method in STUDY_METHODS)
    assert uses_study_split == [True, True]


def test_every_method_predicts_the_quantile(buyers, load_table, run_study):
    _, assessment = run_study(*load_table(buyers, "score"), quantile=0.8)
    assert assessment.metric == "pinball"
    for method in assessment.leaderboard["method"]:
        assert assessment.get_score("below", method).estimate == pytest.approx(0.8, abs=0.1)
