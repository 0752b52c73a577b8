"""The pipelines that people put together from torch and torchvision, around any runtime of the network."""

import contextlib
import copy
import importlib
import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import onnx
import torch
from torch import Tensor
from torch.nn import functional
from torch.nn.utils.fusion import fuse_conv_bn_eval

from benchmarks.peers import IOU, MAX_DET, NotAvailableError, Result, opencv
from benchmarks.workloads import CONF
from yolort import Model, Spec
from yolort.backends.cuda_graph.stream import CudaStream
from yolort.backends.openvino.importing import import_openvino
from yolort.backends.openvino.network import core
from yolort.core.frame import as_frame
from yolort.core.installation import is_installed
from yolort.core.preprocessing import placement
from yolort.graph.imported_model import ImportedModel
from yolort.graph.lowering import lower
from yolort.models.darknet.layers import Weighted
from yolort.models.network_module import NetworkModule
from yolort.ops import Settings, decode, reference

_LABEL = 6  # its word in a record of csrc/include/yolort/decode.h


def require(module: str) -> None:
    if not is_installed(module):
        raise NotAvailableError(f"{module} is not installed")


@contextlib.contextmanager
def torch_threads(count: int) -> Iterator[None]:
    before = torch.get_num_threads()
    torch.set_num_threads(count)
    try:
        yield
    finally:
        torch.set_num_threads(before)


class TorchPostprocess:
    """Grids are made once, and only the boxes that pass on objectness are decoded. Then torchvision's batched NMS."""

    def __init__(self, model: Model, device: str = "cpu") -> None:
        require("torchvision")
        from torchvision.ops import batched_nms

        self._nms, self.spec, tables = batched_nms, model.spec, []
        self._softmax = model.spec.heads[0].kind == "region"
        for head, (_, rows, columns) in zip(model.spec.heads, model.head_shapes(), strict=True):
            like = torch.empty(1, len(head.anchors), rows, columns)
            parts = torch.broadcast_tensors(*reference.boxes.layout(like, head, model.spec.size))
            tables.append(torch.cat(parts, -1).flatten(0, 2))
        self._table = torch.cat(tables).to(device)  # each box's cell, cell size and anchor

    def flatten(self, heads: Sequence[Tensor]) -> Tensor:
        """[batch, boxes, 5 + classes]. Its shape is fixed, so it can be part of a compiled graph."""
        entries = 5 + self.spec.classes
        return torch.cat([head.unflatten(1, (-1, entries)).movedim(2, -1).flatten(1, 3) for head in heads], 1)

    def select(self, values: Tensor, conf: float, size: tuple[int, int]) -> list[Result]:
        """For frames of `size`."""
        image, box = (values[..., 4].sigmoid() > conf).nonzero(as_tuple=True)
        rows, table = values[image, box].float(), self._table[box]
        centre, half = (rows[:, :2].sigmoid() + table[:, :2]) * table[:, 2:4], rows[:, 2:4].exp() * table[:, 4:] / 2
        scores = rows[:, 4:5].sigmoid() * (rows[:, 5:].softmax(1) if self._softmax else rows[:, 5:].sigmoid())
        row, label = (scores > conf).nonzero(as_tuple=True)
        xyxy, scores, image = torch.cat([centre - half, centre + half], 1)[row], scores[row, label], image[row]
        kept = self._nms(xyxy, scores, image * self.spec.classes + label, IOU)
        kept = kept[:MAX_DET] if len(values) == 1 else kept
        found = torch.column_stack([xyxy, scores, label, image])[kept].numpy(force=True)
        found[:, :4] = (found[:, :4] * (np.tile(size, 2) / np.tile(self.spec.size, 2))).clip(0, size * 2)
        each = [found[found[:, 6] == index][:MAX_DET] for index in range(len(values))]
        return [(one[:, :4], one[:, 4], one[:, 5].astype(int)) for one in each]

    def __call__(self, heads: Sequence[Tensor], conf: float, size: tuple[int, int]) -> list[Result]:
        return self.select(self.flatten(heads), conf, size)


@torch.no_grad()
def torch_reference(model: Model, frame: np.ndarray, conf: float) -> Result:
    """The model and yolort's plain torch ops, in fp32 on the CPU."""
    settings = Settings(conf, IOU, MAX_DET, diou_beta=0)
    images, geometry = reference.preprocess(
        [as_frame(frame)], model.spec.size, model.spec.resize, model.spec.preprocessing
    )
    boxes, scores = reference.decode(model(images), model.spec, settings)
    xyxy, confidence, class_id = reference.nms(boxes[0], scores[0], geometry[0], settings)
    return xyxy.numpy(), confidence.numpy(), class_id.numpy()


def around(network: Callable[[np.ndarray], Sequence[np.ndarray]], model: Model) -> Callable[..., Result]:
    """OpenCV's resize, the network on the uint8 BGR image, and torchvision's NMS."""
    postprocess = TorchPostprocess(model)

    def detect(frame: np.ndarray, conf: float) -> Result:
        heads = network(opencv().resize(frame, model.spec.size))
        with torch_threads(1):  # or torch's threads and the runtime's would fight over the cores
            return postprocess([torch.from_numpy(head) for head in heads], conf, (frame.shape[1], frame.shape[0]))[0]

    return detect


def import_onnxruntime() -> Any:
    """Without the usage data that it sends when it is imported."""
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    return importlib.import_module("onnxruntime")


def onnx_runtime(graph: onnx.ModelProto) -> Callable[[np.ndarray], Sequence[np.ndarray]]:
    require("onnxruntime")
    runtime = import_onnxruntime()
    options = runtime.SessionOptions()
    options.add_free_dimension_override_by_name("batch", 1)
    options.add_session_config_entry("session.force_spinning_stop", "1")  # so as not to slow the NMS that follows
    session = runtime.InferenceSession(graph.SerializeToString(), options, providers=["CPUExecutionProvider"])
    return lambda picture: session.run(None, {"images": opencv().dnn.blobFromImage(picture, 1 / 255, swapRB=True)})


def openvino(graph: onnx.ModelProto, spec: Spec, precision: str) -> Callable[[np.ndarray], Sequence[np.ndarray]]:
    require("openvino")
    network = core().read_model(graph.SerializeToString())
    network.reshape([1, 3, spec.size[1], spec.size[0]])
    return on_bytes(network, precision)


def on_bytes(network: Any, precision: str) -> Callable[[np.ndarray], Sequence[np.ndarray]]:
    """An OpenVINO model with the scaling, colour order and layout inside it, as OpenVINO's guide advises."""
    ov = import_openvino()
    steps = ov.preprocess.PrePostProcessor(network)
    steps.input().tensor().set_element_type(ov.Type.u8).set_layout(ov.Layout("NHWC"))
    steps.input().model().set_layout(ov.Layout("NCHW"))
    steps.input().preprocess().convert_element_type(ov.Type.f32).reverse_channels().scale(255.0)
    config = {"PERFORMANCE_HINT": "LATENCY", "INFERENCE_PRECISION_HINT": precision.replace("fp", "f")}
    request = core().compile_model(steps.build(), "CPU", config).create_infer_request()
    return lambda picture: request.infer(picture[None], share_inputs=True, share_outputs=True).to_tuple()


def resized(frames: Tensor, spec: Spec, dtype: torch.dtype) -> Tensor:
    """[batch, height, width, 3] BGR bytes as the network's input, channels-last."""
    pixels = functional.interpolate(frames.permute(0, 3, 1, 2).to(dtype), spec.size[::-1], mode="bilinear")
    return pixels.flip(1) / 255


class Graphed:
    """`work` as one CUDA graph. Unlike torch.compile's own graphs, a call checks no guards and copies no input."""

    def __init__(self, work: Callable[[], Any]) -> None:
        self._work = work  # it owns the tensors that the graph reads
        self._run()
        torch.cuda.synchronize()
        self._replay = CudaStream(torch.cuda.current_device()).capture(self._run)

    def _run(self) -> None:
        self._output = self._work()

    def __call__(self) -> Any:
        self._replay()
        return self._output


def torch_pipeline(model: Model, frames: Tensor, dtype: torch.dtype, compiled: bool) -> Callable[[float], Result]:
    """On the frames' device, with batch norm folded and channels-last. It gives the last frame's boxes."""
    network = copy.deepcopy(model).eval()
    for layer in network.modules():
        if isinstance(layer, Weighted) and layer.norm:
            layer.conv, layer.norm = fuse_conv_bn_eval(layer.conv, layer.norm), None
    network.to(frames.device, dtype, memory_format=torch.channels_last)  # type: ignore[call-overload]
    postprocess = TorchPostprocess(model, str(frames.device))

    def forward() -> Tensor:
        return postprocess.flatten(network(resized(frames, model.spec, dtype)))

    @torch.inference_mode()
    def detect(conf: float) -> Result:
        return postprocess.select(run(), conf, (frames.shape[2], frames.shape[1]))[-1]

    # This thread keeps the algorithms that cuDNN measures here. The first boxes load the kernels of NMS.
    with torch.no_grad(), torch.backends.cudnn.flags(enabled=True, benchmark=True):
        run: Callable[[], Tensor] = Graphed(torch.compile(forward, dynamic=False)) if compiled else forward
        detect(CONF)
    return detect


def decoded_and_suppressed(
    heads: Sequence[Tensor],
    spec: Spec,
    settings: Settings,
    scale: float,
    margins: tuple[int, int],
    frame_size: tuple[int, ...],
) -> Result:
    """yolort's decode, which is faster than an export's own tail, then torchvision's NMS, in a letterboxed frame."""
    from torchvision.ops import batched_nms

    candidates = decode(heads, spec, settings)
    passing = candidates.best[0].nonzero()[:, 0]
    records = candidates.postprocess.records[0, passing]
    xyxy, scores, classes = records[:, :4].view(torch.float32), candidates.best[0, passing], records[:, _LABEL]
    kept = batched_nms(xyxy, scores, classes, settings.iou) if spec.postprocessing.nms else scores.argsort().flip(0)
    found = torch.column_stack([xyxy, scores, classes])[kept].numpy(force=True)
    return ((found[:, :4] - margins * 2) / scale).clip(0, frame_size * 2), found[:, 4], found[:, 5].astype(int)


def compiled_export(model: ImportedModel, frame: Tensor, settings: Settings) -> Callable[[], Result]:
    """An export's letterbox and network in fp16, compiled by torch into one CUDA graph."""
    require("torchvision")
    spec, frame_size = model.spec, (frame.shape[1], frame.shape[0])
    network = NetworkModule(lower(model.graph), {})
    network.to(frame.device, torch.float16, memory_format=torch.channels_last)  # type: ignore[call-overload]
    left, top, width, height = placement(frame_size, spec.size, spec.resize, spec.preprocessing)
    margins = left, spec.size[0] - width - left, top, spec.size[1] - height - top
    fitted = replace(spec, size=(width, height))

    def forward() -> Any:
        pixels = resized(frame[None], fitted, torch.float16)
        return network(functional.pad(pixels, margins, value=spec.preprocessing.fill / 255))

    torch.compiler.reset()
    with torch.no_grad(), torch.backends.cudnn.flags(enabled=True, benchmark=True):
        run = Graphed(torch.compile(forward, dynamic=False))
    settings = replace(settings, multi_label=False)
    return lambda: decoded_and_suppressed(run(), spec, settings, width / frame_size[0], (left, top), frame_size)
