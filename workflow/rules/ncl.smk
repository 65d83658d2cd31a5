# The first paper: negative correlation learning on flows, with λ fixed and evolved.

from neural_ensembles.pipeline.rule_helpers import compute_thread_count

FLOWS = config["flows"]
FLOW_TRIALS = "<results>/flows/{dataset}/trials.csv"
FLOW_TRACES = "<results>/flows/{dataset}/generations.csv"
FLOW_PART = "<results>/flows/{dataset}/parts/{members}x{hidden}"
ARCHITECTURES = {"members": FLOWS["members"], "hidden": FLOWS["hidden"]}

# Only the paper's own data set can test its claims.
FIRST_PAPER_SETS = [name for name in FLOW_SETS if name == plan.PAPER_FLOW_DATASET]
FLOW_SPLITS = "<results>/flows/{dataset}/splits.csv"
FLOW_SPLITS_PART = "<results>/flows/{dataset}/parts/splits-{first}-{last}.csv"
SPLIT_BATCHES = config["claims"]["flows"]["splits"], config["claims"]["flows"]["splits_per_job"]
with exit_on_input_error():
    FLOW_PLAN = plan.make_flow_plan(config)

FITTED = FLOWS["fitted"]
FITTED_SETS = FIRST_PAPER_SETS if FITTED["seeds"] else []
FITTED_TRIALS = "<results>/flows/{dataset}/fitted-trials.csv"
FITTED_TRACES = "<results>/flows/{dataset}/fitted-generations.csv"
FITTED_PART = "<results>/flows/{dataset}/parts/fitted-{first}-{last}"
FITTED_BATCHES = expand_batches(FITTED_PART, FITTED["seeds"], FITTED["seeds_per_job"])


wildcard_constraints:
    members=r"\d+",
    hidden=r"\d+",


rule train_ncl_fixed_lambda:
    """Train one architecture's NCL ensembles with each fixed λ (Tables 1 to 6)."""
    input:
        TABLE,
        signature=sign_job("train_ncl_fixed_lambda"),
    output:
        f"{FLOW_PART}-fixed.csv",
    log:
        "<results>/logs/flows/{dataset}/{members}x{hidden}-fixed.log",
    conda:
        ENVIRONMENT
    threads: compute_thread_count(FLOWS["trials"])
    resources:
        **make_resources(mem_mb=600, minutes=10),
    params:
        seed=config["seed"],
        logs=FLOWS["logs"],
        training=FLOWS["training"],
        trials=FLOWS["trials"],
        lams=FLOWS["lams"],
        code=digest_script("flows_fixed.py"),
    script:
        "../scripts/flows_fixed.py"


rule evolve_lambda_ifep:
    """Evolve one architecture's λ by IFEP, then train with the best value (Tables 7 and 8)."""
    input:
        TABLE,
        signature=sign_job("evolve_lambda_ifep"),
    output:
        trials=f"{FLOW_PART}-evolved.csv",
        trace=f"{FLOW_PART}-generations.csv",
    log:
        "<results>/logs/flows/{dataset}/{members}x{hidden}-evolved.log",
    conda:
        ENVIRONMENT
    threads: compute_thread_count(FLOWS["trials"])
    resources:
        **make_resources(mem_mb=600, minutes=20),
    params:
        seed=config["seed"],
        logs=FLOWS["logs"],
        training=FLOWS["training"],
        trials=FLOWS["trials"],
        evolution=FLOWS["evolution"],
        code=digest_script("flows_evolved.py"),
    script:
        "../scripts/flows_evolved.py"


rule gather_ncl_trials:
    """Concatenate the trials and IFEP generations of all architectures."""
    input:
        trials=expand(
            [f"{FLOW_PART}-fixed.csv", f"{FLOW_PART}-evolved.csv"],
            **ARCHITECTURES,
            allow_missing=True,
        ),
        traces=expand(f"{FLOW_PART}-generations.csv", **ARCHITECTURES, allow_missing=True),
        signature=sign_job("gather_ncl_trials"),
    output:
        trials=FLOW_TRIALS,
        traces=FLOW_TRACES,
    log:
        "<results>/logs/flows/{dataset}/gather.log",
    localrule: True
    conda:
        ENVIRONMENT
    params:
        code=digest_script("gather.py"),
    script:
        "../scripts/gather.py"


rule train_ncl_on_splits:
    """Train NCL ensembles and their baselines on a batch of a flow table's splits."""
    input:
        TABLE,
        signature=sign_job("train_ncl_on_splits"),
    output:
        FLOW_SPLITS_PART,
    log:
        "<results>/logs/flows/{dataset}/splits-{first}-{last}.log",
    conda:
        ENVIRONMENT
    resources:
        **make_resources(mem_mb=600, minutes=30),
    params:
        seed=config["seed"],
        plan=FLOW_PLAN,
        code=digest_script("flows_splits.py"),
    script:
        "../scripts/flows_splits.py"


use rule gather_ncl_trials as gather_split_trials with:
    """Concatenate a flow table's batches of splits."""
    input:
        trials=expand_batches(FLOW_SPLITS_PART, *SPLIT_BATCHES),
        signature=sign_job("gather_split_trials"),
    output:
        trials=FLOW_SPLITS,
    log:
        "<results>/logs/flows/{dataset}/splits-gather.log",
    localrule: True


rule train_ncl_fitted_reading:
    """Rerun the first paper's experiment under the reading fitted to its tables."""
    input:
        TABLE,
        signature=sign_job("train_ncl_fitted_reading"),
    output:
        trials=f"{FITTED_PART}-trials.csv",
        traces=f"{FITTED_PART}-generations.csv",
    log:
        "<results>/logs/flows/{dataset}/fitted-{first}-{last}.log",
    conda:
        ENVIRONMENT
    resources:
        **make_resources(mem_mb=600, minutes=30),
    params:
        seed=config["seed"],
        logs=FLOWS["logs"],
        members=FLOWS["members"],
        hidden=FLOWS["hidden"],
        lams=FLOWS["lams"],
        trials=FLOWS["trials"],
        training=FLOWS["training"],
        evolution=FLOWS["evolution"],
        reading=FITTED["reading"],
        code=digest_script("flows_fitted.py"),
    script:
        "../scripts/flows_fitted.py"


use rule gather_ncl_trials as gather_fitted_trials with:
    """Concatenate the fitted reading's batches of seeds."""
    input:
        trials=[f"{batch}-trials.csv" for batch in FITTED_BATCHES],
        traces=[f"{batch}-generations.csv" for batch in FITTED_BATCHES],
        signature=sign_job("gather_fitted_trials"),
    output:
        trials=FITTED_TRIALS,
        traces=FITTED_TRACES,
    log:
        "<results>/logs/flows/{dataset}/fitted-gather.log",
    localrule: True
