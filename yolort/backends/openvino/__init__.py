"""The network on OpenVINO."""
