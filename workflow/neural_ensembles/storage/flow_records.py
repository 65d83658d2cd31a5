"""The stored names of a flow model's records, and their migration from formats 1 and 2."""

from dataclasses import dataclass
from typing import Any, NoReturn

import numpy as np
import pandas as pd

from neural_ensembles.estimators.model import Model
from neural_ensembles.flows.columns import ENDS, SIZES, find_region_roles, get_pair_columns
from neural_ensembles.flows.gravity import PairEncoder, Term
from neural_ensembles.flows.regions import Neighbors, RegionIndex, encode_regions
from neural_ensembles.flows.regressor import FORMAT_1_ERROR, FlowRegressor
from neural_ensembles.flows.residuals import ResidualFeatures
from neural_ensembles.flows.scenarios import Elasticities
from neural_ensembles.flows.schema import FlowSchema, is_intrazonal, to_pandas
from neural_ensembles.flows.stages import (
    Adjustment,
    CalibrationFlows,
    FlowStages,
    MeanLogModel,
    TotalCalibration,
)
from neural_ensembles.flows.training_pairs import UNMEASURED, FlowSupport
from neural_ensembles.utils.linear_algebra import multiply
from neural_ensembles.utils.serialization import (
    Fields,
    Renames,
    Schema,
    StoredRecord,
    define_record,
    map_children,
    rename_keys,
    rename_records,
)


@dataclass(frozen=True, eq=False)
class LogFlowStages:
    """The log-linear model of format 1, which takes the place of `FlowStages`."""

    regions: np.ndarray
    pseudocounts: np.ndarray  # of the two sizes and the distance
    log_scales: np.ndarray  # (2, 3): the centers and scales of their logarithms
    coefficients: np.ndarray
    residuals: np.ndarray  # (kinds, origins, destinations): gravity's smoothed residuals
    mean_log: float
    retransformation: tuple[float, float, float]  # the flow's pseudocount, a shift and a power

    def transform(self, pairs: pd.DataFrame) -> np.ndarray:
        origins, destinations = (encode_regions(pairs[end], self.regions) for end in ENDS)
        intrazonal = is_intrazonal(pairs)
        values = pairs[[*SIZES, "distance"]].to_numpy()
        center, scale = self.log_scales
        terms = (np.log(np.where(values > 0, values, self.pseudocounts)) - center) / scale
        distances = terms[:, -1]

        design = np.column_stack([np.ones(len(pairs)), terms, distances**2, intrazonal])
        fixed, random = np.split(self.coefficients, [design.shape[1]])
        by_origin, by_destination, slopes = random.reshape(3, -1)
        gravity = multiply(design, fixed) + by_origin[origins] + by_destination[destinations]
        gravity += (slopes[origins] + slopes[destinations]) * distances
        forward = self.residuals[1:, origins, destinations]
        reverse = self.residuals[:, destinations, origins]
        return np.column_stack([gravity, terms, intrazonal, forward.T, reverse.T])

    def predict_log(self, pairs: pd.DataFrame, networks: Model) -> np.ndarray:
        inputs = self.transform(pairs)
        return self.mean_log + inputs[:, 0] + networks.predict(inputs)[:, 0]

    def predict(self, pairs: pd.DataFrame, networks: Model) -> np.ndarray:
        log_flows = self.predict_log(pairs, networks)
        pseudocount, shift, power = self.retransformation
        if pseudocount:  # Subtract it through a softplus, so that flows stay positive.
            excess = np.logaddexp(0, 4 * (np.exp(log_flows) / pseudocount - 1))
            log_flows = np.log(excess * pseudocount / 4)
        return np.exp(shift + power * log_flows)

    def predict_interval(self, *_: object) -> NoReturn:
        raise ValueError(FORMAT_1_ERROR.format("intervals"))


RECORDS = (
    define_record(
        "flow_stages",
        FlowStages,
        "encoder",
        "unit",
        "residual_features",
        "total_calibration",
        "known_region_adjustment",
        "new_region_adjustment",
        "network_weight",
    ),
    define_record("flow_adjustment", Adjustment, "coefficients", "mean_log", "calibration_flows"),
    define_record(
        "region_index",
        RegionIndex,
        "names",
        "neighbors",
        "median_spacing",
        "log_spacings",
        "log_radii",
        "log_size_within_radius",
    ),
    define_record("region_neighbors", Neighbors, "regions", "weights"),
    define_record("elasticities", Elasticities, "terms", "values"),
    define_record("pair_encoder", PairEncoder, "terms", "scale", "region_index", "center", "knots"),
    define_record("calibration_flows", CalibrationFlows, "flows", "power", "log_predictions"),
    define_record(
        "log_flow_stages",
        LogFlowStages,
        "regions",
        "log_scales",
        "coefficients",
        "mean_log",
        "retransformation",
        "pseudocounts",
        "residuals",
    ),
    define_record(
        "total_calibration", TotalCalibration, "max_log_shift", "exponent", "max_log_flow"
    ),
    define_record("mean_log_model", MeanLogModel, "coefficients", "log_pseudocount"),
    define_record(
        "residual_features",
        ResidualFeatures,
        "coefficients",
        "cells",
        "sums",
        "measured",
        "exponent",
        "neighbors",
        "similar_regions",
    ),
    define_record(
        "flow_schema",
        FlowSchema,
        "names",
        "categories",
        "regions",
        "from_coordinates",
        "measures",
        "labels",
        "costs",
        "constants",
        "max_intrazonal_distance",
        "dialect",
    ),
    define_record("flow_support", FlowSupport, "regions", "components", "has_intrazonal", "terms"),
    define_record(
        "flow_term",
        Term,
        "column",
        "form",
        "level",
        "sign",
        "scale",
        "low",
        "high",
        "lower_bound",
        "upper_bound",
        "center",
    ),
)
ATTRIBUTES = {
    "stages": "stages_",
    "flow_schema": "schema_",
    "support": "support_",
    "elasticities": "elasticity_model_",
    "excluded_columns": "left_out_",
}

_FORMAT_1_ROLES = (*ENDS, *SIZES, "distance", "flow")
_FORMAT_2_RECORDS: Renames = {
    "Stages": (
        "flow_stages",
        {
            "surroundings": "residual_features",
            "usual": "known_region_adjustment",
            "new": "new_region_adjustment",
            "network_share": "network_weight",
            "lift": "total_calibration",
        },
    ),
    "Adjustment": ("flow_adjustment", {"held_out": "calibration_flows"}),
    "Atlas": (
        "region_index",
        {
            "near": "neighbors",
            "step": "median_spacing",
            "breadths": "log_spacings",
            "rings": "log_radii",
            "within_reach": "log_size_within_radius",
        },
    ),
    "Neighbours": ("region_neighbors", {}),
    "Elasticities": ("elasticities", {}),
    "PairEncoder": (
        "pair_encoder",
        {"atlas": "region_index", "centre": "center", "bends": "knots"},
    ),
    "HeldOutFlows": ("calibration_flows", {"logs": "log_predictions"}),
    "LogStages": ("log_flow_stages", {"zeros": "pseudocounts", "misses": "residuals"}),
    "Lift": (
        "total_calibration",
        {"most": "max_log_shift", "tilt": "exponent", "top": "max_log_flow"},
    ),
    "MeanLog": ("mean_log_model", {"floor": "log_pseudocount"}),
    "Surroundings": (
        "residual_features",
        {"near": "neighbors", "alike": "similar_regions", "root": "exponent"},
    ),
    "TableForm": ("flow_schema", {}),
    "Term": ("flow_term", {"floor": "lower_bound", "centre": "center"}),
}
_FORMAT_2_ATTRIBUTES = {
    "stages_": "stages",
    "form_": "flow_schema",
    "response_": "elasticities",
    "left_out_": "excluded_columns",
}


def migrate_attributes(fitted: Fields, settings: Fields, version: int) -> Fields:
    if version == 1:
        fitted = _convert_format_1(fitted, settings)
    records = rename_records(_parse_format_2(fitted), _FORMAT_2_RECORDS)
    attributes = rename_keys(records, _FORMAT_2_ATTRIBUTES)
    attributes["support"] = None
    if (stages := attributes["stages"]).name == "flow_stages":
        residual_features = stages.fields["residual_features"].fields
        residual_features |= _convert_dense_sums(residual_features["sums"])
        regions = stages.fields["encoder"].fields["region_index"].fields["names"]
        components = np.where(residual_features["measured"], 0, UNMEASURED)
        support = {"regions": regions, "components": components}
        attributes["support"] = StoredRecord("flow_support", support)
    return attributes


def _convert_dense_sums(sums: np.ndarray) -> Fields:
    """Format 2 stored the sums of all pairs of regions, measured or not."""
    cells = np.flatnonzero(sums.any(axis=0))
    return {"cells": cells, "sums": sums.reshape(2, -1)[:, cells]}


def _parse_format_2(value: object) -> Any:
    """Format 2 stored a record as the dict `{"record": name, "fields": fields}`."""
    if isinstance(value, dict) and isinstance(value.get("fields"), dict):
        value = StoredRecord(value["record"], value["fields"])
    return map_children(_parse_format_2, value)


def _convert_format_1(fitted: Fields, settings: Fields) -> Fields:
    attributes = ("regions", "zeros", "log_scales", "mean_log", "retransformation")
    stages = {name: fitted[f"{name}_"] for name in attributes} | fitted["effects_"]
    columns = settings.get("columns") or {}
    columns = {role.strip().casefold(): name for role, name in columns.items()}
    names = {role: columns.get(role, role) for role in _FORMAT_1_ROLES}
    return {
        "form_": StoredRecord("TableForm", {"names": names}),
        "stages_": StoredRecord("LogStages", stages),
        "response_": None,
        "left_out_": {},
    }


def get_settings(model: FlowRegressor) -> Fields:
    """Return the parameters in types that a file can hold."""
    settings = model.get_params(deep=False)
    for name in ("ignore", "costs"):
        if not isinstance(settings[name], str | tuple | None):
            settings[name] = list(settings[name])
    if model.regions is not None:
        settings["regions"] = _prepare_regions(model)
    return settings


def _prepare_regions(model: FlowRegressor) -> pd.DataFrame:
    """Sort the table of regions, and blank each column that the model does not read.

    Those columns stay, so that `ignore` still finds them in another fit.
    """
    regions, roles = find_region_roles(to_pandas(model.regions), model.columns or {})
    role_names = {name: role for role, name in roles.items()}
    stored = model.schema_.regions if model.schema_.regions is not None else ()
    regions = regions.sort_values(roles["region"], key=lambda names: names.astype(str))
    regions = regions.astype(object).where(regions.notna(), None)
    for name in regions.columns.drop(roles["region"]):
        if not any(key in stored for key in get_pair_columns(role_names.get(name, name))):
            regions[name] = None
    return regions.infer_objects()


SCHEMA = Schema(RECORDS, ATTRIBUTES, migrate_attributes, get_settings)
