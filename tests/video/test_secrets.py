"""No part of a URL that may be a secret is shown."""

import shutil
import traceback
from collections import Counter

import pytest
from video.clips import moving
from video.servers import files_in, serving

from yolort import Detector, YolortError
from yolort.common.urls import redact, redact_within
from yolort.images import builtin_images
from yolort.video.reading.sources import find_sources

SECRET = "hunter2"
URLS = [
    f"rtsp://admin:{SECRET}@127.0.0.1/door",
    f"rtsp://admin:my {SECRET} word@127.0.0.1/door",
    f"rtmp://127.0.0.1/live/{SECRET}",
    f"https://127.0.0.1/a.jpg?token={SECRET}",
    f"srt://127.0.0.1:9?passphrase={SECRET}",
    f"admin:{SECRET}@127.0.0.1/{SECRET}",
    f"http://127.0.0.1/live/bob/{SECRET}/1.ts",
    f"http://admin:{SECRET}#x@127.0.0.1/door",
]


@pytest.mark.parametrize(
    ("url", "shown"),
    [
        ("rtsp://cam.test:554/door", "rtsp://cam.test:554"),
        ("RTSP://[::1]:554", "rtsp://[::1]:554"),
        ("rtsp://admin:hunter2@cam.test/door", "rtsp://cam.test"),
        ("rtsp://admin:hun@ter2@cam.test/door", "rtsp://cam.test"),
        ("rtsp://admin:hun@ter/2#x?y@cam.test/door", "rtsp://"),
        ("rtsp://admin:1234/5@cam.test/door", "rtsp://"),
        ("rtsp://admin:hun#ter2@cam.test", "rtsp://"),
        ("rtsp://admin:hunter2", "rtsp://"),
        ("https://cdn.test/photo@2x.jpg", "https://"),
        ("rtsp://cam.test/a8Kq2xP9z", "rtsp://cam.test"),
        ("http://cam.test/live/bob/hunter2/1.ts", "http://cam.test"),
        ("rtsp://cam.test/user=admin_password=hunter2_channel=1.sdp", "rtsp://cam.test"),
        ("https://cam.test?hunter2", "https://cam.test"),
        ("rtmp://host.test#12345678901234", "rtmp://host.test"),
    ],
)
def test_names_hold_no_secrets(url, shown):
    assert redact(url) == shown == redact(shown)
    for text in f"{url} #2: was lost.", f"{shown} #2: was lost.":
        assert redact_within(text) == f"{shown} #2: was lost."


@pytest.mark.parametrize("prefix", ["rtsp:/", "", "rstp://"])
@pytest.mark.parametrize("address", [f"admin:{SECRET}@127.0.0.1/{SECRET}", f"127.0.0.1:554/{SECRET}"])
def test_a_mistyped_url_keeps_its_secret(detector, prefix, address):
    with pytest.raises(YolortError) as caught:
        list(detector.stream(prefix + address))
    assert SECRET not in str(caught.value)


def test_urls_that_their_hosts_do_not_identify_get_numbers():
    given = ["rtmp://a.test/live/x", "rtsp://b.test/x", "rtmp://a.test/live/y", "https://c.test/photo@2x.jpg"]
    names = ["rtmp://a.test #1", "rtsp://b.test", "rtmp://a.test #3", "https:// #4"]
    assert [source.name for source in find_sources(given)] == names
    assert [source.name for source in find_sources(find_sources(given))] == names


@pytest.mark.slow
def test_the_caller_may_name_the_sources(detector, clip, tmp_path):
    (tmp_path / "photos").mkdir()
    for name in "a.jpg", "b.jpg":
        shutil.copy(builtin_images()[0], tmp_path / "photos" / name)
    with serving(files_in(clip.parent)) as host:
        given = {"door": f"http://{host}/{clip.name}", "yard": moving(2), "old": tmp_path / "photos"}
        names = Counter(result.source for result in detector.stream(given, save=tmp_path / "out"))
    assert names == {"door": 40, "yard": 2, "old/a.jpg": 1, "old/b.jpg": 1}
    assert {path.name for path in (tmp_path / "out").iterdir()} == {"door.mp4", "yard.mp4", "a.jpg", "b.jpg"}


@pytest.mark.parametrize(
    "text",
    [
        "photos/12:30@2x.png: is gone",
        "rtsp://h.test:554: ask me@h.test",
        "hf-hub:timm/net",
        "Run: pip install 'yolort[video] @ git+https://h.test/me/yolort@v1'",
        "Run: pip install torch --index-url https://h.test/whl/cu130",
    ],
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
