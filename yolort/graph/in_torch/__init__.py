"""Running an ONNX graph in torch, for graphs that do not lower and for int8 calibration."""
