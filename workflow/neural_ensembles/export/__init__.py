"""Export a fitted estimator, with its preprocessing, as an ONNX file."""
