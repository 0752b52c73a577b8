"""The graph that the compiler takes: the plain network up to its heads, with none of the file's names or text."""

from collections.abc import Sequence

import numpy as np
import onnx
from onnx import helper

from yolort.common.errors import YolortError
from yolort.graph.passes import drop_unused, rename, tail_of
from yolort.graph.writer import INPUT, GraphWriter, batched, empty_model, head_name, tail_input_name
from yolort.models.onnx.cut import CERTAIN, Cut, Piece
from yolort.models.onnx.kept import Kept
from yolort.models.onnx.nodes import attributes, needed, producers
from yolort.models.onnx.plain import Plain


class _Copy:
    """The nodes that lead to `wanted`, in a new model. Each node gets constants of its own."""

    def __init__(self, plain: Plain, wanted: Sequence[str], size: tuple[int, int]) -> None:
        self.model = empty_model(size)
        self.write, self.names = GraphWriter(self.model.graph, "w"), {plain.image: INPUT, "": ""}
        for number, node in enumerate(needed(plain.nodes, wanted)):
            inputs = [
                self.write.constant(plain.constants[name]) if name in plain.constants else self.names[name]
                for name in node.input
            ]
            outputs = [f"v{number}_{index}" if name else "" for index, name in enumerate(node.output)]
            self.names.update(zip(node.output, outputs, strict=True))
            self.model.graph.node.append(helper.make_node(node.op_type, inputs, outputs, f"n{number}"))
            self.model.graph.node[-1].attribute.extend(node.attribute)

    def finished(self, heads: Sequence[str], shapes: Sequence[Sequence[int]]) -> onnx.ModelProto:
        graph = self.model.graph
        rename(graph, {name: head_name(index) for index, name in enumerate(heads)})
        graph.output.extend(batched(head_name(index), shape) for index, shape in enumerate(shapes))
        drop_unused(graph)
        try:
            for node in graph.node:
                onnx.checker.check_node(node, _context(self.model))
        except onnx.checker.ValidationError as error:
            raise YolortError(
                f"has a {node.op_type} node with no equal in opset 18 ({str(error).splitlines()[0]}). "
                "Export it with opset 18 or lower."
            ) from error
        return self.model


def _context(model: onnx.ModelProto) -> onnx.checker.C.CheckerContext:
    context = onnx.checker.C.CheckerContext()
    context.ir_version, context.opset_imports = model.ir_version, {"": model.opset_import[0].version}
    return context


def cut_graph(plain: Plain, cut: Cut, size: tuple[int, int], shapes: Sequence[tuple[int, int, int]]) -> onnx.ModelProto:
    copy, made_by = (
        _Copy(plain, [piece.name for pieces in cut.pieces for piece in pieces], size),
        producers(plain.nodes),
    )

    def written(piece: Piece) -> str:
        if piece.channels == list(range(plain.shapes[piece.name][1])):
            return copy.names[piece.name]
        node = made_by[piece.name]
        weight = plain.constants[node.input[1]]
        bias = plain.constants.get([*node.input, ""][2], np.zeros(len(weight), np.float32))
        weight, bias, constant = weight[piece.channels], bias[piece.channels], np.less(piece.channels, 0)
        weight[constant], bias[constant] = 0, CERTAIN
        return str(copy.write.Conv(copy.names[node.input[0]], weight, bias, **attributes(node)))

    heads = [[written(piece) for piece in pieces] for pieces in cut.pieces]
    return copy.finished([copy.write.Concat(*parts, axis=1) if parts[1:] else parts[0] for parts in heads], shapes)


def kept_graph(plain: Plain, kept: Kept, size: tuple[int, int]) -> onnx.ModelProto:
    table, reading = kept.table, kept.reading
    copy = _Copy(plain, [part.name for part in table.parts], size)
    write, parts, rows = copy.write, [], table.parts[0].rows
    for name, _, columns, transposed in table.parts:
        value = write.Reshape(copy.names[name], [-1, columns, rows] if transposed else [-1, rows, columns])
        parts.append(value if transposed else write.Transpose(value, perm=[0, 2, 1]))
    joined = write.Concat(*parts, axis=1) if parts[1:] else parts[0]
    first, second, scores = (
        write.Slice(joined, [start], [end], [1])
        for start, end in ((0, 2), (2, 4), (4, 4 + reading.objectness + kept.classes))
    )
    if not reading.corners:
        half = write.Mul(second, 0.5)
        first, second = write.Sub(first, half), write.Add(first, half)
    entries = [write.Mul(one, np.array(size, float)[:, None]) if reading.normalised else one for one in (first, second)]
    if not reading.objectness:
        entries.append(write.Add(write.Mul(write.Slice(scores, [0], [1], [1]), 0.0), 1.0))
    shape = 5 + kept.classes, 1, rows
    model = copy.finished([write.Reshape(write.Concat(*entries, scores, axis=1), [-1, *shape])], [shape])
    rename(model.graph, {copy.names[name]: tail_input_name(index) for index, name in enumerate(table.convolutions)})
    tail = tail_of(model.graph)
    own = {"", *producers(tail), *(tensor.name for tensor in model.graph.initializer)}
    if len({name for node in tail for name in node.input} - own) != len(table.convolutions):
        raise YolortError("its network has no last layer of convolutions, so it is not a YOLO that yolort knows.")
    return model
