import numpy as np
import pandas as pd
import pytest
from scipy import stats

from neural_ensembles.datasets.catalog import get_bundled_path


def test_user_flow_table_is_scored_and_filled(pipeline):
    table = pd.read_csv(get_bundled_path("canada")).rename(columns={"flow": "Movers"})
    is_missing = table.index % 9 == 4
    table.assign(Movers=table["Movers"].mask(is_missing)).to_csv(
        pipeline.directory / "my.csv", index=False
    )
    entry = {"kind": "flows", "path": "my.csv", "columns": {"flow": "Movers"}}
    settings = {"datasets": {"mine": entry}, "extensions": {"datasets": ["mine"]}}
    pipeline("extensions", quick=True, **settings)

    filled = pd.read_csv(pipeline.results / "extensions/filled/mine.csv")
    assert filled["estimated"].tolist() == is_missing.tolist()
    log_errors = np.log(filled["Movers"] / table["Movers"]).abs()
    assert not log_errors[~is_missing].any() and 0 < log_errors[is_missing].mean() < 0.5

    trials = pd.read_csv(pipeline.results / "extensions/regions/mine.csv")
    scores = trials.query("split == 'paired'").groupby("model")["test_arv"]
    differences = scores.get_group("ncl").to_numpy() - scores.get_group("boosting").to_numpy()
    summary = pd.read_csv(pipeline.results / "tables/extensions-regions.csv")
    row = summary.query("split == 'paired' and label.str.startswith('Boosting')").iloc[0]
    standard_error = differences.std(ddof=1) / np.sqrt(3)
    assert row["difference"] == pytest.approx(differences.mean())
    assert row["reach"] == pytest.approx(stats.t.ppf(1 - 0.025 / 4, 2) * standard_error)
