"""Image files and PIL images as upright 8-bit RGB. Every route that reads or writes an image comes through here."""

import contextlib
import io
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, TypeAlias

import numpy as np
from PIL import Image, ImageOps

from yolort.common import limits
from yolort.common.errors import YolortError
from yolort.common.extras import MissingPackageError
from yolort.common.files import StrPath, atomic, files_under, reading
from yolort.images.bit_depth import to_8_bits
from yolort.images.bit_depth import to_uint8 as to_uint8
from yolort.images.formats import DECODING_ERRORS, on_white, open_image, orientation, upright, upright_size

ImageFile: TypeAlias = StrPath | bytes | bytearray | memoryview  # its path, or its content
SUFFIXES = frozenset(
    ".jpg .jpeg .jpe .jfif .mpo .png .bmp .tif .tiff .webp .avif .heic .heif .hif .jp2 .j2k .jpf .jpx .gif "
    ".ppm .pgm .pbm .pnm".split()
)
_WRITTEN_AS = {
    ".jpg": "JPEG",
    ".jpeg": "JPEG",
    ".jfif": "JPEG",
    ".png": "PNG",
    ".bmp": "BMP",
    ".tif": "TIFF",
    ".tiff": "TIFF",
    ".webp": "WEBP",
    ".ppm": "PPM",
}
_ANIMATED_FORMATS = ("GIF", "PNG", "WEBP", "AVIF")  # other formats' further frames are pages, views or previews
_REMEDY = "Scale it down or cut it into tiles."
_FLOATING_POINT = "floating-point pixels have no set range. Convert them to 8 or 16 bits."


def is_image(path: Path) -> bool:
    """By name alone. Hidden files, such as the "._" twins that macOS writes, are not images."""
    return path.suffix.lower() in SUFFIXES and not path.name.startswith(".")


def holds_image(path: StrPath) -> bool:
    """Whether the file holds a still image, by its content. An animation is not one, and a pipe is never read."""
    try:
        if not Path(path).is_file():
            return False
        with Path(path).open("rb") as file:
            image = open_image(file)
            return not (image.format in _ANIMATED_FORMATS and getattr(image, "is_animated", False))
    except (Image.DecompressionBombError, MissingPackageError):  # reading it gives the error
        return True
    except DECODING_ERRORS:
        return False


def images_in(folder: Path) -> list[Path]:
    """Every image under `folder`, sorted."""
    return sorted(filter(is_image, files_under(folder)))


@contextlib.contextmanager
def _decoding(name: StrPath) -> Iterator[None]:
    """Turn a decoder's failure into a message for the user."""
    try:
        yield
    except YolortError:
        raise
    except Image.DecompressionBombError as error:
        most = min(limits.IMAGE_PIXELS, 2 * (Image.MAX_IMAGE_PIXELS or 0))  # the host program may have lowered Pillow's
        raise YolortError(f"{name}: has over the limit of {most:,} pixels. {_REMEDY}") from error
    except DECODING_ERRORS as error:
        cause = str(error).strip()
        raise YolortError(f"{name}: not a readable image ({cause}). Replace it or leave it out.") from error


def _name_of(source: ImageFile) -> str:
    return f"a frame of {len(source):,} bytes" if isinstance(source, bytes | bytearray | memoryview) else str(source)


@contextlib.contextmanager
def _opened(source: ImageFile) -> Iterator[Any]:
    path = _name_of(source)
    with (
        reading(path),
        io.BytesIO(source) if isinstance(source, bytes | bytearray | memoryview) else Path(source).open("rb") as file,
        _decoding(path),
    ):
        image = open_image(file if file.seekable() else io.BytesIO(file.read()))
        limits.check(image.width * image.height, limits.IMAGE_PIXELS, f"{path}: the number of pixels", _REMEDY)
        if image.mode == "F":
            raise YolortError(f"{path}: {_FLOATING_POINT}")
        yield image


def image_size(path: StrPath) -> tuple[int, int]:
    """Width and height of the image that `read_rgb` gives."""
    with _opened(path) as image:
        return upright_size(image)


def read_rgb(path: ImageFile, bits: int | None = None) -> np.ndarray:
    """An image file as height x width x 3 uint8 RGB, turned as its EXIF says and with white behind transparency.

    `bits` is the depth of a 16-bit file that states none.
    """
    return read_reduced(path, lambda size: 1, bits)[0]


def read_reduced(
    path: ImageFile, choose_factor: Callable[[tuple[int, int]], int], bits: int | None = None
) -> tuple[np.ndarray, int, bytes]:
    """As `read_rgb`, but a JPEG is decoded smaller by the factor, of 1, 2, 4 or 8, that is chosen for its upright size.

    Returns the pixels, the factor, and if that is above 1 the file's content.
    """
    with _opened(path) as image:
        factor = choose_factor(upright_size(image)) if image.format in ("JPEG", "MPO") else 1
        content = b""
        size = image.width // factor, image.height // factor
        if factor > 1:
            image.fp.seek(0)
            content = image.fp.read()
            image.draft(None, size)
        rgb = to_rgb(image, bits, _name_of(path))
        if image.size != size:
            raise ValueError("its pixels are not of the size that its header states")
        return rgb, factor, content


def to_rgb(image: Image.Image, bits: int | None = None, name: str = "") -> np.ndarray:
    """A PIL image as `read_rgb` reads a file. `name` is for error messages."""
    name = name or getattr(image, "filename", "") or "a PIL image"
    if image.mode == "F":
        raise YolortError(f"{name}: {_FLOATING_POINT}")
    with _decoding(name):
        pixels = on_white(to_8_bits(image, bits, name))
        return np.asarray(upright(pixels, orientation(image)))


def write_image(path: StrPath, rgb: np.ndarray) -> None:
    """Save height x width x 3 uint8 RGB in the format that the suffix names. The file is complete or absent."""
    kind = _WRITTEN_AS.get(Path(path).suffix.lower())
    if kind is None:
        raise YolortError(f"{path}: its ending names no image format. Use one of {', '.join(_WRITTEN_AS)}.")
    encoded = io.BytesIO()  # given a real file, Pillow's encoders take a short write for success
    try:
        Image.fromarray(rgb).save(encoded, kind, **({"quality": 92} if kind in ("JPEG", "WEBP") else {}))
    except (OSError, ValueError) as error:
        raise YolortError(f"{path}: cannot encode the image as {kind} ({error}). Save it as .png.") from error
    with atomic(path) as scratch:
        scratch.write_bytes(encoded.getvalue())


def builtin_images() -> list[Path]:
    """Three photos that come with yolort: a person, a cat and a cup."""
    return images_in(Path(__file__).with_name("samples"))


def sample_frame() -> np.ndarray:
    """The built-in photos side by side as one 1080p BGR frame, for timing."""
    tiles = [ImageOps.fit(Image.fromarray(read_rgb(path)), (640, 1080)) for path in builtin_images()]
    return np.ascontiguousarray(np.concatenate([np.asarray(tile) for tile in tiles], axis=1)[..., ::-1])
