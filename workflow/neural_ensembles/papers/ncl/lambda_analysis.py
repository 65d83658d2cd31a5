"""The effects of λ in the trials of the first paper (Yao, Fischer and Brown)."""

import math
import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from functools import cached_property
from itertools import product

import pandas as pd

from neural_ensembles.papers.claims import (
    Contrast,
    InsufficientDataError,
    MethodScores,
    Record,
    compare_methods,
)
from neural_ensembles.stats.paired import MARGIN, Difference, compute_paired_difference
from neural_ensembles.utils.text import format_number, join_words

ARCHITECTURE_KEYS = ["members", "hidden"]
SEARCH_KEYS = [*ARCHITECTURE_KEYS, "seed"]
LAMBDA_KEYS = [*ARCHITECTURE_KEYS, "lam"]
FLOW_MEASURES = ("train_arv", "test_arv", "test_arv_flow")
INDEPENDENT = "lam_0"
VALIDATED = "validated"  # the λ with the lowest validation error in each split

type Architecture = tuple[int, int]  # member count and hidden units


def format_architecture(architecture: Architecture) -> str:
    return "{}x{}".format(*architecture)


def format_lams(lams: Iterable[float]) -> str:
    """Return a phrase such as "λ = 0, 0.5 and 1"."""
    return f"λ = {join_words(format_number(lam, 'g') for lam in sorted(lams))}"


@dataclass(frozen=True, eq=False)
class FlowScores:
    """One `measure` of a flow table's trials. A λ is selected by its ARV on the `fitness` rows."""

    trials: pd.DataFrame
    measure: str
    fitness: str

    def list_architectures(self, source: str = "fixed") -> list[Architecture]:
        pairs = self.select_trials(source)[ARCHITECTURE_KEYS].drop_duplicates().to_numpy()
        return sorted((int(members), int(hidden)) for members, hidden in pairs)

    def select_architecture(self, architecture: Architecture) -> FlowScores:
        is_selected = (self.trials[ARCHITECTURE_KEYS] == list(architecture)).all(axis=1)
        return replace(self, trials=self.trials[is_selected])

    def select_trials(self, source: str) -> pd.DataFrame:
        return self.trials[self.trials["source"] == source]

    def select_fixed(self, *lams: float) -> pd.DataFrame:
        trials = self.select_trials("fixed")
        if missing := set(lams) - set(trials["lam"]):
            raise InsufficientDataError(f"The run leaves out {format_lams(missing)}.")
        return trials[trials["lam"].isin(lams)]

    def select_best_by_sign(self) -> tuple[pd.DataFrame, pd.DataFrame]:
        """Return the trials of the grid's best negative λ, and of its best nonnegative λ."""
        grid = self.select_trials("grid")
        is_negative = grid["lam"] < 0
        if is_negative.all() or not is_negative.any():
            raise InsufficientDataError("The λ grid needs values both below 0 and from 0 up.")
        return self.select_best(grid[is_negative]), self.select_best(grid[~is_negative])

    def select_best(self, trials: pd.DataFrame) -> pd.DataFrame:
        """Select λ on each split's other trials (leave-one-out), to avoid selection bias."""
        fitness = trials[f"{self.fitness}_arv"]
        others = fitness.groupby([trials["split"], trials["lam"]]).transform("sum") - fitness
        return trials.loc[others.groupby([trials["split"], trials["trial"]]).idxmin()]

    def average_by_split(self, trials: pd.DataFrame) -> pd.Series:
        return trials.groupby("split")[self.measure].mean()

    def make_contrast(self, higher: pd.DataFrame, lower: pd.DataFrame) -> Contrast:
        return Contrast(self.average_by_split(higher), self.average_by_split(lower))


def list_flow_comparisons(trials: pd.DataFrame, fitness: str) -> Iterator[Record]:
    for measure in FLOW_MEASURES:
        scores = FlowScores(trials, measure, fitness)
        for architecture in scores.list_architectures():
            keys = {"measure": measure, "architecture": format_architecture(architecture)}
            yield from (row | keys for row in _compare_in_architecture(scores, architecture))


def _compare_in_architecture(
    all_scores: FlowScores, architecture: Architecture
) -> Iterator[Record]:
    """Compare the values of λ, and compare the baselines with the largest ensemble."""
    scores = all_scores.select_architecture(architecture)

    def summarize_trials(name: str, trials: pd.DataFrame) -> MethodScores:
        return MethodScores(name, scores.average_by_split(trials), trials["lam"].median())

    def summarize_sources(scores: FlowScores, *sources: str) -> list[MethodScores]:
        trials = {source: scores.select_trials(source) for source in sources}
        return [summarize_trials(source, rows) for source, rows in trials.items() if len(rows)]

    def summarize_lams(trials: pd.DataFrame) -> tuple[MethodScores, list[MethodScores]]:
        methods = [summarize_trials(f"λ = {lam:g}", rows) for lam, rows in trials.groupby("lam")]
        return min(methods, key=lambda method: abs(method.lam)), methods

    singles = summarize_sources(scores, "single_tuned")
    baselines = [single._replace(lam=math.nan) for single in singles]
    if [architecture] == all_scores.list_architectures("evolved_tuned")[-1:]:
        baselines += summarize_sources(all_scores, "gravity", "poisson", "boosting")
    for ensemble in summarize_sources(scores, "evolved_tuned"):
        yield from compare_methods("baselines", ensemble, baselines)

    nearest_zero, methods = summarize_lams(scores.select_trials("fixed"))
    methods = [method for method in methods if method is not nearest_zero]
    methods += summarize_sources(scores, "published", "evolved")
    if len(grid := scores.select_trials("grid")):
        methods.append(summarize_trials("best_grid", scores.select_best(grid)))
        yield from compare_methods("grid", *summarize_lams(grid))
    yield from compare_methods("lambda", nearest_zero, methods)
    with suppress(InsufficientDataError):
        negative, nonnegative = scores.select_best_by_sign()
        reference = summarize_trials("best_other", nonnegative)
        yield from compare_methods("sign", reference, [summarize_trials("best_negative", negative)])


def list_regression_comparisons(trials: pd.DataFrame) -> Iterator[Record]:
    """Compare the single network with the ensemble, and the rest with the fixed λ nearest 0."""
    methods = {}
    for method, rows in trials.set_index("repeat").groupby("method", sort=False):
        name = re.sub("^lam_", "λ = ", str(method))
        methods[name] = MethodScores(name, rows["test_error"], rows["lam"].median())
    single = methods.pop("single_tuned")._replace(lam=math.nan)
    records = list(compare_methods("baselines", methods["evolved_tuned"], [single]))
    fixed = [name for name in methods if name.startswith("λ = ")]
    nearest_zero = methods.pop(min(fixed, key=lambda name: abs(methods[name].lam)))
    records += compare_methods("methods", nearest_zero, list(methods.values()))
    return (record | {"measure": "test_arv"} for record in records)


@dataclass(frozen=True, eq=False)
class SeededSearches:
    """Searches for λ from several seeds, to test whether a negative result is signal or drift.

    `trials` retrain each search's result and the fixed λ. The sampling unit is the search: its
    trials share one evolved λ, so they are not independent.
    """

    trials: pd.DataFrame
    generations: pd.DataFrame
    fitness: str = "train"

    @cached_property
    def final_lams(self) -> pd.DataFrame:
        """Each search's final `lam`, with its mean ARV when `retrained`."""
        final = self.generations.sort_values("generation").groupby(SEARCH_KEYS).last()
        evolved = self.trials[self.trials["source"] == "evolved"]
        retrained = evolved.groupby(SEARCH_KEYS)[f"{self.fitness}_arv"].mean()
        return final[["lam"]].assign(retrained=retrained).reset_index()

    @property
    def reference_lam(self) -> float:
        """The fixed λ nearest 0."""
        return float(min(sorted(self.trials.query("source != 'evolved'")["lam"]), key=abs))

    @cached_property
    def negative_lam_difference(self) -> Difference | None:
        """The retrained negative results against `reference_lam`, or None with fewer than two."""
        negative = self.final_lams.query("lam < 0").set_index(SEARCH_KEYS)["retrained"]
        if len(negative) < 2:
            return None
        fixed = self.trials.query("source != 'evolved'")
        errors = fixed.pivot_table(f"{self.fitness}_arv", index=SEARCH_KEYS, columns="lam")
        return compute_paired_difference(negative, errors[self.reference_lam])

    @property
    def finding(self) -> str:
        """`signal` if negative λ are better, `drift` if any gain is within the margin, `none` if
        no search ended below 0, and otherwise `unclear`."""
        if self.negative_lam_difference is None:
            return "unclear" if (self.final_lams["lam"] < 0).any() else "none"
        if self.negative_lam_difference.finding == "better":
            return "signal"
        return "drift" if self.negative_lam_difference.low > -MARGIN else "unclear"


def compare_with_published(
    published: pd.DataFrame, fitted: pd.DataFrame, reproduced: pd.DataFrame
) -> pd.DataFrame:
    """Return each source's `_mean`, `_min` and `_max` training ARV by architecture and fixed λ.

    Only the first seed of `fitted` is used, so that all ranges span equally many trials.
    """
    statistics = ["mean", "min", "max"]
    first_seed = fitted[fitted["seed"] == fitted["seed"].min()]
    fitted, reproduced = (
        trials.query("source == 'fixed'").groupby(LAMBDA_KEYS)["train_arv"].agg(statistics)
        for trials in (first_seed, reproduced)
    )
    published = published.query("source == 'fixed'").set_index(LAMBDA_KEYS)[statistics]
    table = fitted.add_prefix("fitted_").join(reproduced.add_prefix("ours_"))
    return table.join(published.add_prefix("published_")).reset_index()


def compute_lambda_one_cost(comparison: pd.DataFrame, source: str) -> pd.Series:
    """Return the mean ARV at λ = 1 minus that at λ = 0, for each architecture that has both."""
    means = comparison.pivot(index=ARCHITECTURE_KEYS, columns="lam", values=f"{source}_mean")
    means = means.reindex(columns=[0, 1])
    return (means[1] - means[0]).dropna()


@dataclass(frozen=True, eq=False)
class CapacityAnalysis:
    """The relative change in test error from λ = 0, by member size, with the table as the unit."""

    trials: pd.DataFrame  # a row for each `dataset`, `repeat`, `hidden` and `method`

    @property
    def hidden_sizes(self) -> list[int]:
        return sorted(self.trials["hidden"].unique().tolist())

    @cached_property
    def errors(self) -> pd.DataFrame:
        """Mean test errors by `hidden` and `dataset`, of each method and `VALIDATED`."""
        splits = self.trials.groupby(["hidden", "dataset", "repeat"])
        validated = self.trials.loc[splits["validation_error"].idxmin()].assign(method=VALIDATED)
        trials = pd.concat([self.trials.sort_values("lam"), validated])
        return trials.pivot_table("test_error", ["hidden", "dataset"], "method", sort=False)

    def compute_gain(self, hidden: int, method: str = VALIDATED) -> Difference:
        """Compare `method` with λ = 0. Intervals are simultaneous over all sizes and methods."""
        errors = self.errors.loc[hidden]
        family_size = len(self.hidden_sizes) * (len(errors.columns) - 1)
        return compute_paired_difference(
            errors[method], errors[INDEPENDENT], relative=True, family_size=family_size
        )

    def tabulate_gains(self) -> pd.DataFrame:
        return pd.DataFrame(
            {"hidden": hidden, "method": method, **asdict(self.compute_gain(hidden, method))}
            for hidden, method in product(self.hidden_sizes, self.errors.columns.drop(INDEPENDENT))
        )

    def compute_trend(self) -> Difference:
        """Compare the validated λ's error ratio between the smallest and the largest members."""
        ratios, sizes = self.errors[VALIDATED] / self.errors[INDEPENDENT], self.hidden_sizes
        return compute_paired_difference(ratios[sizes[0]], ratios[sizes[-1]], relative=True)


def decompose_test_error(trials: pd.DataFrame) -> pd.DataFrame:
    """Decompose the grid's test ARV in `splits.csv`, by architecture and λ, over `count` splits.

    member_error = bias + variance, and ensemble_error = member_error - diversity. `bias` is
    squared, and `variance` is that of a member over initial weights.
    """
    grid = trials[trials["source"] == "grid"].astype({"members": int, "hidden": int})
    terms = {
        "ensemble_error": grid["test_arv"],
        "member_error": grid["test_member_arv"],
        "bias": grid["test_member_arv"] - grid["test_member_variance"],
        "variance": grid["test_member_variance"],
        "diversity": grid["test_member_arv"] - grid["test_arv"],
    }
    groups = grid.assign(**terms).groupby(LAMBDA_KEYS)
    return groups[list(terms)].mean().assign(count=groups["split"].nunique()).reset_index()


@dataclass(frozen=True)
class LambdaVersusSeed:
    """Relative changes in the estimators' test loss, with the table as the unit."""

    gain: Difference  # the default λ against λ = 0; a negative value favours the default
    seed_change: float  # the mean absolute change between consecutive seeds, at the default λ
    default_lam: float

    @property
    def exceeds_seed(self) -> bool:
        """Whether the default λ lowers the loss by significantly more than `seed_change`."""
        return -self.gain.high > self.seed_change


def compare_lambda_with_seed(trials: pd.DataFrame) -> LambdaVersusSeed:
    """Summarize `suite/estimators.csv`, which needs at least two tables and two seeds."""
    default, independent = (
        rows.pivot_table("test_loss", index="dataset", columns="seed")
        for rows in (trials[trials["is_default"]], trials[trials["lam"] == 0])
    )
    gain = compute_paired_difference(default.mean(axis=1), independent.mean(axis=1), relative=True)
    seed_change = default.T.pct_change().abs().mean().mean()
    default_lam = trials.loc[trials["is_default"], "lam"].median()
    return LambdaVersusSeed(gain, float(seed_change), float(default_lam))
