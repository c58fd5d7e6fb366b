"""Any SavedModel or ONNX file: finding, describing and running it."""
