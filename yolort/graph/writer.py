"""Writing ONNX graphs."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

from yolort.core.heads import TAIL_INPUT

OPSET, IR_VERSION = 18, 8  # the newest that TensorRT 10.3, OpenVINO and ONNX Runtime all read
INPUT = "images"


def head_name(index: int) -> str:
    return f"head{index}"


def tail_input_name(index: int) -> str:
    return f"{TAIL_INPUT}{index}"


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
