"""Convert tabular models of formats 1 and 2 to the records of the current format.

This module uses only stored names, and no class, so it is unaffected by renames in the code.
"""

import json

import numpy as np
from numpy.typing import ArrayLike

from neural_ensembles.utils.serialization import (
    Fields,
    Renames,
    Storable,
    StoredRecord,
    rename_keys,
    rename_records,
)

_COLUMN_FIELDS = {"missing": "missing_count"}
_FORMAT_2_RECORDS: Renames = {
    "model": (
        "model",
        {"centre": "target_center", "scale": "target_scale", "floor": "lower_bound"},
    ),
    "ensemble": (
        "ensemble",
        {
            "inputs": "input_count",
            "ramps": "piecewise_linear_bins",
            "levels": "embedding_sizes",
            "offsets": "offset_count",
            "votes": "voter_weights",
            "rule": "aggregation",
            "together": "networks_per_voter",
        },
    ),
    "encoder": (
        "encoder",
        {
            "path": "linear_path",
            "learned": "encodings",
            "standards": "standardization",
            "levels": "embedding_sizes",
        },
    ),
    "path": ("linear_path", {"reach": "input_range", "line": "linear_model"}),
    "line": ("linear_model", {"slopes": "coefficients"}),
    "cells": ("target_encoding", {"inputs": "features"}),
    "axis": ("encoding_axis", {"marks": "values", "binned": "is_binned"}),
    "words": ("text_encoding", {"slopes": "coefficients"}),
    "conformal": ("conformal_intervals", {"spread": "scale_model", "marks": "knots"}),
    "tabulated": ("tabulated_intervals", {}),
    "preprocessor": (
        "preprocessor",
        {
            "named": "has_column_names",
            "terms": "scaling_coefficients",
            "flagged": "missing_indicators",
            "spelling": "dialect",
        },
    ),
    "number": ("number_column", _COLUMN_FIELDS),
    "duration": ("duration_column", _COLUMN_FIELDS),
    "date": ("date_column", _COLUMN_FIELDS | {"zone": "time_zone"}),
    "text": ("text_column", _COLUMN_FIELDS),
    "ignored": ("ignored_column", _COLUMN_FIELDS),
    "category": (
        "category_column",
        _COLUMN_FIELDS | {"many": "high_cardinality", "off": "off_value"},
    ),
    "spelling": (
        "dialect",
        {"code_page": "encoding", "missing": "missing_values", "day_zero": "date_origin"},
    ),
    "profile": (
        "column_profile",
        {"empty": "missing_fraction", "unseen": "unseen_fraction", "extent": "value_range"},
    ),
    "extent": (
        "value_range",
        {
            "floor": "lower_limit",
            "ceiling": "upper_limit",
            "smallest": "min_magnitude",
            "small": "low_magnitude",
            "typical": "median_magnitude",
            "large": "high_magnitude",
            "runs_on": "is_counter",
        },
    ),
}
_FORMAT_2_ATTRIBUTES = {
    "classes_": "classes",
    "curves_": "learning_curves",
    "decision_": "decision",
    "feature_names_in_": "feature_names",
    "lam_": "lambda",
    "n_features_in_": "feature_count",
    "recipes_": "recipes",
    "search_history_": "search_history",
    "selected_": "selected_members",
    "study_": "model_card",
}


def migrate_model(model: Storable, fitted: Fields, version: int) -> StoredRecord | None:
    """Convert the `model` of a file's header. It is None for a flow model without networks."""
    if version == 1:
        model = _convert_format_1(model, fitted)
    return rename_records(_parse_format_2(model), _FORMAT_2_RECORDS)


def migrate_attributes(fitted: Fields, settings: Fields, version: int) -> Fields:
    if "study_" in fitted:
        fitted["study_"] = _convert_model_card(fitted["study_"], fitted.get("classes_", []))
    return rename_keys(fitted, _FORMAT_2_ATTRIBUTES)


def _convert_model_card(card: Fields, classes: ArrayLike) -> StoredRecord:
    """Formats 1 and 2 stored dicts. Format 1 had only the target, method and coverage."""
    objective = {"classes": np.asarray(classes).tolist()} | card.get("goal", {})
    if objective.get("decision"):
        objective["decision"] = StoredRecord("decision", objective["decision"])
    fields = {
        "target": card["target"],
        "method": card["method"],
        "objective": StoredRecord("objective", objective),
        "coverage": card.get("coverage"),
        "test_scores": card.get("tested", {}),
        "prediction_sensitivity": card.get("sway", {}),
    }
    return StoredRecord("model_card", fields)


def _parse_format_2(value: Storable) -> Storable:
    """Format 2 stored a record as the list `[name, fields]`."""
    if isinstance(value, tuple):
        return tuple(map(_parse_format_2, value))
    if not isinstance(value, list):
        return value
    name, fields = value
    if name == "preprocessor":
        return _parse_preprocessor(json.loads(fields))
    if name == "ensemble":
        loss, parameters = fields["loss"]
        return StoredRecord(name, fields | {"loss": loss, "loss_parameters": parameters})
    return StoredRecord(name, {key: _parse_format_2(item) for key, item in fields.items()})


def _parse_preprocessor(state: Fields) -> StoredRecord:
    """Formats 1 and 2 stored it as JSON text, with lists for tuples. Format 1 had no profiles."""
    profiles = state.get("profiles", {})
    fields = {
        "columns": tuple(map(_parse_column, state["columns"])),
        "terms": tuple(map(tuple, state["terms"])),
        "flagged": tuple(state["flagged"]),
        "spelling": StoredRecord("spelling", state["spelling"]),
        "profiles": {name: _parse_profile(profile) for name, profile in profiles.items()},
    }
    return StoredRecord("preprocessor", state | fields)


def _parse_column(state: Fields) -> StoredRecord:
    kind = state.pop("kind")
    fields = {key: tuple(item) if isinstance(item, list) else item for key, item in state.items()}
    if kind == "category":
        fields["portable_matching"] = False
    return StoredRecord(kind, fields)


def _parse_profile(state: Fields) -> StoredRecord:
    extent = state["extent"] and StoredRecord("extent", state["extent"])
    return StoredRecord("profile", state | {"extent": extent})


def _convert_format_1(model: Fields, fitted: Fields) -> list[Storable]:
    """Return the model in format 2. A study's table of intervals moves into it from `fitted`."""
    center, scale = model["target"]
    fields = {
        "preprocessor": ["preprocessor", model["preprocessor"]],
        "ensemble": ["ensemble", _convert_format_1_ensemble(model)],
        "centre": center,
        "scale": scale,
    }
    study = fitted.get("study_", {})
    if "calibration" in study:
        table = study.pop("calibration")[["prediction", "below", "above"]].to_numpy().T
        fields["intervals"] = ["tabulated", {"coverage": study["coverage"], "table": table}]
    return ["model", fields]


def _convert_format_1_ensemble(model: Fields) -> Fields:
    """Format 1 had two losses, and passed each piecewise-linear bin as an additional input."""
    first, *later = model["layers"]
    columns, slopes, shifts, minimums = model["ramps"].astype(float).T
    input_count = first.shape[1] - 1 - len(columns)
    starts = np.flatnonzero(np.diff(columns, prepend=-1))
    embeddings = np.insert(first[:, input_count:-1], starts, 0, axis=1)
    first = np.concatenate([first[:, :input_count], first[:, -1:], embeddings], axis=1)
    return {
        "inputs": input_count,
        "activation": model["activation"],
        "loss": ("log_loss" if model["output"] == "softmax" else "squared_error", {}),
        "ramps": np.column_stack([columns, slopes, shifts - minimums, -minimums]),
        "levels": (),
        "offsets": 0,
        "layers": [first, *later],
        "votes": model["votes"],
        "rule": model["rule"],
        "together": 1,
    }
