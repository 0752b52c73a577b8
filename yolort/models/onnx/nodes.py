"""Questions about the nodes of an ONNX graph."""

from collections.abc import Callable, Container, Iterable, Iterator, Sequence
from typing import Any

import onnx
from onnx import NodeProto, TensorProto, helper

from yolort.graph.writer import GraphWriter

# After one of these, a tensor no longer has a place for every candidate box.
_SELECTING = "ArgMax", "Compress", "If", "Loop", "NonMaxSuppression", "NonZero", "Scan", "TopK"


def attributes(node: NodeProto) -> dict[str, Any]:
    return {attribute.name: helper.get_attribute_value(attribute) for attribute in node.attribute}


def subgraphs(node: NodeProto) -> Iterator[onnx.GraphProto]:
    for attribute in node.attribute:
        yield from [attribute.g] if attribute.HasField("g") else attribute.graphs


def stored_tensors(graph: onnx.GraphProto) -> Iterator[TensorProto]:
    yield from graph.initializer
    for node in graph.node:
        yield from (attribute.t for attribute in node.attribute if attribute.HasField("t"))
        for inner in subgraphs(node):
            yield from stored_tensors(inner)


def replace_nodes(graph: onnx.GraphProto, prefix: str, rewrite: Callable[[GraphWriter, NodeProto], str | None]) -> None:
    """`rewrite` writes the nodes that replace one, and returns their result; or None, to keep the node."""
    nodes = list(graph.node)
    del graph.node[:]
    write = GraphWriter(graph, prefix)
    for node in nodes:
        if result := rewrite(write, node):
            write.Identity(result, output=node.output[0])
        else:
            graph.node.append(node)


def inputs_of(node: NodeProto) -> list[str]:
    """What a node reads, including what the branches of an If or the body of a Loop read from outside."""
    names = [name for name in node.input if name]
    for graph in subgraphs(node):
        own = {value.name for value in (*graph.input, *graph.initializer)} | set(producers(graph.node))
        names += [name for inner in graph.node for name in inputs_of(inner) if name not in own]
    return names


def producers(nodes: Iterable[NodeProto]) -> dict[str, NodeProto]:
    return {name: node for node in nodes for name in node.output if name}


def needed(nodes: Sequence[NodeProto], wanted: Iterable[str], known: Container[str] = ()) -> list[NodeProto]:
    """The nodes that compute `wanted` from `known`, in order."""
    names, found = {name for name in wanted if name not in known}, []
    for node in reversed(nodes):
        if not names.isdisjoint(node.output):
            found.append(node)
            names.update(name for name in inputs_of(node) if name not in known)
    return found[::-1]


def is_standard(node: NodeProto) -> bool:
    return node.domain in ("", "ai.onnx") and onnx.defs.has(node.op_type)


def is_nms(node: NodeProto) -> bool:
    """ONNX's own operator, or one of TensorRT's plugins."""
    return node.op_type == "NonMaxSuppression" or "NMS" in node.op_type


def selects(node: NodeProto) -> bool:
    return node.op_type in _SELECTING or is_nms(node)
