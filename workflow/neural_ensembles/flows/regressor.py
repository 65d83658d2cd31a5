"""The flow model as a scikit-learn estimator."""

import warnings
from collections.abc import Callable, Collection, Hashable
from dataclasses import dataclass, fields
from typing import Literal, Self

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike
from sklearn.base import BaseEstimator, RegressorMixin
from sklearn.metrics import r2_score
from sklearn.utils import check_random_state
from sklearn.utils.validation import check_is_fitted

from neural_ensembles.estimators.validation import is_count, is_in_range, is_valid_lambda
from neural_ensembles.flows.balancing import Margin, Totals, balance_flows
from neural_ensembles.flows.columns import ENDS, ColumnNames, require_role
from neural_ensembles.flows.gravity import PairEncoder, make_terms, select_preset
from neural_ensembles.flows.inference import LEAKAGE_REASONS, infer_schema
from neural_ensembles.flows.regions import RegionIndex
from neural_ensembles.flows.residuals import NetworkConfig
from neural_ensembles.flows.scenarios import Elasticities, check_same_pairs
from neural_ensembles.flows.schema import assign_columns, is_unreachable, to_pair_table, to_pandas
from neural_ensembles.flows.stages import StageTrainer
from neural_ensembles.flows.training_pairs import (
    FlowSupport,
    TrainingPairs,
    compute_flow_pseudocount,
    read_target,
    summarize_causes,
)
from neural_ensembles.preprocessing.drift import UnlikeTrainingWarning
from neural_ensembles.preprocessing.type_inference import LeftOutWarning

type KeptEnds = Literal["origin", "destination", "both"] | None

MIN_COUNTS = {"members": 1, "hidden": 1, "folds": 2, "epochs": 1, "min_rows": 1}
KEPT_ENDS = {None: (), "origin": ("origin",), "destination": ("destination",), "both": ENDS}
FORMAT_1_ERROR = "This model was saved by release 0.1, and has no {}. Fit it again to get them."


@dataclass(kw_only=True, repr=False, eq=False)
class FlowRegressor(RegressorMixin, BaseEstimator):
    """Predict origin-destination flows, such as trips, migration, calls or trade.

    A Tweedie gravity model with region effects is corrected by its residuals on the reverse pair
    and on nearby pairs, and then by networks. Flows are not transformed, and may be 0.

    A table, from pandas, Polars or Arrow, has a row for each pair, with `origin`, `destination`,
    `flow` and `distance`; or it is a square matrix of flows. A missing flow is unmeasured, and 0 is
    measured. An infinite distance marks an unreachable pair. It may have `origin_size` and
    `destination_size`. `origin_lon`, `origin_lat` and the destination's can replace the distance.
    Every other column is a covariate. The limits are 4,000 regions and 4 million rows.

    Parameters
    ----------
    columns : The table's names for any of those columns, such as `{"flow": "trips"}`.
    regions : A table with a row for each `region`, whose `size`, `lon`, `lat` (or `x`, `y`) and
        covariates are joined to both ends of every pair.
    ignore : Columns that the model must not read.
    costs : Covariates whose elasticity is constrained to be at most 0. By default, durations,
        columns with a name such as time, cost or fare, and those that correlate with distance.
    min_rows : A count below this is rounded to 0 or to `min_rows` before the fit, so that a saved
        model holds none. A level that fewer measured pairs have is not stored.
    networks : Whether networks correct the prediction.
    members, folds : `folds` ensembles of `members` networks are averaged.
    hidden : Tanh units in a network.
    lam : The λ of negative correlation learning, at most 1.
    epochs : Iterations of the scaled conjugate gradient.
    weight_decay : The L2 penalty, relative to the log likelihood.
    random_state : An integer makes every result reproducible.

    Attributes
    ----------
    elasticities_ : For each column, its `estimate` with a 95% interval from `low` to `high`.
    left_out_ : The excluded covariates, each with the reason.

    Examples
    --------
    >>> model = FlowRegressor(columns={"flow": "trips"}).fit(table)
    >>> model.fill(table)  # imputes the missing flows
    >>> model.scenario(table, table.assign(distance=0.9 * table["distance"]))
    """

    columns: ColumnNames | None = None
    regions: pd.DataFrame | None = None
    ignore: Collection[Hashable] = ()
    costs: Collection[Hashable] | None = None
    min_rows: int = 3
    networks: bool = True
    members: int = 2
    hidden: int = 16
    lam: float = 0.5
    folds: int = 5
    epochs: int = 100
    weight_decay: float = 12.0
    random_state: int | np.random.RandomState | None = None

    def fit(self, X: pd.DataFrame, y: ArrayLike | None = None) -> Self:
        """Fit to the rows that have a flow: in `y` if given, else in the table.

        Include any unmeasured pairs, since their distances locate the regions.
        """
        self._fit_stages(X, y, return_inputs=False)
        return self

    def fit_transform(self, X: pd.DataFrame, y: ArrayLike | None = None) -> np.ndarray:
        """Fit, and return the out-of-fold network inputs of each measured row."""
        return self._fit_stages(X, y, return_inputs=True)

    def transform(self, X: pd.DataFrame) -> np.ndarray:
        """Return the network inputs. The first column is gravity's log flow."""
        pairs = self._read_pairs(X, warn=False)
        return _map_reachable(self.stages_.transform, pairs, fill_value=np.nan)

    def predict(self, X: pd.DataFrame) -> np.ndarray:
        """Return the expected flows. Over the measured pairs they sum to the measured total."""
        return self._predict_pairs(self._read_pairs(X))

    def predict_log(self, X: pd.DataFrame) -> np.ndarray:
        """Return the expected log flows. A zero counts as half the smallest positive flow."""
        pairs = self._read_pairs(X)
        return _map_reachable(self.stages_.predict_log, pairs, self.model_, fill_value=-np.inf)

    def predict_interval(self, X: pd.DataFrame, coverage: float = 0.9) -> np.ndarray:
        """Return conformal prediction intervals, with shape (rows, 2).

        They are calibrated on held-out pairs, or for a new region on held-out regions.
        """
        if not is_in_range(coverage, 1e-9, 1 - 1e-9):
            raise ValueError(f"coverage must lie between 0 and 1, such as 0.9, not {coverage!r}.")
        pairs = self._read_pairs(X)
        return _map_reachable(self.stages_.predict_interval, pairs, self.model_, coverage)

    def find_unmeasured(self, X: pd.DataFrame) -> np.ndarray:
        """Return why each row is an extrapolation, such as "no measured flow to 'X'", or "".

        Intervals are calibrated only for the rows with "".
        """
        return self._find_causes(self._read_pairs(X, warn=False))

    def score(
        self, X: pd.DataFrame, y: ArrayLike | None = None, sample_weight: ArrayLike | None = None
    ) -> float:
        """Return R² on the rows that have a flow: in `y` if given, else in the table."""
        table = self._to_table(X)
        flows = read_target(self.schema_, table, y)
        measured = ~np.isnan(flows)
        weights = None if sample_weight is None else np.asarray(sample_weight)[measured]
        return r2_score(flows[measured], self.predict(table[measured]), sample_weight=weights)

    def fill(
        self,
        table: pd.DataFrame,
        origin_totals: Totals | None = None,
        destination_totals: Totals | None = None,
    ) -> pd.DataFrame:
        """Return a copy of the table with its missing flows imputed, and a last column of flags.

        Totals are Series by region, of measured and unmeasured flows together. Imputed flows are
        scaled to match them; measured flows never change. The flow of a row that lacks a region, a
        size or the distance stays missing.
        """
        frame = self._to_table(table)
        pairs = self.schema_.read_pairs(frame, allow_missing=True)
        flows, imputed = self._impute_flows(pairs, self.schema_.read_flows(frame))
        margins = _make_margins(pairs, origin_totals, destination_totals)
        flows = balance_flows(flows, imputed, margins)
        flow_name, flag_name = self.schema_.get_column(frame, "flow").name, "estimated"
        while flag_name in frame:
            flag_name += "_"
        return assign_columns(table, frame, {flow_name: flows, flag_name: imputed})

    def scenario(
        self,
        before: pd.DataFrame,
        after: pd.DataFrame,
        origin_totals: Totals | None = None,
        destination_totals: Totals | None = None,
        keep: KeptEnds = None,
    ) -> np.ndarray:
        """Return each row's flow when the sizes, distances or costs change to those of `after`.

        The two tables list the same pairs in the same order. Each flow of `before`, measured or
        else imputed, is scaled by `elasticities_`. Equal tables therefore give equal flows, and a
        shorter distance never lowers a flow. `keep` preserves the totals by "origin",
        "destination" or "both"; or give the totals that apply after the change.
        """
        before, after, schema = self._to_table(before), self._to_table(after), self.schema_
        if self.elasticity_model_ is None:
            raise ValueError(FORMAT_1_ERROR.format("scenarios"))
        if keep not in KEPT_ENDS:
            raise ValueError(f'keep must be "origin", "destination", "both" or None, not {keep!r}.')
        old, new = schema.read_pairs(before), schema.read_pairs(after)
        check_same_pairs(old, new)
        self.elasticity_model_.check_changes(schema, before, after)
        measured = schema.read_flows(before) if schema.has_column(before, "flow") else np.nan
        flows, _ = self._impute_flows(old, np.full(len(old), measured))
        totals = {"origin": origin_totals, "destination": destination_totals}
        for end in KEPT_ENDS[keep]:
            if totals[end] is not None:
                raise ValueError(f"Give {end}_totals or keep={keep!r}, but not both.")
            totals[end] = pd.Series(flows).groupby(old[end]).sum()

        # An elasticity is undefined at an infinite distance, so such a pair is predicted.
        reachable = ~is_unreachable(old) & ~is_unreachable(new)
        switched = is_unreachable(old) != is_unreachable(new)
        flows[reachable] *= self.elasticity_model_.compute_factors(old[reachable], new[reachable])
        flows[switched] = self._predict_pairs(new[switched])
        return balance_flows(flows, flows > 0, _make_margins(old, *totals.values()))

    def expand(self, table: pd.DataFrame) -> pd.DataFrame:
        """Return the table with region attributes and distances on each row, for a `scenario`."""
        frame = self._to_table(table)
        added = self.schema_.add_derived_columns(frame).drop(columns=frame.columns)
        return assign_columns(table, frame, {name: added[name].array for name in added})

    @property
    def elasticities_(self) -> pd.DataFrame:
        """The percent change in flow for a 1% increase in a column, if `per` is "percent".

        If it is "unit", the change in log flow for one unit of the column.
        """
        check_is_fitted(self, "stages_")
        if self.elasticity_model_ is None:
            raise AttributeError(FORMAT_1_ERROR.format("elasticities"))
        return self.elasticity_model_.to_frame()

    def _fit_stages(self, X: pd.DataFrame, y: ArrayLike | None, return_inputs: bool) -> np.ndarray:
        """Fit, and return the out-of-fold inputs, or an empty array unless `return_inputs`."""
        config = self._make_network_config()
        rng = np.random.default_rng(check_random_state(self.random_state).randint(2**31))
        table = to_pair_table(X, self.columns)
        regions = None if self.regions is None else to_pandas(self.regions, "regions")
        schema = infer_schema(table, self.columns, regions, self.ignore, self.costs)
        if y is None:
            require_role(table, "flow", schema.names)
        training = TrainingPairs.from_table(schema, table, y, self.min_rows)
        for name, reason in training.exclusions.items():
            if reason in LEAKAGE_REASONS:
                message = f"Column {name!r} {reason}, so the model does not use it."
                warnings.warn(message, LeftOutWarning, stacklevel=3)

        schema, pairs, flows = training.schema, training.pairs, training.flows
        preset = select_preset(flows)
        index = RegionIndex.from_pairs(training.reachable_pairs, schema.axes, preset.bandwidth)
        terms = make_terms(pairs, schema.features, schema.costs, self.min_rows)
        elasticities = Elasticities.fit(pairs, flows, terms, index.names)
        encoder = PairEncoder.from_pairs(pairs, flows, index, terms)
        pseudocount = compute_flow_pseudocount(flows, self.min_rows)
        trainer = StageTrainer(encoder, pairs, flows, pseudocount, preset, rng)
        cross_fitted = trainer.cross_fit_pairs(all_rows=return_inputs)
        self.stages_, self.model_ = trainer.fit(cross_fitted, config)
        # A model of format 1 has neither of the next two.
        self.elasticity_model_: Elasticities | None = elasticities
        self.support_: FlowSupport | None = FlowSupport.from_pairs(pairs, index.names, terms)
        self.schema_ = schema
        self.left_out_ = training.exclusions
        if not return_inputs:
            return np.empty(0)

        inputs = self.stages_.transform(pairs.iloc[cross_fitted.rows], cross_fitted.features)
        result = np.full((len(training.is_reachable), inputs.shape[1]), np.nan)
        result[np.flatnonzero(training.is_reachable)[cross_fitted.rows]] = inputs
        return result

    def _make_network_config(self) -> NetworkConfig | None:
        """Validate the parameters, and return those of the networks if they are used."""
        for name, minimum in MIN_COUNTS.items():
            if not is_count(value := getattr(self, name), minimum):
                raise ValueError(f"{name} must be an integer of at least {minimum}, not {value!r}.")
        if not is_valid_lambda(self.lam):
            raise ValueError(f"lam must be a number of at most 1, not {self.lam!r}.")
        if not is_in_range(self.weight_decay, 0, 1e6):
            raise ValueError(f"weight_decay must be at least 0, not {self.weight_decay!r}.")
        if self.networks not in (True, False):
            raise ValueError(f"networks must be True or False, not {self.networks!r}.")
        values = [getattr(self, field.name) for field in fields(NetworkConfig)]
        return NetworkConfig(*values) if self.networks else None

    def _to_table(self, X: pd.DataFrame) -> pd.DataFrame:
        check_is_fitted(self, "stages_")
        return to_pair_table(X, self.schema_.names)

    def _read_pairs(self, X: pd.DataFrame, warn: bool = True) -> pd.DataFrame:
        table = self._to_table(X)
        pairs = self.schema_.read_pairs(table)
        if warn:
            self._warn_of_extrapolation(pairs)
        return pairs

    def _find_causes(self, pairs: pd.DataFrame) -> np.ndarray:
        if self.support_ is None:
            return np.full(len(pairs), "", object)
        return self.support_.find_causes(pairs, self.schema_.labels)

    def _warn_of_extrapolation(self, pairs: pd.DataFrame) -> None:
        causes = self._find_causes(pairs)
        if pair_count := np.count_nonzero(causes != ""):
            message = (
                f"{pair_count:,} of {len(causes):,} pairs are of a kind that was not measured: "
                f"{summarize_causes(causes)}. Their predictions and intervals are extrapolations. "
                "`find_unmeasured` gives the cause for each row."
            )
            warnings.warn(message, UnlikeTrainingWarning, stacklevel=4)

    def _predict_pairs(self, pairs: pd.DataFrame) -> np.ndarray:
        return _map_reachable(self.stages_.predict, pairs, self.model_)

    def _impute_flows(
        self, pairs: pd.DataFrame, flows: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the flows with predictions for the missing ones, and the mask of those rows."""
        imputed = np.isnan(flows) & self.schema_.is_complete(pairs)
        self._warn_of_extrapolation(pairs[imputed])
        flows = flows.copy()
        flows[imputed] = self._predict_pairs(pairs[imputed])
        return flows, imputed


def _map_reachable(
    function: Callable[..., np.ndarray], pairs: pd.DataFrame, *args: object, fill_value: float = 0
) -> np.ndarray:
    """Return `function(pairs, *args)` for the reachable pairs, and `fill_value` for the others."""
    reachable = ~is_unreachable(pairs)
    values = function(pairs[reachable], *args)
    result = np.full((len(pairs), *values.shape[1:]), fill_value, float)
    result[reachable] = values
    return result


def _make_margins(pairs: pd.DataFrame, *totals: Totals | None) -> list[Margin]:
    by_end = zip(ENDS, totals, strict=True)
    return [Margin.from_totals(end, values, pairs) for end, values in by_end if values is not None]
