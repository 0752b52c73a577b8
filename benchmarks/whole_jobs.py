"""Whole jobs against ultralytics: a video file, with tracking and with saving, and scoring a dataset."""

import functools
import itertools
import shutil
from collections.abc import Callable, Iterator
from fractions import Fraction
from pathlib import Path

import numpy as np

from benchmarks import networks, ultralytics_peer, workloads
from benchmarks.compare import Bench, Case, Maker, compare
from benchmarks.peers import IOU, NotAvailableError
from benchmarks.workloads import CONF
from yolort import Detector, evaluate
from yolort.data.dataset import open_dataset
from yolort.data.formats.annotations import Annotation, yolo_line
from yolort.metrics.classes import match_classes

_CLIPS = {"1080p": ((1920, 1080), 90), "4K": ((3840, 2160), 40)}  # each one's size and frames
_JOBS: dict[str, dict[str, bool]] = {"boxes": {}, "tracking": {"track": True}, "saving": {"save": True}}


def _clip(bench: Bench, size: tuple[int, int], frames: int) -> Path:
    """A person walks in. It is encoded as a camera's file is: High profile, with B-frames."""
    import av

    path = bench.scratch / f"people-{size[1]}.mp4"
    source = workloads.in_data(bench.data, "videos/one-by-one-person-detection.mp4")
    with av.open(str(source)) as reader, av.open(str(path), "w") as writer:
        stream = writer.add_stream("libx264", 25, {"preset": "veryfast"})
        stream.width, stream.height = size
        for index, frame in enumerate(itertools.islice(reader.decode(video=0), 70, 70 + frames)):
            larger = frame.reformat(*size)
            larger.pts, larger.time_base = index, Fraction(1, 25)
            writer.mux(stream.encode(larger))
        writer.mux(stream.encode())
    return path


def _our_video(detector: Detector, clip: Path, track: bool = False, save: bool = False) -> Callable[[], int]:
    def run() -> int:
        results = detector.stream(clip, track=track, save=clip.parent / "ours" if save else None)
        return sum(int(np.count_nonzero(result.detections.class_id == 0)) for result in results)

    return run


def _their_video(bench: Bench, clip: Path, track: bool = False, save: bool = False) -> Callable[[], int]:
    """Its tracker is ByteTrack, which is its faster one."""
    model = ultralytics_peer.load(bench)
    call = functools.partial(model.track, tracker="bytetrack.yaml") if track else model.predict
    options = {"conf": CONF, "iou": IOU, "save": save, "project": bench.scratch, "name": "theirs", "exist_ok": True}
    return lambda: sum(int((one.boxes.cls == 0).sum()) for one in call(clip, stream=True, verbose=False, **options))


def _video_case(bench: Bench, detector: Detector, title: str, clip: Path, options: dict[str, bool]) -> Case:
    makers: dict[str, Maker] = {
        "yolort": functools.partial(_our_video, detector, clip, **options),
        ultralytics_peer.NAME: functools.partial(_their_video, bench, clip, **options),
    }
    wanted = _our_video(detector, clip)()

    def check(people: int) -> str | None:
        return None if abs(people - wanted) < 0.2 * wanted else f"it found {people} people, and not about {wanted}"

    case = compare(title, makers, check, bench.seconds)
    for name in "ours", "theirs":
        for saved in (bench.scratch / name).glob(f"{clip.stem}.*") if options.get("save") else ():
            case.facts[f"the saved file, {name}"] = f"{saved.stat().st_size / 1e6:.1f} MB"
    return case


def _as_yolo_dataset(bench: Bench, names: tuple[str, ...]) -> Path:
    """coco-val in the only form that ultralytics reads."""
    root = bench.scratch / "coco"
    for kind in "images", "labels":
        (root / kind).mkdir(parents=True, exist_ok=True)
    for sample in match_classes(names, open_dataset(workloads.in_data(bench.data, "coco-val")).read("val")).samples:
        shutil.copy(sample.image, root / "images")
        boxes = map(Annotation, sample.class_id[~sample.crowd].tolist(), sample.xyxy[~sample.crowd].tolist())
        lines = "".join(f"{yolo_line(box, sample.size)}\n" for box in boxes)
        (root / "labels" / f"{sample.image.stem}.txt").write_text(lines)
    (root / "data.yaml").write_text(f"path: {root}\ntrain: images\nval: images\nnames: {list(names)}\n")
    return root / "data.yaml"


def _val_case(bench: Bench, plan: Path, names: tuple[str, ...]) -> Case:
    data = _as_yolo_dataset(bench, names)

    def theirs() -> Callable[[], float]:
        model = ultralytics_peer.load(bench)
        return lambda: model.val(data=data, plots=False, verbose=False, project=bench.scratch).box.map

    makers: dict[str, Maker] = {
        "yolort": lambda: lambda: evaluate(plan, data, "val")["ap"],
        ultralytics_peer.NAME: theirs,
    }
    return compare("val on coco-val", makers, lambda ap: None if ap > 0.35 else f"its AP is {ap:.3f}", bench.seconds)


def run(bench: Bench) -> Iterator[Case]:
    for one in networks.plans(bench, (ultralytics_peer.MODEL,)):
        if isinstance(one, Case):
            yield one
            continue
        try:
            with Detector(one[1], conf=CONF, iou=IOU) as detector:
                for name, (size, frames) in _CLIPS.items():
                    clip = _clip(bench, size, frames)
                    for job, options in _JOBS.items():
                        yield _video_case(bench, detector, f"{frames} frames of {name} H.264: {job}", clip, options)
                yield _val_case(bench, bench.scratch / f"{one[0]}.plan", detector.names)
        except (NotAvailableError, ImportError) as error:
            yield Case.not_run("the rest", NotAvailableError(str(error)))
