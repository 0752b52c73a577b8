"""A file's network in canonical form, up to any selection of boxes, with its values under the file's own names."""

import onnx
import onnx_ir as ir
from onnx_ir.passes.common import RemoveUnusedNodesPass

from yolort.common.errors import YolortError
from yolort.graph.passes import canonicalise
from yolort.models.onnx.reference_interpreter import ReferenceInterpreter


class Canonical:
    """`ends` are the values that the file gives, or selects its boxes from."""

    def __init__(self, model: onnx.ModelProto, interpreter: ReferenceInterpreter) -> None:
        read_later = [name for node in interpreter.selecting for name in node.input] + interpreter.outputs
        dense = {name for node in interpreter.dense for name in node.output}
        names = [name for name in dict.fromkeys(read_later) if name and name in dense]
        if not names:
            raise YolortError("computes nothing from its input, so it is not a detector.")
        self._model = canonicalise(model, interpreter.shapes[interpreter.image], names)
        self.graph = self._model.graph
        self.ends = list(self.graph.outputs)
        self.values = {str(value.name): value for node in self.graph for value in node.outputs}
        self.values.update(zip(names, self.ends, strict=True))

    def end_at(self, values: list[ir.Value]) -> None:
        """Drop the nodes that these values do not need."""
        self.graph.outputs[:] = values
        RemoveUnusedNodesPass()(self._model)
