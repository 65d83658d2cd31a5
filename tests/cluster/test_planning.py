"""The jobs and resources that the workflow requests. These tests need no scheduler."""

import re

from neural_ensembles.pipeline.installation import RESOURCES, WORKFLOW_DIRECTORY
from neural_ensembles.pipeline.settings import load_defaults


def test_tenfold_trials_and_data_sets_fill_100_cores(pipeline):
    defaults = load_defaults()
    flows = {"kind": "flows", "path": str(RESOURCES / "data/canada.csv")}
    classes = {"kind": "classification", "path": str(RESOURCES / "data/iris.csv")}
    flow_set_count = len(defaults["flows"]["datasets"] + defaults["flows"]["fallback"])
    datasets = {f"flows{n}": flows for n in range(10 * flow_set_count)}
    datasets |= {
        f"classes{n}": classes | {"target": "target"}
        for n in range(10 * len(defaults["selection"]["datasets"]))
    }
    output = pipeline(
        *("flows", "selection", "--dry-run", "--cores=100"),
        datasets=datasets,
        flows={
            "datasets": [name for name in datasets if name.startswith("flows")],
            "trials": 10 * defaults["flows"]["trials"],
        },
        selection={
            "datasets": [name for name in datasets if name.startswith("classes")],
            "repeats": 10 * defaults["selection"]["repeats"],
        },
    )
    # These depend only on their table, so each rule alone could fill the cluster.
    for rule in ("train_ncl_fixed_lambda", "evolve_lambda_ifep", "compare_csen_selection"):
        assert 100 <= output.count(f"rule {rule}:") <= 1000, rule
    search = re.search(r"rule evolve_lambda_ifep:\n(    .*\n)+", output)[0]
    assert int(re.search(r"threads: (\d+)", search)[1]) > 1


def test_every_submitted_rule_declares_resources():
    text = "\n".join(
        file.read_text(encoding="utf-8") for file in WORKFLOW_DIRECTORY.glob("rules/*.smk")
    )
    rules = re.findall(r"(?m)^rule \w+:\n(?: .*\n)+", text)
    submitted = [rule for rule in rules if "  script:" in rule and "localrule: True" not in rule]
    assert len(submitted) > 10
    assert [rule.split(":")[0] for rule in submitted if "**make_resources(" not in rule] == []
