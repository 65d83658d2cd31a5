"""CSV files escape text that a spreadsheet would evaluate as a formula."""

import csv
import io

import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from neural_ensembles.pipeline.result_files import (
    escape_formulas,
    escape_formulas_reversibly,
    unescape_formulas,
)

FORMULAS = ["=1+1", " @SUM(A1)", "-2+3", "+A1", "x;=1+1", "a\t=B2", "a\n=B2", 'x;"=1"', "\uff1dA1"]
NON_FORMULAS = [
    "+",
    "-",
    "+/-",
    "A+",
    "+44 20 7946 0958",
    "+1 (555) 010-9999 x12",
    "-5 kg",
    "a=b",
    "a;-1",
]
STRING_DTYPES = [
    object,
    "str",
    "string",
    "category",
    pd.ArrowDtype(pa.string()),
    pd.ArrowDtype(pa.large_string()),
    pd.ArrowDtype(pa.dictionary(pa.int8(), pa.string())),
]


@pytest.mark.parametrize("dtype", STRING_DTYPES, ids=str)
@pytest.mark.parametrize("separator", ",;\t")
def test_no_cell_starts_with_formula_for_any_separator(dtype, separator):
    table = pd.DataFrame({"n": -1.5, "=name": pd.Series([*FORMULAS, None], dtype=dtype)})
    text = escape_formulas(table).to_csv(index=False)
    cells = [cell for row in csv.reader(io.StringIO(text), delimiter=separator) for cell in row]
    assert not [
        cell for cell in cells if cell.strip('" ').startswith(("=", "@", "+A", "-2", "\uff1d"))
    ]
    assert text.count("'") == len(FORMULAS) + 1


def test_signs_phone_numbers_and_amounts_are_unchanged():
    table = pd.DataFrame({"+": NON_FORMULAS, "mixed": [-3, *NON_FORMULAS[1:]]})
    pd.testing.assert_frame_equal(escape_formulas(table), table)


@settings(derandomize=True, max_examples=60, deadline=None)
@given(st.lists(st.text("='+-;\" \n1a"), min_size=1, max_size=8))
def test_reversible_escaping_round_trips(cells):
    table = pd.DataFrame({cells[0]: cells})
    pd.testing.assert_frame_equal(unescape_formulas(escape_formulas_reversibly(table)), table)
