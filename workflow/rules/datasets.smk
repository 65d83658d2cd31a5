# Data sets, from their sources to prepared tables: unscaled, and with their missing values.

from neural_ensembles.datasets.catalog import DatasetCatalog

with exit_on_input_error():
    catalog = DatasetCatalog(config)
    if is_main_process():
        EXIT_NOTES.extend(catalog.fetch_missing())

FLOW_SETS = catalog.list_available("flows")
CLASSIFICATION_SETS = catalog.list_available("selection")
MISSING_SETS = catalog.missing
TABLE = "<results>/data/{dataset}.csv"
PROVENANCE = "<results>/data/{dataset}.json"


wildcard_constraints:
    dataset=make_constraint(config["datasets"]),
    first=r"\d+",
    last=r"\d+",
    method=make_constraint(PLUGINS.by_name),


# The digest pins every value, so neither the source nor the code is among the params.
rule preprocess_published_dataset:
    """Load a published data set, verify its digest and write it as a prepared table."""
    input:
        signature=sign_job("preprocess_published_dataset"),
    output:
        table=TABLE,
        provenance=PROVENANCE,
    log:
        "<results>/logs/data/{dataset}.log",
    wildcard_constraints:
        dataset=make_constraint(catalog.bundled),
    localrule: True
    conda:
        ENVIRONMENT
    params:
        digest=lambda wildcards: config["datasets"][wildcards.dataset]["digest"],
    script:
        "../scripts/download_dataset.py"


rule generate_dataset:
    """Generate a synthetic data set as a prepared table."""
    input:
        signature=sign_job("generate_dataset"),
    output:
        table=TABLE,
        provenance=PROVENANCE,
    log:
        "<results>/logs/data/{dataset}.log",
    wildcard_constraints:
        dataset=make_constraint(catalog.generated),
    localrule: True
    conda:
        ENVIRONMENT
    params:
        generate=lambda wildcards: config["datasets"][wildcards.dataset]["generate"],
        code=digest_script("generate_dataset.py"),
    script:
        "../scripts/generate_dataset.py"


rule preprocess_own_dataset:
    """Read a user's file and write it as a prepared table."""
    input:
        signature=sign_job("preprocess_own_dataset"),
    output:
        table=TABLE,
        provenance=PROVENANCE,
    log:
        "<results>/logs/data/{dataset}.log",
    wildcard_constraints:
        dataset=make_constraint(catalog.user_files),
    localrule: True
    conda:
        ENVIRONMENT
    params:
        entry=lambda wildcards: config["datasets"][wildcards.dataset],
        file=lambda wildcards: catalog.user_files[wildcards.dataset],
        code=digest_script("import_dataset.py"),
    script:
        "../scripts/import_dataset.py"
