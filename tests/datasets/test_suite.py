from collections import Counter

import numpy as np
import pytest

from neural_ensembles.datasets import suite_index
from neural_ensembles.datasets.suite import group_duplicate_rows, load_suite_table
from neural_ensembles.datasets.suite_index import find_missing_packages, read_suite_index

needs_suite = pytest.mark.skipif(bool(find_missing_packages()), reason="needs the extra `suite`")


def test_index_lists_every_table_with_credit():
    tables = read_suite_index().values()
    assert Counter(table.task for table in tables) == {"classification": 61, "regression": 40}
    assert len(read_suite_index(part="tuning")) + len(read_suite_index(part="reporting")) == 101
    assert all(table.source in suite_index.CREDITS or table.source == "R" for table in tables)


@needs_suite
def test_every_table_loads_without_missing_targets():
    for name, entry in read_suite_index().items():
        target = load_suite_table(name)["target"]
        assert target.notna().all()
        assert 2 <= target.nunique() <= (32 if entry.task == "classification" else entry.row_count)


@needs_suite
def test_wdbc_matches_scikit_learn():
    from sklearn.datasets import load_breast_cancer

    table, expected = load_suite_table("wdbc"), load_breast_cancer()
    assert table["target"].value_counts().to_dict() == {"B": 357, "M": 212}
    np.testing.assert_allclose(table.iloc[:, :-1].mean(), expected.data.mean(axis=0), rtol=0.02)


@needs_suite
def test_subsample_is_deterministic_and_duplicates_share_group():
    table = load_suite_table("flare", max_row_count=300)
    assert len(table) == 300
    assert table.equals(load_suite_table("flare", max_row_count=300))
    assert len(set(group_duplicate_rows(table))) == len(
        table.drop(columns="target").drop_duplicates()
    )


def test_error_names_missing_package(monkeypatch):
    monkeypatch.setitem(suite_index.PACKAGES, "not_installed", "not-installed")
    with pytest.raises(ValueError, match=r"not-installed.*extra `suite`"):
        load_suite_table("wdbc")
