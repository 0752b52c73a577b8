"""Live cameras for the video benchmark and tests: a real RTSP server on loopback, and clips that are sent to it."""

import contextlib
import itertools
import json
import os
import shutil
import socket
import subprocess
import threading
import time
from collections.abc import Iterable, Iterator
from fractions import Fraction
from pathlib import Path
from typing import Any

import numpy as np

RATE, LOOP = 25, 100  # a camera's frames a second, and the frames in the clip that it repeats
_BITS, _BAR = 7, 16  # a frame's number is drawn along its top, in squares of this many pixels


def find_mediamtx() -> str | None:
    return os.environ.get("YOLORT_MEDIAMTX") or shutil.which("mediamtx")


@contextlib.contextmanager
def rtsp_server(folder: Path, password: str, transport: str = "tcp") -> Iterator[str]:
    """mediamtx on loopback, taking only `transport`. Yields its URL with the user and password."""
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    user = {"user": "camera", "pass": password, "permissions": [{"action": "publish"}, {"action": "read"}]}
    config: dict[str, Any] = dict.fromkeys("api metrics pprof playback rtmp hls webrtc srt".split(), False)
    config |= {"rtspAddress": f"127.0.0.1:{port}", "rtspTransports": [transport], "logLevel": "error"}
    if transport == "udp":
        rtp = port // 2 * 2  # RTP takes an even port, and RTCP the next
        config |= {"rtpAddress": f"127.0.0.1:{rtp}", "rtcpAddress": f"127.0.0.1:{rtp + 1}"}
    config |= {"authInternalUsers": [user], "paths": {"all_others": {}}}
    (folder / "mediamtx.yml").write_text(json.dumps(config))
    server = subprocess.Popen([str(find_mediamtx()), "mediamtx.yml"], cwd=folder)
    try:
        for _ in range(300):
            with contextlib.suppress(ConnectionError), socket.create_connection(("127.0.0.1", port)):
                break
            time.sleep(0.1)
        else:
            raise RuntimeError("mediamtx did not start")
        yield f"rtsp://camera:{password}@127.0.0.1:{port}"
    finally:
        server.kill()
        server.wait()


def write_numbered(path: Path, frames: Iterable[np.ndarray]) -> Path:
    """A camera's clip: LOOP frames that show their own numbers, with a key frame every second."""
    import av

    with av.open(str(path), "w") as container:
        video: Any = container.add_stream("libx264", RATE, {"preset": "veryfast", "bf": "0", "g": str(RATE)})
        for number, frame in enumerate(itertools.islice(frames, LOOP)):
            if not number:
                video.height, video.width = frame.shape[:2]
            frame[:_BAR, : _BITS * _BAR] = np.repeat(number >> np.arange(_BITS) & 1, _BAR)[:, None] * 255
            container.mux(video.encode(av.VideoFrame.from_ndarray(frame, "bgr24")))
        container.mux(video.encode())
    return path


def number_of(result: Any) -> int:
    squares = result.pixels.to_host().arrays[0][_BAR // 2, _BAR // 2 : _BITS * _BAR : _BAR]
    return int((squares > 127) @ (1 << np.arange(_BITS)))


class Camera:
    """Publishes a numbered clip in real time, over and over, for ten minutes at most."""

    def __init__(self, clip: Path, url: str, transport: str = "tcp") -> None:
        self._clip, self.url, self._transport = clip, url, transport
        self.sent_at: dict[int, float] = {}

    def start(self) -> None:
        self._stop = threading.Event()
        self._thread = threading.Thread(target=self._publish, daemon=True)
        self._thread.start()

    def stop(self) -> None:
        self._stop.set()
        self._thread.join()

    def _publish(self) -> None:
        import av

        options = {"rtsp_transport": self._transport}
        with av.open(str(self._clip)) as clip, av.open(self.url, "w", "rtsp", container_options=options) as server:
            stream = server.add_stream_from_template(clip.streams.video[0])
            packets = [(bytes(packet), packet.is_keyframe) for packet in clip.demux() if packet.size]
            start = time.monotonic()
            for count in range(600 * RATE):
                if self._stop.wait(start + count / RATE - time.monotonic()):
                    return
                content, is_keyframe = packets[count % LOOP]
                packet = av.Packet(content)
                packet.stream, packet.time_base, packet.is_keyframe = stream, Fraction(1, RATE), is_keyframe
                packet.pts = packet.dts = count
                self.sent_at[count % LOOP] = time.monotonic()
                server.mux(packet)
