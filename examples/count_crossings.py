"""Count the people who cross the middle of the image: python examples/count_crossings.py engine.plan door.mp4

It needs ByteTrack from `trackers`, whose own requirements would put a second OpenCV over the headless one:

    pip install supervision && pip install --no-deps trackers
"""

import sys

import supervision as sv
from trackers import ByteTrackTracker

from yolort import Detector


def main(plan: str, video: str) -> None:
    tracker, line = ByteTrackTracker(track_activation_threshold=0.5, high_conf_det_threshold=0.4), None
    # A low threshold: the tracker uses weak boxes to carry on a track, and only strong ones to start one.
    with Detector(plan, classes="person", conf=0.1) as detector:
        for result in detector.stream(video):
            if line is None:
                width, height = result.pixels.size
                line = sv.LineZone(sv.Point(width / 2, 0), sv.Point(width / 2, height), [sv.Position.CENTER])
            tracked = tracker.update(result.detections.to_supervision())
            line.trigger(tracked[tracked.tracker_id >= 0])
    if line:
        print(f"{line.in_count} to the right, {line.out_count} to the left")


if __name__ == "__main__":
    main(*sys.argv[1:])
