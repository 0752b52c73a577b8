"""Train, import, compile and serve YOLO detectors."""

import importlib
from typing import TYPE_CHECKING, Any

from yolort._checkout import search_path
from yolort.common.extras import explaining_missing_packages

__version__ = "0.3.0"

__path__ = search_path(list(__path__))

if TYPE_CHECKING:
    from yolort import ops as ops
    from yolort.backends.tensorrt.plugin_library import plugin_library as plugin_library
    from yolort.common.errors import YolortError as YolortError
    from yolort.compiler.build import build as build
    from yolort.core.detections import Detections as Detections
    from yolort.core.frame import Frame as Frame
    from yolort.core.heads import Head as Head
    from yolort.core.spec import Spec as Spec
    from yolort.core.tree import Tree as Tree
    from yolort.detector import Detector as Detector
    from yolort.evaluation.evaluate import evaluate as evaluate
    from yolort.models.load import load_model as load_model
    from yolort.models.model import Model as Model
    from yolort.training.train import train as train

# Each name is imported on first use, so that a CPU Detector never pays for torch.
_HOMES = {
    "Detections": "core.detections",
    "Detector": "detector",
    "Frame": "core.frame",
    "Head": "core.heads",
    "Model": "models.model",
    "Spec": "core.spec",
    "Tree": "core.tree",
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
