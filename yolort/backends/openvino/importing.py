"""Importing OpenVINO without the usage data that it sends when it is imported."""

import importlib
import sys
import threading
from typing import Any

from yolort.common.errors import YolortError

_CONVERTER = "openvino.tools.ovc"
_lock = threading.Lock()


def import_openvino() -> Any:
    """Only OpenVINO's model converter reports, and yolort does not use it, so it is left out of the import.

    A program that calls `openvino.convert_model` still gets it, on first use and under its own settings.
    """
    with _lock:
        if "openvino" in sys.modules:
            return importlib.import_module("openvino")
        sys.modules[_CONVERTER] = None  # type: ignore[assignment]
        try:
            openvino: Any = importlib.import_module("openvino")
        except ImportError as error:
            raise YolortError(f"the cpu backend needs OpenVINO ({error}). Run: pip install openvino") from error
        finally:
            del sys.modules[_CONVERTER]
        openvino.__getattr__ = _converter_on_demand
        return openvino


def _converter_on_demand(name: str) -> Any:
    if name != "convert_model":
        raise AttributeError(f"module 'openvino' has no attribute {name!r}")
    return importlib.import_module(_CONVERTER).convert_model
