"""Ids that follow objects from frame to frame. The tracker is BoT-SORT, from Roboflow's `trackers`."""

import inspect
import math
from dataclasses import replace
from numbers import Real
from typing import Any

import numpy as np

from yolort.common.errors import YolortError
from yolort.core.detections import NO_TRACK, Detections
from yolort.core.installation import is_installed
from yolort.core.settings import Settings

# BoT-SORT sorts boxes by score. A weak box only carries a track on, a strong one also finds a lost track again, and
# the strongest start tracks. Scores are scaled so that `start_conf` becomes _STARTING.
_WEAK, _STRONG, _STARTING = 0.1, 0.25, 0.5
_SECOND_BOX = 0.8  # a box that shares this much of the smaller one with a better box starts no track
_BOX_MARGIN = 0.2  # boxes are grown by this share before they are matched, so that fast objects still overlap
_LEAST_MATCH = 0.1  # IoU times score, for a strong box
_LEAST_WEAK_MATCH = 0.3  # IoU
# The Kalman filter's steps a second, whatever the source's rate. With more, frames that are dropped or come in bursts
# make its speeds oscillate.
_FILTER_RATE = 10.0
# Seconds. BoT-SORT warns of two frames with one timestamp, and an object's speed says little beyond a second.
_SHORTEST_STEP = 1e-3
_LONGEST_STEP = 1.0
_OUTAGE_SECONDS = 30.0  # after a longer break in the frames, what stands in an object's place is another object
_LOST_FRAMES = 3  # by default, the patience is at least this many frames
_LOST_SECONDS = 2.0
_CLASS_SPACING = 1e6  # pixels. Each class is moved this far from the last, so that no two are matched


def _check_installed() -> None:
    """`trackers` is installed without its requirements: its opencv-python would overwrite any other OpenCV."""
    try:
        import trackers
    except ImportError as error:
        cause = str(error)
    else:
        if hasattr(trackers, "BIoU") and "timestamp" in inspect.signature(trackers.BoTSORTTracker.update).parameters:
            return
        cause = "the installed one is too old"
    opencv = "" if is_installed("cv2") else " opencv-python-headless"
    raise YolortError(
        f"tracking needs the trackers package ({cause}). "
        f"Run: pip install supervision && pip install --no-deps 'trackers>=2.6,<3'{opencv}"
    )


class Tracker:
    """Gives each detection a `tracker_id` that follows its object through the frames of one source.

    Call `update` in your own loop, or pass the tracker to `Detector.stream` as `track`, which copies its settings for
    each source.

    Args:
        patience: an object that is missed for more seconds than this gets a new id. By default 2, or 3 frames.
        start_conf: the score at which a box starts a track. By default 0.5, and in a stream it follows `conf`.
        agnostic: let an id follow an object whose class changes. By default not, or as the stream's `agnostic` says.
    """

    def __init__(
        self, patience: float | None = None, start_conf: float | None = None, agnostic: bool | None = None
    ) -> None:
        if patience is not None and not (isinstance(patience, Real) and 0 <= patience < math.inf):
            raise YolortError(f"patience is {patience!r}. Give a number of seconds, such as 2.")
        if start_conf is not None and not (isinstance(start_conf, Real) and 0 < start_conf <= 1):
            raise YolortError(f"start_conf is {start_conf!r}. Give a score above 0 and up to 1.")
        _check_installed()
        import trackers

        self.patience = patience
        self.start_conf = start_conf
        self.agnostic = agnostic
        self._conf = np.zeros(1, np.float32)  # a stream's: one, or one for each class
        self._botsort = trackers.BoTSORTTracker(
            frame_rate=_FILTER_RATE,
            track_activation_threshold=_STARTING,
            high_conf_det_threshold=_STRONG,
            minimum_iou_threshold_first_assoc=_LEAST_MATCH,
            minimum_iou_threshold_unconfirmed_assoc=_LEAST_MATCH,
            minimum_iou_threshold_second_assoc=_LEAST_WEAK_MATCH,
            iou=trackers.BIoU(_BOX_MARGIN),
            enable_cmc=False,
        )
        self._last_time: float | None = None
        self._last_gap = math.inf
        self._timestamp = 0.0  # the source's time, with long gaps shortened

    def update(self, found: Detections, time: float) -> Detections:
        """The next frame's detections with their ids, which are -1 until an object has one. `time` is in seconds."""
        import supervision

        if not isinstance(found, Detections):
            raise YolortError(f"update takes the Detections of one frame, and not a {type(found).__name__}.")
        self._advance(time)
        xyxy = found.xyxy.astype(np.float64)
        if not self.agnostic:
            xyxy[:, ::2] += _CLASS_SPACING * found.class_id[:, None]
        rows = np.flatnonzero((xyxy[:, 2:] > xyxy[:, :2]).all(1))
        scores = self._scaled_scores(found, xyxy)
        boxes = supervision.Detections(xyxy[rows], confidence=scores[rows], data={"row": rows})
        tracked: Any = self._botsort.update(boxes, timestamp=self._timestamp)
        ids = np.full(len(found), NO_TRACK, np.int64)
        if len(tracked):
            ids[tracked.data["row"]] = np.where(tracked.tracker_id < 0, NO_TRACK, tracked.tracker_id + 1)
        return replace(found, tracker_id=ids)

    def _advance(self, time: float) -> None:
        if not (isinstance(time, Real) and math.isfinite(time)):
            raise YolortError(f"time is {time!r}. Give the frame's time in seconds, such as index / fps.")
        gap = math.inf if self._last_time is None else time - self._last_time
        if gap > max(_OUTAGE_SECONDS, self.patience or 0) + 2 * self._last_gap:  # in a time-lapse, a long gap is none
            self._botsort.tracks.clear()
        self._last_time = time
        self._last_gap = gap
        step = min(max(gap, _SHORTEST_STEP), _LONGEST_STEP)
        self._timestamp += step
        patience = max(_LOST_SECONDS, (_LOST_FRAMES + 0.5) * step) if self.patience is None else self.patience
        self._botsort.maximum_time_without_update = max(patience, 1.5 * step)  # an object in every frame is not missed

    def _scaled_scores(self, found: Detections, xyxy: np.ndarray) -> np.ndarray:
        conf = self._conf_of(found)
        start = self.start_conf or np.where(conf > 0, np.clip(conf * _STARTING / _STRONG, None, _STARTING), _STARTING)
        scores = np.minimum(found.confidence * (_STARTING / start), 1)
        scores = np.where(_is_second_box(xyxy, found.confidence), np.minimum(scores, 0.99 * _STARTING), scores)
        return np.where(found.confidence > conf, scores, np.minimum(scores, 0.99 * _STRONG))

    def _conf_of(self, found: Detections) -> np.ndarray:
        return self._conf if len(self._conf) == 1 else self._conf[found.class_id]


class SourceTracker(Tracker):
    """The tracker of one of a stream's sources. It takes the weak boxes too, and gives only those that pass `conf`."""

    def __init__(self, like: Tracker, settings: Settings) -> None:
        super().__init__(like.patience, like.start_conf, settings.agnostic if like.agnostic is None else like.agnostic)
        self._conf = np.array(settings.conf, np.float32, ndmin=1).clip(1e-9, 1)

    def update(self, found: Detections, time: float) -> Detections:
        truncated = found.truncated and bool((found.confidence > self._conf.min()).all())
        return replace(super().update(found, time), truncated=truncated)[found.confidence > self._conf_of(found)]


def with_weak_boxes(settings: Settings) -> Settings:
    """The settings to detect with, for a `SourceTracker` that has these."""
    conf = np.array(settings.conf, ndmin=1)
    lowered = np.where(np.isinf(conf), conf, np.minimum(conf, _WEAK)).tolist()
    return replace(settings, conf=lowered[0] if len(lowered) == 1 else tuple(lowered))


def _is_second_box(xyxy: np.ndarray, scores: np.ndarray) -> np.ndarray:
    """Whether each box lies in a better one, or around it. NMS keeps such a box where their IoU is low."""
    left, top, right, bottom = xyxy.T
    width = np.minimum.outer(right, right) - np.maximum.outer(left, left)
    height = np.minimum.outer(bottom, bottom) - np.maximum.outer(top, top)
    areas = (right - left) * (bottom - top)
    nested = width.clip(0) * height.clip(0) > _SECOND_BOX * np.minimum.outer(areas, areas)
    return np.asarray((nested & np.less.outer(scores, scores)).any(1))
