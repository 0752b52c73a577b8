"""Ids across weak boxes, uneven times and sources."""

import json
import sys

import numpy as np
import pytest

from yolort import Detections, Tracker, YolortError
from yolort.core.installation import is_installed
from yolort.core.settings import Settings
from yolort.video.pipeline.tracking import SourceTracker, with_weak_boxes

pytestmark = pytest.mark.skipif(not is_installed("trackers"), reason="trackers is not installed")


def boxes(*rows):
    """Each row is a box's left side, its score and its class."""
    left, score, k = np.array(rows, np.float32).reshape(-1, 3).T
    return Detections(np.stack([left, 0 * left, left + 40, 0 * left + 80], 1), score, k.astype(np.int32))


def ids(frames, patience=None, **settings):
    tracker = SourceTracker(Tracker(patience), Settings(**settings))
    return [tracker.update(boxes(*rows), time).tracker_id.tolist() for time, rows in frames]


def test_weak_boxes_carry_a_track_and_are_not_reported():
    scores = [0.9] * 3 + [0.15] * 30 + [0.9]
    found = ids((k / 10, [(5 * k, score, 0)]) for k, score in enumerate(scores))
    assert found == [[1], [1], [1], *[[]] * 30, [1]]
    assert with_weak_boxes(Settings((0.5, 0.05, np.inf))).conf == (0.1, 0.05, np.inf)


def test_real_times_bridge_dropped_frames():
    times = [k / 25 for k in [*range(10), *range(30, 34)]]  # it moves four widths in the gap
    assert ids((time, [(200 * time, 0.9, 0)]) for time in times)[1:] == [[1]] * 13


@pytest.mark.parametrize("gap", [0.5, 5, 60])
def test_a_low_frame_rate_keeps_a_track(gap):
    jitter = np.random.default_rng(0).uniform(0, 10, 40)
    assert ids((k * gap, [(left, 0.9, 0)]) for k, left in enumerate(jitter))[1:] == [[1]] * 39


@pytest.mark.parametrize("spread", [0, 0.001])
@pytest.mark.parametrize(("rate", "burst"), [(10, 2), (10, 3), (10, 5), (25, 3), (30, 8)])
@pytest.mark.filterwarnings("error::UserWarning")
def test_frames_that_are_stamped_in_bursts_keep_a_track(rate, burst, spread):
    """A recorder stamps frames when they arrive, so the object seems to jump and then to wait."""
    jitter = np.random.default_rng(0).normal(0, 1, 120)
    times = [k // burst * burst / rate + k % burst * spread for k in range(120)]
    assert ids((time, [(40 * k / rate + jitter[k], 0.9, 0)]) for k, time in enumerate(times))[1:] == [[1]] * 119


@pytest.mark.parametrize(("outage", "after"), [(10, 1), (600, 2)])
def test_a_reconnect_keeps_a_track_unless_it_is_long(outage, after):
    times = [0, 0.04, 0.08, outage, outage + 0.04]
    assert ids((time, [(0, 0.9, 0)]) for time in times)[-1] == [after]


def test_an_id_stays_with_its_class_unless_agnostic():
    frames = [(k / 25, [(0, 0.9, k // 3)]) for k in range(6)]
    assert (ids(frames)[-1], ids(frames, agnostic=True)[-1]) == ([2], [1])


@pytest.mark.parametrize(("patience", "count"), [(None, 1), (0.5, 10), (0, 10)])
def test_patience_tells_parts_at_one_place_apart(patience, count):
    frames = [(k / 10, [(0, 0.9, 0)] if k % 20 < 5 else []) for k in range(200)]
    assert {who for row in ids(frames, patience) for who in row} - {-1} == set(range(1, count + 1))


def test_a_second_box_of_one_object_takes_no_id():
    tracker = Tracker()
    xyxy = np.array([[0, 0, 40, 100], [2, 0, 38, 45], [2, 0, 38, 45], [30, 0, 70, 100]], np.float32)
    found = Detections(xyxy, np.array([0.9, 0.6, 0.6, 0.5], np.float32), np.array([0, 0, 1, 0], np.int32))
    for k in range(5):
        tracked = tracker.update(found, k / 25)
    assert tracked.tracker_id.tolist() == [1, -1, 2, 3]
    assert found.tracker_id is None


def test_a_fast_object_keeps_its_id():
    assert ids((k / 25, [(30 * k, 0.9, 0)]) for k in range(50)) == [[1]] * 50


@pytest.mark.parametrize(("conf", "score", "who"), [(0.25, 0.45, -1), (0.25, 0.55, 1), (0.05, 0.11, 1), (0.6, 0.61, 1)])
def test_the_score_that_starts_a_track_follows_conf(conf, score, who):
    assert ids([(k / 25, [(0, score, 0)]) for k in range(3)], conf=conf)[-1] == [who]


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: Tracker(patience=-1), "patience is -1"),
        (lambda: Tracker("botsort.yaml"), "patience is 'botsort.yaml'"),
        (lambda: Tracker(start_conf=40), "start_conf is 40"),
        (lambda: Tracker().update([boxes()], 0), "one frame"),
        (lambda: Tracker().update(boxes(), None), "time is None"),
    ],
)
def test_a_wrong_argument_is_named(call, message):
    with pytest.raises(YolortError, match=message):
        call()


def test_a_stream_takes_a_trackers_settings(detector, clip):
    def most(track):
        results = detector.stream(clip, track=track, conf=0.05, max_det=3, end=0.3)
        return max(result.detections.tracker_id.max() for result in results)

    assert most(Tracker(start_conf=1)) == -1 < most(Tracker(start_conf=0.05))


def test_nothing_is_kept_of_objects_that_have_gone():
    tracker = Tracker()
    for k in range(200):
        found = tracker.update(boxes((0, 0.9, 0), (500 * (1 + k // 2), 0.9, k // 50)), k)
    assert found.tracker_id.tolist() == [1, 101]
    assert len(tracker._botsort.tracks) <= 4


def test_tracking_adds_ids_by_source_and_changes_no_box(detector, clip):
    conf = float(np.median(next(detector.stream(clip)).detections.confidence))
    stream, by_source = detector.stream([clip, clip], track=True, conf=conf, max_det=8, end=0.3), {}
    for result in stream:
        by_source.setdefault(result.origin, []).append(result.detections.to_json())
    first, second = by_source.values()
    assert first == second
    assert 1 in {box.pop("tracker_id") for frame in first for box in frame}
    assert first == [result.detections.to_json() for result in detector.stream(clip, conf=conf, max_det=8, end=0.3)]
    assert not stream._trackers


def test_the_command(cli, tiny_plan, clip):
    outcome = cli("detect", tiny_plan, clip, "--conf", 0.05, "--max-det", 3, "--track", "--fps", 5, "--json", "-")
    lines = [json.loads(line) for line in outcome.out.splitlines()]
    assert [line["frame"] for line in lines] == list(range(0, 40, 5))
    assert {None, 1} <= {box["tracker_id"] for line in lines for box in line["detections"]}


def test_a_missing_tracker_names_the_safe_install(detector, clip, monkeypatch):
    monkeypatch.setitem(sys.modules, "trackers", None)
    with pytest.raises(YolortError, match="pip install --no-deps 'trackers"):
        detector.stream(clip, track=True)
