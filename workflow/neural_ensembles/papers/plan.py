"""Plan the papers' experiments from the settings: their data sets, methods and variations."""

from collections.abc import Iterable, Mapping
from itertools import product

from neural_ensembles.datasets.suite_index import find_missing_packages, read_suite_index
from neural_ensembles.methods.registry import (
    BAGGING,
    CLASSIFIERS,
    CSEN,
    GASEN,
    PAPER_CLASSIFIERS,
    Method,
)
from neural_ensembles.pipeline.settings import Settings, merge_settings, resolve_settings
from neural_ensembles.utils.text import check_known_names

PAPER_FLOW_DATASET = "austria"
SYNTHETIC_DATASETS = ("simpleclass",)  # Generated as a substitute for the second paper's data.
# The first paper's table numbers, by (members, hidden units) and by members.
FIXED_LAMBDA_TABLE_NUMBERS = {(3, 2): 1, (3, 3): 2, (3, 4): 3, (4, 2): 4, (4, 3): 5, (4, 4): 6}
EVOLVED_LAMBDA_TABLE_NUMBERS = {3: 7, 4: 8}

BASELINE = "baseline"
VARIED_SECTIONS = ("flows", "selection", "claims")
NCL_TRAINING_KEYS = ("lams", "training", "evolution", "tuning_rates")


def get_architecture_fields(dataset: str, members: int, hidden: int) -> dict[str, object]:
    """Return the fields of an architecture's tables, named by the paper's number if it has one."""
    fixed = FIXED_LAMBDA_TABLE_NUMBERS.get((members, hidden))
    evolved = EVOLVED_LAMBDA_TABLE_NUMBERS.get(members)
    return {
        "dataset": dataset,
        "members": members,
        "hidden": hidden,
        "fixed": f"table{fixed}" if fixed else f"{members}x{hidden}",
        "evolved": f"table{evolved}" if evolved else f"{members}-evolved",
    }


def make_flow_plan(settings: Settings) -> Settings:
    """Return the settings that determine the first paper's trials on one split of a flow table."""
    plan = {
        key: settings["flows"][key] for key in ("members", "hidden", "logs", *NCL_TRAINING_KEYS)
    }
    plan |= {key: value for key, value in settings["claims"]["flows"].items() if "split" not in key}
    architectures = ["{}x{}".format(*pair) for pair in product(plan["members"], plan["hidden"])]
    message = "claims.flows.evolve: {!r} is not an architecture of flows.members and flows.hidden."
    check_known_names(plan["evolve"] or [], architectures, message)
    return _cap_generations(plan)


def make_ncl_suite_plan(settings: Settings) -> Settings:
    """Return the settings that determine the first paper's trials on one split of a suite table."""
    plan = {key: settings["flows"][key] for key in NCL_TRAINING_KEYS}
    return _cap_generations(plan | settings["suite"]["ncl"])


def _cap_generations(plan: Settings) -> Settings:
    generation_count = min(plan["evolution"]["generations"], plan.pop("most_generations"))
    return plan | {"evolution": plan["evolution"] | {"generations": generation_count}}


def make_analysis_config(settings: Settings) -> Settings:
    """Return the fields of `papers.claims.AnalysisConfig`."""
    is_holdout = settings["claims"]["selection_rows"] == "holdout"
    methods = {"bp": "bp", "adaboost": "adaboost"}
    for method in (BAGGING, GASEN, CSEN):
        methods[method.name] = method.to_holdout_variant().name if is_holdout else method.name
    return {
        "fitness": settings["flows"]["evolution"]["fitness"],
        "lams": settings["flows"]["lams"],
        "max_lam": settings["flows"]["evolution"]["highest"],
        "suite_hidden": settings["suite"]["ncl"]["hidden"],
        "test_share": settings["selection"]["protocol"]["test_share"],
        "scored_rows": settings["claims"]["scored_rows"],
        "methods": methods,
    }


def select_built_in_methods(
    names: Iterable[str], settings: Settings, registry: Mapping[str, Method] = CLASSIFIERS
) -> list[Method]:
    """Return the built-in methods among `names` and a non-default `reference`. They share a job."""
    reference = [] if settings["reference"] == BAGGING.name else [settings["reference"]]
    return [registry[name] for name in dict.fromkeys([*names, *reference]) if name in registry]


def select_stability_methods(settings: Settings) -> list[str]:
    """Return the run's methods whose variance across seeds is tested."""
    methods = make_analysis_config(settings)["methods"]
    del methods["gasen"]
    return [name for name in methods.values() if name in settings["selection"]["methods"]]


def select_suite_datasets(settings: Settings, section: str, task: str | None = None) -> list[str]:
    """Return the tables in `suite.{section}.datasets`, or none without the suite's packages.

    The default is every table for `task` whose rows are independent.
    """
    tables = read_suite_index(task)
    requested = settings["suite"][section]["datasets"]
    message = f"suite.{section}.datasets: {{!r}} is not one of the suite's {task or 'real'} tables."
    check_known_names(requested or [], tables, message)
    if find_missing_packages():
        return []
    independent = [name for name, table in tables.items() if not table.dependence]
    return independent if requested is None else requested


def check_suite_flow_datasets(settings: Settings) -> None:
    for name in settings["suite"]["flows"]["datasets"]:
        if settings["datasets"][name]["kind"] != "flows":
            raise ValueError(f"suite.flows.datasets: {name!r} is not a flow table.")


def describe_missing_packages() -> list[str]:
    if not (packages := " ".join(find_missing_packages())):
        return []
    return [
        f"Missing: the packages {packages}. The suite's tables were skipped.",
        "  Install them with the extra `suite`: pip install 'neural-ensembles[suite]'",
    ]


def select_extension_datasets(settings: Settings, available: list[str]) -> list[str]:
    requested = settings["extensions"]["datasets"]
    message = "extensions.datasets: {!r} is not a data set."
    check_known_names(requested or [], settings["datasets"], message)
    return [name for name in available if requested is None or name in requested]


def resolve_variations(settings: Settings, section: str) -> dict[str, Settings]:
    """Return the settings of the baseline and each variation in `sensitivity.{section}`, if any."""
    sensitivity = settings["sensitivity"]
    names, definitions = sensitivity[section], sensitivity["variations"]
    if not names:
        return {}
    check_known_names(names, definitions, f"sensitivity.{section}: no variation {{!r}}.")
    baseline = _apply_overrides(settings, sensitivity["budget"], "sensitivity.budget")
    return {BASELINE: baseline} | {
        name: _apply_overrides(baseline, definitions[name], f"sensitivity.variations.{name}")
        for name in names
    }


def _apply_overrides(settings: Settings, overrides: Settings, origin: str) -> Settings:
    sections = {key: value for key, value in overrides.items() if key in VARIED_SECTIONS}
    try:
        resolved = resolve_settings(merge_settings(settings, sections))
        make_flow_plan(resolved)  # Validates claims.flows.evolve.
    except ValueError as error:
        raise ValueError(f"With {origin}: {error}") from None
    return resolved


def can_reuse_selection_trials(settings: Settings, varied: Settings) -> bool:
    """Return whether the main trials contain all those of `varied`, a `selection` section."""
    main = settings["selection"]
    complete_methods = set(main["methods"]) & set(PAPER_CLASSIFIERS)  # controls have fewer repeats
    has_trials = set(varied["methods"]) <= complete_methods and varied["repeats"] <= main["repeats"]
    return has_trials and varied["protocol"] == main["protocol"]


def select_trained_variations(variations: dict[str, Settings]) -> list[str]:
    """Return the names of the variations that need their own trials."""
    return [name for name in variations if get_trial_source(variations, name) == name]


def get_trial_source(variations: dict[str, Settings], name: str) -> str:
    """Return BASELINE if the variation changes only the analysis, or else `name`."""
    varied, baseline = (
        (settings["flows"], settings["claims"]["flows"], settings["selection"])
        for settings in (variations[name], variations[BASELINE])
    )
    return BASELINE if varied == baseline else name
