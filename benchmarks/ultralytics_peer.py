"""From a 1080p frame to boxes with a static YOLOv8n file: against ultralytics, on OpenVINO and on ONNX Runtime."""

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


def load(bench: Bench, on_openvino: bool) -> Any:
    library = _import_ultralytics(bench.scratch)
    file = workloads.in_data(bench.data, workloads.IMPORTED[MODEL])
    if on_openvino:
        folder = bench.scratch / "n_openvino_model"
        import_openvino().save_model(core().read_model(file), folder / "n.xml", False)
        file = folder
    return library.YOLO(str(file), task="detect")


def boxes_in(result: Any) -> Result:
    rows = result.boxes.data.numpy()
    return rows[:, :4], rows[:, 4], rows[:, 5].astype(int)


def _ultralytics(bench: Bench, on_openvino: bool) -> Callable[[], Result]:
    model = load(bench, on_openvino)
    return lambda: boxes_in(model(workloads.frame(), conf=CONF, iou=IOU, imgsz=640, verbose=False)[0])


def run(bench: Bench) -> Iterator[Case]:
    for one in networks.plans(bench, (MODEL,)):
        if isinstance(one, Case):
            yield one
            continue
        peer = functools.partial(_ultralytics, bench)
        with Detector(one[1], conf=CONF, iou=IOU) as detector:
            square = detector(workloads.frame(), rect=False)  # ultralytics pads to a static file's whole size
            makers: dict[str, Maker] = {
                "yolort": functools.partial(boxes_of, detector, workloads.frame()),
                "ultralytics on OpenVINO": functools.partial(peer, True),
                "ultralytics on ONNX Runtime": functools.partial(peer, False),
            }
            wanted = square.xyxy, square.confidence, square.class_id  # the build has compared the plan with the file
            check = functools.partial(box_fault, wanted=wanted, conf=CONF, share=0.6)
            yield compare(MODEL, makers, check, bench.seconds)
