"""Where the TensorRT plugin library is."""
