"""Recognising attention, however an exporter reshapes, splits and transposes the tensors around its two products."""

from typing import NamedTuple

import numpy as np
import onnx_ir as ir

from yolort.graph.nodes import attributes, constant, only_reader, shape_of


class AttentionWeights(NamedTuple):
    """softmax(scale * queries @ keys), along its last axis."""

    product: ir.Node
    nodes: list[ir.Node]  # after the product
    scale: float
    transposed: bool  # its last two axes are then swapped, so it is the second operand of the values


def scalar_factor(node: ir.Node) -> tuple[ir.Value | None, float] | None:
    """The x and c of a node that computes x * c."""
    for x, other in {"Mul": [node.inputs, node.inputs[::-1]], "Div": [node.inputs]}.get(node.op_type, []):
        number = constant(other)
        if number is not None and number.size == 1 and shape_of(x) == shape_of(node.outputs[0]) and number.item():
            return x, float(number.item() if node.op_type == "Mul" else 1 / number.item())
    return None


def attention_weights(product: ir.Node) -> AttentionWeights | None:
    """What follows a product of queries and keys, up to the product with the values."""
    rank = len(shape_of(product.outputs[0]))
    nodes = []
    scale = 1.0
    reader = only_reader(product.outputs[0])
    while reader and (factor := scalar_factor(reader)):
        nodes.append(reader)
        scale *= factor[1]
        reader = only_reader(reader.outputs[0])
    if not reader or reader.op_type != "Softmax" or attributes(reader).get("axis", -1) not in (-1, rank - 1):
        return None
    nodes.append(reader)
    reader = only_reader(reader.outputs[0])
    if reader and list(attributes(reader).get("perm", ())) == [*range(rank - 2), rank - 1, rank - 2]:
        return AttentionWeights(product, [*nodes, reader], scale, True)
    return AttentionWeights(product, nodes, scale, False)


def token_positions(channels: np.ndarray, areas: int, pixels: int) -> np.ndarray:
    """Where [area and head, token, width] lies in a channels-first tensor, given the channels of [head, width]."""
    tokens = np.arange(pixels).reshape(areas, 1, -1, 1)
    return (channels[:, None] * pixels + tokens).reshape(-1, pixels // areas, channels.shape[1])


def head_channels(positions: np.ndarray, pixels: int) -> np.ndarray | None:
    """The reverse of `token_positions`, for [..., token, width]. None if the positions are of another form."""
    positions = positions.reshape(-1, *positions.shape[-2:])
    areas, rest = divmod(pixels, positions.shape[1])
    if rest or len(positions) % areas:
        return None
    channels = positions[: len(positions) // areas, 0] // pixels
    return channels if np.array_equal(positions, token_positions(channels, areas, pixels)) else None
