"""The runtimes that read Darknet's files themselves. Each takes a BGR frame and a threshold, and gives boxes."""

import contextlib
import ctypes
import functools
import importlib
import os
from collections.abc import Iterator
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np

from yolort.common.files import read_text
from yolort.core.installation import is_installed
from yolort.core.spec import Spec
from yolort.models.darknet.cfg import parse_cfg, render_cfg

Result: TypeAlias = tuple[np.ndarray, np.ndarray, np.ndarray]  # corners, scores and classes, by falling score

IOU, MAX_DET = 0.45, 300
LIBDARKNET = Path("/usr/lib/darknet/libdarknet.so")  # Debian's


class NotAvailableError(Exception):
    """A contender that cannot run here, and why."""


@functools.cache
def opencv() -> Any:
    """No extra installs it, since each build of OpenCV overwrites any other."""
    if not is_installed("cv2"):
        raise NotAvailableError("OpenCV is not installed")
    return importlib.import_module("cv2")


def _result(centre_size: np.ndarray, scores: np.ndarray, classes: np.ndarray, frame: np.ndarray) -> Result:
    order = np.argsort(-scores, kind="stable")[:MAX_DET]
    centre, size, limit = centre_size[order, :2], centre_size[order, 2:], frame.shape[1::-1] * 2
    return np.hstack([centre - size / 2, centre + size / 2]).clip(0, limit), scores[order], classes[order]


class OpenCvDnn:
    """OpenCV 4's Darknet importer, blobFromImage and NMSBoxesBatched. It stretches frames."""

    @staticmethod
    def require() -> None:
        if not hasattr(opencv().dnn, "readNetFromDarknet"):
            raise NotAvailableError(f"OpenCV {opencv().__version__} has no Darknet importer")

    def __init__(self, cfg: Path, weights: Path, spec: Spec) -> None:
        self.require()
        sections = parse_cfg(read_text(cfg), str(cfg))
        sections[0] = sections[0].changed(width=spec.size[0], height=spec.size[1])
        # Left alone, its heads zero the scores below a threshold of their own.
        sections = [s.changed(thresh=0.001, nms_threshold=0) if s.kind in ("yolo", "region") else s for s in sections]
        text = np.frombuffer(render_cfg(sections).encode(), np.uint8)
        self._net: Any = opencv().dnn.readNetFromDarknet(text, np.fromfile(weights, np.uint8))
        self._outputs, self._size = self._net.getUnconnectedOutLayersNames(), spec.size

    def __call__(self, frame: np.ndarray, conf: float) -> Result:
        self._net.setInput(opencv().dnn.blobFromImage(frame, 1 / 255, self._size, swapRB=True))
        rows = np.concatenate([head[head[:, 4] > conf] for head in self._net.forward(self._outputs)])
        box, classes = np.nonzero(rows[:, 5:] > conf)
        scores, boxes = rows[box, 5 + classes], rows[box, :4].astype(float) * (frame.shape[1::-1] * 2)
        corner_size: Any = np.hstack([boxes[:, :2] - boxes[:, 2:] / 2, boxes[:, 2:]])
        kept = np.array(
            opencv().dnn.NMSBoxesBatched(corner_size, scores.tolist(), classes.tolist(), conf, IOU), np.intp
        )
        return _result(boxes[kept], scores[kept], classes[kept], frame)


class _Detection(ctypes.Structure):
    _fields_ = (
        ("box", ctypes.c_float * 4),
        ("classes", ctypes.c_int),
        ("prob", ctypes.POINTER(ctypes.c_float)),
        ("mask", ctypes.c_void_p),
        ("objectness", ctypes.c_float),
        ("sort_class", ctypes.c_int),
    )


@contextlib.contextmanager
def silenced(descriptor: int) -> Iterator[None]:
    """For a library that prints its layers."""
    kept = os.dup(descriptor)
    with Path(os.devnull).open("w") as nowhere:
        os.dup2(nowhere.fileno(), descriptor)
    try:
        yield
    finally:
        os.dup2(kept, descriptor)
        os.close(kept)


def load_with_darknet(library: Path) -> ctypes.CDLL:
    """Darknet is built with -Ofast, so loading it makes the whole thread flush subnormal numbers. This undoes that."""
    import torch

    loaded = ctypes.CDLL(str(library))
    torch.set_flush_denormal(False)
    return loaded


class Libdarknet:
    """pjreddie's Darknet. Frames are stretched for it with OpenCV, since its own resize samples other pixels."""

    def __init__(self, cfg: Path, weights: Path, spec: Spec) -> None:
        if not LIBDARKNET.is_file():
            raise NotAvailableError("Debian's darknet package is not installed")
        self._library, self._spec = load_with_darknet(LIBDARKNET), spec
        self._library.load_network.restype = ctypes.c_void_p
        self._library.get_network_boxes.restype = ctypes.POINTER(_Detection)
        with silenced(2):
            self._net = ctypes.c_void_p(self._library.load_network(bytes(cfg), bytes(weights), 0))
        self._library.set_batch_network(self._net, 1)

    def __call__(self, frame: np.ndarray, conf: float) -> Result:
        library, (width, height), classes = self._library, self._spec.size, self._spec.classes
        blob, count, real = (
            opencv().dnn.blobFromImage(frame, 1 / 255, (width, height), swapRB=True),
            ctypes.c_int(),
            ctypes.c_float,
        )
        library.network_predict(self._net, ctypes.c_void_p(blob.ctypes.data))
        found = library.get_network_boxes(self._net, width, height, real(conf), real(0.5), None, 1, ctypes.byref(count))
        library.do_nms_sort(found, count, classes, real(IOU))
        boxes = np.array([list(one.box) for one in found[: count.value]]).reshape(-1, 4) * (frame.shape[1::-1] * 2)
        scores = np.array([one.prob[:classes] for one in found[: count.value]]).reshape(-1, classes)
        library.free_detections(found, count)
        box, label = scores.nonzero()
        return _result(boxes[box], scores[box, label], label, frame)

    def __del__(self) -> None:
        if hasattr(self, "_net"):
            self._library.free_network(self._net)


def matched(found: Result, wanted: Result, pixels: float, score: float) -> np.ndarray:
    """For each wanted box, whether one of the found boxes is of its class and this close to it."""
    close = np.abs(wanted[0][:, None] - found[0][None]).max(-1, initial=0) <= pixels
    return (close & (np.abs(wanted[1][:, None] - found[1]) <= score) & (wanted[2][:, None] == found[2])).any(1)
