"""Saving an image of each detection. No file that exists is ever written over."""

import re
from pathlib import Path

from yolort.images import write_image
from yolort.video.reading.sources import Source
from yolort.video.result import Result
from yolort.video.writing.save import free_name

_LONGEST_NAME = 60  # letters, of up to four bytes each


class CropSaver:
    """CLASS/SOURCE_N.jpg under `folder`, with the frame's number before N for a video."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.count = 0

    def add(self, result: Result) -> None:
        found = result.detections
        if not len(found):
            return
        source = result.origin
        stem = source.stem() if source.kind == "image" else f"{source.stem()}_{result.index:06d}"
        for number, (name, crop) in enumerate(zip(found.class_name, found.crops(result.frame), strict=True)):
            class_folder = re.sub(r"[^\w -]+", "_", name).strip()[:_LONGEST_NAME] or "_"
            path = free_name(self.folder / class_folder / source.relative.parent, f"{stem}_{number}", ".jpg")
            write_image(path, crop[..., ::-1])
            self.count += 1

    def finish(self, source: Source) -> None:
        """Each crop is complete as soon as it is written."""

    def close(self) -> None:
        """Likewise."""
