"""How a frame becomes a network's input. Each family of models was trained with its own way."""

import math
from dataclasses import dataclass
from typing import Literal, NamedTuple, TypeAlias, cast

from yolort import _C
from yolort.common.errors import YolortError

Resize: TypeAlias = Literal["letterbox", "stretch"]
Color: TypeAlias = Literal["bgr", "rgb"]
GREY_WEIGHTS = 0.299, 0.587, 0.114  # of red, green and blue, for a model with one input channel; OpenCV's


def parse_resize(resize: str) -> Resize:
    if resize not in ("letterbox", "stretch"):
        raise YolortError(f"the resize mode is {resize!r}. Use 'letterbox' or 'stretch'.")
    return cast(Resize, resize)


class PreprocessFields(NamedTuple):
    """What the preprocess kernel takes, by these names: `Placement` and `PixelFormat` in preprocess.h."""

    letterbox: bool
    corner: bool
    round_nearest: bool
    one_ratio: bool
    fill: float
    gain: tuple[float, ...]
    bias: tuple[float, ...]
    bgr: bool
    eight_bit: bool
    fit: tuple[int, int] = 0, 0  # the size that a frame is fitted into, where the input has less padding than that


@dataclass(frozen=True)
class Preprocessing:
    """The defaults are Darknet's. An input value is (level * `white` - `mean`) / `std`, with levels from 0 to 1.

    Attributes:
        fill: the grey around a letterboxed frame, from 0 to 255.
        placement: where a letterboxed frame lies.
        rounding: of a letterboxed frame's shorter side.
        one_ratio: boxes go back to the frame by the unrounded ratio, and not by each side's own.
        eight_bit: the resized frame has whole grey levels, exactly those of OpenCV's bilinear resize.
        color: the order of the input's channels, and of `mean` and `std`.
        white: 1, or 255 for a network that takes grey levels.
    """

    fill: float = 127.5
    placement: Literal["centre", "corner"] = "centre"
    rounding: Literal["down", "nearest"] = "down"
    one_ratio: bool = False
    eight_bit: bool = False
    color: Color = "rgb"
    white: float = 1.0
    mean: tuple[float, ...] = (0.0, 0.0, 0.0)
    std: tuple[float, ...] = (1.0, 1.0, 1.0)

    def __post_init__(self) -> None:
        for name in "mean", "std":
            object.__setattr__(self, name, tuple(map(float, getattr(self, name))))
        choices = {"placement": ("centre", "corner"), "rounding": ("down", "nearest"), "color": ("rgb", "bgr")}
        for name, known in choices.items():
            if getattr(self, name) not in known:
                raise YolortError(f"the input's {name} is {getattr(self, name)!r}. Use {' or '.join(known)}.")
        usable = all(0 < value < math.inf for value in (self.white, *self.std)) and all(map(math.isfinite, self.mean))
        if not usable or not 0 <= self.fill <= 255 or len(self.mean) != 3 or len(self.std) != 3:
            raise YolortError(f"{self} is not usable. Give a fill from 0 to 255, three means, and three positive stds.")

    def fields(self, resize: Resize) -> PreprocessFields:
        return PreprocessFields(
            letterbox=parse_resize(resize) == "letterbox",
            corner=self.placement == "corner",
            round_nearest=self.rounding == "nearest",
            one_ratio=bool(self.one_ratio),
            fill=self.fill / 255,
            gain=tuple(self.white / std for std in self.std),
            bias=tuple(-mean / std for mean, std in zip(self.mean, self.std, strict=True)),
            bgr=self.color == "bgr",
            eight_bit=bool(self.eight_bit),
        )


DARKNET = Preprocessing()


def placement(
    frame_size: tuple[int, int], size: tuple[int, int], resize: Resize, preprocessing: Preprocessing = DARKNET
) -> tuple[int, int, int, int]:
    """Left, top, width and height of a frame inside the network's input. Sizes are (width, height)."""
    return _C.placement(*frame_size, *size, preprocessing.fields(resize))


def least_input(fitted: tuple[int, int], stride: int) -> tuple[int, int]:
    """The width and height of a fitted frame that is padded only to a multiple of `stride`."""
    return math.ceil(fitted[0] / stride) * stride, math.ceil(fitted[1] / stride) * stride
