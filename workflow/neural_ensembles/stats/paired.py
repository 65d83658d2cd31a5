"""Paired comparisons of methods, over splits or over data sets (Demšar 2006)."""

import math
from collections.abc import Hashable, Mapping
from dataclasses import asdict, astuple, dataclass, fields
from functools import partial

import numpy as np
import pandas as pd

from neural_ensembles.stats.intervals import Interval, compute_mean_interval
from neural_ensembles.utils.portable_math import log

MARGIN = 0.005  # equivalence margin, in ARV or error rate
RELATIVE_MARGIN = 0.02  # the same as a fraction of the error, for data sets whose scales differ
FINDINGS = ("better", "worse", "equivalent", "unclear")
TIE_DECIMALS = 12  # scores that agree to this many decimals are tied


@dataclass(frozen=True)
class Difference:
    """A method's score minus its reference's, over `count` units. The lower score wins."""

    mean: float
    reference_mean: float
    difference: float
    low: float
    high: float
    finding: str
    count: int
    wins: int
    ties: int
    losses: int

    @property
    def interval(self) -> Interval:
        return Interval(self.difference, self.low, self.high)

    def to_record(self) -> dict[str, object]:
        """Return `DIFFERENCE_COLUMNS`. The column `reach` is the interval's half-width."""
        return asdict(self) | {"reach": self.interval.half_width}


DIFFERENCE_COLUMNS = [*(field.name for field in fields(Difference)), "reach"]


def compute_paired_difference(
    scores: pd.Series,
    reference: pd.Series,
    *,
    relative: bool = False,
    margin: float | None = None,
    family_size: int = 1,
    resolution: float = 0.0,
) -> Difference:
    """Return a paired t interval over the index labels at which both series have a score.

    If `relative`, the difference is the geometric mean of the ratios, minus 1. `family_size` and
    `resolution` are passed to `compute_mean_interval`.
    """
    first, second = (series.to_numpy(float) for series in scores.align(reference, join="inner"))
    is_paired = ~np.isnan(first - second)
    first, second = first[is_paired], second[is_paired]
    differences = log(first / second) if relative else first - second
    interval = compute_mean_interval(differences, family_size=family_size, resolution=resolution)
    if relative:
        interval = Interval(*map(math.expm1, astuple(interval)))
    if margin is None:
        margin = RELATIVE_MARGIN if relative else MARGIN
    rounded = differences.round(TIE_DECIMALS)
    return Difference(
        mean=float(first.mean()),
        reference_mean=float(second.mean()),
        difference=interval.estimate,
        low=interval.low,
        high=interval.high,
        finding=classify_interval(interval, margin),
        count=len(differences),
        wins=int((rounded < 0).sum()),
        ties=int((rounded == 0).sum()),
        losses=int((rounded > 0).sum()),
    )


def classify_interval(interval: Interval, margin: float = MARGIN) -> str:
    """Return one of `FINDINGS`, for a method's score minus its reference's."""
    if interval.high < 0:
        return "better"
    if interval.low > 0:
        return "worse"
    return "equivalent" if max(interval.high, -interval.low) < margin else "unclear"


def tabulate_differences(
    scores: pd.DataFrame,
    pairs: Mapping[str, tuple[Hashable, Hashable]],
    *,
    relative: bool = False,
    resolution: float = 0.0,
) -> pd.DataFrame:
    """Return `label` and `DIFFERENCE_COLUMNS` for each pair, with simultaneous intervals.

    `scores` is `[unit, method]`. `pairs` maps a label to a method and its reference.
    """
    compare = partial(
        compute_paired_difference, relative=relative, family_size=len(pairs), resolution=resolution
    )
    rows = [
        {"label": label} | compare(scores[method], scores[reference]).to_record()
        for label, (method, reference) in pairs.items()
    ]
    return pd.DataFrame(rows, columns=["label", *DIFFERENCE_COLUMNS])


def compute_wilcoxon_p(scores: pd.Series, reference: pd.Series, relative: bool = False) -> float:
    """Return the signed-rank test's two-sided p-value. Ties are split between the two signs."""
    from scipy.stats import wilcoxon  # slow to import

    differences = (scores / reference).transform(log) if relative else scores - reference
    differences = differences.dropna().round(TIE_DECIMALS)
    return float(wilcoxon(differences, zero_method="zsplit").pvalue) if differences.any() else 1.0
