from itertools import product

import pandas as pd

from neural_ensembles.papers.ncl.report import FlowTables
from neural_ensembles.papers.results import RunResults
from neural_ensembles.papers.summary.page import build_sections
from neural_ensembles.pipeline.installation import RESOURCES
from neural_ensembles.pipeline.settings import load_defaults
from neural_ensembles.report.page import Page, Section

PUBLISHED = {
    f"published/{path.stem}": pd.read_csv(path) for path in RESOURCES.glob("published/*.csv")
}


def make_flow_run(datasets, members=(3, 4), hidden=(2, 3, 4)):
    cases = product(members, hidden, ["fixed", "evolved"], [0.1, 0.3])
    trials = pd.DataFrame(cases, columns=["members", "hidden", "source", "train_arv"])
    trials = trials.assign(lam=1.0, trial=0, validation_arv=0.4, test_arv=0.5, test_arv_flow=0.6)
    tables = {
        f"flows/{name}/{file}": trials for name in datasets for file in ("trials", "generations")
    }
    settings = load_defaults()
    flows = settings["flows"] | {"members": members, "hidden": hidden}
    return RunResults(settings | {"flows": flows}, PUBLISHED | tables)


def make_page(run):
    return Page(
        "T",
        "L",
        [Section("S", build_sections(["papers.ncl.report:build_flow_tables"], run))],
        number_prefix="A",
    )


def test_published_values_are_shown_for_austria_only():
    run = make_flow_run(["austria", "canada"])
    [austria] = FlowTables(run, "austria").build_fixed_table(3, 2).rows
    [canada] = FlowTables(run, "canada").build_fixed_table(3, 2).rows
    assert austria == ["1", "0.3273", "0.262–0.405", "0.2000", "0.100–0.300", "0.5000"]
    assert canada == [austria[0], *austria[3:]]


def test_items_keep_paper_numbers():
    numbers = make_page(make_flow_run(["austria"])).numbers
    expected = [f"Yao, Table {n}" for n in range(1, 9)] + [f"Yao, Figure {n}" for n in range(1, 6)]
    assert list(numbers.values()) == expected
    numbers = make_page(make_flow_run(["austria"], members=[4], hidden=[3, 12])).numbers
    assert list(numbers.values())[:3] == ["Yao, Table 5", "Table A1", "Yao, Table 8"]


def test_fallback_dataset_gets_no_paper_numbers():
    numbers = make_page(make_flow_run(["canada"])).numbers
    assert numbers["tables/flows-canada-table1"] == "Table A1"
    assert not [number for number in numbers.values() if "Yao" in number]
