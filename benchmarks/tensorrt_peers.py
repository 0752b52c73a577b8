"""TensorRT engines that end in NVIDIA's own NMS: the network layer, or the EfficientNMS plugin."""

from collections.abc import Callable

import numpy as np
import onnx
import torch
from onnx import TensorProto, helper

from benchmarks.peers import IOU, MAX_DET, NotAvailableError, Result
from benchmarks.torch_peers import Graphed, require, resized
from yolort import Model
from yolort.backends.tensorrt.builder import build_engine
from yolort.backends.tensorrt.libraries import FULL, library
from yolort.backends.tensorrt.network import LoadedEngine
from yolort.core.devices import choose_device
from yolort.export.decoding import write_decode
from yolort.graph.precision import with_precision
from yolort.graph.writer import GraphWriter
from yolort.models.to_onnx import to_onnx

_OUTPUTS = {"boxes": (TensorProto.FLOAT, 4), "scores": (TensorProto.FLOAT,), "classes": (TensorProto.INT32,)}


def with_nms(model: Model, precision: str, conf: float, plugin: bool) -> onnx.ModelProto:
    """For one image. Its outputs have `MAX_DET` rows, and the rows that are not used score 0."""
    result = with_precision(to_onnx(model), precision)
    graph, write = result.graph, GraphWriter(result.graph, "d")
    heads = [write.Cast(head.name, to=TensorProto.FLOAT) for head in graph.output]
    boxes, scores = write_decode(write, heads, model.spec, model.head_shapes())
    if plugin:
        fields = {"background_class": -1, "box_coding": 0, "score_activation": 0, "plugin_version": "1"}
        fields |= {"iou_threshold": IOU, "score_threshold": conf, "max_output_boxes": MAX_DET}
        node = helper.make_node("EfficientNMS_TRT", [boxes, scores], ["count", *_OUTPUTS], "nms", **fields)  # type: ignore[arg-type]
        graph.node.append(node)
    else:
        scores = write.Transpose(scores, perm=[0, 2, 1])
        kept = write.NonMaxSuppression(boxes, scores, [MAX_DET], [IOU], [conf])
        first = np.arange(MAX_DET)  # TensorRT's layer, unlike ONNX's operator, sorts its rows by falling score
        best = write.Gather(write.Concat(write.GatherND(scores, kept), np.zeros(MAX_DET), axis=0), first, axis=0)
        kept = write.Gather(write.Concat(kept, np.zeros((MAX_DET, 3), np.int64), axis=0), first, axis=0)
        write.node("Unsqueeze", write.GatherND(boxes, write.Gather(kept, [0, 2], axis=1)), [0], output="boxes")
        write.node("Unsqueeze", best, [0], output="scores")
        classes = write.Cast(write.Gather(kept, 1, axis=1), to=TensorProto.INT32)
        write.node("Unsqueeze", classes, [0], output="classes")
    del graph.output[:]
    for name, (kind, *rest) in _OUTPUTS.items():
        graph.output.append(helper.make_tensor_value_info(name, kind, [1, MAX_DET, *rest]))
    if plugin:
        graph.output.append(helper.make_tensor_value_info("count", TensorProto.INT32, [1, 1]))
    return result


def tensorrt_pipeline(model: Model, frames: torch.Tensor, conf: float, plugin: bool) -> Callable[[], Result]:
    """fp16, with torch's resize in front. With the plugin it is one CUDA graph; the layer cannot be captured."""
    require(FULL)
    trt, logger = library(FULL)
    trt.init_libnvinfer_plugins(logger, "")
    if plugin and not any(one.name == "EfficientNMS_TRT" for one in trt.get_plugin_registry().all_creators):
        raise NotAvailableError(f"TensorRT {trt.__version__} has no EfficientNMS")
    loaded = LoadedEngine(FULL, build_engine(with_nms(model, "fp16", conf, plugin), FULL, choose_device(0).gpu, 1))
    context, stream = loaded.engine.create_execution_context(), torch.cuda.Stream()
    images = resized(frames, model.spec, torch.float16).contiguous()
    tensors = loaded.attach(context, {"images": images}, frames.device)
    size = np.tile(frames.shape[2:0:-1], 2)

    def launch() -> None:
        images.copy_(resized(frames, model.spec, torch.float16))
        loaded.check(context.execute_async_v3(torch.cuda.current_stream().cuda_stream), "run the engine")

    torch.cuda.synchronize()
    with torch.cuda.stream(stream):
        run: Callable[[], None] = Graphed(launch) if plugin else launch
        run()

    def detect() -> Result:
        with torch.cuda.stream(stream):
            run()
            xyxy, scores, classes = (tensors[name][0].numpy(force=True) for name in _OUTPUTS)
        used = scores > 0
        return (xyxy[used] * size / np.tile(model.spec.size, 2)).clip(0, size), scores[used], classes[used]

    return detect
