"""The decision rules that map an interval to a verdict."""

import numpy as np
import pytest

from neural_ensembles.papers.claims import (
    decide_equivalence,
    decide_minimum_effect,
    decide_superiority,
)
from neural_ensembles.stats.intervals import (
    Interval,
)
from neural_ensembles.stats.paired import MARGIN


@pytest.mark.parametrize("rule", [decide_superiority, decide_equivalence, decide_minimum_effect])
def test_wide_interval_is_inconclusive(rule):
    assert rule(Interval(0.001, -0.02, 0.022), MARGIN, np.nan).verdict == "inconclusive"


def test_interval_that_contains_published_effect_is_not_equivalent():
    interval = Interval(0.001, -0.001, 0.003)
    assert decide_superiority(interval, MARGIN, 0.002).verdict == "inconclusive"
    assert decide_superiority(interval, MARGIN, 0.004).verdict == "equivalent"


@pytest.mark.parametrize(
    ("low", "high", "published", "expected"),
    [
        (0.001, 0.02, np.nan, "supported"),
        (-0.02, -0.001, np.nan, "contradicted"),
        (-0.004, 0.004, np.nan, "equivalent"),
        (-0.004, 0.004, 0.0045, "equivalent"),
        (-0.004, 0.004, 0.003, "inconclusive"),
        (-0.02, 0.004, np.nan, "inconclusive"),
        (-0.004, 0.02, np.nan, "inconclusive"),
    ],
)
def test_interval_that_contains_zero_never_contradicts_superiority(low, high, published, expected):
    assert (
        decide_superiority(Interval((low + high) / 2, low, high), 0.005, published).verdict
        == expected
    )
