# The suite: both papers' methods on many real tables, to test whether their claims generalise.

from neural_ensembles.methods.registry import CLASSIFIERS

SUITE = config["suite"]
SUITE_INDEX = "datasets/suite.csv"
with exit_on_input_error():
    SUITE_SETS = {
        "classification": plan.select_suite_datasets(config, "classification", "classification"),
        "conditions": plan.select_suite_datasets(config, "conditions", "classification"),
        "regression": plan.select_suite_datasets(config, "regression", "regression"),
        "flows": catalog.list_available("suite.flows"),
        "own": catalog.regression,
    }
    ESTIMATOR_SETS = plan.select_suite_datasets(config, "estimators")
    plan.check_suite_flow_datasets(config)
EXIT_NOTES.extend(plan.describe_missing_packages())

SUITE_CLASSIFICATION_TRIALS = list_suite_files("trials.csv", "classification")
CONDITIONS_TRIALS = list_suite_files("trials.csv", "conditions")
NCL_SUITE_TRIALS = list_suite_files("trials.csv", "regression", "flows")
NCL_SUITE_CAPACITY = list_suite_files("capacity.csv", "regression", "flows")
# The user's tables are compared one by one, and affect no verdict.
OWN_REGRESSION_TRIALS = list_suite_files("trials.csv", "own")
ESTIMATOR_TRIALS = ["<results>/suite/estimators.csv"] if len(ESTIMATOR_SETS) > 1 else []

CLASSIFICATION_PART = "<results>/suite/classification/parts/{first}-{last}.csv"
CONDITIONS = SUITE["conditions"]
CONDITIONS_PART = "<results>/suite/conditions/parts/{first}-{last}.csv"
CONDITION_METHODS = dict.fromkeys(["bagging", *CONDITIONS["methods"]])
NCL_SUITE_PART = "<results>/suite/{suite}/parts/{first}-{last}"
NCL_SUITE_PARAMS = {
    "seed": config["seed"],
    "plan": plan.make_ncl_suite_plan(config),
    "datasets": lambda wildcards: get_batch(SUITE_SETS[wildcards.suite], wildcards),
    "repeats": lambda wildcards: SUITE[wildcards.suite]["repeats"],
    "most_rows": lambda wildcards: SUITE[wildcards.suite].get("most_rows"),
}


wildcard_constraints:
    suite=make_constraint(name for name in ("regression", "flows", "own") if SUITE_SETS[name]),


rule compare_csen_on_suite:
    """Score CSEN and the other built-in methods on a batch of the suite's tables."""
    input:
        signature=sign_job("compare_csen_on_suite"),
    output:
        CLASSIFICATION_PART,
    log:
        "<results>/logs/suite/classification/{first}-{last}.log",
    conda:
        ENVIRONMENT
    resources:
        **make_resources(mem_mb=800, minutes=30),
    params:
        seed=config["seed"],
        protocol=SELECTION["protocol"],
        datasets=lambda wildcards: get_batch(SUITE_SETS["classification"], wildcards),
        methods=plan.select_built_in_methods(SUITE["classification"]["methods"], config),
        repeats=SUITE["classification"]["repeats"],
        most_rows=SUITE["classification"]["most_rows"],
        code=digest_script("suite_classification.py", SUITE_INDEX),
    script:
        "../scripts/suite_classification.py"


use rule compare_csen_on_suite as compare_own_classifier_on_suite with:
    """Score one of the user's methods on a batch of the suite's classification tables."""
    input:
        signature=sign_job("compare_own_classifier_on_suite"),
    output:
        "<results>/suite/classification/parts/{method}/{first}-{last}.csv",
    log:
        "<results>/logs/suite/classification/{method}/{first}-{last}.log",
    params:
        **PLUGINS.params,


use rule gather_ncl_trials as gather_suite_selection_trials with:
    """Concatenate the suite's batches of classification tables."""
    input:
        trials=PLUGINS.add_plugin_parts(expand_suite_batches(CLASSIFICATION_PART, "classification")),
        signature=sign_job("gather_suite_selection_trials"),
    output:
        trials="<results>/suite/classification/trials.csv",
    log:
        "<results>/logs/suite/classification/gather.log",
    localrule: True


rule compare_selection_conditions:
    """Score selection against the whole pool under each condition, on a batch of tables."""
    input:
        signature=sign_job("compare_selection_conditions"),
    output:
        CONDITIONS_PART,
    log:
        "<results>/logs/suite/conditions/{first}-{last}.log",
    conda:
        ENVIRONMENT
    resources:
        **make_resources(mem_mb=800, minutes=30),
    params:
        seed=config["seed"],
        protocol=SELECTION["protocol"],
        datasets=lambda wildcards: get_batch(SUITE_SETS["conditions"], wildcards),
        methods=[CLASSIFIERS[name] for name in CONDITION_METHODS if name in CLASSIFIERS],
        levels=CONDITIONS["levels"],
        repeats=CONDITIONS["repeats"],
        least_test_rows=CONDITIONS["least_test_rows"],
        most_rows=CONDITIONS["most_rows"],
        code=digest_script("suite_conditions.py", SUITE_INDEX),
    script:
        "../scripts/suite_conditions.py"


use rule compare_selection_conditions as compare_own_selection_conditions with:
    """Score one of the user's selection functions under each condition."""
    input:
        signature=sign_job("compare_own_selection_conditions"),
    output:
        "<results>/suite/conditions/parts/{method}/{first}-{last}.csv",
    log:
        "<results>/logs/suite/conditions/{method}/{first}-{last}.log",
    params:
        **PLUGINS.params,


use rule gather_ncl_trials as gather_condition_trials with:
    """Concatenate the conditions' batches of tables."""
    input:
        trials=PLUGINS.add_plugin_parts(expand_suite_batches(CONDITIONS_PART, "conditions")),
        signature=sign_job("gather_condition_trials"),
    output:
        trials="<results>/suite/conditions/trials.csv",
    log:
        "<results>/logs/suite/conditions/gather.log",
    localrule: True


rule train_ncl_on_suite:
    """Train NCL ensembles on a batch of the suite's regression or flow tables."""
    input:
        list_prepared_tables,
        signature=sign_job("train_ncl_on_suite"),
    output:
        trials=f"{NCL_SUITE_PART}-trials.csv",
        capacity=f"{NCL_SUITE_PART}-capacity.csv",
    log:
        "<results>/logs/suite/{suite}/{first}-{last}.log",
    conda:
        ENVIRONMENT
    resources:
        **make_resources(mem_mb=1000, minutes=30 if SUITE["ncl"]["most_updates"] else 720),
    params:
        **NCL_SUITE_PARAMS,
        code=digest_script("suite_ncl.py", SUITE_INDEX),
    script:
        "../scripts/suite_ncl.py"


rule compare_own_regressor_on_suite:
    """Score one of the user's regressors on the same tables."""
    input:
        list_prepared_tables,
        signature=sign_job("compare_own_regressor_on_suite"),
    output:
        "<results>/suite/{suite}/parts/{method}/{first}-{last}-trials.csv",
    log:
        "<results>/logs/suite/{suite}/{method}/{first}-{last}.log",
    conda:
        ENVIRONMENT
    resources:
        **make_resources(mem_mb=1000, minutes=30),
    params:
        **PLUGINS.params,
        **NCL_SUITE_PARAMS,
        code=digest_script("suite_own_regressor.py", SUITE_INDEX),
    script:
        "../scripts/suite_own_regressor.py"


use rule gather_ncl_trials as gather_suite_ncl_trials with:
    """Concatenate the suite's batches of regression or flow tables."""
    input:
        trials=lambda wildcards: PLUGINS.add_plugin_parts(list_ncl_parts(wildcards, "trials")),
        capacity=lambda wildcards: list_ncl_parts(wildcards, "capacity"),
        signature=sign_job("gather_suite_ncl_trials"),
    output:
        trials="<results>/suite/{suite}/trials.csv",
        capacity="<results>/suite/{suite}/capacity.csv",
    log:
        "<results>/logs/suite/{suite}/gather.log",
    localrule: True


rule compare_estimator_lambdas:
    """Fit the NCL estimators at their default λ and at 0, from several seeds."""
    input:
        signature=sign_job("compare_estimator_lambdas"),
    output:
        "<results>/suite/estimators.csv",
    log:
        "<results>/logs/suite/estimators.log",
    conda:
        ENVIRONMENT
    resources:
        **make_resources(mem_mb=1000, minutes=60),
    params:
        seed=config["seed"],
        datasets=ESTIMATOR_SETS,
        seed_count=SUITE["estimators"]["seeds"],
        code=digest_script("suite_estimators.py", SUITE_INDEX),
    script:
        "../scripts/suite_estimators.py"
