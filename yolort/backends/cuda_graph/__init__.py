"""The engine that the cuda and tensorrt backends share."""
