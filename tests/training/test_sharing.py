"""Training shares the machine with other programs, and its process with the caller."""

import ctypes
import os

import huggingface_hub.constants
import pytest
import torch

from yolort import YolortError
from yolort.models import pretrained
from yolort.training import threads
from yolort.training.learner import Learner
from yolort.training.threads import Load, Threads, core_share, read_load
from yolort.training.train import train


def machine(cores, *taken):
    """Readings a second apart, between which other programs had so many cores."""
    return iter(Load(second, sum(taken[:second]), cores) for second in range(len(taken) + 1)).__next__


@pytest.mark.parametrize(
    ("cores", "most", "taken", "expected"),
    [
        (2, 2, [0, 0.2, 1.0, 1.33, 0.05], [2, 2, 1, 1, 2]),
        (16, 8, [0, 6, 12, 16], [8, 8, 4, 1]),
        (64, 2, [30], [2]),
    ],
)
def test_the_thread_count_follows_the_free_cores(cores, most, taken, expected):
    follower, counts = Threads(most, machine(cores, *taken)), []
    for _ in taken:
        follower.adjust()
        counts.append(torch.get_num_threads())
    assert counts == expected


def test_the_count_changes_within_a_step(monkeypatch):
    monkeypatch.setattr(threads, "WINDOW", 0)
    layer = torch.nn.Conv2d(1, 1, 1)
    Threads(4, machine(4, 0, 2, 3)).follow(layer)
    assert torch.get_num_threads() == 4
    output = layer(torch.ones(1, 1, 1, 1))
    assert torch.get_num_threads() == 2
    output.backward()
    assert torch.get_num_threads() == 1


def test_only_the_load_on_our_own_cores_counts(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: {1, 2})
    monkeypatch.setattr(threads.time, "process_time", lambda: 2.0)
    second = os.sysconf("SC_CLK_TCK")
    rows = [f"cpu{name} {3 * second} {second} {second} 999 999 0 0\n" for name in ("", 0, 1, 2)]
    (tmp_path / "stat").write_text("".join(rows) + "ctxt 5\n")
    assert read_load(tmp_path / "stat")[1:] == (8, 2)


def test_torchruns_processes_share_the_usable_cores(monkeypatch):
    monkeypatch.setattr(threads, "usable_cores", lambda: 6)
    monkeypatch.setenv("LOCAL_WORLD_SIZE", "2")
    assert (core_share(None), core_share(5)) == (3, 5)
    with pytest.raises(YolortError, match="threads is 0"):
        core_share(0)


def test_a_call_keeps_to_its_threads_and_leaves_the_process_as_it_was(shapes, cfgs, monkeypatch):
    step, load, counts, libraries = Learner.step, ctypes.CDLL, set(), []
    monkeypatch.setattr(Learner, "step", lambda *arguments: counts.add(torch.get_num_threads()) or step(*arguments))
    monkeypatch.setattr(ctypes, "CDLL", lambda name, *a, **k: libraries.append(name) or load(name, *a, **k))
    torch.set_num_threads(3)
    state = torch.get_rng_state()
    train(shapes, cfgs["yolo"], epochs=1, threads=1, device="cpu")
    assert (counts, torch.get_num_threads()) == ({1}, 3)
    assert torch.equal(torch.get_rng_state(), state)
    assert None not in libraries  # the way to mallopt


def test_hugging_faces_telemetry_is_off_for_the_download_alone(monkeypatch):
    monkeypatch.setattr(huggingface_hub.constants, "HF_HUB_DISABLE_TELEMETRY", False)
    monkeypatch.setattr(
        huggingface_hub, "hf_hub_download", lambda *_, **__: huggingface_hub.constants.HF_HUB_DISABLE_TELEMETRY
    )
    assert pretrained._download("net", {"hf_hub_id": "some/net"}) is True
    assert huggingface_hub.constants.HF_HUB_DISABLE_TELEMETRY is False
