"""What a model expects and what its outputs mean. Training, building and serving all read this one description."""

import functools
import math
import re
from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from typing import Any, TypeAlias

import numpy as np

from yolort import _C
from yolort.common import limits
from yolort.common.errors import YolortError
from yolort.core.heads import Extra, Head, HeadFields, HeadTensors, extra_fields
from yolort.core.preprocessing import DARKNET, Preprocessing, Resize, parse_resize
from yolort.core.tree import Tree

Size: TypeAlias = int | str | Sequence[int]


def parse_size(size: Size) -> tuple[int, int]:
    """Width and height from 416, "416", "608x352" or (608, 352)."""
    text = str(size) if isinstance(size, int | str) else "x".join(map(str, size))
    match = re.fullmatch(r"([1-9]\d{0,8})(?:x([1-9]\d{0,8}))?", text.strip().lower())
    if not match:
        raise YolortError(f"the size {size!r} is not understood. Write 416, or width x height as in 608x352.")
    width, height = int(match[1]), int(match[2] or match[1])
    limits.check(max(width, height), limits.INPUT_SIDE, "the input's longer side", "Choose a smaller size.")
    return width, height


@dataclass(frozen=True)
class Postprocessing:
    """A model's own defaults for a Detector's options of the same names. These are Darknet's.

    Attributes:
        nms: False for an end-to-end model, which gives one box an object. Its `iou` is then 1, also when it is scored.
        agnostic: the model's own NMS lets boxes of different classes suppress each other.
    """

    conf: float = 0.25
    iou: float = 0.45
    multi_label: bool = True
    nms: bool = True
    agnostic: bool = False

    def __post_init__(self) -> None:
        if not (0 <= self.conf <= 1 and 0 <= self.iou <= 1):
            raise YolortError(f"a model's conf and iou are {self.conf} and {self.iou}. Use numbers from 0 to 1.")


@dataclass(frozen=True)
class Spec:
    """The frozen description of a model. Its input is [batch, 3, height, width]: by default RGB in [0, 1].

    Attributes:
        size: the input's width and height.
        heads: one for each output tensor, in order. A classifier has none. With masks, the prototypes follow them.
        names: class names, by class id.
        resize: "stretch", or "letterbox" to keep the frame's shape.
        diou_beta: above zero, NMS measures overlap as IoU - (centre distance^2 / diagonal^2)^beta.
        tree: the class hierarchy, for "region" heads that have one.
        preprocessing: the letterbox's fill and placement, and the input's colour order and range.
        postprocessing: the thresholds that a Detector starts from.
    """

    size: tuple[int, int]
    heads: tuple[Head, ...]
    names: tuple[str, ...]
    resize: Resize = "stretch"
    diou_beta: float = 0.0
    tree: Tree | None = None
    preprocessing: Preprocessing = DARKNET
    postprocessing: Postprocessing = field(default_factory=Postprocessing)

    def __post_init__(self) -> None:
        object.__setattr__(self, "size", parse_size(self.size))
        object.__setattr__(self, "heads", tuple(self.heads))
        object.__setattr__(self, "names", tuple(self.names))
        parse_resize(self.resize)
        if not self.names or not all(isinstance(name, str) for name in self.names):
            raise YolortError("a model needs at least one class name, and each must be text.")
        if not 0 <= self.diou_beta < math.inf:
            raise YolortError(f"the DIoU exponent is {self.diou_beta}. Use 0 for plain IoU, or more.")
        limits.check(self.classes, limits.CLASSES, "the number of classes", "Use fewer.")
        limits.check(len(self.heads), _C.MAX_HEADS, "the number of heads", "Use fewer.")
        if self.tree and len(self.tree.parents) != self.classes:
            raise YolortError(f"the tree has {len(self.tree.parents)} classes, the model {self.classes}. Match them.")
        if self.tree and any(head.kind != "region" for head in self.heads):
            raise YolortError("a class tree needs 'region' heads. Use a YOLOv2 model.")
        if len({head.extra for head in self.heads}) > 1:
            raise YolortError("a model's heads have different extra branches. Give all of them the same one.")

    @property
    def classes(self) -> int:
        return len(self.names)

    @property
    def extra(self) -> Extra | None:
        return self.heads[0].extra if self.heads else None

    @property
    def has_masks(self) -> bool:
        return self.extra is not None and self.extra.kind == "mask"

    @property
    def is_rotated(self) -> bool:
        return self.extra is not None and self.extra.kind == "angle"

    def joined(self, outputs: Sequence[HeadTensors[np.ndarray]]) -> list[np.ndarray]:
        """A copy of the network's outputs, with each head's branches as one tensor."""
        heads = list(map(Head.joined, self.heads, outputs))
        return [*heads, np.array(outputs[-1])] if self.has_masks else heads

    @functools.cached_property
    def name_array(self) -> np.ndarray:
        return np.array(self.names, str)

    def head_fields(self) -> HeadFields:
        return HeadFields(
            classes=self.classes,
            width=self.size[0],
            height=self.size[1],
            kinds=[head.layout.code for head in self.heads],
            anchor_counts=[len(head.anchors) for head in self.heads],
            bins=[head.bins for head in self.heads],
            anchors=[side for head in self.heads for anchor in head.anchors for side in anchor],
            scales=[float(head.scale_xy) for head in self.heads],
            extra_branch=extra_fields(self.extra),
        )

    def to_json(self) -> dict[str, Any]:
        """What a Darknet model has no use for is left out, so its checkpoints keep their format."""
        fields: dict[str, Any] = asdict(replace(self, tree=None)) | {"tree": self.tree and self.tree.parents}
        if not self.postprocessing.agnostic:
            del fields["postprocessing"]["agnostic"]
        for name, usual in ("preprocessing", DARKNET), ("postprocessing", Postprocessing()):
            if getattr(self, name) == usual:
                del fields[name]
        for head in fields["heads"]:
            if head["bins"] == 1:
                del head["bins"]
            if head["extra"] is None:
                del head["extra"]
        return fields

    @classmethod
    def from_json(cls, fields: dict[str, Any]) -> "Spec":
        heads = [head | {"extra": Extra(**head["extra"])} if "extra" in head else head for head in fields["heads"]]
        parsed: dict[str, Any] = {"heads": [Head(**head) for head in heads]}
        parsed["tree"] = Tree(fields["tree"]) if fields["tree"] else None
        parsed["preprocessing"] = Preprocessing(**fields.get("preprocessing", {}))
        parsed["postprocessing"] = Postprocessing(**fields.get("postprocessing", {}))
        return cls(**fields | parsed)
