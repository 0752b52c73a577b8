"""From what a user names to what the compiler or an export starts from."""

import copy
from pathlib import Path

import torch

from yolort.common.console import log
from yolort.common.errors import YolortError
from yolort.common.files import StrPath
from yolort.common.runs import newest_checkpoint
from yolort.core.preprocessing import Resize
from yolort.core.spec import Size
from yolort.graph.imported_model import ImportedModel
from yolort.models.load import load_model
from yolort.models.model import Model
from yolort.models.names import Names
from yolort.models.onnx.importer import import_onnx
from yolort.models.reference import torch_reference
from yolort.models.to_onnx import to_onnx


def named_or_newest(model: Model | StrPath | None, weights: StrPath | None) -> Model | StrPath | None:
    if model is None and weights is None:
        log.info("Model: %s, of the newest run", model := newest_checkpoint())
    return model


def prepare(
    model: Model | StrPath | None,
    weights: StrPath | None,
    names: Names | None,
    size: Size | None,
    resize: Resize | None,
    classifier: bool = False,
) -> Model:
    """A detector on the CPU, in fp32 and eval mode. A caller's own `Model` is left as it is."""
    if isinstance(model, Model):
        if weights is not None or names is not None:
            raise YolortError("a Model has its own weights and names. Leave those arguments out.")
        ready = copy.deepcopy(model).to("cpu", torch.float32).eval().with_input(size, resize)
    elif isinstance(model, torch.nn.Module):
        raise YolortError(
            "a module does not say what its outputs mean. Wrap it: yolort.Model(module, yolort.Spec(...))."
        )
    else:
        ready = load_model(model, weights, names=names, size=size, resize=resize)
    if not ready.spec.heads and not classifier:
        raise YolortError(
            "this model is a classifier. Start a detector from it: yolort train DATA --model yolov2 --weights ..."
        )
    return ready


def import_model(
    model: Model | StrPath | None,
    weights: StrPath | None,
    names: Names | None,
    size: Size | None,
    resize: Resize | None,
    family: str | None = None,
    input: str | None = None,
) -> ImportedModel:
    if not isinstance(model, torch.nn.Module | None) and Path(model).suffix.lower() == ".onnx":
        if weights is not None:
            raise YolortError(f"{model}: an ONNX file has its own weights. Leave out --weights.")
        return import_onnx(Path(model), names, size, resize, family, input)
    if family is not None or input is not None:
        option = "--input" if family is None else "--family"
        raise YolortError(f"{option} is for an ONNX file. Other models describe their own input, so leave it out.")
    ready = prepare(model, weights, names, size, resize)
    head_shapes = ready.head_shapes()  # a network that does not fit its spec is refused before it is exported
    architecture = ready.architecture or {}
    stride = architecture["stride"] if architecture.get("pads_to_stride") and ready.spec.resize == "letterbox" else 0
    return ImportedModel(to_onnx(ready), ready.spec, head_shapes, torch_reference(ready), stride)
