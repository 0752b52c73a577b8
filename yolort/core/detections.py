"""What a detector finds in one frame."""

import reprlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from yolort.common.errors import YolortError
from yolort.core.spec import Spec


@dataclass(frozen=True, eq=False)
class Detections:
    """Parallel arrays, by falling confidence. Index it with a mask, a slice or a list to get some of them."""

    xyxy: np.ndarray  # [n, 4] float32: left, top, right, bottom in the frame's pixels
    confidence: np.ndarray  # [n] float32
    class_id: np.ndarray  # [n] int32
    class_name: np.ndarray = field(default=None)  # type: ignore[arg-type]  # [n] str; by default the spec's
    spec: Spec | None = field(default=None, repr=False)
    truncated: bool = False  # the cap on detections, `max_det`, cut this result

    if TYPE_CHECKING:  # the names may be given as a list

        def __init__(
            self,
            xyxy: np.ndarray,
            confidence: np.ndarray,
            class_id: np.ndarray,
            class_name: np.ndarray | Sequence[str] | None = None,
            spec: Spec | None = None,
            truncated: bool = False,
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
        columns = self.xyxy, self.confidence, self.class_id, self.class_name
        rows = zip(*(column.tolist() for column in columns), strict=True)
        return [
            {"xyxy": [round(x, 3) for x in xyxy], "confidence": round(score, 6), "class_id": k, "class_name": name}
            for xyxy, score, k, name in rows
        ]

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
        )
