"""YOLO9000: what its 9,418 classes cost after the network."""

import contextlib
import functools
from collections.abc import Iterator

import torch

from benchmarks import workloads
from benchmarks.compare import Bench, Case, Maker, box_fault, compare
from benchmarks.frames import boxes_of, built
from benchmarks.peers import NotAvailableError
from benchmarks.seeded import seeded_yolo9000
from yolort import Detector
from yolort.core.frame import as_frame
from yolort.evaluation import latency
from yolort.ops import reference


def run(bench: Bench) -> Iterator[Case]:
    try:
        folder = workloads.in_data(bench.data, "darknet-cfg")
    except NotAvailableError as error:
        yield Case.not_run("yolo9000", error)
        return
    frame = workloads.frame()
    model = seeded_yolo9000(folder, picture=frame)
    plan, spec = built(bench, model), model.spec
    images, geometry = reference.preprocess([as_frame(frame)], spec.size, spec.resize, spec.preprocessing)

    @torch.no_grad()
    def in_torch(detector: Detector) -> tuple:
        boxes, scores = reference.decode(model(images), spec, settings := detector.settings())
        return tuple(part.numpy() for part in reference.nms(boxes[0], scores[0], geometry[0], settings))

    for title, subset in ("down the tree", None), ("COCO's 80 classes", folder / "coco9k.map"):
        with contextlib.closing(Detector(plan, subset=subset)) as detector:
            makers: dict[str, Maker] = {
                f"yolort, {detector.engine.precision}": functools.partial(boxes_of, detector, frame),
                "torch reference, fp32": functools.partial(functools.partial, in_torch, detector),
            }
            check = functools.partial(box_fault, wanted=in_torch(detector), conf=workloads.CONF)
            case = compare(f"yolo9000-544 (seeded weights), {title}", makers, check, bench.seconds)
            found = latency.bench(detector, frame, bench.seconds)
            stages = {name.removeprefix("device: "): ms for name, ms in found["stages_ms"].items()}
            case.facts["boxes"] = str(found["detections"])
            if after := stages.get("postprocess"):
                case.facts["decode and NMS"] = f"{after:.3f} ms, {after / stages['network']:.2%} of the network's time"
            yield case
