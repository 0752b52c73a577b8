"""The GPU pipeline and the cuda backend's network: on a GPU or the simulated one."""

import asyncio
import contextlib
import gc
import itertools
import weakref
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch
from support.layers import every_layer
from support.models import assert_same_boxes
from support.modules import own_model
from support.native import Guarded
from support.processes import in_a_fork
from support.small_networks import every_operation, relative_error

import yolort
from benchmarks.seeded import seeded_model
from yolort import _C, Detector, Frame
from yolort.backends.cuda import CudaBackend
from yolort.backends.cuda_graph import engine as pipeline
from yolort.backends.cuda_graph.stream import CudaStream
from yolort.backends.cuda_network.layers import Epilogue
from yolort.backends.cuda_network.network import LoweredNetwork
from yolort.backends.table import open_engine
from yolort.core import frame as frames_module
from yolort.core.frame import as_frame
from yolort.core.network.operations import Activation
from yolort.core.plan import PlanInfo
from yolort.images import builtin_images, read_rgb
from yolort.models.reference import torch_reference
from yolort.models.to_onnx import to_onnx
from yolort.ops import Settings, reference
from yolort.verification.expectation import builtin_cases, expect
from yolort.verification.verify import verify_engine

PICTURES = builtin_images()
BGR = read_rgb(PICTURES[1])[..., ::-1].copy()
FRAMES = [BGR[i * 9 :, : 451 - i * 30] for i in range(7)]
pytestmark = pytest.mark.gpu


def cuda_plan(model, precision="fp32", batch=1):
    description = PlanInfo(model.spec, "cuda", precision, batch, 1000, model.head_shapes())
    return CudaBackend().compile(Path("engine.plan"), to_onnx(model), description, None)


def reference_boxes(model, frame, settings):
    images, geometry = reference.preprocess(
        [as_frame(frame)], model.spec.size, model.spec.resize, model.spec.preprocessing
    )
    with torch.no_grad():
        boxes, scores = reference.decode(model(images), model.spec, settings)
    return tuple(tensor.numpy() for tensor in reference.nms(boxes[0], scores[0], geometry[0], settings))


@pytest.fixture(scope="module")
def model(tiny_files):
    return yolort.load_model(tiny_files[0], size="96x64", resize="letterbox")


def test_a_batch_equals_its_images_at_any_count(model):
    engine = open_engine(cuda_plan(model, batch=3))
    y = np.ascontiguousarray(BGR[:, :450, 1])
    frames = [*FRAMES, np.tile(BGR, (3, 3, 1)), Frame.nv12(y, y[::2])]
    for count, settings in (
        (1, Settings(0.05)),
        (2, Settings(0.1, 0.3)),
        (9, Settings(0.05)),
        (3, Settings(0.1, max_det=4)),
    ):
        found = engine.detect([as_frame(frame) for frame in frames[:count]], settings)
        for one, frame in zip(found, frames[:count], strict=True):
            assert_same_boxes(one, reference_boxes(model, frame, settings))


def test_many_threads(model):
    engine, settings = open_engine(cuda_plan(model, batch=2)), Settings(0.05)
    with ThreadPoolExecutor(5) as threads:
        found = list(threads.map(lambda frame: engine.detect([as_frame(frame)], settings)[0], FRAMES * 3))
    for one, frame in zip(found, FRAMES * 3, strict=True):
        assert_same_boxes(one, reference_boxes(model, frame, settings))


def test_the_callers_autocast_and_inference_mode_leave_no_trace(model):
    plan, settings = cuda_plan(model), Settings(0.05)
    with torch.autocast("cuda"), torch.inference_mode():
        engine = open_engine(plan)
        inside = engine.detect([as_frame(BGR)], settings)
    for found in inside + engine.detect([as_frame(BGR)], settings):
        assert_same_boxes(found, reference_boxes(model, BGR, settings))


def test_an_engine_is_freed_without_the_collector(model):
    engine = open_engine(cuda_plan(model))
    slot = weakref.ref(engine._lane()._slots[0])
    gc.disable()
    try:
        del engine
        assert slot() is None
    finally:
        gc.enable()


MODELS = {
    "every layer": lambda folder: seeded_model(every_layer(folder), classes=2),
    "grey": lambda folder: seeded_model(every_layer(folder, channels=1), classes=2),
    "yolov4-tiny": lambda folder: seeded_model("yolov4-tiny", classes=3, size=32),
    "a module": lambda folder: own_model(),
}


@pytest.mark.parametrize(
    ("name", "precision"),
    [*((name, "fp32") for name in MODELS), ("every layer", "fp16"), ("a module", "fp16"), ("a module", "bf16")],
)
def test_the_network_verifies(name, precision, tmp_path):
    model = MODELS[name](tmp_path)
    plan = cuda_plan(model, precision, batch=2)
    expected = {case: expect(torch_reference(model), model.spec, case) for case in builtin_cases(0)}
    report = verify_engine(open_engine(plan), plan.info, expected)
    assert report["agreeing"] > 20
    assert (report["outputs"]["class"]["error"] > 5e-5) == (precision != "fp32")  # TF32 would be above it


@pytest.mark.parametrize(("precision", "error"), [("fp32", 1e-4), ("fp16", 2e-2)])
def test_each_operation_of_a_network(precision, error, model):
    net = every_operation(16, 24)
    device = Guarded("cuda")
    info = replace(cuda_plan(model, precision).info, spec=replace(model.spec, size=net.size))
    images = torch.zeros(2, _C.INTERLEAVED_CHANNELS, 16, 24, dtype=torch.float16 if info.is_half else torch.float32)
    images[1, :3] = torch.from_numpy(net.image)
    images = images.to(device.torch_device, memory_format=torch.channels_last)
    for head, wanted in zip(LoweredNetwork(net.network, info, device).run(images), net.wanted, strict=True):
        assert relative_error(head[1].permute(1, 2, 0).cpu().numpy(), wanted) < error


ACTIVATIONS = {
    "linear": lambda x: x,
    "leaky": lambda x: x.where(x > 0, x / 10),
    "logistic": torch.sigmoid,
    "relu6": lambda x: x.clamp(0, 6),
    "swish": torch.nn.functional.silu,
    "mish": torch.nn.functional.mish,
    "hard_sigmoid": lambda x: (x / 10 + 0.5).clamp(0, 1),
    "hard_swish": torch.nn.functional.hardswish,
}


@pytest.mark.parametrize(("channels", "first"), [(16, 8), (19, 3)])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float16])
def test_the_epilogue(channels, first, dtype):
    """It writes in place, into a part of a wider tensor, and a part of its result into a narrower one."""
    target = Guarded("cuda")
    torch.manual_seed(0)
    x, residual = (
        torch.randn(2, channels, 5, 7).mul(30).to(target.torch_device, dtype, memory_format=torch.channels_last)
        for _ in "ab"
    )
    bias = torch.randn(channels).to(target.torch_device)
    for before, after in itertools.pairwise([*ACTIVATIONS, "linear"]):
        values = target.empty(x.shape, dtype, channels_last=True).copy_(x)
        wide = target.empty((2, 40, 5, 7), dtype, channels_last=True).fill_(7)
        narrow = target.empty((2, 8, 5, 7), dtype, channels_last=True)
        outputs = [(values, 0), (wide[:, first : first + channels], 0), (narrow, first)]
        with target.kernels() as kernels:
            kernels.epilogue(values, Epilogue(bias, Activation(before, 0.1), residual, Activation(after, 0.1), outputs))
        wanted = ACTIVATIONS[after](ACTIVATIONS[before](x.float() + bias[:, None, None]) + residual).to(dtype)
        torch.testing.assert_close(values, wanted, atol=1e-4, rtol=1e-5 if dtype == torch.float32 else 2e-3)
        assert torch.equal(wide, torch.nn.functional.pad(values, (0, 0, 0, 0, first, 40 - first - channels), value=7))
        assert torch.equal(narrow, values[:, first : first + 8])


def test_an_operator_that_it_lacks_is_named(model):
    graph = to_onnx(model)
    graph.graph.node[1].CopyFrom(onnx.helper.make_node("Erf", graph.graph.node[1].input, graph.graph.node[1].output))
    description = replace(cuda_plan(model).info, precision="fp32")
    with pytest.raises(yolort.YolortError, match="uses Erf, which the cuda backend does not support"):
        CudaBackend().compile(Path("e.plan"), graph, description, None)


@pytest.mark.parametrize("name", ["yolov2", "yolov3"])
@pytest.mark.parametrize("precision", ["fp32", "fp16"])
def test_whole_models_build_and_verify_on_the_gpu(name, precision, tmp_path):
    record = yolort.build(tmp_path / "e.plan", seeded_model(name), backend="cuda", precision=precision, batch=2)
    assert record["verification"]["agreeing"] >= 0.95 * record["verification"]["boxes"]


def slowly(pixels):
    """On the device, behind enough queued work that a reader who does not wait for the stream finds zeros."""
    source = torch.from_numpy(pixels.copy()).cuda()
    frame = torch.zeros_like(source)
    torch.cuda.synchronize()
    torch.cuda._sleep(200_000_000)
    return frame.copy_(source)


def test_device_frames_wait_for_the_callers_stream(model):
    with Detector(cuda_plan(model, batch=2), conf=0.05) as detector, torch.cuda.stream(torch.cuda.Stream()):
        wanted = detector(BGR)
        assert_same_boxes(detector(slowly(BGR)), wanted)
        assert_same_boxes(detector([FRAMES[3], slowly(BGR[..., ::-1].transpose(2, 0, 1))])[1], wanted)
        boxes = detector.on_device([frame := slowly(BGR)] * 3)
        frame.zero_()
        assert_same_boxes(tuple(tensor[2, : boxes.counts[2]].cpu().numpy() for tensor in boxes[:3]), wanted)


def test_one_detector_serves_while_others_open(model):
    plan = cuda_plan(model)
    with Detector(plan, conf=0.05) as detector, ThreadPoolExecutor(2) as threads:
        wanted = detector(BGR)
        others = [
            threads.submit(lambda: Detector(plan, conf=0.05)(BGR)) for _ in range(20)
        ]  # more than torch's streams
        while not all(other.done() for other in others):
            assert_same_boxes(detector(BGR), wanted)
    for other in others:
        assert_same_boxes(other.result(), wanted)


def test_cupy_frames(model):
    cupy = pytest.importorskip("cupy")
    with Detector(cuda_plan(model), conf=0.05) as detector, cupy.cuda.Stream(non_blocking=True):
        assert_same_boxes(detector(cupy.asarray(BGR)[9:, :421]), detector(FRAMES[1]))
        assert_same_boxes(detector(cupy.asarray(BGR)[::-1, :, ::-1]), detector(BGR[::-1, :, ::-1]))
        assert_same_boxes(asyncio.run(detector.acall(cupy.asarray(BGR))), detector(BGR))


def test_each_stage_is_timed_and_the_graph_still_runs(model):
    with Detector(cuda_plan(model), conf=0.05) as detector:
        wanted = detector(BGR)
        with ThreadPoolExecutor(1) as thread:  # one in which cuDNN has not run yet
            times = thread.submit(detector.engine.time_kernels, as_frame(BGR), detector.settings()).result()
        assert list(times) == ["device: preprocess", "device: network", "device: postprocess"]
        assert_same_boxes(detector(BGR), wanted)


VIEWS = {
    "reversed channels": lambda bgr: bgr[..., ::-1],
    "channels first": lambda bgr: np.ascontiguousarray(bgr.transpose(2, 0, 1)),
    "upside down and cropped": lambda bgr: bgr[::-1, 100:140],
    "from four channels": lambda bgr: np.dstack([bgr, bgr[..., 0]])[:, ::-1, 2::-1],
    "turned": np.rot90,
    "sparse": lambda bgr: bgr[::3, ::7],
    "repeated": lambda bgr: np.broadcast_to(bgr[:, :, :1], bgr.shape),
}


def test_a_host_frame_of_any_strides_is_staged(model):
    with Detector(cuda_plan(model, batch=2), conf=0.05) as detector:
        views = [view(BGR) for view in VIEWS.values()]
        for found, view in zip(detector(views), views, strict=True):
            assert_same_boxes(found, reference_boxes(model, view, Settings(0.05)))


def test_a_pinned_frame_is_not_copied_on_the_host(model, monkeypatch):
    pinned, copies, copy = torch.from_numpy(BGR).pin_memory(), [], np.copyto
    with Detector(cuda_plan(model), conf=0.05) as detector:
        monkeypatch.setattr(np, "copyto", lambda *arrays, **options: copies.append(copy(*arrays, **options)))
        assert_same_boxes(detector(pinned), detector(BGR))
        assert len(copies) == 1
        detector.on_device(pinned)  # it does not wait, so the caller may overwrite the frame at once
        assert len(copies) == 2


def test_rows_that_are_not_staged_leave_no_trace_of_an_earlier_frame(model):
    """The frame is exactly three times the input's size, so two of each three rows are left out."""
    with Detector(cuda_plan(model), conf=0.05) as detector:
        detector(np.full((300, 451, 3), 255, np.uint8))
        frame = BGR[:192, :288].copy()
        assert_same_boxes(detector(frame), reference_boxes(model, frame, Settings(0.05)))


def test_branches_side_by_side_give_the_same_bits_as_one_after_another(monkeypatch):
    """At fp16, so with yolort's own layers, whose launches overlap."""
    plan = cuda_plan(seeded_model("yolov4-tiny", classes=3, size=32), "fp16")
    frames = [as_frame(frame) for frame in FRAMES[:2]]
    side_by_side = open_engine(plan).trace(frames, Settings())
    monkeypatch.setattr(CudaStream, "forks", lambda stream: contextlib.nullcontext())
    for one, other in zip(side_by_side, open_engine(plan).trace(frames, Settings()), strict=True):
        assert all(map(np.array_equal, one.heads, other.heads))


def test_one_caller_keeps_both_lanes_busy(model, monkeypatch):
    events, start, finish = [], pipeline._Lane.start, pipeline._Lane.finish
    monkeypatch.setattr(pipeline._Lane, "start", lambda *given: (events.append("start"), start(*given))[1])
    monkeypatch.setattr(pipeline._Lane, "finish", lambda lane: (events.append("finish"), finish(lane)))
    open_engine(cuda_plan(model, batch=2)).detect([as_frame(frame) for frame in FRAMES], Settings())
    assert events == "start start finish start finish start finish finish".split()


def test_acall_reads_a_frame_on_the_callers_stream(model, monkeypatch):
    streams, real = [], frames_module._as_array
    monkeypatch.setattr(frames_module, "_as_array", lambda x: (streams.append(torch.cuda.current_stream()), real(x))[1])
    with Detector(cuda_plan(model), conf=0.05) as detector, torch.cuda.stream(mine := torch.cuda.Stream()):
        assert_same_boxes(asyncio.run(detector.acall(slowly(BGR))), detector(BGR))
    assert streams == [mine, mine]


def test_no_stream_that_torch_deals_out_is_captured():
    queue, captured = CudaStream(0), []
    with queue.active():
        queue.capture(lambda: captured.append((torch.cuda.current_stream().cuda_stream, torch.ones(1, device="cuda"))))
    assert captured[0][0] not in {torch.cuda.Stream(0).cuda_stream for _ in range(70)}


def test_a_fork_is_told_to_use_spawn(model):
    with Detector(cuda_plan(model)) as detector:
        assert 'get_context("spawn")' in in_a_fork(lambda: detector(BGR))
