"""Hypothesis tests of the papers' claims: from paired contrasts to an estimate and a verdict."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import asdict, astuple, dataclass, field, replace
from functools import partial
from typing import ClassVar, NamedTuple

import pandas as pd

from neural_ensembles.stats.intervals import (
    CONFIDENCE_LEVEL,
    POWER,
    Interval,
    compute_detectable_effect,
)
from neural_ensembles.stats.paired import (
    MARGIN,
    TIE_DECIMALS,
    compute_paired_difference,
    compute_wilcoxon_p,
)

SUPPORTED = "supported"
CONTRADICTED = "contradicted"
EQUIVALENT = "equivalent"
INCONCLUSIVE = "inconclusive"
NOT_TESTED = "not tested"
ALL_DATASETS = "all"  # the `dataset` of a verdict over several data sets
NO_SUITE_MESSAGE = "The run has none of the suite's tables for this paper."

type Record = dict[str, object]  # a row of a result table
type DecisionRule = Callable[[Interval, float, float], Decision]  # interval, margin, published
type IntervalReducer = Callable[[Sequence[Interval]], Interval]


class Decision(NamedTuple):
    verdict: str
    explanation: str  # may contain the placeholder `{margin}`


class InsufficientDataError(Exception):
    """The run lacks trials that a test needs. The message becomes the verdict's `reason`."""


@dataclass(frozen=True)
class AnalysisConfig:
    """The settings that decide how trials are analysed."""

    fitness: str  # the rows on which a λ is selected
    lams: Sequence[float]  # the fixed values of λ
    max_lam: float | None  # the upper bound of the search for λ
    suite_hidden: int  # hidden units of the suite's members
    test_share: float
    scored_rows: str
    methods: dict[str, str]  # the method that represents each of the second paper's


@dataclass(frozen=True)
class Claim:
    paper: ClassVar[str]
    name: str
    statement: str
    rule: DecisionRule


@dataclass(frozen=True)
class ClaimContext:
    """The data and `measure` on which a claim is tested. A `relative` one is a ratio minus 1."""

    scope: str
    dataset: str
    rows: str
    measure: str
    margin: float
    published: float = math.nan
    relative: bool = False
    headline: bool = True
    claimed: bool = True


@dataclass(frozen=True, eq=False)
class Contrast:
    """Two scores on the same units. A claim of superiority expects `higher` > `lower`."""

    higher: pd.Series
    lower: pd.Series


@dataclass(frozen=True)
class Estimate:
    """An effect over `count` units. A unit with a positive difference is a win."""

    interval: Interval
    count: int
    description: str  # of the units
    detectable: float
    wins: int | None = None
    ties: int | None = None
    losses: int | None = None
    rank_p: float = math.nan
    differences: pd.Series | None = field(default=None, compare=False)  # of the deciding contrast
    family_size: int = 1  # claims that share the significance level
    caveat: str = ""


@dataclass(frozen=True)
class Verdict:
    claim: Claim
    context: ClaimContext
    verdict: str
    reason: str
    evidence: Estimate | None = None
    caveat: str = ""
    reversed_by: str = ""

    def to_record(self) -> Record:
        """Flatten to a row of `claims.csv`, which docs/verdicts.md describes."""
        record = vars(self.claim) | vars(self.context)
        if estimate := self.evidence:
            record |= vars(estimate) | vars(estimate.interval)
            if not math.isnan(published := self.context.published):
                record["published_excluded"] = not estimate.interval.contains(published)
        return record | vars(self) | {"paper": self.claim.paper, "claim": self.claim.name}

    def add_caveat(self, sentence: str) -> Verdict:
        return replace(self, caveat=f"{self.caveat} {sentence}".lstrip())

    def note_alternative(self, alternative: Verdict, condition: str) -> Verdict:
        """Add a caveat if the `alternative` test, which `condition` describes, disagrees."""
        if alternative.verdict == self.verdict or not (self.evidence and alternative.evidence):
            return self
        effect = format_effect(alternative.evidence.interval.estimate, self.context.relative)
        return self.add_caveat(f"{condition}, the verdict is {alternative.verdict} ({effect}).")


class MethodScores(NamedTuple):
    name: str
    scores: pd.Series  # by split
    lam: float = math.nan


def compare_methods(
    topic: str,
    reference: MethodScores,
    methods: Sequence[MethodScores],
    margin: float = MARGIN,
    resolution: float = 0.0,
) -> Iterator[Record]:
    """Yield the rows of `comparisons.csv` for one family of simultaneous paired differences."""
    for name, scores, lam in methods:
        difference = compute_paired_difference(
            scores, reference.scores, margin=margin, family_size=len(methods), resolution=resolution
        )
        keys = {"topic": topic, "method": name, "reference": reference.name, "lam": lam}
        yield keys | asdict(difference)


def decide_superiority(interval: Interval, margin: float, published: float) -> Decision:
    """Test effect > 0. A tie is `equivalent`, unless the interval contains the published effect."""
    negligible = ", though within the margin of {margin}"
    if interval.low > 0:
        return Decision(SUPPORTED, "lies above 0" + (negligible if interval.high < margin else ""))
    if interval.high < 0:
        explanation = "lies below 0, the opposite of the claim"
        return Decision(CONTRADICTED, explanation + (negligible if interval.low > -margin else ""))
    if 0 < published <= interval.high < margin:
        explanation = "ends below the margin of {margin}, but holds both 0 and the paper's figure"
        return Decision(INCONCLUSIVE, explanation)
    if -margin < interval.low and interval.high < margin:
        return Decision(EQUIVALENT, "holds 0, and lies within the margin of ±{margin}")
    if interval.high < margin:
        return Decision(INCONCLUSIVE, "rules out a lead of the margin, {margin}, but not a deficit")
    return Decision(INCONCLUSIVE, "holds both 0 and the margin of {margin}")


def decide_minimum_effect(interval: Interval, margin: float, published: float) -> Decision:
    """Test effect > `margin`."""
    if interval.low > margin:
        return Decision(SUPPORTED, "lies above the margin of {margin}")
    if interval.high < margin:
        return Decision(CONTRADICTED, "lies below the margin of {margin}")
    return Decision(INCONCLUSIVE, "reaches to both sides of the margin of {margin}")


def decide_equivalence(interval: Interval, margin: float, published: float) -> Decision:
    """Test |effect| < `margin`."""
    if -margin < interval.low and interval.high < margin:
        return Decision(SUPPORTED, "lies within the margin of ±{margin}")
    if interval.low > margin or interval.high < -margin:
        return Decision(CONTRADICTED, "lies beyond the margin of ±{margin}")
    return Decision(INCONCLUSIVE, "reaches to both sides of the margin of {margin}")


def compute_minimum_interval(intervals: Sequence[Interval]) -> Interval:
    """Return an interval for the minimum of several effects, for a claim about all of them."""
    return Interval(*map(min, zip(*map(astuple, intervals), strict=True)))


def compute_max_abs_interval(intervals: Sequence[Interval]) -> Interval:
    """Return an interval for the maximum absolute value of several effects."""
    return Interval(
        max(abs(interval.estimate) for interval in intervals),
        max(max(interval.low, -interval.high, 0) for interval in intervals),
        max(max(interval.high, -interval.low) for interval in intervals),
    )


def average_contrasts(contrasts: Sequence[Contrast]) -> Contrast:
    """Average the contrasts for each unit. A unit that is missing from any of them gets NaN."""
    higher = pd.concat([contrast.higher for contrast in contrasts], axis=1)
    lower = pd.concat([contrast.lower for contrast in contrasts], axis=1)
    return Contrast(higher.mean(axis=1, skipna=False), lower.mean(axis=1, skipna=False))


def estimate_effect(
    contrasts: Sequence[Contrast],
    units: str,
    claim_count: int,
    *,
    reducer: IntervalReducer = compute_minimum_interval,
    relative: bool = False,
    resolution: float = 0.0,
) -> Estimate:
    """Reduce paired t intervals to one, with a Bonferroni correction for claims × contrasts."""
    differences = [(contrast.higher - contrast.lower).dropna() for contrast in contrasts]
    count = min(map(len, differences))
    if count < 2:
        raise InsufficientDataError(f"A test needs at least two {units}.")
    family_size = claim_count * len(contrasts)
    compare = partial(
        compute_paired_difference, relative=relative, family_size=family_size, resolution=resolution
    )
    paired = [compare(contrast.higher, contrast.lower) for contrast in contrasts]
    intervals = [difference.interval for difference in paired]
    detectable = max(compute_detectable_effect(part, count, family_size) for part in intervals)
    interval = reducer(intervals)
    estimate = Estimate(interval, count, f"{count} {units}", detectable, family_size=claim_count)
    if not relative:
        estimate = replace(estimate, differences=_find_nearest_mean(differences, interval.estimate))
    if len(paired) > 1:
        return estimate
    return replace(estimate, wins=paired[0].losses, ties=paired[0].ties, losses=paired[0].wins)


def _find_nearest_mean(differences: Sequence[pd.Series], target: float) -> pd.Series:
    """Return the series, negated or not, whose mean is nearest to `target`."""
    candidates = [*differences, *(-series for series in differences)]
    return min(candidates, key=lambda series: round(abs(series.mean() - target), TIE_DECIMALS))


def select_suite_trials(trials: pd.DataFrame, method: str) -> pd.DataFrame:
    if trials.empty:
        raise InsufficientDataError(NO_SUITE_MESSAGE)
    selected = trials[trials["method"] == method]
    if selected.empty:
        raise InsufficientDataError(f"The suite leaves out the method {method}.")
    return selected


def average_by_dataset(trials: pd.DataFrame, method: str, measure: str = "test_error") -> pd.Series:
    return select_suite_trials(trials, method).groupby("dataset")[measure].mean()


def estimate_across_datasets(contrast: Contrast, claim_count: int, relative: bool) -> Estimate:
    """Estimate an effect with the data set as the unit, and add Wilcoxon's signed-rank test."""
    estimate = estimate_effect([contrast], "tables", claim_count, relative=relative)
    p_value = compute_wilcoxon_p(contrast.higher, contrast.lower, relative)
    signs = f"above 0 on {estimate.wins}, below on {estimate.losses}; rank test p = {p_value:.2g}"
    return replace(estimate, rank_p=p_value, description=f"{estimate.description} ({signs})")


def evaluate_claim(
    claim: Claim, context: ClaimContext, compute_estimate: Callable[[], Estimate]
) -> Verdict:
    """Apply the claim's rule. An `InsufficientDataError` gives the verdict `not tested`."""
    try:
        estimate = compute_estimate()
    except InsufficientDataError as error:
        return Verdict(claim, context, NOT_TESTED, str(error))
    if claim.rule is not decide_superiority:  # the other rules test against the margin, not 0
        estimate = replace(estimate, detectable=context.margin + estimate.detectable)
    decision = claim.rule(estimate.interval, context.margin, context.published)
    reason = _format_reason(decision, estimate, context)
    verdict = Verdict(claim, context, decision.verdict, reason, estimate, estimate.caveat)
    is_significant = estimate.rank_p * estimate.family_size < 1 - CONFIDENCE_LEVEL
    if decision.verdict == INCONCLUSIVE and estimate.interval.contains(0) and is_significant:
        direction = "supports" if (estimate.wins or 0) > (estimate.losses or 0) else "opposes"
        wins = f"it holds on {estimate.wins} of {estimate.count} tables"
        return verdict.add_caveat(f"The rank test {direction} the claim: {wins}.")
    return verdict


def format_effect(value: float, relative: bool, sign: str = "+") -> str:
    return format(value, f"{sign}.1%" if relative else f"{sign}.4f").replace("-", "−")


def _format_reason(decision: Decision, estimate: Estimate, context: ClaimContext) -> str:
    format_value = partial(format_effect, relative=context.relative)
    interval = estimate.interval
    margin = f"{context.margin:.0%}" if context.relative else f"{context.margin:.2g}"
    reason = (
        f"{format_value(interval.estimate)} over {estimate.description}. "
        f"Its interval, {format_value(interval.low)} to {format_value(interval.high)}, "
        f"{decision.explanation.format(margin=margin)}."
    )
    if not math.isnan(context.published):
        position = "inside" if interval.contains(context.published) else "outside"
        reason += f" The paper's figure, {format_value(context.published)}, is {position} it."
    if decision.verdict == INCONCLUSIVE:
        effect = format_value(estimate.detectable, sign="")
        reason += f" The smallest effect that this test finds {POWER:.0%} of the time is {effect}."
    return reason
