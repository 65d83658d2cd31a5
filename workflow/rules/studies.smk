# Studies of the user's tables and flows, and predictions from saved models.
# Jobs write to `work/`. A study's published files are replaced only once the new ones are complete.

from neural_ensembles.studies.requests import get_study_directory

FLOW_STUDIES = {name: request for name, request in STUDIES.items() if request.is_flow_study}
TABULAR_STUDIES = {name: request for name, request in STUDIES.items() if not request.is_flow_study}

STUDY = "<results>/studies/{study}"
STUDY_LOGS = "<results>/logs/studies/{study}"
PREPARED = f"{STUDY}/work/prepared.zip"
PART = f"{STUDY}/work/comparison-{{part}}.zip"
ASSESSMENT = f"{STUDY}/work/assessment.zip"
MODEL = f"{STUDY}/model.npz"

PROTOCOL = config["study"]
# Starting a job takes as long as a small study's training, so `study_fit` does a single part.
PARTS = [PART.replace("{part}", str(part)) for part in range(PROTOCOL["jobs"])]
PARTS = PARTS if len(PARTS) > 1 else []
THREADS = 8

FLOW_STUDY = "<results>/studies/{flow_study}"
FLOW_STUDY_LOGS = "<results>/logs/studies/{flow_study}"
FLOW_MODEL = f"{FLOW_STUDY}/model.npz"
FLOW_FINDINGS = f"{FLOW_STUDY}/work/flows.zip"
FLOW_SCENARIO = f"{FLOW_STUDY}/work/scenario.zip"
FLOW_COVERAGE = config["study"]["coverage"] or 0.9

# By group: the studies that publish it, and its files.
PUBLISHED_FILES = {
    "model": (
        TABULAR_STUDIES,
        [
            "model.npz",
            "report.html",
            "leaderboard.csv",
            "trials.csv",
            "scores.csv",
            "group_scores.csv",
            "summary.txt",
        ],
    ),
    "predictions": (
        TABULAR_STUDIES,
        ["predictions.csv", "prediction_scores.csv", "predictions.txt"],
    ),
    "flow_model": (
        FLOW_STUDIES,
        ["model.npz", "report.html", "filled.csv", "scores.csv", "elasticities.csv", "summary.txt"],
    ),
    "flow_predictions": (FLOW_STUDIES, ["predictions.csv"]),
    "flow_scenario": (FLOW_STUDIES, ["scenario.csv"]),
}


wildcard_constraints:
    study=make_constraint(TABULAR_STUDIES),
    flow_study=make_constraint(FLOW_STUDIES),
    part=r"\d+",


# The file to predict is checked here too, before any training. It is not a param, so that a new
# one retrains nothing.
rule preprocess_study_table:
    """Read and check the table, and plan its splits."""
    input:
        signature=sign_job("preprocess_study_table"),
    output:
        PREPARED,
    log:
        f"{STUDY_LOGS}/read.log",
    localrule: True
    conda:
        ENVIRONMENT
    params:
        data=lambda wildcards: STUDIES[wildcards.study].source,
        read_options=lambda wildcards: STUDIES[wildcards.study].read_options,
        objective_options=lambda wildcards: STUDIES[wildcards.study].objective_options,
        splits={key: PROTOCOL[key] for key in ("test_share", "folds", "repeats", "rows")},
        coverage=PROTOCOL["coverage"],
        seed=config["seed"],
        code=digest_script("study_read.py"),
    script:
        "../scripts/study_read.py"


rule compare_study_methods:
    """Cross-validate every method on one job's subset of the folds."""
    input:
        PREPARED,
        signature=sign_job("compare_study_methods"),
    output:
        PART,
    log:
        f"{STUDY_LOGS}/compare-{{part}}.log",
    conda:
        ENVIRONMENT
    threads: max(THREADS // PROTOCOL["jobs"], 1)
    resources:
        **make_resources(mem_mb=2000, minutes=60),
    params:
        parts=PROTOCOL["jobs"],
        trainer=get_trainer_options,
        lams=PROTOCOL["lams"],
        plugin_code=PLUGINS.digests,
        code=digest_script("study_compare.py"),
    script:
        "../scripts/study_compare.py"


rule study_fit:
    """Compare the methods, score the best on the test rows, and fit it to all rows."""
    input:
        prepared=PREPARED,
        parts=PARTS,
        signature=sign_job("study_fit"),
    output:
        model=f"{STUDY}/work/model.npz",
        assessment=ASSESSMENT,
    log:
        f"{STUDY_LOGS}/fit.log",
    conda:
        ENVIRONMENT
    threads: THREADS
    resources:
        **make_resources(mem_mb=2000, minutes=120),
    params:
        trainer=get_trainer_options,
        lams=PROTOCOL["lams"],
        coverage=PROTOCOL["coverage"],
        plugin_code=PLUGINS.digests,
        code=digest_script("study_fit.py"),
    script:
        "../scripts/study_fit.py"


rule write_study_report:
    """Write the report, the leaderboard and the scores."""
    input:
        ASSESSMENT,
        signature=sign_job("write_study_report"),
    output:
        report=f"{STUDY}/work/report.html",
        leaderboard=f"{STUDY}/work/leaderboard.csv",
        trials=f"{STUDY}/work/trials.csv",
        scores=f"{STUDY}/work/scores.csv",
        group_scores=f"{STUDY}/work/group_scores.csv",
        summary=f"{STUDY}/work/summary.txt",
    log:
        f"{STUDY_LOGS}/report.log",
    localrule: True
    conda:
        ENVIRONMENT
    params:
        model=lambda wildcards: str(get_study_directory(config, wildcards.study) / "model.npz"),
        seed=config["seed"],
        notice=NOTICE,
        code=digest_script("study_report.py", "report/templates/*"),
    script:
        "../scripts/study_report.py"


rule predict_study_rows:
    """Predict the new rows."""
    input:
        lambda wildcards: MODEL if STUDIES[wildcards.study].is_training else [],
        signature=sign_job("predict_study_rows"),
    output:
        predictions=f"{STUDY}/work/predictions.csv",
        scores=f"{STUDY}/work/prediction_scores.csv",
        summary=f"{STUDY}/work/predictions.txt",
    log:
        f"{STUDY_LOGS}/predict.log",
    wildcard_constraints:
        study=make_constraint(name for name, request in TABULAR_STUDIES.items() if request.predict),
    localrule: True
    conda:
        ENVIRONMENT
    params:
        source=lambda wildcards: STUDIES[wildcards.study].source,
        predict=lambda wildcards: STUDIES[wildcards.study].predict,
        read_options=lambda wildcards: STUDIES[wildcards.study].predict_read_options,
        unlike_rows=lambda wildcards: STUDIES[wildcards.study].options.get("unlike_rows", "stop"),
        reasons=lambda wildcards: STUDIES[wildcards.study].options.get("reasons", 0),
        costs=lambda wildcards: STUDIES[wildcards.study].updated_costs,
        code=digest_script("study_predict.py"),
    script:
        "../scripts/study_predict.py"


rule export_study_onnx:
    """Export the model as ONNX."""
    input:
        lambda wildcards: MODEL if STUDIES[wildcards.study].is_training else [],
        signature=sign_job("export_study_onnx"),
    output:
        f"{STUDY}/model.onnx",
    log:
        f"{STUDY_LOGS}/export.log",
    localrule: True
    conda:
        ENVIRONMENT
    params:
        source=lambda wildcards: STUDIES[wildcards.study].source,
        costs=lambda wildcards: STUDIES[wildcards.study].updated_costs,
        code=digest_script("study_export.py"),
    script:
        "../scripts/study_export.py"


rule fit_flow_study:
    """Fit the flow model, fill the table, and score the model on held-out pairs."""
    input:
        signature=sign_job("fit_flow_study"),
    output:
        model=f"{FLOW_STUDY}/work/model.npz",
        filled=f"{FLOW_STUDY}/work/filled.csv",
        findings=FLOW_FINDINGS,
    log:
        f"{FLOW_STUDY_LOGS}/fit.log",
    conda:
        ENVIRONMENT
    threads: 5
    resources:
        **make_resources(mem_mb=3000, minutes=30),
    params:
        data=lambda wildcards: STUDIES[wildcards.flow_study].source,
        files=lambda wildcards: STUDIES[wildcards.flow_study].region_files,
        read_options=lambda wildcards: STUDIES[wildcards.flow_study].read_options,
        settings=lambda wildcards: STUDIES[wildcards.flow_study].flow_regressor_options,
        coverage=FLOW_COVERAGE,
        seed=config["seed"],
        code=digest_script("flow_study_fit.py"),
    script:
        "../scripts/flow_study_fit.py"


rule evaluate_flow_scenario:
    """Apply the scenario's changes to the filled table."""
    input:
        model=f"{FLOW_STUDY}/work/model.npz",
        findings=FLOW_FINDINGS,
        signature=sign_job("evaluate_flow_scenario"),
    output:
        table=f"{FLOW_STUDY}/work/scenario.csv",
        findings=FLOW_SCENARIO,
    log:
        f"{FLOW_STUDY_LOGS}/scenario.log",
    localrule: True
    conda:
        ENVIRONMENT
    params:
        data=lambda wildcards: STUDIES[wildcards.flow_study].source,
        scenario=get_scenario_file,
        keep=lambda wildcards: STUDIES[wildcards.flow_study].options.get("keep"),
        read_options=lambda wildcards: STUDIES[wildcards.flow_study].read_options,
        code=digest_script("flow_study_scenario.py"),
    script:
        "../scripts/flow_study_scenario.py"


rule write_flow_study_report:
    """Write the report, the scores and the elasticities."""
    input:
        study=FLOW_FINDINGS,
        scenario=lambda wildcards: FLOW_SCENARIO if get_scenario_file(wildcards) else [],
        signature=sign_job("write_flow_study_report"),
    output:
        report=f"{FLOW_STUDY}/work/report.html",
        scores=f"{FLOW_STUDY}/work/scores.csv",
        elasticities=f"{FLOW_STUDY}/work/elasticities.csv",
        summary=f"{FLOW_STUDY}/work/summary.txt",
    log:
        f"{FLOW_STUDY_LOGS}/report.log",
    localrule: True
    conda:
        ENVIRONMENT
    params:
        model=lambda wildcards: str(get_study_directory(config, wildcards.flow_study) / "model.npz"),
        scenario=get_scenario_file,
        notice=NOTICE,
        code=digest_script("flow_study_report.py", "report/templates/*"),
    script:
        "../scripts/flow_study_report.py"


rule predict_flow_study:
    """Predict the new pairs."""
    input:
        lambda wildcards: FLOW_MODEL if STUDIES[wildcards.flow_study].is_training else [],
        signature=sign_job("predict_flow_study"),
    output:
        f"{FLOW_STUDY}/work/predictions.csv",
    log:
        f"{FLOW_STUDY_LOGS}/predict.log",
    localrule: True
    conda:
        ENVIRONMENT
    params:
        source=lambda wildcards: STUDIES[wildcards.flow_study].source,
        predict=lambda wildcards: STUDIES[wildcards.flow_study].predict,
        read_options=lambda wildcards: STUDIES[wildcards.flow_study].predict_read_options,
        coverage=FLOW_COVERAGE,
        code=digest_script("flow_study_predict.py"),
    script:
        "../scripts/flow_study_predict.py"


for group_name, (studies, file_names) in PUBLISHED_FILES.items():

    # Snakemake deletes a job's outputs before it starts, so this cannot be part of the next rule.
    # The marker is temporary, so that this rule runs whenever the next one does.
    rule:
        """Move an earlier model, and any file that the user has edited, to `replaced/`."""
        name:
            f"back_up_{group_name}"
        input:
            [f"{STUDY}/work/{name}" for name in file_names],
        output:
            temp(f"{STUDY}/work/{group_name}.backed-up"),
        log:
            f"{STUDY_LOGS}/back-up-{group_name}.log",
        wildcard_constraints:
            study=make_constraint(studies),
        localrule: True
        conda:
            ENVIRONMENT
        params:
            checksum_name=f"{group_name}-checksums.json",
        script:
            "../scripts/study_back_up.py"

    rule:
        """Copy the finished files into the study's directory."""
        name:
            f"publish_{group_name}"
        input:
            files=[f"{STUDY}/work/{name}" for name in file_names],
            backup_marker=f"{STUDY}/work/{group_name}.backed-up",
            signature=sign_job(f"publish_{group_name}"),
        output:
            files=[f"{STUDY}/{name}" for name in file_names],
            checksums=f"{STUDY}/work/{group_name}-checksums.json",
        log:
            f"{STUDY_LOGS}/publish-{group_name}.log",
        wildcard_constraints:
            study=make_constraint(studies),
        priority: 1
        localrule: True
        conda:
            ENVIRONMENT
        script:
            "../scripts/study_publish.py"
