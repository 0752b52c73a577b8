"""The images behind --calibration: those for int8's ranges, those that choose its layers, and those that score it."""

import random
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TypeAlias

import numpy as np

from yolort.common.console import log, progress
from yolort.common.errors import YolortError
from yolort.common.files import StrPath
from yolort.common.skeleton import VISIBLE
from yolort.compiler.samples import image_paths, spread
from yolort.core.detections import Detections
from yolort.core.frame import Frame, as_frame
from yolort.core.spec import Spec
from yolort.data.dataset import NoLabelsError, open_dataset
from yolort.data.split import Sample
from yolort.images import image_size
from yolort.metrics.average_precision import average_precision, compare_shapes, shape_precision
from yolort.metrics.classes import NoSharedClassError, match_classes

Detect: TypeAlias = Callable[[Frame], Detections]
Scores: TypeAlias = dict[str, float]  # "ap" and "ap50", and the same of any masks or keypoints, in points

_LEAST_IMAGES, _MOST_IMAGES, _RANGE_IMAGES = 8, 600, 100
_LEAST_UNSEEN = 40  # with fewer images than this, AP says little
_SURE = 0.25  # without labels, the float model's detections above this stand as the ground truth


class AccuracyCheck:
    """Some images give the ranges, and the rest are held back. Where they are enough, half of those choose nothing."""

    def __init__(self, data: StrPath, spec: Spec, bits: int | None = None) -> None:
        self._bits = bits
        try:
            dataset = open_dataset(data, spec.extra)
            matched = match_classes(spec.names, dataset.read(dataset.validation_split))
            samples, self._of_model, self.labelled = spread(matched.samples, _MOST_IMAGES), matched.of_model, True
            if spec.extra and not any(sample.has_shapes().any() for sample in samples):
                raise NoLabelsError(str(data))
        except (NoLabelsError, NoSharedClassError):
            self._of_model = np.arange(spec.classes)
            log.info(
                "%s has no labels of the model's classes and kind, so int8 is scored against the float model.", data
            )
            nothing = Detections(np.zeros((0, 4)), np.zeros(0), np.zeros(0))
            samples, self.labelled = [_labelled(path, nothing) for path in image_paths(data, _MOST_IMAGES)], False
        if len(samples) < _LEAST_IMAGES:
            raise YolortError(
                f"{data}: has {len(samples)} images. int8 needs {_LEAST_IMAGES}, and a few hundred is better."
            )
        random.Random(0).shuffle(samples)
        cut = min(len(samples) // 4, _RANGE_IMAGES)
        self.for_ranges, rest = [sample.image for sample in samples[:cut]], samples[cut:]
        unseen = len(rest) // 2 if len(rest) >= 2 * _LEAST_UNSEEN else 0
        self.held_back, self.unseen_count = rest, unseen
        self._parts = {"held back": slice(None), "choosing": slice(unseen, None), "unseen": slice(unseen)}

    def read(self, image: Path) -> Frame:
        return as_frame(image, bits=self._bits)

    def baseline(self, detect: Detect) -> dict[str, Scores]:
        """The float model's scores. Without labels, its detections become the labels first."""
        if not self.labelled:
            self.held_back = [_labelled(one.image, detect(self.read(one.image))) for one in self.held_back]
        if not (scores := self.score_all(detect))["choosing"]["ap50"]:
            raise YolortError("the float model finds nothing right in the calibration images. Use images like its own.")
        return scores

    def score_all(self, detect: Detect) -> dict[str, Scores]:
        """On all the held-back images, on those that choose the layers, and on the unseen ones if there are any."""
        found = self._detect(detect, self.held_back)
        return {name: _scores(self.held_back[at], found[at]) for name, at in self._parts.items() if found[at]}

    def score_choosing(self, detect: Detect) -> dict[str, Scores]:
        samples = self.held_back[self._parts["choosing"]]
        return {"choosing": _scores(samples, self._detect(detect, samples))}

    def _detect(self, detect: Detect, samples: Sequence[Sample]) -> list[Detections]:
        with progress() as bar:
            found = [detect(self.read(sample.image)) for sample in bar.track(samples, description="measuring")]
        return [replace(one, class_id=self._of_model[one.class_id]) for one in found]


def _scores(samples: Sequence[Sample], found: Sequence[Detections]) -> Scores:
    scores = average_precision(samples, found)
    scores |= shape_precision(samples, found, list(map(compare_shapes, samples, found)))
    return {name: 100 * value for name, value in scores.items() if name != "ap75"}


def _labelled(image: Path, found: Detections) -> Sample:
    """Detections as labels. The doubtful ones count neither for nor against."""
    kept = found[found.confidence > _SURE / 2]
    xyxy, doubtful = kept.xyxy.astype(np.float64), kept.confidence <= _SURE
    area = (xyxy[:, 2:] - xyxy[:, :2]).prod(1)
    no_crowd = np.zeros(len(xyxy), bool)
    sample = Sample(image, image_size(image), xyxy, kept.class_id.astype(np.int64), doubtful, no_crowd, area)
    if kept.keypoints is not None:
        return replace(sample, keypoints=np.dstack([kept.keypoints[..., :2], kept.keypoints[..., 2] >= VISIBLE]))
    if kept.corners is not None:
        return replace(sample, outlines=tuple([corners] for corners in kept.corners.astype(np.float64)))
    if (masks := kept.cropped_masks) is not None:
        return replace(sample, outlines=tuple(masks.rle(index, sample.size) for index in range(len(masks))))
    return sample
