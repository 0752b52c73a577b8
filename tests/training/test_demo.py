import functools
import json
import socket
from pathlib import Path

import av
import pytest
from PIL import Image

from yolort.demo import run as demo

pytestmark = pytest.mark.slow


def test_the_demo_needs_no_network_and_leaves_what_it_promises(cli, monkeypatch):
    """For a set number of epochs, so that the score does not depend on the machine's speed."""
    attempts = []
    monkeypatch.setattr(socket.socket, "connect", lambda _, address: attempts.append(address))
    monkeypatch.setattr(demo, "demo", functools.partial(demo.demo, epochs=8))
    outcome = cli("demo", "my démo", "--device", "cpu")
    root = Path("my démo")
    report = json.loads((root / "report.json").read_text(encoding="utf-8"))
    assert (outcome.code, attempts, report["split"], report["images"]) == (0, [], "test", 60)
    assert report["ap50"] >= 0.85
    assert report["precision"] in ("bf16", "int16", "fp32")
    assert 0.5 < report["box_precision"] <= 1
    assert (root / "latency.txt").read_text() in outcome.out
    assert all(Image.open(root / name).width > 400 for name in ("detections.jpg", "precision-recall.png"))
    with av.open(root / "detections.mp4") as video:
        assert sum(1 for _ in video.decode(video=0)) == report["video"]["frames"] == 100
    assert report["video"]["detections"] >= 300
    assert "overwrites nothing" in cli("demo", root).err
