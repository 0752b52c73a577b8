"""No part of a URL that may be a secret is shown."""

import traceback

import pytest

from yolort import Detector, YolortError
from yolort.common.urls import redact, redact_within
from yolort.video.reading.sources import find_sources

SECRET = "hunter2"
URLS = [
    f"rtsp://admin:{SECRET}@127.0.0.1/door",
    f"rtsp://admin:my {SECRET} word@127.0.0.1/door",
    f"rtmp://127.0.0.1/live/{SECRET}",
    f"https://127.0.0.1/a.jpg?token={SECRET}",
    f"srt://127.0.0.1:9?passphrase={SECRET}",
    f"admin:{SECRET}@127.0.0.1/door",
]


@pytest.mark.parametrize(
    ("url", "shown"),
    [
        ("rtsp://cam.test:554/door", "rtsp://cam.test:554/door"),
        ("rtsp://admin:hunter2@cam.test/door", "rtsp://cam.test/door"),
        ("rtsp://admin:hun@ter/2#x?y@cam.test/door", "rtsp://***"),
        ("rtsp://admin:hun@t=er/2@cam.test/door", "rtsp://cam.test/door"),
        ("rtsp://cam.test/live?channel=1&password=1234", "rtsp://cam.test/live?channel=1&password=***"),
        ("rtsp://cam.test/user=admin_password=hunter2_channel=1.sdp", "rtsp://cam.test/user=***"),
        ("https://cam.test/a.mp4?token=hunter@2", "https://***"),
        ("https://cam.test/a.mp4?hunter2", "https://cam.test/a.mp4?***"),
        ("https://cam.test/a.mp4?pass=hun&ter2#x", "https://cam.test/a.mp4?pass=***&ter2#***"),
        ("rtmp://host.test/live/hunter2", "rtmp://host.test/live/***"),
        ("rtmps://host.test/hunter2", "rtmps://host.test/***"),
        ("rtsps://host.test:7441/hunter2?enableSrtp", "rtsps://host.test:7441/***?***"),
        ("rtsp://cam.test/Streaming/Channels/101", "rtsp://cam.test/Streaming/Channels/101"),
        ("rtsp://cam.test/h264Preview_01_main", "rtsp://cam.test/h264Preview_01_main"),
        ("https://host.test/2024-01-31/frontDoor_1080p.m3u8", "https://host.test/2024-01-31/frontDoor_1080p.m3u8"),
    ],
)
def test_names_hold_no_secrets(url, shown):
    assert redact(url) == shown == redact(shown)


@pytest.mark.parametrize("prefix", ["rtsp:/", "", "rstp://"])
def test_a_mistyped_url_keeps_its_secret(detector, prefix):
    with pytest.raises(YolortError, match=r"127\.0\.0\.1/door") as caught:
        list(detector.stream(f"{prefix}admin:{SECRET}@127.0.0.1/door"))
    assert SECRET not in str(caught.value)


@pytest.mark.parametrize(
    "url", ["rtmp://h.test/live/{}", "rtsps://h.test/{}", "rtsp://h.test/{}", "http://h.test/{}/a.m3u8"]
)
def test_keys_in_a_path_are_hidden_and_still_tell_sources_apart(url):
    keys = ["Zx81kQp0aLm3Tt7v", "550e8400-e29b-41d4-a716-446655440000"]
    names = [redact(url.format(key)) for key in keys]
    assert names[0] != names[1]
    assert not any(key[:4] in name or key[-6:] in name for key, name in zip(keys, names, strict=True))
    assert [redact_within(f"{name}: was lost.") for name in names] == [f"{name}: was lost." for name in names]


def test_sources_whose_short_keys_are_hidden_get_numbers():
    names = [source.name for source in find_sources(["rtmp://h.test/live/a", "rtmp://h.test/live/b"])]
    assert names == ["rtmp://h.test/live/***", "rtmp://h.test/live/*** #2"]


@pytest.mark.parametrize(
    "text", ["photos/12:30@2x.png: is gone", "rtsp://h.test:554/a: ask me@h.test", "hf-hub:timm/net"]
)
def test_other_text_is_left_alone(text):
    assert redact_within(text) == text


@pytest.mark.parametrize("url", URLS)
def test_a_url_in_place_of_a_path_is_hidden_in_every_chained_exception(detector, url):
    for call in detector, Detector:
        with pytest.raises(YolortError) as caught:
            call(url)
        assert SECRET not in "".join(traceback.format_exception(caught.value))


@pytest.mark.parametrize("url", URLS)
@pytest.mark.parametrize(
    "line",
    ["URL", "info URL", "info PLAN URL", "bench PLAN --image URL", "detect PLAN a.jpg --conf URL", "detect --URL"],
)
def test_commands_hide_it(cli, tiny_plan, line, url):
    outcome = cli(*(word.replace("URL", url).replace("PLAN", str(tiny_plan)) for word in line.split()))
    assert outcome.code
    assert outcome.err
    assert SECRET not in outcome.out + outcome.err


def test_no_command_makes_a_file_of_it(cli, tiny_plan, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    assert "needs a path" in cli("info", tiny_plan, f"--json={URLS[0]}").err
    assert not list(tmp_path.iterdir())
