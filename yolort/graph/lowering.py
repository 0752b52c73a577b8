"""From an ONNX graph to a Network. A graph is lowered whole, or refused by the name of the node in the way."""

import math
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
import onnx
import onnx_ir as ir
from onnx.reference import ReferenceEvaluator

from yolort.common.errors import YolortError
from yolort.core.network import operations as ops
from yolort.core.network.network import IMAGE, Network
from yolort.core.network.permutations import numbered, operations_for
from yolort.graph import attention, network_fusion
from yolort.graph.fusion import weights_of
from yolort.graph.nodes import attributes, channel_affine, constant, producer, shape_of
from yolort.graph.passes import REPEAT, canonicalise

_MOVING = "DepthToSpace Flatten Gather Identity Reshape Slice SpaceToDepth Split Squeeze Transpose Unsqueeze".split()
_ACTIVATIONS: dict[str, ops.ActivationKind] = {
    "Relu": "leaky",
    "Sigmoid": "logistic",
    "Mish": "mish",
    "HardSwish": "hard_swish",
}
_WIDEST_WINDOW = 64


class UnsupportedError(YolortError):
    """The graph has something that a Network cannot express."""


class _Moved(NamedTuple):
    """A value that holds a tensor's elements in another order, times `scale`."""

    tensor: int
    positions: np.ndarray  # of each element in the channels-first tensor
    scale: float = 1.0


def lower(model: onnx.ModelProto) -> Network:
    """Raises UnsupportedError, whose message continues "the network has ..."."""
    image = [side.dim_value for side in model.graph.input[0].type.tensor_type.shape.dim]
    graph = canonicalise(model, [1, *image[1:]]).graph
    lowering = _Lowering(graph.inputs[0])
    for node in graph:
        lowering.add(node)
    heads = [lowering.tensor(value) for value in graph.outputs]
    return network_fusion.fuse(Network(lowering.operations, heads))


def _unsupported(node: ir.Node | None, what: str = "nodes") -> UnsupportedError:
    return UnsupportedError(f"{node.op_type} {what}" if node else "a constant in place of a tensor")


def _floats(array: Any) -> np.ndarray:
    return np.ascontiguousarray(array, np.float32)


def _image_shape(value: ir.Value | None) -> ops.Shape:
    """A vector counts as one pixel."""
    sides = shape_of(value)
    if len(sides) not in (2, 4) or sides[0] != 1:
        raise _unsupported(value.producer() if value else None)
    return ops.Shape(*(*sides, 1, 1)[1:4])


def _window(node: ir.Node, rows: int, columns: int) -> ops.Window:
    options = attributes(node)
    stride, *others = {*options.get("strides", [1])}
    dilation, *other_dilations = {*options.get("dilations", [1])}
    if others or other_dilations:
        raise _unsupported(node, "with unequal strides or dilations")
    before = list(options.get("pads", [0, 0, 0, 0])[:2])
    after = list(options.get("pads", [0, 0, 0, 0])[2:])
    for axis, side in enumerate((rows, columns)):
        reach = (shape_of(node.outputs[0])[2 + axis] - 1) * stride + (side - 1) * dilation + 1
        padding = max(reach - shape_of(node.inputs[0])[2 + axis], 0)
        if options.get("auto_pad", "").startswith("SAME"):
            before[axis] = (padding + (options["auto_pad"] == "SAME_LOWER")) // 2
        after[axis] = max(after[axis], padding - before[axis])  # more than is stated, under auto_pad or ceil_mode
    window = ops.Window(rows, columns, stride, dilation, *before, *after)
    if max(window) > _WIDEST_WINDOW:
        raise _unsupported(node, "with so wide a window")
    return window


def _activation(node: ir.Node) -> tuple[ir.Value | None, ops.Activation] | None:
    """The input and the function of a node that ends an activation."""
    options = attributes(node)
    if node.op_type in _ACTIVATIONS:
        return node.inputs[0], ops.Activation(_ACTIVATIONS[node.op_type])
    if node.op_type == "LeakyRelu" and 0 <= options.get("alpha", 0.01) <= 1:
        return node.inputs[0], ops.Activation("leaky", options.get("alpha", 0.01))
    if node.op_type == "HardSigmoid" and 0 <= options.get("alpha", 0.2) <= 1 and options.get("beta", 0.5) == 0.5:
        return node.inputs[0], ops.Activation("hard_sigmoid", options.get("alpha", 0.2))
    if node.op_type == "Clip" and [constant(bound) for bound in node.inputs[1:]] == [0, 6]:
        return node.inputs[0], ops.Activation("relu6")
    for x, gate in (node.inputs, node.inputs[::-1]) if node.op_type == "Mul" else ():
        sigmoid = producer(gate, "Sigmoid")
        if sigmoid and sigmoid.inputs[0] is x:
            return x, ops.Activation("swish")
    return None


class _Lowering:
    def __init__(self, image: ir.Value) -> None:
        self.operations: dict[int, ops.Operation] = {}
        self._shapes = {IMAGE: _image_shape(image)}
        self._tensors: dict[ir.Value | None, int] = {image: IMAGE}
        self._moved: dict[ir.Value | None, _Moved] = {}
        self._attention_weights: dict[ir.Value | None, attention.AttentionWeights] = {}
        self._absorbed: set[ir.Node] = set()

    def _emit(self, operation: ops.Operation) -> int:
        tensor = len(self.operations) + 1
        self.operations[tensor] = operation
        self._shapes[tensor] = operation.output_shape(*(self._shapes[source] for source in operation.inputs))
        return tensor

    def _scale(self, tensor: int, weights: Any = 1, bias: Any = 0, activation: ops.Activation = ops.LINEAR) -> int:
        ones = np.ones(self._shapes[tensor].channels)
        return self._emit(ops.Scale((tensor,), _floats(ones * weights), _floats(ones * bias), activation))

    def tensor(self, value: ir.Value | None) -> int:
        """The tensor that equals a value. Elements that have only been moved are put in place now."""
        if value not in self._tensors:
            shape = _image_shape(value)
            moved = self._as_moved(value)
            chain = operations_for(moved.positions.reshape(shape), self._shapes[moved.tensor])
            if chain is None:
                raise _unsupported(value.producer() if value else None, "that moves values between pixels")
            tensor = moved.tensor
            for operation in chain:
                tensor = self._emit(replace(operation, inputs=(tensor,)))
            self._tensors[value] = tensor if moved.scale == 1 else self._scale(tensor, moved.scale)
        return self._tensors[value]

    def _as_moved(self, value: ir.Value | None) -> _Moved:
        if value in self._moved:
            return self._moved[value]
        if value not in self._tensors:
            raise _unsupported(value.producer() if value else None)
        return _Moved(self._tensors[value], numbered(self._shapes[self._tensors[value]]).reshape(shape_of(value)))

    def add(self, node: ir.Node) -> None:
        factor = attention.scalar_factor(node)
        if node in self._absorbed:
            return
        if node.domain or not all(shape_of(value) for value in node.outputs):
            raise _unsupported(node)
        if node.op_type in _MOVING:
            self._move(node)
        elif factor and factor[0] in self._moved:
            moved = self._moved[factor[0]]
            self._moved[node.outputs[0]] = moved._replace(scale=moved.scale * factor[1])
        elif node.op_type == "MatMul" and constant(node.inputs[1]) is None:
            self._attend(node)
        else:
            self._tensors[node.outputs[0]] = self._compute(node)
            if len(node.outputs) > 1 or self._shapes[self._tensors[node.outputs[0]]] != _image_shape(node.outputs[0]):
                raise _unsupported(node, "of this shape")

    def _move(self, node: ir.Node) -> None:
        """The node is run on the elements' positions."""
        moved = self._as_moved(node.inputs[0])
        inputs = {str(value.name): constant(value) for value in node.inputs[1:] if value is not None}
        if any(array is None for array in inputs.values()):
            raise _unsupported(node, "with an input that is not constant")
        results = ReferenceEvaluator(ir.to_proto(node)).run(None, inputs | {str(node.inputs[0].name): moved.positions})  # type: ignore[union-attr]
        for value, positions in zip(node.outputs, results, strict=True):
            self._moved[value] = moved._replace(positions=np.asarray(positions))

    def _attend(self, node: ir.Node) -> None:
        """Either of attention's two products."""
        if weights := attention.attention_weights(node):
            self._absorbed.update(weights.nodes)
            self._attention_weights[weights.nodes[-1].outputs[0]] = weights
            return
        transposed = node.inputs[1] in self._attention_weights
        weights = self._attention_weights.get(node.inputs[transposed])
        if not weights or weights.transposed != transposed:
            raise _unsupported(node, "outside attention")
        queries, keys, values = map(self._as_moved, (*weights.product.inputs, node.inputs[not transposed]))
        by_token = (
            queries.positions,
            keys.positions.swapaxes(-1, -2),
            values.positions.swapaxes(-1, -2) if transposed else values.positions,
        )
        grid = self._shapes[queries.tensor][1:]
        pixels = math.prod(grid)
        inputs = []
        for moved, positions in zip((queries, keys, values), by_token, strict=True):
            channels = attention.head_channels(positions, pixels)
            if (
                channels is None
                or self._shapes[moved.tensor][1:] != grid
                or positions.shape[:-1] != by_token[0].shape[:-1]
            ):
                raise _unsupported(node, "in attention whose tokens are not the pixels")
            inputs.append(self._emit(ops.Select((moved.tensor,), tuple(channels.ravel().tolist()))))
        assert channels is not None
        areas = pixels // positions.shape[-2]
        tensor = self._emit(
            ops.Attention(tuple(inputs), len(channels), areas, weights.scale * queries.scale * keys.scale)
        )
        result = attention.token_positions(np.arange(channels.size).reshape(channels.shape), areas, pixels)
        result = result.reshape(positions.shape)
        self._moved[node.outputs[0]] = _Moved(tensor, result.swapaxes(-1, -2) if transposed else result, values.scale)

    def _compute(self, node: ir.Node) -> int:
        if activation := _activation(node):
            return self._scale(self.tensor(activation[0]), activation=activation[1])
        if affine := channel_affine(node):
            return self._scale(self.tensor(affine[0]), *affine[1:])
        options = attributes(node)
        parameters = weights_of(node)
        source = (self.tensor(node.inputs[0]),)
        shape = self._shapes[source[0]]
        output = _image_shape(node.outputs[0])
        constants: list[Any] = [constant(value) for value in node.inputs[1:]]
        match node.op_type:
            case "Conv" if parameters:
                weights, bias = map(_floats, parameters)
                window = _window(node, *weights.shape[2:])
                return self._emit(ops.Convolution(source, weights, bias, window, options.get("group", 1)))
            case "ConvTranspose" if parameters:
                return self._transposed(node, source, *parameters)
            case "Gemm" | "MatMul" if shape[1:] == (1, 1) and all(array is not None for array in constants):
                if (options.get("alpha", 1), options.get("beta", 1), options.get("transA", 0)) == (1, 1, 0):
                    matrix = constants[0]
                    bias = np.zeros(output.channels) + np.ravel(constants[1:] or 0)
                    weights = _floats(matrix if options.get("transB") else np.transpose(matrix))[..., None, None]
                    return self._emit(ops.Convolution(source, weights, _floats(bias), ops.Window()))
            case "MaxPool" | "AveragePool":
                return self._pool(node, source)
            case "GlobalAveragePool" | "GlobalMaxPool" | "ReduceMean" | "ReduceMax" if output == (shape.channels, 1, 1):
                return self._emit(ops.GlobalPool(source, average="Max" not in node.op_type))
            case "Resize" if (
                options == REPEAT and output.rows <= _WIDEST_WINDOW * shape.rows and output.rows % shape.rows == 0
            ):
                return self._emit(ops.Upsample(source, output.rows // shape.rows))
            case "Concat" if options["axis"] % len(shape_of(node.outputs[0])) == 1:
                return self._emit(ops.Concat(tuple(map(self.tensor, node.inputs))))
            case "Add" if shape_of(node.inputs[0]) == shape_of(node.inputs[1]):
                return self._emit(ops.Add(tuple(map(self.tensor, node.inputs))))
            case "Mul" if len(shape_of(node.inputs[0])) == len(shape_of(node.inputs[1])):
                x, gate = sorted(map(self.tensor, node.inputs), key=lambda tensor: self._shapes[tensor] != output)
                if self._shapes[gate][1:] in (output[1:], (1, 1)):
                    return self._emit(ops.Multiply((x, gate)))
            case "Pad" if options.get("mode", "constant") == "constant":
                return self._pad(node, source)
        raise _unsupported(node)

    def _transposed(self, node: ir.Node, source: tuple[int], weights: np.ndarray, bias: np.ndarray) -> int:
        """Where the windows do not overlap, it is a 1x1 convolution whose channels are spread over each block."""
        options = attributes(node)
        side = weights.shape[2]
        sides = {*weights.shape[2:], *options.get("strides", [1])}
        if sides != {side} or options.get("group", 1) != 1 or any(options.get("pads", ())):
            raise _unsupported(node, "with windows that overlap, or with groups")
        filters = _floats(weights.transpose(2, 3, 1, 0).reshape(-1, len(weights), 1, 1))
        tensor = self._emit(ops.Convolution(source, filters, _floats(np.tile(bias, side * side)), ops.Window()))
        return self._emit(ops.Reorg((tensor,), "depth_to_space", side))

    def _pool(self, node: ir.Node, source: tuple[int]) -> int:
        options = attributes(node)
        window = _window(node, *options["kernel_shape"])
        counts_padding = bool(options.get("count_include_pad"))
        if window.dilation > 1 or (counts_padding and options.get("ceil_mode") and window.stride > 1):
            raise _unsupported(node, "with dilation, or with padding that only partly counts")
        if max(window.top, window.bottom) >= window.rows or max(window.left, window.right) >= window.columns:
            raise _unsupported(node, "with a window that is all padding")
        return self._emit(ops.Pool(source, window, node.op_type == "AveragePool", counts_padding))

    def _pad(self, node: ir.Node, source: tuple[int]) -> int:
        """Zeros around the grid, as a depthwise convolution that copies its centre."""
        pads, fill, axes = (constant(value) for value in (*node.inputs, None, None)[1:4])
        if pads is None or axes is not None or np.any(fill) or pads[[0, 1, 4, 5]].any():
            raise _unsupported(node, "with other than zeros around the grid")
        if not 0 <= pads.min() <= pads.max() < _WIDEST_WINDOW:
            raise _unsupported(node, "that crops, or is so wide")
        channels = self._shapes[source[0]].channels
        weights = np.zeros((channels, 1, 3, 3), np.float32)
        weights[:, :, 1, 1] = 1
        window = ops.Window(3, 3, 1, 1, *(pads[[2, 3, 6, 7]] + 1).tolist())
        return self._emit(ops.Convolution(source, weights, np.zeros(channels, np.float32), window, channels))
