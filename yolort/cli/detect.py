"""`yolort detect`."""

import contextlib
import enum
import math
import os
from pathlib import Path
from typing import Annotated, Any, cast

import typer

from yolort.cli.common import DeviceOption, NamesOption, NoRectOption, PlanOrModelArgument, refuse_overwrite
from yolort.common.files import refuse_url

_INTERRUPTED = 130
_OWN = "the model's own"


class Format(enum.StrEnum):
    yolo = "yolo"
    coco = "coco"
    voc = "voc"


def command(
    plan: PlanOrModelArgument,
    sources: Annotated[
        list[str], typer.Argument(help="Images, videos, folders, globs, URLs or camera numbers.", show_default=False)
    ],
    names: NamesOption = None,
    conf: Annotated[float | None, typer.Option(help="The score that a detection must pass.", show_default=_OWN)] = None,
    iou: Annotated[
        float | None, typer.Option(help="The overlap above which a box suppresses a lesser one.", show_default=_OWN)
    ] = None,
    max_det: Annotated[int | None, typer.Option(help="The most detections a frame.", show_default="1000")] = None,
    classes: Annotated[
        list[str] | None, typer.Option(help="Keep only these names or ids, separated by commas.", show_default="all")
    ] = None,
    agnostic: Annotated[bool, typer.Option("--agnostic", help="Let different classes suppress each other.")] = False,
    best_class: Annotated[
        bool | None,
        typer.Option("--best-class/--every-class", help="Which classes of a box to report.", show_default=_OWN),
    ] = None,
    tree_conf: Annotated[float, typer.Option(help="With a class tree: descend while a class is this likely.")] = 0.5,
    subset: Annotated[
        str | None, typer.Option(help="With a class tree: score just these classes, or those of a .map file.")
    ] = None,
    tile: Annotated[bool, typer.Option("--tile", help="Also run overlapping tiles, to find small objects.")] = False,
    roi: Annotated[str | None, typer.Option(metavar="L,T,R,B", help="Look only at this part of each frame.")] = None,
    no_rect: NoRectOption = False,
    bits: Annotated[int | None, typer.Option(help="The depth of 16-bit images that state none, such as 12.")] = None,
    track: Annotated[bool, typer.Option("--track", help="Give each object an id that follows it.")] = False,
    patience: Annotated[
        float | None, typer.Option(help="Track, and give a new id after this many seconds unseen.", show_default="2")
    ] = None,
    fps: Annotated[
        float | None, typer.Option(help="Take at most this many frames of each second.", show_default="all")
    ] = None,
    start: Annotated[float, typer.Option(help="Start this many seconds into each video.")] = 0.0,
    end: Annotated[float | None, typer.Option(help="Stop this many seconds into each video.")] = None,
    save: Annotated[Path | None, typer.Option(metavar="DIR", help="Save images and videos with boxes here.")] = None,
    show: Annotated[bool, typer.Option("--show", help="Show the results in a window; Q closes it.")] = False,
    hide_labels: Annotated[bool, typer.Option("--hide-labels", help="Draw boxes with no text.")] = False,
    crops: Annotated[Path | None, typer.Option(metavar="DIR", help="Save an image of each detection here.")] = None,
    labels: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Write the frames and their boxes here, as a dataset.")
    ] = None,
    label_format: Annotated[Format, typer.Option(case_sensitive=False, help="That dataset's format.")] = Format.yolo,
    csv_file: Annotated[
        str | None, typer.Option("--csv", metavar="FILE", help="Write one row a detection; - is standard output.")
    ] = None,
    json_file: Annotated[
        str | None, typer.Option("--json", metavar="FILE", help="Write one line of JSON a frame; - is standard output.")
    ] = None,
    live: Annotated[
        bool | None, typer.Option(help="Whether a URL may drop frames to stay current.", show_default="by the stream")
    ] = None,
    timeout: Annotated[float, typer.Option(help="Seconds of silence after which a URL counts as lost.")] = 10.0,
    reconnect: Annotated[float, typer.Option(help="Seconds to keep trying a live source that is lost.")] = math.inf,
    nvdec: Annotated[bool, typer.Option(help="With a GPU plan, decode on the GPU where FFmpeg can.")] = True,
    threads: Annotated[
        int | None,
        typer.Option(help="The most threads for each of decoding, detecting and encoding.", show_default="one a core"),
    ] = None,
    device: DeviceOption = None,
) -> None:
    """Find objects in images, videos and live streams."""
    from yolort.cli.detect_progress import Tally, log_output
    from yolort.compiler.cache import plan_for
    from yolort.core.options import settle
    from yolort.detector import Detector
    from yolort.video.pipeline.tracking import Tracker
    from yolort.video.writing.outputs import Outputs
    from yolort.video.writing.signals import terminate_as_interrupt

    refuse_url(plan, "the plan")  # when it is left out, a URL takes its place
    inputs = [path for path in (plan, f"{plan}.json", names, subset) if path and os.path.exists(path)]  # noqa: PTH110
    for report in json_file, csv_file:
        refuse_overwrite(report, *inputs)
    paths: dict[str, Any] = {"save": save, "labels": labels, "csv": csv_file, "json": json_file, "crops": crops}
    tracker = track if patience is None else Tracker(patience)
    found = Outputs(**paths).sources(sources)  # a mistake shows before a model is built
    region: dict[str, Any] = {**settle({"roi": None if roi is None else cast(Any, roi.split(","))})}

    with contextlib.ExitStack() as stack:
        built = plan_for(plan, device, names=names)
        detector = stack.enter_context(Detector(built, device=device, threads=threads, bits=bits, **region))
        given = {"conf": conf, "iou": iou, "agnostic": agnostic or None, "tree_conf": tree_conf, "max_det": max_det}
        given["multi_label"] = None if best_class is None else not best_class
        options: dict[str, Any] = {name: value for name, value in given.items() if value is not None}
        if classes:
            options["classes"] = _class_keys(classes, detector.names)
        if subset:
            is_file = subset.endswith(".map") or os.path.isfile(subset)  # noqa: PTH113 (a long list is no error)
            options["subset"] = subset if is_file else _class_keys([subset], detector.names)
        quiet = "-" in (json_file, csv_file)
        tally = Tally(found, quiet, detector.settings(**options).max_det, None if tile or roi else detector.spec)
        options |= {"tile": tile, "rect": not no_rect, "track": tracker, "fps": fps, "start": start, "end": end}
        options |= {"live": live, "timeout": timeout, "reconnect": reconnect, "nvdec": nvdec}
        options |= {"show": show, "hide_labels": hide_labels, "label_format": label_format.value, **paths}
        stack.enter_context(terminate_as_interrupt())
        stream = stack.enter_context(detector.stream(found, on_error=tally.failed, **options))
        stream.on_end = tally.ended
        stack.enter_context(tally.bar)
        interrupted = False
        try:
            for result in stream:
                tally.add(result, lambda: stream.stages_ms)
        except KeyboardInterrupt:
            interrupted = True
    tally.finish(stream.stages_ms)
    for output in stream.outputs:
        log_output(output)
    if interrupted or tally.failures:
        raise typer.Exit(_INTERRUPTED if interrupted else 1)


def _class_keys(lists: list[str], names: tuple[str, ...]) -> list[str | int]:
    """A name wins over an id, and over being split at its commas."""
    words = [word.strip() for text in lists for word in ([text] if text in names else text.split(","))]
    return [int(word) if word.isdecimal() and word not in names else word for word in words if word]
