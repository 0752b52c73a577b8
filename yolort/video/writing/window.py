"""Showing results in a window."""

import sys
import time
from typing import Any

from PIL import Image

from yolort.common.console import printable
from yolort.common.errors import YolortError
from yolort.video.reading.sources import Source
from yolort.video.result import Result
from yolort.video.writing.save import drawn

_SCREEN_SHARE = 0.9
_UNATTENDED_SECONDS = 1.0  # for which an image is shown where no terminal is attached, so nobody may press a key
_POLL_SECONDS = 0.01


class Window:
    """A file plays at its own pace at most. An image stays until a key is pressed. Q and Escape close the window."""

    def __init__(self, labels: bool) -> None:
        try:
            import tkinter
        except ImportError as error:
            raise YolortError(
                f"--show needs Python's tkinter ({error}). Install it, as with `apt install python3-tk`, or use --save."
            ) from error
        try:
            self._root: Any = tkinter.Tk(className="yolort")
        except tkinter.TclError as error:
            raise YolortError(
                f"--show has no display to open a window on ({error}). Use --save DIR instead."
            ) from error
        self._labels = labels
        self._picture = tkinter.Label(self._root, borderwidth=0)
        self._picture.pack()
        self._root.withdraw()
        self._keys: list[str] = []
        self._root.bind("<Key>", lambda event: self._keys.append(event.keysym.lower()))
        self._root.protocol("WM_DELETE_WINDOW", lambda: self._keys.append("q"))
        self._started: dict[Source, float] = {}  # when each file's time was 0

    def add(self, result: Result) -> None:
        from PIL import ImageTk

        image = Image.fromarray(drawn(result, self._labels).bgr()[..., ::-1])
        screen = self._root.winfo_screenwidth(), self._root.winfo_screenheight()
        image.thumbnail((_SCREEN_SHARE * screen[0], _SCREEN_SHARE * screen[1]), Image.Resampling.BILINEAR)
        self._shown = ImageTk.PhotoImage(image, master=self._root)  # Tk holds no reference of its own
        self._picture.configure(image=self._shown)
        self._root.title(f"yolort: {printable(result.source)}")
        self._root.deiconify()
        source = result.origin
        now = time.monotonic()
        until = now
        if source.kind == "image":
            until += float("inf") if sys.stdin and sys.stdin.isatty() else _UNATTENDED_SECONDS
        elif source.kind == "file":
            until = self._started.setdefault(source, now - result.time) + result.time
        self._wait(until)

    def _wait(self, until: float) -> None:
        self._root.update()
        while not self._keys and (left := until - time.monotonic()) > 0:
            time.sleep(min(left, _POLL_SECONDS))
            self._root.update()
        if {"q", "escape"} & set(self._keys):
            raise StopIteration  # which the stream passes on to its loop
        self._keys.clear()

    def finish(self, source: Source) -> None:
        self._started.pop(source, None)

    def close(self) -> None:
        self._root.destroy()
