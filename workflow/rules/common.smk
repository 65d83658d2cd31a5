# The validated settings, and the names that every other rule file uses.

import sys

from neural_ensembles.cli import check_repeated_options
from neural_ensembles.papers import plan
from neural_ensembles.pipeline import installation
from neural_ensembles.pipeline.digests import digest_script
from neural_ensembles.pipeline.job import is_main_process, print_at_exit
from neural_ensembles.pipeline.rule_helpers import (
    JobSigner,
    PluginMethods,
    exit_on_input_error,
    expand_batches,
    make_constraint,
    make_resources,
)
from neural_ensembles.pipeline.settings import resolve_settings, select_overrides
from neural_ensembles.studies.requests import resolve_studies

installation.make_interpreter_shell_safe()
installation.export_python_path()


configfile: installation.WORKFLOW_DIRECTORY / "schemas/standalone.yaml"


with exit_on_input_error():
    if is_main_process():
        check_repeated_options(sys.argv[1:])
    # A new mapping: the original may belong to a workflow that imports this one.
    config = resolve_settings(select_overrides(config))


pathvars:
    results=config["results"],


rule locate_results:
    """Expose the results directory as Snakemake resolves it, including a module's prefix."""
    output:
        touch("<results>/.anchor"),


config["results"] = Path(rules.locate_results.output[0]).parent.as_posix()

with exit_on_input_error():
    STUDIES = resolve_studies(config)
    PLUGINS = PluginMethods(config["methods"])

ENVIRONMENT = str(installation.PROJECT_ROOT / "environment.yml")

# Params. Snakemake would parse braces in a plain string as wildcards.
NOTICE = lambda wildcards: config["notice"]
SETTINGS = {key: config[key] for key in config if key not in ("mirror", "offline", "results")}

# Every rule that computes something has the input `signature=sign_job("its_name")`.
sign_job = JobSigner(rules, config).sign_job

# Printed at the end of the run, such as which data sets are missing.
EXIT_NOTES = []
if is_main_process():
    print_at_exit(Path(config["results"], "logs"), EXIT_NOTES)
