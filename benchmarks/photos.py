"""12-megapixel JPEG files: their time against ultralytics, and what the reduced decode does to AP."""

import functools
from collections.abc import Callable, Iterator
from dataclasses import replace
from pathlib import Path

from PIL import Image

from benchmarks import networks, ultralytics_peer, workloads
from benchmarks.compare import Bench, Case, Maker, box_fault, compare
from benchmarks.peers import IOU, Result
from benchmarks.workloads import CONF
from yolort import Detections, Detector
from yolort.data.dataset import open_dataset
from yolort.data.split import Sample
from yolort.images import read_rgb
from yolort.metrics.average_precision import CONF as SCORING_CONF
from yolort.metrics.average_precision import average_precision
from yolort.metrics.classes import match_classes

_PIXELS = 12e6
_TIMED_PHOTOS = 8


def _enlarged(sample: Sample, folder: Path) -> Sample:
    """With sides that are multiples of 8, as a camera's are."""
    scale = (_PIXELS / (sample.size[0] * sample.size[1])) ** 0.5
    width, height = (round(side * scale / 8) * 8 for side in sample.size)
    path = folder / sample.image.name
    Image.fromarray(read_rgb(sample.image)).resize((width, height), Image.Resampling.BILINEAR).save(path, quality=92)
    xyxy = sample.xyxy * ([width / sample.size[0], height / sample.size[1]] * 2)
    return replace(sample, image=path, size=(width, height), xyxy=xyxy, area=sample.area * scale**2)


def _first(found: list[Detections]) -> Result:
    return found[0].xyxy, found[0].confidence, found[0].class_id


def _ultralytics(bench: Bench, paths: list[Path]) -> Callable[[], Result]:
    model = ultralytics_peer.load(bench)

    def detect() -> Result:
        results = [model(path, conf=CONF, iou=IOU, imgsz=640, verbose=False)[0] for path in paths]
        return ultralytics_peer.boxes_in(results[0])

    return detect


def _case(bench: Bench, detector: Detector) -> Case:
    dataset = open_dataset(workloads.in_data(bench.data, "coco-val"))
    samples = [
        _enlarged(sample, bench.scratch) for sample in match_classes(detector.names, dataset.read("val")).samples
    ]
    paths = [sample.image for sample in samples[:_TIMED_PHOTOS]]

    def in_full(path: Path, conf: float = CONF) -> Detections:
        return detector(read_rgb(path), color="rgb", conf=conf)

    makers: dict[str, Maker] = {
        "yolort, a list": lambda: lambda: _first(detector(paths)),
        "yolort, a stream": lambda: lambda: _first([result.detections for result in detector.stream(paths)]),
        "yolort, each decoded in full": lambda: lambda: _first(list(map(in_full, paths))),
        ultralytics_peer.NAME: functools.partial(_ultralytics, bench, paths),
    }
    check = functools.partial(box_fault, wanted=_first([in_full(paths[0])]), conf=CONF, share=0.6)
    case = compare(f"{ultralytics_peer.MODEL}, {len(paths)} photos", makers, check, bench.seconds)
    for name, detect in ("reduced", detector), ("full", in_full):
        scores = average_precision(samples, [detect(sample.image, conf=SCORING_CONF) for sample in samples])
        case.facts[f"AP on {len(samples)} enlarged photos, from the {name} decode"] = f"{100 * scores['ap']:.2f}"
    return case


def run(bench: Bench) -> Iterator[Case]:
    for one in networks.plans(bench, (ultralytics_peer.MODEL,)):
        if isinstance(one, Case):
            yield one
            continue
        with Detector(one[1], conf=CONF, iou=IOU) as detector:
            yield _case(bench, detector)
