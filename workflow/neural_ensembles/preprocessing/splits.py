"""Stratified, grouped and time-ordered splits, and the detection of duplicated rows."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

import numpy as np
import pandas as pd
from numpy.random import Generator

MIN_COMBINATIONS_PER_ROW = 10  # with fewer possible rows, equal rows occur by chance
MAX_MEAN_COPIES = 20  # with more, the distinct rows are the population and not a sample of it
MAX_CONFLICT_RATIO = 0.1  # of the conflicts that independent targets would give


@dataclass(frozen=True, eq=False)
class Splitter:
    """Splits rows, stratified by `classes`. Each optional array has the shape (row_count,).

    A unit is a row, a group or a distinct time, and is never split. Holdout times come last.
    """

    row_count: int
    classes: np.ndarray | None = None
    groups: np.ndarray | None = None
    times: np.ndarray | None = None
    blocks: np.ndarray | None = None  # of consecutive times: the groups once their order is dropped

    def __post_init__(self) -> None:
        if self.groups is not None and self.times is not None:
            raise ValueError("Rows can be split by `groups` or by `times`, but not by both.")
        for name, keys in (("group", self.groups), ("time", self.times)):
            if keys is not None and (np.shape(keys) != (self.row_count,) or pd.isna(keys).any()):
                raise ValueError(f"Each of the {self.row_count} rows needs a {name} in `{name}s`.")

    @property
    def unit_count(self) -> int:
        return int(self._get_unit_indices().max()) + 1

    def select_rows(self, rows: np.ndarray) -> Splitter:
        keys = self.classes, self.groups, self.times, self.blocks
        arrays = (None if array is None else array[rows] for array in keys)
        return Splitter(len(np.arange(self.row_count)[rows]), *arrays)

    def drop_time_order(self) -> Splitter:
        """Return a splitter that lets the latest rows train like any others."""
        return replace(self, times=None, groups=self.groups if self.blocks is None else self.blocks)

    def partition_rows(self, fractions: list[float], rng: Generator) -> np.ndarray:
        """Return each row's partition index. Sizes follow `fractions` as closely as units allow."""
        units = self._get_unit_indices()
        sizes, count = np.bincount(units), len(fractions)
        if len(sizes) < count:
            noun = "groups" if self.groups is not None else "rows"
            noun = "distinct times" if self.times is not None else noun
            raise ValueError(f"{len(sizes)} {noun} are too few to split into {count} parts.")
        ranks = np.arange(len(sizes))
        order = ranks if self.times is not None else self._shuffle_units(units, rng)
        midpoints = np.cumsum(sizes[order]) - sizes[order] / 2
        row_cuts = np.cumsum(fractions)[:-1] / sum(fractions) * self.row_count
        # Make the cuts strictly increasing, so that no partition is empty.
        min_cuts = np.arange(1, count)
        slack = np.clip(np.searchsorted(midpoints, row_cuts) - min_cuts, 0, len(sizes) - count)
        partitions = np.empty(len(sizes), np.intp)
        partitions[order] = np.searchsorted(np.maximum.accumulate(slack) + min_cuts, ranks, "right")
        return partitions[units]

    def assign_folds(self, max_fold_count: int, rng: Generator) -> np.ndarray:
        """Return each row's fold index. There are fewer folds if there are too few units."""
        return self.partition_rows([1.0] * max(min(max_fold_count, self.unit_count), 2), rng)

    def make_fold_masks(self, fold_count: int, rng: Generator) -> tuple[np.ndarray, np.ndarray]:
        """Return training and holdout masks, (folds, rows), with fewer folds if units are few.

        With `times`, the folds are expanding windows that hold out slices of the latest third.
        """
        if self.times is None:
            folds = self.assign_folds(fold_count, rng)
            holdout = folds == np.arange(folds.max() + 1)[:, None]
            return ~holdout, holdout
        fold_count = max(min(fold_count, self.unit_count - 1), 1)
        periods = self.partition_rows([2.0 * fold_count] + [1.0] * fold_count, rng) - 1
        indices = np.arange(fold_count)[:, None]
        return periods < indices, periods == indices

    def draw_holdout(self, fraction: float, rng: Generator) -> np.ndarray:
        """Return a mask of about `fraction` of the rows."""
        return self.partition_rows([1 - fraction, fraction], rng) == 1

    def draw_recent_holdout(self, fraction: float, rng: Generator) -> np.ndarray:
        """Draw a holdout mask. With `times`, sample the latest rows, so that some still train."""
        if self.times is None:
            return self.draw_holdout(fraction, rng)
        mask = self.draw_holdout(fraction**0.5, rng)
        recent = self.select_rows(mask).drop_time_order()
        if recent.unit_count > 1:
            recent_fraction = min(fraction * self.row_count / recent.row_count, 0.95)
            mask[mask.copy()] = recent.draw_holdout(recent_fraction, rng)
        return mask

    def draw_bootstrap(
        self, rng: Generator, weights: np.ndarray | None = None
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the row counts and out-of-bag mask of a weighted bootstrap that ignores time."""
        weights = np.ones(self.row_count) if weights is None else weights
        units = self.drop_time_order()._get_unit_indices()
        unit_weights = np.bincount(units, weights) / np.bincount(units)
        draws = rng.multinomial(len(unit_weights), unit_weights / unit_weights.sum())[units]
        return draws * weights / np.where(draws, unit_weights[units], 1), draws == 0

    def _get_unit_indices(self) -> np.ndarray:
        """Return each row's unit index, which increases with time."""
        if self.times is not None:
            return pd.factorize(self.times, sort=True)[0]
        return np.arange(self.row_count) if self.groups is None else pd.factorize(self.groups)[0]

    def _shuffle_units(self, units: np.ndarray, rng: Generator) -> np.ndarray:
        """Return a random permutation of the units in which each class is evenly spaced."""
        order = rng.permutation(units.max() + 1)
        if self.classes is None:
            return order
        labels = np.empty(len(order), np.intp)
        labels[units] = pd.factorize(self.classes)[0]
        labels = labels[order]
        counts = np.bincount(labels)
        ranks = np.empty(len(order))
        ranks[np.argsort(labels, kind="stable")] = np.arange(len(order))
        ranks -= (np.cumsum(counts) - counts - rng.random(len(counts)))[labels]
        return order[np.argsort(ranks / counts[labels], kind="stable")]


def group_duplicate_rows(columns: Iterable[np.ndarray], y: np.ndarray) -> np.ndarray | None:
    """Return a group index that rows with equal `columns` share, or None if there are no copies.

    Equal rows may also be independent observations, such as two sales of one product. New rows
    will repeat those too, so they must not be grouped. They are recognised by discrete columns with
    few combinations of values, by very many repeats, or by targets that conflict.
    """
    groups = np.zeros(len(y), np.intp)
    group_count, combination_count, is_discrete = 1, 1, True
    for column in columns:
        codes, levels = pd.factorize(column, use_na_sentinel=False)
        groups, keys = pd.factorize(groups * len(levels) + codes)
        group_count = len(keys)
        combination_count *= len(levels)
        is_discrete &= not (levels.dtype.kind == "f" and (levels % 1 > 0).any())
        if group_count == len(y):
            return None
    if is_discrete and combination_count < MIN_COMBINATIONS_PER_ROW * group_count:
        return None
    if len(y) > MAX_MEAN_COPIES * group_count or not _have_equal_targets(groups, y):
        return None
    return groups


def _have_equal_targets(groups: np.ndarray, y: np.ndarray) -> bool:
    """Compare each later row of a group with the group's first row."""
    labels = pd.factorize(y)[0]
    first_rows = np.unique(groups, return_index=True)[1][groups]
    is_repeat = first_rows != np.arange(len(y))
    first_labels = labels[first_rows[is_repeat]]
    conflict_count = np.count_nonzero(labels[is_repeat] != first_labels)
    chance_conflict_count = np.sum(1 - np.bincount(labels)[first_labels] / len(y))
    return bool(conflict_count <= MAX_CONFLICT_RATIO * chance_conflict_count)
