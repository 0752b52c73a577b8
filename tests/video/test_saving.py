"""The images, videos and reports that `yolort detect` saves, also on a full disk or when it is killed."""

import contextlib
import os
import resource
import shutil
import signal
import subprocess
import sys
from types import SimpleNamespace

import av
import numpy as np
import pytest
from PIL import Image
from video.clips import difference, files_in, lines, moving, read_clip, wait_for, write_clip

from yolort.drawing.boxes import draw
from yolort.images import read_rgb


def sound_of(path):
    with av.open(str(path)) as container:
        packets = [packet for packet in container.demux(audio=0) if packet.size]
        return [(float(packet.pts * packet.time_base), bytes(packet)) for packet in packets]


def test_saved_images_are_upright_and_have_their_boxes(detect, detector, tmp_path):
    rgb, exif = moving(1, (192, 128))[0], Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(np.rot90(rgb)).save(tmp_path / "turned.png", exif=exif)
    Image.fromarray(rgb).convert("RGBA").save(tmp_path / "alpha.png")
    Image.fromarray(rgb[..., 1]).save(tmp_path / "grey.png")
    Image.fromarray(rgb[..., 1].astype(np.uint16) * 257).save(tmp_path / "deep.png")
    assert detect("turned.png", "alpha.png", "grey.png", "deep.png", "--save", "out", "--max-det", 3).code == 0
    grey = rgb[..., [1, 1, 1]]
    for name, bgr in ("turned", rgb[..., ::-1]), ("alpha", rgb[..., ::-1]), ("grey", grey), ("deep", grey):
        saved, found = read_rgb(tmp_path / f"out/{name}.png")[..., ::-1], detector(bgr, max_det=3)
        assert np.array_equal(saved, draw(bgr, found))
        assert not np.array_equal(saved, bgr)


def test_draw_outlines_the_box_and_leaves_the_rest():
    from yolort import Detections

    blank = np.zeros((100, 200, 3), np.uint8)
    boxes = np.array([[50, 40, 150, 90], [200, 100, 200, 100]], np.float32)
    found = Detections(boxes, np.array([0.9, 0.5]), np.array([0, 1]), ["chat [b]", "猫"])
    marked = draw(blank, found[0]).any(2)
    assert marked[[40, 89], 50:150].all()
    assert marked[40:90, [50, 149]].all()
    assert marked[30:40, 50:70].any()
    assert not any(part.any() for part in (marked[45:85, 55:145], marked[90:], blank))
    assert draw(blank, found).shape == blank.shape


@pytest.mark.slow
def test_saving_overwrites_nothing(detect, photos, clip, tmp_path):
    shutil.copy(clip, "clip.mp4")
    shutil.copy(clip, "clip.mov")
    assert detect("clip.mp4", "clip.mov", "photos/a.png", "photos/inner/a.png", "--save", ".").code == 0
    assert (tmp_path / "clip.mp4").read_bytes() == clip.read_bytes()
    assert {"clip-2.mp4", "clip-3.mp4", "a.png", "a-2.png"} < set(files_in(tmp_path))


@pytest.mark.parametrize("source", ["photos", "photos/**/*.png"])
def test_saved_files_are_not_read_as_input(detect, photos, source):
    for _ in range(2):
        assert len(lines(detect(source, "--save", "photos/out", "--json", "-").out)) == 3
    assert {"a.png", "a-2.png", "inner/a.png"} < set(files_in(photos / "out"))


def test_a_saved_video_has_the_boxes_the_timing_and_the_same_sound(detect, detector, clip, tmp_path):
    assert detect(clip, "--save", "out", "--max-det", 2).code == 0
    times, frames = read_clip(saved := tmp_path / "out/clip.mp4")
    assert times == pytest.approx(read_clip(clip)[0])
    for frame, result in zip(frames, detector.stream(clip, max_det=2), strict=True):
        assert difference(frame, draw(result.frame, result.detections)) < min(10, difference(frame, result.frame))
    assert sound_of(saved) == sound_of(clip)
    with av.open(str(saved)) as container:
        video = container.streams.video[0]
        assert (video.codec_context.name, video.pix_fmt, video.average_rate) == ("h264", "yuv420p", 25)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "audio"), [("a.avi", "pcm_mulaw"), ("a.mkv", "pcm_s16le"), ("a.ts", "aac"), ("a.mkv", "mp3")]
)
def test_sound_from_other_containers(detect, tmp_path, name, audio):
    assert detect(write_clip(tmp_path / name, moving(50), audio=audio), "--save", "out").code == 0
    with av.open(str(tmp_path / "out/a.mp4")) as container:
        frames = list(container.decode(audio=0))
    samples = np.concatenate([frame.to_ndarray()[0] for frame in frames])
    assert frames[0].time == pytest.approx(0, abs=0.1)
    assert len(samples) / 16000 == pytest.approx(2, abs=0.2)
    assert np.abs(np.fft.rfft(samples[8000:24000])).argmax() == 440


def test_uneven_times_an_odd_size_and_a_rotation(detect, tmp_path):
    times = [0, 0.04, 0.05, 0.5, 3, 3.033]
    write_clip(tmp_path / "a.mp4", frames := moving(6, (95, 63)), pix_fmt="yuv444p", times=times, turn=(90,))
    assert detect("a.mp4", "--save", "out", "--conf", 1).code == 0
    saved_times, saved = read_clip(tmp_path / "out/a.mp4")
    assert saved_times == pytest.approx(times)
    assert saved[0].shape == (96, 64, 3)
    assert difference(saved[0][:95, :63], np.rot90(frames[0])) < 8


def test_the_writer_fits_frames_of_another_size_and_keeps_colours(tmp_path):
    from yolort.video.writing.writer import VideoWriter

    with VideoWriter(tmp_path / "a.mp4") as writer:
        writer.write(np.full((64, 128, 3), (200, 50, 30), np.uint8), 0)
        writer.write(np.full((32, 32, 3), (30, 50, 200), np.uint8), 0)
    first, second = read_clip(tmp_path / "a.mp4")[1]
    assert first[32, 64].tolist() == pytest.approx([200, 50, 30], abs=5)
    assert second[32, [10, 64]].ravel().tolist() == pytest.approx([0, 0, 0, 30, 50, 200], abs=5)


def test_ctrl_c_between_encoding_and_storing_loses_no_frame(tmp_path):
    from yolort.video.writing.writer import VideoWriter

    frames, before = moving(80), signal.signal(signal.SIGINT, signal.default_int_handler)

    def interrupt_then_store(packet):
        signal.raise_signal(signal.SIGINT)
        container.mux(packet)

    with VideoWriter(tmp_path / "a.mp4") as writer:
        for index, frame in enumerate(frames[:-1]):
            writer.write(frame, index / 25)
        container, writer._container = writer._container, SimpleNamespace(mux=interrupt_then_store)
        try:
            with pytest.raises(KeyboardInterrupt):
                writer.write(frames[-1], 79 / 25)
        finally:
            writer._container = container
            signal.signal(signal.SIGINT, before)
    assert read_clip(tmp_path / "a.mp4")[0] == pytest.approx(np.arange(80) / 25)


@contextlib.contextmanager
def disk_full_at(size):
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (size, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


@pytest.mark.parametrize("name", ["a.jpg", "a.bmp", "a.tif", "a.png"])
def test_a_picture_on_a_full_disk_is_an_error_and_no_file(detect, tmp_path, name):
    Image.fromarray(moving(1, (320, 240))[0]).save(name)
    with disk_full_at(4096):
        outcome = detect(name, "--save", "out")
    assert (outcome.code, f"out/{name}: cannot write it" in outcome.err, "saved" in outcome.err) == (1, True, False)
    assert files_in(tmp_path) == [name]


@pytest.mark.parametrize("option", ["--json", "--csv"])
def test_a_report_on_a_full_disk_has_whole_rows(detect, clip, tmp_path, option):
    arguments = clip, "--max-det", 2, "--end", 1, option
    assert detect(*arguments, "whole").code == 0
    whole = (tmp_path / "whole").read_bytes()
    with disk_full_at(whole.index(b"\n", len(whole) // 2) - 5):
        outcome = detect(*arguments, "cut")
    assert (outcome.code, "cut: cannot write it" in outcome.err) == (1, True)
    rows = (tmp_path / "cut").read_bytes().splitlines(keepends=True)
    assert len(rows) > 5
    assert rows == whole.splitlines(keepends=True)[: len(rows)]


@pytest.mark.slow
def test_a_video_on_a_full_disk_plays_as_far_as_it_fits(detect, tmp_path):
    write_clip(tmp_path / "a.mp4", moving(100), audio="aac")
    arguments = "a.mp4", "--threads", 1, "--save"
    assert detect(*arguments, "whole").code == 0
    size, whole = (tmp_path / "whole/a.mp4").stat().st_size, read_clip(tmp_path / "whole/a.mp4")[1]
    for room, least in (size // 2, 25), (size - 200, 75):  # the second fills up within the index
        with disk_full_at(room):
            outcome = detect(*arguments, room)
        assert (outcome.code, "a.mp4: cannot write it" in outcome.err) == (1, True)
        frames = read_clip(tmp_path / f"{room}/a.mp4")[1]
        assert len(frames) >= least
        assert np.array_equal(frames, whole[: len(frames)])
    for room in 100, 2000:
        with disk_full_at(room):
            assert detect(*arguments, room).code == 1
        assert not files_in(tmp_path / str(room))


def test_a_video_grows_though_its_sound_has_stopped(detector, tmp_path):
    from yolort.video.reading.sound import Sound
    from yolort.video.reading.sources import Source
    from yolort.video.writing.writer import VideoWriter

    with av.open(str(write_clip(tmp_path / "a.mp4", moving(2), audio="aac"))) as container:
        source = Source("file", "a.mp4", None, sound=Sound(container.streams.audio[0], live=False))
    with VideoWriter(tmp_path / "out.mp4", source) as writer:
        for index, frame in enumerate(moving(75)):
            writer.write(frame, index / 25)
        assert len(read_clip(tmp_path / "out.mp4")[0]) >= 50


@pytest.mark.slow
def test_a_truncated_video_is_saved_as_far_as_it_goes(detect, clip, tmp_path):
    (tmp_path / "cut.mp4").write_bytes(clip.read_bytes()[: clip.stat().st_size * 3 // 4])
    outcome = detect("cut.mp4", "--save", "out", "--json", "-")
    assert (outcome.code, "cut short" in outcome.err) == (1, True)
    assert 10 < len(read_clip(tmp_path / "out/cut.mp4")[0]) == len(lines(outcome.out))


@pytest.mark.slow
@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM, signal.SIGHUP, signal.SIGKILL])
def test_a_signal_leaves_playable_output(tiny_plan, tmp_path, number):
    """The video comes through a pipe that stays open, so the command cannot finish first."""
    body = write_clip(tmp_path / "whole.ts", moving(300), audio="aac").read_bytes()
    os.mkfifo(tmp_path / "a.ts")
    command = [sys.executable, "-m", "yolort", "detect", tiny_plan, tmp_path / "a.ts", "--save", tmp_path]
    out = tmp_path / "out.jsonl"
    ignored = signal.SIGINT, signal.SIGHUP  # by a background job, and under nohup
    with subprocess.Popen(
        [*command, "--json", out],
        stderr=subprocess.PIPE,
        text=True,
        preexec_fn=lambda: [signal.signal(each, signal.SIG_DFL) for each in ignored],
    ) as process:
        try:
            with (tmp_path / "a.ts").open("wb") as pipe:
                pipe.write(body)
                wait_for(lambda: out.exists() and out.read_text().count("\n") > 50, 60)
                process.send_signal(number)
                errors = process.communicate(timeout=30)[1]
        finally:
            process.kill()
    killed = number == signal.SIGKILL
    assert (process.returncode, "Traceback" in errors) == (-number if killed else 130, False)
    assert len(read_clip(tmp_path / "a.mp4")[0]) == pytest.approx(len(lines(out.read_text())), abs=25 if killed else 1)
    assert sound_of(tmp_path / "a.mp4")
