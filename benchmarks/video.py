"""Video: exactness, throughput against OpenCV, the age of live frames, memory, and damaged files.

python -m benchmarks.video [exact] [throughput] [age] [memory] [damage] [--data DIR] [--json FILE]

It needs the public test data, and for `age` the RTSP server mediamtx: on the path, or named by YOLORT_MEDIAMTX.
In an existing FILE, only the parts that were run are replaced.
"""

import argparse
import itertools
import json
import multiprocessing
import os
import statistics
import tempfile
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import av
import numpy as np

import yolort
from benchmarks.cameras import RATE, Camera, find_mediamtx, number_of, rtsp_server, write_numbered
from benchmarks.peers import OpenCvDnn, matched
from benchmarks.report import machine
from yolort import Detector, YolortError
from yolort.common.files import write_json
from yolort.video.writing.writer import VideoWriter

Rows = Iterator[dict[str, Any]]

CONF, ROUNDS, CAMERAS = 0.25, 3, 8
OFF_AT, ON_AT, END_AT = 7, 10, 22  # seconds: when one camera stops, when it starts again, and when a run ends


def _require(condition: object, fault: str) -> None:
    if not condition:
        raise SystemExit(fault)


def _watch_others() -> Callable[[], float]:
    """The result gives the mean number of cores that other programs have used since now. Figures suffer from it."""

    def used() -> np.ndarray:
        ticks = [int(word) for word in Path("/proc/stat").read_text().split()[1:4]]
        return np.array([sum(ticks) / os.sysconf("SC_CLK_TCK") - time.process_time(), time.monotonic()])

    start = used()
    return lambda: max(float(np.divide(*(used() - start))), 0.0)


def _decoded(clip: Path, width: int | None = None, height: int | None = None) -> Iterator[np.ndarray]:
    with av.open(str(clip)) as container:
        yield from (frame.to_ndarray(width=width, height=height, format="bgr24") for frame in container.decode(video=0))


def _part_of(clip: Path, path: Path, count: int, size: tuple[int, int]) -> Path:
    with VideoWriter(path) as writer:
        for index, frame in enumerate(itertools.islice(_decoded(clip, *size), count)):
            writer.write(frame, index / RATE)
    return path


def _repacked(clip: Path, path: Path, turns: int = 1, **options: str) -> Path:
    """The clip's images, `turns` times over, without encoding them again."""
    with av.open(str(clip)) as source, av.open(str(path), "w", container_options=options) as output:
        stream, length = output.add_stream_from_template(source.streams.video[0]), source.streams.video[0].duration or 0
        for turn in range(turns):
            source.seek(0)
            for packet in source.demux(video=0):
                if packet.pts is not None and packet.dts is not None:
                    packet.pts, packet.dts = packet.pts + turn * length, packet.dts + turn * length
                    packet.stream = stream
                    output.mux(packet)
    return path


def _checked_frames(detector: Detector, clip: Path) -> dict[str, Any]:
    """A stream beside a plain PyAV loop for its pixels, and beside single calls for its boxes."""
    boxes, sizes = 0, []
    with av.open(str(clip)) as container:
        for index, (result, decoded) in enumerate(zip(detector.stream(clip), container.decode(video=0), strict=True)):
            same = np.array_equal(result.pixels.arrays[0], decoded.to_ndarray()[: decoded.height])
            _require(same and result.index == index, f"{clip.name}: frame {index} is another frame")
            found = result.detections.to_json()
            _require(found == detector(result.frame).to_json(), f"{clip.name}: frame {index} has other boxes")
            boxes += len(found)
            sizes.append("{}x{}".format(*result.pixels.size))
    _require(boxes, f"{clip.name}: nothing was found")
    return {"clip": clip.name, "sizes": " ".join(dict.fromkeys(sizes)), "equal_frames": len(sizes), "boxes": boxes}


def exact(cfg: Path, clips: list[Path], folder: Path) -> Rows:
    """Both clips, and a broadcast whose resolution changes."""
    with (joined := folder / "resolution-change.ts").open("wb") as file:
        for size in (768, 432), (1280, 720):
            file.write(_repacked(_part_of(clips[-1], folder / "part.mp4", 100, size), folder / "part.ts").read_bytes())
    with Detector(folder / "engine.plan") as detector:
        yield from (_checked_frames(detector, clip) for clip in [*clips, joined])


def _opencv_loop(contender: Any, clip: Path) -> list[Any]:
    import cv2

    capture, found = cv2.VideoCapture(str(clip)), []
    while (read := capture.read())[0]:
        found.append(contender(read[1], CONF))
    capture.release()
    return found


def _yolort_loop(detector: Detector, clip: Path) -> list[Any]:
    found = (result.detections for result in detector.stream(clip, conf=CONF))
    return [(each.xyxy, each.confidence, each.class_id) for each in found]


def _agreement(ours: list[Any], theirs: list[Any], width: int) -> float:
    """The share of each side's confident boxes that the other has too. They round colours differently."""
    _require(len(ours) == len(theirs), f"yolort read {len(ours)} frames and OpenCV {len(theirs)}")
    pairs = [*zip(ours, theirs, strict=True), *zip(theirs, ours, strict=True)]
    hits = np.concatenate([matched(a, b, 0.02 * width, 0.15)[b[1] > CONF + 0.15] for a, b in pairs])
    _require(len(hits) >= 20 and hits.mean() >= 0.9, f"yolort and OpenCV agree on {hits.sum()} of {len(hits)} boxes")
    return float(hits.mean())


def throughput(cfg: Path, clips: list[Path], folder: Path) -> Rows:
    """Whole files, from opening to the last boxes. The contenders take turns, and each figure is a median."""
    large = _part_of(clips[-1], folder / "people-1080p.mp4", 400, (1920, 1080))
    yolort.build(folder / "fp32.plan", cfg, backend="cpu", precision="fp32")
    with Detector(folder / "engine.plan") as default, Detector(folder / "fp32.plan") as full:
        opencv = OpenCvDnn(cfg, cfg.with_suffix(".weights"), default.spec)
        loops: dict[str, Callable[[Path], list[Any]]] = {
            "opencv": lambda clip: _opencv_loop(opencv, clip),
            "default": lambda clip: _yolort_loop(default, clip),
            "fp32": lambda clip: _yolort_loop(full, clip),
        }
        for clip in [*clips, large]:
            found = {name: loop(clip) for name, loop in loops.items()}
            width, ours = next(_decoded(clip)).shape[1], list(loops)[1:]
            row = {"clip": clip.name, "frames": len(found["opencv"]), "default_precision": default.engine.precision}
            row |= {f"{name}_agreement": _agreement(found[name], found["opencv"], width) for name in ours}
            rates, costs, others = defaultdict(list), defaultdict(list), _watch_others()
            for _, (name, loop) in itertools.product(range(ROUNDS), loops.items()):
                start, cpu_start = time.perf_counter(), time.process_time()
                rates[name].append(len(loop(clip)) / (time.perf_counter() - start))
                costs[name].append(1e3 * (time.process_time() - cpu_start) / len(found[name]))
            row |= {f"{name}_fps": statistics.median(values) for name, values in rates.items()}
            row |= {f"{name}_cpu_ms": statistics.median(values) for name, values in costs.items()}
            for name in ours:
                ratios = np.divide(rates[name], rates["opencv"])
                row |= {f"{name}_ratio": float(np.median(ratios)), f"{name}_worst_ratio": float(ratios.min())}
            yield row | {"cores_used_by_others": others()}


def _watch_cameras(detector: Detector, cameras: list[Camera], pause: float) -> dict[str, Any]:
    timers = threading.Timer(OFF_AT, cameras[0].stop), threading.Timer(ON_AT, cameras[0].start)
    start, ages, seen, others = time.monotonic(), [], defaultdict(list), _watch_others()
    for camera in cameras:
        camera.start()
    for timer in timers:
        timer.start()
    try:
        for result in detector.stream({str(number): camera.url for number, camera in enumerate(cameras)}):
            now = time.monotonic()
            number = int(result.source)
            ages.append(1e3 * (now - cameras[number].sent_at[number_of(result)]))
            seen[number].append(now - start)
            if now - start > END_AT:
                break
            time.sleep(pause)
    finally:
        for timer in timers:
            timer.join()
        for camera in cameras:
            camera.stop()
    _require(len(seen) == CAMERAS and min(times[-1] for times in seen.values()) > ON_AT, "a camera did not go on")
    return {
        "consumer_ms": 1e3 * pause,
        "results": len(ages),
        **{f"age_p{share}_ms": float(np.percentile(ages, share)) for share in (50, 99)},
        "age_max_ms": max(ages),
        "others_longest_gap_s": max(float(np.diff(seen[number]).max()) for number in range(1, CAMERAS)),
        "back_after_s": min(at for at in seen[0] if at > ON_AT) - ON_AT,
        "cores_used_by_others": others(),  # the server among them
    }


def age(cfg: Path, clips: list[Path], folder: Path) -> Rows:
    """From when a camera sends a frame to when the consumer has its result. One camera is off for a while."""
    clip = write_numbered(folder / "camera.mp4", itertools.islice(_decoded(clips[-1]), 50, None))
    with rtsp_server(folder, "benchmark") as server, Detector(folder / "engine.plan") as detector:
        for pause in 0.0, 0.1, 0.5:
            yield _watch_cameras(detector, [Camera(clip, f"{server}/{number}") for number in range(CAMERAS)], pause)


def memory(cfg: Path, clips: list[Path], folder: Path) -> Rows:
    """Resident memory of a new process that streams 20,000 frames and takes each one's pixels."""
    long = _repacked(clips[-1], folder / "long.mp4", turns=15)
    with multiprocessing.get_context("spawn").Pool(1) as pool:
        early, late = pool.apply(_resident_mb, (folder / "engine.plan", long))
    yield {"mb_at_2000": early, "mb_at_20000": late, "growth_percent": 100 * (late / early - 1)}


def _resident_mb(plan: Path, clip: Path) -> list[float]:
    sizes = []
    with Detector(plan) as detector:
        for count, result in enumerate(itertools.islice(detector.stream(clip), 20_000), 1):
            if result.frame.size and count in (2_000, 20_000):
                sizes.append(int(Path("/proc/self/statm").read_text().split()[1]) * os.sysconf("SC_PAGE_SIZE") / 2**20)
    return sizes


def damage(cfg: Path, clips: list[Path], folder: Path) -> Rows:
    """The first clip, cut within its 201st packet, and with that packet overwritten."""
    content = _repacked(clips[0], whole := folder / "whole.mp4", movflags="faststart").read_bytes()
    with av.open(str(whole)) as container:
        start, size = [(packet.pos or 0, packet.size) for packet in container.demux(video=0)][200]
    files = {
        "truncated.mp4": content[: start + size // 2],
        "corrupt.mp4": content[:start] + b"\xff" * size + content[start + size :],
    }
    with Detector(folder / "engine.plan") as detector:
        for name, damaged in files.items():
            (folder / name).write_bytes(damaged)
            errors: list[YolortError] = []
            frames = sum(1 for _ in detector.stream(folder / name, on_error=errors.append))
            _require(frames >= 200 and errors, f"{name}: gave {frames} frames and {len(errors)} errors")
            yield {"clip": name, "frames": frames, "error": str(errors[0]).replace(f"{folder}/", "")}


def main() -> None:
    parts = {part.__name__: part for part in (exact, throughput, age, memory, damage)}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="*", help=", ".join(parts))
    parser.add_argument("--data", type=Path, default=os.environ.get("YOLORT_TEST_DATA"))
    parser.add_argument("--json", type=Path)
    arguments = parser.parse_args()
    chosen = arguments.parts or list(parts)
    if not arguments.data or set(chosen) - set(parts) or ("age" in chosen and not find_mediamtx()):
        parser.error(f"it needs --data or YOLORT_TEST_DATA, parts from {', '.join(parts)}, and mediamtx for age")
    cfg = arguments.data / "models/yolo-fastest/yolo-fastest-1.1.cfg"
    clips = [arguments.data / "videos" / name for name in ("car-detection.mp4", "one-by-one-person-detection.mp4")]
    where = machine()
    where["versions"] += f", av {av.__version__} (FFmpeg {av.ffmpeg_version_info})"
    with tempfile.TemporaryDirectory() as folder:
        yolort.build(Path(folder, "engine.plan"), cfg, backend="cpu")
        for name in chosen:
            rows = []
            for row in parts[name](cfg, clips, Path(folder)):
                rows.append({key: round(value, 3) if isinstance(value, float) else value for key, value in row.items()})
                print(f"{name}: {', '.join(f'{key} {value}' for key, value in rows[-1].items())}", flush=True)
            if arguments.json:
                earlier = json.loads(arguments.json.read_text()) if arguments.json.exists() else {}
                write_json(arguments.json, earlier | {name: {"machine": where, "rows": rows}})


if __name__ == "__main__":
    main()
