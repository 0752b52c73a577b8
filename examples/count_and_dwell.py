"""Count the people who cross the middle of a video, and time each one's stay in its right half.

    python examples/count_and_dwell.py engine.plan door.mp4 out

It writes the video with its boxes, and people.csv, into the folder `out`. docs/video.md says how to install tracking.
"""

import csv
import sys
from collections import defaultdict
from pathlib import Path

from yolort import Detector

plan, video, out = sys.argv[1:]
people = defaultdict(lambda: {"entered": 0, "left": 0, "seconds_inside": 0.0})
last = {}  # by id: whether the person was inside the zone when last seen, and when that was

with Detector(plan, classes="person") as detector:
    for result in detector.stream(video, track=True, save=out):
        found, (width, _) = result.detections, result.size
        for box in found[found.tracker_id > 0].to_records():
            who, inside = box["tracker_id"], (box["left"] + box["right"]) / 2 > width / 2
            was_inside, since = last.get(who, (inside, result.time))
            if inside != was_inside:
                people[who]["entered" if inside else "left"] += 1
            people[who]["seconds_inside"] += result.time - since if was_inside else 0
            last[who] = inside, result.time

with Path(out, "people.csv").open("w", newline="") as file:
    rows = [[who, seen["entered"], seen["left"], round(seen["seconds_inside"], 2)] for who, seen in people.items()]
    csv.writer(file).writerows([["tracker_id", "entered", "left", "seconds_inside"], *rows])
print(f"{len(people)} seen, {sum(row[1] for row in rows)} in, {sum(row[2] for row in rows)} out")
