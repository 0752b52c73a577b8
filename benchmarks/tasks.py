"""Boxes, masks, keypoints and rotated boxes of one frame, against ultralytics at the same shape."""

import functools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from PIL import Image, ImageOps

from benchmarks import ultralytics_peer, workloads
from benchmarks.compare import Bench, Case, Maker, box_fault, compare
from benchmarks.peers import IOU, NotAvailableError, Result
from benchmarks.workloads import CONF
from yolort import Detector, build
from yolort.images import images_in, read_rgb

_PEOPLE = "mot15/TUD-Campus/img1/000020.jpg"
_TITLES = {
    "detect": "boxes of people, 1080p",
    "segment": "masks of people, each made at 1080p",
    "pose": "keypoints of people, 1080p",
    "obb": "rotated boxes, 1024x1024",
}


def _frame(bench: Bench, task: str) -> np.ndarray:
    if task == "obb":
        rgb = read_rgb(next(path for path in images_in(workloads.in_data(bench.data, "dota8")) if "P1470" in path.name))
    else:
        rgb = np.asarray(ImageOps.fit(Image.fromarray(read_rgb(workloads.in_data(bench.data, _PEOPLE))), (1920, 1080)))
    return np.ascontiguousarray(rgb[..., ::-1])


def _ours(detector: Detector, frame: np.ndarray) -> Result:
    found = detector(frame)
    assert found.masks is None or found.masks.shape[1:] == frame.shape[:2]
    return found.xyxy, found.confidence, found.class_id


def _predictor(bench: Bench, task: str, frame: np.ndarray) -> Callable[[], Any]:
    model = ultralytics_peer.load(bench, task)
    options = {"imgsz": 1024 if task == "obb" else 640, "retina_masks": True, "conf": CONF, "iou": IOU}
    return lambda: model(frame, verbose=False, **options)[0]


def _theirs(bench: Bench, task: str, frame: np.ndarray) -> Callable[[], Result]:
    predict = _predictor(bench, task, frame)
    return lambda: ultralytics_peer.boxes_in(predict())


def _case(bench: Bench, task: str) -> Case:
    frame = _frame(bench, task)
    plan = bench.scratch / f"{task}.plan"
    build(plan, workloads.in_data(bench.data, ultralytics_peer.FILES[task][0]), device="cpu")
    with Detector(plan, conf=CONF, iou=IOU) as detector:
        makers: dict[str, Maker] = {
            f"yolort, {detector.engine.precision}": lambda: functools.partial(_ours, detector, frame),
            ultralytics_peer.NAME: functools.partial(_theirs, bench, task, frame),
        }
        check = functools.partial(box_fault, wanted=_ours(detector, frame), conf=CONF)
        return compare(f"YOLOv8n: {_TITLES[task]}", makers, check, bench.seconds)


def run(bench: Bench) -> Iterator[Case]:
    for task in _TITLES if bench.device == "cpu" and ultralytics_peer.MODEL in bench.models else ():
        try:
            yield _case(bench, task)
        except NotAvailableError as error:
            yield Case.not_run(_TITLES[task], error)
