# Experiments that the papers propose as future work.

EXTENSIONS = config["extensions"]
with exit_on_input_error():
    EXTENDED_FLOW_SETS = plan.select_extension_datasets(config, FLOW_SETS)
    EXTENDED_CLASSIFICATION_SETS = plan.select_extension_datasets(config, CLASSIFICATION_SETS)
FLOW_EXTENSIONS = {
    name: f"<results>/extensions/{name}/{{dataset}}.csv" for name in ("regions", "lams")
}
POOL_EXTENSIONS = {
    name: f"<results>/extensions/{name}/{{dataset}}.csv"
    for name in ("thresholds", "classifiers", "members")
}
FILLED = "<results>/extensions/filled/{dataset}.csv"
FLOW_EXTENSION_TRIALS = expand([*FLOW_EXTENSIONS.values()], dataset=EXTENDED_FLOW_SETS)
POOL_EXTENSION_TRIALS = expand([*POOL_EXTENSIONS.values()], dataset=EXTENDED_CLASSIFICATION_SETS)
EXTENSION_TRIALS = FLOW_EXTENSION_TRIALS + POOL_EXTENSION_TRIALS


rule extend_flow_models:
    """Compare the region-aware flow model and the new λ strategies on one flow table."""
    input:
        TABLE,
        signature=sign_job("extend_flow_models"),
    output:
        **FLOW_EXTENSIONS,
    log:
        "<results>/logs/extensions/{dataset}-flows.log",
    conda:
        ENVIRONMENT
    resources:
        **make_resources(mem_mb=600, minutes=60),
    params:
        seed=config["seed"],
        regions=EXTENSIONS["regions"],
        lams=EXTENSIONS["lams"],
        logs=FLOWS["logs"],
        training=FLOWS["training"],
        code=digest_script("extensions_flows.py"),
    script:
        "../scripts/extensions_flows.py"


rule extend_selection_pools:
    """Compare CSEN's thresholds, NCL classifiers and selection from NCL's pool."""
    input:
        TABLE,
        signature=sign_job("extend_selection_pools"),
    output:
        **POOL_EXTENSIONS,
    log:
        "<results>/logs/extensions/{dataset}-pools.log",
    conda:
        ENVIRONMENT
    resources:
        **make_resources(mem_mb=600, minutes=20),
    params:
        seed=config["seed"],
        protocol=SELECTION["protocol"],
        repeats=min(SELECTION["repeats"], EXTENSIONS["pool_splits"]),
        ncl=EXTENSIONS["ncl"],
        thresholds=EXTENSIONS["thresholds"],
        peer_splits=EXTENSIONS["peer_splits"],
        code=digest_script("extensions_pools.py"),
    script:
        "../scripts/extensions_pools.py"


rule fill_own_flows:
    """Estimate the missing flows of a user's flow table."""
    input:
        signature=sign_job("fill_own_flows"),
    output:
        FILLED,
    log:
        "<results>/logs/extensions/{dataset}-fill.log",
    wildcard_constraints:
        dataset=make_constraint(catalog.user_files),
    conda:
        ENVIRONMENT
    resources:
        **make_resources(mem_mb=2000, minutes=20),
    params:
        seed=config["seed"],
        entry=lambda wildcards: config["datasets"][wildcards.dataset],
        model=EXTENSIONS["regions"]["model"],
        file=lambda wildcards: catalog.user_files[wildcards.dataset],
        code=digest_script("extensions_fill.py"),
    script:
        "../scripts/extensions_fill.py"
