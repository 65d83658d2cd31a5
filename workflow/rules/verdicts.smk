# Verdicts on the papers' claims, and their one-at-a-time sensitivity analysis on a small budget.

CLAIMS = "<results>/claims.csv"
TIMING_CLAIMS = "<results>/timing_claims.csv"
COMPARISONS = "<results>/comparisons.csv"
SENSITIVITY = "<results>/sensitivity.csv"

with exit_on_input_error():
    VARIATIONS = {name: plan.resolve_variations(config, name) for name in ("flows", "selection")}
VARIED_SELECTION = {name: varied["selection"] for name, varied in VARIATIONS["selection"].items()}
VARIED_FLOWS_PART = "<results>/sensitivity/flows/{variation}/{dataset}-{first}-{last}.csv"
VARIED_SELECTION_PART = "<results>/sensitivity/selection/{variation}/{first}-{last}.csv"


wildcard_constraints:
    variation=r"\w+",


rule judge_claims:
    """Give a verdict on each claim of the two papers."""
    input:
        austria=expand(FLOW_SPLITS, dataset=FIRST_PAPER_SETS),
        errors=expand(SELECTION_TRIALS, dataset=SECOND_PAPER_SETS),
        stability=STABILITY_TRIALS,
        classification=SUITE_CLASSIFICATION_TRIALS,
        ncl=NCL_SUITE_TRIALS,
        capacity=NCL_SUITE_CAPACITY,
        sensitivity=[SENSITIVITY],
        signature=sign_job("judge_claims"),
    output:
        CLAIMS,
    log:
        "<results>/logs/claims.log",
    localrule: True
    conda:
        ENVIRONMENT
    params:
        analysis_config=plan.make_analysis_config(config),
        code=digest_script("judge_claims.py"),
    script:
        "../scripts/judge_claims.py"


rule judge_build_time:
    """Give a verdict on the second paper's claim of a shorter build time."""
    input:
        times=expand(SELECTION_TIMES, dataset=SECOND_PAPER_SETS),
        signature=sign_job("judge_build_time"),
    output:
        TIMING_CLAIMS,
    log:
        "<results>/logs/timing_claims.log",
    localrule: True
    conda:
        ENVIRONMENT
    params:
        analysis_config=plan.make_analysis_config(config),
        code=digest_script("judge_build_time.py"),
    script:
        "../scripts/judge_build_time.py"


rule compare_methods:
    """Compute paired differences between methods, beyond the papers' claims."""
    input:
        flows=expand(FLOW_SPLITS, dataset=FLOW_SETS),
        selection=expand(SELECTION_TRIALS, dataset=CLASSIFICATION_SETS),
        regression=OWN_REGRESSION_TRIALS,
        signature=sign_job("compare_methods"),
    output:
        COMPARISONS,
    log:
        "<results>/logs/comparisons.log",
    localrule: True
    conda:
        ENVIRONMENT
    params:
        analysis_config=plan.make_analysis_config(config),
        reference=config["reference"],
        code=digest_script("compare_methods.py"),
    script:
        "../scripts/compare_methods.py"


use rule train_ncl_on_splits as train_ncl_variation with:
    """Rerun the first paper's trials under one variation of the settings."""
    input:
        TABLE,
        signature=sign_job("train_ncl_variation"),
    output:
        VARIED_FLOWS_PART,
    log:
        "<results>/logs/sensitivity/flows/{variation}/{dataset}-{first}-{last}.log",
    params:
        plan=lambda wildcards: plan.make_flow_plan(VARIATIONS["flows"][wildcards.variation]),


use rule measure_selection_stability as compare_selection_variation with:
    """Rerun the second paper's trials under one variation of the settings."""
    input:
        tables=lambda wildcards: expand(TABLE, dataset=list_variation_datasets(wildcards.variation)),
        trials=list_reusable_trials,
        signature=sign_job("compare_selection_variation"),
    output:
        VARIED_SELECTION_PART,
    log:
        "<results>/logs/sensitivity/selection/{variation}/{first}-{last}.log",
    params:
        protocol=lambda wildcards: VARIED_SELECTION[wildcards.variation]["protocol"],
        methods=lambda wildcards: VARIED_SELECTION[wildcards.variation]["methods"],
        fixed_split=None,


rule judge_sensitivity:
    """Compare the verdicts under each variation with the baseline's."""
    input:
        flows=list(list_flow_variation_parts()),
        selection=list(list_selection_variation_parts()),
        signature=sign_job("judge_sensitivity"),
    output:
        SENSITIVITY,
    log:
        "<results>/logs/sensitivity.log",
    localrule: True
    conda:
        ENVIRONMENT
    params:
        analysis_configs=[
            [
                section,
                name,
                plan.get_trial_source(group, name),
                plan.make_analysis_config(settings),
            ]
            for section, group in VARIATIONS.items()
            for name, settings in group.items()
        ],
        variations=config["sensitivity"]["variations"],
        code=digest_script("judge_sensitivity.py"),
    script:
        "../scripts/judge_sensitivity.py"
