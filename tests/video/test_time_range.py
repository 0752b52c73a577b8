"""`fps`, `start` and `end` give the very frames, numbers and times of a whole decode."""

import av
import numpy as np
import pytest
from video.clips import difference, moving, read_clip, until_error, write_clip
from video.servers import files_in, serving

from yolort import YolortError
from yolort.video.reading.decode import Video
from yolort.video.reading.time_range import Selector, TimeRange


def encode(path, codec, options, times=None, **mux):
    with av.open(str(path), "w", container_options=mux) as container:
        video = container.add_stream(codec, 25, options, width=96, height=64)
        for index, pixels in enumerate(moving(90)):
            frame = av.VideoFrame.from_ndarray(pixels, "bgr24")
            frame.pts = times[index] if times else index
            container.mux(video.encode(frame))
        container.mux(video.encode())
    return path


X264 = {"x264-params": "keyint=10:scenecut=0:b-adapt=0"}
OPEN_GOP = {"x264-params": "keyint=10:scenecut=0:b-adapt=0:open-gop=1"}
CLIPS = {
    "plain.mp4": ("libx264", X264, {}),
    "open-gop.mp4": ("libx264", OPEN_GOP, {}),
    "uneven.mp4": ("libx264", X264, {"times": [k + 3 * (k // 7) for k in range(90)]}),
    "trimmed.mp4": ("libx264", X264, {"times": range(-4, 86)}),  # an edit list hides four frames
    "fragments.mp4": ("libx264", X264, {"movflags": "frag_keyframe+empty_moov"}),
    "open-gop.mkv": ("libx264", OPEN_GOP, {}),
    "broadcast.ts": ("mpeg2video", {"g": "10", "bf": "2"}, {}),
    "plain.avi": ("mpeg4", {"g": "10"}, {}),
    "no-times.h264": ("libx264", X264, {}),
}


def seen(results):
    return [(result.index, round(result.time, 6), result.frame.tobytes()) for result in results]


@pytest.mark.parametrize("name", CLIPS)
def test_a_time_range_equals_that_of_the_whole_and_skips_decoding(detector, tmp_path, monkeypatch, name):
    codec, options, more = CLIPS[name]
    clip = encode(tmp_path / name, codec, options, **more)
    whole, decoded, decode = seen(detector.stream(clip)), [], Video._decode
    monkeypatch.setattr(Video, "_decode", lambda video, packet: decoded.append(1) or decode(video, packet))
    for start, end in (0.1, 0.3), (1.96, 2.1), (2.0, 2.1), (2.5, 2.7), (3.2, None):
        decoded.clear()
        part = list(detector.stream(clip, start=start, end=end))
        assert seen(part) == [frame for frame in whole if start <= frame[1] < (end or 99)] != []
        assert {result.dropped for result in part} == {0}
        assert len(decoded) < len(part) + 25 or name == "no-times.h264"


def test_an_mp4_is_not_read_up_to_the_start(detector, tmp_path, monkeypatch):
    from yolort.video.reading.integrity import IntegrityCheck

    read, admits = [], IntegrityCheck.admits
    monkeypatch.setattr(IntegrityCheck, "admits", lambda integrity, packet: read.append(1) or admits(integrity, packet))
    results = detector.stream(encode(tmp_path / "a.mp4", "libx264", X264), start=3.4)
    assert [result.index for result in results] == [85, 86, 87, 88, 89]
    assert len(read) < 45


@pytest.mark.parametrize(("name", "mux"), [("a.mp4", {}), ("a.m3u8", {"hls_time": "0.4", "hls_list_size": "0"})])
def test_a_time_range_of_a_url(detector, tmp_path, name, mux):
    whole = seen(detector.stream(write_clip(tmp_path / name, moving(60), audio="aac", **mux)))
    with serving(files_in(tmp_path)) as host:
        assert seen(detector.stream(f"http://{host}/{name}", start=1.8, end=2.2)) == whole[45:55]


def test_fps_keeps_the_sources_numbers_and_times(detector, clip):
    for source in clip, moving(40):
        results = list(detector.stream(source, fps=5, start=0.4, end=1.2, frame_rate=25))
        assert [(result.index, result.dropped) for result in results] == [(10, 0), (15, 0), (20, 0), (25, 0)]
        assert [result.time for result in results] == pytest.approx([0.4, 0.6, 0.8, 1.0])


@pytest.mark.parametrize(("fps", "count"), [(30, 300), (60, 300), (10, 100), (7, 70), (0.5, 5)])
def test_fps_holds_where_times_are_rounded(fps, count):
    selector = Selector(TimeRange(fps))
    assert sum(selector.wants(round(k / 30, 3)) for k in range(300)) == count


def test_a_saved_time_range_starts_at_zero_with_its_own_sound(detector, tmp_path):
    clip = write_clip(tmp_path / "a.mp4", frames := moving(75), audio="aac")
    list(detector.stream(clip, start=2, end=2.8, fps=5, save=tmp_path / "out", conf=1))
    times, saved = read_clip(tmp_path / "out/a.mp4")
    assert times == pytest.approx([0, 0.2, 0.4, 0.6])
    assert np.argmin([difference(saved[0], frame) for frame in frames]) == 50
    with av.open(str(tmp_path / "out/a.mp4")) as container:
        sound = [float(packet.pts * packet.time_base) for packet in container.demux(audio=0) if packet.size]
    assert (sound[0], sound[-1]) == pytest.approx((0, 0.8), abs=0.15)


def test_a_start_past_the_end_is_an_error(detector, clip):
    for source in clip, moving(40):
        results, message = until_error(detector.stream(source, start=9, frame_rate=25))
        assert not results
        assert "last frame is at 1.56 s" in message


def test_a_cut_counts_only_inside_the_time_range(detector, clip, tmp_path):
    (cut := tmp_path / "cut.mp4").write_bytes(clip.read_bytes()[: clip.stat().st_size * 9 // 10])
    assert len(list(detector.stream(cut, end=0.4))) == 10
    assert "cut short" in until_error(detector.stream(cut, start=0.5))[1]


@pytest.mark.parametrize(
    "part", [{"fps": 0}, {"fps": float("nan")}, {"start": -1}, {"start": 2, "end": 2}, {"end": "1"}]
)
def test_bad_values(detector, clip, part):
    with pytest.raises(YolortError, match=f"^{list(part)[-1]} is"):
        detector.stream(clip, **part)
