"""The result tables that span both papers: verdicts, sensitivity, comparisons and replication.

To compare the headline verdicts of several runs, such as runs with different seeds:
`python -m neural_ensembles.papers.summary.analysis results results/seed1 results/seed2`
"""

import sys
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

import pandas as pd

from neural_ensembles.methods.registry import BAGGING, get_method
from neural_ensembles.papers.claims import (
    CONTRADICTED,
    EQUIVALENT,
    NOT_TESTED,
    SUPPORTED,
    AnalysisConfig,
    Verdict,
)
from neural_ensembles.papers.csen.selection_analysis import list_selection_comparisons
from neural_ensembles.papers.ncl.lambda_analysis import (
    list_flow_comparisons,
    list_regression_comparisons,
)
from neural_ensembles.stats.paired import compute_paired_difference

CLAIM_FILES = ("claims.csv", "timing_claims.csv")
CLAIM_KEYS = ["paper", "claim", "scope", "dataset", "rows"]
CLAIM_COLUMNS = [*CLAIM_KEYS, "verdict", "estimate", "low", "high", "margin", "published"]
CLAIM_COLUMNS += ["published_excluded", "detectable", "relative", "count", "wins", "ties", "losses"]
CLAIM_COLUMNS += ["rank_p", "headline", "claimed", "statement", "measure", "reason", "caveat"]
CLAIM_COLUMNS += ["reversed_by"]
COUNT_DTYPES = dict.fromkeys(["count", "wins", "ties", "losses"], "Int64")
BASELINE_COLUMNS = ["baseline_verdict", "baseline_estimate", "baseline_low", "baseline_high"]
SHIFT_COLUMNS = ["shift", "shift_low", "shift_high", "shift_finding"]
NULLABLE_COLUMNS = ["estimate", "low", "high", "published", "published_excluded", "detectable"]
NULLABLE_COLUMNS += ["rank_p", *COUNT_DTYPES, *BASELINE_COLUMNS[1:], *SHIFT_COLUMNS]
SHIFT_FINDINGS = {"better": "falls", "worse": "rises"}  # keys from `paired.FINDINGS`
REVERSALS = [{SUPPORTED, CONTRADICTED}, {SUPPORTED, EQUIVALENT}]

COMPARISON_COLUMNS = ["paper", "dataset", "topic", "architecture", "measure", "method", "reference"]
COMPARISON_COLUMNS += ["lam", "mean", "reference_mean", "difference", "low", "high", "finding"]
COMPARISON_COLUMNS += ["count", "label", "reference_label"]
METHOD_LABELS = {
    "gravity": "Gravity, log-linear",
    "poisson": "Gravity, Poisson",
    "boosting": "Gradient boosting",
    "single_tuned": "One network with as many weights",
    "evolved_tuned": "Evolved λ, with a tuned learning rate",
    "published": "The paper's λ",
    "evolved": "Evolved λ",
    "single": "One network, at the default learning rate",
    "best_fixed": "The best fixed λ",
    "best_nonnegative": "The grid's best λ from 0 up",
    "validated": "The λ that validates best",
    "best_grid": "The grid's best λ",
    "best_negative": "The grid's best negative λ",
    "best_other": "The grid's best λ from 0 up",
}


def group_by_dataset(batches: Iterable[pd.DataFrame]) -> dict[str, pd.DataFrame]:
    """Regroup batches of trials that each span several data sets."""
    batches = list(batches)
    return dict(list(pd.concat(batches).groupby("dataset"))) if batches else {}


def tabulate_verdicts(verdicts: Iterable[Verdict]) -> pd.DataFrame:
    records = [verdict.to_record() for verdict in verdicts]
    return pd.DataFrame(records, columns=CLAIM_COLUMNS).astype(COUNT_DTYPES)


def tabulate_sensitivity(
    verdicts: Mapping[tuple[str, str], Sequence[Verdict]], variations: Mapping[str, Mapping]
) -> pd.DataFrame:
    """Return each variation's verdicts beside its baseline's, with the shift paired by split.

    The keys of `verdicts` are (section, variation). `variations` is `sensitivity.variations`.
    """
    rows = []
    for (section, name), varied in verdicts.items():
        if name == "baseline":
            continue
        baselines = {_get_key(verdict): verdict for verdict in verdicts[section, "baseline"]}
        change, literal = variations[name]["change"], variations[name].get("literal", False)
        variation = {"variation": name, "change": change, "literal": literal}
        rows += [
            variation | _compute_shift(verdict, baselines[_get_key(verdict)])
            for verdict in varied
            if verdict.context.claimed
        ]
    columns = ["variation", "change", "literal", *CLAIM_COLUMNS, *BASELINE_COLUMNS, *SHIFT_COLUMNS]
    return pd.DataFrame(rows, columns=[*columns, "moved"]).astype(COUNT_DTYPES)


def note_reversals(verdict: Verdict, sensitivity: pd.DataFrame) -> Verdict:
    """Add a caveat for each literal interpretation of the paper that reverses `verdict`.

    The variation must shift the estimate significantly, and disagree with its own baseline, so that
    neither noise nor the smaller budget counts as a reversal.
    """
    is_shifted = sensitivity["shift_finding"].isin(SHIFT_FINDINGS.values()) & sensitivity["moved"]
    is_same_claim = (sensitivity[CLAIM_KEYS] == list(_get_key(verdict))).all(axis=1)
    candidates = sensitivity[sensitivity["literal"] & is_shifted & is_same_claim]
    for name, change, outcome in candidates[["variation", "change", "verdict"]].to_numpy():
        if {outcome, verdict.verdict} in REVERSALS:
            verdict = verdict.add_caveat(f"{change}, which the text allows, makes it {outcome}.")
            verdict = replace(verdict, reversed_by=f"{verdict.reversed_by} {name}".lstrip())
    return verdict


def _get_key(verdict: Verdict) -> tuple[object, ...]:
    return tuple(map(verdict.to_record().get, CLAIM_KEYS))


def _compute_shift(varied: Verdict, baseline: Verdict) -> dict[str, object]:
    row = {f"baseline_{name}": value for name, value in baseline.to_record().items()}
    row |= varied.to_record() | {"moved": varied.verdict != baseline.verdict}
    after, before = varied.evidence, baseline.evidence
    if not (after and before) or after.differences is None or before.differences is None:
        return row
    differences, margin = (after.differences, before.differences), varied.context.margin
    shift = compute_paired_difference(*differences, margin=margin, family_size=after.family_size)
    finding = SHIFT_FINDINGS.get(shift.finding, shift.finding)
    values = [shift.difference, shift.low, shift.high, finding]
    return row | dict(zip(SHIFT_COLUMNS, values, strict=True))


def tabulate_comparisons(
    flows: Mapping[str, pd.DataFrame],
    selection: Mapping[str, pd.DataFrame],
    config: AnalysisConfig,
    reference: str = BAGGING.name,
    regression: Mapping[str, pd.DataFrame] = {},
) -> pd.DataFrame:
    """Return every paired comparison that the trials allow. The mappings are keyed by data set.

    Classifiers are compared with the method `reference`.
    """
    sections = [
        ("first", flows, partial(list_flow_comparisons, fitness=config.fitness)),
        ("second", selection, partial(list_selection_comparisons, reference=reference)),
        ("first", regression, partial(list_regression_comparisons)),
    ]
    rows = [
        {"paper": paper, "dataset": dataset, "architecture": ""} | row
        for paper, datasets, list_comparisons in sections
        for dataset, trials in datasets.items()
        for row in list_comparisons(trials)
    ]
    table = pd.DataFrame(rows, columns=COMPARISON_COLUMNS)
    table[["label", "reference_label"]] = table[["method", "reference"]].map(_get_label)
    return table


def _get_label(name: str) -> str:
    return METHOD_LABELS.get(name) or get_method(name).label


def read_verdicts(results_directory: Path) -> pd.DataFrame:
    tables = [pd.read_csv(results_directory / name) for name in CLAIM_FILES]
    return pd.concat(tables, ignore_index=True)


def compare_runs(runs: Mapping[str, pd.DataFrame]) -> pd.DataFrame:
    """Return a row for each headline claim, with a column of verdicts for each of `runs`.

    `runs` maps a label to the result of `read_verdicts`. `held` is true if every run tested
    the claim and all reached the same verdict.
    """
    keys = [*CLAIM_KEYS, "statement"]
    columns = {
        label: claims[claims["headline"].astype(bool)].set_index(keys)["verdict"]
        for label, claims in runs.items()
    }
    verdicts = pd.concat(columns, axis=1).fillna(NOT_TESTED)
    is_replicated = (verdicts.nunique(axis=1) == 1) & (verdicts != NOT_TESTED).all(axis=1)
    return verdicts.assign(held=is_replicated).reset_index()


def main(directories: Sequence[str]) -> None:
    """Print each headline verdict of the runs in `directories`, and how many replicate."""
    if len(set(directories)) < 2:
        sys.exit("Give the results directories of at least two runs.")
    try:
        table = compare_runs({name: read_verdicts(Path(name)) for name in directories})
    except FileNotFoundError as error:
        sys.exit(f"{error.filename} is missing: run the target `verdicts` for that directory.")
    print(table[["claim", "scope", *directories, "held"]].to_string(index=False))
    print(f"{table['held'].sum()} of {len(table)} headline verdicts held in every run.")


if __name__ == "__main__":
    main(sys.argv[1:])
