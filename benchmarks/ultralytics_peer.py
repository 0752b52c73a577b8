"""From a 1080p frame to boxes with one YOLOv8n file: yolort against ultralytics, on OpenVINO and on ONNX Runtime."""

import functools
import importlib
import os
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

from benchmarks import networks, workloads
from benchmarks.compare import Bench, Case, Maker, box_fault, compare
from benchmarks.frames import boxes_of
from benchmarks.peers import IOU, Result
from benchmarks.torch_peers import import_onnxruntime, require
from benchmarks.workloads import CONF
from yolort import Detector
from yolort.backends.openvino.importing import import_openvino
from yolort.backends.openvino.network import core

MODEL = "yolov8n-640"


def _import_ultralytics(settings: Path) -> Any:
    """Offline, so that it neither reports its use, nor probes other hosts, nor installs packages."""
    require("ultralytics")
    os.environ.update(
        YOLO_OFFLINE="true", YOLO_AUTOINSTALL="false", YOLO_VERBOSE="false", YOLO_CONFIG_DIR=str(settings)
    )
    import_onnxruntime()
    import_openvino()
    return importlib.import_module("ultralytics")


def _ultralytics(file: Path, scratch: Path, on_openvino: bool) -> Callable[[], Result]:
    library = _import_ultralytics(scratch)
    if on_openvino:
        import_openvino().save_model(core().read_model(file), (folder := scratch / "n_openvino_model") / "n.xml", False)
        file = folder
    model = library.YOLO(str(file), task="detect")

    def detect() -> Result:
        rows = model(workloads.frame(), conf=CONF, iou=IOU, imgsz=640, verbose=False)[0].boxes.data.numpy()
        return rows[:, :4], rows[:, 4], rows[:, 5].astype(int)

    return detect


def run(bench: Bench) -> Iterator[Case]:
    for one in networks.plans(bench, (MODEL,)):
        if isinstance(one, Case):
            yield one
            continue
        peer = functools.partial(_ultralytics, workloads.in_data(bench.data, workloads.IMPORTED[MODEL]), bench.scratch)
        with Detector(one[1], conf=CONF, iou=IOU) as detector:
            ours = boxes_of(detector, workloads.frame())
            makers: dict[str, Maker] = {
                "yolort": functools.partial(boxes_of, detector, workloads.frame()),
                "ultralytics on OpenVINO": functools.partial(peer, True),
                "ultralytics on ONNX Runtime": functools.partial(peer, False),
            }
            # The build has compared the plan with the file.
            yield compare(MODEL, makers, functools.partial(box_fault, wanted=ours(), conf=CONF), bench.seconds)
