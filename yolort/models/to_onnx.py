"""A model as ONNX with a free batch size."""

import contextlib
import io
import logging
import warnings
from collections.abc import Iterator

import numpy as np
import onnx
import torch
from onnx import TensorProto, helper, numpy_helper

from yolort.common.errors import YolortError
from yolort.graph.passes import rename
from yolort.graph.writer import INPUT, OPSET, batched, empty_model, head_name
from yolort.models.darknet.network import Darknet
from yolort.models.darknet.to_onnx import darknet_to_onnx
from yolort.models.model import Model


def to_onnx(model: Model) -> onnx.ModelProto:
    """float32, from "images" to "head0", "head1" and so on. The model must be on the CPU and in eval mode."""
    if isinstance(model.network, Darknet):
        return darknet_to_onnx(model.network, model.spec.size)
    exported, result = _export(model).graph, empty_model(model.spec.size)
    # Only the arithmetic is kept. The exporter also records names, source paths and stack traces.
    graph = result.graph
    for tensor in exported.initializer:
        graph.initializer.append(numpy_helper.from_array(numpy_helper.to_array(tensor), tensor.name))
    for number, node in enumerate(exported.node):
        if node.op_type == "Constant":
            value = helper.get_attribute_value(node.attribute[0])
            array = numpy_helper.to_array(value) if isinstance(value, TensorProto) else np.array(value)
            array = array.astype(np.float32) if node.attribute[0].name.startswith("value_float") else array
            graph.initializer.append(numpy_helper.from_array(array, node.output[0]))
        else:
            graph.node.append(helper.make_node(node.op_type, node.input, node.output, f"n{number}"))
            graph.node[-1].attribute.extend(node.attribute)
    graph.output.extend(batched(head_name(index), shape) for index, shape in enumerate(model.head_shapes()))
    values = [tensor.name for tensor in graph.initializer] + [name for node in graph.node for name in node.output]
    kept = {"", *(output.name for output in graph.output)}
    rename(graph, {name: f"v{number}" for number, name in enumerate(values) if name not in kept})
    return result


@contextlib.contextmanager
def _hushed() -> Iterator[None]:
    logger = logging.getLogger("torch.onnx")
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"), contextlib.redirect_stderr(io.StringIO()):
            yield
    finally:
        logger.setLevel(level)


def _export(model: Model) -> onnx.ModelProto:
    width, height = model.spec.size
    try:
        with _hushed():
            program = torch.onnx.export(
                model,
                (torch.zeros(2, 3, height, width),),
                input_names=[INPUT],
                output_names=[head_name(index) for index in range(len(model.spec.heads))],
                dynamic_shapes=({0: "batch"},),
                opset_version=OPSET,
                dynamo=True,
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        cause = str(error.__cause__ or error).strip().splitlines()[0]
        raise YolortError(
            f"the network cannot be exported ({cause}). Its forward must work with torch.export."
        ) from error
    assert program is not None
    return program.model_proto
