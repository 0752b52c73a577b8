"""Errors, files, limits, URLs, the console and the layout of a run: what every other package uses."""
