"""What a network's output tensors mean. The table of head kinds is in csrc/common/heads.cpp."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal, NamedTuple, TypeAlias, TypeVar, get_args

import numpy as np

from yolort import _C
from yolort.common import limits
from yolort.common.errors import YolortError

T = TypeVar("T")
U = TypeVar("U")
HeadKind: TypeAlias = Literal["region", "yolo", "yolov5", "yolox", "distances", "boxes"]
ExtraKind: TypeAlias = Literal["mask", "keypoints", "angle"]
# How a box's first entries give its corners. csrc/include/yolort/heads.h explains each.
BoxCoding: TypeAlias = Literal["exponential", "squared", "free", "distances", "corners"]
# A head's output: one tensor that joins its branches, or a tensor for each branch, by name.
HeadTensors: TypeAlias = T | dict[str, T]
# A graph with a "boxes" head names the values that its decoding starts from with this and a number. That tail is fp32.
TAIL_INPUT = "tail_input"


class Layout(NamedTuple):
    code: int  # as the kernels and the plugins know the kind
    coding: BoxCoding
    anchors: Literal["pixels", "cells", "none"]  # their unit
    activated: bool  # the network has applied the logistics itself
    softmax: bool  # the classes share one
    has_objectness: bool
    has_region_loss: bool
    has_aligned_loss: bool


_LAYOUTS = {name: Layout(**row) for name, row in _C.HEAD_LAYOUTS.items()}
_KINDS = [kind for kind in _LAYOUTS if "," not in kind]
_NO_ANCHORS = ((1.0, 1.0),)  # one box a cell


@dataclass(frozen=True)
class Extra:
    """What a head gives for each box besides its place and its scores.

    Attributes:
        kind: "mask": a coefficient for each prototype, which the network gives after its heads.
            "keypoints": for each point x and y, each of which lies `scale * value + offset` cells from the cell's
            corner; and with `logistic`, the logit of its confidence.
            "angle": `scale * value + offset` radians, clockwise; with `logistic`, of the value's logistic.
    """

    kind: ExtraKind
    channels: int
    logistic: bool = False
    scale: float = 1.0
    offset: float = 0.0

    def __post_init__(self) -> None:
        if self.kind not in get_args(ExtraKind):
            raise YolortError(f"an extra branch's kind is {self.kind!r}. Use one of {', '.join(get_args(ExtraKind))}.")
        fits = {"mask": True, "keypoints": self.channels % (2 + self.logistic) == 0, "angle": self.channels == 1}
        if not (fits[self.kind] and 0 < self.channels < 2**16 and math.isfinite(self.scale + self.offset)):
            raise YolortError(f"{self} is not usable. An angle is one channel, and a keypoint two or three.")

    @property
    def points(self) -> int:
        return self.channels // (2 + self.logistic) if self.kind == "keypoints" else 0

    @property
    def title(self) -> str:
        return {"mask": "masks", "keypoints": "keypoints", "angle": "rotated boxes"}[self.kind]

    @property
    def gathered(self) -> tuple[str, int]:
        """The name of the gather op's output, and its values for each box."""
        outputs = {"mask": ("coefficients", self.channels), "keypoints": ("keypoints", 3 * self.points)}
        return outputs.get(self.kind, ("xywhr", 5))


def extra_fields(extra: Extra | None) -> list[float]:
    """As csrc/include/yolort/heads.h takes them."""
    if extra is None:
        return [0.0] * 5
    code = 1 + get_args(ExtraKind).index(extra.kind)
    return list(map(float, (code, extra.channels, extra.logistic, extra.scale, extra.offset)))


@dataclass(frozen=True)
class Head:
    """One output tensor, [batch, anchors * entries, grid height, grid width].

    A box's entries are its four numbers, its objectness if the kind has one, its classes, and any extra ones.

    Attributes:
        kind: "region" (YOLOv2), "yolo" (Darknet's YOLOv3 and later), "yolov5" (also v7), "yolox", "distances" (YOLOv6,
            v8 and later; no objectness), or "boxes" (corners in input pixels, objectness and scores, all decoded).
        anchors: (width, height) pairs: in grid cells for "region", in input pixels for "yolo" and "yolov5".
        scale_xy: how far a centre may leave its cell (Darknet's `scale_x_y`; 2 for YOLOv5).
        new_coords: a "yolo" network has applied the logistic itself, and sizes are (2t)^2 rather than exp(t).
        softmax: whether a "region" head's classes share a softmax. Otherwise each has its own logistic.
        bins: for "distances", the entries for each side of a box: 1, or the logits of a distribution.
        extra: a mask's coefficients, keypoints or an angle.
    """

    kind: HeadKind
    anchors: tuple[tuple[float, float], ...] = ()
    scale_xy: float = 1.0
    new_coords: bool = False
    softmax: bool = True
    bins: int = 1
    extra: Extra | None = None

    def __post_init__(self) -> None:
        if self.kind not in _KINDS:
            raise YolortError(f"a head's kind is {self.kind!r}. Use one of {', '.join(_KINDS)}.")
        if self.new_coords and self.kind != "yolo":
            raise YolortError(f"new_coords is set on a {self.kind!r} head. Only 'yolo' heads have it.")
        anchors = tuple((float(w), float(h)) for w, h in self.anchors)
        if self.layout.anchors == "none":
            if anchors not in ((), _NO_ANCHORS):
                raise YolortError(f"a {self.kind!r} head has no anchors. Leave them out.")
            anchors = _NO_ANCHORS
        object.__setattr__(self, "anchors", anchors)
        sizes = [side for anchor in self.anchors for side in anchor]
        if not sizes or not all(0 < value < math.inf for value in (*sizes, self.scale_xy)):
            raise YolortError(f"a head has anchors {self.anchors} and scale {self.scale_xy}. All must be above zero.")
        limits.check(len(self.anchors), _C.MAX_ANCHORS, "the number of anchors in a head", "Use fewer.")
        most_bins = _C.MAX_BINS if self.layout.coding == "distances" else 1
        if not isinstance(self.bins, int) or not 1 <= self.bins <= most_bins:
            raise YolortError(f"a {self.kind!r} head has {self.bins} bins. It can have 1 to {most_bins}.")
        if self.extra and self.extra.kind == "angle" and self.layout.coding != "distances":
            raise YolortError(f"a {self.kind!r} head has an angle. Only 'distances' heads can.")

    @property
    def layout(self) -> Layout:
        if self.new_coords:
            return _LAYOUTS["yolo, new_coords"]
        return _LAYOUTS["region, logistic" if self.kind == "region" and not self.softmax else self.kind]

    @property
    def first_class(self) -> int:
        """The entry of class 0. Objectness, if there is any, is the one before it."""
        return 4 * self.bins + self.layout.has_objectness

    def least_passing(self, conf: float) -> float:
        """No box scores above `conf` if its objectness is below this; or with no objectness, if all its classes are."""
        probability = 0.999 * min(conf, 1)  # with room for rounding
        if self.layout.activated:
            return probability
        return math.log(probability / (1 - probability)) if probability else -math.inf

    def joined(self, tensors: HeadTensors[np.ndarray]) -> np.ndarray:
        """A copy of its branches as one tensor."""
        parts = [part.reshape(len(part), len(self.anchors), -1, *part.shape[2:]) for part in tensors_of([tensors])]
        whole = np.concatenate(parts, axis=2)
        return whole.reshape(len(whole), -1, *whole.shape[3:])

    def entries(self, classes: int) -> int:
        return sum(self.branches(classes).values())

    def channels(self, classes: int) -> int:
        return len(self.anchors) * self.entries(classes)

    def branches(self, classes: int) -> dict[str, int]:
        """Each branch's entries for one box, in the order in which a joined tensor holds them."""
        entries = {"box": 4 * self.bins, "objectness": int(self.layout.has_objectness), "classes": classes}
        if self.extra:
            entries[self.extra.kind] = self.extra.channels
        return {name: count for name, count in entries.items() if count}


def tensors_of(heads: Sequence[HeadTensors[T]]) -> list[T]:
    """Every tensor of these heads, in order."""
    return [tensor for head in heads for tensor in (head.values() if isinstance(head, dict) else [head])]


def map_heads(function: Callable[[T], U], heads: Sequence[HeadTensors[T]]) -> list[HeadTensors[U]]:
    """The same heads, with `function` applied to each tensor."""
    return [
        {name: function(tensor) for name, tensor in head.items()} if isinstance(head, dict) else function(head)
        for head in heads
    ]


def darknet_channels(anchors: int, classes: int) -> int:
    """The channels of a "yolo" or "region" head, for where only the number of its anchors is known."""
    return anchors * Head("yolo", _NO_ANCHORS).entries(classes)


class HeadFields(NamedTuple):
    """A spec's heads as the kernels and the TensorRT plugins take them, by these names."""

    classes: int
    width: int
    height: int
    kinds: list[int]
    anchor_counts: list[int]
    bins: list[int]
    anchors: list[float]
    scales: list[float]
    extra_branch: list[float]

    def box_count(self, shapes: Sequence[Sequence[int]]) -> int:
        """The boxes of one image, from its heads' [..., rows, columns] shapes."""
        return sum(count * shape[-2] * shape[-1] for count, shape in zip(self.anchor_counts, shapes, strict=False))
