"""Images of more than 8 bits a sample, scaled down to 8.

Cameras store 10 to 14 bits in 16-bit samples, so the scale is the depth that the file states, or else `bits`.
"""

import os
import struct
from typing import IO, Any

import numpy as np
from PIL import Image
from PIL.ExifTags import Base as Tag

from yolort.common.errors import YolortError
from yolort.common.extras import explaining_missing_packages
from yolort.images.formats import load, upright

FULL_DEPTH = 16
_CODECS = {"PNG": "png", "TIFF": "tiff", "JPEG2000": "jpeg2k"}


class DepthError(YolortError):
    """A sound image cannot be scaled until the user gives its depth."""


def check_bits(bits: int | None) -> None:
    if bits is not None and (not isinstance(bits, int | np.integer) or not 8 <= bits <= FULL_DEPTH):
        raise DepthError(f"bits is {bits!r}. Give the depth of the 16-bit samples, from 8 to 16.")


def to_uint8(samples: np.ndarray, bits: int | None = None, name: str = "a frame") -> np.ndarray:
    """Scale samples of `bits` bits to 8. With no `bits` the depth is 16, unless 14 bits would also hold them."""
    check_bits(bits)
    if bits is None and _fit(samples, 14):
        raise DepthError(
            f"{name}: its 16-bit samples are dark, or come from a camera of fewer bits. "
            "Give the depth with bits= or --bits: 10, 12 or 14 for such a camera, or else 16."
        )
    shift = int(bits or FULL_DEPTH) - 8
    return (samples >> shift).clip(0, 255).astype(np.uint8)


def _fit(samples: np.ndarray, bits: int) -> bool:
    """Whether `bits` bits hold 99.9% of the samples. The rest may be hot pixels."""
    return 1000 * int(np.count_nonzero(samples >= 2**bits)) <= samples.size


def to_8_bits(image: Any, bits: int | None, name: str) -> Image.Image:
    """Load a PIL image with 8 bits a sample. An image that has no more than 8 is returned itself."""
    is_unread = bool(getattr(image, "tile", None) and image.fp and image.tell() == 0)
    stored, stated = _header_depths(image) if is_unread else (8, None)
    is_colour = stored > 8 and image.mode in ("RGB", "RGBA", "LA")
    if not is_colour and not image.mode.startswith("I"):
        load(image)
        return image
    samples = np.atleast_3d(_colour_samples(image) if is_colour else _grey_samples(image))
    colours = samples[..., :3] if samples.shape[2] >= 3 else samples[..., 0]
    if stated and (not _fit(colours, stated) or (image.format == "JPEG2000" and not is_colour)):
        stated = FULL_DEPTH  # PNG's writers, and Pillow's JPEG 2000 decoder, scale samples up from the stated depth
    pixels = Image.fromarray(to_uint8(colours, stated or bits, name))
    if is_colour and image.mode.endswith("A"):
        pixels.putalpha(Image.fromarray(to_uint8(samples[..., -1], stored)))
    elif "transparency" in image.info:  # one colour is transparent
        pixels.putalpha(Image.fromarray((samples != image.info["transparency"]).any(axis=2)))
    return _as_tiff_shows(pixels, image, is_colour) if image.format == "TIFF" else pixels


def _header_depths(image: Any) -> tuple[int, int | None]:
    """The bits that each sample takes in the file, and the depth that the file states, if any."""
    arguments = image.tile[0].args
    if image.format == "PNG" and arguments.endswith(";16B"):
        return 16, _significant_bits(image.fp)
    if image.format == "PPM" and isinstance(arguments, tuple) and arguments[-1] > 255:
        return 16, FULL_DEPTH if arguments[-1] < 65535 else None  # decoding scales the stated maximum to 65535
    stored = 8
    if image.format == "JPEG2000":
        image.fp.seek(0)
        data = image.fp.read()
        codestream = 0 if image.codec == "j2k" else data.index(b"jp2c\xff\x4f") + 4
        stored = 1 + (data[codestream + 42] & 0x7F)
    if image.format == "TIFF":
        stored = max(image.tag_v2.get(Tag.BitsPerSample, (1,)))
        largest = int(np.max(image.tag_v2.get(Tag.MaxSampleValue, 0)))
        if largest in (2**depth - 1 for depth in range(8, FULL_DEPTH + 1)):
            return stored, largest.bit_length()
    return stored, stored if 8 < stored < FULL_DEPTH else None


def _significant_bits(png: IO[bytes]) -> int | None:
    """The depth that a PNG's sBIT chunk states for its first channel."""
    png.seek(8)
    while True:
        length, kind = struct.unpack(">I4s", png.read(8))
        if kind in (b"sBIT", b"IDAT"):
            return min(max(png.read(1)[0], 8), FULL_DEPTH) if kind == b"sBIT" else None
        png.seek(length + 4, os.SEEK_CUR)


def _grey_samples(image: Image.Image) -> np.ndarray:
    load(image)
    samples = np.asarray(image)
    if not _fit(samples.astype(np.int32), FULL_DEPTH):
        raise ValueError("its samples exceed 16 bits")
    return samples


def _colour_samples(image: Any) -> np.ndarray:
    """Height x width x channels, at the file's full depth. Pillow would keep only the high byte."""
    if image.format == "PPM":
        (tile,) = image.tile
        image.fp.seek(tile.offset)
        data = image.fp.read()
        values = np.frombuffer(data, ">u2", len(data) // 2) if tile.codec_name == "ppm" else np.array(data.split(), int)
        samples = values[: 3 * image.width * image.height].reshape(image.height, image.width, 3)
        return samples.astype(np.uint32) * 65535 // tile.args[-1]
    with explaining_missing_packages("a 16-bit colour image"):
        import imagecodecs

    image.fp.seek(0)
    samples = np.asarray(getattr(imagecodecs, f"{_CODECS[image.format]}_decode")(image.fp.read()))
    is_planar = image.format == "TIFF" and image.tag_v2.get(Tag.PlanarConfiguration) == 2
    return np.moveaxis(samples, 0, 2) if is_planar else samples


def _as_tiff_shows(pixels: Image.Image, tiff: Any, is_colour: bool) -> Image.Image:
    """Apply the tags that Pillow applies to a TIFF of 8 bits."""
    if not is_colour:
        white_is_zero = tiff.tag_v2.get(Tag.PhotometricInterpretation) == 0
        return pixels.point(range(255, -1, -1)) if white_is_zero else pixels
    if tiff.tag_v2.get(Tag.ExtraSamples) == (1,):  # the colours are multiplied by alpha
        pixels = Image.frombytes("RGBa", pixels.size, pixels.tobytes()).convert("RGBA")
    return upright(pixels, tiff.tag_v2.get(Tag.Orientation, 1))
