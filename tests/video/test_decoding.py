"""What comes out of a file: its pixels, its times, and the error when it is broken."""

import io
import re
from concurrent.futures import ThreadPoolExecutor
from fractions import Fraction
from types import SimpleNamespace

import av
import numpy as np
import pytest
from PIL import Image
from video.clips import difference, moving, read_clip, until_error, write_clip

from yolort import Detector
from yolort.common.extras import install_command
from yolort.images import read_rgb
from yolort.video.reading import nvdec
from yolort.video.reading.decode import Video
from yolort.video.reading.sources import Source
from yolort.video.reading.time_range import TimeRange
from yolort.video.reading.timeline import Timeline

BARS = np.repeat(np.array([[(30, 30, 220), (30, 220, 30), (220, 30, 30), (240, 240, 240)]] * 32, np.uint8), 32, 1)


@pytest.mark.parametrize("tags", [None, (6, 1), (6, 2), (1, 1), (1, 2), (9, 1)])
@pytest.mark.parametrize("pix_fmt", ["yuv420p", "yuv420p10le", "yuv422p", "yuv444p"])
def test_colour_matrix_and_range(detector, tmp_path, pix_fmt, tags):
    (result,) = detector.stream(write_clip(tmp_path / "bars.mp4", [BARS], pix_fmt=pix_fmt, tags=tags))
    assert np.abs(result.frame[16, 16::32].astype(int) - BARS[16, 16::32]).max() <= 4
    assert result.pixels.layout == ("i420" if "420" in pix_fmt else "bgr")


def as_hdr(bgr, transfer):
    """SDR pixels as BT.2100 RGB signals from 0 to 1, with white at the 203 cd/m2 of BT.2408."""
    to_bt2020 = np.array([[0.6274, 0.3293, 0.0433], [0.0691, 0.9195, 0.0114], [0.0164, 0.0880, 0.8956]])
    light = 203 * (bgr[..., ::-1] / 255) ** 2.4 @ to_bt2020.T + 1e-9
    if transfer == "pq":
        power = (light / 10_000) ** 0.1593018
        return ((0.8359375 + 18.8515625 * power) / (1 + 18.6875 * power)) ** 78.84375
    luminance = light @ [[0.2627], [0.6780], [0.0593]] / 1000
    scene = light / 1000 * luminance ** (-1 / 6)
    logarithmic = 0.1788328 * np.log(np.maximum(12 * scene - 0.2846689, 1e-9)) + 0.5599107
    return np.where(scene <= 1 / 12, np.sqrt(3 * scene), logarithmic)


@pytest.mark.slow
@pytest.mark.parametrize("transfer", ["pq", "hlg"])
def test_hdr_is_mapped_to_sdr(detector, tmp_path, transfer):
    photos = moving(2, (640, 480))
    with av.open(str(tmp_path / "a.mp4"), "w") as container:
        video = container.add_stream("libx264", 25, {"qp": "0"}, width=640, height=480, pix_fmt="yuv420p10le")
        video.set_display_rotation(90)
        tags = video.codec_context
        tags.colorspace = tags.color_primaries = 9  # BT.2020
        tags.color_trc = {"pq": 16, "hlg": 18}[transfer]
        for photo in photos:
            frame = av.VideoFrame.from_ndarray((65535 * as_hdr(photo, transfer)).astype(np.uint16), "rgb48le")
            container.mux(video.encode(frame.reformat(format="yuv420p10le", dst_colorspace="bt2020")))
        container.mux(video.encode())
    assert difference(read_clip(tmp_path / "a.mp4")[1][0], photos[0]) > 10
    for result, photo in zip(detector.stream(tmp_path / "a.mp4"), photos, strict=True):
        assert difference(result.frame, np.rot90(photo)) < 3


@pytest.mark.parametrize(
    ("name", "codec", "pix_fmt"),
    [
        ("a.mp4", "libx264rgb", "rgb24"),
        ("a.avi", "mjpeg", "yuvj420p"),
        ("a.avi", "libx264", "yuv420p"),
        ("a.nut", "rawvideo", "nv12"),
        ("a.webm", "libvpx-vp9", "yuv420p"),
        ("a.flv", "libx264", "yuv420p"),
        ("a.h264", "libx264", "yuv420p"),
        ("a.ts", "libx264", "yuv420p"),
        ("a.gif", "gif", "rgb8"),
    ],
)
def test_formats(detector, tmp_path, name, codec, pix_fmt):
    path = write_clip(tmp_path / name, moving(30), codec=codec, pix_fmt=pix_fmt)
    results = list(detector.stream(path))
    assert [result.time for result in results] == pytest.approx(np.arange(30) / 25, abs=0.002)
    assert max(difference(a.frame, b) for a, b in zip(results, read_clip(path)[1], strict=True)) < 2


@pytest.mark.parametrize("mirrored", [False, True])
@pytest.mark.parametrize("degrees", [0, 90, 180, -90])
@pytest.mark.parametrize("size", [(96, 64), (95, 63)])
def test_rotation(detector, tmp_path, size, degrees, mirrored):
    encoding = {"codec": "libvpx-vp9"} if size[0] % 2 else {}
    (plain,) = detector.stream(write_clip(tmp_path / "plain.mp4", moving(1, size), **encoding))
    (turned,) = detector.stream(write_clip(tmp_path / "a.mp4", moving(1, size), turn=(degrees, mirrored), **encoding))
    wanted = np.rot90(plain.frame, degrees // 90)[:, :: -1 if mirrored else 1]
    assert np.array_equal(turned.frame, wanted)
    assert turned.detections.to_json() == detector(wanted).to_json() != []


@pytest.mark.parametrize("degrees", [0, 90])
@pytest.mark.parametrize("pix_fmt", ["yuv420p", "yuvj420p", "yuv420p10le", "yuv444p"])
@pytest.mark.parametrize(("stored", "aspect"), [(64, Fraction(2)), (192, Fraction(2, 3))])
def test_pixels_that_are_not_square(detector, tmp_path, stored, aspect, pix_fmt, degrees):
    squeezed = np.array(Image.fromarray(BARS).resize((stored, 32), Image.Resampling.NEAREST))
    tags = (1, 2 if "j" in pix_fmt else 1)
    path = write_clip(tmp_path / "a.mp4", [squeezed], pix_fmt=pix_fmt, aspect=aspect, turn=(degrees,), tags=tags)
    (result,) = detector.stream(path)
    frame = np.rot90(result.frame, -degrees // 90)
    assert frame.shape == BARS.shape
    assert np.abs(frame[16, 16::32].astype(int) - BARS[16, 16::32]).max() <= 4
    assert result.detections.to_json() == detector(result.frame).to_json()


def test_the_shape_of_the_pixels_changes_where_two_recordings_are_joined(detector, tmp_path):
    parts = [write_clip(tmp_path / "part.ts", moving(35), aspect=Fraction(k)).read_bytes() for k in (1, 2)]
    (path := tmp_path / "joined.ts").write_bytes(b"".join(parts))
    widths = [result.pixels.size[0] for result in detector.stream(path)]
    assert (widths[:30], widths[40:]) == ([96] * 30, [192] * 30)


@pytest.mark.parametrize("name", ["a.mp4", "a.ts", "a.mkv"])
def test_a_video_over_the_pixel_limit(detector, tmp_path, monkeypatch, name):
    path = write_clip(tmp_path / name, moving(3))
    monkeypatch.setattr("yolort.common.limits.IMAGE_PIXELS", 6000)
    results, message = until_error(detector.stream(path))
    assert not results
    assert f"{name}: a frame's number of pixels is 6,144, over the limit of 6,000" in message


@pytest.mark.parametrize("name", ["photo", "photo.mp4", "photo.dat", "photo.gif"])
@pytest.mark.parametrize("kind", ["JPEG", "MPO", "AVIF", "PNG"])
def test_a_still_picture_is_read_as_one_whatever_its_name(detector, tmp_path, kind, name):
    first, second = map(Image.fromarray, moving(2))
    first.save(tmp_path / name, kind, **({"save_all": True, "append_images": [second]} if kind == "MPO" else {}))
    for source in tmp_path / name, tmp_path:
        (result,) = detector.stream(source)
        assert np.array_equal(result.frame[..., ::-1], read_rgb(tmp_path / name))


def test_a_damaged_avif_is_not_tried_as_a_video(detector, tmp_path):
    Image.fromarray(moving(1)[0]).save(file := io.BytesIO(), "AVIF")
    (tmp_path / "photo").write_bytes(file.getvalue()[:200])
    assert "not a readable image" in until_error(detector.stream(tmp_path / "photo"))[1]


def test_jpegs_back_to_back_are_a_video(detector, tmp_path):
    path = write_clip(tmp_path / "a.mjpeg", moving(7), codec="mjpeg", pix_fmt="yuvj420p")
    assert len(list(detector.stream(path))) == 7
    assert len(list(detector.stream(path.rename(tmp_path / "recording")))) == 7


@pytest.mark.parametrize(("threads", "videos", "each"), [(1, 1, 1), (3, 1, 3), (4, 2, 2), (1, 2, 1)])
def test_decoders_share_the_detectors_threads(tiny_plan, clip, monkeypatch, threads, videos, each):
    counts, close = [], Video.close
    monkeypatch.setattr(Video, "close", lambda video: counts.append(video._video.thread_count) or close(video))
    with Detector(tiny_plan, threads=threads) as detector:
        list(detector.stream([clip] * videos))
    assert counts == [each] * videos


def test_variable_frame_rate(detector, tmp_path):
    times = [5, 5.04, 5.05, 5.5, 8, 8.033]
    results = detector.stream(write_clip(tmp_path / "a.mkv", moving(6), times=times))
    assert [result.time for result in results] == pytest.approx(np.array(times) - 5)


def test_resolution_changes_where_two_recordings_are_joined(detector, tmp_path):
    parts = [write_clip(tmp_path / "part.ts", moving(35, size)).read_bytes() for size in ((96, 64), (160, 128))]
    (path := tmp_path / "joined.ts").write_bytes(b"".join(parts))
    results = list(detector.stream(path))
    assert [result.frame.shape[:2] for result in results] == [(64, 96)] * 35 + [(128, 160)] * 35
    assert [result.time for result in results] == pytest.approx(np.arange(70) / 25)
    assert results[-1].detections.to_json() == detector(results[-1].frame).to_json() != []


@pytest.mark.parametrize("name", ["a.mp4", "a.mkv", "a.avi", "a.flv"])
def test_a_truncated_file_gives_its_frames_and_then_says_where(detector, tmp_path, name):
    path = write_clip(tmp_path / name, moving(60), **({"movflags": "faststart"} if name == "a.mp4" else {}))
    path.write_bytes(path.read_bytes()[: path.stat().st_size * 6 // 10])
    with av.open(str(path)) as container:
        whole = sum(packet.size > 0 and not packet.is_corrupt for packet in container.demux())
    results, message = until_error(detector.stream(path))
    assert 20 < len(results) == whole < 60
    assert f"{name}: is cut short after frame {whole - 1} (" in message


def test_a_file_cut_between_two_frames(detector, clip, tmp_path):
    with av.open(str(clip)) as container:
        end = list(container.demux(video=0))[20].pos
    (path := tmp_path / "cut.mp4").write_bytes(clip.read_bytes()[:end])
    results, message = until_error(detector.stream(path))
    assert len(results) == 20
    assert "cut short after frame 19" in message


def test_a_corrupt_file_gives_the_frames_on_both_sides(detector, clip, tmp_path):
    with av.open(str(clip)) as container:
        packet = list(container.demux(video=0))[20]
    content = bytearray(clip.read_bytes())
    content[packet.pos : packet.pos + packet.size] = b"\xff" * packet.size
    (path := tmp_path / "corrupt.mp4").write_bytes(content)
    results, message = until_error(detector.stream(path))
    assert results[-1].time == pytest.approx(39 / 25)
    assert 16 <= int(re.search(r"corrupt.mp4: is damaged after frame (\d+)", message)[1]) <= 21


def test_a_clip_trimmed_by_an_edit_list_is_not_damaged(detector, tmp_path):
    path = write_clip(tmp_path / "a.mp4", moving(30), times=[(index - 15) / 25 for index in range(30)])
    assert len(list(detector.stream(path))) == 15


def test_sound_that_outlasts_the_picture_is_not_damage(detector, tmp_path):
    path = write_clip(tmp_path / "a.mkv", moving(50), times=[index / 100 for index in range(50)], audio="aac")
    assert len(list(detector.stream(path))) == 50


@pytest.mark.parametrize(
    ("name", "content"), [("a.mp4", b""), ("a.mp4", b"<html>moved</html>"), ("notes.txt", b"some words\n" * 500)]
)
def test_a_file_that_is_not_a_video(detector, tmp_path, name, content):
    (tmp_path / name).write_bytes(content)
    results, message = until_error(detector.stream(tmp_path / name))
    assert not results
    assert message.startswith(f"{tmp_path / name}: ")


@pytest.mark.parametrize("name", ["concat:a.mp4", "pipe:0", "12:30 %03d [a].mp4", "0", "straße 街.mp4"])
def test_a_name_is_only_a_name(detector, clip, tmp_path, monkeypatch, name):
    monkeypatch.chdir(tmp_path)
    (tmp_path / name).write_bytes(clip.read_bytes())
    assert [result.source for result in detector.stream(name)] == [name] * 40


def test_without_libnvcuvid_the_cpu_decodes_on_all_threads_and_says_so_once(clip, monkeypatch, caplog):
    def missing(name):
        raise OSError(name)

    def decode(_):
        video = Video(Source("file", "clip", clip), {"file": str(clip)}, gpu=0, threads=5)
        return sum(map(bool, video.frames(Timeline(), False, TimeRange()))), video._video.thread_count

    monkeypatch.setattr(nvdec, "_make_current", lambda gpu: None)
    monkeypatch.setattr(nvdec, "hwdevices_available", lambda: ["cuda"])
    monkeypatch.setattr(nvdec, "ctypes", SimpleNamespace(CDLL=missing))
    nvdec.reaches.cache_clear()
    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(decode, range(3))) == [(40, 5)] * 3
    nvdec.reaches.cache_clear()
    assert caplog.text.count("libnvcuvid is missing") == 1


def test_a_video_that_nvdec_refuses_is_decoded_on_all_threads_and_says_so_once(tmp_path, monkeypatch, caplog):
    """NVDEC has no FFV1 decoder, which PyAV finds out without a GPU."""
    monkeypatch.setattr(nvdec, "accelerator", nvdec._settings)
    path = write_clip(tmp_path / "a.mkv", moving(5), codec="ffv1")
    video = Video(Source("file", "a.mkv", path), {"file": str(path)}, gpu=0, threads=5)
    assert sum(map(bool, video.frames(Timeline(), False, TimeRange()))) == 5
    assert video._video.thread_count == 5
    assert caplog.text.count("a.mkv: NVDEC refused this ffv1 video, so the CPU decodes it") == 1


@pytest.mark.parametrize(("accepted", "threads"), [(False, 5), (True, nvdec.THREADS)])
def test_nvdec_is_judged_by_the_frames_that_come_out(clip, monkeypatch, accepted, threads):
    """The stream's decoder claims acceleration, as it does once a GPU is there. The trial runs on the CPU."""
    video = Video(Source("file", "clip", clip), {"file": str(clip)}, gpu=None, threads=5)
    decoder = video._video.codec_context
    on_gpu = SimpleNamespace(format=SimpleNamespace(name="cuda"))
    trial = SimpleNamespace(decode=lambda packet: [on_gpu]) if accepted else nvdec.trial_decoder(decoder, None)
    monkeypatch.setattr(nvdec, "trial_decoder", lambda *_: trial)
    video._hwaccel = nvdec._settings(0)
    video._video = SimpleNamespace(index=video._video.index, codec_context=SimpleNamespace(is_hwaccel=True))
    assert video._thread_count() == threads
    assert not decoder.is_open, "the stream's decoder can still be given its threads"


def test_without_a_driver_nvdec_is_passed_over_and_says_so(caplog):
    from yolort.core.driver import cuda_version

    if cuda_version():
        pytest.skip("there is an NVIDIA driver")
    caplog.set_level("INFO", "yolort")
    nvdec.reaches.cache_clear()
    assert not nvdec.reaches(0)
    assert "decoding on the CPU" in caplog.text


@pytest.mark.parametrize("version", ["18.1.0", "19.1.0"])
def test_a_pyav_that_does_not_work_is_named(detector, clip, monkeypatch, version):
    monkeypatch.setattr(av, "__version__", version)
    assert f"this is {version}. Run: {install_command('video')}" in until_error(detector.stream(clip))[1]
