"""The whole product in a few minutes, on generated images: train, build, score, detect and time."""

import time
from pathlib import Path
from typing import Any

import numpy as np

from yolort.common.console import log
from yolort.common.errors import YolortError
from yolort.common.files import StrPath, write_json, write_text
from yolort.common.runs import make_folder
from yolort.compiler.build import build
from yolort.core.heads import darknet_channels
from yolort.demo import scenes as demo_scenes
from yolort.detector import Detector
from yolort.drawing.boxes import draw
from yolort.drawing.sheets import SHEET_IMAGES, save_sheet
from yolort.evaluation.evaluate import evaluate
from yolort.evaluation.latency import bench
from yolort.images import images_in, read_rgb
from yolort.training.allocator import keep_freed_memory
from yolort.training.train import Request, run_training
from yolort.video.writing.writer import VideoWriter

MINUTES = 1.0
IMAGES = {"train": 400, "val": 30, "test": 60}
VIDEO_FRAMES, FRAME_RATE = 100, 25
_LAYERS = (12, 2), (24, 2), (32, 2), (32, 1), (64, 2), (64, 1), (64, 1)  # filters and stride


def _cfg() -> str:
    """A small one-head YOLOv3. Training sets its anchors."""
    layer = "[convolutional]\nbatch_normalize=1\nfilters={}\nsize=3\nstride={}\npad=1\nactivation=leaky\n\n"
    classes = len(demo_scenes.NAMES)
    return (
        "[net]\nwidth=192\nheight=160\nchannels=3\nletter_box=1\n\n"
        + "".join(layer.format(*sizes) for sizes in _LAYERS)
        + f"[convolutional]\nfilters={darknet_channels(2, classes)}\nsize=1\nactivation=linear\n\n"
        + f"[yolo]\nclasses={classes}\nnum=2\nanchors=24,24, 48,48\nscale_x_y=2\n"
    )


def _detect_in_video(detector: Detector, clip: Path, drawn: Path) -> dict[str, int]:
    with VideoWriter(clip) as writer:
        for index, rgb in enumerate(demo_scenes.video_frames(VIDEO_FRAMES)):
            writer.write(np.ascontiguousarray(rgb[..., ::-1]), index / FRAME_RATE)
    counts = []
    with VideoWriter(drawn) as writer:
        for result in detector.stream(clip):
            writer.write(draw(result.frame, result.detections), result.time)
            counts.append(len(result.detections))
    return {"frames": len(counts), "detections": sum(counts)}


def demo(folder: StrPath | None = None, device: str | None = None, **length: float) -> dict[str, Any]:
    """Run the demo in `folder`, or in a new ./demo, and return its report. `length` is `minutes` or `epochs`."""
    root = make_folder(Path(folder or "demo"), numbered=folder is None)
    if any(root.iterdir()):
        raise YolortError(f"{root}: is not empty, and the demo overwrites nothing. Name a new folder.")
    log.info(f"[1/5] Generating labelled images in {root / 'shapes'}")
    data = demo_scenes.write_dataset(root / "shapes", IMAGES)
    log.info("[2/5] Training")
    keep_freed_memory()
    write_text(cfg := root / "shapes.cfg", _cfg())
    settings = {"batch": 8, "lr": 0.01, "multi_scale": False} | (length or {"minutes": MINUTES})
    run = run_training(
        Request(data, cfg, out=root / "run", device=device, settings=settings, remember=False), time.monotonic()
    )
    log.info("[3/5] Building")
    built = build(plan := root / "engine.plan", run.best, device=device)["description"]
    with Detector(plan, device=device) as detector:
        log.info("[4/5] Scoring images that training never saw")
        report = evaluate(detector, data, "test", curves=root / "precision-recall.png")
        shown = images_in(root / "shapes/images/test")[:SHEET_IMAGES]
        found = detector(shown)
        save_sheet(root / "detections.jpg", list(zip(map(read_rgb, shown), found, strict=True)), detector.names)
        log.info("[5/5] Detecting in a video, and timing")
        report["video"] = _detect_in_video(detector, root / "shapes.mp4", root / "detections.mp4")
        report["speed"] = bench(detector, shown[0], seconds=1.0)
    report["box_precision"] = report["precision"]  # in this report, "precision" is the engine's number format
    report |= {"folder": str(root), "backend": built["backend"], "precision": built["precision"]}
    write_json(root / "report.json", report)
    return report
