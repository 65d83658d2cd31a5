"""The `neural-ensembles` command: run Snakemake on the packaged workflow."""

import argparse
import atexit
import filecmp
import gc
import os
import re
import runpy
import shlex
import shutil
import sys
from contextlib import suppress
from importlib.metadata import version
from itertools import chain
from pathlib import Path

import yaml

from neural_ensembles.pipeline.installation import (
    CONFIG_DIRECTORY,
    DEFAULT_CONFIG_FILES,
    PROJECT_ROOT,
    WORKFLOW_DIRECTORY,
)

HELP = """\
usage: neural-ensembles [TARGET ...] [SNAKEMAKE OPTION ...] [--config KEY=VALUE ...]
       neural-ensembles init

Runs the workflow in the working directory, by default on all cores.
Every argument goes to Snakemake; `snakemake --help` lists its options.

  neural-ensembles                        build everything, under results/
  neural-ensembles flows --cores 2        build one target; --list-target-rules names them all
  neural-ensembles --config data=houses.csv target=price
                                          study a table; --verbose shows Snakemake's full log
  neural-ensembles --dry-run              show what would run
  neural-ensembles --config offline=true  disable network access
  neural-ensembles init                   copy the config files and profiles here, for editing
  neural-ensembles --configfile config/quick.yaml
                                          after init, run everything on a small budget
  neural-ensembles --profile workflow/profiles/slurm
                                          after init, run on a Slurm cluster

After an interruption, the same command finishes the run. After a kill, first run it with --unlock.
Targets go before --config and --configfile. config/README.md describes every setting.
"""
# With any of these options, the user or a profile sets the number of cores.
CORES_OPTION = re.compile(r"-\w*[cje](\d*|all)$|--(cores|jobs|executor|(workflow-)?profile)(=|$)")
# With any other option, such as --dry-run or --verbose, a study shows Snakemake's full log.
SHORT_LOG_OPTION = re.compile(
    r"-c(\d*|all)$|-[dfFkRU]$|--(cores|directory|force|forceall|forcerun|keep-going|until)(=|$)"
)
GC_THRESHOLD = 1_000_000  # allocations between collections; the imports leave no garbage to find


def main() -> None:
    match sys.argv[1:]:
        case ["-h" | "--help"]:
            print(HELP, end="")
        case ["--version"]:
            print(version("neural-ensembles"))
        case ["init"]:
            copy_config_files()
        case arguments:
            run_snakemake(build_snakemake_arguments(arguments))


def copy_config_files() -> None:
    """Copy the config files and profiles to the working directory, without overwriting any."""
    for directory in (CONFIG_DIRECTORY, WORKFLOW_DIRECTORY / "profiles"):
        for source in sorted(filter(Path.is_file, directory.rglob("*"))):
            if (destination := source.relative_to(PROJECT_ROOT)).exists():
                print(f"kept  {destination}")
            else:
                destination.parent.mkdir(parents=True, exist_ok=True)
                shutil.copy(source, destination)
                print(f"wrote {destination}")


def run_snakemake(arguments: list[str]) -> None:
    """Run `python -m snakemake` in this process, with fewer passes of the garbage collector."""
    gc.set_threshold(GC_THRESHOLD)
    atexit.register(gc.freeze)
    sys.argv[1:] = arguments
    runpy.run_module("snakemake", run_name="__main__", alter_sys=True)


def build_snakemake_arguments(arguments: list[str]) -> list[str]:
    """Add the default options, and merge repeated `--config` and `--configfile` options."""
    added = ["--snakefile", str(WORKFLOW_DIRECTORY / "Snakefile")]
    if not (any(map(CORES_OPTION.match, arguments)) or "SNAKEMAKE_PROFILE" in os.environ):
        added.append("--cores=all")
    options, remaining = _parse_config_options(arguments)
    if config_files := [*_find_edited_defaults(), *chain(*options.configfile)]:
        added += ["--configfile", *config_files]
    if settings := [*chain(*options.config)]:
        added += ["--config", *map(_quote_setting, settings)]
    is_plain_run = all(SHORT_LOG_OPTION.match(item) for item in remaining if item.startswith("-"))
    if is_plain_run and _has_study(config_files, settings):
        added += ["--logger", "neural-ensembles"]
    # A job can outlive a killed Snakemake, which then refuses to run without this option.
    return [*added, "--rerun-incomplete", *remaining]


def check_repeated_options(arguments: list[str]) -> None:
    """Reject a repeated option under plain `snakemake`, which silently keeps only the last."""
    options, _ = _parse_config_options(arguments)
    for option, groups in vars(options).items():
        if len(groups) > 1:
            raise ValueError(
                f"--{option} is given {len(groups)} times, and Snakemake uses only the last. "
                f"Give it once: --{option} {shlex.join(chain(*groups))}"
            )


def _parse_config_options(arguments: list[str]) -> tuple[argparse.Namespace, list[str]]:
    parser = argparse.ArgumentParser("neural-ensembles", add_help=False, allow_abbrev=False)
    parser.add_argument("--configfile", "--configfiles", nargs="+", action="append", default=[])
    parser.add_argument("--config", "-C", nargs="*", action="append", default=[])
    return parser.parse_known_args(arguments)


def _find_edited_defaults() -> list[str]:
    """Return the default config files, as copied by `init`, that the user has edited."""
    copies = filter(Path.is_file, (Path("config", name) for name in DEFAULT_CONFIG_FILES))
    return [str(path) for path in copies if not filecmp.cmp(path, CONFIG_DIRECTORY / path.name)]


def _quote_setting(setting: str) -> str:
    """Quote the value of KEY=VALUE as YAML, or Snakemake would cut it at `#` and read 1.10 as 1.1.

    The schema later restores each value's type. A list, a mapping or quoted text is unchanged.
    """
    key, _, value = setting.partition("=")
    if not value or value[0] in "[{'\"":
        return setting
    # Snakemake strips quotes from both ends of a value, so spaces surround them.
    if re.search(r"""['"\\]""", value):
        return f"{key}= '{value.replace("'", "''")}' "
    return f'{key}= "{value}" '


def _has_study(config_files: list[str], settings: list[str]) -> bool:
    config: dict[str, object] = {}
    for path in config_files:
        with suppress(OSError, ValueError, TypeError, yaml.YAMLError):  # Snakemake reports these.
            config |= yaml.safe_load(Path(path).read_bytes())
    config |= dict(setting.partition("=")[::2] for setting in settings)
    return any(config.get(key) for key in ("data", "model", "studies"))


if __name__ == "__main__":
    main()
