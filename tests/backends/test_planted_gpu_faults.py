"""The simulated GPU has teeth: each mistake that a real one would refuse, planted in the pipeline, is caught."""

import contextlib

import numpy as np
import pytest
import torch
from simulated_gpu.state import CudaError

import yolort
from yolort.backends.cuda_graph import engine as pipeline
from yolort.backends.cuda_graph import stream as queue

pytestmark = pytest.mark.simulated
FRAME = np.full((48, 64, 3), 99, np.uint8)


@pytest.fixture(scope="module")
def plan(tiny_files, tmp_path_factory):
    yolort.build(plan := tmp_path_factory.mktemp("plan") / "e.plan", tiny_files[0], backend="cuda", device=1)
    return plan


def after_the_network(monkeypatch, mistake):
    real = pipeline._Slot._network
    monkeypatch.setattr(pipeline._Slot, "_network", lambda slot: (real(slot), mistake(slot))[0])


@pytest.mark.parametrize(
    "wait",
    [
        lambda slot: slot.heads[0].sum().item(),
        lambda slot: slot.heads[0].cpu(),
        lambda slot: torch.cuda.synchronize(),
        lambda slot: slot._stream.wait(),
    ],
)
def test_a_wait_inside_a_capture(wait, plan, monkeypatch):
    after_the_network(monkeypatch, wait)
    with pytest.raises(CudaError, match="while a stream is capturing"):
        yolort.Detector(plan)


@pytest.mark.parametrize("device", ["cuda:0", "cpu"])
def test_a_tensor_on_another_device(device, plan, monkeypatch):
    after_the_network(monkeypatch, lambda slot: slot.heads[0] + torch.zeros(slot.heads[0].shape, device=device))
    with pytest.raises(CudaError, match=f"on one device, and got cuda:1, {device}"):
        yolort.Detector(plan, device=1)


def test_a_kernel_launched_on_another_gpu(plan, monkeypatch):
    assert len(yolort.Detector(plan, device=1, conf=0.01)(FRAME))
    monkeypatch.setattr(torch.cuda, "device", lambda device: contextlib.nullcontext())
    monkeypatch.setattr(queue.CudaStream, "active", lambda self: contextlib.nullcontext())
    with pytest.raises(CudaError, match="on cuda:0, was given a tensor on cuda:1"):
        yolort.Detector(plan, device=1)


def test_a_side_stream_that_is_not_joined():
    lane, values = queue.CudaStream(0), torch.ones(3, device="cuda")

    def fork_and_forget():
        (side := torch.cuda.Stream(0)).wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(side):
            values.add_(1)

    with lane.active(), pytest.raises(CudaError, match="not joined"):
        lane.capture(fork_and_forget)


def test_a_graph_computes_only_when_it_is_replayed():
    lane, values, doubled = queue.CudaStream(0), torch.ones(3, device="cuda"), []
    with lane.active():
        replay = lane.capture(lambda: doubled.append(2 * values))
        assert doubled[0].isnan().all()
        values.fill_(4)
        replay()
    assert doubled[0].tolist() == [8, 8, 8]
