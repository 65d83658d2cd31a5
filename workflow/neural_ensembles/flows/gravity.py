"""Gravity models: their terms, the flow model's first stage, and the Poisson baseline.

The first stage has a random intercept and a random distance slope for each origin and destination.
"""

from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from itertools import compress, product
from typing import Literal, Self

import numpy as np
import pandas as pd

from neural_ensembles.flows.columns import ENDS, SIZES
from neural_ensembles.flows.glm import (
    DesignMatrix,
    TweedieGLM,
    apply_inverse_link,
    fit_mixed_model,
    make_indicator_block,
)
from neural_ensembles.flows.regions import RegionIndex, encode_regions
from neural_ensembles.flows.schema import is_intrazonal

type TermForm = Literal["log", "linear", "level", "missing", "segment"]

MAX_LEVELS = 30  # of one category; rarer ones are merged into the most frequent
MIN_COST_RATIO = 0.05  # to the 5th percentile: a smaller cost is a placeholder for 0
KNOT_QUANTILES = (0.25, 0.5, 0.75)  # of distance, for the piecewise-linear decay
# Prior standard deviations, in log flow per standard deviation of a term.
MAIN_TERM_STD = 10.0
OTHER_TERM_STD = 1.0
RANDOM_EFFECT_STDS = (0.5, 0.5, 0.1, 0.1)  # intercepts of origin and destination, then slopes
BASELINE_PENALTY = 1e-6  # keeps the effect of a region with only zero flows finite


@dataclass(frozen=True)
class Term:
    """One regressor. "level" and "missing" are indicators, and "segment" is a clipped logarithm."""

    column: str
    form: TermForm
    level: str = ""  # or a segment's range, as text
    sign: int = 0  # the sign constraint on the elasticity, or 0 for none
    lower_bound: float = 0.0  # values are clipped to the bounds before a logarithm is taken
    upper_bound: float = np.inf
    center: float = 0.0
    scale: float = 1.0
    low: float = 0.0  # the standardised minimum and maximum in training
    high: float = 0.0

    @property
    def label(self) -> str:
        suffix = "missing" if self.form == "missing" else self.level
        return f"{self.column}: {suffix}" if suffix else self.column

    @property
    def is_logarithmic(self) -> bool:
        return self.form in ("log", "segment")

    def compute_values(self, pairs: pd.DataFrame) -> np.ndarray:
        column = pairs[self.column]
        if self.form == "level":
            return (column == self.level).to_numpy(float)
        if self.form == "missing":
            return column.isna().to_numpy(float)
        if self.is_logarithmic:
            return np.log(column.to_numpy(float).clip(self.lower_bound, self.upper_bound))
        return column.to_numpy(float)

    def compute_standardized(self, pairs: pd.DataFrame) -> np.ndarray:
        return np.nan_to_num((self.compute_values(pairs) - self.center) / self.scale)

    def compute_clipped(self, pairs: pd.DataFrame) -> np.ndarray:
        """Standardise, and limit extrapolation to one standard deviation, except for a size."""
        values = self.compute_standardized(pairs)
        return values if self.column in SIZES else values.clip(self.low - 1, self.high + 1)

    def fit_scale(self, pairs: pd.DataFrame) -> Self | None:
        """Return the term with its center, scale and range, or None if it is constant."""
        values = self.compute_values(pairs)
        values = values[~np.isnan(values)]
        if len(values) == 0 or np.ptp(values) <= 1e-9 * np.abs(values).max():
            return None
        center, scale = float(values.mean()), float(values.std())
        low, high = (float((bound - center) / scale) for bound in (values.min(), values.max()))
        return replace(self, center=center, scale=scale, low=low, high=high)


def make_terms(
    pairs: pd.DataFrame, features: Sequence[str], costs: Collection[str] = (), min_rows: int = 1
) -> tuple[Term, ...]:
    """Return the terms that vary among the measured `pairs`.

    Interzonal pairs set each term's form and scale, since intrazonal values are often placeholders.
    """
    intrazonal = is_intrazonal(pairs)
    interzonal = pairs[~intrazonal] if intrazonal.any() and not intrazonal.all() else pairs
    terms = [
        Term(size, "log", sign=1, lower_bound=compute_pseudocount(pairs[size].to_numpy()))
        for size in SIZES
        if size in pairs
    ]
    terms.append(_make_cost_term(pairs, "distance", "log"))
    for name in features:
        column = interzonal[name]
        if isinstance(column.dtype, pd.CategoricalDtype):
            counts = column.value_counts(sort=False).sort_values(ascending=False, kind="stable")
            levels = counts.index[counts >= min_rows][1:MAX_LEVELS]
            terms += [Term(name, "level", level) for level in levels]
        elif name in costs:
            terms.append(_make_cost_term(pairs, name, _select_form(column.dropna(), is_cost=True)))
        else:
            form = _select_form(column.dropna(), is_cost=False)
            terms.append(Term(name, form, lower_bound=compute_pseudocount(column.to_numpy())))
        if column.isna().sum() >= min_rows:
            terms.append(Term(name, "missing"))
    return tuple(scaled for term in terms if (scaled := term.fit_scale(interzonal)))


def compute_pseudocount(values: np.ndarray) -> float:
    """Return half the smallest positive value, which replaces 0 under a logarithm."""
    positive = values[values > 0]
    return float(positive.min() / 2) if len(positive) else 1.0


def _make_cost_term(pairs: pd.DataFrame, name: str, form: TermForm) -> Term:
    values = pairs[name].to_numpy()
    positive = values[~is_intrazonal(pairs) & (values > 0)]
    threshold = MIN_COST_RATIO * np.quantile(positive, 0.05) if len(positive) else 0
    return Term(name, form, sign=-1, lower_bound=compute_pseudocount(values[values >= threshold]))


def _select_form(values: pd.Series, is_cost: bool) -> TermForm:
    """Select the logarithm for costs and wide-ranging values, whose effects are multiplicative."""
    if values.min() < 0 or values.nunique() <= 2:
        return "linear"
    if is_cost:
        return "log" if (values == 0).mean() < 0.1 else "linear"
    return "log" if values.max() > 2 * values.min() > 0 or values.skew() > 2 else "linear"


@dataclass(frozen=True)
class Preset:
    """The hyperparameters that differ between count data and continuous flows."""

    bandwidth: float  # of the neighbour kernel, in distances to the nearest neighbour
    penalty_factor: float  # on region effects; a larger one leaves more to the second stage
    power_offset: float  # added to the estimated Tweedie power
    exponent: float  # of observed / expected, before it is averaged over pairs


# Many flows are 0 or at the minimum count, and most flow is local.
COUNT_PRESET = Preset(bandwidth=0.8, penalty_factor=2.0, power_offset=0.0, exponent=1.0)
# Every flow is positive. The noise is about log-normal, so a large residual is less informative.
CONTINUOUS_PRESET = Preset(bandwidth=1.6, penalty_factor=1.0, power_offset=0.19, exponent=1 / 3)


def select_preset(flows: np.ndarray) -> Preset:
    """Detect counts by their zeros or, if those were omitted, by ties at the minimum."""
    has_ties = (flows == flows.min()).sum() > max(0.02 * len(flows), 1)
    return COUNT_PRESET if has_ties or not flows.all() else CONTINUOUS_PRESET


@dataclass(frozen=True, eq=False)
class EncodedPairs:
    """The region codes and the gravity design matrix of some pairs."""

    origins: np.ndarray
    destinations: np.ndarray
    intrazonal: np.ndarray
    design: DesignMatrix

    def __getitem__(self, rows: np.ndarray) -> EncodedPairs:
        return EncodedPairs(*(values[rows] for values in vars(self).values()))

    def compute_random_effects(self, coefficients: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the contributions of the random intercepts and slopes to each log mean."""
        effects = coefficients[self.design.fixed_count :]
        by_origin, by_destination = effects.reshape(len(RANDOM_EFFECT_STDS), -1)[:2]
        intercepts = by_origin[self.origins] + by_destination[self.destinations]
        return intercepts, self.design.random @ effects - intercepts


@dataclass(frozen=True, eq=False)
class PairEncoder:
    """Builds the first stage's design matrix from validated pairs."""

    region_index: RegionIndex
    terms: tuple[Term, ...]  # all except distance, which has a linear spline
    center: float = 0.0  # of the log distance
    scale: float = 1.0
    knots: tuple[float, ...] = ()

    @classmethod
    def from_pairs(
        cls, pairs: pd.DataFrame, flows: np.ndarray, index: RegionIndex, terms: tuple[Term, ...]
    ) -> Self:
        """Fit the spline's center and knots, with rows weighted by the square root of the flow."""
        encoder = cls(index, tuple(term for term in terms if term.column != "distance"))
        log_distances, weights = encoder._compute_log_distances(pairs), np.sqrt(flows)
        center = float(np.average(log_distances, weights=weights))
        scale = float(max(log_distances.std(), 1e-3))
        standardized = (log_distances - center) / scale
        knots = np.quantile(standardized, KNOT_QUANTILES, weights=weights, method="inverted_cdf")
        return replace(encoder, center=center, scale=scale, knots=tuple(knots.tolist()))

    def encode_pairs(self, pairs: pd.DataFrame) -> EncodedPairs:
        index, distances = self.region_index, pairs["distance"].to_numpy()
        origins, destinations = (encode_regions(pairs[end], index.names) for end in ENDS)
        intrazonal = is_intrazonal(pairs)
        log_distances = (self._compute_log_distances(pairs) - self.center) / self.scale
        mean_opportunities = index.log_size_within_radius[-1].mean()
        fixed = [
            np.ones(len(pairs)),
            intrazonal,
            log_distances,
            *(term.compute_clipped(pairs) for term in self.terms),
            *(np.maximum(log_distances - knot, 0) for knot in self.knots),
            index.compute_opportunities(origins, destinations, distances) - mean_opportunities,
            index.compute_opportunities(destinations, origins, distances) - mean_opportunities,
            intrazonal * index.log_spacings[origins],  # a wide region retains more of its flow
        ]
        blocks = [
            make_indicator_block(regions, index.code_count, values)
            for values in (None, log_distances)
            for regions in (origins, destinations)
        ]
        design = DesignMatrix.from_blocks(np.column_stack(fixed), *blocks)
        return EncodedPairs(origins, destinations, intrazonal, design)

    def fit_gravity(self, design: DesignMatrix, flows: np.ndarray, preset: Preset) -> TweedieGLM:
        is_main = [True] * 3 + [term.sign > 0 for term in self.terms]
        is_main += [False] * (design.fixed_count - len(is_main))
        stds = np.where(is_main, MAIN_TERM_STD, OTHER_TERM_STD), np.array(RANDOM_EFFECT_STDS)
        return fit_mixed_model(
            design, flows, *stds, None, preset.penalty_factor, preset.power_offset
        )

    def _compute_log_distances(self, pairs: pd.DataFrame) -> np.ndarray:
        # The offset keeps two regions with the same centroid from being an outlier.
        return np.log(pairs["distance"].to_numpy() + self.region_index.median_spacing / 2)


def predict_poisson_gravity(
    pairs: pd.DataFrame, flows: np.ndarray, features: Sequence[str] = ()
) -> np.ndarray:
    """Predict every row by Poisson pseudo-maximum likelihood, with region fixed effects.

    `pairs` come from `FlowSchema.read_pairs`, and rows whose flow is NaN are not fitted. A pair
    with an unseen origin or destination is predicted by a fit without that end's fixed effects.
    """
    measured = ~np.isnan(flows)
    unit = flows[measured].mean()
    columns = [term.compute_standardized(pairs) for term in make_terms(pairs[measured], features)]
    fixed = np.column_stack([np.ones(len(pairs)), is_intrazonal(pairs), *columns])
    blocks, is_seen = [], []
    for end in ENDS:
        names = np.asarray(pairs[end][measured].unique())
        regions = encode_regions(pairs[end], names)
        blocks.append(make_indicator_block(regions, len(names) + 1))
        is_seen.append(regions < len(names))

    predictions = np.empty(len(pairs))
    for has_effects in product([True, False], repeat=2):
        rows = (is_seen[0] == has_effects[0]) & (is_seen[1] == has_effects[1])
        if rows.any():
            design = DesignMatrix.from_blocks(fixed, *compress(blocks, has_effects))
            penalties = np.full(design.column_count, BASELINE_PENALTY)
            model = TweedieGLM(np.zeros(design.column_count), penalties, power=1)
            model = model.fit_newton(design[measured], flows[measured] / unit, tolerance=1e-9)
            predictions[rows] = unit * apply_inverse_link(design @ model.coefficients)[rows]
    return predictions
