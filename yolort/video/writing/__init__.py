"""A stream's outputs: annotated images and videos, datasets, JSON lines and CSV."""
