"""The colour order and range of a file's input: as --input states them, and as the built-in images show them."""

import functools
import re
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from yolort.common.errors import YolortError
from yolort.core import reference
from yolort.core.frame import as_frame
from yolort.core.preprocessing import Color, Preprocessing
from yolort.core.reference.network import Reference
from yolort.core.reference.nms import box_iou, to_source
from yolort.core.settings import Settings
from yolort.core.spec import Spec
from yolort.images import builtin_images
from yolort.models.onnx.reference_interpreter import ReferenceInterpreter

IMAGENET = "0-1,mean=0.485:0.456:0.406,std=0.229:0.224:0.225"
_RANGES = "0-1", "0-255", IMAGENET, "0-1,mean=0.5:0.5:0.5,std=0.5:0.5:0.5"
_INPUT = re.compile(r"(rgb|bgr),0-(1|255)(?:,mean=([^,]+))?(?:,std=([^,]+))?")
# Batch norm leaves the first convolution's outputs with a standard deviation of 1 to 3 on the input that it was trained
# on, and an untrained one has about 0.1. Confusing 0-1 with 0-255 changes that by a factor of 255.
_LEAST_SPREAD, _MOST_SPREAD = 0.03, 30.0
# What each built-in image shows, and the corners as shares of the image's sides.
_OBJECTS = {
    "person": (0.02, 0.02, 0.71, 1.0),
    "cat": (0.0, 0.0, 0.96, 0.99),
    "cup": (0.29, 0.04, 0.7, 0.78),
}
# Another input is shown to be better if the objects' mean score with it is at least _CONFIDENT, and higher by a margin.
# In published models a wrong colour order gains 0.01 at most, and a wrong range nothing.
_CONFIDENT, _CERTAIN = 0.5, 0.95
_COLOUR_MARGIN, _RANGE_MARGIN = 0.06, 0.1


def with_input(preprocessing: Preprocessing, text: str) -> Preprocessing:
    """`text` is as --input takes it."""
    match = _INPUT.fullmatch(str(text).lower().replace(" ", ""))
    try:
        if match:
            mean = np.broadcast_to(np.array((match[3] or "0").split(":"), float), 3)
            std = np.broadcast_to(np.array((match[4] or "1").split(":"), float), 3)
            color: Color = "rgb" if match[1] == "rgb" else "bgr"
            return replace(preprocessing, color=color, white=int(match[2]), mean=tuple(mean), std=tuple(std))
    except (ValueError, YolortError):
        pass
    raise YolortError(
        f"the input {text!r} is not understood. Give rgb or bgr, then 0-1 or 0-255, then any mean and positive "
        f"deviation in that order and range, as in bgr,0-255 or rgb,{IMAGENET}."
    )


def input_text(preprocessing: Preprocessing) -> str:
    text = f"{preprocessing.color},0-{preprocessing.white:g}"
    for name, values, usual in ("mean", preprocessing.mean, 0), ("std", preprocessing.std, 1):
        if set(values) != {usual}:
            text += f",{name}=" + ":".join(f"{value:g}" for value in values)
    return text


class FirstLayer:
    """A file's first convolution, which shows the range that the file was trained on whatever its classes are."""

    def __init__(self, interpreter: ReferenceInterpreter, name: str, size: tuple[int, int]) -> None:
        self.interpreter = interpreter
        self.name = name
        self.size = size
        self.spread = functools.cache(self._spread)

    def _spread(self, preprocessing: Preprocessing) -> float:
        """How much a typical channel varies over the built-in images."""
        outputs = []
        for path in builtin_images():
            image, _ = reference.preprocess(as_frame(path), self.size, "stretch", preprocessing)
            outputs.append(self.interpreter.run([self.name], self.interpreter.batched(image))[self.name][0])
        spreads = np.nan_to_num(np.std(outputs, (0, 2, 3)))
        return float(np.median(spreads[spreads >= 1e-3 * spreads.max()]))  # trained networks have dead channels

    def suits(self, preprocessing: Preprocessing) -> bool:
        return _LEAST_SPREAD < self.spread(preprocessing) < _MOST_SPREAD


class Verdict(NamedTuple):
    """What the images show of an input."""

    contradiction: str = ""
    confirms_colour: bool = False


def check_input(first_layer: FirstLayer, network: Reference, spec: Spec) -> Verdict:
    own = spec.preprocessing
    names = [name.casefold() for name in spec.names]
    objects = [name for name in _OBJECTS if name in names]
    can_tell = len(objects) > 1  # one object's score is too noisy

    @functools.cache
    def score_of(name: str, preprocessing: Preprocessing, mirrored: bool) -> float:
        return _score(network, replace(spec, preprocessing=preprocessing), name, names.index(name), mirrored)

    def score(preprocessing: Preprocessing, mirrored: bool = False) -> float:
        return float(np.mean([score_of(name, preprocessing, mirrored) for name in objects]))

    def is_better(other: Preprocessing, margin: float) -> bool:
        """The mirrored images are a second opinion."""
        if other == own or not first_layer.suits(other):
            return False
        spare = len(objects) * (_CERTAIN - max(score(own) + margin, _CONFIDENT))
        for name in objects:  # each costs a run of the network, so this stops once the margin is out of reach
            if spare >= 0:
                spare -= _CERTAIN - score_of(name, other, False)
        if spare < 0:
            return False
        return score(other) + score(other, True) > score(own) + score(own, True) + 2 * margin

    swapped = replace(own, color="bgr" if own.color == "rgb" else "rgb")
    others = [with_input(own, f"{color},{text}") for color in (own.color, swapped.color) for text in _RANGES]
    if not first_layer.suits(own):
        how = "hardly responds to" if first_layer.spread(own) < 1 else "is saturated by"
        cause = f"on sample images its first layer {how} the input {input_text(own)}"
    elif not can_tell:
        return Verdict()
    elif any(is_better(other, _RANGE_MARGIN) for other in others[: len(_RANGES)]) or is_better(swapped, _COLOUR_MARGIN):
        cause = f"with the input {input_text(own)} it gives the objects in sample images a score of {score(own):.2f}"
    else:
        return Verdict(confirms_colour=score(own) > _CONFIDENT and score(own) > score(swapped) + _COLOUR_MARGIN)
    best = max(filter(first_layer.suits, [swapped, *others]), key=score, default=None) if can_tell else None
    if best and score(best) > _CONFIDENT:
        cause += f", and {input_text(best)} finds their objects best, with {score(best):.2f}"
    return Verdict(cause)


def _score(network: Reference, spec: Spec, name: str, label: int, mirrored: bool) -> float:
    """Of one of `_OBJECTS`, in its built-in image."""
    frame = as_frame(dict(zip(_OBJECTS, builtin_images(), strict=True))[name])
    image, geometry = reference.preprocess(frame, spec.size, spec.resize, spec.preprocessing)
    boxes, scores = reference.decode(network(image[..., ::-1] if mirrored else image, None), spec, Settings(0.0))
    if mirrored:
        boxes[:, [0, 2]] = spec.size[0] - boxes[:, [2, 0]]
    is_there = box_iou(to_source(boxes, geometry), np.multiply(_OBJECTS[name], frame.size * 2)) > 0.5
    return float(scores[is_there, label].max(initial=0))
