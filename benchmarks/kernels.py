"""Each kernel beside its peer: preprocess, decode with NMS, and the loss."""

import functools
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from numpy.lib.stride_tricks import as_strided
from torch import Tensor

from benchmarks import ceilings, torch_peers, workloads
from benchmarks.compare import Bench, Case, Maker, box_fault, compare, value_fault
from benchmarks.peers import IOU, MAX_DET, NotAvailableError, Result, opencv
from yolort import _C, Head, Model, Spec, ops
from yolort.backends.cuda_graph.buffers import pack
from yolort.backends.cuda_graph.stream import CudaStream
from yolort.core.frame import as_frame
from yolort.core.postprocess import Boxes, HostMemory, Postprocess, Thresholds
from yolort.ops import reference
from yolort.ops.device import KernelDevice

_ALIGNED = (80, 640), (3, 320)  # classes, and the input's side
_PHOTOS = 20
_CROWDS = 1_000, 10_000
_YOLOV3, _TRAINED = "yolov3-416", "yolo-fastest-xl-320"


def _compare(bench: Bench, title: str, makers: dict[str, Maker], check: Callable[[Any], str | None]) -> Case:
    """On a GPU a first call loads kernels, and may take so long that `compare` would make no other."""

    def warmed(make: Maker) -> Callable[[], Any]:
        (call := make())()
        return call

    if bench.device == "cuda":
        makers = {name: functools.partial(warmed, make) for name, make in makers.items()}
    return compare(title, makers, check, bench.seconds)


def _device_microseconds(launch: Callable[[], None], repeats: int = 10) -> float:
    """With the launches side by side in one graph, so that the host's pace is not in it."""

    def several() -> None:
        for _ in range(repeats):
            launch()

    torch.cuda.synchronize()
    with (queue := CudaStream(0)).active():
        return 1e3 * queue.milliseconds(queue.capture(several)) / repeats


def preprocess(bench: Bench) -> Iterator[Case]:
    frame, spec = workloads.frame(), workloads.model(_YOLOV3, None).spec
    geometry, (width, height) = np.empty((1, _C.GEOMETRY_WORDS), np.float32), spec.size
    launch: Callable[[], None]
    if bench.device == "cpu":
        output: Any = np.empty((1, 3, height, width), np.float32)
        launch = functools.partial(
            _C.Cpu(1).preprocess, [as_frame(frame).native], spec.preprocessing.fields("stretch"), output, geometry
        )
        peer: dict[str, Any] = {
            "cv2.dnn.blobFromImage": (opencv().dnn.blobFromImage, frame, 1 / 255, spec.size, 0, True)
        }
    else:
        target, table = KernelDevice("cuda"), np.empty((1, _C.FRAME_BYTES), np.uint8)
        pixels, output = target.upload(frame), target.empty((1, 3, height, width), torch.float16)
        with target.kernels() as kernels:
            kernels.describe(
                [as_frame(pixels).native], width, height, spec.preprocessing.fields("stretch"), table, geometry
            )
        launch = functools.partial(_launch_preprocess, target, target.upload(table), output)
        peer = {"torch interpolate": (torch_peers.resized, pixels[None], spec, torch.float16)}

    def ours() -> Any:
        launch()
        return output

    calls = {"yolort": ours} | {name: functools.partial(*call) for name, call in peer.items()}
    wanted = reference.preprocess([as_frame(frame)], spec.size, "stretch")[0]
    makers: dict[str, Maker] = {name: functools.partial(bench.finished, call) for name, call in calls.items()}
    case = _compare(bench, "1080p to 416", makers, functools.partial(value_fault, wanted=wanted, tolerance=0.01))
    if ms := case.p50("yolort"):
        if bench.device == "cuda":
            ms = _device_microseconds(launch) / 1e3
            case.facts["on the device"] = f"{1e3 * ms:.1f} us"
        moved, ceiling = 2 * height * frame[0].nbytes + output.nbytes, ceilings.bytes_a_second(bench)
        share = f"{1e3 * moved / ms / ceiling:.0%} of the memory's {ceiling / 1e9:,.0f} GB/s"
        case.facts["bytes"] = f"{moved / 1e6:.1f} MB, which caches can hold, at {share}"
    yield case


def staging(bench: Bench) -> Iterator[Case]:
    """The host's share of an upload to the GPU, which needs none: a frame's copy into the staging buffer."""
    frame = workloads.frame()
    views = {
        "yolort, contiguous": frame,
        "yolort, channels reversed": frame[..., ::-1].copy()[..., ::-1],
        "yolort, channels first": np.ascontiguousarray(frame.transpose(2, 0, 1)).transpose(1, 2, 0),
    }
    buffer = np.empty(frame.size, np.uint8)

    def stage(view: np.ndarray) -> np.ndarray:
        packing = pack(view)
        packing.copy_to(buffer, np.ones(len(view), bool))
        return as_strided(buffer[packing.offset :], view.shape, packing.strides)

    calls = {name: functools.partial(stage, view) for name, view in views.items()}
    calls["NumPy's copy to contiguous, channels reversed"] = functools.partial(
        np.ascontiguousarray, views["yolort, channels reversed"]
    )
    makers: dict[str, Maker] = {
        name: functools.partial(Bench.finished, replace(bench, device="cpu"), call) for name, call in calls.items()
    }
    yield compare(
        "every row of 1080p",
        makers,
        lambda staged: None if np.array_equal(staged, frame) else "its pixels differ",
        bench.seconds,
    )


def _launch_preprocess(target: KernelDevice, table: Tensor, output: Tensor) -> None:
    with target.kernels() as kernels:
        kernels.preprocess(table, output)


class DevicePostprocess:
    """The two launches and the one copy back that the GPU pipeline makes, on buffers of their own."""

    def __init__(
        self, target: KernelDevice, heads: Sequence[Tensor], geometry: Tensor, spec: Spec, settings: ops.Settings
    ):
        self._postprocess, rows = Postprocess(spec, [head.shape for head in heads], 1, target), settings.max_det
        self._target, self._geometry = target, geometry.to(target.torch_device)
        self._heads, self._thresholds = heads, Thresholds.of(settings, spec, 1, target)
        self._results, self._rows = target.empty((6 * rows + 1,)), rows
        xyxy, scores, classes, count = self._results.split([4 * rows, rows, rows, 1])
        self._outputs = Boxes(
            xyxy.view(1, rows, 4), scores[None], classes.view(torch.int32)[None], count.view(torch.int32)
        )
        self._outputs.indices = target.empty((1, rows), torch.int32)

    def launch(self) -> None:
        with self._target.kernels() as kernels:
            self._postprocess.run(kernels, self._heads, self._thresholds, self._geometry, self._outputs)

    def __call__(self) -> Any:
        self.launch()
        values, rows = self._results.numpy(force=True), self._rows
        integers = values[5 * rows :].view(np.int32)
        count = integers[-1]
        return values[: 4 * count].reshape(-1, 4), values[4 * rows :][:count], integers[:count]


def _postprocess(bench: Bench, title: str, model: Model, images: list[list[Tensor]], conf: float) -> Case:
    """One call is all the images, one after another."""
    spec, settings = model.spec, ops.Settings(conf, IOU, MAX_DET, diou_beta=0)
    geometry, wanted, candidates = torch.tensor([[1.0, 1, 0, 0, *spec.size]]), [], 0
    if bench.device == "cuda":
        images = [[head.to("cuda", torch.float16) for head in heads] for heads in images]
    for heads in images:
        boxes, scores = reference.decode([head.cpu() for head in heads], spec, settings)
        wanted.append(tuple(part.numpy() for part in reference.nms(boxes[0], scores[0], geometry[0], settings)))
        candidates += int(scores.count_nonzero())

    def ours_for(heads: list[Tensor]) -> Any:
        if bench.device == "cuda":
            return DevicePostprocess(KernelDevice("cuda"), heads, geometry, spec, settings)
        postprocess = Postprocess(spec, [head.shape for head in heads], 1, HostMemory())
        boxes = Boxes.allocate(1, settings.max_det, None, HostMemory())
        inputs = [head.numpy() for head in heads], Thresholds.of(settings, spec, 1, HostMemory()), geometry.numpy()

        def call(kernels: _C.Cpu) -> Result:
            postprocess.run(kernels, *inputs, boxes)
            found = boxes.detections(0, spec, spec.size)
            return found.xyxy, found.confidence, found.class_id

        return functools.partial(call, _C.Cpu(1))

    def peer(threads: int) -> Callable[[], list[Result]]:
        postprocess = torch_peers.TorchPostprocess(model, bench.device)

        def call() -> list[Result]:
            return [postprocess(heads, conf, spec.size)[0] for heads in images]

        return call if bench.device == "cuda" else torch_peers.torch_threads(threads)(call)

    def check(found: list[Result]) -> str | None:
        pairs: Any = [(one, other) for one, other in zip(found, wanted, strict=True) if (other[1] > 1.3 * conf).any()]
        faults = [box_fault(one, other, conf, 0.95) for one, other in pairs] or ["there are no boxes to compare"]
        return next(filter(None, faults), None)

    ours = [ours_for(heads) for heads in images]
    makers: dict[str, Maker] = {"yolort": lambda: lambda: [call() for call in ours]}
    makers["torch + torchvision"] = functools.partial(peer, torch.get_num_threads())
    if bench.device == "cpu":
        makers["torch + torchvision on one thread"] = functools.partial(peer, 1)
    case = _compare(bench, f"{title}, conf {conf}", makers, check)
    for row in case.rows:
        row |= {key: row[key] / len(images) for key in ("p50", "p90", "p99") if key in row}
    kept = sum(len(one[1]) for one in wanted)
    case.facts["an image"] = f"{candidates / len(images):,.0f} candidates, {kept / len(images):,.0f} boxes kept"
    if bench.device == "cuda":
        case.facts["on the device"] = f"{np.mean([_device_microseconds(one.launch) for one in ours]):.1f} us"
    return case


def _crowd(model: Model, count: int) -> list[Tensor]:
    """Large boxes of one class. Fewer survive than `MAX_DET`, so NMS cannot stop early and looks at every one."""
    spec, generator = model.spec, torch.Generator().manual_seed(0)
    shapes, heads = model.head_shapes(), []
    for head, (_, rows, columns) in zip(spec.heads, shapes, strict=True):
        values = torch.randn(1, len(head.anchors), 5 + spec.classes, rows, columns, generator=generator)
        values[:, :, 2:4] = values[:, :, 2:4] * 0.1 + (75 / torch.tensor(head.anchors)).log()[..., None, None]
        chosen = torch.rand(values[:, :, 4].shape, generator=generator) < count / spec.head_fields().box_count(shapes)
        values[:, :, 4] = torch.where(chosen, values[:, :, 4].abs(), -10)
        values[:, :, 5], values[:, :, 6:] = 3, -10
        heads.append(values.flatten(1, 2))
    return heads


@torch.no_grad()
def postprocess(bench: Bench) -> Iterator[Case]:
    for name in _TRAINED, _YOLOV3:
        try:
            model = workloads.model(name, bench.data)
            frames = workloads.photos(bench.data, _PHOTOS) if name == _TRAINED else [workloads.frame()]
        except NotAvailableError as error:
            yield Case.not_run(name, error)
            continue
        images = [[head.contiguous() for head in model(ops.preprocess([one], model.spec.size)[0])] for one in frames]
        title = f"{name} on {_PHOTOS} COCO photos" if name == _TRAINED else workloads.label(name)
        for conf in 0.25, 0.005:
            yield _postprocess(bench, title, model, images, conf)
    few, many = (_postprocess(bench, f"a crowd of {n:,}", model, [_crowd(model, n)], 0.25) for n in _CROWDS)
    if (short := few.p50("yolort")) and (long := many.p50("yolort")):
        many.facts["ten times the candidates"] = f"{long / short:.1f} times the time"
    yield from (few, many)


def _loss_case(bench: Bench, title: str, spec: Spec, shapes: list[Any], config: Any, kind: str) -> Case:
    batch = 16
    generator = torch.Generator().manual_seed(0)
    heads = [torch.randn(batch, *shape, generator=generator).to(bench.device).requires_grad_() for shape in shapes]
    truths = torch.rand(batch, 20, 6, generator=generator).to(bench.device)
    truths[..., 0] = (truths[..., 0] * spec.classes).floor()
    truths[..., 3:5] = 0.02 + truths[..., 3:5] / 2
    truths[..., 5] = 1

    def step(module: Any) -> tuple[Tensor, ...]:
        return torch.autograd.grad(getattr(module, kind)(heads, truths, spec, config).total, heads)

    wanted = torch.cat([gradient.flatten() for gradient in step(reference)])
    makers: dict[str, Maker] = {
        name: functools.partial(bench.finished, functools.partial(step, module))
        for name, module in {"yolort": ops, "torch reference": reference}.items()
    }

    def check(gradients: tuple[Tensor, ...]) -> str | None:
        return value_fault(torch.cat([gradient.flatten() for gradient in gradients]), wanted, 1e-3)

    return _compare(bench, f"forward and backward: {title}, batch {batch}, 20 boxes an image", makers, check)


def loss(bench: Bench) -> Iterator[Case]:
    model = workloads.model(_YOLOV3, None)
    yield _loss_case(bench, _YOLOV3, model.spec, model.head_shapes(), ops.LossConfig.preset("yolo"), "region_loss")
    for classes, side in _ALIGNED:
        spec = Spec((side, side), (Head("distances", bins=16),) * 3, model.spec.names[:classes])
        shapes = [(64 + classes, side // stride, side // stride) for stride in (8, 16, 32)]
        title = f"task-aligned, YOLOv8 at {side} with {classes} classes"
        yield _loss_case(bench, title, spec, shapes, ops.AlignedLossConfig(), "aligned_loss")
