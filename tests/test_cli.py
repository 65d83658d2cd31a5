import subprocess
import sys

import pytest
from snakemake.cli import get_argument_parser, parse_config

from neural_ensembles import cli
from neural_ensembles.pipeline.settings import resolve_settings


@pytest.mark.parametrize(
    ("arguments", "all_cores"),
    [
        ([], True),
        (["flows", "-n", "--config", "seed=1"], True),
        (["-c2"], False),
        (["--jobs=100"], False),
        (["--profile", "profiles/slurm"], False),
    ],
)
def test_command_defaults_to_all_cores(arguments, all_cores):
    command = cli.build_snakemake_arguments(arguments)
    assert ("--cores=all" in command) == all_cores
    assert set(arguments) - {"seed=1"} <= set(command)


def test_init_copies_config_files_without_overwriting(tmp_path):
    (tmp_path / "config").mkdir()
    (tmp_path / "config/config.yaml").write_text("seed: 5")
    subprocess.run([sys.executable, "-m", cli.__name__, "init"], cwd=tmp_path, check=True)
    assert (tmp_path / "config/config.yaml").read_text() == "seed: 5"
    assert (tmp_path / "config/quick.yaml").exists()


@pytest.mark.parametrize(
    ("arguments", "files"),
    [
        (["flows"], ["config/config.yaml"]),
        (["--configfile", "a", "b", "-n"], ["config/config.yaml", "a", "b"]),
        (["--configfile", "a", "-n", "--configfile", "b"], ["config/config.yaml", "a", "b"]),
        (["--configfiles=a"], ["config/config.yaml", "a"]),
    ],
)
def test_edited_defaults_precede_other_config_files(tmp_path, monkeypatch, arguments, files):
    monkeypatch.chdir(tmp_path)
    cli.copy_config_files()
    (tmp_path / "config/config.yaml").write_text("seed: 5")
    parsed = get_argument_parser().parse_args(cli.build_snakemake_arguments(arguments))
    assert [*map(str, parsed.configfile)] == files
    assert {*parsed.targets} == {"flows"} & {*arguments}


@pytest.mark.parametrize(
    "line",
    [
        "flows --config seed=1 offline=1 -n --config seed=2",
        "-C seed=1 offline=1 -Cseed=2 -- flows",
        "flows --config=offline=1 --cores 1 --config=seed=2",
    ],
)
def test_repeated_config_is_merged_by_command_and_rejected_under_plain_snakemake(line):
    arguments = cli.build_snakemake_arguments(line.split())
    parsed = get_argument_parser().parse_args(arguments)
    assert parse_config(parsed.config) == {"seed": "2", "offline": "1"}
    assert [*parsed.targets] == ["flows"]
    cli.check_repeated_options(arguments)
    with pytest.raises(ValueError, match="--config is given 2 times"):
        cli.check_repeated_options(line.split())


@pytest.mark.parametrize(
    "text", ["price #2", "1.10", "007", "a: b", "1e3", "True", "owner's", 'size 5"', "a\\b", " "]
)
def test_config_value_reaches_snakemake_verbatim(text):
    parsed = get_argument_parser().parse_args(
        cli.build_snakemake_arguments(["-C", f"target={text}"])
    )
    assert resolve_settings(parse_config(parsed.config))["target"] == text


def test_config_values_keep_their_schema_types():
    values = ["seed=3", "offline=true", "notice=null", "miss_cost=2.5", "flows={members: [5]}"]
    parsed = get_argument_parser().parse_args(cli.build_snakemake_arguments(["-C", *values]))
    settings = resolve_settings(parse_config(parsed.config))
    assert [settings[key] for key in ("seed", "offline", "notice")] == [3, True, None]
    assert (settings["miss_cost"], settings["flows"]["members"]) == (2.5, [5])


@pytest.mark.parametrize(
    ("line", "is_short"),
    [
        ("--config data=a.csv target=b", True),
        ("-c2 --forcerun study_fit --config model=m.npz", True),
        ("--configfile studies.yaml", True),
        ("--dry-run --config data=a.csv", False),
        ("--verbose --configfile studies.yaml", False),
        ("flows --configfile missing.yaml", False),
    ],
)
def test_short_log_is_selected_for_plain_study_runs_only(tmp_path, monkeypatch, line, is_short):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "studies.yaml").write_text("studies: {a: {data: a.csv}}")
    assert ("--logger" in cli.build_snakemake_arguments(line.split())) == is_short
