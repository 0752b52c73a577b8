"""Images of more than 8 bits a sample, brought down to 8.

Cameras store 10 to 14 bits in 16-bit pixels, so the high byte alone would be nearly black. Pillow keeps only that
byte of a colour image, so this module also gets the whole samples.
"""

import os
import struct
import sys
from typing import IO, Any

import numpy as np
from PIL import Image
from PIL.ExifTags import Base as Tag

from yolort.common.extras import explaining_missing_packages
from yolort.images.formats import load, open_image, upright_rgb

_DEPTHS = (8, 10, 12, 14, 16)
_OTHER_BYTE_ORDER = {"B": "L", "L": "B", "N": "B" if sys.byteorder == "little" else "L"}


def to_uint8(array: np.ndarray, stated_depth: int | None = None) -> np.ndarray:
    """16-bit pixels as 8-bit ones, scaled from the least of 8, 10, 12, 14 and 16 bits that holds the values.

    A `stated_depth` is taken instead. Values that exceed it have already been scaled up to 16 bits.
    A fourth channel is alpha, and has no say in the depth.
    """
    colours = array
    if array.ndim == 3 and array.shape[2] == 4:
        colours = array[:, :, :3]
    elif array.ndim == 3 and array.shape[0] == 4 and array.shape[2] not in (1, 3):
        colours = array[:3]
    needed = int(colours.max(initial=0)).bit_length()
    depths = (max(stated_depth, 8), 16) if stated_depth else _DEPTHS
    depth = next((bits for bits in depths if bits >= needed), needed)
    return np.minimum(array >> (depth - 8), 255).astype(np.uint8)


def to_8_bits(image: Any) -> Image.Image:
    """A PIL image, loaded, with 8 bits a sample. One that has no more than that is returned itself."""
    if getattr(image, "tile", None) and image.fp and image.tell() == 0:  # the file is still at hand
        reader = {"PNG": _png, "TIFF": _tiff, "PPM": _netpbm, "JPEG2000": _jpeg2000}.get(image.format)
        if reader and (pixels := reader(image)) is not None:
            return Image.fromarray(pixels)
    load(image)
    return Image.fromarray(to_uint8(_grey(image))) if _is_deep_grey(image) else image


def _is_deep_grey(image: Image.Image) -> bool:
    return image.mode.startswith("I")


def _grey(image: Image.Image) -> np.ndarray:
    load(image)
    return np.maximum(np.asarray(image), 0)


def _png(image: Any) -> np.ndarray | None:
    raw_mode = image.tile[0].args
    if not raw_mode.endswith(";16B"):
        return None
    depth = _significant_bits(image.fp)
    if _is_deep_grey(image):
        return to_uint8(_grey(image), depth)
    if raw_mode == "LA;16B":  # four bytes a pixel, of which the first two are grey
        return to_uint8(_unpacked_as(image, "RGBA").view(">u2")[..., 0], depth)
    return to_uint8(_both_bytes(image, raw_mode), depth)


def _significant_bits(png: IO[bytes]) -> int | None:
    """The depth that a PNG's sBIT chunk states for its first channel."""
    png.seek(8)
    while True:
        length, kind = struct.unpack(">I4s", png.read(8))
        if kind in (b"sBIT", b"IDAT"):
            return min(png.read(1)[0], 16) if kind == b"sBIT" else None
        png.seek(length + 4, os.SEEK_CUR)


def _tiff(image: Any) -> np.ndarray | None:
    tags, raw_mode = image.tag_v2, image.tile[0].args[0]
    bits = max(tags.get(Tag.BitsPerSample, (1,)))
    if bits <= 8:
        return None
    largest = int(np.max(tags.get(Tag.MaxSampleValue, 0)))
    depth = bits if bits < 16 else next((depth for depth in _DEPTHS if largest == 2**depth - 1), None)
    if _is_deep_grey(image):
        white_is_zero = tags.get(Tag.PhotometricInterpretation) == 0
        grey = to_uint8(_grey(image), depth)
        return 255 - grey if white_is_zero else grey
    if not image.mode.startswith("RGB"):
        return None
    if tags.get(Tag.PlanarConfiguration) == 2:  # a plane for each colour, which Pillow misreads at 16 bits
        stored = Image.fromarray(to_uint8(_decoded_by_ffmpeg(image, "tiff"), depth))
        return upright_rgb(stored, tags.get(Tag.Orientation, 1))
    return to_uint8(_both_bytes(image, raw_mode.replace("RGBa", "RGBA")), depth)


def _netpbm(image: Any) -> np.ndarray | None:
    """A PGM or PPM states its largest value, and is decoded to the full 16 bits. 65535 says nothing of the camera."""
    arguments = image.tile[0].args
    if image.mode not in ("I", "RGB") or isinstance(arguments, str) or arguments[-1] < 256:
        return None
    samples = _decoded_by_ffmpeg(image, "pgm" if _is_deep_grey(image) else "ppm")
    return to_uint8(samples, 16 if arguments[-1] < 65535 else None)


def _jpeg2000(image: Any) -> np.ndarray | None:
    """The codestream's header states the depth, and both decoders scale that up to 16 bits."""
    image.fp.seek(0)
    data = image.fp.read()
    codestream = 0 if image.codec == "j2k" else data.index(b"jp2c\xff\x4f") + 4
    bits = 1 + (data[codestream + 42] & 0x7F)
    if bits <= 8:
        return None
    samples = _grey(image) if _is_deep_grey(image) else _decoded_by_ffmpeg(image, "jpeg2000")
    return to_uint8(samples, 16 if bits < 16 else None)


def _both_bytes(image: Any, raw_mode: str) -> np.ndarray:
    """16-bit RGB. Told that the byte order is the other one, Pillow keeps the low byte in place of the high."""
    high, low = (_unpacked_as(image, mode) for mode in (raw_mode, raw_mode[:-1] + _OTHER_BYTE_ORDER[raw_mode[-1]]))
    return high[..., :3].astype(np.uint16) << 8 | low[..., :3]


def _unpacked_as(image: Any, raw_mode: str) -> np.ndarray:
    """The file decoded afresh, with its bytes taken to be laid out as Pillow's `raw_mode`."""
    fresh: Any = open_image(image.fp)
    fresh.tile = [
        tile._replace(args=raw_mode if isinstance(tile.args, str) else (raw_mode, *tile.args[1:]))
        for tile in fresh.tile
    ]
    load(fresh)
    return np.asarray(fresh)


def _decoded_by_ffmpeg(image: Any, codec: str) -> np.ndarray:
    with explaining_missing_packages("this kind of 16-bit image"):
        import av

    image.fp.seek(0)
    decoder: Any = av.CodecContext.create(codec, "r")
    decoder.thread_count = 1
    try:
        (frame,) = decoder.decode(av.Packet(image.fp.read()))
        return frame.to_ndarray(format="gray16le" if _is_deep_grey(image) else "rgb48le")
    except av.FFmpegError as error:
        raise ValueError(f"its 16-bit pixels cannot be decoded: {error.strerror}") from error
