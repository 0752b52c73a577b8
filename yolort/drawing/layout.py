"""Finding room for each box's label."""

import numpy as np

_MOST_HIDDEN = 0.25  # the share of a box's area that all labels together may cover


class LabelLayout:
    """The labels placed so far around [n, 4] integer `boxes`, in an image of this width and height."""

    def __init__(self, boxes: np.ndarray, size: tuple[int, int]) -> None:
        self._boxes, self._size = boxes, size
        self.areas = (boxes[:, 2:] - boxes[:, :2]).clip(0).prod(1)
        self._spare = self.areas * _MOST_HIDDEN
        self._labelled = np.zeros(size[::-1], bool)

    def place(self, index: int, width: int, height: int, point: list[int] | None = None) -> tuple[int, int] | None:
        """Take a free place that touches a box, or else `point`, and return its left and top. None if there is none."""
        left, top, right, bottom = point * 2 if point else self._boxes[index].tolist()
        lefts, tops, rights, bottoms = self._boxes.T
        for wanted_y in top - height, top, bottom, bottom - height:
            for wanted_x in left, right - width:
                x, y = max(min(wanted_x, self._size[0] - width), 0), max(min(wanted_y, self._size[1] - height), 0)
                place = self._labelled[y : y + height, x : x + width]
                if place.any():
                    continue
                across = np.maximum(np.minimum(rights, x + width) - np.maximum(lefts, x), 0)
                hidden = across * np.maximum(np.minimum(bottoms, y + height) - np.maximum(tops, y), 0)
                if (hidden <= self._spare).all():
                    place[:] = True
                    self._spare -= hidden
                    return x, y
        return None
