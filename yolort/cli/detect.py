"""`yolort detect`."""

import contextlib
import json
import math
import os
import sys
import time
from collections import Counter
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from yolort.cli.common import DeviceOption, PlanArgument, check_json_file
from yolort.cli.terminal import print_error
from yolort.common.console import log, printable, progress
from yolort.common.errors import YolortError
from yolort.common.files import refuse_url, writing

if TYPE_CHECKING:
    from yolort.video.result import Result
    from yolort.video.sources import Source

_INTERRUPTED = 130
_OWN = "the model's own"
_REFRESH_SECONDS = 0.2


def command(
    plan: PlanArgument,
    sources: Annotated[
        list[str], typer.Argument(help="Images, videos, folders, globs, URLs or camera numbers.", show_default=False)
    ],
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
    save: Annotated[Path | None, typer.Option(metavar="DIR", help="Save images and videos with boxes here.")] = None,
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
    from yolort.detector import Detector
    from yolort.video.read import Reading
    from yolort.video.save import Saver
    from yolort.video.signals import terminate_as_interrupt
    from yolort.video.sources import find_sources
    from yolort.video.stream import Stream

    for role, path in {"the plan": plan, "--json": json_file, "--save": save}.items():
        refuse_url(path, role)  # when a path is left out, a URL takes its place
    found = find_sources(sources, save)
    _check_outputs(json_file, save, [plan, f"{plan}.json", subset], found)
    reading = Reading(live, timeout, reconnect, with_sound=save is not None)
    tally, saver = _Tally(found), Saver(save, threads) if save else None

    def ended(source: "Source") -> None:
        tally.ended(source, quiet=json_file == "-")
        if saver:
            saver.finish(source)

    with contextlib.ExitStack() as stack:
        detector = stack.enter_context(Detector(plan, device=device, threads=threads))
        given = {"conf": conf, "iou": iou, "agnostic": agnostic, "tree_conf": tree_conf, "max_det": max_det}
        given["multi_label"] = None if best_class is None else not best_class
        options: dict[str, Any] = {name: value for name, value in given.items() if value is not None}
        if classes:
            options["classes"] = _class_keys(classes, detector.names)
        if subset:
            is_file = subset.endswith(".map") or os.path.isfile(subset)  # noqa: PTH113 (a long list is no error)
            options["subset"] = subset if is_file else _class_keys([subset], detector.names)
        settings = detector.settings(**options)
        stack.enter_context(terminate_as_interrupt())
        write_line = stack.enter_context(_json_lines(json_file))
        if saver:
            stack.enter_context(saver)
        stream = Stream(detector, found, settings, reading, nvdec=nvdec, on_error=tally.failed, on_end=ended)
        stack.enter_context(stream)
        stack.enter_context(tally.bar)
        interrupted = False
        try:
            for result in stream:
                start = time.perf_counter()
                write_line(result)
                if saver:
                    saver.add(result)
                tally.warn_if_truncated(result, settings.max_det)
                tally.add(result, time.perf_counter() - start, lambda: stream.stages_ms)
        except KeyboardInterrupt:
            interrupted = True
    tally.finish(json_file == "-", stream.stages_ms)
    if saver and saver.saved:
        log.info("saved %s", saver.saved[0] if len(saver.saved) == 1 else f"{len(saver.saved)} files in {save}")
    if interrupted or tally.failures:
        raise typer.Exit(_INTERRUPTED if interrupted else 1)


def _check_outputs(json_file: str | None, save: Path | None, others: list[Any], sources: list["Source"]) -> None:
    from yolort.images import SUFFIXES
    from yolort.video.sources import VIDEO_SUFFIXES

    if save and save.exists() and not save.is_dir():
        raise YolortError(f"{save}: is a file, and --save takes a folder. Choose another path.")
    if save and not save.exists() and save.suffix.lower() in SUFFIXES | VIDEO_SUFFIXES:
        raise YolortError(
            f"{save}: is named like a file, and --save takes a folder, in which each output is named after its source. "
            f"Use --save {save.with_suffix('')}"
        )
    if json_file in (None, "-"):
        return
    files = [source.target for source in sources if isinstance(source.target, Path)]
    check_json_file(json_file, *files, *(path for path in others if path and os.path.exists(path)))  # noqa: PTH110
    if Path(str(json_file)).suffix.lower() in SUFFIXES | VIDEO_SUFFIXES:  # as in `--json *.jpg`
        raise YolortError(
            f"{json_file}: is named like an image or a video. Give --json its own file, such as out.jsonl."
        )


def _class_keys(lists: list[str], names: tuple[str, ...]) -> list[str | int]:
    """A name wins over an id, and over being split at its commas."""
    words = [word.strip() for text in lists for word in ([text] if text in names else text.split(","))]
    return [int(word) if word.isdecimal() and word not in names else word for word in words if word]


@contextlib.contextmanager
def _json_lines(target: str | None) -> Iterator[Callable[["Result"], None]]:
    """The file is opened for the first line, so a run that reads nothing leaves an earlier one as it was."""
    file = sys.stdout if target == "-" else None

    def write(result: "Result") -> None:
        nonlocal file
        if target is None:
            return
        with writing(target):
            if file is None:
                Path(target).parent.mkdir(parents=True, exist_ok=True)
                file = Path(target).open("w", encoding="utf-8")  # noqa: SIM115
            file.write(json.dumps(result.to_json(), allow_nan=False) + "\n")
            file.flush()

    try:
        yield write
    finally:
        if file and target != "-":
            with contextlib.suppress(OSError):  # every line was flushed, or its failure reported
                file.close()


class _Summary:
    """What one source showed. An object is detected anew in every frame, so a sum over frames would count nothing."""

    def __init__(self) -> None:
        self._frames = self._dropped = 0
        self._frames_with: Counter[str] = Counter()
        self._most_at_once: Counter[str] = Counter()

    def add(self, result: "Result") -> None:
        counts = Counter(map(str, result.detections.class_name))
        self._frames, self._dropped = self._frames + 1, result.dropped
        self._frames_with.update(counts.keys())
        self._most_at_once |= counts

    def describe(self, source: "Source") -> str:
        if source.kind == "image":
            return ", ".join(f"{count} {name}" for name, count in self._most_at_once.most_common()) or "nothing found"
        found = ", ".join(
            f"{name} in {frames} of them (up to {self._most_at_once[name]} at once)"
            for name, frames in self._frames_with.most_common()
        )
        dropped = f", {self._dropped} dropped" if source.live else ""
        return f"{self._frames} frames{dropped}: {found or 'nothing found'}"


class _Tally:
    """The progress bar, a line for each source, and the totals."""

    def __init__(self, sources: list["Source"]) -> None:
        self.bar, self.failures = progress(), 0
        self._task = self.bar.add_task("opening", total=None)
        self._sources = sources
        self._open: dict[Source, _Summary] = {}
        self._frames, self._output_seconds, self._warned = 0, 0.0, False
        self._start, self._shown_at = time.perf_counter(), 0.0

    def add(self, result: "Result", output_seconds: float, stages_ms: Callable[[], dict[str, float]]) -> None:
        self._open.setdefault(result.origin, _Summary()).add(result)
        self._frames += 1
        self._output_seconds += output_seconds
        if not self.bar.disable and (now := time.perf_counter()) > self._shown_at + _REFRESH_SECONDS:
            self._shown_at, lengths = now, [source.length for source in self._sources if source.kind != "missing"]
            total = None if None in lengths else sum(filter(None, lengths))
            speed = self._speed(stages_ms()).replace("process", "").replace("network", "net")  # to fit 80 columns
            self.bar.update(self._task, description=speed, completed=self._frames, total=total)

    def warn_if_truncated(self, result: "Result", max_det: int) -> None:
        if result.detections.truncated and not self._warned:
            self._warned = True
            message = "%s: frame %d has more detections than the %d that were kept. Raise --max-det to get them all."
            with self._bar_aside():
                log.warning(message, result.source, result.index, max_det)

    def _speed(self, stages_ms: dict[str, float]) -> str:
        stages = stages_ms | {"output": 1e3 * self._output_seconds / self._frames}
        split = ", ".join(f"{stage} {ms:.1f}" for stage, ms in stages.items())
        return f"{self._frames / (time.perf_counter() - self._start):.1f} frames/s; ms: {split}"

    @contextlib.contextmanager
    def _bar_aside(self) -> Iterator[None]:
        shown = self.bar.live.is_started
        if shown:
            self.bar.stop()
        yield
        if shown:
            self.bar.start()

    def ended(self, source: "Source", quiet: bool) -> None:
        summary = self._open.pop(source, None)
        if summary and not quiet:
            with self._bar_aside():
                print(printable(f"{source.name}: {summary.describe(source)}"), flush=True)

    def failed(self, error: YolortError) -> None:
        self.failures += 1
        with self._bar_aside():
            print_error(str(error))

    def finish(self, quiet: bool, stages_ms: dict[str, float]) -> None:
        for source in list(self._open):
            self.ended(source, quiet)
        if self._frames > 1:
            log.info("%d frames, %s", self._frames, self._speed(stages_ms))
