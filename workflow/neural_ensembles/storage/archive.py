"""Save and load fitted estimators, without pickle. docs/saved-models.md describes the format.

A file is a NumPy archive: a JSON header, and the arrays that it references. The stored names below
are part of the format. After renaming a field, declare it as `stored_name="new_name"`. A new field
needs a default with which earlier files predict as before, or a migration.
"""

import json
import os
from collections.abc import Mapping
from importlib import import_module
from pathlib import Path
from zipfile import ZipFile

import numpy as np
from sklearn.base import BaseEstimator
from sklearn.exceptions import NotFittedError

from neural_ensembles.encoding.encoder import Encoder, TextEncoding
from neural_ensembles.encoding.linear import LinearModel, LinearPath
from neural_ensembles.encoding.series_levels import SeriesLevels
from neural_ensembles.encoding.target_encoding import EncodingAxis, TargetEncoding
from neural_ensembles.ensembles.conformal import ConformalIntervals, TabulatedIntervals
from neural_ensembles.ensembles.ensemble import AGGREGATIONS, Ensemble
from neural_ensembles.estimators.model import Model, RescaledModel, Rescaling
from neural_ensembles.networks.architecture import Architecture
from neural_ensembles.networks.embeddings import Embeddings
from neural_ensembles.networks.losses import LOSSES
from neural_ensembles.preprocessing import columns
from neural_ensembles.preprocessing.calendar import Calendar
from neural_ensembles.preprocessing.drift import ColumnProfile, ValueRange
from neural_ensembles.preprocessing.preprocessor import Preprocessor
from neural_ensembles.storage.migrations import migrate_attributes, migrate_model
from neural_ensembles.tables.values import Dialect
from neural_ensembles.utils.files import write_atomically
from neural_ensembles.utils.serialization import (
    Codec,
    Fields,
    RecordType,
    Schema,
    define_record,
    pack_value,
    rename_keys,
    unpack_value,
)

FORMAT_VERSION = 3

# The module of each estimator, by its stored name. Loading imports no other class.
ESTIMATOR_MODULES = {
    "BaggedClassifier": "estimators.bagging_boosting",
    "BaggedRegressor": "estimators.bagging_boosting",
    "BoostedClassifier": "estimators.bagging_boosting",
    "BoostedRegressor": "estimators.bagging_boosting",
    "FlowRegressor": "flows.regressor",
    "NCLClassifier": "estimators.ncl",
    "NCLRegressor": "estimators.ncl",
    "SelectiveEnsembleClassifier": "estimators.selective",
    "SelectiveEnsembleRegressor": "estimators.selective",
}


def _dump_ensemble(ensemble: Ensemble) -> Fields:
    """Return the stored fields. Layers omit the kernels' padding, so that it may change."""
    architecture = ensemble.networks.architecture
    loss = architecture.loss
    return {
        "input_count": architecture.widths[0],
        "activation": architecture.activation,
        "loss": loss.name,
        "loss_parameters": {name: getattr(loss, name) for name in loss.parameter_names},
        "piecewise_linear_bins": architecture.embeddings.to_bin_table(),
        "embedding_sizes": architecture.embeddings.level_counts,
        "offset_count": architecture.embeddings.offset_count,
        "layers": ensemble.networks.layers,
        "voter_weights": ensemble.weights,
        "aggregation": ensemble.aggregation,
        "networks_per_voter": ensemble.networks_per_voter,
    }


def _load_ensemble(fields: Fields) -> Ensemble:
    """Invert `_dump_ensemble`. Kernels check no bounds, so every size is validated here."""
    layers = fields["layers"]
    widths = (fields["input_count"], *(layer.shape[2] for layer in layers))
    embeddings = Embeddings.from_bin_table(
        fields["piecewise_linear_bins"], fields["embedding_sizes"], fields["offset_count"]
    )
    is_consistent = (
        fields["aggregation"] in AGGREGATIONS
        and len(widths) > 1
        and widths[0] >= 0
        and embeddings.offset_count in (0, widths[-1])
        and all(0 <= embedding.column < widths[0] for embedding in embeddings.numeric)
        and all(count >= 2 for count in embeddings.level_counts)
    )
    if not is_consistent:
        raise ValueError("the sizes of its ensemble are inconsistent")
    loss = LOSSES[fields["loss"]](**fields["loss_parameters"])
    architecture = Architecture(widths, fields["activation"], "linear", loss, embeddings)
    voter_weights, networks_per_voter = fields["voter_weights"], fields["networks_per_voter"]
    networks = architecture.allocate_networks(len(voter_weights) * networks_per_voter)
    for destination, layer in zip(networks.layers, layers, strict=True):
        if destination.shape != layer.shape or not np.isfinite(layer).all():
            raise ValueError("a layer has the wrong shape, or non-finite weights")
        destination[:] = layer
    return Ensemble(networks, voter_weights, fields["aggregation"], networks_per_voter)


PREPROCESSOR_RECORDS = (
    define_record(
        "preprocessor",
        Preprocessor,
        "columns",
        "scaling",
        "profiles",
        "has_column_names",
        "scaling_coefficients",
        "missing_indicators",
        "dialect",
    ),
    define_record("number_column", columns.NumberColumn, "name", "missing_count"),
    define_record("duration_column", columns.DurationColumn, "name", "missing_count"),
    define_record(
        "date_column", columns.DateColumn, "name", "cycles", "missing_count", "time_zone"
    ),
    define_record("text_column", columns.TextColumn, "name", "missing_count"),
    define_record("ignored_column", columns.IgnoredColumn, "name", "reason", "missing_count"),
    define_record(
        "category_column",
        columns.CategoryColumn,
        "name",
        "levels",
        "counts",
        "one_hot",
        "portable_matching",
        "missing_count",
        "high_cardinality",
        "off_value",
    ),
    define_record(
        "dialect",
        Dialect,
        "separator",
        "decimal",
        "day_first",
        "units",
        "encoding",
        "missing_values",
        "date_origin",
    ),
    define_record(
        "column_profile", ColumnProfile, "missing_fraction", "unseen_fraction", "value_range"
    ),
    define_record(
        "value_range",
        ValueRange,
        "low",
        "high",
        "supported_low",
        "supported_high",
        "lower_limit",
        "upper_limit",
        "min_magnitude",
        "low_magnitude",
        "median_magnitude",
        "high_magnitude",
        "is_counter",
    ),
)

_MODEL_FIELDS = (
    "preprocessor",
    "ensemble",
    "encoder",
    "intervals",
    "background",
    "mean_prediction",
    "target_center",
    "target_scale",
    "lower_bound",
)

MODEL_RECORDS = (
    *PREPROCESSOR_RECORDS,
    define_record("model", Model, *_MODEL_FIELDS),
    define_record(
        "rescaled_model", RescaledModel, *_MODEL_FIELDS, "rescaling", "rate_preprocessor"
    ),
    define_record("rescaling", Rescaling, "exposure", "series_levels"),
    define_record(
        "series_levels",
        SeriesLevels,
        "calendar",
        "is_multiplicative",
        "axes",
        "keys",
        "knots",
        "levels",
        "error_scales",
    ),
    define_record("calendar", Calendar, "column", "end", "step", "window", "features"),
    RecordType("ensemble", Ensemble, _dump_ensemble, _load_ensemble),
    define_record(
        "encoder", Encoder, "linear_path", "encodings", "standardization", "embedding_sizes"
    ),
    define_record("linear_path", LinearPath, "log_scales", "input_range", "linear_model"),
    define_record("linear_model", LinearModel, "intercept", "coefficients"),
    define_record("target_encoding", TargetEncoding, "axes", "keys", "features"),
    define_record("encoding_axis", EncodingAxis, "column", "tolerance", "values", "is_binned"),
    define_record("text_encoding", TextEncoding, "column", "terms", "coefficients"),
    define_record(
        "conformal_intervals",
        ConformalIntervals,
        "scores",
        "zero_count",
        "zero_fractions",
        "scale_model",
        "knots",
    ),
    define_record("tabulated_intervals", TabulatedIntervals, "coverage", "table"),
)

SCHEMA = Schema(
    records=(),
    attributes={
        "classes": "classes_",
        "feature_count": "n_features_in_",
        "feature_names": "feature_names_in_",
        "lambda": "lam_",
        "learning_curves": "curves_",
        "model_card": "study_",
        "recipes": "recipes_",
        "search_history": "search_history_",
        "selected_members": "selected_",
    },
    migrate=migrate_attributes,
)


def save(model: BaseEstimator, path: str | os.PathLike) -> None:
    """Write a fitted estimator to `path` atomically. An existing file keeps its permissions."""
    kind = type(model).__name__
    if kind not in ESTIMATOR_MODULES or type(model) is not _import_estimator(kind):
        raise TypeError(f"Only this package's estimators can be saved, not a {kind}.")
    if not hasattr(model, "model_"):
        raise NotFittedError(f"This {kind} is not fitted yet: call fit before saving it.")
    if not isinstance(model.model_, Model | None):  # A flow model may have no networks.
        raise TypeError(
            "Only ensembles of this package's networks can be saved, and these members are "
            f"{type(model.model_.members[0]).__name__}. Use joblib or skops for them."
        )
    schema = _import_schema(kind)
    settings = schema.get_settings(model)
    if not isinstance(settings["random_state"], int | np.integer):
        settings["random_state"] = None
    # A fitted attribute that the user has added is stored under its own name.
    fitted = {name: value for name, value in vars(model).items() if name.endswith("_")}
    fitted = rename_keys(fitted, {name: stored for stored, name in schema.attributes.items()})
    state = {"settings": settings, "model": fitted.pop("model_"), "fitted": fitted}
    stored = Codec([*MODEL_RECORDS, *schema.records]).to_stored(state)

    arrays: dict[str, np.ndarray] = {}
    packed = {key: pack_value(value, arrays) for key, value in stored.items()}
    header = json.dumps({"format": FORMAT_VERSION, "kind": kind} | packed)
    arrays["header"] = np.frombuffer(header.encode(), np.uint8)
    with write_atomically(Path(path).expanduser()) as temporary, temporary.open("wb") as file:
        np.savez(file, allow_pickle=False, **arrays)
        file.flush()
        os.fsync(file.fileno())


def load(path: str | os.PathLike) -> BaseEstimator:
    """Read an estimator that `save` wrote. Its predictions are identical to the original's."""
    with Path(path).expanduser().open("rb") as file:
        try:
            with np.lib.npyio.NpzFile(file, allow_pickle=False) as arrays:
                if ZipFile(file).testzip():
                    raise ValueError("a checksum is wrong")
                header = json.loads(arrays["header"].tobytes())
                if header["format"] <= FORMAT_VERSION:
                    return _restore_estimator(header, arrays)
        except Exception as error:  # a corrupt file can raise almost any exception type
            raise ValueError(f"{path} is damaged, or is not a saved model ({error}).") from error
    raise ValueError(
        f"{path} has format {header['format']}, and this release reads up to {FORMAT_VERSION}. "
        "Upgrade neural-ensembles."
    )


def _import_estimator(kind: str) -> type[BaseEstimator]:
    return getattr(import_module(f"neural_ensembles.{ESTIMATOR_MODULES[kind]}"), kind)


def _import_schema(kind: str) -> Schema:
    if kind == "FlowRegressor":  # imported lazily, since a tabular model needs no flow module
        return import_module("neural_ensembles.storage.flow_records").SCHEMA
    return SCHEMA


def _restore_estimator(header: Fields, arrays: Mapping[str, np.ndarray]) -> BaseEstimator:
    estimator, schema = _import_estimator(header["kind"])(), _import_schema(header["kind"])
    keys = "settings", "model", "fitted"
    settings, model, fitted = (unpack_value(header[key], arrays) for key in keys)
    if header["format"] < FORMAT_VERSION:
        model = migrate_model(model, fitted, header["format"])
        fitted = schema.migrate(fitted, settings, header["format"])
    model, fitted = Codec([*MODEL_RECORDS, *schema.records]).from_stored((model, fitted))
    if decision := fitted.pop("decision", None):  # earlier files stored it as a fitted attribute
        settings["pos_label"] = decision["positive"]
        settings[estimator.threshold_parameter] = decision["threshold"]
    # A parameter that this release lacks affected only training, so it is skipped.
    estimator.set_params(**{key: settings[key] for key in estimator.get_params().keys() & settings})
    vars(estimator).update(rename_keys(fitted, schema.attributes), model_=model)
    output_count = len(getattr(estimator, "classes_", [0]))
    if model and model.ensemble.networks.architecture.widths[-1] != output_count:
        raise ValueError(f"its networks do not have {output_count} outputs")
    return estimator
