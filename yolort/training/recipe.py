"""Every setting of a run, and its default. docs/training.md has the measurements behind them."""

import math
from collections.abc import Mapping
from dataclasses import asdict, dataclass, field
from typing import Any, Self, get_type_hints

from yolort.common import limits
from yolort.common.errors import YolortError
from yolort.data.augment import Augmentation

DARKNET_AUGMENTATION = Augmentation(jitter=0.3, zoom=1, shift=0, hue=0.1, saturation=1.5, exposure=1.5, mosaic=0)


@dataclass(frozen=True)
class Recipe:
    """The settings that the loop needs, whatever the task."""

    epochs: int | None = None
    minutes: float | None = None  # the whole run, from reading the data to the last image
    batch: int = 0  # images a step, in each process; 0 leaves it to the device
    lr: float = 0.004  # AdamW's peak rate
    backbone_lr: float | None = None  # the backbone's share of that rate; by default less if it is pretrained
    weight_decay: float = 0.05  # on kernels only
    warm_up: float = 0.05  # share of the run
    freeze: float = 0.0  # share of the run in which the backbone does not change; 1 keeps it as it is
    frozen_stride: int | None = None  # the first layers, down to this stride, never change: they are the dearest
    ema: float = 0.03  # the saved weights average about this share of the steps so far
    precision: str = "auto"
    seed: int = 0
    bits: int | None = None  # the depth of 16-bit images that state none
    augmentation: Augmentation = field(default_factory=Augmentation)

    def __post_init__(self) -> None:
        if self.epochs is not None and self.minutes is not None:
            raise YolortError("both epochs and minutes are set. Choose one.")
        _within(self, 1, 10**7, "epochs")
        _within(self, 0.001, 10**7, "minutes")
        _within(self, 0, limits.BATCH, "batch")
        _within(self, 0, 1, "lr")
        _within(self, 0, 1, "backbone_lr", "weight_decay", "warm_up", "freeze", "ema")
        _within(self, 0, 32, "frozen_stride")
        _within(self, 0, 2**32, "seed")
        _within(self, 8, 16, "bits")
        _among(self, "precision", "auto", "fp32", "fp16", "bf16")
        _within(self.augmentation, 0, 0.9, "jitter", "shift", "hue")
        _within(self.augmentation, 1, 10, "zoom", "saturation", "exposure")
        _within(self.augmentation, 0, 1, "flip", "flip_vertical", "mosaic", "mixup")

    def settings(self) -> dict[str, Any]:
        """The flat form that `from_settings` takes."""
        flat = asdict(self)
        flat |= flat.pop("augmentation")
        options = flat.pop("loss_options", {})
        return flat | {f"loss.{name}": value for name, value in options.items()}

    @classmethod
    def from_settings(cls, settings: Mapping[str, Any]) -> Self:
        """From the names of this class, of `Augmentation`, and for a detector of `LossConfig` after "loss.".

        `augmentation="darknet"` starts from Darknet's amounts.
        """
        rest, defaults = dict(settings), cls()
        style = rest.pop("augmentation", "default")
        if style not in ("default", "darknet"):
            raise YolortError(f"augmentation is {style!r}. Use 'default' or 'darknet'.")
        amounts = asdict(DARKNET_AUGMENTATION if style == "darknet" else defaults.augmentation)
        amounts |= {name: rest.pop(name) for name in amounts if name in rest}
        of_loss = [name for name in rest if name.startswith("loss.") and isinstance(defaults, DetectionRecipe)]
        options = {name.removeprefix("loss."): rest.pop(name) for name in of_loss}
        if unknown := rest.keys() - defaults.settings().keys():
            raise YolortError(f"there is no setting {min(unknown)!r}. Choose from: {', '.join(defaults.settings())}.")
        if options:
            rest["loss_options"] = options
        return cls(**rest, augmentation=Augmentation(**amounts))


@dataclass(frozen=True)
class DetectionRecipe(Recipe):
    loss: str = "default"  # "aligned", or one of the region loss's faithful presets
    loss_options: dict[str, Any] = field(default_factory=dict)
    anchors: str = "auto"  # "fit", "keep", or fit where that helps
    multi_scale: bool = True
    calm: float = 0.2  # the last share of the run, at the model's own size and with no mosaic or mix-up
    class_ratio: float = 1.0  # in joint training, the images with only a class that join each one with boxes
    class_only_weight: float = 4.0  # such a label trains one prediction, where each box of an image trains several

    def __post_init__(self) -> None:
        super().__post_init__()
        _among(self, "loss", "default", "aligned", "yad2k", "region", "yolov3", "yolo")
        _among(self, "anchors", "auto", "fit", "keep")
        _among(self, "multi_scale", True, False)
        _within(self, 0, 1, "calm")
        _within(self, 0, 16, "class_ratio")
        _within(self, 0, 100, "class_only_weight")


@dataclass(frozen=True)
class ClassifierRecipe(Recipe):
    lr: float = 0.002
    frozen_stride: int | None = 0  # a new resolution changes the statistics of every layer
    augmentation: Augmentation = field(default_factory=lambda: Augmentation(mosaic=0))
    label_smoothing: float = 0.1

    def __post_init__(self) -> None:
        super().__post_init__()
        _within(self, 0, 1, "label_smoothing")
        if self.augmentation.mosaic or self.augmentation.mixup:
            raise YolortError("mosaic and mixup are for detectors. Leave them out for a classifier.")


def _within(owner: Any, low: float, high: float, *names: str) -> None:
    kinds = get_type_hints(type(owner))
    for name in names:
        value, whole = getattr(owner, name), kinds[name] in (int, int | None)
        if value is None and isinstance(None, kinds[name]):
            continue
        if not isinstance(value, int if whole else int | float) or math.isnan(value) or not low <= value <= high:
            raise YolortError(f"{name} is {value!r}. Use a {'whole ' * whole}number from {low:,} to {high:,}.")


def _among(owner: Any, name: str, *choices: object) -> None:
    if getattr(owner, name) not in choices:
        raise YolortError(f"{name} is {getattr(owner, name)!r}. Choose from: {', '.join(map(str, choices))}.")
