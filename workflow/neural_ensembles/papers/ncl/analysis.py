"""The first paper's claims: on its data, paired by split, and on the suite, paired by table."""

import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import combinations

import pandas as pd

from neural_ensembles.papers.claims import (
    ALL_DATASETS,
    NO_SUITE_MESSAGE,
    AnalysisConfig,
    Claim,
    ClaimContext,
    Contrast,
    Estimate,
    InsufficientDataError,
    IntervalReducer,
    Verdict,
    average_by_dataset,
    average_contrasts,
    compute_max_abs_interval,
    compute_minimum_interval,
    decide_equivalence,
    decide_minimum_effect,
    decide_superiority,
    estimate_across_datasets,
    estimate_effect,
    evaluate_claim,
    select_suite_trials,
)
from neural_ensembles.papers.ncl.lambda_analysis import (
    Architecture,
    FlowScores,
    format_architecture,
    format_lams,
)
from neural_ensembles.papers.plan import PAPER_FLOW_DATASET
from neural_ensembles.stats.intervals import Interval
from neural_ensembles.stats.paired import MARGIN, RELATIVE_MARGIN

UNTUNED_CONDITION = "If neither tunes its learning rate"
ONE_LAMBDA_MESSAGE = "The run has only one fixed λ."

type Ensembles = Sequence[FlowScores]  # one for each architecture, in ascending order
type ContrastBuilder = Callable[[Ensembles], list[Contrast]]
type SuiteContrastBuilder = Callable[[SuiteTrials], Contrast]


@dataclass(frozen=True)
class FlowClaim(Claim):
    """A claim on the paper's architectures that have `source` trials and these `hidden` sizes.

    `{lams}` in a measure stands for the run's fixed values of λ. `alternative` is the description
    and the contrasts of a second test, which adds a caveat if it disagrees.
    """

    paper = "first"
    measure: str
    build_contrasts: ContrastBuilder
    suite_measure: str = ""
    build_suite_contrast: SuiteContrastBuilder | None = None  # None if the suite does not test it
    source: str = "fixed"
    hidden: tuple[int, ...] = (2, 3, 4)
    reducer: IntervalReducer = compute_minimum_interval
    alternative: tuple[str, ContrastBuilder] | None = None


def _contrast_all_lams(ensembles: Ensembles) -> list[Contrast]:
    lams = sorted(ensembles[0].select_trials("fixed")["lam"].unique())
    if len(lams) < 2:
        raise InsufficientDataError(ONE_LAMBDA_MESSAGE)
    return [
        scores.make_contrast(scores.select_fixed(first), scores.select_fixed(second))
        for scores in ensembles
        for first, second in combinations(lams, 2)
    ]


def _contrast_lambda_one(ensembles: Ensembles) -> list[Contrast]:
    return [
        scores.make_contrast(
            scores.select_fixed(1), scores.select_best(scores.select_fixed(0, 0.5))
        )
        for scores in ensembles
    ]


def _contrast_half_with_zero(ensembles: Ensembles) -> list[Contrast]:
    contrasts = [
        scores.make_contrast(scores.select_fixed(0.5), scores.select_fixed(0))
        for scores in ensembles
    ]
    return [average_contrasts(contrasts)]


def _contrast_in_largest(ensembles: Ensembles) -> list[Contrast]:
    return _contrast_half_with_zero(ensembles[-1:])


def _contrast_sizes(ensembles: Ensembles) -> list[Contrast]:
    if len(ensembles) < 2:
        raise InsufficientDataError("The run has only one of the paper's architectures.")
    [smallest], [largest] = _contrast_half_with_zero(ensembles[:1]), _contrast_in_largest(ensembles)
    return [Contrast(largest.higher - largest.lower, smallest.higher - smallest.lower)]


def _select_fixed_and_evolved(scores: FlowScores) -> tuple[pd.DataFrame, pd.DataFrame]:
    return scores.select_best(scores.select_trials("fixed")), scores.select_trials("evolved")


def _contrast_evolved(ensembles: Ensembles) -> list[Contrast]:
    contrasts = [scores.make_contrast(*_select_fixed_and_evolved(scores)) for scores in ensembles]
    return [average_contrasts(contrasts)]


def _contrast_positive(ensembles: Ensembles) -> list[Contrast]:
    return [scores.make_contrast(*scores.select_best_by_sign()) for scores in ensembles]


def _contrast_negative(ensembles: Ensembles) -> list[Contrast]:
    return [Contrast(contrast.lower, contrast.higher) for contrast in _contrast_positive(ensembles)]


def _contrast_single(ensembles: Ensembles, suffix: str = "_tuned") -> list[Contrast]:
    sources = f"single{suffix}", f"evolved{suffix}"
    if not ensembles[0].list_architectures(sources[0]):
        raise InsufficientDataError("The run has no single network.")
    contrasts = [scores.make_contrast(*map(scores.select_trials, sources)) for scores in ensembles]
    return [average_contrasts(contrasts)]


@dataclass(frozen=True, eq=False)
class SuiteTrials:
    """The trials on the suite's regression and flow tables, with contrasts paired by table."""

    trials: pd.DataFrame
    capacity: pd.DataFrame
    config: AnalysisConfig

    def contrast_methods(self, higher: str, lower: str) -> Contrast:
        return Contrast(*(average_by_dataset(self.trials, method) for method in (higher, lower)))

    def contrast_worst_with_best(self) -> Contrast:
        """Select λ per table: it may help one and harm another, which a fixed pair would hide."""
        lams = self.config.lams
        if len(lams) < 2:
            raise InsufficientDataError(ONE_LAMBDA_MESSAGE)
        worst = self._select_lam(lams, "validation", best=False)
        return Contrast(worst, self._select_lam(lams, "validation"))

    def contrast_lambda_one(self) -> Contrast:
        errors = average_by_dataset(self.trials, "lam_1")
        return Contrast(errors, self._select_lam([0, 0.5], self.config.fitness))

    def contrast_sizes(self) -> Contrast:
        if self.capacity.empty:
            raise InsufficientDataError(NO_SUITE_MESSAGE)
        if self.capacity["hidden"].nunique() < 2:
            raise InsufficientDataError("The suite has members of only one size.")
        ratios = [
            average_by_dataset(trials, "lam_0.5") / average_by_dataset(trials, "lam_0")
            for _, trials in self.capacity.groupby("hidden")
        ]
        return Contrast(ratios[-1], ratios[0])

    def _select_lam(self, lams: Sequence[float], rows: str, best: bool = True) -> pd.Series:
        """Return each table's test error with the best, or worst, λ on these `rows` of a split."""
        trials = pd.concat([select_suite_trials(self.trials, f"lam_{lam:g}") for lam in lams])
        ranked = trials.sort_values(f"{rows}_error", ascending=best, kind="stable")
        return ranked.drop_duplicates(["dataset", "repeat"]).groupby("dataset")["test_error"].mean()


FLOW_CLAIMS = [
    FlowClaim(
        "lambda_matters",
        "The choice of λ matters.",
        decide_minimum_effect,
        "The largest gap in ARV between two of {lams}, in any architecture",
        _contrast_all_lams,
        "Test error of the worst of {lams} on validation rows over the best's, minus 1",
        SuiteTrials.contrast_worst_with_best,
        reducer=compute_max_abs_interval,
    ),
    FlowClaim(
        "lambda_1_never_best",
        "λ = 1 is never the best.",
        decide_superiority,
        "ARV of λ = 1 minus that of the better of 0 and 0.5, where λ = 1 does best",
        _contrast_lambda_one,
        "Test error of λ = 1 over that of the better of 0 and 0.5, minus 1",
        SuiteTrials.contrast_lambda_one,
    ),
    FlowClaim(
        "no_clear_winner",
        "There is no clear winner between λ = 0 and λ = 0.5.",
        decide_equivalence,
        "ARV of λ = 0.5 minus that of λ = 0, averaged over architectures",
        _contrast_half_with_zero,
        "Test error of λ = 0.5 over that of λ = 0, minus 1",
        lambda suite: suite.contrast_methods("lam_0.5", "lam_0"),
    ),
    FlowClaim(
        "lambda_0_gains_with_size",
        "λ = 0 gains on λ = 0.5 as the ensemble and its networks grow.",
        decide_superiority,
        "The lead in ARV of λ = 0 over 0.5 in the largest architecture minus that in the smallest",
        _contrast_sizes,
        "The lead of λ = 0 over 0.5 with the largest members, against that with the smallest",
        SuiteTrials.contrast_sizes,
        alternative=("If λ = 0 must lead in the largest architecture", _contrast_in_largest),
    ),
    FlowClaim(
        "evolved_beats_fixed",
        "An evolved λ beats the best fixed λ.",
        decide_superiority,
        "ARV of the best of {lams} minus that of the evolved λ",
        _contrast_evolved,
        "Test error of the best of {lams} over that of the evolved λ, minus 1",
        lambda suite: suite.contrast_methods("best_fixed", "evolved"),
        source="evolved",
    ),
    FlowClaim(
        "best_lambda_negative",
        "The best λ is negative with 3 or 4 hidden units.",
        decide_superiority,
        "ARV of the grid's best λ from 0 up minus that of its best negative λ, at its lowest",
        _contrast_negative,
        "Test error of the best λ from 0 up over that of the best negative λ, minus 1",
        lambda suite: suite.contrast_methods("best_nonnegative", "best_negative"),
        source="grid",
        hidden=(3, 4),
    ),
    FlowClaim(
        "best_lambda_positive",
        "The best λ is positive with 2 hidden units.",
        decide_superiority,
        "ARV of the grid's best negative λ minus that of its best λ from 0 up, at its lowest",
        _contrast_positive,
        source="grid",
        hidden=(2,),
    ),
    FlowClaim(
        "ensemble_beats_single",
        "The ensemble beats one large network.",
        decide_superiority,
        "ARV of one network with as many weights minus the evolved ensemble's, both tuned",
        _contrast_single,
        "Test error of one equally large network over the evolved ensemble's, both tuned, minus 1",
        lambda suite: suite.contrast_methods("single_tuned", "evolved_tuned"),
        source="evolved",
        alternative=(UNTUNED_CONDITION, partial(_contrast_single, suffix="")),
    ),
]


def evaluate_flow_claims(
    trials: pd.DataFrame | None, published: pd.DataFrame, config: AnalysisConfig
) -> Iterator[Verdict]:
    """Yield each claim's verdicts on training and test rows. `trials` are Austria's, if any.

    The paper reports training errors, so only those verdicts are headlines and quote its effects.
    """
    paper = _convert_published(published)
    for claim in FLOW_CLAIMS:
        measure = claim.measure.format(lams=format_lams(config.lams))
        for rows, column in {"training": "train_arv", "test": "test_arv"}.items():
            scores = None if trials is None else FlowScores(trials, column, config.fitness)
            context = ClaimContext(
                "table", PAPER_FLOW_DATASET, rows, measure, MARGIN, headline=False
            )
            if rows == "training":
                effect = _compute_published_effect(claim, scores or paper, paper)
                context = replace(context, published=effect, headline=True)
            estimate = partial(_estimate_on_flows, scores, paper, config)
            verdict = evaluate_claim(claim, context, partial(estimate, claim))
            if claim.alternative:
                condition, build_contrasts = claim.alternative
                variant = replace(claim, build_contrasts=build_contrasts)
                context = replace(context, published=math.nan)
                alternative = evaluate_claim(claim, context, partial(estimate, variant))
                verdict = verdict.note_alternative(alternative, condition)
            yield verdict


def _convert_published(published: pd.DataFrame) -> FlowScores:
    """Represent the paper's means as two equal trials on one split, with all its λ as the grid."""
    means = pd.concat([published, published.assign(source="grid")])
    trials = means.merge(pd.Series([0, 1], name="trial"), how="cross")
    return FlowScores(trials.assign(split=0, train_arv=trials["mean"]), "train_arv", "train")


def _compute_published_effect(claim: FlowClaim, scores: FlowScores, paper: FlowScores) -> float:
    try:
        architectures = _find_architectures(claim, scores, paper)
        contrasts = claim.build_contrasts(list(map(paper.select_architecture, architectures)))
    except InsufficientDataError:
        return math.nan
    effects = [(contrast.higher - contrast.lower).item() for contrast in contrasts]
    return claim.reducer([Interval(effect, effect, effect) for effect in effects]).estimate


def _find_architectures(
    claim: FlowClaim, scores: FlowScores, paper: FlowScores
) -> list[Architecture]:
    """Return the claim's architectures that both the paper and the run have."""
    claimed = [sizes for sizes in paper.list_architectures() if sizes[1] in claim.hidden]
    if available := sorted(set(claimed) & set(scores.list_architectures(claim.source))):
        return available
    names = ", ".join(map(format_architecture, claimed))
    message = f"The run has no {claim.source} λ for any of the architectures {names}."
    raise InsufficientDataError(message)


def _estimate_on_flows(
    scores: FlowScores | None, paper: FlowScores, config: AnalysisConfig, claim: FlowClaim
) -> Estimate:
    if scores is None:
        message = "The run lacks the Austrian flows, and no other table substitutes for them."
        raise InsufficientDataError(message)
    architectures = _find_architectures(claim, scores, paper)
    ensembles = list(map(scores.select_architecture, architectures))
    contrasts = claim.build_contrasts(ensembles)
    units = f"splits ({', '.join(map(format_architecture, architectures))})"
    estimate = estimate_effect(contrasts, units, len(FLOW_CLAIMS), reducer=claim.reducer)
    if claim.name != "evolved_beats_fixed":
        return estimate
    best_fixed, evolved = (
        pd.concat(trials).groupby(["members", "hidden", "split"])["lam"].median()
        for trials in zip(*map(_select_fixed_and_evolved, ensembles), strict=True)
    )
    return replace(estimate, caveat=_describe_self_comparison(evolved, best_fixed, config.max_lam))


def _describe_self_comparison(
    evolved: pd.Series, best_fixed: pd.Series, max_lam: float | None
) -> str:
    """Return a caveat if some searches end on `max_lam` where that is also the best fixed λ."""
    is_on_bound = evolved == max_lam
    identical_count = int((is_on_bound & (best_fixed.reindex(evolved.index) == evolved)).sum())
    if not identical_count:
        return ""
    return (
        f"{is_on_bound.sum()} of {len(evolved)} searches end on their bound; in {identical_count}, "
        f"λ = {max_lam:g} is compared with itself."
    )


def evaluate_ncl_suite_claims(suite: SuiteTrials) -> Iterator[Verdict]:
    """Yield one verdict per claim, on relative errors over regression and flow tables together."""
    for claim in FLOW_CLAIMS:
        if not (build_contrast := claim.build_suite_contrast):
            continue
        measure = claim.suite_measure.format(lams=format_lams(suite.config.lams))
        context = ClaimContext(
            "suite", ALL_DATASETS, "test", measure, RELATIVE_MARGIN, relative=True
        )
        estimate = partial(_estimate_on_suite, suite, claim)
        verdict = evaluate_claim(claim, context, partial(estimate, build_contrast))
        if claim.name == "ensemble_beats_single":
            untuned = partial(estimate, lambda suite: suite.contrast_methods("single", "evolved"))
            alternative = evaluate_claim(claim, context, untuned)
            verdict = verdict.note_alternative(alternative, UNTUNED_CONDITION)
        yield verdict


def _estimate_on_suite(
    suite: SuiteTrials, claim: FlowClaim, build_contrast: SuiteContrastBuilder
) -> Estimate:
    config = suite.config
    if claim.source == "grid" and config.suite_hidden not in claim.hidden:
        raise InsufficientDataError(f"The suite's members have {config.suite_hidden} hidden units.")
    claim_count = sum(bool(other.build_suite_contrast) for other in FLOW_CLAIMS)
    estimate = estimate_across_datasets(build_contrast(suite), claim_count, relative=True)
    if claim.name != "evolved_beats_fixed":
        return estimate
    evolved, best_fixed = (
        select_suite_trials(suite.trials, method).set_index(["dataset", "repeat"])["lam"]
        for method in ("evolved", "best_fixed")
    )
    return replace(estimate, caveat=_describe_self_comparison(evolved, best_fixed, config.max_lam))
