"""Reading and running any ONNX file."""
