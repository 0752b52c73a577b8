"""Darknet's cfg and weights files, as torch modules and as ONNX."""
