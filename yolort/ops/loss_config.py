"""The two losses' parameters, and the presets."""

from dataclasses import asdict, dataclass
from typing import Any, Literal, get_args, get_type_hints

from yolort import _C
from yolort.common.errors import YolortError
from yolort.core.spec import Spec

PRIOR_WEIGHT = 0.01


@dataclass(frozen=True)
class LossConfig:
    """The defaults are Darknet's YOLOv3. A squared error is half the square. docs/loss.md compares the presets."""

    # "squared" and "bce" say how the centre is scored; sizes are squared errors of logarithms. "ciou" replaces both.
    box: Literal["squared", "bce", "ciou"] = "bce"
    objectness: Literal["squared", "bce"] = "bce"
    classes: Literal["squared", "cross_entropy"] = "cross_entropy"  # on the head's own softmax or logistics
    box_weight: float = 1.0
    object_weight: float = 1.0
    noobject_weight: float = 1.0
    class_weight: float = 1.0
    size_weighting: bool = True  # weigh a box by 2 - width * height
    # The objectness target: 1; the IoU with its own truth, held constant; or the best IoU, with its gradient.
    rescore: Literal["none", "own", "best"] = "none"
    focal: bool = False  # objectness is weighed by its squared error
    label_smoothing: float = 0.0
    ignore_iou: float = 0.7  # a box that overlaps a truth by more than this is not background
    ignore_within_head: bool = False  # count only the truths of the same head, and ignore at the threshold too
    prior_images: int = 0  # until this many images are seen, pull background boxes towards their anchors
    # Two truths that want one box: the second takes its next-best free anchor, or overwrites the first.
    collisions: Literal["move", "overwrite"] = "move"
    anchor_iou: float = 1.0  # further anchors whose shape fits better than this are assigned to a box too
    neighbours: bool = False  # so do the two nearest cells; they can reach it only with a scale_xy of 2
    label_negatives: bool = True  # in an image with a class but no box, the other boxes are background
    reduction: Literal["mean", "sum"] = "mean"

    def __post_init__(self) -> None:
        for name, choices in _CHOICES.items():
            if getattr(self, name) not in choices:
                raise YolortError(f"the loss's {name} is {getattr(self, name)!r}. Use one of {', '.join(choices)}.")

    @classmethod
    def preset(cls, name: str, **overrides: Any) -> "LossConfig":
        if name not in PRESETS:
            raise YolortError(f"there is no loss preset {name!r}. Use one of {', '.join(PRESETS)}.")
        return cls(**PRESETS[name] | overrides)

    def packed(self, seen: int) -> list[float]:
        """In the order of `_C.LOSS_PARAMS`."""
        values = {name: getattr(self, name) for name in _DEFAULTS} | {  # torch 2.11 cannot compile `vars(self) |`
            "prior_weight": PRIOR_WEIGHT if seen < self.prior_images else 0,
            "xy_bce": self.box == "bce",
            "ciou": self.box == "ciou",
            "object_bce": self.objectness == "bce",
            "rescore_own": self.rescore == "own",
            "rescore_best": self.rescore == "best",
            "class_squared": self.classes == "squared",
            "move_collisions": self.collisions == "move",
        }
        return [1.0 * values[name] for name in _PARAMETERS]


@dataclass(frozen=True)
class AlignedLossConfig:
    """The task-aligned loss, with the gains that YOLOv8 and later are trained with."""

    box_weight: float = 7.5  # of 1 - CIoU
    class_weight: float = 0.5  # also of any objectness
    distance_weight: float = 1.5  # of the distribution's cross-entropy, or with one bin of L1
    candidates: int = 10  # the boxes that each truth claims
    one_to_one: bool = False  # of the boxes that a truth wins, only the best is a positive
    reduction: Literal["mean", "sum"] = "sum"

    def __post_init__(self) -> None:
        if self.reduction not in ("mean", "sum") or not 1 <= self.candidates <= 1000:
            raise YolortError(f"{self} is not usable. Give 1 to 1,000 candidates, and the reduction 'mean' or 'sum'.")

    def packed(self) -> list[float]:
        """In the order of `_C.ALIGNED_LOSS_PARAMS`."""
        return [1.0 * getattr(self, name) for name in _ALIGNED_PARAMETERS]


_ALIGNED_PARAMETERS = _C.ALIGNED_LOSS_PARAMS.names or ()
_ONE_TO_ONE: dict[str, Any] = {"candidates": 7, "one_to_one": True}
_PARAMETERS = _C.LOSS_PARAMS.names or ()
_CHOICES = {name: get_args(hint) for name, hint in get_type_hints(LossConfig).items() if get_args(hint)}
_DEFAULTS = asdict(LossConfig())
_YOLOV2: dict[str, Any] = {"box": "squared", "objectness": "squared", "object_weight": 5.0, "ignore_iou": 0.6}
PRESETS: dict[str, dict[str, Any]] = {
    "yad2k": _YOLOV2 | {"classes": "squared", "size_weighting": False, "reduction": "sum"},
    "region": _YOLOV2 | {"rescore": "own", "prior_images": 12800},
    "yolov3": {"box": "squared", "box_weight": 2.0, "ignore_iou": 0.5, "ignore_within_head": True},
    "yolo": {},
    "default": {  # what training uses: it measured best
        "box": "ciou",
        "box_weight": 3.0,
        "size_weighting": False,
        "rescore": "own",
        "anchor_iou": 0.5,
        "label_negatives": False,  # Darknet's rule teaches that a class with no boxes is background
    },
}


def loss_config(name: str, spec: Spec, **options: Any) -> LossConfig | AlignedLossConfig:
    """A preset for one model, with `options` in place of its fields.

    "aligned" is the task-aligned loss, and is one to one for an end-to-end model. "default" is that too, except for
    Darknet's heads: there it is a region loss, which takes the neighbours where it can.
    """
    is_aligned = name == "aligned" or (name == "default" and not has_darknet_heads(spec))
    defaults = asdict(AlignedLossConfig()) if is_aligned else _DEFAULTS
    for key, value in options.items():
        if key not in defaults:
            raise YolortError(f"the loss has no setting {key!r}. Choose from: {', '.join(defaults)}.")
        if isinstance(value, str) != isinstance(defaults[key], str) or not isinstance(value, str | int | float):
            raise YolortError(f"the loss's {key} is {value!r}. Use a value like {defaults[key]!r}.")
    if is_aligned:
        return AlignedLossConfig(**({} if spec.postprocessing.nms else _ONE_TO_ONE) | options)
    if name == "default":
        options = {"neighbours": all(head.scale_xy >= 2 for head in spec.heads)} | options
    return LossConfig.preset(name, **options)


def has_darknet_heads(spec: Spec) -> bool:
    return all(head.kind in ("yolo", "region") for head in spec.heads)
