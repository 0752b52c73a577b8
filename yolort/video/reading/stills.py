"""Telling still images from videos. FFmpeg would open a still too, and of a phone's HEIC would give one tile."""

import re
from pathlib import Path

from yolort import images

SIGNATURE_BYTES = 12
_HEIF = re.compile(rb"....ftyp(hei[cxms]|mif[12]|avif)", re.DOTALL)
_OTHERS = re.compile(
    rb"\xff\xd8\xff|\x89PNG|GIF8|BM|II\*\0|MM\0\*|RIFF....WEBP|\0\0\0\x0cjP  |\xffO\xffQ|P[56]\s", re.DOTALL
)
_NEXT_JPEG = re.compile(rb"\xff\xd9[\0\s\xff]*\xff\xd8\xff")
_LARGEST_MOTION_JPEG_FRAME = 2**24  # bytes


def has_image_signature(head: bytes) -> bool:
    return bool(_HEIF.match(head) or _OTHERS.match(head))


def is_motion_jpeg(content: bytes) -> bool:
    """JPEGs back to back are a video, unless the first lists the others as its own, as in MPO and Ultra HDR."""
    second = _NEXT_JPEG.search(content) if content.startswith(b"\xff\xd8") else None
    return second is not None and b"MPF\0" not in content[: second.start()]


def is_still(path: Path) -> bool:
    """By its suffix where that is an image's, and otherwise by its content. An animated GIF is a video."""
    suffix = path.suffix.lower()
    if suffix in images.SUFFIXES and suffix != ".gif":
        return True
    try:
        if not path.is_file():  # reading a pipe would use it up
            return False
        with path.open("rb") as file:
            head = file.read(SIGNATURE_BYTES)
            if head.startswith(b"\xff\xd8") and is_motion_jpeg(head + file.read(_LARGEST_MOTION_JPEG_FRAME)):
                return False
    except OSError:
        return False  # the video reader says what is wrong
    return bool(_HEIF.match(head)) or images.holds_image(path)  # a damaged HEIF is still no video
