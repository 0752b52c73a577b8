"""How well the tracker keeps its ids on MOT Challenge sequences, and what it costs.

python -m benchmarks.tracking MODEL SEQUENCE...
"""

import configparser
import statistics
import sys
import time
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from yolort import Detections, Detector, Tracker
from yolort.core.reference.nms import box_iou


@dataclass(frozen=True)
class Identities:
    idf1: float
    ids: int
    people: int


def score(detector: Detector, sequence: Path, every: int = 1) -> Identities:
    """With default settings, on one frame in `every`."""
    from trackers.eval.identity import compute_identity_metrics

    info = configparser.ConfigParser()
    info.read(sequence / "seqinfo.ini")
    rate = info.getfloat("Sequence", "frameRate") / every
    labels = np.loadtxt(sequence / "gt" / "gt.txt", delimiter=",")
    labels = labels[labels[:, 6] > 0]  # the rest are marked to be ignored
    frames = iter(sorted((sequence / "img1").glob("*.jpg"))[::every])
    people, ids, overlaps = [], [], []
    for result in detector.stream(frames, track=True, classes="person", frame_rate=rate):
        found = result.detections
        assert found.tracker_id is not None
        tracked = found.tracker_id > 0
        truth = labels[labels[:, 0] == 1 + every * result.index]
        xyxy = np.hstack([truth[:, 2:4], truth[:, 2:4] + truth[:, 4:6]])
        people.append(truth[:, 1].astype(int))
        ids.append(found.tracker_id[tracked])
        overlaps.append(box_iou(xyxy[:, None], found.xyxy[tracked]))
    idf1 = compute_identity_metrics(people, ids, overlaps)["IDF1"]
    return Identities(idf1, len(set(np.concatenate(ids))), len(set(np.concatenate(people))))


def milliseconds_a_frame(objects: int) -> float:
    """The median, with objects that drift side by side."""
    corners = 100.0 * np.column_stack(np.divmod(np.arange(objects), 10))
    xyxy = np.hstack([corners, corners + 60]).astype(np.float32)
    tracker = Tracker()
    seconds = []
    for frame in range(100):
        found = Detections(xyxy + frame, np.full(objects, 0.9, np.float32), np.zeros(objects, np.int32))
        began = time.perf_counter()
        tracker.update(found, frame / 25)
        seconds.append(time.perf_counter() - began)
    return 1000 * statistics.median(seconds)


def main() -> None:
    model, *sequences = sys.argv[1:]
    with Detector(model) as detector:
        for sequence in map(Path, sequences):
            for every in (1, 2, 5):
                one = score(detector, sequence, every)
                print(
                    f"{sequence.name}, 1 frame in {every}: IDF1 {one.idf1:.3f}, {one.ids} ids for {one.people} people"
                )
    for objects in (10, 100):
        print(f"{objects} objects: {milliseconds_a_frame(objects):.2f} ms a frame")


if __name__ == "__main__":
    main()
