"""End-to-end tests of `data=od.csv task=flows`."""

import numpy as np
import pandas as pd
import pytest

from neural_ensembles import load
from neural_ensembles.datasets.catalog import get_bundled_path
from neural_ensembles.pipeline.settings import resolve_settings
from neural_ensembles.studies.requests import resolve_studies

CANADA = pd.read_csv(get_bundled_path("canada")).replace({"NS": "NA"})


def test_flow_study_fills_table_and_saved_model_predicts(pipeline):
    directory, missing = pipeline.directory, np.arange(90) % 9 == 0
    pairs = CANADA[["origin", "destination", "distance"]].assign(
        Movers=CANADA["flow"].mask(missing)
    )
    pairs.assign(note="=1+1").to_csv(directory / "od.csv", sep=";", index=False)
    regions = CANADA.groupby("origin").agg(People=("origin_size", "first"), outflow=("flow", "sum"))
    regions = regions.rename_axis("Zone").assign(x=np.arange(10), y=np.arange(10) % 3)
    regions.drop(columns="outflow").to_csv(directory / "zones.csv")
    regions["outflow"].rename("Origin total").to_csv(directory / "totals.csv")
    files = {"data": "od.csv", "regions": "zones.csv", "totals": "totals.csv"}
    (directory / "after.csv").write_text(f"Zone,People\nONT,{regions['People']['ONT'] * 1.1}\n")
    settings = {"task": "flows", "columns": {"flow": "Movers", "size": "People"}}
    output = pipeline(**files, **settings, scenario="after.csv", keep="origin")

    study = pipeline.results / "studies/od-flows"
    assert "On 80 held-out pairs" in output and "10 missing flows estimated" in output
    assert not (pipeline.results / "data").exists()
    filled = pd.read_csv(study / "filled.csv", keep_default_na=False, na_values=[""])
    assert filled["estimated"].tolist() == missing.tolist()
    assert "NA" in set(filled["origin"]) and set(filled["note"]) == {"'=1+1"}
    assert filled["Movers"][~missing].tolist() == CANADA["flow"][~missing].tolist()
    np.testing.assert_allclose(filled["Movers"].groupby(CANADA["origin"]).sum(), regions["outflow"])
    assert filled.eval("estimate_low <= Movers <= estimate_high").tolist() == missing.tolist()
    page = (study / "report.html").read_text()
    assert page.count("<img") == 3 and "The largest changes" in page
    scenario = pd.read_csv(study / "scenario.csv")
    np.testing.assert_allclose(scenario["before"], filled["Movers"])
    np.testing.assert_allclose(scenario["change"].groupby(CANADA["origin"]).sum(), 0, atol=1e-6)
    assert (scenario["change"] > 1e-6).equals(CANADA["destination"] == "ONT")

    pairs.drop(columns="Movers").to_csv(directory / "new.csv", index=False)
    output = pipeline(model=str(study / "model.npz"), predict="new.csv")
    predicted = pd.read_csv(pipeline.results / "studies/model-new/predictions.csv")
    with pytest.warns(UserWarning, match="no measured flow to 'ALTA'"):
        expected = load(study / "model.npz").predict(pairs)
    np.testing.assert_allclose(predicted["prediction"], expected)
    # Every flow to Alberta was missing.
    assert predicted["new_region"].equals(pairs["destination"] == "ALTA")
    for marked in (filled, predicted):
        assert marked["caution"].notna().equals(pairs["destination"] == "ALTA")
    assert "no measured flow to 'ALTA'" in " ".join(output.split())


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"task": "flows", "group": "origin"}, "group: this has no effect on flows"),
        ({"task": "flows", "keep": "origin"}, "keep: this needs a `scenario`"),
        ({"target": "flow", "regions": "zones.csv"}, "regions: this needs `data` and task=flows"),
    ],
)
def test_inapplicable_settings_raise(settings, message):
    with pytest.raises(ValueError, match=message):
        resolve_studies(resolve_settings({"data": str(get_bundled_path("canada"))} | settings))
