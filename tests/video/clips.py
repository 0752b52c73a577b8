"""Small videos made for a test, and watching a stream's threads."""

import json
import threading
import time
from fractions import Fraction

import numpy as np
import pytest
from PIL import Image

from yolort import YolortError
from yolort.images import builtin_images, read_rgb


def moving(count, size=(96, 64)):
    """BGR frames of a photo that slides sideways, so that no two are alike."""
    photo = np.asarray(Image.fromarray(read_rgb(builtin_images()[0])).resize(size))[..., ::-1]
    return [np.roll(photo, index, axis=1) for index in range(count)]


def write_clip(
    path,
    frames,
    *,
    codec="libx264",
    pix_fmt="yuv420p",
    times=None,
    audio=None,
    tags=None,
    turn=None,
    aspect=None,
    **mux,
):
    """25 frames a second unless `times` are given. `tags` are FFmpeg's colour space and range; `audio` is a codec."""
    import av

    with av.open(f"file:{path}", "w", container_options=mux) as container:
        video = container.add_stream(codec, 25, {"crf": "10", "g": "10"} if "264" in codec else {})
        (video.height, video.width), video.pix_fmt = frames[0].shape[:2], pix_fmt
        tick = video.codec_context.time_base = Fraction(1, 1000 if times else 25)
        colour = {}
        if tags:
            video.codec_context.colorspace, video.codec_context.color_range = tags
            colour = {"dst_colorspace": {1: "itu709", 6: "itu601", 9: "bt2020"}[tags[0]], "dst_color_range": tags[1]}
        if aspect:
            video.codec_context.sample_aspect_ratio = aspect
        if turn:
            video.set_display_rotation(*turn)
        sound = audio and container.add_stream(audio, 16000, layout="mono")
        for index, pixels in enumerate(frames):
            frame = av.VideoFrame.from_ndarray(pixels, "bgr24").reformat(format=pix_fmt, **colour)
            frame.pts, frame.time_base = round(times[index] / tick) if times else index, tick
            container.mux(video.encode(frame))
            if sound:
                tone = 8000 * np.sin((640 * index + np.arange(640)) * 2 * np.pi * 440 / 16000)
                samples = av.AudioFrame.from_ndarray(tone.astype(np.int16)[None], "s16", "mono")
                samples.rate, samples.pts, samples.time_base = 16000, 640 * index, Fraction(1, 16000)
                container.mux(sound.encode(samples))
        for stream in container.streams:
            container.mux(stream.encode())
    return path


def read_clip(path):
    """The times and the BGR frames, by PyAV alone."""
    import av

    with av.open(f"file:{path}") as container:
        frames = list(container.decode(video=0))
        return [frame.time for frame in frames], [frame.to_ndarray(format="bgr24") for frame in frames]


def until_error(stream):
    """A stream's results, and the message of the error that follows them."""
    results = []
    with pytest.raises(YolortError) as caught:
        results.extend(stream)
    return results, str(caught.value)


def difference(a, b):
    assert a.shape == b.shape
    return np.abs(a.astype(int) - b).mean()


def stream_threads():
    return [thread for thread in threading.enumerate() if thread.name.startswith("yolort-stream")]


def wait_for(condition, seconds=20):
    deadline = time.monotonic() + seconds
    while not condition():
        assert time.monotonic() < deadline, "it did not happen in time"
        time.sleep(0.01)


def lines(text):
    return [json.loads(line) for line in text.splitlines()]


def files_in(folder):
    return sorted(str(path.relative_to(folder)) for path in folder.rglob("*") if path.is_file())
