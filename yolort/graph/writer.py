"""Writing ONNX graphs."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir
from onnx import TensorProto, helper, numpy_helper

from yolort.common.errors import YolortError

OPSET, IR_VERSION = 18, 8  # the newest that TensorRT 10.3, OpenVINO and ONNX Runtime all read
INPUT = "images"


def head_name(index: int) -> str:
    return f"head{index}"


class GraphWriter:
    """Appends nodes to a graph. `write.Relu(x)` adds a Relu and returns the name of its output.

    An input that is not a name is stored as a constant: floats as float32, integers as int64.
    """

    def __init__(self, graph: onnx.GraphProto, prefix: str) -> None:
        self.graph, self._prefix, self._count = graph, prefix, 0

    def _name(self) -> str:
        self._count += 1
        return f"{self._prefix}{self._count}"

    def constant(self, value: Any) -> str:
        array = np.asarray(value)
        array = array.astype(np.float32) if array.dtype == np.float64 else array
        self.graph.initializer.append(numpy_helper.from_array(array, name := self._name()))
        return name

    def node(self, kind: str, *inputs: Any, output: str = "", **attributes: Any) -> str:
        names = [value if isinstance(value, str) else self.constant(value) for value in inputs]
        output = output or self._name()
        self.graph.node.append(helper.make_node(kind, names, [output], output, **attributes))
        return output

    def __getattr__(self, kind: str) -> Any:
        return lambda *inputs, **attributes: self.node(kind, *inputs, **attributes)


def batched(name: str, shape: Sequence[int | str], kind: int = TensorProto.FLOAT) -> onnx.ValueInfoProto:
    return helper.make_tensor_value_info(name, kind, ["batch", *shape])


def empty_model(size: tuple[int, int]) -> onnx.ModelProto:
    graph = helper.make_graph([], "yolort", [batched(INPUT, (3, size[1], size[0]))], [])
    return helper.make_model(
        graph, opset_imports=[helper.make_opsetid("", OPSET)], ir_version=IR_VERSION, producer_name="yolort"
    )


def write_model(
    graph: ir.Graph,
    size: tuple[int, int],
    head_shapes: Sequence[Sequence[int]],
    marks: Mapping[ir.Value, str] | None = None,
) -> onnx.ModelProto:
    """Only the arithmetic of a canonical graph, with none of its names or text. Each node gets constants of its own.

    The values in `marks` get those names.
    """
    model = empty_model(size)
    write = GraphWriter(model.graph, "w")
    given = {value: head_name(index) for index, value in reversed(list(enumerate(graph.outputs)))} | dict(marks or {})
    names: dict[ir.Value | None, str] = {graph.inputs[0]: INPUT, None: ""}
    context = onnx.checker.C.CheckerContext()
    context.ir_version = IR_VERSION
    context.opset_imports = {"": OPSET}
    for number, node in enumerate(graph):
        inputs = [
            write.constant(one.const_value.numpy()) if one and one.const_value else names[one] for one in node.inputs
        ]
        names.update((value, given.get(value, f"v{number}_{index}")) for index, value in enumerate(node.outputs))
        written = helper.make_node(node.op_type, inputs, [names[value] for value in node.outputs], f"n{number}")
        written.attribute.extend(ir.serde.serialize_attribute(attribute) for attribute in node.attributes.values())
        try:
            onnx.checker.check_node(written, context)
        except onnx.checker.ValidationError as error:
            raise YolortError(
                f"has a {node.op_type} node with no equal in opset {OPSET} ({str(error).splitlines()[0]}). "
                f"Export it with opset {OPSET} or lower."
            ) from error
        model.graph.node.append(written)
    for index, value in enumerate(graph.outputs):
        if names[value] != head_name(index):  # it is the image, or an earlier head too
            write.Identity(names[value], output=head_name(index))
        model.graph.output.append(batched(head_name(index), head_shapes[index]))
    return model
