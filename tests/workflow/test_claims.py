import pandas as pd

from neural_ensembles.datasets.catalog import DatasetCatalog
from neural_ensembles.pipeline.settings import resolve_settings


def test_fallback_flow_dataset_runs_only_if_a_requested_one_is_missing(tmp_path):
    (tmp_path / "mine.csv").touch()
    datasets = {"mine": {"kind": "flows", "path": str(tmp_path / "mine.csv")}}

    def list_flow_datasets(names):
        settings = {"results": str(tmp_path), "datasets": datasets, "flows": {"datasets": names}}
        return DatasetCatalog(resolve_settings(settings)).list_available("flows")

    assert list_flow_datasets(["austria", "mine"]) == ["canada", "mine"]
    assert list_flow_datasets(["mine"]) == ["mine"]


def test_only_claims_on_missing_datasets_are_not_tested(pipeline):
    """A user's regression table appears in the comparisons, but affects no verdict."""
    sizes = pd.Series(range(60), name="size")
    houses = sizes.to_frame().assign(price=(sizes - 20) ** 2 - 100.5)
    houses.to_csv(pipeline.directory / "houses.csv", index=False)
    pipeline(
        "claims",
        "sensitivity",
        quick=True,
        datasets={"houses": {"kind": "regression", "path": "houses.csv", "target": "price"}},
        flows={"datasets": ["austria"], "fallback": []},
        selection={"datasets": ["iris", "ovarian"], "methods": ["bp", "bagging", "csen"]},
        sensitivity={"selection": ["all_rows"]},
        suite={name: {"datasets": []} for name in ("classification", "regression", "flows")},
    )
    for name in ("claims", "sensitivity"):
        table = pd.read_csv(pipeline.results / f"{name}.csv")
        assert {"austria", "ovarian"} < set(table["dataset"])
        tested = table[(table["verdict"] != "not tested") & (table["scope"] == "table")]
        assert set(tested["dataset"]) == {"iris", "all"}
        assert {"csen_beats_bp", "csen_beats_bagging"} <= set(tested["claim"])
        assert (tested["low"] < tested["estimate"]).all()
        assert (tested["estimate"] < tested["high"]).all()
    assert set(pd.read_csv(pipeline.results / "comparisons.csv")["dataset"]) == {"iris", "houses"}
    timing = pd.read_csv(pipeline.results / "timing_claims.csv")
    assert set(timing["claim"]) == {"csen_builds_faster"}
