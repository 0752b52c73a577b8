"""Opening the image formats that yolort reads, and finding which way up an image is.

Nothing here changes Pillow's global settings, which belong to the host program.
"""

import struct
from typing import IO, Any

from PIL import Image, ImageFile
from PIL.ExifTags import Base as Tag

from yolort.common.extras import explaining_missing_packages

# What Pillow and its decoders raise for a damaged file.
DECODING_ERRORS = (OSError, SyntaxError, ValueError, EOFError, RuntimeError, IndexError, struct.error)

_PILLOW_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "PPM", "TIFF", "WEBP", "JPEG2000", "AVIF")  # EPS would run Ghostscript
_HEIF_BRANDS = (b"heic", b"heix", b"heim", b"heis", b"hevc", b"hevx", b"mif1", b"msf1")
_EXIF_KEYS = ("exif", "Raw profile type exif")  # the second is how ImageMagick stores EXIF in a PNG
_TURNS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_270,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_90,
}


def open_image(file: IO[bytes]) -> ImageFile.ImageFile:
    """Read an image's header. The caller must check the number of pixels."""
    file.seek(0)
    start = file.read(64)
    file.seek(0)
    if start[4:8] == b"ftyp" and start[8:12] in _HEIF_BRANDS and b"avif" not in start and b"avis" not in start:
        with explaining_missing_packages("a HEIC image"):
            from pillow_heif import HeifImageFile

        return HeifImageFile(file)
    Image.preinit()
    for name in _PILLOW_FORMATS:
        if name not in Image.OPEN:
            Image.init()
        opener, accepts = Image.OPEN[name]
        if accepts and accepts(start[:16]) is True:
            image = opener(file, "")
            _forget_xmp_orientation(image)
            return image
    raise Image.UnidentifiedImageError("its format is not known")


def _forget_xmp_orientation(image: Any) -> None:
    """Pillow would turn a TIFF by XMP's orientation if there is no other, and gives the turned size at once."""
    if image.format == "TIFF" and image.tile and Tag.Orientation not in image.tag_v2:
        image.getexif().pop(Tag.Orientation, None)
        image._size = image.tag_v2[Tag.ImageWidth], image.tag_v2[Tag.ImageLength]


def load(image: Any) -> None:
    """Decode the pixels. Pillow turns a TIFF upright as it does so, and leaves every other format as it is stored."""
    if image.format != "TIFF":
        image.load()
        return
    _forget_xmp_orientation(image)
    filename = image.filename
    image.filename = ""  # or Pillow 11 and 12 map a turned file into memory at the wrong width
    try:
        image.load()
    finally:
        image.filename = filename


def orientation(image: Image.Image) -> int:
    """The EXIF orientation that loaded pixels still need. XMP's is ignored, as by OpenCV and labelling tools."""
    if image.format == "TIFF":
        return 1
    if image.format == "PNG" and "exif" not in image.info:
        image.load()  # EXIF may follow the pixels
    without_xmp = Image.Image()
    without_xmp.info = {key: image.info[key] for key in _EXIF_KEYS if image.info.get(key)}
    try:
        return without_xmp.getexif().get(Tag.Orientation, 1)
    except DECODING_ERRORS:  # damaged EXIF leaves the image itself sound
        return 1


def upright_size(image: Image.Image) -> tuple[int, int]:
    return (image.height, image.width) if orientation(image) in (5, 6, 7, 8) else image.size


def upright(image: Image.Image, turn: int) -> Image.Image:
    """Turn an image as the EXIF orientation `turn` says."""
    return image.transpose(_TURNS[turn]) if turn in _TURNS else image


def on_white(image: Image.Image) -> Image.Image:
    """An 8-bit image in RGB, with white behind any transparent pixels, as a viewer shows it."""
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return image if image.mode == "RGB" else image.convert("RGB")
