import pandas as pd

from neural_ensembles.papers.csen.report import build_error_table, compute_error_ratios
from neural_ensembles.papers.results import RunResults
from neural_ensembles.pipeline.installation import RESOURCES
from neural_ensembles.pipeline.settings import load_defaults

PUBLISHED = {
    f"published/{path.stem}": pd.read_csv(path) for path in RESOURCES.glob("published/*.csv")
}


def test_error_table_averages_shared_splits_only():
    errors = {"csen": [0.1, 0.3, 0.8], "mine": [0.5, 0.7, None], "forest": [0.9, None, None]}
    trials = pd.DataFrame(errors).reset_index(names="repeat")
    trials = trials.melt("repeat", var_name="method", value_name="test_error").dropna()
    table = build_error_table(
        RunResults(load_defaults(), PUBLISHED | {"selection/iris/trials": trials})
    )
    assert [row[1:] for row in table.rows] == [
        ["Published", "0.0283", "–"],
        ["This run", "0.2000", "0.6000"],
    ]
    assert "2 random splits" in table.note


def test_error_ratio_is_undefined_if_bp_error_is_zero():
    ratios = compute_error_ratios(pd.DataFrame({"bp": [0.2, 0], "csen": [0.1, 0.1]}))["csen"]
    assert ratios[0] == 0.5 and pd.isna(ratios[1])
