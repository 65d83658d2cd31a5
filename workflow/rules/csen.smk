# The second paper: CSEN and its baselines, on each classification set and on network traffic.

from neural_ensembles.methods.registry import TRAFFIC_METHODS

SELECTION = config["selection"]
SELECTION_TRIALS = "<results>/selection/{dataset}/trials.csv"
SELECTION_TIMES = "<results>/selection/{dataset}/times.csv"
SELECTION_PART = "<results>/selection/{dataset}/parts/{first}-{last}"
SELECTION_PLUGIN_PART = "<results>/selection/{dataset}/parts/{method}/{first}-{last}"
SELECTION_BATCHES = expand_batches(
    SELECTION_PART, SELECTION["repeats"], SELECTION["repeats_per_job"]
)

# Only the paper's own real data sets can test its claims.
UNPUBLISHED_SETS = [*catalog.user_files, *plan.SYNTHETIC_DATASETS]
SECOND_PAPER_SETS = [name for name in CLASSIFICATION_SETS if name not in UNPUBLISHED_SETS]
STABILITY = config["claims"]["stability"]
STABILITY_PART = "<results>/stability/{first}-{last}.csv"
STABILITY_METHODS = plan.select_stability_methods(config)
STABILITY_TRIALS = ["<results>/stability.csv"] if SECOND_PAPER_SETS and STABILITY_METHODS else []

TRAFFIC = config["traffic"]
TRAFFIC_SETS = catalog.list_available("traffic")
TRAFFIC_FILE = "<results>/traffic/{dataset}/trials.csv"
TRAFFIC_PART = "<results>/traffic/{dataset}/parts/{split}-{repeat}.csv"
TRAFFIC_TRIALS = expand(TRAFFIC_FILE, dataset=TRAFFIC_SETS)
TRAFFIC_SPLITS = {"split": ["connections", "random"], "repeat": range(TRAFFIC["repeats"])}


wildcard_constraints:
    split="connections|random",
    repeat=r"\d+",


rule compare_csen_selection:
    """Score CSEN and the other built-in methods on a batch of a data set's splits."""
    input:
        TABLE,
        signature=sign_job("compare_csen_selection"),
    output:
        trials=f"{SELECTION_PART}-errors.csv",
        times=f"{SELECTION_PART}-times.csv",
    log:
        "<results>/logs/selection/{dataset}/{first}-{last}.log",
    conda:
        ENVIRONMENT
    resources:
        **make_resources(mem_mb=600, minutes=20),
    params:
        seed=config["seed"],
        protocol=SELECTION["protocol"],
        methods=plan.select_built_in_methods(SELECTION["methods"], config),
        control_repeats=SELECTION["control_repeats"],
        code=digest_script("selection_compare.py"),
    script:
        "../scripts/selection_compare.py"


use rule compare_csen_selection as selection_own with:
    """Score one of the user's methods on the same splits."""
    input:
        TABLE,
        signature=sign_job("selection_own"),
    output:
        trials=f"{SELECTION_PLUGIN_PART}-errors.csv",
        times=f"{SELECTION_PLUGIN_PART}-times.csv",
    log:
        "<results>/logs/selection/{dataset}/{method}/{first}-{last}.log",
    params:
        **PLUGINS.params,


use rule gather_ncl_trials as gather_selection_trials with:
    """Concatenate a data set's selection trials and timings."""
    input:
        trials=[f"{batch}-errors.csv" for batch in PLUGINS.add_plugin_parts(SELECTION_BATCHES)],
        times=[f"{batch}-times.csv" for batch in PLUGINS.add_plugin_parts(SELECTION_BATCHES)],
        signature=sign_job("gather_selection_trials"),
    output:
        trials=SELECTION_TRIALS,
        times=SELECTION_TIMES,
    log:
        "<results>/logs/selection/{dataset}/gather.log",
    localrule: True


rule measure_selection_stability:
    """Score the selection methods on one fixed split, with a batch of seeds."""
    input:
        tables=expand(TABLE, dataset=SECOND_PAPER_SETS),
        trials=[],
        signature=sign_job("measure_selection_stability"),
    output:
        STABILITY_PART,
    log:
        "<results>/logs/stability/{first}-{last}.log",
    conda:
        ENVIRONMENT
    resources:
        **make_resources(mem_mb=600, minutes=20),
    params:
        seed=config["seed"],
        protocol=SELECTION["protocol"],
        methods=STABILITY_METHODS,
        fixed_split=0,
        code=digest_script("selection_across_sets.py"),
    script:
        "../scripts/selection_across_sets.py"


use rule gather_ncl_trials as gather_stability_trials with:
    """Concatenate the batches of seeds."""
    input:
        trials=expand_batches(STABILITY_PART, STABILITY["seeds"], STABILITY["seeds_per_job"]),
        signature=sign_job("gather_stability_trials"),
    output:
        trials="<results>/stability.csv",
    log:
        "<results>/logs/stability/gather.log",
    localrule: True


rule compare_csen_on_traffic:
    """Score CSEN and the other built-in methods on one split of the network traffic."""
    input:
        TABLE,
        signature=sign_job("compare_csen_on_traffic"),
    output:
        TRAFFIC_PART,
    log:
        "<results>/logs/traffic/{dataset}/{split}-{repeat}.log",
    conda:
        ENVIRONMENT
    resources:
        **make_resources(mem_mb=800, minutes=30),
    params:
        seed=config["seed"],
        protocol=SELECTION["protocol"],
        methods=plan.select_built_in_methods(TRAFFIC["methods"], config, TRAFFIC_METHODS),
        folds=TRAFFIC["folds"],
        most_rows=TRAFFIC["most_rows"],
        code=digest_script("traffic_compare.py"),
    script:
        "../scripts/traffic_compare.py"


use rule compare_csen_on_traffic as compare_own_method_on_traffic with:
    """Score one of the user's methods on the same split."""
    input:
        TABLE,
        signature=sign_job("compare_own_method_on_traffic"),
    output:
        "<results>/traffic/{dataset}/parts/{method}/{split}-{repeat}.csv",
    log:
        "<results>/logs/traffic/{dataset}/{method}/{split}-{repeat}.log",
    params:
        **PLUGINS.params,


use rule gather_ncl_trials as gather_traffic_trials with:
    """Concatenate the network traffic's splits."""
    input:
        trials=PLUGINS.add_plugin_parts(expand(TRAFFIC_PART, **TRAFFIC_SPLITS, allow_missing=True)),
        signature=sign_job("gather_traffic_trials"),
    output:
        trials=TRAFFIC_FILE,
    log:
        "<results>/logs/traffic/{dataset}/gather.log",
    localrule: True
