"""What `yolort detect` shows while it runs: the progress bar, hints, and a summary of each source."""

import contextlib
import time
from collections import Counter
from collections.abc import Callable, Iterator

from yolort.cli.terminal import print_error
from yolort.common.console import log, printable, progress
from yolort.common.errors import YolortError
from yolort.core.spec import Spec
from yolort.core.tiles import shrinks_a_lot
from yolort.video.reading.sources import Source
from yolort.video.result import Result
from yolort.video.writing.crops import CropSaver
from yolort.video.writing.labels import LabelSaver
from yolort.video.writing.outputs import Output
from yolort.video.writing.save import Saver

_REFRESH_SECONDS = 0.2


class _Summary:
    """What one source showed. An object is detected anew in every frame, so a sum over frames would count nothing."""

    def __init__(self) -> None:
        self._frames = self._dropped = self._tracks = 0
        self._frames_with: Counter[str] = Counter()
        self._most_at_once: Counter[str] = Counter()

    def add(self, result: Result) -> None:
        counts = Counter(map(str, result.detections.class_name))
        self._frames, self._dropped = self._frames + 1, result.dropped
        self._frames_with.update(counts.keys())
        self._most_at_once |= counts
        if (ids := result.detections.tracker_id) is not None:
            self._tracks = int(ids.max(initial=self._tracks))  # ids count up from 1

    def describe(self, source: Source) -> str:
        if source.kind == "image":
            return ", ".join(f"{count} {name}" for name, count in self._most_at_once.most_common()) or "nothing found"
        found = ", ".join(
            f"{name} in {frames} of them (up to {self._most_at_once[name]} at once)"
            for name, frames in self._frames_with.most_common()
        )
        dropped = f", {self._dropped} dropped" if source.live else ""
        tracks = f", {self._tracks} tracked" if self._tracks else ""
        return f"{self._frames} frames{dropped}{tracks}: {found or 'nothing found'}"


class Tally:
    """The progress bar, a line for each source, and the totals.

    Args:
        quiet: standard output carries a report, so the sources' lines are left out.
        untiled: the model's spec, if --tile may be suggested.
    """

    def __init__(self, sources: list[Source], quiet: bool, max_det: int, untiled: Spec | None) -> None:
        self._quiet, self._max_det, self._untiled = quiet, max_det, untiled
        self.bar, self.failures = progress(), 0
        self._task = self.bar.add_task("opening", total=None)
        self._sources = sources
        self._open: dict[Source, _Summary] = {}
        self._frames, self._warned = 0, False
        self._start, self._shown_at = time.perf_counter(), 0.0

    def add(self, result: Result, stages_ms: Callable[[], dict[str, float]]) -> None:
        if not (summary := self._open.get(result.origin)):
            summary = self._open[result.origin] = _Summary()
            self._suggest_tiles(result)
        summary.add(result)
        self._warn_if_truncated(result)
        self._frames += 1
        if not self.bar.disable and (now := time.perf_counter()) > self._shown_at + _REFRESH_SECONDS:
            self._shown_at, lengths = now, [source.length for source in self._sources if source.kind != "missing"]
            total = None if None in lengths else sum(filter(None, lengths))
            speed = self._speed(stages_ms()).replace("process", "").replace("network", "net")  # to fit 80 columns
            self.bar.update(self._task, description=speed, completed=self._frames, total=total)

    def _suggest_tiles(self, result: Result) -> None:
        if self._untiled and shrinks_a_lot(size := result.size, self._untiled):
            message = "%s: is %dx%d, and the model sees it at %dx%d. To find small objects in it, add --tile."
            with self._bar_aside():
                log.info(message, result.source, *size, *self._untiled.size)
            self._untiled = None

    def _warn_if_truncated(self, result: Result) -> None:
        if result.detections.truncated and not self._warned:
            self._warned = True
            message = "%s: frame %d has more detections than the %d that were kept. Raise --max-det to get them all."
            with self._bar_aside():
                log.warning(message, result.source, result.index, self._max_det)

    def _speed(self, stages_ms: dict[str, float]) -> str:
        split = ", ".join(f"{stage} {ms:.1f}" for stage, ms in stages_ms.items())
        return f"{self._frames / (time.perf_counter() - self._start):.1f} frames/s; ms: {split}"

    @contextlib.contextmanager
    def _bar_aside(self) -> Iterator[None]:
        shown = self.bar.live.is_started
        if shown:
            self.bar.stop()
        yield
        if shown:
            self.bar.start()

    def ended(self, source: Source) -> None:
        summary = self._open.pop(source, None)
        if summary and not self._quiet:
            with self._bar_aside():
                print(printable(f"{source.name}: {summary.describe(source)}"), flush=True)

    def failed(self, error: YolortError) -> None:
        self.failures += 1
        with self._bar_aside():
            print_error(str(error))

    def finish(self, stages_ms: dict[str, float]) -> None:
        for source in list(self._open):
            self.ended(source)
        if self._frames > 1:
            log.info("%d frames, %s", self._frames, self._speed(stages_ms))


def log_output(output: Output) -> None:
    """Say where an output's files went."""
    if isinstance(output, Saver) and (saved := output.saved):
        log.info("saved %s", saved[0] if len(saved) == 1 else f"{len(saved)} files in {output.folder}")
    if isinstance(output, CropSaver) and output.count:
        log.info("saved %d crops in %s", output.count, output.folder)
    if isinstance(output, LabelSaver) and (output.dataset.added or output.dataset.kept):
        dataset = output.dataset
        kept = f", and left {dataset.kept} with the labels that they had" if dataset.kept else ""
        log.info("labelled %d images in the %s dataset %s%s", dataset.added, dataset.title, dataset.root, kept)
