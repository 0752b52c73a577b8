"""Running an ONNX graph in torch, for the cuda backend and for int8 calibration."""
