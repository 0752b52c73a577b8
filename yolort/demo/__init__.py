"""`yolort demo`."""
