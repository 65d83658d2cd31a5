# Targets: each builds one stage of the papers, and prints the location of its results.


use rule all as data with:
    """Download and preprocess the data sets."""
    input:
        **get_stage_outputs("data_sets"),
    log:
        "<results>/logs/targets/data.log",
    localrule: True


use rule all as flows with:
    """Run the first paper: NCL on flows, with λ fixed and evolved."""
    input:
        **get_stage_outputs("NCL_trials", part="flows"),
    log:
        "<results>/logs/targets/flows.log",
    localrule: True


use rule all as ifep with:
    """Evolve λ by IFEP, for every architecture and flow table."""
    input:
        IFEP_generations=expand(f"{FLOW_PART}-generations.csv", dataset=FLOW_SETS, **ARCHITECTURES),
    log:
        "<results>/logs/targets/ifep.log",
    localrule: True


use rule all as selection with:
    """Run the second paper: CSEN and its baselines."""
    input:
        **get_stage_outputs("selection_trials", part="selection"),
    log:
        "<results>/logs/targets/selection.log",
    localrule: True


use rule all as suite with:
    """Run both papers' methods on the suite's tables."""
    input:
        **get_stage_outputs("suite_trials", "traffic_trials", part="suite"),
    log:
        "<results>/logs/targets/suite.log",
    localrule: True


use rule all as verdicts with:
    """Give a verdict on each claim, and nothing else."""
    input:
        **get_stage_outputs("verdicts"),
    log:
        "<results>/logs/targets/verdicts.log",
    localrule: True


use rule all as claims with:
    """Give a verdict on each claim, and compare the methods."""
    input:
        **get_stage_outputs("verdicts", "comparisons"),
    log:
        "<results>/logs/targets/claims.log",
    localrule: True


use rule all as sensitivity with:
    """Recompute the verdicts with one setting changed at a time."""
    input:
        **get_stage_outputs("sensitivity"),
    log:
        "<results>/logs/targets/sensitivity.log",
    localrule: True


use rule all as extensions with:
    """Run the papers' future work."""
    input:
        **get_stage_outputs("extension_trials", "filled_flow_tables", part="extensions"),
    log:
        "<results>/logs/targets/extensions.log",
    localrule: True


use rule all as figures with:
    """Draw every figure, as PNG and PDF."""
    input:
        **get_stage_outputs("figures"),
    log:
        "<results>/logs/targets/figures.log",
    localrule: True


use rule all as tables with:
    """Write every table, as CSV, Markdown and LaTeX."""
    input:
        **get_stage_outputs("tables"),
    log:
        "<results>/logs/targets/tables.log",
    localrule: True


use rule all as report with:
    """Write the HTML report."""
    input:
        **get_stage_outputs("report"),
    log:
        "<results>/logs/targets/report.log",
    localrule: True
