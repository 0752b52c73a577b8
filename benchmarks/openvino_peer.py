"""OpenVINO as a careful user sets it up for an export: at the frame's own shape, in float or in NNCF's int8."""

import importlib
import os
import sys
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch

from benchmarks.peers import Result, opencv
from benchmarks.torch_peers import decoded_and_suppressed, on_bytes, require, torch_threads
from yolort import ops
from yolort.backends.openvino.network import core
from yolort.graph.imported_model import ImportedModel

_GREY = 114, 114, 114


def _import_nncf() -> Any:
    """Without the usage data that it sends."""
    require("nncf")
    os.environ["NNCF_CI"] = "1"
    sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]
    return importlib.import_module("nncf")


def _letterbox(frame: np.ndarray, size: tuple[int, int]) -> tuple[np.ndarray, float, tuple[int, int]]:
    """The picture, its scale, and its left and top margins."""
    scale = min(size[0] / frame.shape[1], size[1] / frame.shape[0])
    width, height = round(frame.shape[1] * scale), round(frame.shape[0] * scale)
    left, top = (size[0] - width) // 2, (size[1] - height) // 2
    margins = top, size[1] - height - top, left, size[0] - width - left
    resized = opencv().resize(frame, (width, height))
    return opencv().copyMakeBorder(resized, *margins, opencv().BORDER_CONSTANT, value=_GREY), scale, (left, top)


def pipeline(
    model: ImportedModel, precision: str, settings: ops.Settings, calibration: Sequence[np.ndarray] = ()
) -> Callable[[np.ndarray], Result]:
    """From a BGR frame to boxes, in int8 if there are `calibration` frames. `precision` is that of its float layers.

    The network ends at its heads, and yolort's kernel decodes them, which is faster than the file's own tail.
    """
    require("torchvision")
    spec = model.spec
    settings = replace(settings, multi_label=False)
    network = core().read_model(model.graph.SerializeToString())
    network.reshape([1, 3, spec.size[1], spec.size[0]])
    if calibration:
        nncf = _import_nncf()
        pictures = [_letterbox(frame, spec.size)[0] for frame in calibration]
        images = [opencv().dnn.blobFromImage(picture, 1 / 255, swapRB=True) for picture in pictures]
        network = nncf.quantize(
            network, nncf.Dataset(images), subset_size=len(images), preset=nncf.QuantizationPreset.MIXED
        )
    run = on_bytes(network, precision)

    def detect(frame: np.ndarray) -> Result:
        picture, scale, margins = _letterbox(frame, spec.size)
        heads = [torch.from_numpy(head) for head in run(picture)]
        with torch_threads(1):  # or torch's threads and the runtime's would fight over the cores
            return decoded_and_suppressed(heads, spec, settings, scale, margins, frame.shape[1::-1])

    return detect
