"""What the torch interpreter implements of ONNX. Anything else is refused by name, and gives no wrong result."""

from collections.abc import Iterator, Mapping
from typing import Any

import onnx
from onnx import TensorProto, helper

from yolort.common.errors import YolortError
from yolort.graph.placement import host_inputs, operands, values_on_host

_OLDEST_OPSET = 11  # before it, several operators took other inputs or meant something else
_ANY = None
_WINDOW = {
    "auto_pad": (b"NOTSET", b"VALID", b"SAME_UPPER", b"SAME_LOWER"),
    "dilations": _ANY,
    "kernel_shape": _ANY,
    "pads": _ANY,
    "strides": _ANY,
}
_FLOATS = TensorProto.FLOAT, TensorProto.FLOAT16, TensorProto.BFLOAT16, TensorProto.DOUBLE
_INTEGERS = TensorProto.INT64, TensorProto.INT32, TensorProto.INT8, TensorProto.UINT8, TensorProto.BOOL
TYPES = _FLOATS + _INTEGERS
_REDUCTION = {"axes": _ANY, "keepdims": _ANY, "noop_with_empty_axes": _ANY}
_QUANTISED = {"axis": _ANY, "block_size": (0,), "output_dtype": (0,)}

# Each operator's attributes, with the values that are implemented. Some have an effect only on what is refused:
# momentum on training, saturate and round_mode on 8-bit floats, storage_order on MaxPool's indices, and
# extrapolation_value on tf_crop_and_resize.
ATTRIBUTES: dict[str, Mapping[str, Any]] = {
    "AveragePool": _WINDOW | {"ceil_mode": _ANY, "count_include_pad": _ANY, "dilations": ([1, 1],)},
    "BatchNormalization": {"epsilon": _ANY, "momentum": _ANY, "training_mode": (0,)},
    "Cast": {"round_mode": _ANY, "saturate": _ANY, "to": TYPES},
    "Concat": {"axis": _ANY},
    "Conv": _WINDOW | {"group": _ANY},
    "ConvTranspose": {
        "auto_pad": (b"NOTSET",),
        **dict.fromkeys(("dilations", "group", "kernel_shape", "output_padding", "pads", "strides"), _ANY),
    },
    "DequantizeLinear": _QUANTISED,
    "Gather": {"axis": _ANY},
    "HardSigmoid": {"alpha": _ANY, "beta": _ANY},
    "LeakyRelu": {"alpha": _ANY},
    "MaxPool": _WINDOW | {"ceil_mode": _ANY, "storage_order": _ANY},
    "Pad": {"mode": (b"constant", b"reflect", b"edge", b"wrap")},
    "QuantizeLinear": _QUANTISED | {"precision": (0,), "saturate": _ANY},
    "ReduceMax": _REDUCTION,
    "ReduceMean": _REDUCTION,
    "ReduceSum": _REDUCTION,
    "Reshape": {"allowzero": _ANY},
    "Resize": {
        "antialias": (0,),
        "axes": _ANY,
        "coordinate_transformation_mode": (
            b"half_pixel",
            b"half_pixel_symmetric",
            b"pytorch_half_pixel",
            b"align_corners",
            b"asymmetric",
        ),
        "cubic_coeff_a": _ANY,
        "exclude_outside": _ANY,
        "extrapolation_value": _ANY,
        "keep_aspect_ratio_policy": (b"stretch",),
        "mode": (b"nearest", b"linear", b"cubic"),
        "nearest_mode": (b"round_prefer_floor", b"round_prefer_ceil", b"floor", b"ceil"),
    },
    "Shape": {"end": _ANY, "start": _ANY},
    "Softmax": {"axis": _ANY},
    "Split": {"axis": _ANY, "num_outputs": _ANY},
    "Transpose": {"perm": _ANY},
}
_PLAIN = "Add Clip Div GlobalAveragePool HardSwish Identity Mish Mul Relu Sigmoid Slice Softplus Squeeze Sub Tanh"
_PLAIN += " Exp Expand MatMul Neg PRelu Pow Sqrt Unsqueeze"
ATTRIBUTES |= {kind: {} for kind in _PLAIN.split()}
_WINDOWED = ("AveragePool", "Conv", "ConvTranspose", "MaxPool")
_FLOATS_ONLY = (*_WINDOWED, "MatMul", "PRelu", "Pow", "ReduceMax", "ReduceMean", "ReduceSum", "Resize")
_TAKE_HOST_SCALARS = ("Add", "Div", "Mul", "Sub")  # torch passes one as an argument of the kernel


def check_supported(model: onnx.ModelProto, user: str) -> None:
    """Refuse a graph that would not be run as ONNX defines it. `user` names who is asking, for the message."""
    # ONNX infers nothing through an operator that it does not know.
    missing = set(_unknown(model)) or set(_unsupported(model.graph, *_types_and_ranks(model)))
    if missing:
        raise YolortError(
            f"the network uses {', '.join(sorted(missing))}, which {user} does not support. "
            "Use the cpu or tensorrt backend, in floating point."
        )


def _unknown(model: onnx.ModelProto) -> Iterator[str]:
    graph = model.graph
    yield from (f"opset {o.version}" for o in model.opset_import if not o.domain and o.version < _OLDEST_OPSET)
    constants = {tensor.name for tensor in graph.initializer}
    yield from (f"a second input ({value.name})" for value in graph.input[1:] if value.name not in constants)
    kinds = {f"{node.domain}.{node.op_type}" if node.domain else node.op_type for node in graph.node}
    yield from kinds - set(ATTRIBUTES)
    if "Softmax" in kinds and any(not opset.domain and opset.version < 13 for opset in model.opset_import):
        yield "Softmax from before opset 13"


def _unsupported(graph: onnx.GraphProto, types: dict[str, int], ranks: dict[str, int]) -> Iterator[str]:
    constants = {tensor.name for tensor in graph.initializer}
    yield from (f"{TensorProto.DataType.Name(kind)} values" for kind in types.values() if kind not in TYPES)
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
    implemented = ATTRIBUTES[node.op_type]
    for attribute in node.attribute:
        name, value = attribute.name, helper.get_attribute_value(attribute)
        if name not in implemented:
            yield f"{node.op_type} with {name}"
        elif implemented[name] is not _ANY and value not in implemented[name]:
            yield f"{node.op_type} with {name}={value.decode() if isinstance(value, bytes) else value}"


def _types_and_ranks(model: onnx.ModelProto) -> tuple[dict[str, int], dict[str, int]]:
    """The type and the rank of each value for which ONNX can infer them."""
    graph = onnx.shape_inference.infer_shapes(model).graph
    tensors = {value.name: value.type.tensor_type for value in (*graph.input, *graph.value_info, *graph.output)}
    types = {name: tensor.elem_type for name, tensor in tensors.items() if tensor.elem_type}
    ranks = {name: len(tensor.shape.dim) for name, tensor in tensors.items() if tensor.HasField("shape")}
    types |= {constant.name: constant.data_type for constant in graph.initializer}
    return types, ranks | {constant.name: len(constant.dims) for constant in graph.initializer}
