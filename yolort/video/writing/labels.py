"""Saving results as a dataset, to be corrected in a labelling tool and trained on."""

import io
from pathlib import Path

from PIL import Image

from yolort.common.errors import YolortError
from yolort.common.files import reading
from yolort.core.spec import Spec
from yolort.data.formats.annotations import annotations_of
from yolort.data.formats.writers import WRITERS, EncodedImage
from yolort.images.formats import DECODING_ERRORS, open_image, orientation
from yolort.video.reading.sources import Source
from yolort.video.result import Result
from yolort.video.writing.signals import uninterrupted

_COPIED_AS = {"JPEG": ".jpg", "PNG": ".png"}
_PNG_DEPTH_OFFSET = 24
_QUALITY = 95
_LONGEST_JPEG_SIDE = 65_500


class LabelSaver:
    """An image and its labels for each result. A video's frames are named after it, with their numbers."""

    def __init__(self, folder: Path, label_format: str, spec: Spec) -> None:
        if label_format not in WRITERS:
            raise YolortError(f"the label format is {label_format!r}. Use one of {', '.join(WRITERS)}.")
        self.dataset = WRITERS[label_format](folder, spec.names, spec.extra)

    @uninterrupted()
    def add(self, result: Result) -> None:
        source, found = result.origin, result.detections
        stem = "/".join([*source.relative.parent.parts, source.stem()])  # labelling tools match images by this path
        stem += "" if source.kind == "image" else f"_{result.index:06d}"
        content, suffix = _original(source) or _encoded(result)
        self.dataset.add(stem, EncodedImage(content, suffix, result.size, annotations_of(found, result.size)))

    def finish(self, source: Source) -> None:
        """A dataset has nothing to do at the end of one source."""

    @uninterrupted()
    def close(self) -> None:
        self.dataset.close()


def _original(source: Source) -> tuple[bytes, str] | None:
    """An image's own file and suffix, unless it has what tools read differently: an EXIF turn, alpha or 16 bits."""
    if source.kind != "image" or not isinstance(source.target, Path) or not source.target.is_file():
        return None
    with reading(source.target):
        content = source.target.read_bytes()
    try:
        image = open_image(io.BytesIO(content))
        suffix = _COPIED_AS.get(image.format or "")
        is_16_bit = image.format == "PNG" and content[_PNG_DEPTH_OFFSET] == 16
        is_plain = orientation(image) == 1 and not image.has_transparency_data and not is_16_bit
        return (content, suffix) if suffix and is_plain else None
    except DECODING_ERRORS:  # it has changed since it was read
        return None


def _encoded(result: Result) -> tuple[bytes, str]:
    kind = "JPEG" if max(result.size) <= _LONGEST_JPEG_SIDE else "PNG"
    encoded = io.BytesIO()
    Image.fromarray(result.frame[..., ::-1]).save(encoded, kind, quality=_QUALITY)
    return encoded.getvalue(), _COPIED_AS[kind]
