"""Order, batches, bounds and stopping."""

import asyncio
import itertools
import json
import pickle
import subprocess
import sys
import threading
import time
from collections import defaultdict

import av
import numpy as np
import pytest
from PIL import Image
from video.clips import moving, stream_threads, until_error, wait_for, write_clip
from video.servers import files_in, serving

import yolort
from yolort import Detector, Frame, YolortError
from yolort.video.pipeline.scheduler import Scheduler
from yolort.video.pipeline.stream import Stream
from yolort.video.reading.options import ReadOptions
from yolort.video.reading.sources import find_sources


@pytest.mark.slow
@pytest.mark.parametrize(("name", "length"), [("car-detection.mp4", 377), ("one-by-one-person-detection.mp4", 1394)])
def test_every_frame_once_with_the_boxes_of_single_calls(fastest_plan, data, name, length):
    boxes = 0
    with Detector(fastest_plan) as detector, av.open(str(data / "videos" / name)) as container:
        pairs = zip(detector.stream(data / "videos" / name), container.decode(video=0), strict=True)
        for index, (result, decoded) in enumerate(pairs):
            assert (result.index, result.time, result.dropped) == (index, pytest.approx(decoded.time), 0)
            assert np.array_equal(result.pixels.arrays[0], decoded.to_ndarray()[: decoded.height])
            if length < 1000 or index % 5 == 0:
                assert result.detections.to_json() == detector(result.frame).to_json()
                boxes += len(result.detections)
    assert index == length - 1
    assert boxes > 100


def test_sources_of_every_kind_keep_their_order(detector, clip, tmp_path):
    for index, frame in enumerate(moving(3)):
        Image.fromarray(frame).save(tmp_path / f"{index}.png")
    indices = defaultdict(list)
    for result in detector.stream([clip, tmp_path, iter(moving(25, (50, 70))), moving(7)], conf=0.1):
        indices[result.source].append(result.index)
        assert result.detections.to_json() == detector(result.frame, conf=0.1).to_json()
    stills = {str(tmp_path / f"{index}.png"): [0] for index in range(3)}
    assert indices == {str(clip): [*range(40)], "frames": [*range(25)], "frames #2": [*range(7)], **stills}
    assert [name for name in indices if name in stills] == list(stills)


def test_frames_in_a_list_an_array_or_alone(detector):
    frames = moving(3)
    wanted = [found.to_json() for found in detector(frames)]
    for source, options in (frames, {}), (np.stack(frames), {}), (np.stack(frames)[..., ::-1], {"color": "rgb"}):
        assert [result.detections.to_json() for result in detector.stream(source, **options)] == wanted
    assert [result.detections.to_json() for result in detector.stream(frames[0])] == wanted[:1]
    assert list(detector.stream([])) == []


def test_bits_reach_calls_streams_and_the_command(cli, tiny_plan, detector, tmp_path):
    grey = moving(1)[0][..., 1]
    deep = grey.astype(np.uint16) * 16
    Image.fromarray(deep).save(tmp_path / "a.png")
    wanted = detector(grey).to_json()
    assert detector(deep, bits=12).to_json() == wanted != []
    with serving(files_in(tmp_path)) as host, Detector(tiny_plan, conf=0.05, bits=12) as twelve:
        assert twelve(tmp_path / "a.png").to_json() == wanted
        for source in [deep], tmp_path / "a.png", f"http://{host}/a.png":
            assert [result.detections.to_json() for result in twelve.stream(source)] == [wanted]
            assert "--bits" in until_error(detector.stream(source))[1]
    outcome = cli("detect", tiny_plan, tmp_path / "a.png", "--conf", 0.05, "--bits", 12, "--json", "-")
    assert json.loads(outcome.out)["detections"] == wanted


def test_a_later_frame_never_changes_the_depth(detector):
    bright = moving(1)[0].astype(np.uint16) * 257
    dark = bright // 16
    _, second = detector.stream([bright, dark])
    assert np.array_equal(second.frame, dark >> 8)


def test_sources_share_batches(tiny_files, tmp_path, monkeypatch):
    """The cpu backend takes frames one by one, so this gives its engine the batch that a GPU plan has."""
    yolort.build(tmp_path / "a.plan", tiny_files[0], backend="cpu", precision="fp32", batch=4)
    with Detector(tmp_path / "a.plan", conf=0.05) as detector:
        batches, detect = [], detector.detect

        def slowly(frames, *rest):
            batches.append([frame.size for frame in frames])
            time.sleep(0.02)
            return detect(frames, *rest)

        monkeypatch.setattr(detector, "detect", slowly)
        sources = find_sources([moving(30, (width, 64)) for width in (64, 80, 96, 112)])
        scheduler = Scheduler(detector, detector.settings(), sources, ReadOptions(), batch=4, gpu=None)
        results = [event for event in iter(scheduler.next, None) if hasattr(event, "frame")]
        scheduler.close()
        assert max(map(len, batches)) == max(len(set(sizes)) for sizes in batches) == 4
        for source in sources:
            found = [result.detections.to_json() for result in results if result.origin is source]
            assert found == [each.to_json() for each in detector(source.target)]


def test_a_frame_handed_out_is_never_overwritten(detector, clip):
    frames = moving(20)

    def one_buffer():
        buffer = np.empty_like(frames[0])
        for frame in frames:
            buffer[:] = frame
            yield buffer

    assert np.array_equal([result.frame for result in list(detector.stream(one_buffer()))], frames)
    at_once = []
    for result in detector.stream(clip):
        at_once.append(result.frame.copy())
        result.frame[:] = 0  # drawing on it reaches no other frame
    assert np.array_equal([result.frame for result in list(detector.stream(clip))], at_once)


def test_no_frame_is_converted_until_it_is_asked_for(detector, clip, monkeypatch):
    calls, bgr = [], Frame.bgr
    monkeypatch.setattr(Frame, "bgr", lambda frame: calls.append(1) or bgr(frame))
    results = list(detector.stream(clip))
    assert not calls
    assert results[0].frame is results[0].frame
    assert len(calls) == 1


def test_work_goes_on_while_the_consumer_is_away_but_only_so_far(detector):
    taken, frame = [], moving(1)[0]
    with detector.stream(taken.append(index) or frame for index in range(1000)) as stream:
        next(stream)
        wait_for(lambda: len(taken) > 4)
        time.sleep(0.3)
        assert len(taken) < 12


def test_a_stalled_source_holds_up_no_other(detector, clip):
    release = threading.Event()

    def stalled():
        release.wait(60)
        yield moving(1)[0]

    stream = detector.stream([stalled(), clip])
    assert [result.source for result in itertools.islice(stream, 40)] == [str(clip)] * 40
    release.set()
    assert [result.source for result in stream] == ["frames"]


def test_pyav_frames_keep_their_times_and_their_pixels(detector, tmp_path):
    path = write_clip(tmp_path / "a.mp4", moving(5), times=[5, 5.04, 5.05, 5.5, 8], turn=(90,))
    wanted = [(result.time, result.detections.to_json()) for result in detector.stream(path)]
    with av.open(str(path)) as container:
        frames = list(container.decode(video=0))
    for source in frames, iter(frames):
        assert [(result.time, result.detections.to_json()) for result in detector.stream(source)] == wanted
    assert [time for time, _ in wanted] == pytest.approx([0, 0.04, 0.05, 0.5, 3])


@pytest.mark.parametrize("wrap", [np.asarray, av.VideoFrame.from_ndarray])
def test_frames_with_no_times_take_the_stated_rate(detector, wrap):
    stream = Stream(detector, find_sources(map(wrap, moving(4))), detector.settings(), ReadOptions(frame_rate=8))
    assert [result.time for result in stream] == [0, 0.125, 0.25, 0.375]


def test_the_times_of_frames_in_memory_do_not_depend_on_the_machines_speed(detector):
    for source in moving(10), np.stack(moving(10)):
        assert [(result.index, result.time) for result in detector.stream(source, fps=5)] == [(0, 0), (5, 0.2)]


@pytest.mark.parametrize("rate", [0, -1, float("nan"), float("inf"), "25"])
def test_a_bad_frame_rate(rate):
    with pytest.raises(YolortError, match="frame_rate"):
        ReadOptions(frame_rate=rate)


@pytest.mark.parametrize("how", ["break", "raise", "close", "drop", "close the detector"])
def test_leaving_stops_every_thread(tiny_plan, clip, how):
    detector, sources = Detector(tiny_plan), [clip, clip, itertools.repeat(moving(1)[0], 10**6)]
    if how == "break":
        for _ in detector.stream(sources):
            assert stream_threads()
            break
    elif how == "raise":
        with pytest.raises(KeyboardInterrupt):  # noqa: PT012
            for _ in detector.stream(sources):
                raise KeyboardInterrupt
    else:
        stream = detector.stream(sources)
        next(stream)
        if how == "close":
            stream.close()
            assert list(stream) == []
        elif how == "drop":
            del stream
        else:
            detector.close()
            wait_for(lambda: not stream_threads())
            with pytest.raises(YolortError, match="closed"):
                list(stream)
    assert not stream_threads()


def test_a_bad_source_does_not_stop_the_others(detector, clip, tmp_path, caplog):
    sources, results, errors = [tmp_path / "gone.mp4", clip, [moving(1)[0], np.zeros((8, 8, 3))]], [], []
    with pytest.raises(YolortError, match="2 sources failed") as caught:
        results.extend(detector.stream(sources))
    assert len(results) == 41
    assert "gone.mp4: there is no such file" in str(caught.value)
    assert "frames, frame 1: a frame holds float64" in str(caught.value)
    assert caplog.records, "the first failure is logged when it happens"
    assert len(list(detector.stream(sources, on_error=errors.append))) == 41
    assert len(errors) == 2


def test_the_iterables_own_exception_follows_its_frames(detector):
    def failing():
        yield from moving(3)
        raise LookupError("mine")

    results = []
    with pytest.raises(LookupError, match="mine"):
        results.extend(detector.stream(failing()))
    assert len(results) == 3


@pytest.mark.parametrize(("source", "options"), [(None, {}), (1.5, {}), ([], {"timeout": 0}), ([], {"reconnect": -1})])
def test_bad_arguments_are_refused_at_once(detector, source, options):
    with pytest.raises(YolortError):
        detector.stream(source, **options)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        *[("track", "botsort.yaml"), ("live", "no"), ("nvdec", "cuda"), ("hide_labels", ["cat"])],
        *[("save", True), ("labels", True), ("csv", 1), ("json", sys.stdout)],
        *[("timeout", None), ("reconnect", "5"), ("on_error", "ignore")],
    ],
)
def test_an_option_of_the_wrong_type_is_named(detector, clip, name, value):
    with pytest.raises(YolortError, match=f"^{name} is "):
        detector.stream(clip, **{name: value})


def test_a_camera_that_is_not_there(detector):
    with pytest.raises(YolortError, match=r"camera 987: cannot read it .* connected"):
        list(detector.stream(987))


def test_streaming_imports_no_torch_and_an_open_stream_lets_python_exit(tiny_plan, clip):
    program = "import sys, yolort; s = yolort.Detector(sys.argv[1]).stream(sys.argv[2]); next(s).frame; "
    program += "print('torch' in sys.modules)"
    done = subprocess.run([sys.executable, "-c", program, tiny_plan, clip], capture_output=True, text=True, timeout=60)
    assert (done.returncode, done.stdout, done.stderr) == (0, "False\n", "")


def test_awaited_calls_leave_the_event_loop_free(detector, monkeypatch):
    frames, loop_ran, detect = moving(6), threading.Event(), detector.detect
    wanted = [found.to_json() for found in detector(frames, conf=0.1)]
    monkeypatch.setattr(detector, "detect", lambda *arguments: loop_ran.wait(10) and detect(*arguments))

    async def main():
        asyncio.get_running_loop().call_later(0.05, loop_ran.set)
        return await asyncio.gather(*(detector.acall(frame, conf=0.1) for frame in frames))

    assert [found.to_json() for found in asyncio.run(main())] == wanted
    assert all(wanted)


def test_a_detector_pickles_as_its_plan_and_options(tiny_plan):
    frame = moving(1)[0]
    with Detector(tiny_plan, conf=0.05, classes=iter(["bee", "cat"]), max_det=4) as detector:
        pickled = pickle.dumps(detector)
        with pickle.loads(pickled) as copy:
            assert copy(frame).to_json() == detector(frame).to_json()
            assert len(copy(frame)) == 4
    assert len(pickled) < 1000


def test_on_device_needs_a_gpu_plan(detector):
    with pytest.raises(YolortError, match="needs a GPU plan"):
        detector.on_device(moving(1))
