"""Specs, frames, detections, plans and devices. Importing any of it needs only NumPy and the compiled module."""
