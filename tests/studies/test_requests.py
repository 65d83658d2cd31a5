import re
import shlex
from pathlib import Path

import pytest
from snakemake.cli import parse_config

from neural_ensembles.pipeline.settings import resolve_settings, select_overrides
from neural_ensembles.studies.requests import (
    back_up_files,
    claim_study_directory,
    publish_files,
    resolve_studies,
)


@pytest.fixture(autouse=True)
def input_files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("other").mkdir()
    for name in ("a.csv", "a.xlsx", "other/a.csv", "model.npz", "new.csv"):
        Path(name).write_text(name)


def start_study(*arguments):
    """Claim the study's directory, as its first job would, and return its name."""
    settings = resolve_settings(parse_config(arguments))
    [name] = resolve_studies(settings)
    claim_study_directory(settings, name)
    return name


def test_default_settings_request_no_study():
    assert resolve_studies(resolve_settings({})) == {}


def test_files_with_same_stem_get_separate_directories():
    files = ["a.csv", "other/a.csv", "a.xlsx", "other/a.csv", "./other/../a.csv"]
    names = [start_study(f"data={file}", "target=y") for file in files]
    assert names == ["a-y", "a-y-2", "a-y-3", "a-y-2", "a-y"]
    assert start_study("data=a.xlsx", "target=y", "sheet=2020") == "a-y-4"
    assert start_study("data=a.csv", "target=m²/€") == "a-m²_"
    assert start_study("data=a.csv", "target=m²/$") == "a-m²_-2"
    assert start_study("model=model.npz", "predict=new.csv") == "model-new"


def test_default_name_drops_compression_suffix():
    Path("flats.csv.gz").touch()
    assert start_study("data=flats.csv.gz", "target=rent") == "flats-rent"


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("price, net", ["price, net"]),
        ("price,net", ["price", "net"]),
        ("net, price", ["net", "price"]),
        ("1.10", ["1.10"]),
    ],
)
def test_column_list_is_split_unless_it_names_one_column(text, expected):
    Path("a.csv").write_text('price,net,"price, net",y\n1,2,4,8\n3,5,9,7\n')
    overrides = select_overrides({"data": "a.csv", "target": "y", "ignore": text})
    [request] = resolve_studies(resolve_settings(overrides)).values()
    assert request.read_options["ignore"] == expected


def test_edited_or_moved_table_keeps_its_directory():
    start_study("data=a.csv", "target=y")
    Path("a.csv").write_text("more rows")
    assert start_study("data=a.csv", "target=y", "ignore=x") == "a-y"
    Path("other/a.csv").write_text("more rows")
    assert start_study("data=other/a.csv", "target=y") == "a-y-2"  # a copy is another file
    Path("moved").mkdir()
    Path("a.csv").rename("moved/a.csv")
    assert start_study("data=moved/a.csv", "target=y") == "a-y"


@pytest.mark.parametrize(
    "other", ["data=a.csv target=z", "data=other/a.csv target=y", "model=model.npz predict=new.csv"]
)
def test_name_of_another_study_is_rejected(other):
    start_study("data=a.csv", "target=y", "name=mine")
    with pytest.raises(ValueError, match="already contains a study of 'y' in"):
        start_study(*other.split(), "name=mine")


def test_numeric_column_names_are_coerced_to_strings():
    settings = resolve_settings(
        parse_config(["data=a.csv", "target=2020", "ignore=a, b", "text=[1, 2]"])
    )
    options = resolve_studies(settings)["a-2020"].read_options
    assert options == {"target": "2020", "ignore": ["a", "b"], "text": ["1", "2"]}


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("data=a.csv", "target: name the column"),
        ("target=y", "data: name the table"),
        ("predict=new.csv", "data: name the table"),
        ("data=b.csv target=y", "data: there is no file /"),
        ("data=a.csv target=y predict=b.csv", "predict: there is no file /"),
        ("data=a.csv target=y group=g time=t", "not by both"),
        (
            "data=a.csv target=y task=both",
            'task: must be "regression", "classification" or "flows"',
        ),
        ("data=a.csv target=y name=../x", "name may contain only letters"),
        ("data=a.csv target=[y]", "target: must be one name"),
        ("data=a.csv model=model.npz", "but not both"),
        ("model=model.npz", "predict: name the file"),
        ("model=model.npz predict=new.csv target=y", "target: this has no effect"),
        ("'studies={mine: {data: a.csv}}'", "studies.mine.target: name the column"),
    ],
)
def test_error_names_invalid_option(arguments, message):
    with pytest.raises(ValueError, match=re.escape(message)):
        start_study(*shlex.split(arguments))


@pytest.mark.parametrize(
    ("name", "published", "new", "is_kept"),
    [
        ("model.npz", "first", "second", True),
        ("model.npz", "first", "first", False),
        ("filled.csv", "first", "second", False),
        ("filled.csv", "edited", "first", True),
    ],
)
def test_only_changed_models_and_edited_files_are_backed_up(
    tmp_path, name, published, new, is_kept
):
    (source := tmp_path / "work" / name).parent.mkdir()
    checksums = source.with_name("checksums.json")
    source.write_text("first")
    publish_files([source], [tmp_path / name], checksums)
    (tmp_path / name).write_text(published)
    source.write_text(new)
    backups = [backup.read_text() for _, backup in back_up_files([source], checksums)]
    assert backups == [published] * is_kept
