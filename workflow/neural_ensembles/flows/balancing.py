"""Scale flows to match origin totals, destination totals or both (the Furness method)."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from typing import Self

import numpy as np
import pandas as pd

from neural_ensembles.flows.columns import format_names, read_labels
from neural_ensembles.flows.glm import DesignMatrix, apply_inverse_link, make_indicator_block
from neural_ensembles.flows.regions import encode_regions
from neural_ensembles.flows.schema import to_pandas
from neural_ensembles.preprocessing.type_inference import parse_text_columns

type Totals = pd.Series | Mapping[Hashable, float]

RELATIVE_TOLERANCE = 1e-6
ROUNDING_UNITS = np.outer(10.0 ** np.arange(-3, 7), [1, 5]).ravel()
FURNESS_ITERATIONS = 30
MAX_NEWTON_STEPS = 60


@dataclass(frozen=True, eq=False)
class Margin:
    """The totals of one end, for the regions in `names`."""

    end: str
    names: np.ndarray
    totals: np.ndarray
    tolerances: np.ndarray  # the possible rounding error of each total
    codes: np.ndarray  # each row's index in `names`, or `len(names)` if it has no total

    @classmethod
    def from_totals(cls, end: str, totals: Totals, pairs: pd.DataFrame) -> Self:
        parameter, regions = f"{end}_totals", pairs[end].cat.categories
        series = _parse_totals(totals, parameter)
        names = pd.Index(np.asarray(read_labels(series.index.to_series(), regions), object))
        if names.has_duplicates:
            raise ValueError(f"{parameter} names {format_names(names[names.duplicated()])} twice.")
        values = pd.to_numeric(series, errors="coerce").to_numpy(float)
        if len(invalid := names[~(np.isfinite(values) & (values >= 0))]):
            raise ValueError(f"{parameter} must be finite and >= 0 for {format_names(invalid)}.")
        if len(absent := names[~names.isin(regions) & (values > 0)]):
            raise ValueError(f"{parameter} names {format_names(absent)}, which is no row's {end}.")
        tolerances = (RELATIVE_TOLERANCE * values).clip(_find_rounding_unit(values))
        codes = encode_regions(pairs[end], names.to_numpy())
        codes[pairs[end].isna()] = len(names)
        return cls(end, names.to_numpy(), values, tolerances, codes)

    def sum_flows(self, flows: np.ndarray) -> np.ndarray:
        return np.bincount(self.codes, flows, len(self.names) + 1)[:-1]

    def check_feasible(self, is_infeasible: np.ndarray, sums: np.ndarray, reason: str) -> None:
        """Raise a ValueError for the first infeasible region. `reason` formats its sum."""
        if is_infeasible.any():
            first, others = int(is_infeasible.argmax()), self.names[is_infeasible][1:]
            raise ValueError(
                f"The total of {self.end} {self.names[first]!r}, {self.totals[first]:,.10g}, "
                f"is infeasible: {reason.format(sums[first])}."
                + (f" This also applies to {format_names(others)}." if len(others) else "")
            )


def balance_flows(flows: np.ndarray, is_free: np.ndarray, margins: list[Margin]) -> np.ndarray:
    """Scale the free flows by iterative proportional fitting, with a factor for each total.

    Totals are matched exactly if they can be, and otherwise to within their rounding error.
    """
    if not margins:
        return flows
    fixed = np.where(is_free | np.isnan(flows), 0, flows)
    scaled = np.where(is_free, flows, 0)
    remainders = [_compute_remainders(margin, flows, fixed) for margin in margins]
    for margin, remainder in zip(margins, remainders, strict=True):
        scaled[np.append(remainder == 0, False)[margin.codes]] = 0

    for _ in range(FURNESS_ITERATIONS if len(margins) > 1 else 1):
        for margin, remainder in zip(margins, remainders, strict=True):
            sums = margin.sum_flows(scaled)
            factors = np.divide(remainder, sums, out=np.ones(len(sums)), where=sums > 0)
            scaled = scaled * np.append(factors, 1)[margin.codes]
    if len(margins) > 1:
        scaled = _solve_newton(scaled, margins, np.concatenate(remainders))
    _check_balance(margins, fixed, scaled)
    return np.where(is_free, scaled, flows)


def _parse_totals(totals: object, parameter: str) -> pd.Series:
    if hasattr(totals, "columns") and (frame := to_pandas(totals)).shape[1] == 2:
        totals = frame.set_index(frame.columns[0]).iloc[:, 0]
    if not isinstance(totals, pd.Series | Mapping):
        type_name = type(totals).__name__
        raise TypeError(f"{parameter} must be a Series or a dict by region, not a {type_name}.")
    series = pd.Series(totals, name=parameter)
    parsed = parse_text_columns(series.reset_index(drop=True).to_frame())[0][parameter]
    return parsed.set_axis(series.index).dropna()


def _find_rounding_unit(totals: np.ndarray) -> float:
    """Return the largest unit that divides every total and is at most a tenth of their median."""
    positive = totals[totals > 0]
    if not len(positive):
        return 0.0
    # One or two round totals may be exact targets.
    limit = min(np.median(positive) / 10, np.inf if len(positive) > 2 else 1)
    units = ROUNDING_UNITS[limit >= ROUNDING_UNITS]
    multiples = positive[:, None] / units
    return float(units[(np.abs(multiples - multiples.round()) < 1e-6).all(axis=0)].max(initial=0))


def _compute_remainders(margin: Margin, flows: np.ndarray, fixed: np.ndarray) -> np.ndarray:
    """Return each total minus its fixed flows."""
    missing, measured = margin.sum_flows(np.isnan(flows)), margin.sum_flows(fixed)
    margin.check_feasible(missing > 0, missing, "{:,.0f} of its rows lack a required value")
    remainders = margin.totals - measured
    is_exceeded = remainders < -margin.tolerances
    margin.check_feasible(is_exceeded, measured, "its measured flows already sum to {:,.10g}")
    return np.where(remainders > 1e-12 * margin.totals, remainders, 0)


def _solve_newton(flows: np.ndarray, margins: list[Margin], targets: np.ndarray) -> np.ndarray:
    """Finish by Newton's method. Furness converges slowly if flows are local, or must reach 0.

    Where totals are inconsistent, the ridge divides the excess in proportion to `tolerances`.
    """
    blocks = [
        make_indicator_block(margin.codes, len(margin.names) + 1)[:, :-1] for margin in margins
    ]
    design = DesignMatrix.from_blocks(np.empty((len(flows), 0)), *blocks)
    ridge = 1e-6 * np.concatenate([margin.tolerances for margin in margins]) + 1e-300
    sums = design.multiply_transposed(flows)
    for _ in range(MAX_NEWTON_STEPS):
        residuals = np.where(sums > 0, targets - sums, 0)
        change = design @ design.solve_normal_equations(flows, ridge, residuals, tolerance=1e-6)
        flows = flows * apply_inverse_link(change / change.max(where=flows > 0, initial=1))
        previous, sums = sums, design.multiply_transposed(flows)
        if (np.abs(sums - previous) <= 1e-10 * targets).all():
            break
    return flows


def _check_balance(margins: list[Margin], fixed: np.ndarray, scaled: np.ndarray) -> None:
    """Raise a ValueError for a total that differs from its flows by more than its tolerance."""
    sums_by_margin = {margin: margin.sum_flows(fixed + scaled) for margin in margins}
    for margin, sums in sums_by_margin.items():
        is_short = (margin.totals - sums > margin.tolerances) & (margin.sum_flows(scaled) == 0)
        margin.check_feasible(is_short, sums, "its flows sum to {:,.10g}, and none can be scaled")

    reason = "it contradicts the totals of the other end"
    if all((margin.codes < len(margin.names)).all() for margin in margins):
        outflow, inflow = margins[0].totals.sum(), margins[-1].totals.sum()
        if not np.isclose(outflow, inflow, rtol=RELATIVE_TOLERANCE, atol=0):
            reason += (
                f". origin_totals sum to {outflow:,.10g}, destination_totals to {inflow:,.10g}"
            )
    for margin, sums in sums_by_margin.items():
        margin.check_feasible(~(np.abs(margin.totals - sums) <= margin.tolerances), sums, reason)
