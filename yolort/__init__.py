"""Train, import, compile and serve YOLO detectors."""

import importlib
from typing import Any

from yolort._checkout import search_path
from yolort.common.extras import explaining_missing_packages

__version__ = "0.3.0"

__path__ = search_path(list(__path__))

# Each name is imported on first use, so that a CPU Detector never pays for torch.
_HOMES = {
    "Detections": "core.detections",
    "Detector": "detector",
    "Frame": "core.frame",
    "Head": "core.heads",
    "Model": "models.model",
    "Result": "video.result",
    "Spec": "core.spec",
    "Stream": "video.pipeline.stream",
    "Tracker": "video.pipeline.tracking",
    "Tree": "core.tree",
    "VideoWriter": "video.writing.writer",
    "YolortError": "common.errors",
    "build": "compiler.build",
    "evaluate": "evaluation.evaluate",
    "load_model": "models.load",
    "plugin_library": "backends.tensorrt.plugin_library",
    "train": "training.train",
}
__all__ = ["ops"]
__all__ += _HOMES


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module 'yolort' has no attribute {name!r}")
    with explaining_missing_packages(f"yolort.{name}"):
        if name == "ops":
            return importlib.import_module("yolort.ops")
        return getattr(importlib.import_module(f"yolort.{_HOMES[name]}"), name)
