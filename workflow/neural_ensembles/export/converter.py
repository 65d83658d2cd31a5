"""Convert an estimator to an ONNX model. Activations have the shape `[member, row, unit]`."""

import json

import numpy as np
import onnx
import pandas as pd
from sklearn.base import BaseEstimator, is_classifier

from neural_ensembles.ensembles.ensemble import Ensemble, get_tiebreak_weight
from neural_ensembles.estimators.model import Model, RescaledModel
from neural_ensembles.export.graph import Graph, Tensor
from neural_ensembles.export.inputs import NetworkInputs, encode_inputs, read_columns
from neural_ensembles.export.rescaling import compute_calendar_inputs, rescale_rates
from neural_ensembles.networks.architecture import Networks
from neural_ensembles.networks.embeddings import MEAN, SHIFT, SLOPE
from neural_ensembles.networks.losses import MAX_LOG_OUTPUT, CrossEntropy, Loss, Tweedie

DESCRIPTION = (
    "An ensemble of neural networks, with its preprocessing. Each input is one column of a table, "
    "of shape [rows, 1]: text as strings, and the rest as doubles. Dates are Unix time in seconds, "
    "and durations are in seconds. A missing value is NaN, or the empty string. The metadata "
    "'inputs' and 'outputs' describe each one."
)
_ACTIVATION_OPS = {"relu": "Relu", "tanh": "Tanh", "logistic": "Sigmoid"}
_LABEL_DTYPES = {"b": bool, "i": np.int64, "u": np.uint64, "f": np.float64}  # by dtype kind


def convert_estimator(estimator: BaseEstimator, model: Model) -> onnx.ModelProto:
    columns = [c for c in model.preprocessor.columns if c.kind not in ("ignored", "text")]
    graph = Graph(reserved_names=[column.name for column in columns])
    predictions = _predict_values(model, read_columns(graph, columns))

    metadata: dict[str, object] = {}
    if is_classifier(estimator):
        classes = _convert_labels(estimator.classes_)
        metadata["classes"] = classes.tolist()
        description = "Each class's probability, in the order of the metadata 'classes'."
        graph.add_output("probabilities", predictions, len(classes), description)
        scores, description = _apply_decision(estimator, predictions)
        graph.add_output("label", scores.argmax().index_into(classes), 1, description)
    else:
        graph.add_output("prediction", predictions, 1, "The prediction, in the target's own units.")
    metadata["inputs"] = {value.name: value.doc_string for value in graph.inputs}
    metadata["outputs"] = {value.name: value.doc_string for value in graph.outputs}

    name = type(estimator).__name__
    onnx_model = graph.to_model(name, producer_name="neural-ensembles", doc_string=DESCRIPTION)
    onnx.helper.set_model_props(onnx_model, {key: json.dumps(v) for key, v in metadata.items()})
    return onnx_model


def _convert_labels(classes: np.ndarray) -> np.ndarray:
    """Widen numeric labels to 64 bits, keep booleans, and convert any others to strings."""
    labels = pd.Series(classes).infer_objects().to_numpy()
    if labels.dtype.kind in _LABEL_DTYPES:
        return labels.astype(_LABEL_DTYPES[labels.dtype.kind])
    return np.array([str(label) for label in classes], object)


def _apply_decision(estimator: BaseEstimator, probabilities: Tensor) -> tuple[Tensor, str]:
    """Return scores whose argmax is the class that `predict` gives, and the rule's description."""
    if (threshold := estimator.get_threshold()) is None:
        return probabilities, "The most probable class."
    index = estimator.get_positive_index()
    positive, is_positive = estimator.classes_[index], np.arange(len(estimator.classes_)) == index
    scores = probabilities.to_tensor(2).replace_where(probabilities < threshold, -1)
    rule = f"{positive} if its probability is at least {threshold}, else the most probable other."
    return probabilities.replace_where(scores.to_tensor(is_positive, bool), scores), rule


def _predict_values(model: Model, values: dict[str, Tensor]) -> Tensor:
    """Trace `model.predict_values`, and return `[row, output]`."""
    if isinstance(model, RescaledModel):
        rates = _predict_values(model.rate_model, values | compute_calendar_inputs(model, values))
        return rescale_rates(model.rescaling, rates, values)
    outputs = _predict_ensemble(model.ensemble, encode_inputs(model, values))
    return (outputs * model.target_scale + model.target_center).apply_op("Max", model.lower_bound)


def _predict_ensemble(ensemble: Ensemble, inputs: NetworkInputs) -> Tensor:
    """Trace `Ensemble.predict`, and return `[row, output]`."""
    architecture, weights = ensemble.networks.architecture, ensemble.weights
    outputs = _compute_outputs(ensemble.networks, inputs).astype(np.float64)
    if (group_size := ensemble.networks_per_voter) > 1:
        voters = np.arange(len(ensemble)).reshape(-1, group_size)
        outputs = outputs.take(voters).sum(axis=1) / group_size
    if ensemble.aggregation == "mean":
        return _invert_link(architecture.loss, _compute_mean(outputs, weights))
    predictions = _invert_link(architecture.loss, outputs)
    if ensemble.aggregation == "median":
        return _compute_median(predictions, weights)
    mean = _compute_mean(predictions, weights)
    if ensemble.aggregation == "blend":
        return mean
    votes = predictions.argmax().is_equal(np.arange(architecture.widths[-1])).astype(np.float64)
    tiebreak = get_tiebreak_weight(weights) / weights.sum()
    return (_compute_mean(votes, weights) + mean * tiebreak) / (1 + tiebreak)


def _compute_outputs(networks: Networks, inputs: NetworkInputs) -> Tensor:
    units, activation = _compute_first_layer(networks, inputs), networks.architecture.activation
    for layer in networks.layers[1:]:
        if activation == "silu":
            units = units * units.apply_op("Sigmoid")
        else:
            units = units.apply_op(_ACTIVATION_OPS[activation])
        units = units @ layer[:, :-1] + layer[:, -1:]
    return units + inputs.offsets if inputs.offsets else units


def _compute_first_layer(networks: Networks, inputs: NetworkInputs) -> Tensor:
    embeddings = networks.architecture.embeddings
    starts, bins = embeddings.layout.starts, embeddings.layout.bins
    dense, embedded = np.split(networks.layers[0], [networks.architecture.widths[0] + 1], axis=1)
    units = inputs.features @ dense
    for j, indices in enumerate(inputs.level_indices):
        units += indices.index_into(embedded[:, starts[j] : starts[j + 1]], axis=1)
    if embeddings.numeric:
        rows = np.flatnonzero(bins[:, SLOPE])
        numbers = inputs.features.take(embeddings.to_bin_table()[:, 0].astype(int), axis=1)
        slopes, shifts = bins[rows, SLOPE].astype(float), bins[rows, SHIFT].astype(float)
        # Subtracting each bin's left edge first avoids float32 cancellation in a narrow bin.
        edges = (-shifts / slopes).astype(np.float32)
        encoded = ((numbers - edges) * slopes + (slopes * edges + shifts)).apply_op("Clip", 0, 1)
        units += (encoded - bins[rows, MEAN]) @ embedded[:, rows]
    return units


def _invert_link(loss: Loss, outputs: Tensor) -> Tensor:
    if isinstance(loss, CrossEntropy):
        return outputs.apply_op("Softmax", axis=-1)
    if isinstance(loss, Tweedie):
        return outputs.apply_op("Min", MAX_LOG_OUTPUT).apply_op("Exp")
    return outputs


def _compute_mean(members: Tensor, weights: np.ndarray) -> Tensor:
    return (members * (weights / weights.sum())[:, None, None]).sum(axis=0)


def _compute_median(members: Tensor, weights: np.ndarray) -> Tensor:
    inputs = [members, members.to_tensor([len(weights)], np.int64)]
    ordered, order = members.graph.add_node("TopK", inputs, np.float64, np.int64, axis=0, largest=0)
    cumulative = order.index_into(weights, np.float64).apply_op("CumSum", order.to_tensor(0))
    upper_half = ordered.replace_where(cumulative < weights.sum() / 2, np.inf)
    return upper_half.apply_op("ReduceMin", order.to_tensor([0]), keepdims=0)
