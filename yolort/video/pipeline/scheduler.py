"""The threads of a stream: readers fill short queues, workers take batches from them, and the consumer takes results.

Results leave in the order in which their frames were taken, so each source's stay in order. One lock guards it all.
"""

import contextlib
import itertools
import threading
import time
from collections import Counter, defaultdict, deque
from collections.abc import Callable, Generator, Iterator, Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from yolort.core.cuda_threads import callers_cuda
from yolort.core.detections import Detections
from yolort.core.interfaces import FrameDetector
from yolort.core.settings import Settings
from yolort.video.reading.frames import stills_ahead, timed_frames
from yolort.video.reading.options import ReadOptions
from yolort.video.reading.sources import Source, TimedFrame
from yolort.video.result import Result

_OPEN_FILES = 4  # at least; more for a plan with a larger batch
_MOST_OPEN_FILES = 16
_STILLS = "missing", "image"
_MOST_STILLS = 8  # that are decoded at once
_LEAD_SECONDS = 0.05  # how long before the consumer needs it a live frame's result may be ready
_STALE_SECONDS = 0.1  # beyond the time of two detections: at this age, a live result gives way to a newer frame
_POLL_SECONDS = 0.25
# A reader that waits on a silent source is left behind after this. It is a daemon thread, and ends at its timeout.
_JOIN_SECONDS = 0.3


class End(NamedTuple):
    """Follows a source's last frame."""

    source: Source
    error: BaseException | None


@dataclass(eq=False)
class _Feed:
    """One reader's queue."""

    waiting: deque[TimedFrame | End] = field(default_factory=deque)
    turn: int = 0  # the feed with the lowest is served next
    newest: int = -1  # the index of its last image
    open: bool = True


@dataclass(eq=False)
class _Ticket:
    """A place in the order of results."""

    feed: _Feed
    item: TimedFrame | End
    found: Detections | None = None


class Scheduler:
    def __init__(
        self,
        detector: FrameDetector,
        settings: Settings,
        sources: Sequence[Source],
        options: ReadOptions,
        batch: int,
        gpu: int | None,
    ) -> None:
        self._detector, self._settings, self._sources, self._options = detector, settings, sources, options
        self._batch, self._lanes, self._gpu = batch, detector.engine.lanes, gpu
        self._changed = threading.Condition()
        self._feeds: list[_Feed] = []
        self._tickets: deque[_Ticket] = deque()
        self._turns = itertools.count(1)
        self._readers: list[threading.Thread] = []
        self._workers: list[threading.Thread] = []
        self._failure: BaseException | None = None
        self._started = self._any_live = False
        self._left_at: float | None = None  # when the consumer took its last result; None while it waits for one
        self._consumer_seconds = self._detect_seconds = 0.0
        self._delivered: Counter[Source] = Counter()
        self.seconds: defaultdict[str, float] = defaultdict(float)  # spent in each stage

    def _start(self) -> None:
        self._started = True
        adopt = callers_cuda(self._gpu)

        def thread(name: str, work: Callable[..., None], *arguments: object) -> threading.Thread:
            def run() -> None:
                try:
                    with adopt():
                        work(*arguments)
                except BaseException as error:
                    self._halt(error)

            return threading.Thread(target=run, name=f"yolort-stream-{name}", daemon=True)

        queues = list(self._queues())
        decoders = sum(queue[0].kind in ("file", "url", "camera") for queue in queues)
        self._options.threads = max(self._detector.threads // max(decoders, 1), 1)
        for queue in queues:
            self._feeds.append(_Feed())
            self._readers.append(thread("read", self._read, self._feeds[-1], queue))
        self._workers = [thread("detect", self._work) for _ in range(self._lanes)]
        for each in self._readers + self._workers:
            each.start()

    def _queues(self) -> Iterator[deque[Source]]:
        """What each reader reads. Images keep their order, files share a few readers, and the rest have one each."""
        if stills := deque(source for source in self._sources if source.kind in _STILLS):
            yield stills
        files = deque(source for source in self._sources if source.kind == "file")
        yield from [files] * min(len(files), max(_OPEN_FILES, self._detector.info.batch), _MOST_OPEN_FILES)
        yield from (deque([source]) for source in self._sources if source.kind in ("url", "camera", "frames"))

    def _read(self, feed: _Feed, queue: deque[Source]) -> None:
        def forget() -> None:
            with self._changed:
                feed.waiting.clear()

        def next_source() -> Source | None:
            with self._changed:
                return queue.popleft() if queue and not self._options.stop.is_set() else None

        first = next_source()
        sources = itertools.chain([first], iter(next_source, None)) if first else iter(())
        if first and first.kind in _STILLS:
            runs = stills_ahead(sources, self._options, min(self._detector.threads, _MOST_STILLS))
        else:
            runs = ((source, timed_frames(source, self._options, forget)) for source in sources)
        for source, run in runs:
            error = None
            try:
                self._read_source(feed, source, run)
            except Exception as caught:
                error = caught
            self._options.working.discard(source)
            with self._changed:
                feed.waiting.append(End(source, error))
                self._changed.notify_all()
        with self._changed:
            feed.open = False
            self._changed.notify_all()

    def _read_source(self, feed: _Feed, source: Source, run: Generator[TimedFrame, None, None]) -> None:
        stop, depth = self._options.stop, max(2, -(-2 * self._batch // len(self._feeds)))
        with contextlib.closing(run):
            start = time.perf_counter()
            for frame in run:
                self._options.working.add(source)
                with self._changed:
                    if source.live:
                        self._any_live = True
                        feed.waiting.clear()
                    else:  # a live source's time goes on waiting for the next frame
                        self.seconds["decode"] += time.perf_counter() - start
                    feed.waiting.append(frame)
                    feed.newest = frame.index
                    self._changed.notify_all()
                    while len(feed.waiting) >= depth and not stop.is_set():
                        self._changed.wait()
                if stop.is_set():
                    return
                start = time.perf_counter()

    def _room(self) -> int:
        """How many more frames may be taken. A live frame ages from then on, so only those soon wanted are."""
        window = (self._lanes + 1) * self._batch + 1
        if self._any_live:
            wanted_soon = (self._detect_seconds + _LEAD_SECONDS) / max(self._consumer_seconds, 1e-6)
            window = max(min(window, int(wanted_soon)), self._left_at is None)
        return window - sum(isinstance(ticket.item, TimedFrame) for ticket in self._tickets)

    def _take(self) -> list[_Ticket]:
        batch: list[_Ticket] = []
        room, before = min(self._room(), self._batch), len(self._tickets)
        while len(batch) < room and (ready := [feed for feed in self._feeds if feed.waiting]):
            feed = min(ready, key=lambda feed: feed.turn)
            self._tickets.append(ticket := _Ticket(feed, feed.waiting.popleft()))
            if isinstance(ticket.item, TimedFrame):
                feed.turn = next(self._turns)
                batch.append(ticket)
        if len(self._tickets) > before:
            self._changed.notify_all()
        return batch

    def _work(self) -> None:
        while True:
            with self._changed:
                while not self._options.stop.is_set() and not (batch := self._take()):
                    self._changed.wait(_POLL_SECONDS)
                    _ = self._detector.engine  # raises once the detector is closed, which ends the stream
                if self._options.stop.is_set():
                    return
            stages: dict[str, float] = {}
            start = self._options.clock()
            frames = [ticket.item.pixels for ticket in batch if isinstance(ticket.item, TimedFrame)]
            found = self._detector.detect(frames, self._settings, stages)
            with self._changed:
                self._detect_seconds += (self._options.clock() - start - self._detect_seconds) / 4
                for stage, seconds in stages.items():
                    self.seconds[stage] += seconds
                for ticket, detections in zip(batch, found, strict=True):
                    ticket.found = detections
                self._changed.notify_all()

    def next(self) -> Result | End | None:
        """Waits for the next result. None when there are no more."""
        with self._changed:
            if not self._started and not self._options.stop.is_set():
                self._start()
            if self._left_at is not None:
                away = self._options.clock() - self._left_at
                self._consumer_seconds, self._left_at = max(away, (away + self._consumer_seconds) / 2), None
                self._changed.notify_all()
            while not self._options.stop.is_set():
                if self._tickets and (self._tickets[0].found is not None or isinstance(self._tickets[0].item, End)):
                    self._changed.notify_all()
                    if event := self._claim(self._tickets.popleft()):
                        return event
                elif self._tickets or any(feed.open or feed.waiting for feed in self._feeds):
                    self._changed.wait(_POLL_SECONDS)
                else:
                    break
            failure, self._failure = self._failure, None
        if failure:
            raise failure
        return None

    def _claim(self, ticket: _Ticket) -> Result | End | None:
        frame, now = ticket.item, self._options.clock()
        if isinstance(frame, End):
            self._delivered.pop(frame.source, None)
            return frame
        source, age = frame.source, now - frame.arrived
        stale = age > _STALE_SECONDS + 2 * self._detect_seconds
        if ticket.found is None or (source.live and stale and ticket.feed.newest > frame.index):
            ticket.feed.turn = 0
            return None
        dropped = frame.index - frame.skipped - self._delivered[source]
        self._delivered[source] += 1
        self._left_at = now
        return Result(source.name, frame.index, frame.time, ticket.found, dropped, age, frame.pixels, source)

    def _halt(self, failure: BaseException | None = None) -> None:
        with self._changed:
            if not self._options.stop.is_set():
                self._failure = failure
            self._options.stop.set()
            self._changed.notify_all()

    def close(self) -> None:
        self._halt()
        if threading.current_thread() in self._readers + self._workers:  # the garbage collector runs in any thread
            return
        for worker in filter(threading.Thread.is_alive, self._workers):
            worker.join()
        deadline = time.monotonic() + _JOIN_SECONDS
        for reader in filter(threading.Thread.is_alive, self._readers):
            reader.join(max(deadline - time.monotonic(), 0))
        with self._changed:
            self._tickets.clear()
            for feed in self._feeds:
                feed.waiting.clear()
