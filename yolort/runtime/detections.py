"""What a detector finds in one frame."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from yolort.errors import YolortError
from yolort.spec import Spec


@dataclass(frozen=True, eq=False)
class Detections:
    """Parallel arrays, by falling confidence. Index it with a mask, a slice or a list to get some of them."""

    xyxy: np.ndarray  # [n, 4] float32: left, top, right, bottom in the frame's pixels
    confidence: np.ndarray  # [n] float32
    class_id: np.ndarray  # [n] int32
    class_name: list[str]
    spec: Spec | None = field(default=None, repr=False)
    truncated: bool = False  # the cap on detections, `max_det`, cut this result

    def __len__(self) -> int:
        return len(self.confidence)

    def __getitem__(self, which: Any) -> "Detections":
        rows = np.atleast_1d(np.arange(len(self))[which])
        names = [self.class_name[row] for row in rows]
        return Detections(self.xyxy[rows], self.confidence[rows], self.class_id[rows], names, self.spec, self.truncated)

    def ancestors(self, index: int) -> list[str]:
        """The names above one detection's class, from its parent up. Empty for a model with no class tree."""
        if not self.spec or not self.spec.tree:
            return []
        return [self.spec.names[node] for node in self.spec.tree.ancestors(int(self.class_id[index]))]

    def to_json(self) -> list[dict[str, Any]]:
        rows = zip(self.xyxy.tolist(), self.confidence.tolist(), self.class_id.tolist(), self.class_name, strict=True)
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
            data={"class_name": np.array(self.class_name, str)},
        )
