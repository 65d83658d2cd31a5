"""The second paper's claims: over its real data sets, on each of them, and on the suite."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from functools import partial
from typing import Literal

import pandas as pd

from neural_ensembles.methods.registry import get_method
from neural_ensembles.papers.claims import (
    ALL_DATASETS,
    NOT_TESTED,
    SUPPORTED,
    AnalysisConfig,
    Claim,
    ClaimContext,
    Contrast,
    Estimate,
    InsufficientDataError,
    Verdict,
    average_by_dataset,
    average_contrasts,
    decide_minimum_effect,
    decide_superiority,
    estimate_across_datasets,
    estimate_effect,
    evaluate_claim,
)
from neural_ensembles.papers.csen.selection_analysis import (
    compute_error_resolution,
    get_method_scores,
)
from neural_ensembles.papers.plan import SYNTHETIC_DATASETS
from neural_ensembles.stats.intervals import (
    average_intervals,
    compute_detectable_effect,
    compute_sd_difference_interval,
)
from neural_ensembles.stats.paired import MARGIN
from neural_ensembles.utils.portable_math import exp, log

COST_MARGIN = 0.05  # as a fraction of a search's evaluations, or of a build's CPU time
MEASURE_TEMPLATES = {
    "error": "{}'s error minus {}'s",
    "seconds": "{}'s CPU time to build, with the pool, over {}'s, minus 1",
    "evaluations": "{}'s evaluations to reach a common fitness over {}'s, minus 1",
    "spread": "SD of {}'s error across seeds on one split minus {}'s",
}

type TrialsByDataset = Mapping[str, pd.DataFrame]


@dataclass(frozen=True)
class SelectionClaim(Claim):
    """The claim that `quantity` is greater for the method `higher` than for the method `lower`."""

    paper = "second"
    quantity: Literal["error", "seconds", "evaluations", "spread"]
    higher: str
    lower: str

    @property
    def measure(self) -> str:
        labels = get_method(self.higher).label, get_method(self.lower).label
        return MEASURE_TEMPLATES[self.quantity].format(*labels)

    @property
    def relative(self) -> bool:
        return self.quantity in ("seconds", "evaluations")

    @property
    def column(self) -> str:
        columns = {"seconds": "seconds", "evaluations": "evaluations_to_common"}
        return columns.get(self.quantity, "test_error")

    def build_context(self, dataset: str, published: float = math.nan) -> ClaimContext:
        """On one data set, the claim counts as made only if the `published` effect is positive."""
        is_in_paper = self.quantity != "evaluations"
        return ClaimContext(
            "table",
            dataset,
            "training" if self.relative else "test",
            self.measure,
            COST_MARGIN if self.relative else MARGIN,
            published=published if self.quantity in ("error", "seconds") else math.nan,
            relative=self.relative,
            headline=is_in_paper and dataset == ALL_DATASETS,
            claimed=is_in_paper and (dataset == ALL_DATASETS or bool(published > 0)),
        )


_make_claim = partial(SelectionClaim, rule=decide_superiority, lower="csen")


def _make_error_claim(baseline: str) -> SelectionClaim:
    statement = f"CSEN beats {get_method(baseline).label}."
    return _make_claim(f"csen_beats_{baseline}", statement, quantity="error", higher=baseline)


ERROR_CLAIMS = list(map(_make_error_claim, ["bp", "bagging", "adaboost", "gasen"]))
FAILURE_CLAIM = SelectionClaim(
    "adaboost_fails",
    "AdaBoost fails on ovarian.",
    decide_minimum_effect,
    "error",
    "adaboost",
    "bagging",
)
SELECTION_CLAIMS = [
    *ERROR_CLAIMS,
    _make_claim(
        "csen_builds_faster",
        "CSEN builds its model faster than GASEN.",
        quantity="seconds",
        higher="gasen",
    ),
    # Both are tested against BP, which is the paper's baseline.
    _make_claim("csen_stable", "CSEN is stable.", quantity="spread", higher="bp"),
    _make_claim(
        "adaboost_unstable",
        "AdaBoost is unstable.",
        quantity="spread",
        higher="adaboost",
        lower="bp",
    ),
    FAILURE_CLAIM,
]
# Not in the paper: a cost of the two searches that is independent of implementation and hardware.
EVALUATIONS_CLAIM = _make_claim(
    "csen_needs_fewer_evaluations",
    "CSEN needs fewer evaluations than GASEN.",
    quantity="evaluations",
    higher="gasen",
)


def evaluate_selection_claims(
    evidence: Mapping[str, TrialsByDataset], published: pd.DataFrame, config: AnalysisConfig
) -> Iterator[Verdict]:
    """Yield the verdicts on each quantity for which `evidence` has trials."""
    datasets = published["dataset"].unique()
    published = published.pivot(index="dataset", columns="method").loc[datasets]
    for claim in [*SELECTION_CLAIMS, EVALUATIONS_CLAIM]:
        if claim.quantity in evidence:
            yield from _evaluate_on_datasets(claim, evidence[claim.quantity], published, config)


def evaluate_selection_suite_claims(trials: pd.DataFrame) -> Iterator[Verdict]:
    """Test errors and evaluations only: the suite has one seed per split, and records no times."""
    claims = [*ERROR_CLAIMS, EVALUATIONS_CLAIM]

    def estimate_claim(claim: SelectionClaim) -> Estimate:
        higher = average_by_dataset(trials, claim.higher, claim.column)
        lower = average_by_dataset(trials, claim.lower, claim.column)
        return estimate_across_datasets(Contrast(higher, lower), len(claims), claim.relative)

    for claim in claims:
        context = replace(claim.build_context(ALL_DATASETS), scope="suite")
        yield evaluate_claim(claim, context, partial(estimate_claim, claim))


def _evaluate_on_datasets(
    claim: SelectionClaim, trials: TrialsByDataset, published: pd.DataFrame, config: AnalysisConfig
) -> list[Verdict]:
    """Return the verdict over the paper's real data sets, followed by that on each data set."""
    effects = _compute_published_effects(claim, published)
    real_names = [name for name in effects.index if name not in SYNTHETIC_DATASETS]
    trials = {name: trials[name] for name in real_names if name in trials}

    def evaluate_overall(claim: SelectionClaim, context: ClaimContext) -> Verdict:
        estimate = partial(_estimate_mean_effect, claim, trials, config, len(SELECTION_CLAIMS))
        return evaluate_claim(claim, context, estimate)

    if claim is FAILURE_CLAIM:
        effect = effects["ovarian"]
        context = ClaimContext("table", "ovarian", "test", claim.measure, effect / 2, effect)
        return [evaluate_overall(claim, context)]
    covered = effects[list(trials) or real_names]
    mean_effect = exp(log(1 + covered).mean()) - 1 if claim.relative else covered.mean()
    context = claim.build_context(ALL_DATASETS, float(mean_effect))
    overall = evaluate_overall(claim, context)
    if claim is EVALUATIONS_CLAIM:
        return [overall]

    # The tests of one quantity on single data sets form their own Bonferroni family.
    family_size = sum(
        int((_compute_published_effects(other, published).filter(real_names) > 0).sum())
        for other in SELECTION_CLAIMS
        if other.quantity == claim.quantity
    )

    def estimate_on_dataset(context: ClaimContext) -> Estimate:
        if context.dataset in SYNTHETIC_DATASETS:
            message = "These rows are generated, not the paper's, so they decide nothing."
            raise InsufficientDataError(message)
        if not context.claimed:
            message = "The paper's own tables do not bear this claim out on this set."
            raise InsufficientDataError(message)
        selected = {name: rows for name, rows in trials.items() if name == context.dataset}
        return _estimate_mean_effect(claim, selected, config, family_size)

    details = [
        evaluate_claim(claim, dataset_context, partial(estimate_on_dataset, dataset_context))
        for dataset_context in map(claim.build_context, effects.index, effects, strict=True)
    ]
    if claim.quantity == "spread":
        higher, lower = (name.replace("bp", "bagging") for name in (claim.higher, claim.lower))
        alternative = evaluate_overall(replace(claim, higher=higher, lower=lower), context)
        overall = overall.note_alternative(alternative, "Against Bagging, not one network")
    if claim.quantity == "seconds" and overall.verdict != NOT_TESTED:
        tested = [detail.verdict for detail in details if detail.verdict != NOT_TESTED]
        overall = overall.add_caveat(
            f"It holds on {tested.count(SUPPORTED)} of {len(tested)} sets. Both searches make the "
            "same number of evaluations, so this times our implementations."
        )
    return [overall, *details]


def _compute_published_effects(claim: SelectionClaim, published: pd.DataFrame) -> pd.Series:
    """Return each data set's effect in the paper's tables: positive if they support the claim.

    `published` is `[dataset, (quantity, method)]`. It gives no variance, so a method counts as
    stable where it beats a single network, and as unstable where it does worse than one.
    """
    table = published["seconds" if claim.relative else "error"]
    table = table.loc[["ovarian"]] if claim is FAILURE_CLAIM else table
    higher, lower = table[claim.higher], table[claim.lower]
    return higher / lower - 1 if claim.relative else higher - lower


def _estimate_mean_effect(
    claim: SelectionClaim, trials: TrialsByDataset, config: AnalysisConfig, claim_count: int
) -> Estimate:
    """Average over data sets. Each is split separately, so repeats remain independent."""
    if not trials:
        raise InsufficientDataError("The run has no trials of these methods on this data.")
    on_all_rows = config.scored_rows == "all"
    column = "all_rows_error" if on_all_rows and not claim.relative else claim.column
    methods = config.methods[claim.higher], config.methods[claim.lower]
    contrasts = [
        Contrast(*(get_method_scores(rows, method, column) for method in methods))
        for rows in trials.values()
    ]
    datasets = f"{len(trials)} real sets" if len(trials) > 1 else next(iter(trials))
    units = f"splits of {datasets}"
    if claim.relative:
        return estimate_effect(
            [_compute_geometric_mean(contrasts)], units, claim_count, relative=True
        )
    fraction = config.test_share if on_all_rows else 1
    steps = [compute_error_resolution(rows) * fraction for rows in trials.values()]
    if claim.quantity == "spread":
        return _estimate_sd_difference(contrasts, steps, datasets, claim_count)
    if on_all_rows:
        units += ", scored on training rows too"
    step = max(steps) / len(steps)
    return estimate_effect([average_contrasts(contrasts)], units, claim_count, resolution=step)


def _compute_geometric_mean(contrasts: list[Contrast]) -> Contrast:
    logs = [Contrast(pair.higher.transform(log), pair.lower.transform(log)) for pair in contrasts]
    mean = average_contrasts(logs)
    return Contrast(mean.higher.transform(exp), mean.lower.transform(exp))


def _estimate_sd_difference(
    contrasts: list[Contrast], steps: list[float], datasets: str, claim_count: int
) -> Estimate:
    compare = partial(compute_sd_difference_interval, family_size=claim_count)
    pairs = zip(contrasts, steps, strict=True)
    intervals = [compare(pair.higher, pair.lower, resolution=step) for pair, step in pairs]
    interval = average_intervals(intervals)
    seed_count = len(contrasts[0].higher)
    detectable = compute_detectable_effect(interval, seed_count, claim_count)
    return Estimate(interval, seed_count, f"{seed_count} seeds on {datasets}", detectable)
