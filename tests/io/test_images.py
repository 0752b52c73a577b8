"""One way to read an image: every format, depth and orientation gives the same upright 8-bit RGB."""

import io
import os
import struct
import warnings
import zlib

import av
import numpy as np
import pillow_heif
import pytest
from PIL import Image, PngImagePlugin

from yolort.common.errors import YolortError
from yolort.core.frame import Frame, FrameReader, as_frame
from yolort.images import builtin_images, holds_image, image_size, images_in, read_rgb, to_rgb

cv2 = pytest.importorskip("cv2")
pytestmark = pytest.mark.filterwarnings("error")

RGB = np.random.default_rng(0).integers(0, 256, (19, 31, 3), np.uint8)
GREY = RGB[..., 0]
PHOTO = np.asarray(Image.fromarray(read_rgb(builtin_images()[0])).resize((192, 128)))
XMP = b'<x:xmpmeta xmlns:x="adobe:ns:meta/" xmlns:tiff="http://ns.adobe.com/tiff/1.0/" tiff:Orientation="6"/>'
# How a camera stores the upright image under each EXIF orientation.
STORED = {
    1: lambda a: a,
    2: np.fliplr,
    3: lambda a: np.rot90(a, 2),
    4: np.flipud,
    5: lambda a: a.swapaxes(0, 1),
    6: np.rot90,
    7: lambda a: np.rot90(a, 2).swapaxes(0, 1),
    8: lambda a: np.rot90(a, -1),
}


def assert_reads_as(path, wanted, mean_error=0, bits=None):
    wanted = wanted if wanted.ndim == 3 else np.dstack([wanted] * 3)
    found = read_rgb(path, bits)
    assert (found.shape, found.dtype, image_size(path)) == (wanted.shape, np.uint8, wanted.shape[1::-1])
    assert np.abs(found.astype(int) - wanted).mean() <= mean_error
    assert holds_image(path)


def exif(orientation):
    (tags := Image.Exif())[274] = orientation
    return tags.tobytes()


def save(path, pixels, **options):
    image = Image.fromarray(np.ascontiguousarray(pixels))
    if path.suffix == ".heic":
        pillow_heif.from_pillow(image).save(path, quality=90, **options)
    elif path.suffix == ".mpo":
        image.save(path, save_all=True, append_images=[Image.new("RGB", (9, 9))], **options)
    else:
        image.save(path, **options)
    return path


def deepened(pixels, bits):
    """With noise in the added bits."""
    noise = np.random.default_rng(bits).integers(0, 2 ** (bits - 8), pixels.shape, np.uint16)
    return pixels.astype(np.uint16) << (bits - 8) | noise


def png_chunk(kind, data):
    return struct.pack(">I", len(data)) + kind + data + struct.pack(">I", zlib.crc32(kind + data))


def png(samples, before=b"", after=b""):
    samples = np.atleast_3d(samples).astype(">u2")
    height, width, channels = samples.shape
    header = png_chunk(b"IHDR", struct.pack(">2I5B", width, height, 16, (0, 4, 2, 6)[channels - 1], 0, 0, 0))
    pixels = png_chunk(b"IDAT", zlib.compress(b"".join(b"\0" + row.tobytes() for row in samples)))
    return b"\x89PNG\r\n\x1a\n" + header + before + pixels + after + png_chunk(b"IEND", b"")


def tiff(samples, order="<", planar=False, tiled=False, deflate=False, tags=None):
    samples = np.atleast_3d(samples)
    height, width, channels = samples.shape
    if tiled:
        samples = np.pad(samples, ((0, 32 - height), (0, 32 - width), (0, 0)))
    parts = [part.astype(f"{order}u2").tobytes() for part in (samples.transpose(2, 0, 1) if planar else [samples])]
    parts = [zlib.compress(part) for part in parts] if deflate else parts
    sizes, body = [len(part) for part in parts], b"".join(parts)
    offsets = [8 + sum(sizes[:index]) for index in range(len(parts))]
    fields = {256: [width], 257: [height], 258: [16] * channels, 259: [8 if deflate else 1], 277: [channels]}
    fields |= {262: [2 if channels > 1 else 1], 284: [2 if planar else 1]}
    fields |= {322: [32], 323: [32], 324: offsets, 325: sizes} if tiled else {273: offsets, 278: [height], 279: sizes}
    entries = []
    for tag, values in sorted((fields | (tags or {})).items()):
        packed = struct.pack(f"{order}{len(values)}H", *values).ljust(4, b"\0")
        if len(packed) > 4:
            packed, body = struct.pack(f"{order}I", 8 + len(body)), body + packed
        entries.append(struct.pack(f"{order}2HI", tag, 3, len(values)) + packed)
    start = (b"II" if order == "<" else b"MM") + struct.pack(f"{order}HI", 42, 8 + len(body))
    return start + body + struct.pack(f"{order}H", len(entries)) + b"".join(entries) + bytes(4)


def netpbm(samples, largest=65535, plain=False):
    header = (
        f"P{(2 if plain else 5) + (samples.ndim == 3)}\n# a comment\n{samples.shape[1]} {len(samples)}\n{largest}\n"
    )
    return header.encode() + (
        " ".join([*map(str, samples.flat), ""]).encode() if plain else samples.astype(">u2").tobytes()
    )


def by_opencv(suffix, *options):
    return lambda samples: cv2.imencode(suffix, samples[..., ::-1] if samples.ndim == 3 else samples, options)[1]


def with_alpha(samples):
    return np.dstack([samples, np.full(samples.shape[:2], 65535, np.uint16)])


def jpeg2000(samples, layout=None):
    encoder = av.CodecContext.create("jpeg2000", "w")
    frame = av.VideoFrame.from_ndarray(samples, layout or ("gray16le" if samples.ndim == 2 else "rgb48le"))
    encoder.width, encoder.height, encoder.pix_fmt = frame.width, frame.height, frame.format.name
    encoder.options = {"pred": "dwt53"}
    return bytes(encoder.encode(frame)[0])


DEEP_FORMATS = {
    "png": png,
    "png with alpha": lambda samples: png(with_alpha(samples)),
    "png by opencv": by_opencv(".png"),
    "tiff": tiff,
    "big-endian tiff": lambda samples: tiff(samples, ">"),
    "deflated big-endian tiff": lambda samples: tiff(samples, ">", deflate=True),
    "tiled tiff": lambda samples: tiff(samples, tiled=True, deflate=True),
    "planar tiff": lambda samples: tiff(samples, planar=samples.ndim == 3),
    "lzw tiff by opencv": by_opencv(".tif"),
    "netpbm": netpbm,
    "plain netpbm": lambda samples: netpbm(samples, plain=True),
    "jpeg 2000": jpeg2000,
}


@pytest.mark.parametrize("bits", [8, 10, 12, 14, 16])
@pytest.mark.parametrize("pixels", [GREY, RGB], ids=["grey", "colour"])
@pytest.mark.parametrize("kind", DEEP_FORMATS)
def test_any_depth_in_16_bit_pixels(tmp_path, kind, pixels, bits):
    (path := tmp_path / "picture").write_bytes(DEEP_FORMATS[kind](deepened(pixels, bits)))
    assert_reads_as(path, pixels, bits=bits)
    with Image.open(path) as image:
        assert np.array_equal(to_rgb(image, bits), read_rgb(path, bits))
    if bits == 16:
        assert_reads_as(path, pixels)
    else:
        with pytest.raises(YolortError, match=r"picture: .* bits= or --bits"):
            read_rgb(path)


def test_a_hot_pixel_does_not_change_the_depth(tmp_path):
    samples = deepened(PHOTO[..., 0], 10)
    samples[0, 0] = 65535
    path = save(tmp_path / "hot.png", samples)
    assert_reads_as(path, PHOTO[..., 0], mean_error=0.02, bits=10)
    for image in path, samples:
        with pytest.raises(YolortError, match="bits="):
            as_frame(image)


def test_the_first_frame_settles_the_depth_of_a_source():
    bright = deepened(RGB, 16)
    dark = bright >> 4
    read = FrameReader()
    assert np.array_equal(read(bright).bgr(), RGB)
    assert np.array_equal(read(dark).bgr(), RGB >> 4)
    assert np.array_equal(FrameReader(bits=12)(dark).bgr(), RGB)
    with pytest.raises(YolortError, match="bits="):
        FrameReader()(dark)


@pytest.mark.parametrize("bits", [0, 7, 17, 12.5, "12"])
def test_an_impossible_depth_is_refused(bits):
    with pytest.raises(YolortError, match="from 8 to 16"):
        as_frame(deepened(RGB, 12), bits=bits)


@pytest.mark.parametrize("pixels", [GREY // 8, RGB // 8], ids=["grey", "colour"])
@pytest.mark.parametrize(
    "encode",
    [
        lambda samples: png(samples, png_chunk(b"sBIT", bytes([12] * (3 if samples.ndim == 3 else 1)))),
        lambda samples: png(samples << 4, png_chunk(b"sBIT", bytes([12] * (3 if samples.ndim == 3 else 1)))),
        lambda samples: tiff(samples, tags={281: [4095]}),
        lambda samples: netpbm(samples, 4095),
        lambda samples: netpbm(samples, 4095, plain=True),
    ],
)
def test_a_dark_picture_of_a_stated_depth_stays_dark(tmp_path, encode, pixels):
    (path := tmp_path / "picture").write_bytes(encode(pixels.astype(np.uint16) << 4))
    assert_reads_as(path, pixels)
    assert_reads_as(path, pixels, bits=10)


def test_other_kinds_of_deep_pixels(tmp_path):
    (path := tmp_path / "picture").write_bytes(tiff(4095 - deepened(GREY, 12), tags={262: [0]}))
    assert_reads_as(path, GREY, bits=12)
    path.write_bytes(jpeg2000(deepened(GREY // 8, 12), "gray12le"))
    assert_reads_as(path, GREY // 8)
    path.write_bytes(jpeg2000(deepened(RGB, 12), "gbrp12le"))
    assert_reads_as(path, RGB)
    assert_reads_as(save(tmp_path / "32 bits.tif", GREY.astype(np.int32) << 8), GREY)
    with pytest.raises(YolortError, match="exceed 16 bits"):
        read_rgb(save(tmp_path / "32 bits.tif", GREY.astype(np.int32) << 12))


@pytest.mark.parametrize("bits", [8, 10, 12, 14, 16])
def test_arrays_of_any_depth(bits):
    samples = deepened(RGB, bits)
    for array in samples, with_alpha(samples), with_alpha(samples).transpose(2, 0, 1):
        assert np.array_equal(as_frame(array, "bgr", bits).bgr(), RGB)
    assert np.array_equal(to_rgb(Image.fromarray(samples[..., 0]), bits)[..., 1], GREY)
    planes = samples[:18, :30, 0], samples[:9, :15, 1], samples[:9, :15, 2]
    assert np.array_equal(Frame.i420(*planes, bits=bits).arrays[2], RGB[:9, :15, 2])


def write_transparent(path, kind):
    """Black, of which the left half is transparent."""
    alpha = np.zeros((4, 6), np.uint8)
    alpha[:, 3:] = 255
    black = np.zeros((4, 6, 3), np.uint8)
    deep = np.dstack([black, alpha]).astype(np.uint16) * 257
    if kind in ("RGBA", "LA"):
        Image.fromarray(np.dstack([black, alpha])).convert(kind).save(path, lossless=True)
    elif kind in ("P", "L", "RGB"):
        keyed = Image.fromarray((alpha == 0).astype(np.uint8)).convert(kind)
        keyed.save(path, transparency=(1, 1, 1) if kind == "RGB" else 1)
    elif kind == "16-bit key":
        path.write_bytes(png(alpha == 0, png_chunk(b"tRNS", b"\0\1")))
    elif path.suffix == ".png":
        path.write_bytes(png(deep if kind == "16-bit" else deep[..., 2:]))
    else:
        path.write_bytes(tiff(deep, tags={338: [1 if kind == "premultiplied" else 2]}))


@pytest.mark.parametrize(
    ("suffix", "kind"),
    [(".png", kind) for kind in ("RGBA", "LA", "P", "L", "RGB", "16-bit", "16-bit grey", "16-bit key")]
    + [(".tif", kind) for kind in ("RGBA", "16-bit", "premultiplied")]
    + [(".webp", "RGBA"), (".jp2", "RGBA"), (".gif", "P")],
)
def test_transparency_is_seen_on_white(tmp_path, suffix, kind):
    path = tmp_path / f"ink{suffix}"
    write_transparent(path, kind)
    wanted = np.zeros((4, 6), np.uint8)
    wanted[:, :3] = 255
    assert_reads_as(path, wanted, bits=16)
    with Image.open(path) as image:
        assert np.array_equal(to_rgb(image, 16)[..., 0], wanted)


def test_half_transparent_pixels_are_blended(tmp_path):
    Image.new("RGBA", (2, 2), (0, 100, 255, 128)).save(tmp_path / "a.png")
    assert read_rgb(tmp_path / "a.png")[0, 0].tolist() == [127, 177, 255]


@pytest.mark.parametrize("suffix", [".jpg", ".png", ".bmp"])
def test_a_cut_file_opened_by_pillow_is_refused_by_name(tmp_path, suffix):
    path = save(tmp_path / f"cut{suffix}", PHOTO)
    path.write_bytes(path.read_bytes()[:2000])
    with Image.open(path) as image, pytest.raises(YolortError, match=rf"cut\{suffix}: .*truncated"):
        as_frame(image)


@pytest.mark.parametrize("orientation", STORED)
@pytest.mark.parametrize("suffix", [".jpg", ".mpo", ".png", ".tif", ".webp", ".avif", ".heic"])
def test_exif_turns_a_picture_once(tmp_path, suffix, orientation):
    assert_reads_as(save(tmp_path / f"a{suffix}", STORED[orientation](PHOTO), exif=exif(orientation)), PHOTO, 8)


@pytest.mark.parametrize(
    "encode",
    [
        lambda samples: png(samples, after=png_chunk(b"eXIf", exif(6)[6:])),
        lambda samples: tiff(samples, tags={274: [6]}),
        lambda samples: tiff(samples, deflate=True, tags={274: [6]}),
        lambda samples: tiff(samples, planar=True, tags={274: [6]}),
    ],
)
def test_exif_turns_a_deep_picture(tmp_path, encode):
    (path := tmp_path / "picture").write_bytes(encode(np.rot90(deepened(RGB, 12))))
    assert_reads_as(path, RGB, bits=12)


def test_exif_turns_a_grey_tiff_that_pillow_opened(tmp_path):
    with Image.open(save(tmp_path / "a.tif", STORED[6](GREY), exif=exif(6))) as image:
        assert np.array_equal(to_rgb(image)[..., 0], GREY)


@pytest.mark.parametrize("suffix", [".jpg", ".png", ".tif", ".webp", ".avif"])
def test_xmp_turns_nothing(tmp_path, suffix):
    (text := PngImagePlugin.PngInfo()).add_itxt("XML:com.adobe.xmp", XMP.decode())
    (other_tags := Image.Exif())[271] = "a maker"
    options = {".png": {"pnginfo": text}, ".tif": {"tiffinfo": {700: XMP}}}.get(
        suffix, {"xmp": XMP, "exif": other_tags}
    )
    assert_reads_as(path := save(tmp_path / f"a{suffix}", PHOTO, **options), PHOTO, 8)
    with Image.open(path) as image:
        assert image.getexif()[274] == 6
        assert np.array_equal(to_rgb(image), read_rgb(path))


def test_damaged_exif_leaves_the_picture(tmp_path):
    assert_reads_as(save(tmp_path / "a.jpg", PHOTO, exif=b"Exif\0\0not a TIFF header"), PHOTO, 8)


@pytest.mark.parametrize("suffix", [".heic", ".jp2", ".j2k", ".mpo"])
def test_phone_and_archive_formats_are_found_and_read_by_content(tmp_path, suffix):
    path = save(tmp_path / f"a{suffix}", PHOTO)
    assert images_in(tmp_path) == [path]
    assert_reads_as(path.rename(tmp_path / "misnamed.png"), PHOTO, 8)


def test_a_tiled_heic_is_read_whole_and_pillow_is_left_alone(tmp_path):
    path = save(tmp_path / "a.heic", PHOTO, tile_size=64)
    assert b"grid" in path.read_bytes()
    assert_reads_as(path, PHOTO, 8)
    assert "HEIF" not in Image.OPEN


@pytest.mark.parametrize("suffix", [".jpg", ".png", ".tif", ".heic", ".jp2", ".avif", ".webp", ".ppm"])
@pytest.mark.parametrize("share", [0.01, 0.5])
def test_a_cut_file_is_refused_by_name(tmp_path, suffix, share):
    whole = netpbm(deepened(PHOTO, 12)) if suffix == ".ppm" else save(tmp_path / f"a{suffix}", PHOTO).read_bytes()
    (path := tmp_path / f"cut{suffix}").write_bytes(whole[: int(len(whole) * share)])
    with pytest.raises(YolortError, match=rf"cut\{suffix}: not a readable image"):
        read_rgb(path)


@pytest.mark.parametrize("reader", [image_size, read_rgb])
def test_floating_point_pixels_are_refused(tmp_path, reader):
    with pytest.raises(YolortError, match=r"a\.tif: floating-point"):
        reader(save(tmp_path / "a.tif", GREY.astype(np.float32)))


@pytest.mark.parametrize("suffix", [".jpg", ".png", ".tif", ".bmp", ".gif"])
def test_only_our_own_pixel_limit_counts(tmp_path, monkeypatch, cli, tiny_plan, suffix):
    path = save(tmp_path / f"a{suffix}", PHOTO)
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 192 * 128 - 1)
    assert cli("detect", tiny_plan, path).code == 0  # with no warning, which would be an error here
    warnings.simplefilter("ignore", Image.DecompressionBombWarning)
    assert_reads_as(path, PHOTO, 8)
    monkeypatch.setattr("yolort.common.limits.IMAGE_PIXELS", 192 * 128 - 1)
    assert holds_image(path)
    with pytest.raises(YolortError, match="number of pixels is 24,576"):
        read_rgb(path)


def test_a_limit_that_the_host_program_gave_pillow_is_named(tmp_path, monkeypatch):
    path = save(tmp_path / "a.tif", PHOTO, compression="tiff_lzw")
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 1000)
    with pytest.raises(YolortError, match=r"a\.tif: has over the limit of 2,000 pixels"):
        read_rgb(path)


def test_what_is_not_a_still_picture(tmp_path):
    for suffix in (".gif", ".png", ".webp", ".avif"):
        save(tmp_path / f"moving{suffix}", PHOTO, save_all=True, append_images=[Image.fromarray(PHOTO[::-1])])
    (tmp_path / "text.jpg").write_text("not an image")
    (tmp_path / "empty.jpg").touch()
    (tmp_path / "folder.jpg").mkdir()
    os.mkfifo(tmp_path / "pipe.jpg")
    assert [path for path in [*tmp_path.iterdir(), tmp_path / "absent.jpg"] if holds_image(path)] == []


def test_a_picture_from_a_pipe():
    Image.fromarray(RGB).save(encoded := io.BytesIO(), "PNG")
    out, into = os.pipe()
    os.write(into, encoded.getvalue())
    os.close(into)
    assert np.array_equal(read_rgb(f"/dev/fd/{out}"), RGB)
    os.close(out)
