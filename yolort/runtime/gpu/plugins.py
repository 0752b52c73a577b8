"""The plugins in TensorRT: loading them, their layers as ONNX nodes, and the loss through its plugin."""

import functools
from collections.abc import Sequence
from typing import Any

import onnx
import torch
from onnx import TensorProto, helper, numpy_helper
from torch import Tensor

from yolort.errors import YolortError
from yolort.ops.loss import Loss
from yolort.ops.loss_config import LossConfig
from yolort.ops.settings import GEOMETRY_WORDS, SETTINGS_WORDS, head_spec
from yolort.ops.target import setting_up
from yolort.runtime.driver import Gpu
from yolort.runtime.gpu.builder import build_engine
from yolort.runtime.gpu.plugin_library import LIBRARY
from yolort.runtime.gpu.queue import Queue
from yolort.runtime.gpu.tensorrt import FULL, LoadedEngine, library
from yolort.spec import Spec

_DOMAIN = "yolort"
_FIELDS = "classes", "width", "height", "kinds", "anchor_counts", "anchors", "scales"


@functools.cache
def load_plugins() -> None:
    trt, logger = library(FULL)
    registry = trt.get_plugin_registry()
    if registry.get_creator("YolortNms", "1", "") is None and not registry.load_library(str(LIBRARY)):
        raise YolortError(f"{LIBRARY}: TensorRT could not load it ({logger.explain()}). See `yolort doctor`.")


def _tensor(name: str, kind: int, *shape: int) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(name, kind, ["batch", *shape])


def _add_node(
    model: onnx.ModelProto, spec: Spec, kind: str, inputs: list[str], outputs: list[str], **extra: Any
) -> None:
    graph = model.graph
    if not any(opset.domain == _DOMAIN for opset in model.opset_import):
        model.opset_import.append(helper.make_opsetid(_DOMAIN, 1))
        if spec.tree:
            graph.initializer.append(numpy_helper.from_array(spec.tree.table, "tree"))
    inputs = [*(f"head{index}" for index in range(len(spec.heads))), *inputs, *(["tree"] if spec.tree else [])]
    fields: dict[str, Any] = (
        dict(zip(_FIELDS, head_spec(spec), strict=True)) | {"has_tree": int(bool(spec.tree))} | extra
    )
    fields["scales"] = list(map(float, fields["scales"]))  # an attribute's type is that of its values
    graph.node.append(helper.make_node(kind, inputs, outputs, kind, domain=_DOMAIN, **fields))


def append_postprocessing(model: onnx.ModelProto, spec: Spec, max_det: int) -> None:
    """Decode and NMS after the heads, which stay outputs too, for verification and the loss."""
    floats, ints, thresholds = TensorProto.FLOAT, TensorProto.INT32, ["settings", "class_conf"]
    widths = {"settings": SETTINGS_WORDS, "class_conf": spec.classes, "geometry": GEOMETRY_WORDS}
    model.graph.input.extend(_tensor(name, floats, width) for name, width in widths.items())
    results = [
        _tensor("boxes", floats, max_det, 4),
        _tensor("scores", floats, max_det),
        _tensor("classes", ints, max_det),
        _tensor("counts", ints, 1),
    ]
    _add_node(model, spec, "YolortDecode", thresholds, ["best", "records"])
    inputs = [*thresholds, "best", "records", "geometry"]
    _add_node(model, spec, "YolortNms", inputs, [result.name for result in results], max_det=max_det)
    model.graph.output.extend(results)


def loss_model(spec: Spec, head_shapes: Sequence[Sequence[int]], truths: int, config: LossConfig) -> onnx.ModelProto:
    """The loss layer alone. Its outputs are the terms, the counts and a gradient for each head."""
    floats = TensorProto.FLOAT
    inputs = [_tensor(f"head{index}", floats, *shape) for index, shape in enumerate(head_shapes)]
    outputs = [_tensor("terms", floats, 3), _tensor("counts", TensorProto.INT32, 3)]
    outputs += [_tensor(f"gradient{index}", floats, *shape) for index, shape in enumerate(head_shapes)]
    graph = helper.make_graph([], "loss", [*inputs, _tensor("truths", floats, truths, 6)], outputs)
    model = helper.make_model(graph, opset_imports=[helper.make_opsetid("", 18)], ir_version=8)
    params = config.packed(config.prior_images)
    _add_node(model, spec, "YolortRegionLoss", ["truths"], [output.name for output in outputs], params=params)
    return model


@functools.lru_cache(maxsize=8)
def _loss_engine(spec: Spec, shapes: tuple[Any, ...], truths: int, config: LossConfig, gpu: Gpu) -> LoadedEngine:
    load_plugins()
    return LoadedEngine(FULL, build_engine(loss_model(spec, shapes, truths, config), FULL, gpu, 1))


def plugin_loss(heads: Sequence[Tensor], truths: Tensor, spec: Spec, config: LossConfig, gpu: Gpu) -> Loss:
    """One image's loss through the plugin. It has an engine of its own, so that serving does not pay for it."""
    room = max(256, 1 << truths.shape[1].bit_length())
    truths = torch.nn.functional.pad(truths, (0, 0, 0, room - truths.shape[1]), value=-1)
    with setting_up, (queue := Queue(gpu.number)).active():
        loaded = _loss_engine(spec, tuple(head.shape[1:] for head in heads), room, config, gpu)
        inputs = {f"head{i}": head.cuda().contiguous() for i, head in enumerate(heads)} | {"truths": truths.cuda()}
        context = loaded.engine.create_execution_context()
        tensors = loaded.attach(context, inputs, queue.target.device)
        loaded.check(context.execute_async_v3(queue.handle), "run the loss")
        terms, counts = tensors["terms"].cpu(), tensors["counts"].cpu()
    return Loss.of(terms.sum(1), terms, counts, config)
