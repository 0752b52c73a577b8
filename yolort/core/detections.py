"""What a detector finds in one frame."""

import html
import reprlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from yolort.common.console import printable
from yolort.common.errors import YolortError
from yolort.core.frame import as_frame
from yolort.core.preprocessing import Color
from yolort.core.spec import Spec

NO_TRACK = -1
_SIDES = ("left", "top", "right", "bottom")
_ROWS_SHOWN = 20


@dataclass(frozen=True, eq=False, repr=False)
class Detections:
    """Parallel arrays, by falling confidence. Index it with a mask, a slice or a list to get some of them."""

    xyxy: np.ndarray  # [n, 4] float32: left, top, right, bottom in the frame's pixels
    confidence: np.ndarray  # [n] float32
    class_id: np.ndarray  # [n] int32
    class_name: np.ndarray = field(default=None)  # type: ignore[arg-type]  # [n] str; by default the spec's
    spec: Spec | None = None
    truncated: bool = False  # the cap on detections, `max_det`, cut this result
    tracker_id: np.ndarray | None = None  # [n] int64 where the stream tracks; -1 until an object has an id

    if TYPE_CHECKING:  # the names may be given as a list

        def __init__(
            self,
            xyxy: np.ndarray,
            confidence: np.ndarray,
            class_id: np.ndarray,
            class_name: np.ndarray | Sequence[str] | None = None,
            spec: Spec | None = None,
            truncated: bool = False,
            tracker_id: np.ndarray | None = None,
        ) -> None: ...

    def __post_init__(self) -> None:
        names = self.class_name
        if names is None:
            names = self.spec.name_array[self.class_id] if self.spec else self.class_id
        object.__setattr__(self, "class_name", np.asarray(names, dtype=str))

    def __len__(self) -> int:
        return len(self.confidence)

    def __iter__(self) -> Iterator["Detections"]:
        return (self[row] for row in range(len(self)))

    def __getitem__(self, which: Any) -> "Detections":
        rows = self._rows(which)
        return Detections(
            self.xyxy[rows],
            self.confidence[rows],
            self.class_id[rows],
            self.class_name[rows],
            self.spec,
            self.truncated,
            None if self.tracker_id is None else self.tracker_id[rows],
        )

    def _rows(self, which: Any) -> np.ndarray:
        """The row numbers that an index picks. NumPy would take a lone True or None for a new axis."""
        every = np.arange(len(self))
        if isinstance(which, slice):
            return every[which]
        if isinstance(which, tuple) and len(which) == 1:  # as np.where gives
            return self._rows(which[0])
        try:
            index = np.asarray(which)
        except ValueError:  # a ragged list
            index = np.asarray(None)
        if index.shape == (0,) and index.dtype != bool:
            return every[:0]
        if index.dtype == bool and index.ndim == 1:
            if len(index) != len(self):
                raise YolortError(f"the mask has {len(index)} values, for {len(self)} detections. Give one for each.")
            return every[index]
        if index.dtype.kind in "iu" and index.ndim <= 1 and not isinstance(which, tuple):
            return np.atleast_1d(every[index])
        raise YolortError(
            f"Detections cannot be indexed with {reprlib.repr(which)}. Use a mask, a slice, an integer or a list of "
            'integers, as in found[found.class_name == "chair"].'
        )

    def ancestors(self, index: int) -> list[str]:
        """The names above one detection's class, from its parent up. Empty for a model with no class tree."""
        if not self.spec or not self.spec.tree:
            return []
        return [self.spec.names[node] for node in self.spec.tree.ancestors(int(self.class_id[index]))]

    def to_json(self) -> list[dict[str, Any]]:
        """A dict for each detection, as in the command's JSON lines."""
        columns = self.xyxy, self.confidence, self.class_id, self.class_name
        rows = zip(*(column.tolist() for column in columns), strict=True)
        entries = [
            {"xyxy": [round(x, 3) for x in xyxy], "confidence": round(score, 6), "class_id": k, "class_name": name}
            for xyxy, score, k, name in rows
        ]
        if self.tracker_id is not None:
            for entry, track in zip(entries, self.tracker_id.tolist(), strict=True):
                entry["tracker_id"] = None if track == NO_TRACK else track
        return entries

    @staticmethod
    def record_keys(tracked: bool) -> list[str]:
        """The keys of `to_records`, in order."""
        return ["class_name", "class_id", "confidence", *_SIDES, *(["tracker_id"] if tracked else [])]

    def to_records(self) -> list[dict[str, Any]]:
        """A flat dict of plain values for each detection, as `pandas.DataFrame` and `csv.DictWriter` take them."""
        keys = self.record_keys(self.tracker_id is not None)
        entries = (entry | dict(zip(_SIDES, entry["xyxy"], strict=True)) for entry in self.to_json())
        return [{key: entry[key] for key in keys} for entry in entries]

    def draw(self, frame: Any, *, labels: bool = True, color: Color | None = None, bits: int | None = None) -> Any:
        """A copy of the frame with the boxes on it.

        Args:
            frame: any frame that a Detector takes. An array or a torch tensor comes back as one, with the same order
                of axes and colours. A path or a PIL image gives a PIL image, and a decoder's `Frame` a BGR array.
            labels: write each box's class, confidence and tracker id.
            color: "rgb" or "bgr", where an array is not in its usual order.
            bits: the depth of a 16-bit frame that states none.
        """
        from yolort.core.frame_kinds import like
        from yolort.drawing.boxes import draw

        pixels = as_frame(frame, color, bits)
        return like(frame, pixels, draw(pixels.bgr(), self, labels=labels))

    def crops(self, frame: Any, bits: int | None = None) -> list[Any]:
        """A copy of the pixels that each box touches, at least one. They are of the kind that `draw` returns."""
        from yolort.core.frame_kinds import like

        pixels = as_frame(frame, bits=bits)
        bgr, size = pixels.bgr(), np.array(pixels.size)
        starts = np.floor(self.xyxy[:, :2]).clip(0, size - 1).astype(int)
        ends = np.ceil(self.xyxy[:, 2:]).clip(starts + 1, size).astype(int)
        corners = np.hstack([starts, ends])
        return [like(frame, pixels, bgr[top:bottom, left:right]) for left, top, right, bottom in corners]

    def to_supervision(self) -> Any:
        """As `supervision.Detections`, for its trackers, zones and annotators."""
        try:
            import supervision
        except ImportError as error:
            raise YolortError("to_supervision needs supervision. Run: pip install supervision") from error
        return supervision.Detections(
            xyxy=self.xyxy.copy(),
            confidence=self.confidence.copy(),
            class_id=self.class_id.astype(int),
            data={"class_name": self.class_name.copy()},
            tracker_id=None if self.tracker_id is None else self.tracker_id.copy(),
        )

    def _table(self) -> tuple[str, list[list[str]]]:
        """A caption, and the first rows as text under their headings."""
        caption = f"{len(self)} detection{'' if len(self) == 1 else 's'}"
        caption += ", cut by max_det" if self.truncated else ""
        caption += f" (the first {_ROWS_SHOWN} are shown)" if len(self) > _ROWS_SHOWN else ""
        formats = {"confidence": ".2f"} | dict.fromkeys(_SIDES, ".1f")
        rows = [
            ["" if value is None else printable(format(value, formats.get(key, ""))) for key, value in record.items()]
            for record in self[:_ROWS_SHOWN].to_records()
        ]
        return caption, [self.record_keys(self.tracker_id is not None), *rows] if rows else []

    def __repr__(self) -> str:
        caption, rows = self._table()
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        lines = ["  ".join([name.ljust(widths[0]), *map(str.rjust, numbers, widths[1:])]) for name, *numbers in rows]
        return "\n".join([caption, *map(str.rstrip, lines)])

    def _repr_html_(self) -> str:
        """A table for notebooks. Its classes keep MathJax from reading a name as a formula."""
        caption, rows = self._table()
        lines = []
        for number, row in enumerate(rows):
            tag = "td" if number else "th"
            lines.append("<tr>" + "".join(f"<{tag}>{html.escape(cell)}</{tag}>" for cell in row) + "</tr>")
        return f'<p>{caption}</p><table class="tex2jax_ignore mathjax_ignore">{"".join(lines)}</table>'
