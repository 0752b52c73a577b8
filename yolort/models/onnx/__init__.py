"""Importing other projects' ONNX detectors. `source.py` runs the steps in order."""
