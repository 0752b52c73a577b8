"""A model as ONNX with a free batch size."""

import contextlib
import io
import logging
import warnings
from collections.abc import Iterator

import onnx
import torch

from yolort.common.errors import YolortError
from yolort.graph.network_to_onnx import network_to_onnx
from yolort.graph.passes import canonicalise
from yolort.graph.writer import INPUT, OPSET, head_name, write_model
from yolort.models.darknet.network import Darknet
from yolort.models.darknet.to_onnx import darknet_to_onnx
from yolort.models.model import Model
from yolort.models.network_module import NetworkModule


def to_onnx(model: Model) -> onnx.ModelProto:
    """Canonical, from "images" to "head0", "head1" and so on. The model must be on the CPU and in eval mode."""
    width, height = model.spec.size
    if isinstance(model.network, Darknet):
        exported = darknet_to_onnx(model.network, (width, height))
    elif isinstance(model.network, NetworkModule):
        exported = network_to_onnx(model.network.to_network(), (width, height))
    else:
        exported = _export(model)
    return write_model(canonicalise(exported, ["batch", 3, height, width]).graph, (width, height), model.head_shapes())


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
