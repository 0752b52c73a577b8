"""A Detector's options, with classes by name, as the kernels' `Settings`."""

import contextlib
import difflib
import math
import os
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, TypeAlias, TypedDict

import numpy as np

from yolort.common.errors import YolortError
from yolort.common.files import StrPath, read_names
from yolort.core.preprocessing import Color
from yolort.core.settings import Settings
from yolort.core.spec import Spec

ClassKey: TypeAlias = str | int


class Options(TypedDict, total=False):
    """What a Detector takes when it is made, and again on any call. `conf`, `iou` and `multi_label` default to the
    model's own; the values here are those of Darknet's models.

    Attributes:
        conf: the score to pass (0.25), or a mapping of them by class name or id; the rest keep the single value.
        iou: the overlap above which a box suppresses a lesser one (0.45).
        max_det: the most detections a frame (1,000).
        classes: keep only these, by name or id. With a class tree, also everything below them.
        agnostic: let boxes of different classes suppress each other (False, unless the model's own NMS does).
        multi_label: report every class of a box that passes, as Darknet does (True), or only its best.
        diou_beta: 0 for plain IoU, or DIoU's exponent. By default what the model's cfg asks for.
        color: "rgb" or "bgr", where an array is not in its usual order.
        bits: the depth, from 8 to 16, of 16-bit images that state none, as from a 12-bit camera.
        tree_conf: with a class tree, name the most specific class whose probability is above this (0.5).
        subset: with a class tree, score just these classes instead: names, ids, or a Darknet .map file.
        tile: also run overlapping tiles of the frame, to find objects that shrinking it would lose (False).
        roi: look only at this left, top, right and bottom of each frame. Results stay in the whole frame's pixels.
        rect: on a plan that can, pad a frame only to the network's stride (True), or else to the plan's whole size.
    """

    conf: float | Mapping[ClassKey, float]
    iou: float
    max_det: int
    classes: Iterable[ClassKey] | ClassKey | None
    agnostic: bool
    multi_label: bool
    diou_beta: float | None
    color: Color | None
    bits: int | None
    tree_conf: float
    subset: Iterable[ClassKey] | StrPath | None
    tile: bool
    roi: Sequence[float] | None
    rect: bool


def settle(options: Options) -> Options:
    """Checked, and with the class lists read once, so that they can be used again and pickled."""
    if unknown := set(options) - set(Options.__annotations__):
        raise TypeError(f"{min(unknown)!r} is not an option. These are: {', '.join(Options.__annotations__)}.")
    if "bits" in options:
        from yolort.images.bit_depth import check_bits

        check_bits(options["bits"])
    settled = options.copy()
    if (roi := options.get("roi")) is not None:
        settled["roi"] = _checked_roi(roi)
    if (classes := options.get("classes")) is not None:
        settled["classes"] = (
            list(classes) if isinstance(classes, Iterable) and not isinstance(classes, str) else [classes]
        )
    if (subset := options.get("subset")) is not None:
        settled["subset"] = _read_map(subset) if isinstance(subset, str | os.PathLike) else list(subset)
    return settled


def _checked_roi(roi: Sequence[float]) -> tuple[float, ...]:
    with contextlib.suppress(TypeError, ValueError):
        left, top, right, bottom = sides = tuple(map(float, () if isinstance(roi, str) else roi))
        if 1 < right - left < math.inf and 1 < bottom - top < math.inf:
            return sides
    raise YolortError(f"roi is {roi!r}. Give left, top, right and bottom in pixels, as in (0, 200, 960, 800).")


def _read_map(path: StrPath) -> list[ClassKey]:
    """One class a line: its index in the tree, as in Darknet's .map files, or its name."""
    return [int(text) if text.isdecimal() else text for text in read_names(path)]


def class_ids(key: ClassKey, spec: Spec) -> list[int]:
    """A name may stand for several classes, as it does in YOLO9000."""
    if isinstance(key, str):
        found = [k for k, name in enumerate(spec.names) if name == key]
        if found := found or [k for k, name in enumerate(spec.names) if name.casefold() == key.casefold()]:
            return found
        near = difflib.get_close_matches(key, spec.names, 1)
        hint = f"Did you mean {near[0]!r}?" if near else "`yolort info` lists them."
        raise YolortError(f"the model has no class {key!r}. {hint}")
    if not 0 <= key < spec.classes:
        raise YolortError(f"the model has no class {key}. Use an id from 0 to {spec.classes - 1}.")
    return [int(key)]


def to_settings(options: Options, spec: Spec, base_conf: float | None = None) -> Settings:
    """`options` must be settled. `base_conf` is for the classes that a mapping leaves out."""
    own = spec.postprocessing
    base_conf = own.conf if base_conf is None else base_conf

    def covered(keys: Iterable[ClassKey], below: bool = True) -> list[int]:
        ids = [k for key in keys for k in class_ids(key, spec)]
        return spec.tree.descendants(ids) if spec.tree and below else ids

    conf, classes, subset = options.get("conf", base_conf), options.get("classes"), options.get("subset")
    if subset is not None and not spec.tree:
        raise YolortError("subset is for a model with a class tree. Use classes to filter this one.")
    by_class = np.full(spec.classes, base_conf if isinstance(conf, Mapping) else conf, float)
    if isinstance(conf, Mapping):
        for key in sorted(conf, key=lambda key: class_ids(key, spec)):  # a class after its ancestors, so that it wins
            by_class[covered([key])] = conf[key]
    for keys, below in (classes, True), (subset, False):
        if isinstance(keys, list):
            by_class[np.setdiff1d(np.arange(spec.classes), covered(keys, below))] = math.inf
    plain: dict[str, Any] = {
        "iou": own.iou if own.nms else 1.0,
        "multi_label": own.multi_label,
        "agnostic": own.agnostic,
    }
    plain |= {name: value for name, value in options.items() if name in Settings.__dataclass_fields__}
    uniform = (by_class == by_class[0]).all()
    plain["conf"] = float(by_class[0]) if uniform else tuple(by_class.tolist())
    return Settings(**plain, tree_subset=subset is not None)
