"""The one form of a network that yolort's own executors run. It needs only NumPy, so a serving install opens it."""
