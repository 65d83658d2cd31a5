"""`export_onnx`. Unlike the rest of this package, it can be imported without `onnx`."""

import os
from importlib.util import find_spec
from pathlib import Path

from sklearn.base import BaseEstimator

from neural_ensembles.encoding.encoder import TextEncoding
from neural_ensembles.estimators.base import get_network_model
from neural_ensembles.estimators.model import Model
from neural_ensembles.utils.files import write_atomically


def export_onnx(model: BaseEstimator, path: str | os.PathLike) -> None:
    """Write a fitted estimator atomically as one ONNX file, preprocessing included.

    The file has an input of shape `[rows, 1]` for each column in use, under its name. Categories
    are strings, with "" for a missing value. The rest are doubles, with NaN for a missing value:
    booleans as 1 and 0, dates as Unix time in seconds, and durations in seconds. The first output
    is the prediction, or the probabilities in the order of `classes_`, followed by the label.

    A column of free text cannot be exported. Writing the file needs the extra `onnx`.
    """
    fitted = get_network_model(model, "exported")
    _check_columns(fitted)
    if not find_spec("onnx"):
        raise ImportError("Exporting needs the extra neural-ensembles[onnx]: pip install onnx")
    from neural_ensembles.export.converter import convert_estimator

    content = convert_estimator(model, fitted).SerializeToString()
    with write_atomically(Path(path).expanduser()) as temporary:
        temporary.write_bytes(content)


def _check_columns(model: Model) -> None:
    encodings = model.encoder.encodings if model.encoder else ()
    kinds = model.preprocessor.kinds
    texts = [encoding.column for encoding in encodings if isinstance(encoding, TextEncoding)]
    if set(kinds.values()) <= {"text", "ignored"}:
        texts = [name for name in kinds if kinds[name] == "text"]
    if texts:
        raise ValueError(
            f"Free text cannot be exported to ONNX: {', '.join(map(repr, texts))}. "
            "Fit the model without it."
        )
    if kinds.get("", "ignored") != "ignored":
        raise ValueError("The column '' cannot be exported: an ONNX input needs a name.")
