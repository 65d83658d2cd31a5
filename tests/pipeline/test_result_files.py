import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from neural_ensembles.pipeline.result_files import read_csv, write_csv
from neural_ensembles.utils.files import write_atomically

ROWS = st.tuples(
    st.floats(allow_nan=False, allow_infinity=False),
    st.floats(width=32),
    st.integers(-(2**63), 2**63 - 1),
    st.booleans(),
    st.sampled_from(["NA", "null", "007", 'a,"b"', "λ\nx", "=1+1", "'=1", "x;@y"]),
)


@settings(derandomize=True, max_examples=40, deadline=None)
@given(st.lists(ROWS, min_size=1, max_size=5))
def test_csv_round_trip_is_exact(tmp_path_factory, rows):
    path = tmp_path_factory.getbasetemp() / "table.csv"
    table = pd.DataFrame(rows, columns=["double", "single", "count", "flag", "text"])
    write_csv(table.astype({"single": "float32"}), path, nullable_columns=["single"])
    pd.testing.assert_frame_equal(read_csv(path), table, check_exact=True)


@pytest.mark.parametrize("value", [np.nan, np.inf, -np.inf, None])
def test_missing_or_infinite_value_is_rejected(tmp_path, value):
    with pytest.raises(ValueError, match=r"'arv' of trials\.csv .* 1 of 2 rows.*lam=2"):
        write_csv(pd.DataFrame({"lam": [1, 2], "arv": [0.2, value]}), tmp_path / "trials.csv")
    assert list(tmp_path.iterdir()) == []


def test_interrupted_write_keeps_old_file(tmp_path):
    path = tmp_path / "state.json"
    path.write_text("old")
    with pytest.raises(KeyboardInterrupt), write_atomically(path) as temporary_path:
        temporary_path.write_text("half")
        raise KeyboardInterrupt
    assert [file.read_text() for file in tmp_path.iterdir()] == ["old"]
