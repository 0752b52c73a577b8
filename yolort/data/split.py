"""What every reader produces, and the checks that every box and image goes through on the way."""

import math
import unicodedata
from collections import Counter
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from yolort.common import limits
from yolort.common.errors import YolortError
from yolort.common.files import read_lines
from yolort.core.heads import Extra
from yolort.data.paths import exists
from yolort.images import image_size

ROUNDING = 0.5  # pixels; a box that leaves its image by less was only rounded when it was saved
_FIRST_PIXELS = 2
# An object's polygons, each [corners, 2]; or a mask in COCO's run-length encoding.
Outline: TypeAlias = list[np.ndarray] | dict[str, Any]


@dataclass(frozen=True, slots=True, eq=False)
class Sample:
    """One image and its N boxes.

    Attributes:
        size: width and height of the upright image.
        xyxy: float64 [N, 4] corners in pixels, inside the image.
        class_id: int64 [N], into the split's names.
        difficult: bool [N]. Trained on, but neither a hit nor a miss when scored.
        crowd: bool [N]. Regions with many objects: not trained on, and detections in them are not counted.
        area: float64 [N], for COCO's small, medium and large.
        outlines: for a model of masks or rotated boxes, each object's, or None where it has only a box.
        keypoints: for a model of keypoints, float64 [N, points, 3]: x, y, and above 0 where the point is labelled.
    """

    image: Path
    size: tuple[int, int]
    xyxy: np.ndarray
    class_id: np.ndarray
    difficult: np.ndarray
    crowd: np.ndarray
    area: np.ndarray
    outlines: tuple[Outline | None, ...] | None = None
    keypoints: np.ndarray | None = None

    def has_shapes(self) -> np.ndarray:
        """bool [N]: whether each object is labelled with more than its box."""
        if self.keypoints is not None:
            return np.count_nonzero(self.keypoints[..., 2] > 0, axis=1).astype(bool)
        return np.array([outline is not None for outline in self.outlines or [None] * len(self.xyxy)], bool)


class Note(NamedTuple):
    """Something that was not taken as written. `where` is a file, with its line where there is one."""

    where: str
    what: str
    dropped: bool = False  # a box or an image is lost, and not just changed

    @classmethod
    def of(cls, where: object, what: str, dropped: bool = False) -> "Note":
        """A file's name may hold bytes that are not UTF-8, which a report could not."""
        place, text = (text.encode(errors="backslashreplace").decode() for text in (str(where), what))
        return cls(place, text, dropped)


class Label(NamedTuple):
    """A box as a file states it."""

    where: str
    class_id: int
    xyxy: Sequence[float]
    difficult: bool = False
    crowd: bool = False
    area: float | None = None
    outline: Outline | None = None
    keypoints: np.ndarray | None = None


@dataclass
class Listing:
    """The files of a split, gathered without opening an image.

    Attributes:
        images: those that exist.
        labels: the label files of single images, each with the images that it was matched to.
        others: what else is accounted for, such as a file that labels the whole split.
        error: why the split could not be listed to its end.
    """

    images: set[Path] = field(default_factory=set)
    labels: dict[Path, set[Path]] = field(default_factory=dict)
    others: set[Path] = field(default_factory=set)
    error: YolortError | None = None


@dataclass(frozen=True)
class Split:
    """A part of a dataset, such as "train".

    Attributes:
        named: false where the names are only the class numbers.
        boxed: false where each image has only a class. Its one box is then the whole image.
    """

    name: str
    names: tuple[str, ...]
    samples: list[Sample]
    notes: list[Note]
    named: bool = True
    boxed: bool = True

    def boxes_per_class(self) -> list[int]:
        """Crowd regions are not counted."""
        counts = Counter(k for sample in self.samples for k in sample.class_id[~sample.crowd].tolist())
        return [counts[k] for k in range(len(self.names))]

    def to_json(self) -> dict[str, Any]:
        counts, unit = self.boxes_per_class(), "boxes" if self.boxed else "images"
        return {
            "split": self.name,
            "images": len(self.samples),
            "images_without_boxes": sum(not len(sample.xyxy) for sample in self.samples),
            "boxes": sum(counts) * self.boxed,
            "classes": [{"name": name, unit: count} for name, count in zip(self.names, counts, strict=True)],
            "notes": [note._asdict() for note in self.notes],
        }


class Collector:
    """Gathers a split. A reader sets `names`, if its format has them, and then adds each image.

    Each reader runs twice. The first time is `only_listing`, and it may skip whatever does not name a file.

    Args:
        need_images: if false, a size that the labels state is taken on trust.
        listings: those of all the dataset's splits, from the first time.
        extra: what the model gives besides boxes. Only labels of that kind are kept.
    """

    def __init__(
        self,
        need_images: bool,
        listings: Mapping[str, Listing] | None = None,
        only_listing: bool = False,
        extra: Extra | None = None,
    ) -> None:
        self.points = extra.points if extra else 0
        self.wants_outlines = bool(extra) and not self.points
        self.need_images, self.only_listing = need_images, only_listing
        self.listing, self._listings = Listing(), listings or {}
        self.names: Mapping[int, str] | None = None  # by the class ids of the labels
        self.named = self.boxed = True
        self.samples: list[Sample] = []
        self.notes: list[Note] = []
        self._added: set[Path] = set()

    @property
    def images_by_split(self) -> dict[str, set[Path]]:
        return {name: listing.images for name, listing in self._listings.items()}

    def note(self, where: object, what: str) -> None:
        self.notes.append(Note.of(where, what))

    def drop(self, where: object, what: str, reason: object) -> None:
        """Report a box, an image or a file as left out."""
        self.notes.append(Note.of(where, f"{what} dropped: {reason}", dropped=True))

    def pair(self, label_file: Path, image: Path) -> None:
        """Record the label file of an image, and refuse one that fits another image as well."""
        self.listing.labels.setdefault(label_file, set()).add(image)
        for listing in self._listings.values():
            for other in sorted(listing.labels.get(label_file, ())):
                if other != image and exists(other) and not other.samefile(image):
                    raise YolortError(
                        f"{label_file}: could label {image} or {other}. Move or rename one of them,"
                        " or lay the labels out in the same folders as the images."
                    )

    def listed(self, path: Path) -> list[tuple[int, str]]:
        """The numbered lines of a file that lists images, without its comments."""
        lines = [(line, text) for line, text in read_lines(path, limits.ANNOTATION_BYTES) if text[0] != "#"]
        if not lines:
            self.note(path, "it lists no images")
        return lines

    def add(
        self,
        where: str,
        image: Path,
        labels: Iterable[Label],
        stated_size: tuple[int, int] | None = None,
        fractions: bool = False,
        upright: bool = False,
    ) -> None:
        """Add `image`, which is named at `where`.

        Args:
            stated_size: the size at which the boxes are in pixels, unless they are in `fractions`.
            upright: the boxes are known to be on the upright image, even if the size was stated before turning it.
        """
        if self.only_listing:
            if exists(image):
                self.listing.images.add(image)
            return None
        if stated_size and min(stated_size) <= 0:
            stated_size = None
        if stated_size:
            limits.check(math.prod(stated_size), limits.IMAGE_PIXELS, f"{where}: the number of pixels", "Check it.")
        try:
            size = stated_size if stated_size and not self.need_images else image_size(image)
        except YolortError as error:
            return self.drop(where, "image", error)
        if image in self._added:
            return self.drop(where, "image", f"{image.name} is listed a second time")
        self._added.add(image)
        scale: tuple[float, float] = size if fractions else (1, 1)
        if stated_size and stated_size != size:
            mismatch = "labelled at {}x{}, but the upright image is {}x{}".format(*stated_size, *size)
            if stated_size != size[::-1]:
                self.note(where, f"boxes scaled: {mismatch}")
                scale = size[0] / stated_size[0], size[1] / stated_size[1]
            elif not upright:
                remedy = "If the boxes were drawn upright, swap the stated width and height; if not, label it again."
                return self.drop(where, "image", f"{mismatch}. {remedy}")
        kept = [(label, row) for label in self._distinct(labels) if (row := self._checked(label, size, scale))]
        table = np.array([row for _, row in kept], np.float64).reshape(-1, 8)
        outlines = tuple(self._outline(label, size, scale) for label, _ in kept) if self.wants_outlines else None
        keypoints = np.zeros((len(kept), self.points, 3))
        for points, (label, _) in zip(keypoints, kept, strict=True):
            points[:] = 0 if label.keypoints is None else label.keypoints * (*scale, 1)
        flags = table[:, 5] > 0, table[:, 6] > 0
        shapes = outlines, keypoints if self.points else None
        self.samples.append(
            Sample(image, size, table[:, :4], table[:, 4].astype(np.int64), *flags, table[:, 7], *shapes)
        )
        return None

    def _outline(self, label: Label, size: tuple[int, int], scale: tuple[float, float]) -> Outline | None:
        if isinstance(label.outline, list):
            polygons = [polygon * scale for polygon in label.outline]
            if all((abs(polygon) <= 2 * max(size)).all() for polygon in polygons):
                return polygons
        elif label.outline is None or label.outline["size"] == [size[1], size[0]]:
            return label.outline
        self.drop(label.where, "outline", "it does not fit the {}x{} image".format(*size))
        return None

    def add_missing(self, where: str, written: str, labels: Iterable[Label], size: tuple[int, int] | None) -> None:
        """An image that was not found. Its boxes are still of use where no pixels are needed."""
        if self.only_listing:
            return
        if size and min(size) > 0 and not self.need_images:
            self.add(where, Path(written), labels, size)
        else:
            self.drop(where, "image", f"{written[:200]!r} is not there, and no one file can stand for it")

    def _distinct(self, labels: Iterable[Label]) -> Iterable[Label]:
        seen = set()
        for label in labels:
            if (key := (label.class_id, *label.xyxy, label.crowd)) in seen:
                self.drop(label.where, "box", "it repeats an earlier one")
            else:
                seen.add(key)
                yield label

    def _checked(self, label: Label, size: tuple[int, int], scale: tuple[float, float]) -> list[float] | None:
        known = range(limits.CLASSES) if self.names is None else self.names
        box = [value * factor for value, factor in zip(label.xyxy, scale * 2, strict=True)]
        clipped = [min(max(value, 0), side) for value, side in zip(box, size * 2, strict=True)]
        if label.class_id not in known:
            has_gaps = self.names is not None and max(known) != len(known) - 1
            fault = f"class {label.class_id} " + ("has no name" if has_gaps else f"is outside 0 to {len(known) - 1}")
        elif not all(map(math.isfinite, box)):
            fault = "a coordinate is not a finite number"
        elif box[2] <= box[0] or box[3] <= box[1]:
            fault = "it has no area"
        elif clipped[2] <= clipped[0] or clipped[3] <= clipped[1]:
            fault = "it lies outside the {}x{} image".format(*size)
        else:
            keeps_outline = self.wants_outlines and label.outline is not None
            if not keeps_outline and any(abs(a - b) > ROUNDING for a, b in zip(box, clipped, strict=True)):
                self.note(label.where, "box clipped: it reaches outside the {}x{} image".format(*size))
            area = (clipped[2] - clipped[0]) * (clipped[3] - clipped[1])
            stated = label.area and 0 < label.area < math.inf and label.area * scale[0] * scale[1]
            return [*clipped, label.class_id, label.difficult, label.crowd, stated or area]
        self.drop(label.where, "box", fault)
        return None

    def finish(self, source: Path, name: str) -> Split:
        if not any(len(sample.xyxy) for sample in self.samples):
            first = min(self.notes, key=lambda note: not note.dropped, default=None)
            cause = f"; the first of {len(self.notes):,} problems is {first.where}: {first.what}" if first else ""
            raise YolortError(
                f"{source}: the split {name!r} has {len(self.samples):,} usable images and no boxes{cause.rstrip('.')}."
                " Check where the images and labels are."
            )
        if self.boxed and all(sample.xyxy.max(initial=0) < _FIRST_PIXELS for sample in self.samples):
            raise YolortError(
                f"{source}: every box of the split {name!r} lies in its image's first pixels, so the values look like"
                " fractions. Write them in pixels."
            )
        if self.names is None:
            classes = 1 + max(int(sample.class_id.max(initial=0)) for sample in self.samples)
            return Split(name, tuple(map(str, range(classes))), self.samples, self.notes, named=False)
        limits.check(len(self.names), limits.CLASSES, f"{source}: the number of classes", "Use fewer.")
        ids = np.array(sorted(self.names))  # they may have gaps
        for sample in self.samples:
            sample.class_id[:] = np.searchsorted(ids, sample.class_id)
        names = tuple(class_name(self.names[k], source) for k in ids.tolist())
        return Split(name, names, self.samples, self.notes, self.named, self.boxed)


Readers: TypeAlias = dict[str, Callable[[Collector], None]]
"""What a format offers: for each split's name, the function that reads it."""


def class_name(text: str, where: object) -> str:
    """In one spelling, so that a no-break space or macOS's way with accents does not make a second class."""
    name = " ".join(unicodedata.normalize("NFC", text).strip("\0").split())
    if not name or any(unicodedata.category(letter) in ("Cc", "Cs") for letter in name):
        raise YolortError(f"{where}: the class name {text[:60]!r} is empty or not plain text. Rename the class.")
    return name


def turned_box(xyxy: Sequence[float], degrees: float) -> Sequence[float]:
    """The upright box around one that is turned about its centre, as CVAT's rectangles can be."""
    if not degrees:
        return xyxy
    if not math.isfinite(degrees):
        return (math.nan,) * 4
    left, top, right, bottom = xyxy
    cosine, sine = (abs(round(part(math.radians(degrees)), 12)) for part in (math.cos, math.sin))
    x, y, w, h = (left + right) / 2, (top + bottom) / 2, right - left, bottom - top
    if min(w, h) <= 0:
        return xyxy
    w, h = w * cosine + h * sine, w * sine + h * cosine
    return x - w / 2, y - h / 2, x + w / 2, y + h / 2


def number(text: object, where: str) -> float:
    """A number from a label. Some labelling tools write the decimal comma of their locale."""
    try:
        return float(text.replace(",", ".") if isinstance(text, str) else text)  # type: ignore[arg-type]
    except (TypeError, ValueError, OverflowError):
        raise YolortError(f"{where}: {str(text)[:40]!r} is not a number. Mend or remove it.") from None


def whole_number(text: object, where: str) -> int:
    value = number(text, where)
    if not value.is_integer():
        raise YolortError(f"{where}: {str(text)[:40]!r} is not a whole number. Mend or remove it.")
    return int(value)
