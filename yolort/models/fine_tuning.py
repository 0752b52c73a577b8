"""An imported detector as a `Model`, and giving it other classes."""

import math
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np

from yolort.common.console import log
from yolort.common.errors import YolortError
from yolort.common.names import plain_name
from yolort.core.heads import Head, tensors_of
from yolort.core.network.network import Network
from yolort.core.network.operations import LINEAR, Concat, Convolution
from yolort.core.network.storage import network_to_json
from yolort.core.spec import Spec
from yolort.graph.lowering import UnsupportedError, lower
from yolort.models.model import Model
from yolort.models.names import Names
from yolort.models.network_module import NetworkModule
from yolort.models.onnx.importer import import_onnx

_CLASS_RATE = 0.5  # a class layer's share of the learning rate
_USUAL_OBJECTS = 5  # in an image, from which a new class's bias starts


def model_from_onnx(
    path: Path, names: Names | None = None, family: str | None = None, input: str | None = None
) -> Model:
    imported = import_onnx(path, names, family=family, input=input)
    spec = imported.spec
    refusal = f"{path}: can be built into a plan, but not trained or loaded as a torch model, since"
    if spec.extra:
        raise YolortError(
            f"{refusal} it gives {spec.extra.title}, and yolort trains only boxes. Use a detection model."
        )
    if spec.heads[0].kind == "boxes":
        raise YolortError(f"{refusal} its heads are of no kind that yolort has a loss for. See docs/onnx.md.")
    try:
        network = lower(imported.graph)
    except UnsupportedError as error:
        raise YolortError(f"{refusal} its network has {error}. Use a model that runs on yolort's kernels.") from error
    if None in (_class_layer(network, tensor) for tensor in tensors_of(network.heads)):
        raise YolortError(f"{refusal} its classes do not come from a plain convolution. Export it unedited.")
    return _model(network, spec, pads_to_stride=bool(imported.stride))


def _class_layer(network: Network, head: int) -> int | None:
    """The convolution that gives a head's classes: alone, or as the last entries of each anchor."""
    maker = network.operations[head]
    tensor = maker.inputs[-1] if isinstance(maker, Concat) else head
    layer = network.operations.get(tensor)
    is_plain = isinstance(layer, Convolution) and layer.groups == len(layer.inputs) == 1 and layer.activation == LINEAR
    return tensor if is_plain and network.reader_counts()[tensor] == 1 else None


def _model(network: Network, spec: Spec, pads_to_stride: bool) -> Model:
    """With batch norm folded in, each layer's weights have their own scale, so each one's rate follows its size."""
    class_layers = {_class_layer(network, head) for head in tensors_of(network.heads)}
    rates = {}
    for tensor, operation in network.operations.items():
        if isinstance(operation, Convolution):
            size = max(float(np.sqrt(np.square(operation.weights).mean())), 1e-6)
            # Rounded, so that the optimiser has few groups.
            rates[str(tensor)] = _CLASS_RATE if tensor in class_layers else 2 ** (round(2 * math.log2(size)) / 2)
    shapes = network.shapes(spec.size)
    architecture = {
        "kind": "network",
        "network": network_to_json(network)[0],
        "rates": rates,
        "stride": max(spec.size[0] // shapes[head].columns for head in tensors_of(network.heads)),
        "pads_to_stride": pads_to_stride,
        "end_to_end": not spec.postprocessing.nms,
    }
    return Model(NetworkModule(network, rates), spec, architecture)


def with_classes(model: Model, names: Sequence[str]) -> Model:
    """A class that the model has under the same name keeps its weights."""
    assert isinstance(model.network, NetworkModule)
    assert model.architecture
    spec = model.spec
    exact = {name: k for k, name in reversed(list(enumerate(spec.names)))}
    plain = {plain_name(name): k for k, name in reversed(list(enumerate(spec.names)))}
    sources = [exact.get(name, plain.get(plain_name(name), -1)) for name in names]
    log.info(
        f"{sum(source >= 0 for source in sources)} of the {len(names)} classes are the model's, and keep their weights."
    )
    network = model.network.to_network()
    operations = dict(network.operations)
    shapes = network.shapes(spec.size)
    for head, tensor in zip(spec.heads, tensors_of(network.heads), strict=True):
        at = _class_layer(network, tensor)
        assert at is not None
        layer = operations[at]
        assert isinstance(layer, Convolution)
        prior = _prior(head, len(names), spec.size[0] / shapes[tensor].columns)
        weights = _by_new_class(layer.weights, head, spec.classes, sources, 0.0)
        operations[at] = replace(
            layer, weights=weights, bias=_by_new_class(layer.bias, head, spec.classes, sources, prior)
        )
    renamed = replace(spec, names=tuple(names))
    return _model(replace(network, operations=operations), renamed, model.architecture["pads_to_stride"])


def _prior(head: Head, classes: int, stride: float) -> float:
    """The logit that a new class starts at. Where objectness has found the object, one of the classes is right."""
    if head.layout.has_objectness:
        return -math.log(max(classes - 1, 0.02))
    return math.log(_USUAL_OBJECTS / classes / (640 / stride) ** 2)


def _by_new_class(array: np.ndarray, head: Head, classes: int, sources: Sequence[int], fill: float) -> np.ndarray:
    """A layer's weights or biases, whose classes are now the old ones at `sources`, and `fill` where that is -1."""
    by_anchor = array.reshape(len(head.anchors), -1, *array.shape[1:])
    others, old = np.split(by_anchor, [by_anchor.shape[1] - classes], axis=1)
    new = old[:, sources]
    new[:, np.less(sources, 0)] = fill
    return np.concatenate([others, new], axis=1).reshape(-1, *array.shape[1:])
