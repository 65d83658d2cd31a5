# The functions of the other rule files. They read those files' constants when they are called.

from neural_ensembles.pipeline.rule_helpers import get_batch


def get_final_outputs():
    """Return the files that the default target builds, in the groups that a run prints last."""
    if STUDIES:
        trained = [name for name, request in STUDIES.items() if request.is_training]
        predicted = [name for name, request in STUDIES.items() if request.predict]
        scenarios = [name for name, request in STUDIES.items() if "scenario" in request.files]
        exported = [name for name, request in STUDIES.items() if request.options.get("onnx")]
        return {
            "summaries": list_study_files("summary.txt", trained)
            + list_study_files("predictions.txt", predicted, TABULAR_STUDIES),
            "report": list_study_files("report.html", trained),
            "leaderboard": list_study_files("leaderboard.csv", trained, TABULAR_STUDIES),
            "filled_table": list_study_files("filled.csv", trained, FLOW_STUDIES),
            "scenario": list_study_files("scenario.csv", scenarios),
            "model": list_study_files("model.npz", trained),
            "ONNX": list_study_files("model.onnx", exported),
            "predictions": list_study_files("predictions.csv", predicted),
        }
    user_flow_sets = [name for name in EXTENDED_FLOW_SETS if name in catalog.user_files]
    return {
        "data_sets": expand([TABLE, PROVENANCE], dataset=FLOW_SETS + CLASSIFICATION_SETS),
        "NCL_trials": expand([FLOW_TRIALS, FLOW_TRACES], dataset=FLOW_SETS),
        "selection_trials": expand(
            [SELECTION_TRIALS, SELECTION_TIMES], dataset=CLASSIFICATION_SETS
        ),
        "suite_trials": [
            *SUITE_CLASSIFICATION_TRIALS,
            *CONDITIONS_TRIALS,
            *NCL_SUITE_TRIALS,
            *NCL_SUITE_CAPACITY,
            *OWN_REGRESSION_TRIALS,
            *ESTIMATOR_TRIALS,
        ],
        "traffic_trials": TRAFFIC_TRIALS,
        "extension_trials": EXTENSION_TRIALS,
        "filled_flow_tables": expand(FILLED, dataset=user_flow_sets),
        "verdicts": [CLAIMS, TIMING_CLAIMS],
        "comparisons": [COMPARISONS],
        "sensitivity": [SENSITIVITY],
        "tables": report_registry.list_files("tables"),
        "figures": report_registry.list_files("figures"),
        "report": [REPORT],
    }


def list_study_files(file_name, study_names, among=STUDIES):
    """Return the path of one file in each of these studies that is also in `among`."""
    return [f"<results>/studies/{name}/{file_name}" for name in study_names if name in among]


def get_scenario_file(wildcards):
    return STUDIES[wildcards.flow_study].files.get("scenario")


def get_stage_outputs(*group_names, part=None):
    """Return these groups of the final outputs, with the tables and figures of a report part."""
    groups = {name: get_final_outputs()[name] for name in group_names}
    if part:
        groups |= {kind: report_registry.list_files(kind, part) for kind in ("tables", "figures")}
    return groups


def list_suite_files(file_name, *suites):
    """Return the path of one file in each of `suites` that has tables in this run."""
    return [f"<results>/suite/{suite}/{file_name}" for suite in suites if SUITE_SETS[suite]]


def expand_suite_batches(pattern, suite):
    pattern = pattern.replace("{suite}", suite)
    return expand_batches(pattern, len(SUITE_SETS[suite]), SUITE[suite]["tables_per_job"])


def list_ncl_parts(wildcards, kind):
    return expand_suite_batches(f"{NCL_SUITE_PART}-{kind}.csv", wildcards.suite)


def list_prepared_tables(wildcards):
    """Return a batch's input files. The suite's regression tables are loaded from packages."""
    names = get_batch(SUITE_SETS[wildcards.suite], wildcards)
    return [] if wildcards.suite == "regression" else expand(TABLE, dataset=names)


def list_variation_datasets(variation):
    return [name for name in SECOND_PAPER_SETS if name in VARIED_SELECTION[variation]["datasets"]]


def list_reusable_trials(wildcards):
    """Return the main trials of a variation's data sets, if they contain all its trials."""
    can_reuse = plan.can_reuse_selection_trials(config, VARIED_SELECTION[wildcards.variation])
    datasets = list_variation_datasets(wildcards.variation) if can_reuse else []
    return expand([f"{batch}-errors.csv" for batch in SELECTION_BATCHES], dataset=datasets)


def list_flow_variation_parts():
    for name in plan.select_trained_variations(VARIATIONS["flows"]):
        flows = VARIATIONS["flows"][name]["claims"]["flows"]
        parts = expand_batches(VARIED_FLOWS_PART, flows["splits"], flows["splits_per_job"])
        yield from expand(parts, variation=name, dataset=FIRST_PAPER_SETS)


def list_selection_variation_parts():
    trained = plan.select_trained_variations(VARIATIONS["selection"])
    for name in filter(list_variation_datasets, trained):
        batches = VARIED_SELECTION[name]["repeats"], VARIED_SELECTION[name]["repeats_per_job"]
        yield from expand(expand_batches(VARIED_SELECTION_PART, *batches), variation=name)


def get_trainer_options(wildcards):
    min_rows = STUDIES[wildcards.study].options.get("min_rows")
    return {
        "seed": config["seed"],
        "methods": PROTOCOL["methods"],
        "networks": PROTOCOL["networks"] | {"min_rows": min_rows},
        "plugins": PLUGINS.by_name,
    }
