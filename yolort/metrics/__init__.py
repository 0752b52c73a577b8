"""Comparing detections with ground truth: overlaps, matching and AP."""
