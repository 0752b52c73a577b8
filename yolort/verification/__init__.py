"""Judging an engine against its model."""
