"""Holds only `gpu.plugin_library`, whose import path deployment scripts use."""
