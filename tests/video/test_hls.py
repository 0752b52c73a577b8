"""HTTP Live Streaming, from a server on loopback and from disk."""

import itertools
import shutil
import subprocess

import av
import numpy as np
import pytest
from video.clips import moving, read_clip, until_error, write_clip
from video.servers import files_in, self_signed, send, serving


def write_hls(folder, name="a", size=(96, 64), audio=None, **options):
    """Eight segments of ten frames."""
    options = {"hls_time": "0.4", "hls_list_size": "0"} | options
    return write_clip(folder / f"{name}.m3u8", moving(80, size), audio=audio, **options)


def playlist(numbers, ended=True, prefix=""):
    head = f"#EXTM3U\n#EXT-X-TARGETDURATION:1\n#EXT-X-MEDIA-SEQUENCE:{numbers[0]}\n"
    return head + "".join(f"#EXTINF:0.4,\n{prefix}a{k}.ts\n" for k in numbers) + ("#EXT-X-ENDLIST\n" if ended else "")


@pytest.fixture(params=["http", "disk"])
def place(request, tmp_path):
    """Where the files in `tmp_path` are found."""
    if request.param == "disk":
        yield tmp_path
        return
    with serving(files_in(tmp_path)) as host:
        yield f"http://{host}"


@pytest.mark.parametrize("options", [{}, {"hls_segment_type": "fmp4"}, {"hls_flags": "single_file"}])
def test_every_frame_once(detector, tmp_path, place, options):
    write_hls(tmp_path, audio="aac", **options)
    results = list(detector.stream(f"{place}/a.m3u8"))
    assert [result.time for result in results] == pytest.approx(np.arange(80) / 25, abs=0.001)


def test_encrypted_segments(detector, tmp_path, place):
    if not shutil.which("openssl"):
        pytest.skip("openssl is not installed")
    wanted = [result.frame for result in detector.stream(write_hls(tmp_path))]
    (tmp_path / "key").write_bytes(key := bytes(range(16)))
    for k in range(8):
        command = f"openssl aes-128-cbc -K {key.hex()} -iv {k:032x} -in a{k}.ts -out secret-a{k}.ts"
        subprocess.run(command.split(), cwd=tmp_path, check=True)
    text = playlist(range(8), prefix="secret-").replace("#EXTINF", '#EXT-X-KEY:METHOD=AES-128,URI="key"\n#EXTINF', 1)
    (tmp_path / "a.m3u8").write_text(text)
    assert np.array_equal([result.frame for result in detector.stream(f"{place}/a.m3u8")], wanted)


@pytest.mark.parametrize(
    ("missing", "where"), [((3, 4), "after frame 29 (1.16 s)"), ((0, 5), "at frame 0"), ((6, 7), "after frame 59")]
)
def test_missing_segments_give_the_other_frames_and_then_say_where(detector, tmp_path, place, missing, where):
    write_hls(tmp_path)
    for k in missing:
        (tmp_path / f"a{k}.ts").unlink()
    results, message = until_error(detector.stream(f"{place}/a.m3u8"))
    assert len(results) == 60
    assert f": is damaged {where}" in message
    assert f"segment {missing[0]} cannot be read" in message


@pytest.mark.parametrize("content", [b"", b"<html>gone</html>"])
def test_a_segment_that_holds_no_video(detector, tmp_path, place, content):
    write_hls(tmp_path)
    (tmp_path / "a3.ts").write_bytes(content)
    results, message = until_error(detector.stream(f"{place}/a.m3u8"))
    assert len(results) == 70
    assert "is damaged after frame 29 (1.16 s): segment 3" in message


def test_a_segment_that_is_cut_short(detector, tmp_path, place):
    write_hls(tmp_path)
    (tmp_path / "a3.ts").write_bytes((tmp_path / "a3.ts").read_bytes()[:-500])
    assert "segment 3 cannot be read (it is cut short)" in until_error(detector.stream(f"{place}/a.m3u8"))[1]


def test_a_segment_that_breaks_off(detector, tmp_path):
    write_hls(tmp_path)
    body, others = (tmp_path / "a3.ts").read_bytes(), files_in(tmp_path)
    with serving(lambda it: send(it, body[:-376], len(body)) if it.path == "/a3.ts" else others(it)) as host:
        assert (
            "segment 3 cannot be read (the connection closed"
            in until_error(detector.stream(f"http://{host}/a.m3u8"))[1]
        )


def test_a_recording_on_disk_that_was_never_finished(detector, tmp_path):
    write_hls(tmp_path).write_text(playlist(range(8), ended=False))
    assert len(list(detector.stream(tmp_path / "a.m3u8"))) == 80


def test_a_playlist_on_the_network_stays_off_the_disk(detector, tmp_path):
    write_hls(tmp_path).write_text(playlist(range(8), prefix=f"file://{tmp_path}/"))
    with serving(files_in(tmp_path)) as host:
        assert until_error(detector.stream(f"http://{host}/a.m3u8", reconnect=0))[0] == []


def test_segments_are_found_beside_the_playlist_after_a_redirect(detector, tmp_path):
    (tmp_path / "inner").mkdir()
    write_hls(tmp_path / "inner")

    def answer(request):
        if request.path != "/watch":
            return files_in(tmp_path)(request) if request.headers["Cookie"] == "seen=1" else request.send_error(403)
        request.send_response(302)
        request.send_header("Location", "/inner/a.m3u8")
        request.send_header("Set-Cookie", "seen=1")
        request.end_headers()

    with serving(answer) as host:
        assert len(list(detector.stream(f"http://{host}/watch"))) == 80


@pytest.mark.slow
@pytest.mark.parametrize("ended", [True, False])
def test_the_certificates_of_segments_are_checked(detector, tmp_path, monkeypatch, ended):
    path, asked = write_hls(tmp_path), []
    trusted, stranger = self_signed(tmp_path / "trusted"), self_signed(tmp_path / "stranger")
    monkeypatch.setenv("SSL_CERT_FILE", str(tmp_path / "trusted/cert"))
    with serving(files_in(tmp_path), trusted) as host, serving(files_in(tmp_path, asked), stranger) as other:
        assert len(list(detector.stream(f"https://{host}/a.m3u8"))) == 80
        path.write_text(playlist(range(8), ended, f"https://{other}/"))
        results, message = until_error(detector.stream(f"https://{host}/a.m3u8"))
    assert results == asked == []
    assert "certificate is not trusted" in message


def test_one_variant_is_fetched_and_its_sound_only_for_saving(cli, detector, tiny_plan, tmp_path):
    for name, size in ("low", (48, 32)), ("high", (96, 64)):
        write_hls(tmp_path, name, size)
    with (
        av.open(write_clip(tmp_path / "both.ts", moving(80), audio="aac")) as both,
        av.open(tmp_path / "sound.m3u8", "w") as sound,
    ):
        stream = sound.add_stream_from_template(both.streams.audio[0])
        for packet in filter(lambda packet: packet.size, both.demux(audio=0)):
            packet.stream = stream
            sound.mux(packet)
    (tmp_path / "all.m3u8").write_text(
        '#EXTM3U\n#EXT-X-MEDIA:TYPE=AUDIO,GROUP-ID="a",NAME="a",URI="sound.m3u8"\n'
        '#EXT-X-STREAM-INF:BANDWIDTH=1000,RESOLUTION=48x32,AUDIO="a"\nlow.m3u8\n'
        '#EXT-X-STREAM-INF:BANDWIDTH=4000,RESOLUTION=96x64,AUDIO="a"\nhigh.m3u8\n'
    )
    asked = []
    with serving(files_in(tmp_path, asked)) as host:
        assert [result.pixels.size for result in detector.stream(f"http://{host}/all.m3u8")] == [(96, 64)] * 80
        assert asked == ["all.m3u8", "high.m3u8", *(f"high{k}.ts" for k in range(8))]
        assert cli("detect", tiny_plan, f"http://{host}/all.m3u8", "--save", tmp_path / "out").code == 0
    (saved,) = (tmp_path / "out").iterdir()
    assert [frame.shape for frame in read_clip(saved)[1]] == [(64, 96, 3)] * 80
    with av.open(saved) as container:
        assert sum(frame.samples for frame in container.decode(audio=0)) / 16000 == pytest.approx(3.2, abs=0.3)


@pytest.mark.slow
@pytest.mark.parametrize(
    "loads",
    [
        [playlist(range(2), False), playlist(range(1, 4))],
        [playlist(range(2), False), None, playlist(range(2), False), playlist(range(4))],
        [playlist(range(4), False), None, playlist(range(4))],
    ],
    ids=["ends", "is lost and goes on", "is lost and has ended"],
)
def test_a_broadcast_gives_each_segment_once_and_ends(detector, tmp_path, loads):
    """Each load of the playlist gets the next of `loads`. None is an outage."""
    write_hls(tmp_path)
    texts, asked = itertools.chain(loads, itertools.repeat(loads[-1])), []

    def answer(request):
        if request.path != "/a.m3u8":
            return files_in(tmp_path, asked)(request)
        return send(request, text.encode()) if (text := next(texts)) else request.send_error(503)

    with serving(answer) as host:
        results = list(itertools.islice(detector.stream(f"http://{host}/a.m3u8"), 100))
    assert asked == [f"a{k}.ts" for k in range(4 - len(asked), 4)]
    assert len(asked) >= 3
    unseen = 10 * len(asked) - 1 - results[-1].index
    ends_in_an_outage = loads[-2] is None  # which drops a frame that is still waiting
    assert unseen in range(10 if ends_in_an_outage else 1)
    assert results[-1].origin.live


def test_a_broadcast_that_stalls_is_lost_and_not_replayed(detector, tmp_path):
    write_hls(tmp_path).write_text(playlist(range(1), ended=False).replace("DURATION:1", "DURATION:0"))
    with serving(files_in(tmp_path)) as host:
        _, message = until_error(detector.stream(f"http://{host}/a.m3u8", timeout=0.5, reconnect=0.1))
    assert "was lost after frame 9 (0.36 s): no new segment" in message
