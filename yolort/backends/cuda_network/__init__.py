"""The cuda backend's network: yolort's own layers, and cuDNN's through torch."""
