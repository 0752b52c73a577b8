"""ultralytics as a contender: its own predictor on OpenVINO, from a dynamic export of the same weights."""

import contextlib
import importlib
import os
import shutil
from pathlib import Path
from typing import Any

import matplotlib
import onnx
import torch
from onnx import numpy_helper

from benchmarks import workloads
from benchmarks.compare import Bench
from benchmarks.peers import Result
from benchmarks.torch_peers import import_onnxruntime, require
from yolort.backends.openvino.importing import import_openvino
from yolort.backends.openvino.network import core

NAME = "ultralytics on OpenVINO"
MODEL = "yolov8n-640"
# Each task's file, and the architecture that ultralytics knows it by.
FILES = {
    "detect": (workloads.IMPORTED[MODEL], "yolov8n.yaml"),
    "segment": ("models/onnx/yolov8n-seg_640_float.onnx", "yolov8n-seg.yaml"),
    "pose": ("models/onnx/yolov8n-pose_640_float.onnx", "yolov8n-pose.yaml"),
    "obb": ("models/onnx/yolov8n-obb_1024_float.onnx", "yolov8n-obb.yaml"),
}
_METADATA = {"stride", "task", "batch", "imgsz", "names", "kpt_shape", "channels"}


def import_ultralytics(settings: Path) -> Any:
    """Offline, so that it neither reports its use, nor probes other hosts, nor installs packages."""
    require("ultralytics")
    os.environ.update(
        YOLO_OFFLINE="true", YOLO_AUTOINSTALL="false", YOLO_VERBOSE="false", YOLO_CONFIG_DIR=str(settings)
    )
    import_onnxruntime()
    import_openvino()
    library = importlib.import_module("ultralytics")
    library.settings.update(raytune=False)  # or its trainer imports Ray
    # Even offline it fetches this font, unless the file is there.
    shutil.copy(
        Path(matplotlib.get_data_path(), "fonts/ttf/DejaVuSans.ttf"), library.utils.USER_CONFIG_DIR / "Arial.ttf"
    )
    return library


def _export_dynamic(library: Any, file: Path, architecture: str, task: str, folder: Path) -> None:
    """ultralytics pads to the stride only for a dynamic export, so the static file's weights are exported again."""
    source = onnx.load(file)
    metadata = {entry.key: entry.value for entry in source.metadata_props}
    names = importlib.import_module("yaml").safe_load(metadata["names"])
    model = library.YOLO(architecture, task=task)
    model.model = type(model.model)(architecture, nc=len(names), verbose=False).eval().fuse(verbose=False)
    model.model.names = names
    model.model.task = task
    model.model.args = {"imgsz": 640, "data": None}
    weights = {tensor.name: torch.tensor(numpy_helper.to_array(tensor)) for tensor in source.graph.initializer}
    model.model.load_state_dict({name: weights[name] for name in model.model.state_dict()})
    folder.mkdir()
    with contextlib.chdir(folder):
        exported = model.export(format="onnx", dynamic=True, simplify=False)
        import_openvino().save_model(core().read_model(exported), "model.xml", False)
        described = {entry.key: entry.value for entry in onnx.load(exported).metadata_props}
    lines = [f"{key}: {described[key]}" for key in described.keys() & _METADATA]
    (folder / "metadata.yaml").write_text("\n".join([*lines, "args: {dynamic: true}"]))


def load(bench: Bench, task: str = "detect") -> Any:
    library = import_ultralytics(bench.scratch)
    file, architecture = FILES[task]
    if not (folder := bench.scratch / f"{task}_openvino_model").exists():
        _export_dynamic(library, workloads.in_data(bench.data, file), architecture, task, folder)
    return library.YOLO(str(folder), task=task)


def boxes_in(result: Any) -> Result:
    found = result.obb or result.boxes
    return found.xyxy.numpy(), found.conf.numpy(), found.cls.numpy().astype(int)
