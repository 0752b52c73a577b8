"""Image files and PIL images as upright 8-bit RGB."""

import contextlib
import io
from collections.abc import Iterator
from pathlib import Path

import numpy as np
from PIL import ExifTags, Image, ImageOps

from yolort import limits
from yolort.errors import YolortError
from yolort.files import StrPath, atomic, files_under, reading

SUFFIXES = frozenset(
    {".jpg", ".jpeg", ".jfif", ".png", ".bmp", ".tif", ".tiff", ".webp", ".avif", ".gif", ".ppm", ".pgm"}
)
_FORMATS = ("JPEG", "PNG", "BMP", "TIFF", "WEBP", "GIF", "PPM", "AVIF")  # not EPS, which would start Ghostscript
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
_REMEDY = "Scale it down or cut it into tiles."


def is_image(path: Path) -> bool:
    """By name alone. Hidden files, such as the "._" twins that macOS writes, are not images."""
    return path.suffix.lower() in SUFFIXES and not path.name.startswith(".")


def holds_image(path: StrPath) -> bool:
    """Whether the file holds a still picture, by its content. An animation is not one, and a pipe is never read."""
    try:
        if not Path(path).is_file():
            return False
        with Image.open(path, formats=_FORMATS) as image:
            return image.format in ("MPO", "TIFF") or not getattr(image, "is_animated", False)
    except Image.DecompressionBombError:
        return True
    except (OSError, SyntaxError, ValueError, IndexError):
        return False


def images_in(folder: Path) -> list[Path]:
    """Every image under `folder`, sorted."""
    return sorted(filter(is_image, files_under(folder)))


@contextlib.contextmanager
def _opened(path: StrPath) -> Iterator[Image.Image]:
    with reading(path), Path(path).open("rb") as file:
        try:
            with Image.open(file, formats=_FORMATS) as image:
                pixels = image.width * image.height
                limits.check(pixels, limits.IMAGE_PIXELS, f"{path}: the number of pixels", _REMEDY)
                yield image
        except YolortError:
            raise
        except Image.DecompressionBombError as error:
            raise YolortError(f"{path}: has over the limit of {limits.IMAGE_PIXELS:,} pixels. {_REMEDY}") from error
        except (OSError, SyntaxError, ValueError) as error:
            cause = "its format is not known" if isinstance(error, Image.UnidentifiedImageError) else error
            raise YolortError(f"{path}: not a readable image ({cause}). Replace it or leave it out.") from error


def image_size(path: StrPath) -> tuple[int, int]:
    """Width and height of the upright picture."""
    with _opened(path) as image:
        turned = image.getexif().get(ExifTags.Base.Orientation, 1) in (5, 6, 7, 8)
        # Pillow gives a TIFF's size upright and any other's as it is stored, so take the TIFF's from its tags.
        tags = getattr(image, "tag_v2", None)
        width, height = (tags[ExifTags.Base.ImageWidth], tags[ExifTags.Base.ImageLength]) if tags else image.size
        return (height, width) if turned else (width, height)


def read_rgb(path: StrPath) -> np.ndarray:
    """An image file as height x width x 3 uint8 RGB, turned as its EXIF says."""
    with _opened(path) as image:
        return to_rgb(image)


def to_rgb(image: Image.Image) -> np.ndarray:
    """A PIL image as height x width x 3 uint8 RGB. Alpha is dropped, as Darknet and OpenCV drop it."""
    image = ImageOps.exif_transpose(image)
    if image.mode == "F":
        raise ValueError("floating-point pixels have no set range; convert them to 8 or 16 bits")
    if image.mode.startswith("I"):  # 16-bit grey, which PIL's own conversion would clip to white
        image = Image.fromarray((np.asarray(image).clip(0, 65535) >> 8).astype(np.uint8))
    if image.mode == "P":
        image = image.convert("RGBA")
    return np.asarray(image if image.mode == "RGB" else image.convert("RGB"))


def to_uint8(array: np.ndarray) -> np.ndarray:
    """16-bit pixels as 8-bit ones, scaled from the least of 8, 10, 12, 14 and 16 bits that holds the values.

    Cameras store 10 to 14 bits in 16-bit pixels. A fourth channel is alpha, and has no say in the depth.
    """
    colours = array
    if array.ndim == 3 and array.shape[2] == 4:
        colours = array[:, :, :3]
    elif array.ndim == 3 and array.shape[0] == 4 and array.shape[2] not in (1, 3):
        colours = array[:3]
    brightest = int(colours.max(initial=0))
    depth = next(bits for bits in (8, 10, 12, 14, 16) if brightest < 2**bits)
    return np.minimum(array >> (depth - 8), 255).astype(np.uint8)


def write_image(path: StrPath, rgb: np.ndarray) -> None:
    """Save height x width x 3 uint8 RGB in the format that the suffix names. The file is complete or absent."""
    kind = _WRITTEN_AS.get(Path(path).suffix.lower())
    if kind is None:
        raise YolortError(f"{path}: its ending names no image format. Use one of {', '.join(_WRITTEN_AS)}.")
    encoded = io.BytesIO()  # given a real file, Pillow's encoders take a short write for success
    try:
        Image.fromarray(rgb).save(encoded, kind, **({"quality": 92} if kind in ("JPEG", "WEBP") else {}))
    except (OSError, ValueError) as error:
        raise YolortError(f"{path}: cannot encode the picture as {kind} ({error}). Save it as .png.") from error
    with atomic(path) as scratch:
        scratch.write_bytes(encoded.getbuffer())


def builtin_pictures() -> list[Path]:
    """Three photos that come with yolort: a person, a cat and a cup."""
    return images_in(Path(__file__).with_name("pictures"))


def sample_frame() -> np.ndarray:
    """The built-in photos side by side as one 1080p BGR frame, for timing."""
    tiles = [ImageOps.fit(Image.fromarray(read_rgb(path)), (640, 1080)) for path in builtin_pictures()]
    return np.ascontiguousarray(np.concatenate([np.asarray(tile) for tile in tiles], axis=1)[..., ::-1])
