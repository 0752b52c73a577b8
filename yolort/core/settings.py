"""What decode and NMS keep, and its packed form for the kernels."""

import functools
from dataclasses import dataclass, replace

import numpy as np

from yolort import _C
from yolort.common import limits
from yolort.common.errors import YolortError
from yolort.core.spec import Spec


@dataclass(frozen=True)
class Settings:
    """What decode and NMS keep. Every comparison is a strict >.

    Attributes:
        conf: the score that a detection must pass: one number, or one for each class. Infinity leaves a class out.
        iou: the overlap above which the better of two boxes suppresses the other.
        max_det: the most detections an image.
        multi_label: every class of a box that passes, as in Darknet; otherwise only its best class.
        agnostic: boxes of different classes suppress each other too.
        diou_beta: see `Spec`. None takes the model's.
        tree_conf: with a class tree, descend while the class's probability is above this.
        tree_subset: with a class tree, do not descend, but score each class that `conf` does not leave out.
        rect: an engine that takes any shape pads each frame only to its stride. The ops ignore it.
    """

    conf: float | tuple[float, ...] = 0.25
    iou: float = 0.45
    max_det: int = 1000
    multi_label: bool = True
    agnostic: bool = False
    diou_beta: float | None = None
    tree_conf: float = 0.5
    tree_subset: bool = False
    rect: bool = True

    def __post_init__(self) -> None:
        if not np.isscalar(self.conf):
            object.__setattr__(self, "conf", tuple(np.ravel(self.conf).tolist()))  # so that it can be hashed
        shares = [("conf", value) for value in np.ravel(self.conf).tolist() if value != np.inf]
        for name, value in [*shares, ("iou", self.iou), ("tree_conf", self.tree_conf)]:
            if not 0 <= value <= 1:
                raise YolortError(f"{name} is {value}. Use a number from 0 to 1.")
        if self.diou_beta is not None and not 0 <= self.diou_beta < np.inf:
            raise YolortError(f"diou_beta is {self.diou_beta}. Use 0 for plain IoU, or DIoU's exponent.")
        if not isinstance(self.max_det, int | np.integer) or self.max_det < 1:
            raise YolortError(f"max_det is {self.max_det}. Use a whole number from 1 up.")
        limits.check(self.max_det, limits.DETECTIONS, "max_det", "Use fewer.")

    def packed(self, spec: Spec) -> tuple[np.ndarray, np.ndarray]:
        """One image's rows of the `settings` and `class_conf` tensors."""
        if len(self._class_conf) not in (1, spec.classes):
            raise YolortError(f"conf has {len(self._class_conf)} values for {spec.classes} classes. Give one each.")
        values = {name: getattr(self, name) for name in _C.SETTINGS.names or ()}
        values |= {
            "conf": self._class_conf.min(),
            "diou_beta": spec.diou_beta if self.diou_beta is None else self.diou_beta,
        }
        return np.array(list(values.values()), np.float32), np.full(spec.classes, self._class_conf, np.float32)

    @functools.cached_property
    def with_one_more(self) -> "Settings":
        """With room for one more detection, whose presence shows that `max_det` cuts the result."""
        return replace(self, max_det=self.max_det + 1)

    @functools.cached_property
    def _class_conf(self) -> np.ndarray:
        return np.array(self.conf, np.float32, ndmin=1)
