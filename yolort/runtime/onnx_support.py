"""What the torch operators implement of ONNX. Anything else is refused by name, before it can give a wrong result."""

from collections.abc import Iterator, Mapping
from typing import Any

import onnx
from onnx import TensorProto, helper

from yolort.errors import YolortError
from yolort.runtime import onnx_resize
from yolort.runtime.onnx_operators import OPERATORS, TORCH_TYPES
from yolort.runtime.onnx_placement import host_inputs, operands, values_on_host

_OLDEST_OPSET = 11  # before it, several operators took other inputs or meant something else
_ANY = None
_WINDOW = {
    "auto_pad": (b"NOTSET", b"VALID", b"SAME_UPPER", b"SAME_LOWER"),
    "dilations": _ANY,
    "kernel_shape": _ANY,
    "pads": _ANY,
    "strides": _ANY,
}
_QUANTISED = {"axis": _ANY, "block_size": (0,), "output_dtype": (0,)}

# Each operator's attributes, with the values that are implemented. Some have an effect only on what is refused:
# momentum on training, saturate and round_mode on 8-bit floats, storage_order on MaxPool's indices, and
# extrapolation_value on tf_crop_and_resize.
ATTRIBUTES: dict[str, Mapping[str, Any]] = {
    "AveragePool": _WINDOW | {"ceil_mode": _ANY, "count_include_pad": _ANY, "dilations": ([1, 1],)},
    "BatchNormalization": {"epsilon": _ANY, "momentum": _ANY, "training_mode": (0,)},
    "Cast": {"round_mode": _ANY, "saturate": _ANY, "to": tuple(TORCH_TYPES)},
    "Concat": {"axis": _ANY},
    "Conv": _WINDOW | {"group": _ANY},
    "DequantizeLinear": _QUANTISED,
    "HardSigmoid": {"alpha": _ANY, "beta": _ANY},
    "LeakyRelu": {"alpha": _ANY},
    "MaxPool": _WINDOW | {"ceil_mode": _ANY, "storage_order": _ANY},
    "Pad": {"mode": (b"constant", b"reflect", b"edge", b"wrap")},
    "QuantizeLinear": _QUANTISED | {"precision": (0,), "saturate": _ANY},
    "ReduceMean": {"axes": _ANY, "keepdims": _ANY, "noop_with_empty_axes": _ANY},
    "Reshape": {"allowzero": _ANY},
    "Resize": {
        "antialias": (0,),
        "axes": _ANY,
        "coordinate_transformation_mode": onnx_resize.TRANSFORMS,
        "cubic_coeff_a": _ANY,
        "exclude_outside": _ANY,
        "extrapolation_value": _ANY,
        "keep_aspect_ratio_policy": (b"stretch",),
        "mode": onnx_resize.MODES,
        "nearest_mode": tuple(onnx_resize.ROUNDINGS),
    },
    "Shape": {"end": _ANY, "start": _ANY},
    "Split": {"axis": _ANY, "num_outputs": _ANY},
    "Transpose": {"perm": _ANY},
}
_WINDOWED = ("AveragePool", "Conv", "MaxPool")
_FLOATS_ONLY = (*_WINDOWED, "ReduceMean", "Resize")
_INTEGERS = {kind for kind, dtype in TORCH_TYPES.items() if not dtype.is_floating_point}
_TAKE_HOST_SCALARS = ("Add", "Div", "Mul", "Sub")  # torch passes one as an argument of the kernel


def check_supported(model: onnx.ModelProto, user: str) -> None:
    """Refuse a graph that `Program` would not run as ONNX defines it. `user` names who is asking, for the message."""
    if missing := sorted(set(_unsupported(model))):
        raise YolortError(
            f"the network uses {', '.join(missing)}, which {user} does not support. "
            "Use the cpu or tensorrt backend, in floating point."
        )


def _unsupported(model: onnx.ModelProto) -> Iterator[str]:
    graph = model.graph
    yield from (f"opset {o.version}" for o in model.opset_import if not o.domain and o.version < _OLDEST_OPSET)
    constants = {tensor.name for tensor in graph.initializer}
    yield from (f"a second input ({value.name})" for value in graph.input[1:] if value.name not in constants)
    kinds = {f"{node.domain}.{node.op_type}" if node.domain else node.op_type for node in graph.node}
    if unknown := kinds - set(OPERATORS):
        yield from unknown
        return
    types, ranks = _types_and_ranks(model)
    yield from (f"{TensorProto.DataType.Name(kind)} values" for kind in types.values() if kind not in TORCH_TYPES)
    on_host = values_on_host(graph)
    for node in graph.node:
        kind = node.op_type
        yield from _unsupported_attributes(node)
        if kind != "Split" and any(node.output[1:]):
            yield f"{kind} with more than one output"
        if kind in _WINDOWED and any(ranks.get(name, 4) != 4 for name in node.input[:2]):
            yield f"{kind} over other than two dimensions"
        if kind in _FLOATS_ONLY and types.get(node.input[0]) in _INTEGERS:
            yield f"{kind} of integers"
        for name in set(host_inputs(node)) - on_host:
            formal = onnx.defs.get_schema(kind).inputs[list(node.input).index(name, 1)].name
            yield f"{kind} with its input '{formal}' computed from the pixels"
        if node.output[0] not in on_host:
            copied = on_host.intersection(operands(node)) - constants
            if any(kind not in _TAKE_HOST_SCALARS or ranks.get(name) != 0 for name in copied):
                yield f"{kind} of pixels with values computed from a shape"


def _unsupported_attributes(node: onnx.NodeProto) -> Iterator[str]:
    implemented = ATTRIBUTES.get(node.op_type, {})
    for attribute in node.attribute:
        name, value = attribute.name, helper.get_attribute_value(attribute)
        if name not in implemented:
            yield f"{node.op_type} with {name}"
        elif implemented[name] is not _ANY and value not in implemented[name]:
            yield f"{node.op_type} with {name}={value.decode() if isinstance(value, bytes) else value}"


def _types_and_ranks(model: onnx.ModelProto) -> tuple[dict[str, int], dict[str, int]]:
    """Of each value for which ONNX can infer them."""
    graph = onnx.shape_inference.infer_shapes(model).graph
    tensors = {value.name: value.type.tensor_type for value in (*graph.input, *graph.value_info, *graph.output)}
    types = {name: tensor.elem_type for name, tensor in tensors.items() if tensor.elem_type}
    ranks = {name: len(tensor.shape.dim) for name, tensor in tensors.items() if tensor.HasField("shape")}
    for constant in graph.initializer:
        types[constant.name], ranks[constant.name] = constant.data_type, len(constant.dims)
    return types, ranks
