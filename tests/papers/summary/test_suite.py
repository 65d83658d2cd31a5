import pandas as pd
import pytest

from neural_ensembles.papers.results import RunResults
from neural_ensembles.papers.summary.page import build_sections
from neural_ensembles.pipeline.settings import load_defaults
from neural_ensembles.report.page import iterate_items


@pytest.mark.parametrize(
    ("reference", "expected"),
    [("bagging", ["mine", "2", "1", "0"]), ("mine", ["Bagging", "0", "1", "2"])],
)
def test_suite_compares_plugin_with_any_reference(reference, expected):
    errors = {"bagging": [0.2, 0.3, 0.4], "mine": [0.1, 0.2, 0.4], "bp": [0.3, 0.5, 0.6]}
    trials = pd.DataFrame(errors).assign(dataset=["a", "b", "c"], repeat=0)
    trials = trials.melt(["dataset", "repeat"], var_name="method", value_name="test_error")
    run = RunResults(
        load_defaults() | {"reference": reference}, {"suite/classification/trials": trials}
    )
    chart, table = iterate_items(build_sections(["papers.summary.suite:build_suite_results"], run))
    assert table.rows[0][:4] == expected
    assert chart._figure.axes[0].get_yticklabels()[0].get_text() == expected[0]
