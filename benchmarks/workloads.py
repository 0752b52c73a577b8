"""The models and images that are timed."""

import functools
from pathlib import Path

import numpy as np
import torch
from PIL import Image

from benchmarks.peers import NotAvailableError
from benchmarks.seeded import seeded_model
from yolort import Model, build, load_model
from yolort.core.plan import Plan, read_plan
from yolort.graph.imported_model import ImportedModel
from yolort.images import images_in, read_rgb, sample_frame
from yolort.models.darknet.builtin import BUILTIN, COCO_NAMES
from yolort.models.importing import import_model
from yolort.models.pretrained import timm_model
from yolort.training.start import DEFAULT_BACKBONE

CONF = 0.25
SEEDED = {
    "yolov2-416": ("yolov2", 416),
    "yolov3-320": ("yolov3", 320),
    "yolov3-416": ("yolov3", 416),
    "yolov3-608": ("yolov3", 608),
    "yolov3-tiny-416": ("yolov3-tiny", 416),
}
TRAINED = {
    "yolo-fastest-320": "models/yolo-fastest/yolo-fastest-1.1.cfg",
    "yolo-fastest-xl-320": "models/yolo-fastest/yolo-fastest-1.1-xl.cfg",
}
# These are timed only where the network runs alone.
ALSO_SEEDED = {"yolov4-tiny-416": ("yolov4-tiny", 416), "yolov3-mobilenetv4-416": (f"yolov3-{DEFAULT_BACKBONE}", 416)}
IMPORTED = {
    "yolov8n-640": "models/onnx/yolov8n_640_float.onnx",
    "yolo11n-640": "models/onnx/yolo11n_640_float.onnx",
    "yolo26n-640": "models/onnx/yolo26n_640_float.onnx",
    "yolov5n-640": "models/onnx/yolov5n_fp16.onnx",
    "yolox-nano-416": "models/onnx/yolox_nano.onnx",
}
ULTRALYTICS = "yolov8n-640", "yolo11n-640", "yolo26n-640", "yolov5n-640"
MODELS = (*SEEDED, *TRAINED, *ALSO_SEEDED, *IMPORTED)
# ultralytics' architectures, which it exports with seeded weights.
LARGER = {f"{family}{size}-640": f"{family}{size}.yaml" for size in "sm" for family in ("yolov8", "yolo11", "yolo26")}

frame = functools.cache(sample_frame)


def in_data(data: Path | None, name: str) -> Path:
    if data is None:
        raise NotAvailableError("it needs the public test data: pass --data")
    return data / name


@functools.lru_cache(maxsize=2)
def model(name: str, data: Path | None) -> Model:
    """It stretches frames, as every peer can."""
    if name in TRAINED:
        return load_model(in_data(data, TRAINED[name]), resize="stretch").eval()
    source, size = SEEDED[name]
    return seeded_model(source, size=size, boxes=4, picture=frame(), sharpness=3).with_input(resize="stretch")


def _any_model(name: str, data: Path | None) -> Model | Path:
    if name in IMPORTED:
        return in_data(data, IMPORTED[name])
    if name not in ALSO_SEEDED:
        return model(name, data)
    source, size = ALSO_SEEDED[name]
    if source in BUILTIN:
        return seeded_model(source, size=size, boxes=4, picture=frame(), sharpness=3)
    with torch.random.fork_rng(devices=[]):
        torch.manual_seed(0)
        return timm_model(source, COCO_NAMES, (size, size), pretrained=False).eval()


def imported(name: str, data: Path | None, size: tuple[int, int] | None = None) -> ImportedModel:
    return import_model(_any_model(name, data), None, None, size, None)


def cpu_plan(name: str, data: Path | None, folder: Path) -> Plan:
    """With default settings, so it has been verified. It is built once in each folder."""
    if not (path := folder / f"{name}.plan").exists():
        build(path, _any_model(name, data), device="cpu")
    return read_plan(path)


def label(name: str) -> str:
    return f"{name} (seeded weights)" if name in SEEDED | ALSO_SEEDED | LARGER else name


def photos(data: Path | None, count: int) -> list[np.ndarray]:
    """BGR, from coco-val."""
    paths = images_in(in_data(data, "coco-val/val2017"))
    if len(paths) < count:
        raise NotAvailableError(f"it needs {count} photos in coco-val/val2017")
    return [np.ascontiguousarray(read_rgb(path)[..., ::-1]) for path in paths[:: len(paths) // count][:count]]


def save_crops(folder: Path, count: int) -> None:
    """Images like the frame, for calibrating a seeded model."""
    folder.mkdir(exist_ok=True)
    for index in range(count):
        Image.fromarray(frame()[4 * index :: 2, 8 * index :: 2, ::-1]).save(folder / f"{index}.jpg")
