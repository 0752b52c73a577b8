"""URLs, against servers on loopback."""

import base64
import contextlib
import hashlib
import io
import itertools
import logging
import socket
import subprocess
import sys
import threading
import time
import traceback
from collections import defaultdict

import av
import numpy as np
import pytest
from PIL import Image
from video.clips import moving, read_clip, stream_threads, write_clip
from video.servers import self_signed, send, send_chunked, send_range, serving

from benchmarks.cameras import LOOP, Camera, find_mediamtx, number_of, rtsp_server, write_numbered
from yolort import YolortError
from yolort.images import read_rgb

SECRET = "hunter2"


@pytest.fixture(scope="module")
def broadcast(tmp_path_factory):
    """Longer than FFmpeg reads while it opens a stream."""
    return write_clip(tmp_path_factory.mktemp("broadcast") / "a.ts", moving(200)).read_bytes()


@pytest.mark.parametrize("sized", [True, False])
def test_a_file_over_http_drops_nothing(detector, clip, sized):
    body = clip.read_bytes()
    with serving(lambda request: send(request, body, sized and len(body))) as host:
        results = [time.sleep(0.005) or result for result in detector.stream(f"http://me:{SECRET}@{host}/a.mp4")]
    assert [(result.source, result.index) for result in results] == [(f"http://{host}", k) for k in range(40)]


@pytest.mark.parametrize("sized", [True, False])
def test_a_download_that_breaks_off(detector, clip, sized):
    body, results = clip.read_bytes(), []
    with (
        serving(lambda request: send(request, body[: len(body) * 3 // 4], sized and len(body))) as host,
        pytest.raises(YolortError, match="after frame"),
    ):
        results.extend(detector.stream(f"http://{host}/a.mp4"))
    assert 10 < len(results) < 40


def test_an_mp4_that_needs_range_requests_is_not_called_damaged(detector, tmp_path):
    body = write_clip(tmp_path / "a.mp4", moving(60, (640, 480))).read_bytes()
    with (
        serving(lambda request: send(request, body, len(body))) as host,
        pytest.raises(YolortError, match="range requests"),
    ):
        list(detector.stream(f"http://{host}/a.mp4"))


@pytest.mark.parametrize("longest", [2**30, 50_000])
def test_an_mp4_with_its_index_at_the_end_is_read_by_ranges(detector, tmp_path, longest):
    noise = np.random.default_rng(0).integers(0, 256, (12, 240, 320, 3), np.uint8)
    body = write_clip(tmp_path / "a.mp4", list(noise)).read_bytes()
    with serving(lambda request: send_range(request, body, longest)) as host:
        frames = [result.frame for result in detector.stream(f"http://{host}/a.mp4")]
    assert np.array_equal(frames, [result.frame for result in detector.stream(tmp_path / "a.mp4")])


@pytest.mark.parametrize("answer", [send, send_chunked])
@pytest.mark.parametrize("name", ["a.ts", "a.h264", "a.mjpeg"])
def test_a_recording_of_no_stated_length_gives_each_frame_once(detector, tmp_path, name, answer):
    encoding = {"codec": "mjpeg", "pix_fmt": "yuvj420p"} if name == "a.mjpeg" else {}
    body, visits = write_clip(tmp_path / name, moving(80), **encoding).read_bytes(), []
    with serving(lambda request: visits.append(1) or answer(request, body)) as host:
        results = list(itertools.islice(detector.stream(f"http://{host}/{name}"), 200))
    assert [result.index for result in results] == [*range(80)]
    assert len(visits) == 1


def test_a_chunked_recording_that_lacks_its_last_chunk(detector, broadcast):
    results = []
    with (
        serving(lambda request: send_chunked(request, broadcast[: 188 * 300], finish=False)) as host,
        pytest.raises(YolortError, match=r"was lost after frame \d+ .* closed early.* pass --live"),
    ):
        results.extend(detector.stream(f"http://{host}/a.ts"))
    assert 10 < len(results) == results[-1].index + 1 < 200


@pytest.mark.parametrize("sized", [True, False])
def test_a_recording_that_is_called_live_is_not_replayed(detector, broadcast, sized):
    with serving(lambda request: send(request, broadcast, sized and len(broadcast))) as host:
        results = list(itertools.islice(detector.stream(f"http://{host}/a.ts", live=True), 201))
    assert results[-1].index == 199


@pytest.mark.slow
def test_a_slow_download_of_no_stated_length_keeps_every_frame(detector, tmp_path):
    """Three seconds of video take longer than that to arrive, and then meet a consumer that is behind."""
    body = write_clip(tmp_path / "a.ts", moving(75)).read_bytes()

    def answer(request):
        send(request, b"")
        for piece in np.array_split(np.frombuffer(body, np.uint8), 40):
            request.wfile.write(piece.tobytes())
            time.sleep(0.08)

    with serving(answer) as host:
        results = [time.sleep(0.01) or result for result in itertools.islice(detector.stream(f"http://{host}/a"), 99)]
    assert [result.index for result in results] == [*range(75)]
    assert not results[-1].origin.live


@pytest.mark.parametrize("scheme", ["Basic", "Digest"])
def test_a_password_is_sent_when_asked_for_and_only_once(detector, clip, scheme):
    offers = []

    def answer(request):
        if offer := request.headers["Authorization"]:
            offers.append(offer)
            ha1, ha2 = (hashlib.md5(text).hexdigest() for text in (b"me:cam:a@b", b"GET:/a.mp4"))
            if (
                hashlib.md5(f"{ha1}:1:{ha2}".encode()).hexdigest() in offer
                or base64.b64encode(b"me:a@b").decode() in offer
            ):
                return send(request, clip.read_bytes())
        request.send_response(401)
        request.send_header("WWW-Authenticate", f'{scheme} realm="cam", nonce="1"')
        request.end_headers()

    with serving(answer) as host:
        assert len(list(detector.stream(f"http://me:a%40b@{host}/a.mp4"))) == 40
        with pytest.raises(YolortError, match=r"401 .* password"):
            list(detector.stream(f"http://me:wrong@{host}/a.mp4"))
    assert len(offers) == 2


def test_a_login_follows_no_redirect_to_another_server(detector, tmp_path, monkeypatch):
    (tmp_path / "netrc").write_text("default login me password mine\n")
    monkeypatch.setenv("NETRC", str(tmp_path / "netrc"))
    offers = []

    def reply(request, status, header, value):
        request.send_response(status)
        request.send_header(header, value)
        request.end_headers()

    def stranger(request):
        offers.append(request.headers["Authorization"])
        reply(request, 401, "WWW-Authenticate", 'Basic realm="cam"')

    def camera(request):
        if request.headers["Authorization"] or request.path == "/open":
            return reply(request, 302, "Location", f"http://{other}/a.mp4")
        reply(request, 401, "WWW-Authenticate", 'Basic realm="cam"')

    with serving(stranger) as other, serving(camera) as host:
        for path in "open", "closed":
            with pytest.raises(YolortError, match="401"):
                list(detector.stream(f"http://me:{SECRET}@{host}/{path}"))
    assert offers == [None, None]


@pytest.mark.parametrize("kind", ["JPEG", "AVIF", "PNG"])
def test_a_picture_at_a_url_has_the_pixels_of_its_file(detector, tmp_path, kind):
    Image.fromarray(moving(1)[0]).save(path := tmp_path / "snapshot", kind)
    with serving(lambda request: send_chunked(request, path.read_bytes())) as host:
        (result,) = itertools.islice(detector.stream(f"http://{host}/snapshot"), 2)
    assert np.array_equal(result.frame[..., ::-1], read_rgb(path))


@pytest.mark.parametrize("scheme", ["rtsps", "rtmps"])
def test_a_camera_with_an_untrusted_certificate_is_sent_nothing(detector, tmp_path, scheme):
    tls, received = self_signed(tmp_path), []

    def listen():
        with contextlib.suppress(OSError), tls.wrap_socket(server.accept()[0], server_side=True) as connection:
            received.append(connection.recv(100))

    with socket.create_server(("127.0.0.1", 0)) as server:
        (thread := threading.Thread(target=listen, daemon=True)).start()
        with pytest.raises(YolortError, match="cannot read it"):
            list(detector.stream(f"{scheme}://127.0.0.1:{server.getsockname()[1]}/live/key", reconnect=0))
        thread.join()
    assert not any(received)


def test_an_mjpeg_camera_is_timed_by_when_its_frames_arrive(detector):
    Image.fromarray(moving(1)[0]).save(file := io.BytesIO(), "JPEG")
    part = b"--x\r\nContent-Type: image/jpeg\r\nContent-Length: %d\r\n\r\n%b\r\n" % (file.tell(), file.getvalue())

    def answer(request):
        request.send_response(200)
        request.send_header("Content-Type", "multipart/x-mixed-replace; boundary=x")
        request.end_headers()
        for _ in range(300):
            request.wfile.write(part)
            time.sleep(0.2)

    with serving(answer) as host, detector.stream(f"http://{host}/video") as stream:
        assert any(result.time > 0.1 * result.index > 0 for result in itertools.islice(stream, 50))


@pytest.mark.parametrize("status", [401, 404])
def test_a_refusal_shows_no_secret_even_with_ffmpegs_log_on(detector, caplog, capfd, status):
    caplog.set_level(logging.DEBUG)
    av.logging.set_level(av.logging.TRACE)
    try:
        with serving(lambda request: request.send_error(status)) as host, pytest.raises(YolortError) as caught:
            list(detector.stream(f"http://me:{SECRET}@{host}/a.mp4?token={SECRET}"))
    finally:
        av.logging.set_level(None)
    assert str(status) in str(caught.value)
    assert caught.value.__context__ is caught.value.__cause__ is None
    assert SECRET not in "".join([*traceback.format_exception(caught.value), caplog.text, *capfd.readouterr()])


def test_a_local_playlist_stays_off_the_network(detector, broadcast, tmp_path):
    asked = []
    with serving(lambda request: asked.append(request.path) or send(request, broadcast, len(broadcast))) as host:
        playlist = f"#EXTM3U\n#EXT-X-TARGETDURATION:8\n#EXTINF:8,\nhttp://{host}/a.ts\n#EXT-X-ENDLIST\n"
        (tmp_path / "a.m3u8").write_text(playlist)
        with pytest.raises(YolortError, match=r"a\.m3u8"):
            list(detector.stream(tmp_path / "a.m3u8"))
    assert not asked


def test_certificates_are_checked(detector, clip, tmp_path, monkeypatch):
    tls, body = self_signed(tmp_path), clip.read_bytes()
    with serving(lambda request: send(request, body, len(body)), tls) as host:
        with pytest.raises(YolortError, match="certificate is not trusted"):
            list(detector.stream(f"https://{host}/a.mp4", reconnect=0))
        monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "cert"))
        assert len(list(detector.stream(f"https://{host}/a.mp4"))) == 40


@pytest.mark.parametrize("scheme", ["rtsp", "http"])
def test_a_server_that_says_nothing(detector, clip, scheme):
    with socket.create_server(("127.0.0.1", 0)) as server:
        url = f"{scheme}://127.0.0.1:{server.getsockname()[1]}/door"
        server.settimeout(30)
        with detector.stream([url, clip], timeout=600) as stream:
            assert len(list(itertools.islice(stream, 40))) == 40
            connection = server.accept()[0]
        assert [thread.daemon for thread in stream_threads()] == [True], "closing does not wait for the timeout"
        connection.close()
        with pytest.raises(YolortError, match=r":\d+: cannot read it"):
            list(detector.stream(url, timeout=0.3))


@pytest.mark.parametrize("scheme", ["rtsp", "http"])
def test_python_exits_while_a_reader_waits_on_a_silent_server(tiny_plan, clip, scheme):
    program = "import sys, yolort; next(yolort.Detector(sys.argv[1]).stream(sys.argv[2:], timeout=600))"
    with socket.create_server(("127.0.0.1", 0)) as server:
        url = f"{scheme}://127.0.0.1:{server.getsockname()[1]}/door"
        done = subprocess.run([sys.executable, "-c", program, tiny_plan, url, clip], capture_output=True, timeout=60)
    assert (done.returncode, done.stderr) == (0, b"")


@pytest.mark.slow
def test_a_live_source_that_falls_silent_is_connected_again(detector, broadcast, tmp_path):
    over, visits, results = threading.Event(), [], []
    later = write_clip(tmp_path / "a.ts", moving(210)[10:]).read_bytes()

    def answer(request):
        visits.append(time.monotonic())
        if len(visits) > 2:
            return request.send_error(503)
        send(request, broadcast if len(visits) == 1 else later)
        over.wait(60)

    with serving(answer) as host, pytest.raises(YolortError, match=r"was lost after frame 3\d\d"):
        results.extend(detector.stream(f"http://{host}/live", live=True, timeout=1, reconnect=1.5))
    over.set()
    assert results[0].index < 200 < results[-1].index
    assert all(a.index < b.index and a.time < b.time for a, b in itertools.pairwise(results))
    assert results[-1].dropped == results[-1].index + 1 - len(results)
    assert len(visits) <= 5, "the waits between attempts grow"


@pytest.fixture(scope="module")
def rtsp(tmp_path_factory):
    if not find_mediamtx():
        pytest.skip("mediamtx is not on the path, and YOLORT_MEDIAMTX does not name it")
    folder = tmp_path_factory.mktemp("rtsp")
    clip = write_numbered(folder / "camera.mp4", moving(LOOP, (128, 96)))
    with rtsp_server(folder, SECRET) as server:
        cameras = [Camera(clip, f"{server}/{number}") for number in range(8)]
        for camera in cameras:
            camera.start()
        yield cameras
        for camera in cameras:
            camera.stop()


@pytest.mark.slow
def test_eight_cameras_of_which_one_is_killed_and_restarted(detector, rtsp, caplog):
    def consume(stream, until):
        seen = defaultdict(list)
        for result in itertools.islice(stream, 1500):
            seen[int(result.source[-1]) - 1].append(result)
            if until(seen):
                return seen
            time.sleep(0.02)
        pytest.fail(f"only these cameras gave frames: {sorted(seen)}")

    with detector.stream([camera.url for camera in rtsp]) as stream:
        before = consume(stream, lambda seen: len(seen) == 8)
        rtsp[0].stop()
        during = consume(stream, lambda seen: all(len(seen[number]) >= 8 for number in range(1, 8)))
        rtsp[0].start()
        after = consume(stream, lambda seen: len(seen[0]) >= 3)
    assert len(during[0]) < 5
    assert after[0][-1].index > before[0][-1].index
    assert after[0][-1].time > before[0][-1].time + 1
    for first, *_, last in (during[number] for number in range(1, 8)):
        assert last.dropped > first.dropped
        assert (number_of(last) - number_of(first)) % LOOP == (last.index - first.index) % LOOP
    assert "trying to connect again" in caplog.text
    assert SECRET not in caplog.text


@pytest.mark.slow
def test_a_wrong_password_is_not_tried_again(detector, rtsp):
    with pytest.raises(YolortError, match="401") as caught:
        list(detector.stream(rtsp[1].url.replace(SECRET, "letmein"), timeout=600))
    assert "letmein" not in str(caught.value)


def test_a_camera_that_refuses_tcp_is_read_over_udp(detector, tmp_path):
    if not find_mediamtx():
        pytest.skip("mediamtx is not on the path, and YOLORT_MEDIAMTX does not name it")
    clip = write_numbered(tmp_path / "camera.mp4", moving(LOOP, (128, 96)))
    with rtsp_server(tmp_path, SECRET, "udp") as server:
        (camera := Camera(clip, f"{server}/0", "udp")).start()
        try:
            with detector.stream(camera.url, timeout=30) as stream:
                first, second = itertools.islice(stream, 2)
        finally:
            camera.stop()
    assert (number_of(second) - number_of(first)) % LOOP == (second.index - first.index) % LOOP


def test_a_saved_stream_shows_no_secret(cli, tiny_plan, broadcast, tmp_path):
    with serving(lambda request: send(request, broadcast)) as host:
        url = f"http://me:{SECRET}@{host}/live?key={SECRET}"
        outcome = cli("detect", tiny_plan, url, "--live", "--reconnect", 0, "--save", tmp_path, "--json", "-")
    (saved,) = tmp_path.iterdir()
    assert (outcome.code, len(read_clip(saved)[0])) == (1, len(outcome.out.splitlines()))
    assert '"dropped"' in outcome.out
    assert SECRET not in outcome.out + outcome.err + saved.name
