import json

import pandas as pd
import pytest

from neural_ensembles.datasets.catalog import get_bundled_path
from neural_ensembles.datasets.prepared import canonicalize_table, digest_table, read_dataset
from neural_ensembles.datasets.readers import read_iris

IRIS_FILE = b"1,2,3,4,a\n5,6,7,8,b\n"
# Like Austria and ovarian, this set has no bundled copy.
UNBUNDLED_ENTRY = {
    "kind": "classification",
    "reader": "iris",
    "digest": digest_table(canonicalize_table(read_iris(IRIS_FILE))),
    "files": {"rare.data": {"urls": []}},
}


def select_datasets(*classification, flows=()):
    return {
        "traffic": {"datasets": []},
        "suite": {"flows": {"datasets": []}},
        "flows": {"datasets": list(flows)},
        "selection": {"datasets": list(classification)},
    }


def read_provenance(pipeline, name):
    return json.loads((pipeline.results / f"data/{name}.json").read_bytes())


def test_offline_run_builds_available_datasets_and_names_missing_ones(pipeline):
    output = pipeline(
        "data", **select_datasets("simpleclass", "ovarian", flows=["austria", "canada"])
    )
    summary = output[output.index("Results are in") :]
    for expected in ("Missing: austria", "calldata.rda", "Missing: ovarian", "mirror=DIR"):
        assert expected in summary
    assert {path.stem for path in pipeline.results.glob("data/*")} == {"canada", "simpleclass"}
    assert read_provenance(pipeline, "simpleclass")["source"] == "generated"
    assert read_provenance(pipeline, "canada")["source"] == "bundled"
    assert read_provenance(pipeline, "canada")["rows"] == 90
    bundled_text = get_bundled_path("canada").read_text()
    assert (pipeline.results / "data/canada.csv").read_text() == bundled_text


def test_missing_dataset_is_fetched_later_and_cached(pipeline):
    settings = select_datasets("rare", "iris") | {"datasets": {"rare": UNBUNDLED_ENTRY}}
    (mirror := pipeline.directory / "mirror").mkdir()
    assert "Missing: rare" in pipeline("data", mirror="mirror", **settings)

    (mirror / "rare.data").write_bytes(IRIS_FILE)
    assert "Missing" not in pipeline("data", mirror="mirror", **settings)
    assert read_provenance(pipeline, "rare")["source"] == "mirror"
    modification_times = {path: path.stat().st_mtime_ns for path in pipeline.results.glob("data/*")}

    output = pipeline("data", **settings)
    assert "Missing" not in output
    assert "Results are in" in output
    assert {path: path.stat().st_mtime_ns for path in modification_times} == modification_times


@pytest.mark.parametrize(
    ("file", "message"),
    [("calldata.rda", "has the wrong checksum"), ("ovarian_dataset.mat", "cannot be read")],
)
def test_invalid_mirror_file_stops_run(pipeline, file, message):
    (pipeline.directory / file).write_bytes(IRIS_FILE)
    output = pipeline("data", mirror=".", expect_success=False)
    assert f"{file} {message}" in output
    assert "Traceback" not in output


def test_error_shows_absolute_path(pipeline):
    assert f"{pipeline.directory}/nowhere" in pipeline(mirror="nowhere", expect_success=False)
    entries = {"mine": {"kind": "flows", "path": "no.csv"}}
    assert f"{pipeline.directory}/no.csv" in pipeline(datasets=entries, expect_success=False)


def test_user_tables_are_imported_and_edit_reruns_only_one(pipeline):
    flows = pd.read_csv(get_bundled_path("canada")).rename(columns={"flow": "Trips"})
    flows.loc[0, "Trips"] = 0
    flows.to_csv(pipeline.directory / "trips.csv", sep=";", decimal=",", index=False)
    pets = pd.DataFrame({"Kind": [1, 2] * 15, "coat": ["long", "short", None] * 10})
    pets.to_excel(pipeline.directory / "my pets.xlsx", index=False)
    settings = select_datasets("pets", flows=["trips"])
    settings["datasets"] = {
        "trips": {"kind": "flows", "path": "trips.csv", "columns": {"flow": "Trips"}},
        "pets": {"kind": "classification", "path": "my pets.xlsx", "target": "kind"},
    }
    pipeline("data", **settings)
    assert read_dataset(pipeline.results / "data/trips.csv").flow.tolist() == flows.Trips.tolist()
    expected = pd.DataFrame({"coat": pets.coat, "target": pets.Kind.astype(str)})
    pd.testing.assert_frame_equal(read_dataset(pipeline.results / "data/pets.csv"), expected)

    flows.head(50).to_csv(pipeline.directory / "trips.csv", index=False)
    assert "dataset=pets" not in pipeline("data", **settings)
    assert read_provenance(pipeline, "trips")["rows"] == 50
