"""Importing other projects' ONNX detectors. `importer.py` runs the steps in order."""
