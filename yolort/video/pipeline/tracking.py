"""Ids that follow objects from frame to frame. The tracker is ByteTrack, from Roboflow's `trackers`."""

import inspect
import itertools
import math
from dataclasses import replace
from fractions import Fraction
from typing import Any

import numpy as np

from yolort.common.errors import YolortError
from yolort.core.detections import NO_TRACK, Detections
from yolort.core.installation import is_installed
from yolort.core.settings import Settings

_WEAK_CONF = 0.1  # ByteTrack carries a track on with boxes down to this score, and starts none from them
_START_MARGIN = 0.4  # a box starts a track if it passes conf by this share of conf * (1 - conf): by 0.1 at conf 0.5
_WEAK, _PASSING, _STARTING = 0.0, 0.5, 1.0  # the scores that stand for the three kinds of box
_LOST_SECONDS, _LOST_FRAMES = 2.0, 3  # an object that is missed for longer than both gets a new id
# ByteTrack's Kalman filter is tuned to the source's frame rate, up to this. At a higher rate, frames that are dropped
# or come in bursts make its speeds oscillate.
_HIGHEST_RATE = 10.0
# Seconds. ByteTrack warns of two frames with one timestamp, and an object's speed says little beyond a second.
_SHORTEST_STEP = 1e-3
_LONGEST_STEP = 1.0
_OUTAGE_SECONDS = 30.0  # after a longer break in the frames, what stands in an object's place is another object
_BOX_MARGIN = 0.3  # boxes are grown by this share before they are matched, so that fast objects still overlap


def check_installed() -> None:
    """`trackers` is installed without its requirements: its opencv-python would overwrite any other OpenCV."""
    try:
        import trackers
    except ImportError as error:
        cause = str(error)
    else:
        if hasattr(trackers, "BIoU") and "timestamp" in inspect.signature(trackers.ByteTrackTracker.update).parameters:
            return
        cause = "the installed one is too old"
    opencv = "" if is_installed("cv2") else " opencv-python-headless"
    raise YolortError(
        f"tracking needs the trackers package ({cause}). "
        f"Run: pip install supervision && pip install --no-deps 'trackers>=2.6,<3'{opencv}"
    )


def with_weak_boxes(settings: Settings) -> Settings:
    """The settings to detect with, for a `Tracker` that has these."""
    conf = np.array(settings.conf, ndmin=1)
    lowered = np.where(np.isinf(conf), conf, np.minimum(conf, _WEAK_CONF)).tolist()
    return replace(settings, conf=lowered[0] if len(lowered) == 1 else tuple(lowered))


class Tracker:
    """Tracks the objects of one source. Each class is tracked apart, unless the settings are `agnostic`.

    Args:
        rate: the source's frames a second, if it states them.
    """

    def __init__(self, settings: Settings, rate: Fraction | None = None) -> None:
        self._conf = np.array(settings.conf, np.float32, ndmin=1).clip(max=1)
        self._agnostic = settings.agnostic
        self._rate = min(max(float(rate or math.inf), 1 / _LONGEST_STEP), _HIGHEST_RATE)
        self._trackers: dict[int, Any] = {}  # by class, while it has tracks
        self._ids: dict[int, dict[int, int]] = {}  # by class, and by the id that its tracker gave
        self._new_ids = itertools.count(1)
        self._last_time: float | None = None
        self._last_gap = math.inf
        self._timestamp = 0.0  # the source's time, with long gaps shortened

    def update(self, found: Detections, time: float) -> Detections:
        """Takes a frame's detections with the weak boxes, and gives those that pass `conf`, with their ids."""
        gap = math.inf if self._last_time is None else time - self._last_time
        if gap > _OUTAGE_SECONDS + 2 * self._last_gap:  # in a time-lapse, a long gap is no outage
            self._trackers.clear()
            self._ids.clear()
        self._last_time = time
        self._last_gap = gap
        step = min(max(gap, _SHORTEST_STEP), _LONGEST_STEP)
        self._timestamp += step
        patience = max(_LOST_SECONDS, (_LOST_FRAMES + 0.5) * step)
        conf = self._conf if len(self._conf) == 1 else self._conf[found.class_id]
        passes, starts = found.confidence > conf, found.confidence > conf + _START_MARGIN * conf * (1 - conf)
        # ByteTrack only compares scores with its thresholds, of which it has one set for all classes.
        kinds = np.select([starts, passes], [_STARTING, _PASSING], _WEAK)
        groups = np.zeros_like(found.class_id) if self._agnostic else found.class_id
        ids = np.full(len(found), NO_TRACK, np.int64)
        for group in sorted({*self._trackers, *groups[starts].tolist()}):
            rows = np.flatnonzero(groups == group)
            ids[rows] = self._track(group, found.xyxy[rows], kinds[rows], patience)
        truncated = found.truncated and bool((found.confidence > self._conf.min()).all())
        return replace(found, tracker_id=ids, truncated=truncated)[passes]

    def _track(self, group: int, xyxy: np.ndarray, kinds: np.ndarray, patience: float) -> np.ndarray:
        import supervision
        import trackers

        if group not in self._trackers:
            self._trackers[group] = trackers.ByteTrackTracker(
                frame_rate=self._rate,
                track_activation_threshold=_STARTING,
                high_conf_det_threshold=_PASSING,
                iou=trackers.BIoU(_BOX_MARGIN),
            )
        tracker = self._trackers[group]
        known = self._ids.pop(group, {})
        tracker.maximum_time_without_update = patience
        boxes = supervision.Detections(xyxy, confidence=kinds, data={"row": np.arange(len(xyxy))})
        tracked = tracker.update(boxes, timestamp=self._timestamp)
        ids = np.full(len(xyxy), NO_TRACK, np.int64)
        for row, own in zip(tracked.data.get("row", ()), tracked.tracker_id.tolist(), strict=True):
            if own >= 0 and kinds[row] != _WEAK:
                ids[row] = known[own] = known.get(own) or next(self._new_ids)
        if alive := {track.tracker_id for track in tracker.tracks}:
            self._ids[group] = {own: known[own] for own in alive & known.keys()}
        else:
            del self._trackers[group]
        return ids
