# The tables and figures, and the report.

from neural_ensembles.datasets.catalog import DATASET_SECTIONS
from neural_ensembles.datasets.suite_index import find_missing_packages
from neural_ensembles.report.items import ReportRegistry

REPORT = "<results>/report.html"
REPORT_TITLES = {
    "verdicts": "Do the papers hold?",
    "flows": "First paper: its tables and figures",
    "selection": "Second paper: its tables and figure",
    "evidence": "The evidence for each verdict",
    "suite": "What holds in general",
    "lambda": "What λ does",
    "sensitivity": "Do our choices matter?",
    "extensions": "The papers' future work",
}
# These parts are also targets, so each has its own rule. The page's rule draws the others.
TARGET_PARTS = ("flows", "selection", "suite", "extensions")
USED_DATASETS = dict.fromkeys(
    name for section in DATASET_SECTIONS for name in catalog.list_available(section)
)
SUITE_TRIALS = SUITE_CLASSIFICATION_TRIALS + NCL_SUITE_TRIALS
FLOW_DATASET_FIELDS = [{"dataset": dataset} for dataset in FLOW_SETS]

report_registry = ReportRegistry(REPORT_TITLES, report)
add_section = report_registry.add_section
add_section("verdicts", "papers.summary.verdicts:build_main_claims", [CLAIMS, TIMING_CLAIMS])
add_section(
    "flows",
    "papers.ncl.report:build_flow_tables",
    expand([FLOW_TRIALS, FLOW_TRACES], dataset=FLOW_SETS),
    fields=[
        plan.get_architecture_fields(dataset, member_count, hidden_count)
        for dataset in FLOW_SETS
        for member_count in FLOWS["members"]
        for hidden_count in FLOWS["hidden"]
    ],
)
add_section(
    "flows",
    "papers.ncl.lambda_report:build_fitted_protocol",
    expand([FITTED_TRIALS, FITTED_TRACES, FLOW_TRIALS], dataset=FITTED_SETS),
)
add_section(
    "selection",
    "papers.csen.report:build_selection_tables",
    expand([TABLE, SELECTION_TRIALS, SELECTION_TIMES], dataset=CLASSIFICATION_SETS),
)
add_section("evidence", "papers.summary.verdicts:build_evidence", [CLAIMS, TIMING_CLAIMS])
add_section(
    "evidence",
    "papers.ncl.report:build_flow_baselines",
    [COMPARISONS] if FLOW_SETS else [],
    fields=FLOW_DATASET_FIELDS,
)
add_section(
    "evidence",
    "papers.ncl.report:build_user_regression",
    [COMPARISONS] if OWN_REGRESSION_TRIALS else [],
    fields=[{"dataset": dataset} for dataset in catalog.regression],
)
add_section(
    "suite",
    "papers.summary.suite:build_suite_results",
    SUITE_TRIALS,
    fields=[{"suite": Path(file).parent.name} for file in SUITE_TRIALS],
)
add_section("suite", "papers.ncl.lambda_report:build_capacity", NCL_SUITE_CAPACITY)
add_section("suite", "papers.csen.conditions_report:build_conditions", CONDITIONS_TRIALS)
add_section("suite", "papers.csen.conditions_report:build_traffic", TRAFFIC_TRIALS)
add_section(
    "lambda",
    "papers.ncl.lambda_report:build_decomposition",
    expand(FLOW_SPLITS, dataset=FLOW_SETS),
    fields=FLOW_DATASET_FIELDS,
)
add_section("lambda", "papers.ncl.lambda_report:build_estimator_lambda", ESTIMATOR_TRIALS)
add_section(
    "sensitivity",
    "papers.summary.verdicts:build_sensitivity",
    [SENSITIVITY],
    fields=[{"paper": "first"}, {"paper": "second"}],
)
add_section("extensions", "papers.ncl.report:build_flow_extensions", FLOW_EXTENSION_TRIALS)
add_section("extensions", "papers.csen.report:build_pool_extensions", POOL_EXTENSION_TRIALS)
REPORT_PARTS = {name: part for name, part in report_registry.parts.items() if part.sections}
PAGE = report_registry.merge_parts(TARGET_PARTS)


for target in filter(REPORT_PARTS.get, TARGET_PARTS):
    part = REPORT_PARTS[target]

    rule:
        """Draw the figures and tables of one part of the report."""
        name:
            f"draw_{target}_figures_and_tables"
        input:
            part.inputs,
            signature=sign_job(f"draw_{target}_figures_and_tables"),
        output:
            part.outputs,
        log:
            f"<results>/logs/{target}/exhibits.log",
        localrule: True
        conda:
            ENVIRONMENT
        params:
            settings=SETTINGS,
            sections=part.sections,
            code=[digest_script("draw_report_part.py"), *part.code_digests],
        script:
            "../scripts/draw_report_part.py"


rule write_report:
    """Write the HTML report, and draw the tables and figures that span both papers."""
    input:
        PAGE.inputs,
        expand(PROVENANCE, dataset=list(USED_DATASETS)),
        signature=sign_job("write_report"),
    output:
        page=report_registry.add_caption(
            REPORT, f"The whole run. {config['notice'] or ''}", "Report (start here)"
        ),
        tables_and_figures=PAGE.outputs,
    log:
        "<results>/logs/report.log",
    localrule: True
    conda:
        ENVIRONMENT
    params:
        settings=SETTINGS,
        missing_datasets=MISSING_SETS,
        missing_packages=find_missing_packages(),
        parts={part.title: part.sections for part in REPORT_PARTS.values()},
        code=[digest_script("report.py", "report/templates/*"), *PAGE.code_digests],
    script:
        "../scripts/report.py"
